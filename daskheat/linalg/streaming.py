"""R of a tall matrix in one pass, holding a few tiles and triangles at a time."""

from collections.abc import Sequence

import dask.array as da
import numpy as np
from dask.task_spec import Task, TaskRef

from daskheat.graph import Graph, meta_like
from daskheat.kernels.matrices import read_tile
from daskheat.kernels.triangles import merge_triangles, triangle
from daskheat.layouts.cuts import spans
from daskheat.layouts.qr_plan import cut_evenly, regroup, tile_elements
from daskheat.linalg.strips import Strip

# Merging triangles then adds at most about 4% to the work.
_ASPECT = 8


def can_stream(m: int, n: int, budget: int) -> bool:
    """Tell whether the matrix is tall enough, and narrow enough, for `stream_r`."""
    return n > 0 and m >= 2 * _ASPECT * n and n * n <= 2 * budget


def stream_r(arrays: Sequence[da.Array], dtype: np.dtype, budget: int) -> da.Array:
    """Return the n by n R, as one chunk, of matrices with equal row chunks side by side."""
    m, n = arrays[0].shape[0], sum(x.shape[1] for x in arrays)
    height = max(
        _ASPECT * n, tile_elements(m * n, budget) // n, min(m // 8, max(arrays[0].chunks[0]))
    )
    rows = regroup(arrays[0].chunks[0], min(height, 4 * budget // n))
    graph = Graph(arrays, "qr-stream", rows, dtype)
    [strip] = Strip.of(graph, "qr", arrays, (n,), dtype)
    level = []
    for i, run in enumerate(spans(rows)):
        spec, refs = strip.read([run])
        tile = Task(None, read_tile, spec, *refs)
        level.append(graph.add("qr-panel", (i,), triangle, tile, len(rows) == 1))
    while len(level) > 1:
        groups = spans(cut_evenly(len(level), 4 if n <= 256 else 2))
        level = [
            graph.add(
                "qr-tree",
                (len(level), i),
                merge_triangles,
                len(groups) == 1,
                *map(TaskRef, level[group.start : group.stop]),
            )
            for i, group in enumerate(groups)
        ]
    graph.alias("qr-r", (0, 0), level[0])
    return graph.array("qr-r", [(n,), (n,)], meta_like(arrays[0], dtype))
