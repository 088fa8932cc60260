"""The sizes of a matrix's rows and columns, and their balancing by exact powers of two.

After Sinkhorn-Knopp scaling the sizes in every row, and in every column, add up to about 1.
Dividing each row by its largest entry is not enough for a matrix with many zeros: the scales of
the columns then decide which entry that is. This scaling tends to one and the same matrix, however
the rows and columns were scaled before. It works on lists of the nonzero entries, and treats a
stack as one block-diagonal matrix.
"""

from typing import Any, NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.linalg._lu.kernels.products import Tile
from daskheat.linalg._matrix.kernels.tiles import read_tile

# Below the exponent of every number, whatever its row's scale.
_NO_EXPONENT = -(2**24)
# Rows whose sizes lie within this factor compete fairly for the pivots.
_WELL_SCALED_RATIO = 256
# A sample keeps the entries this near the diagonal, where real matrices hold their large ones.
_BAND = 16
# A tile without zeros has no pattern to lose, so a sample of this many entries a column will do.
_DENSE_A_COLUMN = 32
# So many sweeps take the rows' and columns' geometric means out of a tile, closely enough.
_CENTRING_SWEEPS = 4
# Sizes within this many bits of each other are alike.
_EVEN_BITS = 8
# The sample of a well-filled row has at least this many entries.
_FILLED_ROW = 24
# The rows' sums may miss 1 by this much in all. From 1 on, a set of rows could lack pivots.
_IMBALANCE = 0.5
# After this many sweeps the weights are worked out afresh, as some may have underflowed.
_SWEEPS_A_RESTART = 16
# Along a band the scales drift slowly and steadily, so each restart repeats most of the last move.
_MOMENTUM = 0.9
# One matrix may always take this many nonzeros times sweeps, which is about a second's work.
_LEAST_WORK = 2**27
# A larger one may take as long as its LU. One nonzero in one sweep costs about this many flops.
_FLOPS_AN_ENTRY = 256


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

    def apply(self, x: Chunk) -> Chunk:
        """Scale ``x`` in place."""
        return shift(x, -self.rows[..., None] - self.columns[..., None, :])

    def apply_to_strip(self, columns: range, start: int, tile: Chunk) -> Chunk:
        """Turn a task's own copy of these columns of A into those of R A C P from ``start`` on."""
        tile = Scaling(self.rows, self.columns[columns.start : columns.stop]).apply(tile)
        order = self.order[start : start + len(columns)] - columns.start
        return tile.T[namespace(tile).asarray(order)].T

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


class Nonzeros(NamedTuple):
    """Nonzero entries: their places, and the binary logarithms of their sizes."""

    rows: Chunk
    columns: Chunk
    logs: Chunk


def _entries(rows: Chunk, columns: Chunk, values: Chunk) -> Nonzeros:
    sizes = entry_sizes(values)
    exponents = exponents_of(sizes)
    logs = namespace(values).log2(shift(sizes, -exponents)) + exponents
    return Nonzeros(rows.astype(np.int32), columns.astype(np.int32), logs.astype(np.float32))


def stack_entries(stack: Chunk) -> Nonzeros:
    """Return all nonzero entries of square matrices that are laid along a diagonal."""
    matrices, rows, columns = places = namespace(stack).nonzero(stack)
    first = matrices * stack.shape[-1]
    return _entries(first + rows, first + columns, stack[places])


def _dominant(tile: Chunk, nonzero: Chunk) -> Chunk:
    """Mark the largest entry of each row and column, once their geometric means are taken out."""
    xp = namespace(tile)
    logs = xp.log2(xp.where(nonzero, entry_sizes(tile), 1)).astype(np.float32)
    for axis in (0, 1) * _CENTRING_SWEEPS:
        counts = xp.maximum(nonzero.sum(axis=axis, keepdims=True), 1).astype(np.float32)
        logs -= nonzero * (logs.sum(axis=axis, keepdims=True) / counts)
    logs = xp.where(nonzero, logs, -np.inf)
    return (logs == logs.max(axis=0)) | (logs == logs.max(axis=1, keepdims=True))


