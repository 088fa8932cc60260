"""The short functions on top of the factorizations, against NumPy's."""

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskheat import linalg
from daskheat.linalg._matrix.completion import completed
from tests.support.graphs import no_compute
from tests.support.matrices import chunk_size, with_singular_values
from tests.support.strategies import DTYPES, FLOAT_DTYPES, chunkings, random_data, seeds, shapes

BATCHES = st.sampled_from([(), (), (3,), (2, 1)])
SIDES = st.integers(1, 7)


def chunked(data, a):
    return da.from_array(a, data.draw(chunkings(a.shape, 3)))


def assert_same(ours, theirs):
    theirs = np.asarray(theirs)
    eps = np.finfo(theirs.dtype).eps if theirs.dtype.kind in "fc" else 0
    scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
    da.assert_eq(ours, theirs, rtol=0, atol=2000 * eps * scale)


@given(st.data(), shapes(0, 3), st.sampled_from(DTYPES), st.booleans(), seeds)
@pytest.mark.parametrize("ord", [None, "fro", "nuc", 0, 1, -1, 2, -2, 2.5, np.inf, -np.inf])
def test_norm(ord, data, shape, dtype, keepdims, seed):
    a, axes = random_data(shape, dtype, seed), data.draw(st.permutations(range(-len(shape), 0)))
    axis = data.draw(st.sampled_from([None, *axes[:1], *[tuple(axes[:2])] * 3 * (a.ndim > 1)]))
    x = chunked(data, a)
    if not a.size and ord in (1, 2, np.inf):
        # Before NumPy 2.3, the largest of no entries was an error.
        axis, ord = None, None
    try:
        with np.errstate(divide="ignore"):
            expected = np.linalg.norm(a, ord, axis, keepdims)
    except ValueError:
        with pytest.raises(ValueError, match=r"axis|ord"):
            linalg.norm(x, ord, axis, keepdims)
    else:
        if ord == -2 and a.dtype.kind == "b":
            return  # Such a matrix is often singular, and its least value is only rounding.
        assert_same(linalg.norm(x, ord, axis, keepdims), expected)


def test_norm_adds_up_in_double_precision_and_streams_over_unknown_sizes():
    x = da.full(10**5, 1e20, dtype="float32", chunks=30_000)
    assert float(linalg.norm(x[x > 0])) == pytest.approx(1e20 * 10**2.5, rel=2e-7)


@given(st.data(), BATCHES, SIDES, SIDES, st.sampled_from(FLOAT_DTYPES), seeds)
def test_functions_of_the_singular_values(data, batch, m, n, dtype, seed):
    rank = data.draw(st.integers(0, min(m, n)))
    values = [*np.linspace(3, 1, rank), *[0] * (min(m, n) - rank)]
    a = with_singular_values((m, n), values, dtype, seed) * np.ones((*batch, 1, 1), dtype)
    x, shares = chunked(data, a), np.full(batch, 1e-4)
    assert_same(linalg.svdvals(x), np.linalg.svdvals(a))
    assert_same(linalg.pinv(x, shares), np.linalg.pinv(a, shares))
    for options in ({"tol": 1.1}, {"rtol": shares}, {"tol": da.from_array(shares)}):
        assert_same(
            linalg.matrix_rank(x, **options), np.linalg.matrix_rank(a, **dask.compute(options)[0])
        )
    if rank == min(m, n):
        for p in (None, -2, *[1, -1, "fro", "nuc", np.inf] * (m == n)):
            assert_same(linalg.cond(x, p), np.linalg.cond(a, p).real)


@pytest.mark.parametrize("shape", [(10, 5), (40, 8), (300, 10), (290, 30), (200, 200)])
def test_pinv_does_not_take_rounding_for_rank(shape):
    assert_same(linalg.pinv(da.ones(shape, chunks=70)), np.ones(shape[::-1]) / np.prod(shape))


def test_an_exactly_deficient_matrix_in_single_precision_keeps_its_rank():
    a = np.outer(np.arange(1, 8), np.arange(1, 4)).astype("float32")
    x = da.from_array(a, 2)
    assert_same(linalg.pinv(x), np.linalg.pinv(a))
    assert_same(linalg.pinv(x, rtol=None), np.linalg.pinv(a, rtol=None))
    assert (int(linalg.matrix_rank(x)), int(linalg.matrix_rank(x[0] * 0))) == (1, 0)


@pytest.mark.parametrize(("batch", "size"), [((), "128MiB"), ((3,), "128MiB"), ((3,), "256B")])
def test_cond_is_infinite_for_a_singular_matrix_and_nan_for_nan(batch, size):
    a = random_data((3, 9, 9))
    a[0, 4], a[1, 2, 2] = a[0, 3], np.nan
    with chunk_size(size):
        found = linalg.cond(da.from_array(a if batch else a[0], 4), 1).compute()
    expected = [np.inf, np.nan, np.linalg.cond(a[2], 1)]
    np.testing.assert_allclose(found, expected if batch else np.inf)


