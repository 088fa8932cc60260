"""Polynomial fits along a dimension, in the form that ``xarray.polyval`` takes."""

import math
from collections.abc import Hashable
from datetime import timedelta
from typing import Any

import numpy as np
import xarray as xr

from daskheat.core.arguments import as_flag, as_int
from daskheat.core.kinds import as_array
from daskheat.interop.xarray.labels import (
    axis_of,
    coords_on,
    data_variables,
    gathered,
    labelled,
    require_aligned,
    require_new,
    stacking_of,
)
from daskheat.linalg._matrix.operands import working_dtype
from daskheat.linalg._regress.api import as_weights
from daskheat.linalg._regress.graph import fit_columns
from daskheat.linalg._regress.kernels.fits import Model


def _positions(labels: np.ndarray, dim: Hashable) -> tuple[float, np.ndarray]:
    """Return one label as the number that xarray makes of it, and the distances of all from it.

    Times are subtracted before they are rounded, as nanoseconds since 1970 pass float64's digits.
    """
    known = labels[labels == labels]
    if not len(known):
        return 0, np.full(len(labels), np.nan)
    first, kind = known[0], labels.dtype.kind
    if kind in "mM":
        unit = np.ones((), f"m8[{np.datetime_data(labels.dtype)[0]}]")
        # xarray counts dates in nanoseconds, and durations in their own unit.
        scale = float(unit / np.timedelta64(1, "ns")) if kind == "M" else 1
        # As integers, since 64 bits hold a difference of only 292 years of nanoseconds.
        origin, distances = _positions(np.where(np.isnat(labels), first, labels).astype(int), dim)
        return origin * scale, np.where(np.isnat(labels), np.nan, distances * scale)
    if hasattr(first, "calendar"):
        epoch = first.replace(year=1970, month=1, day=1, hour=0, minute=0, second=0, microsecond=0)
        microseconds = np.array(
            [x / timedelta(microseconds=1) for x in (first - epoch, *(labels - first))]
        )
        return 1e3 * microseconds[0], 1e3 * microseconds[1:]
    if kind not in "biuf":
        raise TypeError(
            f"the labels of {dim!r} must be numbers or times without a zone, got dtype "
            f"{labels.dtype}; give it "
            f"others, or count its cells with drop_vars({dim!r})"
        )
    exact = labels.astype(object if kind in "iu" else float)
    return float(first), (exact - first.item()).astype(float)


def _design(labels: np.ndarray, dim: Hashable, deg: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the powers of positions within ±1, and what turns their coefficients into xarray's."""
    origin, distances = _positions(labels, dim)
    finite = distances[np.isfinite(distances)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0, 0)
    middle, half = (low + high) / 2, np.float64((high - low) / 2 or 1)
    shift, basis = -(origin + middle) / half, np.zeros((deg + 1, deg + 1))
    for power in range(deg + 1):
        for own in range(power + 1):
            basis[own, power] = math.comb(power, own) * shift ** (power - own) * half**-own
    return np.vander((distances - middle) / half, deg + 1), basis[::-1, ::-1]


def polyfit(
    data: xr.DataArray | xr.Dataset, dim: Hashable, deg: Any, skipna: Any, w: Any
) -> xr.Dataset:
    """Return the coefficients and their errors, of the array or of each variable along ``dim``."""
    along = data.coords[dim] if isinstance(dim, Hashable) and dim in data.coords else None
    label, dim = dim, along.dims[0] if along is not None and along.ndim == 1 else dim
    axis_of(data, dim, "dim")
    deg, skipna = as_int(deg, "deg", 0), skipna is None or as_flag(skipna, "skipna")
    require_new(["degree"], [*data.dims, *data.coords], "the result's dimension")
    design, basis = _design(data[label].values, label, deg)
    a, weights = as_array(design), None
    if w is not None:
        w = data[w] if isinstance(w, str) else w
        if isinstance(w, xr.DataArray):
            if w.dims != (dim,):
                raise ValueError(f"w must have only the dimension {dim!r}, got {w.dims}")
            require_aligned(data[dim], w, "w")
            w = w.data
        # As in NumPy and xarray, w multiplies the residuals, not their squares.
        weights = as_weights(w, a, "w").astype(float) ** 2
    arrays = data_variables(data, [dim]) if isinstance(data, xr.Dataset) else {None: data}
    if not arrays:
        raise ValueError(f"no variable holds numbers along {dim!r}")
    fitted = {}
    for name, array in arrays.items():
        others = [other for other in array.dims if other != dim]
        stacking = stacking_of(array, [dim], others, "x")
        model = Model(working_dtype(a, stacking.stacked), skipna, basis=basis)
        found = fit_columns(a, stacking.stacked, weights, model)
        coords = coords_on(array, others).assign_coords(degree=np.arange(deg + 1)[::-1])
        for role, values in zip(("coefficients", "stderr"), found, strict=False):
            key = f"polyfit_{role}" if name is None else f"{name}_polyfit_{role}"
            fitted[key] = labelled(stacking.unstack(values), ["degree", *others], coords, key, {})
    return gathered(fitted, data.attrs if isinstance(data, xr.Dataset) else {})
