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
from typing import Any

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.linalg._lu.kernels.condition import Estimate
from daskheat.linalg._lu.kernels.factors import Factors, choose, merged, replaced
from daskheat.linalg._lu.kernels.refinement import (
    Solution,
    backward_errors,
    better,
    check,
    normwise_error,
    refine,
    tolerance,
)
from daskheat.linalg._lu.kernels.scaling import Magnitudes, Scaling, in_double, shift
from daskheat.linalg._matrix.kernels.places import lstsq_advice
from daskheat.linalg._matrix.kernels.tiles import cast

# Where one step of refinement fails, better factors help more than further steps.
_FIRST_STEPS = 1
# After the second attempt there is nothing else to try.
_SECOND_STEPS = 2


def improve(
    lu: Factors, sides: list[Any], solutions: list[Any], dtype: np.dtype, name: Callable[..., str]
) -> list[Any]:
    """Return a backward stable `Solution` for each right-hand side, given the first ones, or raise.

    ``dtype`` is that of the result. ``name(flags)`` names the first flagged matrix in an error.
    """
    solutions = refine(lu, sides, solutions, _FIRST_STEPS)
    magnitudes, estimate, error = _summary(lu, solutions)
    again = _needs_second_attempt(magnitudes, estimate, error)
    # One test for both cases lets a GPU wait only once.
    if not bool((again | _is_unsolved(magnitudes, estimate, error, dtype)).any()):
        return solutions
    if bool(again.any()):
        solutions, second_lu = _second_attempt(lu, sides, solutions, chosen := choose(again))
        _, second, error = _summary(second_lu, solutions)
        # The second estimate counts where the first saw a singular matrix. Its weights do not.
        facts = merged(estimate[:-2], chosen, ~estimate.nonsingular[chosen], second[:-2])
        estimate = Estimate._make([*facts, estimate.v, estimate.av])
    if bool((failed := _is_unsolved(magnitudes, estimate, error, dtype)).any()):
        raise _failure(name(failed), dtype, estimate, int(failed.argmax()))
    return solutions


def _summary(lu: Factors, solutions: list[Any]) -> tuple[Magnitudes, Estimate, Chunk]:
    """Compute what the driver branches on. The last is each system's largest backward error."""
    errors = backward_errors(lu, solutions)
    magnitudes, estimate, *errors = lu.compute(lu.magnitudes, lu.estimate, *errors)
    return magnitudes, estimate, reduce(namespace(magnitudes.rows).maximum, errors)


def _needs_second_attempt(magnitudes: Magnitudes, estimate: Estimate, error: Chunk) -> Chunk:
    # What stable factors of a well-scaled matrix leave is rounding in entries that should be zero.
    # In single precision there is still double to try.
    is_double = magnitudes.rows.dtype == np.float64
    is_rounding = estimate.stable & magnitudes.well_scaled & (error < math.inf) & is_double
    return magnitudes.scalable & ~(estimate.nonsingular & ((error == 0) | is_rounding))


def _is_unsolved(
    magnitudes: Magnitudes, estimate: Estimate, error: Chunk, dtype: np.dtype
) -> Chunk:
    # Kept factors may be in a higher precision than the result.
    nonsingular = estimate.nonsingular & (estimate.condition * float(np.finfo(dtype).eps) < 1)
    return magnitudes.finite & ~(nonsingular & (error < math.inf))


def _second_attempt(
    lu: Factors, sides: list[Any], solutions: list[Any], chosen: Any
) -> tuple[list[Any], Factors]:
    """Solve the ``chosen`` systems again. Return the better solutions, and the new factors."""
    scaling, second = lu.balanced(chosen)
    scaled = [lu.apply("solve-scale", _scale, scaling, b, chosen) for b in sides]
    ys = [check(second, second.solve("solve-substitute", b), b) for b in scaled]
    ys = refine(second, scaled, ys, _SECOND_STEPS)
    found = [
        lu.apply("solve-unscale", _unscale, scaling, b, chosen, y, x, lu.magnitudes)
        for b, y, x in zip(sides, ys, solutions, strict=True)
    ]
    return lu.persist(found), second


def _scale(scaling: Scaling, b: Chunk, chosen: Any) -> Chunk:
    b = cast(b[chosen], in_double(b.dtype))
    return scaling.of_right_side(b).apply(b)


def _unscale(
    scaling: Scaling, b: Chunk, chosen: Any, y: Solution, old: Solution, magnitudes: Magnitudes
) -> Solution:
    """Turn ``y`` into x, and return that in the columns where it beats the ``old`` solution."""
    xp, dtype, b, error = namespace(b), b.dtype, cast(b[chosen], y.x.dtype), y.error
    exponents = scaling.of_right_side(b).columns[..., None, :]
    x = y.x[..., xp.asarray(np.argsort(scaling.order)), :]
    x = shift(x, exponents - scaling.columns[..., None])
    if y.residual is not None:
        # Unlike the componentwise error, the normwise one changes with the scaling.
        r = shift(y.residual.copy(order="K"), exponents + scaling.rows[..., None])
        normwise = normwise_error(r, x, b, Magnitudes(*(sizes[chosen] for sizes in magnitudes)))
        limit = tolerance(dtype, x.shape[-2])
        error = xp.where((error <= limit) | (normwise <= limit), error, math.inf)
    best = better(Solution(old.x[chosen], old.error[chosen]), Solution(x.astype(dtype), error))
    return Solution(replaced(old.x, chosen, best.x), replaced(old.error, chosen, best.error))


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


def needs_improving(
    magnitudes: Magnitudes, estimate: Estimate, dtype: np.dtype, is_checked: bool, *errors: Chunk
) -> bool:
    """Tell whether one matrix's first solutions may fall short, so that `improve` must see them."""
    is_solved = estimate.reliable & (estimate.condition * float(np.finfo(dtype).eps) < 1)
    is_solved &= namespace(errors[0]).stack(errors).max() == 0
    return not bool(is_solved if is_checked else is_solved & magnitudes.well_scaled)


def as_real(b: Chunk) -> Chunk:
    """Return the real parts of the columns, then the imaginary ones, for real factors to solve."""
    return namespace(b).concatenate([b.real, b.imag], axis=1)


def result(dtype: np.dtype, magnitudes: Magnitudes, solution: Solution) -> Chunk:
    """Return x in ``dtype``, undoing `as_real`. A matrix with NaN or infinity gives NaN."""
    xp, x, finite = namespace(solution.x), solution.x, magnitudes.finite
    if x.dtype.kind != dtype.kind:
        parts, half = x, x.shape[1] // 2
        x = xp.empty((len(x), half), dtype)
        x.real[...], x.imag[...] = parts[:, :half], parts[:, half:]
    x = x.astype(dtype, copy=False)
    if not backend(x).QUEUES_WORK and finite.all():
        return x
    return xp.where(finite[..., None, None], x, math.nan)
