"""The arguments of the randomized method, and its two uses."""

import math
from numbers import Real
from typing import Any

import numpy as np

from daskheat.core.adapter import Array, Results, block_of
from daskheat.core.arguments import as_choice, as_int
from daskheat.core.graph import Graph
from daskheat.core.workers import require_room
from daskheat.linalg._krylov.graph import Operand, iterate, last_images
from daskheat.linalg._krylov.kernels.answers import eigenpairs, triplets
from daskheat.linalg._krylov.kernels.lanczos import Problem
from daskheat.linalg._krylov.plan import LEAST_EPSILONS, Iteration, basis_width
from daskheat.linalg._matrix.budgets import tile_budget
from daskheat.linalg._matrix.operands import working_dtype
from daskheat.linalg._qr.graph.tsqr import TSQR

_MOST_PASSES, _UNCHECKED_PASSES = 64, 8


def other_methods(iteration: Iteration | None) -> str:
    """Return the remedy for a direct method that does not fit, chosen or fallen back on."""
    smaller = "a smaller k" if iteration else "method='randomized' for the leading k"
    return f"{smaller}, or method='divide' for all"


def as_iteration(
    a: Array, method: Any, k: Any, tol: Any, passes: Any, seed: Any
) -> Iteration | None:
    """Check the ``method`` for ``a``, and return its settings if it is the randomized one."""
    method = as_choice(method, "method", ("direct", "randomized", "divide"))
    if method != "direct" and a.ndim != 2:
        raise np.linalg.LinAlgError(
            f"method={method!r} takes one matrix, got shape {a.shape}; a batch needs 'direct'"
        )
    eps = float(np.finfo(dtype := working_dtype(a)).eps)
    if is_auto := isinstance(tol, str):
        as_choice(tol, "tol, if it is no number or None,", ("auto",))
        tol = math.sqrt(eps)
    elif tol is not None and (isinstance(tol, bool) or not isinstance(tol, Real)):
        raise TypeError(f"tol must be a real number, 'auto' or None, got {tol!r}")
    default = _UNCHECKED_PASSES if tol is None else _MOST_PASSES
    passes, seed = (
        as_int(default if passes is None else passes, "passes", 1),
        as_int(seed, "seed", 0),
    )
    if method != "randomized":
        return None
    if k is None:
        raise ValueError("method='randomized' needs k, the number of values to find")
    if tol is not None and not LEAST_EPSILONS * eps <= tol < 1:
        raise ValueError(
            f"tol must be below 1, and at least {LEAST_EPSILONS * eps:.1e}, which is what {dtype} "
            f"can reach; got {tol!r}. tol=None runs all passes and checks nothing"
        )
    return Iteration(None if tol is None else float(tol), passes, seed, is_auto)


def accurate_iteration(a: Array, k: int, tol: Any, passes: Any, seed: Any) -> Iteration:
    """Return the settings for an analysis, whose vectors must be good too, not just its values."""
    iteration = as_iteration(a, "randomized", k, tol, passes, seed)
    assert iteration
    tighter = float(np.finfo(working_dtype(a)).eps) ** (2 / 3)
    return iteration._replace(tol=tighter) if iteration.is_auto else iteration


def _iterate(operand: Operand, problem: Problem) -> Results:
    width = basis_width(problem.k, problem.side)
    # A step holds the basis before and after, in double precision.
    nbytes = 2 * width * problem.side * np.result_type(problem.dtype, float).itemsize
    require_room(
        nbytes,
        f"a Krylov basis of {width} vectors of length {problem.side}",
        "a smaller k",
        operand.a,
    )
    return iterate(operand, problem, tile_budget(problem.dtype, operand.a))


def extreme_eigenpairs(
    a: Array,
    dtype: np.dtype,
    k: int,
    iteration: Iteration,
    lower: bool,
    largest: bool,
    vectors: bool,
) -> list[Array]:
    """Return ``k`` ascending eigenvalues from one end and, if asked, their ``vectors``."""
    problem = Problem(k, len(a), dtype, False, 1 if largest else -1, iteration)
    # The transpose has the upper triangle below, and the conjugate eigenvectors.
    last = _iterate(Operand(a, not lower), problem)
    graph = Graph([last], "eigh")
    pairs = graph.add("eigh-pairs", (0,), eigenpairs, problem, not lower, block_of(last, 0))
    parts = {"eigh-values": ((k,), np.finfo(dtype).dtype), "eigh-vectors": ((len(a), k), dtype)}
    return graph.parts(pairs, parts, a)[: 1 + vectors]


def leading_triplets(
    a: Array,
    dtype: np.dtype,
    k: int,
    iteration: Iteration,
    vectors: bool,
    mean: Array | None = None,
) -> list[Array]:
    """Return U, S and Vh, or without ``vectors`` S alone, of ``a`` less a ``mean`` row."""
    is_wide, side = a.shape[0] < a.shape[1], min(a.shape)
    problem = Problem(k, side, dtype, True, 1, iteration)
    last = _iterate(operand := Operand(a, is_wide, mean), problem)
    images = last_images(operand, problem, tile_budget(dtype, a), last)
    tree = TSQR([images], dtype, keep_q=vectors)
    graph = Graph([last, tree.R], "svd")
    found = graph.add(
        "svd-triplets", (0,), triplets, problem, block_of(last, 0), block_of(tree.R, 0, 0)
    )
    real = np.finfo(dtype).dtype
    parts = {
        "svd-left": ((k, k), dtype),
        "svd-values": ((k,), real),
        "svd-right": ((k, side), dtype),
    }
    top, s, vh = graph.parts(found, parts, a)
    if not vectors:
        return [s]
    u = tree.multiply((k,), top)
    return [vh.T, s, u.T] if is_wide else [u, s, vh]
