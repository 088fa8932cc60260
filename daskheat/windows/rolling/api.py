"""Reductions over sliding windows, without forming the windows."""

import math
import numbers
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from daskheat.core.adapter import Array, meta_like
from daskheat.core.arguments import as_choice, as_dense, as_flag, as_int, require_known_chunks
from daskheat.core.kinds import keeps_kind
from daskheat.windows.arguments import PerAxis, as_axes, as_list, as_windows, per_axis
from daskheat.windows.graph import WindowSource, regroup
from daskheat.windows.plan.chunks import finished_chunks
from daskheat.windows.plan.geometry import Windows
from daskheat.windows.rolling.graph import reduce_in_passes
from daskheat.windows.rolling.kernels.blocks import Stage
from daskheat.windows.rolling.kernels.direct import Direct, Moving, Quantile, Weighted, can_compile
from daskheat.windows.rolling.kernels.summaries import statistic
from daskheat.windows.weights import as_window_weights

_NAMES = "sum", "mean", "min", "max", "var", "std", "median", "quantile"
_OPS = [*_NAMES, *(f"nan{name}" for name in _NAMES), "count"]
# float32 counts exactly up to here.
_LARGEST_COUNT = 2**24


@keeps_kind
def reduce_windows(
    x: Any,
    op: str,
    axis: PerAxis,
    size: PerAxis,
    step: PerAxis = 1,
    *,
    ddof: float = 0,
    q: float | None = None,
) -> Array:
    """Reduce each sliding window of ``x`` to one value, without forming the windows.

    Parameters
    ----------
    x : array_like
        An array with dense NumPy or CuPy chunks, in any chunking. Chunk sizes need to be known
        only along ``axis``.
    op : str
        ``"sum"``, ``"mean"``, ``"min"``, ``"max"``, ``"var"``, ``"std"``, ``"median"`` or
        ``"quantile"``; one of these after ``"nan"`` to skip NaN; or ``"count"`` of what is not NaN.
    axis : int or tuple of int
        The axis to slide along. Several different axes give N-D windows.
    size : int or tuple of int
        The window's length, from 1 to the length of the axis. One integer serves all axes.
    step : int or tuple of int, optional
        The distance between the starts of neighbouring windows.
    ddof : int or float, optional
        For variances and standard deviations: the divisor is the count less ``ddof``.
    q : float
        For quantiles: one number from 0 to 1. Between two values they are interpolated linearly.

    Returns
    -------
    dask.array.Array
        What NumPy's function ``op`` gives for each window, in its dtype but without its
        warnings. An axis of length ``n`` now counts its ``(n - size) // step + 1`` windows.

    See Also
    --------
    rolling : A result for each cell, with NaN skipped.
    unfold : The windows themselves.

    Notes
    -----
    Each result depends on its own window alone: a NaN, an infinity or a huge value leaves no
    trace in the others. Work grows at most with the logarithm of ``size``, and a window may
    span any number of chunks. For a median or quantile, one task holds a whole window.

    Windows are shared out as by `unfold`, so regular chunks give regular chunks, and the other
    axes keep their chunks. Blocks are cut to fewer windows where a wider dtype or partial
    results would make them over twice the larger of the biggest input chunk and
    ``array.chunk-size``. The other axes are cut only where one window a block is still too much.

    Examples
    --------
    >>> import dask.array as da
    >>> import daskheat as dh
    >>> dh.reduce_windows(da.arange(8, chunks=3), "mean", 0, 4, step=2).compute()
    array([1.5, 3.5, 5.5])
    >>> dh.reduce_windows(da.arange(16).reshape(4, 4), "max", (0, 1), 2, step=2).compute()
    array([[ 5,  7],
           [13, 15]])
    """
    x = as_dense(x, "x")
    op = as_choice(op, "op", _OPS)
    windows = as_windows(x, axis, size, step, False)
    dtype, source = _result_dtype(op, x.dtype), WindowSource(x)
    found = reduce_in_passes(x, op, _stage(x, op, windows, dtype, ddof, q), windows, {})
    budget = source.budget.of(dtype.itemsize)
    chunks = finished_chunks(source.chunks, WindowSource(found).chunks, windows, budget)
    return regroup(found, chunks)


