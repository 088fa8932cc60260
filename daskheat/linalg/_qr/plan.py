"""The tiles of TSQR and of CAQR, and the tree that reduces each panel."""

from collections.abc import Sequence
from itertools import count
from math import isqrt
from typing import NamedTuple

from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Sizes, nearly_even, regroup, spans
from daskheat.indexing.trees import reduce_tree
from daskheat.linalg._matrix.plan import TILES_A_MATRIX, tile_elements
from daskheat.linalg._matrix.schedule import (
    GPU_PANEL_WIDTH,
    panel_tiles,
    strip_widths,
    tree_arity,
    update_runs,
)

# A taller tile than this many widths is slow to factor, and the tree adds only a sixteenth of work.
_ASPECT = 16
#: TSQR's blocks are at least this many times as tall as wide. Merging then adds about 4% of work.
TSQR_ASPECT = 8
# Wider triangles are merged in pairs, not fours: a merge then takes long enough for a task.
_NARROW = 256
# Where TSQR keeps Q, a node stacks up to this many triangles, to keep the tree shallow.
_MAX_ARITY_WITH_Q = 32
# Such a node takes a few milliseconds if it holds this many elements.
_NODE_ELEMENTS = 2**18
# Beyond this many update tasks the scheduler is the bottleneck, and the tiles are made taller.
_MAX_UPDATES = 2**18


class TreeNode(NamedTuple):
    """One block reflector: the QR of some rows of a panel, stacked in this order."""

    rows: tuple[range, ...]
    number: int
    #: The row of tiles that the rows start in.
    row: int


class QRPanel(NamedTuple):
    """A strip of columns on the diagonal. Its nodes come children first, the root last."""

    columns: range
    nodes: list[TreeNode]


def qr_tiles(row_chunks: Sizes, columns: int, budget: Budget) -> tuple[Sizes, Sizes]:
    """Return the row and column cuts for a matrix, within the ``budget``.

    Tiles are tall. The column cuts up to ``min(m, n)`` also cut R's rows, which gives it
    square tiles on the diagonal.
    """
    m = sum(row_chunks)
    k = min(m, columns)
    if k and budget.takes_whole(m * columns):
        return (m,), (k, *nearly_even(columns - k, columns))
    height, width = panel_tiles(max(1, m), max(1, columns), budget)
    panels = nearly_even(k, width)
    width = max(panels, default=1)
    tallest = max(_ASPECT * width, tile_elements(m * width, budget) // width)
    height = min(height, tallest, budget.cells // width)
    if len(panels) ** 2 * m > 3 * _MAX_UPDATES * height:
        height = min(2 * height, budget.larger_cells // width)
    rows = regroup(row_chunks, height)
    rest = strip_widths((columns - k,), rows, width, budget) if columns > k else ()
    return rows, panels + rest or (0,)


def tsqr_rows(row_chunks: Sizes, columns: int, budget: Budget) -> Sizes:
    """Return the heights of TSQR's blocks: whole chunks, where those leave several tasks."""
    m = sum(row_chunks)
    wanted = tile_elements(m * columns, budget) // columns
    height = max(TSQR_ASPECT * columns, wanted, min(m // TILES_A_MATRIX, max(row_chunks)))
    return regroup(row_chunks, min(height, budget.limit // columns))


def widest_tsqr_q(budget: Budget) -> int:
    """Return the most columns for which TSQR forms Q: those of one panel.

    Among processes it takes two, since it leaves each block of rows where it lies.
    """
    widest = GPU_PANEL_WIDTH // 2 if budget.on_gpu else _NARROW * min(2, budget.processes)
    return min(widest, isqrt(budget.cells // 2))


def tsqr_arity(columns: int, budget: Budget, keep_q: bool) -> int:
    """Return how many triangles one node of TSQR's tree merges."""
    # Forming Q goes up the tree and then down again, so a shallow tree gains twice.
    flat = min(_MAX_ARITY_WITH_Q, min(budget.cells, _NODE_ELEMENTS) // max(1, columns) ** 2)
    usual = min(tree_arity(columns, budget), 4 if columns <= _NARROW else 2)
    return max(usual, flat if keep_q else 0)


def leading_rows(rows: tuple[range, ...], count: int) -> tuple[range, ...]:
    """Return the first ``count`` of the stacked ``rows``: where a node leaves its R."""
    kept = []
    for run in rows:
        if count > 0:
            kept.append(run[:count])
        count -= len(run)
    return tuple(kept)


def panels(rows: Sizes, columns: Sizes, budget: Budget) -> list[QRPanel]:
    """Return the panels from left to right, with nodes numbered in that order.

    Each node leaves its R in its top rows; a tile with fewer rows than the panel has columns is
    all R. So however the rows are cut, the final R lies in the rows of the panel's diagonal block.
    """
    tiles = spans(rows)
    numbers = count()

    def panel(strip: range) -> QRPanel:
        active = [range(max(tile.start, strip.start), tile.stop) for tile in tiles]
        nodes = [TreeNode((run,), next(numbers), i) for i, run in enumerate(active) if run]

        def merge(_: object, group: Sequence[TreeNode]) -> TreeNode:
            tops = sum((leading_rows(node.rows, len(strip)) for node in group), ())
            nodes.append(TreeNode(tops, next(numbers), group[0].row))
            return nodes[-1]

        reduce_tree(nodes.copy(), tree_arity(len(strip), budget), merge)
        return QRPanel(strip, nodes)

    return [panel(strip) for strip in spans(columns) if strip and strip.start < sum(rows)]


class Update(NamedTuple):
    """One task's share of a product with Q: these nodes' reflectors act on ``rows``."""

    rows: tuple[range, ...]
    numbers: tuple[int, ...]
    is_root: bool
    #: The row of tiles that the rows start in.
    row: int


def updates(plan: Sequence[QRPanel], width: int, budget: Budget, lookahead: bool) -> list[Update]:
    """Return the tasks that multiply a strip of this ``width`` by these panels' Qᴴ, in order.

    The last panels have a single node each, and only those can share a task.
    """
    found = [
        Update(node.rows, (node.number,), node is nodes[-1], node.row)
        for _, nodes in plan
        for node in nodes
        if len(nodes) > 1
    ]
    if alone := [panel for panel in plan if len(panel.nodes) == 1]:
        roots = [panel.nodes[0] for panel in alone]
        reads = [len(nodes[0].rows[0]) * len(columns) for columns, nodes in alone]
        cells, depth = len(roots[0].rows[0]) * width, 2 * len(alone[0].columns)
        for run in update_runs(reads, cells, depth, budget, lookahead=lookahead):
            first = roots[run.start]
            found.append(Update(first.rows, tuple(roots[k].number for k in run), True, first.row))
    return found
