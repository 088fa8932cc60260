"""``heat.rolling``: xarray's own interface, on daskheat's kernels."""

import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import xarray as xr

from daskheat.core.arguments import as_int
from daskheat.core.kinds import keeps_kind
from daskheat.interop.xarray import rolling_windows
from daskheat.interop.xarray.blending import bare_weights
from daskheat.interop.xarray.labels import as_dims, lazy_data, require_known, require_new, unitless
from daskheat.interop.xarray.rolling_windows import Placement
from daskheat.interop.xarray.stencils import boundary_by_axis, field_data
from daskheat.interop.xarray.variables import (
    among,
    each_variable,
    in_place_of,
    keeps_attrs,
    without_attrs,
)
from daskheat.interop.xarray.windows import for_each
from daskheat.windows.rolling.api import rolling as rolling_by_axis
from daskheat.windows.rolling.spans import is_span


def _index_for(data: Any, sizes: Mapping[Any, Any]) -> Any:
    """Return the coordinate that a span is measured on; ``None`` for windows of so many cells."""
    if not any(map(is_span, sizes.values())):
        return None
    dim, *others = sizes
    if others:
        raise ValueError(f"a span takes one dimension, got {dict(sizes)}; roll along each in turn")
    if dim not in data.coords:
        raise TypeError(
            f"the size of {dim!r} must be an integer, got {sizes[dim]!r}; a span needs an index, "
            f"so give {dim!r} a coordinate"
        )
    return data[dim].data


