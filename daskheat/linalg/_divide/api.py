"""The engines of ``method="divide"``. They compute at the call, and return persisted arrays.

The method is the spectral divide and conquer of Nakatsukasa and Higham.
"""

from functools import partial

import numpy as np

from daskheat.backends.chunks import Chunk
from daskheat.core.adapter import Array, block_of, meta_like
from daskheat.core.graph import Graph
from daskheat.indexing.budget import Budget
from daskheat.linalg._divide.graph.spectrum import eigenpairs
from daskheat.linalg._divide.graph.unitary import unitary_factor
from daskheat.linalg._divide.graph.waiting import settle
from daskheat.linalg._divide.kernels import singular_values
from daskheat.linalg._matmul.api import matmul
from daskheat.linalg._matmul.graph import hermitian
from daskheat.linalg._matrix.budgets import tile_budget
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.kernels.signs import ascending_margins
from daskheat.linalg._matrix.operands import adjoint
from daskheat.linalg._matrix.signs import signed_in_strips
from daskheat.linalg._polar.graph.iteration import first_iterate
from daskheat.linalg._polar.graph.tiles import combine, in_tiles, near_one
from daskheat.linalg._polar.kernels import not_converged
from daskheat.linalg._qr.api import qr

# Nine in ten random matrices of unit norm have no singular value below this, over their side^1.5.
_USUAL_LOWEST = 0.1


def _margins(kept: slice, typical: float, values: Chunk) -> Chunk:
    return ascending_margins(values, typical)[kept]


def divide_eigh(
    a: Array, *, k: int | None = None, which: str = "largest", vectors: bool = True
) -> tuple[Array, Array | None]:
    """Return the ascending eigenvalues of a full Hermitian matrix, and its signed vectors.

    With ``k``, only so many from the end ``which``; parts that hold none of them are dropped.
    """
    n, k = len(a), k or len(a)
    # The gap to one more value tells how accurate the last vector is.
    count = min(n, k + vectors)
    wanted = range(n - count, n) if which == "largest" else range(count)
    kept = slice(count - k, count) if which == "largest" else slice(k)
    values, columns, typical = eigenpairs(a, wanted, vectors, tile_budget(a.dtype, a))
    if columns is not None:
        columns = signed_in_strips(columns[:, kept], values, partial(_margins, kept, typical))[0]
    values, columns = settle(values[kept], columns)
    return values, columns


def _polar_of_r(a: Array, vectors: bool, budget: Budget) -> tuple[Array | None, Array, Array, int]:
    """Return Q if ``vectors``, W, H and an exponent, where ``a`` is Q W H times that power of 2."""
    q, r = qr(a) if vectors else (None, qr(a, "r"))
    q, r, exponent = settle(q, *near_one(Place.of(a.shape), in_tiles(r, budget)))
    low, error = _USUAL_LOWEST / len(r) ** 1.5, float(np.finfo(a.dtype).eps)
    if (w := unitary_factor(first_iterate(r), low, error, is_hermitian=False)) is None:
        raise not_converged()
    (w,) = settle(w)
    return q, w, hermitian(matmul(adjoint(w), r)), exponent


def divide_svd(
    a: Array, *, k: int | None = None, vectors: bool = True
) -> tuple[Array | None, Array, Array | None]:
    """Return the thin U, S and Vh of a tall or square matrix; with ``k`` the leading ones."""
    budget = tile_budget(a.dtype, a)
    q, w, h, exponent = _polar_of_r(a, vectors, budget)
    # The eigenvalues of -H ascend as the singular values descend.
    negated, v, _ = eigenpairs(combine((-1, h)), range(k or len(h)), vectors, budget)
    del h
    graph = Graph([negated], exponent)
    graph.add("divide-singular", (0,), singular_values, block_of(negated, 0), exponent)
    s = graph.array("divide-singular", negated.chunks, meta_like(negated))
    if v is None:
        return None, settle(s)[0], None
    u, s, vh = settle(matmul(q, matmul(w, v)), s, adjoint(v))
    return u, s, vh
