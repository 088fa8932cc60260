"""Joining the pieces of chunks that a task reads, and viewing the windows in them."""

from collections.abc import Sequence

from daskheat.backends.chunks import Chunk, namespace, require_dense_chunk
from daskheat.backends.copies import Placements, copy_of, paste
from daskheat.backends.pages import new_block


def window_view(chunk: Chunk, widths: Sequence[int], axes: Sequence[int]) -> Chunk:
    """Return every window, **for reading only**, with the window axes last and in order."""
    # CuPy's sliding_window_view sorts the axes but not the widths, and waits for the device.
    counts = list(chunk.shape)
    for axis, width in zip(axes, widths, strict=True):
        counts[axis] -= width - 1
    strides = (*chunk.strides, *(chunk.strides[axis] for axis in axes))
    return namespace(chunk).lib.stride_tricks.as_strided(chunk, (*counts, *widths), strides)


def nan_chunk(like: Chunk, sizes: Sequence[int | None]) -> Chunk:
    """Return a chunk of NaN that takes no memory. A size of ``None`` is that of ``like``."""
    xp, shape = namespace(like), [like.shape[a] if n is None else n for a, n in enumerate(sizes)]
    return xp.broadcast_to(xp.full((), float("nan"), like.dtype), shape)


def gather_extent(placements: Placements, chunks: Sequence[Chunk]) -> Chunk:
    """Return the box that the pieces span, **for reading only**: a lone piece is a view.

    Cells that no piece covers are left unset. A target of ``slice(None)`` stands for an axis
    of unknown length, which is taken whole.
    """
    require_dense_chunk(chunks[0])
    last, (source, target) = chunks[-1], placements[-1]
    if len(chunks) == 1:
        return last[source]
    shape = [
        length if cut.stop is None else cut.stop
        for cut, length in zip(target, last.shape, strict=True)
    ]
    return paste(new_block(chunks[0], shape, last.dtype), placements, chunks)


def join_block(placements: Placements, chunks: Sequence[Chunk]) -> Chunk:
    """Return the box that the pieces span, as a new block."""
    block = gather_extent(placements, chunks)
    return copy_of(block) if len(chunks) == 1 else block
