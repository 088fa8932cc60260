"""The tasks of a plain LU factorization, left-looking on full-height strips, and of its uses."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np

from daskheat.core.adapter import (
    Array,
    Results,
    TaskRef,
    block_of,
    compute_together,
    inline,
    keys_of,
    meta_like,
    persist_together,
)
from daskheat.core.graph import Graph, nothing
from daskheat.core.loops import collections_in, with_collections
from daskheat.core.rounds import Rounds
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import edges, spans
from daskheat.linalg._lu.kernels import balancing, determinants, panels
from daskheat.linalg._lu.kernels.condition import PROBES, close_estimate, rough_estimate
from daskheat.linalg._lu.kernels.products import Tile, add_products
from daskheat.linalg._lu.kernels.scaling import Scaling, in_double
from daskheat.linalg._lu.plan import (
    Elimination,
    entries_to_balance,
    panel_runs,
    plan_elimination,
    product_tiles,
    shuffled,
)
from daskheat.linalg._matrix.kernels.tiles import build_tile
from daskheat.linalg._matrix.strips import Strip

# Dask would put off collecting U, which frees a strip. So a panel this much later waits for it.
_UPPER_LAG = 2
# Moving this many bytes to one worker costs less than the tasks that would leave them in place.
_SMALL_GROUP_BYTES = 2**24


@np.errstate(all="ignore")
def quietly(kernel: Callable[..., Any], *operands: Any) -> Any:
    """Run a kernel without warnings. The checks read overflows and zero pivots off the results."""
    return kernel(*operands)


def lazy(label: str, kernel: Callable[..., Any], *operands: Any) -> Results:
    """Return ``kernel(*operands)`` as one task. A collection stands for all its blocks."""
    arguments: list[Any] = []
    for x in operands:
        arguments += map(TaskRef, keys_of(x)) if isinstance(x, Array | Results) else [x]
    constants = [None if isinstance(x, TaskRef) else [x] for x in arguments]
    graph = Graph(collections_in(list(operands)), label, kernel, constants)
    graph.add(label, (0,), quietly, kernel, *arguments)
    return graph.results(label, 1)


def factorize(a: Array, dtype: np.dtype, budget: Budget, label: str = "lu") -> "TiledLU":
    """Factor a square matrix that is not empty, and estimate its condition roughly.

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
    lu = TiledLU(a, dtype, budget, plan, next(factors), next(factors), magnitudes)
    return replace(lu, estimate=rough_estimate(lu))


