"""Block Lanczos with full reorthogonalization and thick restarts.

The method is that of Golub and Van Loan, *Matrix Computations* (4th edition, section 10.3), with
the restart of Wu and Simon (SIAM J. Matrix Anal. Appl. 22, 2000). Q is the orthonormal basis, V
its newest block, T = Qᴴ A Q, and R is what A V has outside the basis. The eigenpairs (θ, y) of T
give the Ritz pairs (θ, Q y). Vectors are rows here, in double precision whatever the matrix's is.

An SVD iterates on ``AᴴA``, whose basis lies on the shorter side. Squaring would hide singular
values below the root of epsilon, so two things keep them. The first pass only sorts the start by
size, which leaves each later vector's image about as small as its own singular values. And T,
which is then graded, is decomposed through a scaled square root.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, adjoint, namespace
from daskheat.backends.heap import reusing_slabs
from daskheat.backends.reductions import squared_norms
from daskheat.backends.threads import one_blas_thread
from daskheat.linalg._krylov.kernels.passes import Block, Share
from daskheat.linalg._krylov.plan import Problem, basis_width
from daskheat.linalg._matrix.kernels.noise import noise
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.kernels.regions import mirrored
from daskheat.linalg._matrix.kernels.tiles import column_major_copy, identity

_EPS = float(np.finfo(np.float64).eps)
# Above this share of the largest eigenvalue of AᴴA, squaring costs under two digits.
_UNGRADED = 1e-4
# Products in single precision round by the largest value, and would drown one below this share.
_LEAST_SHARE_IN_SINGLE = 2.0**-8
# A value errs by at most its residual. One of this share of the value leaves three digits, even
# in the value's square.
_THREE_DIGITS = 4e-4
# While passes remain, tol="auto" aims for residuals of this many tolerances of each pair's value.
_OWN_TOLERANCES = 16
# The direct method's own rounding, as a share of the norm. No residual needs to be smaller.
_ROUNDING = 4 * _EPS
# CholeskyQR2 serves while each row of R keeps this share of its image, and the rows' scaled Gram
# matrix has no smaller eigenvalue. Otherwise Householder's QR takes over, at twice the cost.
_LEAST_NEW = 1e-6


class NotConverged(np.linalg.LinAlgError):
    """The passes ran out."""


class RitzPairs(NamedTuple):
    """The answer. For an SVD these are the singular values, and the right vectors."""

    #: They start at the wanted end, and hold one more than ``vectors`` if that is known.
    values: Chunk
    vectors: Chunk
    #: As shares of the ``norm``, which is the largest value in size.
    residuals: Chunk
    norm: float
    #: The precision that products with the matrix need.
    dtype: np.dtype


class _Operator:
    """Multiplies by A, or by AᴴA, times a scale that keeps the products near 1."""

    def __init__(self, multiply: Callable[[Block], Sequence[Share]], problem: Problem) -> None:
        self._multiply, self._is_squared = multiply, problem.is_squared
        self.dtype, self.passes, self.scale = problem.dtype, 0, 0.0

    @property
    def is_single(self) -> bool:
        return np.finfo(self.dtype).bits < 64

    def __call__(self, V: Chunk) -> Chunk:
        xp = namespace(V)
        shares = self._multiply(Block(V.astype(self.dtype, order="C"), self.scale or None))
        images, self.passes = xp.zeros(V.shape, V.dtype), self.passes + 1
        for column, part in (part for share in shares for part in share.parts):
            images[:, column : column + part.shape[1]] += part
        if not self.scale:
            peaks = [share.peak for share in shares] if self._is_squared else [abs(images).max()]
            peak = xp.stack(peaks).max()
            Place.of(()).require_finite("SVD" if self._is_squared else "eigh", xp.isfinite(peak))
            info = np.finfo(self.dtype)
            if 0 < (peak := float(peak)) < float(info.tiny) * float(info.eps) ** 0.5:
                raise np.linalg.LinAlgError(
                    f"the products with a underflow {self.dtype}; scale a up, and the values down"
                )
            self.scale = 1 / max(peak, float(info.tiny))
        images *= self.scale
        if not xp.isfinite(images).all():
            raise np.linalg.LinAlgError(
                f"the products with a overflow {self.dtype}; scale a down, and the values up"
            )
        return images


def _orthonormal(rows: Chunk) -> Chunk:
    return backend(rows).qr_stack(rows.T, "reduced")[0].T


def _without(rows: Chunk, Q: Chunk) -> Chunk:
    return rows - (rows @ adjoint(Q)) @ Q


def _norms(rows: Chunk) -> Chunk:
    return squared_norms(rows.T) ** 0.5


class _Basis:
    """Q and T. Q's rows lie in one buffer, so that it grows without being copied."""

    def __init__(self, like: Chunk, most: int) -> None:
        self._rows = namespace(like).empty((most, like.shape[1]), like.dtype)
        self.restart(like[:0], like[:0, :0])

    def restart(self, Q: Chunk, T: Chunk) -> None:
        """Go on from these Ritz vectors and values."""
        self._rows[: len(Q)] = Q
        self.Q, self.T, self._coupled = self._rows[: len(Q)], T, 0

    def has_room(self, count: int) -> bool:
        """Tell whether so many more vectors fit."""
        return len(self.Q) + count <= len(self._rows)

    def extend(self, V: Chunk, AV: Chunk) -> Chunk:
        """Add the block V, and return R."""
        xp, old = namespace(V), len(self.Q)
        Q = self._rows[: old + len(V)]
        Q[old:] = V
        # But for rounding, A V meets only V and the block before it, or all of a restarted basis.
        # So the first of the two passes of Gram and Schmidt needs only those.
        near = AV @ adjoint(Q[self._coupled :])
        R = AV - near @ Q[self._coupled :]
        inside = R @ adjoint(Q)
        R -= inside @ Q
        inside[:, self._coupled :] += near
        lower = xp.zeros((len(Q), len(Q)), Q.dtype)
        lower[:old, :old], lower[old:] = self.T, inside.conj()
        self.Q, self.T, self._coupled = Q, mirrored(lower), old
        return R


