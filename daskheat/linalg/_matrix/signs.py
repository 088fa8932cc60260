"""The sign rule of `kernels.signs`, for vectors that are the rows of a Dask array.

The array must have no empty chunks.
"""

import numpy as np

from daskheat.core.adapter import Array, map_blocks, meta_like, reduce_axes
from daskheat.core.rechunk import rechunk_exactly
from daskheat.linalg._matrix.batches import with_chunks
from daskheat.linalg._matrix.kernels.signs import first_at_least, remove_phases


def aligned_with(vectors: Array, column: Array) -> Array:
    """Return a column, or one number a matrix, in blocks that pair with those of ``vectors``."""
    rows = (1,) if column.shape[-2] == 1 else vectors.chunks[-2]
    return rechunk_exactly(column, (*vectors.chunks[:-2], rows, (1,)), "tasks")


def deciding_entries(vectors: Array, margins: Array) -> Array:
    """Return, as a column, each row's first entry that ties with its largest."""
    *outer, across = vectors.chunks
    meta = meta_like(vectors)
    least = reduce_axes(np.max, abs(vectors), -1) * (1 - aligned_with(vectors, margins))
    # The first in each block, then the first of those.
    one_each = (*outer, (1,) * len(across))
    firsts = map_blocks(first_at_least, vectors, least, chunks=one_each, meta=meta)
    firsts = with_chunks(firsts, -1, (len(across),))
    return map_blocks(first_at_least, firsts, least, chunks=(*outer, (1,)), meta=meta)


def signed_rows(vectors: Array, margins: Array) -> tuple[Array, Array]:
    """Return the rows with the sign rule applied, and their `deciding_entries` before that."""
    entries = deciding_entries(vectors, margins)
    meta = meta_like(vectors)
    return map_blocks(remove_phases, vectors, entries, chunks=vectors.chunks, meta=meta), entries
