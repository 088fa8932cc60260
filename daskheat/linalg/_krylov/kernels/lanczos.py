"""The steps between passes: block Lanczos with full orthogonalization and thick restarts.

An SVD iterates on ``AᴴA``, whose basis lies on the shorter side. Squaring would hide singular
values below the root of epsilon, so two things keep them. The first pass only sorts the start by
size, which leaves each later vector's image about as small as its own singular values. And the
projected matrix, which is then graded, is decomposed through a scaled square root.

Vectors are rows here, in double precision whatever the matrix's.
"""

from typing import NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, adjoint, namespace
from daskheat.backends.heap import reusing_slabs
from daskheat.backends.reductions import reduce_along
from daskheat.backends.threads import one_blas_thread
from daskheat.linalg._krylov.kernels.passes import Block, Share
from daskheat.linalg._krylov.plan import LEAST_EPSILONS, Iteration, basis_width, block_width
from daskheat.linalg._matrix.kernels.noise import noise
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.kernels.regions import mirrored

_EPS = float(np.finfo(np.float64).eps)
# Above this share of the largest eigenvalue of AᴴA, squaring costs under two digits.
_UNGRADED = 1e-4
# With tol='auto', a pair's residual may be so many tolerances of its own value.
_OWN_TOLERANCES = 16


class Problem(NamedTuple):
    """What is wanted: ``k`` pairs from one ``end``, which is 1 or -1, of A or of its square."""

    k: int
    side: int
    dtype: np.dtype
    is_squared: bool
    end: int
    iteration: Iteration


class Lanczos(NamedTuple):
    """The state after some passes. All values are times ``scale``, or its square for an SVD."""

    #: The next vectors to multiply; ``None`` once the ``basis`` holds the answer.
    block: Chunk
    basis: Chunk
    #: The operator in that basis. Its eigenvalues from the wanted end on, and their vectors.
    projected: Chunk = None
    values: Chunk = None
    ritz: Chunk = None
    #: What the last block's images have outside the basis.
    outside: Chunk = None
    scale: Chunk = None
    #: Those of the answer's pairs, relative to the largest value. After an SVD's first pass, a
    #: guess at the squares of the values themselves.
    residuals: Chunk = None
    passes: int = 0
    #: Whether the passes multiply in double precision, though the matrix has single.
    is_widened: bool = False


def _orthonormal(rows: Chunk) -> Chunk:
    return backend(rows).qr_stack(rows.T, "reduced")[0].T


def _without(rows: Chunk, basis: Chunk) -> Chunk:
    return rows - (rows @ adjoint(basis)) @ basis


def _norms(rows: Chunk) -> Chunk:
    return reduce_along(abs(rows) ** 2, "sum", 1) ** 0.5


@one_blas_thread()
def start(problem: Problem, like: Chunk) -> Lanczos:
    """Return the state before the first pass."""
    shape, dtype = (block_width(problem.k), problem.side), np.result_type(problem.dtype, float)
    block = _orthonormal(noise(like, shape, problem.iteration.seed).astype(dtype))
    return Lanczos(block, block[:0])


def _precision(problem: Problem, state: Lanczos) -> np.dtype:
    return np.result_type(problem.dtype, float) if state.is_widened else problem.dtype


def next_block(problem: Problem, state: Lanczos) -> Block | None:
    """Return what the next pass needs, so that the basis need not travel."""
    if state.block is None:
        return None
    real = np.finfo(problem.dtype).dtype
    scale = None if state.scale is None else state.scale.astype(real)
    return Block(state.block.astype(_precision(problem, state), order="C"), scale)


@one_blas_thread()
@np.errstate(all="ignore")
@reusing_slabs()
def absorb(problem: Problem, state: Lanczos, *shares: Share) -> Lanczos:
    """Add the block to the basis, given the ``shares`` of its images."""
    if state.block is None:
        return state
    xp, scale = namespace(state.block), state.scale
    images = xp.zeros(state.block.shape, state.block.dtype)
    for column, part in (part for share in shares for part in share.parts):
        images[:, column : column + part.shape[1]] += part
    if scale is None:
        peaks = [share.peak for share in shares] if problem.is_squared else [abs(images).max()]
        peak = xp.stack(peaks).max().astype(float)
        Place.of(()).require_finite("SVD" if problem.is_squared else "eigh", xp.isfinite(peak))
        scale = 1 / xp.maximum(peak, float(np.finfo(problem.dtype).tiny))
        state = state._replace(scale=scale)
        if problem.is_squared:
            return state._replace(outside=images * scale)
    images *= scale
    if state.passes and not xp.isfinite(images).all():
        raise np.linalg.LinAlgError(
            f"the products with a overflow {problem.dtype}; scale a down, and the values up"
        )
    basis, old = xp.concatenate([state.basis, state.block]), len(state.basis)
    projected = xp.zeros((len(basis),) * 2, basis.dtype)
    inside = images @ adjoint(basis)
    projected[old:] = inside.conj()
    if old:
        projected[:old, :old] = state.projected
    outside = _without(images - inside @ basis, basis)
    return state._replace(basis=basis, projected=mirrored(projected), outside=outside)


def _is_graded(problem: Problem, state: Lanczos) -> bool:
    if not problem.is_squared:
        return False
    # A GPU would have to be waited for. Before the first values, nothing is known.
    if state.values is None or backend(state.basis).QUEUES_WORK:
        return True
    return bool(state.values[problem.k - 1] < _UNGRADED * state.values[0])


