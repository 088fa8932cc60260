"""The state of a scan over some cells, for the compiled loops.

A state is a count, an anchor, a sum and a sum of squares. A variance sums the distances to the
anchor, which is a value next to the border, and so lies in every window that the scan serves.
"""

from typing import Any

import numpy as np

from daskheat.backends.compiler import step

SUM, MEAN, COUNT, MIN, MAX, VAR, STD, COV, CORR = range(9)
KINDS = "sum", "mean", "count", "min", "max", "var", "std", "cov", "corr"
# An anchor that is an outlier costs a factor of the count in accuracy, so this often it moves.
ANCHORED = 1024
# The states of a run, over all its lanes, stay in the cache if they are about this many.
_STATES = 2**13
# This many lanes fill a vector register.
_FEWEST_LANES = 8


def lanes_for(run: int, lanes: int) -> int:
    """Return how many of the ``lanes`` to take at a time, if each keeps a ``run`` of states."""
    return min(lanes, _FEWEST_LANES * (max(1, _STATES // run // _FEWEST_LANES) + 1))


@step
def empty(kind: int, anchor: float) -> tuple[float, float, float, float]:
    total = np.inf if kind == MIN else -np.inf if kind == MAX else 0.0
    return 0.0, anchor if kind >= VAR else 0.0, total, 0.0


@step
def add(kind: int, state: Any, x: float) -> tuple[float, float, float, float]:
    count, anchor, total, squares = state
    if kind == MIN:
        total = x if x < total else total
    elif kind == MAX:
        total = x if x > total else total
    else:
        if kind >= VAR:
            anchor = anchor if anchor == anchor else x
        gap = x - anchor if x == x else 0.0
        total, squares = total + gap, squares + gap * gap
    return count + (1.0 if x == x else 0.0), anchor, total, squares


@step
def about(state: Any, anchor: float) -> tuple[float, float, float, float]:
    count, own, total, squares = state
    shift = own - anchor if count > 0 else 0.0
    moved = total + count * shift
    return count, anchor, moved, squares + shift * (total + moved)


@step
def value(kind: int, count: float, total: float, squares: float, ddof: float) -> float:
    if kind < VAR:
        return total / count if kind == MEAN else count if kind == COUNT else total
    # Underflow can leave a tiny negative number. With a fixed count, no division is in the loop.
    variance = abs(squares - total * (total * (1 / count))) * (1 / max(count - ddof, 0.0))
    return np.sqrt(variance) if kind == STD else variance


@step
def finish(kind: int, left: Any, right: Any, least: float, ddof: float) -> float:
    if kind >= VAR:
        anchor = left[1] if left[0] > right[0] else right[1]
        left, right = about(left, anchor), about(right, anchor)
    count, total = left[0] + right[0], left[2] + right[2]
    if MIN <= kind <= MAX:
        total = min(left[2], right[2]) if kind == MIN else max(left[2], right[2])
    return value(kind, count, total, left[3] + right[3], ddof) if count >= least else np.nan


@step
def load(kind: int, states: Any, i: int) -> tuple[float, float, float, float]:
    if kind >= VAR:
        return states[0, i], states[1, i], states[2, i], states[3, i]
    return states[0, i], 0.0, states[2, i], 0.0


@step
def store(kind: int, states: Any, i: int, state: Any) -> None:
    states[0, i], states[2, i] = state[0], state[2]
    if kind >= VAR:
        states[1, i], states[3, i] = state[1], state[3]
