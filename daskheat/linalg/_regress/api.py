"""Regression of many targets on one design.

It streams: each tile of the targets shrinks to a summary, and a tree merges those.
"""

import math
from collections.abc import Mapping, Sequence
from operator import getitem
from typing import Any, NamedTuple

import numpy as np

from daskheat.backends.chunks import Chunk
from daskheat.core.adapter import Array, block_of, inline, meta_like
from daskheat.core.arguments import (
    as_dense,
    as_flag,
    as_real,
    in_host_memory,
    require_known_chunks,
    require_same_device,
)
from daskheat.core.graph import Graph, budget_of, pausing_gc
from daskheat.core.kinds import keeps_kind
from daskheat.core.rechunk import empty_array, in_one_chunk
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Chunks, Sizes, ceil_div, merge, spans, subdivide
from daskheat.linalg._matrix.batches import with_chunks
from daskheat.linalg._matrix.operands import as_matrices, working_dtype
from daskheat.linalg._matrix.plan import cut_to_fit, tile_elements
from daskheat.linalg._matrix.strips import Regions
from daskheat.linalg._matrix.sums import add_up
from daskheat.linalg._regress import inference, kernels
from daskheat.linalg._regress.kernels import Model

# A tile has this many times as many rows as its summary, where the budget allows.
_SHRINKAGE = 8


class RegressionResult(NamedTuple):
    """What `regress` returns."""

    coef: Any
    stderr: Any
    rss: Any
    dof: Any


def _checked(weights: Chunk, is_gap_allowed: bool) -> Chunk:
    is_valid = (weights >= 0) & (weights < np.inf)
    if not bool((is_valid | (weights != weights) if is_gap_allowed else is_valid).all()):
        raise ValueError("weights must be finite and not negative; a weight of 0 leaves a row out")
    return weights


def checked_weights(weights: Any, name: str = "weights", *, is_gap_allowed: bool = False) -> Array:
    """Return weights of any shape as an array. Those in memory are checked now."""
    array = as_dense(weights, name)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be real numbers, got dtype {array.dtype}")
    if in_host_memory(weights):
        _checked(np.asarray(weights), is_gap_allowed)
    checked: Array = array.map_blocks(_checked, is_gap_allowed, meta=meta_like(array))
    return checked


def _require_same_rows(a: Array, other: Array, name: str) -> None:
    if math.isnan(a.shape[0]) and math.isnan(other.shape[0]):
        if a.numblocks[0] == other.numblocks[0]:
            return
    elif a.shape[0] == other.shape[0]:
        return
    require_known_chunks(a, "a")
    require_known_chunks(other, name)
    raise ValueError(f"{name} must have a's {a.shape[0]} rows, got shape {other.shape}")


def as_weights(weights: Any, a: Array, name: str = "weights") -> Array:
    """Return `checked_weights`, one for each row of ``a``, as a column."""
    array = checked_weights(weights, name)
    if array.ndim != 1:
        raise ValueError(f"{name} must have one entry for each row, got shape {array.shape}")
    _require_same_rows(a, array, name)
    return array[:, None]


