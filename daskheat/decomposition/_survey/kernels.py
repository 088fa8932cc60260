"""The moments of a tile's columns, and their merging."""

from typing import NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.heap import reusing_slabs
from daskheat.backends.reductions import reduce_along, squared_norms
from daskheat.linalg._matrix.kernels.regions import Region

_SLAB_CELLS, _FEWEST_ROWS = 2**17, 16


class Survey(NamedTuple):
    """What is known of some rows and columns. The moments leave out rows that are all NaN.

    The mean is ``shift + offset``: a row of the data, and what is then small enough to add up.
    """

    #: How many rows hold anything but NaN, which columns do, and how many entries.
    samples: Chunk
    features: Chunk
    present: Chunk
    shift: Chunk
    offset: Chunk
    #: Each column's sum of squared distances from its mean.
    squares: Chunk


def _survey_strip(tile: Region, columns: range, height: int) -> tuple[Survey, Chunk]:
    xp, double = namespace(tile.like), np.result_type(tile.dtype, float)
    samples, features, present = [], xp.zeros(len(columns), bool), 0
    shift, sums = (xp.zeros(len(columns), double) for _ in range(2))
    squares, has_shift = xp.zeros(len(columns)), xp.zeros((), bool)
    for rows in tile.steps(0, height, height):
        slab = tile.read(rows, columns)
        is_present = slab == slab
        samples.append(valid := reduce_along(is_present, "any", 1))
        features |= reduce_along(is_present, "any")
        present = present + xp.count_nonzero(is_present)
        shift = xp.where(has_shift, shift, slab[valid.argmax()])
        has_shift, distances = has_shift | valid.any(), slab.astype(double)
        distances -= shift
        if backend(slab).QUEUES_WORK or not valid.all():
            xp.copyto(distances, 0, where=~valid[:, None])
        sums += reduce_along(distances, "sum")
        squares += squared_norms(distances)
    valid = xp.concatenate(samples)
    count = valid.sum()
    offset = sums / xp.maximum(count, 1)
    squares -= (sums.conj() * offset).real
    return Survey(count, features, present, shift, offset, squares), valid


@np.errstate(all="ignore")
@reusing_slabs()
def survey_tile(tile: Region) -> tuple[Survey, Chunk]:
    """Survey a tile in slabs that stay in the cache. Also return the column of its valid rows."""
    ops, (m, n) = backend(tile.like), tile.shape
    width = ops.slab(_SLAB_CELLS // min(m, _FEWEST_ROWS), n)
    height = ops.slab(max(_FEWEST_ROWS, _SLAB_CELLS // n), m)
    strips = (_survey_strip(tile, x, height) for x in tile.steps(1, width, width))
    parts, valid = zip(*strips, strict=True)
    return beside(*parts), either(*valid)[:, None]


def either(*valid: Chunk) -> Chunk:
    """Tell which rows are valid in any of some groups of columns."""
    return namespace(valid[0]).stack(valid).any(axis=0)


def beside(*parts: Survey) -> Survey:
    """Join the surveys of the same rows. Without gaps, all that have valid rows have the same."""
    xp, (samples, features, present, *moments) = namespace(parts[0].shift), zip(*parts, strict=True)
    features, *joined = (xp.concatenate(x) for x in (features, *moments))
    return Survey(xp.stack(samples).max(), features, sum(present), *joined)


@np.errstate(all="ignore")
def below(*parts: Survey) -> Survey:
    """Join the surveys of the same columns."""
    xp, (samples, features, present, *moments) = namespace(parts[0].shift), zip(*parts, strict=True)
    counts, shifts, offsets, squares = map(xp.stack, (samples, *moments))
    shift, counts = shifts[counts.argmax()].copy(), counts[:, None]
    means = xp.where(counts > 0, shifts - shift + offsets, 0)
    offset = (counts * means).sum(axis=0) / xp.maximum(counts.sum(), 1)
    squares = (squares + counts * abs(means - offset) ** 2).sum(axis=0)
    features = xp.stack(features).any(axis=0)
    return Survey(counts.sum(), features, sum(present), shift, offset, squares)
