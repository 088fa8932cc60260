"""The graph of a tiled solve: substitution, its checks, and what follows if they fail."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from daskheat.core.adapter import Array, Results, TaskRef, block_of, inline, meta_like
from daskheat.core.graph import Graph, pausing_gc
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Sizes, spans
from daskheat.linalg._lu.graph.attempts import in_one_task, open_if, second_attempt
from daskheat.linalg._lu.graph.factors import LUTasks, Skippable, TiledLU, each_of, factorize
from daskheat.linalg._lu.kernels import systems
from daskheat.linalg._lu.kernels.refinement import check_unless_trusted, refine, solve
from daskheat.linalg._lu.plan import checks_every_column, strip_widths
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.kernels.tiles import build_tile, identity_columns
from daskheat.linalg._matrix.operands import without_thin_chunks
from daskheat.linalg._matrix.strips import Strip


class FirstAttempt(NamedTuple):
    """How far a system gets with its first factors. Each strip of x has a result of its own."""

    name: str
    #: That of x.
    dtype: np.dtype
    widths: Sizes
    #: Behind ``doubt``.
    factors: TiledLU
    sides: Results
    #: The solutions by substitution alone, and after refinement.
    plain: Results
    refined: Results
    judged: Results
    #: Gates: substitution alone may not do; refinement has not done either.
    doubt: Results
    failure: Results


def _behind(_gate: object, kernel: Callable[..., Any], *operands: Any) -> Any:
    """As a `Skippable` task, run ``kernel`` only if an earlier gate is open."""
    return kernel(*operands)


def _right_sides(name: str, factors: TiledLU, b: Array | None, widths: Sizes) -> Results:
    """Return the strips of ``b``, or of the identity, in the dtype of the factors."""
    size, dtype = factors.a.shape[0], factors.dtype
    tasks = Skippable(Graph([*factors.inputs, *([] if b is None else [b])], name, widths), name)
    if b is None:
        for j, columns in enumerate(spans(widths)):
            tasks.add("load", (j,), identity_columns, meta_like(factors.a, dtype), size, columns)
        return tasks.results("load", len(widths))
    wide = np.result_type(dtype, np.complex64) if b.dtype.kind == "c" else dtype
    for j, strip in enumerate(Strip.of(tasks.graph, name, [b], widths, wide)):
        load = build_tile, *strip.read([range(size)])
        tasks.add("load", (j,), *(load if wide == dtype else (systems.as_real, inline(*load))))
    return tasks.results("load", len(widths))


def first_attempt(first: TiledLU, b: Array | None, dtype: np.dtype, budget: Budget) -> FirstAttempt:
    """Substitute, check and refine, for an x of ``dtype``. Without ``b``, invert."""
    b = b if b is None else without_thin_chunks(b)
    size, name = first.a.shape[0], "inv" if b is None else "solve"
    columns = size if b is None else b.shape[1]
    # A task returns a strip of x, its residual and their errors, perhaps in double precision.
    halves = 4 if dtype.kind != first.dtype.kind else 3
    widths = strip_widths(size, columns, budget.of(halves * systems.in_double(dtype).itemsize // 2))
    sides = _right_sides(name, first, b, widths)
    checked = checks_every_column(size, columns, first.dtype)

    def errors(tasks: Skippable, label: str, solutions: Sequence[TaskRef]) -> list[TaskRef]:
        for j, solution in enumerate(solutions):
            tasks.graph.alias(f"{name}-{label}", (j,), solution)
        return [tasks.call("error", systems.worst_error, solution) for solution in solutions]

    # Substitution, which is all that most systems need.
    tasks = Skippable(Graph([*first.inputs, sides], name), name)
    matrices = [LUTasks(first, width, tasks.graph, name, j) for j, width in enumerate(widths)]
    found = [solve(x, block_of(sides, j), check=checked) for j, x in enumerate(matrices)]
    doubts = None if checked else first.magnitudes, *errors(tasks, "first", found)
    tasks.add("gate", (0,), open_if, first.weights, systems.needs_more_work, *doubts)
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
    needed = open_if, first.magnitudes, systems.needs_second_attempt, *doubts
    tasks.add("gate", (0,), _behind, block_of(gate, 0), *needed)
    tasks.graph.alias(f"{name}-judged", (0,), verdict)
    refined, judged = tasks.results("refined", len(widths)), tasks.results("judged")
    return FirstAttempt(
        name, dtype, widths, first, sides, plain, refined, judged, gate, tasks.results("gate")
    )


def finish_solve(
    place: Place,
    tried: FirstAttempt,
    retries: Sequence[tuple[Results, TiledLU]],
    kept: Sequence[Array | Results] = (),
) -> Array:
    """Return x in full-height strips, after the one of the ``retries`` whose `Scaling` is there.

    The first of them is the second attempt. What is ``kept`` is no part of this solve's work.
    """
    name, dtype, widths, first, sides, plain, refined, judged, *_ = tried
    inputs = [x for scales, factors in retries for x in (scales, *factors.inputs)]
    graph = Graph([*first.inputs, *inputs, sides, refined, judged], name, place, dtype)
    verdicts = block_of(judged, 0), retries[0][1].verdict(graph, "lu-retry", first.dtype)
    verdict = graph.add(f"{name}-verdict", (0,), systems.best_verdict, *verdicts)
    for j, side in enumerate(each_of(sides)):
        found = []
        for k, (scales, factors) in enumerate(retries):
            matrix = LUTasks(factors, widths[j], graph, f"{name}-retry", k, j)
            scaling = block_of(scales, 0)
            scaled = matrix.call("load", systems.scaled_right_side, scaling, side)
            best = refine(matrix, solve(matrix, scaled), scaled, systems.SECOND_STEPS)
            unscale = systems.unscaled, best, scaling, side, first.magnitudes
            found.append(matrix.call("unscale", *unscale))
        checks = place, dtype, first.magnitudes, verdict
        graph.add(name, (0, j), systems.final_answer, *checks, block_of(refined, j), *found)
    x = graph.array(name, ((first.a.shape[0],), widths), meta_like(first.a, dtype))
    return in_one_task(x, name, first, sides, plain, *kept)


@pausing_gc()
def tiled_solve(
    place: Place, dtype: np.dtype, budget: Budget, own: Budget, a: Array, b: Array | None = None
) -> Array:
    """Return ``a⁻¹ b``, or ``a⁻¹``, in full-height strips.

    The factors follow ``a``'s ``own`` budget, so that they are the same whatever ``b`` is.
    """
    tried = first_attempt(factorize(without_thin_chunks(a), dtype, own), b, dtype, budget)
    return finish_solve(place, tried, [second_attempt(tried.factors, tried.judged, tried.failure)])
