"""The task graph of one LU factorization, and of solves and products with its matrix."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from operator import attrgetter
from typing import Any

import numpy as np

from daskheat.core.adapter import Array, List, Results, TaskRef, block_of
from daskheat.core.graph import Graph
from daskheat.core.rounds import Rounds
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Sizes, spans
from daskheat.indexing.trees import reduce_tree
from daskheat.linalg._lu.kernels import panels as lu
from daskheat.linalg._lu.kernels import passes
from daskheat.linalg._lu.kernels.conditioning import PROBES, judge, probe
from daskheat.linalg._lu.kernels.factored import let_through, unless_skipped
from daskheat.linalg._lu.kernels.passes import Tile
from daskheat.linalg._lu.plan import Elimination, pass_tiles, plan_elimination, shuffled
from daskheat.linalg._matrix.strips import Strip

# The most surveys that one task joins.
_FAN_IN = 64
# Dask would put off collecting U, which frees a strip. So a panel this much later waits for it.
_UPPER_LAG = 2


class Skippable:
    """Adds numbered tasks to a graph, which do nothing if their first operand is ``None``."""

    def __init__(self, graph: Graph, prefix: str, *index: int) -> None:
        self.graph, self._prefix, self._index, self._numbers = graph, prefix, index, count()

    def call(self, label: str, kernel: Callable[..., Any], *operands: Any) -> TaskRef:
        """As in `Factored`."""
        return self.add(label, (*self._index, next(self._numbers)), kernel, *operands)

    def add(self, label: str, index: Sequence[int], *task: Any) -> TaskRef:
        """Like `call`, for a task that is known by its ``index``."""
        return self.graph.add(f"{self._prefix}-{label}", index, unless_skipped, *task)

    def results(self, label: str, count: int = 1) -> Results:
        """Return the tasks that were added as ``(0,)``, ``(1,)`` and so on."""
        return self.graph.results(f"{self._prefix}-{label}", count)


def each_of(results: Results) -> list[TaskRef]:
    """Refer to all of a row of results."""
    return [block_of(results, k) for k in range(results.numblocks[0])]


def _read_tile(strip: Strip, rows: range, *, cut: bool = True) -> tuple[Tile, Any]:
    spec, *chunks = strip.read([rows], cut=cut)
    across = slice(strip.columns.start, strip.columns.stop)
    return Tile(slice(rows.start, rows.stop), across, spec), List(*chunks)


@dataclass(frozen=True, eq=False)
class TiledLU:
    """The square matrix ``a``, in ``dtype``, and its factors. Add them to a graph's `inputs`."""

    a: Array
    dtype: np.dtype
    budget: Budget
    plan: Elimination
    #: The tiles of a pass over ``a``, and the chunks of each.
    tiles: list[tuple[Tile, Any]]
    lowers: Results
    uppers: Results
    #: Other collections that hold what the references here refer to.
    sources: list[Array | Results]
    magnitudes: TaskRef
    grew: TaskRef
    #: The order of the columns; ``None`` for the natural one.
    order: TaskRef | None
    #: What `probe` found.
    weights: TaskRef | None = None
    #: The `Verdict`, where it is kept.
    judged: TaskRef | None = None

    @property
    def inputs(self) -> list[Array | Results]:
        """What a graph must list to use these factors."""
        return [self.a, self.lowers, self.uppers, *self.sources]

    def behind(self, gate: Results) -> "TiledLU":
        """Return the same, with ``None`` for each panel and tile if the gate's result is ``None``.

        Even a task that is skipped has its operands fetched, from another worker or from disk.
        Behind the gate, all such tasks together cost one reading.
        """
        tasks = Skippable(Graph([*self.inputs, gate], "lu-keep"), "lu-keep")
        chunks = [chunks for _, chunks in self.tiles]
        parts = {"lower": each_of(self.lowers), "upper": each_of(self.uppers), "tile": chunks}
        for label, refs in parts.items():
            for k, ref in enumerate(refs):
                tasks.add(label, (k,), let_through, block_of(gate, 0), ref)
        lowers, uppers, kept = (tasks.results(label, len(refs)) for label, refs in parts.items())
        tiles = [(tile, block_of(kept, k)) for k, (tile, _) in enumerate(self.tiles)]
        return replace(
            self, tiles=tiles, lowers=lowers, uppers=uppers, sources=[*self.sources, kept, gate]
        )

    def verdict(self, graph: Graph, label: str, given: np.dtype | None = None) -> TaskRef:
        """Add the tasks that give the `Verdict`; ``given`` is the dtype of an earlier attempt."""
        matrix = LUTasks(self, PROBES, graph, label)
        found: TaskRef = self.judged or judge(matrix, self.weights, self.dtype, given, self.grew)
        return found


