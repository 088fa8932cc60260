"""daskheat's functions with NumPy's signatures and conventions, where they differ from its own."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from daskheat import fft, linalg
from daskheat.acceleration.one_task import are_small, in_one_task
from daskheat.acceleration.routing import LeftToDask
from daskheat.backends.chunks import Chunk
from daskheat.core.adapter import Array, compute_together, map_blocks, meta_of
from daskheat.core.arguments import as_dense, as_int, require_known_chunks
from daskheat.core.kinds import is_lazy, keeps_kind
from daskheat.core.rechunk import empty_array
from daskheat.linalg import _norm
from daskheat.linalg._matrix.completion import completed
from daskheat.linalg._matrix.operands import cast_to_double, in_precision, working_dtype
from daskheat.windows.convolution.api import convolve as convolve_with_kernel

# NumPy's named tuples have no public names.
_EighResult: Any = type(np.linalg.eigh([[1]]))
_QRResult: Any = type(np.linalg.qr([[1]]))
_SlogdetResult: Any = type(np.linalg.slogdet([[1]]))
_SVDResult: Any = type(np.linalg.svd([[1]]))


def _in_double(func: Callable[..., Any], a: Any, *args: Any, **kwargs: Any) -> Any:
    """Work in double precision, as NumPy does, and round the results to the dtype of ``a``.

    In single precision, many matrices that NumPy takes would be singular, or not definite.
    """
    a = as_dense(a, "a")
    found, dtype = func(cast_to_double(a), *args, **kwargs), working_dtype(a)
    if isinstance(found, Array):
        return in_precision(found, dtype)
    return [in_precision(x, dtype) for x in found]


def solve(a: Any, b: Any) -> Array:
    """Solve in double precision, as `_in_double` does."""
    a, b = as_dense(a, "a"), as_dense(b, "b")
    return linalg.solve(cast_to_double(a), b).astype(working_dtype(a, b))


def qr(a: Any, mode: str = "reduced") -> Any:
    """Return NumPy's named tuple."""
    if mode in ("raw", "f", "full", "e", "economic"):
        raise LeftToDask(f"daskheat has no mode {mode!r}")
    found = _in_double(linalg.qr, a, mode)
    return found if mode == "r" else _QRResult(*found)


def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Any:
    """Return square factors by default. The added vectors cost nothing unless they are used."""
    a = as_dense(a, "a")
    if full_matrices and compute_uv:
        require_known_chunks(a, "a")
    found = _in_double(linalg.svd, a, False, compute_uv, hermitian)
    if not compute_uv:
        return found
    u, s, vh = found
    if full_matrices:
        u, vh = completed(u), completed(vh.swapaxes(-1, -2)).swapaxes(-1, -2)
    return _SVDResult(u, s, vh)


def _if_full_rank(residuals: Chunk, rank: Chunk, n: int) -> Chunk:
    return residuals if int(rank) == n else residuals[:0]


def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Array, ...]:
    """Return no residuals unless ``a`` is tall and of full rank, which only computing can show."""
    a = as_dense(a, "a")
    x, residuals, rank, s = linalg.lstsq(a, b, rcond)
    if a.shape[0] <= a.shape[1]:
        return x, empty_array(residuals, ((0,),)), rank, s
    meta = meta_of(residuals)
    return x, map_blocks(_if_full_rank, residuals, rank, a.shape[1], meta=meta), rank, s


def matrix_power(a: Any, n: Any) -> Array:
    """Take a negative power from an inverse in double precision."""
    if as_int(n, "n") < 0:
        a, n = _in_double(linalg.inv, a), -int(n)
    return linalg.matrix_power(a, n)


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    """Return the norm of the last two axes."""
    return linalg.norm(x, ord, (-2, -1), keepdims)


def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    """Return the norm of any axes, taken as one vector."""
    x = as_dense(x, "x")
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    return _norm.vector_norm(x, 2 if ord is None else ord, axes, keepdims)


@keeps_kind
def convolve(a: Any, v: Any, mode: Any = "full") -> Array:
    """Convolve the longer vector with the shorter, which is computed now if it is lazy."""
    if not isinstance(mode, str):
        raise LeftToDask("the mode is a number")
    given = [x if is_lazy(x) else np.array(x, ndmin=1, subok=True) for x in (a, v)]
    arrays = [as_dense(x, name) for x, name in zip(given, "av", strict=True)]
    if any(x.ndim != 1 for x in arrays):
        raise LeftToDask("an operand is not a vector")
    for x, name in zip(arrays, "av", strict=True):
        require_known_chunks(x, name)
    shorter = int(len(arrays[1]) <= len(arrays[0]))
    [kernel] = compute_together([arrays[shorter]]) if is_lazy(given[shorter]) else [given[shorter]]
    return convolve_with_kernel(arrays[1 - shorter], kernel, mode)


@keeps_kind
def _by_size(func: Callable[..., Any], ours: Callable[..., Any], /, *args: Any, **kw: Any) -> Any:
    """Call NumPy's own ``func`` in one task if the operands are small, and otherwise ``ours``."""
    return in_one_task(func, args, kw) if are_small([*args, *kw.values()]) else ours(*args, **kw)


_LINEAR_ALGEBRA: dict[Callable[..., Any], Callable[..., Any]] = {
    np.linalg.cholesky: partial(_in_double, linalg.cholesky),
    np.linalg.cond: linalg.cond,
    np.linalg.det: partial(_in_double, linalg.det),
    np.linalg.eigh: lambda a, UPLO="L": _EighResult(*_in_double(linalg.eigh, a, UPLO)),
    np.linalg.eigvalsh: partial(_in_double, linalg.eigvalsh),
    np.linalg.inv: partial(_in_double, linalg.inv),
    np.linalg.lstsq: lstsq,
    np.linalg.matmul: lambda a, b, /: linalg.matmul(as_dense(a, "x1"), as_dense(b, "x2")),
    np.linalg.matrix_norm: matrix_norm,
    np.linalg.matrix_power: matrix_power,
    np.linalg.matrix_rank: linalg.matrix_rank,
    np.linalg.norm: linalg.norm,
    np.linalg.pinv: linalg.pinv,
    np.linalg.qr: qr,
    np.linalg.slogdet: lambda a: _SlogdetResult(*_in_double(linalg.slogdet, a)),
    np.linalg.solve: solve,
    np.linalg.svd: svd,
    np.linalg.svdvals: partial(_in_double, linalg.svdvals),
    np.linalg.vector_norm: vector_norm,
}
#: What runs in place of each of NumPy's functions.
NUMPY_NAMES: dict[Callable[..., Any], Callable[..., Any]] = {
    np.convolve: convolve,
    **{func: partial(_by_size, func, ours) for func, ours in _LINEAR_ALGEBRA.items()},
    **{getattr(np.fft, name): getattr(fft, name) for name in fft.__all__},
}
