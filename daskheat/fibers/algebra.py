"""Graphs for elementwise operations and sums. Operands come with their axes aligned."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from daskheat.fibers.blocks import Block, Blocks, add_up, grid_of, tables
from daskheat.graph import Graph, Key
from daskheat.kernels.entries import algebra as kernels
from daskheat.kernels.entries import table


def on_one_grid(a: Blocks, b: Blocks, shared: Sequence[int]) -> tuple[Blocks, Blocks]:
    """Give a's axes ``shared``, and b's first axes, the cuts and bounds of both."""
    cuts, extents = [list(a.cuts), list(b.cuts)], [list(a.extents), list(b.extents)]
    for j, i in enumerate(shared):
        if a.cuts[i] != b.cuts[j]:
            cuts[0][i] = cuts[1][j] = tuple(sorted({*a.cuts[i], *b.cuts[j]}))
        extents[0][i] = extents[1][j] = max(a.extents[i], b.extents[j])
    a, b = (
        replace(x.recut(tuple(own)), extents=tuple(bounds), signed=a.signed or b.signed)
        for x, own, bounds in zip((a, b), cuts, extents, strict=True)
    )
    return a, b


def pairwise(a: Blocks, b: Blocks, label: str, kernel: Callable[..., Any], *args: Any) -> Blocks:
    """Run ``kernel`` on the matching blocks of two tensors with the same axes."""
    a, b = on_one_grid(a, b, range(a.ndim))
    return a.map(label, kernel, *args, other=b)


def overlay(top: Blocks, bottom: Blocks, default: Any) -> Blocks:
    """Return ``top`` where it is stored, else ``bottom``."""
    default = np.result_type(top.default, bottom.default).type(default)
    return replace(pairwise(top, bottom, "fiber-union", kernels.overlay, default), default=default)


def combine(a: Blocks, b: Blocks, func: np.ufunc) -> Blocks:
    """Apply ``func`` cell by cell, defaults included."""
    defaults = a.default, b.default, func(a.default, b.default)
    label = f"fiber-{func.__name__}-cells"
    return replace(pairwise(a, b, label, kernels.combine, func, defaults), default=defaults[2])


def with_number(a: Blocks, func: np.ufunc, number: Any) -> Blocks:
    """Apply ``func`` to each cell and a number."""
    default = func(a.default, number)
    return replace(
        a.map("fiber-scale", kernels.with_number, func, number, default), default=default
    )


def _outer(graph: Graph, label: str, a: Blocks, b: Blocks, skip: int, default: Any) -> Blocks:
    """Return the tables ``label``, on a's axes and those of ``b`` after the first ``skip``."""
    cuts, extents = a.cuts + b.cuts[skip:], a.extents + b.extents[skip:]
    return Blocks(tables(graph, label, cuts), cuts, extents, default, a.signed)


def multiply_matches(a: Blocks, b: Blocks, shared: Sequence[int]) -> Blocks:
    """Multiply tensors whose defaults are zero: only stored pairs count, and nothing spreads."""
    a, b = on_one_grid(a, b, shared)
    graph = Graph([a.tables, b.tables], "fiber-product", tuple(shared))
    for block, rest in product(grid_of(a.cuts), grid_of(b.cuts[len(shared) :])):
        operands = a.ref(block), b.ref([*(block[i] for i in shared), *rest])
        graph.add("fiber-product", block + rest, kernels.multiply_matches, *operands, shared)
    return _outer(graph, "fiber-product", a, b, len(shared), a.default * b.default)


def spread(a: Blocks, like: Blocks, axes: Sequence[int], extents: Sequence[int]) -> Blocks:
    """Repeat ``a`` along new last axes of ``extents``, cut as ``axes`` of ``like`` are."""
    if not axes:
        return a
    added = replace(like, cuts=tuple(like.cuts[i] for i in axes), extents=tuple(extents))
    ranges = list(map(added.ranges, range(len(axes))))
    graph = Graph([a.tables], "fiber-spread", added.cuts, added.extents)
    for block in grid_of(a.cuts):
        for rest, box in zip(grid_of(added.cuts), product(*ranges), strict=True):
            graph.add("fiber-spread", block + rest, kernels.spread, a.ref(block), box)
    return _outer(graph, "fiber-spread", a, added, 0, a.default)


def _add_stored(
    a: Blocks, kept: Sequence[int], dtype: np.dtype, kernel: Callable[..., Any]
) -> Blocks:
    graph = Graph([a.tables], "fiber-sum", tuple(kept), dtype, kernel)
    parts: dict[Block, list[Key]] = defaultdict(list)
    for block in grid_of(a.cuts):
        key = graph.add("fiber-project", block, kernel, a.ref(block), kept, dtype)
        parts[tuple(block[i] for i in kept)].append(key)
    for block, keys in parts.items():
        graph.alias("fiber-sum", block, add_up(graph, "fiber-merge", block, keys))
    cuts, extents = tuple(a.cuts[i] for i in kept), tuple(a.extents[i] for i in kept)
    return Blocks(tables(graph, "fiber-sum", cuts), cuts, extents, dtype.type(0), a.signed)


def total(a: Blocks, kept: Sequence[int], cells: Callable[[], int]) -> Blocks:
    """Sum over all axes but ``kept``. ``cells()`` says how many cells one sum covers."""
    dtype = np.sum(a.default).dtype
    totals = _add_stored(a, kept, dtype, kernels.project)
    if a.default == 0:
        return totals.map("fiber-prune", table.without, 0)
    counts, default = _add_stored(a, kept, np.dtype(np.int64), kernels.count), dtype.type(a.default)
    size = cells()
    empty = default * size if size else dtype.type(0)
    summed = totals.map("fiber-fill", kernels.add_defaults, default, size, empty, other=counts)
    return replace(summed, default=empty)
