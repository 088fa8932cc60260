"""The leading modes for an analysis, by the cheaper of two methods, and their noise floor."""

from typing import Any

import numpy as np

from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.cuda import LARGEST_SIDE
from daskheat.core.adapter import Array, compute_together
from daskheat.core.workers import is_on_gpu
from daskheat.linalg._krylov.api import as_iteration, leading_triplets
from daskheat.linalg._krylov.kernels.lanczos import RitzPairs
from daskheat.linalg._krylov.plan import Iteration, block_width
from daskheat.linalg._matrix.batches import with_chunks
from daskheat.linalg._matrix.operands import working_dtype
from daskheat.linalg._operator.graph import Operator
from daskheat.linalg._svd import svd

# With a shorter side of up to this many blocks, a QR costs less than the iteration's passes.
_FEW_BLOCKS = 16
#: The method that each of scikit-learn's names for a solver stands for.
SOLVERS = {"auto": "auto", "full": "direct", "randomized": "randomized"}


def accurate_iteration(a: Array, k: int, tol: Any, passes: Any, seed: Any) -> Iteration:
    """Return the settings for an analysis, whose vectors must be good too, not just its values."""
    iteration = as_iteration(a, "randomized", k, tol, passes, seed)
    assert iteration
    tighter = float(np.finfo(working_dtype(a)).eps) ** (2 / 3)
    return iteration._replace(tol=tighter) if iteration.is_auto else iteration


def centred(a: Array, mean: Array | None, factors: Array | None, dtype: np.dtype) -> Array:
    """Return ``(a - mean) * factors``, for two optional rows."""
    a = a if mean is None else a - with_chunks(mean, 0, a.chunks[1])
    return (a if factors is None else a * with_chunks(factors, 0, a.chunks[1])).astype(dtype)


def _without_iterating(operator: Operator, k: int) -> RitzPairs:
    """Compute the pairs of a dense matrix that the iteration failed to find."""
    double = np.result_type(working_dtype(operator.like), float)
    a = centred(operator.like, operator.mean, operator.factors, double)
    tall = a.T if operator.transposed else a
    # Only divide and conquer can do without one task that holds the whole triangular factor.
    method = "divide" if is_on_gpu(a) and min(a.shape) > LARGEST_SIDE["gesvd"] else "direct"
    try:
        found = svd(tall, k=k + 1, method=method)
    except MemoryError:
        found = svd(tall, k=k + 1, method="divide")
    s, vh = compute_together(found[1:])
    return RitzPairs(s, vh[:k].conj(), namespace(s).zeros(k), float(s[0]), a.dtype)


def leading_modes(
    a: Array,
    k: int,
    method: str,
    tol: Any = "auto",
    passes: Any = None,
    seed: Any = 0,
    mean: Array | None = None,
    factors: Array | None = None,
) -> list[Array]:
    """Return U, S and Vh of a dense matrix that is `centred`, in any chunks.

    ``method`` is "auto", "direct" or "randomized". The results are in double precision, so that a
    dominant mode does not drown the others. Only "direct" keeps to the data's own, as LAPACK does.
    """
    iteration = accurate_iteration(a, k, tol, passes, seed)
    side = min(a.shape)
    iterates = method == "randomized" or (method == "auto" and side > _FEW_BLOCKS * block_width(k))
    if iterates and iteration.pays(k, side):
        fallback = _without_iterating if method == "auto" else None
        return leading_triplets(a, k, iteration, True, mean, factors, fallback)
    dtype = np.result_type(working_dtype(a), "f" if method == "direct" else float)
    return list(svd(centred(a, mean, factors, dtype), k=k))


def data_scales(vectors: Chunk, shares: Chunk) -> Chunk:
    """Return the size of the data where each mode lies, relative to the largest singular value.

    That is ``Σ_j |v_j| d_j`` for a mode v, where d_j is the norm of the data's column j. The modes
    are the rows of ``vectors``, and ``shares`` are their singular values over the largest.
    """
    sizes = abs(vectors)
    return sizes @ ((shares**2) @ sizes**2) ** 0.5


def noise_floor(scales: Chunk, dtype: np.dtype) -> Chunk:
    """Return the singular value, over the largest, that rounding alone could give each mode.

    Such a mode has an amplitude of a few units in the last place of the entries where it lies.
    So a large mean, or a feature in large units, hides no mode that the data still resolves.
    """
    return namespace(scales).maximum(2 * float(np.finfo(dtype).eps) * scales, np.finfo(float).eps)
