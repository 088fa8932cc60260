"""What a task does to one block of a transform."""

from collections.abc import Sequence

import numpy as np

from daskheat.backends.chunks import Chunk, namespace, on_host, require_dense_chunk
from daskheat.backends.copies import Placements, paste
from daskheat.backends.fourier import fft_library
from daskheat.backends.heap import reusing_slabs
from daskheat.backends.pages import new_block
from daskheat.fft._plan import Step


@reusing_slabs()
def transform(
    steps: Sequence[Step],
    norm: str,
    dtype: np.dtype,
    shape: tuple[int, ...],
    placements: Placements,
    chunks: Sequence[Chunk],
) -> Chunk:
    """Join the pieces into a block of this ``shape`` and ``dtype``, and take the ``steps``."""
    fft = fft_library(chunks[0])
    require_dense_chunk(chunks[0])
    if is_own := len(chunks) > 1 or chunks[0].dtype != dtype:
        block = paste(new_block(chunks[0], shape, dtype), placements, chunks)
    else:
        block = chunks[0][placements[0][0]]
    for name, axis, length in steps:
        options = {"overwrite_x": is_own} if on_host(block) else {}
        block, is_own = getattr(fft, name)(block, length, axis, norm, **options), True
    return block


def assemble(
    shape: tuple[int, ...],
    is_mirrored: Sequence[bool],
    placements: Placements,
    chunks: Sequence[Chunk],
) -> Chunk:
    """Return a block of pieces, of which those that are mirrored are conjugated."""
    xp = namespace(chunks[0])
    block = new_block(chunks[0], shape)
    for conjugates, (source, target), chunk in zip(is_mirrored, placements, chunks, strict=True):
        if conjugates:
            xp.conjugate(chunk[source], out=block[target])
        else:
            block[target] = chunk[source]
    return block


def _along(values: Chunk, axis: int, ndim: int) -> Chunk:
    return values.reshape(-1, *[1] * (ndim - 1 - axis))


def _numbers(block: Chunk, corner: Sequence[int], axis: int) -> Chunk:
    """Return the cells' places along an axis of the whole array, shaped to broadcast."""
    places = namespace(block).arange(corner[axis], corner[axis] + block.shape[axis], dtype=np.int64)
    return _along(places, axis, block.ndim)


def _roots(turns: Chunk, period: int, sign: int, dtype: np.dtype) -> Chunk:
    """Return ``exp(±2πi turns / period)``, worked out in double precision at least."""
    real = np.finfo(np.result_type(dtype, float)).dtype.type
    angles = turns.astype(real) * (sign * 2 * np.arccos(real(-1)) / period)
    return namespace(turns).exp(1j * angles).astype(dtype, copy=False)


def twiddle(block: Chunk, corner: Sequence[int], axis: int, length: int, sign: int) -> Chunk:
    """Multiply by the twiddle factors between ``axis`` and the next, and swap those two."""
    turns = _numbers(block, corner, axis) * _numbers(block, corner, axis + 1)
    return (block * _roots(turns, length, sign, block.dtype)).swapaxes(axis, axis + 1)


def _chirp(places: Chunk, length: int, sign: int, dtype: np.dtype) -> Chunk:
    """Return ``exp(±πi j² / length)``."""
    # The square may wrap around in 64 bits, but so does the multiple that is taken off it.
    periods = (places.astype(float) ** 2 / (2 * length)).astype(np.int64)
    return _roots(places * places - periods * (2 * length), 2 * length, sign, dtype)


def times_chirp(
    block: Chunk, corner: Sequence[int], axis: int, length: int, sign: int, scale: float
) -> Chunk:
    """Multiply by the chirp, and by a ``scale``."""
    dtype = np.result_type(block.dtype, 1j)
    return block * (_chirp(_numbers(block, corner, axis), length, sign, dtype) * scale)


def chirp_filter(like: Chunk, cells: range, padded: int, length: int, sign: int) -> Chunk:
    """Return some cells of the conjugate chirp, wrapped around both ends of ``padded`` cells."""
    xp = namespace(like)
    places = xp.arange(cells.start, cells.stop, dtype=np.int64)
    places = xp.minimum(places, padded - places)
    return _chirp(places, length, -sign, like.dtype) * (places < length)


def reshaped(
    block: Chunk, _corner: Sequence[int], axis: int, count: int, lengths: Sequence[int]
) -> Chunk:
    """Put axes of these ``lengths`` in the place of ``count`` axes, from ``axis`` on."""
    return block.reshape(*block.shape[:axis], *lengths, *block.shape[axis + count :])
