"""The moments of a tile's columns, and their merging."""

from typing import NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.heap import reusing_slabs
from daskheat.linalg._matrix.kernels.regions import Region
from daskheat.linalg._regress.kernels.summaries import squared_norms

_SLAB_CELLS, _FEWEST_ROWS = 2**17, 16


class Survey(NamedTuple):
    """What is known of some rows and columns. The moments leave out rows that are all NaN.

    The mean is ``shift + offset``: a row of the data, and what is then small enough to add up.
    """

    #: Which rows, and which columns, hold anything but NaN; and how many entries do.
    samples: Chunk
    features: Chunk
    present: Chunk
    shift: Chunk
    offset: Chunk
    #: Each column's sum of squared distances from its mean.
    squares: Chunk

    def has_gaps(self) -> Chunk:
        """Tell whether there is a NaN outside the rows and columns that are all NaN."""
        return self.present != self.samples.sum() * self.features.sum()


def _survey_strip(tile: Region, columns: range, height: int) -> Survey:
    xp, double = namespace(tile.like), np.result_type(tile.dtype, float)
    samples, features, present = [], xp.zeros(len(columns), bool), 0
    shift, sums = (xp.zeros(len(columns), double) for _ in range(2))
    squares, has_shift = xp.zeros(len(columns)), xp.zeros((), bool)
    for rows in tile.steps(0, height, height):
        slab = tile.read(rows, columns)
        is_present = slab == slab
        samples.append(valid := is_present.any(axis=1))
        features |= is_present.any(axis=0)
        present = present + xp.count_nonzero(is_present)
        shift = xp.where(has_shift, shift, slab[valid.argmax()])
        has_shift, distances = has_shift | valid.any(), slab.astype(double)
        distances -= shift
        if backend(slab).QUEUES_WORK or not valid.all():
            xp.copyto(distances, 0, where=~valid[:, None])
        sums += distances.sum(axis=0)
        squares += squared_norms(distances)
    valid = xp.concatenate(samples)
    offset = sums / xp.maximum(valid.sum(), 1)
    return Survey(valid, features, present, shift, offset, squares - (sums.conj() * offset).real)


@np.errstate(all="ignore")
@reusing_slabs()
def survey_tile(tile: Region) -> Survey:
    """Survey a tile in slabs that stay in the cache."""
    ops, (m, n) = backend(tile.like), tile.shape
    width = ops.slab(_SLAB_CELLS // min(m, _FEWEST_ROWS), n)
    height = ops.slab(max(_FEWEST_ROWS, _SLAB_CELLS // n), m)
    return beside(*(_survey_strip(tile, x, height) for x in tile.steps(1, width, width)))


def beside(*parts: Survey) -> Survey:
    """Join the surveys of the same rows."""
    xp, (samples, features, present, *moments) = namespace(parts[0].shift), zip(*parts, strict=True)
    features, *joined = (xp.concatenate(x) for x in (features, *moments))
    return Survey(xp.stack(samples).any(axis=0), features, sum(present), *joined)


@np.errstate(all="ignore")
def below(*parts: Survey) -> Survey:
    """Join the surveys of the same columns."""
    xp, (samples, features, present, *moments) = namespace(parts[0].shift), zip(*parts, strict=True)
    counts, (shifts, offsets, squares) = (
        xp.stack([x.sum() for x in samples]),
        map(xp.stack, moments),
    )
    shift, counts = shifts[counts.argmax()].copy(), counts[:, None]
    means = xp.where(counts > 0, shifts - shift + offsets, 0)
    offset = (counts * means).sum(axis=0) / xp.maximum(counts.sum(), 1)
    squares = (squares + counts * abs(means - offset) ** 2).sum(axis=0)
    features = xp.stack(features).any(axis=0)
    return Survey(xp.concatenate(samples), features, sum(present), shift, offset, squares)
