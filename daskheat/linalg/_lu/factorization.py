"""The LU factorization that users keep."""

from dataclasses import dataclass, replace
from typing import Any

from daskheat.core.adapter import Array, Kind
from daskheat.core.kinds import keeps_kind, note_kind
from daskheat.core.rechunk import empty_array
from daskheat.display.cards import lu_card
from daskheat.indexing.cuts import Sizes
from daskheat.linalg._lu.graph.determinants import as_arrays
from daskheat.linalg._lu.graph.kept import KeptLU
from daskheat.linalg._lu.kernels.systems import in_double
from daskheat.linalg._matrix.batches import in_chunks
from daskheat.linalg._matrix.budgets import tile_budget
from daskheat.linalg._matrix.factorizations import SlogdetResult, as_right_side, empty_slogdet
from daskheat.linalg._matrix.operands import working_dtype


@dataclass(frozen=True, eq=False, repr=False)
class LUFactorization:
    """The LU factors of a square matrix, as `lu_factor` returns them.

    Attributes
    ----------
    shape : tuple of int
        ``(n, n)``, the shape of the matrix.
    """

    _a: Array
    shape: tuple[int, int]
    #: An empty matrix has none.
    _factors: KeptLU | None
    _kind: Kind | None

    @property
    def _widths(self) -> Sizes:
        return self._factors.first.plan.widths if self._factors else ()

    def __repr__(self) -> str:
        dtype, panels = working_dtype(self._a), len(self._widths)
        return f"LUFactorization(shape={self.shape}, dtype={dtype}, panels={panels})"

    def _repr_html_(self) -> str:
        dtype = working_dtype(self._a)
        return lu_card(self._widths, str(dtype), str(in_double(dtype)))

    @keeps_kind
    def solve(self, b: Any) -> Array:
        """Return x with ``a @ x = b``, in ``b``'s chunks. ``b`` is a vector or matrix of n rows.

        It takes 2n² flops a column, and 4n² to check it. The dtype, the accuracy and the errors
        are those of `solve`.
        """
        note_kind(self._kind)
        b = as_right_side(self._a, b)
        if b.ndim == 1:
            return self.solve(b[:, None])[:, 0]
        dtype = working_dtype(self._a, b)
        if not (self._factors and b.size):
            return empty_array(b.astype(dtype), b.chunks)
        budget = tile_budget(dtype, self._a, b)
        return in_chunks(self._factors.solve(b, dtype, budget), [b], b.chunks, budget)

    @keeps_kind
    def slogdet(self) -> SlogdetResult:
        """Return the determinant's sign and the logarithm of its size, as `slogdet` does."""
        note_kind(self._kind)
        if not self._factors:
            return empty_slogdet(self._a)
        first, dtype = self._factors.first, working_dtype(self._a)
        return SlogdetResult(*as_arrays(self._factors.product, first, dtype, logarithm=True))

    def persist(self, **kwargs: Any) -> "LUFactorization":
        """Compute the factors, and return a factorization that keeps them and the matrix.

        Its methods never factor, nor compute the matrix again. Keywords go to `dask.persist`.
        """
        if not self._factors:
            return self
        factors = self._factors.persist(**kwargs)
        return replace(self, _a=factors.first.a, _factors=factors)
