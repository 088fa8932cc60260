"""The sizes of a matrix's rows and columns, and exact scaling by powers of two."""

from typing import NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace

# Below the exponent of every number, whatever its row's scale.
_NO_EXPONENT = -(2**24)
# Rows whose sizes lie within this factor compete fairly for the pivots.
_EVEN_RATIO = 256


def _parts(x: Chunk) -> tuple[Chunk, ...]:
    return (x.real, x.imag) if x.dtype.kind == "c" else (x,)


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
    for part in _parts(x):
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

    @property
    def finite(self) -> Chunk:
        """Whether the matrix is free of NaN and infinity."""
        return namespace(self.rows).isfinite(self.rows).all(axis=-1)

    @property
    def scalable(self) -> Chunk:
        """Whether scaling could help: the matrix is finite, and no row or column is zero."""
        return self.finite & ((self.rows > 0) & (self.columns > 0)).all(axis=-1)

    @property
    def even(self) -> Chunk:
        """Whether the rows are all of about one size, and so are the columns."""
        rows, columns = (x.max(axis=-1) / _EVEN_RATIO <= x.min(axis=-1) for x in self)
        return rows & columns


class Scaling(NamedTuple):
    """The exponents of two that are taken off each row and each column."""

    rows: Chunk
    columns: Chunk

    def apply(self, x: Chunk, rows: slice = slice(None), columns: slice = slice(None)) -> Chunk:
        """Scale ``x``, which is that part of the matrix, in place."""
        return shift(x, -self.rows[..., rows, None] - self.columns[..., None, columns])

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
