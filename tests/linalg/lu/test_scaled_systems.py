"""Systems whose rows and columns are scaled, and the checks that catch a wrong answer."""

import contextlib

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import daskheat as dh
from daskheat.backends import host
from daskheat.linalg._lu.graph import tiled
from daskheat.linalg._lu.kernels import scaling
from tests.support.graphs import largest_result
from tests.support.matrices import chunk_size, componentwise_error, norm1
from tests.support.spies import calls_to
from tests.support.strategies import FLOAT_DTYPES, random_data, seeds

LinAlgError = np.linalg.LinAlgError
PATTERNS = {
    "tridiagonal": lambda i, j, lots: abs(i - j) <= 1,
    "band": lambda i, j, lots: abs(i - j) <= 3,
    "bidiagonal": lambda i, j, lots: i - j == 1,
    "arrow": lambda i, j, lots: i * j == 0,
    "blocks": lambda i, j, lots: i // 4 == j // 4,
    "triangle": lambda i, j, lots: i > j,
    "hessenberg": lambda i, j, lots: i <= j + 1,
    "scattered": lambda i, j, lots: lots < 3 / len(lots),
    "dense": lambda i, j, lots: lots < 1,
}
routes = st.sampled_from(["whole", "strips", "stack"])


@st.composite
def scaled_matrices(draw):
    """A well-conditioned matrix with some pattern of zeros, and scales for its rows and columns."""
    rng, n = np.random.default_rng(draw(seeds)), draw(st.sampled_from([3, 8, 20, 45]))
    dtype = np.dtype(draw(st.sampled_from(FLOAT_DTYPES)))
    pattern = PATTERNS[draw(st.sampled_from(list(PATTERNS)))](
        *np.indices((n, n)), rng.random((n, n))
    )
    core = random_data((n, n), np.result_type(dtype, float), draw(seeds)) * pattern
    core += np.diag(abs(core).sum(axis=1) * draw(st.sampled_from([0.5, 3])) + 1)
    core = core[rng.permutation(n)] if draw(st.booleans()) else core
    assume(np.linalg.cond(core) < 1e3)
    span = draw(st.sampled_from([3, 8] if np.finfo(dtype).bits == 32 else [10, 70]))
    ramp = np.linspace(-span, span, n)
    choices = st.sampled_from([0 * ramp, ramp, -ramp, rng.permutation(ramp)])
    return core, 10 ** draw(choices)[:, None], 10 ** draw(choices), dtype


