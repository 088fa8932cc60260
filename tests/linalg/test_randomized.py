"""The randomized method keeps its tolerance, and stops working once it has."""

from functools import partial
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskheat import linalg
from daskheat.linalg._krylov import api
from tests.support.graphs import largest_result, no_compute
from tests.support.matrices import chunk_size, roundoff, with_eigenvalues, with_singular_values
from tests.support.spies import calls_to, labels_of
from tests.support.strategies import FLOAT_DTYPES, chunkings, random_data, seeds
from tests.support.workers import planning_for

SPECTRA = {
    "slow": lambda i: 1 / np.sqrt(i + 1),
    "graded": lambda i: 0.03**i,
    "a mean and noise": lambda i: np.where(i, 1e-8 / (i + 1), 1),
    "repeated": lambda i: 0.5 ** (i // 5),
    "all equal": lambda i: i * 0 + 1.0,
    "rank 2": lambda i: (i < 2) * 1.0,
    "zero": lambda i: i * 0.0,
}
cases = given(st.integers(1, 6), st.sampled_from(FLOAT_DTYPES), st.booleans(), st.data())


@pytest.fixture
def any_basis_fits():
    """The tiny workers that make tiles small could not hold a basis."""
    with mock.patch.object(api, "require_room"):
        yield


def drawn(dtype, data):
    """Return a scale for the matrix, a tolerance, and the settings to plan under."""
    info = np.finfo(dtype)
    scale = data.draw(st.sampled_from([1, 1, float(info.max) ** 0.8, float(info.tiny) ** 0.6]))
    tol = data.draw(st.sampled_from([float(info.eps) ** 0.5, 200 * float(info.eps)]))
    return scale, tol, data.draw(st.sampled_from([0, 0, 2**19]))


def assert_orthonormal(vectors):
    errors = vectors.conj().T @ vectors - np.eye(vectors.shape[1])
    assert abs(errors).max() <= 50 * roundoff(vectors.dtype)


def norms(columns):
    return np.linalg.norm(columns, axis=0)


@pytest.mark.usefixtures("any_basis_fits")
@pytest.mark.parametrize("kind", SPECTRA)
@settings(max_examples=5)
@cases
def test_singular_triplets(device, kind, k, dtype, wide, data):
    (scale, tol, limit), values = drawn(dtype, data), SPECTRA[kind](np.arange(70))
    a = with_singular_values(
        (70, 120) if wide else (120, 70), values * scale, dtype, data.draw(seeds)
    )
    x = device.array(a, data.draw(chunkings(a.shape, 2)))
    with planning_for(2, limit, gpu=limit // 6), no_compute():
        lazy = linalg.svd(x, k=k, method="randomized", tol=tol, passes=24)
    assert (lazy.U.chunks[0], lazy.Vh.chunks[1]) == x.chunks
    u, s, vh = device.compute_all(*lazy)
    a, s, v = a.astype(complex) / scale, s.astype(float) / scale, vh.conj().T
    np.testing.assert_allclose(s, values[:k], rtol=0, atol=tol * values[0])
    assert max(*norms(a @ v - u * s), *norms(a.conj().T @ u - v * s)) <= 1.1 * tol * values[0]
    assert_orthonormal(u)
    assert_orthonormal(v)


@pytest.mark.usefixtures("any_basis_fits")
@pytest.mark.parametrize("kind", SPECTRA)
@settings(max_examples=5)
@cases
def test_eigenpairs(device, kind, k, dtype, largest, data):
    (scale, tol, limit), shift = drawn(dtype, data), data.draw(st.sampled_from([0, 0, 1, 2]))
    values = (SPECTRA[kind](np.arange(70)) - shift) * (1 if largest else -1)
    a = with_eigenvalues(values * scale, dtype, data.draw(seeds))
    x = device.array(np.tril(a), data.draw(chunkings(a.shape, 2)))
    with planning_for(2, limit * 2 // 3, gpu=limit // 24), no_compute():
        which = "largest" if largest else "smallest"
        lazy = linalg.eigh(x, k=k, which=which, method="randomized", tol=tol, passes=24)
    w, v = device.compute_all(*lazy)
    a, w, bound = a.astype(complex) / scale, w.astype(float) / scale, tol * abs(values).max()
    np.testing.assert_allclose(w, np.sort(values[:k]), rtol=0, atol=bound)
    assert norms(a @ v - v * w).max() <= 1.1 * bound
    assert_orthonormal(v)


def test_a_flat_spectrum_converges_by_default():
    a = np.random.default_rng(0).integers(-9, 10, (900, 500))
    s = linalg.svd(da.from_array(a, 300), compute_uv=False, k=3, method="randomized").compute()
    np.testing.assert_allclose(s, np.linalg.svdvals(a)[:3], rtol=1e-12)


@pytest.mark.parametrize("decompose", [linalg.svd, linalg.eigh])
def test_too_few_passes_give_the_residual_and_a_remedy(decompose):
    a = random_data((200, 200))
    with pytest.raises(np.linalg.LinAlgError, match=r"residual is \d\.\d+e-0\d .*passes=16"):
        dask.compute(*decompose(a, k=2, method="randomized", passes=3))
    with pytest.raises(np.linalg.LinAlgError, match="passes=1:"):
        dask.compute(*decompose(a, k=2, method="randomized", passes=1))


@pytest.mark.parametrize(
    ("options", "count"), [({}, 2), ({"tol": None, "passes": 1}, 1), ({"tol": None}, 8)]
)
def test_no_pass_follows_convergence(options, count, monkeypatch):
    a, ran = with_singular_values((300, 100), [3, 2, 1]), calls_to(monkeypatch, api, "multiply")
    s = linalg.svd(a, compute_uv=False, k=3, method="randomized", **options).compute()
    np.testing.assert_allclose(s, [3, 2, 1], rtol=1e-14)
    assert len(ran) == count


def test_the_seed_decides_the_start():
    rough = [
        linalg.eigvalsh(
            random_data((99, 99)), k=1, method="randomized", tol=None, passes=2, seed=seed
        )
        for seed in (0, 0, 1)
    ]
    first, again, other = (x.compute() for x in rough)
    assert first == again != other


def test_thin_rows_of_a_wide_matrix_are_neither_copied_nor_cut():
    values = 0.5 ** np.arange(100)
    x = da.from_array(with_singular_values((100, 20_000), values), (3, -1))
    with chunk_size("256KiB"):
        u, s, vh = linalg.svd(x, k=2, method="randomized")
    assert largest_result(u, s, vh) <= 2 * x.blocks[0].nbytes
    assert not [label for label in labels_of(s) if "cut" in label or "rechunk" in label]
    np.testing.assert_allclose(s.compute(), values[:2], rtol=1e-13)


@pytest.mark.parametrize("decompose", [linalg.svd, linalg.eigh])
def test_spare_passes_add_no_task(decompose):
    x = da.ones((2**14, 2**14), chunks=(1024, 4096))
    with planning_for(2, 2**30):
        few, many = (decompose(x, k=20, method="randomized", passes=n) for n in (4, 4000))
    assert len(labels_of(*few)) == len(labels_of(*many))


@pytest.mark.parametrize(
    ("options", "limit", "width"), [({}, 0, 24), ({"passes": 20}, 0, 40), ({}, 2**20, 40)]
)
def test_blocks_are_narrow_only_where_passes_are_cheap(options, limit, width, monkeypatch):
    monkeypatch.setattr(api, "require_room", lambda *_: None)
    ran = calls_to(monkeypatch, api, "multiply")
    a = with_singular_values((300, 200), 0.5 ** np.arange(200))
    with planning_for(2, limit):
        s = linalg.svd(a, compute_uv=False, k=20, method="randomized", **options)
    np.testing.assert_allclose(s.compute(), 0.5 ** np.arange(20), rtol=1e-9)
    assert {len(block.rows) for *_, block in ran} == {width}


def test_on_workers(client):
    a = with_eigenvalues(0.8 ** np.arange(200))
    x = da.from_array(a, 70) + 0
    s, w = dask.compute(
        linalg.svd(x, compute_uv=False, k=3, method="randomized"),
        linalg.eigvalsh(x.persist(), k=3, method="randomized"),
    )
    np.testing.assert_allclose([s, w[::-1]], [[1, 0.8, 0.64]] * 2, rtol=1e-13)


def assert_three_digits(found, exact, norm):
    np.testing.assert_allclose(found, exact, rtol=5e-4, atol=16 * np.finfo(float).eps * norm)


def test_pressure_in_single_precision():
    a = (101325 + 10 * np.random.default_rng(0).normal(size=(700, 1000))).astype("f")
    s = linalg.svd(a, compute_uv=False, k=3, method="randomized").compute()
    assert s.dtype == a.dtype
    assert_three_digits(s, np.linalg.svdvals(a.astype(float))[:3], 0)


@settings(max_examples=25)
@given(
    st.sampled_from(FLOAT_DTYPES),
    st.sampled_from([(90, 130), (130, 90), (40, 20)]),
    st.lists(st.integers(1, 13), min_size=1, max_size=2),
    st.booleans(),
    seeds,
)
def test_singular_values_beside_dominant_ones(dtype, shape, digits, is_spread, seed):
    a = random_data(shape, np.result_type(dtype, float), seed)
    a[:, : len(digits)] *= 10.0 ** np.array(digits)
    a = (a @ np.linalg.qr(random_data(shape[1:] * 2)).Q if is_spread else a).astype(dtype)
    u, s, vh = dask.compute(*linalg.svd(da.from_array(a, 50), k=4, method="randomized"))
    assert u.dtype == vh.dtype == a.dtype
    exact = np.linalg.svdvals(a.astype(complex))
    assert_three_digits(s, exact[:4], exact[0])


@settings(max_examples=25)
@given(
    st.sampled_from(FLOAT_DTYPES),
    st.sampled_from([30, 120]),
    st.integers(1, 12),
    st.sampled_from([-1, 1]),
    st.sampled_from(["largest", "smallest"]),
    seeds,
)
def test_eigenvalues_beside_a_dominant_one(dtype, n, digits, sign, which, seed):
    values = np.r_[sign * 10.0**digits, np.linspace(-1e-3, 1, n - 1)]
    a = with_eigenvalues(values, dtype, seed)
    found = linalg.eigvalsh(da.from_array(a, 50), k=3, which=which, method="randomized").compute()
    assert found.dtype == a.real.dtype
    exact = np.linalg.eigvalsh(a.astype(complex))
    assert_three_digits(found, exact[-3:] if which == "largest" else exact[:3], 10.0**digits)


@pytest.mark.parametrize(("dtype", "remedy"), [("d", "'direct';"), ("f", "'direct' on a.astype")])
def test_small_eigenvalues_that_the_passes_do_not_reach(dtype, remedy):
    a = 2 * np.eye(300) - np.eye(300, k=1) - np.eye(300, k=-1)
    a[[0, -1], [0, -1]] += 1e6
    smallest = partial(linalg.eigvalsh, a.astype(dtype), k=3, which="smallest", method="randomized")
    with pytest.raises(np.linalg.LinAlgError, match=remedy):
        smallest(passes=20).compute()
    assert_three_digits(smallest().compute(), np.linalg.eigvalsh(a)[:3], 0)


@pytest.mark.parametrize("seed", range(6))
def test_low_rank_in_single_precision(seed):
    rng = np.random.default_rng(seed)
    a = (rng.normal(size=(400, 3)) @ rng.normal(size=(3, 300))).astype("f")
    s = linalg.svd(da.from_array(a, 130), compute_uv=False, k=8, method="randomized").compute()
    exact = np.linalg.svdvals(a.astype(float))[:8]
    np.testing.assert_allclose(s, exact, rtol=0, atol=1e-6 * exact[0])


def test_the_default_tolerance_finds_the_modes_beside_a_large_mean():
    a = (with_singular_values((400, 300), 30 / np.arange(1, 301)) + 288).astype("f")
    s = linalg.svd(da.from_array(a, 130), compute_uv=False, k=6, method="randomized").compute()
    exact = np.linalg.svdvals(a.astype(float))[:6]
    np.testing.assert_allclose(s, exact, rtol=0, atol=8 * roundoff(a.dtype) * exact[0])


def test_a_rank_below_k_ends_early(monkeypatch):
    a = with_singular_values((300, 200), [3, 2, 1])
    ran = calls_to(monkeypatch, api, "multiply")
    linalg.svd(a, compute_uv=False, k=8, method="randomized").compute()
    assert len(ran) <= 5


def test_a_lone_value_that_the_start_barely_sees():
    a = np.eye(3000, dtype="f")
    a[7, 7] = 1.01
    found = linalg.eigvalsh(a, k=1, method="randomized").compute()
    np.testing.assert_allclose(found, [1.01], rtol=1e-5)


def test_single_precision_signs_are_those_of_the_direct_method():
    a = with_singular_values((600, 400), 0.8 ** np.arange(400), np.dtype("f"))
    ours, direct = (linalg.svd(a, k=15, method=m).Vh.compute() for m in ("randomized", "direct"))
    second, first = np.sort(abs(direct))[:, -2:].T
    is_clear = first > 1.01 * second
    assert is_clear.sum() > 10
    assert ((ours * direct).sum(axis=1)[is_clear] > 0.99).all()


def test_an_overflow_in_a_later_pass_is_named():
    a = np.full((400, 400), 1e38, "f")
    with pytest.raises(np.linalg.LinAlgError, match="overflow float32"):
        linalg.eigvalsh(a, k=1, method="randomized").compute()


def test_the_remedy_does_not_name_the_method_that_was_asked_for():
    with planning_for(2, 2**26), pytest.raises(MemoryError, match="a smaller k") as error:
        linalg.eigh(da.ones((4000, 4000)), k=1500, method="randomized")
    assert "randomized" not in str(error.value)


@pytest.mark.parametrize("func", [linalg.svd, linalg.eigh])
def test_products_that_underflow_are_refused(func):
    a = with_eigenvalues(0.8 ** np.arange(200)) * 1e-318
    with pytest.raises(np.linalg.LinAlgError, match="underflow"):
        dask.compute(*func(a, k=3, method="randomized"))
