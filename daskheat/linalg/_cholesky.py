"""The Cholesky factorization, left-looking on square tiles.

For each column j of tiles, ``L_jj`` is the Cholesky factor of ``A_jj - Σ L_jk L_jkᴴ``, and below it
``L_ij = (A_ij - Σ L_ik L_jkᴴ) L_jj⁻ᴴ``, with the sums over k < j. Buttari, Langou, Kurzak and
Dongarra, "A class of parallel tiled linear algebra algorithms for multicore architectures",
Parallel Computing 35 (2009).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, adjoint, namespace, require_dense_chunk
from daskheat.backends.threads import one_blas_thread
from daskheat.core.adapter import Array, Kind, List, TaskRef, block_of, meta_like
from daskheat.core.graph import Graph
from daskheat.core.kinds import keeps_kind, kind_met, note_kind
from daskheat.core.rechunk import empty_array, rechunk_exactly
from daskheat.display.cards import cholesky_card
from daskheat.indexing.cuts import Chunks, spans
from daskheat.linalg._matmul import gram
from daskheat.linalg._matrix.batches import in_chunks, is_small_batch, map_matrices, map_stacks
from daskheat.linalg._matrix.factorizations import (
    SlogdetResult,
    as_one_square,
    as_right_side,
    empty_slogdet,
)
from daskheat.linalg._matrix.identity import identity_like
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.kernels.tiles import build_tile, column_major_copy
from daskheat.linalg._matrix.operands import (
    as_square,
    tile_budget,
    without_thin_chunks,
    working_dtype,
)
from daskheat.linalg._matrix.plan import within_limit
from daskheat.linalg._matrix.schedule import square_tiles, update_runs
from daskheat.linalg._matrix.strips import Strip, emit_matrix
from daskheat.linalg._triangular import solve_triangular

# From this side on, a loop over LAPACK beats NumPy's, which copies more and holds the GIL.
_LOOP_SIDE = 128


@dataclass(frozen=True, eq=False, repr=False)
class CholeskyFactorization:
    """The Cholesky factor of a positive definite matrix, as `cholesky_factor` returns it.

    Attributes
    ----------
    shape : tuple of int
        ``(n, n)``, the shape of the matrix.
    """

    #: L, in square tiles.
    _factor: Array
    shape: tuple[int, int]
    _kind: Kind | None
    #: The chunks that the user gave the matrix in.
    _chunks: Chunks

    def __repr__(self) -> str:
        dtype, grid = self._factor.dtype, " x ".join(map(str, self._factor.numblocks))
        return f"CholeskyFactorization(shape={self.shape}, dtype={dtype}, tiles={grid})"

    def _repr_html_(self) -> str:
        return cholesky_card(self._factor.chunks, str(self._factor.dtype))

    @property
    @keeps_kind
    def L(self) -> Array:
        """The lower triangular factor, as `cholesky` returns it."""
        note_kind(self._kind)
        return rechunk_exactly(self._factor, self._chunks, "tasks")

    @keeps_kind
    def inv(self) -> Array:
        """Return the inverse, exactly Hermitian and in the matrix's chunks, in 2n³ flops."""
        note_kind(self._kind)
        half = solve_triangular(self._factor, identity_like(self._factor), lower=True)
        return rechunk_exactly(gram(half), self._chunks, "tasks")

    @keeps_kind
    def solve(self, b: Any) -> Array:
        """Return x with ``a @ x = b``, in ``b``'s chunks. ``b`` is a vector or matrix of n rows.

        It takes 2n² flops a column. A ``b`` of a wider dtype gives an x of that dtype, with the
        accuracy of the factor's.
        """
        note_kind(self._kind)
        factor = self._factor
        half = solve_triangular(factor, as_right_side(factor, b), lower=True)
        if factor.dtype.kind != "c":
            return solve_triangular(factor, half, lower=True, trans="T")
        # Conjugating both sides of the system avoids a conjugate copy of L.
        return solve_triangular(factor, half.conj(), lower=True, trans="T").conj()

    @keeps_kind
    def slogdet(self) -> SlogdetResult:
        """Return the determinant's sign, which is 1, and its logarithm, as `slogdet` does."""
        note_kind(self._kind)
        factor = self._factor
        return SlogdetResult(*tiled_slogdet(factor)) if factor.size else empty_slogdet(factor)

    def persist(self, **kwargs: Any) -> "CholeskyFactorization":
        """Compute the factor, and return a factorization that keeps it.

        It takes a little over half the memory of the matrix. Keywords go to `dask.persist`.

        On a cluster this returns at once, so a matrix that is not positive definite raises only
        when the next result is computed.
        """
        return replace(self, _factor=self._factor.persist(**kwargs))


