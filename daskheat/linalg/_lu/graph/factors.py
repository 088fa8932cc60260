"""A plain LU factorization, left-looking on strips of columns, and substitution with it.

A strip is one tile where it can be, and a task then factors its panel with partial pivoting. Strips
that are too tall for a task, or for the number of threads, are cut into several tiles, whose pivots
a `tournament` chooses. The panels that start in the last row of tiles need none.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from daskheat.core.adapter import Array, List, Results, TaskRef, block_of, inline, keys_of
from daskheat.core.graph import Graph
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import edges, spans
from daskheat.indexing.trees import reduce_tree
from daskheat.linalg._lu.kernels import panels, tournament
from daskheat.linalg._lu.plan import Elimination, plan_elimination
from daskheat.linalg._matrix.kernels.tiles import build_tile
from daskheat.linalg._matrix.schedule import tree_arity, update_runs
from daskheat.linalg._matrix.strips import Strip


@np.errstate(all="ignore")
def quietly(kernel: Callable[..., Any], *operands: Any) -> Any:
    """Run a kernel without warnings. The checks read overflows and zero pivots off the results."""
    return kernel(*operands)


class _Tasks:
    """Adds the tasks of a factorization. Tile (i, j) lies in strip j, and k counts the panels."""

    def __init__(self, graph: Graph, label: str, plan: Elimination, budget: Budget) -> None:
        self._graph, self._label, self._plan, self._budget = graph, label, plan, budget
        self._starts, self._last = edges(plan.widths), len(plan.heights) - 1
        #: For each panel so far, its parts by their row of tiles.
        self._lowers: list[dict[int, TaskRef]] = []
        #: The outcome of each tournament so far.
        self._pivotings: list[TaskRef] = []
        #: The tasks of each step are numbered in turn. A solve reads L and U in that order.
        self.counts: Counter[str] = Counter()

    def _add(self, step: str, i: int, j: int, *task: Any) -> TaskRef:
        self.counts[step] += 1
        index = (self.counts[step] - 1,)
        return self._graph.add_tile(f"{self._label}-{step}", index, (i, j), quietly, *task)

    def add_strip(self, j: int, source: Strip) -> None:
        """Load strip j, eliminate the earlier panels from it, and factor it."""
        start, last = self._starts[j], self._last
        top = bisect_right(edges(self._plan.heights), start) - 1
        batches = self._plain_batches(j)
        tiles = self._load(j, source, [] if last else batches.pop(0))
        for pivoting, parts in zip(self._pivotings, self._lowers, strict=False):
            swapped = self._exchange(j, tiles, min(parts), pivoting)
            for i, part in parts.items():
                tiles[i] = self._add("update", i, j, tournament.update, tiles[i], swapped, part)
        for batch in filter(None, batches):
            tiles[last] = self._add("update", last, j, panels.update, tiles[last], *batch)

        previous = self._lowers[-1][last] if j else None
        if top == last:
            parts = {last: self._add("panel", last, j, panels.factor, tiles[last], start, previous)}
        else:
            parts = self._factor_by_tournament(j, tiles, top, previous)
        self._lowers.append(parts)
        for i in range(top + 1):
            self._add("upper", i, j, panels.upper, tiles[i], start, parts.get(i))

    def _plain_batches(self, j: int) -> list[list[TaskRef]]:
        """Share the panels without a tournament among tasks, the first of which loads the strip.

        The task that factors the strip eliminates the newest panel, so the others need not wait.
        """
        plain, width = range(len(self._pivotings), j - 1), self._plan.widths[j]
        cells = self._plan.heights[-1] * width
        reads = [(self._starts[-1] - self._starts[k]) * width for k in plain]
        runs = update_runs([self._plan.loaded * cells, *reads], cells, width, self._budget)
        return [[self._lowers[plain[n - 1]][self._last] for n in run if n] for run in runs]

    def _load(self, j: int, source: Strip, batch: list[TaskRef]) -> list[TaskRef]:
        tiles: list[TaskRef] = []
        for i, rows in enumerate(spans(self._plan.heights)):
            tile = inline(build_tile, *source.read([rows], cut=self._plan.cuts))
            above = enumerate(tiles if i == self._last else ())
            sizes = List(*(self._add("sizes", n, j, attrgetter("magnitudes"), x) for n, x in above))
            tiles.append(self._add("load", i, j, panels.load, tile, rows.start, sizes, *batch))
        return tiles

    def _exchange(self, j: int, tiles: list[TaskRef], top: int, pivoting: TaskRef) -> TaskRef:
        """Bring together the rows of strip j that a tournament swaps."""
        rows = range(top, len(tiles))
        picked = [self._add("pick", i, j, tournament.pick, tiles[i], pivoting) for i in rows]
        return self._add("swap", top, j, tournament.exchange, pivoting, *picked)

    def _factor_by_tournament(
        self, j: int, tiles: list[TaskRef], top: int, previous: TaskRef | None
    ) -> dict[int, TaskRef]:
        def play(_: object, rivals: Sequence[TaskRef]) -> TaskRef:
            return self._add("play", top, j, tournament.play, *rivals)

        start, rows = self._starts[j], range(top, len(tiles))
        arity = tree_arity(self._plan.widths[j], self._budget)
        proposals = [self._add("propose", i, j, tournament.propose, tiles[i], start) for i in rows]
        finalists = reduce_tree(proposals, arity, play, leave=arity)
        pivoting = self._add("pivoting", top, j, tournament.play_final, start, *finalists)
        self._pivotings.append(pivoting)
        swapped, parts = self._exchange(j, tiles, top, pivoting), {}
        for i in rows:
            operands = tiles[i], swapped, pivoting, *[previous] * (i == self._last)
            parts[i] = self._add("panel", i, j, tournament.factor, *operands)
        return parts


def factorize(a: Array, dtype: np.dtype, budget: Budget, label: str = "lu") -> "PanelLU":
    """Factor a square matrix that is not empty, and measure its rows and columns on the way.

    The keys depend on ``a`` alone, so calls that are computed together share them.
    """
    plan = plan_elimination(a.chunks, budget)
    graph = Graph([a], label, dtype, budget, owned=a.shape)
    tasks = _Tasks(graph, label, plan, budget)
    for j, strip in enumerate(Strip.of(graph, label, [a], plan.widths, dtype)):
        tasks.add_strip(j, strip)
    last = graph.ref(f"{label}-panel", tasks.counts["panel"] - 1)
    graph.add(f"{label}-scales", (0,), attrgetter("magnitudes"), last)
    # Asked for first, this names the layer of inner tasks, which a persisted L must not replace.
    magnitudes = graph.results(f"{label}-scales", 1)
    lowers, uppers = (graph.results(f"{label}-{x}", tasks.counts[x]) for x in ("panel", "upper"))
    return PanelLU(a, dtype, budget, plan, lowers, uppers, magnitudes)


@dataclass(frozen=True, eq=False)
class PanelLU:
    """A matrix, and the panels of its L and U. The protocol `Factors` describes the methods."""

    a: Array
    dtype: np.dtype
    budget: Budget
    plan: Elimination
    lowers: Results
    uppers: Results
    magnitudes: Results
    #: The most columns of a right-hand side.
    width: int = 1

    def runs(self, factor: Results) -> list[range]:
        """Return the parts of L or U that one task of a sweep reads together."""
        height, depth = max(self.plan.heights), max(self.plan.widths)
        reads = [height * depth] * factor.numblocks[0]
        return update_runs(reads, len(self.a) * self.width, depth, self.budget)

    def solve(self, label: str, b: Results, *, adjoint: bool = False) -> Results:
        down: tuple[panels.Step, Results] = panels.forward, self.lowers
        up: tuple[panels.Step, Results] = panels.backward, self.uppers
        if adjoint:
            down, up = (panels.backward_adjoint, self.uppers), (panels.forward_adjoint, self.lowers)
        sweeps = [(*down, run) for run in self.runs(down[1])]
        sweeps += [(*up, run[::-1]) for run in reversed(self.runs(up[1]))]
        graph, x = Graph([b, self.lowers, self.uppers], label, adjoint, self.width), block_of(b, 0)
        # The indices count down to 0, which is the result.
        for i, (step, factor, run) in enumerate(sweeps, 1 - len(sweeps)):
            blocks = (block_of(factor, k) for k in run)
            x = graph.add_tile(label, (-i,), None, quietly, panels.sweep, x, step, *blocks)
        return graph.results(label, 1)

    def column_peaks(self) -> list[Results]:
        graph = Graph([self.uppers], "lu-growth", self.width)
        for i, run in enumerate(runs := self.runs(self.uppers)):
            blocks = (block_of(self.uppers, k) for k in run)
            graph.add("lu-growth", (i,), quietly, panels.column_peaks, len(self.a), *blocks)
        return [graph.results("lu-growth", len(runs))]

    def diagonal(self) -> Results:
        graph = Graph([self.lowers], "lu-pivots")
        graph.add("lu-pivots", (0,), attrgetter("diagonal"), TaskRef(keys_of(self.lowers)[-1]))
        return graph.results("lu-pivots", 1)
