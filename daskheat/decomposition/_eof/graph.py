"""An EOF analysis: the leading singular triplets ``U S Vᴴ`` of the weighted anomalies.

One pass finds the means and the mask. The anomalies are ``(a - mean) * factor``, where the factor
holds the weights and any standardization. The components are the rows of Vᴴ, and the scores are
the anomalies times V. The sampling error is that of North, Bell, Cahalan and Moeng, "Sampling
errors in the estimation of empirical orthogonal functions", Mon. Weather Rev. 110 (1982).
"""

from collections.abc import Callable
from operator import getitem
from typing import Any, NamedTuple

import numpy as np

from daskheat.core.adapter import (
    Array,
    TaskRef,
    block_of,
    inline,
    map_blocks,
    meta_like,
    reduce_axes,
)
from daskheat.core.arguments import require_same_device
from daskheat.core.graph import Graph, after, pausing_gc
from daskheat.core.rechunk import in_one_chunk, rechunk_exactly
from daskheat.decomposition._eof import kernels
from daskheat.decomposition._leading import leading_modes
from daskheat.decomposition._masked_svd import on_valid_places, zero_nans
from daskheat.decomposition._moments.graph import StripMoments, strip_moments
from daskheat.decomposition._projection import project
from daskheat.indexing.cuts import Chunks, ceil_div, nearly_even, spans, subdivide
from daskheat.linalg._matrix.batches import with_chunks
from daskheat.linalg._matrix.budgets import tile_budget
from daskheat.linalg._matrix.kernels.signs import tie_margins
from daskheat.linalg._matrix.operands import working_dtype
from daskheat.linalg._matrix.plan import joined_tiles
from daskheat.linalg._matrix.regions import Regions
from daskheat.linalg._matrix.signs import signed_rows
from daskheat.linalg._matrix.sums import add_up

# Two strips for each thread let one be sent while the other is worked on.
_STRIPS_A_THREAD = 2
# A smaller strip would not be worth a task.
_FEWEST_CELLS = 2**20
# The checks add up only a few counts for each strip, so one task takes many.
_FAN_IN = 32


class Analysis(NamedTuple):
    """Rows over the features, then columns over the samples, then one number a mode."""

    components: Array
    patterns: Array
    mean: Array
    factor: Array
    scores: Array
    variance: Array
    ratio: Array
    north_error: Array


def _longest(a: Array, k: int, dtype: np.dtype) -> int:
    """Return how many samples or features a block of ``k`` modes, or of the means, may span."""
    nbytes = max(k * dtype.itemsize, np.result_type(dtype, float).itemsize)
    return tile_budget(dtype, a).for_results.of(nbytes).cells


def _result_chunks(a: Array, k: int, dtype: np.dtype) -> Chunks:
    """Return the chunks of the samples and of the features in the results."""
    return tuple(subdivide(sizes, _longest(a, k, dtype)) for sizes in a.chunks)


def _count_samples(moments: StripMoments) -> Array:
    return reduce_axes(np.sum, moments.samples, None, np.int64)


def _add_check(
    graph: Graph, moments: StripMoments, rows: list[Any], count: Callable[..., Any], *require: Any
) -> TaskRef:
    """Add tasks that ``count`` each strip's faults, and one that calls ``require`` on the sum."""
    parts = [
        graph.add("eof-count", (j,), count, block_of(moments.strips, j), row)
        for j, row in enumerate(rows)
    ]
    counts = add_up(graph, "eof-sum", (), parts, _FAN_IN)
    return graph.add("eof-check", (0,), *require, counts, block_of(_count_samples(moments), 0, 0))


@pausing_gc()
def _scaling(
    a: Array, moments: StripMoments, weights: Array | None, settings: kernels.Settings
) -> list[Array]:
    """Return the rows of means and factors, and each strip's squares, once the data is checked."""
    dtype = working_dtype(a)
    given = [] if weights is None else [weights]
    graph = Graph([moments.strips, _count_samples(moments), *given], "eof", settings)
    source = None if weights is None else Regions(graph, weights, np.dtype(float))
    rows = [source and source.read(range(1), x) for x in spans(moments.widths)]
    checked = _add_check(
        graph, moments, rows, kernels.count_faults, kernels.require_valid, settings
    )
    results = {
        "eof-mean": (moments.widths, np.result_type(dtype, float)),
        "eof-factor": (moments.widths, np.finfo(dtype).dtype),
        "eof-squares": ((1,) * len(rows), np.dtype(float)),
    }
    for j, row in enumerate(rows):
        strip = inline(after, checked, block_of(moments.strips, j))
        task = graph.add("eof-scaling", (j,), kernels.scaling, settings, dtype, strip, row)
        for i, label in enumerate(results):
            graph.add(label, (0, j), getitem, task, i)
    return [graph.array(x, ((1,), sizes), meta_like(a, y)) for x, (sizes, y) in results.items()]


