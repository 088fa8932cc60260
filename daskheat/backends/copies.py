"""Copying pieces of chunks into one block, and making whole blocks."""

from collections.abc import Sequence

import numpy as np

from daskheat.backends.chunks import Chunk, namespace, require_dense_chunk
from daskheat.backends.pages import FEWEST_BYTES, new_block
from daskheat.indexing.pieces import Index

#: ``(source, target)`` for each chunk that a task reads.
Placements = Sequence[tuple[Index, Index]]


def copy_of(chunk: Chunk) -> Chunk:
    """Return a copy with the same order of axes in memory."""
    if type(chunk) is not np.ndarray or chunk.nbytes < FEWEST_BYTES:
        return chunk.copy(order="K")
    axes = sorted(range(chunk.ndim), key=lambda axis: -abs(chunk.strides[axis]))
    block = new_block(chunk, [chunk.shape[axis] for axis in axes]).transpose(np.argsort(axes))
    block[...] = chunk
    return block


def take(chunk: Chunk, source: Index) -> Chunk:
    """Copy a piece out of ``chunk``; a view would keep all of it alive."""
    return copy_of(chunk[source])


def paste(block: Chunk, placements: Placements, chunks: Sequence[Chunk]) -> Chunk:
    """Write a piece of each chunk into ``block`` and return it."""
    for (source, target), chunk in zip(placements, chunks, strict=True):
        # An array's meta can be wrong, and assignment would drop a mask silently.
        require_dense_chunk(chunk)
        block[target] = chunk[source]
    return block


def empty_tile(meta: Chunk, shape: tuple[int, ...]) -> Chunk:
    """Return a chunk of ``meta``'s type with a ``shape`` that holds no element."""
    return meta.reshape(shape)


def filled_tile(meta: Chunk, shape: tuple[int, ...], value: Chunk) -> Chunk:
    """Return a new chunk of ``meta``'s type and dtype, with ``value`` broadcast over it."""
    if np.ma.isMaskedArray(meta):
        tile = np.ma.empty(shape, meta.dtype, fill_value=meta.fill_value)
    else:
        # An array's meta can be wrong, and assignment would drop a mask silently.
        require_dense_chunk(value, "value")
        xp = namespace(meta)
        tile, value = xp.empty(shape, dtype=meta.dtype), xp.asarray(value)
    surplus = value.ndim - len(shape)
    tile[...] = value.reshape(value.shape[surplus:]) if surplus > 0 else value
    return tile
