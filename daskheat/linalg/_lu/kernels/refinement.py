"""Solving with LU factors, checking the residual, and refining the columns that need it."""

import math
from typing import Any, NamedTuple

from daskheat.backends.chunks import Chunk, namespace
from daskheat.linalg._lu.kernels.backward_error import (
    Products,
    componentwise_error,
    normwise_error,
    tolerance,
)
from daskheat.linalg._lu.kernels.conditioning import Verdict
from daskheat.linalg._lu.kernels.equilibration import Magnitudes
from daskheat.linalg._lu.kernels.factored import Factored, can_skip


class Solution(NamedTuple):
    """Columns of x, and the componentwise backward error of each.

    The error is infinite for a column that is not even stable in norm, and zero for one that
    needs no more work.
    """

    x: Chunk
    error: Chunk
    residual: Chunk | None = None


def solve(matrix: Factored, b: Any, *, check: bool = True) -> Any:
    """Return the first `Solution`. Without a ``check``, only an overflow counts as an error."""
    x = matrix.solve("substitute", b)
    shares = matrix.multiply("residual", x) if check else []
    return matrix.call("check", _assess, x, b, matrix.magnitudes, *shares)


def check_unless_trusted(matrix: Factored, gate: Any, solution: Any, b: Any, verdict: Any) -> Any:
    """Check an unchecked `Solution`, unless the factors are good and the matrix evenly scaled."""
    x = matrix.call("trust", _unless_trusted, gate, solution, verdict, matrix.magnitudes)
    checked = matrix.call(
        "check", _assess, x, b, matrix.magnitudes, *matrix.multiply("residual", x)
    )
    return matrix.call("select", _newer, solution, checked)


def refine(matrix: Factored, best: Any, b: Any, steps: int) -> Any:
    """Return the `Solution` after at most ``steps`` of iterative refinement."""
    for _ in range(steps):
        correction = matrix.solve("refine", matrix.call("refine", _residual_to_remove, best))
        x = matrix.call("refine", _corrected, correction, best)
        shares = matrix.multiply("residual", x)
        refined = matrix.call("check", _assess, x, b, matrix.magnitudes, *shares)
        best = matrix.call("select", better, best, refined)
    return best


def _unless_trusted(
    _gate: object, solution: Solution, verdict: Verdict, magnitudes: Magnitudes
) -> Chunk | None:
    return None if bool((verdict.good & magnitudes.even).all()) else solution.x


def _newer(old: Solution, new: Solution | None) -> Solution:
    return new or old


def _assess(x: Chunk, b: Chunk, magnitudes: Magnitudes, *shares: Products) -> Solution:
    xp = namespace(x)
    if not shares:
        overflowed = xp.isfinite(b).all(axis=-2) & ~xp.isfinite(x).all(axis=-2)
        return Solution(x, xp.where(overflowed, math.inf, 0))
    signed, absolute = Products.total(shares)
    residual = b - signed
    error = componentwise_error(residual, absolute + abs(b), magnitudes)
    limit = tolerance(x.dtype, x.shape[-2])
    done = error <= limit
    if can_skip(x, done):
        return Solution(x, xp.zeros_like(error))
    # NaN in, NaN out: nothing can mend such a column.
    done |= ~(xp.isfinite(b).all(axis=-2) & magnitudes.finite[..., None])
    # Where x should hold an exact zero, a rounding error makes the componentwise error about 1.
    stable = normwise_error(residual, x, b, magnitudes) <= limit
    return Solution(x, xp.where(done, 0, xp.where(stable, error, math.inf)), residual)


def _residual_to_remove(solution: Solution) -> Chunk | None:
    x, error, residual = solution
    return None if residual is None or can_skip(x, ~(error > 0)) else residual


def _corrected(correction: Chunk, solution: Solution) -> Chunk:
    return solution.x + correction


def better(old: Solution, new: Solution | None) -> Solution:
    """Take each unfinished column from ``new``, unless it is clearly worse there."""
    if new is None:
        return old
    xp = namespace(old.x)
    # The error stays near 1 until the last wrong entry is mended, so a tie is progress.
    taken = (old.error > 0) & (new.error <= 2 * old.error)
    x, error = xp.where(taken[..., None, :], new.x, old.x), xp.where(taken, new.error, old.error)
    if old.residual is None or can_skip(x, ~(error > 0)):
        return Solution(x, error)
    residual = 0 if new.residual is None else new.residual
    return Solution(x, error, xp.where(taken[..., None, :], residual, old.residual))