@keeps_kind
def cholesky(a: Any, *, upper: bool = False) -> Array:
    """Factor a Hermitian positive definite matrix, or a batch, in any chunks, as ``L Lᴴ``.

    It takes n³/3 flops. Only the lower triangle and the real part of the diagonal are used;
    that ``a`` is Hermitian is not checked. As in NumPy, a NaN there spreads and is no error.

    Parameters
    ----------
    a : array_like
        Shape ``(..., n, n)``.
    upper : bool
        Use the upper triangle instead, and return ``U = Lᴴ``.

    Returns
    -------
    dask.array.Array
        The factor, with exact zeros in the other triangle, in ``a``'s row and column chunks.

    Raises
    ------
    numpy.linalg.LinAlgError
        If ``a`` is not square or, when computed, not positive definite.

    See Also
    --------
    cholesky_factor : Keep the factor, to solve systems with ``a``.
    solve_triangular : Solve with the factor.

    Notes
    -----
    The error comes from the tile that meets the fault, so a part of the factor that does not depend
    on that tile still computes.

    Examples
    --------
    >>> import daskheat as dh
    >>> dh.linalg.cholesky([[4.0, 2.0], [2.0, 10.0]]).compute()
    array([[2., 0.],
           [1., 3.]])
    """
    a = as_square(a)
    dtype = working_dtype(a)
    if not a.size:
        return empty_array(a.astype(dtype), a.chunks)
    if upper:
        return cholesky(a.swapaxes(-1, -2)).swapaxes(-1, -2)
    n = a.shape[-1]
    budget = tile_budget(dtype, a)
    if is_small_batch(a.shape, n * n, budget):
        results, place = [((n, n), dtype)], Place.of(a.shape)
        (factor,) = map_stacks("cholesky", cholesky_stack, [dtype], [a], results, budget, place)
        return in_chunks(factor, [a], a.chunks[-2:], budget)
    (factor,) = map_matrices(tiled_cholesky, a)
    return in_chunks(factor, [a], factor.chunks[-2:], budget)


@keeps_kind
def cholesky_factor(a: Any) -> CholeskyFactorization:
    """Factor a matrix as `cholesky` does, for any number of later right-hand sides.

    Parameters
    ----------
    a : array_like
        Shape ``(n, n)``, in any chunks. Hermitian and positive definite; only its lower
        triangle is used.

    Returns
    -------
    CholeskyFactorization
        With ``L``, ``solve(b)``, ``inv()``, ``slogdet()`` and ``persist()``. Persist it to factor
        once for many computations.

    Raises
    ------
    numpy.linalg.LinAlgError
        If ``a`` is not one square matrix or, when computed, not positive definite.

    See Also
    --------
    lu_factor : For any square matrix.

    Examples
    --------
    >>> import daskheat as dh
    >>> factors = dh.linalg.cholesky_factor([[4.0, 2.0], [2.0, 10.0]]).persist()
    >>> factors.solve([8.0, 22.0]).compute()
    array([1., 2.])
    """
    a = as_one_square(a)
    (factor,) = tiled_cholesky(Place.of(a.shape), a, kept=True) if a.size else [cholesky(a)]
    return CholeskyFactorization(factor, a.shape, kind_met(), a.chunks)


