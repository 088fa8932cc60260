"""Conjugate gradients with Jacobi's preconditioner M, the diagonal of A.

The method and its symbols are those of Barrett and others, *Templates for the Solution of Linear
Systems* (SIAM, 1994), section 2.3.1. The residual that it updates drifts from ``b - A x``. So the
true one is measured at the end, of x as the user gets it, and the iteration restarts if that fails.
"""

import math
from numbers import Real
from operator import getitem
from typing import Any

import numpy as np

from daskheat.backends.chunks import Chunk, namespace
from daskheat.core.adapter import (
    Array,
    Results,
    block_of,
    compute_together,
    inline,
    meta_like,
    persist_together,
)
from daskheat.core.arguments import (
    as_choice,
    as_dense,
    as_int,
    require_known_chunks,
    require_same_device,
)
from daskheat.core.kinds import keeps_kind
from daskheat.core.loops import loop_arrays
from daskheat.core.rechunk import empty_array
from daskheat.indexing.cuts import edges, spans
from daskheat.linalg._cg import kernels
from daskheat.linalg._cg.graph import System, Tasks, bands_of, system_of
from daskheat.linalg._cg.kernels import Progress
from daskheat.linalg._matrix.operands import require_square, working_dtype
from daskheat.linalg._matrix.strips import Regions
from daskheat.linalg._operator.graph import Operator
from daskheat.linalg._sparse.matrix import as_dense_or_sparse, dense_like

# Each graph takes this share of the steps so far, which bounds those that run after convergence.
_BATCH_SHARE = 1 / 16
# With more steps in a graph, submitting it is no longer a cost worth saving.
_MOST_STEPS = 32
# A task that takes steps by itself returns after this many, so that it can be cancelled.
_MOST_STEPS_ALONE = 128
# The updated residual must fall this far below the limit, so that the true one rarely misses it.
_MARGIN = 0.99
# A restart that leaves this much of the true residual has met the limit of rounding.
_STALLED = 0.9


