"""Solving a square system in up to two attempts, and refusing what neither can solve.

The first attempt is LAPACK's: the matrix as it is. Its pivots do not depend on the scales of the
columns, but do on those of the rows, and on a few matrices they make the entries grow. If its
checks fail, a second attempt balances the matrix, takes the columns in a shuffled order, and
works in double precision.
"""

import math
from functools import reduce

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.linalg._lu.kernels.backward_error import normwise_error, tolerance
from daskheat.linalg._lu.kernels.conditioning import Verdict, Weights
from daskheat.linalg._lu.kernels.equilibration import Magnitudes, Scaling, shift
from daskheat.linalg._lu.kernels.refinement import Solution, better
from daskheat.linalg._matrix.kernels.places import Place, lstsq_advice
from daskheat.linalg._matrix.kernels.tiles import cast

#: Steps of refinement in each attempt. A graph pays a little even for those that it skips.
FIRST_STEPS, SECOND_STEPS = 1, 2
# With entries between this and its inverse, a scaled right-hand side keeps x far from overflow.
_MODERATE = 2.0**128


def without_residual(solution: Solution) -> Solution:
    """Drop what only refinement needs."""
    return Solution(solution.x, solution.error)


def worst_error(solution: Solution) -> Chunk:
    """Return the largest error among each system's columns."""
    return solution.error.max(axis=-1)


def needs_more_work(weights: Weights, unchecked: Magnitudes | None, *errors: Chunk) -> bool:
    """Tell whether a solve must reread its matrix. Give its magnitudes if x is ``unchecked``."""
    doubtful = namespace(errors[0]).stack(errors).max() > 0 if errors else False
    return not weights.clear or bool(doubtful if unchecked is None else doubtful | ~unchecked.even)


def needs_second_attempt(magnitudes: Magnitudes, verdict: Verdict, *errors: Chunk) -> Chunk:
    """Tell for each matrix whether balancing could give a better answer than the first."""
    error = namespace(errors[0]).stack(errors).max(axis=0)
    # What stable factors of an even matrix leave is rounding in entries that should be zero.
    # In single precision there is the better one to try.
    is_double = magnitudes.rows.dtype == np.float64
    excused = verdict.stable & magnitudes.even & (error < math.inf) & is_double
    return magnitudes.scalable & ~(verdict.regular & ((error == 0) | excused))


def may_need_second_attempt(magnitudes: Magnitudes, verdict: Verdict) -> Chunk:
    """Tell whether some right-hand side could need other factors than these in double precision.

    Good factors of an even matrix fail only where b or x is near the ends of the dtype's range.
    `unit_scaling` mends that.
    """
    peak = magnitudes.rows.max(axis=-1)
    moderate = (peak < _MODERATE) & (peak > 1 / _MODERATE)
    return magnitudes.scalable & ~(verdict.good & magnitudes.even & moderate)


def unit_scaling(_gate: object, other: Scaling | None, magnitudes: Magnitudes) -> Scaling | None:
    """Unless there is an ``other``, return the scaling that changes only the right-hand side."""
    zeros = namespace(magnitudes.rows).zeros(magnitudes.rows.shape, np.int32)
    return Scaling(zeros, zeros) if other is None else None


def as_real(b: Chunk) -> Chunk:
    """Return the real parts of the columns, then the imaginary ones, for real factors to solve."""
    return namespace(b).concatenate([b.real, b.imag], axis=1)


def _in_dtype(x: Chunk, dtype: np.dtype) -> Chunk:
    """Cast ``x``, and undo `as_real` if it must become complex."""
    if x.dtype.kind == dtype.kind:
        return x.astype(dtype, copy=False)
    half = x.shape[1] // 2
    joined = namespace(x).empty((len(x), half), dtype)
    joined.real[...], joined.imag[...] = x[:, :half], x[:, half:]
    return joined


def in_double(dtype: np.dtype) -> np.dtype:
    """Return the dtype of the second attempt."""
    return np.result_type(dtype, np.float64)


