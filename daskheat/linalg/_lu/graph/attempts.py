"""The graphs of a tiled solve and a determinant: one attempt, and further ones if it fails.

`kernels.systems` and `kernels.determinants` say what the attempts are. All that a well-behaved
matrix does not need lies behind a gate, and reads ``None`` for the matrix while that is shut.
"""

import math
from collections.abc import Callable, Sequence
from operator import attrgetter, getitem
from typing import Any, TypeVar, cast

import numpy as np

from daskheat.core.adapter import Array, Results, TaskRef, block_of, inline, meta_like
from daskheat.core.graph import Graph, pausing_gc
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import spans
from daskheat.linalg._lu.graph.factors import LUTasks, Skippable, TiledLU, each_of, factorize
from daskheat.linalg._lu.kernels import determinants, panels, passes, systems
from daskheat.linalg._lu.kernels.balancing import balance
from daskheat.linalg._lu.kernels.factored import unless_skipped
from daskheat.linalg._lu.kernels.refinement import check_unless_trusted, refine, solve
from daskheat.linalg._lu.plan import (
    checks_every_column,
    entries_to_balance,
    joins_rare_work,
    panel_runs,
    pass_tiles,
    plan_elimination,
    strip_widths,
)
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.kernels.tiles import build_tile, identity_columns
from daskheat.linalg._matrix.operands import without_thin_chunks
from daskheat.linalg._matrix.strips import Strip

Collection = TypeVar("Collection", bound=Array | Results)


def _open_if(first: Any, needed: Callable[..., Any], *operands: Any) -> bool | None:
    """Return the result of a gate: ``None`` unless the work behind it is ``needed``."""
    return True if bool(needed(first, *operands)) else None


def _behind(_gate: object, kernel: Callable[..., Any], *operands: Any) -> Any:
    """As a `Skippable` task, run ``kernel`` only if an earlier gate is open."""
    return kernel(*operands)


def _in_one_task(x: Collection, label: str, first: TiledLU, *inputs: Results) -> Collection:
    """Join all the work behind the gate of ``first`` that leads to ``x``, if that is better."""
    if math.prod(x.numblocks) > 1 or not joins_rare_work(first.a.size, first.dtype, first.budget):
        return x
    graph = Graph([*first.inputs, *inputs], x.name)
    graph.fuse(label, (0,) * len(x.numblocks), x)
    if isinstance(x, Results):
        return cast(Collection, graph.results(label, 1))
    return cast(Collection, graph.array(label, x.chunks, meta_like(x)))


def _second_attempt(first: TiledLU, verdict: Results, gate: Results) -> tuple[Results, TiledLU]:
    """Return the `Scaling` and the balanced matrix's factors: ``None`` if the gate's result is."""
    size, dtype = first.a.shape[0], systems.in_double(first.dtype)
    tasks = Skippable(Graph([*first.inputs, verdict, gate], "lu-balance"), "lu")
    tiles = [(x._replace(spec=x.spec._replace(dtype=dtype)), chunks) for x, chunks in first.tiles]
    entries = []
    for tile in tiles:
        most = entries_to_balance(size, tile[0].spec.shape[1])
        entries.append(tasks.call("entries", passes.list_entries, block_of(gate, 0), most, *tile))
    plain = inline(systems.needs_no_balance, first.magnitudes, block_of(verdict, 0))
    scaling = tasks.add("scaling", (0,), balance, entries[0], (size,), plain, *entries[1:])
    # A skipped task returns the meta, so that must not be a view of the user's array.
    chunks, meta = pass_tiles(first.a.chunks, first.budget), meta_like(first.a, dtype).copy()
    for (j, i), tile in zip(np.ndindex(len(chunks[1]), len(chunks[0])), tiles, strict=True):
        tasks.graph.add("lu-rescale", (i, j), passes.balanced_tile, scaling, meta, *tile)
    scales, balanced = tasks.results("scaling"), tasks.graph.array("lu-rescale", chunks, meta)
    return scales, factorize(balanced, dtype, first.budget.of(dtype.itemsize), scales, first.dtype)


def _right_sides(
    graph: Graph, name: str, factors: TiledLU, b: Array | None, widths: Sequence[int]
) -> list[list[Any]]:
    """Return for each strip of ``b``, or of the identity, the kernel and operands that load it."""
    size, meta = factors.a.shape[0], meta_like(factors.a, factors.dtype)
    if b is None:
        return [[identity_columns, meta, size, columns] for columns in spans(widths)]
    strips = Strip.of(graph, name, [b], tuple(widths), factors.dtype)
    return [[build_tile, *strip.read([range(size)])] for strip in strips]


