"""What the tilings share: ranks, and getting and setting tiles by key."""

from collections.abc import Sequence
from itertools import product
from types import EllipsisType
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import NDArray

from daskheat.backends.chunks import on_host, require_dense_chunk
from daskheat.backends.copies import filled_tile
from daskheat.core.adapter import Array, block_of, meta_like, meta_of
from daskheat.core.arguments import as_axis, as_int, require_known_chunks, require_same_device
from daskheat.core.graph import Graph
from daskheat.core.kinds import as_array, in_kind, keeps_kind, kind_met, note_kind
from daskheat.core.rechunk import empty_array, rechunk_exactly
from daskheat.indexing.cuts import Chunks, Sizes
from daskheat.tiles.resplit import split_axis, split_chunks

_Entry: TypeAlias = SupportsIndex | slice | EllipsisType
TileKey: TypeAlias = _Entry | tuple[_Entry, ...]


def find_ranks(
    x: Array, split: int | None, parts: int | None, default_split: int | None
) -> tuple[int | None, Sizes]:
    """Return the split axis and the ranks' sizes along it; ``(None, ())`` if there is none.

    The resplit is only worked out, so that the data moves once, straight into the tiles.
    """
    require_known_chunks(x, "x")
    if split is not None:
        split = as_axis(split, x.ndim, "split")
        return split, split_chunks(x, split, parts)[split]
    require_ranks(x, "pass split= to resplit it along one")
    axis = default_split if x.npartitions == 1 else split_axis(x)
    if axis is None:
        return None, ()
    return axis, (x.chunks if parts is None else split_chunks(x, axis, parts))[axis]


def require_ranks(x: Array, remedy: str) -> None:
    """Refuse an array that is chunked along more than one axis."""
    if sum(count > 1 for count in x.numblocks) > 1:
        raise ValueError(
            f"x is chunked along several axes ({x.numblocks} chunks), so it has no ranks; {remedy}"
        )


def spread_owners(grid: Sequence[int], axis: int, ranks: Sequence[int]) -> NDArray[np.int64]:
    """Return the owner of every tile, given the owners along ``axis``."""
    owners = np.empty(grid, dtype=np.int64)
    np.moveaxis(owners, axis, -1)[...] = ranks
    return owners


class Tiling:
    """An array whose chunks are tiles, each within one rank."""

    def __init__(self, x: Array, chunks: Chunks, split: int | None, ranks: Sizes) -> None:
        self._kind = kind_met()
        self._arr = rechunk_exactly(x, chunks)
        self._split = split
        self._ranks = ranks

    @property
    def arr(self) -> Array:
        """The array, with one chunk for each tile."""
        return self._given

    # One array of the user's kind holds the tiles, so that an assignment to `arr` is kept.
    @property
    def _arr(self) -> Array:
        return as_array(self._given)

    @_arr.setter
    def _arr(self, array: Array) -> None:
        self._given: Array = in_kind(array, self._kind)

    @property
    def chunks(self) -> Chunks:
        """The tile sizes along each axis, as a Dask chunk tuple."""
        return tuple(self.arr.chunks)

    @property
    def split(self) -> int | None:
        """The axis along which the ranks lie."""
        return self._split

    @property
    def lshape_map(self) -> NDArray[np.int64]:
        """Each rank's shape, as integers of shape ``(ranks, ndim)``."""
        sizes = [self._ranks if a == self._split else (n,) for a, n in enumerate(self.arr.shape)]
        return np.array(list(product(*sizes)), dtype=np.int64)

    @keeps_kind
    def __getitem__(self, key: TileKey) -> Array:
        """Return the tiles that ``key`` names as a lazy array, one chunk for each.

        An integer keeps its dimension.
        """
        note_kind(self._kind)
        picked = self._select(key)
        if not all(picked):
            return empty_array(self._arr, self._chunks_of(picked))
        tiles: Array = self._arr.blocks[tuple(map(as_slice, picked))]
        return tiles

    def __setitem__(self, key: TileKey, value: Any) -> None:
        """Set the tiles that ``key`` names to ``value``, broadcast and cast as in NumPy.

        The dtype and chunk type stay, and scalars and NumPy values go to the tiles' device. It is
        a `TypeError` to set sparse tiles, to set plain tiles to a masked value, or to set NumPy
        tiles to a CuPy value. Each assignment adds one graph entry for every tile.
        """
        picked = self._select(key)
        chunks = self._chunks_of(picked)
        value = _aligned(_as_value(value, self._arr), chunks)
        if not all(picked):
            return
        graph = Graph([self._arr, value], [(p.start, p.stop, p.step) for p in picked])
        meta = meta_like(self._arr)
        for index in np.ndindex(self.arr.numblocks):
            graph.alias("set-tiles", index, block_of(self._arr, *index))
        places = zip(product(*picked), np.ndindex(*map(len, picked)), product(*chunks), strict=True)
        for index, place, shape in places:
            trailing = ((0,) * value.ndim + place)[len(place) :]
            source = (i if n > 1 else 0 for i, n in zip(trailing, value.numblocks, strict=True))
            graph.add("set-tiles", index, filled_tile, meta, shape, block_of(value, *source))
        self._arr = graph.array("set-tiles", self.chunks, meta)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}<shape={self.arr.shape}, tiles={self.arr.numblocks}, "
            f"split={self._split}, ranks={len(self._ranks) or 1}>"
        )

    def _select(self, key: TileKey) -> list[range]:
        return select(key, self.arr.numblocks)

    def _chunks_of(self, picked: Sequence[range]) -> Chunks:
        pairs = zip(self.chunks, picked, strict=True)
        return tuple(sizes[as_slice(tiles)] or (0,) for sizes, tiles in pairs)


