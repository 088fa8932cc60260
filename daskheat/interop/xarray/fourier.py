"""Fourier transforms by dimension name, with their frequencies."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import xarray as xr

import daskheat.fft
from daskheat.core.kinds import keeps_kind
from daskheat.interop.xarray.labels import (
    coords_on,
    labelled,
    lazy_data,
    require_known,
    require_new,
    unitless,
)
from daskheat.interop.xarray.variables import among, with_all
from daskheat.interop.xarray.windows import for_each, windowed_dims

_PREFIX = "freq_"
# Labels with a few decimals leave an even grid's steps this unequal.
_UNEVEN = 1e-3


def _spacing(array: xr.DataArray, dim: Hashable) -> tuple[float, dict[str, str]]:
    """Return the step of a coordinate, in days for dates, and the units of its frequencies."""
    if dim not in array.coords or array.sizes[dim] < 2:
        return 1, {}
    places, units = array[dim].values, array[dim].attrs.get("units")
    try:
        steps = np.diff(places if places.dtype.kind in "mMO" else places.astype(float))
        if steps.dtype.kind in "mO":
            steps, units = steps.astype("m8[ns]") / np.timedelta64(1, "D"), "day"
    except (TypeError, ValueError):
        steps = np.zeros(1)
    rounding = 2 * np.spacing(abs(places).max()) if places.dtype.kind == "f" else 0
    if not (step := steps.mean()) or not np.ptp(steps) <= _UNEVEN * abs(step) + rounding:
        raise ValueError(
            f"the coordinate {dim!r} is not evenly spaced, so it has no frequencies; interpolate, "
            f"or count cycles per cell with drop_vars({dim!r})"
        )
    return step, {"units": f"1/{units}"} if units else {}


def _transform(array: xr.DataArray, name: str, dim: Any, n: Any, norm: str | None) -> xr.DataArray:
    dims, is_inverse = windowed_dims(array, dim), name.startswith("i")
    require_known(array, array.dims, "array")
    lengths = None if n is None else for_each(dims, n, "n")
    function = getattr(daskheat.fft, f"{name}n")
    data = function(lazy_data(array), lengths, array.get_axis_num(dims), norm)
    new = {d: str(d).removeprefix(_PREFIX) if is_inverse else f"{_PREFIX}{d}" for d in dims}
    coords = coords_on(array, [d for d in array.dims if d not in dims])
    require_new(list(new.values()), [*(set(array.dims) - set(dims)), *coords.coords], "dim")
    for number, own in enumerate([] if is_inverse else dims):
        step, attrs = _spacing(array, own)
        length = lengths[number] if lengths and lengths[number] > 0 else array.sizes[own]
        frequencies = np.fft.rfftfreq if name == "rfft" and own == dims[-1] else np.fft.fftfreq
        coords = coords.assign_coords({new[own]: (new[own], frequencies(length, step), attrs)})
    return labelled(data, [new.get(d, d) for d in array.dims], coords, array.name, unitless(array))


def transform_method(name: str) -> Callable[..., Any]:
    """Return the function for a DataArray or a Dataset that has this ``name`` in `daskheat.fft`."""

    def transform(data: Any, /, dim: Any, n: Any = None, norm: str | None = None) -> Any:
        if isinstance(data, xr.DataArray):
            return _transform(data, name, dim, n, norm)
        dims = windowed_dims(data, dim)
        found = {k: _transform(x, name, dim, n, norm) for k, x in with_all(data, dims).items()}
        return among(data, found, dims)

    labels = (
        "A dimension loses the prefix ``freq_``, and its coordinate."
        if name.startswith("i")
        else "``time`` becomes ``freq_time``, in cycles per unit of its evenly spaced coordinate:\n"
        "per day for dates, and per cell if there is none."
    )
    transform.__name__ = transform.__qualname__ = name
    summary = f"Return `daskheat.fft.{name}n` along one or more dimensions, with the lengths ``n``."
    transform.__doc__ = f"{summary}\n\n{labels}"
    return keeps_kind(transform)
