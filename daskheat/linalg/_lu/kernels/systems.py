"""The driver that solves A x = b, for tiles and stacks alike. Start reading here.

It has the steps of LAPACK's expert driver ``gesvx``: factor, estimate the condition, solve, and
refine where the backward error is large. But ``gesvx`` equilibrates first, and this only after a
failure. Partial pivoting does not depend on the scales of the columns, but does on those of the
rows, and on a few matrices it makes the entries grow. So the second attempt solves

    (R A C P) y = R b,    x = C P y,

in double precision, where the diagonal R and C balance A, and P shuffles the columns.
"""

import math
from collections.abc import Callable
from functools import reduce
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.linalg._lu.kernels.checks import (
    Estimate,
    Factors,
    componentwise_error,
    normwise_error,
    tolerance,
)
from daskheat.linalg._lu.kernels.products import Products
from daskheat.linalg._lu.kernels.scaling import Magnitudes, Scaling, in_double, shift
from daskheat.linalg._matrix.kernels.places import lstsq_advice
from daskheat.linalg._matrix.kernels.tiles import cast

# Where one step of refinement fails, better factors help more than further steps.
_FIRST_STEPS = 1
# After the second attempt there is nothing else to try.
_SECOND_STEPS = 2


class Solution(NamedTuple):
    """Columns of x, their residuals, and the componentwise backward error of each.

    The error is zero for a column within the `tolerance`, and infinite for one that is not even
    stable in norm.
    """

    x: Chunk
    residual: Chunk
    error: Chunk


def check(lu: Factors, x: Any, b: Any) -> Any:
    """Tell for each matrix whether all columns of ``x`` have a small backward error."""
    products = lu.multiply("solve-residual", x)
    return lu.apply("solve-check", _is_accurate, x, b, lu.magnitudes, *products)


def _is_accurate(x: Chunk, b: Chunk, magnitudes: Magnitudes, *shares: Products) -> Chunk:
    signed, absolute = Products.total(shares)
    error = componentwise_error(b - signed, absolute + abs(b), magnitudes)
    return _all_pass(error <= tolerance(x.dtype, x.shape[-2]), b)


def is_plausible(x: Chunk, b: Chunk, magnitudes: Magnitudes) -> Chunk:
    """Stand in for `check`: with `reliable` factors of a well-scaled A, x can only overflow."""
    return magnitudes.well_scaled & _all_pass(namespace(x).isfinite(x).all(axis=-2), b)


def _all_pass(passed: Chunk, b: Chunk) -> Chunk:
    # Nothing can mend a column whose input holds NaN or infinity.
    return (passed | ~namespace(b).isfinite(b).all(axis=-2)).all(axis=-1)


def needs_improving(
    magnitudes: Magnitudes, estimate: Estimate, dtype: np.dtype, *checks: Chunk
) -> Chunk:
    """Tell for each matrix whether `improve` must see its first solutions, given their `check`."""
    is_solved = estimate.stable & estimate.shows_nonsingular(dtype)
    return magnitudes.finite & ~reduce(namespace(is_solved).logical_and, checks, is_solved)


def improve(
    lu: Factors, xs: list[Any], sides: list[Any], dtype: np.dtype, name: Callable[[int], str] | None
) -> list[Any]:
    """Return a backward stable x for each right-hand side, given the first ones, or raise.

    ``dtype`` is that of the result. ``name(i)`` is what an error calls the matrix i of a stack.
    Without a ``name``, a matrix that has no solution gives NaN.
    """
    magnitudes, estimate = lu.compute(lu.magnitudes, lu.estimate)
    solutions = _refine(lu, xs, sides, _FIRST_STEPS)
    error = _largest_error(lu, solutions)

    # What stable factors of a well-scaled matrix leave is rounding in entries that should be zero.
    # In single precision there is still double to try.
    is_double = lu.dtype == in_double(lu.dtype)
    is_rounding = estimate.stable & magnitudes.well_scaled & (error < math.inf) & is_double
    again = magnitudes.scalable & ~(estimate.nonsingular & ((error == 0) | is_rounding))
    solutions, estimate = lu.amend(again, _second_attempt, [solutions, estimate], sides)

    failed = ~estimate.shows_nonsingular(dtype) | (_largest_error(lu, solutions) == math.inf)
    if name is None:
        return [lu.apply("solve-select", _nan_where, failed, solution) for solution in solutions]
    if bool(failed.any()):
        index = int(failed.argmax())
        raise _failure(name(index), dtype, estimate, index)
    return [lu.apply("solve-select", attrgetter("x"), solution) for solution in solutions]


def _nan_where(failed: Chunk, solution: Solution) -> Chunk:
    return namespace(failed).where(failed[..., None, None], math.nan, solution.x)


def _refine(lu: Factors, xs: list[Any], sides: list[Any], steps: int) -> list[Any]:
    """Return each `Solution` after at most so many ``steps`` of LAPACK's ``gerfs``, persisted."""

    def measured(x: Any, b: Any) -> Any:
        products = lu.multiply("solve-residual", x)
        return lu.apply("solve-check", _measure, x, b, lu.magnitudes, *products)

    solutions = lu.persist([measured(x, b) for x, b in zip(xs, sides, strict=True)])
    for _ in range(steps):
        unfinished = [j for j, error in enumerate(_errors(lu, solutions)) if bool(error.any())]
        if not unfinished:
            break
        for j in unfinished:
            old = solutions[j]
            r = lu.apply("solve-refine", attrgetter("residual"), old)
            x = lu.apply("solve-refine", _corrected, old, lu.solve("solve-refine", r))
            solutions[j] = lu.apply("solve-select", _better, old, measured(x, sides[j]))
        solutions = lu.persist(solutions)
    return solutions


