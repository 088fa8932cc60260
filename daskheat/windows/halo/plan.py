"""Which cells a padded block holds along one axis, and where each of them comes from.

Cells keep their coordinates in the whole array, so ghost cells lie below 0 or from its length on.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from daskheat.indexing.cuts import Chunks, Sizes, edges, spans
from daskheat.indexing.pieces import Piece, cover

RULES = ("periodic", "reflect", "mirror", "odd", "nearest", "none")
#: The rule of a side whose ghost cells are given, by a constant or by a profile.
CONSTANT = "constant"

#: Sorted, disjoint ranges of cells, which a block holds one after the other.
Frame = tuple[range, ...]


class PaddedAxis(NamedTuple):
    """One axis of an array, with its ``(before, after)`` depths and boundary rules."""

    length: int
    depth: tuple[int, int] = (0, 0)
    rules: tuple[str, str] = ("none", "none")

    def grow(self, cells: range) -> range:
        """Return ``cells`` with their halo."""
        start, stop = cells.start - self.depth[0], cells.stop + self.depth[1]
        return range(
            max(start, 0) if self.rules[0] == "none" else start,
            min(stop, self.length) if self.rules[1] == "none" else stop,
        )

    def grown_sizes(self, sizes: Sizes) -> Sizes:
        """Return the chunk sizes with their halos."""
        return tuple(len(self.grow(cells)) for cells in spans(sizes))


class GhostRun(NamedTuple):
    """``cells`` of the array, perhaps backwards, go to ``target``. One cell may fill many."""

    cells: range
    backwards: bool
    target: slice
    negated: bool = False


class Filling(NamedTuple):
    """How a block is filled along one axis. ``walls`` are the end and place of given cells."""

    size: int
    pieces: tuple[Piece, ...]
    walls: tuple[tuple[int, slice], ...] = ()
    #: The places whose cells change sign once they are copied.
    negated: tuple[slice, ...] = ()


def _runs(axis: PaddedAxis, frame: Frame) -> Iterator[GhostRun | tuple[int, slice]]:
    """Yield the runs that fill ``frame``, and for a constant its side and place."""
    n, offset = axis.length, 0
    for cells in frame:
        at = cells.start
        while at < cells.stop:
            side = int(at >= 0)
            rule = "periodic" if 0 <= at < n else axis.rules[side]
            room = (cells.stop if side else min(cells.stop, 0)) - at
            if rule in (CONSTANT, "nearest") or (n == 1 and at != 0 and rule != "odd"):
                count, target = room, slice(offset, offset + room)
                edge = range(n - 1, n) if side else range(1)
                yield (side, target) if rule == CONSTANT else GhostRun(edge, False, target)
            else:
                period = {"periodic": n, "mirror": 2 * n - 2}.get(rule, 2 * n)
                phase = at % period
                if phase < n:
                    count = min(room, n - phase)
                    first = phase
                else:
                    count = min(room, period - phase)
                    first = period - phase - count + (rule == "mirror")
                target = slice(offset, offset + count)
                negated = rule == "odd" and phase >= n
                yield GhostRun(range(first, first + count), phase >= n, target, negated)
            at += count
            offset += count


def _reverse(cut: slice) -> slice:
    return slice(cut.stop - 1, cut.start - 1 if cut.start else None, -1)


def _fill(axis: PaddedAxis, frame: Frame, bounds: Sequence[int], stretch: bool = False) -> Filling:
    pieces, walls, negated = [], [], []
    for run in _runs(axis, frame):
        if not isinstance(run, GhostRun):
            walls.append(run)
            continue
        cells, backwards, target, _ = run
        if run.negated:
            negated.append(target)
        if stretch or len(cells) == 1:
            cell = 0 if stretch else cells.start
            pieces.append(cover(bounds, cell, cell + 1)[0]._replace(target=target))
        elif backwards:
            for chunk, source, to in cover(bounds, cells.start, cells.stop):
                place = slice(target.stop - to.stop, target.stop - to.start)
                pieces.append(Piece(chunk, _reverse(source), place))
        else:
            pieces += cover(bounds, cells.start, cells.stop, target.start)
    return Filling(sum(map(len, frame)), tuple(pieces), tuple(walls), tuple(negated))


def fill_from_chunks(axis: PaddedAxis, frames: Iterable[Frame], sizes: Sizes) -> list[Filling]:
    """Fill each frame from chunks of ``sizes``, broadcasting an axis of one cell."""
    if math.isnan(axis.length):
        # Such an axis has no depth, so each block takes its own chunk whole.
        return [Filling(n, (Piece(i, slice(None), slice(None)),)) for i, n in enumerate(sizes)]
    bounds = edges(sizes)
    return [_fill(axis, frame, bounds, bounds[-1] != axis.length) for frame in frames]


def fill_profile(
    axes: Sequence[PaddedAxis], own: int, frames: Sequence[Sequence[Frame]], chunks: Chunks
) -> list[list[Filling]]:
    """Fill each block's one layer of a profile on the axis ``own``, from its ``chunks``."""
    fillings = []
    for number, (axis, row, sizes) in enumerate(zip(axes, frames, chunks, strict=True)):
        if number == own:
            fillings.append(fill_from_chunks(PaddedAxis(1), [(range(1),)], sizes) * len(row))
            continue
        # A later axis negates its ghost cells in the block itself, the profile's among them.
        instead = {CONSTANT: "nearest", "odd": "odd" if number < own else "reflect"}
        before, after = (instead.get(rule, rule) for rule in axis.rules)
        fillings.append(fill_from_chunks(axis._replace(rules=(before, after)), row, sizes))
    return fillings