class _Solver:
    """The persisted parts of ``A x = b``. Each column of b is scaled to a largest entry near 1."""

    def __init__(self, system: System, b: Array, dtype: np.dtype) -> None:
        self._system, self._dtype = system, dtype
        self._double, self._meta = np.result_type(dtype, float), meta_like(b, dtype)
        self._tops = list(edges(system.heights))
        tasks = Tasks(system.heights, [b], "peaks")
        found = tasks.each("peaks", kernels.column_peaks, self._regions(tasks, b))
        [shares] = compute_together(tasks.collect(peaks=found))
        xp = namespace(shares[0])
        peaks = xp.stack(shares).max(axis=0)
        if not bool(xp.isfinite(peaks).all()):
            raise np.linalg.LinAlgError("b holds NaN or infinity")
        # A power of two changes no digit.
        self._scales = xp.ldexp(xp.sign(peaks), xp.frexp(peaks)[1] - 1)
        tasks = Tasks(system.heights, system.inputs, "diagonal")
        inverse = tasks.each("diagonal", kernels.preconditioner, system.diagonal(tasks), self._tops)
        self._inverse, self._b = persist_together([*tasks.collect(m=inverse), self.in_bands(b)])

    def _tasks(self, inputs: list[Any], *parameters: Any) -> Tasks:
        known = [*self._system.inputs, self._inverse, self._b, *inputs]
        return Tasks(self._system.heights, known, self._scales, self._dtype, *parameters)

    def _regions(self, tasks: Tasks, x: Array) -> list[Any]:
        source = Regions(tasks.graph, x, self._double, "cg-cut")
        return [source.read(rows, range(x.shape[1])) for rows in spans(self._system.heights)]

    def in_bands(self, x: Array) -> Results:
        """Return columns that go with those of b, as scaled vectors."""
        tasks = Tasks(self._system.heights, [x], self._scales, self._double)
        scaled = tasks.each("scale", kernels.scaled_rows, self._regions(tasks, x), self._scales)
        return tasks.collect(x=scaled)[0]

    def require_hermitian(self, tolerance: float) -> None:
        """Take one pass to refuse what would otherwise wander until ``maxiter``."""
        tasks, inverse = self._tasks([], "probe"), bands_of(self._inverse)
        probes = tasks.each("probe", kernels.probes, inverse, self._double, self._tops)
        images = self._system.times(tasks, probes)
        shares = tasks.each("compare", kernels.asymmetry, inverse, probes, images)
        kernels.require_hermitian(compute_together(tasks.collect(shares=shares))[0], tolerance)

    def measure(self, start: Results, is_iterate: bool) -> tuple[Results, Chunk]:
        """Return the iterate with its true residual, and its dots."""
        tasks, x = self._tasks([start], "measure"), bands_of(start)
        x = [inline(getattr, band, "x") for band in x] if is_iterate else x
        x = tasks.each("round", kernels.rounded, x, self._scales, self._dtype)
        operands = bands_of(self._inverse), x, bands_of(self._b), self._system.times(tasks, x)
        at = tasks.each("residual", kernels.true_residual, *operands)
        dots = tasks.each("dots", getattr, at, "dots")
        iterate, shares = persist_together(tasks.collect(at=at, dots=dots))
        return iterate, sum(compute_together([shares])[0])

    def _steps(self, state: list[Results], progress: Progress, most: int) -> list[Results]:
        """Take some steps from an iterate and perhaps a direction; add the new `Progress`."""
        tasks, inverse = self._tasks(state, progress, most), bands_of(self._inverse)
        at, p = bands_of(state[0]), bands_of(state[1]) if state[1:] else None
        scalars: Any = tasks.graph.constant("cg-start", progress)
        if (a := self._system.whole(tasks, block_of(self._b, 0))) is not None:
            operands = a, inverse[0], at[0], p and p[0], scalars, min(most, _MOST_STEPS_ALONE)
            found = tasks.add("steps", 0, kernels.steps_alone, *operands)
            at, p, last = ([tasks.add("part", 0, getitem, found, i)] for i in range(3))
            return list(persist_together(tasks.collect(at=at, p=p, scalars=last)))
        for _ in range(min(most, _MOST_STEPS, 2 + int(_BATCH_SHARE * int(progress.steps)))):
            p = tasks.each("direction", kernels.direction, scalars, inverse, at, p)
            q = tasks.each("multiply", kernels.with_curvature, p, self._system.times(tasks, p))
            dots = tasks.each("dots", getattr, q, "dots")
            alpha = tasks.add("alpha", None, kernels.step_length, scalars, *dots)
            at = tasks.each("step", kernels.step, alpha, inverse, at, p, q)
            dots = tasks.each("dots", getattr, at, "dots")
            scalars = tasks.add("beta", None, kernels.advance, scalars, *dots)
        return list(persist_together(tasks.collect(at=at, p=p or (), scalars=[scalars])))

    def iterate(self, at: Results, progress: Progress, maxiter: int) -> tuple[Results, int]:
        """Return the iterate that reaches the goal or ``maxiter``, and the steps so far."""
        state = [at]
        while (left := maxiter - int(progress.steps)) and bool(progress.is_active.any()):
            *state, scalars = self._steps(state, progress, left)
            [[progress]] = compute_together([scalars])
        return state[0], int(progress.steps)

    def answer(self, at: Results) -> Array:
        """Return x as an array."""
        graph, heights = self._tasks([at], "answer").graph, self._system.heights
        for i in range(len(heights)):
            x = inline(getattr, block_of(at, i), "x")
            graph.add("cg-answer", (i, 0), kernels.as_answer, x, self._scales, self._dtype)
        return graph.array("cg-answer", (heights, (len(self._scales),)), self._meta)


@np.errstate(all="ignore")
def _solve(a: Operator, b: Array, x0: Array | None, tol: float, maxiter: int) -> list[Array]:
    dtype = working_dtype(a.like, b)
    system = system_of(a, b.shape[1], a.budget(np.result_type(dtype, float)))
    solver = _Solver(system, b, dtype)
    solver.require_hermitian(math.sqrt(np.finfo(working_dtype(a.like)).eps))
    at, (rho, squares, sizes) = solver.measure(solver.in_bands(0 * b if x0 is None else x0), False)
    xp, limits = namespace(sizes), tol * sizes**0.5
    if not bool(xp.isfinite(squares).all()):
        raise np.linalg.LinAlgError("x0 holds NaN or infinity, or is far too large; leave it out")
    steps, margin, before = 0, _MARGIN, math.inf
    while not bool((is_done := squares**0.5 <= limits).all()):
        worst = float(xp.where(is_done, 0, (squares / sizes) ** 0.5).max())
        missed = f"a residual is {worst:.2e} times its column of b, where tol={tol:.2e} is needed"
        if steps == maxiter:
            raise np.linalg.LinAlgError(
                f"cg did not converge in maxiter={maxiter} passes: {missed}. Allow more, or give "
                "a larger tol"
            )
        if not worst < _STALLED * before:
            cast = "" if np.finfo(dtype).bits > 32 else ", or b in double precision"
            raise np.linalg.LinAlgError(
                f"cg cannot converge, as a is too ill-conditioned or x too large for {dtype}: "
                f"{missed}. Give a larger tol{cast}"
            )
        goal = xp.where(is_done, np.inf, margin * limits)
        start = Progress(goal, squares**0.5, rho, 0 * rho, xp.asarray(steps))
        # The first residual is the guess's, which may lie below those of the early steps.
        margin, before = margin / 8, worst if steps else math.inf
        at, steps = solver.iterate(at, start, maxiter)
        at, (rho, squares, _) = solver.measure(at, True)
    return [solver.answer(at)]