@keeps_kind
def regress(
    a: Any, b: Any, *, weights: Any = None, ridge: float = 0, skipna: bool = False
) -> RegressionResult:
    """Fit each column of ``b`` to the columns of ``a`` by least squares, with standard errors.

    It minimizes ``Σ weights · |b - a x|² + ridge · |x|²`` in double precision, by orthogonal
    transformations. Each chunk is read once and let go, however the rows are chunked.

    Parameters
    ----------
    a : array_like
        The design, of shape ``(m, n)``. No constant term is added.
    b : array_like
        Shape ``(m,)`` or ``(m, k)``. Row chunks of unknown sizes must match in all arguments.
    weights : array_like, optional
        Shape ``(m,)``: the inverse variances, up to a factor. A row of weight 0 is left out.
    ridge : float
        The penalty, on every coefficient.
    skipna : bool
        Leave a column's NaN rows out of its own fit, and rows with NaN in ``a`` out of all.

    Returns
    -------
    coef, stderr : dask.array.Array
        Shape ``(n,)`` or ``(n, k)``, in ``b``'s column chunks, cut further if a block would be too
        large. The errors take the noise to be independent, with a variance of ``rss / dof`` over
        the weight. A ridge's bias is left out.
    rss : dask.array.Array
        The weighted sum of squared residuals, of shape ``()`` or ``(k,)``.
    dof : dask.array.Array
        The rows used less n, in float64; with a ridge, less the trace of the hat matrix.

    Notes
    -----
    A column gets NaN in all four if its rows hold NaN or infinity, or are too few or too alike to
    determine the coefficients. Without a ridge, that includes terms that are collinear but for the
    rounding of ``a``'s own dtype. With exactly n rows, only its ``stderr`` is NaN.

    See Also
    --------
    lstsq : The minimum-norm solution, for a design of any rank.

    A term is collinear if its distance from the others' span, relative to its norm, is within 4
    epsilons, or 128 in double precision. A term of whole numbers, such as years, counts as exact.

    With ``skipna``, each column that has gaps carries an n by n triangle of its own, which suits
    designs of up to some dozens of terms.

    Examples
    --------
    >>> import daskheat as dh, numpy as np
    >>> design, b = np.vander([0.0, 1, 2, 3], 2), [1, np.nan, 5, 7]
    >>> fit = dh.linalg.regress(design, b, skipna=True)
    >>> fit.coef.compute().round(12), float(fit.dof)
    (array([2., 1.]), 1.0)
    """
    a, b = as_matrices(a, batch=False), as_dense(b, "b")
    if b.ndim not in (1, 2):
        raise ValueError(f"b must have one or two dimensions, got shape {b.shape}; reshape it")
    require_same_device(a=a, b=b)
    require_known_chunks(a, "a", [1])
    require_known_chunks(b, "b", range(1, b.ndim))
    _require_same_rows(a, b, "b")
    if not a.shape[1]:
        raise ValueError(f"a must have at least one column, got shape {a.shape}")
    if not 0 <= as_real(ridge, "ridge") < math.inf:
        raise ValueError(f"ridge must be finite and not negative, got {ridge!r}")
    model = Model(working_dtype(a, b), as_flag(skipna, "skipna"), float(ridge))
    column = None if weights is None else as_weights(weights, a)
    found = fit_columns(a, b[:, None] if b.ndim == 1 else b, column, model)
    return RegressionResult(*(x[..., 0] if b.ndim == 1 else x for x in found))


