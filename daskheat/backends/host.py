"""`Backend` for NumPy chunks: BLAS and LAPACK, with the GIL released."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from daskheat.backends.chunks import adjoint
from daskheat.backends.lapack import blas, is_column_major, lapack
from daskheat.backends.lapack import integer_dtype as integer_dtype
from daskheat.backends.pages import new_block
from daskheat.backends.sparse.products import on_cpu
from daskheat.backends.spectra import eigh as eigh
from daskheat.backends.spectra import svd as svd
from daskheat.backends.stacks import lu_by_halves, substitute_rows

LOOPS_OVER_STACKS = True
QUEUES_WORK = False
FLUSHES_SUBNORMALS = False
#: Above this many columns, Householder QR is as fast as two passes of CholeskyQR.
FAST_HOUSEHOLDER_WIDTH = 256
# A transposing copy goes in stripes of this many elements, and a narrow QR in slabs of that many.
_STRIPE, _QR_SLAB = 2**15, 2**17
# On fewer rows or columns than this, NumPy's own transposing copy is as fast.
_SHORTEST_STRIPED = 32
# LAPACK's inner block sizes, for a wide tile and for a triangle with rows below it.
_GEQRT_BLOCK, _TPQRT_BLOCK = 128, 32
# A wider block reflector spends more on its triangles than its products gain.
_REFLECTOR_BLOCK = 256
# OpenBLAS's trsm runs at a third of gemm's rate, so a triangle above this side is halved,
# as long as its right-hand side has that many elements.
_SMALLEST_HALVED, _FEWEST_SOLVED = 32, 2**15
# Above this many rows, a LAPACK call for each matrix beats array operations on the stack.
_MOST_VECTORIZED = 16
# From this many flops a matrix on, a loop over trsm beats a loop over the rows of a stack.
_LOOP_FLOPS = 2**15
# One BLAS call from Python takes about as long as this many rows of a small stack.
_ROWS_A_CALL = 4


sparse_product = on_cpu


def slab(cached: int, whole: int) -> int:
    return cached


def copy_into(target: np.ndarray, source: np.ndarray) -> np.ndarray:
    rows, columns = source.shape
    if source.strides[0] <= source.strides[1] or min(rows, columns) < _SHORTEST_STRIPED:
        target[...] = source
        return target
    # Rows a power of two apart fight over cache lines, so transpose from a padded copy.
    stage = np.empty((min(rows, max(16, _STRIPE // columns)), columns + 8), source.dtype)
    for start in range(0, rows, len(stage)):
        stripe = stage[: rows - start, :columns]
        stripe[...] = source[start : start + len(stage)]
        target[start : start + len(stage)] = stripe
    return target


def scale(stack: np.ndarray, factors: np.ndarray) -> np.ndarray:
    stack *= factors
    return stack


def _copy(matrix: np.ndarray) -> np.ndarray:
    return copy_into(new_block(matrix, matrix.shape, order="F"), matrix)


def _readable(matrix: np.ndarray) -> np.ndarray:
    return matrix if is_column_major(matrix) else _copy(matrix)


def protected(chunk: np.ndarray) -> np.ndarray:
    view = chunk.view()
    view.flags.writeable = False
    return view


def row_sums(rows: np.ndarray, factors: np.ndarray | None = None) -> Any:
    # On short rows this is several times faster than `sum`.
    if factors is None:
        return np.einsum("...i->...", rows)
    return np.einsum("...i,...i->...", rows, factors)


def _operand(matrix: np.ndarray, adjoined: bool) -> tuple[str, np.ndarray]:
    """Return gemm's flag and matrix, copying only where no flag describes the layout."""
    by_rows = is_column_major(matrix.T) and not is_column_major(matrix)
    if by_rows and not (adjoined and matrix.dtype.kind == "c"):
        return "N" if adjoined else "T", matrix.T
    return "C" if adjoined else "N", _readable(matrix)


