"""The methods of ``Dataset.heat``."""

import functools
import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

import xarray as xr

from daskheat.core.kinds import keeps_kind
from daskheat.interop.accessor import as_method
from daskheat.interop.xarray import (
    blending,
    filters,
    fourier,
    linalg,
    rolling,
    stencils,
    windows,
)
from daskheat.interop.xarray.accessor import resplit
from daskheat.interop.xarray.anomalies import anomalies
from daskheat.interop.xarray.eof.api import eof
from daskheat.interop.xarray.eof.mca import mca
from daskheat.interop.xarray.labels import (
    Variables,
    as_dims,
    as_names,
    axis_of,
    gathered,
    numeric_variables,
)
from daskheat.interop.xarray.regression.api import detrend, regress, trend
from daskheat.interop.xarray.regression.polyfit import polyfit
from daskheat.interop.xarray.variables import among, with_all
from daskheat.linalg._qr.api import QRResult
from daskheat.linalg._svd import SVDResult
from daskheat.windows.arguments import parameters_of

_BY_DIM = {"size", "step", "length", "label", "window_dim"}


def _required_parameters(func: Callable[..., Any], given: Collection[str]) -> list[str]:
    """Return the names of the arguments that only blocks can fill."""
    positional = (x for x in parameters_of(func).values() if x.kind <= x.POSITIONAL_OR_KEYWORD)
    return [x.name for x in positional if x.default is x.empty and x.name not in (*given, "step")]


def _along_own_dims(
    function: Callable[..., xr.DataArray], variables: Variables, dims: list[Any], **options: Any
) -> Variables:
    """Call ``function`` on each variable, with windows along those of ``dims`` that it has."""
    for key in _BY_DIM & options.keys():
        if options[key] is not None:
            options[key] = windows.by_dim(dims, options[key], key)
    found = {}
    for name, array in variables.items():
        own = {
            key: {d: x[d] for d in x if d in array.dims} if isinstance(x, Mapping) else x
            for key, x in options.items()
        }
        found[name] = function(array, dim=[d for d in dims if d in array.dims], **own)
    return found


