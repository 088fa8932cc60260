"""``heat.regress``, ``heat.trend`` and ``heat.detrend``."""

from collections.abc import Hashable
from typing import Any

import xarray as xr

from daskheat.core.adapter import Array
from daskheat.core.arguments import as_choice, as_flag, as_int, require_same_device
from daskheat.core.kinds import keeps_kind
from daskheat.core.workers import is_on_gpu
from daskheat.decomposition._anomalies import less_fit
from daskheat.interop.xarray.labels import (
    axis_of,
    coords_on,
    labelled,
    lazy_data,
    numeric_variables,
    require_aligned,
    require_new,
    stacking_of,
)
from daskheat.interop.xarray.regression.designs import Line, Terms, links_of
from daskheat.interop.xarray.regression.polyfit import polynomial_design
from daskheat.interop.xarray.regression.result import Fitted, Regression
from daskheat.interop.xarray.variables import departures, require_numbers
from daskheat.linalg._matrix.operands import working_dtype
from daskheat.linalg._regress.api import as_weights, checked_weights, fit_columns, infer_columns
from daskheat.linalg._regress.kernels import Model


def _weights_for(array: xr.DataArray, dim: Hashable, weights: Any, a: Array) -> Array | None:
    """Return a column of weights, or a matrix with one for each cell."""
    if not isinstance(weights, xr.DataArray):
        if weights is None or getattr(weights, "shape", None) != array.shape or array.ndim == 1:
            return None if weights is None else as_weights(weights, a)
        weights = xr.DataArray(weights, dims=array.dims)
    if dim not in weights.dims or not set(weights.dims) <= set(array.dims):
        raise ValueError(
            f"weights must have the dimension {dim!r}, and no others than the data's {array.dims}; "
            f"got {weights.dims}"
        )
    require_aligned(array, weights, "weights")
    if weights.ndim == 1:
        return as_weights(weights.data, a)
    cells = xr.DataArray(checked_weights(weights.data, is_gap_allowed=True), dims=weights.dims)
    cells = xr.DataArray(cells.variable.set_dims(dict(array.sizes)))
    if array.chunks:
        cells = cells.chunk(dict(zip(array.dims, array.chunks, strict=True)))
    return stacking_of(cells, [dim], [d for d in array.dims if d != dim], "weights").stacked


def _regression(data: Any, on: Any, maker: Terms | Line, weights: Any, errors: Any) -> Regression:
    dim, design = maker.dim, maker(on)
    require_aligned(data[dim], on, "on")
    require_new(["term"], [*data.dims, *data.coords], "the result's dimension")
    links = (
        links_of(data[dim])
        if as_choice(errors, "errors", ("ar1", "independent")) == "ar1"
        else None
    )
    members: list[dict[Hashable, xr.DataArray]] = [{} for _ in range(5)]
    for name, array in numeric_variables(data, [dim]).items():
        require_numbers(array, "a regression", "biuf")
        others = [other for other in array.dims if other != dim]
        stacking, a = stacking_of(array, [dim], others, "x"), design.matrix
        if is_on_gpu(a):
            require_same_device(x=stacking.stacked, on=a)
        scales, has_intercept = (
            _weights_for(array, dim, weights, a),
            getattr(maker, "has_intercept", True),
        )
        found = infer_columns(a, stacking.stacked, scales, has_intercept, links)
        for member, values in zip(members, found, strict=True):
            dims = ["term"][: values.ndim - 1] + others
            member[name] = labelled(
                stacking.unstack(values), dims, coords_on(array, others), None, {}
            )
    coef, stderr, pvalue, r2, count = members
    fitted = Fitted(data, on, maker, design.terms, design.units)
    return Regression(coef, stderr, pvalue, r2, count, fitted)


