"""Sliding windows as a new array."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from daskheat.backends.chunks import Chunk
from daskheat.backends.copies import Placements
from daskheat.backends.pages import new_block
from daskheat.core.adapter import Array, meta_like
from daskheat.core.arguments import as_dense
from daskheat.core.graph import Graph
from daskheat.core.kinds import keeps_kind
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Chunks, spans
from daskheat.windows.arguments import PerAxis, as_windows
from daskheat.windows.graph import WindowSource, stream_frames
from daskheat.windows.kernels import gather_extent, window_view
from daskheat.windows.plan.chunks import extent_cells, fit, regular_like
from daskheat.windows.plan.geometry import WindowRun, Windows


@keeps_kind
def unfold(
    x: Any, axis: PerAxis, size: PerAxis, step: PerAxis = 1, *, cover: bool = False
) -> Array:
    """Return the sliding windows of ``x``, as `torch.Tensor.unfold` does.

    Parameters
    ----------
    x : array_like
        An array with dense NumPy or CuPy chunks, in any chunking. Chunk sizes need to be known
        only along ``axis``.
    axis : int or tuple of int
        The axis to slide along. Several different axes give N-D patches.
    size : int or tuple of int
        The window's length, from 1 to the length of the axis. One integer serves all axes.
    step : int or tuple of int, optional
        The distance between the starts of neighbouring windows.
    cover : bool, optional
        Add a last window flush with the end, where cells would be left over there. It does
        not fill the gaps that a ``step`` above ``size`` leaves.

    Returns
    -------
    dask.array.Array
        An axis of length ``n`` now counts its ``(n - size) // step + 1`` windows, or one more
        by ``cover``. The windows' own axes are appended in the order of ``axis``.

    See Also
    --------
    dask.array.lib.stride_tricks.sliding_window_view : Every window, as strided views.

    Notes
    -----
    A block holds the windows that start in one chunk; chunks far shorter than a window share a
    block. Regular chunks (all equal, the last no longer) give regular blocks, each as long as
    the longest of those. The other axes keep their chunks. The result takes about
    ``size / step`` times the memory of ``x`` for each unfolded axis.

    Blocks are contiguous copies, and read only the chunks that their windows touch. Where one
    would be over twice the larger of the biggest input chunk and ``array.chunk-size``, blocks
    are cut: to fewer windows first, and then along the windows' own axes. With unknown chunk
    sizes the limit is four times the biggest input chunk. Where a block needs at most a quarter of
    a chunk above 256 KiB, a separate task cuts that piece out, so that only it travels.

    Examples
    --------
    >>> import dask.array as da
    >>> import daskheat as dh
    >>> x = da.arange(8, chunks=3)
    >>> dh.unfold(x, 0, 3, step=2).compute()
    array([[0, 1, 2],
           [2, 3, 4],
           [4, 5, 6]])
    >>> dh.unfold(x, 0, 3, step=2, cover=True)[-1].compute()
    array([5, 6, 7])
    >>> dh.unfold(da.zeros((64, 48, 3), chunks=32), (0, 1), 8, step=4).shape
    (15, 11, 3, 8, 8)
    """
    x = as_dense(x, "x")
    windows, source = as_windows(x, axis, size, step, cover), WindowSource(x)
    chunks = _unfolded_chunks(source.chunks, windows, source.budget)
    graph = Graph([x], "unfold", list(windows.items()), chunks)
    # Windows that are too large for a block are cut along their own axes, which come last.
    for cuts in product(*(enumerate(spans(sizes)) for sizes in chunks[x.ndim :])):
        inner, offsets = zip(*cuts, strict=True)
        axes, widths = tuple(windows), tuple(map(len, offsets))
        for outer, pieces, runs in source.blocks(chunks[: x.ndim], windows, offsets):
            reads = source.fetch(graph, "unfold-piece", pieces)
            graph.add("unfold", outer + inner, _unfold_block, *reads, axes, widths, runs)
    frame_axes = [*windows, *range(x.ndim, len(chunks))]
    stream_frames(graph, "unfold", list(map(len, chunks)), frame_axes, [x])
    return graph.array("unfold", source.restore_unknown(chunks), meta_like(x))


def _unfolded_chunks(chunks: Chunks, windows: Mapping[int, Windows], budget: Budget) -> Chunks:
    """Return the chunks of the unfolded array, with the window axes last.

    Neither a block nor the extent that it reads passes twice the ``budget``. Window counts
    are cut first, then the windows themselves. That leaves no more than an input chunk.

    >>> _unfolded_chunks(((6, 6),), {0: Windows(length=12, size=4)}, Budget(10))
    ((2, 2, 2, 2, 1), (4,))
    """

    def cells(shape: Sequence[int]) -> int:
        return max(math.prod(shape), extent_cells(windows, shape))

    counts = tuple(
        regular_like(sizes, windows[axis].by_chunk(sizes)) if axis in windows else sizes
        for axis, sizes in enumerate(chunks)
    )
    whole = counts + tuple((along.size,) for along in windows.values())
    return fit(whole, cells, budget, [windows, range(len(chunks), len(whole))])


def _unfold_block(
    placements: Placements,
    chunks: Sequence[Chunk],
    axes: Sequence[int],
    widths: Sequence[int],
    runs: Sequence[Sequence[WindowRun]],
) -> Chunk:
    """Return a new C-contiguous block of the windows in the pieces, window axes last."""
    extent = gather_extent(placements, chunks)
    shape = list(extent.shape)
    for axis, along in zip(axes, runs, strict=True):
        shape[axis] = along[-1].target.stop
    block = new_block(extent, (*shape, *widths))
    every = window_view(extent, widths, axes)
    for combination in product(*runs):
        source, target = [slice(None)] * extent.ndim, [slice(None)] * extent.ndim
        for axis, run in zip(axes, combination, strict=True):
            source[axis], target[axis] = run
        block[tuple(target)] = every[tuple(source)]
    return block
