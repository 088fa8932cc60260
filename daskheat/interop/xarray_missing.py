"""The SVD of the features that are not all NaN, without knowing which those are.

Zeroing them leaves the other features' factors as they are, but for three things that are put
right afterwards: vectors of a zero singular value may lie on the zeroed features, the shorter
side (which decides signs) may be the other one, and there may be more modes than features.
"""

import dask.array as da
import numpy as np

from daskheat.graph import meta_like
from daskheat.kernels import missing_features as kernels
from daskheat.linalg.batches import with_chunks
from daskheat.linalg.orthogonal import qr
from daskheat.linalg.singular import svd
from daskheat.rechunking import rechunk_exactly


def svd_of_valid(a: da.Array, k: int | None) -> tuple[da.Array, da.Array, da.Array]:
    """Return U, S and Vh of matrices without empty chunks, with NaN in Vh for all-NaN columns."""
    m, n = a.shape[-2:]
    # Every chunk is checked against the first sample, so none waits for a pass over them all.
    missing = da.isnan(a[..., :1, :])
    zeroed = da.map_blocks(kernels.zero_missing, a, missing, chunks=a.chunks, meta=meta_like(a))
    u, s, vh = svd(zeroed, k=k)
    chunks, meta = vh.chunks, meta_like(vh)
    # svd regroups a batch, and map_blocks pairs blocks by number.
    missing = rechunk_exactly(missing, (*chunks[:-2], (1,), chunks[-1]), "tasks")
    modes = da.arange(vh.shape[-2], chunks=(chunks[-2],))[:, None]
    features = da.arange(n, chunks=(chunks[-1],))

    # A vector leaks about eps * S[0] / S, so this moves the product only by rounding errors.
    leak = da.sqrt((abs(vh * missing) ** 2).sum(axis=-1, keepdims=True))
    vh = da.map_blocks(
        kernels.move_off_missing, vh, missing, leak, modes, features, n, chunks=chunks, meta=meta
    )
    vh = rechunk_exactly(qr(vh.swapaxes(-1, -2)).Q.swapaxes(-1, -2), chunks, "tasks")

    column = (*chunks[:-1], (1,))
    candidates = vh.map_blocks(
        kernels.largest_entries, chunks=(*chunks[:-1], (1,) * len(chunks[-1])), meta=meta
    )
    candidates = with_chunks(candidates, -1, (len(chunks[-1]),))
    largest = candidates.map_blocks(kernels.largest_entries, chunks=column, meta=meta)
    valid = (~missing).sum(axis=-1, keepdims=True, dtype=np.int64)
    factors = da.map_blocks(
        kernels.mode_factors, largest, valid, modes, m, chunks=column, meta=meta
    )
    vh = da.map_blocks(
        kernels.finish_vectors, vh, factors, largest, missing, chunks=chunks, meta=meta
    )
    return u * factors.swapaxes(-1, -2), s * (factors[..., 0] != 0), vh
