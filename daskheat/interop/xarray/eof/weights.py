"""The weights of an EOF analysis, for each variable."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from daskheat.core.arguments import as_choice
from daskheat.interop.xarray.labels import coords_on, require_aligned

_NAMES = {"lat", "latitude", "lats", "nav_lat", "xlat"}
_UNITS = {"degrees_north", "degree_north", "degrees_n", "degree_n", "degreesn", "degreen"}


def _coslat(array: xr.DataArray, features: Sequence[Hashable]) -> xr.DataArray:
    coords = coords_on(array, features).coords
    found = [
        coord
        for name, coord in coords.items()
        if coord.attrs.get("standard_name") == "latitude"
        or str(coord.attrs.get("units")).lower() in _UNITS
        or str(name).lower() in _NAMES
    ]
    if len(found) != 1:
        raise ValueError(
            f"weights='coslat' needs one latitude among the coordinates {list(coords)} of "
            f"{array.name or 'x'!r}, found {len(found)}; pass the weights, as in "
            "np.sqrt(np.cos(np.deg2rad(x.y))), or for a Dataset a dict of them by variable"
        )
    latitude = found[0].astype(float)
    if "rad" in str(latitude.attrs.get("units")) or (
        latitude.chunks is None and (abs(latitude) > 90.001).any()
    ):
        raise ValueError(f"weights='coslat' needs {latitude.name!r} in degrees, from -90 to 90")
    return np.cos(np.deg2rad(latitude)).clip(min=0) ** 0.5


def weights_of(
    weights: Any, name: Hashable, array: xr.DataArray, features: Sequence[Hashable]
) -> xr.DataArray:
    """Return the weights of the variable ``name``, over exactly its ``features``."""
    if isinstance(weights, Mapping):
        if name not in weights:
            raise ValueError(f"weights has no entry for {name!r}, only for {list(weights)}")
        weights = weights[name]
    if isinstance(weights, str):
        as_choice(weights, "weights, if it is a name,", ["coslat"])
        weights = _coslat(array, features)
    if weights is None or isinstance(weights, int | float | np.number):
        weights = xr.DataArray(1.0 if weights is None else weights)
    if not isinstance(weights, xr.DataArray) or weights.dtype.kind not in "biuf":
        raise TypeError(
            "weights must be 'coslat', a DataArray of real numbers, or for a Dataset one such "
            f"entry for each variable; got {type(weights).__name__}"
        )
    if not set(weights.dims) <= set(features):
        raise ValueError(
            f"weights must vary only along the features' dimensions {list(features)}, "
            f"got {list(weights.dims)}"
        )
    require_aligned(array, weights, "weights")
    return xr.DataArray(weights.variable.set_dims({dim: array.sizes[dim] for dim in features}))
