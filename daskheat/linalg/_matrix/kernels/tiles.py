"""Column-major working tiles."""

from typing import NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace, on_host, require_dense_chunk
from daskheat.backends.copies import Placements, paste
from daskheat.backends.pages import new_block


class TileSpec(NamedTuple):
    """How to build a tile from pieces of chunks. What they leave out is zero."""

    shape: tuple[int, int]
    dtype: np.dtype
    placements: Placements

    @classmethod
    def topped_by(cls, top: Chunk, rows: int) -> "TileSpec":
        """Describe a tile of ``rows`` rows: the one chunk ``top``, then zeros."""
        height, width = top.shape
        return cls((rows, width), top.dtype, [((), (slice(0, height), slice(0, width)))])

    @property
    def filled_rows(self) -> range:
        """The rows above and below these are zero."""
        rows = [target[0] for _, target in self.placements]
        return range(min(x.start for x in rows), max(x.stop for x in rows))


def column_major_copy(matrix: Chunk, dtype: np.dtype | None = None) -> Chunk:
    """Return a copy that LAPACK may overwrite."""
    return backend(matrix).copy_into(new_block(matrix, matrix.shape, dtype, "F"), matrix)


def cast(stack: Chunk, dtype: np.dtype) -> Chunk:
    """Return a copy in ``dtype``. Subnormal numbers survive, which a GPU's ``astype`` zeroes."""
    ops = backend(stack)
    if ops.FLUSHES_SUBNORMALS:
        return ops.copy_into(namespace(stack).empty_like(stack, dtype), stack)
    return stack.astype(dtype)


def build_tile(spec: TileSpec, *chunks: Chunk) -> Chunk:
    """Return a new column-major tile."""
    require_dense_chunk(chunks[0])
    tile = new_block(chunks[0], spec.shape, spec.dtype, "F")
    if sum(tile[target].size for _, target in spec.placements) < tile.size:
        tile.fill(0)
    for (source, target), chunk in zip(spec.placements, chunks, strict=True):
        require_dense_chunk(chunk)
        backend(tile).copy_into(tile[target], chunk[source])
    return tile


def is_usable(chunk: Chunk, dtype: np.dtype) -> bool:
    """Tell whether BLAS can read a chunk as it is. One from another worker may be unaligned."""
    return bool(chunk.dtype == dtype and (not on_host(chunk) or chunk.flags.aligned))


def read_tile(spec: TileSpec, *chunks: Chunk) -> Chunk:
    """Return the tile for reading only, in any order, without a copy where one chunk holds it."""
    require_dense_chunk(chunks[0])
    first = chunks[0][spec.placements[0][0]]
    if first.shape == spec.shape and is_usable(first, spec.dtype):
        return first
    if first.dtype != spec.dtype and backend(first).FLUSHES_SUBNORMALS:
        return build_tile(spec, *chunks)
    return copy_tile(spec, *chunks)


def copy_tile(spec: TileSpec, *chunks: Chunk) -> Chunk:
    """Return a new tile in the order of its first chunk, which avoids a transposition."""
    down, across = chunks[0].strides
    tile = new_block(chunks[0], spec.shape, spec.dtype, "C" if down > across else "F")
    if sum(tile[target].size for _, target in spec.placements) < tile.size:
        tile.fill(0)
    return paste(tile, spec.placements, chunks)


@np.errstate(invalid="ignore", over="ignore")
def total(*terms: Chunk) -> Chunk:
    """Return the sum of two or more arrays."""
    found = terms[0] + terms[1]
    for term in terms[2:]:
        found += term
    return found


def join_columns(dtype: np.dtype, *chunks: Chunk) -> Chunk:
    """Return chunks of equal height side by side, for reading only."""
    for chunk in chunks:
        require_dense_chunk(chunk)
    if len(heights := {chunk.shape[0] for chunk in chunks}) > 1:
        raise ValueError(
            f"row chunks of unknown size must match, but they hold {sorted(heights)} rows; "
            "call compute_chunk_sizes() on each array first"
        )
    joined = chunks[0] if len(chunks) == 1 else namespace(chunks[0]).concatenate(chunks, axis=1)
    return joined.astype(dtype, copy=False)


def zeros(like: Chunk, shape: tuple[int, ...]) -> Chunk:
    """Return zeros of the type and dtype of ``like``."""
    return namespace(like).zeros(shape, like.dtype)


def identity(like: Chunk, size: int) -> Chunk:
    """Return an identity matrix of the type and dtype of ``like``."""
    return namespace(like).eye(size, dtype=like.dtype)


def identity_columns(like: Chunk, size: int, columns: range) -> Chunk:
    """Return some columns of `identity`."""
    return namespace(like).eye(size, len(columns), -columns.start, like.dtype, "F")
