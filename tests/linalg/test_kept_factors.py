"""`lu_factor` and `cholesky_factor`, and what calls that are computed together share."""

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st

import daskheat as dh
from daskheat.backends import host
from daskheat.linalg import cholesky_factor, lu_factor
from tests.display.test_cards import facts, page
from tests.linalg.lu.test_scaled_systems import assert_as_stable_as_numpy, scaled_matrices
from tests.linalg.lu.test_systems import assert_solves, grows_in_both_orders, wilkinson
from tests.support.counting import counting
from tests.support.devices import STANDIN
from tests.support.graphs import largest_result, no_compute
from tests.support.matrices import (
    budgets,
    chunk_size,
    componentwise_error,
    roundoff,
    with_condition,
)
from tests.support.spies import calls_to, labels_of
from tests.support.strategies import FLOAT_DTYPES, chunkings, random_data

LinAlgError = np.linalg.LinAlgError
both = pytest.mark.parametrize("factor", [lu_factor, cholesky_factor])
dtypes = st.sampled_from([*FLOAT_DTYPES, "int64"])


def definite(n, dtype="float64"):
    a = random_data((n, n), dtype)
    return a @ a.conj().T + n * np.eye(n, dtype=dtype)


def badly_scaled(n):
    band = 2 * np.eye(n) + 0.7 * np.eye(n, k=1) + 0.6 * np.eye(n, k=-1)
    return band * np.logspace(-200, 200, n)[:, None]


@both
@settings(max_examples=25)
@given(st.integers(0, 14), st.sampled_from([(), (0,), (1,), (5,)]), dtypes, dtypes, st.data())
def test_any_shape_dtype_and_chunking(device, factor, n, tail, dtype, b_dtype, data):
    a, b = definite(n, dtype), random_data((n, *tail), b_dtype, seed=1)
    given = a = a[::-1] if factor is lu_factor else a
    if factor is cholesky_factor:
        given = np.tril(a)
    x, y = (device.array(z, data.draw(chunkings(z.shape, 3))) for z in (given, b))
    with chunk_size(data.draw(budgets)):
        with no_compute():
            factors = factor(x)
        factors = factors.persist() if data.draw(st.booleans()) else factors
        with no_compute():
            ours = factors.solve(y), *factors.slogdet()
    assert (factors.shape, ours[0].chunks) == (a.shape, y.chunks)
    theirs = np.linalg.solve(a, b), *np.linalg.slogdet(a)
    condition = np.linalg.cond(a) if n else 1
    for found, expected in zip(device.compute_all(*ours), theirs, strict=True):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        unit = roundoff(found.dtype if factor is lu_factor else theirs[1].dtype)
        bound = 30 * condition * max(unit, roundoff(found.dtype)) * abs(expected).max(initial=1)
        np.testing.assert_allclose(found, expected, rtol=0, atol=bound)


