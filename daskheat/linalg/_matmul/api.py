"""Matrix products."""

import math
from typing import Any

import numpy as np

from daskheat.core.adapter import Array
from daskheat.core.arguments import as_dense, require_known_chunks, require_same_device
from daskheat.core.kinds import keeps_kind
from daskheat.linalg._matmul.graph import product_by_row_chunks, tiled_gram, tiled_product
from daskheat.linalg._matmul.kernels import multiply_stacks
from daskheat.linalg._matrix.batches import in_chunks, is_small_batch, map_matrices, map_stacks
from daskheat.linalg._matrix.budgets import tile_budget
from daskheat.linalg._matrix.operands import as_matrices, require_batches_broadcast, working_dtype
from daskheat.linalg._matrix.plan import product_chunks


def _product(a: Array, b: Array, dtype: np.dtype) -> Array:
    m, n = a.shape[-2], b.shape[-1]
    budget = tile_budget(dtype, a, b)
    if math.isnan(m):
        return product_by_row_chunks(a, b, dtype)
    # One matrix that a whole batch shares only has to fit a task.
    own = [x for x in (a, b) if math.prod(x.shape[:-2]) > 1 or x.size > budget.cells] or [a, b]
    cells = max(m * n, *(math.prod(x.shape[-2:]) for x in own))
    is_empty = 0 in (*a.shape[:-2], *b.shape[:-2])
    if is_empty or is_small_batch(max(a.shape, b.shape, key=len), cells, budget):
        results = [((m, n), dtype)]
        (c,) = map_stacks(
            "matmul", multiply_stacks, [dtype], [a, b], results, budget, shares_operands=True
        )
    else:
        (c,) = map_matrices(lambda _, x, y: [tiled_product(x, y, dtype)], a, b)
    return in_chunks(c, [a, b], product_chunks(a.chunks[-2], b.chunks[-1], budget), budget)


@keeps_kind
def matmul(a: Any, b: Any) -> Array:
    """Return ``a @ b``, in tiles that suit the product, whatever the chunks are.

    It takes 2mkn flops. A task adds its products up in place, and reads only as much of the inner
    axis as fits its worker.

    Parameters
    ----------
    a : array_like
        Shape ``(k,)`` or ``(..., m, k)``. A single matrix may have row chunks of unknown sizes.
    b : array_like
        Shape ``(k,)`` or ``(..., k, n)``. The leading axes broadcast against ``a``'s.

    Returns
    -------
    dask.array.Array
        In NumPy's shape and dtype, so integers stay integers. It has ``a``'s row chunks and ``b``'s
        column chunks, cut further where a block would pass the limit on a task's result. Rows of
        unknown count cannot be cut, so such a chunk's result may pass it.

    See Also
    --------
    gram : ``aᴴa`` in half the flops.

    Examples
    --------
    >>> import dask.array as da, daskheat as dh
    >>> dh.linalg.matmul(da.arange(6, chunks=3).reshape(2, 3), [1, 0, 2]).compute()
    array([ 4, 13])
    """
    a, b = as_dense(a, "a"), as_dense(b, "b")
    require_same_device(a=a, b=b)
    for name, x in (("a", a), ("b", b)):
        if not x.ndim:
            raise ValueError(
                f"{name} must have at least one dimension; multiply by a scalar with *"
            )
        if x.dtype.kind not in "biufc":
            raise TypeError(f"{name} must hold numbers, got dtype {x.dtype}; cast it with astype")
    streams = a.ndim == 2 and b.ndim <= 2 and b.size
    require_known_chunks(b, "b")
    require_known_chunks(a, "a", [1] if streams else None)
    if a.shape[-1] != b.shape[-2:][0]:
        raise ValueError(
            f"a's last axis must be as long as the {'only' if b.ndim == 1 else 'last but one'} "
            f"axis of b, got shapes {a.shape} and {b.shape}"
        )
    require_batches_broadcast(a, b)
    dtype = np.result_type(a.dtype, b.dtype)
    # As in NumPy, half precision is added up in single.
    working = np.dtype(np.float32) if dtype == np.float16 else dtype
    c = _product(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b, working)
    c = c[..., 0, :] if a.ndim == 1 else c
    return (c[..., 0] if b.ndim == 1 else c).astype(dtype)


@keeps_kind
def gram(a: Any) -> Array:
    """Return ``aᴴa``, exactly Hermitian, in mn² flops.

    It streams over the rows: if the result fits a task, each chunk is read once and let go.

    Parameters
    ----------
    a : array_like
        Shape ``(..., m, n)``. A single matrix may have row chunks of unknown sizes.

    Returns
    -------
    dask.array.Array
        Shape ``(..., n, n)``, with ``a``'s column chunks on both axes, cut further as by `matmul`.
        Integers become float64.

    See Also
    --------
    matmul
    qr : Its R has this Gram matrix, and keeps the digits that squaring loses.

    Examples
    --------
    >>> import daskheat as dh
    >>> dh.linalg.gram([[1, 2], [3, 4], [0, 1]]).compute()
    array([[10., 14.],
           [14., 21.]])
    """
    a = as_matrices(a)
    require_known_chunks(a, "a", [1] if a.ndim == 2 else None)
    (m, n), dtype = a.shape[-2:], working_dtype(a)
    budget = tile_budget(dtype, a)
    if is_small_batch(a.shape, n * max(m, n), budget):
        (g,) = map_stacks("gram", multiply_stacks, [dtype], [a], [((n, n), dtype)], budget)
    else:
        (g,) = map_matrices(lambda _, x: [tiled_gram(x, dtype)], a)
    return in_chunks(g, [a], product_chunks(a.chunks[-1], a.chunks[-1], budget), budget)