def expand_key(key: Any, ndim: int) -> list[int | slice]:
    """Return one integer or slice for each axis.

    >>> expand_key((..., -1), 2)
    [slice(None, None, None), -1]
    """
    entries = list(key) if isinstance(key, tuple) else [key]
    dots = [position for position, entry in enumerate(entries) if entry is ...]
    if len(dots) > 1:
        raise IndexError(f"key may hold only one ellipsis, got {key!r}")
    missing = ndim - len(entries) + len(dots)
    if missing < 0:
        raise IndexError(f"key {key!r} has too many entries for a tile grid of {ndim} axes")
    gap = dots[0] if dots else len(entries)
    entries[gap : gap + 1] = [slice(None)] * missing
    return [x if isinstance(x, slice) else as_int(x, "each entry of key") for x in entries]


def select(key: Any, grid: Sequence[int]) -> list[range]:
    """Return the tiles that ``key`` names on each axis of a grid with these counts.

    >>> select((-1, slice(1, 9)), (4, 3))
    [range(3, 4), range(1, 3)]
    """
    picked = []
    for axis, (entry, count) in enumerate(zip(expand_key(key, len(grid)), grid, strict=True)):
        if isinstance(entry, slice):
            picked.append(range(count)[entry])
        elif -count <= entry < count:
            picked.append(range(entry % count, entry % count + 1))
        else:
            raise IndexError(f"tile {entry} is out of range for axis {axis} with {count} tiles")
    return picked


def as_slice(tiles: range, offset: int = 0) -> slice:
    """Return the slice that names ``tiles``, moved on by ``offset``.

    >>> as_slice(range(0, 2), 3)
    slice(3, 5, None)
    """
    if not tiles:
        return slice(offset, offset)
    stop = offset + tiles[-1] + (1 if tiles.step > 0 else -1)
    step = None if tiles.step == 1 else tiles.step
    return slice(offset + tiles[0], stop if stop >= 0 else None, step)


def as_rank(rank: Any, count: int) -> int:
    """Return ``rank`` counted from the front."""
    number = as_int(rank, "rank")
    if not -count <= number < count:
        raise IndexError(f"rank {number} is out of range for {count} ranks")
    return number % count


def _as_value(value: Any, target: Array) -> Array:
    """Return ``value`` as a Dask array whose chunks can be written into those of ``target``."""
    masked = np.ma.isMaskedArray(meta_of(target))
    if not masked:
        require_dense_chunk(meta_of(target), "an array whose tiles are set")
    if value is np.ma.masked:
        value = np.ma.masked_all((), target.dtype)
    elif not hasattr(value, "shape") or isinstance(value, np.generic):
        # NumPy refuses here what the dtype cannot hold, such as NaN for an integer.
        value = np.array(value, dtype=target.dtype)
    array = as_array(value)
    require_known_chunks(array, "value")
    if not (masked and np.ma.isMaskedArray(meta_of(array))):
        require_dense_chunk(meta_of(array), "value")
    if not on_host(meta_of(array)):
        require_same_device(tiles=target, value=array)
    return array


def _aligned(value: Array, chunks: Chunks) -> Array:
    """Cut ``value`` like the tiles, but for the axes along which it is broadcast."""
    trailing = (((1,),) * value.ndim + chunks)[len(chunks) :]
    pairs = list(zip(value.shape, trailing, strict=True))
    if any(length not in (1, sum(sizes)) for length, sizes in pairs):
        raise ValueError(
            f"value of shape {value.shape} cannot be broadcast to the tiles' shape "
            f"{tuple(map(sum, chunks))}"
        )
    return rechunk_exactly(value, tuple((1,) if length == 1 else sizes for length, sizes in pairs))
