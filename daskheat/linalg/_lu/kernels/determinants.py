"""The driver for determinants: the product of U's diagonal, from the first attempt that is stable.

The first two attempts are those of `systems`. If the entries grow in both, as they do only in a
matrix that was made to suit the shuffle, the columns are shuffled again.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from daskheat.backends.chunks import Chunk, namespace
from daskheat.indexing.cuts import Sizes
from daskheat.linalg._lu.kernels.checks import Estimate, Factors
from daskheat.linalg._lu.kernels.scaling import Magnitudes, entry_sizes, exponents_of, shift

_MOST_SHUFFLES = 4
_LOG_TWO = math.log(2)
# Two to this power, or its inverse, is beyond every dtype.
_HUGE_EXPONENT = 4096


class Determinant(NamedTuple):
    """``sign * exp(log) * 2**power``. The integer power neither overflows nor rounds."""

    sign: Chunk
    log: Chunk
    power: Chunk


def determinant(lu: Factors) -> Determinant:
    """Return the determinant of each matrix."""
    diagonal, magnitudes, estimate = lu.compute(lu.diagonal(), lu.magnitudes, lu.estimate)
    again = needs_balancing(magnitudes, estimate)
    found: Determinant = lu.amend(again, _after_balancing, product_of(diagonal))
    return found


def needs_balancing(magnitudes: Magnitudes, estimate: Estimate) -> Chunk:
    """Tell for each matrix whether the first attempt may be inaccurate."""
    return magnitudes.scalable & ~estimate.reliable


def _after_balancing(lu: Factors, old: Determinant, shuffles: int = _MOST_SHUFFLES) -> Determinant:
    """Factor again after balancing, and return the determinant that is likely to be closer."""
    xp = namespace(old.log)
    if not shuffles:
        return old._replace(sign=old.sign * math.nan, log=old.log * math.nan)
    scaling, balanced = lu.balanced()
    values = scaling, balanced.diagonal(), lu.estimate, balanced.estimate
    scaling, diagonal, first, second = lu.compute(*values)
    failed, again = second.failed_by_growth, partial(_after_balancing, shuffles=shuffles - 1)
    sign, log, power = balanced.amend(failed, again, product_of(diagonal))
    sign = -sign if _is_odd(scaling.order) else sign
    new = sign, log, power + (scaling.rows + scaling.columns).sum(axis=-1)
    # Where neither attempt promises a digit the first stays, as it is exact on triangles.
    is_closer = second.condition * second.error <= first.condition * first.error
    taken = failed | first.pivot_growth | (second.nonsingular & is_closer)
    return Determinant(*(xp.where(taken, y, x) for x, y in zip(old, new, strict=True)))


def _is_odd(order: Sizes) -> bool:
    """Tell whether the permutation takes an odd number of swaps.

    >>> _is_odd((1, 0, 2)), _is_odd((1, 2, 0))
    (True, False)
    """
    items, odd = list(order), False
    for place in range(len(items)):
        while (home := items[place]) != place:
            items[place], items[home], odd = items[home], home, not odd
    return odd


def _signs(x: Chunk) -> Chunk:
    return namespace(x).where(x == 0, 0, x / abs(x))


def product_of(diagonal: Chunk) -> Determinant:
    """Multiply out a diagonal."""
    xp, powers = namespace(diagonal), exponents_of(entry_sizes(diagonal)) - 1
    rest = shift(diagonal.astype(np.result_type(diagonal.dtype, float)), -powers)
    sign = _signs(_signs(rest).prod(axis=-1))
    return Determinant(sign, xp.log(abs(rest)).sum(axis=-1), powers.sum(axis=-1))


def results(
    logarithm: bool, dtype: np.dtype, magnitudes: Magnitudes, found: Determinant
) -> tuple[Chunk, ...]:
    """Return ``(sign, log)`` or ``(det,)``."""
    (sign, log, power), xp = found, namespace(magnitudes.rows)
    finite, zero = magnitudes.finite, ~magnitudes.scalable | (log == -math.inf)

    def finish(value: Chunk, if_singular: float, kind: np.dtype) -> Chunk:
        return xp.where(finite, xp.where(zero, if_singular, value), math.nan).astype(kind)

    if logarithm:
        total = log + power * _LOG_TWO
        return finish(sign, 0, dtype), finish(total, -math.inf, np.finfo(dtype).dtype)
    whole = xp.floor(xp.where(xp.isfinite(log), log, 0) / _LOG_TWO)
    value = xp.asarray(sign * xp.exp(log - whole * _LOG_TWO))
    shift(value, xp.clip(power + whole, -_HUGE_EXPONENT, _HUGE_EXPONENT).astype(np.int32))
    return (finish(value, 0, dtype),)
