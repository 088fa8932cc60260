"""From the user's labelled data to an analysis of its matrix, and back to labels."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import xarray as xr

from daskheat.core.adapter import Array
from daskheat.core.arguments import as_choice, as_flag, as_int
from daskheat.core.kinds import keeps_kind
from daskheat.decomposition._eof import Settings, analyse
from daskheat.interop.xarray.eof.matrices import SampleMatrix, Variables
from daskheat.interop.xarray.eof.result import EOF
from daskheat.interop.xarray.eof.weights import weights_of
from daskheat.interop.xarray.labels import (
    as_dims,
    gap_advice,
    numeric_variables,
    over_modes,
    require_new,
    unitless,
)


def _variables(data: xr.DataArray | xr.Dataset, samples: list[Hashable], job: str) -> Variables:
    variables = numeric_variables(data, samples)
    for name, array in variables.items():
        if not set(samples) <= set(array.dims):
            raise ValueError(
                f"{name!r} has only some of sample_dim {samples}; broadcast it, or leave it out "
                "with drop_vars"
            )
        if not array.size:
            raise ValueError(f"{job} needs data, got the shape {array.shape}")
    return variables


class Field(NamedTuple):
    """The user's data as a matrix, with a row of weights for it."""

    variables: Variables
    samples: list[Hashable]
    table: SampleMatrix
    weights: Array | None
    settings: Settings


def as_field(
    data: xr.DataArray | xr.Dataset,
    weights: Any,
    sample_dim: Any,
    k: Any,
    center: Any,
    standardize: Any,
    mode_dim: Hashable,
    job: str,
) -> Field:
    """Check the arguments that `eof` and ``mca`` share. Errors name the ``job``."""
    if not (samples := as_dims(data, sample_dim, "sample_dim")):
        raise ValueError(f"sample_dim must name at least one of {tuple(data.dims)}")
    require_new([mode_dim], [*data.dims, *data.coords], "mode_dim")
    variables, is_dataset = _variables(data, samples, job), isinstance(data, xr.Dataset)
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
    settings = Settings(
        k, as_flag(center, "center"), as_flag(standardize, "standardize"), advice, job
    )
    return Field(variables, samples, table, row, settings)


@keeps_kind
def eof(
    data: xr.DataArray | xr.Dataset,
    sample_dim: Any,
    k: int,
    *,
    weights: Any = None,
    center: bool = True,
    standardize: bool = False,
    method: str = "auto",
    tol: float | str | None = "auto",
    passes: int | None = None,
    seed: int = 0,
    mode_dim: Hashable = "mode",
) -> EOF:
    """Return the ``k`` leading empirical orthogonal functions, lazily.

    Features that are NaN in every sample, and samples that are NaN in every feature, are left
    out and come back as NaN. A Dataset's variables are analysed together.

    Parameters
    ----------
    sample_dim : name or sequence of names
        All other dimensions are features.
    k : int
        The number of modes.
    weights : "coslat" or xarray.DataArray, optional
        What each feature's anomalies are multiplied by. ``"coslat"`` is the square root of
        the cosine of latitude. For a Dataset, a dict or Dataset gives one to each variable.
    center, standardize : bool
        Take off each feature's mean; divide by its standard deviation, over n - 1.
    method : {"auto", "direct", "randomized"}
        As for `daskheat.linalg.svd`. ``"auto"`` iterates where both sides are long.
    tol, passes, seed
        Of the iteration. ``"auto"`` is the dtype's epsilon to the power 2/3, and also gets each
        variance right to three digits. If ``passes`` do not reach ``tol``, the randomized
        method raises, and ``method="auto"`` goes on with a direct one.
    mode_dim : name
        The new dimension, numbered from 0.

    Returns
    -------
    daskheat.xarray.EOF
        Its components have the features' chunks, and its scores the samples', evened out if
        they are ragged, as Zarr needs, joined if they are many and small, and cut if ``k``
        modes would make a block too large.

    Raises
    ------
    ValueError
        When computed, for infinity or any other NaN.

    Notes
    -----
    Seasonal cycles and trends are not removed; see `anomalies` and `detrend`.

    If several coordinates look like a latitude, ``"coslat"`` takes the one whose ``standard_name``
    is ``"latitude"``. On a rotated-pole grid it takes ``rlat`` or ``grid_latitude``, because that
    gives the cells' areas.

    ``method="auto"`` is direct where the shorter side is within about ``30k + 100``. The direct
    method works in the data's precision, but means and variances are summed in double precision.
    The data is read once, and the weighted anomalies are kept until the last pass.

    Examples
    --------
    >>> import daskheat.xarray, numpy as np, xarray as xr
    >>> x = xr.DataArray(np.outer([1, 2, 3], [3, np.nan, 4]), dims=("time", "x"))
    >>> found = x.heat.eof("time", 1).compute()
    >>> found.components.values.round(12), found.explained_variance.values.round(12)
    (array([[0.6, nan, 0.8]]), array([25.]))
    """
    field = as_field(data, weights, sample_dim, k, center, standardize, mode_dim, "eof")
    table, variables, is_dataset = field.table, field.variables, isinstance(data, xr.Dataset)
    as_choice(method, "method", ("auto", "direct", "randomized"))
    found = analyse(table.matrix, field.weights, field.settings, method, tol, passes, seed)

    components, patterns = (table.by_feature(x, mode_dim) for x in found[:2])
    means, factors, deviations = (table.by_feature(x[0]) for x in found[2:5])
    for name, array in variables.items():
        components[name].attrs, means[name].attrs = unitless(array), dict(array.attrs)
    scores = table.by_sample(found.scores, mode_dim)
    if not (is_dataset or standardize) and "units" in data.attrs:
        scores.attrs["units"] = data.attrs["units"]
    spectrum = [over_modes(x, [mode_dim], scores, mode_dim) for x in found[6:]]
    orders = {name: array.dims for name, array in variables.items()}
    attrs = dict(data.attrs) if is_dataset else {}
    spread = deviations if center else None
    return EOF(components, None, patterns, means, factors, spread, scores, spectrum, orders, attrs)
