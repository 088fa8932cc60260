"""Applying a function of one DataArray to a DataArray, or to each variable of a Dataset."""

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

import xarray as xr

from daskheat.interop.xarray.labels import (
    RANGES,
    Variables,
    data_variables,
    gathered,
    labelled,
    numeric_variables,
)


def keeps_attrs(keep_attrs: bool | None) -> bool:
    """Return the argument, or else xarray's option, which keeps them by default."""
    return bool(xr.get_options()["keep_attrs"] if keep_attrs is None else keep_attrs)


def require_numbers(array: xr.DataArray, purpose: str, kinds: str = "biufc") -> None:
    """Refuse values of another kind of dtype."""
    if array.dtype.kind not in kinds:
        wanted = "numbers" if "c" in kinds else "real numbers"
        raise TypeError(
            f"{purpose} needs {wanted}, got dtype {array.dtype}; convert it with astype"
        )


def in_place_of(array: xr.DataArray, values: Any) -> xr.DataArray:
    """Return a Dask array of the same shape with the labels of ``array``."""
    return labelled(values, array.dims, array.coords.to_dataset(), array.name, array.attrs)


def without_attrs(data: Any) -> Any:
    """Return a copy without its own attributes, and without those of its data variables."""
    data = data.copy(deep=False)
    for x in [data, *(data[name] for name in getattr(data, "data_vars", ()))]:
        x.attrs = {}
    return data


def each_variable(
    data: xr.DataArray | xr.Dataset,
    dims: Collection[Hashable],
    func: Callable[[xr.DataArray], xr.DataArray],
    keep_attrs: bool | None = True,
) -> Any:
    """Apply a ``func`` that keeps the coordinates to the `data_variables` along ``dims``.

    A Dataset's other variables are dropped if they have any of those dimensions, and else kept.
    """
    if isinstance(data, xr.DataArray):
        found: Any = func(data)
    else:
        chosen = data_variables(data, dims)
        others = [k for k, x in data.items() if k not in chosen and set(x.dims) & set(dims)]
        found = data.drop_vars(others).assign({k: func(x).variable for k, x in chosen.items()})
    return found if keeps_attrs(keep_attrs) else without_attrs(found)


def departures(
    data: xr.DataArray | xr.Dataset, dim: Hashable, func: Callable[[xr.DataArray], Any]
) -> Any:
    """Replace each of the `data_variables` along ``dim`` by the Dask array that ``func`` gives.

    That is the data less something, so a range of valid values no longer holds. Other variables
    are kept, cell bounds too.
    """

    def of_array(array: xr.DataArray) -> xr.DataArray:
        found = in_place_of(array, func(array))
        found.attrs = {key: x for key, x in array.attrs.items() if key not in RANGES}
        return found

    if isinstance(data, xr.DataArray):
        return of_array(data)
    return data.assign({k: of_array(x).variable for k, x in data_variables(data, [dim]).items()})


def among(data: xr.Dataset, new: Variables, changed: Sequence[Hashable] = ()) -> xr.Dataset:
    """Return the ``new`` variables among those that have none of the ``changed`` dimensions."""
    rest = data.drop_dims(changed).drop_vars(new, errors="ignore")
    merged = gathered({**new, **rest.data_vars}, data.attrs)
    merged = merged.assign_coords({k: v for k, v in rest.coords.items() if k not in merged.coords})
    order = [name for name in data.data_vars if name in merged]
    return merged[[*order, *merged.coords]]


def with_all(data: xr.Dataset, dims: Sequence[Hashable]) -> Variables:
    """Return the variables that have ``dims``, and refuse any that has only some of them."""
    chosen = numeric_variables(data, dims)
    if partly := [name for name, x in chosen.items() if not set(dims) <= set(x.dims)]:
        raise ValueError(
            f"the variables {partly} have only some of the dimensions {list(dims)}; broadcast "
            "them, or leave them out with drop_vars"
        )
    return chosen
