"""How well a solution fits its system, measured so that the scaling does not matter."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.linalg._lu.kernels.equilibration import Magnitudes


class Products(NamedTuple):
    """``A x`` and ``|A| |x|``, or some columns' share of them."""

    signed: Chunk
    absolute: Chunk

    @classmethod
    def total(cls, shares: Sequence["Products"]) -> "Products":
        """Add up the shares."""
        return cls(*(sum(rest, first) for first, *rest in zip(*shares, strict=True)))


def tolerance(dtype: np.dtype, size: int) -> float:
    """Return the backward error that LU stays within on a well-scaled matrix of this ``size``."""
    return float(np.finfo(dtype).eps) * max(24, size / 32)


def _misfit(residual: Chunk, magnitudes: Magnitudes) -> Chunk:
    """Return the residual's size, allowing for underflow.

    An underflow in the products can hide a few of the smallest numbers. One in x leaves a
    residual that no solver can avoid.
    """
    quantum = float(np.finfo(residual.dtype).smallest_subnormal)
    return (
        abs(residual)
        + ((0.5 - magnitudes.rows.astype(residual.real.dtype)) * (8 * quantum))[..., None]
    )


def _largest_ratio(misfit: Chunk, scale: Chunk, if_zero: Chunk = 0) -> Chunk:
    """Return each column's largest quotient; infinity after an overflow."""
    xp = namespace(scale)
    ratios = xp.where(scale == 0, if_zero, misfit / scale).max(axis=-2)
    return xp.where(xp.isfinite(ratios + scale.max(axis=-2)), ratios, np.inf)


def componentwise_error(residual: Chunk, scale: Chunk, magnitudes: Magnitudes) -> Chunk:
    """Return Oettli and Prager's backward error of each column; ``scale`` is |A| |x| + |b|."""
    # In a row of tiny entries, a sum of zero may hide terms that underflowed.
    tiny = magnitudes.rows < float(np.finfo(scale.dtype).eps)
    error = _largest_ratio(_misfit(residual, magnitudes), scale, tiny[..., None])
    if scale.dtype != np.float32 or not backend(scale).FLUSHES_SUBNORMALS:
        return error
    # Entries that matter may have been read as zero, here too. The second attempt sees them.
    xp, info = namespace(error), np.finfo(scale.dtype)
    least = xp.minimum(*(sizes.min(axis=-1, keepdims=True) for sizes in magnitudes))
    return xp.where(least < float(info.tiny / info.eps), np.inf, error)


def normwise_error(residual: Chunk, x: Chunk, b: Chunk, magnitudes: Magnitudes) -> Chunk:
    """Return each column's backward error, relative to the sizes of A's columns and of b.

    That cannot see a small row, so each row is also held to its own size.
    """
    xp, misfit = namespace(x), _misfit(residual, magnitudes).max(axis=-2, keepdims=True)
    terms = (magnitudes.columns[..., None] * abs(x)).sum(axis=-2, keepdims=True)
    by_columns = _largest_ratio(misfit, terms + abs(b).max(axis=-2, keepdims=True))
    scale = magnitudes.rows[..., None] * abs(x).sum(axis=-2, keepdims=True) + abs(b)
    by_rows = xp.where(scale > float(np.finfo(scale.dtype).tiny), abs(residual) / scale, 0)
    return xp.maximum(by_columns, by_rows.max(axis=-2))
