"""The arguments of the randomized method, and its two uses."""

import math
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.threads import one_blas_thread
from daskheat.core.adapter import Array, Results, block_of, meta_of
from daskheat.core.arguments import as_choice, as_int
from daskheat.core.graph import Graph
from daskheat.core.loops import loop
from daskheat.core.workers import require_room
from daskheat.linalg._krylov.graph import Pass, multiply
from daskheat.linalg._krylov.kernels.lanczos import NotConverged, RitzPairs, lanczos
from daskheat.linalg._krylov.kernels.passes import Block
from daskheat.linalg._krylov.plan import Iteration, Problem, basis_width
from daskheat.linalg._matrix.kernels.signs import signed_columns, signed_pairs, tie_margins
from daskheat.linalg._matrix.operands import working_dtype
from daskheat.linalg._operator.graph import Operator
from daskheat.linalg._qr.graph.tsqr import TSQR
from daskheat.linalg._sparse.matrix import SparseMatrix, has_sparse_chunks

# Passes that are not needed cost nothing, so the default allows for a flat spectrum.
_MOST_PASSES = 512
_UNCHECKED_PASSES = 8
# Rounding alone leaves residuals of about this many epsilons.
_LEAST_EPSILONS = 16

#: Computes the leading pairs of the operator in another way, if the iteration does not converge.
Fallback = Callable[[Operator, int], RitzPairs]


def other_methods(iteration: Iteration | None) -> str:
    """Return the remedy for a direct method that does not fit, chosen or fallen back on."""
    smaller = "a smaller k" if iteration else "method='randomized' for the leading k"
    return f"{smaller}, or method='divide' for all"


def direct_dtype(a: Array, iteration: Iteration | None) -> np.dtype:
    """Return the direct method's precision, chosen or fallen back on for a small matrix."""
    # Single precision could not keep the promise of tol="auto" about small values.
    return np.result_type(working_dtype(a), float if iteration and iteration.is_auto else "f")


def as_iteration(
    a: Array, method: Any, k: Any, tol: Any, passes: Any, seed: Any
) -> Iteration | None:
    """Check the ``method`` for ``a``, and return its settings if it is the randomized one."""
    method = as_choice(method, "method", ("direct", "randomized", "divide"))
    if method != "randomized" and has_sparse_chunks(a):
        raise TypeError(
            f"method={method!r} needs dense chunks, but a's are sparse; use method='randomized' "
            "for the leading k"
        )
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
    if tol is not None and not _LEAST_EPSILONS * eps <= tol < 1:
        raise ValueError(
            f"tol must be below 1, and at least {_LEAST_EPSILONS * eps:.1e}, which is what {dtype} "
            f"can reach; got {tol!r}. tol=None runs all passes and checks nothing"
        )
    return Iteration(None if tol is None else float(tol), passes, seed, is_auto)


def _problem(
    operator: Operator, k: int, iteration: Iteration, is_squared: bool, end: int
) -> Problem:
    dtype, (m, n) = working_dtype(operator.like), map(sum, operator.chunks)
    # A sparse product is bound by its arithmetic, wherever the matrix lies.
    width = iteration.width(k, 0 if operator.is_sparse else m * n, operator.budget(dtype))
    return Problem(k, n, dtype, is_squared, end, iteration, width, operator.is_sparse)


def _find_pairs(problem: Problem, fallback: Fallback | None, operator: Operator) -> RitzPairs:
    one_pass = partial(multiply, operator.counted(), problem)
    try:
        return lanczos(one_pass, problem, meta_of(operator.like))
    except NotConverged:
        if fallback is None:
            raise
    return fallback(operator, problem.k)


def _lazy_pairs(operator: Operator, problem: Problem, fallback: Fallback | None = None) -> Results:
    width = basis_width(problem.k, problem.side)
    # A restart holds the basis before and after, in double precision.
    nbytes = 2 * width * problem.side * np.result_type(problem.dtype, float).itemsize
    work = f"a Krylov basis of {width} vectors of length {problem.side}"
    require_room(nbytes, work, "a smaller k", operator.like)
    # An SVD reads the matrix once more after the loop, which keeps its chunks until then.
    label = "svd" if problem.is_squared else "eigh"
    return loop(label, _find_pairs, problem, fallback, operator, keep=not problem.is_squared)


