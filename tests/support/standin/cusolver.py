"""CuPy's wrappers of cuSOLVER, on NumPy arrays, with their layouts and their silent failures."""

import threading
import warnings
from contextlib import contextmanager

import numpy as np
from scipy.linalg import get_lapack_funcs

LINALG = ("cholesky", "eig", "eigh", "eigvals", "eigvalsh", "inv", "qr", "solve", "svd")

#: Stacks of matrices up to this size go to another routine.
_JACOBI_LIMIT = 32

_state = threading.local()


def checks_status():
    """Tell whether this thread reads cuSOLVER's status back, and raises on a failure."""
    return getattr(_state, "linalg", "ignore") == "raise"


@contextmanager
def errstate(*, divide=None, over=None, under=None, invalid=None, linalg=None):
    if {divide, over, under, invalid} != {None} or linalg not in (None, "ignore", "raise"):
        raise NotImplementedError
    before = getattr(_state, "linalg", "ignore")
    _state.linalg = linalg or before
    try:
        yield
    finally:
        _state.linalg = before


def _nan_on_failure(func, a, *args):
    try:
        return func(a, *args)
    except np.linalg.LinAlgError:
        if checks_status():
            raise
        # Wrong shapes raise again here.
        result = func(np.broadcast_to(np.eye(*a.shape[-2:], dtype=a.dtype), a.shape), *args)
    for part in result if isinstance(result, tuple) else (result,):
        part[...] = np.nan
    return result


def _column_major(stack):
    return stack.mT.copy().mT


def cholesky(a):
    """A failure leaves the finite numbers at which potrf stopped."""
    try:
        return np.ascontiguousarray(np.linalg.cholesky(a))
    except np.linalg.LinAlgError:
        if checks_status() or a.ndim < 2 or a.shape[-1] != a.shape[-2]:
            raise
    factor = a.astype(a.dtype if a.dtype.kind in "fc" else float, order="C")
    potrf = get_lapack_funcs("potrf", (factor,))
    for index in np.ndindex(a.shape[:-2]):
        factor[index] = np.tril(potrf(factor[index], lower=True)[0])
    return factor


def qr(a, mode="reduced"):
    found = np.linalg.qr(a, mode)
    if mode == "raw":
        return np.ascontiguousarray(found[0]), found[1]
    # R is a view of the whole factored matrix, and keeps it alive.
    r = found if mode == "r" else found[1]
    packed = np.empty(a.mT.shape, r.dtype).mT[..., : r.shape[-2], :]
    packed[...] = r
    return packed if mode == "r" else (_column_major(found[0]), packed)


def svd(a, full_matrices=True, compute_uv=True):
    found = _nan_on_failure(np.linalg.svd, a, full_matrices, compute_uv)
    if not compute_uv:
        return found
    u, s, vh = found
    if a.ndim > 2 and max(a.shape[-2:]) <= _JACOBI_LIMIT:
        return _column_major(u), s, vh
    if a.shape[-2] > a.shape[-1]:
        conjugated = a.ndim > 2 and a.dtype.kind == "c"
        return _column_major(u), s, vh if conjugated else _column_major(vh)
    return u, s, vh


def eig(a):
    """The results are complex even where the eigenvalues are real."""
    found = _nan_on_failure(np.linalg.eig, a)
    return tuple(part.astype(np.promote_types(part.dtype, "F")) for part in found)


def eigvals(a):
    return eig(a)[0]


def eigh(a, UPLO="L"):
    values, vectors = _nan_on_failure(np.linalg.eigh, a, UPLO)
    return values, _column_major(vectors)


def eigvalsh(a, UPLO="L"):
    return _nan_on_failure(np.linalg.eigvalsh, a, UPLO)


def inv(a):
    inverse = _nan_on_failure(np.linalg.inv, a)
    return np.asfortranarray(inverse) if a.ndim == 2 and a.flags.f_contiguous else inverse


def solve(a, b):
    x = _nan_on_failure(np.linalg.solve, a, b)
    return _column_major(x) if b.ndim > 1 else x


def lu_factor(a, overwrite_a=False, check_finite=True):
    if a.ndim != 2:
        raise np.linalg.LinAlgError("the array must be two-dimensional")
    if a.dtype.char not in "fdFD":
        raise NotImplementedError("only float32, float64, complex64 and complex128 are supported")
    if check_finite and a.dtype.kind == "f" and not np.isfinite(a).all():
        raise ValueError("array must not contain infs or NaNs")
    if not a.size:
        raise RuntimeError("cuSOLVER does not promise to take an empty matrix")
    packed = a.astype(a.dtype, order="F", copy=not overwrite_a)
    packed[...], swaps, zero_at = get_lapack_funcs("getrf", (a,))(packed, overwrite_a=True)
    if zero_at:
        message = f"Diagonal number {zero_at} is exactly zero. Singular matrix."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return packed, swaps.astype(np.int32)
