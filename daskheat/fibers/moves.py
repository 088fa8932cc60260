"""Moving entries to another grid, and the choice of one grid for two tensors."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import count, product
from operator import getitem
from typing import Any

import numpy as np

from daskheat.core.adapter import inline
from daskheat.core.graph import Graph
from daskheat.fibers import table
from daskheat.fibers.blocks import Blocks, grid_of
from daskheat.fibers.boxes import Cuts, count_blocks, crowding, reach, regroup
from daskheat.fibers.table import Entries
from daskheat.indexing.cuts import ceil_div

#: A graph counts as small while it has at most this many pieces, or new blocks, for each block.
FEW_PER_BLOCK = 4
# A task for each piece moves the fewest bytes, so that is preferred while such tasks are few.
_FEW_PIECES = 512
# The most tables that one task of a round reads.
_LARGEST_BASE = 10


def recut(blocks: Blocks, cuts: Cuts) -> Blocks:
    """Return the entries in the grid of ``cuts``."""
    return blocks if cuts == blocks.cuts else shuffle(blocks, cuts)


def shuffle(blocks: Blocks, cuts: Cuts) -> Blocks:
    """Move the entries from wherever their boxes allow them to be to the grid of ``cuts``."""
    few = max(_FEW_PIECES, FEW_PER_BLOCK * (count_blocks(blocks.cuts) + count_blocks(cuts)))
    if reach(blocks.boxes, cuts)[1].prod(axis=1).sum() <= few:
        graph, known = _in_pieces(blocks, cuts), regroup(blocks.boxes, cuts)
    else:
        graph, known = _in_rounds(blocks, cuts), None
    return blocks.from_tasks(graph, "fiber-move", cuts, known_boxes=known)


def _in_pieces(blocks: Blocks, cuts: Cuts) -> Graph:
    """Send each piece of each block straight to its new block."""
    firsts, counts = reach(blocks.boxes, cuts)
    graph = Graph([blocks.tables], "pieces", cuts, firsts, counts)
    pieces = defaultdict(list)
    ends = zip(firsts.tolist(), (firsts + counts).tolist(), strict=True)
    for block, (starts, stops) in zip(grid_of(blocks.cuts), ends, strict=True):
        runs = list(map(range, starts, stops))
        targets = list(product(*runs))
        if len(targets) == 1:
            pieces[targets[0]].append(blocks.ref(block))
        elif targets:
            inner = tuple(own[r.start : r.stop - 1] for own, r in zip(cuts, runs, strict=True))
            dealt = graph.add("fiber-deal", block, deal, blocks.ref(block), inner)
            for i, target in enumerate(targets):
                pieces[target].append(graph.add("fiber-piece", (*block, i), getitem, dealt, i))
    nothing = table.empty(blocks.ndim, blocks.default.dtype)
    for block in grid_of(cuts):
        graph.add("fiber-move", block, table.merge, *pieces.get(block, [nothing]))
    return graph


def _in_rounds(blocks: Blocks, cuts: Cuts) -> Graph:
    """Radix-sort the entries by the number of their new block, one digit in each round.

    A round has about one task for each block. Its task ``(run, lane)`` holds the entries for the
    new blocks with ``number // unit == run``, from the old ones with ``number % unit == lane``.
    Neighbours go down different lanes, so the entries of a band do not pile up in one task.
    """
    sources, targets = count_blocks(blocks.cuts), count_blocks(cuts)
    most = max(sources, targets)
    rounds = next(n for n in count(1) if _LARGEST_BASE**n >= most)
    base = next(k for k in count(2) if k**rounds >= most)
    graph = Graph([blocks.tables], "rounds", cuts)
    grid, unit = graph.constant("fiber-cuts", cuts), base ** (rounds - 1)
    first_round = [
        graph.add("fiber-deal", (lane,), deal, ref, grid, unit, base)
        for lane, ref in enumerate(blocks.refs())
    ]
    # For each run, its lanes' tasks.
    held = [first_round]
    while unit > 1:
        before, held = held, []
        for run in range(ceil_div(targets, unit)):
            held.append([])
            for lane in range(min(sources, unit)):
                joined = inline(_collect, run % base, *before[run // base][lane::unit])
                task = deal, joined, grid, unit // base, base
                held[run].append(graph.add("fiber-pass", (unit, run, lane), *task))
        unit //= base
    for number, block in enumerate(grid_of(cuts)):
        graph.add("fiber-move", block, _collect, number % base, *held[number // base])
    return graph


def deal(entries: Entries, cuts: Cuts, unit: int = 1, base: int | None = None) -> list[Entries]:
    """Cut a table into the blocks of a grid, in row-major order.

    With a ``base``, cut it by one digit of the blocks' numbers: the one that is worth ``unit``.
    """
    owners = np.zeros(len(entries.values), np.intp)
    for axis, inner in zip(entries.coords, cuts, strict=True):
        if inner:
            owners = owners * (len(inner) + 1) + np.searchsorted(inner, axis, side="right")
    hands = base or count_blocks(cuts)
    if base:
        owners = owners // unit % base
    order = np.argsort(owners.astype(np.min_scalar_type(hands)), kind="stable")
    ends = np.bincount(owners, minlength=hands).cumsum()
    return [entries.take(which) for which in np.split(order, ends[:-1])]


def _collect(digit: int, *dealt: Sequence[Entries]) -> Entries:
    """Join the tables that were dealt to ``digit``."""
    return table.merge(*(hand[digit] for hand in dealt))


def with_common_bounds(a: Blocks, b: Blocks, shared: Sequence[int]) -> tuple[Blocks, Blocks]:
    """Give a's axes ``shared``, and b's first axes, the extents and the signs of both."""
    left, right = list(a.extents), list(b.extents)
    for j, i in enumerate(shared):
        left[i] = right[j] = max(left[i], right[j])
    both: dict[str, Any] = {"declared": a.declared and b.declared, "signed": a.signed or b.signed}
    return replace(a, extents=tuple(left), **both), replace(b, extents=tuple(right), **both)


def common_cuts(a: Blocks, b: Blocks, shared: Sequence[int]) -> tuple[Cuts, Cuts]:
    """Return each one's cuts, with those of both on a's axes ``shared`` and b's first axes."""
    left, right = list(a.cuts), list(b.cuts)
    for j, i in enumerate(shared):
        if left[i] != right[j]:
            left[i] = right[j] = tuple(sorted({*left[i], *right[j]}))
    return tuple(left), tuple(right)


def in_proportion(number: int, *operands: Blocks) -> bool:
    """Tell whether so many blocks or pieces are few beside the operands' blocks."""
    return number <= FEW_PER_BLOCK * sum(count_blocks(x.cuts) for x in operands)


def on_one_grid(a: Blocks, b: Blocks) -> tuple[Blocks, Blocks]:
    """Give two tensors with the same axes the same cuts.

    Those of both keep every block small, but rows against columns multiply their number. Then
    one keeps its grid, unless the other's entries are known to pile up in it.
    """
    cuts = common_cuts(a, b, range(a.ndim))[0]
    if not in_proportion(count_blocks(cuts), a, b):
        roomy = (x.cuts for x, y in [(a, b), (b, a)] if crowding(y.boxes, x.cuts) <= FEW_PER_BLOCK)
        cuts = max(roomy, key=count_blocks, default=cuts)
    return recut(a, cuts), recut(b, cuts)
