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
    start, stop, at = 0, first, np.uintp
    for i in range(bounds.shape[1]):
        own = times[at(first + i)]
        while own - times[at(start)] >= behind:
            start += 1
        stop = max(stop, first + i + 1)
        while is_centred and stop < len(times) and times[at(stop)] - own <= ahead:
            stop += 1
        bounds[0, i], bounds[1, i] = start, stop


def window_bounds(
    times: np.ndarray, windows: range, behind: float, ahead: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the starts and the stops of the ``windows``, given their `Reach`."""
    # The difference of two sorted integers may pass the signed range, but not the unsigned one.
    times = times.view(np.uint64) if times.dtype.kind == "i" else times
    bounds, number = np.empty((2, len(windows)), np.intp), times.dtype.type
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
def _over_ranges(kind: int, dtype: str, is_signal: bool) -> Any:
    def over_ranges(
        cells: Any, starts: Any, stops: Any, out: Any, back: Any, on: Any, least: float, ddof: float
    ) -> None:
        inner, at = out.shape[2], np.uintp
        for row in range(len(cells)):
            for first in range(0, inner, back.shape[2]):
                # With a constant 1, the compiler drops the loops over the lanes.
                lanes = 1 if is_signal else min(back.shape[2], inner - first)
                border = stop = 0
                for number in range(len(starts)):
                    if starts[number] >= border:
                        border = stop = stops[number]
                        for i in range(lanes):
                            _store(kind, on, i, _empty(kind))
                            _store(kind, back[0], i, _empty(kind))
                        for j in range(border - starts[number]):
                            values, moves = (
                                cells[row, at(border - 1 - j)],
                                j % ANCHORED == ANCHORED - 1,
                            )
                            before, after = back[at(j)], back[at(j + 1)]
                            for i in range(lanes):
                                state = _next(
                                    kind, _load(kind, before, i), values[at(first + i)], moves
                                )
                                _store(kind, after, i, state)
                    while stop < stops[number]:
                        values, moves = (
                            cells[row, at(stop)],
                            (stop - border) % ANCHORED == ANCHORED - 1,
                        )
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

    return compiled(over_ranges, kind, dtype, is_signal)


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
    kept = np.empty((longest + 2, 8 if kind >= COV else 4, states.lanes_for(longest, inner)))
    loop = _over_ranges(kind, cells.dtype.name, inner == 1)
    loop(cells, starts, stops, out, kept[1:], kept[0], float(least), float(ddof))
