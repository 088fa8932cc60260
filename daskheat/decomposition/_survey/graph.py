"""The tasks of a survey."""

import numpy as np

from daskheat.core.adapter import Array, Results
from daskheat.core.graph import Graph, pausing_gc
from daskheat.decomposition._survey import kernels
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Chunks, merge, spans
from daskheat.linalg._matrix.budgets import tile_budget
from daskheat.linalg._matrix.plan import tile_elements
from daskheat.linalg._matrix.regions import Regions
from daskheat.linalg._matrix.sums import add_up

_FAN_IN = 8


def joined_tiles(chunks: Chunks, budget: Budget) -> Chunks:
    """Return tiles of whole chunks, large enough to be worth a task."""
    cells = tile_elements(sum(chunks[0]) * sum(chunks[1]), budget)
    rows = merge(chunks[0], cells // max(chunks[1]))
    return rows, merge(chunks[1], cells // max(rows))


@pausing_gc()
def survey(a: Array, dtype: np.dtype) -> Results:
    """Return the `Survey` of a matrix that is not empty, as the only result."""
    bands, groups = joined_tiles(a.chunks, tile_budget(dtype, a))
    graph, strips = Graph([a], "survey", dtype, bands, groups), []
    source = Regions(graph, a, dtype)
    for j, columns in enumerate(spans(groups)):
        tiles = [
            graph.add("survey-tile", (i, j), kernels.survey_tile, source.read(rows, columns))
            for i, rows in enumerate(spans(bands))
        ]
        strips.append(add_up(graph, "survey-merge", (j,), tiles, _FAN_IN, kernels.below))
    graph.alias("survey", (0,), add_up(graph, "survey-join", (), strips, _FAN_IN, kernels.beside))
    return graph.results("survey", 1)
