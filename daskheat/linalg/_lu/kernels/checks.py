"""What the drivers know of a factored matrix: backward errors, and an estimate of its condition.

With the residual r = b - A x, the componentwise backward error is max |r| / (|A| |x| + |b|)
(Oettli and Prager). It does not change when the rows or the columns of A are scaled.

No scaling of rows and columns gives a condition number below the spectral radius of |A⁻¹| |A|,
and some scaling comes as close to it as one likes (Bauer's theorem). For any positive weights v,
the largest entry of |A⁻¹| |A| v / v bounds that radius from above. A first solve finds weights
that make the bound tight, and two more estimate it by Hager's method, as LAPACK's ``gecon`` does.

In double precision the first solve is usually enough. If yᴴA = 0, a solution x of backward error
e has |yᴴb| <= e |y|ᵀ |A| |x|. So where e |A| |x| is tiny beside b for every random probe b, a
singular A would need all of them to be nearly orthogonal to y.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.linalg._lu.kernels.products import Products
from daskheat.linalg._lu.kernels.scaling import Magnitudes

#: The number of random right-hand sides.
PROBES = 3
# For a singular matrix, the estimated condition times the factors' error is above this.
_SINGULAR_BOUND = 1 / 16
# About the chance that one probe makes a singular matrix pass the rough estimate. All must do so.
_CHANCE = 2**-16


class Factors(Protocol):
    """A square matrix A with its LU factors, so that each driver is written once.

    A `StackLU` holds many small matrices, and works on arrays at once. A `TiledLU` works on lazy
    values, and labels name their tasks. To branch on a value, a driver must `compute` it.
    """

    @property
    def magnitudes(self) -> Any:
        """The `Magnitudes` of A."""

    @property
    def estimate(self) -> Any:
        """The `Estimate` of A's condition and the factors' error."""

    @property
    def dtype(self) -> np.dtype:
        """That of the factors."""

    def solve(self, label: str, b: Any, *, adjoint: bool = False) -> Any:
        """Return ``A⁻¹ b``, or ``A⁻ᴴ b``, by substitution alone."""

    def multiply(self, label: str, x: Any) -> list[Any]:
        """Return `Products` that add up to ``A x`` and ``|A| |x|``."""

    def column_peaks(self) -> list[Any]:
        """Return vectors whose maximum is the largest size in each column of U."""

    def diagonal(self) -> Any:
        """Return U's diagonal, with the sign of the row swaps, so that its product is det A."""

    def balanced(self) -> tuple[Any, Self]:
        """Return a `Scaling` for A, and the factors after it, in double precision."""

    def apply(self, label: str, kernel: Callable[..., Any], *operands: Any) -> Any:
        """Return ``kernel(*operands)``."""

    def persist(self, values: list[Any]) -> list[Any]:
        """Return the same values, which later steps will not compute again."""

    def compute(self, *values: Any) -> list[Any]:
        """Return the values themselves. They must be small."""

    def amend(self, flags: Chunk, driver: Callable[..., Any], old: Any, *operands: Any) -> Any:
        """Return ``driver(self, old, *operands)`` for the flagged matrices, or else ``old``."""


class Estimate(NamedTuple):
    """What the probes showed, for a matrix or each of a stack."""

    #: The condition number under the best scaling; infinity after a zero pivot or an overflow.
    condition: Chunk
    #: The probes' componentwise backward error, at least epsilon.
    error: Chunk
    #: Whether that error is as small as LU gives on a well-scaled matrix.
    stable: Chunk
    #: Whether the matrix is far enough from singular for these factors to show it.
    nonsingular: Chunk
    #: Whether U's entries are far larger than A's. Only the close estimate looks.
    pivot_growth: Chunk
    #: The weights v, and |A| v, each as a column.
    v: Chunk
    av: Chunk

    @property
    def reliable(self) -> Chunk:
        """Whether no other factorization would be better."""
        return self.stable & self.nonsingular

    @property
    def failed_by_growth(self) -> Chunk:
        """Whether the factors say nothing about the matrix, not even that it is singular."""
        return self.pivot_growth & ~self.stable

    def shows_nonsingular(self, dtype: np.dtype) -> Chunk:
        """Tell whether A is nonsingular in ``dtype`` too, which may be less precise than its LU."""
        return self.nonsingular & (self.condition * float(np.finfo(dtype).eps) < 1)

    def needs_no_balance(self, magnitudes: Magnitudes) -> Chunk:
        """Tell whether an attempt with these factors can only have failed for another reason.

        Such matrices are often nearly triangular, and balancing would drive their scales far apart.
        """
        return self.pivot_growth | (self.reliable & magnitudes.well_scaled)


