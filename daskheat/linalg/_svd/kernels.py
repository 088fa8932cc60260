"""The SVD of small factors."""

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, adjoint, namespace
from daskheat.backends.threads import one_blas_thread
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.kernels.signs import first_from, phases_of, tie_margins, turned


def require_finite(place: Place, matrices: Chunk) -> None:
    """Refuse what LAPACK and cuSOLVER cannot decompose."""
    finite = namespace(matrices).isfinite(matrices).all(axis=(-2, -1))
    if not bool(finite.all()):
        raise np.linalg.LinAlgError(
            f"SVD did not converge: {place.name(~finite)} holds NaN or infinity; replace those "
            "entries first, as with da.where(da.isfinite(a), a, 0), or in a DataArray with "
            "a.where(np.isfinite(a), 0)"
        )


@one_blas_thread()
def singular_values(k: int, matrices: Chunk) -> tuple[Chunk]:
    """Return the ``k`` largest singular values of each matrix."""
    xp = namespace(matrices)
    if not matrices.size:
        return (xp.zeros((*matrices.shape[:-2], k), matrices.real.dtype),)
    return (backend(matrices).svd(matrices, compute_uv=False)[..., :k].copy(),)


@one_blas_thread()
def decompose(k: int, matrices: Chunk) -> tuple[Chunk, Chunk, Chunk]:
    """Return ``k`` leading triplets, with the sign rule applied to the shorter side's vectors."""
    xp, (*batch, m, n) = namespace(matrices), matrices.shape
    if not matrices.size:
        u, vh = (xp.zeros((*batch, *shape), matrices.dtype) for shape in ((m, k), (k, n)))
        return u, singular_values(k, matrices)[0], vh
    if m < n:
        v, s, uh = decompose(k, adjoint(matrices))
        return adjoint(uh), s, adjoint(v)
    u, s, vh = backend(matrices).svd(matrices, compute_uv=True)
    vh, margins = vh[..., :k, :], tie_margins(s)[..., :k, None]
    entries = first_from(vh, abs(vh).max(axis=-1, keepdims=True) * (1 - margins))
    return u[..., :k] * phases_of(entries).swapaxes(-1, -2), s[..., :k].copy(), turned(vh, entries)
