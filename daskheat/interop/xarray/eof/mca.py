"""``heat.mca``, and what it returns."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import xarray as xr

from daskheat.core.arguments import as_flag, require_same_device
from daskheat.core.kinds import keeps_kind
from daskheat.decomposition._mca import couple
from daskheat.interop.xarray.eof.api import Field, as_field
from daskheat.interop.xarray.labels import (
    Variables,
    coords_on,
    over_modes,
    require_aligned,
    unitless,
)
from daskheat.interop.xarray.results import Result, as_member, named
from daskheat.interop.xarray.variables import require_numbers

_MODE = "mode"


@dataclass(frozen=True, eq=False, repr=False)
class MCA(Result):
    """A maximum covariance analysis, as ``heat.mca`` returns it.

    Each attribute is lazy, and computing one runs the whole analysis. To use several, call
    `persist` or `compute` first.
    """

    _components: list[Variables]
    _scores: list[xr.DataArray]
    _values: xr.DataArray
    _fractions: xr.DataArray
    _attrs: tuple[Mapping[Any, Any], ...]

    @property
    def components(self) -> tuple[Any, ...]:
        """The two fields' patterns, each orthonormal in weighted space and NaN where it is masked.

        The first field's have their largest entries positive, and the second's follow them.
        """
        pairs = zip(self._components, self._attrs, strict=True)
        return tuple(as_member(x, "components", attrs) for x, attrs in pairs)

    @property
    def scores(self) -> tuple[xr.DataArray, ...]:
        """Each field's weighted anomalies times its components; NaN where either is missing."""
        return tuple(named(x, "scores") for x in self._scores)

    @property
    def singular_values(self) -> xr.DataArray:
        """The covariance of each pair of scores, over the number of samples less 1."""
        return named(self._values, "singular_values")

    @property
    def squared_covariance_fraction(self) -> xr.DataArray:
        """Each mode's share of the sum of all squared covariances between the two fields."""
        return named(self._fractions, "squared_covariance_fraction")

    def _members(self) -> dict[str, Any]:
        (left, right), samples = self.components, self._scores[0].dims
        # The fields may have other cells along dimensions of the same name.
        shared = [
            x for x in {*left.dims, *left.coords} & {*right.dims, *right.coords} if x not in samples
        ]
        if not all(left[x].variable.equals(right[x].variable) for x in shared):
            right = right.rename({x: f"right_{x}" for x in shared})
        scores = [x.drop_vars([k for k, y in x.coords.items() if not y.ndim]) for x in self.scores]
        return {
            "left_components": left,
            "right_components": right,
            "left_scores": scores[0],
            "right_scores": scores[1],
            "singular_values": self.singular_values,
            "squared_covariance_fraction": self.squared_covariance_fraction,
        }

    def plot(self, modes: int | None = None) -> Any:
        """Draw both fields' patterns and series of the first ``modes``, by default 4.

        It computes, needs matplotlib, and returns the figure.
        """
        from daskheat.interop.xarray.pictures import draw_modes

        found = self.compute()
        patterns: Variables = {
            side if name is None else f"{side} {name}": array
            for side, variables in zip(("left", "right"), found._components, strict=True)
            for name, array in variables.items()
        }
        series: Variables = dict(zip(("left", "right"), found._scores, strict=True))
        return draw_modes(patterns, series, found._fractions, None, "squared covariance", modes)

    def __repr__(self) -> str:
        shares = self._fractions
        state = "lazy" if shares.chunks else f"explaining {float(shares.data.sum()):.1%}"
        return f"MCA<modes=({len(shares)}), {state}>"


def _labelled(
    field: Field, components: Any, scores: Any, standardize: bool
) -> tuple[Variables, xr.DataArray]:
    patterns, series = (
        field.table.by_feature(components, _MODE),
        field.table.by_sample(scores, _MODE),
    )
    for name, array in field.variables.items():
        patterns[name].attrs = unitless(array)
        if name is None and not standardize and "units" in array.attrs:
            series.attrs["units"] = array.attrs["units"]
    return patterns, series


@keeps_kind
def mca(
    data: xr.DataArray | xr.Dataset,
    /,
    other: xr.DataArray | xr.Dataset,
    sample_dim: Any,
    k: int,
    *,
    weights: Any = None,
    standardize: bool = False,
) -> MCA:
    """Return the ``k`` pairs of patterns along which two fields covary most, lazily.

    Their cross-covariance is not formed, unless one field has so few cells that it is at most a few
    times the size of the result. The fractions need its norm, which costs n² flops a cell for n
    samples. Masks are as for `eof`, and a sample that is missing in one field is left out of both.

    Parameters
    ----------
    other : xarray.DataArray or xarray.Dataset
        The second field, with the same labels along ``sample_dim``, on any grid.
    sample_dim, k, standardize
        As for `eof`.
    weights : optional
        As for `eof`, for both fields; or a tuple with one for each.

    Returns
    -------
    daskheat.xarray.MCA

    Examples
    --------
    >>> import daskheat.xarray, numpy as np, xarray as xr
    >>> x = xr.DataArray(np.outer([1, 2, 3], [3, 4]), dims=("time", "x"))
    >>> found = x.heat.mca(2 * x.rename(x="y"), "time", 1).compute()
    >>> found.components[1].values.round(12), found.singular_values.values.round(12)
    (array([[0.6, 0.8]]), array([50.]))
    """
    if not isinstance(other, xr.DataArray | xr.Dataset):
        raise TypeError(f"other must be a DataArray or a Dataset, got {type(other).__name__}")
    pair = weights if isinstance(weights, tuple | list) else (weights, weights)
    if len(pair) != 2:
        raise ValueError(f"weights must be one for both fields, or a pair; got {len(pair)}")
    options = sample_dim, k, True, as_flag(standardize, "standardize"), _MODE, "mca"
    fields = [as_field(x, own, *options) for x, own in zip((data, other), pair, strict=True)]
    samples: list[Hashable] = fields[0].samples
    if any(data.sizes[dim] != other.sizes[dim] for dim in samples):
        raise ValueError(
            f"other must have this array's lengths along {samples}; use xarray.align first"
        )
    require_aligned(coords_on(data, samples), coords_on(other, samples), "other")
    for array in (x for field in fields for x in field.variables.values()):
        require_numbers(array, "mca", "biuf")
    matrices = [field.table.matrix for field in fields]
    require_same_device(x=matrices[0], other=matrices[1])
    found = couple(matrices, [x.weights for x in fields], [x.settings for x in fields])
    each = zip(fields, found.components, found.scores, strict=True)
    components, scores = map(list, zip(*(_labelled(*x, standardize) for x in each), strict=True))
    spectrum = [over_modes(x, [_MODE], scores[0], _MODE) for x in found[2:]]
    return MCA(components, scores, spectrum[0], spectrum[1], (data.attrs, other.attrs))