def tiled_cholesky(place: Place, a: Array, *, kept: bool = False) -> list[Array]:
    """Return L of one matrix, in its chunks.

    If it is to be ``kept``, it stays in its tiles, and those above the diagonal take no memory.
    """
    dtype = working_dtype(a)
    budget = tile_budget(dtype, a)
    chunks = within_limit(a.chunks, budget)
    a = without_thin_chunks(a)
    sizes = square_tiles(a.chunks[0], budget)
    tiles = spans(sizes)
    graph = Graph([a], "cholesky", None if kept else chunks, sizes, budget, place, owned=a.shape)
    strips = Strip.of(graph, "cholesky", [a], sizes, dtype)
    factor: list[list[TaskRef]] = [[] for _ in tiles]  # The finished tiles of each row of L.
    for j, strip in enumerate(strips):
        for i in range(j, len(tiles)):
            # All later work waits for the diagonal tile and the one below it. So their last tasks
            # do only what must wait for the newest result.
            reads = [(sizes[i] + sizes[j]) * depth for depth in sizes[:j]]
            runs = update_runs(reads, sizes[i] * sizes[j], max(sizes), budget, lookahead=i == j)
            runs += [range(j, j)] * (i == j + 1 > 1)
            for run in runs:
                is_last = run is runs[-1]
                tile = List(*strip.read([tiles[i]]))
                row_i = List(*(factor[i][k] for k in run))
                label = "cholesky-factor" if i == j else "cholesky-panel"
                key = label if is_last else "cholesky-update", (i, j, run.start), (i, j)
                if i == j:
                    result = graph.add_tile(*key, diagonal_tile, place, tile, row_i, is_last)
                else:
                    row_j = List(*(factor[j][k] for k in run))
                    l_jj = factor[j][j] if is_last else None
                    result = graph.add_tile(*key, lower_tile, tile, row_i, row_j, l_jj)
                strip.write([tiles[i]], result)
            factor[i].append(result)
        strip.write([range(tiles[j].start)], None)
    meta = meta_like(a, dtype)
    if not kept:
        return [emit_matrix(graph, "cholesky", strips, chunks, meta)]
    for i, j in np.ndindex(len(sizes), len(sizes)):
        if j <= i:
            graph.alias("cholesky-kept", (i, j), factor[i][j])
        else:
            graph.add("cholesky-kept", (i, j), repeated_zero, meta, (sizes[i], sizes[j]))
    return [graph.array("cholesky-kept", (sizes, sizes), meta)]


def tiled_slogdet(factor: Array) -> list[Array]:
    """Return the sign and the logarithm of the determinant of ``L Lᴴ``, for L in square tiles."""
    graph = Graph([factor], "cholesky-slogdet")
    tiles = (block_of(factor, k, k) for k in range(factor.numblocks[0]))
    logs = [graph.add("cholesky-logs", (k,), log_det, tile) for k, tile in enumerate(tiles)]
    both = graph.add("cholesky-slogdet", (0,), slogdet_of, factor.dtype, *logs)
    real = np.finfo(factor.dtype).dtype
    parts = {"slogdet-sign": ((), factor.dtype), "slogdet-log": ((), real)}
    return graph.parts(both, parts, factor)


def _not_positive_definite(name: str) -> np.linalg.LinAlgError:
    return np.linalg.LinAlgError(
        f"{name} is not positive definite; add a multiple of the identity to it, or use solve, "
        "or lstsq if it is singular"
    )


def _factor(tile: Chunk) -> Chunk | None:
    """Return L, perhaps overwriting the column-major ``tile``; ``None`` if there is none."""
    xp, ops = namespace(tile), backend(tile)
    # A GPU leaves the tile as it was, and need look for NaN only after a failure.
    if ops.QUEUES_WORK and (factor := ops.cholesky(tile)) is not None:
        return factor
    # Some LAPACKs take a NaN for a pivot that is not positive.
    is_nan = xp.isnan(tile)
    if bool(is_nan.any()) and bool((rows := xp.tril(is_nan).any(axis=1)).any()):
        return _factor_up_to_nan(tile, int(rows.argmax()))
    return None if ops.QUEUES_WORK else ops.cholesky(tile)


