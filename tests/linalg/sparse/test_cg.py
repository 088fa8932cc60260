"""`cg` returns an answer whose true residual is within its tolerance, or raises."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.linalg import LinAlgError

from daskheat import linalg
from daskheat.linalg._cg import kernels
from daskheat.linalg._sparse import plan
from tests.support.devices import NUMPY
from tests.support.graphs import no_compute
from tests.support.matrices import chunk_size, with_eigenvalues
from tests.support.sparse_matrices import FORMATS, sparse_array, thinned
from tests.support.spies import calls_to
from tests.support.strategies import FLOAT_DTYPES, chunkings, random_data, seeds


def laplacian(n):
    return 2 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1)


def assert_solves(a, x, b, tol=None):
    double = np.result_type(x.dtype, float)
    scale = abs(b).max(axis=0) + (abs(b).max(axis=0) == 0)
    residuals = np.linalg.norm((b - a.astype(double) @ x) / scale, axis=0)
    tol = tol or np.finfo(x.dtype).eps ** 0.5
    assert (residuals <= tol * np.linalg.norm(b.astype(double) / scale, axis=0)).all()


@pytest.fixture
def in_bands(monkeypatch):
    """Give each thread a band of a small sparse matrix."""
    monkeypatch.setattr(plan, "_FEWEST_ENTRIES", 1)


@pytest.mark.parametrize("is_sparse", [False, True])
@settings(max_examples=6)
@given(st.data(), st.integers(1, 20), st.sampled_from(FLOAT_DTYPES), seeds)
def test_any_chunks(device, is_sparse, data, n, dtype, seed):
    g, units = thinned((n, n), dtype, seed) / 8, np.geomspace(0.1, 10, n)
    a = ((g + g.conj().T + 3 * np.eye(n)) * units * units[:, None]).astype(dtype)
    b = random_data((n, *data.draw(st.sampled_from([(), (1,), (3,)]))), dtype, seed)
    chunks, kind = data.draw(chunkings(a.shape, 2)), data.draw(st.sampled_from(list(FORMATS)))
    z = sparse_array(a, chunks, kind, device) if is_sparse else device.array(a, chunks)
    y = device.array(b, data.draw(chunkings(b.shape, 2)))
    with no_compute(), chunk_size(data.draw(st.sampled_from([256, 2**27]))):
        x = linalg.cg(z, y, x0=data.draw(st.sampled_from([None, y])))
    assert (x.chunks, x.dtype) == (y.chunks, dtype)
    assert_solves(a, device.compute(x), b)


@pytest.mark.usefixtures("in_bands")
def test_a_band_fetches_only_the_entries_that_it_needs(monkeypatch):
    taken, alone = (calls_to(monkeypatch, kernels, x) for x in ("take_columns", "steps_alone"))
    a, b = laplacian(40) + np.eye(40), random_data((40, 2))
    assert_solves(a, linalg.cg(sparse_array(a, (40, 7)), b, tol=1e-12).compute(), b, 1e-12)
    assert {(p.shape, len(indices)) for p, indices in taken} == {((2, 20), 1)}
    assert not alone


def test_each_column_has_its_own_scale_and_a_good_guess_takes_no_step(monkeypatch):
    a, b = laplacian(30), random_data((30, 4)) * [1e250, 1, 1e-250, 0]
    x = NUMPY.compute(linalg.cg(scipy.sparse.csr_array(a), b, x0=np.ones_like(b) * [1, 1, 0, 1]))
    assert_solves(a, x, b)
    steps = calls_to(monkeypatch, kernels, "step")
    np.testing.assert_array_equal(linalg.cg(a, b, x0=x).compute(), x)
    assert not steps


def test_the_diagonal_preconditions_and_one_pass_serves_all_columns(monkeypatch):
    steps = calls_to(monkeypatch, kernels, "step")
    a = scipy.sparse.diags(np.geomspace(1e-9, 1e9, 50), format="csr")
    x = linalg.cg(a, np.ones((50, 3), int), maxiter=1).compute()
    np.testing.assert_allclose(a @ x, 1)
    assert len(steps) == 1


def test_on_workers(client):
    a, b = laplacian(30) + 8 * np.eye(30), random_data(30)
    with chunk_size(256):
        x = linalg.cg(sparse_array(a, 10), b)
    assert_solves(a, x.compute(scheduler=client), b)


def test_without_unknowns():
    assert NUMPY.compute(linalg.cg(np.eye(3), np.ones((3, 0)))).shape == (3, 0)
    assert NUMPY.compute(linalg.cg(scipy.sparse.csr_array((0, 0)), np.ones(0))).shape == (0,)


def changed(a, index, value):
    a[index] = value
    return a


@pytest.mark.parametrize(
    ("a", "options", "message"),
    [
        (laplacian(40), {"maxiter": 5}, "maxiter=5"),
        (changed(laplacian(40), (3, 3), 0), {}, r"a\[3, 3\] is 0"),
        (laplacian(40) - np.eye(40), {}, "not positive definite"),
        (changed(laplacian(40), (3, 9), 0.01), {}, "not Hermitian"),
        (np.tril(laplacian(40)), {}, "both triangles"),
        (changed(laplacian(40), (3, 9), np.nan), {}, "a holds NaN"),
        (laplacian(40), {"b": np.full(40, np.inf)}, "b holds NaN"),
        (laplacian(40), {"x0": np.full(40, np.nan)}, "x0 holds NaN"),
        (with_eigenvalues(np.r_[np.ones(39), 1e-6], "float32"), {}, "b in double precision"),
    ],
)
@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array])
def test_no_answer_misses_its_tolerance(a, options, message, kind):
    x = linalg.cg(kind(a), **{"b": random_data(40, a.dtype), **options})
    with pytest.raises(LinAlgError, match=message):
        x.compute()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"a": np.ones((3, 2))}, LinAlgError, "square"),
        ({"a": np.ones((2, 3, 3))}, LinAlgError, "exactly two"),
        ({"b": np.ones(4)}, ValueError, r"shape \(3,\)"),
        ({"x0": da.ones((3, 1))}, ValueError, "x0 must have"),
        ({"x0": np.ones(3, complex)}, TypeError, "x0.real"),
        ({"tol": 0}, ValueError, "at least 2.2e-16"),
        ({"tol": None}, TypeError, "tol"),
        ({"maxiter": 0}, ValueError, "maxiter"),
    ],
)
def test_arguments(change, error, message):
    with pytest.raises(error, match=message):
        linalg.cg(**{"a": np.eye(3), "b": np.ones(3), **change})
