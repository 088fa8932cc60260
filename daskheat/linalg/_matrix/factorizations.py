"""What the kept factorizations of square matrices have in common."""

from typing import Any, NamedTuple

import numpy as np

from daskheat.backends.chunks import Chunk, namespace
from daskheat.core.adapter import Array, meta_like
from daskheat.core.arguments import as_dense
from daskheat.core.graph import Graph
from daskheat.linalg._matrix.operands import as_matrices, as_square, as_system, working_dtype


class SlogdetResult(NamedTuple):
    """The determinant is ``sign * exp(logabsdet)``."""

    sign: Array
    logabsdet: Array


def _scalar(like: Chunk, value: int) -> Chunk:
    return namespace(like).full((), value, like.dtype)


def empty_slogdet(a: Array) -> SlogdetResult:
    """Return 1 and 0, for a matrix without entries."""
    dtype, found = working_dtype(a), []
    for value, kind in ((1, dtype), (0, np.finfo(dtype).dtype)):
        graph, meta = Graph([a], "slogdet", value), meta_like(a, kind)
        graph.add("slogdet", (), _scalar, meta, value)
        found.append(graph.array("slogdet", (), meta))
    return SlogdetResult(*found)


def as_one_square(a: Any) -> Array:
    """Return ``a`` as a square matrix, not a batch."""
    return as_square(as_matrices(a, batch=False))


def as_right_side(a: Array, b: Any) -> Array:
    """Return ``b`` as one vector or matrix that goes with the square matrix ``a``."""
    b = as_dense(b, "b")
    # An unknown length passes here, and gets its own message below.
    if b.ndim not in (1, 2) or abs(b.shape[0] - len(a)) > 0:
        raise ValueError(
            f"b must have shape ({len(a)},) or ({len(a)}, k) to match the factored matrix, got "
            f"{b.shape}; put several right-hand sides side by side, as columns"
        )
    return as_system(a, b)[1]
