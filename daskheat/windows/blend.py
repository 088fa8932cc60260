"""A function of overlapping patches, with its outputs blended into one array."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.copies import Placements
from daskheat.core.adapter import Array, meta_like
from daskheat.core.arguments import as_dense, require_known_chunks
from daskheat.core.graph import Graph, pausing_gc
from daskheat.core.kinds import keeps_kind
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Chunks, ceil_div, merge, spans
from daskheat.windows.arguments import PerAxis, as_axes, bind, per_axis
from daskheat.windows.batches import Batching, as_batching, batches, map_batches, part_of
from daskheat.windows.graph import WindowSource
from daskheat.windows.halo.boundaries import as_padded, as_sides
from daskheat.windows.halo.exchange import build_block
from daskheat.windows.halo.padding import padded_blocks
from daskheat.windows.kernels import gather_extent
from daskheat.windows.overlap_add import add_extents, fold_axis, total_weight, weigher
from daskheat.windows.plan.chunks import fit, mapped_chunks
from daskheat.windows.plan.geometry import WindowRun, Windows
from daskheat.windows.scaling import (
    Scales,
    Scaling,
    as_scalings,
    inner_outputs,
    inner_shape,
    require_on_grid,
)
from daskheat.windows.weights import as_window_weights, in_precision

# On a CPU, patches this large are added one by one: that takes one pass, not one for each axis.
_LARGE_PATCH_CELLS = 2**14


@keeps_kind
def blend_windows(
    func: Callable[..., Any],
    x: Any,
    axis: PerAxis,
    size: PerAxis,
    step: PerAxis,
    *,
    weights: Any = "hann",
    core_axes: PerAxis = (),
    boundary: Any = "reflect",
    batch_size: int | None = None,
    dtype: DTypeLike | None = None,
    out_shape: PerAxis | None = None,
    out_scale: Scales = 1,
    out_margin: PerAxis = 0,
    **kwargs: Any,
) -> Array:
    """Apply ``func`` to overlapping patches of ``x``, and blend its outputs by weighted mean.

    Parameters
    ----------
    func : callable
        Maps an array ``(batch, *core, *window)`` to one ``(batch, *new core, *window)`` of the
        same type, as for `map_windows`. It gets each patch once.
    x : array_like
        An array with dense NumPy or CuPy chunks, in any chunking. Chunk sizes need to be known
        only along ``axis`` and ``core_axes``.
    axis, size, step : int or tuple of int
        The patches, as for ``unfold(..., cover=True)``: the last is flush with the end.
        ``step`` is at most ``size - 2 * out_margin``, and ``size`` may exceed the axis.
    weights : str, array_like or sequence, optional
        ``"hann"``, ``"gaussian"`` (with a deviation of ``size / 8``), ``"triangle"`` or
        ``"flat"``, which are all positive; an array of the window's shape; or a 1-D array or
        name for each of ``axis``. None may be negative, and each cell of ``x`` needs some.
        They span the output cells of a window that are inside its margins.
    core_axes : int or tuple of int, optional
        Axes that come whole with each patch, in this order: an image's channels, say.
    boundary : str, number, tuple or dict, optional
        As for `halo`. It pads both ends of an axis by ``out_margin``, and fills it up after its
        end to a whole window and to whole output cells. Where that takes any cells, ``"none"`` is
        a `ValueError`.
    batch_size : int, optional
        The most patches in a batch, with the default of `map_windows`.
    dtype : dtype, optional
        The result's dtype, to which that of ``func`` must cast safely. Means are rounded to an
        integer dtype. By default it is that of NumPy's ``mean`` of the outputs.
    out_shape : int or tuple of int, optional
        The shape of one patch's output, ``(*new core, *window)``. The window is appended if it
        does not end so. If this or ``dtype`` is missing, ``func`` is called here, once, on a
        patch of ones.
    out_scale : number or tuple of numbers, optional
        ``func`` returns windows this many times as long: 2 for super-resolution, 0.25 for logits
        of stride 4. A float such as ``1 / 3`` stands for its ratio. Times this, ``step`` and
        ``size - 2 * out_margin`` must be whole, so that all windows lie on the output's grid.
    out_margin : int or tuple of int, optional
        So many input cells at each end of a window get no weight. ``func`` may leave them out,
        as a valid convolution does. If it returns them, they must be whole output cells.
    **kwargs
        Passed to ``func``. They cannot be Dask collections.

    Returns
    -------
    dask.array.Array
        With the axes of ``x`` in their order, and new core axes in place of the old. If their
        number differs, they stand at the first core axis, or else before the first windowed one.
        The lengths along ``axis`` are those of ``x`` times ``out_scale``, rounded up.

    See Also
    --------
    map_windows, fold : The two halves of this, with the patches stored in between.
    torch_kernel : Make a ``func`` of a network.

    Notes
    -----
    Every axis that keeps its length keeps its chunks, even if a wider ``dtype`` makes them
    large. A rescaled axis has its chunks times ``out_scale``, and regular ones stay regular.
    Another core axis is one chunk. Both are cut if blocks would be over twice the larger of the
    biggest input chunk and ``array.chunk-size``. A task holds the cells under the patches that
    start in one chunk, their sums, and one batch.

    Examples
    --------
    >>> import dask.array as da
    >>> import daskheat as dh
    >>> x = da.arange(6.0, chunks=3)
    >>> dh.blend_windows(lambda b: b - b[:, :1], x, 0, 4, 2, weights="flat").compute()
    array([0., 1., 1., 2., 2., 3.])
    >>> image = da.ones((3, 64, 10), chunks=(3, 32, 10))
    >>> dh.blend_windows(lambda b: b[:, :2], image, (1, 2), 16, 8, core_axes=0).chunks
    ((2,), (32, 32), (10,))
    >>> dh.blend_windows(lambda b: b[:, ::2], x, 0, 4, 2, weights="flat", out_scale=0.5).compute()
    array([0., 2., 4.])
    >>> dh.blend_windows(lambda b: b[:, 2:] - b[:, :-2], x, 0, 4, 2, out_margin=1).compute()
    array([1., 2., 2., 2., 2., 1.])
    """
    func, x = bind(func, kwargs), as_dense(x, "x")
    axes = as_axes(axis, x.ndim)
    scalings = dict(zip(axes, as_scalings(len(axes), size, out_scale, out_margin), strict=True))
    windows = _as_windows(x, scalings, per_axis(step, "step", len(axes)))
    padded = _padded(x, scalings, boundary)
    each = tuple(scalings.values())
    weights = _as_weights(weights, each)
    func = partial(inner_outputs, func, each)
    out_shape = None if out_shape is None else inner_shape(out_shape, each)
    uncropped = math.prod(scaling.size / scaling.inner for scaling in each)
    plan = as_batching(func, x, windows, core_axes, out_shape, dtype, batch_size, uncropped)
    mean = _mean_dtype(plan)
    weights = in_precision(weights, np.result_type(mean, np.float32), relative=True)

    layout = layout_of(x.ndim, plan.axes, plan.core, len(plan.out_shape) - len(axes))
    source, zero = WindowSource(x), (mean if dtype is None else plan.dtype).type(0)
    chunks = _result_chunks(source, plan, layout, scalings, zero.dtype)
    moved = {layout.outer[a]: scalings[a].windows(along) for a, along in windows.items()}
    _require_covered(weights, moved, list(map(sum, chunks)))
    with pausing_gc():
        sums, extents = _sum_each_block(
            func, padded, windows, scalings, plan, layout, weights, source.budget
        )
        return add_extents("blend", sums, moved, extents, chunks, True, zero, weights)


class Layout(NamedTuple):
    """The result's axis for each axis of ``x`` that is no core axis, and for each new core axis."""

    outer: dict[int, int]
    core: tuple[int, ...]

    @property
    def order(self) -> list[int]:
        """The transposition from ``(*outer, *new core)`` to the result."""
        targets = [*self.outer.values(), *self.core]
        return sorted(range(len(targets)), key=targets.__getitem__)


