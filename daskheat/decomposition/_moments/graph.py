"""The tasks that find the columns' moments: one for each tile, and trees above them."""

from operator import getitem
from typing import NamedTuple

import numpy as np

from daskheat.core.adapter import Array, Results, TaskRef, block_of, meta_like
from daskheat.core.graph import Graph, pausing_gc
from daskheat.decomposition._moments import kernels
from daskheat.indexing.cuts import Sizes, spans
from daskheat.linalg._matrix.budgets import tile_budget
from daskheat.linalg._matrix.plan import joined_tiles
from daskheat.linalg._matrix.regions import Regions
from daskheat.linalg._matrix.sums import add_up

# One task merges the moments of this many tiles.
_FAN_IN = 8
# A merge stacks that many numbers in double precision for each column.
_BYTES_A_COLUMN = 8 * _FAN_IN


class StripMoments(NamedTuple):
    """The `ColumnMoments` of strips of these ``widths``, and a column that marks the valid rows."""

    strips: Results
    widths: Sizes
    samples: Array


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
            tile = graph.add("moments-tile", (i, j), kernels.of_tile, source.read(rows, columns))
            parts.append(graph.add("moments-columns", (i, j), getitem, tile, 0))
            valid[i].append(graph.add("moments-rows", (i, j), getitem, tile, 1))
        whole = add_up(graph, "moments-merge", (j,), parts, _FAN_IN, kernels.join_rows)
        graph.alias("moments", (j,), whole)
    for i, parts in enumerate(valid):
        whole = add_up(graph, "moments-join", (i,), parts, _FAN_IN, kernels.any_of)
        graph.alias("moments-samples", (i, 0), whole)
    graph.cut_at_once("moments-cut")
    samples = graph.array("moments-samples", (bands, (1,)), meta_like(a, bool))
    return StripMoments(graph.results("moments", len(groups)), groups, samples)


def column_moments(a: Array, dtype: np.dtype) -> Results:
    """Return the `ColumnMoments` of all columns, as the only result."""
    strips = strip_moments(a, dtype).strips
    graph = Graph([strips], "moments-whole")
    parts = (block_of(strips, j) for j in range(strips.numblocks[0]))
    graph.add("moments-whole", (0,), kernels.join_columns, *parts)
    return graph.results("moments-whole", 1)
