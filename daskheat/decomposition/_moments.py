"""One pass that finds each column's mean and sum of squares, and where the NaNs are.

Each tile sums its distances from one of its rows, and a tree merges the tiles' moments by the
pairwise formula of Chan, Golub and LeVeque, "Algorithms for computing the sample variance:
analysis and recommendations", The American Statistician 37 (1983).
"""

from operator import getitem
from typing import NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.heap import reusing_slabs
from daskheat.backends.reductions import reduce_along, squared_norms
from daskheat.core.adapter import Array, Results, TaskRef, meta_like, reduce_axes
from daskheat.core.graph import Graph, pausing_gc
from daskheat.indexing.cuts import Sizes, spans
from daskheat.linalg._matrix.kernels.regions import Region
from daskheat.linalg._matrix.operands import tile_budget
from daskheat.linalg._matrix.plan import joined_tiles
from daskheat.linalg._matrix.strips import Regions
from daskheat.linalg._matrix.sums import add_up

# One task merges the moments of this many tiles.
FAN_IN = 8
# A merge stacks that many numbers in double precision for each column.
_BYTES_A_COLUMN = 8 * FAN_IN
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


class StripMoments(NamedTuple):
    """The `ColumnMoments` of strips of these ``widths``, and a column that marks the valid rows."""

    strips: Results
    widths: Sizes
    samples: Array
    #: How many rows are valid, with shape (1, 1).
    sample_count: Array


@pausing_gc()
def strip_moments(a: Array, dtype: np.dtype) -> StripMoments:
    """Return the moments of a matrix that is not empty. Both sides may be too long for one task."""
    budget = tile_budget(dtype, a)
    widest = budget.for_results.of(_BYTES_A_COLUMN).cells
    bands, groups = joined_tiles(a.chunks, budget, widest)
    graph = Graph([a], "moments", dtype, bands, groups)
    source = Regions(graph, a, dtype, "moments-cut")
    valid: list[list[TaskRef]] = [[] for _ in bands]
    for j, columns in enumerate(spans(groups)):
        parts = []
        for i, rows in enumerate(spans(bands)):
            tile = graph.add("moments-tile", (i, j), _of_tile, source.read(rows, columns))
            parts.append(graph.add("moments-columns", (i, j), getitem, tile, 0))
            valid[i].append(graph.add("moments-rows", (i, j), getitem, tile, 1))
        whole = add_up(graph, "moments-merge", (j,), parts, FAN_IN, join_rows)
        graph.alias("moments", (j,), whole)
    for i, parts in enumerate(valid):
        whole = add_up(graph, "moments-join", (i,), parts, FAN_IN, _any_of)
        graph.alias("moments-samples", (i, 0), whole)
    graph.cut_at_once("moments-cut")
    samples = graph.array("moments-samples", (bands, (1,)), meta_like(a, bool))
    count = reduce_axes(np.sum, samples, None, np.int64)
    return StripMoments(graph.results("moments", len(groups)), groups, samples, count)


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
def _of_tile(tile: Region) -> tuple[ColumnMoments, Chunk]:
    """Return a tile's moments, and a column that marks its valid rows. It reads slab by slab."""
    ops, (m, n) = backend(tile.like), tile.shape
    width = ops.slab(_SLAB_CELLS // min(m, _FEWEST_ROWS), n)
    height = ops.slab(max(_FEWEST_ROWS, _SLAB_CELLS // n), m)
    strips = (_of_columns(tile, x, height) for x in tile.steps(1, width, width))
    parts, valid = zip(*strips, strict=True)
    return join_columns(*parts), _any_of(*valid)[:, None]


def _any_of(*valid: Chunk) -> Chunk:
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
