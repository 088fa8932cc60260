"""The windows themselves, for ``construct`` and ``reduce`` of ``heat.rolling``."""

import math
from collections.abc import Callable, Hashable, Mapping
from operator import eq
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from daskheat.backends.chunks import Chunk, namespace
from daskheat.core.adapter import Array, map_blocks, meta_like
from daskheat.core.arguments import as_dense
from daskheat.interop.xarray.labels import labelled, lazy_data, require_known
from daskheat.interop.xarray.variables import in_place_of
from daskheat.windows.arguments import bind
from daskheat.windows.graph import regroup
from daskheat.windows.halo.boundaries import as_sides
from daskheat.windows.halo.padding import extended, with_constant_for_none
from daskheat.windows.mapping import map_windows
from daskheat.windows.plan.chunks import resized
from daskheat.windows.rolling.api import reduce_windows
from daskheat.windows.unfold import unfold


class Placement(NamedTuple):
    """The windows along those of the rolling dimensions that one array has."""

    dims: list[Hashable]
    sizes: list[Any]
    centres: list[bool]
    #: By axis.
    boundary: Any


def _missing(dtype: np.dtype) -> np.ndarray:
    """Return what xarray takes for a missing value, in a dtype that also holds ``dtype``."""
    return xr.Variable("x", np.empty(0, dtype)).pad(x=(0, 1)).values.reshape(())


def _padded(array: xr.DataArray, place: Placement, fill_value: Any) -> Array:
    """Return the values with enough cells around them for a whole window at each."""
    require_known(array, array.dims, "array")
    data, depths = as_dense(lazy_data(array), "array"), [(0, 0)] * array.ndim
    if fill_value is None:
        data = data.astype((fill_value := _missing(data.dtype)).dtype)
    for dim, size, is_centred in zip(*place[:3], strict=True):
        before = size // 2 if is_centred else size - 1
        depths[array.get_axis_num(dim)] = before, size - 1 - before
    sides = with_constant_for_none(as_sides(place.boundary, array.ndim), np.asarray(fill_value))
    padded = extended(data, tuple(depths), sides)
    # A window goes with the chunk in which it starts, so the results get the array's own chunks.
    return regroup(padded, tuple(map(resized, data.chunks, padded.shape)))


def construct(
    array: xr.DataArray,
    place: Placement,
    window_dims: Mapping[Hashable, Hashable],
    strides: Mapping[Hashable, int],
    fill_value: Any,
) -> xr.DataArray:
    """Return the window at every ``strides``-th cell."""
    axes, steps = array.get_axis_num(place.dims), [strides[dim] for dim in place.dims]
    data = unfold(_padded(array, place, fill_value), axes, place.sizes, steps)
    cells = {dim: slice(None, None, strides[dim]) for dim in place.dims}
    coords = array.coords.to_dataset().isel(cells, missing_dims="ignore")
    dims = [*array.dims, *(window_dims[dim] for dim in place.dims)]
    return labelled(data, dims, coords, array.name, array.attrs)


def _of_batch(batch: Chunk, reducer: Callable[..., Chunk]) -> Chunk:
    axes = tuple(range(1, batch.ndim))
    found = reducer(batch, axis=axes if axes[1:] else 1)
    if np.shape(found) != batch.shape[:1]:
        raise ValueError(
            f"func must give one value for each window, but for {len(batch)} windows of shape "
            f"{batch.shape[1:]} it gave shape {np.shape(found)}; reduce along its argument axis, "
            "or use heat.map_windows for larger results"
        )
    return found


def _unless_few(values: Chunk, counts: Chunk, least: int, missing: np.ndarray) -> Chunk:
    return namespace(values).where(counts >= least, values.astype(missing.dtype), missing[()])


def reduce(
    array: xr.DataArray,
    place: Placement,
    least: int | None,
    func: Callable[..., Any],
    options: Mapping[str, Any],
) -> xr.DataArray:
    """Return ``func(windows, axis=...)``, or a missing value where there are under ``least``."""
    padded, axes = _padded(array, place, None), array.get_axis_num(place.dims)
    chunks, sizes = lazy_data(array).chunks, place.sizes
    values = map_windows(_of_batch, padded, axes, sizes, reducer=bind(func, options))
    is_present = map_blocks(eq, padded, padded, meta=meta_like(padded, bool))
    counts, missing = reduce_windows(is_present, "sum", axes, sizes), _missing(values.dtype)
    operands = regroup(values, chunks), regroup(counts, chunks), least or math.prod(sizes), missing
    found = map_blocks(_unless_few, *operands, chunks=chunks, meta=meta_like(values, missing.dtype))
    return in_place_of(array, found)
