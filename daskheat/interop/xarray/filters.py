"""``heat.rolling_exp`` and ``heat.convolve``."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import xarray as xr

from daskheat.core.arguments import as_choice, as_real
from daskheat.core.kinds import keeps_kind
from daskheat.interop.xarray.labels import as_dims, lazy_data, require_known
from daskheat.interop.xarray.stencils import boundary_by_axis
from daskheat.interop.xarray.variables import each_variable, in_place_of, with_all
from daskheat.interop.xarray.windows import windowed_dims
from daskheat.windows.convolution.api import convolve as convolve_by_axis
from daskheat.windows.rolling.exponential import rolling_exp as rolling_exp_by_axis

#: For each type of window, the range of its size, a test for that, and its alpha.
_WINDOWS: dict[str, tuple[str, Callable[[float], bool], Callable[[float], float]]] = {
    "span": ("at least 1", lambda x: x >= 1, lambda x: 2 / (x + 1)),
    "com": ("at least 0", lambda x: x >= 0, lambda x: 1 / (x + 1)),
    "halflife": ("above 0", lambda x: x > 0, lambda x: -math.expm1(-math.log(2) / x)),
    "alpha": ("above 0 and at most 1", lambda x: 0 < x <= 1, float),
}


class RollingExp:
    """The windows of ``heat.rolling_exp``. Each method is lazy, skips NaN, and keeps the chunks."""

    def __init__(self, data: Any, dim: Any, alpha: float, min_weight: float) -> None:
        self._data, self._dim, self._alpha, self._min_weight = data, dim, alpha, min_weight

    def __repr__(self) -> str:
        return f"RollingExp [{self._dim}, alpha={self._alpha:g}]"

    @keeps_kind
    def _reduce(self, op: str, keep_attrs: bool | None) -> Any:
        def of_array(array: xr.DataArray) -> xr.DataArray:
            require_known(array, [self._dim], "array")
            arguments = lazy_data(array), op, array.get_axis_num(self._dim), self._alpha
            return in_place_of(array, rolling_exp_by_axis(*arguments, min_weight=self._min_weight))

        return each_variable(self._data, [self._dim], of_array, keep_attrs)

    def mean(self, keep_attrs: bool | None = None) -> Any:
        """Return the weighted mean."""
        return self._reduce("mean", keep_attrs)

    def sum(self, keep_attrs: bool | None = None) -> Any:
        """Return the weighted sum, in which the newest value has the weight 1."""
        return self._reduce("sum", keep_attrs)

    def var(self, keep_attrs: bool | None = True) -> Any:
        """Return the weighted variance, corrected for its bias."""
        return self._reduce("var", keep_attrs)

    def std(self, keep_attrs: bool | None = True) -> Any:
        """Return the square root of `var`."""
        return self._reduce("std", keep_attrs)


def rolling_exp(
    data: xr.DataArray | xr.Dataset,
    /,
    window: Mapping[Any, float] | None = None,
    window_type: str = "span",
    min_weight: float = 0.0,
    **windows: float,
) -> RollingExp:
    """Return exponential windows, with the arguments and results of xarray's ``rolling_exp``.

    The dimension may have any chunks. ``window_type`` is "span", "com", "halflife" or "alpha".

    See Also
    --------
    daskheat.rolling_exp : Describes ``min_weight``.

    Examples
    --------
    >>> import daskheat.xarray, xarray as xr
    >>> xr.DataArray([3, 6], dims="time").chunk(1).heat.rolling_exp(time=3).mean().values
    array([3., 5.])
    """
    given: Any = window or windows
    if (window and windows) or not isinstance(given, Mapping) or len(given) != 1:
        raise ValueError("give one dimension's window, as in rolling_exp(time=10)")
    [dim] = as_dims(data, list(given), "window")
    allowed, is_allowed, alpha = _WINDOWS[as_choice(window_type, "window_type", _WINDOWS)]
    if not is_allowed(size := as_real(given[dim], window_type)):
        raise ValueError(f"a {window_type} must be {allowed}, got {given[dim]!r}")
    return RollingExp(data, dim, alpha(size), min_weight)


@keeps_kind
def convolve(
    data: xr.DataArray | xr.Dataset,
    /,
    kernel: Any,
    dim: Any,
    *,
    boundary: Any = 0,
    method: str = "auto",
) -> Any:
    """Convolve along one dimension or several, keeping the shape, the chunks and the coordinates.

    Parameters
    ----------
    kernel : array_like or tuple of 1-D arrays
        With one axis for each of ``dim``, in that order. A DataArray that has just those
        dimensions is matched by name.
    dim : name or sequence of names
    boundary : str, number, Profile or dict by name
        What lies beyond the array.
    method : {"auto", "direct", "fft"}

    See Also
    --------
    daskheat.convolve

    Examples
    --------
    >>> import daskheat.xarray, xarray as xr
    >>> x = xr.DataArray([1, 2, 4], dims="lon")
    >>> x.heat.convolve([1, 1, 1], "lon", boundary="periodic").values
    array([7, 7, 7])
    """
    dims = windowed_dims(data, dim)
    if isinstance(data, xr.Dataset):
        with_all(data, dims)
    if isinstance(kernel, xr.DataArray):
        kernel = (kernel.transpose(*dims) if set(kernel.dims) == set(dims) else kernel).data

    def of_array(array: xr.DataArray) -> xr.DataArray:
        require_known(array, array.dims, "array")
        axes, sides = array.get_axis_num(dims), boundary_by_axis(data, array, boundary)
        found = convolve_by_axis(lazy_data(array), kernel, axes=axes, boundary=sides, method=method)
        return in_place_of(array, found)

    return each_variable(data, dims, of_array)