def _measure(x: Chunk, b: Chunk, magnitudes: Magnitudes, *shares: Products) -> Solution:
    xp, (signed, absolute) = namespace(x), Products.total(shares)
    r, limit = b - signed, tolerance(x.dtype, x.shape[-2])
    error = componentwise_error(r, absolute + abs(b), magnitudes)
    done = (error <= limit) | ~xp.isfinite(b).all(axis=-2)
    # Where x should hold an exact zero, a rounding error makes the componentwise error about 1.
    stable = normwise_error(r, x, b, magnitudes) <= limit
    return Solution(x, r, xp.where(done, 0, xp.where(stable, error, math.inf)))


def _errors(lu: Factors, solutions: list[Any]) -> list[Chunk]:
    return lu.compute(*(lu.apply("solve-error", attrgetter("error"), x) for x in solutions))


def _largest_error(lu: Factors, solutions: list[Any]) -> Chunk:
    errors = _errors(lu, solutions)
    return namespace(errors[0]).concatenate(errors, axis=-1).max(axis=-1)


def _corrected(solution: Solution, correction: Chunk) -> Chunk:
    return solution.x + correction


def _better(old: Solution, new: Solution) -> Solution:
    """Take each unfinished column from ``new``, unless it is clearly worse there."""
    # The error stays near 1 until the last wrong entry is mended, so a tie is progress.
    where, taken = namespace(old.x).where, (old.error > 0) & (new.error <= 2 * old.error)
    return Solution(
        where(taken[..., None, :], new.x, old.x),
        where(taken[..., None, :], new.residual, old.residual),
        where(taken, new.error, old.error),
    )


def _second_attempt(lu: Factors, found: list[Any], sides: list[Any]) -> list[Any]:
    """Solve again after balancing. Return the better solutions, and the estimate that counts."""
    solutions, first = found
    scaling, balanced = lu.balanced()
    scaled = [lu.apply("solve-scale", _scale, scaling, b) for b in sides]
    ys = [balanced.solve("solve-substitute", b) for b in scaled]
    ys = _refine(balanced, ys, scaled, _SECOND_STEPS)
    solutions = [
        lu.apply("solve-unscale", _unscale, scaling, b, y, x, lu.magnitudes)
        for b, y, x in zip(sides, ys, solutions, strict=True)
    ]
    # The second estimate counts where the first saw a singular matrix. Its weights do not.
    [second], where = lu.compute(balanced.estimate), namespace(first.v).where
    facts = (where(first.nonsingular, x, y) for x, y in zip(first[:-2], second[:-2], strict=True))
    return [lu.persist(solutions), Estimate._make([*facts, first.v, first.av])]


def _scale(scaling: Scaling, b: Chunk) -> Chunk:
    b = cast(b, in_double(b.dtype))
    return scaling.of_right_side(b).apply(b)


def _unscale(
    scaling: Scaling, b: Chunk, y: Solution, old: Solution, magnitudes: Magnitudes
) -> Solution:
    """Turn ``y`` into x, and return that in the columns where it beats the ``old`` solution."""
    xp, dtype, b = namespace(b), b.dtype, cast(b, y.x.dtype)
    exponents = scaling.of_right_side(b).columns[..., None, :]
    x = y.x[..., xp.asarray(np.argsort(scaling.order)), :]
    x = shift(x, exponents - scaling.columns[..., None])
    r = shift(y.residual.copy(order="K"), exponents + scaling.rows[..., None])
    # Unlike the componentwise error, the normwise one changes with the scaling.
    limit = tolerance(dtype, x.shape[-2])
    stable = (y.error <= limit) | (normwise_error(r, x, b, magnitudes) <= limit)
    error = xp.where(stable, y.error, math.inf)
    return _better(old, Solution(x.astype(dtype), r.astype(dtype), error))


def _failure(name: str, dtype: np.dtype, estimate: Estimate, index: int) -> Exception:
    eps, advice = float(np.finfo(dtype).eps), lstsq_advice(name, dtype)
    condition = float(estimate.condition.ravel()[index])
    if condition * eps < 1 or bool(estimate.failed_by_growth.ravel()[index]):
        return np.linalg.LinAlgError(
            f"elimination made the rounding errors in {name} grow, in both orders of its columns, "
            f"so the result would be inaccurate; {advice}, and does not pivot"
        )
    return np.linalg.LinAlgError(
        f"Singular matrix: however it is scaled, the reciprocal condition of {name} is about "
        f"{1 / condition:.1e}, below {dtype}'s epsilon of {eps:.1e}; {advice}"
    )


def as_real(b: Chunk) -> Chunk:
    """Return the real parts of the columns, then the imaginary ones, for real factors to solve."""
    return namespace(b).concatenate([b.real, b.imag], axis=1)


def result(dtype: np.dtype, magnitudes: Magnitudes, x: Chunk) -> Chunk:
    """Return x in ``dtype``, undoing `as_real`. A matrix with NaN or infinity gives NaN."""
    xp, finite = namespace(x), magnitudes.finite
    if x.dtype.kind != dtype.kind:
        parts, half = x, x.shape[1] // 2
        x = xp.empty((len(x), half), dtype)
        x.real[...], x.imag[...] = parts[:, :half], parts[:, half:]
    x = x.astype(dtype, copy=False)
    if not backend(x).QUEUES_WORK and finite.all():
        return x
    return xp.where(finite[..., None, None], x, math.nan)
