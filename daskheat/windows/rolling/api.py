"""Reductions over sliding windows, without forming the windows."""

import math
import numbers
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from daskheat.core.adapter import Array, broadcast_to, map_blocks, meta_like
from daskheat.core.arguments import (
    as_choice,
    as_dense,
    as_flag,
    as_int,
    as_real,
    require_known_chunks,
    require_same_device,
)
from daskheat.core.kinds import keeps_kind
from daskheat.core.rechunk import rechunk_exactly
from daskheat.windows.arguments import PerAxis, as_axes, as_list, as_windows, per_axis
from daskheat.windows.graph import WindowSource, regroup
from daskheat.windows.halo.boundaries import as_sides
from daskheat.windows.halo.padding import extended, has_boundary, with_constant_for_none
from daskheat.windows.plan.chunks import finished_chunks
from daskheat.windows.plan.geometry import Windows
from daskheat.windows.rolling.graph import reduce_in_passes
from daskheat.windows.rolling.kernels.blocks import Stage
from daskheat.windows.rolling.kernels.direct import Direct, Moving, Quantile, Weighted, can_compile
from daskheat.windows.rolling.kernels.summaries import PAIRED, as_pairs, statistic
from daskheat.windows.rolling.spans import is_span, reduce_in_spans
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

    Sums are taken in double precision or more. Variances are taken about a cell of the window, so
    a common offset costs no digits; if the squared deviations overflow float64, the result is
    infinity or NaN. Quantiles of dates or complex numbers are a `TypeError`.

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
    found = reduce_in_passes(x, op, _stage(x, op, windows, dtype, ddof, q), windows, {}, {})
    budget = source.budget.of(dtype.itemsize)
    chunks = finished_chunks(source.chunks, WindowSource(found).chunks, windows, budget)
    return regroup(found, chunks)