def layout_of(ndim: int, windowed: Sequence[int], core: Sequence[int], new: int) -> Layout:
    """Place ``new`` core axes: one for one, or else at the first core axis or windowed axis.

    >>> layout_of(3, [0, 1], [2], 1)
    Layout(outer={0: 0, 1: 1}, core=(2,))
    >>> layout_of(3, [1, 2], [], 1)
    Layout(outer={0: 0, 1: 2, 2: 3}, core=(1,))
    """
    outer = [axis for axis in range(ndim) if axis not in core]
    if new == len(core):
        return Layout({axis: axis for axis in outer}, tuple(core))
    first = min(core or windowed)
    moved = {axis: i + new * (axis >= first) for i, axis in enumerate(outer)}
    return Layout(moved, tuple(range(first, first + new)))


def _as_windows(
    x: Array, scalings: Mapping[int, Scaling], steps: Sequence[int]
) -> dict[int, Windows]:
    """Return the windows of the padded array by axis, if their outputs leave no gaps."""
    require_known_chunks(x, "x", scalings)
    windows = {}
    for (a, scaling), step in zip(scalings.items(), steps, strict=True):
        if not (length := int(x.shape[a])):
            raise ValueError(f"x has shape {x.shape}, with no cell for a window along axis {a}")
        require_on_grid(scaling, step, a)
        if step > scaling.inner < length:
            less = f" less twice out_margin {scaling.margin}" if scaling.margin else ""
            raise ValueError(
                f"step {step} is more than size {scaling.size}{less} along axis {a}, which would "
                f"leave cells without a value; use a step of at most {scaling.inner}"
            )
        length += sum(scaling.padding(length))
        # A longer step is left only where there is one window, and this one fits a stride.
        windows[a] = Windows(length, scaling.size, min(step, scaling.inner), cover=True)
    return windows


