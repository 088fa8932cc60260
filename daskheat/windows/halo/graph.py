"""Wiring blocks to the chunks that fill them, so that only edge strips travel."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from daskheat.core.adapter import Array, List, TaskRef, block_of
from daskheat.core.graph import Graph
from daskheat.indexing.cuts import Chunks
from daskheat.indexing.pieces import Index, boxes, worth_cutting
from daskheat.windows.halo.kernels import Constants, Recipe, cut_edges, walls_of
from daskheat.windows.halo.plan import Filling, Frame, PaddedAxis, Side, fill_profile

_Block = tuple[int, ...]

# Strips that add up to more of a chunk than this save nothing, so the whole chunk travels.
_LARGEST_EDGE_SHARE = 3 / 4


class Store(NamedTuple):
    """Where an array's chunks are: in the results ``ref(*block)``, perhaps in tuples."""

    ref: Callable[..., TaskRef]
    chunks: Chunks
    itemsize: int
    member: int | None = None

    @classmethod
    def of(cls, x: Array) -> "Store":
        """Return the store of a Dask array."""
        return cls(partial(block_of, x), x.chunks, x.dtype.itemsize)

    def shape(self, block: _Block) -> list[int]:
        """Return the shape of one chunk."""
        return [sizes[i] for sizes, i in zip(self.chunks, block, strict=True)]


#: Where each side's profile is, and how each block reads it along each axis.
ProfileReads = Mapping[Side, tuple[Store, Sequence[Sequence[Filling]]]]


def profile_reads(
    profiles: Mapping[Side, Array], axes: Sequence[PaddedAxis], frames: Sequence[Sequence[Frame]]
) -> ProfileReads:
    """Return how blocks that hold ``frames`` read the ``profiles`` of an array."""
    return {
        side: (Store.of(values), fill_profile(axes, side, frames, values.chunks))
        for side, values in profiles.items()
    }


def exchange(
    graph: Graph,
    label: str,
    tag: Sequence[int],
    store: Store,
    fillings: Sequence[Sequence[Filling]],
    constants: Constants = (),
    profiles: ProfileReads | None = None,
) -> Iterator[tuple[Recipe, List]]:
    """Yield a recipe and its inputs for each block of the grid ``fillings``, in C order.

    A large chunk gets one task, keyed by ``label`` and ``tag``, that cuts out all its edges.
    """
    grid = list(product(*fillings))
    reads = [list(boxes([filling.pieces for filling in block])) for block in grid]
    wanted = [_strips(store, block_reads) for block_reads in reads]
    bundles = _cut_edges(graph, label, tag, store, wanted)
    indices = product(*(range(len(row)) for row in fillings))
    for index, block, block_reads, strips in zip(indices, grid, reads, wanted, strict=True):
        numbers: dict[TaskRef, int] = {}
        copies = []
        member: int | None
        for chunk, source, target in block_reads:
            if chunk in strips and chunk in bundles:
                ref, members = bundles[chunk]
                member, source = members[_hashable(source)], ()
            else:
                ref, member = store.ref(*chunk), store.member
            copies.append((numbers.setdefault(ref, len(numbers)), member, source, target))
        shape = tuple(None if math.isnan(filling.size) else filling.size for filling in block)
        walls = [] if 0 in shape else walls_of(block, constants)
        layers = {
            side: _profile_recipe(*profiles[side], index, numbers)
            for _, side in walls
            if profiles and isinstance(side, Side)
        }
        yield Recipe(shape, copies, walls, layers), List(*numbers)


def _profile_recipe(
    store: Store, fillings: Sequence[Sequence[Filling]], index: _Block, numbers: dict[TaskRef, int]
) -> Recipe:
    """Return the recipe of one block's layer of a profile, adding its inputs to ``numbers``."""
    layer = [row[i] for row, i in zip(fillings, index, strict=True)]
    copies = [
        (numbers.setdefault(store.ref(*chunk), len(numbers)), store.member, source, target)
        for chunk, source, target in boxes([filling.pieces for filling in layer])
    ]
    return Recipe(tuple(filling.size for filling in layer), copies, walls_of(layer, ()))


def _hashable(source: Index) -> tuple[Any, ...]:
    return tuple((cut.start, cut.stop, cut.step) for cut in source)


def _share(source: Index, shape: Sequence[int]) -> float:
    """Return the fraction of a chunk that ``source`` selects."""
    return math.prod(
        len(range(n)[cut]) / n for cut, n in zip(source, shape, strict=True) if not math.isnan(n)
    )


def _strips(
    store: Store, reads: Sequence[tuple[_Block, Index, Index]]
) -> dict[_Block, list[Index]]:
    """Return what one block reads of each large chunk of which it needs little."""
    sources = defaultdict(list)
    for chunk, source, _ in reads:
        sources[chunk].append(source)
    return {
        chunk: cuts
        for chunk, cuts in sources.items()
        for shape in [store.shape(chunk)]
        if worth_cutting(sum(_share(cut, shape) for cut in cuts), math.prod(shape) * store.itemsize)
    }


def _cut_edges(
    graph: Graph,
    label: str,
    tag: Sequence[int],
    store: Store,
    wanted: Sequence[dict[_Block, list[Index]]],
) -> dict[_Block, tuple[TaskRef, dict[Any, int]]]:
    """Add the tasks that cut edges. Return each one, and the place of each strip in its result."""
    strips: dict[_Block, dict[Any, Index]] = defaultdict(dict)
    for block_strips in wanted:
        for chunk, sources in block_strips.items():
            strips[chunk].update({_hashable(source): source for source in sources})
    bundles = {}
    for chunk, distinct in strips.items():
        sources = list(distinct.values())
        if sum(_share(source, store.shape(chunk)) for source in sources) <= _LARGEST_EDGE_SHARE:
            whole = store.ref(*chunk)
            ref = graph.add(label, (*tag, *chunk), cut_edges, whole, store.member, sources)
            bundles[chunk] = ref, {strip: number for number, strip in enumerate(distinct)}
    return bundles
