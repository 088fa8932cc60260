"""The SVD of the samples and features that are not all NaN, without knowing which those are.

Zeroing them leaves the other factors as they are, but for three things that are put right
afterwards: vectors of a zero singular value may lie on the zeroed places, the shorter side
(which decides signs) may be the other one, and there may be too many modes.
"""

import numpy as np

from daskheat.core.adapter import Array, arange, map_blocks, meta_like, reduce_axes
from daskheat.core.rechunk import rechunk_exactly
from daskheat.decomposition._masked_svd import kernels
from daskheat.linalg._matrix.batches import with_chunks
from daskheat.linalg._matrix.kernels.signs import first_from, tie_margins
from daskheat.linalg._qr.api import qr
from daskheat.linalg._svd.api import as_count, svd


def _beside(column: Array, vectors: Array) -> Array:
    """Return a column, or one number a matrix, in blocks that pair with those of ``vectors``."""
    rows = (1,) if column.shape[-2] == 1 else vectors.chunks[-2]
    return rechunk_exactly(column, (*vectors.chunks[:-2], rows, (1,)), "tasks")


def on_valid_places(vectors: Array, missing: Array) -> Array:
    """Return orthonormal rows that are zero where the row ``missing`` is true."""
    chunks, length = vectors.chunks, vectors.shape[-1]
    modes = arange(vectors.shape[-2], chunks=(chunks[-2],))[:, None]
    places = arange(length, chunks=(chunks[-1],))
    # A vector leaks about eps * S[0] / S, so this moves the product only by rounding errors.
    leak = reduce_axes(np.sum, abs(vectors * missing) ** 2, -1) ** 0.5
    operands = vectors, missing, leak, modes, places, length
    moved = map_blocks(kernels.move_off_missing, *operands, chunks=chunks, meta=meta_like(vectors))
    return rechunk_exactly(qr(moved.swapaxes(-1, -2)).Q.swapaxes(-1, -2), chunks, "tasks")


def deciding_entries(vectors: Array, margins: Array) -> Array:
    """Return, as a column, each row's first entry that ties with its largest."""
    *outer, across = vectors.chunks
    least = reduce_axes(np.max, abs(vectors), -1) * (1 - _beside(margins, vectors))
    meta, column = meta_like(vectors), (*outer, (1,))
    firsts = map_blocks(first_from, vectors, least, chunks=(*outer, (1,) * len(across)), meta=meta)
    firsts = with_chunks(firsts, -1, (len(across),))
    return map_blocks(first_from, firsts, least, chunks=column, meta=meta)


def svd_of_valid(a: Array, k: int | None, advice: str) -> tuple[Array, Array, Array]:
    """Return U, S and Vh of matrices without empty chunks, with NaN for all-NaN rows and columns.

    ``advice`` ends the message about any other NaN.
    """
    k, present = as_count(k, a.shape), a == a  # False for NaN.
    # The NaNs are counted beside the SVD, so that no chunk waits for a pass over them all.
    zeroed = a.map_blocks(kernels.zero_nans, meta=meta_like(a))
    # The gap to one more value tells how accurate the last vector is.
    u, s, vh = svd(zeroed, k=min(k + 1, *a.shape[-2:]))
    sides = u[..., :k].swapaxes(-1, -2), vh[..., :k, :]
    valid = reduce_axes(np.any, present, -1).swapaxes(-1, -2), reduce_axes(np.any, present, -2)
    samples, features = (reduce_axes(np.sum, x, -1, np.int64) for x in valid)
    total = reduce_axes(np.sum, present, (-2, -1), np.int64)
    counts = total, samples, features, reduce_axes(np.max, total, None), advice
    count = map_blocks(kernels.count_modes, *counts, meta=meta_like(total))

    values = s[..., None, :]
    count = _beside(count, values)
    true = map_blocks(kernels.is_mode, values, count, meta=meta_like(values, bool))
    margins = map_blocks(tie_margins, values, true, meta=meta_like(values))
    true, margins = (x[..., :k].swapaxes(-1, -2) for x in (true, margins))
    s = map_blocks(kernels.finish_values, values, count, meta=meta_like(values))[..., 0, :k]

    missing = [
        rechunk_exactly(~kept, (*x.chunks[:-2], (1,), x.chunks[-1]), "tasks")
        for kept, x in zip(valid, sides, strict=True)
    ]
    vectors = list(map(on_valid_places, sides, missing))
    entries = [deciding_entries(x, margins) for x in vectors]
    for side, decides in enumerate([samples < features, samples >= features]):
        x, columns = vectors[side], (entries[side], entries[1 - side], decides, true)
        operands = x, *(_beside(column, x) for column in columns), missing[side]
        vectors[side] = map_blocks(
            kernels.finish_vectors, *operands, chunks=x.chunks, meta=meta_like(x)
        )
    return vectors[0].swapaxes(-1, -2), s, vectors[1]