def _padded(x: Array, scalings: Mapping[int, Scaling], boundary: Any) -> Array:
    """Return ``x`` with the cells that its windows need beyond its ends."""
    depths = tuple(
        scalings[a].padding(int(n)) if a in scalings else (0, 0) for a, n in enumerate(x.shape)
    )
    # This checks the boundary, even if no axis needs it.
    _, axes, walls = padded = as_padded(x, x.shape, depths, as_sides(boundary, x.ndim))
    if not (growing := [a for a in scalings if any(depths[a])]):
        return x
    source = WindowSource(x)
    wanted, short = list(source.chunks), [a for a in growing if x.shape[a] < scalings[a].inner]
    for a in growing:
        if any(n and rule == "none" for n, rule in zip(depths[a], axes[a].rules, strict=True)):
            raise ValueError(
                f"size, out_scale and out_margin need {depths[a]} cells around the length "
                f"{x.shape[a]} of axis {a}, where the boundary is 'none'; use another boundary, "
                "such as 'reflect' or 0"
            )
        # Unlike in a halo, only the chunks at the two ends grow.
        sizes = [sum(wanted[a])] if a in short else list(wanted[a])
        sizes[0] += depths[a][0]
        sizes[-1] += depths[a][1]
        wanted[a] = tuple(sizes)
    others = [a for a in range(x.ndim) if a not in short]
    chunks = fit(tuple(wanted), math.prod, source.budget, [others])
    graph = Graph(padded.inputs, "blend-pad", axes, list(walls.items()), chunks)
    for index, arguments in padded_blocks(graph, "blend-edges", padded, chunks):
        graph.add("blend-pad", index, build_block, *arguments)
    return graph.array("blend-pad", source.restore_unknown(chunks), meta_like(x))


