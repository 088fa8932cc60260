"""The tasks of a survey."""

from operator import getitem
from typing import NamedTuple

import numpy as np

from daskheat.core.adapter import Array, Results, TaskRef, block_of, meta_like
from daskheat.core.graph import Graph, pausing_gc
from daskheat.decomposition._survey import kernels
from daskheat.indexing.cuts import Sizes, spans
from daskheat.linalg._matrix.budgets import tile_budget
from daskheat.linalg._matrix.plan import joined_tiles
from daskheat.linalg._matrix.regions import Regions
from daskheat.linalg._matrix.sums import add_up

_FAN_IN = 8
# A survey has three moments in double precision for each column, and a merge stacks several.
_BYTES_A_COLUMN = 8 * _FAN_IN


class Strips(NamedTuple):
    """The `Survey` of each group of so many columns, and the column of the valid rows."""

    surveys: Results
    widths: Sizes
    samples: Array


@pausing_gc()
def survey_strips(a: Array, dtype: np.dtype) -> Strips:
    """Survey a matrix that is not empty. Both of its sides may be too long for one task."""
    budget = tile_budget(dtype, a)
    widest = budget.for_results.of(_BYTES_A_COLUMN).cells
    bands, groups = joined_tiles(a.chunks, budget, widest)
    graph = Graph([a], "survey", dtype, bands, groups)
    source = Regions(graph, a, dtype, "survey-cut")
    valid: list[list[TaskRef]] = [[] for _ in bands]
    for j, columns in enumerate(spans(groups)):
        parts = []
        for i, rows in enumerate(spans(bands)):
            tile = graph.add("survey-tile", (i, j), kernels.survey_tile, source.read(rows, columns))
            parts.append(graph.add("survey-moments", (i, j), getitem, tile, 0))
            valid[i].append(graph.add("survey-rows", (i, j), getitem, tile, 1))
        whole = add_up(graph, "survey-merge", (j,), parts, _FAN_IN, kernels.below)
        graph.alias("survey", (j,), whole)
    for i, parts in enumerate(valid):
        whole = add_up(graph, "survey-join", (i,), parts, _FAN_IN, kernels.either)
        graph.alias("survey-samples", (i, 0), whole)
    graph.cut_at_once("survey-cut")
    samples = graph.array("survey-samples", (bands, (1,)), meta_like(a, bool))
    return Strips(graph.results("survey", len(groups)), groups, samples)


def survey(a: Array, dtype: np.dtype) -> Results:
    """Return the `Survey` of all columns, as the only result."""
    strips = survey_strips(a, dtype).surveys
    graph = Graph([strips], "survey-whole")
    parts = (block_of(strips, j) for j in range(strips.numblocks[0]))
    graph.add("survey-whole", (0,), kernels.beside, *parts)
    return graph.results("survey-whole", 1)
