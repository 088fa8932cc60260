"""What a tensor remembers of its splits, so that a later split stays inside their groups.

The last functions, which tasks run, find from that the range of coordinates left to each entry.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from daskheat.fibers.ranks import Ranks, axes_of, axis_names
from daskheat.fibers.table import GREATEST, LEAST, Entries, add_up, joint_keys

#: Axes whose coordinates add up to one number, as those of a relative split do.
#: A tensor names them, and a task numbers them.
Sum = tuple[Any, ...]


class Parent(NamedTuple):
    """The groups of one earlier split. At most one of ``step``, ``starts``, ``fiber`` ends them."""

    #: Where an entry's group starts.
    start: Sum
    #: What relative splits have taken off the coordinates since.
    origin: Sum = ()
    #: A group spans this many coordinates,
    step: int | None = None
    #: or ends at the next of these,
    starts: tuple[int, ...] = ()
    #: or ends at the next group that agrees with it on these.
    fiber: tuple[Sum, ...] | None = None
    #: Whether the groups also hold copies of entries outside their range.
    halo: bool = False
    #: Which part of a flattened rank's coordinates this is about.
    part: int = 0


class Lineage(NamedTuple):
    """The splits that made one axis."""

    #: The declared extent of the rank that it came from, if any.
    extent: int | None = None
    #: What relative splits have taken off that rank's coordinates.
    origin: Sum = ()
    #: The splits of which it is the lower rank, or comes from it; the outermost first.
    parents: tuple[Parent, ...] = ()

    def renamed(self, names: Mapping[str, Sum]) -> "Lineage":
        """Put the axes ``names[name]`` in the place of each name that is there."""

        def new(axes: Sum) -> Sum:
            return tuple(axis for name in axes for axis in names.get(name, (name,)))

        parents = tuple(
            p._replace(
                start=new(p.start),
                origin=new(p.origin),
                fiber=None if p.fiber is None else tuple(map(new, p.fiber)),
            )
            for p in self.parents
        )
        return Lineage(self.extent, new(self.origin), parents)

    def given(self, names: Collection[str]) -> "Lineage":
        """Keep the ranges that the coordinates on the axes ``names`` decide."""
        known = set(names).issuperset
        parents = tuple(p for p in self.parents if known(p.start + p.origin))
        return self._replace(parents=parents) if known(self.origin) else Lineage(parents=parents)


#: By axis name. An axis that no split made has none.
Lineages = Mapping[str, Lineage]


def renamed(lineages: Lineages, old: Sequence[str], new: Sequence[str]) -> Lineages:
    """Return the lineages after the axes ``old`` have been called ``new``."""
    names = {before: (after,) for before, after in zip(old, new, strict=True)}
    return {names[name][0]: lineage.renamed(names) for name, lineage in lineages.items()}


def only(lineages: Lineages, names: Collection[str]) -> Lineages:
    """Return the lineages after all axes but ``names`` have been summed away."""

    def in_fewer_fibers(parent: Parent) -> Parent:
        if parent.fiber is None:
            return parent
        return parent._replace(fiber=tuple(filter(set(names).issuperset, parent.fiber)))

    kept = {name: lineages[name].given(names) for name in names if name in lineages}
    return {n: x._replace(parents=tuple(map(in_fewer_fibers, x.parents))) for n, x in kept.items()}


def joined(left: Lineages, right: Lineages) -> Lineages:
    """Return the lineages of an operator's result. Where the splits differ, the left's count."""
    result = {**right, **left}
    for name in left.keys() & right.keys():
        own, theirs = left[name], right[name]
        if own.origin != theirs.origin:
            del result[name]
            continue
        # What lies outside a group is a halo only if both operands have that very group.
        halos = {p._replace(halo=False): p.halo for p in theirs.parents}
        parents = tuple(
            p._replace(halo=(rule := p._replace(halo=False)) in halos and (p.halo or halos[rule]))
            for p in own.parents
        )
        extent = (
            None if own.extent is None or theirs.extent is None else max(own.extent, theirs.extent)
        )
        result[name] = Lineage(extent, own.origin, parents)
    return result


def in_force(
    lineages: Lineages, ranks: Ranks, depth: int, shape: Sequence[int] | None
) -> list[Lineage]:
    """Return, for each axis of the rank at ``depth``, the splits that bound its fibers.

    A fiber lies in one group only if the rank of that group's start is above it.
    """
    result: list[Lineage] = []
    for part, axis in enumerate(axes_of(ranks)[depth]):
        unsplit = Lineage(shape[axis] if shape else None)
        lineage = lineages.get(ranks[depth][part], unsplit).given(axis_names(ranks[:depth]))
        # A later part of a tuple is bounded only beside the parts before it.
        follows = part > 0 and any(p.part == part - 1 for p in result[-1].parents)
        parents = tuple(p for p in lineage.parents if not p.part or (follows and p.part == part))
        result.append(lineage._replace(parents=parents))
    return result


def after_split(
    lineages: Lineages,
    before: Sequence[Lineage],
    ranks: tuple[Sequence[str], Sequence[str], Sequence[str]],
    relative: bool,
    **rule: Any,
) -> Lineages:
    """Return the lineages after a split. ``ranks`` are the old, the upper and the lower one.

    ``before`` is what was `in_force`, and ``rule`` says where a `Parent`'s groups end.
    """
    names = {old: (up, low) if relative else (low,) for old, up, low in zip(*ranks, strict=True)}
    result = {name: lineage for name, lineage in lineages.items() if name not in names}
    for part, (lineage, _, upper, lower) in enumerate(zip(before, *ranks, strict=True)):
        # A start may lie before the range that its group reaches into, but it is no halo.
        plain = tuple(p._replace(halo=False) for p in lineage.parents)
        result[upper] = lineage._replace(parents=plain)
        shift = (upper,) * relative
        parents = (*lineage.parents, Parent((upper,), part=part, **rule))
        shifted = tuple(p._replace(origin=p.origin + shift) for p in parents)
        result[lower] = Lineage(lineage.extent, lineage.origin + shift, shifted)
    return {name: lineage.renamed(names) for name, lineage in result.items()}


def total(coords: np.ndarray, axes: Sum) -> np.ndarray:
    """Add up the coordinates on ``axes``."""
    return coords[list(axes)].sum(axis=0)


def lows(coords: np.ndarray, parents: Sequence[Parent]) -> np.ndarray:
    """Return the first coordinate of each entry's range."""
    low = np.zeros(coords.shape[1], np.int64)
    for parent in parents:
        start = total(coords, parent.start) - total(coords, parent.origin)
        # Tuples compare by their first part, so a later part may fall from one split to the next.
        low = start if parent.part else np.maximum(low, start)
    return low


