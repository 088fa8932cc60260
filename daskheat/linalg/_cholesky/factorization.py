"""The Cholesky factorization that users keep."""

from dataclasses import dataclass, replace
from typing import Any

from daskheat.core.adapter import Array, Kind
from daskheat.core.kinds import keeps_kind, note_kind
from daskheat.display.cards import cholesky_card
from daskheat.linalg._cholesky.graph import tiled_slogdet
from daskheat.linalg._matrix.factorizations import SlogdetResult, as_right_side, empty_slogdet
from daskheat.linalg._triangular.api import solve_triangular


def _conjugate(x: Array, factor: Array) -> Array:
    return x.conj() if factor.dtype.kind == "c" else x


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
        # Conjugating both sides of the system spares a conjugate copy of L.
        x = solve_triangular(factor, _conjugate(half, factor), lower=True, trans="T")
        return _conjugate(x, factor)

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
