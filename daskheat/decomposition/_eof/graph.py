"""An EOF analysis: a survey, the weighted anomalies, their leading modes, and a projection."""

from typing import Any, NamedTuple

import numpy as np

from daskheat.core.adapter import Array, block_of, map_blocks, meta_like, reduce_axes
from daskheat.core.arguments import require_same_device
from daskheat.core.graph import Graph, pausing_gc
from daskheat.core.rechunk import rechunk_exactly
from daskheat.decomposition._eof import kernels
from daskheat.decomposition._leading import leading_modes
from daskheat.decomposition._masked_svd.graph import deciding_entries, on_valid_places
from daskheat.decomposition._masked_svd.kernels import zero_nans
from daskheat.decomposition._projection import project
from daskheat.decomposition._survey.graph import joined_tiles, survey
from daskheat.indexing.cuts import nearly_even, spans
from daskheat.linalg._matmul.api import matmul
from daskheat.linalg._matrix.batches import with_chunks
from daskheat.linalg._matrix.budgets import tile_budget
from daskheat.linalg._matrix.kernels.signs import tie_margins, turned
from daskheat.linalg._matrix.operands import adjoint, working_dtype
from daskheat.linalg._matrix.regions import Regions

_BANDS_A_THREAD, _FEWEST_CELLS = 2, 2**20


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


@pausing_gc()
def _anomalies(a: Array, mean: Array, factor: Array, dtype: np.dtype, *, for_passes: bool) -> Array:
    (m, n), budget = a.shape, tile_budget(dtype, a)
    chunks = joined_tiles(a.chunks, budget)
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
            graph.add("eof-centre", (i, j), kernels.anomalies, data.read(rows, columns), *shared)
    return graph.array("eof-centre", chunks, meta_like(a, dtype))


def _scores(anomalies: Array, components: Array, samples: Array, rows: Any) -> Array:
    scores = with_chunks(project(anomalies, components, anomalies.dtype), 0, rows)
    return map_blocks(kernels.masked, scores, with_chunks(samples, 0, rows), meta=meta_like(scores))


def analyse(a: Array, weights: Array | None, settings: kernels.Settings, *method: Any) -> Analysis:
    """Return the EOFs of a matrix without empty chunks, in its chunks. See `leading_modes`."""
    (m, n), k, dtype = a.shape, settings.k, working_dtype(a)
    real, found = np.finfo(dtype).dtype, survey(a, dtype)
    given = [] if weights is None else [_whole(weights)]
    graph = Graph([found, *given], "eof", settings)
    operands = block_of(found, 0), block_of(given[0], 0) if given else None
    task = graph.add("eof-scaling", (0,), kernels.scaling, settings, dtype, *operands)
    parts = {"eof-mean": ((1, n), np.result_type(dtype, float)), "eof-factor": ((1, n), real)}
    parts |= {"eof-samples": ((m, 1), np.dtype(bool))}
    mean, factor, samples, total = graph.parts(task, {**parts, "eof-total": ((1,), float)}, a)

    anomalies = _anomalies(a, mean, factor, dtype, for_passes=True)
    u, s, vh = leading_modes(anomalies, k, *method)
    mean, factor = (with_chunks(x, 1, a.chunks[1]) for x in (mean, factor))
    s, chunks, meta = _whole(s), ((k,), a.chunks[1]), meta_like(a, dtype)
    vectors = on_valid_places(vh := rechunk_exactly(vh, chunks, "tasks"), factor != factor)
    margins = map_blocks(tie_margins, s, meta=meta_like(s))[:, None]
    entries = deciding_entries(vectors, margins)
    vectors = map_blocks(turned, vectors, entries, chunks=chunks, meta=meta)
    scores = _scores(anomalies, vectors, samples, a.chunks[0])

    phases = with_chunks(reduce_axes(np.sum, vectors * vh.conj(), -1), 0, (k,))
    images = rechunk_exactly(matmul(adjoint(u), anomalies), chunks, "tasks") * phases
    patterns = map_blocks(kernels.patterns, images, s[:, None], factor, chunks=chunks, meta=meta)
    components = map_blocks(kernels.masked, vectors, factor == factor, chunks=chunks, meta=meta)

    graph = Graph([s, samples, total], "eof-spectrum")
    operands_of_all = block_of(s, 0), block_of(samples, 0, 0), block_of(total, 0)
    task = graph.add("eof-spectrum", (0,), kernels.variances, *operands_of_all)
    labels = "eof-variance", "eof-ratio", "eof-north"
    spectrum = graph.parts(task, dict.fromkeys(labels, ((k,), real)), a)
    return Analysis(components, patterns, mean, factor, scores, *spectrum)


def transform(a: Array, components: Array, mean: Array, factor: Array, advice: str) -> Array:
    """Return the scores of new samples, in their chunks. Another mask raises when computed."""
    require_same_device(new=a, components=components)
    found, mean = survey(a, working_dtype(a)), _whole(mean)
    graph = Graph([found, mean], "eof-check")
    operands = advice, block_of(found, 0), block_of(mean, 0, 0)
    graph.add("eof-check", (0, 0), kernels.valid_samples, *operands)
    samples = graph.array("eof-check", ((len(a),), (1,)), meta_like(a, bool))
    vectors = map_blocks(zero_nans, components, meta=meta_like(components))
    anomalies = _anomalies(a, mean, factor, working_dtype(a, components), for_passes=False)
    return _scores(anomalies, vectors, samples, a.chunks[0])
