"""``DataArray.heat``."""

from collections.abc import Hashable

import xarray as xr

from daskheat.core.kinds import keeps_kind
from daskheat.interop.accessor import as_method
from daskheat.interop.xarray import (
    blending,
    filters,
    fourier,
    linalg,
    rolling,
    stencils,
    windows,
)
from daskheat.interop.xarray.anomalies import anomalies
from daskheat.interop.xarray.eof.api import eof
from daskheat.interop.xarray.eof.mca import mca
from daskheat.interop.xarray.labels import axis_of, labelled, lazy_data, require_known
from daskheat.interop.xarray.regression.api import detrend, regress, trend
from daskheat.interop.xarray.regression.polyfit import polyfit
from daskheat.tiles.resplit import resplit as resplit_by_axis


@keeps_kind
def resplit(
    array: xr.DataArray,
    dim: Hashable | None,
    parts: int | None = None,
    *,
    method: str | None = None,
) -> xr.DataArray:
    """Return the array in ``parts`` balanced chunks along ``dim``, and one along the others.

    Lazy coordinates get the same chunks. ``dim=None`` gives a single chunk.

    See Also
    --------
    daskheat.resplit : Describes ``parts`` and ``method``.

    Examples
    --------
    >>> import daskheat.xarray, numpy as np, xarray as xr
    >>> xr.DataArray(np.ones((4, 5)), dims=("y", "x")).heat.resplit("x", 2).chunks
    ((4,), (3, 2))
    """
    axis = None if dim is None else axis_of(array, dim, "dim")
    require_known(array, array.dims, "array")
    data = resplit_by_axis(lazy_data(array), axis, parts, method=method)
    return labelled(data, array.dims, array.coords.to_dataset(), array.name, array.attrs)


class DataArrayHeat:
    """daskheat's functions by dimension name, as ``DataArray.heat``.

    Every result is backed by Dask, whatever backs the input, and no call computes anything.

    A result keeps the name and every coordinate whose dimensions it still has; lazy coordinates
    stay lazy, in the result's chunks. It keeps the attributes too, except that ``Q``, ``U``, ``Vh``
    and coefficients lose ``units``, ``standard_name`` and ranges such as ``valid_range``. It drops
    the ``encoding``, which describes the input's storage.
    """

    def __init__(self, array: xr.DataArray) -> None:
        self._data = array

    anomalies = as_method(anomalies)
    blend_windows = as_method(blending.blend_windows)
    convolve = as_method(filters.convolve)
    detrend = as_method(detrend)
    eof = as_method(eof)
    fft = as_method(fourier.transform_method("fft"))
    fold = as_method(blending.fold)
    ifft = as_method(fourier.transform_method("ifft"))
    irfft = as_method(fourier.transform_method("irfft"))
    lstsq = as_method(linalg.lstsq)
    map_windows = as_method(windows.map_windows)
    mca = as_method(mca)
    polyfit = as_method(polyfit)
    qr = as_method(linalg.qr)
    reduce_windows = as_method(windows.reduce_windows)
    regress = as_method(regress)
    resplit = as_method(resplit)
    rfft = as_method(fourier.transform_method("rfft"))
    rolling = as_method(rolling.rolling)
    rolling_exp = as_method(filters.rolling_exp)
    stencil = as_method(stencils.stencil)
    svd = as_method(linalg.svd)
    trend = as_method(trend)
    unfold = as_method(windows.unfold)
