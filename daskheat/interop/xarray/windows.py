"""Windows by dimension name."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import xarray as xr

from daskheat.core.arguments import as_choice, as_int, require_known_chunks
from daskheat.interop.xarray.labels import (
    as_dims,
    as_names,
    coords_on,
    labelled,
    lazy_data,
    require_new,
)
from daskheat.windows.mapping import map_windows
from daskheat.windows.plan.geometry import Windows
from daskheat.windows.rolling.api import reduce_windows
from daskheat.windows.unfold import unfold


def require_known(array: xr.DataArray, dims: Sequence[Hashable], name: str) -> None:
    """Refuse unknown chunk sizes. The advice names the Dask array, which has the remedy."""
    if array.chunks is not None:
        require_known_chunks(array.data, f"{name}.data", array.get_axis_num(dims))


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


class NamedWindows:
    """The checked window arguments of a call, and the labels that its result gets."""

    def __init__(self, array: xr.DataArray, dim: Any, size: Any, step: Any, label: Any) -> None:
        self._array = array
        self._dims = windowed_dims(array, dim)
        require_known(array, self._dims, "array")
        self._sizes = [as_int(n, "size", 1) for n in for_each(self._dims, size, "size")]
        self._steps = [as_int(n, "step", 1) for n in for_each(self._dims, step, "step", 1)]
        self._labels = [
            as_choice(entry, "label", ("start", "center", "end"))
            for entry in for_each(self._dims, label, "label", "start")
        ]
        for name, width in zip(self._dims, self._sizes, strict=True):
            if width > array.sizes[name]:
                raise ValueError(
                    f"size {width} is more than the length {array.sizes[name]} of dimension "
                    f"{name!r}; use a smaller size or pad the array"
                )
        self._geometry = array.get_axis_num(self._dims), self._sizes, self._steps

    def _at_labels(self, coords: xr.Dataset, cover: bool) -> xr.Dataset:
        """Return ``coords`` at the cell that labels each window."""
        cells: dict[Hashable, Any] = {}
        entries = zip(self._dims, self._sizes, self._steps, self._labels, strict=True)
        for dim, size, step, label in entries:
            length = self._array.sizes[dim]
            windows = Windows(length, size, min(step, length), cover)
            offset = {"start": 0, "center": size // 2, "end": size - 1}[label]
            last = length - size + offset
            # A slice keeps an index's frequency, and is cheap on lazy coordinates.
            cells[dim] = slice(offset, last + 1, windows.step)
            if windows.count > windows.regular_count:
                cells[dim] = [*range(length)[cells[dim]], last]
        return coords.isel(cells, missing_dims="ignore")

    def unfold(self, window_dim: Any, cover: bool) -> xr.DataArray:
        """Return the windows along new dimensions."""
        array = self._array
        new = window_dims(self._dims, window_dim)
        require_new(new, [*array.dims, *array.coords], "window_dim")
        data = unfold(lazy_data(array), *self._geometry, cover=cover)
        coords = self._at_labels(array.coords.to_dataset(), cover)
        return labelled(data, [*array.dims, *new], coords, array.name, array.attrs)

    def reduce(self, op: str, ddof: float, q: float | None) -> xr.DataArray:
        """Return ``op`` of each window."""
        array = self._array
        data = reduce_windows(lazy_data(array), op, *self._geometry, ddof=ddof, q=q)
        coords = self._at_labels(array.coords.to_dataset(), cover=False)
        return labelled(data, array.dims, coords, array.name, array.attrs)

    def map(
        self,
        func: Callable[..., Any],
        core_dims: Any,
        out_dims: Any,
        cover: bool,
        options: dict[str, Any],
    ) -> xr.DataArray:
        """Return ``func`` of each window."""
        array = self._array
        core = as_core_dims(array, core_dims, self._dims)
        require_known(array, core, "array")
        outer = [dim for dim in array.dims if dim not in core]
        new = as_out_dims(array, outer, out_dims, options)
        axes = array.get_axis_num(core)
        data = map_windows(
            func, lazy_data(array), *self._geometry, core_axes=axes, cover=cover, **options
        )
        shape = data.shape[len(outer) :]
        if len(shape) != len(new):
            raise ValueError(
                f"func gives each window a result of shape {shape}, so out_dims needs "
                f"{len(shape)} names, got {out_dims!r}"
            )
        coords = coords_after(array, core, dict(zip(new, shape, strict=True)))
        coords = self._at_labels(coords, cover)
        return labelled(data, outer + new, coords, array.name, array.attrs)