def _graded_eigh(T: Chunk, eps: float) -> tuple[Chunk, Chunk]:
    """Return the descending eigenpairs of a graded, semidefinite T, small ones included."""
    xp, ops, diagonal = namespace(T), backend(T), abs(T.diagonal())
    # Below the rounding of the passes, scaling up would only magnify noise.
    sizes = xp.maximum(diagonal, eps * diagonal.max() + _EPS**4) ** 0.5
    values, vectors = ops.eigh(T / sizes / sizes[:, None], True)
    _, roots, vh = ops.svd(xp.maximum(values, 0)[:, None] ** 0.5 * adjoint(vectors) * sizes, True)
    return roots**2, adjoint(vh)


def _by_cholesky(rows: Chunk, gram: Chunk) -> Chunk:
    ops = backend(rows)
    lower = ops.cholesky(column_major_copy(gram))
    return ops.solve_left(lower, identity(gram, len(gram)).T, lower=True) @ rows


def _next_block(R: Chunk, AV: Chunk, Q: Chunk, is_single: bool, *seeds: int) -> Chunk:
    """Return orthonormal rows that span R, and are orthogonal to Q."""
    gram = R @ adjoint(R)
    norms = gram.diagonal().real ** 0.5
    if bool((norms > _LEAST_NEW * _norms(AV) + _EPS**4).all()):
        least = backend(R).eigh(gram / norms / norms[:, None], False)[0]
        if bool(least > _LEAST_NEW):
            V = _by_cholesky(R, gram)
            # That magnifies R's rounding, though to far less than products in single precision err.
            V = V if is_single else _without(V, Q)
            return _by_cholesky(V, V @ adjoint(V))
    # Noise at the level of rounding gives a direction to images that the basis holds already.
    V = R + _EPS * (norms + _EPS**4)[:, None] * noise(R, R.shape, *seeds)
    return _orthonormal(_without(_orthonormal(_without(V, Q)), Q))


def _limits(problem: Problem, shares: Chunk, is_last_pass: bool) -> Chunk:
    """Return the largest residuals that pairs with these ``shares`` of the norm may have."""
    tol = problem.iteration.tol or 0
    if not problem.iteration.is_auto:
        return tol
    # Beside one dominant value, such as a mean, any vector would pass a test against the norm.
    own = _THREE_DIGITS if is_last_pass else min(_THREE_DIGITS, _OWN_TOLERANCES * tol)
    return namespace(shares).clip(own * shares, _ROUNDING, tol)


