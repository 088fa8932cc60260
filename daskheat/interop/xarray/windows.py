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
from daskheat.windows.mapping.api import map_windows
from daskheat.windows.plan.geometry import Windows
from daskheat.windows.rolling.api import reduce_windows
from daskheat.windows.unfold.api import unfold


def require_known(array: xr.DataArray, dims: Sequence[Hashable], name: str) -> None:
    """Refuse unknown chunk sizes. The advice names the Dask array, which has the remedy."""
    if array.chunks is not None:
        require_known_chunks(array.data, f"{name}.data", array.get_axis_num(dims))


def by_dim(dims: Sequence[Hashable], value: Any, name: str) -> Mapping[Hashable, Any]:
    """Return the entries for the windowed ``dims``, from one, a sequence or a dict."""
    if isinstance(value, Mapping):
        if not set(value) <= set(dims) or (name == "size" and len(value) < len(dims)):
            raise ValueError(f"{name} must have the keys in dim, {dims}, got {value!r}")
        return value
    if not isinstance(value, tuple | list):
        return dict.fromkeys(dims, value)
    if len(value) != len(dims):
        raise ValueError(f"{name} needs one entry for each of {dims}, got {value!r}")
    return dict(zip(dims, value, strict=True))


class NamedWindows:
    """The checked window arguments of a call, and the labels that its result gets."""

    def __init__(self, array: xr.DataArray, dim: Any, size: Any, step: Any, label: Any) -> None:
        self._array = array
        self._dims = as_dims(array, dim, "dim")
        if not self._dims:
            raise ValueError(f"dim must name at least one of {array.dims}, got {dim!r}")
        require_known(array, self._dims, "array")
        self._sizes = [as_int(n, "size", 1) for n in self._each(size, "size", None)]
        self._steps = [as_int(n, "step", 1) for n in self._each(step, "step", 1)]
        self._labels = [
            as_choice(entry, "label", ("start", "center", "end"))
            for entry in self._each(label, "label", "start")
        ]
        for name, width in zip(self._dims, self._sizes, strict=True):
            if width > array.sizes[name]:
                raise ValueError(
                    f"size {width} is more than the length {array.sizes[name]} of dimension "
                    f"{name!r}; use a smaller size or pad the array"
                )
        self._geometry = array.get_axis_num(self._dims), self._sizes, self._steps

    def _each(self, value: Any, name: str, default: Any) -> list[Any]:
        entries = by_dim(self._dims, value, name)
        return [entries.get(dim, default) for dim in self._dims]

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
        given = zip(self._dims, self._each(window_dim, "window_dim", None), strict=True)
        new = [f"{dim}_window" if name is None else name for dim, name in given]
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
        core = as_dims(array, core_dims, "core_dims")
        require_known(array, core, "array")
        if set(core) & set(self._dims):
            raise ValueError(
                f"core_dims must name no dimension that has windows, got {core_dims!r} with "
                f"windows along {self._dims}"
            )
        if isinstance(out_dims, Mapping):
            if options.get("out_shape") is not None:
                raise ValueError(f"out_dims={out_dims!r} gives the lengths; leave out_shape out")
            options["out_shape"], out_dims = tuple(out_dims.values()), list(out_dims)
        outer, new = [dim for dim in array.dims if dim not in core], as_names(out_dims)
        require_new(new, [*outer, *coords_on(array, outer).coords], "out_dims")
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
        back = [d for d, n in zip(new, shape, strict=True) if d in core and n == array.sizes[d]]
        coords = coords_on(array, outer + back)
        coords = coords.drop_vars([d for d in new if d not in back], errors="ignore")
        coords = self._at_labels(coords, cover)
        return labelled(data, outer + new, coords, array.name, array.attrs)
