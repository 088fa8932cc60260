"""Square systems, inverses and determinants."""

import math
from typing import Any, NamedTuple

import numpy as np

from daskheat.core.adapter import Array
from daskheat.core.kinds import keeps_kind
from daskheat.core.rechunk import empty_array
from daskheat.indexing.budget import Budget
from daskheat.linalg._lu.graph.attempts import tiled_determinant, tiled_solve
from daskheat.linalg._lu.kernels.stacks import determinant_stack, solve_stack
from daskheat.linalg._lu.plan import PANEL_WIDTH
from daskheat.linalg._matrix.batches import (
    batch_chunks,
    in_chunks,
    is_small_batch,
    map_matrices,
    map_stacks,
)
from daskheat.linalg._matrix.budgets import tile_budget
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.operands import as_square, as_system, working_dtype

# On a GPU, so many columns of a stack's LU launch as many kernels as a graph for one matrix does.
_COLUMNS_A_GRAPH = 8


class SlogdetResult(NamedTuple):
    """The determinant is ``sign * exp(logabsdet)``."""

    sign: Array
    logabsdet: Array


@keeps_kind
def solve(a: Any, b: Any) -> Array:
    """Solve ``a @ x = b`` by LU with partial pivoting over whole columns, and check it.

    It takes 2n³/3 + 2n²k flops. An answer with a large backward error is refined. If that
    fails, as it can on a badly scaled matrix, the matrix is balanced and factored again. A task
    holds at least one whole column, whatever ``array.chunk-size`` is.

    Parameters
    ----------
    a : (..., n, n) array_like
        In any chunks. A matrix with a NaN or an infinity gives NaN.
    b : (n,) or (..., n, k) array_like
        A vector only if it is 1-D. Leading axes broadcast with those of ``a``.

    Returns
    -------
    dask.array.Array
        x, with ``b``'s row and column chunks.

    Raises
    ------
    numpy.linalg.LinAlgError
        When computed, if ``a`` is singular to working precision however its rows and columns are
        scaled, or if the answer is not backward stable. The message names the matrix of a batch.

    See Also
    --------
    lstsq : For singular and rectangular systems.
    solve_triangular, inv

    Examples
    --------
    >>> import dask.array as da, daskheat as dh
    >>> a = da.eye(4, chunks=2)[::-1]
    >>> dh.linalg.solve(a, da.arange(1, 5, chunks=3)).compute()
    array([4., 3., 2., 1.])
    """
    a, b = as_system(a, b)
    return _solve(a, b[:, None])[..., 0] if b.ndim == 1 else _solve(a, b)


@keeps_kind
def inv(a: Any) -> Array:
    """Return the inverse of a matrix, as `solve` would give it for the identity.

    It takes 8n³/3 flops. A task holds at least one whole column.

    Parameters
    ----------
    a : (..., n, n) array_like
        In any chunks. A matrix with a NaN or an infinity gives NaN.

    Returns
    -------
    dask.array.Array
        The inverse, with ``a``'s row and column chunks.

    Raises
    ------
    numpy.linalg.LinAlgError
        When computed, where `solve` would.

    See Also
    --------
    solve : Faster and more accurate than a product with the inverse.

    Examples
    --------
    >>> import dask.array as da, daskheat as dh
    >>> dh.linalg.inv(da.from_array([[2, 1], [2, 2]], chunks=1)).compute()
    array([[ 1. , -0.5],
           [-1. ,  1. ]])
    """
    return _solve(as_square(a), None)


@keeps_kind
def det(a: Any) -> Array:
    """Return the determinant, which overflows or underflows only if its true value does.

    It takes 2n³/3 flops, and as many again if a check finds those factors unstable or singular.
    A task holds at least one whole column.

    Parameters
    ----------
    a : (..., n, n) array_like
        In any chunks. A singular matrix is no error. A NaN or an infinity gives NaN.

    Returns
    -------
    dask.array.Array
        One value for each matrix, in the chunks of the batch.

    See Also
    --------
    slogdet : For determinants beyond the range of the dtype.

    Examples
    --------
    >>> import dask.array as da, daskheat as dh
    >>> float(dh.linalg.det(da.from_array([[0, 2], [4, 1]], chunks=1)))
    -8.0
    """
    return _determinant(as_square(a), logarithm=False)[0]


@keeps_kind
def slogdet(a: Any) -> SlogdetResult:
    """Return the determinant's sign, and the natural logarithm of its absolute value.

    Parameters
    ----------
    a : (..., n, n) array_like
        In any chunks. A NaN or an infinity gives NaN.

    Returns
    -------
    sign, logabsdet : dask.array.Array
        Chunked as by `det`. A complex sign has modulus 1. They are 0 and ``-inf`` where
        elimination meets an exactly zero pivot. Compute them together to factor ``a`` once.

    See Also
    --------
    det

    Examples
    --------
    >>> import dask, dask.array as da, daskheat as dh
    >>> sign, log = dask.compute(*dh.linalg.slogdet(-1e200 * da.eye(3, chunks=2)))
    >>> float(sign), round(float(log), 2)
    (-1.0, 1381.55)
    """
    return SlogdetResult(*_determinant(as_square(a), logarithm=True))


def _is_small(a: Array, elements: int, budget: Budget) -> bool:
    """Tell whether whole matrices go to one task, as that of a single panel would anyway."""
    count, side = math.prod(a.shape[:-2]), a.shape[-1]
    if budget.on_gpu and 0 < count * _COLUMNS_A_GRAPH < side:
        return False
    return is_small_batch(a.shape, elements, budget) or elements <= min(
        budget.cells, PANEL_WIDTH**2
    )


def _determinant(a: Array, *, logarithm: bool) -> list[Array]:
    dtype = working_dtype(a)
    budget = tile_budget(dtype, a)
    if not a.size or _is_small(a, a.shape[-1] ** 2, budget):
        results = [((), dtype), ((), np.finfo(dtype).dtype)][: 1 + logarithm]
        found = map_stacks("det", determinant_stack, (logarithm, dtype), [a], results, budget)
    else:
        found = map_matrices(lambda _, x: tiled_determinant(x, dtype, budget, logarithm), a)
    return [in_chunks(x, [a], (), budget) for x in found]


def _solve(a: Array, b: Array | None) -> Array:
    operands = [a] if b is None else [a, b]
    dtype, model = working_dtype(*operands), operands[-1]
    budget, shape = tile_budget(dtype, *operands), model.shape[-2:]
    elements = shape[0] * max(shape)
    batch = batch_chunks(operands)
    if 0 in (*map(sum, batch), *shape):
        return empty_array(model.astype(dtype), (*batch, *model.chunks[-2:]))
    if _is_small(max(operands, key=lambda x: x.ndim), elements, budget):
        label = "inv" if b is None else "solve"
        results, place = [(shape, dtype)], Place.of(a.shape)
        (x,) = map_stacks(label, solve_stack, (dtype,), operands, results, budget, place)
    else:
        (x,) = map_matrices(
            lambda place, *pair: [tiled_solve(place, dtype, budget, *pair)], *operands
        )
    return in_chunks(x, operands, model.chunks[-2:], budget)
