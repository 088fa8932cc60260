"""What ``heat.eof`` returns."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from daskheat.backends.chunks import Chunk
from daskheat.core.adapter import (
    Array,
    map_blocks,
    meta_like,
    reduce_axes,
)
from daskheat.core.kinds import as_array, keeps_kind
from daskheat.core.rechunk import rechunk_exactly
from daskheat.decomposition._eof import masked, transform
from daskheat.decomposition._varimax import rotation_signs, varimax
from daskheat.display.cards import eof_card
from daskheat.interop.xarray.eof.matrices import SampleMatrix, Variables
from daskheat.interop.xarray.labels import coords_on, gathered, labelled, lazy_data, stacking_of
from daskheat.interop.xarray.results import Result, as_member, named
from daskheat.interop.xarray.variables import in_place_of
from daskheat.linalg._matmul import matmul


def _require_grid(new: xr.DataArray, grid: xr.DataArray, name: str) -> list[tuple[Array, str]]:
    """Refuse other dimensions, lengths or labels than those of ``grid``.

    For each lazy coordinate, return whether it differs, and the message for that case.
    """
    for dim, length in grid.sizes.items():
        if new.sizes.get(dim) != length:
            found = f"has {new.sizes[dim]}" if dim in new.dims else f"has only {new.dims}"
            raise ValueError(
                f"{name} is on another grid: the analysis has {length} cells along {dim!r}, but "
                f"it {found}; select or interpolate it to the same cells first"
            )
    later = []
    for key, ours in grid.coords.items():
        if key not in new.coords or not ours.ndim:
            continue
        one, other = (x.variable.to_base_variable() for x in (ours, new.coords[key]))
        message = (
            f"{name} is on another grid: its coordinate {key!r} has other values, or another "
            "order, than the analysis has; use reindex_like or interp_like(eof.components)"
        )
        if one.chunks or other.chunks:
            differs = (one != other) & (one.notnull() | other.notnull())
            later.append((reduce_axes(np.any, as_array(differs.data), None).ravel(), message))
        elif not one.broadcast_equals(other):
            raise ValueError(message)
    return later


def _unless(scores: Chunk, differs: Chunk, message: str) -> Chunk:
    if differs.any():
        raise ValueError(message)
    return scores


@np.errstate(all="ignore")
def _map_of(
    is_correlation: bool, patterns: Chunk, variance: Chunk, factors: Chunk, deviations: Chunk
) -> Chunk:
    """The scores are uncorrelated, so each pattern is a regression on its own score alone."""
    values = patterns * variance.reshape(-1, *[1] * (patterns.ndim - 1)) ** 0.5
    if is_correlation:
        return masked(values / deviations, (factors != 0) & (deviations > 0))
    return masked(values, factors != 0)


@dataclass(frozen=True, eq=False, repr=False)
class EOF(Result):
    """Empirical orthogonal functions, as ``heat.eof`` returns them.

    Each attribute is lazy, and computing one runs the whole analysis. To use several, call
    `persist` or `compute` first.
    """

    _components: Variables
    #: What the anomalies are multiplied by for the scores, if not the components themselves.
    _projectors: Variables | None
    #: What one unit of each score adds to the data.
    _patterns: Variables
    #: The anomalies are ``(x - mean) * factor``. The means carry the data's names and attributes.
    _means: Variables
    _factors: Variables
    #: The features' standard deviations, if the data was centred.
    _deviations: Variables | None
    _scores: xr.DataArray
    _spectrum: Sequence[xr.DataArray]
    _orders: Mapping[Hashable, tuple[Hashable, ...]]
    _attrs: Mapping[Any, Any]

    @property
    def components(self) -> Any:
        """The patterns, of unit norm in weighted space; a Dataset for a Dataset's analysis.

        Each has its largest entry real and positive, and is NaN where the data is masked.
        """
        return as_member(self._components, "components", self._attrs)

    @property
    def mean(self) -> Any:
        """What centring took off each feature, in the data's units; NaN where it is masked."""
        means = {name: x.astype(self._scores.dtype) for name, x in self._means.items()}
        return means[None] if None in means else gathered(means, self._attrs)

    @property
    def scores(self) -> xr.DataArray:
        """The weighted anomalies' products with the components; NaN for a missing sample."""
        return named(self._scores, "scores")

    @property
    def explained_variance(self) -> xr.DataArray:
        """The scores' sums of squares, over the number of samples less 1."""
        return named(self._spectrum[0], "explained_variance")

    @property
    def explained_variance_ratio(self) -> xr.DataArray:
        """Each mode's share of the weighted anomalies' total variance."""
        return named(self._spectrum[1], "explained_variance_ratio")

    @property
    def north_error(self) -> xr.DataArray:
        """North's rule of thumb for each variance's sampling error: the variance times √(2/n).

        It takes the n samples to be independent, and is too small for a series with memory.
        """
        return named(self._spectrum[2], "north_error")

    @keeps_kind
    def _maps(self, is_correlation: bool) -> Any:
        if self._deviations is None:
            raise ValueError("covariances and correlations need an analysis with center=True")
        found, variance = {}, self._spectrum[0]
        for name, array in self._patterns.items():
            operands = [array, variance, self._factors[name], self._deviations[name]]
            if array.chunks is None:
                found[name] = array.copy(data=_map_of(is_correlation, *(x.data for x in operands)))
            else:
                patterns, sizes, *rows = map(lazy_data, operands)
                modes, *cells = patterns.chunks
                sizes = rechunk_exactly(sizes, (modes,), "tasks")[:, *[None] * len(cells)]
                rows = [rechunk_exactly(x, tuple(cells), "tasks") for x in rows]
                task, meta = (_map_of, is_correlation, patterns, sizes, *rows), meta_like(patterns)
                values = map_blocks(*task, chunks=patterns.chunks, meta=meta)
                found[name] = in_place_of(array, values)
            found[name].attrs = {
                "long_name": (label := "correlation" if is_correlation else "covariance")
            }
            if not is_correlation and "units" in self._means[name].attrs:
                found[name].attrs["units"] = self._means[name].attrs["units"]
        return as_member(found, f"{label}_maps", self._attrs)

    @property
    def covariance_maps(self) -> Any:
        """Each cell's covariance with each mode's standardized scores, in the data's units.

        A cell of weight 0 gets NaN.
        """
        return self._maps(is_correlation=False)

    @property
    def correlation_maps(self) -> Any:
        """Each cell's correlation with the scores; NaN if it is constant or has weight 0."""
        return self._maps(is_correlation=True)

    def _members(self) -> dict[str, Any]:
        names = ["components", "scores", "mean", "explained_variance", "explained_variance_ratio"]
        names += [
            "north_error",
            *(("covariance_maps", "correlation_maps") if self._deviations else ()),
        ]
        return {name: getattr(self, name) for name in names}

    @keeps_kind
    def rotate(self) -> "EOF":
        """Return the varimax rotation of all these modes, with Kaiser's normalization. Lazy.

        The loadings, which are the components times the scores' standard deviations, are rotated
        and sorted by variance. The new scores are uncorrelated, and the new components have unit
        norm but are not orthogonal. Together they hold the same part of the data as before.

        For k modes, a task holds about 10k⁴ bytes.
        """
        if self._scores.dtype.kind == "c":
            raise TypeError("rotate needs real modes, but the data is complex")
        mode, scores = self._mode, self._scores
        table = self._matrix(self._components, [mode])
        variance, *shares = map(lazy_data, self._spectrum)
        left, right, new = varimax(table.matrix, variance)

        def mixed(mixing: Array, variables: Variables) -> Array:
            return matmul(mixing, (rows := self._matrix(variables, [mode]).matrix)).astype(
                rows.dtype
            )

        def by_feature(rows: Array) -> Variables:
            found = table.by_feature(rows, mode)
            return {name: x.assign_attrs(self._components[name].attrs) for name, x in found.items()}

        signs = rotation_signs(matmul(left, table.matrix), new)
        left, right = left * signs, right * signs.T
        projectors = by_feature(mixed(right.T, self._projectors or self._components))
        components, patterns = (
            by_feature(mixed(left, x)) for x in (self._components, self._patterns)
        )
        series = in_place_of(scores, matmul(lazy_data(scores), right).astype(scores.dtype))
        ratios = new / reduce_axes(np.max, variance, 0)
        spectrum = [new, *(ratios * reduce_axes(np.max, x, 0) for x in shares)]
        return replace(
            self,
            _components=components,
            _projectors=projectors,
            _patterns=patterns,
            _scores=series,
            _spectrum=list(map(in_place_of, self._spectrum, spectrum)),
        )

    @property
    def _mode(self) -> Hashable:
        return self._scores.dims[-1]

    def _matrix(self, variables: Variables, outer: Sequence[Hashable]) -> SampleMatrix:
        return SampleMatrix(variables, outer, {name: x.dims for name, x in self._means.items()})

    @keeps_kind
    def transform(self, new: Any) -> xr.DataArray:
        """Return the scores of other data, over its other dimensions and then the modes. Lazy.

        Raises
        ------
        ValueError
            At the call for another grid. When computed, for another mask.
        """
        is_dataset = None not in self._means
        if not isinstance(new, kind := xr.Dataset if is_dataset else xr.DataArray):
            raise TypeError(
                f"new must be a {kind.__name__}, as the data was; got {type(new).__name__}"
            )
        if absent := [name for name in self._means if is_dataset and name not in new]:
            raise ValueError(f"new lacks the variables {absent}, which were analysed")
        variables: dict[Any, Any] = {name: new[name] if is_dataset else new for name in self._means}
        others, later = [], []
        for name, array in variables.items():
            label = f"new[{name!r}]" if is_dataset else "new"
            later += _require_grid(array, self._means[name], label)
            others.append([dim for dim in array.dims if dim not in self._means[name].dims])
            if set(others[-1]) != set(others[0]) or self._mode in array.dims or not array.size:
                raise ValueError(
                    f"new needs samples along the same dimensions in each variable, none of them "
                    f"{self._mode!r}; got {others} and the shape {array.shape}"
                )
        table = self._matrix(variables, others[0])
        components = self._matrix(self._projectors or self._components, [self._mode])
        mean, factor = (self._matrix(x, []).matrix for x in (self._means, self._factors))
        mask = f"x.where(eof.components.notnull().all({self._mode!r}))"
        advice = f"fill what is missing, as with x.fillna(eof.mean), and mask with {mask}"
        scores = transform(table.matrix, components.matrix, mean, factor, advice)
        for check in later:
            scores = map_blocks(_unless, scores, *check, meta=meta_like(scores))
        found = table.by_sample(scores, self._mode)
        return found.rename("scores").assign_attrs(self.scores.attrs)

    @keeps_kind
    def inverse_transform(self, scores: xr.DataArray) -> Any:
        """Return the data that has these ``scores``, with the weights and centring undone. Lazy.

        ``scores`` may hold only some of the modes, by their labels. A feature of weight 0 gets its
        mean.
        """
        mode = self._mode
        if not isinstance(scores, xr.DataArray):
            raise TypeError(f"scores must be a DataArray, got {type(scores).__name__}")
        if mode in scores.coords and mode not in scores.dims:
            scores = scores.expand_dims(mode)
        known = self._scores.indexes[mode]
        if mode not in scores.dims or not np.isin(scores[mode], known).all():
            raise ValueError(
                f"scores must have the dimension {mode!r}, with labels among 0 to {known[-1]}"
            )
        samples, found = [dim for dim in scores.dims if dim != mode], {}
        rows = stacking_of(scores, [mode], samples, "scores")
        for name, mean in self._means.items():
            if shared := set(samples) & set(mean.dims):
                raise ValueError(f"scores must have none of the features' dimensions, got {shared}")
            patterns = self._patterns[name].sel({mode: scores[mode].values})
            columns = stacking_of(patterns, [mode], mean.dims, "patterns")
            flat = matmul(rows.stacked.T, columns.stacked)
            values = columns.unstack(
                (flat + stacking_of(mean, [], mean.dims, "mean").stacked).astype(flat.dtype)
            )
            values = rows.unstack(values.transpose(*range(1, values.ndim), 0))
            coords = mean.coords.to_dataset().assign_coords(coords_on(scores, samples).coords)
            array = labelled(values, [*mean.dims, *samples], coords, mean.name, mean.attrs)
            order = self._orders[name]
            found[name] = array.transpose(..., *(dim for dim in order if dim in array.dims))
        return found[None] if None in found else gathered(found, self._attrs)

    def plot(self, modes: int | None = None) -> Any:
        """Draw the patterns and series of the first ``modes``, by default 4, and all variances.

        It computes, needs matplotlib, and returns the figure.
        """
        from daskheat.interop.xarray.pictures import draw_modes

        found = self.compute()
        variance, ratio, error = found._spectrum
        errors = ratio * error / variance.where(variance > 0, 1)
        return draw_modes(found._components, {None: found.scores}, ratio, errors, "variance", modes)

    def _facts(self) -> dict[str, object]:
        def sizes(array: xr.DataArray) -> str:
            return " x ".join(f"{d}: {n}" for d, n in array.sizes.items() if d != self._mode) or "1"

        facts: dict[str, object] = {"Modes": self._scores.shape[-1], "Samples": sizes(self._scores)}
        for name, mean in self._means.items():
            facts["Features" if name is None else f"Features of {name}"] = sizes(mean)
        return facts

    def _shares(self) -> list[float] | None:
        ratio = self._spectrum[1]
        return None if ratio.chunks else list(map(float, ratio.data))

    def __repr__(self) -> str:
        facts = ", ".join(f"{k.lower()}=({v})" for k, v in self._facts().items())
        shares = self._shares()
        return f"EOF<{facts}, {'lazy' if shares is None else f'explaining {sum(shares):.1%}'}>"

    def _repr_html_(self) -> str:
        return eof_card(self._facts(), self._shares())
