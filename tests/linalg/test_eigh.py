"""The direct eigendecomposition against NumPy's, and what all methods' drivers share."""

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskheat import linalg
from tests.support.graphs import no_compute
from tests.support.matrices import (
    assert_is_eigh,
    assert_signed,
    chunk_size,
    roundoff,
    with_eigenvalues,
    with_singular_values,
)
from tests.support.spies import calls_to, labels_of
from tests.support.strategies import DTYPES, FLOAT_DTYPES, chunkings, random_data, seeds
from tests.support.workers import planning_for


@settings(max_examples=40)
@given(
    st.integers(0, 12), st.sampled_from([(), (), (3,), (2, 0)]), st.sampled_from(DTYPES), st.data()
)
def test_any_shape_dtype_and_chunking(device, n, batch, dtype, data):
    a, uplo = (
        random_data((*batch, n, n), dtype, data.draw(seeds)),
        data.draw(st.sampled_from("LUu")),
    )
    k = data.draw(st.none() | st.integers(1, n)) if n else None
    which = data.draw(st.sampled_from(["largest", "smallest"]))
    x = device.array(a, data.draw(chunkings(a.shape, 3)))
    with no_compute():
        lazy = *linalg.eigh(x, uplo, k=k, which=which), linalg.eigvalsh(x, uplo, k=k, which=which)
    w, v, alone = device.compute_all(*lazy)
    expected = np.linalg.eigh(a, uplo)
    wanted = slice(None) if k is None else slice(k) if which == "smallest" else slice(n - k, n)
    assert lazy[1].chunks[-2] == x.chunks[-2]
    assert v.dtype == expected.eigenvectors.dtype
    bound = 30 * n * roundoff(v.dtype) * abs(expected.eigenvalues).max(initial=0)
    for values in (w, alone):
        np.testing.assert_allclose(values, expected.eigenvalues[..., wanted], 0, bound, strict=True)
    for index in np.ndindex(batch if n else (0,)):
        part = (np.tril(a[index], -1) if uplo == "L" else np.triu(a[index], 1)).astype(v.dtype)
        assert_is_eigh(part + part.conj().T + np.diag(a[index].diagonal().real), w[index], v[index])


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("kind", ["plain", "repeated", "graded", "huge"])
def test_only_the_wanted_vectors_are_formed(dtype, kind, monkeypatch):
    values = {
        "plain": np.linspace(3, 0, 130),
        "repeated": np.repeat([2.0, 1], 65),
        "graded": np.geomspace(1, 1e-40, 130),
        "huge": np.linspace(1, 0, 130) * float(np.finfo(dtype).max) / 300,
    }[kind]
    a, b = with_eigenvalues(values, dtype), with_singular_values((140, 130), values, dtype)
    whole = calls_to(monkeypatch, np.linalg, "eigh"), calls_to(monkeypatch, np.linalg, "svd")
    (w, v), (u, s, vh) = dask.compute(linalg.eigh(a, k=9), linalg.svd(b, k=9))
    assert whole == ([], [])
    bound = 130 * roundoff(dtype)
    assert_is_eigh(a, w, v)
    np.testing.assert_allclose([w[::-1], s], [values[:9]] * 2, rtol=0, atol=bound * values[0])
    for residual in (b @ vh.conj().T - u * s, u.conj().T @ b - s[:, None] * vh):
        assert abs(residual).max() <= bound * values[0]
    for vectors in (u, vh.T):
        assert abs(vectors.conj().T @ vectors - np.eye(9)).max() <= bound


def test_a_few_triplets_of_a_matrix_of_lower_rank():
    a = with_singular_values((130, 130), np.ones(3))
    u, s, vh = dask.compute(*linalg.svd(a, k=6))
    np.testing.assert_allclose(u * s @ vh, a, rtol=0, atol=1e-15)
    np.testing.assert_allclose([u.T @ u, vh @ vh.T], [np.eye(6)] * 2, rtol=0, atol=1e-14)


