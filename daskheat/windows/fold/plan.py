"""Which windows add to which block of a folded axis."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from daskheat.indexing.cuts import Sizes, ceil_div, edges, is_regular, merge, regular, spans
from daskheat.indexing.pieces import cover
from daskheat.windows.plan.geometry import SHORT_CHUNK_RATIO, WindowRun, Windows, overlap, place_in


class Share(NamedTuple):
    """What one chunk of windows adds to one block, along one folded axis.

    The chunk's ``[numbers, offsets]``, laid out by ``runs``, span ``extent`` cells. Of those,
    ``keep`` go to ``target`` in the block.
    """

    count_chunk: int
    offset_chunk: int
    numbers: slice
    offsets: slice
    runs: tuple[WindowRun, ...]
    extent: int
    keep: slice
    target: slice


class Place(NamedTuple):
    """The ``cells`` of a block along one folded axis, and the ``share`` of all windows in them."""

    axis: int
    windows: Windows
    cells: range
    share: Share


def folded_sizes(windows: Windows, counts: Sequence[int], length: int) -> Sizes:
    """Return blocks that start where the first window of each chunk of ``counts`` does.

    Blocks far shorter than a window are joined, so that a chunk adds to few of them. Regular
    ``counts`` give regular blocks, which go on through the cells past the last chunk's start.

    >>> folded_sizes(Windows(length=11, size=3, step=2), (2, 0, 3), length=12)
    (4, 8)
    >>> folded_sizes(Windows(length=9, size=3, step=2), (2, 2), length=9)
    (4, 4, 1)
    """
    starts = [windows.start(numbers.start) for numbers in spans(counts) if numbers]
    natural = [stop - start for start, stop in pairwise([*starts, length])]
    sizes = merge(natural, windows.size // SHORT_CHUNK_RATIO)
    if is_regular(sizes) or not is_regular(counts):
        return sizes
    # Cells past the last chunk's start may add a quarter more blocks; beyond that, blocks grow.
    most = len(sizes) + len(sizes) // 4 + 1
    return regular(length, sizes[0] * ceil_div(length, sizes[0] * most))


def shares(
    windows: Windows, counts: Sequence[int], widths: Sequence[int], sizes: Sequence[int]
) -> list[list[Share]]:
    """Return the shares of each block of ``sizes``, from windows in chunks ``counts, widths``.

    A block that no window touches gets one empty share, which brings the other axes' lengths.
    """
    bounds = edges(counts)
    parts = [(chunk, offsets) for chunk, offsets in enumerate(spans(widths)) if offsets]
    blocks = []
    for cells in spans(sizes):
        found = []
        for offset_chunk, offsets in parts if cells else ():
            touching = windows.touching(cells, offsets)
            for chunk, source, target in cover(bounds, touching.start, touching.stop):
                numbers = touching[target]
                first, last = windows.start(numbers[0]), windows.start(numbers[-1])
                wanted = overlap(offsets, range(cells.start - last, cells.stop - first))
                extent = windows.extent(numbers, wanted)
                kept = overlap(extent, cells)
                read = source, place_in(wanted, offsets)
                layout = windows.runs(numbers), len(extent)
                move = place_in(kept, extent), place_in(kept, cells)
                found.append(Share(chunk, offset_chunk, *read, *layout, *move))
        if not found:
            near = bisect_right(bounds, max(0, windows.count_before(cells.start) - 1)) - 1
            nothing = slice(0, 0)
            found.append(Share(near, parts[0][0], nothing, nothing, (), 0, nothing, nothing))
        blocks.append(found)
    return blocks


def places(axis: int, windows: Windows, sizes: Sequence[int]) -> list[Place]:
    """Return the place of each block of ``sizes``."""
    whole = shares(windows, [windows.count], [windows.size], sizes)
    return [
        Place(axis, windows, cells, share)
        for cells, (share,) in zip(spans(sizes), whole, strict=True)
    ]
