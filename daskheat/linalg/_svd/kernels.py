"""The SVD of small factors."""

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, adjoint, namespace
from daskheat.backends.threads import one_blas_thread
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.kernels.signs import signed_pairs, tie_margins


def require_finite(place: Place, matrices: Chunk) -> None:
    """Refuse what LAPACK and cuSOLVER cannot decompose."""
    place.require_finite("SVD", namespace(matrices).isfinite(matrices).all(axis=(-2, -1)))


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
    # The gap to one more value tells how accurate the last vector is.
    u, s, vh = backend(matrices).svd(matrices, True, k + 1)
    u, vh = signed_pairs(u[..., :k], vh[..., :k, :], tie_margins(s)[..., :k])
    return u, s[..., :k].copy(), vh
