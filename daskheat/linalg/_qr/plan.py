"""The tiles of TSQR and of CAQR, and the tree that reduces each panel."""

from collections.abc import Sequence
from itertools import count
from math import inf, isqrt
from typing import NamedTuple

from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Sizes, nearly_even, regroup, spans
from daskheat.indexing.trees import reduce_tree
from daskheat.linalg._matrix.plan import (
    GPU_PANEL_WIDTH,
    STRIPS_A_TASK,
    TILES_A_MATRIX,
    tile_elements,
)

# CAQR's tiles are this many times as tall as wide, so the tree adds about a sixteenth of work.
_ASPECT = 16
#: TSQR's blocks are at least this many times as tall as wide. Merging then adds about 4% of work.
TSQR_ASPECT = 8
# A node of a panel's tree stacks at most this many triangles, since one task factors them all.
_MAX_ARITY = 8
# Wider triangles are merged in pairs, not fours: a merge then takes long enough for a task.
_NARROW = 256
# Where TSQR keeps Q, a node stacks up to this many triangles, to keep the tree shallow.
_MAX_ARITY_WITH_Q = 32
# Such a node takes a few milliseconds if it holds this many elements.
_NODE_ELEMENTS = 2**18
# One task applies at most this many reflections, or it would lengthen the critical path.
_MAX_REFLECTIONS = 1024
# Beyond this many update tasks the scheduler is the bottleneck, and the tiles are made taller.
_MAX_UPDATES = 2**18
# Full-height panels are a multiple of this wide. Narrower ones would be slow.
_PANEL_STEP = 128
# Each pair is a number of columns, and the panel width for matrices with up to that many.
_PANEL_WIDTHS = ((192, 192), (512, 128), (3072, 256), (32768, 512), (inf, 1024))


class TreeNode(NamedTuple):
    """One block reflector: the QR of some rows of a panel, stacked in this order."""

    rows: tuple[range, ...]
    number: int


class QRPanel(NamedTuple):
    """A strip of columns on the diagonal. Its nodes come children first, the root last."""

    columns: range
    nodes: list[TreeNode]


def panel_width(columns: int, budget: Budget) -> int:
    """Return the panel width. Wider panels make the updates faster, but take longer to factor."""
    wanted = next(width for most, width in _PANEL_WIDTHS if columns <= most)
    wanted = GPU_PANEL_WIDTH if budget.on_gpu else wanted
    return max(1, min(wanted, isqrt(budget.cells // 2)))


def strip_sizes(columns: int, rows: Sizes, narrowest: int, budget: Budget) -> Sizes:
    """Cut columns that are only multiplied by Q into strips that suit the row tiles."""
    height = max(1, *rows)
    wanted = max(narrowest, tile_elements(columns * height, budget) // height)
    return nearly_even(columns, min(wanted, budget.cells // height))


def qr_tiles(row_chunks: Sizes, columns: int, budget: Budget) -> tuple[Sizes, Sizes]:
    """Return the row and column cuts for a matrix, within the ``budget``.

    Tiles are tall. The column cuts up to ``min(m, n)`` also cut R's rows, which gives it
    square tiles on the diagonal.
    """
    m = sum(row_chunks)
    k = min(m, columns)
    if k and budget.takes_whole(m * columns):
        return (m,), (k, *nearly_even(columns - k, columns))
    wanted = panel_width(columns, budget)
    fitting = budget.share(STRIPS_A_TASK) // max(1, m) // _PANEL_STEP * _PANEL_STEP
    if fitting and not budget.holds(m * k):
        # The matrix will be spilled, and with a tree each panel would read the rest from disk.
        width = min(wanted, fitting)
        return (m,), nearly_even(k, width) + nearly_even(columns - k, width)
    panels = nearly_even(k, wanted)
    width = max(panels, default=1)
    height = max(_ASPECT * width, tile_elements(m * width, budget) // width)
    height = min(height, budget.cells // width)
    if len(panels) ** 2 * m > 3 * _MAX_UPDATES * height:
        height = min(2 * height, budget.larger_cells // width)
    rows = regroup(row_chunks, height)
    return rows, panels + strip_sizes(columns - k, rows, width, budget) or (0,)


def tree_arity(width: int, budget: Budget) -> int:
    """Return how many R factors of ``width`` one node stacks."""
    return max(2, min(_MAX_ARITY, budget.cells // max(1, width) ** 2))


def tsqr_rows(row_chunks: Sizes, columns: int, budget: Budget) -> Sizes:
    """Return the heights of TSQR's blocks: whole chunks, where those leave several tasks."""
    m = sum(row_chunks)
    wanted = tile_elements(m * columns, budget) // columns
    height = max(TSQR_ASPECT * columns, wanted, min(m // TILES_A_MATRIX, max(row_chunks)))
    return regroup(row_chunks, min(height, budget.limit // columns))


def widest_tsqr_q(budget: Budget) -> int:
    """Return the most columns for which TSQR forms Q: those of one panel."""
    return min(GPU_PANEL_WIDTH // 2 if budget.on_gpu else _NARROW, isqrt(budget.cells // 2))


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
        nodes = [TreeNode((run,), next(numbers)) for run in active if run]

        def merge(_: object, group: Sequence[TreeNode]) -> TreeNode:
            tops = sum((leading_rows(node.rows, len(strip)) for node in group), ())
            nodes.append(TreeNode(tops, next(numbers)))
            return nodes[-1]

        reduce_tree(nodes.copy(), tree_arity(len(strip), budget), merge)
        return QRPanel(strip, nodes)

    return [panel(strip) for strip in spans(columns) if strip and strip.start < sum(rows)]


class Update(NamedTuple):
    """One task's share of a product with Q: these nodes' reflectors act on ``rows``."""

    rows: tuple[range, ...]
    numbers: tuple[int, ...]
    is_root: bool
    #: Consecutive panels that fit one task together share this number; see `Rounds`.
    round: int


def works_in_rounds(plan: Sequence[QRPanel], budget: Budget) -> bool:
    """Tell whether all strips should get one group of panels before any gets the next.

    Those panels then stay in memory, while the strips of a spilled matrix are read one by one.
    """
    if not plan or len(plan[0].nodes) > 1:
        return False
    return not budget.holds(len(plan[0].nodes[0].rows[0]) * plan[-1].columns.stop)


def updates(
    plan: Sequence[QRPanel], budget: Budget, in_rounds: bool, *, lookahead: bool = False
) -> list[Update]:
    """Return the tasks that multiply a strip by these panels' Qᴴ, in order.

    Each task copies its tile, so consecutive panels of one node each share a task. With
    ``lookahead`` the last panel gets its own, so that the others need not wait for it.
    """
    max_cells = budget.room / 3 / budget.itemsize if in_rounds else budget.share(2)
    max_width = inf if in_rounds else _MAX_REFLECTIONS
    found: list[Update] = []
    cells, width = inf, 0  # The size of the current group. An infinite one is closed.
    group = 0
    for panel in plan:
        root = panel.nodes[-1]
        own = len(root.rows[0]) * len(panel.columns) if len(panel.nodes) == 1 else inf
        cells, width = cells + own, width + len(panel.columns)
        joins = cells <= max_cells and width <= max_width
        if not joins:
            cells, width = own, len(panel.columns)
            group += 1
        if joins and not (lookahead and panel is plan[-1]):
            found[-1] = found[-1]._replace(numbers=(*found[-1].numbers, root.number))
        else:
            found += [Update(x.rows, (x.number,), x is root, group) for x in panel.nodes]
    return found
