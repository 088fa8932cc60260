"""Polynomial fits along a dimension, in the form that ``xarray.polyval`` takes."""

import math
import sys
import traceback
import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from daskheat.backends.chunks import Chunk, namespace
from daskheat.core.adapter import Array, block_of, map_blocks, meta_like, reduce_axes
from daskheat.core.arguments import as_choice, as_flag, as_int, in_host_memory
from daskheat.core.graph import Graph, budget_of
from daskheat.core.kinds import as_array, keeps_kind
from daskheat.core.rechunk import in_one_chunk, rechunk_exactly
from daskheat.core.tasks import after
from daskheat.indexing.cuts import nearly_even
from daskheat.interop.devices import to_cpu
from daskheat.interop.xarray.labels import (
    axis_of,
    coords_on,
    gathered,
    labelled,
    lazy_data,
    numeric_variables,
    require_aligned,
    require_new,
    stacking_of,
)
from daskheat.interop.xarray.regression.positions import positions
from daskheat.linalg._matrix.operands import working_dtype
from daskheat.linalg._regress.api import as_weights, fit_columns
from daskheat.linalg._regress.kernels import Model


def _warn(message: str, category: type[Warning]) -> None:
    """Warn at the line that called daskheat, however deep in the package this is."""
    frames = enumerate(traceback.walk_stack(sys._getframe()), 1)
    outside = (i for i, (x, _) in frames if not x.f_globals["__name__"].startswith("daskheat."))
    warnings.warn(message, category, stacklevel=next(outside))


def _warn_if_few(count: int, what: str, deg: int) -> None:
    if count <= deg:
        _warn(
            f"a polynomial of degree {deg} needs {deg + 1} {what}, but there are {count}, so all "
            "coefficients are NaN; lower deg",
            np.exceptions.RankWarning,
        )