@pausing_gc()
def _anomalies(
    a: Array, mean: Array, factor: Array, k: int, dtype: np.dtype, *, for_passes: bool
) -> Array:
    """Return ``(a - mean) * factor``, in tiles that suit an iteration if ``for_passes``."""
    m, n = a.shape
    budget = tile_budget(dtype, a)
    chunks = joined_tiles(a.chunks, budget, _longest(a, k, dtype))
    if for_passes and m < n and budget.holds(2 * a.size):
        # One exchange now, so that no pass over a wide matrix moves chunks between workers.
        cells = max(_FEWEST_CELLS, ceil_div(a.size, _STRIPS_A_THREAD * budget.threads))
        chunks = (m,), nearly_even(n, min(cells, budget.cells) // m)
    graph = Graph([a, mean, factor], "eof-centre", chunks)
    data = Regions(graph, a, dtype, "eof-cut")
    means, factors = (Regions(graph, x, x.dtype) for x in (mean, factor))
    for j, columns in enumerate(spans(chunks[1])):
        shared = means.read(range(1), columns), factors.read(range(1), columns)
        for i, rows in enumerate(spans(chunks[0])):
            tile = data.read(rows, columns)
            graph.add("eof-centre", (i, j), kernels.anomalies, k * for_passes, tile, *shared)
    if not budget.holds(2 * a.size):
        # A chunk that was spilled is then read once. In memory it would only add tasks.
        graph.cut_at_once("eof-cut")
    return graph.array("eof-centre", chunks, meta_like(a, dtype))


def _scores(anomalies: Array, components: Array, samples: Array, rows: Any) -> Array:
    dtype = np.result_type(anomalies.dtype, components.dtype)
    scores = with_chunks(project(anomalies, components, dtype).astype(anomalies.dtype), 0, rows)
    return map_blocks(kernels.masked, scores, with_chunks(samples, 0, rows), meta=meta_like(scores))


def analyse(a: Array, weights: Array | None, settings: kernels.Settings, *method: Any) -> Analysis:
    """Return the EOFs of a matrix without empty chunks, and a row of weights."""
    k, dtype = settings.k, working_dtype(a)
    real = np.finfo(dtype).dtype
    moments = strip_moments(a, dtype)
    rows, columns = _result_chunks(a, k, dtype)
    mean, factor, squares = _scaling(a, moments, weights, settings)

    anomalies = _anomalies(a, mean, factor, k, dtype, for_passes=True)
    u, s, vh = leading_modes(anomalies, k, *method)
    mean, factor = (with_chunks(x, 1, columns) for x in (mean, factor))
    s = in_one_chunk(s)
    chunks = (k,), columns
    vh = rechunk_exactly(vh, chunks, "tasks")
    vectors = on_valid_places(vh, factor != factor)
    margins = map_blocks(tie_margins, s.astype(real), meta=meta_like(s, real))[:, None]
    vectors, _ = signed_rows(vectors, margins)
    scores = _scores(anomalies, vectors, moments.samples, rows)

    # U gets the same phases as the sign rule gave to V.
    phases = with_chunks(reduce_axes(np.sum, vectors * vh.conj(), -1), 0, (k,))
    images = project(anomalies, u.T, u.dtype, transpose=True).T
    images = rechunk_exactly(images, chunks, "tasks") * phases
    meta = meta_like(a, dtype)
    patterns = map_blocks(kernels.patterns, images, s[:, None], factor, chunks=chunks, meta=meta)
    vectors = vectors.astype(dtype)
    components = map_blocks(kernels.masked, vectors, factor == factor, chunks=chunks, meta=meta)

    samples, total = _count_samples(moments), reduce_axes(np.sum, squares, None)
    graph = Graph([s, samples, total], "eof-spectrum")
    operands = block_of(s, 0), block_of(samples, 0, 0), block_of(total, 0, 0)
    task = graph.add("eof-spectrum", (0,), kernels.variances, real, *operands)
    labels = "eof-variance", "eof-ratio", "eof-north"
    spectrum = graph.parts(task, dict.fromkeys(labels, ((k,), real)), a)
    return Analysis(components, patterns, mean, factor, scores, *spectrum)


def transform(a: Array, components: Array, mean: Array, factor: Array, advice: str) -> Array:
    """Return the scores of new samples. Another mask raises when computed."""
    require_same_device(new=a, components=components)
    moments = strip_moments(a, working_dtype(a))
    k, dtype = len(components), working_dtype(a, components)
    graph = Graph(
        [moments.strips, moments.samples, _count_samples(moments), mean], "eof-mask", advice
    )
    source = Regions(graph, mean, mean.dtype)
    rows = [source.read(range(1), x) for x in spans(moments.widths)]
    checked = _add_check(
        graph, moments, rows, kernels.count_changes, kernels.require_same_mask, advice
    )
    for i in range(moments.samples.numblocks[0]):
        graph.add("eof-samples", (i, 0), after, checked, block_of(moments.samples, i, 0))
    samples = graph.array("eof-samples", moments.samples.chunks, meta_like(a, bool))
    vectors = map_blocks(zero_nans, components, meta=meta_like(components))
    anomalies = _anomalies(a, mean, factor, k, dtype, for_passes=False)
    return _scores(anomalies, vectors, samples, _result_chunks(a, k, dtype)[0])
