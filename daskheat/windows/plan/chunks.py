"""The chunks of a result that is made of windows.

Two rules make it fit for the next step. An axis in regular chunks stays so, which Zarr needs. An
axis without windows keeps its chunks, unless no other cut brings a block within the size limit.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import pairwise

from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import (
    Chunks,
    Sizes,
    ceil_div,
    edges,
    is_regular,
    regular,
    spans,
    subdivide,
)
from daskheat.indexing.pieces import SMALL_CHUNK_BYTES
from daskheat.windows.plan.geometry import Windows

#: What a block of some shape takes, in the cells of a budget.
Cost = Callable[[Sequence[int]], int]

# For the sake of regular blocks, one cell in this many may be read from a neighbouring chunk.
_TOLERATED_DRIFT = 16
# An axis that grows may keep the length of its chunks until it has this many.
_MANY_CHUNKS = 64


def regular_like(sizes: Sequence[int], counts: Sizes) -> Sizes:
    """Return ``counts`` evened out if the input's ``sizes`` are regular, and else as they are.

    >>> regular_like((8, 8, 8, 8), (3, 3, 2, 3))
    (3, 3, 3, 2)
    """
    return regular(sum(counts), max(counts[:-1] or counts)) if is_regular(sizes) else counts


def resized(sizes: Sizes, length: int) -> Sizes:
    """Return the chunks of an axis that gets a new ``length``. One chunk stays one.

    >>> resized((4, 4, 1), 14), resized((1, 5, 2), 4), resized((3,), 9)
    ((4, 4, 4, 2), (1, 3), (9,))
    """
    if length == sum(sizes):
        return sizes
    if len(sizes) == 1 or not max(sizes):
        return (length,)
    # An axis that grows manyfold would otherwise end in a great many tiny chunks.
    least = ceil_div(length, max(_MANY_CHUNKS, 4 * len(sizes)))
    if is_regular(sizes) or least > max(sizes):
        return regular(length, max(least, *sizes))
    kept = [edge for edge in edges(filter(None, sizes)) if edge < length]
    return (*(b - a for a, b in pairwise(kept)), *regular(length - kept[-1], max(sizes)))


def _cut(sizes: Sizes, longest: int) -> Sizes:
    if max(sizes) <= longest:
        return sizes
    if not is_regular(sizes):
        return subdivide(sizes, longest)
    return regular(sum(sizes), subdivide(sizes[:1], longest)[0])


def fit(chunks: Chunks, cost: Cost, budget: Budget, stages: Sequence[Collection[int]]) -> Chunks:
    """Cut ``chunks`` until ``cost(block shape)`` is within ``budget``, as far as that can be.

    Each stage lists axes that may be cut, the longest first. A stage is begun only for blocks
    over twice the budget, so that a few cells of overlap do not double the tasks.

    >>> fit(((3,), (7,)), math.prod, Budget(2), [[0], [1]])
    ((1, 1, 1), (2, 2, 2, 1))
    """
    longest = [max(sizes) for sizes in chunks]
    for axes in stages:
        if cost(longest) <= budget.roomy:
            break
        while cost(longest) > budget.cells and any(longest[axis] > 1 for axis in axes):
            axis = max(axes, key=longest.__getitem__)
            longest[axis] = ceil_div(longest[axis], 2)
    return tuple(map(_cut, chunks, longest))


def _fits_when_thin(chunks: Chunks, budget: Budget, windowed: Collection[int]) -> bool:
    thinnest = [1 if axis in windowed else max(sizes) for axis, sizes in enumerate(chunks)]
    return math.prod(thinnest) <= budget.roomy


def fit_result(chunks: Chunks, budget: Budget, windowed: Collection[int]) -> Chunks:
    """Cut blocks to the ``budget``, along the ``windowed`` axes alone if that is enough.

    >>> fit_result(((4,), (6,)), Budget(6), [0])
    ((1, 1, 1, 1), (6,))
    >>> fit_result(((2,), (20,)), Budget(6), [0])
    ((2,), (3, 3, 3, 3, 3, 3, 2))
    """
    if _fits_when_thin(chunks, budget, windowed):
        return fit(chunks, math.prod, budget, [windowed])
    # The other axes lose their chunks anyway, and cutting them repeats no overlap.
    others = [axis for axis in range(len(chunks)) if axis not in windowed]
    return fit(chunks, math.prod, budget, [others, windowed])


def extent_cells(windows: Mapping[int, Windows], shape: Sequence[int]) -> int:
    """Return the cells under a block of windows of ``shape``, whose own axes come last."""
    extent, widths = list(shape[: -len(windows)]), shape[-len(windows) :]
    for (axis, along), width in zip(windows.items(), widths, strict=True):
        extent[axis] = (shape[axis] - 1) * along.step + width
    return math.prod(extent)


def working_counts(
    chunks: Chunks, windows: Mapping[int, Windows], cell_bytes: int, result_bytes: int
) -> Chunks:
    """Return ``chunks`` with the windowed axes counted in windows, each of ``result_bytes``.

    Where the step does not divide the chunks, regular blocks drift across them. If that would
    move large chunks for small results, windows stay with the chunk in which they start, and
    `finished_chunks` evens out the results.

    >>> pairs = {0: Windows(length=90, size=2, step=2)}
    >>> working_counts(((9,) * 10,), pairs, 8, 8)
    ((5, 5, 5, 5, 5, 5, 5, 5, 5),)
    >>> working_counts(((9,) * 10,), pairs, 2**20, 2**20)
    ((5, 4, 5, 4, 5, 4, 5, 4, 5, 4),)
    """
    large = math.prod(map(max, chunks)) * cell_bytes > SMALL_CHUNK_BYTES
    shrinks = 2 * result_bytes <= cell_bytes * math.prod(w.step for w in windows.values())
    counts = list(chunks)
    for axis, along in windows.items():
        in_place = along.by_chunk(chunks[axis])
        counts[axis] = even = regular_like(chunks[axis], in_place)
        if large and shrinks and even != in_place:
            least, drifting = (_strays(along, chunks[axis], n) for n in (in_place, even))
            if drifting > 2 * least + along.length // _TOLERATED_DRIFT:
                counts[axis] = in_place
    return tuple(counts)


def _strays(along: Windows, sizes: Sizes, counts: Sizes) -> int:
    """Count the cells that blocks read outside the chunk of which each reads most."""
    bounds, total = edges(sizes), 0
    for numbers in spans(counts):
        pieces = along.pieces(bounds, numbers, range(along.size))
        lengths = [piece.source.stop - piece.source.start for piece in pieces]
        total += sum(lengths) - max(lengths)
    return total


def mapped_chunks(
    chunks: Chunks,
    windows: Mapping[int, Windows],
    core: Collection[int],
    cell_bytes: int,
    result_bytes: int,
    budget: Budget,
) -> Chunks:
    """Return the blocks in which to map a function, with windows counted and ``core`` axes whole.

    A cell with its core axes takes ``cell_bytes``, and a window gives ``result_bytes``. Neither
    a block's results nor the extent that it reads pass twice the ``budget``, unless single
    windows are about that large.

    >>> mapped_chunks(((12,),), {0: Windows(12, 3)}, (), 3, 20, Budget(60))
    ((3, 3, 3, 1),)
    """
    widths = [along.size for along in windows.values()]
    # A window is never cut. If one is over the budget, allow a block twice that much: with a
    # block for each window, every task would read nearly the same cells again.
    allowance = max(1, ceil_div(2 * cell_bytes * math.prod(widths), budget.of(1).cells))

    def cost(shape: Sequence[int]) -> int:
        return cell_bytes * extent_cells(windows, [*shape, *widths]) // allowance

    # The bytes include the core axes, so meanwhile those count as one cell.
    counts = tuple((1,) if axis in core else sizes for axis, sizes in enumerate(chunks))
    counts = working_counts(counts, windows, cell_bytes, result_bytes)
    counts = fit_result(counts, budget.of(result_bytes), windows)
    # Cutting the other axes repeats no overlap, so they go first. Their results are joined again.
    others = [axis for axis in range(len(chunks)) if axis not in windows]
    counts = fit(counts, cost, budget.of(1), [others, windows])
    return tuple((sum(chunks[a]),) if a in core else sizes for a, sizes in enumerate(counts))


def finished_chunks(
    chunks: Chunks, working: Chunks, windowed: Collection[int], budget: Budget
) -> Chunks:
    """Return the chunks for a result that was made in ``working`` from an input in ``chunks``.

    >>> finished_chunks(((10, 10, 10), (4,)), ((2, 1, 2), (2, 2)), [0], Budget(100, 8))
    ((2, 2, 1), (4,))
    """
    even = tuple(
        regular_like(chunks[axis], sizes) if axis in windowed else sizes
        for axis, sizes in enumerate(working)
    )
    joined = tuple(even[axis] if axis in windowed else sizes for axis, sizes in enumerate(chunks))
    if not _fits_when_thin(joined, budget, windowed):
        return even
    return fit_result(joined, budget, windowed)