@keeps_kind
def cg(
    a: Any, b: Any, *, x0: Any = None, tol: float | str = "auto", maxiter: int | None = None
) -> Array:
    """Solve ``a @ x = b`` for a Hermitian positive definite ``a``, by conjugate gradients.

    The preconditioner is the diagonal of ``a``. One pass over ``a`` serves all columns of ``b``.
    The iteration runs in double precision, and keeps a copy of a sparse ``a`` in that.

    Parameters
    ----------
    a : (n, n) array_like
        Dense or sparse, in any chunks, with both triangles.
    b : (n,) or (n, k) array_like
        Dense.
    x0 : array_like, optional
        A first guess, of ``b``'s shape. By default it is zero.
    tol : float or "auto"
        Each column of the true residual ``b - a @ x`` is at most ``tol`` times that of ``b``, in
        norm. ``"auto"`` is the square root of the epsilon of x's dtype.
    maxiter : int, optional
        The most steps, by default ``10 * n``. Each is a pass over ``a``, and the checks add a few.

    Returns
    -------
    dask.array.Array
        x, in ``b``'s chunks.

    Raises
    ------
    numpy.linalg.LinAlgError
        When computed, if ``maxiter`` steps or the dtype's digits do not reach ``tol``, if an
        argument holds NaN or infinity, or if ``a`` shows itself not Hermitian positive definite.

    See Also
    --------
    solve, cholesky_factor : Direct methods, for dense matrices.
    aslinearoperator : For SciPy's other solvers, and other preconditioners.

    Notes
    -----
    In single precision an ill-conditioned system may have no answer within ``tol``; give ``b`` in
    double. The vectors stay on the workers, in bands of rows, and a step moves only the entries
    that another band's rows refer to.

    Examples
    --------
    >>> import daskheat as dh, scipy.sparse
    >>> a = scipy.sparse.csr_array([[2.0, -1, 0], [-1, 2, -1], [0, -1, 2]])
    >>> dh.linalg.cg(a, [1, 0, 1]).compute().round(6)
    array([1., 1., 1.])
    """
    a, b = as_dense_or_sparse(a, "a"), as_dense(b, "b")
    require_square(a, batch=False)
    require_known_chunks(b, "b")
    require_same_device(a=dense_like(a), b=b)
    n, dtype = len(a), working_dtype(a, b)
    if b.ndim not in (1, 2) or len(b) != n:
        raise ValueError(f"b must have shape ({n},) or ({n}, k) to match a, got {b.shape}")
    if x0 is not None:
        require_known_chunks(x0 := as_dense(x0, "x0"), "x0")
        require_same_device(b=b, x0=x0)
        if x0.shape != b.shape:
            raise ValueError(f"x0 must have the shape of b, {b.shape}, got {x0.shape}")
        if working_dtype(x0).kind == "c" and dtype.kind != "c":
            raise TypeError(f"x0 is {x0.dtype}, but a and b are real; pass x0.real")
    tol = _as_tolerance(tol, dtype)
    maxiter = 10 * n if maxiter is None else as_int(maxiter, "maxiter", 1)
    if not b.size:
        return empty_array(b.astype(dtype), b.chunks)
    columns, guess = (x if x is None or x.ndim == 2 else x[:, None] for x in (b, x0))
    operands = Operator.of(a), columns, guess, tol, maxiter
    [x] = loop_arrays("cg", _solve, *operands, like=[columns.astype(dtype)])
    return x[:, 0] if b.ndim == 1 else x


def _as_tolerance(tol: Any, dtype: np.dtype) -> float:
    eps = float(np.finfo(dtype).eps)
    if isinstance(tol, str):
        as_choice(tol, "tol, if it is no number,", ("auto",))
        return math.sqrt(eps)
    if isinstance(tol, bool) or not isinstance(tol, Real):
        raise TypeError(f"tol must be a real number or 'auto', got {tol!r}")
    if not eps <= float(tol) < 1:
        raise ValueError(f"tol must be below 1, and at least {eps:.1e} for {dtype}; got {tol!r}")
    return float(tol)
