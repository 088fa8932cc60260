import dask.array as da
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st

import daskheat as dh
from tests.support.devices import NUMPY, STANDIN
from tests.support.graphs import largest_result, no_compute
from tests.support.matrices import budgets, chunk_size, norm1, roundoff
from tests.support.strategies import DTYPES, FLOAT_DTYPES, chunkings, random_data, seeds

BATCHES = [((), ())] * 5 + [((3,), ()), ((), (3,)), ((2, 1), (3,)), ((2,), (2,)), ((0,), (1,))]
options = st.fixed_dictionaries(
    {
        "lower": st.booleans(),
        "trans": st.sampled_from([0, 1, 2, "N", "T", "C"]),
        "unit_diagonal": st.booleans(),
    }
)


def scipy_solution(a, b, **options):
    """Loop over the batch, which older SciPy does not take."""
    a, b = np.asarray(a), np.asarray(b)
    if a.ndim == 2 and b.ndim <= 2:
        return scipy.linalg.solve_triangular(a, b, **options)
    return np.vectorize(
        lambda matrix, side: scipy.linalg.solve_triangular(matrix, side, **options),
        signature="(n,n),(n)->(n)" if b.ndim == 1 else "(n,n),(n,k)->(n,k)",
    )(a, b)


def dominant(n, dtype="float64", seed=0, batch=()):
    return random_data((*batch, n, n), dtype, seed) / (n + 8) + 2 * np.eye(n, dtype=dtype)


@settings(max_examples=80)
@given(st.data(), st.integers(0, 28), st.sampled_from(BATCHES), options, budgets, seeds)
def test_equals_scipy_and_ignores_the_other_triangle(device, data, n, batches, how, budget, seed):
    a = dominant(n, data.draw(st.sampled_from(FLOAT_DTYPES)), seed, batches[0])
    columns = data.draw(st.sampled_from([(1,), (3,), (11,), (0,)] + [()] * 2 * (not batches[1])))
    b = random_data((*batches[1], n, *columns), data.draw(st.sampled_from(DTYPES)), seed)
    dtype = np.result_type(a, b if b.dtype.kind in "fc" else "float64")
    expected = np.empty((*np.broadcast_shapes(*batches), n, *columns), dtype)
    if expected.size:
        expected[...] = scipy_solution(a.astype(dtype), b.astype(dtype), **how)
    unused = np.tri(n, k=how["unit_diagonal"] - 1, dtype=bool)
    a[..., unused.T if how["lower"] else unused] = data.draw(st.sampled_from([np.nan, np.inf, 0]))
    left, right = (device.array(v, data.draw(chunkings(v.shape, 3))) for v in (a, b))
    with chunk_size(budget), no_compute():
        lazy = dh.linalg.solve_triangular(left, right, **how)
    core = 1 + len(columns)
    assert (lazy.shape, lazy.dtype) == (expected.shape, dtype)
    assert lazy.chunks[-core] == right.chunks[-core]
    x, *after = device.compute_all(lazy, left, right)
    assert np.abs(x - expected).max(initial=0) <= 30 * roundoff(dtype) * np.abs(b).max(initial=0)
    np.testing.assert_equal(after, [a, b])


@pytest.mark.parametrize(("shape", "k"), [((1100, 1100), 5), ((3, 64, 64), 20)])
def test_full_size_tiles(shape, k):
    a, b = dominant(shape[-1], batch=shape[:-2]), random_data((shape[-1], k))
    x = NUMPY.compute(NUMPY.array(a, 300).heat.solve_triangular(b), scheduler="threads")
    np.testing.assert_allclose(x, scipy_solution(a, b), rtol=0, atol=1e-14)


@pytest.mark.parametrize("lower", [False, True])
def test_backward_stable_when_ill_conditioned(device, lower):
    a, b = (np.tril if lower else np.triu)(random_data((60, 60))), random_data((60, 2))
    with chunk_size("512B"):
        lazy = dh.linalg.solve_triangular(device.array(a, 7), device.array(b, 9), lower=lower)
    x = device.compute(lazy)
    assert norm1(a @ x - b) < 30 * roundoff(a.dtype) * norm1(a) * norm1(x)


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("row", [0, 6, 11])
def test_a_zero_on_the_diagonal_raises_when_computed(device, batch, row):
    a = dominant(12, batch=batch)
    a.reshape(-1, 12, 12)[-1, row, row] = 0
    with chunk_size("4KiB" if batch else "128B"):
        x = dh.linalg.solve_triangular(device.array(a, 4), device.array(np.zeros(12), 5))
    with pytest.raises(np.linalg.LinAlgError, match=f"entry {row} of"):
        device.compute(x)


@pytest.mark.parametrize("lower", [False, True])
def test_a_nan_reaches_only_the_rows_that_depend_on_it(device, lower):
    a, b = dominant(12), random_data((12, 2))
    b[5, 0] = a[9, 8] = a[2, 3] = np.nan
    with chunk_size("128B"):
        x = dh.linalg.solve_triangular(device.array(a, 4), device.array(b, 4), lower=lower)
    expected = scipy_solution(a, b, lower=lower, check_finite=False)
    np.testing.assert_allclose(device.compute(x), expected, rtol=0, atol=1e-14)


