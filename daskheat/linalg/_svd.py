"""The thin SVD: the choice of method, and the direct one.

That reduces a tall A to ``Q R``, takes the SVD of R in one task, and multiplies its U by Q.
T. F. Chan, "An improved algorithm for computing the singular value decomposition", ACM Trans.
Math. Software 8 (1982).
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from daskheat.backends import backend, chunks
from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.cuda import LARGEST_SIDE
from daskheat.backends.threads import blas_threads_to_decompose
from daskheat.core.adapter import Array
from daskheat.core.arguments import as_choice, as_int, require_known_chunks
from daskheat.core.kinds import keeps_kind
from daskheat.core.rechunk import rechunk_exactly
from daskheat.core.workers import is_on_gpu
from daskheat.indexing.budget import Budget
from daskheat.linalg._divide import divide_svd
from daskheat.linalg._eigh import eigh, eigvalsh
from daskheat.linalg._krylov.api import as_iteration, direct_dtype, leading_triplets, other_methods
from daskheat.linalg._matrix.batches import in_chunks, is_small_batch, map_matrices, map_stacks
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.kernels.signs import signed_pairs, tie_margins
from daskheat.linalg._matrix.operands import (
    adjoint,
    in_precision,
    require_matrices,
    require_one_task,
    tile_budget,
    working_dtype,
)
from daskheat.linalg._matrix.plan import own_axis
from daskheat.linalg._qr.api import Algorithm, choose_algorithm
from daskheat.linalg._qr.graph.caqr import factorize, multiply
from daskheat.linalg._qr.graph.tsqr import TSQR
from daskheat.linalg._sparse.matrix import as_dense_or_sparse, dense_like, densified


class SVDResult(NamedTuple):
    """What `svd` returns."""

    U: Any
    S: Any
    Vh: Any


def _result_types(a: Array, k: int, compute_uv: bool) -> list[tuple[tuple[int, ...], np.dtype]]:
    """Return the shapes and dtypes of U, S and Vh, or of S alone, for `map_stacks`."""
    (m, n), dtype = a.shape[-2:], working_dtype(a)
    s = (k,), np.finfo(dtype).dtype
    return [((m, k), dtype), s, ((k, n), dtype)] if compute_uv else [s]


def _from_eigh(a: Array, k: int, compute_uv: bool, budget: Budget) -> list[Array]:
    values, *vectors = eigh(a) if compute_uv else [eigvalsh(a)]
    operands, results = [values[..., None, :], *vectors], _result_types(a, k, compute_uv)
    return map_stacks("svd", _sort_by_size, [k], operands, results, budget)


def _in_one_task(place: Place, a: Array, k: int, compute_uv: bool, budget: Budget) -> list[Array]:
    kernel = _decompose if compute_uv else singular_values
    results = _result_types(a, k, compute_uv)
    return map_stacks("svd", kernel, [k], [a], results, budget, place, require_finite)


def _svd_matrix(place: Place, a: Array, k: int, compute_uv: bool) -> list[Array]:
    if a.shape[0] < a.shape[1]:
        found = _svd_matrix(place, adjoint(a), k, compute_uv)
        return [adjoint(found[2]), found[1], adjoint(found[0])] if compute_uv else found
    budget = tile_budget(a.dtype, a)
    if a.shape[0] == a.shape[1]:
        return _in_one_task(place, a, k, compute_uv, budget)
    columns = (k,) if math.isnan(a.shape[0]) else own_axis(k, a.chunks[0], a.chunks, budget)
    if choose_algorithm(a.chunks, budget, "reduced" if compute_uv else "r") is Algorithm.TSQR:
        tree = TSQR([a], a.dtype, keep_q=compute_uv)
        first, *rest = _in_one_task(place, tree.R, k, compute_uv, budget)
        return [tree.multiply(columns, first) if compute_uv else first, *rest]
    factors = factorize(a, whole_r=True)
    first, *rest = _in_one_task(place, factors._r, k, compute_uv, budget)
    return [multiply(factors, first, (a.chunks[0], columns)) if compute_uv else first, *rest]


def require_room_for_svd(a: Array, dtype: np.dtype, *, vectors: bool, remedy: str) -> None:
    """Raise if no worker could decompose the triangular factor of ``a``."""
    side = as_count(None, a.shape)
    # The triangle and LAPACK's copy; for the vectors also both sets, and LAPACK's workspace.
    copies = 7 if vectors else 2
    if vectors and not (is_on_gpu(a) and side > LARGEST_SIDE["gesvd"]):
        remedy += ", or ask for the values alone, with compute_uv=False"
    work = f"the SVD of the {side} x {side} triangular factor"
    require_one_task(a, "gesvd", side, copies * side**2 * dtype.itemsize, work, remedy)


def as_count(k: Any, shape: tuple[int, ...]) -> int:
    """Return how many singular values to keep of matrices of this ``shape``."""
    m, n = shape[-2:]
    shorter = m if m < n else n  # An unknown m is taken to be the longer side.
    count = shorter if k is None else as_int(k, "k", minimum=1)
    if count > shorter:
        raise ValueError(f"k must be at most min(m, n) = {shorter}, got {count}")
    return count


@keeps_kind
def svd(
    a: Any,
    full_matrices: bool = False,
    compute_uv: bool = True,
    hermitian: bool = False,
    *,
    k: int | None = None,
    method: str = "direct",
    tol: float | str | None = "auto",
    passes: int | None = None,
    seed: int = 0,
) -> Any:
    """Compute the thin singular value decomposition of a matrix, or a batch, in any chunks.

    Each singular vector on the shorter side (``Vh``'s if square) has its largest entry real and
    positive: the first, among entries that tie up to the vector's error.

    Parameters
    ----------
    a : array_like
        Shape ``(..., m, n)``. Only the direct method takes a batch, or a single tall matrix with
        row chunks of unknown sizes. Only the randomized method takes sparse chunks.
    full_matrices : bool
        Must be false. ``qr(a, "complete")`` gives a full basis.
    compute_uv : bool
        If false, return ``S`` alone. A tall or wide matrix then streams.
    hermitian : bool
        Take a square ``a`` to be Hermitian, and use only its lower triangle. That calls `eigh`,
        which is faster. It goes with the direct method only.
    k : int, optional
        Return only this many leading values and vectors.
    method : {"direct", "randomized", "divide"}
        ``"direct"`` reduces ``a`` by QR to a triangle of side ``min(m, n)``. One task decomposes
        that, whatever ``array.chunk-size`` is, and needs about nine times its bytes.
        ``"randomized"`` finds the leading ``k`` of a matrix of any size by block Krylov iteration;
        one task holds its basis, of up to about ``10k + 250`` vectors of the shorter side.
        ``"divide"`` finds the whole spectrum on tiles, so no task holds the matrix.
    tol : float, "auto" or None
        The randomized method stops once every residual ``|aᴴu - s v|`` is at most ``tol`` times
        the largest value. ``"auto"`` is the square root of the dtype's epsilon, and also gets
        each value right to three digits of its own size, down to the rounding of double precision.
        ``None`` runs all ``passes`` and checks nothing.
    passes : int, optional
        The most passes over ``a`` that it may take: by default 512, or 8 without a ``tol``. One
        more forms ``U``.
    seed : int
        Of its random start.

    Returns
    -------
    U : dask.array.Array
        Shape ``(..., m, k)``, in ``a``'s row chunks.
    S : dask.array.Array
        Shape ``(..., k)``, in descending order.
    Vh : dask.array.Array
        Shape ``(..., k, n)``, in ``a``'s column chunks.

    Raises
    ------
    numpy.linalg.LinAlgError
        When computed, if ``a`` holds NaN or infinity, or if ``passes`` do not reach ``tol``.
        At the call, if the direct method gets a shorter side above 18,900 on a GPU.
    MemoryError
        If the client's workers are too small for the triangle.

    See Also
    --------
    eigh, polar, qr, lstsq

    Notes
    -----
    A vector's rounding error is epsilon times the largest value over the gap to the nearest other,
    so the vectors of repeated values are not unique, nor are their signs.

    In the randomized method, a value's error is at most its residual, and about the residual's
    square over the gap to the values that were not found. A vector's error is the residual over
    that gap. ``tol`` may be as small as 16 epsilons. Single-precision data is multiplied in double
    once a wanted value is below 1/256 of the largest.

    Examples
    --------
    >>> import daskheat as dh
    >>> u, s, vh = dh.linalg.svd([[0.0, 2.0], [-3.0, 0.0], [0.0, 0.0]], k=1)
    >>> s.compute(), vh.compute().round(12) + 0
    (array([3.]), array([[1., 0.]]))
    """
    if full_matrices:
        raise ValueError(
            "full_matrices=True is not supported: svd is thin. Pass full_matrices=False, or use "
            "qr(a, mode='complete') for a full basis"
        )
    require_matrices(a := as_dense_or_sparse(a, "a"))
    iteration = as_iteration(a, method, k, tol, passes, seed)
    require_known_chunks(a, "a", [1] if a.ndim == 2 and method == "direct" else None)
    m, n = a.shape[-2:]
    k = as_count(k, a.shape)
    dtype = working_dtype(a)
    budget = tile_budget(dtype, dense_like(a))
    if hermitian:
        as_choice(method, "method, with hermitian=True,", ("direct",))
        results = _from_eigh(a, k, compute_uv, budget)
    elif iteration and iteration.pays(k, min(m, n)):
        results = leading_triplets(a, k, iteration, compute_uv)
    elif method == "divide" and a.size:
        results = divide_svd(a.astype(dtype), k=k, vectors=compute_uv)
    else:
        x = densified(a, dtype).astype(direct_dtype(a, iteration))
        if 0 not in a.shape:
            require_room_for_svd(x, x.dtype, vectors=compute_uv, remedy=other_methods(iteration))
        if is_small_batch(a.shape, m * n, budget):
            results = _in_one_task(Place.of(a.shape), x, k, compute_uv, budget)
        else:
            results = map_matrices(partial(_svd_matrix, k=k, compute_uv=compute_uv), x)
    results = [in_precision(x, dtype) for x in results]
    s = in_chunks(results[1 if compute_uv else 0], [a], ((k,),), budget)
    if not compute_uv:
        return s
    u, _, vh = results
    if method != "direct":
        down, across = (own_axis(k, sizes, a.chunks, budget) for sizes in a.chunks)
        u = rechunk_exactly(u, (a.chunks[0], down), "tasks")
        vh = rechunk_exactly(vh, (across, a.chunks[1]), "tasks")
    if not math.isnan(m):
        u = in_chunks(u, [a], (a.chunks[-2], u.chunks[-1]), budget)
    return SVDResult(u, s, in_chunks(vh, [a], (vh.chunks[-2], a.chunks[-1]), budget))


@keeps_kind
def svdvals(x: Any, /) -> Array:
    """Return the singular values of a matrix, or a batch: ``svd(x, compute_uv=False)``.

    Examples
    --------
    >>> import daskheat as dh
    >>> dh.linalg.svdvals([[0, 2], [-3, 0], [0, 0]]).compute()
    array([3., 2.])
    """
    found: Array = svd(x, compute_uv=False)
    return found


def _sort_by_size(k: int, values: Chunk, vectors: Chunk | None = None) -> tuple[Chunk, ...]:
    """Turn eigenvalues, each matrix's in a row, and their vectors into ``k`` leading triplets."""
    xp = namespace(values)
    order = xp.argsort(-abs(values), axis=-1)[..., :k]
    values = xp.take_along_axis(values, order, -1)
    if vectors is None:
        return (abs(values[..., 0, :]),)
    v = xp.take_along_axis(vectors, order, -1)
    return xp.where(values < 0, -v, v), abs(values[..., 0, :]), chunks.adjoint(v)


def require_finite(place: Place, matrices: Chunk) -> None:
    """Refuse what LAPACK and cuSOLVER cannot decompose."""
    place.require_finite("SVD", namespace(matrices).isfinite(matrices).all(axis=(-2, -1)))


def singular_values(k: int, matrices: Chunk) -> tuple[Chunk]:
    """Return the ``k`` largest singular values of each matrix."""
    xp = namespace(matrices)
    if not matrices.size:
        return (xp.zeros((*matrices.shape[:-2], k), matrices.real.dtype),)
    with blas_threads_to_decompose(matrices):
        return (backend(matrices).svd(matrices, compute_uv=False)[..., :k].copy(),)


def _decompose(k: int, matrices: Chunk) -> tuple[Chunk, Chunk, Chunk]:
    """Return ``k`` leading triplets, with the sign rule applied to the shorter side's vectors."""
    xp, (*batch, m, n) = namespace(matrices), matrices.shape
    if not matrices.size:
        u, vh = (xp.zeros((*batch, *shape), matrices.dtype) for shape in ((m, k), (k, n)))
        return u, singular_values(k, matrices)[0], vh
    if m < n:
        v, s, uh = _decompose(k, chunks.adjoint(matrices))
        return chunks.adjoint(uh), s, chunks.adjoint(v)
    # The gap to one more value tells how accurate the last vector is.
    with blas_threads_to_decompose(matrices):
        u, s, vh = backend(matrices).svd(matrices, True, k + 1)
    u, vh = signed_pairs(u[..., :k], vh[..., :k, :], tie_margins(s)[..., :k])
    return u, s[..., :k].copy(), vh