def _as_weights(weights: Any, scalings: Sequence[Scaling]) -> np.ndarray:
    """Return a weight for each output cell inside a window's margins."""
    widths = tuple(scaling.width for scaling in scalings)
    try:
        return as_window_weights(weights, widths)
    except ValueError as error:
        if widths != tuple(scaling.size for scaling in scalings):
            error.add_note(f"The weights span (size - 2 * out_margin) * out_scale cells: {widths}.")
        raise


def _mean_dtype(plan: Batching) -> np.dtype[Any]:
    """Return the dtype of a mean of the outputs, if they can be blended."""
    if plan.dtype.kind not in "biufc":
        raise TypeError(f"func must give numbers to blend, but dtype is {plan.dtype}")
    return plan.dtype if plan.dtype.kind in "fc" else np.dtype(np.float64)


def _require_covered(
    weights: np.ndarray, windows: Mapping[int, Windows], shape: Sequence[int]
) -> None:
    """Refuse weights under which the mean of some cell is not defined."""
    if weights.min() < 0:
        raise ValueError("weights must not be negative; clip them at 0, or use a name like 'hann'")
    if weights.min() > 0:
        return
    shorter, cells = {}, {}
    for axis, along in windows.items():
        # Between an axis's two ends the sums repeat with the step, so a short one shows them all.
        spare = max(0, along.length - 2 * along.size - along.step) // along.step * along.step
        shorter[axis] = replace(along, length=along.length - spare)
        cells[axis] = range(shape[axis] - spare)
    if not total_weight(np, weights, shorter, cells, len(shape)).all():
        raise ValueError(
            "weights leave some cells of x with no weight, as zeros at a window's edge do at the "
            "array's edge; make them positive there, or use a name like 'hann'"
        )


def _result_chunks(
    source: WindowSource,
    plan: Batching,
    layout: Layout,
    scalings: Mapping[int, Scaling],
    dtype: np.dtype[Any],
) -> Chunks:
    """Return the input's chunks, scaled. An axis of a new length is cut only to fit the budget."""
    chunks = {new: source.chunks[old] for old, new in layout.outer.items()}
    changed = []
    for a, scaling in scalings.items():
        chunks[layout.outer[a]] = scaling.chunks(source.chunks[a])
        changed += [] if scaling.up == scaling.down else [layout.outer[a]]
    for axis, length in zip(layout.core, plan.out_shape, strict=False):
        is_kept = len(layout.core) == len(plan.core) and sum(source.chunks[axis]) == length
        chunks[axis] = source.chunks[axis] if is_kept else (length,)
        changed += [] if is_kept else [axis]
    ordered = tuple(chunks[axis] for axis in sorted(chunks))
    return fit(ordered, math.prod, source.budget.of(dtype.itemsize), [changed])


