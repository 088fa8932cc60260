import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.datasets import longley

import daskheat as dh
from daskheat.backends import host
from tests.support.graphs import largest_result, no_compute
from tests.support.matrices import budgets, chunk_size, roundoff, shapes, with_singular_values
from tests.support.spies import calls_to
from tests.support.strategies import DTYPES, chunkings, random_data, seeds

# NIST's certified coefficients, intercept first.
LONGLEY = [
    -3482258.63459582,
    15.0618722713733,
    -0.0358191792925910,
    -2.02022980381683,
    -1.03322686717359,
    -0.0511041056535807,
    1829.15146461355,
]


def assert_like_numpy(a, b, results, rcond=None):
    x, residuals, rank, s = results
    expected, _, true_rank, true_s = np.linalg.lstsq(a, b, rcond)
    assert (x.shape, x.dtype, s.dtype, rank) == (
        expected.shape,
        expected.dtype,
        true_s.dtype,
        true_rank,
    )
    bound = 1e3 * roundoff(x.dtype)
    condition = true_s[0] / true_s[rank - 1] if rank else 1
    np.testing.assert_allclose(s, true_s, rtol=0, atol=bound * true_s.max(initial=0))
    np.testing.assert_allclose(
        x, expected, rtol=0, atol=bound * condition * (1 + abs(expected).max(initial=0))
    )
    misfit = np.atleast_1d((abs(b - a @ expected.astype(complex)) ** 2).sum(axis=0))
    assert residuals.shape == misfit.shape
    np.testing.assert_allclose(residuals, misfit, rtol=0, atol=bound * (abs(b * 1.0) ** 2).sum())


@settings(max_examples=80)
@given(shapes, st.sampled_from([(), (1,), (2,), (30,)]), st.sampled_from(DTYPES), st.data())
def test_any_shape_dtype_and_chunking(device, shape, tail, dtype, data):
    a = random_data(shape, dtype, data.draw(seeds))
    b = random_data((shape[0], *tail), data.draw(st.sampled_from([dtype, "complex64"])), 1)
    x, y = (device.array(z, data.draw(chunkings(z.shape))) for z in (a, b))
    with chunk_size(data.draw(budgets)), no_compute():
        lazy = dh.linalg.lstsq(x, y)
    assert_like_numpy(a, b, device.compute_all(*lazy))


@pytest.mark.parametrize("shape", [(400, 8), (12, 9), (9, 30)])
@pytest.mark.parametrize(
    ("values", "rcond"), [([3, 2, 1], None), ([1, 0.1, 1e-5, 1e-6], 1e-3), ([0], None)]
)
def test_minimum_norm_answer(device, shape, values, rcond):
    a = with_singular_values(shape, np.array(values), "complex128")
    b = random_data((shape[0], 2), seed=5)
    lazy = dh.linalg.lstsq(device.array(a, 5), device.array(b, 7), rcond)
    assert_like_numpy(a, b, device.compute_all(*lazy), rcond)


@pytest.mark.parametrize("copies", [1, 20])
@pytest.mark.parametrize("chunks", [1, (5, 3), -1])
def test_longley_to_nine_digits(device, copies, chunks):
    data = longley.load()
    a = np.tile(np.column_stack([np.ones(16), data.exog]), (copies, 1))
    b = np.tile(data.endog, copies)
    x = dh.linalg.lstsq(device.array(a, chunks), device.array(b, 6))[0]
    np.testing.assert_allclose(device.compute(x), LONGLEY, rtol=1e-9)


@pytest.mark.parametrize("rows", [20, 200])
def test_reads_each_chunk_once_and_keeps_nan_to_its_column(rows):
    a, b, reads = random_data((rows, 4)), random_data((rows, 2), seed=1), []
    b[3, 0] = np.nan
    lazy = da.from_array(a, (9, 2)).map_blocks(lambda c: reads.append(1) or c, meta=a[:0, :0])
    x, residuals, _, _ = dask.compute(*dh.linalg.lstsq(lazy, b))
    assert len(reads) == lazy.npartitions
    assert np.isnan([*x[:, 0], residuals[0]]).all()
    np.testing.assert_allclose(x[:, 1], np.linalg.lstsq(a, b[:, 1])[0])