class LUTasks(Skippable):
    """A `Factored` that adds tasks to ``graph``, for right-hand sides of ``width`` columns."""

    def __init__(self, factors: TiledLU, width: int, graph: Graph, prefix: str, *index: int):
        super().__init__(graph, prefix, *index)
        self._factors, self.magnitudes = factors, factors.magnitudes
        # Each lane adds up its tiles' products in turn, and one task then holds all the sums.
        self._lanes = max(1, factors.budget.cells // (2 * factors.a.shape[0] * width))

    def solve(self, label: str, b: Any, *, adjoint: bool = False) -> Any:
        """As in `Factored`."""
        factors = self._factors
        sweeps = [(lu.forward, factors.lowers, 1), (lu.backward, factors.uppers, -1)]
        if adjoint:
            sweeps = [
                (lu.backward_adjoint, factors.uppers, 1),
                (lu.forward_adjoint, factors.lowers, -1),
            ]
        if factors.order and adjoint:
            b = self.call(label, lu.take, b, factors.order)
        for step, panels, direction in sweeps:
            for run in factors.plan.sweeps[::direction]:
                b = self.call(
                    label, lu.sweep, b, step, *(block_of(panels, k) for k in run[::direction])
                )
        if factors.order and not adjoint:
            b = self.call(label, lu.put_back, b, factors.order)
        return b

    def multiply(self, label: str, x: Any) -> list[Any]:
        """As in `Factored`."""
        sums: dict[int, TaskRef] = {}
        for number, tile in enumerate(self._factors.tiles):
            lane = number % self._lanes
            sums[lane] = self.call(label, passes.add_products, x, sums.get(lane), *tile)
        return list(sums.values())


def _eliminate(
    tasks: Skippable, a: Array, dtype: np.dtype, plan: Elimination, gate: TaskRef | None
) -> Sizes:
    """Add left-looking elimination, and the survey of the matrix. Return the columns' order."""
    strips = Strip.of(tasks.graph, "lu", [a], plan.widths, dtype)
    turns = tuple(range(len(strips))) if gate is None else shuffled(len(strips))
    panels: list[TaskRef] = []
    surveys: list[TaskRef] = []
    order: list[int] = []
    with Rounds(tasks.graph, "lu", plan.in_rounds) as rounds:
        for k, j in enumerate(turns):
            columns = strips[j].columns
            inside = None if gate is None else shuffled(len(columns))
            # The newest panel is applied apart, so that the others need not wait for it.
            first, *runs = (
                panels[run.start : min(run.stop, max(0, k - 1))] for run in plan.updates
            )
            source = _read_tile(strips[j], range(a.shape[0]), cut=plan.cuts)
            strip = tasks.add("load", (k,), lu.load, gate or True, *source, inside, *first)
            rounds.count(0, strip)
            for g, run in enumerate(filter(None, runs), 1):
                strip = tasks.add("update", (k, g), lu.update, rounds.hold(g, strip), *run)
                rounds.count(g, strip)
            awaited = surveys[k - _UPPER_LAG] if plan.is_tight and k >= _UPPER_LAG else None
            panels.append(
                tasks.add("panel", (k,), lu.factor, strip, len(order), awaited, *panels[-1:])
            )
            upper = tasks.add("upper", (k,), lu.upper, strip, panels[-1], inside)
            surveys.append(tasks.call("sizes", attrgetter("survey"), upper))
            order.extend(columns if inside is None else (columns[i] for i in inside))
    if plan.in_rounds:
        tasks.graph.cut_at_once(strips[0].cut_label)
    from_left = [surveys[k] for k in np.argsort(turns).tolist()]
    [survey] = reduce_tree(
        from_left, _FAN_IN, lambda _, x: tasks.call("sizes", lu.merge_surveys, *x)
    )
    tasks.add("scales", (0,), attrgetter("magnitudes"), survey)
    tasks.add("growth", (0,), attrgetter("grew"), survey)
    return tuple(order)


def factorize(
    a: Array,
    dtype: np.dtype,
    budget: Budget,
    gate: Results | None = None,
    given: np.dtype | None = None,
) -> TiledLU:
    """Factor and probe a square matrix that is not empty.

    The keys depend on ``a`` alone, so systems that are computed together share them. With a
    ``gate`` this is a second attempt: it shuffles the columns, and does nothing if the gate's
    result is ``None``. ``given`` is then the dtype of the first.
    """
    label, gates = ("lu", []) if gate is None else ("lu-retry", [gate])
    plan = plan_elimination(a.chunks, budget, rare=gate is not None)
    tasks = Skippable(Graph([a, *gates], label, dtype, budget), label)
    order = _eliminate(tasks, a, dtype, plan, block_of(gate, 0) if gate else None)
    if gate:
        tasks.graph.constant(f"{label}-order", np.array(order))
    lowers, uppers = (tasks.results(name, len(plan.widths)) for name in ("panel", "upper"))
    found = [tasks.results(name) for name in ["scales", "growth"] + ["order"] * len(gates)]
    magnitudes, grew, shuffle, *_ = *(block_of(x, 0) for x in found), None

    # Many graphs pass over these tiles, so no task of one may cut them.
    rows, columns = pass_tiles(a.chunks, budget)
    graph = Graph([a, lowers, uppers, *found], label, given)
    strips = Strip.of(graph, "lu", [a], columns, dtype)
    tiles = [_read_tile(strip, run, cut=False) for strip in strips for run in spans(rows)]
    factors = TiledLU(
        a, dtype, budget, plan, tiles, lowers, uppers, [*found], magnitudes, grew, shuffle
    )
    graph.alias(
        f"{label}-weights", (0,), probe(LUTasks(factors, PROBES, graph, label), dtype, given)
    )
    weights = graph.results(f"{label}-weights", 1)
    return replace(factors, sources=[*found, weights], weights=block_of(weights, 0))