def _position(frame: Frame, cell: int) -> int:
    return sum(min(len(cells), max(0, cell - cells.start)) for cells in frame)


@lru_cache(maxsize=2**14)
def refill(axis: PaddedAxis, held: Frame, frame: Frame) -> Filling:
    """Fill ``frame`` from a block that holds ``held``, ignoring that block's own ghost cells."""
    filling, pieces = _fill(axis, frame, (0, axis.length)), []
    for _, source, target in filling.pieces:
        cells = range(axis.length)[source]
        first = _position(held, min(cells[0], cells[-1]))
        moved = slice(first, first + len(cells))
        pieces.append(Piece(0, _reverse(moved) if source.step else moved, target))
    return filling._replace(pieces=tuple(pieces))


@lru_cache(maxsize=2**14)
def crop(held: Frame, frame: Frame) -> Filling:
    """Cut ``frame``, ghost cells and all, out of a block that holds ``held``."""
    pieces, size = [], 0
    for cells in frame:
        start = _position(held, cells.start)
        pieces.append(Piece(0, slice(start, start + len(cells)), slice(size, size + len(cells))))
        size += len(cells)
    return Filling(size, tuple(pieces))


def _union(ranges: Iterable[range]) -> Frame:
    joined: list[range] = []
    for cells in sorted(ranges, key=lambda cells: cells.start):
        if joined and cells.start <= joined[-1].stop:
            joined[-1] = range(joined[-1].start, max(joined[-1].stop, cells.stop))
        else:
            joined.append(cells)
    return tuple(joined)


@lru_cache(maxsize=2**10)
def step_frames(coupled: tuple[PaddedAxis, ...], cells: range, steps: int) -> tuple[Frame, ...]:
    """Return what a block must hold before each step, to end with ``cells`` of coupled arrays.

    Each frame lies within the one before, and none outgrows the padded axis. Past a periodic
    boundary a frame goes on at the far end: the two padded ranges then lie side by side in the
    block, and the cells where they meet are discarded like any other ghost cells.
    """
    frames: list[Frame] = [(coupled[0].grow(cells),)]
    while len(frames) < steps:
        runs = (run for axis in coupled for run in _runs(axis, frames[-1]))
        wider = _union(coupled[0].grow(run.cells) for run in runs if isinstance(run, GhostRun))
        frames += [wider] * (steps - len(frames) if wider == frames[-1] else 1)
    return tuple(reversed(frames))


def original_sizes(grown: Sizes, depth: tuple[int, int], rules: tuple[str, str]) -> set[Sizes]:
    """Return chunk sizes whose halos have the sizes ``grown``: several if there are several."""
    before, after = depth
    if rules[1] == "none" and rules[0] != "none":
        return {sizes[::-1] for sizes in original_sizes(grown[::-1], (after, before), rules[::-1])}
    # The edges, as long as no chunk's halo is cut short by the far end.
    bounds = [0]
    for size in grown:
        start = bounds[-1] - before
        bounds.append((max(start, 0) if rules[0] == "none" else start) + size - after)
    guesses = [] if rules[1] == "none" else [bounds]
    for last in reversed(range(len(grown) if rules[1] == "none" else 0)):
        # Suppose that this chunk is the first to reach the end. One that holds the whole
        # axis does not tell where it starts, so try the earliest and the latest start.
        n = bounds[last + 1] + after
        for unseen in (max(bounds[last], n - after), min(before, n)):
            rest = [n - size + before if size < n else unseen for size in grown[last + 1 :]]
            guesses.append([*bounds[: last + 1], *rest, n])
        if grown[last] > before + after:
            break
    found = {tuple(b - a for a, b in pairwise(guess)) for guess in guesses}
    return {
        sizes
        for sizes in found
        if min(sizes) >= 0 and PaddedAxis(sum(sizes), depth, rules).grown_sizes(sizes) == grown
    }
