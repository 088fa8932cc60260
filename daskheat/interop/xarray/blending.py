"""``fold`` and ``blend_windows`` by dimension name."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import xarray as xr

from daskheat.core.kinds import keeps_kind
from daskheat.interop.xarray.labels import as_dims, coords_on, labelled, lazy_data, require_known
from daskheat.interop.xarray.stencils import by_axis
from daskheat.interop.xarray.windows import (
    as_core_dims,
    as_out_dims,
    coords_after,
    for_each,
    window_dims,
    windowed_dims,
)
from daskheat.windows.blend import blend_windows as blend_by_axis
from daskheat.windows.blend import layout_of
from daskheat.windows.fold import fold as fold_by_axis
from daskheat.windows.scaling import Scaling, as_scalings

# These CF attributes of a coordinate describe the old cells.
_OF_THE_CELLS = {"bounds", "climatology", "actual_range"}


def bare_weights(weights: Any, dims: Sequence[Hashable], own: Sequence[Hashable]) -> Any:
    """Return weights by position. A DataArray lies along ``dims``, or the windows' ``own``."""
    if isinstance(weights, Mapping):
        return tuple(for_each(dims, weights, "weights", "flat"))
    if not isinstance(weights, xr.DataArray) or weights.ndim == len(dims) == 1:
        return weights
    for names in (own, dims):
        if set(names) == set(weights.dims):
            return weights.transpose(*names).data
    raise ValueError(
        f"weights has dimensions {weights.dims}, but needs {tuple(own)}; rename them, or give "
        "a dict of 1-D weights by dimension"
    )


def scalings_by_dim(
    dims: Sequence[Hashable], size: Any, out_scale: Any, out_margin: Any
) -> dict[Hashable, Scaling]:
    """Return how ``func`` changes a window along each of ``dims``."""
    scales = for_each(dims, out_scale, "out_scale", 1)
    margins = for_each(dims, out_margin, "out_margin", 0)
    scalings = as_scalings(len(dims), for_each(dims, size, "size"), scales, margins)
    return dict(zip(dims, scalings, strict=True))