class DatasetHeat:
    """The methods of `DataArrayHeat` for each variable that has the dimension, as ``Dataset.heat``.

    Variables without it are kept as they are. Where a method does arithmetic, it drops cell bounds
    and variables that hold no numbers, if they have the dimension.
    """

    def __init__(self, dataset: xr.Dataset) -> None:
        self._data = dataset

    anomalies = as_method(anomalies)
    convolve = as_method(filters.convolve)
    detrend = as_method(detrend)
    eof = as_method(eof)
    fft = as_method(fourier.transform_method("fft"))
    ifft = as_method(fourier.transform_method("ifft"))
    irfft = as_method(fourier.transform_method("irfft"))
    mca = as_method(mca)
    polyfit = as_method(polyfit)
    regress = as_method(regress)
    rfft = as_method(fourier.transform_method("rfft"))
    rolling = as_method(rolling.rolling)
    rolling_exp = as_method(filters.rolling_exp)
    trend = as_method(trend)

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
        return among(data, {k: resplit(x, dim, parts, method=method) for k, x in chosen.items()})

    @keeps_kind
    def unfold(self, dim: Any, size: Any, step: Any = 1, **options: Any) -> xr.Dataset:
        """Return each variable's windows; see `DataArrayHeat.unfold`."""
        dims = as_dims(self._data, dim, "dim")
        chosen = {k: x for k, x in self._data.data_vars.items() if set(dims) & set(x.dims)}
        found = _along_own_dims(windows.unfold, chosen, dims, size=size, step=step, **options)
        return among(self._data, found, dims)

    @keeps_kind
    def reduce_windows(
        self, op: str, dim: Any, size: Any, step: Any = 1, **options: Any
    ) -> xr.Dataset:
        """Return ``op`` of each variable's windows; see `DataArrayHeat.reduce_windows`."""
        data, dims = self._data, as_dims(self._data, dim, "dim")
        options.update(op=op, size=size, step=step)
        chosen = numeric_variables(data, dims)
        return among(data, _along_own_dims(windows.reduce_windows, chosen, dims, **options), dims)

    @keeps_kind
    def map_windows(
        self, func: Callable[..., Any], dim: Any, size: Any, step: Any = 1, **options: Any
    ) -> xr.Dataset:
        """Return ``func`` of each variable's windows; see `DataArrayHeat.map_windows`."""
        data, dims = self._data, as_dims(self._data, dim, "dim")
        core = as_dims(data, options.get("core_dims", ()), "core_dims")
        found = {
            name: windows.map_windows(array, func, dim, size, step, **options)
            for name, array in with_all(data, dims).items()
        }
        return among(data, found, dims + core)

    @keeps_kind
    def fold(self, dim: Any, step: Any = 1, **options: Any) -> xr.Dataset:
        """Fold each variable along those of ``dim`` that it has; see `DataArrayHeat.fold`."""
        data, dims = self._data, windows.windowed_dims(self._data, dim)
        own = as_dims(data, windows.window_dims(dims, options.get("window_dim")), "window_dim")
        if isinstance(weights := options.get("weights"), Mapping):
            windows.by_dim(dims, weights, "weights")
        if isinstance(chunks := options.get("chunks"), Mapping):
            as_dims(data, list(chunks), "a key of chunks")
        chosen = numeric_variables(data, dims)
        found = _along_own_dims(blending.fold, chosen, dims, step=step, **options)
        return among(data, found, dims + own)

    @keeps_kind
    def blend_windows(
        self, func: Callable[..., Any], dim: Any, size: Any, step: Any, **options: Any
    ) -> xr.Dataset:
        """Blend ``func`` of each variable's patches; see `DataArrayHeat.blend_windows`."""
        data, dims = self._data, windows.windowed_dims(self._data, dim)
        core = as_dims(data, options.get("core_dims", ()), "core_dims")
        found = {
            name: blending.blend_windows(array, func, dim, size, step, **options)
            for name, array in with_all(data, dims).items()
        }
        changed = [d for d in core if any(x.sizes.get(d) != data.sizes[d] for x in found.values())]
        scalings = blending.scalings_by_dim(dims, size, options.get("out_scale", 1), 0)
        changed += [d for d, scaling in scalings.items() if scaling.up != scaling.down]
        return among(data, found, changed)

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
            stencils.require_step_dim(data, step_dim := options.get("step_dim", "step"))
            data = data.drop_vars([step_dim], errors="ignore")
        step = functools.partial(stencils.stencil, func=func, depth=depth, fields=fields, **options)
        if takes > 1 or (is_explicit and takes < 1):
            stepped = step(tuple(arrays.values()), boundary=boundary)
        else:
            sides = boundary if isinstance(boundary, list) else [boundary] * len(arrays)
            if len(sides) != len(arrays):
                raise ValueError(
                    f"a list as boundary needs one entry for each of the variables "
                    f"{list(arrays)}, got {boundary!r}; use a dict to go by dimension"
                )
            stepped = [step(x, boundary=y) for x, y in zip(arrays.values(), sides, strict=True)]
        return among(data, dict(zip(arrays, stepped, strict=True)))

    def _factors(
        self, factor: Callable[..., Any], sample_dim: Hashable, *args: Any, **options: Any
    ) -> list[xr.Dataset]:
        axis_of(self._data, sample_dim, "sample_dim")
        found = {
            name: factor(array, sample_dim, *args, **options)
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
        return QRResult(*self._factors(linalg.qr, sample_dim, feature_dims, **options))

    @keeps_kind
    def svd(self, sample_dim: Hashable, feature_dims: Any = None, **options: Any) -> SVDResult:
        """Return Datasets of each variable's own factors; see `DataArrayHeat.svd`, and `eof`."""
        return SVDResult(*self._factors(linalg.svd, sample_dim, feature_dims, **options))
