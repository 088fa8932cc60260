"""An EOF analysis: a survey, the weighted anomalies, their leading modes, and a projection."""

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
from daskheat.core.rechunk import rechunk_exactly
from daskheat.decomposition._eof import kernels
from daskheat.decomposition._leading import leading_modes
from daskheat.decomposition._masked_svd.graph import deciding_entries, on_valid_places
from daskheat.decomposition._masked_svd.kernels import zero_nans
from daskheat.decomposition._projection import project
from daskheat.decomposition._survey.graph import Strips, survey_strips
from daskheat.indexing.cuts import Chunks, nearly_even, spans, subdivide
from daskheat.linalg._matmul.api import matmul
from daskheat.linalg._matrix.batches import with_chunks
from daskheat.linalg._matrix.budgets import tile_budget
from daskheat.linalg._matrix.kernels.signs import tie_margins, turned
from daskheat.linalg._matrix.operands import adjoint, working_dtype
from daskheat.linalg._matrix.plan import joined_tiles
from daskheat.linalg._matrix.regions import Regions
from daskheat.linalg._matrix.sums import add_up

_BANDS_A_THREAD, _FEWEST_CELLS = 2, 2**20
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


def _whole(x: Array) -> Array:
    return rechunk_exactly(x, tuple(zip(x.shape)), "tasks")


def _longest(a: Array, k: int, dtype: np.dtype) -> int:
    """Return how many samples or features a block of ``k`` modes, or of the means, may span."""
    nbytes = max(k * dtype.itemsize, np.result_type(dtype, float).itemsize)
    return tile_budget(dtype, a).for_results.of(nbytes).cells


def _cut(a: Array, k: int, dtype: np.dtype) -> Chunks:
    """Return the chunks of the samples and of the features in the results."""
    return tuple(subdivide(sizes, _longest(a, k, dtype)) for sizes in a.chunks)


def _count_samples(found: Strips) -> Array:
    return reduce_axes(np.sum, found.samples, None, np.int64)


def _add_check(
    graph: Graph, found: Strips, rows: list[Any], count: Callable[..., Any], *require: Any
) -> TaskRef:
    """Add tasks that ``count`` each strip's faults, and one that raises if there are any."""
    parts = [
        graph.add("eof-count", (j,), count, block_of(found.surveys, j), row)
        for j, row in enumerate(rows)
    ]
    counts = add_up(graph, "eof-sum", (), parts, _FAN_IN)
    return graph.add("eof-check", (0,), *require, counts, block_of(_count_samples(found), 0, 0))


@pausing_gc()
def _scaling(
    a: Array, found: Strips, weights: Array | None, settings: kernels.Settings
) -> list[Array]:
    """Return the rows of means and factors, and each strip's squares, once the data is checked."""
    dtype, given = working_dtype(a), [] if weights is None else [weights]
    graph = Graph([found.surveys, _count_samples(found), *given], "eof", settings)
    source = None if weights is None else Regions(graph, weights, np.dtype(float))
    rows = [source and source.read(range(1), x) for x in spans(found.widths)]
    checked = _add_check(graph, found, rows, kernels.count_faults, kernels.require_sound, settings)
    results = {
        "eof-mean": (found.widths, np.result_type(dtype, float)),
        "eof-factor": (found.widths, np.finfo(dtype).dtype),
        "eof-squares": ((1,) * len(rows), np.dtype(float)),
    }
    for j, row in enumerate(rows):
        strip = inline(after, checked, block_of(found.surveys, j))
        task = graph.add("eof-scaling", (j,), kernels.scaling, settings, dtype, strip, row)
        for i, label in enumerate(results):
            graph.add(label, (0, j), getitem, task, i)
    return [graph.array(x, ((1,), sizes), meta_like(a, y)) for x, (sizes, y) in results.items()]


@pausing_gc()
def _anomalies(
    a: Array, mean: Array, factor: Array, k: int, dtype: np.dtype, *, for_passes: bool
) -> Array:
    (m, n), budget, longest = a.shape, tile_budget(dtype, a), _longest(a, k, dtype)
    chunks = joined_tiles(a.chunks, budget, longest)
    if for_passes and m < n and budget.holds(2 * a.size):
        # One exchange now, so that no pass over a wide matrix moves chunks between workers.
        cells = max(_FEWEST_CELLS, -(-a.size // (_BANDS_A_THREAD * budget.threads)))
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
    real, found = np.finfo(dtype).dtype, survey_strips(a, dtype)
    rows, columns = _cut(a, k, dtype)
    mean, factor, squares = _scaling(a, found, weights, settings)

    anomalies = _anomalies(a, mean, factor, k, dtype, for_passes=True)
    u, s, vh = leading_modes(anomalies, k, *method)
    mean, factor = (with_chunks(x, 1, columns) for x in (mean, factor))
    s, chunks, meta = _whole(s), ((k,), columns), meta_like(a, dtype)
    vectors = on_valid_places(vh := rechunk_exactly(vh, chunks, "tasks"), factor != factor)
    margins = map_blocks(tie_margins, s.astype(real), meta=meta_like(s, real))[:, None]
    entries = deciding_entries(vectors, margins)
    vectors = map_blocks(turned, vectors, entries, chunks=chunks, meta=meta_like(vectors))
    scores = _scores(anomalies, vectors, found.samples, rows)

    phases = with_chunks(reduce_axes(np.sum, vectors * vh.conj(), -1), 0, (k,))
    images = rechunk_exactly(matmul(adjoint(u), anomalies), chunks, "tasks") * phases
    patterns = map_blocks(kernels.patterns, images, s[:, None], factor, chunks=chunks, meta=meta)
    vectors = vectors.astype(dtype)
    components = map_blocks(kernels.masked, vectors, factor == factor, chunks=chunks, meta=meta)

    samples, total = _count_samples(found), reduce_axes(np.sum, squares, None)
    graph = Graph([s, samples, total], "eof-spectrum")
    operands_of_all = block_of(s, 0), block_of(samples, 0, 0), block_of(total, 0, 0)
    task = graph.add("eof-spectrum", (0,), kernels.variances, real, *operands_of_all)
    labels = "eof-variance", "eof-ratio", "eof-north"
    spectrum = graph.parts(task, dict.fromkeys(labels, ((k,), real)), a)
    return Analysis(components, patterns, mean, factor, scores, *spectrum)


def transform(a: Array, components: Array, mean: Array, factor: Array, advice: str) -> Array:
    """Return the scores of new samples. Another mask raises when computed."""
    require_same_device(new=a, components=components)
    found = survey_strips(a, working_dtype(a))
    k, dtype = len(components), working_dtype(a, components)
    graph = Graph([found.surveys, found.samples, _count_samples(found), mean], "eof-mask", advice)
    source = Regions(graph, mean, mean.dtype)
    rows = [source.read(range(1), x) for x in spans(found.widths)]
    checked = _add_check(
        graph, found, rows, kernels.count_changes, kernels.require_same_mask, advice
    )
    for i in range(found.samples.numblocks[0]):
        graph.add("eof-samples", (i, 0), after, checked, block_of(found.samples, i, 0))
    samples = graph.array("eof-samples", found.samples.chunks, meta_like(a, bool))
    vectors = map_blocks(zero_nans, components, meta=meta_like(components))
    anomalies = _anomalies(a, mean, factor, k, dtype, for_passes=False)
    return _scores(anomalies, vectors, samples, _cut(a, k, dtype)[0])
