"""A function of each sliding window, without an array of the windows."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import DTypeLike

from daskheat.backends.chunks import Chunk
from daskheat.backends.copies import Placements
from daskheat.backends.pages import new_block
from daskheat.core.adapter import Array, meta_like
from daskheat.core.arguments import as_dense
from daskheat.core.graph import Graph
from daskheat.core.kinds import keeps_kind
from daskheat.windows.arguments import PerAxis, as_windows, bind
from daskheat.windows.batches import Batching, as_batching, map_batches, outer_runs
from daskheat.windows.graph import WindowSource, regroup, stream_frames
from daskheat.windows.kernels import gather_extent
from daskheat.windows.plan.chunks import finished_chunks, mapped_chunks
from daskheat.windows.plan.geometry import WindowRun


@keeps_kind
def map_windows(
    func: Callable[..., Any],
    x: Any,
    axis: PerAxis,
    size: PerAxis,
    step: PerAxis = 1,
    *,
    core_axes: PerAxis = (),
    out_shape: PerAxis | None = None,
    dtype: DTypeLike | None = None,
    batch_size: int | None = None,
    cover: bool = False,
    **kwargs: Any,
) -> Array:
    """Apply ``func`` to the sliding windows of ``x``, a batch of them at a time.

    Parameters
    ----------
    func : callable
        Maps an array ``(batch, *core, *window)`` to one ``(batch, *out_shape)`` of the same
        type. A batch is a contiguous copy, never empty, that ``func`` may write to. A window's
        result must not depend on the others in its batch.
    x : array_like
        An array with dense NumPy or CuPy chunks, in any chunking. Chunk sizes need to be known
        only along ``axis`` and ``core_axes``.
    axis, size, step : int or tuple of int
        The windows, as for `unfold`.
    core_axes : int or tuple of int, optional
        Axes that come whole with each window, in this order: an image's channels, say. All
        other axes are flattened into the batch.
    out_shape : int or tuple of int, optional
        The shape of one window's result. If ``func`` returns another, that is a `ValueError`.
    dtype : dtype, optional
        The result's dtype, to which that of ``func`` must cast safely. If this or ``out_shape``
        is missing, ``func`` is called here, once, on a window of ones.
    batch_size : int, optional
        The most windows in a batch. By default a batch and its result each take at most 1 MiB
        (64 MiB on a GPU) or ``array.chunk-size`` if that is less, or hold one window.
    cover : bool, optional
        Add a last window flush with the end, where cells would be left over there.
    **kwargs
        Passed to ``func``. They cannot be Dask collections.

    Returns
    -------
    dask.array.Array
        Of shape ``(*other axes, *out_shape)``: the core axes are gone, and each windowed axis
        counts its windows.

    See Also
    --------
    unfold : The windows themselves.
    fold : Put windows back together.
    blend_windows : Both in one call, without storing the results.

    Notes
    -----
    Windows are shared out as by `unfold`, so regular chunks give regular chunks. The other axes
    keep their chunks, and ``out_shape`` is one chunk. Where a block, or the input under it,
    would be over twice the larger of the biggest input chunk and ``array.chunk-size``, blocks
    are cut to fewer windows. The other axes are cut only where the results of one window, across
    one of their chunks, pass that limit. One window and its result are never cut, however
    large. ``func`` and ``kwargs`` are in the graph once.

    Examples
    --------
    >>> import dask.array as da
    >>> import numpy as np
    >>> import daskheat as dh
    >>> x = da.from_array(np.array([1, 9, 2, 3, 8, 4]), chunks=2)
    >>> dh.map_windows(lambda batch: np.median(batch, axis=1), x, 0, 3).compute()
    array([2., 3., 3., 4.])
    >>> image = da.ones((64, 48, 3), chunks=16)
    >>> dh.map_windows(lambda b: b.mean(axis=(2, 3)), image, (0, 1), 8, 4, core_axes=2).shape
    (15, 11, 3)
    """
    func, x = bind(func, kwargs), as_dense(x, "x")
    windows, source = as_windows(x, axis, size, step, cover), WindowSource(x)
    plan = as_batching(func, x, windows, core_axes, out_shape, dtype, batch_size)
    cell_bytes = x.itemsize * math.prod(x.shape[a] for a in plan.core)
    result_bytes = math.prod(plan.out_shape) * plan.dtype.itemsize
    chunks = mapped_chunks(
        source.chunks, windows, plan.core, cell_bytes, result_bytes, source.budget
    )

    graph = Graph([x], "map-windows", func, list(windows.items()), tuple(plan), chunks)
    shared = graph.constant("map-windows-func", func)
    outer = [a for a in range(x.ndim) if a not in plan.core]
    for block, pieces, runs in source.blocks(chunks, windows):
        reads = source.fetch(graph, "map-windows-piece", pieces)
        index = [block[a] for a in outer] + [0] * len(plan.out_shape)
        graph.add("map-windows", index, _map_block, shared, *reads, runs, plan)
    declared, whole = source.restore_unknown(chunks), tuple(zip(plan.out_shape))
    result_chunks = [*(declared[a] for a in outer), *whole]
    windowed = [outer.index(a) for a in windows]
    stream_frames(graph, "map-windows", list(map(len, result_chunks)), windowed, [x])
    result = graph.array("map-windows", result_chunks, meta_like(x, plan.dtype))

    given, working = (tuple(each[a] for a in outer) for each in (source.chunks, chunks))
    finished = finished_chunks(given, working, windowed, source.budget.of(result_bytes))
    return regroup(result, finished + whole)


def _map_block(
    func: Callable[[Chunk], Chunk],
    placements: Placements,
    chunks: Sequence[Chunk],
    runs: Sequence[Sequence[WindowRun]],
    plan: Batching,
) -> Chunk:
    """Return ``func`` of each window in the pieces, as a block ``(*other axes, *out_shape)``."""
    extent = gather_extent(placements, chunks)
    counts = [along[-1].target.stop for along in outer_runs(extent, runs, plan)]
    block = new_block(extent, (*counts, *plan.out_shape), plan.dtype)
    for box, results in map_batches(func, extent, runs, plan):
        block[tuple(run.target for run in box)] = results
    return block
