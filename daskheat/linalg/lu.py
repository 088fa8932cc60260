"""The task graphs of an equilibrated LU factorization, and of what is computed from it."""

from collections.abc import Callable, Sequence
from operator import getitem
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.task_spec import List, TaskRef

from daskheat.graph import Graph, meta_like
from daskheat.kernels import lu, systems
from daskheat.kernels.equilibration import merge_maxima, tile_row_maxima
from daskheat.layouts.cuts import Sizes, spans
from daskheat.layouts.lu_plan import PANELS_PER_TASK, shuffled, strip_widths
from daskheat.linalg.strips import Strip


class _Factors(NamedTuple):
    """The panels and the matrix's columns, both in the order of elimination."""

    panels: list[TaskRef]
    order: Sizes
    summary: TaskRef


class Elimination:
    """The tasks that factor the square, non-empty matrix ``a``.

    Their keys do not depend on a right-hand side, so systems that are computed together
    share one factorization. ``purpose`` is ``"solve"`` or ``"determinant"``: the one method
    that will be called.
    """

    def __init__(self, a: da.Array, dtype: np.dtype, budget: int, purpose: str) -> None:
        self._a, self._dtype, self._budget, self._size = a, dtype, budget, a.shape[0]
        self._widths = strip_widths(self._size, self._size, budget)
        self._graph = Graph([a], "lu", purpose, dtype, self._widths)
        strips = Strip.of(self._graph, "lu", [a], self._widths, dtype)
        self._reads = [strip.read([range(self._size)]) for strip in strips]
        maxima = [
            self._add("lu-row-sizes", (j,), tile_row_maxima, spec, *chunks)
            for j, (spec, chunks) in enumerate(self._reads)
        ]
        self._row_maxima = self._add("lu-row-scales", (0,), merge_maxima, *maxima)

    def _add(self, label: str, index: Sequence[int], *task: Any) -> TaskRef:
        return TaskRef(self._graph.add(label, index, *task))

    def _factor(self, label: str, row_maxima: TaskRef, *, shuffle: bool) -> _Factors:
        """Add a factorization, which does nothing if ``row_maxima`` turns out as ``None``."""

        def add(kind: str, index: Sequence[int], *task: Any) -> TaskRef:
            return self._add(f"{label}-{kind}", index, lu.unless_skipped, *task)

        arrange: Callable[[int], Sizes] = shuffled if shuffle else lambda n: tuple(range(n))
        columns = spans(self._widths)
        panels: list[TaskRef] = []
        order: list[int] = []
        for k, j in enumerate(arrange(len(columns))):
            # The newest panel is applied apart, so that the others need not wait for it.
            first, *groups = _in_groups(panels[:-1]) or [[]]
            spec, chunks = self._reads[j]
            strip = add("load", (k,), lu.load, row_maxima, spec, List(*first), *chunks)
            for g, group in enumerate(groups):
                strip = add("update", (k, g), lu.update, strip, *group)
            inside = arrange(len(columns[j]))
            panels.append(add("panel", (k,), lu.factor, strip, inside, len(order), *panels[-1:]))
            order.extend(columns[j][i] for i in inside)
        head, *rest = (add("pivots", (k,), lu.summarize, p) for k, p in enumerate(panels))
        summary = add("summary", (0,), lu.merge_summaries, head, tuple(order), *rest)
        return _Factors(panels, tuple(order), summary)

    def _check(self, factors: _Factors) -> None:
        """Add Hager's estimate of the inverse's 1-norm, and the task that raises on it."""
        panels = list(enumerate(factors.panels))
        solve = [(lu.forward, panels), (lu.backward, panels[::-1])]
        adjoint = [(lu.backward_adjoint, panels), (lu.forward_adjoint, panels[::-1])]
        rounds: list[tuple[Any, ...]] = [
            (solve, systems.first_probes, self._dtype),
            (adjoint, systems.sign_probes),
            (solve, systems.unit_probes),
        ]
        probes = self._row_maxima
        for r, (sweeps, choose, *options) in enumerate(rounds):
            probes = self._add("lu-probe", (r,), choose, probes, *options)
            # One panel a task: the thin probes travel to the panels, not the reverse.
            for s, (step, ordered) in enumerate(sweeps):
                for k, panel in ordered:
                    probes = self._add("lu-condition", (r, s, k), lu.sweep, probes, step, panel)
        checked = systems.checked_exponents, factors.summary, self._row_maxima, probes
        self._add("lu-check", (0,), *checked)

    def solve(self, b: da.Array | None) -> da.Array:
        """Return ``a⁻¹ b``, or ``a⁻¹``, in full-height strips."""
        # Columns in their natural order can double the entries at every step.
        factors = self._factor("lu", self._row_maxima, shuffle=True)
        self._check(factors)
        shared = [self._graph.objects("lu-panel", len(factors.panels))]
        shared += [self._graph.objects(label, 1) for label in ("lu-check", "lu-row-scales")]
        unknowns, maxima = (TaskRef((x.name, 0)) for x in shared[1:])
        size, name = self._size, "inv" if b is None else "solve"
        widths = strip_widths(size, size if b is None else b.shape[1], self._budget)
        graph = Graph(shared if b is None else [*shared, b], name, widths)
        order = graph.constant(f"{name}-order", factors.order)
        strips = [] if b is None else Strip.of(graph, name, [b], widths, self._dtype)
        sweeps = [
            ("forward", lu.forward, factors.panels),
            ("back", lu.backward, factors.panels[::-1]),
        ]
        for j, columns in enumerate(spans(widths)):
            if b is None:
                load: tuple[Any, ...] = systems.load_identity, maxima, columns, self._dtype
                scale: tuple[Any, ...] = systems.identity_exponents, maxima, columns
            else:
                spec, chunks = strips[j].read([range(size)])
                load = systems.load_right_side, maxima, spec, *chunks
                scale = systems.right_side_exponents, maxima, spec, *chunks
            tile = TaskRef(graph.add(f"{name}-load", (j,), *load))
            sides = TaskRef(graph.add(f"{name}-scales", (j,), *scale))
            for word, step, panels in sweeps:
                for g, group in enumerate(_in_groups(panels)):
                    key = graph.add(f"{name}-{word}", (j, g), lu.sweep, tile, step, *group)
                    tile = TaskRef(key)
            graph.add(name, (0, j), systems.unscale, tile, order, unknowns, sides)
        return graph.array(name, ((size,), widths), meta_like(self._a, self._dtype))

    def determinant(self, logarithm: bool) -> list[da.Array]:
        """Return ``[sign, log]`` or ``[det]``."""
        # The natural order comes first, as it is exact on triangles of any condition.
        first = self._factor("det", self._row_maxima, shuffle=False).summary
        retry = self._add("det-growth", (0,), systems.retry_maxima, first, self._row_maxima)
        self._factor("det-retry", retry, shuffle=True)
        labels = "lu-row-scales", "det-summary", "det-retry-summary"
        shared = [self._graph.objects(label, 1) for label in labels]
        graph = Graph(shared, "det", logarithm)
        summaries = (TaskRef((x.name, 0)) for x in shared)
        parts = TaskRef(graph.add("det-product", (0,), systems.determinant, logarithm, *summaries))
        dtypes = {"det": self._dtype}
        if logarithm:
            dtypes = {"slogdet-sign": self._dtype, "slogdet-log": np.finfo(self._dtype).dtype}
        for i, label in enumerate(dtypes):
            graph.add(label, (), getitem, parts, i)
        return [graph.array(x, (), meta_like(self._a, dtype)) for x, dtype in dtypes.items()]


def _in_groups(panels: list[TaskRef]) -> list[list[TaskRef]]:
    return [panels[k : k + PANELS_PER_TASK] for k in range(0, len(panels), PANELS_PER_TASK)]
