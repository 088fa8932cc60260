"""Sums, extremes and variances of every window, in a few operations a cell (van Herk).

Windows are taken in runs no longer than their size, so that one border cuts them all. One scan goes
back from that border and one goes on from it. A window joins a state of each, and so holds no trace
of any cell outside it, as a running sum would.

A state is a count, an anchor, a sum and a sum of squares. A variance sums the distances to the
anchor, which is a value next to the border, and so lies in every window that the scan serves.
"""

from functools import cache
from typing import Any

import numpy as np

from daskheat.backends.compiler import by_dtype, compiled, step

_SUM, _MEAN, _COUNT, _MIN, _MAX, _VAR, _STD = range(7)
_KINDS = "sum", "mean", "count", "min", "max", "var", "std"
# An anchor that is an outlier costs a factor of the count in accuracy, so this often it moves.
_ANCHORED = 1024
# The states of a run, over all its lanes, stay in the cache if they are about this many.
_STATES, _FEWEST_LANES = 2**11, 8


@step
def _empty(kind: int, anchor: float) -> tuple[float, float, float, float]:
    total = np.inf if kind == _MIN else -np.inf if kind == _MAX else 0.0
    return 0.0, anchor if kind >= _VAR else 0.0, total, 0.0


@step
def _add(kind: int, state: Any, x: float) -> tuple[float, float, float, float]:
    count, anchor, total, squares = state
    if kind == _MIN:
        total = x if x < total else total
    elif kind == _MAX:
        total = x if x > total else total
    else:
        if kind >= _VAR:
            anchor = anchor if anchor == anchor else x
        gap = x - anchor if x == x else 0.0
        total, squares = total + gap, squares + gap * gap
    return count + (1.0 if x == x else 0.0), anchor, total, squares


@step
def _about(state: Any, anchor: float) -> tuple[float, float, float, float]:
    count, own, total, squares = state
    shift = own - anchor if count > 0 else 0.0
    moved = total + count * shift
    return count, anchor, moved, squares + shift * (total + moved)


@step
def _value(kind: int, count: float, total: float, squares: float, ddof: float) -> float:
    if kind < _VAR:
        return total / count if kind == _MEAN else count if kind == _COUNT else total
    # Underflow can leave a tiny negative number. With a fixed count, no division is in the loop.
    variance = abs(squares - total * (total * (1 / count))) * (1 / max(count - ddof, 0.0))
    return np.sqrt(variance) if kind == _STD else variance


@step
def _finish(kind: int, left: Any, right: Any, least: float, ddof: float) -> float:
    if kind >= _VAR:
        anchor = left[1] if left[0] > right[0] else right[1]
        left, right = _about(left, anchor), _about(right, anchor)
    count, total = left[0] + right[0], left[2] + right[2]
    if _MIN <= kind <= _MAX:
        total = min(left[2], right[2]) if kind == _MIN else max(left[2], right[2])
    return _value(kind, count, total, left[3] + right[3], ddof) if count >= least else np.nan


@step
def _load(kind: int, states: Any, i: int) -> tuple[float, float, float, float]:
    if kind >= _VAR:
        return states[0, i], states[1, i], states[2, i], states[3, i]
    return states[0, i], 0.0, states[2, i], 0.0


@step
def _store(kind: int, states: Any, i: int, state: Any) -> None:
    states[0, i], states[2, i] = state[0], state[2]
    if kind >= _VAR:
        states[1, i], states[3, i] = state[1], state[3]


@step
def _next(kind: int, state: Any, x: float, number: int) -> tuple[float, float, float, float]:
    if kind >= _VAR and number % _ANCHORED == _ANCHORED - 1:
        state = _about(state, state[1] + state[2] / state[0])
    return _add(kind, state, x)


@step
def _without_gaps(kind: int, cells: Any, out: Any, back: Any, on: Any, ddof: float) -> bool:
    """Give a full run the same results with no tests for NaN, and tell whether it had none."""
    size, at = len(out), np.uintp
    anchor = np.float64(cells[at(size - 1)]) if kind >= _VAR else 0.0
    left = right = left_squares = right_squares = 0.0
    for j in range(size):
        # The two scans do not wait for each other.
        gap = cells[at(size - 1 - j)] - anchor
        left, left_squares = left + gap, left_squares + gap * gap
        back[2, at(size - 1 - j)], on[2, at(j)] = left, right
        if kind >= _VAR:
            back[3, at(size - 1 - j)], on[3, at(j)] = left_squares, right_squares
        gap = cells[at(size + j)] - anchor
        right, right_squares = right + gap, right_squares + gap * gap
    if np.isnan(left + right):
        return False
    for j in range(size):
        out[j] = _value(kind, np.float64(size), back[2, j] + on[2, j], back[3, j] + on[3, j], ddof)
    return True


