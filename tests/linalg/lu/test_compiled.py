"""The compiled loops, which only large jobs take. Here their thresholds are lowered."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daskheat as dh
from daskheat.linalg._lu.kernels import compiled, products, stacks
from tests.support.matrices import componentwise_error
from tests.support.spies import calls_to
from tests.support.strategies import chunkings, random_data, seeds


@pytest.fixture(scope="module", autouse=True)
def _low_thresholds():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stacks, "_FEWEST_COMPILED", 1)
        patch.setattr(products, "_COMPILED_SIDE", 1)
        yield


@given(st.data(), st.integers(1, 8), st.integers(0, 3), st.sampled_from([0, 4, 30, 150]), seeds)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_tiny_systems_are_backward_stable(dtype, data, n, columns, decades, seed):
    rng, shape = np.random.default_rng(seed), (2, 70, n, n)
    a = random_data(shape, seed=seed) + 3 * np.eye(n)[rng.permutation(n)]
    decades = min(decades, np.finfo(dtype).maxexp // 16)
    a = (a * 10 ** rng.uniform(-decades, decades, (2, 70, n, 1))).astype(dtype)
    b = random_data((70, n, columns), dtype) if columns else np.eye(n, dtype=dtype)
    x = da.from_array(a, data.draw(chunkings(shape, 2)))
    found = (dh.linalg.solve(x, b) if columns else dh.linalg.inv(x)).compute()
    assert found.dtype == dtype
    assert componentwise_error(a, found, b) <= 30 * np.finfo(dtype).eps


def test_only_doubtful_matrices_reach_the_drivers(monkeypatch):
    a = random_data((200, 3, 3)) + 5 * np.eye(3)[::-1]
    a[7, 0, 0], a[150] = np.nan, a[150] * 1e-200
    seen = calls_to(monkeypatch, stacks, "_solve_slab")
    found = dh.linalg.inv(da.from_array(a)).compute()
    assert [len(lu.a) for _, lu in seen] == [2]
    np.testing.assert_allclose(np.delete(found @ a, 7, 0), [np.eye(3)] * 199, atol=1e-14)
    assert np.isnan(found[7]).all()


@pytest.mark.parametrize(
    ("dtype", "gap"), [("float64", 0), ("float64", 2**-52), ("float32", 2**-23)]
)
def test_a_singular_matrix_is_named(dtype, gap):
    a = np.tile(np.eye(2, dtype=dtype), (3, 100, 1, 1))
    a[2, 77] = [[1, 1], [1, 1 + gap]]
    with pytest.raises(np.linalg.LinAlgError, match=r"a\[2, 77\]"):
        dh.linalg.solve(da.from_array(a, (2, 60, 2, 2)), np.ones(2, dtype)).compute()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_both_products_in_one_pass(dtype, monkeypatch):
    a, x = random_data((300, 300), dtype), random_data((300, 2), dtype)
    signed, absolute = np.ones((2, 300, 2), dtype)
    compiled.add_both_products(a, x, signed, absolute)
    expected = 1 + np.stack([a.astype(float) @ x, abs(a).astype(float) @ abs(x)])
    np.testing.assert_allclose([signed, absolute], expected, atol=3000 * np.finfo(dtype).eps)
    seen = calls_to(monkeypatch, compiled, "add_both_products")
    found = dh.linalg.solve(da.from_array(a, 150).map_blocks(np.copy), x).compute()
    assert seen
    assert componentwise_error(a, found, x) <= 30 * np.finfo(dtype).eps