@pausing_gc()
def tiled_solve(
    place: Place, dtype: np.dtype, budget: Budget, a: Array, b: Array | None = None
) -> Array:
    """Return ``a⁻¹ b``, or ``a⁻¹``, in full-height strips."""
    a, b = without_thin_chunks(a), b if b is None else without_thin_chunks(b)
    size, name = a.shape[0], "inv" if b is None else "solve"
    columns = size if b is None else b.shape[1]
    # A task returns a strip of x, its residual and their errors, perhaps in double precision.
    widths = strip_widths(size, columns, budget.of(3 * systems.in_double(dtype).itemsize // 2))
    first, checked = factorize(a, dtype, budget), checks_every_column(size, columns, dtype)

    tasks = Skippable(Graph([*first.inputs, *([] if b is None else [b])], name, widths), name)
    for j, load in enumerate(_right_sides(tasks.graph, name, first, b, widths)):
        tasks.add("load", (j,), *load)
    sides = tasks.results("load", len(widths))

    def errors(tasks: Skippable, label: str, solutions: Sequence[TaskRef]) -> list[TaskRef]:
        for j, solution in enumerate(solutions):
            tasks.graph.alias(f"{name}-{label}", (j,), solution)
        return [tasks.call("error", systems.worst_error, solution) for solution in solutions]

    # Substitution, which is all that most systems need.
    tasks = Skippable(Graph([*first.inputs, sides], name), name)
    matrices = [LUTasks(first, width, tasks.graph, name, j) for j, width in enumerate(widths)]
    found = [solve(x, block_of(sides, j), check=checked) for j, x in enumerate(matrices)]
    doubts = None if checked else first.magnitudes, *errors(tasks, "first", found)
    tasks.add("gate", (0,), _open_if, first.weights, systems.needs_more_work, *doubts)
    plain, gate = tasks.results("first", len(widths)), tasks.results("gate")
    first = first.behind(gate)

    # The full verdict, and refinement.
    tasks = Skippable(Graph([*first.inputs, sides, plain], name), name)
    verdict, found = first.verdict(tasks.graph, "lu"), each_of(plain)
    for j, side in enumerate(each_of(sides)):
        matrix = LUTasks(first, widths[j], tasks.graph, name, j)
        best = found[j]
        if not checked:
            best = check_unless_trusted(matrix, block_of(gate, 0), best, side, verdict)
        best = refine(matrix, best, side, systems.FIRST_STEPS)
        found[j] = matrix.call("select", systems.without_residual, best)
    doubts = verdict, *errors(tasks, "refined", found)
    needed = _open_if, first.magnitudes, systems.needs_second_attempt, *doubts
    tasks.add("gate", (0,), _behind, block_of(gate, 0), *needed)
    tasks.graph.alias(f"{name}-judged", (0,), verdict)
    answers, judged = tasks.results("refined", len(widths)), tasks.results("judged")

    scales, second = _second_attempt(first, judged, tasks.results("gate"))
    graph = Graph([*first.inputs, *second.inputs, scales, sides, answers, judged], name, place)
    verdicts = block_of(judged, 0), second.verdict(graph, "lu-retry", dtype)
    verdict = graph.add(f"{name}-verdict", (0,), systems.best_verdict, *verdicts)
    for j, side in enumerate(each_of(sides)):
        matrix, scaling = LUTasks(second, widths[j], graph, f"{name}-retry", j), block_of(scales, 0)
        scaled = matrix.call("load", systems.scaled_right_side, scaling, side)
        best = refine(matrix, solve(matrix, scaled), scaled, systems.SECOND_STEPS)
        best = matrix.call("unscale", systems.unscaled, best, scaling, side, first.magnitudes)
        both = block_of(answers, j), best, first.magnitudes, verdict, place
        graph.add(name, (0, j), systems.final_answer, *both)
    x = graph.array(name, ((size,), widths), meta_like(a, dtype))
    return _in_one_task(x, name, first, sides, plain)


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


@pausing_gc()
def tiled_determinant(a: Array, dtype: np.dtype, budget: Budget, logarithm: bool) -> list[Array]:
    """Return ``[sign, log]`` or ``[det]``."""
    first = factorize(without_thin_chunks(a), dtype, budget)
    tasks = Skippable(Graph(first.inputs, "det"), "det")
    tasks.add("gate", (0,), _open_if, first.weights, systems.needs_more_work, None)
    tasks.graph.alias("det-factors", (0,), _lu_diagonal(tasks, first))
    diagonal, first = tasks.results("factors"), first.behind(tasks.results("gate"))

    tasks = Skippable(Graph(first.inputs, "det"), "det")
    verdict = first.verdict(tasks.graph, "lu")
    tasks.add("gate", (0,), _open_if, first.magnitudes, determinants.needs_balancing, verdict)
    tasks.graph.alias("det-judged", (0,), verdict)
    judged = tasks.results("judged")
    scales, second = _second_attempt(first, judged, tasks.results("gate"))

    graph = Graph([*first.inputs, *second.inputs, scales, judged, diagonal], "det")
    tasks, verdict = Skippable(graph, "det-retry"), second.verdict(graph, "lu-retry", dtype)
    gate = tasks.call("growth", _open_if, verdict, attrgetter("failed_by_growth"))
    attempts = block_of(judged, 0), block_of(diagonal, 0), verdict, _lu_diagonal(tasks, second)
    rest = block_of(scales, 0), *_qr_diagonals(graph, second, gate)
    graph.add("det-product", (0,), unless_skipped, determinants.choose, *attempts, *rest)
    product = _in_one_task(graph.results("det-product", 1), "det-product", first, diagonal)

    graph = Graph([product, *first.inputs], "det", logarithm)
    finish = determinants.results, block_of(product, 0), first.magnitudes, logarithm, dtype
    parts = Skippable(graph, "det").call("results", *finish)
    dtypes = {"det": dtype}
    if logarithm:
        dtypes = {"slogdet-sign": dtype, "slogdet-log": np.finfo(dtype).dtype}
    for i, label in enumerate(dtypes):
        graph.add(label, (), getitem, parts, i)
    return [graph.array(label, (), meta_like(a, kind)) for label, kind in dtypes.items()]
