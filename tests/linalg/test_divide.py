import gc
import time
import weakref

import dask
import dask.array as da
import numpy as np
import pytest
from dask.callbacks import Callback
from hypothesis import given, settings
from hypothesis import strategies as st

from daskheat import linalg
from daskheat.core.graph import pausing_gc
from daskheat.core.loops import loop_arrays
from daskheat.linalg import _divide
from daskheat.linalg._divide import divide_eigh, divide_svd
from daskheat.linalg._polar import qdwh
from tests.support.counting import counting
from tests.support.devices import NUMPY, STANDIN
from tests.support.graphs import held_bytes, no_compute
from tests.support.matrices import chunk_size, norm1, roundoff, with_condition
from tests.support.spies import calls_to
from tests.support.strategies import FLOAT_DTYPES, chunkings, random_data, seeds

N = 16


def hermitian(n, dtype="float64", seed=0):
    a = random_data((n, n), dtype, seed)
    return a + a.conj().T


def with_eigenvalues(values):
    q = np.linalg.qr(random_data((len(values),) * 2))[0]
    half = (q * values) @ q.T / 2
    return half + half.T


def run(func, device, a, side=N // 2, **options):
    """Call ``func`` where a task may decompose a matrix of just under twice that ``side``."""
    with chunk_size(side * side * a.itemsize), no_compute():
        found = func(device.array(a, side), **options)
    return device.compute_all(*found)


def assert_decomposes(a, left, values, right, expected):
    """Check LAPACK's ratios, for ``a @ right = left * values``."""
    bound, scale = 30 * len(a) * roundoff(a.dtype), float(abs(a).max()) or 1
    a, values = a.astype(complex) / scale, values.astype(float) / scale
    assert abs(values - expected(a)).max() <= bound * norm1(a)
    assert norm1(a @ right - left * values) <= bound * norm1(a)
    for x in (left, right):
        assert norm1(x.conj().T @ x - np.eye(len(values))) <= bound


def assert_is_eigh(a, w, v, kept=slice(None)):
    assert (w.dtype, v.dtype) == (a.real.dtype, a.dtype)
    assert (w[1:] >= w[:-1]).all()
    assert_decomposes(a, v, w, v, lambda x: np.linalg.eigvalsh(x)[kept])


def assert_is_svd(a, u, s, vh):
    assert (np.diff(s, append=0) <= 0).all()
    assert_decomposes(a, u, s, vh.conj().T, lambda x: np.linalg.svd(x)[1][: len(s)])


@settings(max_examples=5)
@given(st.data(), st.integers(1, 20), st.sampled_from(FLOAT_DTYPES), seeds)
def test_any_chunks(device, data, n, dtype, seed):
    a = hermitian(n, dtype, seed)
    x = device.array(a, data.draw(chunkings(a.shape, 8)))
    with chunk_size(36 * a.itemsize):
        assert_is_eigh(a, *device.compute_all(*divide_eigh(x)))


PATH = np.eye(4, k=1) + np.eye(4, k=-1)
HARD = {
    "identity": np.eye(N),
    "zero": np.zeros((N, N)),
    "ones": np.ones((N, N), "float32"),
    "lattice": np.kron(PATH, np.eye(4)) + np.kron(np.eye(4), PATH),
    "graded": with_eigenvalues(np.geomspace(1e-18, 1, N) * (-1) ** np.arange(N)),
    "tight cluster": with_eigenvalues(1 + 1e-15 * np.arange(N)),
    "repeated at the mean": with_eigenvalues(np.repeat([-1, 0, 1], [4, 8, 4])),
    "near overflow": hermitian(N) * 1e307,
    "near underflow": hermitian(N, "complex64") * np.float32(3e-38),
}


@pytest.mark.parametrize("name", HARD)
def test_hard_eigenproblems(name):
    device = STANDIN if name == "near underflow" else NUMPY
    assert_is_eigh(HARD[name], *run(divide_eigh, device, HARD[name]))


def test_a_split_allows_for_rounding_errors_that_all_lean_one_way():
    a = np.ones((900, 900), "float32")
    w, v = run(divide_eigh, NUMPY, a, 300, k=1)
    # A vector's error is bounded in norm. Which entries bear it depends on BLAS's order of sums.
    assert max(abs(w[0] / 900 - 1), np.linalg.norm(v - 1 / 30)) <= 900 * roundoff(a.dtype)


@pytest.mark.parametrize("name", ["zero", "ones", "near overflow"])
def test_hard_singular_values(name):
    assert_is_svd(HARD[name], *run(divide_svd, NUMPY, HARD[name]))


def test_leading_triplets_of_a_tall_matrix_on_a_gpu():
    a = with_condition((24, N), 100, "complex64")
    with counting() as counts:
        found = run(divide_svd, STANDIN, a, k=3)
    assert_is_svd(a, *found)
    assert (len(found[1]), counts.most_syncs) == (3, 1)


def test_values_alone():
    a = hermitian(N)
    [w], [s] = (run(f, NUMPY, a, vectors=False) for f in (divide_eigh, divide_svd))
    np.testing.assert_allclose(w, np.linalg.eigvalsh(a), rtol=0, atol=1e-13)
    np.testing.assert_allclose(s, np.linalg.svd(a)[1], rtol=0, atol=1e-13)


@pytest.mark.parametrize(("which", "kept"), [("largest", slice(-3, None)), ("smallest", slice(3))])
def test_parts_without_wanted_values_are_dropped(monkeypatch, which, kept):
    a, leaves = hermitian(N), calls_to(monkeypatch, _divide, "_in_one_task")
    assert_is_eigh(a, *run(divide_eigh, NUMPY, a, k=3, which=which), kept)
    assert len(leaves) == 1


def test_few_steps_and_no_task_with_the_whole_matrix(monkeypatch):
    a, sizes, steps = hermitian(N), [], calls_to(monkeypatch, qdwh, "_halley_step")
    x = NUMPY.array(a, 6).map_blocks(np.copy).persist()
    with chunk_size(36 * 8), Callback(posttask=lambda _, y, *rest: sizes.append(held_bytes(y))):
        found = dask.persist(*divide_eigh(x))
    assert max(sizes) <= 4 * 36 * 8 < a.nbytes
    assert 0 < len(steps) <= 4
    assert_is_eigh(a, *NUMPY.compute_all(*found))


def test_an_eigenvalue_at_the_split_makes_it_move(monkeypatch):
    monkeypatch.setattr(_divide, "_DISTANCES", (0, 0.4))
    a = np.diag(np.repeat([-1.0, 0, 1], [6, 4, 6]))
    tries = calls_to(monkeypatch, _divide, "_split_at_zero")
    assert_is_eigh(a, *run(divide_eigh, NUMPY, a))
    assert len(tries) == 2


def test_an_inaccurate_split_is_never_used(monkeypatch):
    monkeypatch.setattr(_divide, "qdwh", lambda x, *args, **options: x)
    with pytest.raises(np.linalg.LinAlgError, match="did not converge"):
        run(divide_eigh, NUMPY, hermitian(N))


@pytest.mark.parametrize("func", [divide_eigh, divide_svd])
@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_nan_and_infinity_are_refused(func, bad):
    a = hermitian(N)
    a[9, 2] = a[2, 9] = bad
    with pytest.raises(np.linalg.LinAlgError, match="a holds NaN or infinity"):
        run(func, NUMPY, a)


@pytest.mark.parametrize("func", [linalg.eigh, linalg.svd])
def test_equal_calls_have_equal_keys_and_a_lazy_input_is_computed_once(func):
    a, calls = hermitian(N), []
    x = da.from_array(a, 8).map_blocks(lambda y: calls.append(y) or y, meta=a[:0])
    with chunk_size(64 * 8), no_compute():
        found, again, fewer = (func(x, method="divide", k=k) for k in (4, 4, 3))
    for one, same, other in zip(found, again, fewer, strict=True):
        assert one.name == same.name != other.name
    dask.compute(*found)
    assert 0 < len(calls) == len(set(map(bytes, calls)))


def test_a_block_is_freed_once_it_is_split(monkeypatch):
    split, chunks, alive = _divide._split_at_zero, [], []

    def spy(*args):
        alive.append(sum(chunk() is not None for chunk in chunks))
        found = split(*args)
        chunks.extend(weakref.ref(next(iter(x.matrix.dask.values())).value) for x in found[1])
        return found

    monkeypatch.setattr(_divide, "_split_at_zero", spy)
    a = with_eigenvalues(0.01 ** np.arange(N))
    with pausing_gc():
        run(divide_eigh, NUMPY, a, 7, k=4, which="smallest", vectors=False)
    assert alive[:3] == [0, 1, 1]


def leading_vectors(x):
    return [linalg.svd(x, k=3, method="divide").U]


@pytest.mark.parametrize("where", ["here", pytest.param("cluster", marks=pytest.mark.slow)])
def test_inside_another_loop(request, where):
    if where == "cluster":
        request.getfixturevalue("client")
    a = with_condition((24, N), 100)
    x = da.from_array(a, 8) + 0
    with chunk_size(64 * 8):
        [u] = loop_arrays("outer", leading_vectors, x, like=[x[:, :3]])
    np.testing.assert_allclose(u.compute(), linalg.svd(a, k=3).U.compute(), rtol=0, atol=1e-13)


@pytest.mark.slow
def test_workers_keep_only_the_result(client):
    def held():
        return {key for keys in client.has_what().values() for key in keys}

    a, before = hermitian(N), held()
    gc.disable()
    try:
        with chunk_size(64 * 8):
            found = dask.persist(*divide_eigh(da.from_array(a, 8)))
        own, deadline = {key for x in found for key in x.dask}, time.monotonic() + 20
        while held() - before != own and time.monotonic() < deadline:
            time.sleep(0.05)
        assert held() - before == own
    finally:
        gc.enable()
    assert_is_eigh(a, *(x.compute() for x in found))


@pytest.mark.parametrize("k", [1, 2])
def test_the_leading_signs_are_those_of_the_direct_method(k):
    """A chain's vectors have entries that tie, and only the next value tells by how much."""
    a = np.eye(60, k=1) + np.eye(60, k=-1)
    with chunk_size("4KiB"):
        ours = linalg.eigh(a, k=k, which="smallest", method="divide").eigenvectors.compute()
    direct = linalg.eigh(a, k=k, which="smallest").eigenvectors.compute()
    np.testing.assert_allclose(ours, direct, atol=1e-10)
