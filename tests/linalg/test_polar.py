import dask
import dask.array as da
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st

from daskheat.linalg._polar import qdwh
from daskheat.linalg._polar.api import polar
from tests.support.counting import counting
from tests.support.devices import NUMPY, STANDIN
from tests.support.graphs import largest_result, no_compute
from tests.support.matrices import chunk_size, norm1, roundoff, with_condition
from tests.support.spies import calls_to, labels_of
from tests.support.strategies import DTYPES, chunkings, random_data, seeds

N = 10


def assert_is_polar(a, u, h):
    """Check LAPACK's ratios, and that H is Hermitian and semidefinite."""
    np.testing.assert_array_equal(h, h.conj().T)
    bound, scale = 30 * max(a.shape) * roundoff(u.dtype), float(abs(a).max(initial=0)) or 1
    a, u, h = a.astype(complex) / scale, u.astype(complex), h.astype(complex) / scale
    short = u.conj().T @ u if len(a) >= len(h) else u @ u.conj().T
    assert norm1(short - np.eye(len(short))) <= bound
    assert norm1(a - u @ h) <= bound * norm1(a)
    assert np.linalg.eigvalsh(h).min(initial=0) >= -bound * norm1(a)


def on_tiles(device, a, side=N // 2):
    with chunk_size(side * side * a.itemsize), no_compute():
        found = polar(device.array(a, side))
    assert "polar-loop" in labels_of(found.U)
    return found


@settings(max_examples=20)
@given(st.data(), st.sampled_from(DTYPES), seeds)
def test_any_shape_and_chunks(device, data, dtype, seed):
    batch = data.draw(st.sampled_from([(), (), (3,), (2, 0)]))
    shape = (*batch, *data.draw(st.tuples(st.integers(0, 12), st.integers(0, 12))))
    a = random_data(shape, dtype, seed)
    x = device.array(a, data.draw(chunkings(shape, 3)))
    with no_compute():
        found = polar(x)
    assert found.U.chunks == x.chunks
    assert found.H.chunks[-1] == x.chunks[-1]
    u, h = device.compute_all(*found)
    assert u.dtype == h.dtype == (a.dtype if a.dtype.kind in "fc" else np.float64)
    assert h.shape == (*batch, shape[-1], shape[-1])
    for index in np.ndindex(batch):
        assert_is_polar(a[index], u[index], h[index])


@pytest.mark.parametrize(
    ("device", "shape", "dtype"),
    [(NUMPY, (14, N), "float64"), (STANDIN, (N, 13), "complex64")],
)
def test_the_iteration_agrees_with_scipy(device, shape, dtype):
    a = with_condition(shape, 10, dtype)
    with counting() as counts:
        found = device.compute_all(*on_tiles(device, a))
    assert counts.most_syncs <= 1
    assert_is_polar(a, *found)
    for ours, theirs in zip(found, scipy.linalg.polar(a), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=200 * roundoff(dtype))


HARD = {
    "zero": np.zeros((N, N), "float32"),
    "one pair of equal rows and columns": scipy.linalg.block_diag(np.ones((2, 2)), np.eye(N - 2)),
    "graded columns": random_data((N, N), "float32") * np.geomspace(1e-20, 1, N, dtype="f"),
    "near overflow": random_data((N, N), "float32") * np.float32(3e37),
    "rank one near underflow": np.full((N, N), 1e-37, "float32"),
}


@pytest.mark.parametrize("name", HARD)
def test_hard_matrices(name):
    assert_is_polar(HARD[name], *NUMPY.compute_all(*on_tiles(NUMPY, HARD[name])))


def test_no_task_holds_the_matrix():
    a = random_data((12, 12), "float32")
    assert largest_result(*on_tiles(NUMPY, a, 4)) <= 4 * 16 * a.itemsize < a.nbytes


def test_a_tall_matrix_needs_no_iteration():
    a = with_condition((400, 6), 1e12)
    with chunk_size("4KiB"):
        found = polar(NUMPY.array(a, (80, -1)))
    assert "polar-loop" not in labels_of(*found)
    assert_is_polar(a, *NUMPY.compute_all(*found))


@pytest.mark.parametrize("side", [2, 300, 10**6])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_steps_bring_every_value_to_one(side, dtype):
    x = np.geomspace(qdwh.least_ell(side, np.dtype(dtype)), 1, 2000)
    for _ in range(25):
        a, b, c = qdwh.weights(min(1, x[0]), side, np.dtype(dtype))
        x = x * (a + b * x * x) / (1 + c * x * x)
        assert c * roundoff(dtype) < 1e-3
    assert abs(x - 1).max() <= 16 * roundoff(dtype)


@pytest.mark.parametrize(("condition", "most"), [(10, 4), (1e6, 10)])
def test_the_iteration_stops_when_it_has_converged(monkeypatch, condition, most):
    a, steps = with_condition((N, N), condition), calls_to(monkeypatch, qdwh, "_halley_step")
    assert_is_polar(a, *NUMPY.compute_all(*on_tiles(NUMPY, a)))
    assert 0 < len(steps) <= most


def test_too_few_steps_are_noticed(monkeypatch):
    monkeypatch.setattr(qdwh, "_MOST_STEPS", 2)
    with pytest.raises(np.linalg.LinAlgError, match="did not converge"):
        on_tiles(NUMPY, np.ones((N, N))).U.compute()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_nan_and_infinity_are_refused(device, bad):
    a = random_data((3, N, N))
    a[2, 7, 1] = bad
    with pytest.raises(np.linalg.LinAlgError, match=r"a\[2\] holds NaN or infinity"):
        dask.compute(polar(device.array(a, 2)))
    with pytest.raises(np.linalg.LinAlgError, match="a holds NaN or infinity"):
        dask.compute(on_tiles(device, a[2]))


def test_bad_arguments():
    x = da.ones((4, 2), chunks=2)
    with pytest.raises(np.linalg.LinAlgError, match="two dimensions"):
        polar(x[0])
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        polar(x[x[:, 0] > 0])


def test_the_result_does_not_fetch_the_triangle():
    with chunk_size(16 * 8):
        graph = dict(polar(da.from_array(random_data((16, 16)), 4)).U.dask)
    results = [task for key, task in graph.items() if key[0].startswith("polar-result")]
    read = {dask.utils.key_split(key) for task in results for key in task.dependencies}
    assert read == {"polar-loop", "polar-kept"}
