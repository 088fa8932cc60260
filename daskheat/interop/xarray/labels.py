"""From a DataArray's names to axes, and from a Dask array back to a DataArray."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from daskheat.core.adapter import Array
from daskheat.core.arguments import as_dense, require_known_chunks
from daskheat.core.kinds import as_array, in_kind, kind_met
from daskheat.core.rechunk import rechunk_exactly
from daskheat.decomposition._stacking import Stacking

# How a variable was cut in its Zarr store. xarray refuses to write it in any other chunks.
_STORED_CHUNKS = ("chunks", "preferred_chunks", "shards")
#: The CF attributes that bound the values. A netCDF reader masks what lies outside them.
RANGES = {"valid_min", "valid_max", "valid_range", "actual_range"}
# The CF attributes that are untrue of a normalized vector or a coefficient.
_OF_THE_QUANTITY = {"units", "standard_name", *RANGES}

#: A DataArray is the one variable ``None``.
Variables = Mapping[Hashable, xr.DataArray]


def lazy_data(array: xr.DataArray) -> Array:
    """Return the values as a Dask array, without reading those that are still in a file."""
    variable = array.variable.to_base_variable()
    if variable.chunks is None:
        # Dask cannot choose chunks for objects, or for no cells.
        variable = variable.chunk("auto" if variable.size and variable.dtype != object else -1)
    return as_array(variable.data)


def require_known(array: xr.DataArray, dims: Sequence[Hashable], name: str) -> None:
    """Refuse unknown chunk sizes. The advice names the Dask array, which has the remedy."""
    if array.chunks is not None:
        require_known_chunks(array.data, f"{name}.data", array.get_axis_num(dims))


def stacking_of(
    array: xr.DataArray, outer: Sequence[Hashable], joined: Sequence[Hashable], name: str
) -> Stacking:
    """Return the values over the dimensions ``outer``, and then one for all that are ``joined``."""
    data = as_dense(lazy_data(array), name)
    require_known(array, array.dims, name)
    return Stacking(data.transpose(array.get_axis_num([*outer, *joined])), len(joined))


def unitless(array: xr.DataArray) -> dict[Any, Any]:
    """Return the attributes that still hold for a vector or a coefficient made of ``array``."""
    return {key: value for key, value in array.attrs.items() if key not in _OF_THE_QUANTITY}


def data_variables(dataset: xr.Dataset, dims: Iterable[Hashable]) -> dict[Hashable, xr.DataArray]:
    """Return the variables of numbers that have any of ``dims``, and are no cell bounds."""
    labels = (
        x for variable in dataset.variables.values() for x in (variable.attrs, variable.encoding)
    )
    bounds, wanted = {x.get("bounds") for x in labels}, set(dims)
    return {
        name: array
        for name, array in dataset.data_vars.items()
        if wanted & set(array.dims) and array.dtype.kind in "biufc" and name not in bounds
    }


def numeric_variables(
    data: xr.DataArray | xr.Dataset, dims: Sequence[Hashable]
) -> dict[Hashable, xr.DataArray]:
    """Return a Dataset's `data_variables`, at least one; or a DataArray under the key ``None``."""
    if isinstance(data, xr.DataArray):
        return {None: data}
    if not (found := data_variables(data, dims)):
        raise ValueError(f"no variable holds numbers along {list(dims)}")
    return found


def gap_advice(samples: Any, features: Any = None) -> str:
    """Return what to do about NaNs that are no mask and no missing sample."""
    fill = f"fill the gaps, as with x.fillna(x.mean({samples!r}))"
    if features is None:
        return fill
    return (
        f"{fill}, or mask the features that have any with "
        f"x.where((x.notnull() | x.isnull().all({features!r})).all({samples!r}))"
    )


def as_names(value: Any) -> list[Hashable]:
    """Return one name, or a sequence of them, as a list."""
    return list(value) if isinstance(value, tuple | list) else [value]


