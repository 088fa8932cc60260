"""What ``heat.regress`` and ``heat.trend`` return."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from daskheat.backends.chunks import namespace
from daskheat.core.adapter import Array, map_blocks, meta_like, meta_of
from daskheat.core.arguments import as_real
from daskheat.core.kinds import keeps_kind
from daskheat.decomposition._anomalies import less_fit
from daskheat.interop.xarray.labels import (
    Variables,
    axis_of,
    coords_on,
    gathered,
    labelled,
    lazy_data,
    numeric_variables,
    stacking_of,
)
from daskheat.interop.xarray.regression.designs import INTERCEPT, Line, Terms
from daskheat.interop.xarray.results import Result, as_member
from daskheat.interop.xarray.variables import departures
from daskheat.linalg._matmul import matmul


class Fitted(NamedTuple):
    """What a regression was made of. It stays lazy when the results are computed."""

    data: xr.DataArray | xr.Dataset
    on: Any
    maker: Terms | Line
    terms: list[str]
    units: list[str | None]


def _per(units: str | None, term: str | None) -> str | None:
    # By the CF conventions, "1" marks a number without units.
    if not term or term == "1":
        return units
    return f"{units or '1'}/{term if term.isalnum() else f'({term})'}"


def _uploaded(block: Any, like: Any) -> Any:
    return namespace(like).asarray(block)


@dataclass(frozen=True, eq=False, repr=False)
class Regression(Result):
    """A regression of each cell, as ``heat.regress`` and ``heat.trend`` return it.

    Each attribute is lazy, and computing one reads all the data. To use several, call `persist` or
    `compute` first. For a Dataset, each is a Dataset.
    """

    _coef: Variables
    _stderr: Variables
    _pvalue: Variables
    _r2: Variables
    _count: Variables
    _fitted: Fitted

    @property
    def _is_trend(self) -> bool:
        return isinstance(self._fitted.maker, Line)

    @property
    def _sources(self) -> Variables:
        return numeric_variables(self._fitted.data, [self._fitted.maker.dim])

    def _member(self, variables: Variables, name: str, label: str, has_units: bool = False) -> Any:
        found, (data, _, _, terms, units) = {}, self._fitted
        for key, array in variables.items():
            if "term" in array.dims:
                labels = np.array(terms, object)
                array = array.isel(term=1) if self._is_trend else array.assign_coords(term=labels)
            found[key] = array = array.assign_attrs(long_name=label)
            # One attribute can hold the units only if all terms have the same.
            own = {_per(self._sources[key].attrs.get("units"), x) for x in units[self._is_trend :]}
            if has_units and len(own) == 1 and None not in own:
                array.attrs["units"] = own.pop()
        return as_member(found, name, data.attrs)

    @property
    def coef(self) -> Any:
        """The coefficients along ``term``; for a trend, the slope.

        Their ``units`` are the field's over the term's, if all terms agree on them.
        """
        return self._member(self._coef, "coef", "trend" if self._is_trend else "coefficient", True)

    @property
    def stderr(self) -> Any:
        """Their standard errors; NaN where no degree of freedom is left."""
        return self._member(self._stderr, "stderr", "standard error", True)

    @property
    def pvalue(self) -> Any:
        """The two-sided p-values of Student's test that each is 0; NaN in a constant cell."""
        return self._member(self._pvalue, "pvalue", "p-value")

    @property
    def r2(self) -> Any:
        """The share of the variance that is explained; without an intercept, of the squares."""
        return self._member(self._r2, "r2", "share of the variance explained")

    @property
    def count(self) -> Any:
        """How many values each cell's fit used."""
        return self._member(self._count, "count", "number of values")

    def _members(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("coef", "stderr", "pvalue", "r2", "count")}

    @keeps_kind
    def predict(self, on: Any) -> Any:
        """Return, lazily, the fitted values for other series of the terms; for a trend, labels."""
        data, _, maker, terms, _ = self._fitted
        design, dim = maker(on), maker.dim
        # A single series needs no name to be recognized.
        is_single = len(design.terms) == len(terms) == 1 + (terms[0] == INTERCEPT)
        if not is_single and sorted(design.terms) != sorted(terms):
            raise ValueError(f"on must give the terms {terms}, got {design.terms}")
        a = design.matrix if is_single else design.matrix[:, list(map(design.terms.index, terms))]
        along = {key: x.variable for key, x in on.coords.items() if x.dims == (dim,)}
        found: dict[Hashable, xr.DataArray] = {}
        for name, source in self._sources.items():
            others = list(self._coef[name].dims[1:])
            stacking = stacking_of(self._coef[name], ["term"], others, "coef")
            like = meta_of(stacking.stacked)
            rows = map_blocks(_uploaded, a, like, meta=meta_like(stacking.stacked, a.dtype))
            values = stacking.unstack(matmul(rows, stacking.stacked))
            coords = coords_on(source, others).assign_coords(along)
            found[name] = labelled(
                values, [dim, *others], coords, source.name, source.attrs
            ).transpose(*source.dims)
        return found[None] if None in found else gathered(found, data.attrs)

    @keeps_kind
    def residuals(self) -> Any:
        """Return the data less its fitted values, lazily and in its own chunks."""
        data, on, maker, _, _ = self._fitted
        a = maker(on).matrix

        def of_array(array: xr.DataArray) -> Array:
            coef = lazy_data(self._coef[None if None in self._coef else array.name])
            return less_fit(lazy_data(array), axis_of(array, maker.dim, "dim"), a, coef)

        return departures(data, maker.dim, of_array)

    def plot(self, level: float = 0.05) -> Any:
        """Draw each term but the intercept, and mark the cells that are significant at ``level``.

        It computes, needs matplotlib, and returns the figure.
        """
        from daskheat.interop.xarray.pictures import draw_maps

        if not 0 < as_real(level, "level") < 1:
            raise ValueError(f"level must lie between 0 and 1, got {level!r}")
        found, panels, (_, _, _, terms, units) = self.compute(), [], self._fitted
        for name, source in self._sources.items():
            for i in range(terms[0] == INTERCEPT and len(terms) > 1, len(terms)):
                title = "trend" if self._is_trend else f"regression on {terms[i]}"
                title = title if source.name is None else f"{source.name}: {title}"
                parts = found._coef[name][i], found._pvalue[name][i] < level, found._r2[name]
                panels.append((title, _per(source.attrs.get("units"), units[i]) or "", *parts))
        return draw_maps(panels, level)

    def __repr__(self) -> str:
        first = next(iter(self._r2.values()))
        what = "trend" if self._is_trend else f"terms={self._fitted.terms}"
        state = "" if first.chunks is None else ", lazy"
        return f"Regression<{what}, cells={dict(first.sizes)}{state}>"
