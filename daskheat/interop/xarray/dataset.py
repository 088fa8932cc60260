"""The methods of ``Dataset.heat``."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import xarray as xr

from daskheat.core.kinds import keeps_kind
from daskheat.interop.xarray.accessor import DataArrayHeat
from daskheat.interop.xarray.analyses import Analyses
from daskheat.interop.xarray.blending import DatasetBlending
from daskheat.interop.xarray.labels import as_dims, axis_of, data_variables, gathered
from daskheat.interop.xarray.rolling import RollingMethod
from daskheat.interop.xarray.stencils import DatasetStencils
from daskheat.interop.xarray.windows import by_dim
from daskheat.linalg._qr.api import QRResult
from daskheat.linalg._svd.api import SVDResult

_BY_DIM = ("size", "step", "label", "window_dim")


class DatasetHeat(Analyses, DatasetBlending, DatasetStencils, RollingMethod):
    """The methods of `DataArrayHeat` for each variable that has the dimension, as ``Dataset.heat``.

    Variables without it are kept as they are. Where a method does arithmetic, it drops cell bounds
    and variables that hold no numbers, if they have the dimension.
    """

    def __init__(self, dataset: xr.Dataset) -> None:
        self._data: xr.Dataset = dataset

    def _variables(self, dims: Sequence[Hashable]) -> dict[Hashable, xr.DataArray]:
        if not (found := data_variables(self._data, dims)):
            raise ValueError(f"no variable holds numbers along {list(dims)}")
        return found

    def _with(
        self, new: Mapping[Hashable, xr.DataArray], changed: Sequence[Hashable]
    ) -> xr.Dataset:
        """Return the ``new`` variables among those that have none of the ``changed`` dimensions."""
        rest = self._data.drop_dims(changed).drop_vars(new, errors="ignore")
        merged = gathered({**new, **rest.data_vars}, self._data.attrs)
        merged = merged.assign_coords(
            {k: v for k, v in rest.coords.items() if k not in merged.coords}
        )
        order = [name for name in self._data.data_vars if name in merged]
        return merged[[*order, *merged.coords]]

    def _over_windows(
        self,
        method: str,
        variables: Mapping[Any, xr.DataArray],
        dims: list[Hashable],
        **options: Any,
    ) -> dict[Hashable, xr.DataArray]:
        """Call a method on each variable, with windows along those of ``dims`` that it has."""
        each = {key: by_dim(dims, options.pop(key), key) for key in _BY_DIM if key in options}
        found = {}
        for name, array in variables.items():
            own = [dim for dim in dims if dim in array.dims]
            chosen = {key: {d: x[d] for d in own if d in x} for key, x in each.items()}
            found[name] = getattr(DataArrayHeat(array), method)(dim=own, **chosen, **options)
        return found

    @keeps_kind
    def resplit(
        self, dim: Hashable, parts: int | None = None, *, method: str | None = None
    ) -> xr.Dataset:
        """Split each variable that has ``dim`` along it alone; see `DataArrayHeat.resplit`.

        ``parts`` defaults to the most chunks that any of them has, so that all are split alike.
        """
        data, dims = self._data, [] if dim is None else as_dims(self._data, [dim], "dim")
        chosen = {name: x for name, x in data.data_vars.items() if set(dims) <= set(x.dims)}
        if parts is None and dims:
            counts = (math.prod(map(len, x.chunks or ())) for x in chosen.values())
            parts = max(1, min(max(counts, default=1), data.sizes[dim]))
        split = {k: DataArrayHeat(x).resplit(dim, parts, method=method) for k, x in chosen.items()}
        return self._with(split, [])

    @keeps_kind
    def unfold(self, dim: Any, size: Any, step: Any = 1, **options: Any) -> xr.Dataset:
        """Return each variable's windows; see `DataArrayHeat.unfold`."""
        dims = as_dims(self._data, dim, "dim")
        chosen = {k: x for k, x in self._data.data_vars.items() if set(dims) & set(x.dims)}
        return self._with(
            self._over_windows("unfold", chosen, dims, size=size, step=step, **options), dims
        )

    @keeps_kind
    def reduce_windows(
        self, op: str, dim: Any, size: Any, step: Any = 1, **options: Any
    ) -> xr.Dataset:
        """Return ``op`` of each variable's windows; see `DataArrayHeat.reduce_windows`."""
        dims, options = (
            as_dims(self._data, dim, "dim"),
            {"op": op, "size": size, "step": step, **options},
        )
        return self._with(
            self._over_windows("reduce_windows", self._variables(dims), dims, **options), dims
        )

    def _with_all(self, dims: Sequence[Hashable]) -> dict[Hashable, xr.DataArray]:
        """Return the variables for a user's function, which takes blocks of one rank."""
        chosen = self._variables(dims)
        if partly := [name for name, x in chosen.items() if not set(dims) <= set(x.dims)]:
            raise ValueError(
                f"the variables {partly} have only some of the dimensions {list(dims)}; broadcast "
                "them, or leave them out with drop_vars"
            )
        return chosen

    @keeps_kind
    def map_windows(
        self, func: Callable[..., Any], dim: Any, size: Any, step: Any = 1, **options: Any
    ) -> xr.Dataset:
        """Return ``func`` of each variable's windows; see `DataArrayHeat.map_windows`."""
        dims = as_dims(self._data, dim, "dim")
        core = as_dims(self._data, options.get("core_dims", ()), "core_dims")
        found = {
            name: DataArrayHeat(array).map_windows(func, dim, size, step, **options)
            for name, array in self._with_all(dims).items()
        }
        return self._with(found, dims + core)

    def _factors(
        self, method: str, sample_dim: Hashable, *args: Any, **options: Any
    ) -> list[xr.Dataset]:
        axis_of(self._data, sample_dim, "sample_dim")
        found = {
            name: getattr(DataArrayHeat(array), method)(sample_dim, *args, **options)
            for name, array in self._variables([sample_dim]).items()
        }
        modes = {name: factors[0].shape[-1] for name, factors in found.items()}
        if len(set(modes.values())) > 1:
            raise ValueError(
                f"the variables have different numbers of modes, {modes}; factor each alone, or "
                "for svd give k"
            )
        return [
            gathered(dict(zip(found, x, strict=True)), self._data.attrs)
            for x in zip(*found.values(), strict=True)
        ]

    @keeps_kind
    def qr(self, sample_dim: Hashable, feature_dims: Any = None, **options: Any) -> QRResult:
        """Return Datasets of each variable's own factors; see `DataArrayHeat.qr`."""
        return QRResult(*self._factors("qr", sample_dim, feature_dims, **options))

    @keeps_kind
    def svd(self, sample_dim: Hashable, feature_dims: Any = None, **options: Any) -> SVDResult:
        """Return Datasets of each variable's own factors; see `DataArrayHeat.svd`, and `eof`."""
        return SVDResult(*self._factors("svd", sample_dim, feature_dims, **options))