class Rolling:
    """The windows of ``heat.rolling``. Each method is lazy.

    Each takes ``keep_attrs``, as in xarray. The statistics skip NaN and keep the chunks. Integers,
    booleans and counts become float64.
    """

    def __init__(
        self, data: Any, sizes: Mapping[Any, Any], min_periods: Any, center: Any, boundary: Any
    ) -> None:
        as_dims(data, list(sizes), "dim")
        self._data, self._boundary, self._sizes = data, boundary, dict(sizes)
        self._index = _index_for(data, sizes)
        self._center = center if isinstance(center, Mapping) else dict.fromkeys(sizes, center)
        self._least = None if min_periods is None else as_int(min_periods, "min_periods", 1)
        if self._index is None:
            self._sizes = {dim: as_int(n, f"the size of {dim!r}", 1) for dim, n in sizes.items()}
            if self._least and self._least > (cells := math.prod(self._sizes.values())):
                raise ValueError(
                    f"min_periods must be at most the window's {cells} cells, got {min_periods}"
                )

    def __repr__(self) -> str:
        each = (
            f"{d}->{n}{'(center)' if self._center.get(d) else ''}" for d, n in self._sizes.items()
        )
        return f"Rolling [{','.join(each)}]"

    def _placement(self, array: xr.DataArray) -> Placement:
        dims = [dim for dim in self._sizes if dim in array.dims]
        require_known(array, dims, "array")
        sizes, centres = [self._sizes[d] for d in dims], [bool(self._center.get(d)) for d in dims]
        return Placement(dims, sizes, centres, boundary_by_axis(self._data, array, self._boundary))

    def _of_array(self, array: xr.DataArray, op: str, **options: Any) -> xr.DataArray:
        dims, sizes, center, boundary = self._placement(array)
        if (weights := options.get("weights")) is not None:
            if not isinstance(weights, Mapping | str) and len(dims) < len(self._sizes):
                raise ValueError(
                    f"{array.name!r} has only the dimensions {dims} of the window; give weights "
                    "as a dict by dimension"
                )
            if isinstance(weights, Mapping):
                weights = {d: x for d, x in weights.items() if d in dims or d not in self._sizes}
            options["weights"] = bare_weights(weights, dims, dims)
        least, size = self._least, sizes[0]
        if self._index is None:
            # A Dataset's variable may lack a dimension, and so never have enough values.
            least, size = least and min(least, math.prod(sizes)), sizes
        options.update(center=center, min_periods=least, boundary=boundary, index=self._index)
        data = rolling_by_axis(lazy_data(array), op, array.get_axis_num(dims), size, **options)
        return in_place_of(array, data if least == self._least else data * math.nan)

    @keeps_kind
    def _reduce(self, op: str, keep_attrs: bool | None, skipna: Any = None, **options: Any) -> Any:
        if unknown := set(options) - {"weights", "ddof", "q"}:
            raise TypeError(f"{op} of heat.rolling takes no argument {unknown.pop()!r}")
        if skipna not in (None, True):
            raise ValueError(
                "heat.rolling always skips NaN; without min_periods, any NaN gives NaN"
            )
        return self._each(lambda array: self._of_array(array, op, **options), keep_attrs)

    def _each(self, func: Callable[[xr.DataArray], xr.DataArray], keep_attrs: bool | None) -> Any:
        return each_variable(self._data, self._sizes, func, keep_attrs)

    @keeps_kind
    def _with_other(self, op: str, other: Any, ddof: float, keep_attrs: bool | None) -> Any:
        if not isinstance(other, xr.DataArray | type(self._data)):
            raise TypeError(f"other must be a DataArray, or for a Dataset also one, got {other!r}")

        def of_array(array: xr.DataArray) -> xr.DataArray:
            if isinstance(other, xr.Dataset) and array.name not in other:
                raise ValueError(f"other has no variable {array.name!r}; select those of both")
            own = other[array.name] if isinstance(other, xr.Dataset) else other
            found = self._of_array(array, op, other=field_data(array, own, "other"), ddof=ddof)
            return found.drop_attrs(deep=False).assign_attrs(unitless(array))

        return self._each(of_array, keep_attrs)

    def cov(self, other: Any, keep_attrs: bool | None = None, *, ddof: float = 0) -> Any:
        """Return each window's covariance with ``other``, over the count less ``ddof``.

        ``other`` has some or all of the dimensions, with the same labels. Only the cells where both
        have a value count.
        """
        return self._with_other("cov", other, ddof, keep_attrs)

    def corr(self, other: Any, keep_attrs: bool | None = None) -> Any:
        """Return each window's correlation with ``other``, which is as for `cov`."""
        return self._with_other("corr", other, 0, keep_attrs)

    def _require_cells(self, method: str) -> None:
        if self._index is not None:
            raise ValueError(
                f"{method} needs windows of one length, but those of a span vary; resample, and "
                "give a number of cells"
            )

    @keeps_kind
    def reduce(
        self, func: Callable[..., Any], keep_attrs: bool | None = None, **kwargs: Any
    ) -> Any:
        """Return ``func(windows, axis=..., **kwargs)``, as xarray's ``reduce`` does.

        ``func`` gets a small batch of windows at a time, with NaN beyond the array's ends. A window
        with fewer values than ``min_periods`` gives NaN.
        """
        self._require_cells("reduce")
        kwargs.pop("sliding_window_view_kwargs", None)

        def of_array(array: xr.DataArray) -> xr.DataArray:
            return rolling_windows.reduce(array, self._placement(array), self._least, func, kwargs)

        return self._each(of_array, keep_attrs)

    @keeps_kind
    def construct(
        self,
        window_dim: Any = None,
        *,
        stride: Any = 1,
        fill_value: Any = None,
        keep_attrs: bool | None = None,
        sliding_window_view_kwargs: Any = None,
        **window_dims: Hashable,
    ) -> Any:
        """Return the windows along new last dimensions, as xarray's ``construct`` does.

        They are chunked as by `daskheat.unfold`, so ``sliding_window_view_kwargs`` is not needed.
        ``fill_value`` lies beyond the array's ends, and is by default a missing value.
        """
        self._require_cells("construct")
        data, dims = self._data, list(self._sizes)
        if window_dim is None and not window_dims:
            raise ValueError("construct needs a window_dim, as in construct('window')")
        given = for_each(dims, window_dims if window_dim is None else window_dim, "window_dim")
        require_new(given, [*data.dims, *data.coords], "window_dim")
        names = dict(zip(dims, given, strict=True))
        steps = (as_int(x, "stride", 1) for x in for_each(dims, stride, "stride", 1))
        strides = dict(zip(dims, steps, strict=True))

        def of_array(array: xr.DataArray) -> xr.DataArray:
            place = self._placement(array)
            return rolling_windows.construct(array, place, names, strides, fill_value)

        if isinstance(data, xr.DataArray):
            found: Any = of_array(data)
        else:
            chosen = {k: of_array(x) for k, x in data.items() if set(dims) & set(x.dims)}
            coords = data.coords.to_dataset().isel(
                {d: slice(None, None, strides[d]) for d in dims}, missing_dims="ignore"
            )
            found = among(data, chosen, dims)
            found = found.assign_coords(
                {k: x for k, x in coords.coords.items() if k not in found.coords}
            )
        return found if keeps_attrs(keep_attrs) else without_attrs(found)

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
    dim: Mapping[Any, Any] | None = None,
    min_periods: int | None = None,
    center: bool | Mapping[Any, bool] = False,
    *,
    boundary: Any = "none",
    **sizes: Any,
) -> Rolling:
    """Return rolling windows, with the arguments and results of xarray's ``rolling``.

    Chunks may be shorter than the window, and the window longer than its dimension. A size that is
    no integer, such as ``time="90D"`` or ``depth=2.5``, is a span of that dimension's coordinate.
    ``boundary`` says what lies beyond the ends, as in ``{"lon": "periodic"}``.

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
    return Rolling(data, dim or sizes, min_periods, center, boundary)