def _not_converged(problem: Problem, reason: str) -> NotConverged:
    passes, double = problem.iteration.passes, np.result_type(problem.dtype, float)
    cast = "" if double == problem.dtype else f" on a.astype('{double}')"
    first = "Allow" if problem.is_sparse else f"Use method='direct'{cast}; or allow"
    return NotConverged(
        f"the randomized {'SVD' if problem.is_squared else 'eigh'} did not converge in "
        f"passes={passes}: {reason}. {first} more, as with passes={max(16, 4 * passes)}; or give "
        "a larger tol; or ask for a larger k, which needs fewer passes"
    )


def _iterate(A: _Operator, V: Chunk, problem: Problem) -> RitzPairs | Chunk:
    """Return the answer from the start V, or a better start if double precision is needed."""
    k, (tol, passes, seed, is_auto), xp = problem.k, problem.iteration, namespace(V)
    power = 2 if problem.is_squared else 1
    least_share = _LEAST_SHARE_IN_SINGLE if is_auto and A.is_single else 0
    if problem.is_squared:
        _, theta, V = backend(V).svd(A(V), True)
        if A.passes == passes and not tol:
            return RitzPairs(theta[:k] ** 0.5, V[:k], xp.zeros(k), float(theta[0] ** 0.5), A.dtype)
        if theta[k - 1] < least_share**2 * theta[0]:
            return V
    basis, norm = _Basis(V, most := basis_width(k, problem.side)), _EPS**4
    reason = "it needs more to measure a residual"
    while A.passes < passes:
        R = basis.extend(V, AV := A(V))
        Q, T = basis.Q, basis.T
        if problem.is_squared and theta[k - 1] < _UNGRADED * theta[0]:
            theta, Y = _graded_eigh(T, float(np.finfo(A.dtype).eps))
        else:
            theta, Y = (x[..., :: -problem.end] for x in backend(T).eigh(T, True))
        # A restart drops the unwanted end of the spectrum, which may be the larger one.
        norm = max(norm, float(abs(theta).max()))
        shares = (abs(theta[:k]) / norm) ** (1 / power)
        if shares.min() < least_share:
            return _orthonormal(Y[:, : len(V)].T @ Q)

        residuals = _norms(Y[-len(V) :, :k].T @ R) / norm
        if problem.is_squared:
            # The residual of a singular pair is that of AᴴA over its singular value.
            residuals /= xp.maximum(shares, _ROUNDING if is_auto else tol or _EPS)
        # A value that stands alone has so small a part in the first block that any vector there
        # looks like an answer.
        margin = problem.side**0.5 if len(Q) == len(V) and (is_auto or A.passes == 1) else 1
        excess = margin * residuals / _limits(problem, shares, A.passes == passes)
        if excess.max() <= 1 if tol else A.passes == passes:
            values = (abs(theta) ** 0.5 if problem.is_squared else theta)[: k + 1] / A.scale
            vectors = _orthonormal(Y[:, :k].T @ Q)
            return RitzPairs(values, vectors, residuals, norm ** (1 / power) / A.scale, A.dtype)
        if tol:
            worst = int(excess.argmax())
            reason = (
                f"a residual is {float(residuals[worst]):.2e} times the largest value, where "
                f"{float(residuals[worst] / excess[worst]):.2e} is needed"
            )

        V = _next_block(R, AV, Q, A.is_single, seed, A.passes)
        if not basis.has_room(len(V)):
            basis.restart(Y[:, : most // 2].T @ Q, xp.diag(theta[: most // 2]))
    raise _not_converged(problem, reason)


@one_blas_thread()
@np.errstate(all="ignore")
@reusing_slabs()
def lanczos(
    multiply: Callable[[Block], Sequence[Share]], problem: Problem, like: Chunk
) -> RitzPairs:
    """Return the wanted pairs. Each call of ``multiply`` is one pass over the matrix."""
    A, double = _Operator(multiply, problem), np.result_type(problem.dtype, float)
    start = noise(like, (problem.width, problem.side), problem.iteration.seed)
    found = _iterate(A, _orthonormal(start.astype(double)), problem)
    if isinstance(found, RitzPairs):
        return found
    if A.passes == problem.iteration.passes:
        raise _not_converged(problem, "values far below the largest need more")
    A.dtype = double
    return _iterate(A, found, problem)
