"""From the user's labelled data to an analysis of its matrix, and back to labels."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from daskheat.core.arguments import as_choice, as_flag, as_int
from daskheat.decomposition._eof.graph import analyse
from daskheat.decomposition._eof.kernels import Settings
from daskheat.interop.xarray.eof.matrices import SampleMatrix, Variables
from daskheat.interop.xarray.eof.result import EOF
from daskheat.interop.xarray.eof.weights import weights_of
from daskheat.interop.xarray.labels import (
    as_dims,
    coords_on,
    gap_advice,
    labelled,
    numeric_variables,
    require_new,
    unitless,
)


def _variables(data: xr.DataArray | xr.Dataset, samples: list[Hashable]) -> Variables:
    variables = numeric_variables(data, samples)
    for name, array in variables.items():
        if not set(samples) <= set(array.dims):
            raise ValueError(
                f"{name!r} has only some of sample_dim {samples}; broadcast it, or leave it out "
                "with drop_vars"
            )
        if not array.size:
            raise ValueError(f"eof needs data, got the shape {array.shape}")
    return variables


def eof(
    data: xr.DataArray | xr.Dataset,
    sample_dim: Any,
    k: Any,
    weights: Any,
    center: Any,
    standardize: Any,
    mode: Hashable,
    method: Any,
    *iteration: Any,
) -> EOF:
    """Check the arguments of ``heat.eof``, and label what `analyse` returns."""
    if not (samples := as_dims(data, sample_dim, "sample_dim")):
        raise ValueError(f"sample_dim must name at least one of {tuple(data.dims)}")
    require_new([mode], [*data.dims, *data.coords], "mode_dim")
    variables, is_dataset = _variables(data, samples), isinstance(data, xr.Dataset)
    features = {name: [d for d in x.dims if d not in samples] for name, x in variables.items()}
    table = SampleMatrix(variables, samples, features)
    (m, n), k = table.matrix.shape, as_int(k, "k", 1)
    if k > min(m, n) or m < 2:
        raise ValueError(
            f"k must be at most the number of samples, {m}, and of features, {n}, and there must "
            f"be two samples; got k={k}"
        )
    row = None
    if weights is not None:
        if isinstance(weights, Mapping) and not is_dataset:
            raise TypeError("weights by variable need a Dataset; pass 'coslat' or a DataArray")
        each = {name: weights_of(weights, name, x, features[name]) for name, x in variables.items()}
        row = SampleMatrix(each, [], features).matrix
    advice = gap_advice(samples, None if is_dataset else features[None])
    settings = Settings(k, as_flag(center, "center"), as_flag(standardize, "standardize"), advice)
    as_choice(method, "method", ("auto", "direct", "randomized"))
    found = analyse(table.matrix, row, settings, method, *iteration)

    modes, nothing = xr.Dataset(coords={mode: np.arange(k)}), xr.Dataset()
    components, patterns = (table.by_feature(x, [mode], modes) for x in found[:2])
    means, factors = (table.by_feature(x[0], [], nothing) for x in found[2:4])
    for name, array in variables.items():
        components[name].attrs, means[name].attrs = unitless(array), dict(array.attrs)
        means[name].name = array.name
    scores, scalars = table.by_sample(found.scores, mode, modes), coords_on(data, [])
    if not (is_dataset or standardize) and "units" in data.attrs:
        scores.attrs["units"] = data.attrs["units"]
    spectrum = [
        labelled(x, [mode], scalars.assign_coords(modes.coords), None, {}) for x in found[5:]
    ]
    orders = {name: array.dims for name, array in variables.items()}
    attrs = dict(data.attrs) if is_dataset else {}
    return EOF(components, patterns, means, factors, scores, spectrum, orders, attrs)
