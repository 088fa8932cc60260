"""Coefficients and their errors, from the summary of all rows.

The coefficients are ``r⁻¹ z``, and their covariance is ``σ² F Fᴴ`` with ``F = r⁻¹``. A ridge adds
the rows ``√ridge I`` (Golub and Van Loan, Matrix Computations, 4th edition, section 6.1).
"""

from typing import NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.reductions import squared_norms
from daskheat.backends.threads import one_blas_thread
from daskheat.linalg._regress.kernels.summaries import Summary, merge

# The fit's rounding can move a dependent term of norm 1 this far from the others' span.
_FIT_ROUNDING = 128 * np.finfo(float).eps
# A stored entry is off by about a fifth of its dtype's epsilon, however many rows there are. This
# many epsilons also cover a term that was worked out from the others in several steps.
_DESIGN_EPSILONS = 4


class Model(NamedTuple):
    """The settings of a regression."""

    dtype: np.dtype
    skipna: bool = False
    ridge: float = 0


def _times(left: Chunk, right: Chunk) -> Chunk:
    """Multiply matrices or vectors that have the targets on their last axis."""
    xp = namespace(right)
    if left.shape[-1] == 1:
        return xp.tensordot(left[..., 0], right, 1)
    return sum(
        left[:, i].reshape(len(left), *[1] * (right.ndim - 2), -1) * right[i]
        for i in range(len(right))
    )


def _solve(r: Chunk, b: Chunk) -> Chunk:
    """Solve with each triangle, for ``b`` of shape ``(n, columns, targets or 1)``."""
    xp, ops = namespace(r), backend(r)
    if r.shape[-1] == 1:
        tile = b.reshape(len(b), -1).copy(order="F")
        return ops.solve_left(r[..., 0].copy(order="F"), tile, lower=False).reshape(b.shape)
    x = xp.broadcast_to(b, (*b.shape[:2], r.shape[-1])).copy().transpose(2, 0, 1)
    return ops.solve_stack(r.transpose(2, 0, 1), x, lower=False, unit=False).transpose(1, 2, 0)


def _row_norms(matrices: Chunk) -> Chunk:
    """Return the rows' norms, without overflow in their squares."""
    sizes = namespace(matrices).maximum(abs(matrices).max(axis=1), np.finfo(float).tiny)
    return squared_norms(matrices.swapaxes(0, 1) / sizes) ** 0.5 * sizes


@one_blas_thread()
@np.errstate(all="ignore")
def fit(model: Model, data: Summary, basis: Chunk) -> tuple[Chunk, ...]:
    """Return the coefficients, their standard errors, the rss and the degrees of freedom.

    A ``basis`` multiplies the coefficients.
    """
    xp, n = namespace(data.z), len(data.z)
    identity = xp.eye(n, dtype=data.z.dtype)[..., None]
    system, rounding = data, _DESIGN_EPSILONS * data.rounding[:, None]
    if model.ridge:
        # A ridge determines the coefficients however the terms were rounded.
        penalty = Summary(identity * model.ridge**0.5, xp.zeros_like(data.z), 0, 0)
        system, rounding = merge(data._replace(rounding=None), penalty), 0 * rounding
    coef = _solve(system.r, system.z[:, None])[:, 0]
    f = _solve(system.r, identity)
    # Each product is a term's norm over its distance from the span of the others.
    conditions = _row_norms(f) * _row_norms(system.r.swapaxes(0, 1))
    is_independent = (conditions * xp.maximum(rounding, _FIT_ROUNDING) < 1).all(axis=0)
    rss, dof = data.rss, data.count - float(n)
    if model.ridge:
        rss = rss + squared_norms(data.z - _times(data.r, coef))
        # The hat matrix has the trace of hat hatᴴ.
        hat = _times(data.r, f)
        dof = data.count - squared_norms(hat).sum(axis=0)
        f = _times(f, hat.conj().swapaxes(0, 1))
    is_fitted = is_independent & (dof >= 0) & (data.count > 0)
    is_fitted &= xp.isfinite(coef).all(axis=0)
    if basis is not None:
        basis = xp.asarray(basis)[..., None]
        coef, f = _times(basis, coef), _times(basis, f)
    stderr = _row_norms(f) * xp.where(dof > 0, rss / dof, np.nan) ** 0.5
    coef, stderr, rss, dof = (xp.where(is_fitted, x, np.nan) for x in (coef, stderr, rss, dof))
    real = np.finfo(model.dtype).dtype
    return coef.astype(model.dtype), stderr.astype(real), rss.astype(real), dof
