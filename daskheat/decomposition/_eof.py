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

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.pages import new_block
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
from daskheat.core.graph import Graph, pausing_gc
from daskheat.core.rechunk import in_one_chunk, rechunk_exactly
from daskheat.core.tasks import after
from daskheat.decomposition._leading import leading_modes
from daskheat.decomposition._masked_svd import on_valid_places, zero_nans
from daskheat.decomposition._moments import ColumnMoments, StripMoments, strip_moments
from daskheat.decomposition._projection import project
from daskheat.indexing.cuts import Sizes, ceil_div, nearly_even, spans, subdivide
from daskheat.linalg._matrix.batches import with_chunks
from daskheat.linalg._matrix.kernels.regions import Region
from daskheat.linalg._matrix.kernels.signs import tie_margins
from daskheat.linalg._matrix.operands import tile_budget, working_dtype
from daskheat.linalg._matrix.plan import joined_tiles
from daskheat.linalg._matrix.signs import signed_rows
from daskheat.linalg._matrix.strips import Regions
from daskheat.linalg._matrix.sums import add_up

# Two strips for each thread let one be sent while the other is worked on.
_STRIPS_A_THREAD = 2
# A smaller strip would not be worth a task.
_FEWEST_CELLS = 2**20
# The checks add up only a few counts for each strip, so one task takes many.
_FAN_IN = 32
# A slab of this many cells stays in the cache while it is centred, scaled and masked.
_SLAB_CELLS = 2**17
# The test for a dominant mode takes the SVD of about this many columns, which costs little.
_SAMPLED_COLUMNS = 256
# A mode of at least this fraction of the first one keeps three digits in single precision.
_LEAST_SHARE_IN_SINGLE = 1e-4


class Settings(NamedTuple):
    """The user's choices, and the ``advice`` that ends the message about a gap."""

    k: int
    center: bool
    standardize: bool
    advice: str
    #: The name of the user's call.
    job: str


class Prepared(NamedTuple):
    """The weighted anomalies of a matrix, with what they were made from."""

    anomalies: Array
    moments: StripMoments
    mean: Array
    factor: Array
    deviation: Array
    #: The weighted sum of squares of each strip.
    squares: Array
    #: The chunks for results over the samples, and over the features.
    rows: Sizes
    columns: Sizes


class Analysis(NamedTuple):
    """Rows over the features, then columns over the samples, then one number a mode."""

    components: Array
    patterns: Array
    mean: Array
    factor: Array
    deviation: Array
    scores: Array
    variance: Array
    ratio: Array
    north_error: Array


def _longest(a: Array, k: int, dtype: np.dtype) -> int:
    """Return how many samples or features a block of ``k`` modes, or of the means, may span."""
    nbytes = max(k * dtype.itemsize, np.result_type(dtype, float).itemsize)
    return tile_budget(dtype, a).for_results.of(nbytes).cells


def _add_check(
    graph: Graph, moments: StripMoments, rows: list[Any], count: Callable[..., Any], *require: Any
) -> TaskRef:
    """Add tasks that ``count`` each strip's faults, and one that calls ``require`` on the sum."""
    parts = [
        graph.add("eof-count", (j,), count, block_of(moments.strips, j), row)
        for j, row in enumerate(rows)
    ]
    counts = add_up(graph, "eof-sum", (), parts, _FAN_IN)
    return graph.add("eof-check", (0,), *require, counts, block_of(moments.sample_count, 0, 0))


