"""The graphs of a solve, a determinant and a kept factorization.

Each runs what a well-behaved matrix needs as ordinary tasks: factor, substitute, check. Only if the
check fails does a `branch` run the drivers of `kernels.systems` and `kernels.determinants`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from daskheat.core.adapter import Array, Results, block_of, inline, keys_of, meta_like
from daskheat.core.graph import Graph, pausing_gc
from daskheat.core.loops import branch
from daskheat.core.operands import collections_in, with_collections
from daskheat.core.rechunk import in_one_chunk, rechunk_exactly
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Sizes, spans
from daskheat.linalg._lu.graph.factors import factorize, quietly
from daskheat.linalg._lu.graph.tiled import TiledLU, lazy
from daskheat.linalg._lu.kernels import determinants, stacks, systems
from daskheat.linalg._lu.kernels.checks import PROBES, Estimate
from daskheat.linalg._lu.kernels.scaling import Magnitudes, in_double
from daskheat.linalg._lu.plan import checks_every_column
from daskheat.linalg._matrix.kernels.tiles import build_tile, identity_columns
from daskheat.linalg._matrix.operands import tile_budget, without_thin_chunks, working_dtype
from daskheat.linalg._matrix.schedule import NARROWEST_PANEL, strip_widths
from daskheat.linalg._matrix.strips import Strip

# With entries between this and its inverse, a scaled right-hand side keeps x far from overflow.
_MODERATE = 2.0**128


@pausing_gc()
def first_attempt(a: Array, dtype: np.dtype, budget: Budget) -> TiledLU:
    """Factor ``a`` as it is, in ``dtype``."""
    lu = TiledLU.of(factorize(without_thin_chunks(a), dtype, budget))
    # A rough estimate seldom shows that a matrix is nonsingular in single precision.
    return lu if dtype == in_double(dtype) else lu.with_close_estimate()


@pausing_gc()
def solve_tiled(
    lu: TiledLU, b: Array | None, dtype: np.dtype, budget: Budget, name: str | None
) -> Array:
    """Return ``a⁻¹ b``, or ``a⁻¹``, in full-height strips. Errors call the matrix ``name``.

    Without a name, a matrix that has no solution gives NaN.
    """
    size, label = len(lu.a), "inv" if b is None else "solve"
    columns = size if b is None else b.shape[1]
    # A task returns a strip of x, its residual and their errors, perhaps in double precision.
    halves = 4 if dtype.kind != lu.dtype.kind else 3
    budget = budget.of(halves * in_double(dtype).itemsize // 2)
    widths = strip_widths((columns,), (size,), NARROWEST_PANEL, budget)
    lu, sides = replace(lu, width=max(PROBES, *widths)), _right_sides(lu, b, widths)

    xs = [lu.solve("solve-substitute", side) for side in sides]
    pairs = list(zip(xs, sides, strict=True))
    if checks_every_column(size, columns, lu.dtype):
        checks = [systems.check(lu, x, b) for x, b in pairs]
    else:
        checks = [lazy("solve-check", systems.is_plausible, x, b, lu.magnitudes) for x, b in pairs]
    condition = _test("solve", systems.needs_improving, lu, dtype, *checks)
    strips = zip(xs, sides, checks, strict=True)
    groups = lu.groups(*([key for x in strip for key in keys_of(x)] for strip in strips))
    operands = lu, xs, sides, checks, dtype, name
    xs = branch("solve", condition, _improve, *operands, otherwise=xs, groups=groups)

    graph = Graph([lu.magnitudes, *xs], label, dtype)
    for j, x in enumerate(xs):
        task = systems.result, dtype, block_of(lu.magnitudes, 0), block_of(x, 0)
        graph.add(label, (0, j), quietly, *task)
    return graph.array(label, ((size,), widths), meta_like(lu.a, dtype))


def _right_sides(lu: TiledLU, b: Array | None, widths: Sizes) -> list[Results]:
    """Return the strips of ``b``, or of the identity, in the dtype of the factors."""
    size, labels = len(lu.a), [f"solve-load-{j}" for j in range(len(widths))]
    if b is None:
        graph, meta = Graph([lu.a], "identity", lu.dtype, widths), meta_like(lu.a, lu.dtype)
        for label, columns in zip(labels, spans(widths), strict=True):
            graph.add(label, (0,), identity_columns, meta, size, columns)
    else:
        b = without_thin_chunks(b)
        graph = Graph([b], "solve-load", lu.dtype, widths)
        dtype = np.result_type(lu.dtype, np.complex64) if b.dtype.kind == "c" else lu.dtype
        for label, strip in zip(labels, Strip.of(graph, "solve", [b], widths, dtype), strict=True):
            load = build_tile, *strip.read([range(size)])
            task = load if dtype == lu.dtype else (systems.as_real, inline(*load))
            graph.add(label, (0,), *task)
    return [graph.results(label, 1) for label in labels]


def _test(label: str, test: Callable[..., Any], lu: TiledLU, *operands: Any) -> Results:
    """Return ``test(magnitudes, estimate, *operands)`` as the condition of a `branch`."""
    return lazy(f"{label}-test", _is_true, test, lu.magnitudes, lu.estimate, *operands)


def _is_true(test: Callable[..., Any], *operands: Any) -> bool:
    return bool(test(*operands))


def _estimated(lu: TiledLU) -> TiledLU:
    """Return the factors with a close estimate, unless the rough one shows them `reliable`."""
    if lu.is_rough and not lu.compute(lu.estimate)[0].reliable:
        [lu] = lu.persist([lu.with_close_estimate()])
    return lu


@np.errstate(all="ignore")
def _improve(
    lu: TiledLU,
    xs: list[Results],
    sides: list[Results],
    checks: list[Results],
    dtype: np.dtype,
    name: str | None,
) -> list[Results]:
    lu = _estimated(lu)
    # The close estimate often clears a matrix, which saves the residuals of a whole inverse.
    if not lu.compute(_test("solve", systems.needs_improving, lu, dtype, *checks))[0]:
        return xs
    return systems.improve(lu, xs, sides, dtype, None if name is None else lambda _: name)


@pausing_gc()
def determinant_tiled(lu: TiledLU) -> Results:
    """Return the `Determinant`."""
    condition = _test("det", determinants.needs_balancing, lu)
    first = lazy("det-product", determinants.product_of, lu.diagonal())
    found: Results
    [found] = branch("det", condition, _determinant, lu, otherwise=[first], groups=lu.groups())
    return found


@np.errstate(all="ignore")
def _determinant(lu: TiledLU) -> list[determinants.Determinant]:
    return [determinants.determinant(_estimated(lu))]


@pausing_gc()
def scalars(
    a: Array, dtype: np.dtype, logarithm: bool, kernel: Callable[..., Any], *operands: Results
) -> list[Array]:
    """Return ``[sign, log]`` or ``[det]``, from ``kernel(logarithm, dtype, *operands)``."""
    parts = {"det": ((), dtype)}
    if logarithm:
        parts = {"slogdet-sign": ((), dtype), "slogdet-log": ((), np.finfo(dtype).dtype)}
    found = lazy("det-results", kernel, logarithm, dtype, *operands)
    return Graph([found], "det").parts(block_of(found, 0), parts, a)


@pausing_gc()
def keep(a: Array) -> tuple[TiledLU, Results]:
    """Return all that later solves can need of ``a``, and its `Determinant`.

    The factors are in double precision, so they serve a right-hand side of any dtype. The second
    attempt is made at once if some right-hand side could ask for it.
    """
    dtype = in_double(working_dtype(a))
    lu = first_attempt(a, dtype, tile_budget(dtype, a))
    lu = lu if dtype == working_dtype(a) else lu.with_close_estimate()
    second = lu.second_attempt()
    estimate, product, *parts = branch(
        "lu",
        _test("lu", _may_need_second_attempt, lu),
        _prepare,
        lu,
        otherwise=[lu.estimate, lazy("det-product", determinants.product_of, lu.diagonal())],
        optional=collections_in(second),
        groups=lu.groups(),
    )
    second = with_collections(second, parts)
    return replace(lu, estimate=estimate, is_rough=False, second=second), product


def _may_need_second_attempt(magnitudes: Magnitudes, estimate: Estimate) -> bool:
    peak = magnitudes.rows.max()
    moderate = (peak < _MODERATE) & (peak > 1 / _MODERATE)
    return bool(magnitudes.scalable & ~(estimate.reliable & magnitudes.well_scaled & moderate))


@np.errstate(all="ignore")
def _prepare(lu: TiledLU) -> list[Any]:
    lu = _estimated(lu)
    if _may_need_second_attempt(*lu.compute(lu.magnitudes, lu.estimate)):
        lu = replace(lu, second=lu.persist(lu.second_attempt()))
    return [lu.estimate, determinants.determinant(lu), *collections_in(lu.second)]


def solve_vector(solve: Callable[[Array], Array], b: Array) -> Array:
    """Solve for one vector, as a matrix of one column. Only the result is cut into b's chunks."""
    return rechunk_exactly(solve(in_one_chunk(b)[:, None])[:, 0], b.chunks, "tasks")


def factor_whole(a: Array, dtype: np.dtype) -> Results:
    """Factor a small matrix in one task, which all calls on that matrix share."""
    return lazy("lu-whole", stacks.factor_whole, dtype, in_one_chunk(a))


def solve_whole(dtype: np.dtype, raises: bool, a: Array, *b: Array) -> Array:
    """Return ``a⁻¹ b``, or ``a⁻¹``, of a small matrix, in one chunk."""
    label, lu, sides = "solve" if b else "inv", factor_whole(a, dtype), [*map(in_one_chunk, b)]
    graph, blocks = Graph([lu, *sides], label, raises), (block_of(x, 0, 0) for x in sides)
    graph.add(label, (0, 0), stacks.solve_whole, block_of(lu, 0), raises, *blocks)
    return graph.array(label, tuple(zip((a, *b)[-1].shape)), meta_like(a, dtype))