@np.errstate(all="ignore")
def _margins(problem: Problem, pairs: RitzPairs) -> Chunk:
    """Return the `tie_margins` of the vectors."""
    xp, real = namespace(pairs.values), np.finfo(problem.dtype).dtype
    shares = (pairs.values * problem.end / pairs.norm).astype(real)
    errors = xp.concatenate([pairs.residuals, pairs.residuals[-1:]])[: len(shares)]
    return tie_margins(shares, None, 1, errors)[: problem.k]


@np.errstate(over="ignore")
def _eigenpairs(problem: Problem, conjugate: bool, pairs: RitzPairs) -> tuple[Chunk, Chunk]:
    """Return the ascending values, and the signed vectors as columns."""
    vectors = pairs.vectors.T.astype(problem.dtype)
    vectors = signed_columns(vectors.conj() if conjugate else vectors, _margins(problem, pairs))
    values = pairs.values[: problem.k].astype(np.finfo(problem.dtype).dtype)
    return values[:: -problem.end].copy(), vectors[:, :: -problem.end].copy()


def extreme_eigenpairs(
    a: Array, k: int, iteration: Iteration, lower: bool, largest: bool
) -> list[Array]:
    """Return ``k`` ascending eigenvalues from one end, and their vectors."""
    # The transpose has the upper triangle below, and the conjugate eigenvectors.
    operator, dtype = Operator.hermitian(a, not lower), working_dtype(a)
    problem = _problem(operator, k, iteration, False, 1 if largest else -1)
    pairs = _lazy_pairs(operator, problem)
    graph = Graph([pairs], "eigh")
    found = graph.add("eigh-pairs", (0,), _eigenpairs, problem, not lower, block_of(pairs, 0))
    parts = {"eigh-values": ((k,), np.finfo(dtype).dtype), "eigh-vectors": ((len(a), k), dtype)}
    return graph.parts(found, parts, operator.like)


def _as_block(pairs: RitzPairs, is_sparse: bool) -> Block:
    # A sparse matrix need not be cast for a product in double precision, so that costs little.
    return Block(pairs.vectors.astype(pairs.vectors.dtype if is_sparse else pairs.dtype, "C"), None)


@one_blas_thread()
@np.errstate(invalid="ignore")
def _triplets(problem: Problem, pairs: RitzPairs, r: Chunk) -> tuple[Chunk, Chunk, Chunk]:
    """Return what Q is to multiply, S and Vh, where ``Q r`` is A times the Ritz vectors."""
    u, s, wh = backend(r).svd(r, True)
    u, vh = signed_pairs(u, wh @ pairs.vectors.conj(), _margins(problem, pairs))
    return u, s, vh


def leading_triplets(
    a: Array | SparseMatrix,
    k: int,
    iteration: Iteration,
    vectors: bool,
    mean: Array | None = None,
    factors: Array | None = None,
    fallback: Fallback | None = None,
) -> list[Array]:
    """Return U, S and Vh, or S alone, of ``(a - mean) * factors``, in double precision."""
    is_wide, side = a.shape[0] < a.shape[1], min(a.shape)
    operator = Operator.of(a, is_wide, mean, factors)
    problem = _problem(operator, k, iteration, True, 1)
    double = np.result_type(problem.dtype, float)
    pairs = _lazy_pairs(operator, problem, fallback)

    graph = Graph([pairs], "svd")
    graph.add("svd-block", (0,), _as_block, block_of(pairs, 0), operator.is_sparse)
    images = Pass(operator, problem, graph.results("svd-block", 1)).images()
    tree = TSQR([images], double, keep_q=vectors)

    graph = Graph([pairs, tree.R], "svd")
    found = graph.add(
        "svd-triplets", (0,), _triplets, problem, block_of(pairs, 0), block_of(tree.R, 0, 0)
    )
    parts = {
        "svd-left": ((k, k), double),
        "svd-values": ((k,), np.dtype(float)),
        "svd-right": ((k, side), double),
    }
    top, s, vh = graph.parts(found, parts, operator.like)
    if not vectors:
        return [s]
    u = tree.multiply((k,), top)
    return [vh.T, s, u.T] if is_wide else [u, s, vh]