def _group_keys(coords: np.ndarray, parent: Parent) -> np.ndarray:
    return np.array([total(coords, axes) for axes in (*(parent.fiber or ()), parent.start)])


def groups_of(entries: Entries, parent: Parent) -> Entries:
    """List the groups of a split by occupancy: each one's fiber, then its start."""
    return add_up(Entries(_group_keys(entries.coords, parent), np.ones(len(entries.values), bool)))


def _ends(coords: np.ndarray, parent: Parent, groups: Entries | None) -> np.ndarray:
    start = total(coords, parent.start)
    if parent.step is not None:
        return np.minimum(start, GREATEST - parent.step) + parent.step
    if groups is None:
        return np.array([*parent.starts, GREATEST])[np.searchsorted(parent.starts, start, "right")]
    keys = _group_keys(coords, parent)
    own, listed = joint_keys(keys, groups.coords)
    following = groups.coords.take(np.searchsorted(listed, own) + 1, axis=1, mode="clip")
    in_same_fiber = (following[:-1] == keys[:-1]).all(axis=0) & (following[-1] > start)
    return np.where(in_same_fiber, following[-1], GREATEST)


def highs(coords: np.ndarray, parents: Sequence[Parent], *groups: Entries | None) -> np.ndarray:
    """Return the coordinate after each entry's range. ``groups`` are each parent's, if listed."""
    high = np.full(coords.shape[1], GREATEST)
    for parent, listed in zip(parents, groups or [None] * len(parents), strict=True):
        # Only a group that starts below 0 has a negative origin, which would overflow here.
        origin = np.maximum(total(coords, parent.origin), 0)
        high = np.minimum(high, _ends(coords, parent, listed) - origin)
    return high


def within(
    coords: np.ndarray, axis: int, parents: Sequence[Parent], halo: tuple[int, int] = (0, 0)
) -> np.ndarray:
    """Tell which entries are no parent's halo, or no further from its range than ``halo``."""
    copying = [parent for parent in parents if parent.halo]
    if not copying:
        return np.ones(coords.shape[1], bool)
    own = coords[axis]
    shifted_down = np.maximum(own, LEAST + halo[1]) - halo[1]
    return (own >= lows(coords, copying) - halo[0]) & (shifted_down < highs(coords, copying))