def regression_tiles(chunks: Chunks, terms: int, skipna: bool, budget: Budget) -> Chunks:
    """Return bands of rows and groups of columns of the targets. Unknown rows stay as they are.

    >>> regression_tiles(((1,) * 480, (64800,)), 2, True, Budget(2**27, 8, threads=2))
    ((64, 64, 64, 64, 64, 64, 64, 32), (64800,))
    """
    rows, columns = chunks
    m = sum(rows)
    # These are the cells of one column's summary. With gaps, each has a triangle of its own.
    summary = terms * (terms if skipna else 1) + terms + 2
    groups: Sizes = subdivide(filter(None, columns), max(1, budget.cells // summary))
    if math.isnan(m) or not groups:
        return rows, groups
    wanted = tile_elements(m * sum(columns), budget)
    groups = merge(groups, min(wanted // max(1, *rows), budget.cells // summary))
    height = max(wanted // max(groups), min(_SHRINKAGE * summary, ceil_div(m, budget.threads)))
    height = min(height, budget.cells // max(*groups, terms))
    return merge(subdivide(rows, max(1, budget.limit // terms)), height), groups


@pausing_gc()
def _reduce_columns(
    a: Array,
    b: Array,
    weights: Array | None,
    model: Model,
    results: Mapping[str, tuple[int, Any]],
    finish: tuple[Any, ...],
    links: Array | None = None,
) -> list[Array]:
    """Return ``kernel(model, summary, *arguments)`` for all columns of ``b``, given ``finish``.

    Those of its arguments that are arrays have one chunk. Each of the ``results`` has a dtype, and
    so many axes over the terms before that over the columns. With ``links``, summaries have steps.
    """
    n, double = a.shape[1], np.result_type(model.dtype, float)
    if not b.shape[1]:
        return [empty_array(b.astype(y), (*((n,),) * x, b.chunks[1])) for x, y in results.values()]
    budget = budget_of(double, a, b)
    bands, groups = regression_tiles(b.chunks, n, model.skipna, budget)
    inputs = [x for x in (a, b, weights, links, *finish) if isinstance(x, Array)]
    kernel, *given = finish
    arguments = [block_of(x, *[0] * x.ndim) if isinstance(x, Array) else x for x in given]
    graph = Graph(
        inputs, "regress", model, bands, groups, weights is None, links is None, kernel, arguments
    )
    design, targets = Regions(graph, a, a.dtype), Regions(graph, b, b.dtype, "regress-cut")
    scales = None if weights is None else Regions(graph, weights, np.dtype(float), "regress-cut")
    linked = None if links is None else Regions(graph, links, links.dtype)
    by_cell = weights is not None and weights.shape[1] > 1

    def read(rows: Any, columns: range) -> tuple[Any, ...]:
        own = scales and scales.read(rows, columns if by_cell else range(1))
        return design.read(rows, range(n)), targets.read(rows, columns), own

    # Rows of unknown count, or none at all, go by their chunk's number.
    down: Sequence[Any] = spans(bands) if b.shape[0] > 0 else range(len(bands))
    for j, columns in enumerate(spans(groups)):
        parts = []
        for i, rows in enumerate(down):
            task: tuple[Any, ...] = kernels.summarize, double, model.skipna, *read(rows, columns)
            if linked is not None:
                # The first step of a band starts in the band before.
                rows = range(max(0, rows.start - 1), rows.stop) if b.shape[0] else rows
                task = (
                    inference.with_steps,
                    inline(*task),
                    inline(inference.step_sums, *read(rows, columns), linked.read(rows, range(1))),
                )
            parts.append(graph.add("regress-tile", (i, j), *task))
        whole = add_up(graph, "regress-merge", (j,), parts, add=kernels.merge)
        found = graph.add("regress-fit", (j,), kernel, model, whole, *arguments)
        for number, (name, (axes, _)) in enumerate(results.items()):
            graph.add(f"regress-{name}", (*[0] * axes, j), getitem, found, number)
    graph.cut_at_once("regress-cut")
    arrays = []
    for name, (axes, dtype) in results.items():
        (widths,) = cut_to_fit(b.chunks[1:], n**axes, budget.of(np.dtype(dtype).itemsize))
        result = graph.array(f"regress-{name}", (*((n,),) * axes, groups), meta_like(b, dtype))
        arrays.append(with_chunks(result, -1, widths))
    return arrays


def fit_columns(
    a: Array, b: Array, weights: Array | None, model: Model, basis: Array | None = None
) -> list[Array]:
    """Return what `kernels.fit` does, for a matrix ``b`` and a column of checked ``weights``.

    The coefficients are given times ``basis``, a matrix in one chunk. It, ``a`` and the weights
    may be on the host where ``b`` is not.
    """
    real = np.finfo(model.dtype).dtype
    results = {
        "coef": (1, model.dtype),
        "stderr": (1, real),
        "rss": (0, real),
        "dof": (0, np.dtype(float)),
    }
    results |= {"cov": (2, model.dtype)} if model.covariance else {}
    return _reduce_columns(a, b, weights, model, results, (kernels.fit, basis))


def infer_columns(
    a: Array, b: Array, weights: Array | None, has_intercept: bool, links: Array | None
) -> list[Array]:
    """Return what `inference.infer` does, for real matrices with gaps.

    The ``weights`` are a column, or have ``b``'s shape. ``links`` are as for `inference.step_sums`;
    without them, the rows are independent.
    """
    double, memories = np.dtype(float), None
    if links is not None:
        whole = [in_one_chunk(x) for x in (a, links)]
        graph = Graph(whole, "regress-memory")
        graph.add(
            "regress-memory", (0,), inference.term_memories, *(block_of(x, 0, 0) for x in whole)
        )
        memories = graph.array("regress-memory", (a.shape[1:],), meta_like(a, double))
    results = dict.fromkeys(("coef", "stderr", "pvalue"), (1, double))
    results |= {"share": (0, double), "count": (0, np.dtype(np.int64))}
    finish = inference.infer, has_intercept, memories
    return _reduce_columns(a, b, weights, Model(double, skipna=True), results, finish, links)
