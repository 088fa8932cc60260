"""A tree of fibers in flat arrays, in which fibers may share their lists, and its entries."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from daskheat.core.graph import Graph
from daskheat.fibers.blocks import Blocks, grid_of, tables
from daskheat.fibers.boxes import cells, cut_only
from daskheat.fibers.files.document import Event
from daskheat.fibers.payload import needs_unsigned
from daskheat.fibers.sources import as_default, entries_per_block, from_entries
from daskheat.fibers.table import Entries, differs, in_order, places_in_runs, without


class Level(NamedTuple):
    """The fibers of one rank. The top rank has one, which has all of its level's rows."""

    #: For each fiber, its first row of ``coords``, its first payload, and its length.
    fibers: np.ndarray
    #: A row for each coordinate, with a column for each of the rank's axes.
    coords: np.ndarray
    #: For each payload, its fiber in the next level. The lowest level's are the tree's values.
    children: np.ndarray


class Tree(NamedTuple):
    """Levels from the top down. Every fiber and value is reached from the top."""

    levels: tuple[Level, ...]
    values: np.ndarray


class Values:
    """The lowest rank's payloads, in the narrowest of bool, 64-bit integer, float and complex."""

    #: How many numbers are collected in a Python list before they become an array.
    BATCH = 1024

    def __init__(self) -> None:
        self.batch: list[Any] = []
        self.stored = 0
        self._parts: list[np.ndarray] = []
        #: Extremes of the batches, which are enough to choose the dtype of all values.
        self._samples: list[Any] = []

    def store(self) -> None:
        """Turn the batch into an array."""
        if needs_unsigned(self.batch):
            self._samples += min(self.batch), max(self.batch)
            self._parts.append(np.array(self.batch, np.uint64 if self._samples[-2] >= 0 else float))
        elif self.batch:
            self._parts.append(np.array(self.batch))
            self._samples.append(self._parts[-1].min().item())
        self.stored += len(self.batch)
        self.batch.clear()

    def finish(self, default: Any, root: Event) -> tuple[np.ndarray, Any]:
        """Return all values and the default, which are unsigned if one of them must be."""
        self.store()
        numbers, dtype = [default, *self._samples], np.array(self._samples).dtype
        if needs_unsigned(numbers):
            if min(numbers) < 0:
                raise root.fault(
                    f"no 64-bit integer type holds both {min(numbers)} and {max(numbers)}"
                )
            default, dtype = np.uint64(default), np.dtype(np.uint64)
        parts, self._parts = [np.zeros(0, dtype), *self._parts], []
        return np.concatenate(parts, dtype=dtype, casting="unsafe"), default


def from_tree(tree: Tree, shape: Sequence[int] | None, default: Any) -> Blocks:
    """Return the entries. Each block's task expands a run of the top fiber's coordinates."""
    default = as_default(default, tree.values.dtype if len(tree.values) else None)
    tree = tree._replace(values=tree.values.astype(default.dtype, copy=False))
    if not tree.levels:
        scalar = Entries(np.zeros((0, 1), np.int64), tree.values)
        return from_entries(without(scalar, default), shape, default)
    sizes, extents = _sizes_and_extents(tree, default)
    inner = _even_cuts(tree.levels[0].coords[:, 0], sizes, entries_per_block(len(extents), default))
    cuts = cut_only(0, inner, len(extents))
    graph = Graph([], "fiber-tree", tree, default, cuts)
    whole = graph.constant("fiber-tree", tree)
    for block, box in zip(grid_of(cuts), cells(cuts), strict=True):
        graph.add("fiber-load", block, _expand, whole, *box[:, 0].tolist(), default)
    loaded, bounds = tables(graph, "fiber-load", cuts), tuple(extents if shape is None else shape)
    declared = shape is not None
    return Blocks(loaded, cuts, bounds, default, declared, expected_entries=int(sizes.sum()))


def _slots(fibers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of the coordinates of ``fibers``, and the places of their payloads."""
    rows, payloads, lengths = fibers.T
    places = places_in_runs(lengths).astype(lengths.dtype)
    return rows.repeat(lengths) + places, payloads.repeat(lengths) + places


def _sizes_and_extents(tree: Tree, default: Any) -> tuple[np.ndarray, list[int]]:
    """Return how many entries lie below each top coordinate, and the extents that they need."""
    sizes = differs(tree.values, default)
    extents: list[int] = []
    for depth in reversed(range(len(tree.levels))):
        level = tree.levels[depth]
        used = level.coords
        if not sizes.all():
            rows, payloads = _slots(level.fibers)
            is_used = np.zeros(len(used), bool)
            is_used[rows[sizes.astype(bool)[payloads]]] = True
            used = used[is_used]
        extents[:0] = (used.max(axis=0, initial=-1) + 1).tolist()
        if depth:
            # The running sum may wrap, but the limit on entries keeps each fiber's own in range.
            sums = np.zeros(len(sizes) + 1, np.int32)
            np.cumsum(sizes, dtype=np.int32, out=sums[1:])
            _, firsts, lengths = level.fibers.T
            sizes = (sums[firsts + lengths] - sums[firsts])[tree.levels[depth - 1].children]
    return sizes, extents


def _even_cuts(coordinates: np.ndarray, sizes: np.ndarray, step: int) -> tuple[int, ...]:
    """Return the coordinates of every ``step``-th entry, when each has ``sizes`` entries."""
    if (count := int(sizes.sum())) <= step:
        return ()
    order = np.argsort(coordinates)
    places = np.searchsorted(sizes[order].cumsum(), np.arange(step, count, step), side="right")
    return tuple(np.unique(coordinates[order[places]]).tolist())


def _expand(tree: Tree, least: int, greatest: int, default: Any) -> Entries:
    """Return the entries whose first coordinate is from ``least`` to ``greatest``."""
    top = tree.levels[0].coords[:, 0]
    payloads = np.flatnonzero((least <= top) & (top <= greatest)).astype(np.int32)
    # For each level so far, the row of each path's coordinate.
    paths = [payloads]
    for above, level in zip(tree.levels, tree.levels[1:], strict=False):
        fibers = level.fibers[above.children[payloads]]
        rows, payloads = _slots(fibers)
        paths = [*(path.repeat(fibers[:, 2]) for path in paths), rows]
        del fibers
    coords = np.empty((sum(x.coords.shape[1] for x in tree.levels), len(payloads)), np.int64)
    axes = iter(coords)
    for level in tree.levels:
        rows = paths.pop(0)
        for column in level.coords.T:
            next(axes)[:] = column[rows]
    return without(in_order(coords, tree.values[payloads]), default)
