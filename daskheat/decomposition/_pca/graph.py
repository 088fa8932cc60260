"""The singular values and right vectors of centred data: in one pass, or by `leading_modes`."""

import math
from typing import Any, NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.core.adapter import Array, compute_together, reduce_axes
from daskheat.core.graph import Graph, pausing_gc
from daskheat.core.kinds import as_array
from daskheat.decomposition._leading import centred, leading_modes
from daskheat.decomposition._moments.graph import column_moments
from daskheat.decomposition._pca import kernels
from daskheat.decomposition._pca.kernels import Scatter
from daskheat.decomposition._projection import project
from daskheat.indexing.cuts import ceil_div, merge, spans, subdivide
from daskheat.linalg._matmul.api import matmul
from daskheat.linalg._matrix.budgets import tile_budget
from daskheat.linalg._matrix.operands import working_dtype
from daskheat.linalg._matrix.regions import Regions
from daskheat.linalg._matrix.sums import add_up
from daskheat.linalg._qr.plan import TSQR_ASPECT, tsqr_arity

# Each tile costs a merge of triangles, so a thread gets only enough of them to balance the load.
_TILES_A_THREAD = 2
# A smaller tile would not be worth a task.
_FEWEST_CELLS = 2**20
# The variance left out is the total minus that found. Below this many epsilons of the total, the
# difference has too few digits, and another pass measures it.
_LEAST_REST = 2**16


class Spectrum(NamedTuple):
    """The leading singular values and right vectors of so many centred ``samples``."""

    samples: int
    mean: Chunk
    values: Chunk
    vectors: Chunk
    #: The sum of the squares of the singular values that are not among these.
    rest: float = 0


def _require_finite(is_finite: Chunk) -> None:
    if not bool(is_finite):
        raise ValueError(
            "X holds NaN or infinity, which PCA cannot take; impute or drop those samples. For "
            "a field with a mask, use DataArray.heat.eof"
        )


@pausing_gc()
def scatter_of(x: Array, dtype: np.dtype, k: int | None, options: dict[str, Any]) -> Scatter:
    """Compute the scatter in one pass, in which each chunk is read once and let go."""
    (m, n), budget = x.shape, tile_budget(np.dtype(float), x)
    bands: Any = range(x.numblocks[0])
    if not math.isnan(m):
        cells = max(_FEWEST_CELLS, ceil_div(m * n, _TILES_A_THREAD * budget.threads))
        height = max(min(cells, budget.cells) // n, min(TSQR_ASPECT * n, budget.roomy // n))
        # A chunk is cut only to share it among threads, as each task fetches all of it.
        longest = max(x.chunks[0]) if x.numblocks[0] >= budget.threads else height
        bands = spans(merge(subdivide(x.chunks[0], max(1, longest, height)), height))
    graph = Graph([x], "pca", dtype, k, bands)
    source = Regions(graph, x, dtype)
    tiles = [
        graph.add("pca-tile", (i,), kernels.scatter_of, k, source.read(rows, range(n)))
        for i, rows in enumerate(bands)
    ]
    whole = add_up(graph, "pca-merge", (), tiles, tsqr_arity(n, budget, False), kernels.merge)
    graph.alias("pca-scatter", (0,), whole)
    [[found]] = compute_together([graph.results("pca-scatter", 1)], **options)
    xp = namespace(found.root)
    _require_finite(xp.isfinite(found.root).all() & xp.isfinite(found.offset).all())
    return found


def of_scatter(scatter: Scatter) -> Spectrum:
    """Return the whole spectrum."""
    count = min(scatter.samples, len(scatter.shift))
    _, values, vectors = backend(scatter.root).svd(scatter.root, True)
    mean = scatter.shift + scatter.offset
    return Spectrum(scatter.samples, mean, values[:count], vectors[:count])


def in_passes(
    x: Array, k: int, method: tuple[str, Any, None, int], options: dict[str, Any]
) -> Spectrum:
    """Compute the mean, and then ``k`` pairs by the ``method`` of `leading_modes`."""
    dtype, double = working_dtype(x), np.dtype(float)
    [[found]] = compute_together([column_moments(x, dtype)], **options)
    mean = found.shift + found.offset
    _require_finite((found.present == x.size) & namespace(mean).isfinite(mean).all())
    row = as_array(mean).rechunk(-1)
    s, vh = compute_together(leading_modes(x, k, *method, mean=row)[1:], **options)
    total = float(found.squares.sum())
    rest = total - float((s.astype(float) ** 2).sum()) if k < min(x.shape) else 0
    if k < min(x.shape) and rest < _LEAST_REST * float(np.finfo(dtype).eps) * total:
        outside = centred(x, row, double) - matmul(project(x, as_array(vh), double, row[None]), vh)
        rest = float(compute_together([reduce_axes(np.sum, outside**2, None)], **options)[0].sum())
    return Spectrum(len(x), mean, s, vh, rest)
