"""All that later solves can need of a matrix, worked out before any right-hand side is known.

The factors are in double precision, so they serve a right-hand side of any dtype. The second
attempt is made at once if a right-hand side could ask for it.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from daskheat.core.adapter import Array, Results, TaskRef, block_of, persist_together
from daskheat.core.graph import Graph, pausing_gc
from daskheat.indexing.budget import Budget
from daskheat.linalg._lu.graph import determinants
from daskheat.linalg._lu.graph.attempts import open_if, second_attempt
from daskheat.linalg._lu.graph.factors import Skippable, TiledLU, each_of, factorize
from daskheat.linalg._lu.graph.solves import finish_solve, first_attempt
from daskheat.linalg._lu.kernels import conditioning, systems
from daskheat.linalg._lu.kernels.factored import let_through
from daskheat.linalg._matrix.budgets import tile_budget
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.operands import without_thin_chunks, working_dtype


def _under_own_keys(graph: Graph, parts: Mapping[str, list[TaskRef]]) -> list[Results]:
    """Return each list of results as a collection whose layer holds nothing else.

    Persisting replaces a layer, and other calls on the same matrix may need the rest of it.
    """
    for label, refs in parts.items():
        for k, ref in enumerate(refs):
            graph.alias(f"lu-kept-{label}", (k,), ref)
    return [graph.results(f"lu-kept-{label}", len(refs)) for label, refs in parts.items()]


def _to_keep(factors: TiledLU, graph: Graph, **facts: TaskRef | None) -> TiledLU:
    """Return the factors with these of their fields, which may be tasks of ``graph``."""
    known = {name: ref for name, ref in facts.items() if ref} | {"magnitudes": factors.magnitudes}
    parts = {"lower": each_of(factors.lowers), "upper": each_of(factors.uppers)}
    lowers, uppers, rest = _under_own_keys(graph, parts | {"checks": list(known.values())})
    fields: dict[str, Any] = dict(zip(known, each_of(rest), strict=True))
    return replace(factors, lowers=lowers, uppers=uppers, sources=[rest], **fields)


class KeptLU(NamedTuple):
    """Both attempts with their verdicts, the second's `Scaling`, and the `Determinant`."""

    first: TiledLU
    second: TiledLU
    scales: Results
    product: Results

    @classmethod
    @pausing_gc()
    def of(cls, a: Array) -> "KeptLU":
        """Factor a square matrix that is not empty."""
        given = working_dtype(a)
        dtype = systems.in_double(given)
        first = factorize(without_thin_chunks(a), dtype, tile_budget(dtype, a))
        diagonal, _ = determinants.first_diagonal(first)
        if given != dtype:
            # A rough condition number cannot tell whether it is singular in single precision.
            tasks = Skippable(Graph(first.inputs, "lu-close"), "lu")
            weights = tasks.add("weights", (0,), conditioning.in_doubt, first.weights)
            sources = [*first.sources, tasks.results("weights")]
            first = replace(first, weights=weights, sources=sources)
        judged, unsound = determinants.judged_and_gate(first)
        verdict = block_of(judged, 0)

        tasks = Skippable(Graph([*first.inputs, judged], "lu-ahead"), "lu")
        tasks.add("gate", (0,), open_if, first.magnitudes, systems.may_need_second_attempt, verdict)
        scales, second = second_attempt(first, judged, tasks.results("gate"))
        product = determinants.best_product(dtype, diagonal, judged, unsound, scales, second)

        graph = Graph([*first.inputs, judged], "lu-kept")
        weights = graph.add("lu-weights", (0,), conditioning.settled, first.weights, verdict)
        first = _to_keep(first, graph, weights=weights, judged=verdict)
        graph = Graph(second.inputs, "lu-kept")
        verdict = second.verdict(graph, "lu-retry", dtype)
        second = _to_keep(second, graph, order=second.order, judged=verdict)
        parts = {"scaling": each_of(scales), "det": each_of(product)}
        return cls(first, second, *_under_own_keys(Graph([scales, product], "lu-kept"), parts))

    def persist(self, **options: Any) -> "KeptLU":
        """Return the same, computed, with the matrix that the checks read."""
        parts = [*self.first.inputs, *self.second.inputs, self.scales, self.product]
        kept = iter(persist_together(parts, **options))
        first, second = (
            replace(x, a=next(kept), lowers=next(kept), uppers=next(kept), sources=[next(kept)])
            for x in (self.first, self.second)
        )
        return KeptLU(first, second, *kept)

    @pausing_gc()
    def solve(self, b: Array, dtype: np.dtype, budget: Budget) -> Array:
        """Return ``a⁻¹ b`` in full-height strips."""
        tried = first_attempt(self.first, b, dtype, budget)
        first, second = tried.factors, self.second.behind(tried.doubt)
        tasks = Skippable(Graph([*first.inputs, tried.failure, self.scales], "solve"), "solve")
        gate, scaling = block_of(tried.failure, 0), block_of(self.scales, 0)
        tasks.add("scaling", (0,), let_through, gate, scaling)
        tasks.add("unit-scaling", (0,), systems.unit_scaling, gate, scaling, first.magnitudes)
        retries = [(tasks.results("scaling"), second), (tasks.results("unit-scaling"), first)]
        return finish_solve(Place.of(first.a.shape), tried, retries, [*second.inputs, self.scales])
