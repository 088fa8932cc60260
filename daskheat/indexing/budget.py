"""How large a task's result may be, and how much a task may hold."""

import math
from typing import NamedTuple

#: A task's room holds this many blocks: those that it reads, its result, and scratch copies.
BLOCKS_A_TASK = 8


class Budget(NamedTuple):
    """The bytes that a block should hold, counted in cells of ``itemsize`` bytes.

    >>> budget = Budget(800, 8)
    >>> budget.cells, budget.roomy, budget.limit, budget.of(4).cells
    (100, 200, 400, 200)
    >>> Budget(800, 8, room=1600).cells
    25
    """

    nbytes: int
    itemsize: int = 1
    #: The bytes that one task may hold at once, where the workers have a limit.
    room: float = math.inf
    #: How many tasks can run at once.
    threads: int = 1
    #: For tiles on GPUs, which `threads` then counts: the bytes for a block of a result.
    result_bytes: int | None = None
    #: How many worker processes the threads belong to.
    processes: int = 1

    @property
    def on_gpu(self) -> bool:
        """Whether tiles should be few and large, as one task alone can keep a GPU busy."""
        return self.result_bytes is not None

    @property
    def for_results(self) -> "Budget":
        """The budget of the blocks that the user gets."""
        return self._replace(nbytes=self.result_bytes or self.nbytes)

    def takes_whole(self, cells: float) -> bool:
        """Tell whether a matrix of so many cells goes to one call of a GPU's library."""
        return self.on_gpu and cells <= self.cells

    def of(self, itemsize: int) -> "Budget":
        """Return the same bytes, counted in cells of another size."""
        return self._replace(itemsize=max(1, itemsize))

    def share(self, parts: float) -> int:
        """Return the cells of one of so many ``parts`` of a task's room, at most `limit`."""
        return max(1, int(min(self.limit, self.room / parts / self.itemsize)))

    def holds(self, cells: float) -> bool:
        """Tell whether all workers together can keep so many cells in memory."""
        return cells * self.itemsize <= self.room * self.threads

    @property
    def cells(self) -> int:
        """What a block should hold, where we choose its size."""
        return max(1, min(self.nbytes // self.itemsize, self.share(BLOCKS_A_TASK)))

    @property
    def larger_cells(self) -> int:
        """What a block may hold where blocks of `cells` would be too many for the scheduler."""
        return max(1, min(self.roomy, self.share(BLOCKS_A_TASK)))

    @property
    def roomy(self) -> int:
        """What a block may hold before it is worth cutting; a task may return two such."""
        return 2 * self.nbytes // self.itemsize

    @property
    def limit(self) -> int:
        """What no task's result may pass."""
        return 4 * self.nbytes // self.itemsize