def _sum_each_block(
    func: Callable[..., Any],
    x: Array,
    windows: dict[int, Windows],
    scalings: dict[int, Scaling],
    plan: Batching,
    layout: Layout,
    weights: np.ndarray,
    budget: Budget,
) -> tuple[Array, dict[int, list[range]]]:
    """Return the sums of blocks of patches side by side, and their extents by axis of the sums."""
    source, order = WindowSource(x), layout.order
    new_core, dtype = plan.out_shape[: -len(windows)], np.result_type(plan.dtype, weights.dtype)
    inner_cells = math.prod(scaling.inner for scaling in scalings.values())
    out_bytes = ceil_div(dtype.itemsize * math.prod(plan.out_shape), inner_cells)
    cell_bytes = max(x.itemsize * math.prod(x.shape[a] for a in plan.core), out_bytes)
    # Wide margins allow a task to read more than the budget, but its sums should still fit.
    has_margins = any(scaling.margin for scaling in scalings.values())
    step_bytes = out_bytes * math.prod(w.step for w in windows.values()) if has_margins else 0
    # Chunks shorter than a window are joined, or their sums would be as large as the patches.
    joined = tuple(
        merge(sizes, windows[a].size) if a in windows else sizes
        for a, sizes in enumerate(source.chunks)
    )
    counts = mapped_chunks(joined, windows, plan.core, cell_bytes, step_bytes, budget)
    geometry = list(windows.items()), list(scalings.values())
    graph = Graph([x], "blend-windows", func, geometry, tuple(plan), counts, weights)
    shared = graph.constant("blend-func", func)
    rest = plan, layout, scalings, graph.constant("blend-weights", weights)
    for block, pieces, runs in source.blocks(counts, windows):
        reads = source.fetch(graph, "blend-piece", pieces)
        index = [block[a] for a in layout.outer] + [0] * len(new_core)
        place = [index[i] for i in order]
        graph.add("blend-windows", place, _sum_outputs, shared, *reads, runs, *rest)
    extents, declared = {}, source.restore_unknown(counts)
    for a, along in windows.items():
        outputs = scalings[a].windows(along)
        under = [outputs.extent(numbers, range(outputs.size)) for numbers in spans(counts[a])]
        extents[layout.outer[a]], declared[a] = under, tuple(map(len, under))
    chunks = [*(declared[a] for a in layout.outer), *zip(new_core)]
    return graph.array("blend-windows", [chunks[i] for i in order], meta_like(x, dtype)), extents


def _sum_outputs(
    func: Callable[[Chunk], Chunk],
    placements: Placements,
    chunks: Sequence[Chunk],
    runs: Sequence[Sequence[WindowRun]],
    plan: Batching,
    layout: Layout,
    scalings: Mapping[int, Scaling],
    weights: np.ndarray,
) -> Chunk:
    """Return the weighted sum of ``func`` of each window, on the cells that the pieces span."""
    extent = gather_extent(placements, chunks)
    xp, order = namespace(extent), layout.order
    lengths = {a: s.scaled(extent.shape[a] - 2 * s.margin) for a, s in scalings.items()}
    shape = [*(lengths.get(a, extent.shape[a]) for a in layout.outer), *plan.out_shape]
    sums = xp.zeros([shape[i] for i in order], dtype=np.result_type(plan.dtype, weights.dtype))
    weighted = weigher(xp, weights)
    is_large = math.prod(plan.out_shape) >= _LARGE_PATCH_CELLS
    at_once = backend(extent).slab(1, plan.batch_size) if is_large else plan.batch_size
    for read, results in map_batches(func, extent, runs, plan):
        box = [
            scalings[a].run(run) if a in scalings else run
            for a, run in zip(layout.outer, read, strict=True)
        ]
        for cuts in batches(results.shape[: len(box)], at_once):
            _add_patches(sums, weighted(results[cuts]), list(map(part_of, box, cuts)), plan, layout)
    return sums


def _add_patches(
    sums: Chunk, patches: Chunk, box: Sequence[WindowRun], plan: Batching, layout: Layout
) -> None:
    """Add ``patches``, of shape ``(*box, *new core, *window)``, to the cells that they lie on."""
    ndim = sums.ndim
    starts = {axis: run.starts for axis, run in zip(layout.outer.values(), box, strict=True)}
    target = [starts.get(axis, slice(None)) for axis in range(ndim)]
    part = patches.transpose(*layout.order, *range(ndim, patches.ndim))
    for windowed, width in zip(plan.axes, patches.shape[ndim:], strict=True):
        axis = layout.outer[windowed]
        first, step, count = starts[axis].start, starts[axis].step, part.shape[axis]
        span = (count - 1) * step
        target[axis] = slice(first, first + span + width)
        if count == 1:
            part = part.swapaxes(axis, ndim)[(*[slice(None)] * ndim, 0)]
        else:
            run = WindowRun(slice(0, span + 1, step), slice(0, count))
            part = fold_axis(part, axis, ndim, [run], sums.dtype)
    sums[tuple(target)] += part
