"""Windows by dimension name."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import xarray as xr

from daskheat.core.arguments import as_choice, as_int
from daskheat.core.kinds import keeps_kind
from daskheat.interop.xarray.labels import (
    as_dims,
    as_names,
    coords_on,
    labelled,
    lazy_data,
    require_known,
    require_new,
    unitless,
)
from daskheat.windows.mapping import map_windows as map_windows_by_axis
from daskheat.windows.rolling.api import reduce_windows as reduce_windows_by_axis
from daskheat.windows.unfold import unfold as unfold_by_axis


def by_dim(dims: Sequence[Hashable], value: Any, name: str) -> Mapping[Hashable, Any]:
    """Return the entries for the windowed ``dims``, from one, a sequence or a dict."""
    if isinstance(value, Mapping):
        if not set(value) <= set(dims):
            raise ValueError(f"{name} must have the keys in dim, {dims}, got {value!r}")
        return value
    if not isinstance(value, tuple | list):
        return dict.fromkeys(dims, value)
    if len(value) != len(dims):
        raise ValueError(f"{name} needs one entry for each of {dims}, got {value!r}")
    return dict(zip(dims, value, strict=True))


def windowed_dims(data: xr.DataArray | xr.Dataset, dim: Any) -> list[Hashable]:
    """Return the one or more dimensions that ``dim`` names."""
    if not (dims := as_dims(data, dim, "dim")):
        raise ValueError(f"dim must name at least one of {tuple(data.dims)}, got {dim!r}")
    if isinstance(data, xr.DataArray):
        require_known(data, dims, "array")
    return dims


def for_each(dims: Sequence[Hashable], value: Any, name: str, default: Any = None) -> list[Any]:
    """Return an entry for each of ``dims``. Without a ``default``, a dict must name them all."""
    entries = by_dim(dims, value, name)
    if default is None and len(entries) < len(dims):
        raise ValueError(f"{name} must have the keys in dim, {list(dims)}, got {value!r}")
    return [entries.get(dim, default) for dim in dims]


def window_dims(dims: Sequence[Hashable], window_dim: Any) -> list[Hashable]:
    """Return the names of the windows' own dimensions."""
    given = by_dim(dims, window_dim, "window_dim")
    return [f"{dim}_window" if given.get(dim) is None else given[dim] for dim in dims]


def as_core_dims(array: xr.DataArray, core_dims: Any, dims: list[Hashable]) -> list[Hashable]:
    """Return the dimensions that come whole with each window along ``dims``."""
    core = as_dims(array, core_dims, "core_dims")
    if set(core) & set(dims):
        raise ValueError(
            f"core_dims must name no dimension that has windows, got {core_dims!r} with "
            f"windows along {dims}"
        )
    require_known(array, core, "array")
    return core


def as_out_dims(
    array: xr.DataArray,
    outer: Sequence[Hashable],
    out_dims: Any,
    options: dict[str, Any],
    trailing: Sequence[int] = (),
) -> list[Hashable]:
    """Return the names of the axes that a user's function returns, which must not be ``outer``.

    A dict also gives their lengths. Those, then ``trailing``, become ``options["out_shape"]``.
    """
    if isinstance(out_dims, Mapping):
        if options.get("out_shape") is not None:
            raise ValueError(f"out_dims={out_dims!r} gives the lengths; leave out_shape out")
        options["out_shape"] = (*out_dims.values(), *trailing)
        out_dims = list(out_dims)
    require_new(as_names(out_dims), [*outer, *coords_on(array, outer).coords], "out_dims")
    return as_names(out_dims)


def coords_after(
    array: xr.DataArray, core: Sequence[Hashable], new: Mapping[Hashable, int]
) -> xr.Dataset:
    """Return the coordinates that hold once dimensions of ``new`` lengths replace the ``core``."""
    kept = [dim for dim in array.dims if dim not in core or new.get(dim) == array.sizes[dim]]
    return coords_on(array, kept).drop_vars(set(new) - set(kept), errors="ignore")


