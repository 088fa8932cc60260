"""The leading modes for an analysis, by the cheaper of two accurate methods."""

from typing import Any

from daskheat.core.adapter import Array
from daskheat.linalg._krylov.api import accurate_iteration, leading_triplets
from daskheat.linalg._krylov.plan import block_width
from daskheat.linalg._matrix.operands import working_dtype
from daskheat.linalg._svd.api import svd

# With a shorter side of up to so many blocks, a QR costs less than the iteration's passes.
_FEW_BLOCKS = 16


def leading_modes(
    a: Array, k: int, method: str, tol: Any = "auto", passes: Any = None, seed: Any = 0
) -> list[Array]:
    """Return U, S and Vh in any chunks. ``method`` is "auto", "direct" or "randomized"."""
    iteration, side = accurate_iteration(a, k, tol, passes, seed), min(a.shape)
    iterates = method == "randomized" or (method == "auto" and side > _FEW_BLOCKS * block_width(k))
    if iterates and iteration.pays(k, side):
        return leading_triplets(a, working_dtype(a), k, iteration, vectors=True)
    return list(svd(a, k=k))
