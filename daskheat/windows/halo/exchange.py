"""Building blocks with their ghost cells, so that only edge strips travel between workers."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from daskheat.backends.chunks import Chunk, namespace, require_dense_chunk
from daskheat.backends.copies import take
from daskheat.backends.pages import new_block
from daskheat.core.adapter import Array, List, TaskRef, block_of, inline, meta_like
from daskheat.core.graph import Graph
from daskheat.indexing.cuts import Chunks
from daskheat.indexing.pieces import Index, boxes, worth_cutting
from daskheat.windows.halo.plan import Filling, Frame, PaddedAxis, fill_from_chunks, fill_profile

_Block = tuple[int, ...]
#: For some chunks, the task that cuts their edges, and the place of each strip in its result.
_Edges = Mapping[_Block, tuple[TaskRef, Mapping[Any, int]]]

# Strips that add up to more of a chunk than this save nothing, so the whole chunk travels.
_LARGEST_EDGE_SHARE = 3 / 4


class Store(NamedTuple):
    """Where an array's chunks are: in the results ``ref(*block)``, perhaps in tuples."""

    ref: Callable[..., TaskRef]
    chunks: Chunks
    meta: Chunk
    member: int | None = None

    @classmethod
    def of(cls, x: Array) -> "Store":
        """Return the store of a Dask array."""
        return cls(partial(block_of, x), x.chunks, meta_like(x))

    def shape(self, block: _Block) -> list[int]:
        """Return the shape of one chunk."""
        return [sizes[i] for sizes, i in zip(self.chunks, block, strict=True)]


@dataclass(frozen=True)
class _Recipe:
    """How to make one block of the results that a task fetches."""

    #: A side of NaN is not known in advance.
    shape: tuple[int, ...]
    #: The number of a result, the member to take if that is a tuple, the source and the target.
    copies: list[tuple[int, int | None, Index, Index]]
    #: The ghost cells to fill or negate. Later axes come last, as in `numpy.pad`.
    slabs: list[Index]


def build_block(like: Chunk, recipe: _Recipe, results: Sequence[Any], *values: Any) -> Chunk:
    """Return a new block of the type and dtype of ``like``, which also gives unknown sides.

    Each of the recipe's slabs gets one of the ``values``, or is negated if that is ``None``.
    """
    shape = [like.shape[axis] if math.isnan(n) else n for axis, n in enumerate(recipe.shape)]
    xp = namespace(like)
    block = new_block(like, shape)
    for number, member, source, target in recipe.copies:
        # A profile may be on the host while the array is on a device.
        block[target] = xp.asarray(_member(results[number], member)[source])
    for slab, value in zip(recipe.slabs, values, strict=True):
        block[slab] = -block[slab] if value is None else value
    return block


def exchange(
    graph: Graph,
    label: str,
    tag: Sequence[int],
    store: Store,
    axes: Sequence[PaddedAxis],
    frames: Sequence[Sequence[Frame]],
    walls: Mapping[tuple[int, int], Any],
) -> Iterator[tuple[Any, ...]]:
    """Yield the arguments of `build_block` for each block of the grid ``frames``, in C order.

    ``walls`` has the constants and profiles, by axis and end. A large chunk gets one task, keyed
    by ``label`` and ``tag``, that cuts out all its edges.
    """
    fillings = list(map(fill_from_chunks, axes, frames, store.chunks))
    profiles = {
        side: (Store.of(values), fill_profile(axes, side[0], frames, values.chunks))
        for side, values in walls.items()
        if isinstance(values, Array)
    }
    blocks = list(product(*fillings))
    wanted = [_strips(store, block) for block in blocks]
    edges = _add_edges(graph, label, tag, store, wanted)
    for index, block, strips in zip(np.ndindex(*map(len, fillings)), blocks, wanted, strict=True):
        values = dict(walls)
        for (axis, end), (profile, rows) in profiles.items():
            if end in dict(block[axis].walls):
                layer = [row[i] for row, i in zip(rows, index, strict=True)]
                values[axis, end] = inline(build_block, store.meta, *_reads(profile, layer, {}, {}))
        like = store.ref(*index) if any(math.isnan(x.size) for x in block) else store.meta
        own_edges = {chunk: edges[chunk] for chunk in strips if chunk in edges}
        yield like, *_reads(store, block, own_edges, values)


def _reads(
    store: Store, fillings: Sequence[Filling], edges: _Edges, walls: Mapping[tuple[int, int], Any]
) -> tuple[Any, ...]:
    """Return one block's recipe, the results that it fetches, and the values of its slabs."""
    numbers: dict[TaskRef, int] = {}
    recipe, values = _Recipe(tuple(filling.size for filling in fillings), [], []), []
    for chunk, source, target in boxes([filling.pieces for filling in fillings]):
        ref, member = store.ref(*chunk), store.member
        if chunk in edges:
            ref, members = edges[chunk]
            member, source = members[_hashable(source)], ()
        recipe.copies.append((numbers.setdefault(ref, len(numbers)), member, source, target))
    for axis, filling in enumerate(fillings if all(recipe.shape) else ()):
        given = [(place, walls[axis, end]) for end, place in filling.walls]
        for place, value in [*given, *((place, None) for place in filling.negated)]:
            recipe.slabs.append((*[slice(None)] * axis, place))
            values.append(value)
    return recipe, List(*numbers), *values


def _hashable(source: Index) -> tuple[Any, ...]:
    return tuple((cut.start, cut.stop, cut.step) for cut in source)


def _share(source: Index, shape: Sequence[int]) -> float:
    """Return the fraction of a chunk that ``source`` selects."""
    return math.prod(
        len(range(n)[cut]) / n for cut, n in zip(source, shape, strict=True) if not math.isnan(n)
    )


def _strips(store: Store, fillings: Sequence[Filling]) -> dict[_Block, list[Index]]:
    """Return what one block reads of each large chunk of which it needs little."""
    sources, itemsize = defaultdict(list), store.meta.dtype.itemsize
    for chunk, source, _ in boxes([filling.pieces for filling in fillings]):
        sources[chunk].append(source)
    return {
        chunk: cuts
        for chunk, cuts in sources.items()
        for shape in [store.shape(chunk)]
        if worth_cutting(sum(_share(cut, shape) for cut in cuts), math.prod(shape) * itemsize)
    }


def _add_edges(
    graph: Graph,
    label: str,
    tag: Sequence[int],
    store: Store,
    wanted: Sequence[dict[_Block, list[Index]]],
) -> _Edges:
    """Add the tasks that cut out the strips which the blocks want."""
    strips: dict[_Block, dict[Any, Index]] = defaultdict(dict)
    for block_strips in wanted:
        for chunk, sources in block_strips.items():
            strips[chunk].update({_hashable(source): source for source in sources})
    edges = {}
    for chunk, distinct in strips.items():
        sources = list(distinct.values())
        if sum(_share(source, store.shape(chunk)) for source in sources) <= _LARGEST_EDGE_SHARE:
            task = _cut_edges, store.ref(*chunk), store.member, sources
            ref = graph.add_tile(label, (*tag, *chunk), None, *task)
            edges[chunk] = ref, {strip: number for number, strip in enumerate(distinct)}
    return edges


def _cut_edges(result: Any, member: int | None, sources: Sequence[Index]) -> tuple[Chunk, ...]:
    return tuple(take(_member(result, member), source) for source in sources)


def _member(result: Any, member: int | None) -> Chunk:
    chunk = result if member is None else result[member]
    # An array's meta can be wrong, and assignment would drop a mask silently.
    require_dense_chunk(chunk)
    return chunk