def tolerance(dtype: np.dtype, size: int) -> float:
    """Return the backward error that LU stays within on a well-scaled matrix of this ``size``."""
    return float(np.finfo(dtype).eps) * max(24, size / 32)


def _residual_size(r: Chunk, magnitudes: Magnitudes) -> Chunk:
    """Return |r|, allowing for underflow.

    An underflow in the products can hide a few of the smallest numbers, so those are added. One in
    x leaves a residual that no solver can avoid, so that is taken off.
    """
    quantum = float(np.finfo(r.dtype).smallest_subnormal)
    return abs(r) + ((0.5 - magnitudes.rows.astype(r.real.dtype)) * (8 * quantum))[..., None]


def _largest_ratio(sizes: Chunk, scale: Chunk, if_zero: Chunk = 0) -> Chunk:
    """Return each column's largest quotient; infinity after an overflow."""
    xp = namespace(scale)
    ratios = xp.where(scale == 0, if_zero, sizes / scale).max(axis=-2)
    return xp.where(xp.isfinite(ratios + scale.max(axis=-2)), ratios, np.inf)


def componentwise_error(r: Chunk, scale: Chunk, magnitudes: Magnitudes) -> Chunk:
    """Return the backward error of each column; ``scale`` is |A| |x| + |b|."""
    xp, info = namespace(scale), np.finfo(scale.dtype)
    # In a row of tiny entries, a sum of zero may hide terms that underflowed.
    tiny = magnitudes.rows < float(info.eps)
    error = _largest_ratio(_residual_size(r, magnitudes), scale, tiny[..., None])
    if scale.dtype != np.float32 or not backend(scale).FLUSHES_SUBNORMALS:
        return error
    # A GPU may have read entries that matter as zero. Double precision will see them.
    least = xp.minimum(*(sizes.min(axis=-1, keepdims=True) for sizes in magnitudes))
    return xp.where(least < float(info.tiny / info.eps), np.inf, error)


def normwise_error(r: Chunk, x: Chunk, b: Chunk, magnitudes: Magnitudes) -> Chunk:
    """Return each column's backward error, relative to the sizes of A's columns and of b.

    That cannot see a small row, so each row is also held to its own size.
    """
    xp, largest = namespace(x), _residual_size(r, magnitudes).max(axis=-2, keepdims=True)
    terms = (magnitudes.columns[..., None] * abs(x)).sum(axis=-2, keepdims=True)
    by_columns = _largest_ratio(largest, terms + abs(b).max(axis=-2, keepdims=True))
    scale = magnitudes.rows[..., None] * abs(x).sum(axis=-2, keepdims=True) + abs(b)
    by_rows = xp.where(scale > float(np.finfo(scale.dtype).tiny), abs(r) / scale, 0)
    return xp.maximum(by_columns, by_rows.max(axis=-2))


def rough_estimate(lu: Factors) -> Any:
    """Return an `Estimate` from one solve. Unless that is `reliable`, only a close one can tell."""
    b = lu.apply("lu-probe", _first_probes, lu.magnitudes, lu.dtype)
    x = lu.solve("lu-condition", b)
    return lu.apply("lu-check", _rough, x, b, lu.magnitudes, *lu.multiply("lu-condition", x))