def by_route(route, device, func, *operands):
    """Call ``func`` so that it takes one task, many strips, or the middle of a batch."""
    a, *others = operands
    if route == "stack":
        a = np.stack([np.eye(len(a), dtype=a.dtype), a, a.T])
    with chunk_size(max(64, a.nbytes // 8) if route == "strips" else "128MiB"):
        found = func(*(device.array(x, 1 + a.shape[-1] // 3) for x in (a, *others)))
    results = device.compute_all(*(found if isinstance(found, tuple) else [found]))
    return [x[1] if route == "stack" else x for x in results]


def assert_as_stable_as_numpy(a, x, b):
    try:
        theirs = componentwise_error(a, np.linalg.solve(a, b), b)
    except LinAlgError:
        theirs = 1
    eps = np.finfo(x.dtype).eps
    assert componentwise_error(a, x, b) <= 100 * max(theirs, eps)
    # That error is at most 1, so where NumPy does badly only the error in norm can tell.
    a, x, b = (np.asarray(z, np.result_type(x.dtype, np.longdouble)) for z in (a, x, b))
    assert norm1(b - a @ x) <= 100 * eps * (norm1(a) * norm1(x) + norm1(b))


@pytest.mark.parametrize("route", ["whole", "strips", "stack"])
def test_scaled_columns(device, route):
    a = (np.eye(20) + 0.1 * np.eye(20, k=1) + 0.1 * np.eye(20, k=-1)) * np.logspace(-10, 10, 20)
    (x,) = by_route(route, device, dh.linalg.solve, a, np.ones(20))
    np.testing.assert_allclose(a @ x, 1, rtol=1e-15)
    a = np.array([[1e8, 1, 0], [1e8, -1, 1], [0, 1, 2]], "float32")
    (x,) = by_route(route, device, dh.linalg.solve, a, np.ones(3, "float32"))
    np.testing.assert_allclose(x, [8e-9, 0.2, 0.4], rtol=1e-6)


@settings(max_examples=40)
@given(scaled_matrices(), routes, st.sampled_from(["ones", "scaled", "identity"]))
def test_any_pattern_and_scaling(device, matrix, route, side):
    core, rows, columns, dtype = matrix
    a, n = (rows * core * columns).astype(dtype), len(core)
    if side == "identity":
        b, (x,) = np.eye(n, dtype=dtype), by_route(route, device, dh.linalg.inv, a)
    else:
        b = (np.ones((n, 2)) if side == "ones" else rows * random_data((n, 2))).astype(dtype)
        (x,) = by_route(route, device, dh.linalg.solve, a, b)
    assert_as_stable_as_numpy(a, x, b)


@settings(max_examples=25)
@given(scaled_matrices(), routes)
def test_determinants_of_any_pattern_and_scaling(device, matrix, route):
    core, rows, columns, dtype = matrix
    a, expected = (rows * core * columns).astype(dtype), np.linalg.slogdet(core)
    sign, log = by_route(route, device, dh.linalg.slogdet, a)
    # The scales' logarithms add up to zero.
    bound = 100 * len(a) * np.finfo(dtype).eps
    np.testing.assert_allclose(sign, expected.sign, rtol=0, atol=bound)
    np.testing.assert_allclose(log, expected.logabsdet, rtol=0, atol=bound)


@settings(max_examples=25)
@given(scaled_matrices(), st.sampled_from(["whole", "strips"]), st.integers(0, 1))
def test_scaling_hides_no_singular_matrix(device, matrix, route, axis):
    core, rows, columns, dtype = matrix
    lines = np.moveaxis(core, axis, 0)
    lines[1] = 0.7 * lines[0] - 0.3 * lines[-1]
    with pytest.raises(LinAlgError, match="Singular"):
        by_route(route, device, dh.linalg.inv, (rows * core * columns).astype(dtype))


def test_a_large_dense_matrix_is_balanced_from_a_sample(monkeypatch):
    monkeypatch.setattr("daskheat.linalg._lu.plan._BALANCED_ENTRIES", 0)
    rng, core = np.random.default_rng(0), random_data((300, 300))
    a = 10 ** rng.uniform(-200, 200, (300, 1)) * core * 10 ** rng.uniform(-50, 50, 300)
    seen = calls_to(monkeypatch, scaling, "_sinkhorn")
    b = a @ (1 / abs(a).max(axis=0))
    x = dh.linalg.solve(a, b).compute()
    assert componentwise_error(a, x, b) < 1e-14
    assert 0 < len(seen[0][0].rows) < a.size / 2


def test_a_sample_keeps_a_diagonal_that_was_shuffled_away(monkeypatch):
    monkeypatch.setattr("daskheat.linalg._lu.plan._BALANCED_ENTRIES", 0)
    monkeypatch.setattr("daskheat.linalg._lu.plan._BALANCED_A_COLUMN", 16)
    rng, n = np.random.default_rng(1), 500
    core = np.tril(rng.standard_normal((n, n))) / n**0.5 + 3 * np.eye(n)
    rows, columns = 1e10 ** rng.choice([-1, 1], (2, n))
    a = rows[:, None] * core[rng.permutation(n)][:, rng.permutation(n)] * columns
    assert componentwise_error(a, dh.linalg.solve(a, np.ones(n)).compute(), np.ones(n)) < 1e-14


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_exactly_singular_laplacians_with_scaled_rows(dtype):
    rng = np.random.default_rng(0)
    for _ in range(150):
        weights = rng.integers(0, 9, (6, 6))
        a = (np.diag(weights.sum(axis=1)) - weights) * 2.0 ** rng.integers(-10, 11, (6, 1))
        with pytest.raises(LinAlgError, match="Singular"):
            dh.linalg.solve(a.astype(dtype), np.ones(6, dtype)).compute()


def test_many_columns_in_single_precision_are_refined():
    n = 600
    a, b = 3 * np.eye(n, dtype="float32"), random_data((n, n), "float32")
    a[0], a[:, 0], a[0, 0] = b[0], b[1], n
    x = dh.linalg.solve(a, b).compute().astype(float)
    assert (abs(b - a @ x) / (abs(a) @ abs(x) + abs(b))).max() < 100 * np.finfo("float32").eps


@pytest.mark.parametrize(("span", "panels"), [(0, 2), (200, 4)])
def test_only_a_failed_attempt_is_repeated(span, panels, monkeypatch):
    n, calls = 300, calls_to(monkeypatch, host, "lu")
    a = (2 * np.eye(n) + np.eye(n, k=1) * 0.7 + np.eye(n, k=-1) * 0.6) * np.logspace(
        -span, span, n
    )[:, None]
    for lazy in (dh.linalg.solve(a, np.ones(n)), dh.linalg.slogdet(a).logabsdet):
        calls.clear()
        lazy.compute()
        assert len(calls) == panels


def test_a_large_inverse_trusts_good_factors(monkeypatch):
    a, products = random_data((600, 600)), calls_to(monkeypatch, tiled, "add_products")
    dh.linalg.inv(a).compute()
    assert max(call[0].shape[1] for call in products) < 10
    dh.linalg.inv(a * np.logspace(0, 9, 600)[:, None]).compute()
    assert max(call[0].shape[1] for call in products) == 300


def test_the_second_attempt_keeps_to_the_size_limit():
    a = (np.eye(90) + 0.3 * np.eye(90, k=-1)) * np.logspace(-15, 15, 90)[:, None]
    with chunk_size("4KiB"):
        x = da.from_array(a.astype("float32"), 10)
        assert largest_result(x.heat.inv(), x.heat.det()) <= 4 * 4096


def test_the_second_attempt_on_worker_processes(client):
    a = (np.eye(40) + 0.3 * np.eye(40, k=-1) + 0.3 * np.eye(40, k=1)) * np.logspace(-99, 99, 40)[
        :, None
    ]
    with chunk_size("4KiB"):
        x = da.from_array(a, 16)
        inverse, log = dask.compute(x.heat.inv(), x.heat.slogdet().logabsdet, scheduler=client)
    assert componentwise_error(a, inverse, np.eye(40)) < 1e-14
    assert log == pytest.approx(np.linalg.slogdet(a / a.diagonal()[:, None]).logabsdet, rel=1e-12)


def row_scaled_wilkinson(n, decades, dtype):
    rng, a = np.random.default_rng(0), np.eye(n) - np.tril(np.ones((n, n)), -1)
    a[:, -1] = 1
    a, x = (a * 10 ** rng.uniform(-decades, decades, (n, 1))).astype(dtype), rng.standard_normal(n)
    return a, x, (a @ x).astype(dtype)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("n", "decades", "dtype"), [(258, 7, "float32"), (150, 7, "complex64"), (300, 60, "float64")]
)
def test_growth_that_hides_in_small_rows(n, decades, dtype, monkeypatch):
    a, x, b = row_scaled_wilkinson(n, decades, dtype)
    atol = 100 * n * np.finfo(dtype).eps
    np.testing.assert_allclose(dh.linalg.solve(da.from_array(a, 100), b), x, rtol=0, atol=atol)
    # With a scaling that does not suit the matrix, the answer is right or refused.
    monkeypatch.setattr(scaling, "_EVEN_BITS", -1)
    with contextlib.suppress(np.linalg.LinAlgError):
        np.testing.assert_allclose(dh.linalg.solve(a, b).compute(), x, rtol=0, atol=atol)
