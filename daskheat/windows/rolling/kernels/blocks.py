"""The tasks of windowed reductions, which work through a block in cache-sized slabs.

Between tasks a summary has its fields on an extra last axis.
"""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace, on_host, require_dense_chunk
from daskheat.backends.copies import Placements
from daskheat.backends.heap import reusing_slabs
from daskheat.backends.pages import new_block
from daskheat.indexing.cuts import ceil_div
from daskheat.windows.plan.geometry import overlap, place_in
from daskheat.windows.plan.slabs import Geometry, cells_under, slabs_of
from daskheat.windows.rolling.kernels.axis import slide
from daskheat.windows.rolling.kernels.direct import Direct, windowed_axes
from daskheat.windows.rolling.kernels.summaries import Statistic

# Larger slabs leave the cache; with smaller ones, threads queue for the GIL between calls.
_HOST_SLAB = 100_000
# A compiled loop takes a slab in one call, and minds the cache itself.
_DIRECT_SLAB = 2**19
_DEVICE_SLAB = 2**24


@dataclass(frozen=True)
class Stage:
    """One pass over an array.

    It reads cells if ``raw``, and else summaries of ``weight`` cells each. It gives values of
    ``dtype``, or summaries if that is ``None``. With a ``direct`` way there are no summaries.
    """

    stat: Statistic
    raw: bool
    weight: int
    dtype: np.dtype | None
    direct: Direct | None = None


class _Extent:
    """The box that some pieces span, fields first, without a copy of all of it."""

    def __init__(self, placements: Placements, chunks: Sequence[Chunk], raw: bool) -> None:
        self._pieces = []
        for (source, target), chunk in zip(placements, chunks, strict=True):
            require_dense_chunk(chunk)
            piece = chunk[source][None] if raw else _fields_first(chunk[source])
            starts = [cut.start or 0 for cut in target[: piece.ndim - 1]]
            box = [range(at, at + n) for at, n in zip(starts, piece.shape[1:], strict=True)]
            self._pieces.append((piece, box))
        self.shape = [span.stop for span in box]

    def slabs_of_a_signal(
        self, size: int, step: int, count: int, cells: int
    ) -> Iterator[tuple[range, ...]]:
        """Cut one axis so that the windows inside a long piece are read where they lie."""
        cuts = {0, count}
        for _, [span] in self._pieces:
            if len(span) > max(_HOST_SLAB, 4 * size):
                cuts |= {ceil_div(span.start, step), (span.stop - size) // step + 1}
        for start, stop in pairwise(sorted(cut for cut in cuts if cut <= count)):
            for [run] in slabs_of([stop - start], [(size, step)], cells):
                yield (range(start + run.start, start + run.stop),)

    def read(self, wanted: Sequence[range]) -> Chunk:
        """Return a part of the box, for reading only."""
        found = []
        for piece, box in self._pieces:
            shared = list(map(overlap, wanted, box))
            if all(shared):
                found.append((piece[_inside(shared, box)], _inside(shared, wanted)))
        first = found[0][0]
        if len(found) == 1:
            return first
        slab = namespace(first).empty((len(first), *map(len, wanted)), dtype=first.dtype)
        for part, target in found:
            slab[target] = part
        return slab


def _inside(part: Sequence[range], whole: Sequence[range]) -> tuple[slice, ...]:
    return (slice(None), *map(place_in, part, whole))


def _fields_first(summary: Chunk) -> Chunk:
    return namespace(summary).moveaxis(summary, -1, 0)


def reduce_block(
    stage: Stage,
    geometry: Geometry,
    placements: Placements,
    chunks: Sequence[Chunk],
    core: Chunk = None,
    core_cells: int = 0,
) -> Chunk:
    """Reduce the windows of the box that the pieces span.

    ``core`` summarizes ``core_cells`` more cells, which belong to every window along the one
    windowed axis.
    """
    stat, extent = stage.stat, _Extent(placements, chunks, stage.raw)
    counts = [
        (n - size) // step + 1 for n, (size, step) in zip(extent.shape, geometry, strict=True)
    ]
    block = _block_for(stage, counts, chunks[0])
    # The longest step goes first, and leaves the least for the others.
    axes = sorted(windowed_axes(geometry), key=lambda axis: -geometry[axis][1])
    final = stage.dtype is not None and core is None and len(axes) == 1
    # Along one axis, a compiled loop reads the chunks where they lie, and copies no slabs.
    in_place = stage.direct and len(counts) == 1 and on_host(block)
    with np.errstate(all="ignore"), nullcontext() if in_place else reusing_slabs():
        cells = backend(block).slab(_DIRECT_SLAB if stage.direct else _HOST_SLAB, _DEVICE_SLAB)
        slabs = slabs_of(counts, geometry, cells)
        if in_place:
            slabs = extent.slabs_of_a_signal(*geometry[0], counts[0], cells)
        for slab in slabs:
            wanted = cells_under(slab, geometry)
            summary, weight, raw = extent.read(wanted), stage.weight, stage.raw
            target = tuple(slice(numbers.start, numbers.stop) for numbers in slab)
            if stage.direct:
                stage.direct(summary[0], geometry, block[target])
                continue
            for axis in axes:
                summary = slide(stat, summary, axis + 1, *geometry[axis], weight, raw, final)
                weight, raw = weight * geometry[axis][0], False
            if core is not None:
                shared = namespace(core).broadcast_to(core, (*counts, stat.fields))[target]
                summary = stat.merge(summary, _fields_first(shared), weight, core_cells)
            write_summary(stage, summary, weight + core_cells, block[target])
    return block


def merge_summaries(stage: Stage, summaries: Sequence[Chunk], weights: Sequence[int]) -> Chunk:
    """Merge summaries of one shape, with ``weights`` cells behind each, into a block."""
    merged, cells = _fields_first(summaries[0]), weights[0]
    block = _block_for(stage, merged.shape[1:], merged)
    with np.errstate(all="ignore"):
        for summary, weight in zip(summaries[1:], weights[1:], strict=True):
            merged = stage.stat.merge(merged, _fields_first(summary), cells, weight)
            cells += weight
        write_summary(stage, merged, cells, block)
    return block


def _block_for(stage: Stage, counts: Sequence[int], like: Chunk) -> Chunk:
    if stage.dtype is None:
        return new_block(like, (*counts, stage.stat.fields), stage.stat.dtype)
    return new_block(like, counts, stage.dtype)


def write_summary(stage: Stage, summary: Chunk, cells: int, out: Chunk) -> None:
    """Write the values of a summary of so many ``cells`` each, or itself, into ``out``."""
    if stage.dtype is None:
        _fields_first(out)[...] = summary
    else:
        stage.stat.finish(summary, cells, out)
        if least := stage.stat.least:
            # Every summary that skips NaN has its count last.
            namespace(out).copyto(out, np.nan, where=summary[-1].real < least)
