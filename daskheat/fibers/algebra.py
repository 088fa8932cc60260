"""Elementwise operations and sums. Operands come with their axes aligned."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from daskheat.core.graph import Graph
from daskheat.fibers import table
from daskheat.fibers.blocks import Blocks, grid_of
from daskheat.fibers.boxes import regroup
from daskheat.fibers.moves import on_one_grid, with_common_bounds
from daskheat.fibers.table import Entries


def _pairwise(a: Blocks, b: Blocks, label: str, kernel: Callable[..., Any], *args: Any) -> Blocks:
    """Run ``kernel`` on the matching blocks of two tensors with the same axes."""
    a, b = on_one_grid(*with_common_bounds(a, b, range(a.ndim)))
    return a.map(label, kernel, *args, other=b)


def equal(a: Blocks, b: Blocks) -> bool:
    """Compute whether the entries are the same, NaN included."""
    return all(_pairwise(a, b, "fiber-equal", _equal).tables.compute())


def _equal(a: Entries, b: Entries) -> bool:
    return np.array_equal(a.coords, b.coords) and not table.differs(a.values, b.values).any()


def choose(a: Blocks, b: Blocks, symbol: str) -> Blocks:
    """Return ``a & b``, ``a | b`` or ``a << b``, with the default of ``a``."""
    if symbol == "&":
        return _pairwise(a, b, "fiber-intersect", _select, True)
    default = np.result_type(a.default, b.default).type(a.default)
    top, bottom = (a, b) if symbol == "|" else (b, a)
    return replace(_pairwise(top, bottom, "fiber-union", _overlay, default), default=default)


def _select(a: Entries, b: Entries, in_b: bool) -> Entries:
    """Return those entries of ``a`` where ``b`` has one, or those where it has none."""
    return a.take(np.flatnonzero(table.find(a.coords, b.coords)[0] == in_b))


def _overlay(top: Entries, bottom: Entries, default: Any) -> Entries:
    return table.without(table.merge(top, _select(bottom, top, in_b=False)), default)


def combine(a: Blocks, b: Blocks, func: np.ufunc) -> Blocks:
    """Apply ``func`` cell by cell, defaults included."""
    combined = _pairwise(a, b, f"fiber-{func.__name__}-cells", _combine, func, a.default, b.default)
    return replace(combined, default=func(a.default, b.default))


def _combine(a: Entries, b: Entries, func: np.ufunc, a_default: Any, b_default: Any) -> Entries:
    coords = table.merge(a, _select(b, a, in_b=False)).coords
    values = func(table.values_at(coords, a, a_default), table.values_at(coords, b, b_default))
    return table.without(Entries(coords, values), func(a_default, b_default))


def with_number(a: Blocks, func: np.ufunc, number: Any) -> Blocks:
    """Apply ``func`` to each cell and a number."""
    default = func(a.default, number)
    return replace(a.map("fiber-scale", _with_number, func, number, default), default=default)


def _with_number(entries: Entries, func: np.ufunc, number: Any, default: Any) -> Entries:
    return table.without(Entries(entries.coords, func(entries.values, number)), default)


def _cell_extents(a: Blocks, axes: Sequence[int]) -> tuple[int, ...]:
    """Return the extents of ``axes``, for work on every cell from coordinate 0 up to them."""
    if a.signed:
        raise ValueError(
            "this needs every cell of a rank, but a relative split with pre_halo has negative "
            "coordinates, which no shape covers; split with relative_coords=False"
        )
    shape = a.shape()
    return tuple(shape[axis] for axis in axes)


def spread(a: Blocks, like: Blocks, axes: Sequence[int]) -> Blocks:
    """Repeat ``a`` along new last axes, with the extents and cuts of ``axes`` of ``like``."""
    if not axes:
        return a
    added = replace(like, cuts=tuple(like.cuts[i] for i in axes), extents=_cell_extents(like, axes))
    ranges = list(map(added.ranges, range(len(axes))))
    graph = Graph([a.tables], "fiber-spread", added.cuts, added.extents)
    for block in grid_of(a.cuts):
        for rest, box in zip(grid_of(added.cuts), product(*ranges), strict=True):
            graph.add("fiber-spread", block + rest, _spread, a.ref(block), box)
    return a.derived(graph, "fiber-spread", a.cuts + added.cuts, a.extents + added.extents)


def _spread(entries: Entries, ranges: Sequence[range]) -> Entries:
    shape, count = [len(run) for run in ranges], len(entries.values)
    copies = math.prod(shape) if count else 0
    added: np.ndarray = np.zeros((len(shape), 0), np.int64)
    if copies:
        added = np.indices(shape, np.int64).reshape(-1, copies) + [[run.start] for run in ranges]
    coords = np.concatenate([entries.coords.repeat(copies, axis=1), np.tile(added, count)])
    return Entries(coords, entries.values.repeat(copies))


def total(a: Blocks, kept: Sequence[int]) -> Blocks:
    """Sum over all axes but ``kept``."""
    dtype = np.sum(a.default).dtype
    totals = _add_stored(a, kept, dtype, _project)
    if a.default == 0:
        return totals.map("fiber-prune", table.without, 0)
    counts, default = _add_stored(a, kept, np.dtype(np.int64), table.count), dtype.type(a.default)
    cells = math.prod(_cell_extents(a, [axis for axis in range(a.ndim) if axis not in kept]))
    empty = default * cells if cells else dtype.type(0)
    summed = totals.map("fiber-fill", _add_defaults, default, cells, empty, other=counts)
    return replace(summed, default=empty)


def _add_stored(
    a: Blocks, kept: Sequence[int], dtype: np.dtype, kernel: Callable[..., Any]
) -> Blocks:
    graph = Graph([a.tables], "fiber-sum", tuple(kept), dtype, kernel)
    for block, ref in a.tally(graph, kept, (), kernel, kept, dtype).items():
        graph.alias("fiber-sum", block, ref)
    cuts, extents = tuple(a.cuts[i] for i in kept), tuple(a.extents[i] for i in kept)
    known = None if a.known_boxes is None else regroup(a.known_boxes[..., list(kept)], cuts)
    return a.derived(graph, "fiber-sum", cuts, extents, default=dtype.type(0), known_boxes=known)


def _project(entries: Entries, kept: Sequence[int], dtype: np.dtype) -> Entries:
    values = entries.values.astype(dtype, copy=False)
    return table.add_up(Entries(entries.coords[list(kept)], values))


def _add_defaults(
    totals: Entries, counts: Entries, default: Any, cells: int, empty: Any
) -> Entries:
    """Add to each sum of stored values the defaults among its ``cells``."""
    covered = cells if cells <= table.LARGEST_COORDINATE else float(cells)
    missing = (covered - counts.values).astype(totals.values.dtype)
    values, partial = totals.values.copy(), missing != 0
    values[partial] += missing[partial] * default
    return table.without(Entries(totals.coords, values), empty)
