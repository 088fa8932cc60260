"""Quantiles of every window. NaN sorts as infinity, and a count says how many values are real."""

from typing import Any

import numpy as np

from daskheat.backends.compiler import by_dtype, step
from daskheat.indexing.cuts import ceil_div

# So many sorted windows stay in the cache; and their rows are no power of two apart.
_LANES = 96


@step
def _between(low: float, high: float, share: float) -> float:
    return low if share == 0 or low == high else (1 - share) * low + share * high


@by_dtype
def _by_insertion(cells: Any, out: Any, windows: Any, lines: Any, q: float, least: float) -> None:
    (count, inner), at = out.shape[1:], np.uintp
    size, counts, old, new = cells.shape[1] - count + 1, lines[0], lines[1], lines[2]
    for row in range(len(cells)):
        for first in range(0, inner, _LANES):
            lanes = min(_LANES, inner - first)
            # A sorted window lies between rows of infinities, and is rewritten to and fro.
            for k in range(size + 2):
                for i in range(lanes):
                    windows[0, k, i] = windows[1, k, i] = np.inf if k else -np.inf
                    old[i], counts[i] = np.inf, 0
            for j in range(cells.shape[1]):
                for i in range(lanes):
                    x = cells[row, j, at(first + i)]
                    new[i] = x if x == x else np.inf
                    counts[i] += x == x
                for i in range(lanes if j >= size else 0):
                    x = cells[row, at(j - size), at(first + i)]
                    old[i] = x if x == x else np.inf
                    counts[i] -= x == x
                before, after = windows[j % 2], windows[1 - j % 2]
                # Close the gap that the old value leaves, and open one for the new.
                for k in range(min(size, j + 1)):
                    for i in range(lanes):
                        low, own, high = before[k, i], before[at(k + 1), i], before[at(k + 2), i]
                        x, gone = new[i], old[i]
                        low, high = low if low < gone else own, own if own < gone else high
                        x = low if low > x else x
                        after[at(k + 1), i] = x if x < high else high
                for i in range(lanes if j >= size - 1 else 0):
                    place = q * max(0.0, counts[i] - 1.0)
                    rank = int(place)
                    value = _between(after[at(rank + 1), i], after[at(rank + 2), i], place - rank)
                    out[row, at(j - size + 1), at(first + i)] = (
                        value if counts[i] >= least else np.nan
                    )


def of_short_windows(cells: np.ndarray, out: np.ndarray, q: float, least: int) -> None:
    """Keep each window sorted, for many lanes at once. The arrays are as for `move`."""
    size = cells.shape[1] - out.shape[1] + 1
    scratch = np.empty((2, size + 2, _LANES), cells.dtype), np.empty((3, _LANES), cells.dtype)
    _by_insertion(cells, out, *scratch, q, float(least))


@by_dtype
def _by_lists(
    cells: Any, orders: Any, out: Any, links: Any, values: Any, stride: int, q: float, least: int
) -> None:
    at, size = np.uintp, orders.shape[2]
    ranks, after, before = links[0], links[1], links[2]
    for row in range(len(cells)):
        # Each block has a ring of its ranks, closed by a last node that counts as infinity.
        old_end, new_end, small, count, wait, done = at(2 * size + 1), at(size), 0, 0, size, 0
        after[old_end] = before[old_end] = a = old_end
        for block in range(orders.shape[1]):
            base, start, b = new_end - at(size), block * size, new_end
            for r in range(size):
                place, node = at(orders[row, block, r]), base + at(r)
                x = cells[row, at(start) + place]
                ranks[base + place], values[node] = node, x if x == x else np.inf
                after[node], before[node + at(1)] = node + at(1), node
            after[new_end], before[base] = base, new_end
            # Taken out last cell first, the nodes keep the links that put them in again.
            for j in range(size):
                node = ranks[base + at(size - 1 - j)]
                after[before[node]], before[after[node]] = after[node], before[node]
            for j in range(size):
                if block:
                    node, x = ranks[old_end - at(size - j)], cells[row, at(start + j - size)]
                    after[before[node]], before[after[node]] = after[node], before[node]
                    small, count = small - (node < a), count - (x == x)
                    a = at(after[node]) if node == a else a
                node, x = ranks[base + at(j)], cells[row, at(start + j)]
                after[before[node]] = before[after[node]] = node
                is_small = (node < b) & ((values[node] < values[a]) | (a == old_end))
                b = at(node) if (node < b) & (not is_small) else b
                small, count = small + is_small, count + (x == x)
                # Move the cursors a and b until the wanted number of nodes lie before them.
                position = q * max(0, count - 1)
                rank = int(position)
                while small > rank:
                    c, d = at(before[a]), at(before[b])
                    in_new = (d != new_end) & ((c == old_end) | (values[d] >= values[c]))
                    a, b, small = a if in_new else c, d if in_new else b, small - 1
                while True:
                    in_old = (a != old_end) & (values[a] <= values[b])
                    c, d = at(after[a]) if in_old else a, b if in_old else at(after[b])
                    if small == rank:
                        break
                    a, b, small = c, d, small + 1
                wait -= 1
                if not wait and done < out.shape[1]:
                    low, high = min(values[a], values[b]), min(values[c], values[d])
                    value = _between(low, high, position - rank)
                    out[row, at(done)] = value if count >= least else np.nan
                    wait, done = stride, done + 1
            old_end, new_end, a = new_end, old_end, b


def of_rows(rows: np.ndarray, size: int, stride: int, q: float, least: int) -> np.ndarray:
    """Return the quantiles of the windows along each row, in time ``log(size)`` a cell.

    As in Suomela's median filter, blocks of a window's length are sorted once. A window is then
    the end of one block and the start of the next, each a sorted list that changes in one step.
    """
    (count, length), blocks = rows.shape, ceil_div(rows.shape[1], size)
    cells = np.full((count, blocks * size), np.nan, rows.dtype)
    cells[:, :length] = rows
    orders = np.fmin(cells, np.inf).reshape(count, blocks, size).argsort()
    out = np.empty((count, (length - size) // stride + 1), rows.dtype)
    scratch = np.empty((3, 2 * size + 2), np.uintp), np.full(2 * size + 2, np.inf, rows.dtype)
    _by_lists(cells, orders, out, *scratch, stride, q, least)
    return out
