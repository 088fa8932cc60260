"""``heat.rolling``: xarray's own interface, on daskheat's kernels."""

import math
from collections.abc import Mapping
from typing import Any

import xarray as xr

from daskheat.core.arguments import as_int
from daskheat.core.kinds import keeps_kind
from daskheat.interop.xarray.blending import bare_weights
from daskheat.interop.xarray.labels import (
    as_dims,
    data_variables,
    labelled,
    lazy_data,
    require_known,
)
from daskheat.windows.rolling.api import rolling as rolling_by_axis


class Rolling:
    """The windows of ``heat.rolling``. Each method is lazy, skips NaN, and keeps the chunks.

    Each takes ``keep_attrs``, as in xarray. Integers, booleans and counts become float64.
    """

    def __init__(self, data: Any, sizes: Mapping[Any, Any], min_periods: Any, center: Any) -> None:
        as_dims(data, list(sizes), "dim")
        self._data = data
        self._sizes = {dim: as_int(n, f"the size of {dim!r}", 1) for dim, n in sizes.items()}
        self._center = center if isinstance(center, Mapping) else dict.fromkeys(sizes, center)
        self._least = None if min_periods is None else as_int(min_periods, "min_periods", 1)
        if self._least and self._least > (cells := math.prod(self._sizes.values())):
            raise ValueError(
                f"min_periods must be at most the window's {cells} cells, got {min_periods}"
            )

    def __repr__(self) -> str:
        each = (
            f"{d}->{n}{'(center)' if self._center.get(d) else ''}" for d, n in self._sizes.items()
        )
        return f"Rolling [{','.join(each)}]"

    def _of_array(self, array: xr.DataArray, op: str, keeps: bool, options: Any) -> xr.DataArray:
        dims = [dim for dim in self._sizes if dim in array.dims]
        require_known(array, dims, "array")
        sizes, center = [self._sizes[d] for d in dims], [bool(self._center.get(d)) for d in dims]
        if (weights := options.get("weights")) is not None:
            if not isinstance(weights, Mapping | str) and len(dims) < len(self._sizes):
                raise ValueError(
                    f"{array.name!r} has only the dimensions {dims} of the window; give weights "
                    "as a dict by dimension"
                )
            if isinstance(weights, Mapping):
                weights = {d: x for d, x in weights.items() if d in dims or d not in self._sizes}
            options = {**options, "weights": bare_weights(weights, dims, dims)}
        # A Dataset's variable may lack a dimension, and so never have enough values.
        least = self._least and min(self._least, math.prod(sizes))
        axes = array.get_axis_num(dims)
        data = rolling_by_axis(
            lazy_data(array), op, axes, sizes, center=center, min_periods=least, **options
        )
        data = data if least == self._least else data * math.nan
        coords = array.coords.to_dataset()
        return labelled(data, array.dims, coords, array.name, array.attrs if keeps else {})

    @keeps_kind
    def _reduce(self, op: str, keep_attrs: bool | None, skipna: Any = None, **options: Any) -> Any:
        if unknown := set(options) - {"weights", "ddof", "q"}:
            raise TypeError(f"{op} of heat.rolling takes no argument {unknown.pop()!r}")
        if skipna not in (None, True):
            raise ValueError(
                "heat.rolling always skips NaN; without min_periods, any NaN gives NaN"
            )
        data = self._data
        keeps = bool(xr.get_options()["keep_attrs"] if keep_attrs is None else keep_attrs)
        if isinstance(data, xr.DataArray):
            return self._of_array(data, op, keeps, options)
        rolled = data_variables(data, self._sizes)
        others = [k for k, x in data.items() if k not in rolled and set(x.dims) & set(self._sizes)]
        found = data.drop_vars(others).assign(
            {k: self._of_array(x, op, keeps, options).variable for k, x in rolled.items()}
        )
        if not keeps:
            found.attrs = {}
            for name in found.data_vars:
                found[name].attrs = {}
        return found

    def sum(self, keep_attrs: bool | None = None, **options: Any) -> Any:
        """Return each window's sum. ``weights`` may be a DataArray, or a dict by dimension."""
        return self._reduce("sum", keep_attrs, **options)

    def mean(self, keep_attrs: bool | None = None, **options: Any) -> Any:
        """Return each window's mean. ``weights`` may be a DataArray, or a dict by dimension."""
        return self._reduce("mean", keep_attrs, **options)

    def var(self, keep_attrs: bool | None = None, **options: Any) -> Any:
        """Return each window's variance, over the count less ``ddof``."""
        return self._reduce("var", keep_attrs, **options)

    def std(self, keep_attrs: bool | None = None, **options: Any) -> Any:
        """Return the square root of `var`."""
        return self._reduce("std", keep_attrs, **options)

    def min(self, keep_attrs: bool | None = None, **options: Any) -> Any:
        """Return each window's least value."""
        return self._reduce("min", keep_attrs, **options)

    def max(self, keep_attrs: bool | None = None, **options: Any) -> Any:
        """Return each window's greatest value."""
        return self._reduce("max", keep_attrs, **options)

    def median(self, keep_attrs: bool | None = None, **options: Any) -> Any:
        """Return each window's median."""
        return self._reduce("median", keep_attrs, **options)

    def quantile(self, q: float, keep_attrs: bool | None = None, **options: Any) -> Any:
        """Return each window's quantile ``q``, one number, interpolated linearly."""
        return self._reduce("quantile", keep_attrs, q=q, **options)

    def count(self, keep_attrs: bool | None = None) -> Any:
        """Return how many values each window has, or NaN if they are fewer than ``min_periods``."""
        return self._reduce("count", keep_attrs)


def rolling(
    data: xr.DataArray | xr.Dataset,
    /,
    dim: Mapping[Any, int] | None = None,
    min_periods: int | None = None,
    center: bool | Mapping[Any, bool] = False,
    **sizes: int,
) -> Rolling:
    """Return rolling windows, with the arguments and results of xarray's ``rolling``.

    Chunks may be shorter than the window, and the window longer than its dimension.

    See Also
    --------
    daskheat.rolling

    Examples
    --------
    >>> import daskheat.xarray, xarray as xr
    >>> x = xr.DataArray([1, 9, 2, 3], dims="time").chunk(1)
    >>> x.heat.rolling(time=3, center=True, min_periods=2).median().values
    array([5. , 2. , 3. , 2.5])
    """
    if bool(dim) == bool(sizes) or not isinstance(dim or {}, Mapping):
        raise ValueError(
            "give the windows' sizes either as a dict or as keywords, as in rolling(time=31)"
        )
    return Rolling(data, dim or sizes, min_periods, center)
