"""Dask's ``rechunk``, made exact for empty chunks and safe for every chunk type."""

import math
from collections.abc import Iterator
from itertools import product

import dask
import numpy as np
from dask.array.chunk import getitem

from daskheat.backends.copies import empty_tile
from daskheat.core.adapter import Array, block_of, meta_like, meta_of, with_meta
from daskheat.core.arguments import as_choice, require_known_chunks
from daskheat.core.graph import Graph, pausing_gc
from daskheat.core.workers import computing_client, current_workers
from daskheat.indexing.cuts import Chunks, Sizes, edges

# P2P has a fixed cost: tasks beat it at 2 x 2 pieces, tie at 8 x 8, and lose from 12 x 12.
_P2P_MIN_PIECES = 144
# Where each chunk meets only a few others, the tasks grow no faster than the array.
_P2P_MIN_PIECES_PER_CHUNK = 4
# P2P buffers up to about this much on each worker, which cannot spill it.
_P2P_BUFFER_BYTES = 2**30


def rechunk_exactly(x: Array, chunks: Chunks, method: str | None = None) -> Array:
    """Return a new array object that holds ``x`` in exactly ``chunks``."""
    if method is not None:
        as_choice(method, "method", ("tasks", "p2p"))
    if method == "p2p" and not _p2p_can_move(x):
        kind = type(meta_of(x))
        raise TypeError(
            f"method='p2p' needs plain NumPy chunks, but x has {kind.__module__}."
            f"{kind.__qualname__}; use method='tasks' or leave it out"
        )
    if chunks == x.chunks:
        # Item assignment works in place, so the caller must not get x itself.
        return x.copy()
    if 0 in x.shape:
        # rechunk would ignore the chunks, or forget their type.
        require_known_chunks(x, "x")
        return empty_array(x, chunks)
    # Neither rechunk's planner nor P2P is reliable with empty chunks, so they see none.
    source = _cut(x, _without_empty(x.chunks))
    target = _without_empty(chunks)
    method = method or _choose_method(source, target)
    if method != "tasks" or not all(map(_only_cuts, source.chunks, target)):
        x = source.rechunk(target, method=method)
    return _cut(x, chunks)


def in_one_chunk(x: Array) -> Array:
    """Return ``x`` as a single chunk."""
    return rechunk_exactly(x, tuple(zip(x.shape)), "tasks")


def without_empty_chunks(x: Array) -> Array:
    """Return ``x`` so that Dask can broadcast it. It mistakes chunks ``(0, 1)`` for one chunk."""
    chunks = tuple(sizes or (0,) for sizes in _without_empty(x.chunks))
    return x if chunks == x.chunks else rechunk_exactly(x, chunks, "tasks")


def _only_cuts(old: Sizes, new: Sizes) -> bool:
    return not math.isnan(sum(old)) and {*edges(old)} <= {*edges(new)}


@pausing_gc()
def _cut(x: Array, chunks: Chunks) -> Array:
    """Return ``x`` in ``chunks`` that each lie within an old one, or are empty.

    Each takes one task, where ``rechunk`` would take two.
    """
    if chunks == x.chunks:
        return x
    graph = Graph([x], chunks)
    for index, parts in zip(
        np.ndindex(*map(len, chunks)), product(*map(_parts, x.chunks, chunks)), strict=True
    ):
        position, slices = zip(*parts, strict=True)
        if all(part == slice(None) for part in slices):
            graph.alias("rechunk-cut", index, block_of(x, *position))
        else:
            graph.add_cut("rechunk-cut", index, getitem, block_of(x, *position), slices)
    return with_meta(graph.array("rechunk-cut", chunks, meta_like(x)), meta_of(x))


def _parts(old: Sizes, new: Sizes) -> Iterator[tuple[int, slice]]:
    """Yield for each new chunk of an axis the number of an old one, and the slice to take."""
    filled = [number for number, size in enumerate(old) if size]
    done, start = 0, 0
    for size in new:
        if not size:
            # Cut from a neighbour, it has the right fill value and any unknown extents.
            yield filled[done if start else max(done - 1, 0)], slice(0)
            continue
        number, stop = filled[done], start + size
        # An unknown size is NaN, and counts as the whole chunk.
        yield number, slice(start, stop) if size < old[number] else slice(None)
        done, start = (done, stop) if stop < old[number] else (done + 1, 0)


def empty_array(like: Array, chunks: Chunks) -> Array:
    """Return an array without elements that has the chunk type and dtype of ``like``."""
    # No task reads like, so it is not an input; its name stands for its chunk type.
    graph = Graph([], like.name, like.dtype, chunks)
    meta = meta_like(like)
    for index, shape in zip(np.ndindex(*map(len, chunks)), product(*chunks), strict=True):
        graph.add("empty-chunk", index, empty_tile, meta, shape)
    return graph.array("empty-chunk", chunks, meta)


def _p2p_can_move(x: Array) -> bool:
    return type(meta_of(x)) is np.ndarray


def _choose_method(x: Array, chunks: Chunks) -> str:
    if not _p2p_can_move(x):
        return "tasks"
    if configured := dask.config.get("array.rechunk.method", None):
        return str(configured)
    pieces = math.prod(map(_count_pieces, x.chunks, chunks))
    blocks = x.npartitions + math.prod(map(len, chunks))
    many = pieces >= max(_P2P_MIN_PIECES, _P2P_MIN_PIECES_PER_CHUNK * blocks)
    if not many or computing_client() is None:
        return "tasks"
    has_room = min(_P2P_BUFFER_BYTES, 2 * x.nbytes) <= current_workers().limit / 4
    return "p2p" if has_room else "tasks"


def _count_pieces(old: Sizes, new: Sizes) -> int:
    # An axis of unknown sizes cannot change, and has no edges to compare.
    return len(old) if old == new else len({*edges(old), *edges(new)}) - 1


def _without_empty(chunks: Chunks) -> Chunks:
    return tuple(tuple(filter(None, sizes)) for sizes in chunks)