@cache
def _along_rows(kind: int, dtype: str) -> Any:
    def along_rows(cells: Any, out: Any, back: Any, on: Any, least: float, ddof: float) -> None:
        count, at = out.shape[1], np.uintp  # Unsigned indices need no test for wrapping around.
        size = cells.shape[1] - count + 1
        for row in range(len(cells)):
            for start in range(0, count, size):
                run, state = min(size, count - start), _empty(kind, np.nan)
                if (kind <= _MEAN or kind >= _VAR) and least <= size < min(
                    count - start, _ANCHORED
                ):
                    results = out[row, start : start + size]
                    if _without_gaps(kind, cells[row, start:], results, back, on, ddof):
                        continue
                for j in range(run):
                    state = _next(kind, state, np.float64(cells[row, at(start + run - 1 - j)]), j)
                    _store(kind, back, at(run - 1 - j), state)
                state = _empty(kind, np.float64(cells[row, at(start + run - 1)]))
                _store(kind, on, at(0), state)
                for j in range(size - 1):
                    state = _next(kind, state, np.float64(cells[row, at(start + run + j)]), j)
                    _store(kind, on, at(max(0, j + 1 + run - size)), state)
                for j in range(run):
                    left, right = _load(kind, back, at(j)), _load(kind, on, at(j))
                    out[row, at(start + j)] = _finish(kind, left, right, least, ddof)

    return compiled(along_rows, kind, dtype)


@cache
def _across_lanes(kind: int, dtype: str) -> Any:
    def across_lanes(cells: Any, out: Any, states: Any, on: Any, least: float, ddof: float) -> None:
        (count, inner), at = out.shape[1:], np.uintp
        size, width = cells.shape[1] - count + 1, states.shape[2]
        for row in range(len(cells)):
            for first in range(0, inner, width):
                lanes = min(width, inner - first)
                for start in range(0, count, size):
                    run = min(size, count - start)
                    # The way back, whose states are kept, and then the way on.
                    for j in range(run + size):
                        is_back = j < run
                        number = j if is_back else j - run
                        if number == 0:
                            for i in range(lanes):
                                _store(kind, on, i, _empty(kind, np.nan))
                        if kind >= _VAR and number % _ANCHORED == _ANCHORED - 1:
                            for i in range(lanes):
                                _store(kind, on, i, _next(kind, _load(kind, on, i), np.nan, number))
                        if j >= size and not is_back:
                            back, found = states[j - size], out[row, start + j - size]
                            for i in range(lanes):
                                left, right = _load(kind, back, i), _load(kind, on, i)
                                found[at(first + i)] = _finish(kind, left, right, least, ddof)
                        if j < run + size - 1:
                            values = cells[row, start + (run - 1 - j if is_back else j)]
                            for i in range(lanes):
                                x = np.float64(values[at(first + i)])
                                _store(kind, on, i, _add(kind, _load(kind, on, i), x))
                        if is_back:
                            kept = states[run - 1 - j]
                            for i in range(lanes):
                                _store(kind, kept, i, _load(kind, on, i))

    return compiled(across_lanes, kind, dtype)


def move(name: str, cells: np.ndarray, out: np.ndarray, least: float, ddof: float) -> None:
    """Reduce the windows along the middle one of three contiguous axes; the last may be 1 long."""
    kind, (_, count, inner) = _KINDS.index(name), out.shape
    run, options = min(count, cells.shape[1] - count + 1), (float(least), float(ddof))
    if inner == 1:
        states = np.empty((2, 4, run + 8))
        _along_rows(kind, cells.dtype.name)(cells[..., 0], out[..., 0], *states, *options)
    else:
        width = min(inner, _FEWEST_LANES * max(1, _STATES // run // _FEWEST_LANES) + _FEWEST_LANES)
        states = np.empty((run + 1, 4, width))
        _across_lanes(kind, cells.dtype.name)(cells, out, states[1:], states[0], *options)


@by_dtype
def _weighted(cells: Any, offsets: Any, weights: Any, out: Any) -> None:
    for start in range(0, len(out), _STATES):
        for k in range(len(weights)):
            weight, first = weights[k], start + offsets[k]
            for i in range(min(_STATES, len(out) - start)):
                out[np.uintp(start + i)] += weight * cells[np.uintp(first + i)]


def correlate(cells: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each window's weighted sum. Cells of weight 0 are not read."""
    places = np.nonzero(weights)
    out = np.zeros(cells.shape, cells.dtype)
    # In the flattened array a window's cells lie at fixed offsets from its first.
    last = np.ravel_multi_index(tuple(np.subtract(cells.shape, weights.shape)), cells.shape)
    offsets = np.ravel_multi_index(places, cells.shape)
    _weighted(cells.ravel(), offsets, weights[places], out.ravel()[: last + 1])
    return out[
        tuple(slice(n - size + 1) for n, size in zip(cells.shape, weights.shape, strict=True))
    ]
