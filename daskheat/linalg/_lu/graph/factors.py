"""A plain LU factorization, left-looking on full-height strips, and substitution with it."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from daskheat.core.adapter import Array, Results, TaskRef, block_of, inline, keys_of
from daskheat.core.graph import Graph, nothing
from daskheat.core.rounds import Rounds
from daskheat.indexing.budget import Budget
from daskheat.linalg._lu.kernels import panels
from daskheat.linalg._lu.plan import Elimination, plan_elimination
from daskheat.linalg._matrix.kernels.tiles import build_tile
from daskheat.linalg._matrix.strips import Strip

# Dask would put off collecting U, which frees a strip. So a panel this much later waits for it.
_UPPER_LAG = 2


@np.errstate(all="ignore")
def quietly(kernel: Callable[..., Any], *operands: Any) -> Any:
    """Run a kernel without warnings. The checks read overflows and zero pivots off the results."""
    return kernel(*operands)


def factorize(a: Array, dtype: np.dtype, budget: Budget, label: str = "lu") -> "PanelLU":
    """Factor a square matrix that is not empty, and measure its rows and columns on the way.

    The keys depend on ``a`` alone, so calls that are computed together share them.
    """
    plan, graph = plan_elimination(a.chunks, budget), Graph([a], label, dtype, budget)

    def add(step: str, index: tuple[int, ...], *task: Any) -> TaskRef:
        return graph.add(f"{label}-{step}", index, quietly, *task)

    strips = Strip.of(graph, label, [a], plan.widths, dtype)
    lowers: list[TaskRef] = []
    uppers: list[TaskRef] = []
    with Rounds(graph, label, plan.in_rounds) as rounds:
        for k, source in enumerate(strips):
            # The newest panel is applied apart, so that the others need not wait for it.
            first, *runs = (lowers[:-1][run.start : run.stop] for run in plan.updates)
            tile = inline(build_tile, *source.read([range(len(a))], cut=plan.cuts))
            strip = add("load", (k,), panels.load, tile, *first)
            rounds.count(0, strip)
            for g, run in enumerate(filter(None, runs), 1):
                strip = add("update", (k, g), panels.update, rounds.hold(g, strip), *run)
                rounds.count(g, strip)
            waits = plan.is_tight and k >= _UPPER_LAG
            awaited = add("wait", (k,), nothing, uppers[k - _UPPER_LAG]) if waits else None
            lowers.append(add("panel", (k,), panels.factor, strip, awaited, *lowers[-1:]))
            uppers.append(add("upper", (k,), panels.upper, strip, lowers[k]))
    if plan.in_rounds:
        graph.cut_at_once(strips[0].cut_label)
    add("scales", (0,), attrgetter("magnitudes"), lowers[-1])
    # Asked for first, this names the layer of inner tasks, which a persisted L must not replace.
    magnitudes = graph.results(f"{label}-scales", 1)
    factors = (graph.results(f"{label}-{step}", len(strips)) for step in ("panel", "upper"))
    return PanelLU(a, dtype, budget, plan, next(factors), next(factors), magnitudes)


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

    def solve(self, label: str, b: Results, *, adjoint: bool = False) -> Results:
        down: tuple[panels.Step, Results] = panels.forward, self.lowers
        up: tuple[panels.Step, Results] = panels.backward, self.uppers
        if adjoint:
            down, up = (panels.backward_adjoint, self.uppers), (panels.forward_adjoint, self.lowers)
        sweeps = [(*down, run) for run in self.plan.sweeps]
        sweeps += [(*up, run[::-1]) for run in reversed(self.plan.sweeps)]
        graph, x = Graph([b, self.lowers, self.uppers], label, adjoint), block_of(b, 0)
        # The indices count down to 0, which is the result.
        for i, (step, factor, run) in enumerate(sweeps, 1 - len(sweeps)):
            blocks = (block_of(factor, k) for k in run)
            x = graph.add(label, (-i,), quietly, panels.sweep, x, step, *blocks)
        return graph.results(label, 1)

    def column_peaks(self) -> list[Results]:
        graph = Graph([self.uppers], "lu-growth")
        for i, run in enumerate(self.plan.sweeps):
            blocks = (block_of(self.uppers, k) for k in run)
            graph.add("lu-growth", (i,), quietly, panels.column_peaks, *blocks)
        return [graph.results("lu-growth", len(self.plan.sweeps))]

    def diagonal(self) -> Results:
        graph = Graph([self.lowers], "lu-pivots")
        graph.add("lu-pivots", (0,), attrgetter("diagonal"), TaskRef(keys_of(self.lowers)[-1]))
        return graph.results("lu-pivots", 1)
