"""Sliding windows as a new array."""

from itertools import product
from typing import Any

from daskheat.core.adapter import Array, meta_like
from daskheat.core.arguments import as_dense
from daskheat.core.graph import Graph
from daskheat.core.kinds import keeps_kind
from daskheat.indexing.cuts import spans
from daskheat.windows.arguments import PerAxis, as_windows
from daskheat.windows.graph import WindowSource, stream_frames
from daskheat.windows.kernels import unfold_block
from daskheat.windows.plan.chunks import unfolded_chunks
from daskheat.windows.plan.geometry import Windows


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
        Add a last window flush with the end, where cells would be left over there.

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
    the longest of those. The other axes keep their chunks.

    Blocks are contiguous copies, and read only the chunks that their windows touch. Where one
    would be over twice the larger of the biggest input chunk and ``array.chunk-size``, blocks
    are cut: to fewer windows first, and then along the windows' own axes. With unknown chunk
    sizes the limit is four times the biggest input chunk.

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
    return _unfold_graph(x, as_windows(x, axis, size, step, cover))


def _unfold_graph(x: Array, windows: dict[int, Windows]) -> Array:
    source = WindowSource(x)
    chunks = unfolded_chunks(source.chunks, windows, source.budget)
    graph = Graph([x], "unfold", list(windows.items()), chunks)
    # Windows that are too large for a block are cut along their own axes, which come last.
    for cuts in product(*(enumerate(spans(sizes)) for sizes in chunks[x.ndim :])):
        inner, offsets = zip(*cuts, strict=True)
        axes, widths = tuple(windows), tuple(map(len, offsets))
        for outer, pieces, runs in source.blocks(chunks[: x.ndim], windows, offsets):
            reads = source.fetch(graph, "unfold-piece", pieces)
            graph.add("unfold", outer + inner, unfold_block, *reads, axes, widths, runs)
    frame_axes = [*windows, *range(x.ndim, len(chunks))]
    stream_frames(graph, "unfold", list(map(len, chunks)), frame_axes, [x])
    return graph.array("unfold", source.restore_unknown(chunks), meta_like(x))
