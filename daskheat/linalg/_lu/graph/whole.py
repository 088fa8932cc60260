"""One small matrix: a task factors it whole, and all calls on the matrix share that task."""

import numpy as np

from daskheat.core.adapter import Array, Results, block_of, meta_like
from daskheat.core.graph import Graph
from daskheat.core.rechunk import rechunk_exactly
from daskheat.linalg._lu.graph.determinants import scalars
from daskheat.linalg._lu.kernels.whole import determinant_whole, factor_whole, solve_whole


def _in_one_chunk(x: Array) -> Array:
    return rechunk_exactly(x, tuple(zip(x.shape)), "tasks")


def _factors(a: Array, dtype: np.dtype) -> Results:
    a = _in_one_chunk(a)
    graph = Graph([a], "lu-whole", dtype)
    graph.add("lu-whole", (0,), factor_whole, dtype, block_of(a, 0, 0))
    return graph.results("lu-whole", 1)


def whole_solve(dtype: np.dtype, a: Array, *b: Array) -> Array:
    """Return ``a⁻¹ b``, or ``a⁻¹``, in one chunk."""
    label, factors, sides = "solve" if b else "inv", _factors(a, dtype), [*map(_in_one_chunk, b)]
    graph = Graph([factors, *sides], label)
    graph.add(label, (0, 0), solve_whole, block_of(factors, 0), *(block_of(x, 0, 0) for x in sides))
    return graph.array(label, tuple(zip((a, *b)[-1].shape)), meta_like(a, dtype))


def whole_determinant(a: Array, dtype: np.dtype, logarithm: bool) -> list[Array]:
    """Return ``[sign, log]`` or ``[det]``."""
    factors = _factors(a, dtype)
    graph = Graph([factors], "det", logarithm)
    parts = graph.add("det-results", (0,), determinant_whole, logarithm, block_of(factors, 0))
    return scalars(graph, parts, a, dtype, logarithm)