@pausing_gc()
def _scaling(
    a: Array, moments: StripMoments, weights: Array | None, settings: Settings
) -> list[Array]:
    """Return what `_scale_strip` does for all strips, once the data is checked."""
    dtype = working_dtype(a)
    given = [] if weights is None else [weights]
    graph = Graph([moments.strips, moments.sample_count, *given], "eof", settings)
    source = None if weights is None else Regions(graph, weights, np.dtype(float))
    rows = [source and source.read(range(1), x) for x in spans(moments.widths)]
    checked = _add_check(graph, moments, rows, _count_faults, _require_valid, settings)
    results = {
        "eof-mean": (moments.widths, np.result_type(dtype, float)),
        "eof-factor": (moments.widths, np.finfo(dtype).dtype),
        "eof-deviation": (moments.widths, np.finfo(dtype).dtype),
        "eof-squares": ((1,) * len(rows), np.dtype(float)),
    }
    for j, row in enumerate(rows):
        strip = inline(after, checked, block_of(moments.strips, j))
        task = graph.add("eof-scaling", (j,), _scale_strip, settings, dtype, strip, row)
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
            graph.add("eof-centre", (i, j), _centre_tile, k * for_passes, tile, *shared)
    if not budget.holds(2 * a.size):
        # A chunk that was spilled is then read once. In memory it would only add tasks.
        graph.cut_at_once("eof-cut")
    return graph.array("eof-centre", chunks, meta_like(a, dtype))


def scores_of(anomalies: Array, components: Array, samples: Array, rows: Any) -> Array:
    """Return the products in the chunks ``rows``, with NaN outside the valid ``samples``."""
    dtype = np.result_type(anomalies.dtype, components.dtype)
    scores = with_chunks(project(anomalies, components, dtype).astype(anomalies.dtype), 0, rows)
    return map_blocks(masked, scores, with_chunks(samples, 0, rows), meta=meta_like(scores))


def prepare(a: Array, weights: Array | None, settings: Settings) -> Prepared:
    """Return the anomalies of a matrix without empty chunks, given a row of weights."""
    k, dtype = settings.k, working_dtype(a)
    moments = strip_moments(a, dtype)
    rows, columns = (subdivide(sizes, _longest(a, k, dtype)) for sizes in a.chunks)
    mean, factor, deviation, squares = _scaling(a, moments, weights, settings)
    anomalies = _anomalies(a, mean, factor, k, dtype, for_passes=True)
    mean, factor, deviation = (with_chunks(x, 1, columns) for x in (mean, factor, deviation))
    return Prepared(anomalies, moments, mean, factor, deviation, squares, rows, columns)


def analyse(a: Array, weights: Array | None, settings: Settings, *method: Any) -> Analysis:
    """Return the EOFs of what `prepare` takes."""
    k, dtype = settings.k, working_dtype(a)
    real = np.finfo(dtype).dtype
    anomalies, moments, mean, factor, deviation, squares, rows, columns = prepare(
        a, weights, settings
    )
    u, s, vh = leading_modes(anomalies, k, *method)
    s = in_one_chunk(s)
    chunks = (k,), columns
    vh = rechunk_exactly(vh, chunks, "tasks")
    vectors = on_valid_places(vh, factor != factor)
    margins = map_blocks(tie_margins, s.astype(real), meta=meta_like(s, real))[:, None]
    vectors, _ = signed_rows(vectors, margins)
    scores = scores_of(anomalies, vectors, moments.samples, rows)

    # U gets the same phases as the sign rule gave to V.
    phases = with_chunks(reduce_axes(np.sum, vectors * vh.conj(), -1), 0, (k,))
    images = project(anomalies, u.T, u.dtype, transpose=True).T
    images = rechunk_exactly(images, chunks, "tasks") * phases
    meta = meta_like(a, dtype)
    patterns = map_blocks(_patterns, images, s[:, None], factor, chunks=chunks, meta=meta)
    vectors = vectors.astype(dtype)
    components = map_blocks(masked, vectors, factor == factor, chunks=chunks, meta=meta)

    samples, total = moments.sample_count, reduce_axes(np.sum, squares, None)
    graph = Graph([s, samples, total], "eof-spectrum")
    operands = block_of(s, 0), block_of(samples, 0, 0), block_of(total, 0, 0)
    task = graph.add("eof-spectrum", (0,), _variances, real, *operands)
    labels = "eof-variance", "eof-ratio", "eof-north"
    spectrum = graph.parts(task, dict.fromkeys(labels, ((k,), real)), a)
    return Analysis(components, patterns, mean, factor, deviation, scores, *spectrum)


