"""The thin SVD: reduce by QR, then decompose the small factor."""

import math
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from daskheat.arguments import as_int, require_known_chunks
from daskheat.kernels.singular import decompose, singular_values
from daskheat.linalg.batches import is_small_batch, map_matrices, map_stacks, with_chunks
from daskheat.linalg.factorization import factorize, multiply
from daskheat.linalg.operands import adjoint, as_matrices, element_budget, working_dtype
from daskheat.linalg.orthogonal import qr
from daskheat.linalg.row_tree import RowTree


class SVDResult(NamedTuple):
    """What `svd` returns."""

    U: da.Array
    S: da.Array
    Vh: da.Array


def _in_one_task(a: da.Array, k: int, compute_uv: bool, budget: int = 1) -> list[da.Array]:
    (m, n), real = a.shape[-2:], np.finfo(a.dtype).dtype
    if not compute_uv:
        return map_stacks("svd", singular_values, [k], [a], [((k,), real)], budget)
    results = [((m, k), a.dtype), ((k,), real), ((k, n), a.dtype)]
    return map_stacks("svd", decompose, [k], [a], results, budget)


def _svd_matrix(a: da.Array, k: int, compute_uv: bool) -> list[da.Array]:
    wide = a.shape[0] < a.shape[1]
    if not compute_uv:
        return _in_one_task(qr(adjoint(a) if wide else a, "r"), k, compute_uv)
    if wide:
        v, s, uh = _svd_matrix(adjoint(a), k, compute_uv)
        return [adjoint(uh), s, adjoint(v)]
    if math.isnan(a.shape[0]):
        tree = RowTree(a)
        u, s, vh = _in_one_task(tree.R, k, compute_uv)
        return [tree.multiply(u), s, vh]
    factors = factorize(a)
    u, s, vh = _in_one_task(factors.R, k, compute_uv)
    return [multiply(factors, u, a.chunks[0]), s, vh]


def svd(
    a: Any, full_matrices: bool = False, compute_uv: bool = True, *, k: int | None = None
) -> Any:
    """Compute the thin singular value decomposition of a matrix, or a batch, in any chunks.

    A QR factorization reduces ``a`` to a triangle of side ``min(m, n)``. One task decomposes
    that, whatever ``array.chunk-size`` is, and needs about nine times its bytes. Each
    singular vector on the shorter side (``Vh``'s if square) has its largest entry real and
    positive.

    Parameters
    ----------
    a : array_like
        Shape ``(..., m, n)``. The row chunks of a single tall matrix may be of unknown sizes.
    full_matrices : bool
        Must be false. ``qr(a, "complete")`` gives a full basis.
    compute_uv : bool
        If false, return ``S`` alone. A tall or wide matrix then streams.
    k : int, optional
        Return only this many leading values and vectors.

    Returns
    -------
    U : dask.array.Array
        Shape ``(..., m, k)``, in ``a``'s row chunks.
    S : dask.array.Array
        Shape ``(..., k)``, in descending order.
    Vh : dask.array.Array
        Shape ``(..., k, n)``, in ``a``'s column chunks.

    Raises
    ------
    numpy.linalg.LinAlgError
        When computed, if ``a`` holds NaN or infinity.

    See Also
    --------
    qr, lstsq

    Examples
    --------
    >>> import daskheat as dh
    >>> u, s, vh = dh.linalg.svd([[0.0, 2.0], [-3.0, 0.0], [0.0, 0.0]], k=1)
    >>> s.compute(), vh.compute().round(12) + 0
    (array([3.]), array([[1., 0.]]))
    """
    if full_matrices:
        raise ValueError(
            "full_matrices=True is not supported: svd is thin. Pass full_matrices=False, or use "
            "qr(a, mode='complete') for a full basis"
        )
    a = as_matrices(a)
    a = a.astype(working_dtype(a))
    require_known_chunks(a, "a", [1] if a.ndim == 2 else None)
    m, n = a.shape[-2:]
    shorter = m if m < n else n
    k = shorter if k is None else as_int(k, "k", minimum=1)
    if k > shorter:
        raise ValueError(f"k must be at most min(m, n) = {shorter}, got {k}")
    budget = element_budget(a.dtype, a)
    if is_small_batch(a, m * n, budget):
        results = _in_one_task(a, k, compute_uv, budget)
    else:
        results = map_matrices(partial(_svd_matrix, k=k, compute_uv=compute_uv), a)
    if not compute_uv:
        return results[0]
    u, s, vh = results
    u = u if math.isnan(m) else with_chunks(u, -2, a.chunks[-2])
    return SVDResult(u, s, with_chunks(vh, -1, a.chunks[-1]))
