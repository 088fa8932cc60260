"""LU whose panels are cut into several tiles, and whose pivots a tournament chooses."""

from contextlib import contextmanager

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import daskheat as dh
from daskheat.linalg._lu.graph.factors import factorize
from daskheat.linalg._lu.graph.tiled import lazy
from daskheat.linalg._matrix.operands import tile_budget
from tests.linalg.lu.test_systems import assert_solves, kahan, multiple_shooting, wilkinson
from tests.linalg.test_kept_factors import badly_scaled
from tests.support.graphs import largest_result
from tests.support.matrices import chunk_size, componentwise_error, roundoff
from tests.support.spies import labels_of
from tests.support.strategies import random_data, seeds
from tests.support.workers import planning_for


@contextmanager
def many_workers(size="1KiB"):
    with planning_for(64, 2**32), chunk_size(size):
        yield


@settings(max_examples=10)
@given(st.integers(64, 80), st.sampled_from("fdFD"), st.integers(3, 9), st.integers(3, 9), seeds)
def test_the_plain_factors_solve_both_ways(n, dtype, height, width, seed):
    """No check or refinement runs here, so none can hide a fault."""
    a, b = random_data((n, n), dtype, seed), random_data((n, 2), dtype, 1)
    x = da.from_array(a, (height, width))
    with many_workers(128 * a.itemsize):
        lu = factorize(x, a.dtype, tile_budget(a.dtype, x))
    assert len(lu.plan.heights) > 1
    side = lazy("side", np.asfortranarray, b)
    solves = (lu.solve("test", side, adjoint=adjoint) for adjoint in (False, True))
    (plain,), (adjoint,), (diagonal,), (sizes,) = dask.compute(
        *solves, lu.diagonal(), lu.magnitudes
    )
    assert_solves(a, plain, b)
    assert_solves(a.conj().T, adjoint, b)
    expected = np.linalg.det(a.astype(complex))
    bound = 30 * np.linalg.cond(a) * roundoff(dtype)
    np.testing.assert_allclose(diagonal.astype(complex).prod(), expected, rtol=bound)
    parts = np.maximum(abs(a.real), abs(a.imag))
    np.testing.assert_array_equal(sizes, [parts.max(axis=1), parts.max(axis=0)])


HARD = {
    "wilkinson": wilkinson,
    "shooting": multiple_shooting,
    "kahan": kahan,
    "badly scaled": badly_scaled,
    "reversed": lambda n: np.eye(n)[::-1],
    "block diagonal": lambda n: np.kron(np.eye(n // 8), random_data((8, 8))),
}


@pytest.mark.parametrize("name", HARD)
def test_hard_systems(name):
    a = HARD[name](64)
    b = a @ random_data((64, 2))
    with many_workers():
        x = dh.linalg.solve(da.from_array(a, 8), b)
    assert "lu-pivoting" in labels_of(x)
    assert componentwise_error(a, x.compute(), b) <= 48 * roundoff(float)


@pytest.mark.parametrize("column", [0, 20, 63])
def test_a_zero_column_is_singular(column):
    a = random_data((64, 64))
    a[:, column] = 0
    with many_workers():
        x, det = dh.linalg.inv(da.from_array(a, 8)), dh.linalg.det(da.from_array(a, 8))
    assert det.compute() == 0
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        x.compute()


def test_no_task_holds_a_column_of_tiles():
    a = da.from_array(random_data((96, 96)), 4)
    with chunk_size("512B"):
        lu = factorize(a, a.dtype, tile_budget(a.dtype, a))
    assert len(lu.plan.heights) > 1
    assert largest_result(lu.uppers) < 96 * max(lu.plan.widths) * a.itemsize + 3 * 96 * 8


def test_few_threads_keep_whole_panels():
    a = da.ones((6144, 6144), chunks=1024)
    for workers, has_tournament in [(2, False), (4, False), (16, True)]:
        with planning_for(workers, 2**32):
            assert ("lu-pivoting" in labels_of(dh.linalg.det(a))) == has_tournament
