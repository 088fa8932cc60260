"""The graph of a tiled determinant, from the best of up to three factorizations."""

from operator import attrgetter, getitem

import numpy as np

from daskheat.core.adapter import Array, Results, TaskRef, block_of, meta_like
from daskheat.core.graph import Graph, pausing_gc
from daskheat.indexing.budget import Budget
from daskheat.linalg._lu.graph.attempts import in_one_task, open_if, second_attempt
from daskheat.linalg._lu.graph.factors import Skippable, TiledLU, each_of, factorize
from daskheat.linalg._lu.kernels import determinants, panels, systems
from daskheat.linalg._lu.kernels.factored import let_through, unless_skipped
from daskheat.linalg._lu.plan import panel_runs, plan_elimination
from daskheat.linalg._matrix.operands import without_thin_chunks
from daskheat.linalg._matrix.strips import Strip


def _lu_diagonal(tasks: Skippable, factors: TiledLU) -> TaskRef:
    head, *rest = (tasks.call("pivots", panels.pivots_of, x) for x in each_of(factors.lowers))
    return tasks.call("merge", panels.merge_pivots, head, factors.order, *rest)


def _qr_diagonals(graph: Graph, factors: TiledLU, gate: TaskRef) -> list[TaskRef]:
    """Add a left-looking QR of the matrix, and return each strip's share of the determinant."""
    size, call = factors.a.shape[0], Skippable(graph, "det-qr").call
    # A reflector holds two square blocks beside its strip.
    budget = factors.budget.of(3 * factors.dtype.itemsize)
    widths = plan_elimination(factors.a.chunks, budget, rare=True).widths
    reflectors: list[TaskRef] = []
    for strip in Strip.of(graph, "det-qr", [factors.a], widths, factors.dtype):
        tile = call("load", determinants.load_strip, gate, *strip.read([range(size)]))
        for run in panel_runs(range(len(reflectors))):
            tile = call(
                "update", determinants.reflect_strip, tile, *reflectors[run.start : run.stop]
            )
        reflectors.append(call("panel", determinants.factor_strip, tile, strip.columns.start))
    return [call("pivots", determinants.qr_diagonal, x) for x in reflectors]


def first_diagonal(first: TiledLU) -> tuple[Results, TiledLU]:
    """Return `lu_diagonal`, and the factors behind a gate that opens if they are in doubt."""
    tasks = Skippable(Graph(first.inputs, "det"), "det")
    tasks.add("gate", (0,), open_if, first.weights, systems.needs_more_work, None)
    tasks.graph.alias("det-factors", (0,), _lu_diagonal(tasks, first))
    return tasks.results("factors"), first.behind(tasks.results("gate"))


def judged_and_gate(first: TiledLU) -> tuple[Results, Results]:
    """Return the `Verdict`, and a gate that opens if the determinant needs a second attempt."""
    tasks = Skippable(Graph(first.inputs, "det"), "det")
    verdict = first.verdict(tasks.graph, "lu")
    tasks.add("gate", (0,), open_if, first.magnitudes, determinants.needs_balancing, verdict)
    tasks.graph.alias("det-judged", (0,), verdict)
    return tasks.results("judged"), tasks.results("gate")


def best_product(
    dtype: np.dtype,
    diagonal: Results,
    judged: Results,
    gate: Results,
    scales: Results,
    second: TiledLU,
) -> Results:
    """Return the `Determinant`. The ``second`` attempt counts only if the ``gate`` is open."""
    graph = Graph([*second.inputs, scales, judged, gate, diagonal], "det")
    tasks, verdict = Skippable(graph, "det-retry"), second.verdict(graph, "lu-retry", dtype)
    verdict = tasks.call("verdict", let_through, block_of(gate, 0), verdict)
    grew = tasks.call("growth", open_if, verdict, attrgetter("failed_by_growth"))
    attempts = block_of(judged, 0), block_of(diagonal, 0), verdict, _lu_diagonal(tasks, second)
    rest = block_of(scales, 0), *_qr_diagonals(graph, second, grew)
    graph.add("det-product", (0,), unless_skipped, determinants.choose, *attempts, *rest)
    return graph.results("det-product", 1)


def scalars(
    graph: Graph, parts: TaskRef, a: Array, dtype: np.dtype, logarithm: bool
) -> list[Array]:
    """Return the members of `determinants.results` for the matrix ``a``, each as an array."""
    dtypes = {"det": dtype}
    if logarithm:
        dtypes = {"slogdet-sign": dtype, "slogdet-log": np.finfo(dtype).dtype}
    for i, label in enumerate(dtypes):
        graph.add(label, (), getitem, parts, i)
    return [graph.array(label, (), meta_like(a, kind)) for label, kind in dtypes.items()]


def as_arrays(product: Results, first: TiledLU, dtype: np.dtype, logarithm: bool) -> list[Array]:
    """Return ``[sign, log]`` or ``[det]`` of a `Determinant`, in ``dtype``."""
    graph = Graph([product, *first.inputs], "det", logarithm, dtype)
    finish = determinants.results, block_of(product, 0), first.magnitudes, logarithm, dtype
    parts = Skippable(graph, "det").call("results", *finish)
    return scalars(graph, parts, first.a, dtype, logarithm)


@pausing_gc()
def tiled_determinant(a: Array, dtype: np.dtype, budget: Budget, logarithm: bool) -> list[Array]:
    """Return ``[sign, log]`` or ``[det]``."""
    diagonal, first = first_diagonal(factorize(without_thin_chunks(a), dtype, budget))
    judged, gate = judged_and_gate(first)
    product = best_product(dtype, diagonal, judged, gate, *second_attempt(first, judged, gate))
    return as_arrays(in_one_task(product, "det-product", first, diagonal), first, dtype, logarithm)
