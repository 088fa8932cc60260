"""The tasks that reduce windows along some axes."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, product
from typing import Any

from daskheat.backends.chunks import namespace
from daskheat.core.adapter import Array, List, TaskRef, meta_of
from daskheat.core.graph import Graph
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Chunks, Sizes, merge, spans
from daskheat.indexing.pieces import Piece, cover
from daskheat.indexing.trees import tree_ranges
from daskheat.windows.graph import WindowSource, stream_frames
from daskheat.windows.plan.chunks import fit_result, regular_like, working_counts
from daskheat.windows.plan.geometry import SHORT_CHUNK_RATIO, Windows
from daskheat.windows.rolling.kernels.blocks import Stage, merge_summaries, reduce_block
from daskheat.windows.rolling.kernels.direct import Moving

#: The cells of NaN before and after some axes.
Padding = Mapping[int, tuple[int, int]]
# Array operations may read this many cells from small chunks, before shared summaries pay.
_DIRECT_CELLS = 2**18


def reduce_in_passes(
    x: Array,
    op: str,
    stage: Stage,
    windows: Mapping[int, Windows],
    padding: Padding,
    kept: Mapping[int, Sizes],
) -> Array:
    """Return the reduction that the last ``stage`` describes, in the chunks of its tasks.

    Along some axes, those should be the chunks to be ``kept``, or several of them.
    """
    source, final = WindowSource(x, padding), stage
    budget, small = source.budget, min(source.budget.cells, _DIRECT_CELLS)
    longest = [max(sizes) for sizes in source.chunks]
    reach = math.prod(max(n, windows[a].size) if a in windows else n for a, n in enumerate(longest))
    # Summaries are separable: all short axes take one pass, and each long one another.
    most: float = small
    if stage.direct:
        # Quantiles and weighted sums have no summaries, so no window is too long for them.
        most = budget.share(2) if isinstance(stage.direct, Moving) else math.inf
    long = [a for a in sorted(windows) if windows[a].size > 2 * longest[a] and reach > most]
    short = {a: windows[a] for a in sorted(windows) if a not in long}
    passes = ([short] if short else []) + [{a: windows[a]} for a in long]
    stage = replace(stage, dtype=None, direct=None if long else stage.direct)
    for group in passes:
        stage = replace(stage, dtype=final.dtype) if group is passes[-1] else stage
        # The last pass reads all that the others make of a frame, so it alone has to wait.
        frame_axes = windows if group is passes[-1] else {}
        builder = WindowPass(x, op, stage, group, budget, padding if stage.raw else {}, frame_axes)
        x = builder.read_directly(kept) if group is short else builder.share_summaries(small)
        weight = stage.weight * math.prod(along.size for along in group.values())
        stage = replace(stage, raw=False, weight=weight)
    return x


class WindowPass:
    """The graph of one `Stage` along some axes, in blocks within the ``budget``."""

    def __init__(
        self,
        x: Array,
        op: str,
        stage: Stage,
        windows: Mapping[int, Windows],
        budget: Budget,
        padding: Padding,
        frame_axes: Collection[int],
    ) -> None:
        self._x, self._stage, self._windows, self._budget = x, stage, windows, budget
        self._source, self._padding = WindowSource(x, padding), padding
        self._frame_axes = frame_axes
        self._ndim = x.ndim if stage.raw else x.ndim - 1
        self._label = f"window-{op}" if stage.dtype is not None else "window-partial"
        self._summary_bytes = stage.stat.fields * stage.stat.dtype.itemsize

    def read_directly(self, kept: Mapping[int, Sizes]) -> Array:
        """Give each block one task, which reads all the cells of its windows.

        Along the axes that have chunks to be ``kept``, blocks are those chunks, or several.
        """
        source, windows, dtype = self._source, self._windows, self._stage.dtype
        itemsize = self._summary_bytes if dtype is None else dtype.itemsize
        counts = list(working_counts(source.chunks, windows, self._x.itemsize, itemsize))
        for axis in set(kept) & set(windows):
            # Blocks far shorter than a window would each read it all again, or even sort it.
            size = windows[axis].size
            direct = self._stage.direct
            is_short = max(kept[axis]) * (2 if direct else SHORT_CHUNK_RATIO) < size
            longest = is_short * size * (2 if direct else 1)
            counts[axis] = merge(kept[axis], longest)
        self._lay_out(tuple(counts), itemsize)
        shapes = {a: (along.size, along.step) for a, along in windows.items()}
        for index, pieces, _ in source.blocks(self._chunks, windows):
            reads = self._reads(shapes, pieces)
            self._graph.add(self._label, self._index(index), reduce_block, self._stage, *reads)
        return self._array()

    def share_summaries(self, direct: int) -> Array:
        """Reduce windows that span several chunks of one axis.

        A block's windows share a core, which comes from a tree of the chunks' summaries. With
        the core taken out, they are short windows over the cells before and after it.
        """
        source = self._source
        ((axis, along),) = self._windows.items()
        counts = list(source.chunks[: self._ndim])
        across = math.prod(max(sizes) for a, sizes in enumerate(counts) if a != axis)
        starts = [b - a for a, b in pairwise(map(along.count_before, source.bounds[axis]))]
        longest = min(along.size // SHORT_CHUNK_RATIO, direct // max(1, across))
        counts[axis] = regular_like(counts[axis], merge(starts, longest // along.step))
        self._lay_out(tuple(counts), self._summary_bytes)
        others: list[list[tuple[int, list[Piece]]]] = [
            list(enumerate(source.plain_pieces(a, sizes))) if a != axis else [(0, [])]
            for a, sizes in enumerate(self._chunks)
        ]
        for lane in product(*others):
            for number, span in enumerate(spans(self._chunks[axis])):
                index, pieces = map(list, zip(*lane, strict=True))
                self._add_long_block(axis, number, span, index, pieces)
        return self._array()

    def _add_long_block(
        self, axis: int, number: int, span: range, index: list[int], pieces: list[list[Piece]]
    ) -> None:
        graph, stage, along = self._graph, self._stage, self._windows[axis]
        bounds, partial = self._source.bounds[axis], replace(stage, dtype=None)

        def merged(ranges: Sequence[range]) -> tuple[List, tuple[int, ...]]:
            refs = [summarize(cells) for cells in ranges]
            return List(*refs), tuple(len(cells) * stage.weight for cells in ranges)

        def summarize(cells: range) -> TaskRef:
            where = (*index, cells.start, cells.stop)
            if (ref := graph.ref("window-summary", *where)) in graph:
                return ref
            if len(parts := tree_ranges(bounds, cells)) > 1:
                return graph.add("window-summary", where, merge_summaries, partial, *merged(parts))
            pieces[axis] = cover(bounds, cells.start, cells.stop)
            reads = self._reads({axis: (len(cells), 1)}, pieces)
            return graph.add("window-summary", where, reduce_block, partial, *reads)

        first, last = along.start(span[0]), along.start(span[-1])
        core, rim = range(last, first + along.size), last - first
        block = self._index((*index[:axis], number, *index[axis + 1 :]))
        if not rim:
            parts = merged(tree_ranges(bounds, core))
            graph.add(self._label, block, merge_summaries, stage, *parts)
            return
        shared = summarize(core), len(core) * stage.weight
        pieces[axis] = cover(bounds, first, last) + cover(bounds, core.stop, core.stop + rim, rim)
        reads = self._reads({axis: (rim, along.step)}, pieces)
        graph.add(self._label, block, reduce_block, stage, *reads, *shared)

    def _lay_out(self, counts: Chunks, itemsize: int) -> None:
        self._chunks = fit_result(counts, self._budget.of(itemsize), self._windows)
        stage = self._stage
        geometry = list(self._windows.items()), list(self._padding.items()), self._chunks
        self._graph = Graph([self._x], repr(stage), tuple(stage.direct or ()), geometry)

    def _reads(
        self, shapes: Mapping[int, tuple[int, int]], pieces: Sequence[Sequence[Piece]]
    ) -> tuple[Any, ...]:
        """Return the geometry, placements and chunks that `reduce_block` takes."""
        if not self._stage.raw:
            pieces = [*pieces, cover(self._source.bounds[-1], 0, self._stage.stat.fields)]
        geometry = tuple(shapes.get(a, (1, 1)) for a in range(self._ndim))
        return geometry, *self._source.fetch(self._graph, "window-piece", pieces)

    def _index(self, index: tuple[int, ...]) -> tuple[int, ...]:
        return (*index, 0) if self._stage.dtype is None else index

    def _array(self) -> Array:
        chunks, dtype = self._source.restore_unknown(self._chunks), self._stage.dtype
        if dtype is None:
            chunks, dtype = [*chunks, (self._stage.stat.fields,)], self._stage.stat.dtype
        stream_frames(self._graph, self._label, list(map(len, chunks)), self._frame_axes, [self._x])
        return self._graph.array(self._label, chunks, namespace(meta_of(self._x)).empty(0, dtype))