@dataclass(frozen=True, eq=False)
class TiledLU:
    """The `Factors` of one large matrix. That protocol describes the methods.

    Those that compute or persist are for the body of a `branch`.
    """

    a: Array
    dtype: np.dtype
    budget: Budget
    plan: Elimination
    lowers: Results
    uppers: Results
    magnitudes: Results
    estimate: Any = None
    #: Whether a close estimate could still tell more.
    is_rough: bool = True
    #: For `lu_factor`, the result of `balanced`. Its blocks are ``None`` if it was not needed.
    second: list[Any] = field(default_factory=list)
    #: The most columns that `multiply` gets.
    width: int = PROBES

    apply = staticmethod(lazy)

    @cached_property
    def _tiles(self) -> list[tuple[Any, ...]]:
        """Each `Tile` of a pass over the matrix, followed by its chunks."""
        rows, columns = product_tiles(self.a.chunks, self.budget)
        found = []
        for strip in Strip.of(Graph([self.a]), "lu", [self.a], columns, self.dtype):
            across = slice(strip.columns.start, strip.columns.stop)
            for run in spans(rows):
                spec, *chunks = strip.read([run], cut=False)
                found.append((Tile(slice(run.start, run.stop), across, spec), *chunks))
        return found

    def groups(self, *strips: list[Any]) -> list[list[Any]]:
        """Return the keys of all blocks and of some ``strips``, grouped as a solve reads them."""
        sweeps = [(x.name, run) for x in (self.lowers, self.uppers) for run in self.plan.sweeps]
        found = [[(name, k) for k in run] for name, run in sweeps]
        found += [[chunk.key for chunk in chunks] for _, *chunks in self._tiles]
        found += [keys_of(self.magnitudes) + keys_of(self.estimate), *strips]
        nbytes = 2 * len(self.a) * (len(self.a) + self.width * len(strips)) * self.dtype.itemsize
        step = max(1, int(len(found) * min(_SMALL_GROUP_BYTES, self.budget.room / 4) / nbytes))
        found = [list(chain(*found[i : i + step])) for i in range(0, len(found), step)]
        return found + (self.second[1].groups() if self.second else [])

    def with_close_estimate(self, first_dtype: np.dtype | None = None) -> "TiledLU":
        """Return the same factors with `close_estimate`."""
        return replace(self, estimate=close_estimate(self, first_dtype), is_rough=False)

    def persist(self, values: list[Any], **options: Any) -> list[Any]:
        return with_collections(values, persist_together(collections_in(values), **options))

    def compute(self, *values: Results) -> list[Any]:
        return [value for (value,) in compute_together(values)]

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

    def multiply(self, label: str, x: Results) -> list[Any]:
        # Each lane adds up its tiles' products in turn, and one task then holds all the sums.
        count = len(self._tiles)
        lanes = min(count, max(1, self.budget.cells // (2 * len(self.a) * self.width)))
        graph = Graph([x, self.a], label, self.dtype, self.budget, lanes)
        for i, tile in enumerate(self._tiles):
            so_far = graph.ref(label, i + lanes) if i + lanes < count else None
            graph.add(label, (i,), quietly, add_products, block_of(x, 0), so_far, *tile)
        return [graph.results(label, lanes)]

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

    def qr_diagonal(self, chosen: Any) -> Results:
        # A reflector holds two square blocks beside its strip.
        widths = plan_elimination(self.a.chunks, self.budget.of(3 * self.dtype.itemsize)).widths
        graph = Graph([self.a], "det-qr", widths)
        reflectors: list[TaskRef] = []
        for k, source in enumerate(Strip.of(graph, "det-qr", [self.a], widths, self.dtype)):
            strip = graph.add("det-qr-load", (k,), build_tile, *source.read([range(len(self.a))]))
            for run in panel_runs(range(k)):
                update = determinants.reflect_strip, strip, *reflectors[run.start : run.stop]
                strip = graph.add("det-qr-update", (k, run.start), quietly, *update)
            factor = determinants.qr_of_strip, strip, source.columns.start
            reflectors.append(graph.add("det-qr-panel", (k,), quietly, *factor))
            graph.add("det-qr-pivots", (k,), quietly, determinants.diagonal_of_qr, reflectors[k])
        return lazy("det-qr-merge", panels.joined, graph.results("det-qr-pivots", len(widths)))

    def balanced(self, chosen: Any) -> tuple[Results, "TiledLU"]:
        scaling, lu = self.second or self.persist(self.second_attempt())
        if self.second and self.compute(scaling)[0] is None:
            # These factors are as good as any, so only the right-hand side needs scaling.
            return lazy("lu-scaling", Scaling.identity, self.magnitudes), self
        return scaling, replace(lu, width=self.width)

    def second_attempt(self) -> list[Any]:
        """Return the `Scaling` and the factors of the balanced matrix, lazily."""
        a, size, dtype = self.a, len(self.a), in_double(self.dtype)
        budget = self.budget.of(dtype.itemsize)
        graph = Graph([a, self.magnitudes, self.estimate], "lu-balance", budget)
        entries = []
        for i, (tile, *chunks) in enumerate(self._tiles):
            most = entries_to_balance(size, tile.spec.shape[1])
            task = balancing.tile_entries, most, dtype, tile, *chunks
            entries.append(graph.add("lu-entries", (i,), quietly, *task))
        # P shuffles the strips, and the columns within each, so that a strip reads few chunks.
        plan = plan_elimination(a.chunks, budget)
        strips = Strip.of(graph, "lu", [a], plan.widths, dtype)
        strips = [strips[j] for j in shuffled(len(strips))]
        order = np.concatenate([np.add(x.columns.start, shuffled(len(x.columns))) for x in strips])
        facts = block_of(self.magnitudes, 0), block_of(self.estimate, 0)
        plain = inline(balancing.needs_no_balance, *facts)
        scaling = graph.add("lu-scaling", (0,), balancing.balance, (size,), plain, order, *entries)
        widths = [len(strip.columns) for strip in strips]
        for k, (strip, start) in enumerate(zip(strips, edges(widths), strict=False)):
            tile = inline(build_tile, *strip.read([range(size)], cut=plan.cuts))
            rescale = panels.rescale, scaling, strip.columns, start, tile
            graph.add("lu-rescale", (0, k), quietly, *rescale)
        balanced = graph.array("lu-rescale", ((size,), widths), meta_like(a, dtype))
        lu = factorize(balanced, dtype, budget, "lu-retry").with_close_estimate(self.dtype)
        return [graph.results("lu-scaling", 1), lu]
