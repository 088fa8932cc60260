"""daskheat's functions with Dask's signatures and conventions.

Dask builds a small graph faster than daskheat plans one. So a job of few tasks and little work
stays with Dask, wherever Dask does it right. The suite ``benchmarks.accelerate`` checks the limits.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from dask.array import array_expr_enabled
from dask.array.utils import svd_flip

from daskheat import fft, linalg
from daskheat.acceleration.routing import LeftToDask
from daskheat.backends.chunks import on_device
from daskheat.core.adapter import Array, reduce_axes
from daskheat.core.kinds import as_array, is_array, keeps_kind
from daskheat.linalg._matrix.operands import adjoint, cast_to_double, working_dtype
from daskheat.linalg._sparse.matrix import has_sparse_chunks

_AS_FAST = "it does a job of this size as fast"
# Dask factors a matrix of up to this many cells, in up to this many chunks, as fast as daskheat.
_FEW_CELLS = 2**17
_FEW_CHUNKS = 4
# A single chunk of up to this many cells is one LAPACK or FFT call that tiles would not speed up.
_ONE_CALL_CELLS = 2**20
# Dask's substitution is lean, and wins up to this many chunks on a side.
_FEW_TILES = 8
# Substitution with more multiplications than this gains more from daskheat than planning costs.
_LITTLE_WORK = 2**28


def _as_matrix(a: Any) -> Array:
    """Return ``a``, if it is what Dask's functions take. Anything else gets Dask's own error."""
    if not is_array(a) or a.ndim != 2:
        raise LeftToDask("a is not a Dask array of two dimensions")
    return as_array(a)


def _as_right_side(b: Any) -> Array:
    if (b := as_array(b)).ndim not in (1, 2):
        raise LeftToDask("b is not a vector or matrix")
    return b


def _has_square_chunks(a: Array) -> bool:
    return len({*a.chunks[0], *a.chunks[1]}) == 1 and a.shape[0] == a.shape[1]


def _is_small_qr(a: Array) -> bool:
    """Tell whether Dask's QR takes the matrix, and is as fast."""
    is_one_column = a.numblocks[1] == 1 and min(a.chunks[0]) >= a.shape[1]
    return (is_one_column or a.npartitions == 1) and (
        a.npartitions <= _FEW_CHUNKS and 0 < a.size <= _FEW_CELLS
    )


def _is_one_call(a: Array) -> bool:
    """Tell whether a single LAPACK call on a single chunk is as fast as tiles."""
    return a.npartitions == 1 and 0 < a.size <= _ONE_CALL_CELLS and a.shape[0] == a.shape[1]


@keeps_kind
def qr(a: Any) -> tuple[Array, ...]:
    """Stand in for ``da.linalg.qr``."""
    if _is_small_qr(a := _as_matrix(a)):
        raise LeftToDask(_AS_FAST)
    return tuple(linalg.qr(a))


@keeps_kind
def tsqr(data: Any, compute_svd: bool = False, _max_vchunk_size: Any = None) -> tuple[Array, ...]:
    """Stand in for ``da.linalg.tsqr``, through which ``svd_compressed`` gains too."""
    if _as_matrix(data).numblocks[1] > 1 or data.shape[0] < data.shape[1]:
        raise LeftToDask("tsqr is for a tall matrix in one column of chunks")
    return svd(data, coerce_signs=False) if compute_svd else qr(data)


@keeps_kind
def svd(a: Any, coerce_signs: bool = True, full_matrices: bool = False) -> tuple[Array, ...]:
    """Stand in for ``da.linalg.svd``, with its rule for signs."""
    if full_matrices:
        raise LeftToDask("Dask's svd is thin")
    if _is_small_qr(a := _as_matrix(a)) or _is_one_call(a):
        raise LeftToDask(_AS_FAST)
    u, s, vh = linalg.svd(a)
    u, vh = svd_flip(u, vh) if coerce_signs else (u, vh)
    return u, s, vh


@keeps_kind
def lstsq(a: Any, b: Any) -> tuple[Array, ...]:
    """Stand in for ``da.linalg.lstsq``, which drops no singular value that is not zero."""
    a, b = _as_matrix(a), _as_right_side(b)
    if _is_small_qr(a) and a.shape[0] >= a.shape[1] and a.shape[0] == b.shape[0]:
        raise LeftToDask(_AS_FAST)
    x, residuals, _, s = linalg.lstsq(a, b, rcond=np.finfo(float).tiny)
    share = len(s) * float(np.finfo(working_dtype(a)).eps)
    return x, residuals, reduce_axes(np.sum, s > s[:1] * share, 0, int)[0], s


def _scipys_dtype(*arrays: Array) -> np.dtype:
    """Return the dtype that SciPy solves in. Unlike NumPy, it takes short integers as float32."""
    working_dtype(*arrays)
    return np.result_type(*(np.result_type(x.dtype, np.float32) for x in arrays))


@keeps_kind
def solve(a: Any, b: Any, sym_pos: Any = None, assume_a: str = "gen") -> Array:
    """Stand in for ``da.linalg.solve``, which does not pivot from one chunk to another."""
    if sym_pos is not None or assume_a not in ("gen", "pos"):
        raise LeftToDask("sym_pos is deprecated, or assume_a unknown")
    a, b = _as_matrix(a), _as_right_side(b)
    is_small = _is_one_call(a) or (assume_a == "pos" and _is_small_cholesky(a))
    if is_small and _is_small_substitution(a, b):
        raise LeftToDask(_AS_FAST)
    # In single precision, daskheat would refuse many matrices that SciPy solves with.
    wide = cast_to_double(a)
    x = linalg.solve(wide, b) if assume_a == "gen" else linalg.cholesky_factor(wide).solve(b)
    return x.astype(_scipys_dtype(a, b))


