"""``method="divide"`` of eigh and svd, on top of `spectrum.eigenpairs`."""

from math import sqrt

from daskheat.backends.chunks import Chunk, namespace
from daskheat.core.adapter import Array
from daskheat.linalg._divide.spectrum import eigenpairs
from daskheat.linalg._matmul.api import matmul
from daskheat.linalg._matrix.budgets import tile_budget
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.kernels.signs import ascending_margins
from daskheat.linalg._matrix.operands import adjoint
from daskheat.linalg._matrix.signs import signed_rows
from daskheat.linalg._polar.qdwh import polar_of_triangle
from daskheat.linalg._polar.tiles import (
    combine,
    in_tiles,
    map_tiles,
    norm_of,
    normalized,
    scaled_back,
)
from daskheat.linalg._qr.api import qr


def _singular_values(_: object, negated: Chunk) -> Chunk:
    # Rounding may have left H with eigenvalues just below zero.
    return abs(namespace(negated).minimum(negated, 0))


def _tie_margins(_: object, n: int, values: Chunk, norm: float) -> Chunk:
    # The largest eigenvalue may not be among these, but is at least the root mean square of all.
    return ascending_margins(values, norm / sqrt(n))


def divide_eigh(
    a: Array, *, k: int | None = None, which: str = "largest", vectors: bool = True
) -> tuple[Array, Array | None]:
    """Return the ascending eigenvalues of a full Hermitian matrix, and its signed vectors.

    With ``k``, only so many from the end ``which``; blocks that hold none of them are dropped.
    """
    n, k, budget = len(a), k or len(a), tile_budget(a.dtype, a)
    # The gap to one more value tells how accurate the last vector is.
    count = min(n, k + vectors)
    wanted = range(n - count, n) if which == "largest" else range(count)
    kept = slice(count - k, count) if which == "largest" else slice(k)
    a, exponent = normalized(Place.of(a.shape), in_tiles(a, budget))
    values, v = eigenpairs(a, wanted, vectors, budget)
    if v is not None:
        margins = map_tiles("divide-margins", _tie_margins, [n], [values], norm_of(a))
        v = signed_rows(v[:, kept].T, margins[kept, None])[0].T
    return scaled_back(values[kept, None], exponent)[:, 0], v


def divide_svd(
    a: Array, *, k: int | None = None, vectors: bool = True
) -> tuple[Array | None, Array, Array | None]:
    """Return the thin U, S and Vh of a tall or square matrix; with ``k`` the leading ones.

    If A = Q R, R = W H is a polar decomposition, and H = V S Vᴴ, then U = Q W V.
    """
    budget = tile_budget(a.dtype, a)
    q, r = qr(a) if vectors else (None, qr(a, "r"))
    r, exponent = normalized(Place.of(a.shape), in_tiles(r, budget))
    w, h = polar_of_triangle(r)
    # The eigenvalues of -H ascend as the singular values descend.
    negated, v = eigenpairs(combine((-1, h)), range(k or len(h)), vectors, budget)
    s = map_tiles("divide-singular", _singular_values, [], [negated])
    s = scaled_back(s[:, None], exponent)[:, 0]
    return (None, s, None) if v is None else (matmul(q, matmul(w, v)), s, adjoint(v))