@given(st.data(), BATCHES, SIDES, st.sampled_from(FLOAT_DTYPES), seeds)
def test_hermitian_reads_the_lower_triangle(data, batch, n, dtype, seed):
    a = random_data((*batch, n, n), dtype, seed)
    lower = np.tril(a, -1) + np.eye(n, dtype=dtype) * a.real / 2
    whole, x = lower + lower.conj().swapaxes(-1, -2), chunked(data, a)
    u, s, vh = linalg.svd(x, hermitian=True)
    assert_same(s, np.linalg.svdvals(whole))
    assert_same(linalg.svd(x, False, False, True, k=1), np.linalg.svdvals(whole)[..., :1])
    u, s, vh = dask.compute(u, s, vh)
    assert_same((u * s[..., None, :]) @ vh, whole)
    assert_same(linalg.matrix_rank(x, 0.5, True), np.linalg.matrix_rank(whole, 0.5))
    assert_same(linalg.pinv(x, 0.1, True), np.linalg.pinv(whole, 0.1))


@given(st.data(), BATCHES, st.integers(0, 6), st.sampled_from(DTYPES), st.integers(-3, 6), seeds)
def test_matrix_power(data, batch, n, dtype, power, seed):
    a = random_data((*batch, n, n), dtype, seed)
    if power < 0:
        a = (a / (1 + abs(a.astype(complex)).max(initial=0)) + 2 * n * np.eye(n)).astype(dtype)
        a = np.triu(a)
    x = chunked(data, a)
    found = linalg.matrix_power(x, power)
    assert found.chunks[-2:] == x.chunks[-2:]
    assert_same(found, np.linalg.matrix_power(a, power))


@given(st.data(), st.integers(0, 9), st.sampled_from(FLOAT_DTYPES), st.booleans(), seeds)
def test_kept_factorizations_give_l_and_the_inverse(data, n, dtype, persists, seed):
    g = random_data((n, n), dtype, seed)
    a = g @ g.conj().T + n * np.eye(n, dtype=dtype)
    x = chunked(data, a)
    with chunk_size(data.draw(st.sampled_from(["256B", "128MiB"]))):
        kept = [linalg.cholesky_factor(x), linalg.lu_factor(x)]
        cholesky, lu = (f.persist() if persists else f for f in kept)
        with no_compute():
            found = cholesky.L, cholesky.inv(), lu.inv()
    for ours, theirs in zip(found, [np.linalg.cholesky, *[np.linalg.inv] * 2], strict=True):
        assert ours.chunks == x.chunks
        assert_same(ours, theirs(a))


@given(st.data(), BATCHES, st.integers(1, 12), st.sampled_from(FLOAT_DTYPES), seeds)
def test_completed_columns_are_unitary(data, batch, m, dtype, seed):
    k = data.draw(st.integers(0, m))
    # Columns of the identity, also with nothing in the top square, are the hard cases.
    signed = -np.eye(m, dtype=dtype)[data.draw(st.permutations(range(m)))] * np.ones(
        (*batch, 1, 1), dtype
    )
    u = data.draw(
        st.sampled_from([np.linalg.qr(random_data((*batch, m, m), dtype, seed)).Q, signed])
    )
    with chunk_size(data.draw(st.sampled_from(["256B", "128MiB"]))):
        full = completed(chunked(data, u[..., :k]))
    da.assert_eq(full[..., :k], u[..., :k], rtol=0, atol=0)
    da.assert_eq(full, q := full.compute())
    assert_same(q.conj().swapaxes(-1, -2) @ q, np.broadcast_to(np.eye(m, dtype=dtype), q.shape))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: linalg.pinv(x, 0.1, rtol=0.1), ValueError, "not both"),
        (lambda x: linalg.matrix_rank(x, 0.1, rtol=0.1), ValueError, "not both"),
        (lambda x: linalg.matrix_rank(x, "small"), TypeError, "tol"),
        (lambda x: linalg.matrix_power(x[:2], 1.5), TypeError, "n must be an integer"),
        (lambda x: linalg.matrix_power(x, 2), linalg.LinAlgError, "square"),
        (lambda x: linalg.cond(x, 1), linalg.LinAlgError, "square"),
        (lambda x: linalg.cond(x[:0]), linalg.LinAlgError, "empty"),
        (lambda x: linalg.svd(x, hermitian=True), linalg.LinAlgError, "square"),
        (lambda x: linalg.svd(x[:2], hermitian=True, method="divide"), ValueError, "hermitian"),
        (lambda x: linalg.norm(x, axis=2), np.exceptions.AxisError, "axis 2"),
    ],
)
def test_errors_at_the_call(call, error, words):
    with no_compute(), pytest.raises(error, match=words):
        call(da.ones((3, 2), chunks=1))
