"""Recognizing users' sparse chunks, and `Csr`, which is what kernels get of any of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from daskheat.backends.chunks import Chunk, namespace, on_host, require_dense_chunk, scipy_module

_FORMATS = "csr", "csc", "coo", "gcxs"


def is_sparse(value: Any) -> bool:
    """Tell whether ``value`` is a sparse array of SciPy, CuPy or the ``sparse`` package."""
    return hasattr(type(value), "nnz") and hasattr(value, "format")


def require_sparse_matrix(chunk: Any, name: str = "the array") -> None:
    """Raise a `TypeError` that names the remedy, unless `Csr.of` takes this sparse ``chunk``."""
    kind = f"{type(chunk).__module__.partition('._')[0]}.{type(chunk).__qualname__}"
    if chunk.ndim != 2:
        raise TypeError(
            f"{name} is a {chunk.ndim}-dimensional {kind}, but only a matrix may be sparse; "
            "reshape it, or make it dense"
        )
    if chunk.format not in _FORMATS:
        raise TypeError(
            f"{name} has the sparse format {kind}, but CSR, CSC, COO or GCXS is needed; convert "
            "it with asformat('coo'), in a Dask array with map_blocks"
        )
    if (fill := getattr(chunk, "fill_value", 0)) != 0:
        raise TypeError(
            f"{name} is a {kind} with the fill value {fill}, but that must be 0; subtract a "
            "finite one, replace NaN with numpy.nan_to_num, or make the chunks dense"
        )


def sparse_library(like: Chunk) -> Any:
    """Return ``scipy.sparse``, or CuPy's counterpart if the dense chunk ``like`` is on a GPU."""
    return scipy_module(like, "sparse")


class Csr(NamedTuple):
    """A matrix in compressed sparse rows. Each row's columns ascend, and none stands twice.

    Unlike the libraries' classes it never sorts its arrays in place, and a cut of rows is a view.
    As a plain tuple of arrays, it also spills and travels as dense tiles do.
    """

    data: Chunk
    indices: Chunk
    indptr: Chunk
    width: int

    @classmethod
    def of(cls, chunk: Any, dtype: Any = None, transpose: bool = False) -> "Csr":
        """Return any sparse matrix in this form, sharing its arrays where it is so already."""
        if isinstance(chunk, Csr):
            return cls.of(chunk.matrix(), dtype, True) if transpose else chunk.astype(dtype)
        if not is_sparse(chunk):
            # An array's meta can be wrong.
            require_dense_chunk(chunk)
            chunk = sparse_library(chunk).coo_matrix(chunk)
        require_sparse_matrix(chunk)
        if dtype is not None and not np.can_cast(chunk.dtype, dtype, "same_kind"):
            raise TypeError(
                f"a sparse chunk has dtype {chunk.dtype}, which its array's dtype does not admit; "
                "give the array the true dtype"
            )
        if hasattr(chunk, "fill_value"):
            coo = chunk.asformat("coo")
            data = coo.data.astype(np.float32) if coo.dtype == np.float16 else coo.data
            chunk = sparse_library(data).coo_array((data, tuple(coo.coords)), coo.shape)
        given = (chunk.T if transpose else chunk).tocsr()
        # The check leaves a flag on the object, which may be the user's, so it gets a new one.
        matrix = cls(given.data, given.indices, given.indptr, given.shape[1]).matrix()
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        return cls(matrix.data, matrix.indices, matrix.indptr, matrix.shape[1]).astype(dtype)

    @classmethod
    def zeros(cls, like: Chunk, shape: tuple[int, int]) -> "Csr":
        """Return a matrix without entries, of the type and dtype of the dense chunk ``like``."""
        xp = namespace(like)
        indices, indptr = xp.zeros(0, np.int32), xp.zeros(shape[0] + 1, np.int32)
        return cls(xp.zeros(0, like.dtype), indices, indptr, shape[1])

    @classmethod
    def joined(cls, grid: Sequence[Sequence["Csr"]]) -> "Csr":
        """Return the matrix that has these rows of blocks."""
        if len(grid) == len(grid[0]) == 1:
            return grid[0][0]
        library = sparse_library(grid[0][0].data)
        rows = [[piece.matrix() for piece in row] for row in grid]
        bands = [library.hstack(row, format="csr") if row[1:] else row[0] for row in rows]
        return cls.of(library.vstack(bands, format="csr") if bands[1:] else bands[0])

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return len(self.indptr) - 1, self.width

    def matrix(self) -> Any:
        """Return the library's CSR matrix over the same arrays."""
        library = sparse_library(self.data)
        # CuPy 14.0 has no arrays yet, and SciPy's matrices would copy 64-bit indices.
        kind = library.csr_array if on_host(self.data) else library.csr_matrix
        return kind((self.data, self.indices, self.indptr), shape=self.shape)

    def astype(self, dtype: Any) -> "Csr":
        """Return the matrix in ``dtype``, if one is given. The indices are shared."""
        return self if dtype is None else self._replace(data=self.data.astype(dtype, copy=False))

    def copy(self) -> "Csr":
        """Return the matrix in memory of its own."""
        return Csr(self.data.copy(), self.indices.copy(), self.indptr.copy(), self.width)

    def part(self, rows: slice, columns: slice = slice(None)) -> "Csr":
        """Return a rectangle. It is a view if it has whole rows."""
        found, (top, bottom, _) = self, rows.indices(self.shape[0])
        if bottom - top < self.shape[0]:
            indptr = self.indptr[top : bottom + 1]
            kept = slice(int(indptr[0]), int(indptr[-1]))
            found = Csr(self.data[kept], self.indices[kept], indptr - kept.start, self.width)
        left, right, _ = columns.indices(self.width)
        if right - left < self.width:
            cut = found.matrix()[:, left:right]
            found = Csr(cut.data, cut.indices, cut.indptr, right - left)
        return found

    def row_numbers(self) -> Chunk:
        """Return the row of each entry."""
        return self.matrix().tocoo(copy=False).row

    def where(self, is_kept: Chunk) -> "Csr":
        """Return the matrix of some of the entries."""
        xp = namespace(self.data)
        before = xp.zeros(len(is_kept) + 1, self.indptr.dtype)
        before[1:] = is_kept.cumsum(dtype=before.dtype)
        return Csr(self.data[is_kept], self.indices[is_kept], before[self.indptr], self.width)

    def dense(self) -> Chunk:
        """Return the matrix as a dense chunk."""
        return self.matrix().toarray()
