"""A function of overlapping patches, with its outputs blended into one array."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from daskheat.core.adapter import Array
from daskheat.core.arguments import as_dense, as_int, require_known_chunks
from daskheat.core.kinds import as_array, keeps_kind
from daskheat.windows.arguments import PerAxis, as_axes, as_list, as_windows, per_axis
from daskheat.windows.blend.graph import blend_graph
from daskheat.windows.fold.kernels import total_weight
from daskheat.windows.fold.plan import places
from daskheat.windows.graph import WindowSource, regroup
from daskheat.windows.halo.api import halo
from daskheat.windows.mapping.arguments import as_batching, bind
from daskheat.windows.mapping.kernels import Batching
from daskheat.windows.plan.chunks import fit
from daskheat.windows.plan.geometry import Windows
from daskheat.windows.weights import as_window_weights, in_precision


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
        ``step`` is at most ``size``, and ``size`` may exceed the axis.
    weights : str, array_like or sequence, optional
        ``"hann"``, ``"gaussian"`` (with a deviation of ``size / 8``), ``"triangle"`` or
        ``"flat"``, which are all positive; an array of the window's shape; or a 1-D array or
        name for each of ``axis``. None may be negative, and each cell of ``x`` needs some.
    core_axes : int or tuple of int, optional
        Axes that come whole with each patch, in this order: an image's channels, say.
    boundary : str, number, tuple or dict, optional
        As for `halo`. It fills up an axis that is shorter than the window, after its end.
    batch_size : int, optional
        The most patches in a batch, with the default of `map_windows`.
    dtype : dtype, optional
        The result's dtype, to which that of ``func`` must cast safely. Means are rounded to an
        integer dtype. By default it is that of NumPy's ``mean`` of the outputs.
    out_shape : int or tuple of int, optional
        The shape of one patch's output, ``(*new core, *window)``. The window is appended if it
        does not end so. If this or ``dtype`` is missing, ``func`` is called here, once, on a
        patch of ones.
    **kwargs
        Passed to ``func``. They cannot be Dask collections.

    Returns
    -------
    dask.array.Array
        With the axes of ``x`` in their order, and new core axes in place of the old. If their
        number differs, they stand at the first core axis, or else before the first windowed one.

    See Also
    --------
    map_windows, fold : The two halves of this, with the patches stored in between.
    torch_kernel : Make a ``func`` of a network.

    Notes
    -----
    Every axis that keeps its length keeps its chunks, even if a wider ``dtype`` makes them
    large. Another core axis is one chunk, unless blocks would then be over twice the larger of
    the biggest input chunk and ``array.chunk-size``. A task holds the cells under the patches
    that start in one chunk, their sums, and one batch.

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
    """
    func = bind(func, kwargs)
    x = as_dense(x, "x")
    axes = as_axes(axis, x.ndim)
    sizes, steps = per_axis(size, "size", len(axes)), per_axis(step, "step", len(axes))
    padded = _padded(x, dict(zip(axes, sizes, strict=True)), boundary)
    windows = as_windows(padded, axes, sizes, steps, cover=True)
    for number, along in windows.items():
        if along.step > along.size:
            raise ValueError(
                f"step {step!r} is more than size {size!r} along axis {number}, which would leave "
                "cells without a value; use a smaller step"
            )
    weights = as_window_weights(weights, sizes)
    out_shape = _as_out_shape(out_shape, tuple(sizes))
    plan = as_batching(func, x, windows, core_axes, out_shape, dtype, batch_size)
    mean = _mean_dtype(plan)
    weights = in_precision(weights, np.result_type(mean, np.float32), relative=True)
    _require_covered(weights, windows, x.shape)
    result_dtype = mean if dtype is None else plan.dtype
    return blend_graph(func, x, padded, windows, plan, weights, result_dtype)


def _padded(x: Array, sizes: Mapping[int, int], boundary: Any) -> Array:
    """Return ``x`` with each axis filled up to its window's size."""
    require_known_chunks(x, "x", sizes)
    if empty := [a for a in sizes if not x.shape[a]]:
        raise ValueError(f"x has shape {x.shape}, with no cell for a window along axis {empty[0]}")
    short = {a: size for a, size in sizes.items() if size > x.shape[a]}
    if short:
        source = WindowSource(x)
        joined = tuple((x.shape[a],) if a in short else n for a, n in enumerate(source.chunks))

        def cells(shape: Sequence[int]) -> int:
            return math.prod(short.get(a, length) for a, length in enumerate(shape))

        others = [a for a in range(x.ndim) if a not in short]
        x = regroup(x, fit(joined, cells, source.budget, [others]))
    # This checks the boundary, even if no axis needs it.
    padded = as_array(halo(x, {a: (0, n - x.shape[a]) for a, n in short.items()}, boundary))
    for a, size in short.items():
        if padded.shape[a] < size:
            raise ValueError(
                f"size {size} is more than the length {x.shape[a]} of axis {a}, where the "
                "boundary is 'none'; use a smaller size or another boundary"
            )
    return padded


def _as_out_shape(out_shape: Any, window: tuple[int, ...]) -> tuple[int, ...] | None:
    if out_shape is None:
        return None
    shape = tuple(as_int(entry, "out_shape", minimum=0) for entry in as_list(out_shape))
    return shape if shape[-len(window) :] == window else shape + window


def _mean_dtype(plan: Batching) -> np.dtype[Any]:
    """Return the dtype of a mean of the outputs, if they can be blended."""
    if plan.out_shape[-len(plan.widths) :] != plan.widths:
        raise ValueError(
            f"func gives each patch an output of shape {plan.out_shape}, which must end in the "
            f"window's {plan.widths}; put channels first and keep the size, as with "
            "padding='same', or use map_windows"
        )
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
    sample = []
    for position, (axis, along) in enumerate(windows.items()):
        # Between an axis's two ends the sums repeat with the step, so a short one shows them all.
        spare = max(0, along.length - 2 * along.size - along.step) // along.step * along.step
        shorter = replace(along, length=along.length - spare)
        sample += places(position, shorter, [shape[axis] - spare])
    if not total_weight(np, weights, sample, len(sample)).all():
        raise ValueError(
            "weights leave some cells of x with no weight, as zeros at a window's edge do at the "
            "array's edge; make them positive there, or use a name like 'hann'"
        )