@keeps_kind
def regress(
    data: xr.DataArray | xr.Dataset,
    /,
    on: Any,
    dim: Hashable,
    *,
    intercept: bool = True,
    weights: Any = None,
    errors: str = "ar1",
) -> Regression:
    """Regress each cell on some series, lazily and in one pass, however ``dim`` is chunked.

    Each cell's gaps are left out of its own fit, and those of ``on`` out of all. A cell with too
    few values, or for which the terms are collinear, gets NaN.

    Parameters
    ----------
    on : xarray.DataArray or xarray.Dataset
        A series along ``dim``, with the data's labels; several along a dimension ``term``; or a
        variable for each.
    dim : name
    intercept : bool
        Add a constant term, called ``"intercept"``.
    weights : array_like, optional
        The inverse variances, up to a factor: along ``dim``, or with more of the data's dimensions.
        A value of weight 0 is left out, and in the latter form so is one of weight NaN.
    errors : {"ar1", "independent"}
        With ``"ar1"``, each term's n values count as ``n (1 - ρσ) / (1 + ρσ)``, and at most as n,
        in its error and its degrees of freedom. ρ is the term's lag-one autocorrelation, and σ
        that of the residuals. Only neighbours count for those: two values with no gap between
        them, and with labels at most 1.5 times the median step apart. Where the part of a term that
        the other terms do not explain has a larger ρ, that one counts.

    Returns
    -------
    daskheat.xarray.Regression

    See Also
    --------
    trend, daskheat.linalg.regress

    Notes
    -----
    On red noise with a lag-one correlation of 0.8, the test with ``errors="independent"`` calls
    half of all trends significant at the 5% level, and that with ``"ar1"`` calls 5.5%. The
    correction counts the values as if they formed one run, so with many gaps the errors are too
    large: 1.4 times if half of such noise is missing, and 1.9 times for three months a year.

    With ``"ar1"``, labels that repeat or are not sorted raise `ValueError`, and ``stderr`` and
    ``pvalue`` are NaN if no two values are neighbours or no degree of freedom is left. A constant
    cell has NaN for ``pvalue`` and ``r2``. If ``on`` has other labels than the data, use
    `xarray.align` first.

    Examples
    --------
    >>> import daskheat.xarray, xarray as xr
    >>> index = xr.DataArray([0, 2, 1, 3], dims="time", name="nino")
    >>> (1 + 2 * index).heat.regress(index, "time").coef.sel(term="nino").values.round(12)
    np.float64(2.0)
    """
    axis_of(data, dim, "dim")
    return _regression(data, on, Terms(dim, as_flag(intercept, "intercept")), weights, errors)


@keeps_kind
def trend(
    data: xr.DataArray | xr.Dataset,
    /,
    dim: Hashable,
    *,
    per: str | None = None,
    errors: str = "ar1",
) -> Regression:
    """Fit a straight line along ``dim`` in each cell, as `regress` does, and test its slope.

    Parameters
    ----------
    dim : name
        Its labels may be numbers, datetimes or cftime dates.
    per : {"year", "decade", "day"}, optional
        The slope's unit for dates, by default the mean year of their calendar. For numbers, leave
        it out.
    errors : {"ar1", "independent"}
        As for `regress`.

    Returns
    -------
    daskheat.xarray.Regression
        Of the slope alone, without the dimension ``term``.

    Examples
    --------
    >>> import daskheat.xarray, xarray as xr
    >>> x = xr.DataArray([1, 2, 3], {"time": xr.date_range("2020", periods=3, freq="2D")})
    >>> x.heat.trend("time", per="day").coef.values.round(12)
    np.float64(0.5)
    """
    axis_of(data, dim, "dim")
    return _regression(data, data[dim], Line.of(data[dim], per), None, errors)


@keeps_kind
def detrend(data: xr.DataArray | xr.Dataset, /, dim: Hashable, deg: int = 1) -> Any:
    """Return the data less its `polyfit`, lazily, in its own chunks and with its attributes.

    The constant goes too. A cell with fewer values than coefficients becomes NaN, and one that is
    fitted exactly becomes exactly 0. The attributes are as for `anomalies`.

    Examples
    --------
    >>> import daskheat.xarray, xarray as xr
    >>> xr.DataArray([1, 5, 3], dims="time").heat.detrend("time").values.round(12)
    array([-1.,  2., -1.])
    """
    axis_of(data, dim, "dim")
    a, _ = polynomial_design(data[dim], as_int(deg, "deg", 0), for_polyval=False)

    def of_array(array: xr.DataArray) -> Array:
        require_numbers(array, "detrend")
        stacking = stacking_of(array, [dim], [other for other in array.dims if other != dim], "x")
        model = Model(working_dtype(a, stacking.stacked), skipna=True)
        coef = stacking.unstack(fit_columns(a, stacking.stacked, None, model)[0])
        return less_fit(lazy_data(array), axis_of(array, dim, "dim"), a, coef)

    return departures(data, dim, of_array)
