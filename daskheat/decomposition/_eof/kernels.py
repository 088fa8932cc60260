"""Centring and weighting a field, and the checks on its mask."""

from typing import NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.decomposition._moments.kernels import ColumnMoments
from daskheat.linalg._matrix.kernels.regions import Region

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


def _weights_like(moments: ColumnMoments, weights: Region | None) -> Chunk:
    xp = namespace(moments.shift)
    return xp.ones(len(moments.shift)) if weights is None else xp.asarray(weights.read())[0]


def _counts(moments: ColumnMoments, *flagged: Chunk) -> Chunk:
    """Count the valid entries, the valid features, and the features with each flag."""
    return namespace(moments.shift).stack(
        [moments.present, *(x.sum() for x in (moments.features, *flagged))]
    )


@np.errstate(all="ignore")
def count_faults(moments: ColumnMoments, weights: Region | None) -> Chunk:
    """Return what `require_valid` adds up over the groups of features."""
    xp, valid = namespace(moments.shift), moments.features
    factor = _weights_like(moments, weights)
    is_finite = xp.isfinite(moments.shift + moments.offset) & xp.isfinite(moments.squares)
    return _counts(moments, valid & ~is_finite, valid & ~((factor >= 0) & (factor < np.inf)))


def require_valid(settings: Settings, counts: Chunk, samples: Chunk) -> None:
    """Refuse gaps, too little data, infinity and bad weights, given the count of ``samples``."""
    present, features, infinite, misweighted = counts
    samples = samples[0, 0]
    gaps = samples * features - present
    faults = [gaps > 0, (samples < 2) | (features < settings.k), infinite > 0, misweighted > 0]
    if not bool(namespace(counts).stack(faults).any()):
        return
    messages = [
        "eof leaves out samples and features that are all NaN, but the data has "
        f"{int(gaps):,} other NaNs too; {settings.advice}",
        f"eof needs two samples and k={settings.k} features that are not all NaN, but there are "
        f"{int(samples)} and {int(features)}",
        "the data holds infinity, or values whose squares overflow; mask those first, as with "
        "x.where(np.isfinite(x)), or scale them down",
        "weights must be finite and not negative wherever the data is not masked",
    ]
    raise ValueError(next(text for text, fault in zip(messages, faults, strict=True) if fault))


@np.errstate(all="ignore")
def scaling(
    settings: Settings, dtype: np.dtype, moments: ColumnMoments, weights: Region | None
) -> tuple[Chunk, ...]:
    """Return rows of means and factors, NaN where masked, and the weighted sum of squares.

    The means stay in double precision, or their rounding would be a mode of its own.
    """
    xp, count = namespace(moments.shift), moments.samples
    mean = moments.shift + moments.offset
    factor = _weights_like(moments, weights)
    squares = xp.maximum(moments.squares, 0)
    if settings.standardize:
        factor = factor / xp.where(squares > 0, squares / (count - 1), 1) ** 0.5
    if not settings.center:
        squares, mean = squares + count * abs(mean) ** 2, xp.zeros_like(mean)
    total = xp.where(moments.features, factor**2 * squares, 0).sum()
    mean, factor = (xp.where(moments.features, x, np.nan)[None] for x in (mean, factor))
    return mean, factor.astype(np.finfo(dtype).dtype), total[None, None]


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
def anomalies(k: int, tile: Region, mean: Region, factor: Region) -> Chunk:
    """Return ``(tile - mean) * factor``, with zeros for NaN.

    The result is in double precision if rounding it again could change one of ``k`` modes.
    """
    xp, ops = namespace(tile.like), backend(tile.like)
    m, n = tile.shape
    offsets, factors = (xp.asarray(x.read()) for x in (mean, factor))
    is_single = np.finfo(tile.dtype).bits < 64
    if k > 1 and is_single and _has_dominant_mode(k, tile, offsets, factors):
        tile = tile.astype(np.result_type(tile.dtype, float))
    result = xp.empty(tile.shape, tile.dtype)
    height = ops.slab(max(1, _SLAB_CELLS // n), m)
    for rows in tile.steps(0, height, height):
        slab = xp.subtract(tile.read(rows), offsets, out=result[rows.start : rows.stop])
        slab *= factors
        xp.copyto(slab, 0, where=slab != slab)
    return result


def count_changes(moments: ColumnMoments, mean: Region) -> Chunk:
    """Return what `require_same_mask` adds up over the groups of features."""
    xp = namespace(moments.shift)
    used = ~xp.isnan(xp.asarray(mean.read())[0])
    return _counts(moments, used & ~moments.features, moments.features & ~used)


def require_same_mask(advice: str, counts: Chunk, samples: Chunk) -> None:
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
def patterns(images: Chunk, values: Chunk, factor: Chunk) -> Chunk:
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
def variances(real: np.dtype, values: Chunk, samples: Chunk, total: Chunk) -> tuple[Chunk, ...]:
    """Return each mode's variance, its share of the total, and North's sampling error."""
    count, total = samples[0, 0], total[0, 0]
    squares = values.astype(float) ** 2
    variance = squares / (count - 1)
    ratio = squares / namespace(total).where(total > 0, total, 1)
    return tuple(x.astype(real) for x in (variance, ratio, variance * (2 / count) ** 0.5))
