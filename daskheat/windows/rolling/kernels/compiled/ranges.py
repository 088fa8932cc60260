"""Statistics of windows whose starts and stops both ascend, in a few operations a cell.

As in `moving`, a window joins a scan back from a border and a scan on from it. Here the border
moves to the end of the first window that starts beyond it.

A state is that of `states` for each of two variables, and the sum of their gaps' products.
"""

from functools import cache
from typing import Any

import numpy as np

from daskheat.backends.compiler import by_dtype, compiled, step
from daskheat.windows.rolling.kernels.compiled import states
from daskheat.windows.rolling.kernels.compiled.states import ANCHORED, CORR, COV, KINDS, VAR


@by_dtype
def _find_bounds(
    times: Any, first: int, behind: Any, ahead: Any, is_centred: bool, bounds: Any
) -> None:
    count, at = bounds.shape[1], np.uintp
    # Each step moves one of two cursors without a branch, which the processor could not predict.
    i = start = 0
    while i < count:
        is_far = times[at(first + i)] - times[at(start)] >= behind
        bounds[0, at(i)], bounds[1, at(i)] = start, first + i + 1
        i, start = i + (not is_far), start + is_far
    i, last = 0, first
    while is_centred and i < count:
        is_near = last + 1 < len(times) and (
            last < first + i or times[at(last + 1)] - times[at(first + i)] <= ahead
        )
        bounds[1, at(i)] = last + 1
        i, last = i + (not is_near), last + is_near


