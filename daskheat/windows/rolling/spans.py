"""Windows that cover a span of a sorted index, such as 90 days, and so vary in length."""

import datetime
import math
from bisect import bisect_left
from collections.abc import Sequence
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np

from daskheat.core.adapter import Array, compute_together, meta_like
from daskheat.core.arguments import nanoseconds_of
from daskheat.core.graph import Graph, cut_label
from daskheat.core.kinds import as_array, is_lazy
from daskheat.core.loops import loop_arrays
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import merge, spans
from daskheat.indexing.pieces import cover
from daskheat.windows.graph import WindowSource, regroup, stream_frames
from daskheat.windows.plan.chunks import fit
from daskheat.windows.rolling.kernels.blocks import Stage
from daskheat.windows.rolling.kernels.ranges import Reach, reduce_spans
from daskheat.windows.weights import as_host_array

# A task holds the pieces, their copy, its result, and scratch of about that size.
_COPIES = 4
# The difference of two places errs by up to this many epsilons of the largest.
_EDGE_EPSILONS = 2


def is_span(size: Any) -> bool:
    """Tell whether ``size`` can only be meant as a span, and not as a number of cells."""
    is_time = isinstance(size, str | datetime.timedelta | np.timedelta64)
    return is_time or isinstance(size, float | np.floating) or hasattr(type(size), "nanos")


def _nanoseconds(size: Any) -> Fraction:
    try:
        if isinstance(size, np.timedelta64):
            if np.datetime_data(size.dtype)[0] == "generic":
                raise TypeError("it has no unit")
            return int(size.astype(np.int64)) * nanoseconds_of(size.dtype)
        from pandas.tseries.frequencies import to_offset

        return Fraction(to_offset(size).nanos)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"size must be a fixed span of time, such as '90D' or '6h', got {size!r}; for weeks, "
            "months or years, give them in days"
        ) from error


def _as_numbers(index: Any) -> tuple[np.ndarray, Fraction | None]:
    """Return the index as int64 or float64, and for times the nanoseconds of its unit."""
    # pandas gives dates with a time zone as objects, unless it is asked for their base dtype.
    if hasattr(getattr(index, "dtype", None), "tz"):
        index = np.asarray(getattr(index, "data", index), index.dtype.base)
    values = as_host_array(getattr(index, "values", index), "index")
    if values.dtype.kind == "O":
        try:
            values = (values - values[:1]).astype("m8[us]")
        except (TypeError, ValueError) as error:
            raise TypeError(
                "index must hold numbers, or dates of one calendar with none missing"
            ) from error
    if values.dtype.kind not in "iufmM":
        raise TypeError(f"index must hold numbers or dates, got dtype {values.dtype}")
    if values.dtype.kind == "M" and np.datetime_data(values.dtype)[0] in ("Y", "M"):
        values = values.astype("M8[D]")
    if values.dtype.kind in "fmM" and (is_missing := ~np.isfinite(values)).any():
        first = int(is_missing.argmax())
        raise ValueError(f"index[{first}] is {values[first]}; drop the cells that have no place")
    if values.dtype.kind in "mM":
        return values.astype(values.dtype.newbyteorder("="), copy=False).view(
            np.int64
        ), nanoseconds_of(values.dtype)
    # Only differences count, so unsigned numbers may move down into the range of signed ones.
    values = values ^ np.uint64(2**63) if values.dtype.char in "LQ" else values
    return values.astype(float if values.dtype.kind == "f" else np.int64, copy=False), None


def _as_reach(index: Any, size: Any, is_centred: bool) -> tuple[np.ndarray, Reach]:
    """Check a sorted index and a span of it. Return the index as numbers, and the span in them."""
    values, unit = _as_numbers(index)
    if (is_behind := values[1:] < values[:-1]).any():
        first = int(is_behind.argmax())
        raise ValueError(
            f"index must be sorted in ascending order, but index[{first + 1}] lies before "
            f"index[{first}]; sort it and the array first"
        )
    is_number = isinstance(size, Real) and not isinstance(size, bool | np.timedelta64)
    if is_number == bool(unit) or not (is_number or is_span(size)):
        wanted = "a span of time, such as '90D'" if unit else "a number"
        held = "times" if unit else "numbers"
        raise TypeError(f"index holds {held}, so size must be {wanted}; got {size!r}")
    span: Any = _nanoseconds(size) / unit if unit else np.asarray(size).item()
    if not 0 < span < math.inf:
        raise ValueError(f"size must be a finite span above 0, got {size!r}")
    back = Fraction(span) / (1 + is_centred)
    if values.dtype.kind == "f":
        # On a grid of tenths, rounding must not decide whether a cell at the very edge is inside.
        eps = np.finfo(getattr(index, "dtype", float)).eps
        slack = min(
            float(_EDGE_EPSILONS * eps * abs(values[:: max(1, len(values) - 1)]).max(initial=0)),
            float(back) / 64,
        )
        return values, Reach(float(back) - slack, float(back) + slack if is_centred else None)
    behind, ahead = (min(x, 2**64 - 1) for x in (math.ceil(back), math.floor(back)))
    return values, Reach(behind, ahead if is_centred else None)


