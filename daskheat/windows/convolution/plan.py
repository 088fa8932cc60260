"""The passes of a weighted sum, chosen by their cost."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

#: A pass by FFT costs about as much for each cell as this many weights do in a compiled loop.
FFT_COST = 192
# On a GPU each weight is a launch and a pass over memory, so the FFT wins sooner.
_FFT_COST_ON_GPU = 16
# Any pass also reads and writes the cells, which costs about this many weights.
_PASS_COST = 8
# Weights that a formula made may differ from the product of their factors by this many epsilons.
_SEPARABLE_EPSILONS = {"d": 64, "f": 8}


class Pass(NamedTuple):
    """The sum of each window times the ``weights``, which have all the array's axes."""

    weights: np.ndarray
    by_fft: bool = False


@np.errstate(all="ignore")
def factors_of(weights: np.ndarray) -> list[np.ndarray] | None:
    """Return one array for each axis that is longer than 1, if their product is the ``weights``.

    Each weight must match to its own last digits, so that a zero stays a zero.

    >>> [x.tolist() for x in factors_of(np.outer([1.0, 2], [3, 0, 6]))]
    [[[6.0], [12.0]], [[0.5, 0.0, 1.0]]]
    """
    axes = [axis for axis, size in enumerate(weights.shape) if size > 1]
    if len(axes) < 2 or weights.dtype.char not in "fdFD":
        return None
    tolerance = _SEPARABLE_EPSILONS[weights.real.dtype.char] * np.finfo(weights.dtype).eps
    weights = weights.astype(np.result_type(weights.dtype, float))
    peak = np.unravel_index(abs(weights).argmax(), weights.shape)
    through = [slice(i, i + 1) for i in peak]
    first, *rest = (weights[*through[:axis], :, *through[axis + 1 :]] for axis in axes)
    factors = [first, *(x / weights[peak] for x in rest)]
    errors = abs(reduce(np.multiply, factors) - weights)
    return factors if (errors <= tolerance * abs(weights)).all() else None


def plan_passes(factors: Sequence[np.ndarray], method: str, on_gpu: bool = False) -> list[Pass]:
    """Return the passes for the weights that are the product of these ``factors``.

    ``method`` is "auto", "direct" or "fft". Only "auto" looks for factors by itself.
    """
    limit = _FFT_COST_ON_GPU if on_gpu else FFT_COST

    def cost(parts: Sequence[np.ndarray]) -> int:
        return sum(min(x.size, limit) + _PASS_COST for x in parts)

    def suits_fft(weights: np.ndarray) -> bool:
        is_wanted = method == "fft" or (method == "auto" and weights.size > limit)
        return is_wanted and weights.dtype.char not in "gG" and bool(np.isfinite(weights).all())

    if method == "auto" and len(factors) == 1:
        factors = min([factors, factors_of(factors[0]) or factors], key=cost)
    return [Pass(weights, suits_fft(weights)) for weights in factors]