def window_bounds(
    times: np.ndarray, windows: range, behind: float, ahead: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the starts and the stops of the ``windows``, given their `Reach`."""
    # The difference of two sorted integers may pass the signed range, but not the unsigned one.
    times = times.view(np.uint64) if times.dtype.kind == "i" else times
    bounds, number = (
        np.empty((2, len(windows)), np.int32 if len(times) < 2**31 else np.int64),
        times.dtype.type,
    )
    _find_bounds(
        times, windows.start, number(behind), number(ahead or 0), ahead is not None, bounds
    )
    return bounds[0], bounds[1]


@step
def _empty(kind: int) -> Any:
    return states.empty(kind, np.nan), states.empty(kind, np.nan), 0.0


@step
def _load(kind: int, kept: Any, i: int) -> Any:
    if kind < COV:
        return states.load(kind, kept, i), states.empty(kind, np.nan), 0.0
    return states.load(kind, kept, i), (kept[0, i], kept[4, i], kept[5, i], kept[6, i]), kept[7, i]


@step
def _store(kind: int, kept: Any, i: int, state: Any) -> None:
    x, y, products = state
    states.store(kind, kept, i, x)
    if kind >= COV:
        kept[4, i], kept[5, i], kept[6, i], kept[7, i] = y[1], y[2], y[3], products


@step
def _add(kind: int, state: Any, cell: Any) -> Any:
    """Add a cell. That of a pair is complex, and its real part is NaN if either is missing."""
    first = np.float64(cell.real)
    second = np.float64(cell.imag) if first == first else np.nan
    x, y = states.add(kind, state[0], first), states.add(kind, state[1], second)
    return x, y, state[2] + ((first - x[1]) * (second - y[1]) if first == first else 0.0)


@step
def _about(state: Any, first: float, second: float) -> Any:
    x, y, products = state
    moved = states.about(x, first), states.about(y, second)
    if x[0] > 0:
        products += (x[1] - first) * moved[1][2] + (y[1] - second) * x[2]
    return moved[0], moved[1], products


@step
def _moves(count: int) -> bool:
    return count & (ANCHORED - 1) == ANCHORED - 1


@step
def _next(kind: int, state: Any, cell: Any, moves_anchor: bool) -> Any:
    if kind >= VAR and moves_anchor:
        x, y, _ = state
        state = _about(state, x[1] + x[2] / x[0], y[1] + y[2] / y[0])
    return _add(kind, state, cell)


@step
def _finish(kind: int, left: Any, right: Any, least: float, ddof: float) -> float:
    if kind < COV:
        return states.finish(kind, left[0], right[0], least, ddof)
    x, y, _ = left if left[0][0] > right[0][0] else right
    (x, y, products), (u, v, more) = _about(left, x[1], y[1]), _about(right, x[1], y[1])
    count, first, second = x[0] + u[0], x[2] + u[2], y[2] + v[2]
    share = 1 / count
    value = products + more - first * (second * share)
    if kind == CORR:
        spreads = (
            abs(x[3] + u[3] - first * (first * share)),
            abs(y[3] + v[3] - second * (second * share)),
        )
        value /= np.sqrt(spreads[0]) * np.sqrt(spreads[1])
        value = 1.0 if value > 1 else -1.0 if value < -1 else value
    else:
        value /= count - ddof
    return value if count >= least else np.nan


@cache
def _along_rows(kind: int, dtype: str) -> Any:
    def along_rows(
        cells: Any, starts: Any, stops: Any, out: Any, back: Any, least: float, ddof: float
    ) -> None:
        at = np.uintp
        for row in range(len(cells)):
            border, stop, on = 0, 0, _empty(kind)
            for number in range(len(starts)):
                start = starts[number]
                if start >= border:
                    border = stop = stops[number]
                    state = on = _empty(kind)
                    for j in range(border - start):
                        state = _next(kind, state, cells[row, at(border - 1 - j)], _moves(j))
                        _store(kind, back, at(j), state)
                while stop < stops[number]:
                    on, stop = (
                        _next(kind, on, cells[row, at(stop)], _moves(stop - border)),
                        stop + 1,
                    )
                left = _load(kind, back, at(border - 1 - start))
                out[row, number] = _finish(kind, left, on, least, ddof)

    return compiled(along_rows, kind, dtype)


@cache
def _across_lanes(kind: int, dtype: str) -> Any:
    def across_lanes(
        cells: Any, starts: Any, stops: Any, out: Any, back: Any, on: Any, least: float, ddof: float
    ) -> None:
        inner, at = out.shape[2], np.uintp
        for row in range(len(cells)):
            for first in range(0, inner, back.shape[2]):
                lanes = min(back.shape[2], inner - first)
                border = stop = 0
                for number in range(len(starts)):
                    if starts[number] >= border:
                        border = stop = stops[number]
                        for i in range(lanes):
                            _store(kind, on, i, _empty(kind))
                            _store(kind, back[0], i, _empty(kind))
                        for j in range(border - starts[number]):
                            values, moves = cells[row, at(border - 1 - j)], _moves(j)
                            before, after = back[at(j)], back[at(j + 1)]
                            for i in range(lanes):
                                state = _next(
                                    kind, _load(kind, before, i), values[at(first + i)], moves
                                )
                                _store(kind, after, i, state)
                    while stop < stops[number]:
                        values, moves = cells[row, at(stop)], _moves(stop - border)
                        for i in range(lanes):
                            _store(
                                kind,
                                on,
                                i,
                                _next(kind, _load(kind, on, i), values[at(first + i)], moves),
                            )
                        stop += 1
                    kept, found = back[at(border - starts[number])], out[row, number]
                    for i in range(lanes):
                        left, right = _load(kind, kept, i), _load(kind, on, i)
                        found[at(first + i)] = _finish(kind, left, right, least, ddof)

    return compiled(across_lanes, kind, dtype)


def reduce_ranges(
    name: str,
    starts: Any,
    stops: Any,
    cells: np.ndarray,
    out: np.ndarray,
    least: float,
    ddof: float,
) -> None:
    """Reduce these ranges of the middle one of three contiguous axes."""
    kind, longest, inner = KINDS.index(name), int((stops - starts).max()), out.shape[2]
    fields, options = 8 if kind >= COV else 4, (float(least), float(ddof))
    if inner == 1:
        back = np.empty((fields, longest | 1))
        _along_rows(kind, cells.dtype.name)(
            cells[..., 0], starts, stops, out[..., 0], back, *options
        )
    else:
        kept = np.empty((longest + 2, fields, states.lanes_for(longest, inner)))
        _across_lanes(kind, cells.dtype.name)(
            cells, starts, stops, out, kept[1:], kept[0], *options
        )
