"""The blocks of a function mapped over windows, and the batches within a block."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from daskheat.layouts.cuts import Chunks, ceil_div, edges, subdivide
from daskheat.layouts.pieces import Index
from daskheat.layouts.windows import Windows, fit, window_counts


def mapped_chunks(
    chunks: Chunks,
    windows: Mapping[int, Windows],
    core: Sequence[int],
    itemsize: int,
    result_bytes: int,
    budget: int,
) -> Chunks:
    """Return the blocks over the input's axes: windows counted, and ``core`` axes whole.

    A window gives ``result_bytes``. Neither a block's results nor the extent that it reads pass
    twice ``budget`` bytes, unless single windows are about that large.

    >>> mapped_chunks(((12,), (1, 2)), {0: Windows(12, 3)}, [1], 1, result_bytes=20, budget=60)
    ((3, 3, 2, 2), (3,))
    """
    whole = tuple(
        (sum(sizes),) if axis in core else sizes
        for axis, sizes in enumerate(window_counts(chunks, windows))
    )
    others = [axis for axis in range(len(chunks)) if axis not in core and axis not in windows]

    def extent_bytes(shape: Sequence[int]) -> int:
        return itemsize * math.prod(
            (count - 1) * windows[axis].step + windows[axis].size if axis in windows else count
            for axis, count in enumerate(shape)
        )

    # A window is read whole however large, and a block for each would only repeat that.
    one_window = extent_bytes([sizes[0] if a in core else 1 for a, sizes in enumerate(whole)])
    allowance = max(1, ceil_div(2 * one_window, max(1, budget)))

    def block_bytes(shape: Sequence[int]) -> int:
        count = math.prod(shape[axis] for axis in (*windows, *others))
        return max(count * result_bytes, extent_bytes(shape) // allowance)

    # Cutting the other axes repeats no overlap, so they go first.
    return fit(whole, block_bytes, budget, [others, list(windows)])


def batches(shape: Sequence[int], limit: int) -> Iterator[Index]:
    """Cut ``shape`` into non-empty boxes of at most ``limit`` cells, in C order.

    >>> [(rows.start, rows.stop) for rows, _ in batches((5, 3), 7)]
    [(0, 2), (2, 4), (4, 5)]
    """
    if 0 in shape:
        return iter(())
    cuts: list[list[slice]] = []
    for length in reversed(shape):
        bounds = edges(subdivide([length], max(1, limit)))
        cuts.insert(0, list(map(slice, bounds, bounds[1:])))
        limit //= length
    return product(*cuts)