@pytest.mark.parametrize("method", ["direct", "randomized", "divide"])
@pytest.mark.parametrize("uplo", "LU")
def test_the_methods_agree_signs_included(device, method, uplo):
    a = with_eigenvalues(0.7 ** np.arange(48), "complex128")
    expected = dask.compute(linalg.eigh(a, k=3), linalg.svd(a[:40], k=3))
    spoilt = np.where(np.tri(48, dtype=bool), a, np.nan) + 5j * np.eye(48)
    x = device.array(spoilt if uplo == "L" else spoilt.conj().T, (20, 13))
    with chunk_size("16KiB"):
        options = {"k": 3, "method": method, "tol": 1e-13}
        lazy = *linalg.eigh(x, uplo, **options), *linalg.svd(device.array(a[:40], 17), **options)
    assert (lazy[1].chunks[0], lazy[2].chunks[0], lazy[4].chunks[1]) == (
        (20, 20, 8),
        (17, 17, 6),
        (17, 17, 14),
    )
    for ours, theirs in zip(device.compute_all(*lazy), sum(expected, ()), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-11)


@pytest.mark.parametrize("method", ["direct", "randomized"])
@pytest.mark.parametrize("chunks", [7, 33, -1])
def test_signs_of_symmetric_modes_do_not_depend_on_the_chunks(method, chunks):
    points = np.linspace(-1, 1, 100)
    kernel = da.from_array(np.exp(-9 * (points[:, None] - points) ** 2), chunks)
    v = linalg.eigh(kernel, k=4, method=method).eigenvectors.compute()
    vh = linalg.svd(kernel, k=4, method=method).Vh.compute()
    assert_signed(v[:50])
    np.testing.assert_allclose(vh[::-1].T, v, rtol=0, atol=1e-6)


def test_a_million_small_matrices_take_few_tasks():
    w, v = linalg.eigh(da.ones((10**6, 3, 3), chunks=(250_000, 3, 3)))
    assert labels_of(w, v).count("eigh-stack") == 4


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_value_is_an_error_that_names_its_matrix(device, bad):
    a = random_data((3, 40, 40))
    a[2, 30, 1] = bad
    with pytest.raises(np.linalg.LinAlgError, match=r"a\[2\] holds NaN"):
        linalg.eigvalsh(device.array(a, 2 * 10)).compute()
    for decompose in (linalg.eigh, linalg.svd):
        with pytest.raises(np.linalg.LinAlgError, match="a holds NaN"):
            dask.compute(*decompose(device.array(a[2], 9), k=1, method="randomized"))


@pytest.mark.parametrize("decompose", [linalg.eigh, linalg.eigvalsh, linalg.svd])
def test_a_matrix_too_large_for_a_worker_names_the_other_methods(decompose):
    with planning_for(2, 2**30), pytest.raises(MemoryError, match=r"'randomized'.*'divide'"):
        decompose(da.ones((20_000, 20_000), chunks=2000))


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"UPLO": "X"}, ValueError, "UPLO"),
        ({"k": 5}, ValueError, "at most"),
        ({"k": 1.5}, TypeError, "integer"),
        ({"which": "LM"}, ValueError, "'largest'"),
        ({"method": "arpack"}, ValueError, "'randomized'"),
        ({"method": "randomized"}, ValueError, "needs k"),
        ({"method": "randomized", "k": 1, "tol": 1e-20}, ValueError, "float64"),
        ({"method": "randomized", "k": 1, "tol": np.nan}, ValueError, "tol"),
        ({"tol": "tight"}, ValueError, "'auto'"),
        ({"tol": [1]}, TypeError, "tol"),
        ({"passes": 0}, ValueError, "passes"),
        ({"seed": -1}, ValueError, "seed"),
    ],
)
def test_bad_arguments_raise_at_the_call(options, error, words):
    with pytest.raises(error, match=words):
        linalg.eigh(np.eye(4), **options)


def test_only_the_direct_method_takes_a_batch():
    with pytest.raises(np.linalg.LinAlgError, match="one matrix"):
        linalg.svd(np.ones((2, 3, 3)), method="divide")
