"""The methods of ``Dataset.heat``."""

import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

import xarray as xr

from daskheat.core.kinds import keeps_kind
from daskheat.interop.xarray.accessor import DataArrayHeat
from daskheat.interop.xarray.analyses import Analyses
from daskheat.interop.xarray.labels import as_dims, as_names, axis_of, gathered, numeric_variables
from daskheat.interop.xarray.rolling import RollingMethod
from daskheat.interop.xarray.stencils import named_stencil, require_step_dim
from daskheat.interop.xarray.windows import by_dim, window_dims, windowed_dims
from daskheat.linalg._qr.api import QRResult
from daskheat.linalg._svd import SVDResult
from daskheat.windows.arguments import parameters_of

_BY_DIM = ("size", "step", "label", "window_dim")


def _required_parameters(func: Callable[..., Any], given: Collection[str]) -> list[str]:
    """Return the names of the arguments that only blocks can fill."""
    positional = (x for x in parameters_of(func).values() if x.kind <= x.POSITIONAL_OR_KEYWORD)
    return [x.name for x in positional if x.default is x.empty and x.name not in (*given, "step")]


class DatasetHeat(Analyses, RollingMethod):
    """The methods of `DataArrayHeat` for each variable that has the dimension, as ``Dataset.heat``.

    Variables without it are kept as they are. Where a method does arithmetic, it drops cell bounds
    and variables that hold no numbers, if they have the dimension.
    """

    def __init__(self, dataset: xr.Dataset) -> None:
        self._data: xr.Dataset = dataset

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
        dims = as_dims(self._data, dim, "dim")
        chosen = numeric_variables(self._data, dims)
        options.update(op=op, size=size, step=step)
        return self._with(self._over_windows("reduce_windows", chosen, dims, **options), dims)

    def _with_all(self, dims: Sequence[Hashable]) -> dict[Hashable, xr.DataArray]:
        """Return the variables for a user's function, which takes blocks of one rank."""
        chosen = numeric_variables(self._data, dims)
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

    @keeps_kind
    def fold(self, dim: Any, step: Any = 1, **options: Any) -> xr.Dataset:
        """Fold each variable along those of ``dim`` that it has; see `DataArrayHeat.fold`."""
        dims, options = windowed_dims(self._data, dim), {"step": step, **options}
        own = as_dims(self._data, window_dims(dims, options.get("window_dim")), "window_dim")
        if isinstance(weights := options.get("weights"), Mapping):
            by_dim(dims, weights, "weights")
        if isinstance(chunks := options.get("chunks"), Mapping):
            as_dims(self._data, list(chunks), "a key of chunks")
        for key in ("step", "length", "window_dim"):
            if options.get(key) is not None:
                options[key] = by_dim(dims, options[key], key)
        found = {}
        for name, array in numeric_variables(self._data, dims).items():
            chosen: dict[str, Any] = {
                key: {d: x[d] for d in x if d in array.dims} if isinstance(x, Mapping) else x
                for key, x in options.items()
            }
            found[name] = DataArrayHeat(array).fold([d for d in dims if d in array.dims], **chosen)
        return self._with(found, dims + own)

    @keeps_kind
    def blend_windows(
        self, func: Callable[..., Any], dim: Any, size: Any, step: Any, **options: Any
    ) -> xr.Dataset:
        """Blend ``func`` of each variable's patches; see `DataArrayHeat.blend_windows`."""
        data, dims = self._data, windowed_dims(self._data, dim)
        core = as_dims(data, options.get("core_dims", ()), "core_dims")
        found = {
            name: DataArrayHeat(array).blend_windows(func, dim, size, step, **options)
            for name, array in self._with_all(dims).items()
        }
        changed = [d for d in core if any(x.sizes.get(d) != data.sizes[d] for x in found.values())]
        return self._with(found, changed)

    @keeps_kind
    def stencil(
        self,
        func: Callable[..., Any],
        depth: Any,
        boundary: Any,
        *,
        variables: Sequence[Hashable] | None = None,
        fields: Sequence[Any] = (),
        **options: Any,
    ) -> xr.Dataset:
        """Step several variables together, or each alone. The others are kept as they are.

        Parameters
        ----------
        func : callable
            If it takes several blocks before the fields, it gets one of each variable, and
            returns a tuple. If it takes one, it is applied to each variable alone.
        depth, boundary
            As for `DataArrayHeat.stencil`. A list of boundaries gives one to each variable.
        variables : sequence of names, optional
            Those to step, in the order that ``func`` takes them. By default they are the
            variables that its parameters name, or else all that have the dimensions in ``depth``.
        fields : sequence of xarray.DataArray or names, optional
            Read-only arrays, passed after the variables.
        **options
            As for `DataArrayHeat.stencil`, the keyword arguments for ``func`` included. Under
            ``every``, only the stepped variables get the new dimension.

        Examples
        --------
        >>> import daskheat.xarray, xarray as xr
        >>> state = xr.Dataset({"u": ("x", [1, 2]), "v": ("x", [3, 4])})
        >>> state.heat.stencil(lambda v, u: (v + u, u), 0, "none", steps=2).v.values
        array([5, 8])
        """
        if not isinstance(fields, tuple | list):
            kind = type(fields).__name__
            raise TypeError(f"fields must be a tuple, got a {kind}; write (field,)")
        data, parameters = self._data, _required_parameters(func, options)
        named, is_explicit = [x for x in fields if isinstance(x, str)], variables is not None
        fields = [data[x] if isinstance(x, str) else x for x in fields]
        takes = len(parameters) - len(fields)
        if variables is None and takes > 1 and set(parameters[:takes]) <= set(data.data_vars):
            variables = parameters[:takes]
        if variables is None:
            keys = list(depth) if isinstance(depth, Mapping) else []
            dims = as_dims(data, keys, "a key of depth")
            chosen = numeric_variables(self._data, dims or list(data.dims))
            variables = [
                k for k, x in chosen.items() if k not in named and set(dims) <= set(x.dims)
            ]
        arrays = {name: data[name] for name in as_names(variables)}
        if not arrays or (takes > 1 and takes != len(arrays)):
            raise ValueError(
                f"func takes {max(1, takes)} blocks before its fields, but the variables are "
                f"{list(arrays)}; name those to step with variables="
            )
        if options.get("every") is not None:
            require_step_dim(data, options.get("step_dim", "step"))
        if takes > 1 or (is_explicit and takes < 1):
            coupled = tuple(arrays.values())
            stepped = named_stencil(coupled, func, depth, boundary, fields, **options)
        else:
            sides = boundary if isinstance(boundary, list) else [boundary] * len(arrays)
            if len(sides) != len(arrays):
                raise ValueError(
                    f"a list as boundary needs one entry for each of the variables "
                    f"{list(arrays)}, got {boundary!r}; use a dict to go by dimension"
                )
            each = zip(arrays.values(), sides, strict=True)
            stepped = tuple(named_stencil(x, func, depth, y, fields, **options) for x, y in each)
        owner = self
        if options.get("every") is not None:
            rest = data.drop_vars([options.get("step_dim", "step")], errors="ignore")
            owner = DatasetHeat(rest)
        return owner._with(dict(zip(arrays, stepped, strict=True)), [])

    def _factors(
        self, method: str, sample_dim: Hashable, *args: Any, **options: Any
    ) -> list[xr.Dataset]:
        axis_of(self._data, sample_dim, "sample_dim")
        found = {
            name: getattr(DataArrayHeat(array), method)(sample_dim, *args, **options)
            for name, array in numeric_variables(self._data, [sample_dim]).items()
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