@one_blas_thread()
def diagonalize(problem: Problem, state: Lanczos) -> Lanczos:
    """Decompose the projected matrix. A graded one only gets a square root, as ``ritz``."""
    if state.block is None or state.projected is None:
        return state
    xp, ops = namespace(state.basis), backend(state.basis)
    if not _is_graded(problem, state):
        values, ritz = ops.eigh(state.projected, True)
        return state._replace(values=values[:: -problem.end], ritz=ritz[:, :: -problem.end])
    squares = abs(state.projected.diagonal())
    # Below the rounding of the passes, scaling up would only magnify noise.
    eps = float(np.finfo(_precision(problem, state)).eps)
    sizes = xp.maximum(squares, eps * squares.max() + _EPS**4) ** 0.5
    values, vectors = ops.eigh(state.projected / sizes / sizes[:, None], True)
    root = xp.maximum(values, 0)[:, None] ** 0.5 * adjoint(vectors) * sizes
    return state._replace(values=None, ritz=root)


@one_blas_thread()
def ungrade(_: Problem, state: Lanczos) -> Lanczos:
    """Turn a square root into values and vectors; or the first images into a sorted start."""
    if state.block is None or state.values is not None:
        return state
    ops = backend(state.block)
    if state.ritz is None:
        _, squares, start = ops.svd(state.outside, True)
        return state._replace(block=start, outside=None, residuals=squares)
    _, roots, vh = ops.svd(state.ritz, True)
    return state._replace(values=roots**2, ritz=adjoint(vh))


def _measure(problem: Problem, state: Lanczos) -> tuple[Chunk, Chunk]:
    """Return the residuals and the sizes of the wanted pairs, relative to the largest value."""
    xp, k = namespace(state.values), problem.k
    norms = _norms(state.ritz[-len(state.outside) :, :k].T @ state.outside)
    largest = xp.maximum(abs(state.values).max(), _EPS**4)
    shares = abs(state.values[:k]) / largest
    if not problem.is_squared:
        return norms / largest, shares
    # The residual of a singular pair is that of AᴴA over its singular value.
    shares = shares**0.5
    return norms / largest / xp.maximum(shares, problem.iteration.tol or _EPS), shares


def _is_done(problem: Problem, state: Lanczos, residuals: Chunk, shares: Chunk) -> bool:
    tol = problem.iteration.tol
    # A random start misses a lone large value, and then looks like an answer.
    if not tol or state.passes < 2:
        return False
    if not problem.iteration.is_auto:
        return bool(residuals.max() <= tol)
    # Beside one dominant value, such as a mean, any vector passes a test against the largest.
    # Widened passes go on to about where the matrix's own rounding decides the answer.
    epsilons = 1 / LEAST_EPSILONS if state.is_widened else LEAST_EPSILONS
    least = epsilons * float(np.finfo(problem.dtype).eps)
    goals = namespace(shares).clip(_OWN_TOLERANCES * tol * shares, least, tol)
    return bool((residuals <= goals).all())


@one_blas_thread()
@np.errstate(all="ignore")
@reusing_slabs()
def advance(problem: Problem, state: Lanczos) -> Lanczos:
    """Keep the answer if it is good enough, or the passes are used up. Else find the next block."""
    if state.block is None:
        return state
    passes, seed, k = problem.iteration.passes, problem.iteration.seed, problem.k
    xp, state = namespace(state.block), state._replace(passes=state.passes + 1)
    if state.values is None:
        if state.passes == passes:
            return state._replace(block=None, basis=state.block[:k].copy())
        # Single precision's rounding, which goes by the largest value, would drown the others.
        may_widen, squares = (
            problem.iteration.is_auto and problem.dtype.char in "fF",
            state.residuals,
        )
        return state._replace(
            is_widened=may_widen and bool(squares[k - 1] < _UNGRADED * squares[0])
        )
    residuals, shares = _measure(problem, state)
    if state.passes == passes or _is_done(problem, state, residuals, shares):
        answer = _orthonormal(state.ritz[:, :k].T @ state.basis)
        return state._replace(
            block=None, basis=answer, projected=None, ritz=None, outside=None, residuals=residuals
        )
    # Noise at the level of rounding gives a direction to images that the basis holds already.
    sizes = _EPS * (_norms(state.outside) + _EPS**4)
    block = state.outside + sizes[:, None] * noise(sizes, state.outside.shape, seed, state.passes)
    for _ in range(2):
        block = _orthonormal(_without(block, state.basis))
    state = state._replace(block=block, outside=None)
    if len(state.basis) + len(block) <= (most := basis_width(k, problem.side)):
        return state._replace(ritz=None)
    kept = most // 2
    projected = xp.diag(state.values[:kept]).astype(block.dtype)
    return state._replace(
        basis=state.ritz[:, :kept].T @ state.basis, projected=projected, ritz=None
    )


def converged(problem: Problem, state: Lanczos) -> Lanczos:
    """Return the last state, unless it misses the tolerance."""
    tol, passes = problem.iteration.tol, problem.iteration.passes
    if not tol:
        return state
    residual = float(state.residuals.max()) if passes > 1 else np.inf
    if not residual <= tol:
        reached = (
            f"its residual is {residual:.1e} times the largest value, above tol={tol:.1e}"
            if passes > 1
            else "it needs two to measure a residual"
        )
        raise np.linalg.LinAlgError(
            f"the randomized {'SVD' if problem.is_squared else 'eigh'} did not converge in "
            f"passes={passes}: {reached}. Allow more, as with passes={max(16, 4 * passes)}; or "
            "raise tol; or ask for a larger k, which needs fewer passes; or use method='direct'"
        )
    return state
