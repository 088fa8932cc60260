"""CuPy's wrappers of cuBLAS, on NumPy arrays, with their layouts and restrictions."""

import math

import numpy as np
from scipy.linalg import get_blas_funcs

_OPERATIONS = {"N": lambda a: a, "T": lambda a: a.T, "H": lambda a: a.T.conj()}


class CUBLASError(RuntimeError):
    pass


def _operation(trans):
    if (letter := {0: "N", 1: "T", 2: "H"}.get(trans, trans)) not in _OPERATIONS:
        raise TypeError(f"invalid trans: {trans}")
    return _OPERATIONS[letter]


def _refuse_empty(*matrices):
    if not all(matrix.size for matrix in matrices):
        raise CUBLASError("cuBLAS rejects a leading dimension of zero")


def _accumulate(left, right, out, alpha, beta):
    """Return ``out``, or zeros in its place, and what it is to hold."""
    assert left.ndim == right.ndim == 2
    assert left.dtype == right.dtype
    if left.dtype.char not in "fdFD":
        raise TypeError("invalid dtype")
    assert left.shape[1] == right.shape[0]
    if out is None:
        out, beta = np.zeros((len(left), right.shape[1]), left.dtype, order="F"), 0
    assert (out.shape, out.dtype) == ((len(left), right.shape[1]), left.dtype)
    _refuse_empty(left, right)
    if out.flags.forc and any(x.flags.forc and np.may_share_memory(out, x) for x in (left, right)):
        raise ValueError("cuBLAS gives wrong results where the output overlaps an operand")
    total = left @ right
    if alpha != 1:
        total *= alpha
    if beta != 0:  # Otherwise the output is not read.
        total += out if beta == 1 else beta * out
    return out, total


def gemm(transa, transb, a, b, out=None, alpha=1.0, beta=0.0):
    out, total = _accumulate(_operation(transa)(a), _operation(transb)(b), out, alpha, beta)
    out[...] = total
    return out


def dgmm(side, a, x):
    """Multiply the rows of ``a``, or for the side "R" its columns, by the entries of ``x``."""
    assert (a.ndim, a.dtype) == (2, x.dtype)
    if not x.flags.c_contiguous:
        raise ValueError("CuPy's dgmm ignores the strides of x")
    _refuse_empty(a)
    order = "C" if a.flags.c_contiguous else "F"
    return np.multiply(a, {"L": x[:, None], "R": x}[side], order=order)


def syrk(trans, a, out=None, alpha=1.0, beta=0.0, lower=False):
    """Write one triangle of ``a @ a.T``, which has no conjugate."""
    if trans in ("H", 2):
        raise TypeError("CuPy's syrk has no conjugate transpose")
    if not (a.flags.forc and (out is None or out.flags.forc)):
        raise ValueError("CuPy's syrk gives wrong results for strided arrays")
    left = _operation(trans)(a)
    out, total = _accumulate(left, left.T, out, alpha, beta)
    below = np.tri(len(out), dtype=bool)
    np.copyto(out, total, where=below if lower else below.T)
    return out


def solve_triangular(
    a, b, trans=0, lower=False, unit_diagonal=False, overwrite_b=False, check_finite=False
):
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError("expected one square matrix or a batch of square matrices")
    if b.ndim > a.ndim or b.shape[: a.ndim - 1] != a.shape[:-1]:
        raise ValueError("incompatible dimensions")
    if check_finite and not all(np.isfinite(x).all() for x in (a, b) if x.dtype.kind == "f"):
        raise ValueError("array must not contain infs or NaNs")
    count, size = math.prod(a.shape[:-2]), a.shape[-1]
    if not count:
        raise ValueError("CuPy takes an empty batch for one matrix")
    _refuse_empty(a)
    dtype = np.promote_types(a.dtype, "f")
    width = b.shape[-1] if b.ndim == a.ndim else 1
    # Each right-hand side is solved in column-major order, in place if it lies so already.
    columns = b.reshape(count, size, width).mT.astype(dtype, order="C", copy=not overwrite_b)
    trsm = get_blas_funcs("trsm", dtype=dtype)
    options = {"lower": lower, "diag": unit_diagonal}
    options["trans_a"] = {"N": 0, "T": 1, "C": 2}.get(trans, trans)
    for matrix, rhs in zip(a.reshape(count, size, size), columns, strict=True):
        if width:
            rhs.T[...] = trsm(1, matrix, rhs.T, **options)
    if a.ndim == 2 and overwrite_b and b.flags.f_contiguous and b.dtype == dtype:
        return b
    return columns.mT.reshape(b.shape)
