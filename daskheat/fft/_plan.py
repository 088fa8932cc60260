"""Which axes a task transforms together, and in what blocks."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Chunks, ceil_div, merge, regroup
from daskheat.windows.plan.chunks import resized

#: Any task can transform an axis of this length, however small its budget is.
SHORTEST_LONG_AXIS = 16
# A smaller block is not worth a task of its own, nor the move that it would take.
_FEWEST_CELLS = 2**18


class Step(NamedTuple):
    """One of NumPy's "fft", "ifft", "rfft" and "irfft", with its ``n``."""

    name: str
    axis: int
    length: int

    @property
    def result_length(self) -> int:
        """The length of the axis afterwards."""
        return self.length // 2 + 1 if self.name == "rfft" else self.length

    @property
    def used_length(self) -> int:
        """How many cells of the axis it reads, if there are that many."""
        return self.length // 2 + 1 if self.name == "irfft" else self.length


def block_cells(chunks: Chunks, budget: Budget) -> int:
    """Return the cells that a block should have, so that all threads get one."""
    shared = ceil_div(math.prod(map(sum, chunks)), budget.threads)
    return max(SHORTEST_LONG_AXIS, min(budget.cells, max(_FEWEST_CELLS, shared)))


def next_steps(steps: Sequence[Step], chunks: Chunks, budget: Budget) -> list[Step]:
    """Return the steps to take before the data moves again: as many as one block allows.

    The real transform of "rfftn" comes first, and that of "irfftn" last. The others may come in
    any order, so axes that are in one chunk go first, and then those that are contiguous.

    >>> steps = [Step("fft", axis, 100) for axis in (2, 1, 0)]
    >>> [step.axis for step in next_steps(steps, ((100,), (50, 50), (50, 50)), Budget(10**4))]
    [0, 2]
    """

    def turn(step: Step) -> tuple[int, bool, int]:
        return {"rfft": 0, "irfft": 2}.get(step.name, 1), len(chunks[step.axis]) > 1, -step.axis

    first, *rest = sorted(steps, key=turn)
    chosen, cells = [first], first.length
    for step in rest:
        is_whole = all(len(chunks[x.axis]) == 1 for x in (*chosen, step))
        if (cells := cells * step.length) > (
            budget.roomy if is_whole else block_cells(chunks, budget)
        ):
            break
        chosen.append(step)
    return chosen


def pencils(
    chunks: Chunks, whole: Collection[int], cells: int, budget: Budget, home: Chunks
) -> Chunks:
    """Return blocks with these axes ``whole``, which will then have so many ``cells`` together.

    The other axes keep their chunks where they can. The leading ones are cut first. One that an
    earlier step made whole is cut as it was at ``home``, so that the way back joins nothing.
    """
    found = [(sum(x),) if axis in whole else merge(x, 0) for axis, x in enumerate(chunks)]
    others = [axis for axis in range(len(chunks)) if axis not in whole]
    moves = any(len(chunks[axis]) > 1 for axis in whole)
    most = block_cells(chunks, budget) if moves else budget.roomy
    for axis in others:
        across = cells * math.prod(max(found[a]) for a in others if a != axis)
        if across * max(found[axis]) > most:
            sizes = found[axis] if found[axis][1:] else resized(home[axis], found[axis][0])
            found[axis] = regroup(sizes, most // across)
    return tuple(found)


def middle_divisor(length: int) -> int:
    """Return the largest divisor that is at most the square root; 1 for a prime.

    >>> middle_divisor(2**7), middle_divisor(101)
    (8, 1)
    """
    return next(x for x in range(math.isqrt(length), 0, -1) if length % x == 0)
