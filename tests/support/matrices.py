"""Hard matrices, and LAPACK's measures of a factorization's error."""

import dask
import numpy as np
import scipy.linalg
from hypothesis import strategies as st

from tests.support.strategies import random_data

shapes = st.one_of(
    st.tuples(st.integers(0, 24), st.integers(0, 24)),
    st.tuples(st.integers(40, 120), st.integers(1, 6)),
)
#: Small chunk sizes give small matrices many panels and deep trees.
budgets = st.sampled_from(["256B", "1KiB", "4KiB", "128MiB"])


def chunk_size(size):
    return dask.config.set({"array.chunk-size": size})


def roundoff(dtype):
    return np.finfo(dtype).eps / 2


def norm1(a):
    return np.abs(a).sum(axis=0).max(initial=0)


def with_singular_values(shape, values, dtype="float64", seed=0):
    wide = np.result_type(dtype, "float64")
    u = np.linalg.qr(random_data((shape[0], len(values)), wide, seed))[0]
    v = np.linalg.qr(random_data((shape[1], len(values)), wide, seed + 1))[0]
    return ((u * values) @ v.conj().T).astype(dtype)


def with_condition(shape, condition, dtype="float64", seed=0):
    return with_singular_values(shape, np.geomspace(1, 1 / condition, min(shape)), dtype, seed)


def qr_errors(a, q, r):
    """Return ‖A - QR‖₁ / ‖A‖₁ and ‖I - QᴴQ‖₁, worked out away from overflow and underflow."""
    wide = np.result_type(q.dtype, "float64")
    scale = 2.0 ** -np.frexp(float(np.abs(a).max(initial=0)))[1]
    a, q, r = a.astype(wide) * scale, q.astype(wide), r.astype(wide) * scale
    return norm1(a - q @ r) / (norm1(a) or 1), norm1(np.eye(q.shape[1]) - q.conj().T @ q)


def assert_is_r(r):
    assert not np.tril(r, -1).any()
    assert (r.diagonal().real >= 0).all()
    assert not r.diagonal().imag.any()


def assert_is_qr(a, q, r):
    """Check LAPACK's ratios, and that the errors are within ten times SciPy's."""
    assert_is_r(r)
    if not a.size:
        np.testing.assert_array_equal(q, np.eye(*q.shape))
        return
    a, u = a.astype(q.dtype), roundoff(q.dtype)
    # Exact scaling keeps SciPy from overflowing, and leaves its errors as they are.
    safe = a / 8 if np.abs(a).max() > 1 else a
    theirs = scipy.linalg.qr(safe, mode="full" if q.shape[1] == len(a) else "economic")
    for error, reference in zip(qr_errors(a, q, r), qr_errors(safe, *theirs), strict=True):
        assert error / (len(a) * u) < 30
        assert error <= 10 * max(min(a.shape) * u, reference)


def componentwise_error(a, x, b):
    """Return Oettli and Prager's backward error, forgiving what x's dtype cannot hold."""
    info, wide = np.finfo(x.dtype), np.result_type(x.dtype, np.longdouble)
    a, x, b = (np.asarray(z, wide) for z in (a, x, b))
    errors = abs(b - a @ x) / (abs(a) @ (abs(x) + info.tiny / info.eps) + abs(b))
    return float(np.nan_to_num(errors, nan=1).max())


def with_eigenvalues(values, dtype="float64", seed=0):
    wide = np.result_type(dtype, "float64")
    q = np.linalg.qr(random_data((len(values),) * 2, wide, seed))[0]
    half = (q * values) @ q.conj().T / 2
    return (half + half.conj().T).astype(dtype)


def assert_signed(columns):
    """Check that each column's first entry of about the largest size is real and positive."""
    sizes = abs(columns)
    first = (sizes >= 0.9999 * sizes.max(axis=0)).argmax(axis=0)
    entries = columns[first, np.arange(columns.shape[1])]
    assert (entries.real > 0).all()
    assert not entries.imag.any()


def assert_is_eigh(a, w, v):
    """Check LAPACK's ratios for some eigenpairs, their order and their signs."""
    scale, unit = float(abs(a).max()) or 1, len(a) * roundoff(v.dtype)
    a, w = a.astype(complex) / scale, w.astype(float) / scale
    assert norm1(a @ v - v * w) <= 30 * unit * norm1(a)
    assert norm1(v.conj().T @ v - np.eye(len(w))) <= 30 * unit
    assert (np.diff(w) >= 0).all()
    if len(w) == 1 or np.diff(w).min() > 0.1:
        assert_signed(v)