def _factor_up_to_nan(tile: Chunk, clean: int) -> Chunk | None:
    """Return L for a tile whose first NaN is in row ``clean``. Earlier columns stay clean."""
    xp = namespace(tile)
    factor = xp.asfortranarray(xp.tril(xp.full(tile.shape, np.nan, tile.dtype)))
    if clean:
        if (top := _factor(column_major_copy(tile[:clean, :clean]))) is None:
            return None
        factor[:clean, :clean] = top
        factor[clean:, :clean] = backend(tile).solve_right(
            column_major_copy(tile[clean:, :clean]), top
        )
    return factor


@one_blas_thread()
@np.errstate(all="ignore")
def diagonal_tile(
    place: Place, source: Sequence[Any], row: Sequence[Chunk], is_last: bool
) -> Chunk:
    """Subtract ``L Lᴴ`` from a tile for each L in ``row``. The tile's last task also factors it.

    ``source`` holds the arguments of `build_tile`.
    """
    tile = build_tile(*source)
    for left in row:
        backend(tile).subtract_gram(tile, left)
    if is_last and (tile := _factor(tile)) is None:
        raise _not_positive_definite(place.name())
    return tile


@one_blas_thread()
@np.errstate(all="ignore")
def lower_tile(
    source: Sequence[Any], row_i: Sequence[Chunk], row_j: Sequence[Chunk], l_jj: Chunk | None
) -> Chunk:
    """Subtract each ``L_ik L_jkᴴ`` from a tile. The tile's last task also solves with ``l_jj``."""
    tile = build_tile(*source)
    for left, right in zip(row_i, row_j, strict=True):
        backend(tile).subtract_product(tile, left, adjoint(right))
    return tile if l_jj is None else backend(tile).solve_right(tile, l_jj)


def repeated_zero(like: Chunk, shape: tuple[int, int]) -> Chunk:
    """Return a read-only tile of zeros that takes the memory of one element."""
    xp = namespace(like)
    return xp.broadcast_to(xp.zeros((), like.dtype), shape)


def log_det(tile: Chunk) -> Chunk:
    """Return what a diagonal tile of L adds to the logarithm of the determinant."""
    return 2 * namespace(tile).log(tile.diagonal().real.astype(float)).sum(keepdims=True)


def slogdet_of(dtype: np.dtype, *logs: Chunk) -> tuple[Chunk, Chunk]:
    """Return the sign of the determinant, which is 1 or NaN, and the sum of each `log_det`."""
    xp = namespace(logs[0])
    log = xp.concatenate(logs).sum()
    return xp.where(xp.isnan(log), log, 1).astype(dtype), log.astype(np.finfo(dtype).dtype)


def _factor_by_halves(stack: Chunk, factors: Chunk) -> int | None:
    """Fill ``factors``, or bisect for the first matrix that has none, and return its number."""
    if len(stack) == 1:
        if (found := _factor(column_major_copy(stack[0]))) is None:
            return 0
        factors[0] = found
        return None
    ops = backend(stack)
    together = stack.shape[-1] < _LOOP_SIDE or not ops.LOOPS_OVER_STACKS
    if together and (found := ops.cholesky_stack(stack)) is not None:
        factors[...] = found
        return None
    half = len(stack) // 2
    for start, part in ((0, slice(half)), (half, slice(half, None))):
        if (failed := _factor_by_halves(stack[part], factors[part])) is not None:
            return start + failed
    return None


@one_blas_thread()
@np.errstate(all="ignore")
def cholesky_stack(place: Place, dtype: np.dtype, stack: Chunk) -> tuple[Chunk]:
    """Return L for each matrix of a stack."""
    require_dense_chunk(stack)
    flat = stack.astype(dtype, copy=False).reshape(-1, *stack.shape[-2:])
    factors = namespace(stack).empty(flat.shape, dtype)
    if len(flat) and (failed := _factor_by_halves(flat, factors)) is not None:
        is_bad = np.arange(len(flat)).reshape(stack.shape[:-2]) == failed
        raise _not_positive_definite(place.name(is_bad))
    return (factors.reshape(stack.shape),)
