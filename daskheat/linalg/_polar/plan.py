"""The weights of the dynamically weighted Halley iteration (QDWH), and the sizes of its tiles."""

from math import isqrt, sqrt
from typing import NamedTuple

import numpy as np

from daskheat.backends.cuda import LARGEST_SIDE
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Sizes, nearly_even

# A step by Cholesky adds a backward error of about its slope times epsilon. Capping the slope
# takes more steps than QDWH's first ones by QR, but each has a third of the flops and none needs
# pivoting. The cap grows with the side, as the rounding errors of any method do.
_GENTLEST, _STEEPEST_SINGLE, _STEEPEST, _ROWS_A_SLOPE = 20, 100, 400, 8
# The chance that a singular value of a perturbed matrix lies below `lowest_value`.
_BAD_LUCK = 1e-6
# LAPACK's SVD holds about this many copies of its matrix.
_COPIES = 8
# Tiles have this side, or more if there would be more than that many along an axis.
_TILE_SIDE, _TILES_A_SIDE = 1024, 16


class Weights(NamedTuple):
    """One step, which takes each singular value x to x (a + b x²) / (1 + c x²)."""

    a: float
    b: float
    c: float

    def image(self, x: float) -> float:
        """Return where the step takes ``x``."""
        return min(1.0, x * (self.a + self.b * x * x) / (1 + self.c * x * x))

    def after_dividing(self, norm: float) -> "Weights":
        """Return the step that first divides by ``norm``."""
        return Weights(self.a / norm, self.b / norm**3, self.c / norm**2)


def weights_for(low: float, side: int, dtype: np.dtype) -> Weights:
    """Return the safe step that brings the values from ``low`` to 1 nearest to 1.

    >>> weights_for(1.0, 100, np.dtype(float))
    Weights(a=3.0, b=1.0, c=3.0)
    """
    steepest = _STEEPEST if np.finfo(dtype).bits == 64 else _STEEPEST_SINGLE
    slope = min(steepest, max(_GENTLEST, side / _ROWS_A_SLOPE))
    square = max(low, 4 / slope**1.5) ** 2
    d = (4 * (1 - square) / square**2) ** (1 / 3)
    a = sqrt(1 + d) + sqrt(2 - d + 2 * (2 - square) / (square * sqrt(1 + d)))
    b = (a - 1) ** 2 / 4
    return Weights(a, b, a + b - 1)


def noise_size(side: int, dtype: np.dtype) -> float:
    """Return the size of random entries that together are a rounding error of a unit matrix."""
    return float(np.finfo(dtype).eps) / side


def lowest_value(side: int, dtype: np.dtype) -> float:
    """Return what the singular values of any matrix exceed, once it has that noise."""
    return _BAD_LUCK * noise_size(side, dtype) / sqrt(side)


def fixed_steps(side: int, dtype: np.dtype) -> list[Weights]:
    """Return the steps that bring all values from `lowest_value` to 1.

    >>> len(fixed_steps(4096, np.dtype("float64"))), len(fixed_steps(4096, np.dtype("float32")))
    (14, 11)
    """
    steps, low = [], lowest_value(side, dtype)
    while 1 - low > 4 * np.finfo(dtype).eps:
        steps.append(weights_for(low, side, dtype))
        low = steps[-1].image(low)
    return steps


def largest_leaf(budget: Budget) -> int:
    """Return the side of the largest matrix that one task may decompose, values included."""
    side = max(1, (isqrt(4 * budget.share(_COPIES) + 1) - 1) // 2)
    return min(side, *LARGEST_SIDE.values()) if budget.on_gpu else side


def square_tiles(side: int, budget: Budget) -> Sizes:
    """Return the cuts of both axes of a square matrix."""
    wanted = side if budget.on_gpu else max(_TILE_SIDE, side // _TILES_A_SIDE)
    return nearly_even(side, min(wanted, isqrt(budget.cells)))
