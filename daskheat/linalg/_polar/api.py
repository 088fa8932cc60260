"""The polar decomposition: reduce by QR, then decompose the triangle."""

from typing import Any, NamedTuple

from daskheat.backends import backend, chunks
from daskheat.backends.chunks import Chunk, namespace, require_dense_chunk
from daskheat.backends.threads import one_blas_thread
from daskheat.core.adapter import Array
from daskheat.core.arguments import require_known_chunks
from daskheat.core.kinds import keeps_kind
from daskheat.core.rechunk import empty_array
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Chunks
from daskheat.linalg._matmul import gram, hermitian, matmul
from daskheat.linalg._matrix.batches import in_chunks, is_small_batch, map_matrices, map_stacks
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.operands import adjoint, as_matrices, tile_budget, working_dtype
from daskheat.linalg._matrix.plan import r_chunks, within_limit
from daskheat.linalg._polar.qdwh import polar_of_triangle
from daskheat.linalg._polar.tiles import in_tiles, largest_leaf, normalized, not_finite, scaled_back
from daskheat.linalg._qr.api import qr


class PolarResult(NamedTuple):
    """What `polar` returns."""

    U: Any
    H: Any


def _require_finite(place: Place, matrices: Chunk) -> None:
    require_dense_chunk(matrices)
    finite = namespace(matrices).isfinite(matrices).all(axis=(-2, -1))
    if not bool(finite.all()):
        raise not_finite(place.name(~finite))


@one_blas_thread()
def _polar_by_svd(matrices: Chunk) -> tuple[Chunk, Chunk]:
    if not matrices.size:
        return matrices.copy(), chunks.adjoint(matrices) @ matrices
    u, s, vh = backend(matrices).svd(matrices, compute_uv=True)
    # Adding half of H to its adjoint makes the result exactly Hermitian.
    half = (chunks.adjoint(vh) * (s / 2)[..., None, :]) @ vh
    return u @ vh, half + chunks.adjoint(half)


def _in_one_task(place: Place, a: Array, budget: Budget) -> list[Array]:
    m, n = a.shape[-2:]
    results = [((m, n), a.dtype), ((n, n), a.dtype)]
    return map_stacks("polar", _polar_by_svd, [], [a], results, budget, place, _require_finite)


def _polar_matrix(place: Place, a: Array) -> list[Array]:
    (m, n), budget = a.shape, tile_budget(a.dtype, a)
    # The task returns both U and H, so each may have only half as many entries as a leaf.
    largest = largest_leaf(budget) ** 2 // 2
    if m == n and n * n <= largest:
        return _in_one_task(place, a, budget)
    q, r = qr(adjoint(a) if m < n else a)
    if r.size <= largest:
        w, h = _in_one_task(place, r, budget)
    else:
        r, exponent = normalized(place, in_tiles(r, budget))
        w, h = polar_of_triangle(r)
        h = scaled_back(h, exponent)
    u = matmul(q, w)
    return [adjoint(u), hermitian(matmul(u, a))] if m < n else [u, h]


def _h_chunks(matrix: Chunks, budget: Budget) -> Chunks:
    rows, columns = matrix
    if len(rows) > 1 and len(columns) > 1:
        return within_limit((columns, columns), budget)
    return r_chunks(sum(columns), matrix, budget)


@keeps_kind
def polar(a: Any) -> PolarResult:
    """Factor a matrix, or a batch, in any chunks, as ``U H``: a rotation after a stretch.

    U is the matrix with orthonormal columns, or rows if ``a`` is wide, that is nearest to ``a``.
    H is the positive semidefinite square root of ``aᴴa``. If ``a`` is rank-deficient, U is one of
    many and depends on the chunks.

    A QR factorization reduces ``a`` to a triangle of side ``min(m, n)``. If that fits a task, its
    SVD gives the factors. Otherwise the dynamically weighted Halley iteration does, on tiles,
    and stops when it has converged.

    Parameters
    ----------
    a : array_like
        Shape ``(..., m, n)``.

    Returns
    -------
    U : dask.array.Array
        Shape ``(..., m, n)``, in ``a``'s chunks.
    H : dask.array.Array
        Shape ``(..., n, n)``, exactly Hermitian, in ``a``'s column chunks. So are its rows, if
        ``a`` is chunked on both axes.

    Raises
    ------
    numpy.linalg.LinAlgError
        When computed, if ``a`` holds NaN or infinity.

    See Also
    --------
    svd, qr

    Examples
    --------
    >>> import daskheat as dh
    >>> u, h = dh.linalg.polar([[0.0, -3.0], [2.0, 0.0]])
    >>> u.compute().round(12) + 0
    array([[ 0., -1.],
           [ 1.,  0.]])
    >>> h.compute().round(12) + 0
    array([[2., 0.],
           [0., 3.]])
    """
    a = as_matrices(a)
    require_known_chunks(a, "a")
    a = a.astype(working_dtype(a))
    (m, n), budget = a.shape[-2:], tile_budget(a.dtype, a)
    if is_small_batch(a.shape, max(m, n) * n, budget):
        u, h = _in_one_task(Place.of(a.shape), a, budget)
    elif a.size:
        u, h = map_matrices(_polar_matrix, a)
    else:
        u, h = empty_array(a, a.chunks), map_matrices(lambda _, x: [gram(x)], a)[0]
    return PolarResult(
        in_chunks(u, [a], within_limit(a.chunks[-2:], budget), budget),
        in_chunks(h, [a], _h_chunks(a.chunks[-2:], budget), budget),
    )