def transform(a: Array, components: Array, mean: Array, factor: Array, advice: str) -> Array:
    """Return the scores of new samples. Another mask raises when computed."""
    require_same_device(new=a, components=components)
    moments = strip_moments(a, working_dtype(a))
    k, dtype = len(components), working_dtype(a, components)
    graph = Graph([moments.strips, moments.samples, moments.sample_count, mean], "eof-mask", advice)
    source = Regions(graph, mean, mean.dtype)
    rows = [source.read(range(1), x) for x in spans(moments.widths)]
    checked = _add_check(graph, moments, rows, _count_changes, _require_same_mask, advice)
    for i in range(moments.samples.numblocks[0]):
        graph.add("eof-samples", (i, 0), after, checked, block_of(moments.samples, i, 0))
    samples = graph.array("eof-samples", moments.samples.chunks, meta_like(a, bool))
    vectors = map_blocks(zero_nans, components, meta=meta_like(components))
    anomalies = _anomalies(a, mean, factor, k, dtype, for_passes=False)
    return scores_of(anomalies, vectors, samples, subdivide(a.chunks[0], _longest(a, k, dtype)))


def _weights_like(moments: ColumnMoments, weights: Region | None) -> Chunk:
    xp = namespace(moments.shift)
    return xp.ones(len(moments.shift)) if weights is None else xp.asarray(weights.read())[0]


def _counts(moments: ColumnMoments, *flagged: Chunk) -> Chunk:
    """Count the valid entries, the valid features, and the features with each flag."""
    return namespace(moments.shift).stack(
        [moments.present, *(x.sum() for x in (moments.features, *flagged))]
    )


@np.errstate(all="ignore")
def _count_faults(moments: ColumnMoments, weights: Region | None) -> Chunk:
    """Return what `_require_valid` adds up over the groups of features."""
    xp, valid = namespace(moments.shift), moments.features
    factor = _weights_like(moments, weights)
    is_finite = xp.isfinite(moments.shift + moments.offset) & xp.isfinite(moments.squares)
    return _counts(moments, valid & ~is_finite, valid & ~((factor >= 0) & (factor < np.inf)))


def _require_valid(settings: Settings, counts: Chunk, samples: Chunk) -> None:
    """Refuse gaps, too little data, infinity and bad weights, given the count of ``samples``."""
    present, features, infinite, misweighted = counts
    samples = samples[0, 0]
    gaps = samples * features - present
    faults = [gaps > 0, (samples < 2) | (features < settings.k), infinite > 0, misweighted > 0]
    if not bool(namespace(counts).stack(faults).any()):
        return
    messages = [
        f"{settings.job} leaves out samples and features that are all NaN, but the data has "
        f"{int(gaps):,} other NaNs too; {settings.advice}",
        f"{settings.job} needs two samples and k={settings.k} features that are not all NaN, but "
        f"there are {int(samples)} and {int(features)}",
        "the data holds infinity, or values whose squares overflow; mask those first, as with "
        "x.where(np.isfinite(x)), or scale them down",
        "weights must be finite and not negative wherever the data is not masked",
    ]
    raise ValueError(next(text for text, fault in zip(messages, faults, strict=True) if fault))


@np.errstate(all="ignore")
def _scale_strip(
    settings: Settings, dtype: np.dtype, moments: ColumnMoments, weights: Region | None
) -> tuple[Chunk, ...]:
    """Return rows of means, factors and deviations, NaN if masked; and the weighted squares.

    The means stay in double precision, or their rounding would be a mode of its own.
    """
    xp, count = namespace(moments.shift), moments.samples
    mean = moments.shift + moments.offset
    factor = _weights_like(moments, weights)
    squares = xp.maximum(moments.squares, 0)
    deviation = (squares / (count - 1)) ** 0.5
    if settings.standardize:
        factor = factor / xp.where(squares > 0, deviation, 1)
    if not settings.center:
        squares, mean = squares + count * abs(mean) ** 2, xp.zeros_like(mean)
    total = xp.where(moments.features, factor**2 * squares, 0).sum()
    mean, *rows = (xp.where(moments.features, x, np.nan)[None] for x in (mean, factor, deviation))
    return mean, *(x.astype(np.finfo(dtype).dtype) for x in rows), total[None, None]


