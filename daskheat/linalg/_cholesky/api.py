"""The Cholesky factorization."""

from dataclasses import dataclass, replace
from typing import Any

from daskheat.core.adapter import Array, Kind
from daskheat.core.kinds import keeps_kind, kind_met, note_kind
from daskheat.core.rechunk import empty_array
from daskheat.display.cards import cholesky_card
from daskheat.linalg._cholesky.graph import tiled_cholesky, tiled_slogdet
from daskheat.linalg._cholesky.kernels import cholesky_stack
from daskheat.linalg._matrix.batches import in_chunks, is_small_batch, map_matrices, map_stacks
from daskheat.linalg._matrix.budgets import tile_budget
from daskheat.linalg._matrix.factorizations import (
    SlogdetResult,
    as_one_square,
    as_right_side,
    empty_slogdet,
)
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.operands import as_square, working_dtype
from daskheat.linalg._triangular.api import solve_triangular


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

    def __repr__(self) -> str:
        dtype, grid = self._factor.dtype, " x ".join(map(str, self._factor.numblocks))
        return f"CholeskyFactorization(shape={self.shape}, dtype={dtype}, tiles={grid})"

    def _repr_html_(self) -> str:
        return cholesky_card(self._factor.chunks, str(self._factor.dtype))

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
        With ``solve(b)``, ``slogdet()`` and ``persist()``. Persist it to factor once for many
        computations.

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
    return CholeskyFactorization(factor, a.shape, kind_met())