def _centres(coords: xr.Dataset, dim: Hashable, scaling: Scaling) -> xr.Variable | None:
    """Return the labels of the output cells along ``dim``, if its index can tell them."""
    if dim not in coords.coords or coords[dim].dims != (dim,) or coords.sizes[dim] < 2:
        return None
    old = coords[dim].variable
    index = old.to_index()
    is_ordered = index.is_monotonic_increasing or index.is_monotonic_decreasing
    if not is_ordered or not index.is_unique:
        return None
    if index.dtype.kind in "iuf":
        labels = index.to_numpy(np.float64)
    elif index.dtype.kind in "mM":
        # Centres fall between the ticks of a coarse unit, and nanoseconds span too few years.
        labels = index if index.unit == "ns" else index.as_unit("us")
    elif isinstance(index, xr.CFTimeIndex):
        labels = index.to_numpy()
    else:
        return None
    # Each centre lies ``places / parts`` input cells past the first label. Integers keep it exact.
    parts = 2 * scaling.up
    places = (2 * np.arange(scaling.scaled(len(index))) + 1) * scaling.down - scaling.up
    left = np.clip(places // parts, 0, len(index) - 2)
    centres = labels[left] + (labels[left + 1] - labels[left]) / parts * (places - left * parts)
    attrs = {key: value for key, value in old.attrs.items() if key not in _OF_THE_CELLS}
    return xr.Variable((dim,), centres, attrs)


@keeps_kind
def fold(
    array: xr.DataArray,
    dim: Any,
    step: Any = 1,
    *,
    window_dim: Any = None,
    length: Any = None,
    op: str = "sum",
    fill_value: complex = 0,
    cover: bool = False,
    weights: Any = None,
    chunks: Any = None,
) -> xr.DataArray:
    """Add windows up where they overlap: the adjoint of `unfold`.

    Coordinates along ``dim`` label windows, not cells, so they are dropped.

    Parameters
    ----------
    dim : name or sequence of names
        The dimensions that count windows. They then count cells.
    step, length : int or dict by name
        The distance between the windows' starts, and the result's length.
    window_dim : name or dict by name, optional
        The windows' own dimensions, wherever they are; by default ``"<dim>_window"``.
    weights : str, array_like, xarray.DataArray or dict by name, optional
        A DataArray lies along the windows' own dimensions. A dict has a 1-D array or a name
        for some of ``dim``, and leaves the others flat.
    chunks : int or dict by name, optional
        The result's chunks.

    See Also
    --------
    daskheat.fold : Describes all the arguments.

    Examples
    --------
    >>> import daskheat.xarray, xarray as xr
    >>> windows = xr.DataArray([1, 2, 3, 4], dims="t").heat.unfold("t", 3)
    >>> windows.heat.fold("t").values
    array([1, 4, 6, 4])
    """
    dims = windowed_dims(array, dim)
    own = as_dims(array, window_dims(dims, window_dim), "window_dim")
    if set(own) & set(dims):
        raise ValueError(f"window_dim must name none of dim, {dims}, got {window_dim!r}")
    require_known(array, own, "array")
    outer = [name for name in array.dims if name not in own]
    if isinstance(chunks, Mapping):
        if not set(chunks) <= set(outer):
            raise ValueError(f"chunks must have keys among {outer}, got {chunks!r}")
        chunks = {outer.index(name): entry for name, entry in chunks.items()}
    data = fold_by_axis(
        lazy_data(array).transpose(array.get_axis_num(outer + own)),
        [outer.index(name) for name in dims],
        for_each(dims, step, "step", 1),
        length=None if length is None else for_each(dims, length, "length"),
        op=op,
        fill_value=fill_value,
        cover=cover,
        weights=bare_weights(weights, dims, own),
        chunks=chunks,
    )
    coords = coords_on(array, set(outer) - set(dims))
    return labelled(data, outer, coords, array.name, array.attrs)


@keeps_kind
def blend_windows(
    array: xr.DataArray,
    /,
    func: Callable[..., Any],
    dim: Any,
    size: Any,
    step: Any,
    *,
    weights: Any = "hann",
    core_dims: Any = (),
    out_dims: Any = None,
    boundary: Any = "reflect",
    out_scale: Any = 1,
    out_margin: Any = 0,
    **kwargs: Any,
) -> xr.DataArray:
    """Apply ``func`` to overlapping patches, and blend its outputs by weighted mean.

    Dimensions that keep their name and length keep their order, chunks and coordinates. Along a
    rescaled one, a strictly monotonic index of two or more numbers or times is interpolated
    linearly to the centres of the new cells, and all other coordinates are dropped.

    Parameters
    ----------
    func : callable
        Maps a bare array ``(batch, *core, *window)`` to one ``(batch, *out, *window)``.
    dim : name or sequence of names
        The dimensions of a patch, in the order that ``func`` takes them.
    size, step, boundary, out_scale, out_margin
        One value, or a dict by name.
    weights : str, array_like, xarray.DataArray or dict by name, optional
        As for `fold`. A DataArray may also lie along ``dim``.
    core_dims : name or sequence of names, optional
        Dimensions that come whole with each patch.
    out_dims : name, sequence of names or dict of lengths by name, optional
        Those that ``func`` returns in their place; by default the same.
    **kwargs
        ``out_shape``, ``dtype`` and ``batch_size``; the rest goes to ``func``.

    See Also
    --------
    daskheat.blend_windows : Describes all the arguments.

    Examples
    --------
    >>> import daskheat.xarray, numpy as np, xarray as xr
    >>> image = xr.DataArray(np.ones((3, 20, 30)), dims=("band", "y", "x"))
    >>> image.heat.blend_windows(
    ...     lambda b: b[:, :2], ("y", "x"), 8, 4, core_dims="band", out_dims="label"
    ... ).sizes
    Frozen({'label': 2, 'y': 20, 'x': 30})
    >>> line = xr.DataArray([1.0, 2.0], coords={"x": [10, 20]})
    >>> line.heat.blend_windows(lambda b: b.repeat(2, 1), "x", 2, 1, out_scale=2).x.values
    array([ 7.5, 12.5, 17.5, 22.5])
    """
    dims = windowed_dims(array, dim)
    core = as_core_dims(array, core_dims, dims)
    scalings = scalings_by_dim(dims, size, out_scale, out_margin)
    widths = [scaling.width for scaling in scalings.values()]
    outer = [name for name in array.dims if name not in core]
    new = as_out_dims(array, outer, core if out_dims is None else out_dims, kwargs, widths)
    axes, core_axes = array.get_axis_num(dims), array.get_axis_num(core)
    data = blend_by_axis(
        func,
        lazy_data(array),
        axes,
        [scaling.size for scaling in scalings.values()],
        for_each(dims, step, "step"),
        weights=bare_weights(weights, dims, window_dims(dims, None)),
        core_axes=core_axes,
        boundary=by_axis(array, boundary, "boundary"),
        out_scale=[Fraction(scaling.up, scaling.down) for scaling in scalings.values()],
        out_margin=[scaling.margin for scaling in scalings.values()],
        **kwargs,
    )
    if data.ndim != len(outer) + len(new):
        raise ValueError(
            f"func returns {data.ndim - len(outer)} axes between the batch and the window, so "
            f"out_dims needs as many names, got {new!r}"
        )
    names = [(outer + new)[i] for i in layout_of(array.ndim, axes, core_axes, len(new)).order]
    coords = coords_after(array, core, {name: data.shape[names.index(name)] for name in new})
    for name, scaling in scalings.items():
        if scaling.up != scaling.down:
            centres = _centres(coords, name, scaling)
            coords = coords.drop_dims([name], errors="ignore")
            coords = coords if centres is None else coords.assign_coords({name: centres})
    return labelled(data, names, coords, array.name, array.attrs)