def _cells_of(times: np.ndarray, reach: Reach, windows: range) -> range:
    """Return the cells that these windows hold."""
    cells, first, last = range(len(times)), times[windows[0]].item(), times[windows[-1]].item()
    start = bisect_left(cells, True, key=lambda i: first - times[i].item() < reach.behind)
    if (ahead := reach.ahead) is None:
        return range(start, windows.stop)
    return range(start, bisect_left(cells, True, key=lambda i: times[i].item() - last > ahead))


def _once_index_is_known(
    x: Array, index: Array, op: str, stage: Stage, axis: int, *span: Any
) -> list[Array]:
    return [reduce_in_spans(x, op, stage, axis, compute_together([index])[0], *span)]


def reduce_in_spans(
    x: Array, op: str, stage: Stage, axis: int, index: Any, size: Any, is_centred: bool
) -> Array:
    """Return the reduction of each cell's window, in ``x``'s chunks."""
    index = as_array(index) if is_lazy(index) else index
    shape = index.shape if isinstance(index, Array) else np.shape(index)
    if shape != x.shape[axis : axis + 1]:
        raise ValueError(
            f"index must have one entry for each of the {x.shape[axis]} cells along axis {axis}, "
            f"got shape {shape}"
        )
    if isinstance(index, Array):
        # The values decide which chunks a task reads. The rest can be checked without them.
        if index.dtype != object:
            _as_reach(np.empty(0, index.dtype), size, is_centred)
        like, operands = x.real.astype(stage.dtype), (index, op, stage, axis, size, is_centred)
        return loop_arrays("window", _once_index_is_known, x, *operands, like=[like])[0]
    times, reach = _as_reach(index, size, is_centred)
    # The tasks run later, and by then the user may have changed an array, though not an index.
    times = times.copy() if times.flags.writeable else times
    if not len(times):
        return x.real.astype(stage.dtype)
    source, label = WindowSource(x), f"window-{op}"
    chunks, sizes = list(source.chunks), merge(source.chunks[axis], 0)
    # Blocks far shorter than their windows would each read the same cells again.
    overlaps = [len(_cells_of(times, reach, run)) - len(run) for run in spans(sizes)]
    chunks[axis] = merge(sizes, sum(overlaps) // len(overlaps))
    assert stage.dtype
    itemsize = x.itemsize if stage.direct else stage.stat.fields * stage.stat.dtype.itemsize

    def cost(shape: Sequence[int]) -> int:
        return math.prod(shape) // shape[axis] * (shape[axis] + max(overlaps))

    others = [a for a in range(x.ndim) if a != axis]
    # A task may hold more than it returns, and each cut of the other axes multiplies the tasks.
    budget = source.budget.of(max(itemsize, stage.dtype.itemsize))
    working = fit(tuple(chunks), cost, Budget(budget.share(_COPIES) // 2), [others])
    graph = Graph([x], repr(stage), axis, times, reach, working)
    pieces, labels = [source.plain_pieces(a, working[a]) for a in range(x.ndim)], []
    for i, run in enumerate(spans(working[axis])):
        cells = _cells_of(times, reach, run)
        pieces[axis][i] = cover(source.bounds[axis], cells.start, cells.stop)
        own = graph.constant("window-index", times[cells.start : cells.stop], (i,))
        labels.append((own, range(run.start - cells.start, run.stop - cells.start)))
    for block in np.ndindex(*map(len, working)):
        reads = source.fetch(
            graph, cut_label("window-piece"), [pieces[a][i] for a, i in enumerate(block)]
        )
        graph.add(label, block, reduce_spans, stage, axis, reach, *labels[block[axis]], *reads)
    stream_frames(graph, label, list(map(len, working)), [axis], [x])
    found = graph.array(label, source.restore_unknown(working), meta_like(x, stage.dtype))
    return regroup(found, source.chunks)