@keeps_kind
def rolling(
    x: Any,
    op: str,
    axis: PerAxis,
    size: Any,
    *,
    center: Any = False,
    min_periods: int | None = None,
    weights: Any = None,
    ddof: float = 0,
    q: float | None = None,
    index: Any = None,
    other: Any = None,
    boundary: Any = "none",
) -> Array:
    """Return a statistic of the window at each cell, skipping NaN, as xarray's ``rolling`` does.

    Parameters
    ----------
    x : array_like
        Numbers or booleans, in dense NumPy or CuPy chunks of any sizes.
    op : str
        ``"sum"``, ``"mean"``, ``"min"``, ``"max"``, ``"var"``, ``"std"``, ``"median"``,
        ``"quantile"`` or ``"count"``; or with ``other``, ``"cov"`` or ``"corr"``.
    axis, size : int or tuple of int
        The axes to slide along, and the window's lengths, which may exceed theirs. With an
        ``index``, ``size`` is a span of that, such as ``"90D"``, a timedelta or ``2.5``. A span of
        time that is not a ``numpy.timedelta64`` is read by pandas.
    center : bool or tuple of bool
        A window ends at its cell or, if centred, starts ``size // 2`` cells before it.
    min_periods : int, optional
        A window with fewer values gives NaN. By default it must be full, or with an ``index``
        have one value; with none, even ``"count"`` is NaN, as in xarray.
    weights : array_like, sequence of 1-D arrays, or str, optional
        For ``"sum"`` and ``"mean"``, as for `fold`. The first weight is on the window's first cell.
        A mean divides by the weights of the values that are there, and is not finite where those
        add up to 0. A cell of weight 0 adds nothing, even if it is infinite, but ``min_periods``
        counts it like any other.
    ddof, q
        As for `reduce_windows`. A covariance takes ``ddof`` too.
    index : array_like, optional
        Where the cells lie along one ``axis``: ascending numbers, ``datetime64`` or cftime dates.
        As in pandas, the window at ``t`` reaches from after ``t - size`` to its own cell or, if
        centred, from after ``t - size / 2`` to ``t + size / 2``. A lazy index is computed first,
        and ``x`` is then kept in the workers' memory.
    other : array_like, optional
        The second variable, which broadcasts to ``x``. Only cells where both have a value count.
    boundary : str, number, Profile, tuple or dict, optional
        What lies beyond the array, as for `halo`: ``{1: "periodic"}`` wraps around axis 1. By
        default windows end there.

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
    x, name = as_dense(x, "x"), as_choice(op, "op", [*_NAMES, "count", *PAIRED])
    axes, sides = as_axes(axis, x.ndim), as_sides(boundary, x.ndim)
    centres = [as_flag(flag, "center") for flag in as_list(center, len(axes))]
    if len(centres) != len(axes):
        raise ValueError(f"center must be one flag, or one for each axis, got {center!r}")
    require_known_chunks(x, "x", axes)
    variables, chunks = _as_variables(x, other, name), WindowSource(x).chunks
    op, dtype = (
        name if name == "count" else f"nan{name}",
        np.result_type(*(y.dtype for y in variables)),
    )
    dtype = (
        np.dtype(float)
        if name == "count"
        else _result_dtype("std" if other is not None else name, dtype)
    )
    least = None if min_periods is None else as_int(min_periods, "min_periods", 1)
    if index is not None:
        if axes[1:] or weights is not None or has_boundary(sides[axes[0]]):
            raise ValueError("a window over an index takes one axis, and no weights or boundary")
        x = _as_one(variables)
        stage = _stage(x, op, {axes[0]: Windows(1, 1)}, dtype, ddof, q, least or 1)
        return reduce_in_spans(x, name, stage, axes[0], index, size, centres[0])
    if any(map(is_span, as_list(size))):
        raise TypeError(
            f"size must be an integer, got {size!r}; a span needs index=, the cells' places"
        )
    sizes = per_axis(size, "size", len(axes))
    if (least := least or math.prod(sizes)) > math.prod(sizes):
        raise ValueError(
            f"min_periods must be at most the window's {math.prod(sizes)} cells, got {least}"
        )

    windows, padding, depths, used = {}, {}, [(0, 0)] * x.ndim, []
    for a, width, is_centred in zip(axes, sizes, centres, strict=True):
        first, n = width // 2 if is_centred else width - 1, int(x.shape[a])
        before, after = first, width - 1 - first
        if has_boundary(sides[a]) and n:
            depths[a] = before, after
        else:
            # The window is cut down to what can ever lie on the array.
            padding[a] = before, after = min(before, max(0, n - 1)), min(after, max(0, n - 1))
        windows[a] = Windows(before + n + after, before + 1 + after)
        used.append(slice(first - before, first + 1 + after))
    if any(map(any, depths)):
        sides = with_constant_for_none(sides, math.nan)
        variables = [extended(y, tuple(depths), sides) for y in variables]
    stage = _stage(cells := _as_one(variables), op, windows, dtype, ddof, q, least)
    if weights is not None:
        if name not in ("sum", "mean"):
            raise ValueError(f"weights go only with 'sum' and 'mean'; leave them out for {name!r}")
        kernel = as_window_weights(weights, sizes)[tuple(used)].transpose(np.argsort(axes))
        shape = [windows[a].size if a in windows else 1 for a in range(x.ndim)]
        stage = replace(stage, direct=Weighted(name, kernel.reshape(shape), least))
    if any(x.shape[a] == 0 for a in axes):
        return x.real.astype(dtype) if dtype.kind == "f" else x.copy()
    kept = {a: chunks[a] for a in axes}
    return regroup(reduce_in_passes(cells, name, stage, windows, padding, kept), chunks)


def _as_variables(x: Array, other: Any, name: str) -> list[Array]:
    """Return ``x``, and ``other`` in its shape and chunks if it is given, as floating point."""
    if (other is None) == (name in PAIRED):
        raise ValueError(f"'cov' and 'corr' need other=, and no other op takes it; got op {name!r}")
    given = {"x": x} if other is None else {"x": x, "other": as_dense(other, "other")}
    for label, y in given.items():
        if y.dtype.kind not in ("biufc" if other is None else "biuf"):
            raise TypeError(
                f"rolling needs {'' if other is None else 'real '}numbers, got {label} of dtype "
                f"{y.dtype}; convert it with astype"
            )
    found = [y if y.dtype.kind in "fc" else y.astype(float) for y in given.values()]
    if other is None:
        return found
    require_same_device(**given)
    for label, y in given.items():
        require_known_chunks(y, label)
    x, y = found
    if y.ndim > x.ndim or any(
        n not in (1, m) for n, m in zip(y.shape[::-1], x.shape[::-1], strict=False)
    ):
        raise ValueError(
            f"other must broadcast to x's shape {x.shape}, got {y.shape}; give a series the axes "
            "of x, as with other[:, None, None]"
        )
    y = y[(None,) * (x.ndim - y.ndim)]
    own = tuple(
        sizes if n == sum(sizes) else (1,) for n, sizes in zip(y.shape, x.chunks, strict=True)
    )
    return [x, broadcast_to(rechunk_exactly(y, own, "tasks"), x.shape, x.chunks)]


def _as_one(variables: Sequence[Array]) -> Array:
    """Return one variable, or two as the parts of complex cells, which then travel together."""
    if len(variables) == 1:
        return variables[0]
    meta = meta_like(variables[0], dtype := np.result_type(*(x.dtype for x in variables), 1j))
    paired: Array = map_blocks(as_pairs, *variables, dtype, meta=meta, dtype=dtype)
    return paired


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
    elif name not in ("sum", "count", "corr"):
        least = max(1, least, math.floor(ddof) + 1)
    direct: Direct | None = None
    if q is not None:
        direct = Quantile(q, least)
    elif (
        can_compile(meta_like(x, dtype if name in PAIRED else None))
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
    if not math.isfinite(as_real(ddof, "ddof")):
        raise ValueError(f"ddof must be finite, got {ddof!r}")
    if ddof and not op.endswith(("var", "std", *PAIRED)):
        raise ValueError(
            f"ddof={ddof!r} applies only to var, std and cov; leave it out for op {op!r}"
        )
    return float(ddof)