@keeps_kind
def inv(a: Any) -> Array:
    """Stand in for ``da.linalg.inv``, whose result is in double precision."""
    if _is_one_call(a := _as_matrix(a)) and a.size <= _FEW_CELLS:
        raise LeftToDask(_AS_FAST)
    return linalg.inv(cast_to_double(a))


def _is_small_substitution(a: Array, b: Array) -> bool:
    is_aligned = a.chunks[0] == a.chunks[1] == b.chunks[0] and min(a.chunks[0]) > 0
    is_little = a.size * math.prod(b.shape[1:]) <= _LITTLE_WORK
    return is_aligned and is_little and a.numblocks[0] * b.npartitions <= _FEW_TILES**2


@keeps_kind
def solve_triangular(a: Any, b: Any, lower: bool = False) -> Array:
    """Stand in for ``da.linalg.solve_triangular``."""
    a, b = _as_matrix(a), _as_right_side(b)
    if _is_small_substitution(a, b):
        raise LeftToDask(_AS_FAST)
    return linalg.solve_triangular(a, b, lower=bool(lower)).astype(_scipys_dtype(a, b))


def _is_small_cholesky(a: Array) -> bool:
    is_tiny = a.npartitions <= _FEW_CHUNKS**2 and a.size <= _FEW_CELLS // 8
    # Older versions of Dask forget a conjugate between complex chunks.
    return _is_one_call(a) or (is_tiny and a.dtype.kind != "c" and _has_square_chunks(a))


@keeps_kind
def cholesky(a: Any, lower: bool = False) -> Array:
    """Stand in for ``da.linalg.cholesky``, whose default is the upper factor."""
    if _is_small_cholesky(a := _as_matrix(a)):
        raise LeftToDask(_AS_FAST)
    # Dask factors a chunk in double precision, so it takes matrices that single would refuse.
    factor = linalg.cholesky(cast_to_double(a)).astype(working_dtype(a))
    return factor if lower else adjoint(factor)


def _is_transpose(a: Array, b: Array) -> bool:
    """Tell whether ``a`` is ``b.T``, for real matrices."""
    is_real = a.ndim == 2 and a.dtype == b.dtype and a.dtype.char in "fd"
    return is_real and a.chunks == b.chunks[::-1] and (a.name == b.T.name or b.name == a.T.name)


@keeps_kind
def matmul(a: Any, b: Any) -> Array:
    """Stand in for ``da.matmul``, which ``a @ b`` and ``np.matmul`` call."""
    if not all(is_array(x) or on_device(x) or isinstance(x, np.ndarray | list) for x in (a, b)):
        raise LeftToDask("an operand is of another type")
    sparse_factors = sum(is_array(x) and has_sparse_chunks(x) for x in (a, b))
    if sparse_factors == 2 or (sparse_factors and max(np.ndim(a), np.ndim(b)) > 2):
        raise LeftToDask("the result would have another type of sparse chunks")
    # Dask's query-planning mode has no product to leave it to.
    if not sparse_factors and any(isinstance(x, Array) for x in (a, b)):
        inner = [x.chunks[i:][:1] for x, i in ((a, -1), (b, -2)) if isinstance(x, Array)]
        if all(len(sizes) == 1 for found in inner for sizes in found):
            raise LeftToDask("the inner axis is one chunk, so there is nothing to add up")
    a, b = as_array(a), as_array(b)
    dtype = np.result_type(a.dtype, b.dtype)
    if dtype.kind in "biu" and dtype.itemsize < 8 and not (sparse_factors or array_expr_enabled()):
        raise LeftToDask("it adds up short integers in 64 bits")
    if sparse_factors or not _is_transpose(a, b):
        return linalg.matmul(a, b)
    # NumPy sees the symmetry in each chunk's product, and does half the work, as `gram` does.
    if b.numblocks[1] == 1 and math.prod(b.chunksize) > _FEW_CELLS and not array_expr_enabled():
        raise LeftToDask(_AS_FAST)
    return linalg.gram(b)


def _leave_whole_axes(a: Array, axes: Any) -> None:
    is_whole = all(-a.ndim <= axis < a.ndim and a.numblocks[axis] == 1 for axis in axes)
    if is_whole and not a.size > _ONE_CALL_CELLS:
        raise LeftToDask(_AS_FAST)


def _along_one(name: str, a: Any, n: Any = None, axis: Any = None, norm: Any = None) -> Any:
    axis = -1 if axis is None else axis
    _leave_whole_axes(a if is_array(a) else as_array(a), [axis])
    return getattr(fft, name)(a, n, axis, norm)


def _along_many(name: str, a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
    a = a if is_array(a) else as_array(a)
    if axes is None and (name.endswith("2") or s is None):
        axes = range(-2 if name.endswith("2") else -a.ndim, 0)
    if axes is None or len(set(axes)) < len(axes):
        raise LeftToDask("s without axes is deprecated, and an axis may be named only once")
    _leave_whole_axes(a, axes)
    return getattr(fft, name)(a, s, tuple(axes), norm)


#: Each replaced name within Dask's package. The last two are where ``a @ b`` looks for matmul.
DASK_NAMES: dict[str, Callable[..., Any]] = {
    "linalg.cholesky": cholesky,
    "linalg.inv": inv,
    "linalg.lstsq": lstsq,
    "linalg.qr": qr,
    "linalg.solve": solve,
    "linalg.solve_triangular": solve_triangular,
    "linalg.svd": svd,
    "linalg.tsqr": tsqr,
    **{f"fft.{x}": partial(_along_one if x[-1] == "t" else _along_many, x) for x in fft.__all__},
    "matmul": matmul,
    "linalg.matmul": matmul,
    "routines.matmul": matmul,
}
