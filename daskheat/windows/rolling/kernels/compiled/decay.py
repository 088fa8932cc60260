"""The scan of `kernels.decay`, one cell at a time."""

from functools import cache
from typing import Any

import numpy as np

from daskheat.backends.compiler import compiled, step
from daskheat.windows.rolling.kernels.compiled.states import KINDS, MEAN, STD, SUM, VAR

# The states of this many lanes stay in the first-level cache.
_LANES = 512


@step
def _add(kind: int, state: Any, x: float, decay: float) -> Any:
    seen, weight, mean, spread, pairs = state
    old = weight * decay
    if x != x:
        return seen, old, mean, spread, pairs
    if decay == 0:
        return 1.0, 1.0, x, 0.0, 0.0
    new = 1 / (old + 1)
    kept, gap = old * new, x - mean
    if kind < VAR:
        return 1.0, old + 1, kept * mean + new * x, 0.0, 0.0
    spread = kept * spread + (kept * new * gap) * gap
    return 1.0, old + 1, mean + new * gap, spread, kept * (kept * pairs + 2 * new)


@step
def _value(kind: int, state: Any, decay: float, least: float) -> float:
    seen, weight, mean, spread, pairs = state
    if kind == SUM:
        value = mean * weight
    else:
        value = mean if kind == MEAN else np.sqrt(spread / pairs) if kind == STD else spread / pairs
        value = value if decay > 0 or weight > 0 else np.nan
    return value if (seen > 0) & (weight >= least) else np.nan


@step
def _load(states: Any, i: int) -> Any:
    return states[0, i], states[1, i], states[2, i], states[3, i], states[4, i]


@step
def _store(states: Any, i: int, state: Any) -> None:
    states[0, i], states[1, i], states[2, i], states[3, i], states[4, i] = state


@cache
def _scan(kind: int, dtype: str, is_signal: bool) -> Any:
    def scan(cells: Any, out: Any, states: Any, decay: float, least: float) -> None:
        (count, inner), at, writes = cells.shape[1:], np.uintp, out.shape[1] > 0
        for row in range(len(cells)):
            if is_signal:
                state = _load(states, row)
                for j in range(count):
                    state = _add(kind, state, np.float64(cells[row, j, 0]), decay)
                    if writes:
                        out[row, j, 0] = _value(kind, state, decay, least)
                _store(states, row, state)
                continue
            for first in range(0, inner, _LANES):
                lanes, base = min(_LANES, inner - first), row * inner + first
                for j in range(count):
                    for i in range(lanes):
                        x = np.float64(cells[row, j, at(first + i)])
                        _store(
                            states, at(base + i), _add(kind, _load(states, at(base + i)), x, decay)
                        )
                    for i in range(lanes if writes else 0):
                        out[row, j, at(first + i)] = _value(
                            kind, _load(states, at(base + i)), decay, least
                        )

    return compiled(scan, kind, dtype, is_signal)


def scan(
    name: str, states: np.ndarray, decay: float, least: float, cells: np.ndarray, out: np.ndarray
) -> None:
    """Move the ``states`` along the middle one of three axes, along which ``out`` may be empty."""
    loop = _scan(KINDS.index(name), cells.dtype.name, cells.shape[2] == 1)
    loop(cells, out, states.reshape(len(states), -1), decay, least)
