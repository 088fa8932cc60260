"""``heat.anomalies``."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from daskheat.core.adapter import Array
from daskheat.core.arguments import as_dense
from daskheat.core.kinds import keeps_kind
from daskheat.decomposition._anomalies import less_group_means
from daskheat.interop.xarray.labels import axis_of, lazy_data, require_aligned, require_known
from daskheat.interop.xarray.variables import departures, require_numbers
from daskheat.windows.weights import as_host_array


def _labels(data: xr.DataArray | xr.Dataset, dim: Hashable, by: Any) -> np.ndarray:
    if isinstance(by, str):
        own = data.coords if isinstance(data, xr.DataArray) else data
        dates = getattr(data[dim], "dt", None)
        found = data[by] if by in own else getattr(dates, by.removeprefix(f"{dim}."), None)
        if not isinstance(found, xr.DataArray):
            raise ValueError(
                f"by must be a component of the dates in {dim!r}, such as 'month', or the name of "
                f"a coordinate, or labels; got {by!r}, and {dim!r} has dtype {data[dim].dtype}"
            )
        by = found
    if isinstance(by, xr.DataArray):
        if by.dims != (dim,):
            raise ValueError(f"by must have only the dimension {dim!r}, got {by.dims}")
        require_aligned(data[dim], by, "by")
        by = by.data
    if (labels := as_host_array(by, "by")).shape != (data.sizes[dim],):
        raise ValueError(
            f"by must have a label for each of the {data.sizes[dim]} cells along {dim!r}, got "
            f"shape {labels.shape}"
        )
    return labels


def _in_base(labels: xr.DataArray, base: Any) -> np.ndarray:
    if base is None:
        return np.ones(len(labels), bool)
    if not isinstance(base, slice):
        raise TypeError(
            f"base must be a slice of labels, as in slice('1991', '2020'), got {base!r}"
        )
    if (
        not (index := labels.to_index()).is_monotonic_increasing
        and not index.is_monotonic_decreasing
    ):
        raise ValueError(f"a base needs sorted labels along {labels.name!r}; use sortby first")
    try:
        places = labels.copy(data=np.arange(len(labels))).sel({labels.name: base}).values
    except TypeError as error:
        raise TypeError(
            f"base={base!r} does not suit the labels of {labels.name!r}; for dates give strings, "
            "as in slice('1991', '2020')"
        ) from error
    if not len(places):
        raise ValueError(f"base={base!r} holds none of the labels of {labels.name!r}")
    return np.isin(np.arange(len(labels)), places)


@keeps_kind
def anomalies(
    data: xr.DataArray | xr.Dataset, /, dim: Hashable, by: Any = "month", *, base: Any = None
) -> Any:
    """Return the data less the mean of its group, lazily, with its own chunks and attributes.

    Means skip NaN, cell by cell, and are summed in double precision. Integers become float64.
    Only ``valid_range`` and its like are dropped from the attributes, as they no longer hold.

    Parameters
    ----------
    dim : name
        The dimension along which the groups lie.
    by : str or array_like
        A component of its dates, such as ``"month"``, ``"dayofyear"`` or ``"season"``; the name of
        a coordinate; or a label for each cell along it. A missing label gives NaN.
    base : slice, optional
        The labels of ``dim`` over which the means are taken, such as ``slice("1991", "2020")``.
        A group without a value there gives NaN.

    Examples
    --------
    >>> import daskheat.xarray, xarray as xr
    >>> xr.DataArray([1, 10, 3, 30], dims="t").heat.anomalies("t", list("abab")).values
    array([ -1., -10.,   1.,  10.])
    """
    axis_of(data, dim, "dim")
    codes, in_base = pd.factorize(_labels(data, dim, by))[0], _in_base(data[dim], base)

    def of_array(array: xr.DataArray) -> Array:
        require_known(array, array.dims, "array")
        require_numbers(array, "anomalies")
        values = as_dense(lazy_data(array), "array")
        return less_group_means(values, axis_of(array, dim, "dim"), codes, in_base)

    return departures(data, dim, of_array)
