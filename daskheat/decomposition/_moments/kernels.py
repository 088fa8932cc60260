"""The moments of a tile's columns, and their merging.

Each tile sums its distances from one of its rows, and a tree merges the tiles' moments by the
pairwise formula of Chan, Golub and LeVeque, "Algorithms for computing the sample variance:
analysis and recommendations", The American Statistician 37 (1983).
"""

from typing import NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.heap import reusing_slabs
from daskheat.backends.reductions import reduce_along, squared_norms
from daskheat.linalg._matrix.kernels.regions import Region

# A slab of this many cells, and its copy in double precision, stay in the cache.
_SLAB_CELLS = 2**17
# With fewer rows in a slab, updating the sums would cost as much as reading it.
_FEWEST_ROWS = 16


class ColumnMoments(NamedTuple):
    """The counts and moments of a block of a matrix, without its rows that are all NaN.

    The mean is ``shift + offset``. The shift is a row of the data, which avoids cancellation.
    """

    #: How many rows are valid, which means not all NaN.
    samples: Chunk
    #: Which columns are valid.
    features: Chunk
    #: How many entries are not NaN.
    present: Chunk
    shift: Chunk
    offset: Chunk
    #: Each column's sum of squared distances from its mean.
    squares: Chunk


def _of_columns(tile: Region, columns: range, height: int) -> tuple[ColumnMoments, Chunk]:
    xp, double = namespace(tile.like), np.result_type(tile.dtype, float)
    samples = []
    features = xp.zeros(len(columns), bool)
    present = 0
    shift, sums = (xp.zeros(len(columns), double) for _ in range(2))
    squares = xp.zeros(len(columns))
    has_shift = xp.zeros((), bool)
    for rows in tile.steps(0, height, height):
        slab = tile.read(rows, columns)
        is_present = slab == slab
        samples.append(valid := reduce_along(is_present, "any", 1))
        features |= reduce_along(is_present, "any")
        present = present + xp.count_nonzero(is_present)
        shift = xp.where(has_shift, shift, slab[valid.argmax()])
        has_shift = has_shift | valid.any()
        distances = slab.astype(double)
        distances -= shift
        if backend(slab).QUEUES_WORK or not valid.all():
            xp.copyto(distances, 0, where=~valid[:, None])
        sums += reduce_along(distances, "sum")
        squares += squared_norms(distances)
    valid = xp.concatenate(samples)
    count = valid.sum()
    offset = sums / xp.maximum(count, 1)
    squares -= (sums.conj() * offset).real
    return ColumnMoments(count, features, present, shift, offset, squares), valid


@np.errstate(all="ignore")
@reusing_slabs()
def of_tile(tile: Region) -> tuple[ColumnMoments, Chunk]:
    """Return a tile's moments, and a column that marks its valid rows. It reads slab by slab."""
    ops, (m, n) = backend(tile.like), tile.shape
    width = ops.slab(_SLAB_CELLS // min(m, _FEWEST_ROWS), n)
    height = ops.slab(max(_FEWEST_ROWS, _SLAB_CELLS // n), m)
    strips = (_of_columns(tile, x, height) for x in tile.steps(1, width, width))
    parts, valid = zip(*strips, strict=True)
    return join_columns(*parts), any_of(*valid)[:, None]


def any_of(*valid: Chunk) -> Chunk:
    """Tell which rows are valid in any of some groups of columns."""
    return namespace(valid[0]).stack(valid).any(axis=0)


def join_columns(*parts: ColumnMoments) -> ColumnMoments:
    """Join strips of the same rows. Without gaps, each has all the valid rows or none."""
    xp = namespace(parts[0].shift)
    samples, features, present, *moments = zip(*parts, strict=True)
    features, *joined = (xp.concatenate(x) for x in (features, *moments))
    return ColumnMoments(xp.stack(samples).max(), features, sum(present), *joined)


@np.errstate(all="ignore")
def join_rows(*parts: ColumnMoments) -> ColumnMoments:
    """Merge the moments of different rows of the same columns."""
    xp = namespace(parts[0].shift)
    samples, features, present, *moments = zip(*parts, strict=True)
    counts, shifts, offsets, squares = map(xp.stack, (samples, *moments))
    shift = shifts[counts.argmax()].copy()
    counts = counts[:, None]
    means = xp.where(counts > 0, shifts - shift + offsets, 0)
    offset = (counts * means).sum(axis=0) / xp.maximum(counts.sum(), 1)
    squares = (squares + counts * abs(means - offset) ** 2).sum(axis=0)
    features = xp.stack(features).any(axis=0)
    return ColumnMoments(counts.sum(), features, sum(present), shift, offset, squares)
