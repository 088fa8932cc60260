"""Dask's ``rechunk``, made exact for empty chunks and safe for every chunk type.

An exchange of few pieces has tasks of our own, which copy to huge pages and cut where a chunk lies.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import dask
import numpy as np
from dask.array.chunk import getitem
from dask.array.core import concatenate3, reshapelist

from daskheat.backends.chunks import Chunk
from daskheat.backends.copies import empty_tile, paste, take
from daskheat.backends.pages import new_block
from daskheat.core.adapter import Array, List, block_of, meta_like, meta_of, with_meta
from daskheat.core.arguments import as_choice, require_known_chunks
from daskheat.core.graph import Graph, pausing_gc
from daskheat.core.workers import computing_client, current_workers
from daskheat.indexing.cuts import Chunks, Sizes, edges
from daskheat.indexing.pieces import Index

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
    if method == "p2p" and not _has_numpy_chunks(x):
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
    source = _in_one_step(x, _without_empty(x.chunks))
    target = _without_empty(chunks)
    method = method or _choose_method(source, target)
    if method == "tasks" and all(map(_only_cuts, source.chunks, target)):
        return _in_one_step(x, chunks)
    is_plain = _has_numpy_chunks(x) and not math.isnan(x.size)
    if method == "tasks" and is_plain and not _has_many_pieces(source, target):
        return _in_one_step(_in_one_step(source, target), chunks)
    return _in_one_step(source.rechunk(target, method=method), chunks)


def in_one_chunk(x: Array) -> Array:
    """Return ``x`` as a single chunk."""
    return rechunk_exactly(x, tuple(zip(x.shape)), "tasks")


def without_empty_chunks(x: Array) -> Array:
    """Return ``x`` so that Dask can broadcast it. It mistakes chunks ``(0, 1)`` for one chunk."""
    chunks = tuple(sizes or (0,) for sizes in _without_empty(x.chunks))
    return x if chunks == x.chunks else rechunk_exactly(x, chunks, "tasks")


def _only_cuts(old: Sizes, new: Sizes) -> bool:
    return not math.isnan(sum(old)) and {*edges(old)} <= {*edges(new)}


def _piece(chunk: Chunk, slices: Index) -> Chunk:
    """Do as Dask's ``getitem``, which copies a piece unless it is most of the chunk."""
    is_copied = type(chunk) is np.ndarray and 2 * chunk[slices].size <= chunk.size
    return take(chunk, slices) if is_copied else getitem(chunk, slices)


def _joined(grid: Chunks, pieces: list[Chunk]) -> Chunk:
    """Return the block whose ``pieces``, in row-major order, have the sizes in the ``grid``."""
    first = pieces[0]
    # An array's meta and chunks can be wrong, and Dask knows how to join whatever there is.
    if not all(
        type(piece) is np.ndarray and (piece.shape, piece.dtype) == (shape, first.dtype)
        for piece, shape in zip(pieces, product(*grid), strict=True)
    ):
        return concatenate3(reshapelist(tuple(map(len, grid)), pieces))
    targets = product(*(map(slice, ends, ends[1:]) for ends in map(edges, grid)))
    return paste(new_block(first, tuple(map(sum, grid))), [((), x) for x in targets], pieces)


@pausing_gc()
def _in_one_step(x: Array, chunks: Chunks) -> Array:
    """Return ``x`` in ``chunks``. One that is empty or of unknown size must need no joining.

    A chunk that lies within an old one takes one task, where ``rechunk`` would take two.
    """
    if chunks == x.chunks:
        return x
    graph = Graph([x], chunks)
    for index, parts in zip(
        np.ndindex(*map(len, chunks)), product(*map(_parts, x.chunks, chunks)), strict=True
    ):
        pieces, is_single = [], all(len(along) == 1 for along in parts)
        for number, box in enumerate(product(*parts)):
            position, slices, _ = zip(*box, strict=True)
            piece = block_of(x, *position)
            if any(part != slice(None) for part in slices):
                key = ("rechunk", index) if is_single else ("rechunk-cut", (*index, number))
                piece = graph.add_cut(*key, _piece, piece, slices)
            elif is_single:
                graph.alias("rechunk", index, piece)
            pieces.append(piece)
        if not is_single:
            grid = tuple(tuple(part.size for part in along) for along in parts)
            graph.add("rechunk", index, _joined, grid, List(*pieces))
    return with_meta(graph.array("rechunk", chunks, meta_like(x)), meta_of(x))


class _Part(NamedTuple):
    """So many ``cells`` of the old chunk with this ``number`` along an axis."""

    number: int
    cells: slice
    size: int


def _parts(old: Sizes, new: Sizes) -> Iterator[list[_Part]]:
    """Yield for each new chunk of an axis the parts of the old ones that it takes."""
    filled = [number for number, size in enumerate(old) if size]
    done, start = 0, 0
    for wanted in new:
        # Cut from a neighbour, an empty chunk has the right fill value and any unknown extents.
        parts = [] if wanted else [_Part(filled[done if start else max(done - 1, 0)], slice(0), 0)]
        while wanted:
            number = filled[done]
            # An unknown size is NaN, and counts as the whole chunk.
            size = wanted if math.isnan(wanted) else min(wanted, old[number] - start)
            stop = start + size
            parts.append(
                _Part(number, slice(start, stop) if size < old[number] else slice(None), size)
            )
            done, start = (done, stop) if stop < old[number] else (done + 1, 0)
            wanted = wanted - size if size < wanted else 0
        yield parts


def empty_array(like: Array, chunks: Chunks) -> Array:
    """Return an array without elements that has the chunk type and dtype of ``like``."""
    # No task reads like, so it is not an input; its name stands for its chunk type.
    graph = Graph([], like.name, like.dtype, chunks)
    meta = meta_like(like)
    for index, shape in zip(np.ndindex(*map(len, chunks)), product(*chunks), strict=True):
        graph.add("empty-chunk", index, empty_tile, meta, shape)
    return graph.array("empty-chunk", chunks, meta)


def _has_numpy_chunks(x: Array) -> bool:
    return type(meta_of(x)) is np.ndarray


def _has_many_pieces(x: Array, chunks: Chunks) -> bool:
    """Tell whether a task for each piece would cost more than P2P, or than several steps."""
    pieces = math.prod(map(_count_pieces, x.chunks, chunks))
    blocks = x.npartitions + math.prod(map(len, chunks))
    return pieces >= max(_P2P_MIN_PIECES, _P2P_MIN_PIECES_PER_CHUNK * blocks)


def _choose_method(x: Array, chunks: Chunks) -> str:
    if not _has_numpy_chunks(x):
        return "tasks"
    if configured := dask.config.get("array.rechunk.method", None):
        return str(configured)
    if not _has_many_pieces(x, chunks) or computing_client() is None:
        return "tasks"
    has_room = min(_P2P_BUFFER_BYTES, 2 * x.nbytes) <= current_workers().limit / 4
    return "p2p" if has_room else "tasks"


def _count_pieces(old: Sizes, new: Sizes) -> int:
    # An axis of unknown sizes cannot change, and has no edges to compare.
    return len(old) if old == new else len({*edges(old), *edges(new)}) - 1


def _without_empty(chunks: Chunks) -> Chunks:
    return tuple(tuple(filter(None, sizes)) for sizes in chunks)
