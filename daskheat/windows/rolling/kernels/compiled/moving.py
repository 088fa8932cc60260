"""Sums, extremes and variances of every window, in a few operations a cell (van Herk).

Windows are taken in runs no longer than their size, so that one border cuts them all. One scan goes
back from that border and one goes on from it. A window joins a state of each, and so holds no trace
of any cell outside it, as a running sum would.
"""

from functools import cache
from typing import Any

import numpy as np

from daskheat.backends.compiler import compiled, step
from daskheat.windows.rolling.kernels.compiled.states import (
    ANCHORED,
    KINDS,
    MEAN,
    VAR,
    about,
    add,
    empty,
    finish,
    lanes_for,
    load,
    store,
    value,
)


@step
def _next(kind: int, state: Any, x: float, number: int) -> tuple[float, float, float, float]:
    if kind >= VAR and number % ANCHORED == ANCHORED - 1:
        state = about(state, state[1] + state[2] / state[0])
    return add(kind, state, x)


@step
def _without_gaps(kind: int, cells: Any, out: Any, back: Any, on: Any, ddof: float) -> bool:
    """Give a full run the same results with no tests for NaN, and tell whether it had none."""
    size, at = len(out), np.uintp
    anchor = np.float64(cells[at(size - 1)]) if kind >= VAR else 0.0
    left = right = left_squares = right_squares = 0.0
    for j in range(size):
        # The two scans do not wait for each other.
        gap = cells[at(size - 1 - j)] - anchor
        left, left_squares = left + gap, left_squares + gap * gap
        back[2, at(size - 1 - j)], on[2, at(j)] = left, right
        if kind >= VAR:
            back[3, at(size - 1 - j)], on[3, at(j)] = left_squares, right_squares
        gap = cells[at(size + j)] - anchor
        right, right_squares = right + gap, right_squares + gap * gap
    if np.isnan(left + right):
        return False
    for j in range(size):
        out[j] = value(kind, np.float64(size), back[2, j] + on[2, j], back[3, j] + on[3, j], ddof)
    return True


@cache
def _along_rows(kind: int, dtype: str) -> Any:
    def along_rows(cells: Any, out: Any, back: Any, on: Any, least: float, ddof: float) -> None:
        count, at = out.shape[1], np.uintp  # Unsigned indices need no test for wrapping around.
        size = cells.shape[1] - count + 1
        for row in range(len(cells)):
            for start in range(0, count, size):
                run, state = min(size, count - start), empty(kind, np.nan)
                if (kind <= MEAN or kind >= VAR) and least <= size < min(count - start, ANCHORED):
                    results = out[row, start : start + size]
                    if _without_gaps(kind, cells[row, start:], results, back, on, ddof):
                        continue
                for j in range(run):
                    state = _next(kind, state, np.float64(cells[row, at(start + run - 1 - j)]), j)
                    store(kind, back, at(run - 1 - j), state)
                state = empty(kind, np.float64(cells[row, at(start + run - 1)]))
                store(kind, on, at(0), state)
                for j in range(size - 1):
                    state = _next(kind, state, np.float64(cells[row, at(start + run + j)]), j)
                    store(kind, on, at(max(0, j + 1 + run - size)), state)
                for j in range(run):
                    left, right = load(kind, back, at(j)), load(kind, on, at(j))
                    out[row, at(start + j)] = finish(kind, left, right, least, ddof)

    return compiled(along_rows, kind, dtype)


@step
def _move_anchors(kind: int, states: Any, lanes: int, number: int) -> None:
    """Move the lanes' anchors as `_next` does, but apart from the loops that must be fast."""
    if kind >= VAR and number % ANCHORED == ANCHORED - 1:
        for i in range(lanes):
            store(kind, states, i, _next(kind, load(kind, states, i), np.nan, number))


@cache
def _across_lanes(kind: int, dtype: str) -> Any:
    def across_lanes(cells: Any, out: Any, back: Any, on: Any, least: float, ddof: float) -> None:
        count, inner = out.shape[1:]
        size, width = cells.shape[1] - count + 1, back.shape[2]
        for row in range(len(cells)):
            for first in range(0, inner, width):
                lanes = min(width, inner - first)
                for start in range(0, count, size):
                    run = min(size, count - start)
                    for i in range(lanes):
                        store(kind, on, i, empty(kind, np.nan))
                    for j in range(run):
                        old, new = back[run - j] if j else on, back[run - 1 - j]
                        values = cells[row, start + run - 1 - j, first:]
                        for i in range(lanes):
                            x = np.float64(values[i])
                            store(kind, new, i, add(kind, load(kind, old, i), x))
                        _move_anchors(kind, new, lanes, j + 1)
                    for j in range(size):
                        window = j + run - size
                        if window >= 0:
                            kept, found = back[window], out[row, start + window, first:]
                            for i in range(lanes):
                                left, right = load(kind, kept, i), load(kind, on, i)
                                found[i] = finish(kind, left, right, least, ddof)
                        if j < size - 1:
                            values = cells[row, start + run + j, first:]
                            for i in range(lanes):
                                x = np.float64(values[i])
                                store(kind, on, i, add(kind, load(kind, on, i), x))
                            _move_anchors(kind, on, lanes, j + 1)

    return compiled(across_lanes, kind, dtype)


def move(name: str, cells: np.ndarray, out: np.ndarray, least: float, ddof: float) -> None:
    """Reduce the windows along the middle one of three contiguous axes; the last may be 1 long."""
    kind, (_, count, inner) = KINDS.index(name), out.shape
    run, options = min(count, cells.shape[1] - count + 1), (float(least), float(ddof))
    if inner == 1:
        states = np.empty((2, 4, run + 8))
        _along_rows(kind, cells.dtype.name)(cells[..., 0], out[..., 0], *states, *options)
    else:
        states = np.empty((run + 1, 4, lanes_for(run, inner)))
        _across_lanes(kind, cells.dtype.name)(cells, out, states[1:], states[0], *options)