def test_bad_arguments():
    with pytest.raises(np.linalg.LinAlgError, match="5 rows"):
        dh.linalg.lstsq(np.ones((5, 2)), np.ones(4))
    with pytest.raises(TypeError, match="rcond"):
        dh.linalg.lstsq(np.ones((5, 2)), np.ones(5), "small")
    with pytest.raises(np.linalg.LinAlgError, match="NaN"):
        dh.linalg.lstsq(np.full((5, 2), np.nan), np.ones(5))[0].compute()


@given(st.integers(1, 5), st.integers(0, 40), st.sampled_from(DTYPES), st.data())
def test_many_right_hand_sides(device, n, extra, dtype, data):
    a = random_data((n + extra, n), seed=data.draw(seeds))
    a[:, -1] = a[:, 0] if data.draw(st.booleans()) else a[:, -1]
    b = random_data((n + extra, data.draw(st.sampled_from([20, 300]))), dtype, 1)
    x, y = (device.array(z, data.draw(chunkings(z.shape))) for z in (a, b))
    with chunk_size(data.draw(budgets)):
        lazy = dh.linalg.lstsq(x, y)
    assert lazy[1].chunks == y.chunks[1:]
    assert_like_numpy(a, b, device.compute_all(*lazy))


def test_many_trends_take_one_product_a_chunk_and_keep_nan_to_its_column(monkeypatch):
    a, b = np.vander(np.arange(48.0), 2), random_data((48, 40_000))
    b[3, 0] = np.nan
    x, residuals, _, _ = dh.linalg.lstsq(a, da.from_array(b, (48, 20_000)))
    copies = calls_to(monkeypatch, host, "copy_into")
    x = x.compute()
    assert sum(target.size for target, _ in copies) < b.size / 10
    assert np.isnan([*x[:, 0], residuals.compute()[0]]).all()
    np.testing.assert_allclose(x[:, 1:], np.linalg.lstsq(a, b[:, 1:])[0], atol=1e-14)


@pytest.mark.parametrize("is_wide", [False, True])
def test_a_long_axis_in_one_chunk_is_cut(is_wide):
    small, long = random_data((12, 8)), random_data((12, 1024), "f", 1)
    scenes = da.from_array(long, (1, -1)).map_blocks(np.copy)
    with chunk_size(long[0].nbytes):
        found = dh.linalg.lstsq(*((scenes, small) if is_wide else (small, scenes)))
    assert largest_result(*found) <= 4 * long[0].nbytes
    expected = np.linalg.lstsq(*((long, small) if is_wide else (small, long)))[0]
    np.testing.assert_allclose(found[0], expected, atol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_many_columns_of_a_tall_problem_are_projected_in_one_pass(dtype, device):
    a, b = random_data((400, 3), dtype), random_data((400, 12), dtype, 1)
    a[:, 2], b[7, 5] = a[:, 0], np.nan
    with chunk_size("8KiB"):
        found = dh.linalg.lstsq(device.array(a, ((1, 0, 399), 2)), device.array(b, (90, 5)))
    assert any(key[0].startswith("lstsq-merge") for key in found[0].dask)
    x, residuals, rank, _ = device.compute_all(*found)
    expected = np.linalg.pinv(a.astype(complex), 1e-9) @ b
    np.testing.assert_allclose(x, expected, atol=10 * np.finfo(dtype).eps)
    squares = (abs(b - a @ expected) ** 2).sum(axis=0)
    np.testing.assert_allclose(residuals, squares, rtol=20 * np.finfo(dtype).eps)
    assert rank == 2


def test_subnormal_entries():
    a, b = random_data((120, 4)), random_data((120, 5), seed=1)
    x = dh.linalg.lstsq(a * 1e-310, b * 1e-310)[0]
    np.testing.assert_allclose(x.compute(), np.linalg.lstsq(a, b)[0], atol=1e-12)
