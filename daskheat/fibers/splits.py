"""Splitting a rank: giving each entry the start coordinate of its group.

Each split takes the blocks, the rank's axes, whether the lower coordinates become relative, and
for each of those axes the earlier splits that bound it.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from daskheat.core.adapter import TaskRef
from daskheat.core.graph import Graph
from daskheat.fibers import table
from daskheat.fibers.blocks import Block, Blocks, grid_of
from daskheat.fibers.moves import shuffle
from daskheat.fibers.nesting import Lineage, Parent, Sum, groups_of, highs, lows, total, within
from daskheat.fibers.table import GREATEST, LEAST, Entries

#: From the least and greatest coordinate in a block, the same for its groups' starts.
_StartsOf = Callable[[int, int], tuple[int, int]]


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
        operands = blocks.ref(block), axis, relative, *arguments(block)
        graph.add("fiber-split", index, kernel, *operands)
    cuts = (*blocks.cuts[:axis], *(() for _ in axes), *blocks.cuts[axis:])
    extents = (*blocks.extents[: axes.stop], *blocks.extents[axis:])
    boxes = np.insert(blocks.boxes, [axis] * len(axes), [[LEAST], [GREATEST]], axis=2)
    if relative:
        for box in boxes:
            low, high = starts_of(*box[:, axis + 1].tolist())
            box[:, axis : axis + 2] = [[max(low, LEAST), LEAST], [min(high, GREATEST), GREATEST]]
    changes = {"extents": extents, "declared": False, "known_boxes": boxes}
    split = blocks.from_tasks(graph, "fiber-split", cuts, **changes)
    if not relative or not blocks.cuts[axis]:
        return split
    # Relative coordinates leave their blocks, so the cuts move to the upper axis.
    return shuffle(split, (*cuts[:axis], blocks.cuts[axis], (), *cuts[axis + 2 :]))


def _with_upper(entries: Entries, axis: int, starts: np.ndarray, relative: bool) -> Entries:
    coords = np.concatenate([entries.coords[:axis], starts, entries.coords[axis:]])
    if relative:
        coords[axis + 1] -= coords[axis]
    # A start never falls as the coordinate grows, so this keeps the order.
    return Entries(coords, entries.values)


def _without_halos(
    blocks: Blocks, axes: range, bounds: Sequence[Lineage], halo: tuple[int, int] = (0, 0)
) -> Blocks:
    """Drop what earlier splits copied from neighbours, as far as it reaches past ``halo``."""
    for axis, (_, _, parents) in zip(axes, bounds, strict=True):
        if any(parent.halo for parent in parents):
            blocks = blocks.map("fiber-trim", _trim, axis, parents, halo)
    return blocks


def _trim(entries: Entries, axis: int, parents: Sequence[Parent], halo: tuple[int, int]) -> Entries:
    return entries.take(np.flatnonzero(within(entries.coords, axis, parents, halo)))


def uniform(
    blocks: Blocks,
    axes: range,
    relative: bool,
    bounds: Sequence[Lineage],
    step: int,
    halo: tuple[int, int],
) -> Blocks:
    """Split at multiples of ``step``. Halos make no group outside the range of the parents."""
    axis, (extent, origin, parents) = axes.start, bounds[0]
    if extent is None and halo[0]:
        extent = max(blocks.compute_each("fiber-extent", _extent_of, (*origin, axis)))
    # The whole rank is the outermost group.
    parents = (Parent((), origin, step=extent), *parents)
    blocks = _without_halos(blocks, axes, bounds, halo)
    arguments = (step, halo, parents) if any(halo) else (step,)
    graph = Graph([blocks.tables], "uniform", axis, relative, arguments)
    # With pre_halo a group may start after its entries, perhaps past the end of their parent group.
    # For a parent split by occupancy, only the list of its groups tells that end.
    listed = {
        level: _groups_for_block(graph, blocks, parent, level)
        for level, parent in enumerate(parents)
        if halo[0] and parent.fiber is not None
    }

    def arguments_of(block: Block) -> Sequence[Any]:
        levels = range(len(parents) if listed else 0)
        return *arguments, *(listed[i](block) if i in listed else None for i in levels)

    split = _add_split(
        graph,
        blocks,
        axes,
        relative,
        lambda low, high: (low - step + 1 - halo[1], high + halo[0]),
        _split_with_halo if any(halo) else _split_uniform,
        arguments_of,
    )
    extents = list(split.extents)
    # After with_root or a sum, the range may reach further than the entries were known to.
    reach = min(parent.step or GREATEST for parent in parents if not parent.start)
    extents[axis] = max(extents[axis], min(extents[axis] + halo[0], reach))
    if relative:
        width = min(step + halo[1], GREATEST)
        extents[axis + 1] = width if blocks.signed else min(extents[axis + 1], width)
    signed = blocks.signed or (relative and halo[0] > 0)
    return replace(split, extents=tuple(extents), signed=signed)


def _groups_for_block(
    graph: Graph, blocks: Blocks, parent: Parent, level: int
) -> Callable[[Block], TaskRef]:
    """List the groups of a split by occupancy, once for all blocks that may share a fiber."""
    slab_axes = [axes[0] for axes in parent.fiber or () if len(axes) == 1]
    listed = blocks.tally(graph, slab_axes, (level,), groups_of, parent)
    return lambda block: listed[tuple(block[axis] for axis in slab_axes)]


def _extent_of(entries: Entries, axes: Sum) -> int:
    return int(total(entries.coords, axes).max(initial=-1)) + 1


def _split_uniform(entries: Entries, axis: int, relative: bool, step: int) -> Entries:
    return _with_upper(entries, axis, entries.coords[axis : axis + 1] // step * step, relative)


def _split_with_halo(
    entries: Entries,
    axis: int,
    relative: bool,
    step: int,
    halo: tuple[int, int],
    parents: Sequence[Parent],
    *groups: Entries | None,
) -> Entries:
    """Repeat each entry in all the groups that reach into its range and whose halo has it."""
    coords, coordinates = entries.coords, entries.coords[axis]
    low, high = lows(coords, parents), np.maximum(highs(coords, parents, *groups), 0)
    reached_back = np.maximum(coordinates, halo[1]) - halo[1]
    first = np.maximum(reached_back, low) // step
    last = (np.minimum(coordinates, high - 1 - halo[0]) + halo[0]) // step
    is_near = (coordinates >= low - halo[0]) & (reached_back < high) & (low < high)
    in_range = np.where(is_near, last - first + 1, 0)
    # An entry that is not a copy itself keeps its own group, even one outside the range.
    own = coordinates // step
    copies = in_range + (
        within(coords, axis, parents) & ((own < first) | (own >= first + in_range))
    )
    which, places = np.repeat(np.arange(len(copies)), copies), table.places_in_runs(copies)
    starts = np.where(places < in_range[which], first[which] + places, own[which]) * step
    return table.in_order(*_with_upper(entries.take(which), axis, starts[None], relative))


def nonuniform(
    blocks: Blocks, axes: range, relative: bool, bounds: Sequence[Lineage], starts: tuple[int, ...]
) -> Blocks:
    """Split at ``starts``, after refusing entries that no group would hold."""
    blocks, first = _without_halos(blocks, axes, bounds), starts[0]
    if first or blocks.signed:
        least = min(blocks.compute_each("fiber-check", _least, axes.start))
        if least < first:
            remedy = "begin starts with 0" if least >= 0 else "use split_uniform, which takes any"
            raise ValueError(
                f"the entry at coordinate {least} lies below starts[0] = {first}; {remedy}"
            )
    return _add_split(
        Graph([blocks.tables], "nonuniform", axes.start, relative, starts),
        blocks,
        axes,
        relative,
        lambda low, high: (min(low, starts[max(0, bisect_right(starts, low) - 1)]), high),
        _split_at,
        lambda _: (starts,),
    )


def _least(entries: Entries, axis: int) -> int:
    return int(entries.coords[axis].min(initial=GREATEST))


def _split_at(entries: Entries, axis: int, relative: bool, starts: Sequence[int]) -> Entries:
    groups = np.searchsorted(starts, entries.coords[axis : axis + 1], side="right") - 1
    return _with_upper(entries, axis, np.array(starts, np.int64)[groups], relative)


def by_occupancy(
    blocks: Blocks,
    axes: range,
    relative: bool,
    bounds: Sequence[Lineage],
    sizes: int | tuple[int, ...],
) -> Blocks:
    """Split each fiber by counts. A scan along the rank carries them from slab to slab."""
    axis, parents = axes.start, tuple(lineage.parents for lineage in bounds)
    blocks = _without_halos(blocks, axes, bounds)
    graph = Graph([blocks.tables], "occupancy", axis, axes.stop, relative, sizes, parents)
    groups: dict[Block, TaskRef] = {}
    slabs = blocks.tally(graph, range(axis + 1), (), table.count, range(axes.stop))
    for slab, occupied in slabs.items():
        before = groups.get((*slab[:-1], slab[-1] - 1))
        arguments = before, occupied, axis, sizes
        groups[slab] = graph.add("fiber-group", slab, _group_slab, *arguments)
    return _add_split(
        graph,
        blocks,
        axes,
        relative,
        lambda _, high: (LEAST, max(high, 0)),
        _split_into,
        lambda block: (parents, groups[block[: axis + 1]]),
    )


class Groups(NamedTuple):
    """The groups that reach into one slab of a rank, and those still open before it."""

    #: The fiber's and the rank's coordinates of each group's first member, in order.
    firsts: np.ndarray
    #: Whether each group is the first of its fiber.
    leads: np.ndarray
    #: How many coordinates each fiber has up to the end of the slab.
    counts: Entries


def _group_slab(
    before: Groups | None, occupied: Entries, axis: int, sizes: int | Sequence[int]
) -> Groups:
    """Carry the grouping of each fiber on through the next slab of its coordinates.

    ``sizes`` is the groups' one size, or the running sums of their sizes.
    """
    coords = occupied.coords
    if before is None:
        before = Groups(coords[:, :0], np.zeros(0, bool), table.empty(axis, occupied.values.dtype))
    here = table.count(occupied, range(axis))
    earlier = table.values_at(here.coords, before.counts, 0)
    places = table.places_in_runs(here.values) + np.repeat(earlier, here.values)
    opens = places % sizes == 0 if isinstance(sizes, int) else np.isin(places, sizes)
    still_open = np.append(table.run_starts(before.firsts[:axis]), len(before.leads))[1:] - 1
    firsts = np.concatenate([before.firsts[:, still_open], coords[:, opens]], axis=1)
    leads = np.concatenate([before.leads[still_open], places[opens] == 0])
    order = np.argsort(table.sort_keys(firsts), kind="stable")
    return Groups(firsts[:, order], leads[order], table.add_up(before.counts, here))


def _range_starts(coords: np.ndarray, axis: int, parents: Sequence[Sequence[Parent]]) -> np.ndarray:
    """Return where each range starts, or the coordinates themselves if they lie before that."""
    own, low = np.maximum(coords[axis:], 0), np.array([lows(coords, each) for each in parents])
    return np.where(np.less(*table.joint_keys(own, low)), own, low)


def _split_into(
    entries: Entries, axis: int, relative: bool, parents: Sequence[Sequence[Parent]], groups: Groups
) -> Entries:
    """Put each entry in its group. A fiber's first group starts where its range does."""
    own, firsts = table.joint_keys(entries.coords[: len(groups.firsts)], groups.firsts)
    origins = _range_starts(groups.firsts, axis, parents) if any(parents) else 0
    starts = np.where(groups.leads, origins, groups.firsts[axis:])
    which = np.searchsorted(firsts, own, side="right") - 1
    # Only negative coordinates, from a relative halo, can put a later group's start below 0.
    finish = table.in_order if (starts < 0).any() else Entries
    return finish(*_with_upper(entries, axis, starts[:, which], relative))
