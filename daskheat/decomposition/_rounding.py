"""How much of a mode the rounding of the data could account for."""

import numpy as np

from daskheat.backends.chunks import Chunk, namespace

# An SVD in double precision cannot tell a value below this share of the largest from zero.
_DOUBLE_ROUNDING = 64 * float(np.finfo(np.float64).eps)


def spread_of(vectors: Chunk, shares: Chunk) -> Chunk:
    """Return for each mode the sum of its entries' sizes, each times the size of the data there.

    The modes are the rows of ``vectors``, and have these ``shares`` of the largest singular value.
    The sums over some of their columns add up to that over all.
    """
    sizes = abs(vectors)
    return sizes @ ((shares**2) @ sizes**2) ** 0.5


def rounding_shares(spread: Chunk, dtype: np.dtype) -> Chunk:
    """Return the share of the largest singular value that each mode needs to stand above rounding.

    A mode above it has an amplitude of a few units in the last place of the entries where it lies.
    So a large mean, or a feature in large units, hides no mode that the data still resolves.
    """
    return namespace(spread).maximum(2 * float(np.finfo(dtype).eps) * spread, _DOUBLE_ROUNDING)