def axis_of(array: xr.DataArray | xr.Dataset, dim: Any, name: str) -> int:
    """Return the axis of the dimension that the argument ``name`` gives."""
    if isinstance(dim, list) or not isinstance(dim, Hashable):
        raise TypeError(f"{name} must be the name of a dimension, got {dim!r}")
    if (dims := tuple(array.dims)).count(dim) != 1:
        raise ValueError(f"{name} must name one of the dimensions {dims}, got {dim!r}")
    return dims.index(dim)


def as_dims(array: xr.DataArray | xr.Dataset, value: Any, name: str) -> list[Hashable]:
    """Return one dimension of ``array``, or several different ones, as a list."""
    dims = as_names(value)
    if len({axis_of(array, dim, name) for dim in dims}) < len(dims):
        raise ValueError(f"{name} must name each dimension only once, got {value!r}")
    return dims


def require_new(dims: Sequence[Hashable], taken: Iterable[Hashable], name: str) -> None:
    """Refuse new dimensions whose names are ``taken``, or repeat."""
    used = set(taken)
    for dim in dims:
        if not isinstance(dim, Hashable):
            raise TypeError(f"{name} must give names for dimensions, got {dim!r}")
        if dim in used:
            raise ValueError(
                f"{name} {dim!r} is already the name of a dimension or coordinate; "
                f"pass another {name}, or rename that one"
            )
        used.add(dim)


def require_aligned(
    array: xr.DataArray | xr.Dataset, other: xr.DataArray | xr.Dataset, name: str
) -> None:
    """Refuse lengths or index labels that differ on the dimensions the two share."""
    try:
        xr.align(array, other, join="exact", copy=False)
    except ValueError as error:
        raise ValueError(
            f"{name} must have this array's lengths and labels on the dimensions they share; "
            f"use xarray.align or reindex_like first, or isel where it has no labels ({error})"
        ) from error


def coords_on(array: xr.DataArray | xr.Dataset, dims: Iterable[Hashable]) -> xr.Dataset:
    """Return the coordinates that depend on no other dimensions than ``dims``."""
    coords = array.coords.to_dataset()
    return coords.drop_dims(set(coords.dims) - set(dims))


def labelled(
    data: Array,
    dims: Sequence[Hashable],
    coords: xr.Dataset,
    name: Hashable,
    attrs: Mapping[Any, Any],
) -> xr.DataArray:
    """Return ``data`` as a DataArray. Lazy coordinates take its chunks, as xarray expects."""
    chunks = dict(zip(dims, data.chunks, strict=True))
    rechunked = {}
    for key, variable in coords.variables.items():
        if variable.chunks:
            own = tuple(chunks[dim] for dim in variable.dims)
            values = in_kind(rechunk_exactly(as_array(variable.data), own, "tasks"), kind_met())
            rechunked[key] = variable.copy(deep=False, data=values)
            rechunked[key].encoding = {
                entry: value
                for entry, value in variable.encoding.items()
                if entry not in _STORED_CHUNKS
            }
    coords = coords.assign_coords(rechunked)
    result = xr.DataArray(
        in_kind(data, kind_met()), dims=dims, coords=coords.coords, attrs=dict(attrs)
    )
    # Given name=None, the constructor would take the Dask array's key.
    result.name = name
    return result


def over_modes(
    data: Array, dims: Sequence[Hashable], source: xr.DataArray, *mode: Hashable
) -> xr.DataArray:
    """Return a factor of ``source`` without attributes, its dimension ``mode`` numbered from 0."""
    numbers = {dim: np.arange(data.shape[dims.index(dim)]) for dim in mode}
    coords = coords_on(source, dims).assign_coords(numbers)
    return labelled(data, dims, coords, source.name, {})


def gathered(arrays: Mapping[Any, xr.DataArray], attrs: Mapping[Any, Any]) -> xr.Dataset:
    """Return a Dataset of arrays whose coordinates have one source, and so need no comparing."""
    merged = xr.merge(
        [array.to_dataset(name=name) for name, array in arrays.items()],
        compat="override",
        join="exact",
        combine_attrs="override",
    )
    merged.attrs = dict(attrs)
    return merged