def _geometry(
    array: xr.DataArray, dims: list[Hashable], size: Any, step: Any, label: Any, cover: bool
) -> tuple[tuple[Any, ...], dict[Hashable, Any]]:
    """Return the windows' axes, sizes and steps, and the cells that label them."""
    sizes = [as_int(n, "size", 1) for n in for_each(dims, size, "size")]
    steps = [as_int(n, "step", 1) for n in for_each(dims, step, "step", 1)]
    labels, cells = for_each(dims, label, "label", "start"), dict[Hashable, Any]()
    for dim, size, step, label in zip(dims, sizes, steps, labels, strict=True):
        if size > (length := array.sizes[dim]):
            raise ValueError(
                f"size {size} is more than the length {length} of dimension {dim!r}; use a "
                "smaller size or pad the array"
            )
        offsets = {"start": 0, "center": size // 2, "end": size - 1}
        first = offsets[as_choice(label, "label", tuple(offsets))]
        last = first + length - size
        # A slice keeps an index's frequency, and is cheap on lazy coordinates.
        cells[dim] = slice(first, last + 1, min(step, length))
        if cover and (length - size) % step:
            cells[dim] = [*range(first, last, step), last]
    return (array.get_axis_num(dims), sizes, steps), cells


@keeps_kind
def unfold(
    array: xr.DataArray,
    dim: Any,
    size: Any,
    step: Any = 1,
    *,
    window_dim: Any = None,
    label: Any = "start",
    cover: bool = False,
) -> xr.DataArray:
    """Return the whole windows along ``dim``, chunked as by `daskheat.unfold`.

    Parameters
    ----------
    dim : name or sequence of names
        The dimensions to slide along. They then count windows.
    size, step : int or dict by name
        The windows' length, and the distance between their starts.
    window_dim : name or dict by name, optional
        The new last dimensions, by default ``"<dim>_window"``.
    label : {"start", "center", "end"} or dict by name, optional
        The cell whose coordinates a window takes. The centre is cell ``size // 2``.
    cover : bool, optional
        Add a last window flush with the end, where cells would be left over there.

    See Also
    --------
    daskheat.unfold, reduce_windows, map_windows

    Examples
    --------
    >>> import daskheat.xarray, xarray as xr
    >>> x = xr.DataArray([1, 2, 3, 4], coords={"t": [10, 20, 30, 40]})
    >>> windows = x.heat.unfold("t", 3, label="end")
    >>> windows.dims, windows.t.values
    (('t', 't_window'), array([30, 40]))
    """
    dims = windowed_dims(array, dim)
    geometry, cells = _geometry(array, dims, size, step, label, cover)
    new = window_dims(dims, window_dim)
    require_new(new, [*array.dims, *array.coords], "window_dim")
    data = unfold_by_axis(lazy_data(array), *geometry, cover=cover)
    coords = array.coords.to_dataset().isel(cells, missing_dims="ignore")
    return labelled(data, [*array.dims, *new], coords, array.name, array.attrs)


@keeps_kind
def reduce_windows(
    array: xr.DataArray,
    op: str,
    dim: Any,
    size: Any,
    step: Any = 1,
    *,
    label: Any = "start",
    ddof: float = 0,
    q: float | None = None,
) -> xr.DataArray:
    """Return ``op`` of each whole window, placed, labelled and chunked as by `unfold`.

    See Also
    --------
    daskheat.reduce_windows : Describes ``op``, ``ddof`` and ``q``.

    Examples
    --------
    >>> import daskheat.xarray, xarray as xr
    >>> xr.DataArray([1, 2, 4], dims="t").heat.reduce_windows("mean", "t", 2).values
    array([1.5, 3. ])
    """
    geometry, cells = _geometry(array, windowed_dims(array, dim), size, step, label, cover=False)
    data = reduce_windows_by_axis(lazy_data(array), op, *geometry, ddof=ddof, q=q)
    coords = array.coords.to_dataset().isel(cells, missing_dims="ignore")
    attrs = unitless(array) if op in ("var", "count") else array.attrs
    return labelled(data, array.dims, coords, array.name, attrs)


@keeps_kind
def map_windows(
    array: xr.DataArray,
    /,
    func: Callable[..., Any],
    dim: Any,
    size: Any,
    step: Any = 1,
    *,
    core_dims: Any = (),
    out_dims: Any = (),
    label: Any = "start",
    cover: bool = False,
    **kwargs: Any,
) -> xr.DataArray:
    """Return ``func`` of each whole window, placed, labelled and chunked as by `unfold`.

    Parameters
    ----------
    func : callable
        Maps a bare array ``(batch, *core, *window)`` to one ``(batch, *out)``.
    core_dims : name or sequence of names, optional
        Dimensions that come whole with each window, and are gone from the result.
    out_dims : name, sequence of names or dict of lengths by name, optional
        The dimensions of one window's result, appended in one chunk. A core dimension that
        returns with the same length keeps its coordinates.
    **kwargs
        ``out_shape``, ``dtype`` and ``batch_size``; the rest goes to ``func``.

    See Also
    --------
    daskheat.map_windows

    Examples
    --------
    >>> import daskheat.xarray, numpy as np, xarray as xr
    >>> x = xr.DataArray([1, 9, 2, 3], dims="t")
    >>> x.heat.map_windows(np.sort, "t", 3, out_dims="order").values
    array([[1, 2, 9],
           [2, 3, 9]])
    """
    dims = windowed_dims(array, dim)
    geometry, cells = _geometry(array, dims, size, step, label, cover)
    core = as_core_dims(array, core_dims, dims)
    outer = [name for name in array.dims if name not in core]
    new = as_out_dims(array, outer, out_dims, kwargs)
    data = map_windows_by_axis(
        func, lazy_data(array), *geometry, core_axes=array.get_axis_num(core), cover=cover, **kwargs
    )
    shape = data.shape[len(outer) :]
    if len(shape) != len(new):
        raise ValueError(
            f"func gives each window a result of shape {shape}, so out_dims needs "
            f"{len(shape)} names, got {out_dims!r}"
        )
    coords = coords_after(array, core, dict(zip(new, shape, strict=True)))
    coords = coords.isel(cells, missing_dims="ignore")
    return labelled(data, outer + new, coords, array.name, array.attrs)
