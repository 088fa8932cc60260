"""Copying pieces of chunks into one block."""

from collections.abc import Sequence

from daskheat.kernels.namespace import Chunk, require_dense_chunk
from daskheat.layouts.pieces import Index

#: ``(source, target)`` for each chunk that a task reads.
Placements = Sequence[tuple[Index, Index]]


def take(chunk: Chunk, source: Index) -> Chunk:
    """Copy a piece out of ``chunk``; a view would keep all of it alive."""
    return chunk[source].copy(order="K")


def paste(block: Chunk, placements: Placements, chunks: Sequence[Chunk]) -> Chunk:
    """Write a piece of each chunk into ``block`` and return it."""
    for (source, target), chunk in zip(placements, chunks, strict=True):
        # An array's meta can be wrong, and assignment would drop a mask silently.
        require_dense_chunk(chunk)
        block[target] = chunk[source]
    return block