@keeps_kind
def rolling(
    x: Any,
    op: str,
    axis: PerAxis,
    size: PerAxis,
    *,
    center: Any = False,
    min_periods: int | None = None,
    weights: Any = None,
    ddof: float = 0,
    q: float | None = None,
) -> Array:
    """Return a statistic of the window at each cell, skipping NaN, as xarray's ``rolling`` does.

    Parameters
    ----------
    x : array_like
        Numbers or booleans, in dense NumPy or CuPy chunks of any sizes.
    op : str
        ``"sum"``, ``"mean"``, ``"min"``, ``"max"``, ``"var"``, ``"std"``, ``"median"``,
        ``"quantile"`` or ``"count"``.
    axis, size : int or tuple of int
        The axes to slide along, and the window's lengths, which may exceed theirs.
    center : bool or tuple of bool
        A window ends at its cell or, if centred, starts ``size // 2`` cells before it.
    min_periods : int, optional
        A window with fewer values gives NaN. By default it must be full.
    weights : array_like, sequence of 1-D arrays, or str, optional
        For ``"sum"`` and ``"mean"``, as for `fold`. The first weight is on the window's first cell.
        A mean divides by the weights of the values that are there.
    ddof, q
        As for `reduce_windows`.

    Returns
    -------
    dask.array.Array
        In ``x``'s shape and chunks. Integers, booleans and counts become float64.

    See Also
    --------
    reduce_windows : Whole windows only, with a step. Its notes on accuracy hold here too.

    Examples
    --------
    >>> import dask.array as da, numpy as np, daskheat as dh
    >>> x = da.from_array([1, 9, np.nan, 4, 5], chunks=2)
    >>> dh.rolling(x, "median", 0, 3, center=True, min_periods=2).compute()
    array([5. , 5. , 6.5, 4.5, 4.5])
    """
    x, name = as_dense(x, "x"), as_choice(op, "op", [*_NAMES, "count"])
    axes = as_axes(axis, x.ndim)
    sizes, centres = per_axis(size, "size", len(axes)), as_list(center, len(axes))
    if len(centres) != len(axes):
        raise ValueError(f"center must be one flag, or one for each axis, got {center!r}")
    require_known_chunks(x, "x", axes)
    least = math.prod(sizes) if min_periods is None else as_int(min_periods, "min_periods", 1)
    if least > math.prod(sizes):
        raise ValueError(
            f"min_periods must be at most the window's {math.prod(sizes)} cells, got {least}"
        )
    if x.dtype.kind not in "biufc":
        raise TypeError(f"rolling needs numbers, got x of dtype {x.dtype}; convert it with astype")
    x = x if x.dtype.kind in "fc" else x.astype(float)
    op = name if name == "count" else f"nan{name}"
    dtype = np.dtype(float) if name == "count" else _result_dtype(name, x.dtype)

    # A window is cut down to what can ever lie on the array.
    windows, padding, used = {}, {}, []
    for a, width, is_centred in zip(axes, sizes, centres, strict=True):
        first, n = width // 2 if as_flag(is_centred, "center") else width - 1, int(x.shape[a])
        before, after = (min(cells, max(0, n - 1)) for cells in (first, width - 1 - first))
        padding[a], windows[a] = (before, after), Windows(before + n + after, before + 1 + after)
        used.append(slice(first - before, first + 1 + after))
    stage = _stage(x, op, windows, dtype, ddof, q, least)
    if weights is not None:
        if name not in ("sum", "mean"):
            raise ValueError(f"weights go only with 'sum' and 'mean'; leave them out for {name!r}")
        kernel = as_window_weights(weights, sizes)[tuple(used)].transpose(np.argsort(axes))
        shape = [windows[a].size if a in windows else 1 for a in range(x.ndim)]
        stage = replace(stage, direct=Weighted(name, kernel.reshape(shape), least))
    if any(x.shape[a] == 0 for a in axes):
        return x.real.astype(dtype) if dtype.kind == "f" else x.copy()
    return regroup(reduce_in_passes(x, name, stage, windows, padding), WindowSource(x).chunks)


def _stage(
    x: Array,
    op: str,
    windows: Mapping[int, Windows],
    dtype: np.dtype,
    ddof: Any,
    q: Any,
    least: int = 0,
) -> Stage:
    """Choose how to reduce. A window with fewer values than ``least`` is to give NaN."""
    name, ddof, q = op.removeprefix("nan"), _as_ddof(ddof, op), _as_quantile(q, op)
    stat, cells = statistic(op, x.dtype, ddof, least), math.prod(w.size for w in windows.values())
    if op in _NAMES or x.dtype.kind not in "fc":
        least = cells
    elif name not in ("sum", "count"):
        least = max(1, least, math.floor(ddof) + 1)
    direct: Direct | None = None
    if q is not None:
        direct = Quantile(q, least)
    elif (
        can_compile(meta_like(x))
        and [along.step for along in windows.values()] == [1]
        and (dtype.kind == "f" or (name == "count" and cells <= _LARGEST_COUNT))
    ):
        direct = Moving(name, least, ddof)
    return Stage(stat, raw=True, weight=1, dtype=dtype, direct=direct)


def _result_dtype(op: str, dtype: np.dtype) -> np.dtype:
    if op.endswith(("median", "quantile")):
        if dtype.kind in "biuf":
            return dtype.newbyteorder("=") if dtype.kind == "f" else np.dtype(float)
    elif dtype.kind in "biufcmM":
        if op == "count":
            return np.dtype(np.int64)
        with suppress(TypeError):
            result: np.dtype = getattr(np, op)(np.zeros((1, 1), dtype), axis=0).dtype
            return result.newbyteorder("=")
    raise TypeError(f"op {op!r} is not defined for x of dtype {dtype}; convert x with astype")


def _as_quantile(q: Any, op: str) -> float | None:
    if not op.endswith("quantile"):
        if q is not None:
            raise ValueError(f"q={q!r} applies only to quantiles; leave it out for op {op!r}")
        return 0.5 if op.endswith("median") else None
    if isinstance(q, bool) or not isinstance(q, numbers.Real):
        raise TypeError(f"a quantile needs q, one number from 0 to 1, got {q!r}")
    if not 0 <= float(q) <= 1:
        raise ValueError(f"q must be from 0 to 1, got {q!r}")
    return float(q)


def _as_ddof(ddof: Any, op: str) -> float:
    if isinstance(ddof, bool) or not isinstance(ddof, numbers.Real):
        raise TypeError(f"ddof must be a real number, got {ddof!r}")
    if not math.isfinite(ddof):
        raise ValueError(f"ddof must be finite, got {ddof!r}")
    if ddof and not op.endswith(("var", "std")):
        raise ValueError(f"ddof={ddof!r} applies only to var and std; leave it out for op {op!r}")
    return float(ddof)
