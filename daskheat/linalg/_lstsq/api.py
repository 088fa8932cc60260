"""`lstsq`: its arguments, and the choice of a driver."""

import math
from typing import Any

import numpy as np

from daskheat.core.adapter import Array
from daskheat.core.arguments import as_dense, as_real, require_known_chunks, require_same_device
from daskheat.core.kinds import keeps_kind
from daskheat.linalg._lstsq.graph import MANY_COLUMNS, after_caqr, after_tsqr, with_explicit_q
from daskheat.linalg._matrix.batches import with_chunks
from daskheat.linalg._matrix.operands import (
    as_matrices,
    tile_budget,
    working_dtype,
)
from daskheat.linalg._matrix.plan import within_limit
from daskheat.linalg._qr.api import Algorithm, choose_algorithm
from daskheat.linalg._qr.plan import widest_tsqr_q
from daskheat.linalg._svd import require_room_for_svd


@keeps_kind
def lstsq(a: Any, b: Any, rcond: float | None = None) -> tuple[Array, ...]:
    """Return the shortest ``x`` that minimizes ``|b - a @ x|``, for ``a`` in any chunks.

    It reads the data once, and works in double precision. One task decomposes the
    triangle of side ``min(m, n)``, whatever ``array.chunk-size`` is; it needs about three
    times that triangle's bytes, or nine if ``a`` is rank-deficient.

    Parameters
    ----------
    a : array_like
        Shape ``(m, n)``: tall, wide or rank-deficient. If it is tall, its row chunks may be of
        unknown sizes, and ``b`` must then have the same row chunks.
    b : array_like
        Shape ``(m,)`` or ``(m, p)``.
    rcond : float, optional
        Singular values up to ``rcond`` times the largest count as zero. The default is
        float64's ``eps * max(m, n)``.

    Returns
    -------
    x : dask.array.Array
        Shape ``(n,)`` or ``(n, p)``. Its rows are one chunk, or for wide ``a`` its column chunks.
        Its columns have ``b``'s chunks.
    residuals : dask.array.Array
        Shape ``(1,)`` or ``(p,)``: the squared norm of each column of ``b - a @ x``.
    rank : dask.array.Array
        The number of singular values kept.
    s : dask.array.Array
        The singular values of ``a``.

    Raises
    ------
    numpy.linalg.LinAlgError
        When computed, if ``a`` holds NaN or infinity. One in ``b`` spoils only its own column.
    MemoryError
        If the client's workers are too small for the triangle.

    See Also
    --------
    solve : For square systems of full rank.

    Examples
    --------
    >>> import daskheat as dh
    >>> x, residuals, rank, s = dh.linalg.lstsq([[1, 0], [1, 1], [1, 2]], [1, 3, 5])
    >>> x.compute().round(12), int(rank)
    (array([1., 2.]), 2)
    """
    a, b = as_matrices(a, batch=False), as_dense(b, "b")
    require_same_device(a=a, b=b)
    if b.ndim not in (1, 2) or abs(a.shape[0] - b.shape[0]) > 0:
        raise np.linalg.LinAlgError(
            f"b must be a vector or matrix with a's {a.shape[0]} rows, got shape {b.shape}"
        )
    rcond = None if rcond is None else as_real(rcond, "rcond")
    columns = b[:, None] if b.ndim == 1 else b
    require_known_chunks(a, "a", [1])
    require_known_chunks(columns, "b", [1])
    dtype = working_dtype(a, b)
    double = np.result_type(dtype, np.float64)
    budget = tile_budget(double, a, b)
    joined = a.chunks[0], a.chunks[1] + columns.chunks[1]
    m, n = a.shape
    require_room_for_svd(a, double, vectors=False, remedy="qr and solve_triangular at full rank")
    if math.isnan(b.shape[0]) or choose_algorithm(joined, budget, "r") is Algorithm.TSQR:
        x, residuals, rank, s = after_tsqr(a, columns, double, rcond)
    elif 0 < n <= min(m, widest_tsqr_q(budget), columns.shape[1] // MANY_COLUMNS):
        x, residuals, rank, s = with_explicit_q(a, columns, double, rcond)
    else:
        x, residuals, rank, s = after_caqr(a.astype(double), columns.astype(double), rcond)
    real = np.finfo(dtype).dtype
    x = with_chunks(x, 1, within_limit((x.chunks[0], columns.chunks[1]), budget)[1])
    residuals = with_chunks(residuals, 0, columns.chunks[1])
    x = x[:, 0] if b.ndim == 1 else x
    return x.astype(dtype), residuals.astype(real), rank, s.astype(real)
