"""Sinkhorn-Knopp scaling: the sizes in every row, and in every column, add up to about 1.

Dividing each row by its largest entry is not enough for a matrix with many zeros: the scales of
the columns then decide which entry that is. This scaling tends to one and the same matrix, however
the rows and columns were scaled before. It works on lists of the nonzero entries, and treats a
stack as one block-diagonal matrix.
"""

from typing import Any, NamedTuple

import numpy as np

from daskheat.backends.chunks import Chunk, namespace
from daskheat.linalg._lu.kernels.condition import Estimate
from daskheat.linalg._lu.kernels.products import Tile
from daskheat.linalg._lu.kernels.scaling import (
    Magnitudes,
    Scaling,
    entry_sizes,
    exponents_of,
    shift,
)
from daskheat.linalg._matrix.kernels.tiles import read_tile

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


def needs_no_balance(magnitudes: Magnitudes, estimate: Estimate) -> Chunk:
    """Tell for each matrix whether the first attempt failed for another reason than scaling.

    Such matrices are often nearly triangular, and balancing would drive their scales far apart.
    """
    return estimate.pivot_growth | (estimate.reliable & magnitudes.well_scaled)


@np.errstate(all="ignore")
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
