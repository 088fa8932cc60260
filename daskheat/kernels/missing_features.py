"""The steps around an SVD that ignores all-NaN features."""

import numpy as np

from daskheat.kernels.namespace import Chunk, namespace


def zero_missing(chunk: Chunk, missing: Chunk) -> Chunk:
    """Return ``chunk`` with zeros in the ``missing`` features, which must be just its NaNs."""
    xp = namespace(chunk)
    if bool((xp.isnan(chunk) != missing).any()):
        raise np.linalg.LinAlgError(
            "svd ignores only features that are NaN in every sample, but one is NaN in some; "
            "fill the gaps, or mask such features with x.where(x.notnull().all(sample_dim))"
        )
    return xp.where(missing, chunk.dtype.type(0), chunk)


def move_off_missing(
    vh: Chunk, missing: Chunk, leak: Chunk, modes: Chunk, features: Chunk, count: int
) -> Chunk:
    """Trade each vector's part on missing features, of norm ``leak``, for noise on the others.

    The noise is a hash of the numbers of the mode and the feature, and at most ``leak`` in norm.
    """
    xp = namespace(vh)
    angles = xp.asarray(modes + 1.0) * 78.233 + xp.asarray(features + 1.0) * 12.9898
    noise = ((xp.sin(angles) * 43758.5453) % 1 - 0.5) * (2 / count**0.5)
    return xp.where(missing, vh.dtype.type(0), vh + leak * noise.astype(leak.dtype))


def largest_entries(vectors: Chunk) -> Chunk:
    """Return each row's largest entry, or the first of those that tie up to rounding."""
    xp, sizes = namespace(vectors), abs(vectors)
    near = 1 - 64 * float(np.finfo(vectors.dtype).eps)
    place = (sizes >= near * sizes.max(axis=-1, keepdims=True)).argmax(axis=-1)
    return (vectors * (xp.arange(vectors.shape[-1]) == place[..., None])).sum(-1, keepdims=True)


def mode_factors(largest: Chunk, valid: Chunk, modes: Chunk, samples: int) -> Chunk:
    """Return the phase to take out of each row of Vh, or 0 for a mode past the ``valid`` count.

    With more valid features than samples U decides the sign, and has done so already.
    """
    xp, kind = namespace(largest), largest.dtype.type
    largest = xp.where((valid <= samples) & (largest != 0), largest, kind(1))
    return xp.where(xp.asarray(modes) < valid, largest / abs(largest), kind(0))


def finish_vectors(vh: Chunk, factors: Chunk, largest: Chunk, missing: Chunk) -> Chunk:
    """Return ``vh`` without the phases ``factors``, and with NaN in the missing features."""
    xp = namespace(vh)
    turned = vh * factors.conj()
    if vh.dtype.kind == "c":
        turned = xp.where((vh == largest) & (factors != 1), abs(turned), turned)
    return xp.where(missing, vh.dtype.type(np.nan), turned)
