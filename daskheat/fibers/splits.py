"""Graphs that split a rank, and that balance the blocks."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from dask.task_spec import TaskRef

from daskheat.fibers.blocks import (
    Block,
    Blocks,
    add_up,
    blocks_between,
    grid_of,
    open_boxes,
    tables,
)
from daskheat.graph import Graph, Key
from daskheat.kernels.entries import splits as kernels
from daskheat.kernels.entries import table
from daskheat.layouts.loads import even_loads

#: From the least and greatest coordinate in a block, the same for its groups' starts.
_StartsOf = Callable[[float, float], tuple[float, float]]


def _add_split(
    graph: Graph,
    blocks: Blocks,
    axes: range,
    relative: bool,
    starts_of: _StartsOf,
    kernel: Callable[..., Any],
    arguments: Callable[[Block], Sequence[Any]],
) -> Blocks:
    """Run ``kernel`` on each block. The new upper axes are uncut, so no entry has to move."""
    axis = axes.start
    for block in grid_of(blocks.cuts):
        index = (*block[:axis], *(0 for _ in axes), *block[axis:])
        graph.add(
            "fiber-split", index, kernel, blocks.ref(block), axis, relative, *arguments(block)
        )
    cuts = (*blocks.cuts[:axis], *(() for _ in axes), *blocks.cuts[axis:])
    extents = (*blocks.extents[: axes.stop], *blocks.extents[axis:])
    split = replace(blocks, tables=tables(graph, "fiber-split", cuts), cuts=cuts, extents=extents)
    if not relative or not blocks.cuts[axis]:
        return split
    # Relative coordinates leave their boxes, so the cuts move to the upper axis.
    inner = blocks.cuts[axis]
    reach = [[range(i, i + 1) for i in range(len(own) + 1)] for own in cuts]
    targets = [blocks_between(inner, *starts_of(*box)) for box in open_boxes(inner)]
    graph = Graph([split.tables], "fiber-relabel")
    moved = (*cuts[:axis], inner, (), *cuts[axis + 2 :])
    for block in grid_of(moved):
        old = (*block[:axis], 0, block[axis], *block[axis + 2 :])
        graph.alias("fiber-relabel", block, (split.tables.name, *old))
    reach[axis : axis + 2] = [targets, [range(1)]]
    return replace(split, tables=tables(graph, "fiber-relabel", moved), cuts=moved).shuffle(
        moved, reach
    )


def uniform(
    blocks: Blocks, axis: int, relative: bool, step: int, halo: tuple[int, int], extent: int
) -> Blocks:
    """Split at multiples of ``step``. Halos make no group that starts at ``extent`` or later."""
    kernel = kernels.split_with_halo if any(halo) else kernels.split_uniform
    arguments = (step, halo, extent) if any(halo) else (step,)
    split = _add_split(
        Graph([blocks.tables], "uniform", axis, relative, arguments),
        blocks,
        range(axis, axis + 1),
        relative,
        lambda low, high: (low - step + 1 - halo[1], high + halo[0]),
        kernel,
        lambda _: arguments,
    )
    if not relative:
        return split
    extents = list(split.extents)
    extents[axis + 1] = step + halo[1] if blocks.signed else min(extents[axis + 1], step + halo[1])
    return replace(split, extents=tuple(extents), signed=blocks.signed or halo[0] > 0)


def nonuniform(blocks: Blocks, axis: int, relative: bool, starts: tuple[int, ...]) -> Blocks:
    """Split at ``starts``."""
    return _add_split(
        Graph([blocks.tables], "nonuniform", axis, relative, starts),
        blocks,
        range(axis, axis + 1),
        relative,
        lambda low, high: (min(low, starts[max(0, bisect_right(starts, low) - 1)]), high),
        kernels.split_at,
        lambda _: (starts,),
    )


def _occupied(graph: Graph, blocks: Blocks, axes: range, slab_axes: range) -> dict[Block, Key]:
    """Count the entries at each coordinate of ``axes``, for each block along ``slab_axes``."""
    parts: dict[Block, list[Key]] = defaultdict(list)
    for block in grid_of(blocks.cuts):
        key = graph.add("fiber-count", block, kernels.occupancy, blocks.ref(block), axes)
        parts[block[slab_axes.start : slab_axes.stop]].append(key)
    return {slab: add_up(graph, "fiber-tally", slab, keys) for slab, keys in parts.items()}


def by_occupancy(
    blocks: Blocks, axes: range, relative: bool, sizes: int | tuple[int, ...]
) -> Blocks:
    """Split each fiber by counts. A scan along the rank carries them from slab to slab."""
    axis = axes.start
    graph = Graph([blocks.tables], "occupancy", axis, axes.stop, relative, sizes)
    groups: dict[Block, TaskRef] = {}
    for slab, occupied in _occupied(graph, blocks, range(axes.stop), range(axis + 1)).items():
        before = groups.get((*slab[:-1], slab[-1] - 1))
        arguments = before, TaskRef(occupied), axis, sizes
        groups[slab] = TaskRef(graph.add("fiber-group", slab, kernels.group_slab, *arguments))
    return _add_split(
        graph,
        blocks,
        axes,
        relative,
        lambda _, high: (-math.inf, max(high, 0)),
        kernels.split_into,
        lambda block: (groups[block[: axis + 1]],),
    )


def occupancy(blocks: Blocks, axes: range) -> table.Entries:
    """Compute the number of entries at each occupied coordinate of ``axes``."""
    graph = Graph([blocks.tables], "counts", axes.start, axes.stop)
    graph.alias("fiber-counts", (), _occupied(graph, blocks, axes, range(0))[()])
    (counts,) = replace(blocks, tables=tables(graph, "fiber-counts", ()), cuts=()).compute()
    return table.Entries(*counts)


def balance(blocks: Blocks, axis: int, parts: int) -> Blocks:
    """Cut ``axis`` alone, into ``parts`` with about equally many entries."""
    coords, counts = occupancy(blocks, range(axis, axis + 1))
    inner = np.append(coords[0], coords.max(initial=-1) + 1)[even_loads(counts, parts)]
    return blocks.recut(
        tuple(tuple(inner.tolist()) if a == axis else () for a in range(blocks.ndim))
    )
