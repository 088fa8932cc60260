"""A block's entries as a sorted table, and ways to order, match and group its rows.

A table has no shape, so it holds tensors whose extents multiply to more than the 2⁶³ at
which ``sparse.COO`` stops.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

LEAST, GREATEST = -(2**63), 2**63 - 1
LARGEST_COORDINATE = GREATEST - 1


class Entries(NamedTuple):
    """Entry ``i`` has the int64 coordinates ``coords[:, i]``: distinct, in lexicographic order."""

    coords: np.ndarray
    values: np.ndarray

    def take(self, which: np.ndarray) -> "Entries":
        """Return the entries at these positions."""
        return Entries(self.coords.take(which, axis=1), self.values[which])


def empty(ndim: int, dtype: np.dtype) -> Entries:
    """Return a table without entries."""
    return Entries(np.zeros((ndim, 0), np.int64), np.zeros(0, dtype))


def entry_bytes(ndim: int, value: np.generic) -> int:
    """Return the size of one entry."""
    return ndim * np.dtype(np.int64).itemsize + value.itemsize


def _compress(values: np.ndarray) -> tuple[np.ndarray, int]:
    distinct, ranks = np.unique(values, return_inverse=True)
    return ranks, len(distinct)


def sort_keys(coords: np.ndarray) -> np.ndarray:
    """Return one integer for each entry that compares as its coordinates do."""
    keys, span = np.zeros(coords.shape[1], np.int64), 1
    for axis in coords if keys.size else ():
        low = int(axis.min())
        width = int(axis.max()) - low + 1
        if span * width > LARGEST_COORDINATE:
            keys, span = _compress(keys)
        if span * width > LARGEST_COORDINATE:
            (axis, width), low = _compress(axis), 0
        keys *= width
        keys += axis - low
        span *= width
    return keys


def joint_keys(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `sort_keys` of two sets of coordinates, comparable with each other."""
    keys = sort_keys(np.concatenate([left, right], axis=1))
    return keys[: left.shape[1]], keys[left.shape[1] :]


def find(wanted: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return which coordinates of ``wanted`` are in the sorted ``among``, and where those are."""
    needles, haystack = joint_keys(wanted, among)
    places = np.searchsorted(haystack, needles)
    found = np.append(haystack, -1)[places] == needles
    return found, places[found]


def values_at(coords: np.ndarray, entries: Entries, default: Any) -> np.ndarray:
    """Look up the value at each of ``coords``."""
    values = np.full(coords.shape[1], default, entries.values.dtype)
    found, where = find(coords, entries.coords)
    values[found] = entries.values[where]
    return values


def run_starts(coords: np.ndarray) -> np.ndarray:
    """Return where each run of equal coordinates begins."""
    is_start = np.ones(coords.shape[1], bool)
    is_start[1:] = (coords[:, 1:] != coords[:, :-1]).any(axis=0)
    return np.flatnonzero(is_start)


def places_in_runs(lengths: np.ndarray) -> np.ndarray:
    """Count from 0 within each of consecutive runs: ``[2, 3]`` gives ``[0, 1, 0, 1, 2]``."""
    return np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)


def in_order(coords: np.ndarray, values: np.ndarray) -> Entries:
    """Sort entries; equal coordinates end up adjacent."""
    keys, entries = sort_keys(coords), Entries(coords, values)
    return entries if (keys[1:] >= keys[:-1]).all() else entries.take(np.argsort(keys))


def merge(*parts: Entries) -> Entries:
    """Join tables."""
    coords, values = zip(*parts, strict=True)
    return in_order(np.concatenate(coords, axis=1), np.concatenate(values))


def add_up(*parts: Entries) -> Entries:
    """Join tables, adding the values at equal coordinates."""
    coords, values = merge(*parts)
    starts = run_starts(coords)
    return Entries(coords[:, starts], np.add.reduceat(values, starts, dtype=values.dtype))


def count(entries: Entries, axes: Sequence[int], dtype: Any = np.int64) -> Entries:
    """Count the entries at each occupied coordinate of ``axes``."""
    if list(axes) != list(range(len(axes))):
        return add_up(Entries(entries.coords[list(axes)], np.ones(len(entries.values), dtype)))
    # The leading axes are in order already.
    coords = entries.coords[: len(axes)]
    starts = run_starts(coords)
    counts = np.diff(starts, append=coords.shape[1])
    return Entries(coords.take(starts, axis=1), counts.astype(dtype, copy=False))


def permute(entries: Entries, axes: Sequence[int]) -> Entries:
    """Reorder the axes."""
    return in_order(entries.coords[list(axes)], entries.values)


def differs(values: np.ndarray, other: Any) -> np.ndarray:
    """Compare with ``!=``, but count NaN as equal to NaN."""
    return np.asarray((values != other) & ((values == values) | (other == other)))


def without(entries: Entries, default: Any) -> Entries:
    """Drop the entries that equal ``default``."""
    kept = differs(entries.values, default)
    return entries if kept.all() else entries.take(np.flatnonzero(kept))


def extents_of(entries: Entries) -> np.ndarray:
    """Return each axis's largest coordinate plus 1."""
    return entries.coords.max(axis=1, initial=-1) + 1
