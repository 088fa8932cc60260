"""The sizes of a matrix's rows and columns, and exact scaling by powers of two."""

from typing import Any, NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace

# Below the exponent of every number, whatever its row's scale.
_NO_EXPONENT = -(2**24)
# Rows whose sizes lie within this factor compete fairly for the pivots.
_WELL_SCALED_RATIO = 256


def in_double(dtype: np.dtype) -> np.dtype:
    """Return the dtype in which a matrix is balanced and factored again."""
    return np.result_type(dtype, np.float64)


def entry_sizes(x: Chunk, out: Chunk | None = None) -> Chunk:
    """Return the size of each entry's larger part, real or imaginary; a modulus could overflow."""
    xp = namespace(x)
    sizes = xp.abs(x.real, out=out)
    return xp.maximum(sizes, abs(x.imag), out=out) if x.dtype.kind == "c" else sizes


def exponents_of(sizes: Chunk) -> Chunk:
    """Return the powers of two that divide ``sizes`` into [1/2, 1); 0 where there is none."""
    xp = namespace(sizes)
    return xp.where(xp.isfinite(sizes), xp.frexp(sizes)[1], 0)


def shift(x: Chunk, exponents: Chunk) -> Chunk:
    """Multiply ``x`` in place by ``2**exponents``, which need not be representable."""
    for part in (x.real, x.imag) if x.dtype.kind == "c" else (x,):
        namespace(x).ldexp(part, exponents, out=part)
    return x


class Magnitudes(NamedTuple):
    """The largest of the `entry_sizes` in each row and each column of a matrix, or of a stack."""

    rows: Chunk
    columns: Chunk

    @classmethod
    def of(cls, x: Chunk, scratch: Chunk | None = None) -> "Magnitudes":
        """Measure ``x``."""
        sizes = entry_sizes(x, scratch)
        found = sizes.max(axis=-1), sizes.max(axis=-2)
        if sizes.dtype == np.float32 and backend(x).FLUSHES_SUBNORMALS:
            # A row that looks zero may hold subnormal numbers, which the second attempt can read.
            return cls(*(namespace(x).maximum(z, float(np.finfo(z.dtype).tiny)) for z in found))
        return cls(*found)

    def beside(self, right: "Magnitudes") -> "Magnitudes":
        """Return the magnitudes of these columns followed by others."""
        xp = namespace(self.rows)
        columns = xp.concatenate([self.columns, right.columns])
        return Magnitudes(xp.maximum(self.rows, right.rows), columns)

    @property
    def finite(self) -> Chunk:
        """Whether the matrix is free of NaN and infinity."""
        return namespace(self.rows).isfinite(self.rows).all(axis=-1)

    @property
    def scalable(self) -> Chunk:
        """Whether scaling could help: the matrix is finite, and no row or column is zero."""
        return self.finite & ((self.rows > 0) & (self.columns > 0)).all(axis=-1)

    @property
    def well_scaled(self) -> Chunk:
        """Whether the rows are all of about one size, and so are the columns."""
        rows, columns = (x.max(axis=-1) / _WELL_SCALED_RATIO <= x.min(axis=-1) for x in self)
        return rows & columns


class Scaling(NamedTuple):
    """R and C, as the exponents of two that are taken off each row and column, and P."""

    rows: Chunk
    columns: Chunk
    #: The columns' order after scaling, on the host. A stack's matrices share it.
    order: Any = None

    @classmethod
    def identity(cls, magnitudes: Magnitudes) -> "Scaling":
        """Return the scaling that changes nothing but the right-hand side."""
        zeros = namespace(magnitudes.rows).zeros(len(magnitudes.rows), np.int32)
        return cls(zeros, zeros, np.arange(len(zeros)))

    def apply(self, x: Chunk, columns: slice = slice(None)) -> Chunk:
        """Scale ``x``, which is those columns of the matrix, in place."""
        return shift(x, -self.rows[..., None] - self.columns[..., None, columns])

    def of_right_side(self, b: Chunk) -> "Scaling":
        """Return the scaling that goes with this one for ``b``.

        It makes each column large, so that small parts of the solution do not underflow, and
        leaves half of the dtype's range for the solution to grow into.
        """
        xp, sizes = namespace(b), entry_sizes(b)
        scaled = exponents_of(sizes) - self.rows[..., None]
        top = xp.where(sizes != 0, scaled, _NO_EXPONENT).max(axis=-2)
        wanted = int(np.finfo(b.dtype).maxexp) // 2
        return Scaling(self.rows, xp.where(top == _NO_EXPONENT, 0, top - wanted))
