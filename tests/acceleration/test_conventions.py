"""Each name against its own library: NumPy on the whole array, or Dask on chunks that it takes."""

import dask
import dask.array as da
import numpy as np
import pytest

from daskheat.acceleration import dask_names, one_task
from tests.support.graphs import no_compute
from tests.support.strategies import random_data

L = np.linalg


def definite(dtype, n=8):
    g = random_data((n, n), dtype) if np.dtype(dtype).kind in "fc" else np.tri(n, dtype=dtype)
    return g @ g.conj().T + n * np.eye(n, dtype=dtype)


def rebuilt(found):
    """Return the type of a QR or SVD, and what it is up to signs: shapes, product and Qᴴ Q."""
    *factors, last = found = dask.compute(found)[0]
    k = min(len(factors[0]), last.shape[1])
    left = factors[0][:, :k] * (factors[1] if len(found) == 3 else 1)
    grams = factors[0].conj().T @ factors[0], abs(last @ last.conj().T)
    return type(found), *(np.zeros_like(x) for x in found), left @ last[:k], *grams


def assert_same(ours, theirs):
    if isinstance(theirs, tuple):
        assert type(ours) is type(theirs)
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(theirs, type):
        assert ours is theirs
    else:
        theirs = np.asarray(theirs)
        eps = np.finfo(theirs.dtype).eps if theirs.dtype.kind in "fc" else 0
        da.assert_eq(ours, theirs, rtol=0, atol=200 * eps * abs(theirs).max(initial=1))


NUMPY_CALLS = {
    "cholesky": lambda a: (L.cholesky(np.tril(a)), L.cholesky(np.triu(a), upper=True)),
    "cond": lambda a: (L.cond(a), L.cond(a, p="fro").real),
    "det": lambda a: (L.det(a), L.slogdet(a)),
    "eigh": lambda a: (type(L.eigh(a)), abs(L.eigh(np.triu(a), UPLO="U")[1][:, -1]), L.eigvalsh(a)),
    "inv": lambda a: (L.inv(a), L.inv(np.stack([a, 2 * a])), L.matrix_power(a, -2)),
    "lstsq": lambda a: L.lstsq(a[:, :3], a[:, 3]) + L.lstsq(a[:, :3], a[:, 3:], rcond=-1),
    "wide lstsq": lambda a: L.lstsq(a[:3], a[:3, 0]) + L.lstsq(a, a[:, :2]),
    "norm": lambda a: (
        L.norm(a[None]),
        L.matrix_norm(a, ord=2),
        L.vector_norm(a, ord=1, axis=(1, 0)),
    ),
    "pinv": lambda a: (
        L.pinv(a[:3]),
        L.matrix_rank(a, rtol=0.5),
        L.svdvals(a),
        L.matrix_power(a, 2),
    ),
    "solve": lambda a: (L.solve(a, a[0]), L.solve(a, b=np.ones((2, 8, 3))), L.solve(np.eye(8), a)),
    "fft": lambda a: (
        np.fft.fft(a, 5, 0, "ortho"),
        np.fft.irfft2(a, (-1, 6)),
        np.fft.fftn(a, axes=[0]),
    ),
    "tuples": lambda a: (L.matrix_rank(a, tol=(0.1, 0.2, 1e3)), L.vector_norm(a, axis=())),
    "convolve": lambda a: (np.convolve(a[0], [1, 2]), np.convolve(np.arange(12), a[0], "same")),
}
NUMPY_FACTORS = {
    "qr": lambda a: L.qr(a[:, :5]),
    "complete qr": lambda a: L.qr(a[:, :5], "complete"),
    "svd": lambda a: L.svd(a[:, :3]),
    "wide svd": lambda a: L.svd(a[:3]),
    "thin svd": lambda a: L.svd(a[:, :3], False),
    "hermitian svd": lambda a: L.svd(np.tril(a), hermitian=True),
}


@pytest.fixture(params=["one task", "tiles"])
def either_path(request, monkeypatch):
    if request.param == "tiles":
        monkeypatch.setattr(one_task, "_LONGEST_SIDE", -1)
        monkeypatch.setattr(one_task, "_LONGEST_CHUNK", -1)


@pytest.mark.parametrize("dtype", ["float32", "complex128", "int64"])
@pytest.mark.parametrize("name", [*NUMPY_CALLS, *NUMPY_FACTORS])
@pytest.mark.usefixtures("either_path")
def test_numpys_names(name, dtype, routes):
    a = definite(dtype)
    call = NUMPY_CALLS.get(name) or (lambda x: rebuilt(NUMPY_FACTORS[name](x)))
    assert_same(call(da.from_array(a, ((3, 0, 5), (4, 1, 3)))), call(a))
    assert set(routes()) == {"daskheat"}


