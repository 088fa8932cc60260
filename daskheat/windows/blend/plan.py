"""Which task takes which windows, and where their sums go in the result."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Chunks, Sizes, edges, merge, spans
from daskheat.indexing.pieces import Piece, cover
from daskheat.windows.mapping.plan import mapped_chunks
from daskheat.windows.plan.geometry import Windows, overlap, place_in


class Layout(NamedTuple):
    """The result's axis for each axis of ``x`` that is no core axis, and for each new core axis."""

    outer: dict[int, int]
    core: tuple[int, ...]

    @property
    def order(self) -> list[int]:
        """The transposition from ``(*outer, *new core)`` to the result."""
        targets = [*self.outer.values(), *self.core]
        return sorted(range(len(targets)), key=targets.__getitem__)


def layout_of(ndim: int, windowed: Sequence[int], core: Sequence[int], new: int) -> Layout:
    """Place ``new`` core axes: one for one, or else at the first core axis or windowed axis.

    >>> layout_of(3, [0, 1], [2], 1)
    Layout(outer={0: 0, 1: 1}, core=(2,))
    >>> layout_of(3, [1, 2], [], 1)
    Layout(outer={0: 0, 1: 2, 2: 3}, core=(1,))
    """
    outer = [axis for axis in range(ndim) if axis not in core]
    if new == len(core):
        return Layout({axis: axis for axis in outer}, tuple(core))
    first = min(core or windowed)
    moved = {axis: i + new * (axis >= first) for i, axis in enumerate(outer)}
    return Layout(moved, tuple(range(first, first + new)))


def blended_counts(
    chunks: Chunks, windows: Mapping[int, Windows], cell_bytes: int, budget: Budget
) -> Chunks:
    """Return the blocks to work in, with windows counted. ``chunks`` leave out the core axes.

    Chunks shorter than a window are joined, or their sums would be as large as the patches.

    >>> blended_counts(((2,) * 12,), {0: Windows(24, 8, 2)}, 1, Budget(100))
    ((4, 4, 1),)
    """
    joined = tuple(
        merge(sizes, windows[axis].size) if axis in windows else sizes
        for axis, sizes in enumerate(chunks)
    )
    return mapped_chunks(joined, windows, cell_bytes, 0, budget)


def extents(windows: Windows, counts: Sizes) -> list[range]:
    """Return the cells under each block of ``counts`` windows."""
    return [windows.extent(numbers, range(windows.size)) for numbers in spans(counts)]


def summands(windows: Windows, counts: Sizes, sizes: Sizes) -> list[list[Piece]]:
    """Return, for each block of ``sizes``, the pieces of the `extents` that add up to it."""
    bounds, under = edges(counts), extents(windows, counts)

    def piece(block: int, cells: range) -> Piece:
        shared = overlap(under[block], cells)
        return Piece(block, place_in(shared, under[block]), place_in(shared, cells))

    found = []
    for cells in spans(sizes):
        touching = windows.touching(cells, range(windows.size)) if cells else cells
        blocks = cover(bounds, touching.start, touching.stop)
        nothing = Piece(0, slice(0, 0), slice(0, 0))
        found.append([piece(block.chunk, cells) for block in blocks] or [nothing])
    return found