def close_estimate(lu: Factors, first_dtype: np.dtype | None = None) -> Any:
    """Improve on the rough `Estimate`. For a second attempt, give the dtype of the first."""
    y = lu.solve("lu-condition", lu.apply("lu-probe", _second_probes, lu.estimate, lu.dtype))
    z = lu.solve("lu-condition", lu.apply("lu-probe", _unit_probes, y, lu.estimate), adjoint=True)
    peaks = lu.column_peaks()
    return lu.apply("lu-check", _close, lu.estimate, z, first_dtype, lu.magnitudes, *peaks)


def _random_columns(scales: Chunk, dtype: np.dtype, seed: int) -> Chunk:
    """Return columns with entries of about these sizes: one positive, the others of any sign."""
    # Unlike a Generator's, RandomState's stream never changes with NumPy's version.
    random, shape = np.random.RandomState(seed), (scales.shape[-2], PROBES)
    columns = random.uniform(0.5, 1, shape)
    columns[:, 1:] *= random.choice([-1, 1], shape)[:, 1:]
    return scales * namespace(scales).asarray(columns.astype(dtype))


def _first_probes(magnitudes: Magnitudes, dtype: np.dtype) -> Chunk:
    return _random_columns(magnitudes.rows[..., None], dtype, 0)


def _second_probes(rough: Estimate, dtype: np.dtype) -> Chunk:
    return _random_columns(rough.av, dtype, 1)


def _rough(x: Chunk, b: Chunk, magnitudes: Magnitudes, *shares: Products) -> Estimate:
    xp, (signed, absolute), size = namespace(x), Products.total(shares), x.shape[-2]
    error = componentwise_error(b - signed, absolute + abs(b), magnitudes).max(axis=-1)
    error = xp.maximum(error, float(np.finfo(x.dtype).eps))
    v, av = (z.sum(axis=-1, keepdims=True) for z in (abs(x), absolute))
    ratio = (av / magnitudes.rows[..., None]).max(axis=-2, keepdims=True)
    condition = ratio[..., 0, 0] * math.sqrt(size)
    stable, nonsingular = error <= tolerance(x.dtype, size), condition * error < _CHANCE
    # Only the weights' ratios count. A common factor keeps the next solve from overflowing.
    scale = ratio**0.5
    no_growth = xp.zeros_like(stable)
    return Estimate(condition, error, stable, nonsingular, no_growth, v / scale, av / scale)


def _unit_probes(y: Chunk, rough: Estimate) -> Chunk:
    """Return, over its weight, the unit vector of the row where |y| / v is largest."""
    xp, ratios = namespace(y), abs(y) / rough.v
    is_largest = xp.arange(y.shape[-2])[:, None] == ratios.argmax(axis=-2)[..., None, :]
    units = xp.where(is_largest, 1 / rough.v, 0)
    return xp.where(xp.isfinite(ratios), units, math.nan).astype(y.dtype)


def _close(
    rough: Estimate, z: Chunk, first_dtype: np.dtype | None, magnitudes: Magnitudes, *peaks: Chunk
) -> Estimate:
    xp, size = namespace(z), z.shape[-2]
    condition = (abs(z) * rough.av).sum(axis=-2).max(axis=-1)
    condition = xp.where(xp.isnan(condition), math.inf, condition)
    # The factors are those of a nearby matrix, which may be nonsingular where A is not. Stable
    # factors' errors average out over the rows; a close call is left to the second attempt.
    bound = _SINGULAR_BOUND * math.sqrt(size) if first_dtype is None else math.inf
    nonsingular = condition * rough.error < xp.where(rough.stable, bound, _SINGULAR_BOUND)
    nonsingular &= condition * float(np.finfo(first_dtype or z.dtype).eps) < 1
    # Random matrices grow by about the root of their size, and Hadamard's by their size.
    bounded = reduce(xp.maximum, peaks) / max(256, 8 * size) <= magnitudes.columns
    growth = ~bounded.all(axis=-1)
    return rough._replace(condition=condition, nonsingular=nonsingular, pivot_growth=growth)