def _gemm(alpha: float, a: Any, b: Any, beta: float, c: np.ndarray, adjoin_a: bool) -> np.ndarray:
    (flag_a, left), (flag_b, right) = _operand(a, adjoin_a), _operand(b, False)
    if c.shape[1] == 1 and left.size and flag_b == "N" and beta:
        # gemm would first repack the whole matrix.
        blas("gemv", c.dtype, flag_a, *left.shape, alpha, left, right[:, 0], 1, beta, c[:, 0], 1)
        return c
    blas("gemm", c.dtype, flag_a, flag_b, *c.shape, b.shape[0], alpha, left, right, beta, c)
    return c


def product(a: np.ndarray, b: np.ndarray, *, adjoin_a: bool = False) -> np.ndarray:
    result = new_block(a, (a.shape[1 if adjoin_a else 0], b.shape[1]), order="F")
    return _gemm(1.0, a, b, 0.0, result, adjoin_a)


def add_product(tile: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    _gemm(1.0, a, b, 1.0, tile, False)


def subtract_product(tile: Any, a: np.ndarray, b: np.ndarray, *, adjoin_a: bool = False) -> None:
    _gemm(-1.0, a, b, 1.0, tile, adjoin_a)


def triangular_product(upper: np.ndarray, tile: np.ndarray, *, adjoin: bool = False) -> np.ndarray:
    flags = "L", "U", "C" if adjoin else "N", "N"
    blas("trmm", tile.dtype, *flags, *tile.shape, 1.0, _readable(upper), tile)
    return tile


def _add_gram(alpha: float, wide: np.ndarray, tile: np.ndarray) -> np.ndarray:
    if wide.dtype.kind == "c":
        blas("herk", tile.dtype, "L", "N", *wide.shape, alpha, _readable(wide), 1.0, tile)
    else:
        trans, operand = _operand(wide, False)
        blas("syrk", tile.dtype, "L", trans, *wide.shape, alpha, operand, 1.0, tile)
    return tile


def gram(wide: np.ndarray) -> np.ndarray:
    return _add_gram(1.0, wide, np.zeros((len(wide),) * 2, wide.dtype, order="F"))


def add_gram(tile: np.ndarray, wide: np.ndarray) -> None:
    _add_gram(1.0, wide, tile)


def subtract_gram(tile: np.ndarray, wide: np.ndarray) -> None:
    _add_gram(-1.0, wide, tile)


def _halves(side: int, tile: np.ndarray) -> tuple[slice, slice] | None:
    if side <= _SMALLEST_HALVED or tile.size < _FEWEST_SOLVED:
        return None
    half = _SMALLEST_HALVED * max(1, side // (2 * _SMALLEST_HALVED))
    return slice(half), slice(half, None)


def solve_left(a: Any, tile: Any, *, lower: bool, adjoin: bool = False, unit: bool = False) -> Any:
    if halves := _halves(len(a), tile):
        first, second = halves if lower != adjoin else halves[::-1]
        solve_left(a[first, first], tile[first], lower=lower, adjoin=adjoin, unit=unit)
        between = a[first, second] if adjoin else a[second, first]
        subtract_product(tile[second], between, tile[first], adjoin_a=adjoin)
        solve_left(a[second, second], tile[second], lower=lower, adjoin=adjoin, unit=unit)
        return tile
    trans, operand = _operand(a, adjoin)
    is_transposed = (trans != "N") != adjoin
    flags = "L" if lower != is_transposed else "U", trans, "U" if unit else "N"
    if tile.shape[1] == 1:
        blas("trsv", tile.dtype, *flags, len(tile), operand, tile[:, 0], 1)
    else:
        blas("trsm", tile.dtype, "L", *flags, *tile.shape, 1.0, operand, tile)
    return tile


def solve_right(tile: np.ndarray, lower: np.ndarray) -> np.ndarray:
    if halves := _halves(len(lower), tile):
        first, second = halves
        solve_right(tile[:, first], lower[first, first])
        subtract_product(tile[:, second], tile[:, first], adjoint(lower[second, first]))
        solve_right(tile[:, second], lower[second, second])
    else:
        blas("trsm", tile.dtype, "R", "L", "C", "N", *tile.shape, 1.0, _readable(lower), tile)
    return tile


def solve_stack(a: Any, x: Any, *, lower: bool, unit: bool) -> Any:
    *batch, n, k = x.shape
    if n * n * k < _LOOP_FLOPS and _ROWS_A_CALL * math.prod(batch) >= n:
        return substitute_rows(a, x, lower=lower, unit=unit)
    a = np.broadcast_to(a, (*batch, n, n))
    for index in np.ndindex(*batch):
        x[index] = solve_left(a[index], _copy(x[index]), lower=lower, unit=unit)
    return x


def _geqrt(tile: np.ndarray, block: int) -> np.ndarray:
    t = np.zeros((block, min(tile.shape)), tile.dtype, order="F")
    lapack("geqrt", t.dtype, *tile.shape, block, tile, t, np.empty(block * tile.shape[1], t.dtype))
    return t


def householder(tile: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return tile, _geqrt(tile, min(*tile.shape, _REFLECTOR_BLOCK))


def _absorb(r: np.ndarray, tile: np.ndarray, triangular: bool) -> None:
    """Overwrite ``r`` with the R of ``[r; tile]``."""
    n, block = len(r), min(len(r), _TPQRT_BLOCK)
    t, work = np.empty((block, n), r.dtype, order="F"), np.empty(block * n, r.dtype)
    lapack("tpqrt", r.dtype, len(tile), n, n if triangular else 0, block, r, tile, t, work)


def triangle(rows: np.ndarray) -> np.ndarray:
    m, n = rows.shape
    r = np.zeros((n, n), rows.dtype, order="F")
    if n > FAST_HOUSEHOLDER_WIDTH:
        _geqrt(packed := _copy(rows), min(m, _GEQRT_BLOCK))
        r[: min(m, n)] = packed[:n]
        return r
    stage = np.empty((min(m, max(4 * n, _QR_SLAB // n)), n), rows.dtype, order="F")
    for start in range(0, m, len(stage)):
        part = rows[start : start + len(stage)]
        _absorb(r, copy_into(stage[: len(part)], part), triangular=False)
    return r


def merge_triangles(triangles: Sequence[np.ndarray]) -> np.ndarray:
    r = _copy(triangles[0])
    for other in triangles[1:]:
        _absorb(r, _copy(other), triangular=True)
    return r


def qr_stack(stack: np.ndarray, mode: Any) -> Any:
    return np.linalg.qr(stack, mode)


def lu(tile: np.ndarray) -> tuple[np.ndarray, Any]:
    swaps = np.zeros(tile.shape[1], integer_dtype())
    lapack("getrf", tile.dtype, *tile.shape, tile, swaps)
    return swaps, (swaps != np.arange(1, len(swaps) + 1)).sum()


def swap_rows(tile: np.ndarray, pivots: np.ndarray, *, undo: bool = False) -> None:
    blas("laswp", tile.dtype, tile.shape[1], tile, 1, len(pivots), pivots, -1 if undo else 1)


def lu_stack(stack: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count, height, width = stack.shape
    if height <= _MOST_VECTORIZED:
        return lu_by_halves(stack, substitute_rows)
    swaps = np.empty((count, width), int)
    for matrix, found in zip(stack, swaps, strict=True):
        found[:] = lu(factors := _copy(matrix))[0] - 1
        matrix[...] = factors
    order, each = np.tile(np.arange(height), (count, 1)), np.arange(count)
    for row, other in enumerate(swaps.T):
        order[each, row], order[each, other] = order[each, other], order[each, row]
    return order, (swaps != np.arange(width)).sum(axis=1)


def cholesky(tile: np.ndarray) -> np.ndarray | None:
    if lapack("potrf", tile.dtype, "L", len(tile), tile):
        return None
    np.copyto(tile.T, 0, where=np.tri(len(tile), k=-1, dtype=bool))
    return tile


def cholesky_stack(stack: np.ndarray) -> np.ndarray | None:
    try:
        return np.linalg.cholesky(stack)
    except np.linalg.LinAlgError:
        return None


def eig(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.linalg.eig(matrix)
