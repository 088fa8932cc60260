"""How near a matrix is to singular: its rank, its condition number and its pseudo-inverse.

As in NumPy, all three work in double precision. Rounding in single would pass for rank.
"""

import math
from typing import Any

import numpy as np

from daskheat.backends.chunks import Chunk, namespace
from daskheat.core.adapter import Array, map_blocks, meta_like, meta_of, reduce_axes
from daskheat.core.arguments import as_dense, as_real, require_known_chunks, require_same_device
from daskheat.core.kinds import keeps_kind
from daskheat.core.rechunk import empty_array, without_empty_chunks
from daskheat.linalg._lu.api import inverse_or_nan
from daskheat.linalg._matmul import matmul
from daskheat.linalg._matrix.operands import as_matrices, as_square, cast_to_double, working_dtype
from daskheat.linalg._norm import norm, vector_norm
from daskheat.linalg._svd import svd

# This is NumPy's cutoff for a pseudo-inverse.
_NUMPYS_RCOND = 1e-15
# Rounding leaves a null value at up to one epsilon a row, and at most about half of this many.
_NOISE_EPSILONS = 256


class _NotGiven:
    """The default of an argument for which ``None`` has a meaning of its own."""

    def __repr__(self) -> str:
        return "<not given>"


_NOT_GIVEN: Any = _NotGiven()


def _operand(a: Array) -> Array:
    return cast_to_double(without_empty_chunks(a))


def _as_tolerance(value: Any, name: str, s: Array) -> Array | float:
    """Return one number, or one for each matrix, ready to compare with the singular values."""
    if np.isscalar(value):
        return as_real(value, name)
    array = as_dense(value, name)
    if not isinstance(meta_of(s), np.ndarray) and isinstance(meta_of(array), np.ndarray):
        array = map_blocks(_onto_device_of, meta_like(s), array, meta=meta_like(s, array.dtype))
    require_same_device(**{"a": s, name: array})
    return without_empty_chunks(array)[..., None]


def _onto_device_of(like: Chunk, block: Chunk) -> Chunk:
    return namespace(like).asarray(block)


def _default_rtol(a: Array) -> float:
    require_known_chunks(a, "a")
    return max(a.shape[-2:]) * float(np.finfo(working_dtype(a)).eps)


@keeps_kind
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Array:
    """Return the number of singular values above a tolerance, as NumPy does.

    Parameters
    ----------
    A : array_like
        Shape ``(..., m, n)``. A vector has rank 1, unless it is zero.
    tol, rtol : float or array_like, optional
        One of them, for all matrices or for each: ``tol`` as it is, or ``rtol`` times the largest
        value. The default ``rtol`` is ``max(m, n)`` times the dtype's epsilon.
    hermitian : bool
        As for `svd`.

    Examples
    --------
    >>> import daskheat as dh
    >>> int(dh.linalg.matrix_rank([[1, 2], [2, 4], [3, 6]]))
    1
    """
    if tol is not None and rtol is not None:
        raise ValueError(f"give tol or rtol, not both; got tol={tol!r} and rtol={rtol!r}")
    a = as_dense(A, "A")
    if a.ndim < 2:
        return (vector_norm(a, 0, range(a.ndim), False) > 0).astype(np.intp)
    s = svd(_operand(a), compute_uv=False, hermitian=hermitian)
    if tol is None:
        cutoff = s[..., :1] * _as_tolerance(_default_rtol(a) if rtol is None else rtol, "rtol", s)
    else:
        cutoff = _as_tolerance(tol, "tol", s)
    return reduce_axes(np.sum, s > cutoff, -1, np.intp)[..., 0]


@keeps_kind
def cond(x: Any, p: Any = None) -> Array:
    """Return the condition number ``‖x‖ ‖x⁻¹‖`` of a matrix, or of each of a batch.

    Parameters
    ----------
    x : array_like
        Shape ``(..., m, n)``, not empty.
    p : optional
        The order of the matrix `norm`. The default, which is 2, and -2 take the singular values.
        The others invert a square ``x``, and give infinity where `inv` would raise.

    Examples
    --------
    >>> import daskheat as dh
    >>> float(dh.linalg.cond([[4, 0], [0, 1]])), float(dh.linalg.cond([[1, 2], [2, 4]], 1))
    (4.0, inf)
    """
    x = as_matrices(x, "x")
    if 0 in x.shape[-2:]:
        raise np.linalg.LinAlgError(f"cond is not defined on empty arrays, got shape {x.shape}")
    real, x = np.finfo(working_dtype(x)).dtype, _operand(x)
    if p is None or p in (2, -2):
        s = svd(x, compute_uv=False)
        size, other = (s[..., -1], s[..., 0]) if p == -2 else (s[..., 0], s[..., -1])
    else:
        size, other = (norm(y, p, (-2, -1)) for y in (x, inverse_or_nan(as_square(x))))
    divides = p is None or p in (2, -2)
    return map_blocks(_condition, size, other, divides, real, meta=meta_like(x, real))


@np.errstate(all="ignore")
def _condition(size: Chunk, other: Chunk, divides: bool, dtype: np.dtype) -> Chunk:
    """Return the product or quotient. Only a matrix that holds NaN, and so its size, gives NaN."""
    xp, found = namespace(size), size / other if divides else size * other
    return xp.where(xp.isnan(found) & ~xp.isnan(size), math.inf, found).astype(dtype)


@keeps_kind
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _NOT_GIVEN) -> Array:
    """Return the Moore-Penrose pseudo-inverse of a matrix, or of each of a batch, by `svd`.

    Parameters
    ----------
    a : array_like
        Shape ``(..., m, n)``.
    rcond, rtol : float or array_like, optional
        One of them, for all matrices or for each. Singular values up to this share of the largest
        count as zero. The default is NumPy's 1e-15, raised with the longer side to at most 6e-14,
        as rounding would otherwise pass for rank. ``rtol=None`` means ``max(m, n)`` times the
        dtype's epsilon.
    hermitian : bool
        As for `svd`.

    Returns
    -------
    dask.array.Array
        Shape ``(..., n, m)``, in the chunks of ``a``'s transpose.

    See Also
    --------
    lstsq : Faster than a product with the pseudo-inverse.

    Examples
    --------
    >>> import daskheat as dh
    >>> dh.linalg.pinv([[1, 1], [1, 1]]).compute().round(12)
    array([[0.25, 0.25],
           [0.25, 0.25]])
    """
    if rcond is not None and rtol is not _NOT_GIVEN:
        raise ValueError(f"give rcond or rtol, not both; got rcond={rcond!r} and rtol={rtol!r}")
    a = as_matrices(a)
    require_known_chunks(a, "a")
    dtype = working_dtype(a)
    if not a.size:
        return empty_array(a.astype(dtype), a.swapaxes(-1, -2).chunks)
    if rcond is None and rtol is _NOT_GIVEN:
        noise = min(max(a.shape[-2:]), _NOISE_EPSILONS) * float(np.finfo(float).eps)
        rcond = max(_NUMPYS_RCOND, noise)
    elif rcond is None:
        rcond = _default_rtol(a) if rtol is None else rtol
    u, s, vh = svd(_operand(a), hermitian=hermitian)
    kept = s > s[..., :1] * _as_tolerance(rcond, "rcond", s)
    # Adding 1 to a value that is dropped avoids a division by zero.
    adjoint = matmul(u, vh * (kept / (s + ~kept))[..., None]).swapaxes(-1, -2)
    return (adjoint.conj() if dtype.kind == "c" else adjoint).astype(dtype)
