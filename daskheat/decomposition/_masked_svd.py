"""The SVD of the samples and features that are not all NaN, without knowing which those are.

Zeroing them leaves the other factors as they are, but for three things that are put right
afterwards: vectors of a zero singular value may lie on the zeroed places, the shorter side
(which decides signs) may be the other one, and there may be too many modes.
"""

import numpy as np

from daskheat.backends.chunks import Chunk, namespace
from daskheat.core.adapter import Array, map_blocks, meta_like, reduce_axes
from daskheat.core.rechunk import rechunk_exactly
from daskheat.linalg._matrix.kernels.noise import noise
from daskheat.linalg._matrix.kernels.signs import phases_of, remove_phases, tie_margins
from daskheat.linalg._matrix.signs import aligned_with, deciding_entries
from daskheat.linalg._qr.api import qr
from daskheat.linalg._svd import as_count, svd


def on_valid_places(vectors: Array, missing: Array) -> Array:
    """Return orthonormal rows that are zero where the row ``missing`` is true."""
    # A vector's part on the missing places is about eps S[0] / S, so removing it changes the
    # product only by rounding errors. A vector of a zero value may lie there entirely.
    leak = reduce_axes(np.sum, abs(vectors * missing) ** 2, -1) ** 0.5
    operands = vectors, missing, leak, vectors.shape[-1]
    moved = map_blocks(_move_off_missing, *operands, chunks=vectors.chunks, meta=meta_like(vectors))
    return rechunk_exactly(qr(moved.swapaxes(-1, -2)).Q.swapaxes(-1, -2), vectors.chunks, "tasks")


def svd_of_valid(a: Array, k: int | None, advice: str) -> tuple[Array, Array, Array]:
    """Return U, S and Vh of matrices without empty chunks, with NaN for all-NaN rows and columns.

    ``advice`` ends the message about any other NaN.
    """
    k = as_count(k, a.shape)
    present = a == a  # False for NaN.
    # The NaNs are counted beside the SVD, so that no chunk waits for a pass over them all.
    zeroed = a.map_blocks(zero_nans, meta=meta_like(a))
    # The gap to one more value tells how accurate the last vector is.
    u, s, vh = svd(zeroed, k=min(k + 1, *a.shape[-2:]))
    sides = u[..., :k].swapaxes(-1, -2), vh[..., :k, :]
    valid = reduce_axes(np.any, present, -1).swapaxes(-1, -2), reduce_axes(np.any, present, -2)
    samples, features = (reduce_axes(np.sum, x, -1, np.int64) for x in valid)
    total = reduce_axes(np.sum, present, (-2, -1), np.int64)
    counts = total, samples, features, reduce_axes(np.max, total, None), advice
    count = map_blocks(_count_modes, *counts, meta=meta_like(total))

    values = s[..., None, :]
    count = aligned_with(values, count)
    is_kept = map_blocks(_is_mode, values, count, meta=meta_like(values, bool))
    margins = map_blocks(tie_margins, values, is_kept, meta=meta_like(values))
    is_kept, margins = (x[..., :k].swapaxes(-1, -2) for x in (is_kept, margins))
    s = map_blocks(_finish_values, values, count, meta=meta_like(values))[..., 0, :k]

    missing = [
        rechunk_exactly(~kept, (*x.chunks[:-2], (1,), x.chunks[-1]), "tasks")
        for kept, x in zip(valid, sides, strict=True)
    ]
    vectors = list(map(on_valid_places, sides, missing))
    entries = [deciding_entries(x, margins) for x in vectors]
    # The shorter side's vectors decide the signs, and the other side's get the same phases.
    for side, decides in enumerate([samples < features, samples >= features]):
        x, columns = vectors[side], (entries[side], entries[1 - side], decides, is_kept)
        operands = x, *(aligned_with(x, column) for column in columns), missing[side]
        vectors[side] = map_blocks(_finish_vectors, *operands, chunks=x.chunks, meta=meta_like(x))
    return vectors[0].swapaxes(-1, -2), s, vectors[1]


def zero_nans(chunk: Chunk) -> Chunk:
    """Return ``chunk`` with zeros for its NaNs."""
    xp = namespace(chunk)
    return xp.where(xp.isnan(chunk), chunk.dtype.type(0), chunk)


def _count_modes(
    present: Chunk, samples: Chunk, features: Chunk, most: Chunk, advice: str
) -> Chunk:
    """Return how many modes each matrix has, given its counts of what is not NaN.

    ``most`` is the largest count of values that are ``present`` in any matrix of the batch.
    """
    if bool((present != samples * features).any()):
        raise np.linalg.LinAlgError(
            "svd leaves out samples and features that are all NaN, but x has other NaNs too; "
            + advice
        )
    if not bool(most.any()):
        raise np.linalg.LinAlgError(
            "x is all NaN, so svd has nothing left to decompose; if a mask did that, fill the "
            "gaps instead, as with x.fillna(0)"
        )
    return namespace(samples).minimum(samples, features)


def _move_off_missing(
    vectors: Chunk, missing: Chunk, leak: Chunk, length: int, block_id: tuple[int, ...] = ()
) -> Chunk:
    """Zero the ``missing`` places, and add noise elsewhere that is no larger than the ``leak``."""
    unit = (noise(vectors, vectors.shape, *block_id) / length**0.5).astype(leak.dtype)
    return namespace(vectors).where(missing, vectors.dtype.type(0), vectors + leak * unit)


def _is_mode(values: Chunk, count: Chunk) -> Chunk:
    """Tell which of all the singular ``values`` belong to the ``count`` true modes."""
    return namespace(values).arange(values.shape[-1]) < count


def _finish_values(values: Chunk, count: Chunk) -> Chunk:
    """Return zeros past the ``count`` true modes, and NaN for a matrix without any."""
    kind, xp = values.dtype.type, namespace(values)
    return xp.where(count == 0, kind(np.nan), values * _is_mode(values, count))


def _finish_vectors(
    vectors: Chunk, own: Chunk, other: Chunk, decides: Chunk, is_kept: Chunk, missing: Chunk
) -> Chunk:
    """Give rows of Vh or of Uᵀ their signs and NaNs, and zero the modes that are not kept.

    ``own`` and ``other`` are the deciding entries of these vectors and of those on the other side.
    """
    xp = namespace(vectors)
    signed = xp.where(decides, remove_phases(vectors, own), vectors * phases_of(other))
    return xp.where(missing, vectors.dtype.type(np.nan), signed * is_kept)