@settings(max_examples=20)
@given(scaled_matrices(), st.booleans())
def test_any_pattern_and_scaling(device, matrix, in_strips):
    core, rows, columns, dtype = matrix
    a, n = (rows * core * columns).astype(dtype), len(core)
    b = np.hstack([np.ones((n, 1)), rows * random_data((n, 1)), np.eye(n, 2)]).astype(dtype)
    with chunk_size(max(64, a.nbytes // 4) if in_strips else "128MiB"):
        factors = lu_factor(device.array(a, 1 + n // 3)).persist()
        x, sign, log = device.compute_all(factors.solve(device.array(b)), *factors.slogdet())
    assert_as_stable_as_numpy(a, x, b)
    bound = 100 * n * np.finfo(dtype).eps
    np.testing.assert_allclose([sign, log], np.linalg.slogdet(core), rtol=0, atol=bound)


@pytest.mark.parametrize(
    ("factor", "a", "attempts"),
    [
        (cholesky_factor, definite(40), 1),
        (lu_factor, random_data((40, 40)), 1),
        (lu_factor, random_data((40, 40), "float32"), 1),
        (lu_factor, random_data((40, 40)) * np.logspace(0, 9, 40), 2),
        (lu_factor, badly_scaled(40), 2),
        (lu_factor, wilkinson(70), 2),
    ],
)
def test_after_persist_nothing_is_factored_or_read(factor, a, attempts, monkeypatch):
    reads, calls = [], calls_to(monkeypatch, host, "lu" if factor is lu_factor else "cholesky")
    lazy = da.from_array(a, 20).map_blocks(lambda c: reads.append(1) or c, meta=a[:0, :0])
    with chunk_size("4KiB"):
        factors = factor(lazy).persist()
    assert sum(tile.shape[1] for tile, *_ in calls) == attempts * len(a)
    assert 0 < len(reads) <= lazy.npartitions
    reads.clear(), calls.clear()
    for dtype in ("float64", "complex128"):
        b = a @ random_data((len(a), 2), dtype)
        x, (_, log) = dask.compute(factors.solve(b), factors.slogdet())
        assert componentwise_error(a, x, b) <= 100 * roundoff(dtype)
    assert (reads, calls) == ([], [])
    assert not {"lu-panel", "lu-retry-panel"} & {*labels_of(factors.slogdet()[1])}
    assert log == pytest.approx(dh.linalg.slogdet(a).logabsdet.compute(), rel=1e-6)


@pytest.mark.parametrize("scale", [1, 1e-30, 1e-300, 1e300])
def test_right_sides_at_the_ends_of_the_range(device, scale):
    a = (random_data((20, 20)) + 3 * np.eye(20)) * scale
    b = np.sign(random_data((20, 4))) * [1.7e308, 1e-320, 1, np.nan]
    left, right = device.array(a, 7), device.array(b)
    x = device.compute(lu_factor(left).persist().solve(right))
    expected = device.compute(dh.linalg.solve(left, right))
    assert not np.isnan(x[:, :3]).any()
    np.testing.assert_allclose(x, expected, rtol=1e-11, atol=2e-321 / min(1, scale))


@pytest.mark.parametrize(
    ("a", "message"),
    [
        (np.zeros((3, 3)), "Singular"),
        (scipy.linalg.hilbert(14), "Singular.*float64"),
        (with_condition((30, 30), 1e9, "complex64"), "Singular.*complex64.*rcond"),
        (grows_in_both_orders(120), "errors in a grow"),
    ],
)
def test_the_errors_are_those_of_solve(device, a, message):
    lazy, b = device.array(a), device.array(random_data((len(a),), a.dtype))
    factors = lu_factor(lazy).persist()
    for x in (factors.solve(b), dh.linalg.solve(lazy, b)):
        with pytest.raises(LinAlgError, match=message):
            x.compute()
    assert device.compute(factors.slogdet().logabsdet) < np.inf


def test_a_determinant_where_both_orders_grow():
    a = grows_in_both_orders(70)
    log = lu_factor(a).persist().slogdet().logabsdet
    assert log.compute() == pytest.approx(np.log(scipy.linalg.svdvals(a)).sum(), rel=1e-12)


@pytest.mark.parametrize(("condition", "dtype"), [(1e5, "float32"), (1e9, "float64")])
def test_the_dtype_of_b_says_what_is_singular(condition, dtype):
    a, b = with_condition((40, 40), condition, "float32"), random_data((40, 1), dtype)
    assert_solves(a, lu_factor(a).solve(b).compute(), b)


@both
def test_nan_spreads(device, factor):
    a = definite(9)
    a[5, 3] = np.nan
    factors = factor(device.array(a, 4)).persist()
    found = device.compute_all(factors.solve(device.array(np.ones(9))), *factors.slogdet())
    assert all(np.isnan(x).all() for x in found)


def test_a_matrix_that_is_not_definite():
    factors = cholesky_factor(np.diag([1.0, -1]))
    for run in (factors.persist, factors.solve(np.ones(2)).compute, factors.slogdet()[0].compute):
        with pytest.raises(LinAlgError, match="not positive definite"):
            run()


def test_a_kept_cholesky_factor_takes_about_half_the_memory():
    a = definite(100)
    with chunk_size("800B"):
        kept = cholesky_factor(da.from_array(a, 10)).persist()._factor
    assert sum(map(dask.sizeof.sizeof, kept.dask.values())) < 0.6 * a.nbytes


@both
def test_tasks_stay_small(factor):
    with chunk_size("4KiB"):
        factors = factor(da.from_array(definite(60, "float32"), 10))
        x = factors.solve(da.ones((60, 20), dtype="complex128", chunks=10))
    assert largest_result(x) <= 4 * 4096


@both
def test_a_task_on_a_gpu_waits_at_most_once(factor):
    x = STANDIN.array(definite(30, "float32"), 16)
    with chunk_size("4KiB"), counting() as counts:
        factors = factor(x).persist()
        dask.compute(factors.solve(x[:, :2]), factors.slogdet())
    assert [(x.label, x.syncs) for x in counts.tasks if len(x.syncs) > (not x.updates)] == []


@pytest.mark.parametrize(
    ("factor", "a"), [(cholesky_factor, definite(30)), (lu_factor, badly_scaled(30))]
)
def test_on_worker_processes(client, factor, a):
    b = a @ random_data((30, 2), "complex128")
    with chunk_size("2KiB"):
        factors = factor(da.from_array(a, 16)).persist()
    # The small matrix's own factors travel to the tasks that share them.
    lazy = factors.solve(b), factors.slogdet(), dh.linalg.solve(a, b), dh.linalg.slogdet(a)
    kept, ours, plain, theirs = dask.compute(*lazy, scheduler=client)
    assert max(componentwise_error(a, x, b) for x in (kept, plain)) < 1e-14
    np.testing.assert_allclose(ours, theirs, rtol=1e-12)


@both
def test_kept_and_lazy_factors_in_one_computation(factor):
    a, b = definite(20), random_data((20, 1))
    with chunk_size("1KiB"):
        lazy = da.from_array(a, 10)
        found = factor(lazy).persist().solve(b), factor(lazy).solve(b), dh.linalg.solve(lazy, b)
    for x in (*dask.compute(*found), *dask.compute(*found[::-1])):
        assert_solves(a, x, b)


@pytest.mark.parametrize(
    ("n", "size", "b_chunks"),
    [(30, "128MiB", 7), (300, "128MiB", 70), (30, "1KiB", -1), (300, "64KiB", -1)],
)
def test_calls_that_are_computed_together_share_the_factors(n, size, b_chunks, monkeypatch):
    a, b = random_data((n, n)), random_data((n, 40))
    calls, left = calls_to(monkeypatch, host, "lu"), da.from_array(a, n // 3)
    with chunk_size(size):
        lazy = left.heat.solve(da.from_array(b, b_chunks)), left.heat.inv(), left.heat.slogdet()
        x, inverse, (sign, log), det = dask.compute(*lazy, left.heat.det())
    assert sum(tile.shape[1] for tile, *_ in calls) == n
    assert_solves(a, x, b)
    assert_solves(a, inverse, np.eye(n))
    np.testing.assert_allclose([sign, log], np.linalg.slogdet(a), rtol=1e-12)
    assert np.sign(det) == sign


def test_the_methods_share_both_attempts(monkeypatch):
    a, calls = badly_scaled(30), calls_to(monkeypatch, host, "lu")
    factors = lu_factor(a)
    dask.compute(*(factors.solve(a @ random_data((30, k))) for k in (1, 2)), factors.slogdet())
    assert sum(tile.shape[1] for tile, *_ in calls) == 2 * len(a)


@both
@pytest.mark.parametrize("n", [0, 1, 9])
def test_how_it_shows(factor, n):
    factors = factor(da.ones((n, n), dtype="float32", chunks=4))
    assert repr(factors).startswith(f"{type(factors).__name__}(shape={(n, n)}, dtype=float32, ")
    root = page(factors)
    assert (facts(root)["Shape"], facts(root)["Data type"]) == (str((n, n)), "float32")
    assert (root.find(".//svg") is not None) == bool(n)


@both
@pytest.mark.parametrize(
    ("a", "b", "error", "message"),
    [
        (np.ones((2, 3)), None, LinAlgError, "square"),
        (np.ones((2, 2, 2)), None, LinAlgError, "exactly two"),
        (np.eye(2, dtype="float16"), None, TypeError, "float16"),
        (np.eye(2), 1.0, ValueError, r"shape \(2,\) or \(2, k\)"),
        (np.eye(2), np.ones(3), ValueError, r"got \(3,\)"),
        (np.eye(2), np.ones((2, 2, 1)), ValueError, "side by side"),
        (np.eye(2), np.ma.ones(2), TypeError, "MaskedArray"),
        (np.eye(2), da.ones(2)[da.ones(2) > 0], ValueError, "compute_chunk_sizes"),
    ],
)
def test_bad_arguments(factor, a, b, error, message):
    with pytest.raises(error, match=message):
        factor(a).solve(b)