def tile_entries(most: int, dtype: np.dtype, place: Tile, *chunks: Chunk) -> Nonzeros:
    """Return the nonzero entries of a tile, or if there are over ``most`` a sample of them."""
    tile = read_tile(place.spec._replace(dtype=dtype), *chunks)
    first_row, first_column = place.rows.start, place.columns.start
    xp, keep = namespace(tile), tile != 0
    count, width = int(xp.count_nonzero(keep)), tile.shape[1]
    most = min(most, _DENSE_A_COLUMN * width) if count == tile.size else most
    if count > most:
        # The sample must not depend on the scaling: it is a band, random entries and the peaks.
        lots = np.random.RandomState(0).randint(2**16, size=tile.shape, dtype=np.uint16)
        rows, columns = xp.arange(len(tile))[:, None] + first_row, xp.arange(width) + first_column
        near = (columns >= rows - _BAND) & (columns <= rows + _BAND)
        keep &= near | xp.asarray(lots <= 2**16 * most // count) | _dominant(tile, keep)
    rows, columns = places = xp.nonzero(keep)
    return _entries(rows + first_row, columns + first_column, tile[places])


def _maxima(places: Chunk, values: Chunk, length: int) -> Chunk:
    """Return the largest of the values at each place; 0 where there is none."""
    xp = namespace(values)
    found = xp.full(length, -np.inf)
    xp.maximum.at(found, places, values.astype(np.float64))
    return xp.where(found == -np.inf, 0, found)


def _sums(places: Chunk, values: Chunk, length: int) -> Chunk:
    """Return the sum of the values at each place; 1 where there is none."""
    xp = namespace(values)
    found = xp.bincount(places, values, length)
    return xp.where(found > 0, found, 1)


def _sinkhorn(entries: Nonzeros, scales: Chunk) -> Chunk:
    """Improve the logarithms of the row and column ``scales`` in place; return the rows' sums."""
    xp, length = namespace(scales), scales.shape[1]
    rows, columns = entries.rows.astype(np.intp), entries.columns.astype(np.intp)
    weights = xp.exp2(entries.logs - scales[0][rows] - scales[1][columns])
    row_sums = _sums(rows, weights, length)
    for _ in range(_SWEEPS_A_RESTART):
        row_scales = row_sums
        column_scales = _sums(columns, weights / row_scales[rows], length)
        row_sums = _sums(rows, weights / column_scales[columns], length)
    scales += xp.log2(xp.stack([row_scales, column_scales]))
    return row_sums / row_scales


def _needs_only_row_scales(entries: Nonzeros, row_logs: Chunk, spread: Chunk) -> Chunk:
    """Tell for each matrix whether uneven rows were all that was wrong with it.

    Entries of one size then fill much of it, far from the diagonal too, so no drift of scales can
    hide in them. A row with one entry is the mark of a triangle, which does need balancing.
    """
    xp, count = namespace(row_logs), len(spread)
    size, (rows, columns, _) = len(row_logs) // count, entries
    lengths = xp.bincount(rows, minlength=len(row_logs)).reshape(count, size)
    reach = _sums(rows // size, abs(rows - columns), count) / lengths.sum(axis=1)
    is_filled = (lengths.mean(axis=1) >= min(size / 4, _FILLED_ROW)) & (reach >= size / 8)
    logs = row_logs.reshape(count, size)
    is_uneven = logs.max(axis=1) - logs.min(axis=1) > _EVEN_BITS
    return is_uneven & (spread <= _EVEN_BITS) & is_filled & (lengths.min(axis=1) > 1)


def balance(shape: tuple[int, ...], plain: Chunk, order: Any, *parts: Nonzeros) -> Scaling:
    """Return the scaling for these entries of square matrices; ``shape`` is that of their rows.

    A matrix that is marked ``plain`` is only divided by its rows' and columns' largest entries.
    """
    xp, size, length = namespace(parts[0].logs), shape[-1], int(np.prod(shape))
    entries = Nonzeros(*map(xp.concatenate, zip(*parts, strict=True)))
    rows, columns, logs = entries
    row_logs = _maxima(rows, logs, length)
    column_logs = _maxima(columns, logs - row_logs[rows], length)

    # Each sweep spreads a scale by one row along a band, and changes it by about a factor of two.
    # So a matrix needs about as many sweeps as it has rows, plus the bits between its entries.
    matrices, count = rows // size, length // size
    spread = _maxima(matrices, row_logs[rows] + column_logs[columns] - logs, count)
    work = max(_LEAST_WORK, size**3 // _FLOPS_AN_ENTRY)
    affordable = work / _sums(matrices, xp.ones(len(rows)), count)
    sweeps_left = xp.minimum(8 * (size + spread), affordable)
    scales, active = xp.stack([row_logs, column_logs]), ~plain.reshape(count)
    active &= ~_needs_only_row_scales(entries, row_logs, spread)
    before, previous = scales.copy(), xp.full(count, np.inf)
    going = xp.zeros(count, bool)
    while bool((keep := active[entries.rows // size]).any()):
        entries = Nonzeros(*(part[keep] for part in entries))
        before, scales = scales, scales + _MOMENTUM * (scales - before) * going.repeat(size)
        imbalance = abs(_sinkhorn(entries, scales) - 1).reshape(count, size).sum(axis=1)
        sweeps_left -= _SWEEPS_A_RESTART
        active &= (imbalance > _IMBALANCE) & (sweeps_left > 0)
        going, previous = active & (imbalance <= previous) & (previous < np.inf), imbalance
    exponents = xp.rint(scales).astype(np.int32).reshape(2, *shape)
    return Scaling(exponents[0], exponents[1], order)
