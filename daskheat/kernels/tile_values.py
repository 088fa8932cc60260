"""Making whole tiles out of nothing, or out of an assigned value."""

import numpy as np

from daskheat.kernels.namespace import Chunk, namespace, require_dense_chunk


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
