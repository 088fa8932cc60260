"""R of a tall matrix in one pass, holding a few tiles and triangles at a time."""

import math
from collections.abc import Sequence

import dask.array as da
import numpy as np
from dask.task_spec import Task, TaskRef

from daskheat.graph import Graph, meta_like
from daskheat.kernels.matrices import join_columns, read_tile
from daskheat.kernels.triangles import merge_triangles, tall_r, triangle
from daskheat.layouts.cuts import spans
from daskheat.layouts.qr_plan import cut_evenly, regroup, tile_elements
from daskheat.linalg.strips import Strip

# Merging triangles then adds about 4% to the work.
_ASPECT = 8


def can_stream(m: float, n: int, budget: int) -> bool:
    """Tell whether the matrix is tall enough, and narrow enough, for `stream_r`."""
    return math.isnan(m) or (n > 0 and m >= 2 * _ASPECT * n and n * n <= 2 * budget)


def whole_rows(arrays: Sequence[da.Array], dtype: np.dtype) -> list[Task]:
    """Return a nested task for each row chunk, which joins its chunks from all the arrays."""
    columns = [(x.name, j) for x in arrays for j in range(x.numblocks[1])]
    return [
        Task(None, join_columns, dtype, *(TaskRef((name, i, j)) for name, j in columns))
        for i in range(arrays[0].numblocks[0])
    ]


def stream_triangle(arrays: Sequence[da.Array], dtype: np.dtype, budget: int) -> da.Array:
    """Reduce matrices with equal row chunks, side by side, to one `Triangle`.

    The result is a collection with that triangle for its only chunk. The row count may be unknown.
    """
    m, n = arrays[0].shape[0], sum(x.shape[1] for x in arrays)
    graph = Graph(arrays, "qr-stream", dtype, budget)
    if math.isnan(m):
        tiles = whole_rows(arrays, dtype)
    else:
        sizes = arrays[0].chunks[0]
        height = max(_ASPECT * n, tile_elements(m * n, budget) // n, min(m // 8, max(sizes)))
        [strip] = Strip.of(graph, "qr", arrays, (n,), dtype)
        reads = (strip.read([run]) for run in spans(regroup(sizes, min(height, 4 * budget // n))))
        tiles = [Task(None, read_tile, spec, *refs) for spec, refs in reads]
    level = [graph.add("qr-panel", (i,), triangle, tile) for i, tile in enumerate(tiles)]
    while len(level) > 1:
        refs = list(map(TaskRef, level))
        level = [
            graph.add("qr-tree", (len(refs), i), merge_triangles, *refs[group.start : group.stop])
            for i, group in enumerate(spans(cut_evenly(len(refs), 4 if n <= 256 else 2)))
        ]
    graph.alias("qr-root", (0,), level[0])
    return graph.objects("qr-root", 1)


def stream_r(a: da.Array, dtype: np.dtype, budget: int) -> da.Array:
    """Return the n by n R of a tall matrix, as one chunk."""
    root = stream_triangle([a], dtype, budget)
    graph = Graph([root], "qr-r")
    graph.add("qr-r", (0, 0), tall_r, TaskRef((root.name, 0)))
    return graph.array("qr-r", [a.shape[1:]] * 2, meta_like(a, dtype))
