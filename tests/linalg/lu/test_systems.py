import dask
import dask.array as da
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st

import daskheat as dh
from daskheat.linalg._lu.kernels import checks, determinants
from daskheat.linalg._lu.kernels.stacks import StackLU
from daskheat.linalg._lu.plan import shuffled
from tests.support.graphs import largest_result, no_compute
from tests.support.matrices import (
    budgets,
    chunk_size,
    componentwise_error,
    norm1,
    roundoff,
    with_condition,
)
from tests.support.spies import calls_to
from tests.support.strategies import DTYPES, chunkings, random_data, seeds

LinAlgError = np.linalg.LinAlgError


@pytest.fixture(params=["whole", "strips", "stack"])
def lazy(request, device):
    """Make operands that take each of the three routes."""
    with chunk_size("8KiB" if request.param == "strips" else "128MiB"):
        yield lambda a: device.array(
            a[None] if request.param == "stack" else a, max(16, len(a) // 4)
        )


def assert_solves(a, x, b):
    """Check LAPACK's residual ratio for each column."""
    a, x = a.astype(complex), x.reshape(b.shape)
    bound = 30 * norm1(a) * abs(x).sum(axis=0) * roundoff(x.dtype)
    assert (abs(b - a @ x).sum(axis=0) <= bound).all()


def wilkinson(n):
    a = np.eye(n) - np.tri(n, k=-1)
    a[:, -1] = 1
    return a


def two_growing_columns(n):
    a = np.eye(n) - 0.99 * np.tri(n, k=-1)
    a[:, -2:] = np.random.default_rng(0).uniform(0.5, 1, (n, 2))
    return a


def multiple_shooting(n):
    step = scipy.linalg.expm(0.3 * np.array([[-1 / 6, 1], [1, -1 / 6]]))
    a = np.eye(n) - np.kron(np.eye(n // 2, k=-1), step)
    a[:2, -2:] = np.eye(2)
    return a


def kahan(n):
    return 0.93 ** np.arange(n)[:, None] * (np.eye(n) - 0.36 * np.tri(n, k=-1).T)


BATCHES = [((), ())] * 4 + [((2,), ()), ((), (2,)), ((2, 1), (3,)), ((0,), (1,)), ((1,), (2,))]


@given(st.sampled_from(BATCHES), st.integers(0, 20), st.sampled_from([None, 0, 1, 7]), st.data())
def test_any_shape_dtype_and_chunking(device, batches, n, k, data):
    a = random_data((*batches[0], n, n), data.draw(st.sampled_from(DTYPES)), data.draw(seeds))
    if a.dtype == bool:
        a = (np.tril(a) | np.eye(n, dtype=bool))[..., ::-1]
    shape = (n,) if k is None else (*batches[1], n, k)
    b = random_data(shape, data.draw(st.sampled_from(DTYPES)), data.draw(seeds))
    left, right = (device.array(x, data.draw(chunkings(x.shape, 3))) for x in (a, b))
    with chunk_size(data.draw(budgets)), no_compute():
        ours = [left.heat.solve(right), left.heat.inv(), left.heat.det(), *left.heat.slogdet()]
    assert ours[0].chunks[-min(2, b.ndim) :] == right.chunks[-2:]
    assert ours[1].chunks[-2:] == left.chunks[-2:]
    theirs = [np.linalg.solve(a, b), np.linalg.inv(a), np.linalg.det(a), *np.linalg.slogdet(a)]
    condition = np.linalg.cond(a).max() if a.size else 1
    for found, expected in zip(device.compute_all(*ours), theirs, strict=True):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        bound = 30 * condition * roundoff(found.dtype) * abs(expected).max(initial=1)
        np.testing.assert_allclose(found, expected, rtol=0, atol=bound)
    np.testing.assert_array_equal(device.compute(left), a)
    np.testing.assert_array_equal(device.compute(right), b)


def test_pivots_cross_chunks(device):
    b = np.arange(4.0)
    x = dh.linalg.solve(device.array(np.eye(4)[::-1], 2), device.array(b, 2))
    np.testing.assert_array_equal(device.compute(x), b[::-1])


def test_tiny_first_block(device, lazy):
    a, b = random_data((64, 64)), random_data((64, 2), seed=1)
    a[:16, :16] *= 1e-14
    assert_solves(a, device.compute(dh.linalg.solve(lazy(a), lazy(b))), b)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize(
    ("rows", "columns"),
    [((1e-20, 1), (1, 1)), ((1e-305, 1e305), (1, 1)), ((1, 1), (1e-300, 1e300))],
)
def test_scaling_does_not_matter(device, lazy, rows, columns, dtype):
    a, b = random_data((40, 40), dtype), random_data((40, 2), dtype, 1)
    r, c = np.repeat(rows, 20)[:, None], np.repeat(columns, 20)
    scaled = lazy(r * a * c)
    x, sign, log = device.compute_all(scaled.heat.solve(lazy(r * b)), *scaled.heat.slogdet())
    assert_solves(a, c[:, None] * x, b)
    expected = np.linalg.slogdet(a)
    np.testing.assert_allclose(sign, expected.sign, rtol=1e-12)
    np.testing.assert_allclose(log, expected.logabsdet + np.log(r * c[:, None]).sum(), rtol=1e-11)


def test_subnormal_and_largest_entries(device, lazy):
    a = np.array([[3.0, 1], [1, 2]]) * [[5e-324], [2.0**1022]]
    x, det = device.compute_all(dh.linalg.solve(lazy(a), lazy(a)), dh.linalg.det(lazy(a)))
    np.testing.assert_allclose(x.squeeze(), np.eye(2), rtol=0, atol=1e-15)
    np.testing.assert_allclose(det, 5 * 2.0**-52, rtol=1e-15)


@pytest.mark.parametrize(
    "a", [wilkinson(60), wilkinson(200), two_growing_columns(90), multiple_shooting(240)]
)
def test_matrices_whose_pivots_grow(device, lazy, a):
    b = random_data((len(a), 1))
    x, log = device.compute_all(lazy(a).heat.solve(lazy(b)), lazy(a).heat.slogdet().logabsdet)
    assert_solves(a, x, b)
    np.testing.assert_allclose(log, np.log(scipy.linalg.svdvals(a)).sum(), rtol=1e-10)


def grows_in_both_orders(n, shuffle=None):
    """Two of Wilkinson's matrices on the diagonal, one of them laid out for the shuffled order."""
    a, order = np.zeros((2 * n, 2 * n)), [j - n for j in shuffle or shuffled(2 * n) if j >= n]
    a[:n, :n], a[n:, n:][:, order] = two_growing_columns(n), two_growing_columns(n)
    return a


def test_growth_in_both_orders_is_never_silent(device):
    a = grows_in_both_orders(120)
    for operand, name in ((a, "a"), (a[None], r"a\[0\]")):
        with pytest.raises(LinAlgError, match=f"errors in {name} grow.*lstsq"):
            device.compute(
                dh.linalg.solve(device.array(operand), device.array(random_data((240,))))
            )


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize("route", ["stack", "strips"])
def test_determinants_where_both_orders_grow(device, dtype, route, monkeypatch):
    def slogdet(shuffle):
        a = grows_in_both_orders(70, shuffle) * (1j**0.3 if dtype == "complex128" else -1)
        a = a.astype(dtype)
        with chunk_size(1400 * a.itemsize if route == "strips" else "128MiB"):
            found = dh.linalg.slogdet(device.array(a, 30))
        return a, *device.compute_all(*found)

    # The strips shuffle in a way of their own, which a first call shows.
    orders = calls_to(monkeypatch, determinants, "_is_odd")
    slogdet(None)
    [shuffle] = orders[-1]
    orders.clear()
    a, sign, log = slogdet(list(shuffle))
    assert len(orders) > 1
    q, r = np.linalg.qr(a.astype(complex))
    expected = np.linalg.eigvals(q).prod() * (r.diagonal() / abs(r.diagonal())).prod()
    np.testing.assert_allclose(sign, expected, rtol=1000 * roundoff(dtype))
    np.testing.assert_allclose(log, np.log(abs(r.diagonal())).sum(), rtol=100 * roundoff(dtype))


def test_growth_in_every_order_gives_no_determinant(monkeypatch):
    monkeypatch.setattr("daskheat.linalg._lu.kernels.stacks.shuffled", range)
    a = np.stack([np.eye(90), two_growing_columns(90)])
    np.testing.assert_array_equal(dh.linalg.det(a).compute(), [1, np.nan])


@pytest.mark.parametrize(
    "a",
    [
        np.zeros((3, 3)),
        np.ones((20, 20), complex),
        np.diag([1.0, 0, 1]),
        scipy.linalg.hilbert(14),
        np.arange(1.0, 10).reshape(3, 3),
        with_condition((40, 40), 1e9, "complex64"),
    ],
)
def test_singular_to_working_precision(device, lazy, a):
    for result in (dh.linalg.inv(lazy(a)), dh.linalg.solve(lazy(a), lazy(0 * a))):
        with pytest.raises(LinAlgError, match=r"Singular.*lstsq"):
            device.compute(result.blocks[(-1,) * result.ndim])
    assert np.isfinite(device.compute(dh.linalg.det(lazy(a)))).all()


@pytest.mark.parametrize(("dtype", "condition"), [("complex128", 1e14), ("float32", 1e5)])
def test_ill_conditioned_systems_solve(device, lazy, dtype, condition):
    a = with_condition((40, 40), condition, dtype)
    assert_solves(a, device.compute(dh.linalg.inv(lazy(a))), np.eye(40))


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_condition_is_that_of_the_best_scaling(device, dtype, monkeypatch):
    a = with_condition((50, 50), 1e8, dtype)
    best = abs(np.linalg.eigvals(abs(np.linalg.inv(a)) @ abs(a))).max()
    stack = np.stack([a, a * np.logspace(-30, 30, 50)])
    rough = device.to_host(StackLU.of(device.xp.asarray(stack)).estimate.condition)
    assert (best / 2 < rough).all()
    monkeypatch.setattr(checks, "_CHANCE", 0)  # No matrix then passes the rough estimate.
    found = device.to_host(StackLU.of(device.xp.asarray(stack)).estimate.condition)
    assert ((best / 2 < found) & (found < 5 * best)).all()


@pytest.mark.parametrize("a", [kahan(120), np.eye(64) - np.tri(64, k=-1)])
def test_a_triangle_is_a_scaled_well_conditioned_matrix(device, lazy, a):
    x = device.compute(dh.linalg.inv(lazy(a)))
    assert componentwise_error(a, x.squeeze(), np.eye(len(a))) <= 100 * roundoff(x.dtype)


def test_determinants_of_triangles(device, lazy):
    a = np.eye(70) - np.tri(70, k=-1).T
    assert device.compute(dh.linalg.det(lazy(a))) == 1
    a[30, 30] = 0
    found = device.compute_all(dh.linalg.det(lazy(a)), *dh.linalg.slogdet(lazy(a)))
    assert [x.item() for x in found] == [0, 0, -np.inf]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_nan_spreads(device, lazy, bad):
    a, b = random_data((40, 40)), random_data((40, 2))
    b[3, 0] = np.nan
    x = device.compute(dh.linalg.solve(lazy(a), lazy(b)))
    np.testing.assert_allclose(x.squeeze(), np.linalg.solve(a, b), rtol=0, atol=1e-10)
    a[5, 7] = bad
    spoiled = lazy(a).heat
    for found in device.compute_all(spoiled.inv(), spoiled.det(), *spoiled.slogdet()):
        assert np.isnan(found).all()


def test_many_small_matrices_share_tasks(device):
    a, b = random_data((3000, 4, 4)), random_data((4,))
    expected = np.linalg.solve(a, b)
    a[7, 0, 0] = expected[7] = np.nan
    x = dh.linalg.solve(device.array(a, (1000, 2, 4)), device.array(b))
    assert len(x.dask) < 50
    np.testing.assert_allclose(device.compute(x), expected, rtol=1e-10, atol=1e-12)


def test_only_the_matrices_that_need_it_are_balanced(monkeypatch):
    a = np.tile(np.eye(3) + 0.25, (50, 1, 1))
    a[7] *= np.logspace(-200, 200, 3)[:, None]
    a[3, 0, 0], a[31] = np.nan, 1
    balanced = calls_to(monkeypatch, StackLU, "balanced")
    with pytest.raises(LinAlgError, match=r"Singular.* a\[31\] "):
        dh.linalg.inv(a).compute()
    assert [len(lu.a) for [lu] in balanced] == [2]


def test_tasks_stay_small_and_share_the_factors():
    a = da.from_array(random_data((90, 90)), 10)
    with chunk_size("4KiB"):
        results = [a.heat.solve(da.ones((90, 30), chunks=10)), a.heat.inv(), a.heat.det()]
    assert largest_result(*results) <= 4 * 4096
    first, second = ({k for k in x.dask if k[0].startswith("lu-panel")} for x in results[:2])
    assert first == second != set()


def test_on_worker_processes(client):
    a, b = random_data((40, 40), "complex128"), random_data((40, 3))
    with chunk_size("8KiB"):
        lazy = da.from_array(a, 16)
        x, det = dask.compute(lazy.heat.solve(b), lazy.heat.det(), scheduler=client)
    assert_solves(a, x, b)
    np.testing.assert_allclose(det, np.linalg.det(a), rtol=1e-11)


@pytest.mark.parametrize(
    ("a", "b", "error", "message"),
    [
        (np.ones((2, 3)), np.ones(2), LinAlgError, "square"),
        (np.ones(2), np.ones(2), LinAlgError, "two dimensions"),
        (np.eye(2), 1.0, ValueError, "b must have shape"),
        (np.ones((5, 2, 2)), np.ones((5, 2)), ValueError, r"b\[..., None\]"),
        (np.ones((5, 2, 2)), np.ones((4, 2, 1)), ValueError, "broadcast"),
        (np.eye(2, dtype="float16"), np.ones(2), TypeError, "float16"),
        (np.eye(2), np.ma.ones(2), TypeError, "MaskedArray"),
        (np.eye(2), da.ones(2)[da.ones(2) > 0], ValueError, "compute_chunk_sizes"),
    ],
)
def test_bad_arguments(a, b, error, message):
    with pytest.raises(error, match=message):
        dh.linalg.solve(a, b)
