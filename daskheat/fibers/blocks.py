"""A tensor's entries as a lazy grid of tables, each holding one box of coordinates."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import sparse

from daskheat.core.adapter import Array, Results, TaskRef, block_of, with_meta
from daskheat.core.graph import Graph
from daskheat.core.kinds import in_kind
from daskheat.fibers import table
from daskheat.fibers.boxes import Boxes, Cuts, cells, count_blocks
from daskheat.fibers.table import LARGEST_COORDINATE, Entries
from daskheat.indexing.trees import reduce_tree

Block = tuple[int, ...]

# The most tables that one task adds up.
_FAN_IN = 8


def grid_of(cuts: Cuts) -> Iterator[Block]:
    """Yield the index of each block."""
    return np.ndindex(*(len(inner) + 1 for inner in cuts))


def tables(graph: Graph, label: str, cuts: Cuts) -> Results:
    """Return the collection of the tables called ``label``."""
    return graph.results(label, *(len(inner) + 1 for inner in cuts))


@dataclass(frozen=True, eq=False)
class Blocks:
    """The grid. A flattened rank has an axis for each of its parts."""

    #: One `Entries` for each block.
    tables: Results
    cuts: Cuts
    #: Bounds that no coordinate reaches.
    extents: tuple[int, ...]
    #: What is not stored, as a NumPy scalar of the values' dtype.
    default: Any
    #: Whether the extents are the tensor's declared shape.
    declared: bool = False
    #: Whether coordinates may be negative, as after a relative split with a halo.
    signed: bool = False
    #: For each block, bounds on its entries, where the data was seen. Never wrong, at most loose.
    known_boxes: Boxes | None = None
    #: About how many entries there are, if that is known. It only guides the choice of a layout.
    expected_entries: int | None = None

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.cuts)

    @property
    def boxes(self) -> Boxes:
        """For each block, bounds on its entries: the known ones, or else the cuts around it."""
        return cells(self.cuts) if self.known_boxes is None else self.known_boxes

    def refs(self) -> list[TaskRef]:
        """Refer to each block's table, in row-major order."""
        return list(map(self.ref, grid_of(self.cuts)))

    def ref(self, block: Sequence[int]) -> TaskRef:
        """Refer to one block's table."""
        return block_of(self.tables, *block)

    def ranges(self, axis: int) -> list[range]:
        """Return the coordinates of each block along ``axis``."""
        extent = self.extents[axis]
        bounds = [0, *(min(max(cut, 0), extent) for cut in self.cuts[axis]), extent]
        return list(map(range, bounds, bounds[1:]))

    def map(
        self, label: str, func: Callable[..., Any], *args: Any, other: "Blocks | None" = None
    ) -> "Blocks":
        """Apply ``func(table, *args)``, or with the aligned table of ``other`` second.

        The result may have entries only where an operand has.
        """
        operands = [self] if other is None else [self, other]
        graph = Graph([x.tables for x in operands], label, func, args)
        for block in grid_of(self.cuts):
            graph.add(label, block, func, *(x.ref(block) for x in operands), *args)
        known = self.known_boxes
        if other is not None and known is not None:
            both = np.stack([known, other.boxes])
            known = np.stack([both[:, :, 0].min(axis=0), both[:, :, 1].max(axis=0)], axis=1)
        return self.from_tasks(graph, label, self.cuts, known_boxes=known)

    def tally(
        self, graph: Graph, axes: Sequence[int], tag: Block, kernel: Callable[..., Any], *args: Any
    ) -> dict[Block, TaskRef]:
        """Add up the tables ``kernel(table, *args)`` of the blocks that agree on ``axes``.

        ``tag`` keeps the tasks apart from those of another tally in ``graph``.
        """
        parts = defaultdict(list)
        for block in grid_of(self.cuts):
            part = graph.add("fiber-count", tag + block, kernel, self.ref(block), *args)
            parts[tuple(block[axis] for axis in axes)].append(part)

        def add(at: Block, node: Block, group: Sequence[TaskRef]) -> TaskRef:
            return graph.add("fiber-tally", tag + at + node, table.add_up, *group)

        return {at: reduce_tree(refs, _FAN_IN, partial(add, at))[0] for at, refs in parts.items()}

    def from_tasks(self, graph: Graph, label: str, cuts: Cuts, **changes: Any) -> "Blocks":
        """Return a copy with ``changes``, whose tables are the tasks called ``label``."""
        return replace(self, tables=tables(graph, label, cuts), cuts=cuts, **changes)

    def derived(
        self, graph: Graph, label: str, cuts: Cuts, extents: Sequence[int], **changes: Any
    ) -> "Blocks":
        """Like `from_tasks`, for a result with other entries, of which nothing is known."""
        unknown = {"known_boxes": None, "expected_entries": None, "extents": tuple(extents)}
        return self.from_tasks(graph, label, cuts, **unknown | changes)

    def compute_each(self, label: str, func: Callable[..., Any], *args: Any) -> Any:
        """Compute ``func(table, *args)`` of every block."""
        return self.map(label, func, *args).tables.compute()

    def shape(self) -> tuple[int, ...]:
        """Return the declared extents, or else compute each largest coordinate plus 1."""
        if self.declared:
            return self.extents
        return tuple(np.max(self.compute_each("fiber-extents", table.extents_of), 0).tolist())

    def transpose(self, axes: Sequence[int]) -> "Blocks":
        """Reorder the axes."""
        if list(axes) == list(range(self.ndim)):
            return self
        graph = Graph([self.tables], "fiber-swizzle", tuple(axes))
        for block in grid_of(self.cuts):
            index = [block[a] for a in axes]
            graph.add("fiber-swizzle", index, table.permute, self.ref(block), axes)
        cuts, extents = tuple(self.cuts[a] for a in axes), tuple(self.extents[a] for a in axes)
        known = self.known_boxes
        if known is not None:
            order = np.arange(len(known)).reshape(self.tables.numblocks).transpose(axes).ravel()
            known = known[order][..., list(axes)]
        return self.from_tasks(graph, "fiber-swizzle", cuts, extents=extents, known_boxes=known)

    def as_array(self) -> Array:
        """Return the Dask array of ``sparse.COO`` chunks; see `Tensor.data`."""
        graph = Graph([self.tables], "fiber-data", self.extents, self.signed, self.default)
        chunks: list[Sequence[float]]
        if self.signed or math.prod(max(1, n) for n in self.extents) > LARGEST_COORDINATE:
            for i, block in enumerate(grid_of(self.cuts)):
                graph.add("fiber-data", (i,), _values_as_coo, self.ref(block), self.default)
            chunks = [(np.nan,) * count_blocks(self.cuts)]
        else:
            ranges = list(map(self.ranges, range(self.ndim)))
            for block, box in zip(grid_of(self.cuts), product(*ranges), strict=True):
                graph.add("fiber-data", block, _as_coo, self.ref(block), box, self.default)
            chunks = [list(map(len, runs)) for runs in ranges]
        array = graph.array("fiber-data", chunks, np.empty(0, self.default.dtype))
        # Dask would slice a sparse meta, which compiles for seconds and resets a 0-D fill value.
        nothing = table.empty(array.ndim, array.dtype)
        meta = _as_coo(nothing, [range(0)] * array.ndim, self.default)
        data: Array = in_kind(with_meta(array, meta), self.tables.kind)
        return data


def _as_coo(entries: Entries, box: Sequence[range], default: Any) -> sparse.COO:
    """Return the block of a tensor that covers ``box``."""
    if not box:
        return sparse.COO.from_numpy(np.append(entries.values, default)[0, ...], fill_value=default)
    origin = np.array([[run.start] for run in box], np.int64)
    coords = entries.coords - origin if origin.any() else entries.coords
    shape = tuple(map(len, box))
    return sparse.COO(
        coords, entries.values, shape, has_duplicates=False, sorted=True, fill_value=default
    )


def _values_as_coo(entries: Entries, default: Any) -> sparse.COO:
    """Return a vector of the stored values."""
    count = len(entries.values)
    return _as_coo(Entries(np.arange(count)[None], entries.values), [range(count)], default)