def _has_dominant_mode(k: int, tile: Region, offsets: Chunk, factors: Chunk) -> bool:
    """Tell from a sample whether a tile's ``k``-th mode may be far smaller than its first."""
    xp, (m, n) = namespace(offsets), tile.shape
    rows = range(0, m, max(1, m // (2 * k + 2)))
    sample = xp.concatenate([tile.read(range(i, i + 1)) for i in rows])
    every = slice(None, None, max(1, n // max(_SAMPLED_COLUMNS, 4 * k)))
    sample = (sample[:, every] - offsets[:, every]) * factors[:, every]
    values = backend(sample).svd(xp.where(xp.isfinite(sample), sample, 0), False)
    return len(values) < k or bool(values[k - 1] < _LEAST_SHARE_IN_SINGLE * values[0])


@np.errstate(all="ignore")
def _centre_tile(k: int, tile: Region, mean: Region, factor: Region) -> Chunk:
    """Return ``(tile - mean) * factor``, with zeros for NaN.

    The result is in double precision if rounding it again could change one of ``k`` modes.
    """
    xp, ops = namespace(tile.like), backend(tile.like)
    m, n = tile.shape
    offsets, factors = (xp.asarray(x.read()) for x in (mean, factor))
    is_single = np.finfo(tile.dtype).bits < 64
    if k > 1 and is_single and _has_dominant_mode(k, tile, offsets, factors):
        tile = tile.astype(np.result_type(tile.dtype, float))
    result = new_block(tile.like, tile.shape, tile.dtype)
    height = ops.slab(max(1, _SLAB_CELLS // n), m)
    for rows in tile.steps(0, height, height):
        slab = xp.subtract(tile.read(rows), offsets, out=result[rows.start : rows.stop])
        slab *= factors
        xp.copyto(slab, 0, where=slab != slab)
    return result


def _count_changes(moments: ColumnMoments, mean: Region) -> Chunk:
    """Return what `_require_same_mask` adds up over the groups of features."""
    xp = namespace(moments.shift)
    used = ~xp.isnan(xp.asarray(mean.read())[0])
    return _counts(moments, used & ~moments.features, moments.features & ~used)


def _require_same_mask(advice: str, counts: Chunk, samples: Chunk) -> None:
    """Refuse new samples with another mask than the analysed ones, unless they are all NaN."""
    present, features, lost, gained = counts
    gaps = samples[0, 0] * features - present
    if bool((present > 0) & (gaps + lost + gained > 0)):
        lost, gained, gaps = int(lost), int(gained), int(gaps)
        raise ValueError(
            f"new must have the mask of the data that was analysed, but {lost:,} features that "
            f"were used are all NaN, {gained:,} that were masked have values, and it has {gaps:,} "
            f"other NaNs; {advice}"
        )


def masked(values: Chunk, valid: Chunk) -> Chunk:
    """Return the values with NaN where they are not ``valid``."""
    return namespace(values).where(valid, values, values.dtype.type(np.nan))


@np.errstate(all="ignore")
def _patterns(images: Chunk, values: Chunk, factor: Chunk) -> Chunk:
    """Return what one unit of each score adds to the data, given ``Uᴴ`` times the anomalies.

    Dividing the components by the factors would give the same in exact arithmetic. But at a pole
    the weight is next to zero, and the component there is only rounding errors.
    """
    xp, eps = namespace(images), float(np.finfo(images.dtype).eps)
    is_lost = (values <= eps * values.max()) | (factor == 0)
    ratios = xp.where(is_lost, 0, images / values / factor)
    dtype = np.result_type(factor.dtype, "F" if images.dtype.kind == "c" else "f")
    return masked(ratios.astype(dtype), factor == factor)


@np.errstate(all="ignore")
def _variances(real: np.dtype, values: Chunk, samples: Chunk, total: Chunk) -> tuple[Chunk, ...]:
    """Return each mode's variance, its share of the total, and North's sampling error."""
    count, total = samples[0, 0], total[0, 0]
    squares = values.astype(float) ** 2
    variance = squares / (count - 1)
    ratio = squares / namespace(total).where(total > 0, total, 1)
    return tuple(x.astype(real) for x in (variance, ratio, variance * (2 / count) ** 0.5))