@pytest.mark.usefixtures("either_path")
def test_lstsq_has_no_residuals_below_full_rank(routes):
    a, b = np.ones((9, 2)), np.arange(9.0)
    with no_compute():
        found = L.lstsq(da.from_array(a, 4), b)
    assert_same(dask.compute(*found), L.lstsq(a, b))


def test_single_precision_is_solved_and_factored_in_double(routes):
    a = np.eye(130, dtype="float32")
    a[:2, :2] = [[4097, 4096], [4096, 4095.0005]]
    x = da.from_array(a, 50)
    np.testing.assert_allclose(L.inv(x).compute(), L.inv(a), rtol=1e-6)
    np.testing.assert_allclose(L.cholesky(x).compute(), L.cholesky(a), rtol=1e-6)


def test_the_full_u_of_a_tall_matrix_costs_only_what_is_read(routes):
    u = L.svd(da.random.default_rng(0).random((200_000, 3), chunks=(50_000, 3))).U
    assert u.shape == (200_000, 200_000)
    assert np.prod(u.chunksize) * 8 <= 2**27
    part = u[:, :3].compute()
    np.testing.assert_allclose(part.T @ part, np.eye(3), atol=1e-13)


def test_a_small_call_is_one_task_and_keeps_its_own_copy(routes):
    x, b = da.from_array(definite("float64"), 2), np.ones(8)
    found, expected = L.solve(x, b), L.solve(definite("float64"), b)
    assert len(found.dask) == len(x.dask) + 2
    b[0] = 7
    assert L.solve(x, b).name != found.name
    da.assert_eq(found, expected)


def test_chunks_stay_on_their_device(device, routes):
    a = definite("float64")
    x = device.array(a, 3)
    found = device.compute_all(L.solve(x, x), L.svd(x[:, :2]).U, L.lstsq(x[:, :2], x[:, 0])[1])
    np.testing.assert_allclose(found[0], np.eye(8), atol=1e-14)
    np.testing.assert_allclose(found[1].T @ found[1], np.eye(8), atol=1e-14)
    np.testing.assert_allclose(found[2], [0], atol=1e-20)


def tall(a):
    return a[:, :3].rechunk((4, 3))


DASK_CALLS = {
    "cholesky": lambda a: (da.linalg.cholesky(a), da.linalg.cholesky(a, True)),
    "solve": lambda a: (da.linalg.solve(a, a[0]), da.linalg.solve(a, a, assume_a="pos")),
    "inv": lambda a: da.linalg.inv(a).astype("F" if a.dtype.itemsize < 8 else "D"),
    "solve_triangular": lambda a: da.linalg.solve_triangular(a, a[0], lower=True),
    "lstsq": lambda a: da.linalg.lstsq(tall(a), a[:, 3]) + da.linalg.lstsq(tall(a), a[:, 3:5]),
    "qr": lambda a: (abs(da.linalg.qr(tall(a))[0]), abs(da.linalg.tsqr(tall(a))[1])),
    # Dask's rule fixes the signs of real vectors, but not the phases of complex ones.
    "svd": lambda a: tuple(abs(x) if a.dtype.kind == "c" else x for x in da.linalg.svd(tall(a))),
    "fft": lambda a: (da.fft.fft(a.rechunk(-1), 5), da.fft.irfftn(a.rechunk(-1), norm="ortho")),
    "matmul": lambda a: (a @ a[0], a[None] @ a),
}


@pytest.mark.parametrize("dtype", ["float32", "complex128", "int64"])
@pytest.mark.parametrize("name", DASK_CALLS)
def test_dasks_names(name, dtype, monkeypatch, request):
    if dask.__version__ < "2026" and dtype == "complex128" and name in ("cholesky", "solve"):
        pytest.skip("this Dask's own complex Cholesky factor is wrong")
    for limit in ("_FEW_CELLS", "_ONE_CALL_CELLS", "_LITTLE_WORK"):
        monkeypatch.setattr(dask_names, limit, -1)
    x = da.from_array(definite(dtype), 4)
    [expected] = dask.compute(DASK_CALLS[name](x))
    routes = request.getfixturevalue("routes")
    assert_same(DASK_CALLS[name](x), expected)
    assert set(routes()) == {"daskheat"}


def test_dasks_solve_pivots_across_chunks_however_small(routes):
    a = da.eye(4, chunks=2)[::-1]
    da.assert_eq(da.linalg.solve(a, da.arange(4.0, chunks=2)), np.arange(4.0)[::-1])
    da.assert_eq(da.linalg.inv(a.astype("float32")), np.eye(4)[::-1])


def test_dasks_lstsq_keeps_a_column_of_tiny_entries(routes):
    a = random_data((60, 2)) * [1, 1e-20]
    x = da.linalg.lstsq(da.from_array(a, 10), a @ [1, 1e20])[0]
    np.testing.assert_allclose(x.compute(), [1, 1e20])
