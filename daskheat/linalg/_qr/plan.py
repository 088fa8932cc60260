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
# The most triangles that one node stacks, and the most columns of panels that one task applies.
_WIDEST_NODE, _WIDEST_RUN = 8, 1024
#: TSQR's blocks are at least this many times as tall as wide. Merging then adds about 4% of work.
TSQR_ASPECT = 8
# Wider triangles are merged in pairs: a merge then takes long enough to be worth a task.
_WIDEST_QUARTET = 256
# A node that stacks this many elements takes a few milliseconds.
_FLATTEST_NODE, _NODE_ELEMENTS = 32, 2**18

# Beyond this many updates of tiles, the tiles are taller.
_MOST_UPDATES = 2**18
# Full-height panels are a multiple of this wide. Narrower ones would be slow.
_PANEL_STEP = 128

# The panel width for matrices of up to so many columns.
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
    """Return the panel width: wide runs products faster, narrow leaves less to the panels."""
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
        # A tree would take the rest of the matrix through the disk once for each panel.
        width = min(wanted, fitting)
        return (m,), nearly_even(k, width) + nearly_even(columns - k, width)
    panels = nearly_even(k, wanted)
    width = max(panels, default=1)
    height = max(_ASPECT * width, tile_elements(m * width, budget) // width)
    height = min(height, budget.cells // width)
    if len(panels) ** 2 * m > 3 * _MOST_UPDATES * height:
        height = min(2 * height, budget.larger_cells // width)
    rows = regroup(row_chunks, height)
    return rows, panels + strip_sizes(columns - k, rows, width, budget) or (0,)


def tree_arity(width: int, budget: Budget) -> int:
    """Return how many R factors of ``width`` one node stacks."""
    return max(2, min(_WIDEST_NODE, budget.cells // max(1, width) ** 2))


def tsqr_rows(row_chunks: Sizes, columns: int, budget: Budget) -> Sizes:
    """Return the heights of TSQR's blocks: whole chunks, where those leave several tasks."""
    m = sum(row_chunks)
    wanted = tile_elements(m * columns, budget) // columns
    height = max(TSQR_ASPECT * columns, wanted, min(m // TILES_A_MATRIX, max(row_chunks)))
    return regroup(row_chunks, min(height, budget.limit // columns))


def widest_tsqr_q(budget: Budget) -> int:
    """Return the most columns for which TSQR forms Q: those of one panel."""
    return min(GPU_PANEL_WIDTH // 2 if budget.on_gpu else _WIDEST_QUARTET, isqrt(budget.cells // 2))


def tsqr_arity(columns: int, budget: Budget, keep_q: bool) -> int:
    """Return how many triangles one node of TSQR's tree merges."""
    # Q waits for a way up the tree and one down, so that tree is flatter.
    flat = min(_FLATTEST_NODE, min(budget.cells, _NODE_ELEMENTS) // max(1, columns) ** 2)
    usual = min(tree_arity(columns, budget), 4 if columns <= _WIDEST_QUARTET else 2)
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
    tiles, k, numbers = spans(rows), min(sum(rows), sum(columns)), count()

    def panel(strip: range) -> QRPanel:
        active = [range(max(tile.start, strip.start), tile.stop) for tile in tiles]
        nodes = [TreeNode((run,), next(numbers)) for run in active if run]

        def merge(_: object, group: Sequence[TreeNode]) -> TreeNode:
            tops = sum((leading_rows(node.rows, len(strip)) for node in group), ())
            nodes.append(TreeNode(tops, next(numbers)))
            return nodes[-1]

        reduce_tree(nodes.copy(), tree_arity(len(strip), budget), merge)
        return QRPanel(strip, nodes)

    return [panel(strip) for strip in spans(columns) if strip and strip.start < k]


class Step(NamedTuple):
    """One task's share of a product with Q: these nodes' reflectors act on ``rows``."""

    rows: tuple[range, ...]
    numbers: tuple[int, ...]
    is_root: bool
    #: Counts the runs of panels that fit a task.
    run: int


def works_in_rounds(plan: Sequence[QRPanel], budget: Budget) -> bool:
    """Tell whether all strips should get one run of panels before any gets the next.

    The run then stays in memory, while a matrix that does not fit passes through it.
    """
    if not plan or len(plan[0].nodes) > 1:
        return False
    return not budget.holds(len(plan[0].nodes[0].rows[0]) * plan[-1].columns.stop)


def steps(
    plan: Sequence[QRPanel], budget: Budget, in_rounds: bool, *, growing: bool = False
) -> list[Step]:
    """Return the tasks that multiply a strip by these panels' Qᴴ, in order.

    Each task copies its tile, so a few panels with one row tile each share a task. While the plan
    is ``growing`` the newest gets its own, so that the others need not wait for it.
    """
    found: list[Step] = []
    held, widths, run = inf, 0, 0
    most, widest = (
        (budget.room / 3 / budget.itemsize, inf) if in_rounds else (budget.share(2), _WIDEST_RUN)
    )
    for panel in plan:
        root, is_alone = panel.nodes[-1], len(panel.nodes) == 1
        size = len(root.rows[0]) * len(panel.columns)
        held, widths = held + size, widths + len(panel.columns)
        fits = is_alone and held <= most and widths <= widest
        if not fits:
            held, widths, run = size if is_alone else inf, len(panel.columns), run + 1
        if fits and not (growing and panel is plan[-1]):
            found[-1] = found[-1]._replace(numbers=(*found[-1].numbers, root.number))
        else:
            found += [Step(node.rows, (node.number,), node is root, run) for node in panel.nodes]
    return found