def needs_no_balance(magnitudes: Magnitudes, verdict: Verdict) -> Chunk:
    """Tell for each matrix whether the first attempt failed for another reason than scaling.

    Such matrices are often nearly triangular, and balancing would drive their scales far apart.
    """
    return verdict.grew | (verdict.good & magnitudes.even)


def scaled_right_side(scaling: Scaling, b: Chunk) -> Chunk:
    """Return ``b`` for the balanced system."""
    b = cast(b, in_double(b.dtype))
    return scaling.of_right_side(b).apply(b)


def unscaled(solution: Solution, scaling: Scaling, b: Chunk, magnitudes: Magnitudes) -> Solution:
    """Turn the balanced system's solution into that of the one with these ``magnitudes``."""
    (x, error, residual), dtype, b = solution, b.dtype, cast(b, solution.x.dtype)
    sides = scaling.of_right_side(b).columns[..., None, :]
    x = shift(x.copy(order="K"), sides - scaling.columns[..., None])
    if residual is None:
        return Solution(x.astype(dtype), error)
    # Unlike the componentwise error, the normwise one changes with the scaling.
    residual = shift(residual.copy(order="K"), sides + scaling.rows[..., None])
    limit = tolerance(dtype, x.shape[-2])
    stable = (error <= limit) | (normwise_error(residual, x, b, magnitudes) <= limit)
    return Solution(x.astype(dtype), namespace(x).where(stable, error, math.inf))


def best_verdict(first: Verdict, second: Verdict | None) -> Verdict:
    """Return the second verdict, where there is one and the first did not find `regular`."""
    if second is None:
        return first
    xp = namespace(first.regular)
    return Verdict(*(xp.where(first.regular, *pair) for pair in zip(first, second, strict=True)))


def is_unsolved(finite: Chunk, verdict: Verdict, error: Chunk) -> Chunk:
    """Tell for each matrix whether it is singular, or its answer not backward stable."""
    return finite & ~(verdict.regular & (error < math.inf))


def require_solved(
    place: Place, dtype: np.dtype, finite: Chunk, verdict: Verdict, error: Chunk
) -> None:
    """Raise for the first matrix that `is_unsolved`."""
    faulty = is_unsolved(finite, verdict, error)
    if not bool(faulty.any()):
        return
    name, eps = place.name(faulty), float(np.finfo(dtype).eps)
    found = Verdict(*(field.ravel()[int(faulty.argmax())] for field in verdict))
    condition = float(found.condition)
    if condition * eps < 1 or bool(found.failed_by_growth):
        raise np.linalg.LinAlgError(
            f"elimination made the rounding errors in {name} grow, in both orders of its columns, "
            f"so the result would be inaccurate; {lstsq_advice(name, dtype)}, and does not pivot"
        )
    raise np.linalg.LinAlgError(
        f"Singular matrix: however it is scaled, the reciprocal condition of {name} is about "
        f"{1 / condition:.1e}, below {dtype}'s epsilon of {eps:.1e}; {lstsq_advice(name, dtype)}"
    )


@np.errstate(all="ignore")
def final_answer(
    place: Place,
    dtype: np.dtype,
    magnitudes: Magnitudes,
    verdict: Verdict,
    *attempts: Solution,
) -> Chunk:
    """Return the best x in each column; NaN if the matrix holds NaN or infinity.

    An attempt that was not made is ``None``.
    """
    solution, finite = reduce(better, attempts), magnitudes.finite
    if np.finfo(dtype).bits < np.finfo(solution.x.dtype).bits:
        regular = verdict.regular & (verdict.condition * float(np.finfo(dtype).eps) < 1)
        verdict = verdict._replace(regular=regular)
    require_solved(place, dtype, finite, verdict, worst_error(solution))
    x = _in_dtype(solution.x, dtype)
    if not backend(finite).QUEUES_WORK and finite.all():
        return x
    return namespace(finite).where(finite[..., None, None], x, math.nan)
