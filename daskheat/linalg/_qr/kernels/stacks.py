"""QR of a stack of small matrices in one task."""

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.threads import one_blas_thread
from daskheat.linalg._matrix.kernels.tiles import TileSpec
from daskheat.linalg._qr.kernels import householder

# From this many elements on, a loop over our kernels beats NumPy's, which holds the GIL.
_LOOP_ELEMENTS = 2**14


def _looped_qr(stack: np.ndarray, inner: int, with_q: bool) -> tuple[Chunk, ...]:
    *batch, m, n = stack.shape
    q = np.empty((*batch, m, inner if with_q else 0), stack.dtype)
    r = np.zeros((*batch, inner, n), stack.dtype)
    for index in np.ndindex(*batch):
        reflector = householder.factor(TileSpec.topped_by(stack[index], m), True, stack[index])
        r[index][: min(m, n)] = reflector.r
        if with_q:
            unit = np.eye(inner, dtype=r.dtype)
            q[index] = householder.apply_q([reflector], TileSpec.topped_by(unit, m), unit)
    return (q, r) if with_q else (r,)


@one_blas_thread()
@np.errstate(invalid="ignore")
def qr_stack(mode: str, stack: Chunk) -> tuple[Chunk, ...]:
    """Return ``(Q, R)``, or ``(R,)`` in mode ``"r"``, with R's diagonal non-negative."""
    xp, (m, n) = namespace(stack), stack.shape[-2:]
    k = min(m, n)
    if backend(stack).LOOPS_OVER_STACKS and m * n >= _LOOP_ELEMENTS:
        return _looped_qr(stack, m if mode == "complete" else k, mode != "r")
    found = backend(stack).qr_stack(stack, mode)
    *q, r = (found,) if mode == "r" else found
    signs = householder.diagonal_signs(r)
    backend(r).scale(r[..., :k, :], signs[..., None])
    if q:
        q[0][..., :k] *= signs[..., None, :]
    return (*q, xp.triu(r))
