"""The weights of an EOF analysis, for each variable."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from daskheat.backends.chunks import Chunk, namespace
from daskheat.core.adapter import broadcast_to, meta_like
from daskheat.core.arguments import as_choice, in_host_memory
from daskheat.core.graph import budget_of
from daskheat.core.rechunk import rechunk_exactly
from daskheat.interop.xarray.labels import coords_on, labelled, lazy_data, require_aligned
from daskheat.linalg._matrix.plan import cut_to_fit

_NAMES = {"lat", "latitude", "lats", "nav_lat", "xlat"}
_ROTATED_NAMES = {"rlat", "grid_latitude"}
_UNITS = {"degrees_north", "degree_north", "degrees_n", "degree_n", "degreesn", "degreen"}


def _evidence(coord: xr.DataArray) -> int:
    """Rank a coordinate as a latitude: 0 is none, and a standard name outranks all else."""
    standard, units = coord.attrs.get("standard_name"), str(coord.attrs.get("units")).lower()
    name = str(coord.name).lower()
    # The areas of a rotated-pole grid's cells follow its own latitude, and not the true one.
    # Data that was moved to another grid keeps it as a coordinate of two dimensions.
    if standard == "grid_latitude" or name in _ROTATED_NAMES:
        return 3 if coord.ndim < 2 else 0
    return 2 if standard == "latitude" else int(units in _UNITS or name in _NAMES)


def _root_cosine(latitude: Chunk, message: str) -> Chunk:
    xp, degrees = namespace(latitude), latitude.astype(float)
    if (abs(degrees) > 90.001).any():
        raise ValueError(message)
    return xp.maximum(xp.cos(degrees * (np.pi / 180)), 0) ** 0.5


def _coslat(array: xr.DataArray, features: Sequence[Hashable]) -> xr.DataArray:
    coords = coords_on(array, features).coords
    found = [coord for coord in coords.values() if _evidence(coord)]
    # A single latitude, such as that of a site, would give all cells of a grid the same weight.
    found = [coord for coord in found if coord.ndim] or found
    found = [coord for coord in found if _evidence(coord) == max(map(_evidence, found))]
    if len(found) != 1:
        raise ValueError(
            f"weights='coslat' needs one latitude among the coordinates {list(coords)} of "
            f"{array.name or 'x'!r}, found {len(found)}; pass the weights, as in "
            "np.sqrt(np.cos(np.deg2rad(x.y))), or for a Dataset a dict of them by variable"
        )
    (latitude,) = found
    message = f"weights='coslat' needs {latitude.name!r} in degrees, from -90 to 90"
    if "rad" in str(latitude.attrs.get("units")):
        raise ValueError(message)
    if in_host_memory(latitude):
        return xr.DataArray(_root_cosine(latitude.values, message), dims=latitude.dims)
    values = lazy_data(latitude)
    values = values.map_blocks(_root_cosine, message, meta=meta_like(values, float))
    return labelled(values, latitude.dims, xr.Dataset(), None, {})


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
    values = lazy_data(xr.DataArray(weights.variable.set_dims(features)))
    data, axes = lazy_data(array), array.get_axis_num(features)
    own = tuple(tuple(filter(None, data.chunks[axis])) for axis in axes)
    chunks = cut_to_fit(own, 1, budget_of(values.dtype, data))
    cuts = tuple((1,) if n == 1 else sizes for n, sizes in zip(values.shape, chunks, strict=True))
    values = broadcast_to(rechunk_exactly(values, cuts, "tasks"), tuple(map(sum, chunks)), chunks)
    return labelled(values, features, xr.Dataset(), None, {})
