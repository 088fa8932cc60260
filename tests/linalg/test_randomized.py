"""The randomized method keeps its tolerance, and stops working once it has."""

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskheat import linalg
from daskheat.linalg._krylov.kernels import passes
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
    with pytest.raises(np.linalg.LinAlgError, match=r"residual is \d\.\de-0\d .*passes=16"):
        dask.compute(*decompose(a, k=2, method="randomized", passes=3))
    with pytest.raises(np.linalg.LinAlgError, match="passes=1:"):
        dask.compute(*decompose(a, k=2, method="randomized", passes=1))


@pytest.mark.parametrize(
    ("options", "count"), [({}, 2), ({"tol": None, "passes": 1}, 1), ({"tol": None}, 8)]
)
def test_passes_after_convergence_do_nothing(options, count, monkeypatch):
    a, ran = with_singular_values((300, 100), [3, 2, 1]), calls_to(monkeypatch, passes, "_highest")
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


def test_a_spilled_matrix_is_not_fetched_by_idle_passes():
    x = da.ones((2**17, 4096), chunks=(1024, 4096))
    with planning_for(2, 2**30):
        graph = dict(linalg.svd(x, k=20, method="randomized").S.dask)
    readers = [
        key for key, task in graph.items() if (x.name, 0, 0) in getattr(task, "dependencies", ())
    ]
    # Four passes, the first gate, and the pass that forms U.
    assert len(readers) == 6
    assert max(len(task.dependencies) for key, task in graph.items() if "pass" in key[0]) <= 4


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


@pytest.mark.parametrize("dtype", "fd")
def test_a_rank_below_k_ends_early(dtype, monkeypatch):
    a = with_singular_values((300, 200), [3, 2, 1], np.dtype(dtype))
    ran = calls_to(monkeypatch, passes, "_highest")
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
