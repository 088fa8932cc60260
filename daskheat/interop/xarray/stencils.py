"""Stencils by dimension name."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from daskheat.core.adapter import Array
from daskheat.core.kinds import keeps_kind
from daskheat.interop.xarray.labels import (
    axis_of,
    labelled,
    lazy_data,
    require_aligned,
    require_known,
    require_new,
)
from daskheat.windows.halo.boundaries import Profile
from daskheat.windows.stencil.api import stencil as stencil_by_axis


def require_step_dim(data: xr.DataArray | xr.Dataset, step_dim: Hashable) -> None:
    """Refuse a name that is taken, unless by the label of one snapshot."""
    coords = (k for k, x in data.coords.items() if x.ndim or x.dtype.kind not in "iu")
    variables = data.data_vars if isinstance(data, xr.Dataset) else ()
    require_new([step_dim], [*data.dims, *coords, *variables], "step_dim")


def by_axis(array: xr.DataArray, value: Any, name: str, dim: Hashable = None) -> Any:
    """Replace dimension names by axes, in the keys of dicts and in profiles."""
    if isinstance(value, Mapping):
        return {
            axis_of(array, key, f"a key of {name}"): by_axis(array, entry, name, key)
            for key, entry in value.items()
        }
    if isinstance(value, tuple | list):
        entries = [by_axis(array, entry, name, dim) for entry in value]
        return entries if isinstance(value, list) else tuple(entries)
    if isinstance(value, Profile) and isinstance(value.values, xr.DataArray):
        if dim in value.values.dims:
            raise ValueError(
                f"a Profile in {name} for {dim!r} must lie over the other dimensions, but has "
                f"{value.values.dims}; select one cell along {dim!r}"
            )
        # Values in memory stay there, to be checked at the call as those of a bare array are.
        lazy = value.values.chunks is not None
        return Profile(field_data(array, value.values, f"a Profile in {name}", lazy))
    return value


def boundary_by_axis(data: xr.DataArray | xr.Dataset, array: xr.DataArray, boundary: Any) -> Any:
    """Return `by_axis` of a boundary for ``array``, which may lack dimensions of the ``data``."""
    if isinstance(boundary, Mapping):
        absent = set(data.dims) - set(array.dims)
        boundary = {dim: rule for dim, rule in boundary.items() if dim not in absent}
    return by_axis(array, boundary, "boundary")


def field_data(array: xr.DataArray, field: Any, name: str, lazy: bool = True) -> Any:
    """Return a field with the axes of ``array``, one long where it lacks the dimension."""
    if not isinstance(field, xr.DataArray):
        return field
    if not set(field.dims) <= set(array.dims):
        raise ValueError(
            f"{name} has dimensions {field.dims}, which must all be among {array.dims}; "
            "select or rename the others"
        )
    require_known(field, field.dims, name)
    require_aligned(array, field, name)
    order = field.get_axis_num([dim for dim in array.dims if dim in field.dims])
    index = tuple(slice(None) if dim in field.dims else None for dim in array.dims)
    return (lazy_data(field) if lazy else field.data).transpose(order)[index]


@keeps_kind
def stencil(
    arrays: xr.DataArray | tuple[xr.DataArray, ...],
    /,
    func: Callable[..., Any],
    depth: Any,
    boundary: Any,
    *,
    fields: Sequence[Any] = (),
    field_boundary: Any = None,
    every: int | None = None,
    step_dim: Hashable = "step",
    **kwargs: Any,
) -> Any:
    """Apply ``func`` ``steps`` times. The result keeps the chunks and all coordinates.

    Parameters
    ----------
    func : callable
        Takes and returns bare padded blocks, with axes in the order of this array's ``dims``.
    depth, boundary, field_boundary
        One value, or a dict by dimension name. A `daskheat.Profile` may hold a DataArray
        over the other dimensions, which is matched as a field is.
    fields : tuple of xarray.DataArray, optional
        Transposed and broadcast by name. Their labels must equal this array's. Scalars and
        bare arrays broadcast by position.
    every : int, optional
        Keep the state after every so many steps, along a new first dimension.
    step_dim : name, optional
        That dimension. Its labels are the steps taken, ``first_step`` included. They replace
        an integer scalar coordinate of that name, as a snapshot of an earlier run has.
    **kwargs
        ``steps``, ``first_step``, ``steps_per_exchange`` and ``check``; the rest goes to ``func``.

    See Also
    --------
    daskheat.stencil : Describes all the arguments.

    Examples
    --------
    >>> import daskheat.xarray, numpy as np, xarray as xr
    >>> ring = xr.DataArray([1, 2, 3], dims="lon")
    >>> ring.heat.stencil(lambda u: np.roll(u, 1), {"lon": 1}, {"lon": "periodic"}).values
    array([3, 1, 2])
    >>> run = ring.heat.stencil(np.roll, 1, "periodic", steps=4, every=2, shift=1)
    >>> run.sel(step=2).values
    array([2, 3, 1])
    """
    # A Dataset passes the variables that step together as a tuple.
    first, *_ = each = arrays if isinstance(arrays, tuple) else (arrays,)
    for array in each:
        require_known(array, array.dims, "array")
        if set(array.dims) != set(first.dims):
            raise ValueError(
                f"variables that step together need the same dimensions, but {first.name!r} has "
                f"{first.dims} and {array.name!r} has {array.dims}; pass a fixed one in fields"
            )
        if every is not None:
            require_step_dim(array, step_dim)
    if isinstance(fields, tuple | list):
        fields = [field_data(first, field, f"fields[{i}]") for i, field in enumerate(fields)]
    data = tuple(lazy_data(x).transpose(x.get_axis_num(first.dims)) for x in each)
    stepped = stencil_by_axis(
        func,
        data if isinstance(arrays, tuple) else data[0],
        by_axis(first, depth, "depth"),
        by_axis(first, boundary, "boundary"),
        fields=fields,
        field_boundary=by_axis(first, field_boundary, "field_boundary"),
        every=every,
        **kwargs,
    )

    def relabelled(values: Array, like: xr.DataArray) -> xr.DataArray:
        lead, coords = [], like.coords.to_dataset()
        if every is not None:
            taken = int(every) * np.arange(1, len(values) + 1) + int(kwargs.get("first_step", 0))
            lead, coords = [step_dim], coords.assign_coords({step_dim: taken})
        dims = [*lead, *like.dims]
        order = [[*lead, *first.dims].index(dim) for dim in dims]
        return labelled(values.transpose(order), dims, coords, like.name, like.attrs)

    if isinstance(arrays, tuple):
        return tuple(map(relabelled, stepped, each))
    return relabelled(stepped, first)
