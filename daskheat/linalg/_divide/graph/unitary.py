"""The polar iteration, with only as many steps as the matrix at hand needs."""

from math import sqrt

import numpy as np

from daskheat.core.adapter import Array
from daskheat.linalg._divide.graph.waiting import settle
from daskheat.linalg._polar.graph.iteration import halley_step, newton_schulz_step, square_of
from daskheat.linalg._polar.graph.tiles import norm_of
from daskheat.linalg._polar.plan import fixed_steps, lowest_value, weights_for


def unitary_factor(x: Array, low: float, error: float, *, is_hermitian: bool) -> Array | None:
    """Return the lazy last step to U of a matrix whose norm is at most 1; ``None`` if singular.

    ``low`` is a guess at its smallest singular value, and a wrong one only costs steps. Those of
    U are within ``error`` of 1. For a Hermitian matrix, U is its sign.
    """
    side = len(x)
    certain, rounding = lowest_value(side, x.dtype), sqrt(side) * float(np.finfo(x.dtype).eps)
    low = max(low, certain)
    for _ in range(2 * len(fixed_steps(side, x.dtype))):
        square = square_of(x, is_hermitian)
        x, square, size, distance = settle(x, square, norm_of(square), norm_of(square, -1))
        # No value is further from 1 than half the distance.
        if 1.5 * (distance / 2) ** 2 <= error:
            return newton_schulz_step(x, square, is_hermitian)
        # The square's norm is a closer bound on the largest value than the one we started with.
        norm = min(1.0, sqrt(size))
        low, certain = min(1.0, low / norm), min(1.0, certain / norm)
        proven = sqrt(1 - distance - rounding) if distance + rounding < 1 else certain
        # The distance adds up all values, so the guess is better as long as the two agree.
        is_plausible = distance <= sqrt(side) * (1 - (low * norm) ** 2)
        low = max(low, proven) if is_plausible else proven
        weights = weights_for(low, side, x.dtype)
        x = halley_step(x, square, weights.after_dividing(norm), is_hermitian)
        del square
        if (distance / 2) ** 3 / 4 <= error:
            return x
        low, certain = weights.image(low), weights.image(certain)
    return None
