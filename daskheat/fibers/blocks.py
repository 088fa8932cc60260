"""A tensor's entries as a lazy grid of tables, each holding one box of coordinates."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from operator import getitem
from typing import Any

import dask.array as da
import numpy as np
from dask.base import compute_as_if_collection
from dask.task_spec import TaskRef

from daskheat.graph import Graph, Key
from daskheat.kernels.entries import table
from daskheat.kernels.entries.formats import as_coo, values_as_coo
from daskheat.kernels.entries.table import LARGEST_COORDINATE

Block = tuple[int, ...]
#: For each axis, the coordinates at which a new block begins. The outer blocks are open-ended.
Cuts = tuple[tuple[int, ...], ...]

_FAN_IN = 8


def grid_of(cuts: Cuts) -> Iterator[Block]:
    """Yield the index of each block."""
    return np.ndindex(*(len(inner) + 1 for inner in cuts))


def tables(graph: Graph, label: str, cuts: Cuts) -> da.Array:
    """Return the collection whose chunks are the tables called ``label``."""
    return graph.array(label, [(1,) * (len(inner) + 1) for inner in cuts], np.empty(0, object))


def add_up(graph: Graph, label: str, index: Block, keys: Sequence[Key]) -> Key:
    """Add a tree of tasks that sums tables."""
    while len(keys) > 1:
        groups = (keys[i : i + _FAN_IN] for i in range(0, len(keys), _FAN_IN))
        keys = [
            graph.add(label, (*index, len(keys), i), table.add_up, *map(TaskRef, group))
            for i, group in enumerate(groups)
        ]
    return keys[0]


@dataclass(frozen=True, eq=False)
class Blocks:
    """The grid. A flattened rank has an axis for each of its parts."""

    #: A Dask collection with one `Entries`, not an array, for each chunk.
    tables: da.Array
    cuts: Cuts
    #: Bounds that no coordinate reaches.
    extents: tuple[int, ...]
    #: What is not stored, as a NumPy scalar of the values' dtype.
    default: Any
    #: Whether coordinates may be negative, as after a relative split with a halo.
    signed: bool = False

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.cuts)

    def ref(self, block: Sequence[int]) -> TaskRef:
        """Refer to one block's table."""
        return TaskRef((self.tables.name, *block))

    def ranges(self, axis: int) -> list[range]:
        """Return the coordinates of each block along ``axis``."""
        extent = self.extents[axis]
        bounds = [0, *(min(max(cut, 0), extent) for cut in self.cuts[axis]), extent]
        return list(map(range, bounds, bounds[1:]))

    def map(
        self, label: str, func: Callable[..., Any], *args: Any, other: "Blocks | None" = None
    ) -> "Blocks":
        """Apply ``func(table, *args)``, or with the aligned table of ``other`` second."""
        operands = [self] if other is None else [self, other]
        graph = Graph([x.tables for x in operands], label, func, args)
        for block in grid_of(self.cuts):
            graph.add(label, block, func, *(x.ref(block) for x in operands), *args)
        return replace(self, tables=tables(graph, label, self.cuts))

    def compute(self) -> tuple[Any, ...]:
        """Return every block's result."""
        # Computing a Delayed for each block would optimize the graph once for each.
        keys = [(self.tables.name, *block) for block in grid_of(self.cuts)]
        return tuple(compute_as_if_collection(da.Array, self.tables.dask, keys))

    def transpose(self, axes: Sequence[int]) -> "Blocks":
        """Reorder the axes."""
        if list(axes) == list(range(self.ndim)):
            return self
        graph = Graph([self.tables], "fiber-swizzle", tuple(axes))
        for block in grid_of(self.cuts):
            graph.add(
                "fiber-swizzle", [block[a] for a in axes], table.permute, self.ref(block), axes
            )
        cuts, extents = tuple(self.cuts[a] for a in axes), tuple(self.extents[a] for a in axes)
        return replace(
            self, tables=tables(graph, "fiber-swizzle", cuts), cuts=cuts, extents=extents
        )

    def recut(self, cuts: Cuts) -> "Blocks":
        """Move the entries to another grid."""
        if cuts == self.cuts:
            return self
        reach = [
            [blocks_between(new, low, high) for low, high in open_boxes(old)]
            for old, new in zip(self.cuts, cuts, strict=True)
        ]
        return self.shuffle(cuts, reach)

    def shuffle(self, cuts: Cuts, reach: Sequence[Sequence[range]]) -> "Blocks":
        """Move the entries to ``cuts``; block i of axis a sends only to ``reach[a][i]``."""
        graph = Graph([self.tables], "fiber-move", cuts, repr(reach))
        pieces = defaultdict(list)
        for block in grid_of(self.cuts):
            targets = [reach[axis][i] for axis, i in enumerate(block)]
            if math.prod(map(len, targets)) == 1:
                pieces[tuple(run.start for run in targets)].append(self.ref(block))
                continue
            inner = [own[run.start : run.stop - 1] for own, run in zip(cuts, targets, strict=True)]
            dealt = TaskRef(graph.add("fiber-deal", block, table.deal, self.ref(block), inner))
            for i, target in enumerate(product(*targets)):
                key = graph.add("fiber-piece", (*block, i), getitem, dealt, i)
                pieces[target].append(TaskRef(key))
        nothing = table.empty(self.ndim, self.default.dtype)
        for block in grid_of(cuts):
            graph.add("fiber-move", block, table.merge, *pieces.get(block, [nothing]))
        return replace(self, tables=tables(graph, "fiber-move", cuts), cuts=cuts)

    def as_array(self) -> da.Array:
        """Return the Dask array of ``sparse.COO`` chunks; see `Tensor.data`."""
        graph = Graph([self.tables], "fiber-data", self.extents, self.signed, self.default)
        chunks: list[Sequence[float]]
        if self.signed or math.prod(max(1, n) for n in self.extents) > LARGEST_COORDINATE:
            for i, block in enumerate(grid_of(self.cuts)):
                graph.add("fiber-data", (i,), values_as_coo, self.ref(block), self.default)
            chunks = [(np.nan,) * self.tables.npartitions]
        else:
            ranges = list(map(self.ranges, range(self.ndim)))
            for block, box in zip(grid_of(self.cuts), product(*ranges), strict=True):
                graph.add("fiber-data", block, as_coo, self.ref(block), box, self.default)
            chunks = [list(map(len, runs)) for runs in ranges]
        array = graph.array("fiber-data", chunks, np.empty(0, self.default.dtype))
        # Dask would slice a sparse meta, which compiles for seconds and resets a 0-D fill value.
        nothing = table.empty(array.ndim, array.dtype)
        array._meta = as_coo(nothing, [range(0)] * array.ndim, self.default)
        return array


def open_boxes(inner: Sequence[int]) -> list[tuple[float, float]]:
    """Return the least and the greatest coordinate that each block along an axis may hold."""
    return list(zip([-math.inf, *inner], [*(cut - 1 for cut in inner), math.inf], strict=True))


def blocks_between(inner: Sequence[int], low: float, high: float) -> range:
    """Return the blocks along an axis that hold the coordinates from ``low`` to ``high``."""
    return range(bisect_right(inner, low), bisect_right(inner, max(low, high)) + 1)
