"""Centring and weighting a field, and the checks on its mask."""

from typing import NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.decomposition._survey.kernels import Survey
from daskheat.linalg._matrix.kernels.regions import Region

_SLAB_CELLS = 2**17


class Settings(NamedTuple):
    """The user's choices, and the ``advice`` that ends the message about a gap."""

    k: int
    center: bool
    standardize: bool
    advice: str


def _require_sound(settings: Settings, found: Survey, mean: Chunk, weights: Chunk) -> None:
    xp, valid = namespace(mean), found.features
    samples, features = found.samples.sum(), valid.sum()
    faults = [
        found.has_gaps(),
        (samples < 2) | (features < settings.k),
        (valid & ~(xp.isfinite(mean) & xp.isfinite(found.squares))).any(),
        (valid & ~((weights >= 0) & (weights < np.inf))).any(),
    ]
    if not bool(xp.stack(faults).any()):
        return
    messages = [
        "eof leaves out samples and features that are all NaN, but the data has "
        f"{int(samples * features - found.present):,} other NaNs too; {settings.advice}",
        f"eof needs two samples and k={settings.k} features that are not all NaN, but there are "
        f"{int(samples)} and {int(features)}",
        "the data holds infinity, or values whose squares overflow; mask those first, as with "
        "x.where(np.isfinite(x)), or scale them down",
        "weights must be finite and not negative wherever the data is not masked",
    ]
    raise ValueError(next(text for text, fault in zip(messages, faults, strict=True) if fault))


@np.errstate(all="ignore")
def scaling(
    settings: Settings, dtype: np.dtype, found: Survey, weights: Chunk
) -> tuple[Chunk, ...]:
    """Return rows of means and factors, NaN where masked; the valid samples; the total squares.

    The means stay in double precision, or their rounding would be a mode of its own.
    """
    xp, count, mean = namespace(found.shift), found.samples.sum(), found.shift + found.offset
    factor = xp.ones(len(mean)) if weights is None else xp.asarray(weights).astype(float)
    _require_sound(settings, found, mean, factor)
    squares = xp.maximum(found.squares, 0)
    if settings.standardize:
        factor = factor / xp.where(squares > 0, squares / (count - 1), 1) ** 0.5
    if not settings.center:
        squares, mean = squares + count * abs(mean) ** 2, xp.zeros_like(mean)
    total = xp.where(found.features, factor**2 * squares, 0).sum()
    mean, factor = (xp.where(found.features, x, np.nan)[None] for x in (mean, factor))
    return (
        mean,
        factor.astype(np.finfo(dtype).dtype),
        found.samples[:, None],
        total[None],
    )


@np.errstate(all="ignore")
def anomalies(tile: Region, mean: Region, factor: Region) -> Chunk:
    """Return ``(tile - mean) * factor``, with zeros for NaN."""
    xp, ops, (m, n) = namespace(tile.like), backend(tile.like), tile.shape
    offsets, factors = (xp.asarray(x.read()) for x in (mean, factor))
    result, height = xp.empty(tile.shape, tile.dtype), ops.slab(max(1, _SLAB_CELLS // n), m)
    for rows in tile.steps(0, height, height):
        slab = xp.subtract(tile.read(rows), offsets, out=result[rows.start : rows.stop])
        slab *= factors
        xp.copyto(slab, 0, where=slab != slab)
    return result


def valid_samples(advice: str, found: Survey, mean: Chunk) -> Chunk:
    """Return the column of new samples that are not all NaN, if they have the mask of ``mean``."""
    xp = namespace(found.shift)
    used, is_empty = ~xp.isnan(xp.asarray(mean)[0]), ~found.samples.any()
    if bool(~is_empty & (found.has_gaps() | (used != found.features).any())):
        lost, gained = int((used & ~found.features).sum()), int((found.features & ~used).sum())
        gaps = int(found.samples.sum() * found.features.sum() - found.present)
        raise ValueError(
            f"new must have the mask of the data that was analysed, but {lost:,} features that "
            f"were used are all NaN, {gained:,} that were masked have values, and it has {gaps:,} "
            f"other NaNs; {advice}"
        )
    return found.samples[:, None]


def masked(values: Chunk, valid: Chunk) -> Chunk:
    """Return the values with NaN where they are not ``valid``."""
    return namespace(values).where(valid, values, values.dtype.type(np.nan))


@np.errstate(all="ignore")
def patterns(images: Chunk, values: Chunk, factor: Chunk) -> Chunk:
    """Return what one unit of each score adds to the data, given ``Uᴴ`` times the anomalies.

    The components over the factors would be the same but for rounding, which at a pole, where
    the weight is next to zero, is all there is.
    """
    xp, eps = namespace(images), float(np.finfo(images.dtype).eps)
    is_lost = (values <= eps * values.max()) | (factor == 0)
    return masked(xp.where(is_lost, 0, images / values / factor), factor == factor)


@np.errstate(all="ignore")
def variances(values: Chunk, samples: Chunk, total: Chunk) -> tuple[Chunk, Chunk, Chunk]:
    """Return each mode's variance, its share of the total, and North's sampling error."""
    count, squares = samples.sum(), values.astype(float) ** 2
    variance, ratio = squares / (count - 1), squares / namespace(total).where(total > 0, total, 1)
    variance, ratio, error = (
        x.astype(values.dtype) for x in (variance, ratio, variance * (2 / count) ** 0.5)
    )
    return variance, ratio, error