@pytest.mark.parametrize(("n", "shape"), [(40, (40, 30)), (4, (4, 500)), (8, (50, 8, 1))])
def test_results_stay_small(n, shape):
    with chunk_size("512B"):
        x = dh.linalg.solve_triangular(
            NUMPY.array(dominant(n), (n, 1)), NUMPY.array(random_data(shape), 8)
        )
    assert largest_result(x) <= 4 * 512


def test_small_matrices_share_tasks_and_keys_tell_values_apart():
    a, b = da.ones((3, 3)), da.ones((50_000, 3, 1), chunks=(10_000, 3, 1))
    assert len(dh.linalg.solve_triangular(a, b).dask) < 20
    ways = [{}, {}, {"lower": True}, {"trans": 1}, {"unit_diagonal": True}]
    for rhs in (a, b):
        assert len({a.heat.solve_triangular(rhs, **how).name for how in ways}) == 4


def test_bad_input_is_named():
    x = da.ones((4, 4), chunks=2)
    for a, b, how, error, words in [
        (x[:3], x, {}, ValueError, "square"),
        (x, x[:3], {}, ValueError, r"b must have shape \(4,\)"),
        (x, 1.0, {}, ValueError, "b must have shape"),
        (da.stack([x] * 2), da.stack([x] * 3), {}, ValueError, "must broadcast"),
        (x, x[x[0] > 0], {}, ValueError, "compute_chunk_sizes"),
        (x, x, {"trans": 3}, ValueError, "trans"),
        (x, x, {"trans": "H"}, ValueError, "trans"),
        (x, x, {"trans": 1.0}, TypeError, "trans"),
        (x, da.ma.masked_less(x, 0), {}, TypeError, "MaskedArray"),
        (x, STANDIN.array(np.ones(4)), {}, TypeError, "chunk types differ"),
    ]:
        with pytest.raises(error, match=words):
            dh.linalg.solve_triangular(a, b, **how)


def test_a_lower_factor_in_memory_is_refused_at_the_call():
    factor = np.linalg.cholesky(np.eye(7) + 1)
    for a, name in [(factor, "a"), (factor.tolist(), "a"), ([factor.T, factor], r"a\[1\]")]:
        with pytest.raises(ValueError, match=f"{name} is lower triangular.*pass lower=True"):
            dh.linalg.solve_triangular(a, np.ones(7))


@pytest.mark.parametrize("chunks", [None, 4])
def test_rounding_above_the_diagonal_does_not_hide_a_lower_factor(chunks):
    noise = np.triu(np.full((9, 9), 1e-16), 1)
    place = np.asarray if chunks is None else lambda a: da.from_array(a, chunks)
    with chunk_size("128B"):
        with pytest.raises(ValueError, match="lower triangular"):
            dh.linalg.solve_triangular(place(np.tri(9) + noise), np.ones(9)).compute()
        # The packed LU factors of a tiny matrix have a lower triangle that is far larger than U.
        packed = np.tri(9, k=-1) + noise + 1e-16 * np.eye(9)
        found = dh.linalg.solve_triangular(place(packed), np.ones(9))
    np.testing.assert_allclose(np.triu(packed) @ found.compute(), np.ones(9))


def test_a_matrix_in_a_file_is_checked_when_computed(tmp_path):
    np.save(tmp_path / "a.npy", np.tri(3))
    x = dh.linalg.solve_triangular(np.load(tmp_path / "a.npy", mmap_mode="r"), np.ones(3))
    with pytest.raises(ValueError, match="lower=True"):
        x.compute()


@settings(max_examples=25)
@given(st.data(), st.integers(2, 14), st.sampled_from(BATCHES[4:-1]), options, budgets)
def test_only_a_lower_triangular_matrix_needs_lower(device, data, n, batches, how, budget):
    a, b = np.zeros((*batches[0], n, n)) + 2 * np.eye(n), random_data((*batches[1], n, 2))
    last, how = a.reshape(-1, n, n)[-1], {x: how[x] for x in ("trans", "unit_diagonal")}
    pairs = st.sampled_from(list(zip(*np.triu_indices(n, 1), strict=True)))
    last[data.draw(pairs)] = above = data.draw(st.booleans())
    last.T[data.draw(pairs)] = below = data.draw(st.booleans())
    left, right = (device.array(v, data.draw(chunkings(v.shape, 3))) for v in (a, b))
    with chunk_size(budget), no_compute():
        x, upper = (left.heat.solve_triangular(right, **how, lower=y) for y in (None, False))
    if below and not above:
        with pytest.raises(ValueError, match="pass lower=True"):
            device.compute(x)
        x = upper
    np.testing.assert_allclose(device.compute(x), scipy_solution(a, b, **how), atol=1e-14)


def test_every_block_of_the_solution_refuses_a_lazy_cholesky_factor():
    with chunk_size("128B"):
        factor = dh.linalg.cholesky(da.from_array(np.eye(12) + 1, 4))
        x = dh.linalg.solve_triangular(factor, da.ones(12, chunks=4))
    for block in x.blocks:
        with pytest.raises(ValueError, match="pass lower=True"):
            block.compute()
