"""The eigenvalues and eigenvectors of whole matrices."""

from contextlib import nullcontext

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, adjoint, namespace, require_dense_chunk
from daskheat.backends.threads import one_blas_thread
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.kernels.signs import ascending_margins, signed_columns

# A single matrix of this side is all the work there is, so BLAS may use the other cores.
_THREADED_SIDE = 1024


def require_finite(lower: bool, place: Place, stack: Chunk) -> None:
    """Refuse NaN and infinity in the triangle that counts."""
    require_dense_chunk(stack)
    xp = namespace(stack)
    spoilt = (xp.tril if lower else xp.triu)(~xp.isfinite(stack))
    place.require_finite("eigh", ~spoilt.any(axis=(-2, -1)))


def decompose(
    dtype: np.dtype, lower: bool, wanted: range, vectors: bool, stack: Chunk
) -> tuple[Chunk, ...]:
    """Return the ``wanted`` of the ascending values and, if asked, their signed ``vectors``."""
    xp, (*batch, n, _) = namespace(stack), stack.shape
    if not stack.size:
        values = xp.zeros((*batch, len(wanted)), np.finfo(dtype).dtype)
        return (values, xp.zeros((*batch, n, len(wanted)), dtype))[: 1 + vectors]
    stack, ops = stack.astype(dtype, copy=False), backend(stack)
    stack = stack if lower else adjoint(stack)
    with nullcontext() if n >= _THREADED_SIDE and not batch else one_blas_thread():
        if not vectors:
            return (ops.eigh(stack, False, slice(wanted.start, wanted.stop)).copy(),)
        # The gap to the next value tells how accurate the last vector is.
        first = max(0, wanted.start - 1)
        values, found = ops.eigh(stack, True, slice(first, wanted.stop + 1))
    # Where an end of the spectrum is left out, the largest entry stands for the norm.
    norm = abs(xp.tril(stack)).max(axis=(-2, -1))[..., None] if len(wanted) < n else None
    kept, margins = (
        slice(wanted.start - first, wanted.stop - first),
        ascending_margins(values, norm),
    )
    return values[..., kept].copy(), signed_columns(found[..., kept], margins[..., kept])
