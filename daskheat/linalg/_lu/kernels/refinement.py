"""The backward error of a solution, and iterative refinement, as in LAPACK's ``gerfs``.

With the residual r = b - A x, the componentwise backward error is max |r| / (|A| |x| + |b|)
(Oettli and Prager). It does not change when the rows or the columns of A are scaled.
"""

import math
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.linalg._lu.kernels.factors import Factors, can_skip
from daskheat.linalg._lu.kernels.products import Products
from daskheat.linalg._lu.kernels.scaling import Magnitudes


class Solution(NamedTuple):
    """Columns of x, the componentwise backward error of each, and r if any needs refinement.

    The error is zero for a column within the `tolerance`, and infinite for one that is not even
    stable in norm.
    """

    x: Chunk
    error: Chunk
    residual: Chunk | None = None


def tolerance(dtype: np.dtype, size: int) -> float:
    """Return the backward error that LU stays within on a well-scaled matrix of this ``size``."""
    return float(np.finfo(dtype).eps) * max(24, size / 32)


def check(lu: Factors, x: Any, b: Any) -> Any:
    """Return ``x`` as a `Solution`."""
    products = lu.multiply("solve-residual", x)
    return lu.apply("solve-check", _measure, x, b, lu.magnitudes, *products)


def refine(lu: Factors, sides: list[Any], solutions: list[Any], steps: int) -> list[Any]:
    """Return the `Solution` of each right-hand side after at most so many ``steps``, persisted."""
    solutions = lu.persist(solutions)
    for _ in range(steps):
        errors = lu.compute(*backward_errors(lu, solutions))
        unfinished = [j for j, error in enumerate(errors) if not can_skip(error == 0)]
        if not unfinished:
            break
        for j in unfinished:
            old = solutions[j]
            r = lu.apply("solve-refine", attrgetter("residual"), old)
            x = lu.apply("solve-refine", _corrected, old, lu.solve("solve-refine", r))
            solutions[j] = lu.apply("solve-select", better, old, check(lu, x, sides[j]))
        solutions = lu.persist(solutions)
    return solutions


def backward_errors(lu: Factors, solutions: list[Any]) -> list[Any]:
    """Return the largest error among the columns of each `Solution`."""
    return [lu.apply("solve-error", _largest_error, solution) for solution in solutions]


def _largest_error(solution: Solution) -> Chunk:
    return solution.error.max(axis=-1)


def _corrected(solution: Solution, correction: Chunk) -> Chunk:
    return solution.x + correction


def better(old: Solution, new: Solution) -> Solution:
    """Take each unfinished column from ``new``, unless it is clearly worse there."""
    xp = namespace(old.x)
    # The error stays near 1 until the last wrong entry is mended, so a tie is progress.
    taken = (old.error > 0) & (new.error <= 2 * old.error)
    x, error = xp.where(taken[..., None, :], new.x, old.x), xp.where(taken, new.error, old.error)
    if old.residual is None or can_skip((error == 0).all(axis=-1)):
        return Solution(x, error)
    residual = 0 if new.residual is None else new.residual
    return Solution(x, error, xp.where(taken[..., None, :], residual, old.residual))


def unchecked(x: Chunk, b: Chunk) -> Solution:
    """Return ``x`` as a `Solution` in which only an overflow counts as an error."""
    xp = namespace(x)
    overflowed = xp.isfinite(b).all(axis=-2) & ~xp.isfinite(x).all(axis=-2)
    return Solution(x, xp.where(overflowed, math.inf, 0))


def _measure(x: Chunk, b: Chunk, magnitudes: Magnitudes, *shares: Products) -> Solution:
    xp, (signed, absolute) = namespace(x), Products.total(shares)
    r, limit = b - signed, tolerance(x.dtype, x.shape[-2])
    error = componentwise_error(r, absolute + abs(b), magnitudes)
    done = error <= limit
    if can_skip(done.all(axis=-1)):
        return Solution(x, xp.zeros_like(error))
    # Nothing can mend a column whose input holds NaN or infinity.
    done |= ~(xp.isfinite(b).all(axis=-2) & magnitudes.finite[..., None])
    # Where x should hold an exact zero, a rounding error makes the componentwise error about 1.
    stable = normwise_error(r, x, b, magnitudes) <= limit
    return Solution(x, xp.where(done, 0, xp.where(stable, error, math.inf)), r)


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
