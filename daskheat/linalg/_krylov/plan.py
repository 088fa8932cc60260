"""The settings of the iteration, and the size of its blocks and of its basis."""

from typing import NamedTuple

import numpy as np

from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import ceil_div

# BLAS's kernels work on this many columns at a time.
_LANES = 8
# Spare vectors save passes, and cost little while a pass is bound by reading the matrix.
_FEWEST_SPARE = 5
# Beyond this many, they cost more arithmetic than the passes that they save.
_MOST_SPARE = 24
# Up to this many vectors, a pass over a matrix in memory takes no longer than reading it.
_FREE_VECTORS = 24
# A narrow block needs a few more passes, which a user who allows fewer than these may lack.
_MANY_PASSES = 128
# The basis restarts when it has this many blocks, which bounds its memory.
_MOST_BLOCKS = 8
# With narrow blocks it may still grow to this many vectors, as each restart slows convergence.
_MOST_VECTORS = 256
# With room for fewer blocks than this, the whole small problem costs less than the iteration.
_FEWEST_BLOCKS = 4


def block_width(k: int) -> int:
    """Return how many vectors a pass multiplies. With ``k`` or more, no repeated value is missed.

    >>> block_width(1), block_width(10), block_width(20), block_width(100)
    (8, 24, 40, 128)
    """
    return _LANES * ceil_div(k + max(_FEWEST_SPARE, min(k, _MOST_SPARE), k // 5), _LANES)


def basis_width(k: int, side: int) -> int:
    """Return how many vectors the basis may reach. It leaves room for one more block."""
    block = block_width(k)
    return min(max(_MOST_BLOCKS * block, _MOST_VECTORS), side - block)


class Iteration(NamedTuple):
    """The user's settings. Without a ``tol`` all ``passes`` run."""

    tol: float | None
    passes: int
    seed: int
    #: Whether each value is also held to a tolerance of its own size.
    is_auto: bool = False

    @staticmethod
    def pays(k: int, side: int) -> bool:
        """Tell whether a matrix whose shorter side is this long is worth iterating on."""
        return side > _FEWEST_BLOCKS * block_width(k)

    def width(self, k: int, cells: int, budget: Budget) -> int:
        """Return `block_width`, or less where passes are plentiful and bound by arithmetic."""
        if not self.tol or self.passes < _MANY_PASSES or budget.on_gpu or not budget.holds(cells):
            return block_width(k)
        return min(block_width(k), max(_FREE_VECTORS, _LANES * ceil_div(k + k // 5, _LANES)))


class Problem(NamedTuple):
    """What is wanted: ``k`` pairs from one ``end``, which is 1 or -1, of A or of its square."""

    k: int
    side: int
    dtype: np.dtype
    is_squared: bool
    end: int
    iteration: Iteration
    #: The number of vectors in a block.
    width: int
    is_sparse: bool