def _scaled(
    labels: np.ndarray, dim: Hashable, deg: int, for_polyval: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return positions within ±1, and what turns the coefficients of their powers into xarray's."""
    origin, distances = positions(labels, dim)
    finite = distances[np.isfinite(distances)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0, 0)
    _warn_if_few(len(np.unique(finite)), f"different labels of {dim!r}", deg)
    if for_polyval and labels.dtype.kind == "M" and max(-(origin + low), origin + high) >= 2.0**63:
        _warn(
            f"{dim!r} has dates outside 1678 to 2262. The fit is right, but xarray.polyval "
            "overflows on such datetime64 values; give it cftime dates, as after "
            f"convert_calendar('proleptic_gregorian', {dim!r}, use_cftime=True)",
            UserWarning,
        )
    middle, half = (low + high) / 2, np.float64((high - low) / 2 or 1)
    shift, basis = -(origin + middle) / half, np.zeros((deg + 1, deg + 1))
    for power in range(deg + 1):
        for own in range(power + 1):
            basis[own, power] = math.comb(power, own) * shift ** (power - own) * half**-own
    return (distances - middle) / half, basis[::-1, ::-1]


def polynomial_design(
    labels: xr.DataArray, deg: int, *, for_polyval: bool = True
) -> tuple[Array, Array]:
    """Return the powers of the `_scaled` positions, and its basis in one chunk."""
    m, n = len(labels), deg + 1
    if in_host_memory(labels):
        places, basis = map(as_array, _scaled(labels.values, labels.name, deg, for_polyval))
    else:
        # A dtype that is no number or time is refused now.
        if labels.dtype != object:
            positions(np.zeros(1, labels.dtype), labels.name)
        whole = rechunk_exactly(lazy_data(labels), ((m,),), "tasks")
        graph = Graph([whole], "polyfit", labels.name, deg)
        task = graph.add(
            "polyfit-scale", (0,), _scaled, block_of(whole, 0), labels.name, deg, for_polyval
        )
        parts = {"polyfit-positions": ((m,), float), "polyfit-basis": ((n, n), float)}
        places, basis = graph.parts(task, parts, whole)
    rows = nearly_even(m, budget_of(places.dtype).cells // n) or (0,)
    places = rechunk_exactly(places, (rows,), "tasks")
    powers = map_blocks(
        np.vander, places, n, new_axis=1, chunks=(rows, (n,)), meta=meta_like(basis)
    )
    return powers, rechunk_exactly(basis, ((n,), (n,)), "tasks")


def _warn_if_few_weights(used: Chunk, deg: int) -> Chunk:
    _warn_if_few(int(used.sum()), "weights that are not 0", deg)
    return used


def _squared_weights(w: Any, a: Array, deg: int) -> Array:
    """Return a column of weights for the squared residuals, after the checks of ``w``."""
    # As in NumPy and xarray, w multiplies the residuals, not their squares.
    weights = as_weights(w, a, "w").astype(float) ** 2
    if in_host_memory(w):
        _warn_if_few_weights(np.asarray(w) > 0, deg)
        return weights
    count = reduce_axes(np.sum, weights > 0, None, np.int64)
    checked = count.map_blocks(_warn_if_few_weights, deg, meta=meta_like(count))
    return map_blocks(after, checked, weights, chunks=weights.chunks, meta=meta_like(weights))


@np.errstate(all="ignore")
def _variances(rss: Chunk, dof: Chunk) -> Chunk:
    return namespace(dof).where(dof > 0, rss / dof, np.nan)


@np.errstate(all="ignore")
def _spectrum(
    labels: np.ndarray, dim: Hashable, weights: np.ndarray | None, deg: int
) -> tuple[Any, ...]:
    """Return the rank and singular values of xarray's design, whose columns have unit length."""
    origin, distances = positions(labels, dim)
    is_known, places = np.isfinite(distances), origin + distances
    design = np.vander(places / (abs(places[is_known]).max(initial=0) or 1), deg + 1)
    design = (design if weights is None else design * weights**0.5)[is_known]
    values = np.linalg.svd(np.nan_to_num(design / np.linalg.norm(design, axis=0)), compute_uv=False)
    rank = (values > values.max(initial=0) * max(design.shape) * np.finfo(float).eps).sum()
    return np.asarray(rank), np.r_[np.full(deg + 1 - len(values), np.nan), values]


def _design_spectrum(labels: xr.DataArray, weights: Array | None, deg: int) -> list[Array]:
    whole = in_one_chunk(lazy_data(labels))
    scales = None if weights is None else in_one_chunk(to_cpu(weights))
    graph = Graph([x for x in (whole, scales) if x is not None], "polyfit-spectrum", deg)
    operands = block_of(whole, 0), labels.name, None if scales is None else block_of(scales, 0, 0)
    task = graph.add("polyfit-spectrum", (0,), _spectrum, *operands, deg)
    return graph.parts(
        task, {"polyfit-rank": ((), np.int64), "polyfit-values": ((deg + 1,), float)}, whole
    )


@keeps_kind
def polyfit(
    data: xr.DataArray | xr.Dataset,
    dim: Hashable,
    deg: int,
    *,
    skipna: bool | None = True,
    w: Any = None,
    full: bool = False,
    cov: bool | str = False,
) -> xr.Dataset:
    """Fit a polynomial along ``dim`` in each cell, in one pass, however ``dim`` is chunked.

    Parameters
    ----------
    dim : name
        A dimension, or a coordinate along one. Its labels may be numbers, datetimes or cftime
        dates. As in xarray, dates count in nanoseconds since 1970.
    deg : int
        The degree.
    skipna : bool
        Leave each cell's NaNs out of its fit. A cell with too few values gets NaN.
    w : array_like or name of a coordinate, optional
        One weight along ``dim`` for each residual, not for its square: the inverse of its
        standard deviation.
    full : bool
        Add ``polyfit_residuals``, and the rank and singular values of the scaled design.
    cov : bool or "unscaled"
        Add ``polyfit_covariance``, and if it is scaled ``polyfit_residuals``. Unlike xarray's,
        it allows for each cell's gaps.

    Returns
    -------
    xarray.Dataset
        ``polyfit_coefficients``, which ``xarray.polyval`` takes, and ``polyfit_stderr``, in
        double precision over ``degree`` and the other dimensions, in their chunks. For a
        Dataset each name starts with its variable's.

    See Also
    --------
    trend : Tests a slope. The errors here are too small for a series with memory.
    daskheat.linalg.regress : Any other design.

    Notes
    -----
    The fit is made on labels scaled to ±1, so dates cost no digits. The coefficients of a high
    degree, once converted to count from 1970, may still cancel in ``xarray.polyval``. That function
    also overflows on ``datetime64`` dates outside 1678 to 2262, so those give a warning here;
    evaluate such a fit on cftime dates.

    Where a cell has fewer values than coefficients, xarray gives a minimum-norm fit and this gives
    NaN. If the whole record is too short, there is a ``RankWarning``.

    Examples
    --------
    >>> import daskheat.xarray, numpy as np, xarray as xr
    >>> x = xr.DataArray([1, np.nan, 5, 7], coords={"t": [0, 1, 2, 3]})
    >>> x.heat.polyfit("t", 1).polyfit_coefficients.values.round(12)
    array([2., 1.])
    """
    along = data.coords[dim] if isinstance(dim, Hashable) and dim in data.coords else None
    label, dim = dim, along.dims[0] if along is not None and along.ndim == 1 else dim
    axis_of(data, dim, "dim")
    deg, skipna = as_int(deg, "deg", 0), skipna is None or as_flag(skipna, "skipna")
    cov = as_choice(cov, "cov", ["unscaled"]) if isinstance(cov, str) else as_flag(cov, "cov")
    new = ["degree", *(("cov_i", "cov_j") if cov else ())]
    require_new(new, [*data.dims, *data.coords], "the result's dimension")
    (a, basis), weights = polynomial_design(data[label], deg), None
    if w is not None:
        w = data[w] if isinstance(w, str) else w
        if isinstance(w, xr.DataArray):
            if w.dims != (dim,):
                raise ValueError(f"w must have only the dimension {dim!r}, got {w.dims}")
            require_aligned(data[dim], w, "w")
            w = w.data
        weights = _squared_weights(w, a, deg)
    arrays = numeric_variables(data, [dim])
    degrees, fitted = {"degree": np.arange(deg + 1)[::-1]}, {}
    if as_flag(full, "full"):
        rank, values = _design_spectrum(data[label], weights, deg)
        fitted[f"{label}_matrix_rank"] = labelled(rank, [], xr.Dataset(), None, {})
        fitted[f"{label}_singular_values"] = labelled(
            values, ["degree"], xr.Dataset(coords=degrees), None, {}
        )
    for name, array in arrays.items():
        others = [other for other in array.dims if other != dim]
        stacking = stacking_of(array, [dim], others, "x")
        model = Model(working_dtype(a, stacking.stacked), skipna, covariance=bool(cov))
        coef, stderr, rss, dof, *unscaled = fit_columns(a, stacking.stacked, weights, model, basis)
        found = {"coefficients": (coef, ["degree"]), "stderr": (stderr, ["degree"])}
        if full or cov is True:
            found["residuals"] = rss, []
        if cov:
            scale = (
                1 if cov == "unscaled" else map_blocks(_variances, rss, dof, meta=meta_like(dof))
            )
            found["covariance"] = unscaled[0] * scale, ["cov_i", "cov_j"]
        for role, (values, dims) in found.items():
            key = f"polyfit_{role}" if name is None else f"{name}_polyfit_{role}"
            coords = coords_on(array, others).assign_coords(degrees if "degree" in dims else {})
            fitted[key] = labelled(stacking.unstack(values), [*dims, *others], coords, key, {})
    return gathered(fitted, data.attrs if isinstance(data, xr.Dataset) else {})
