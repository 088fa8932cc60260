"""What keeps calls within the reach of CuPy and cuSOLVER: slabs, limits of size, two stages."""

import math

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import daskheat as dh
import daskheat.xarray
from daskheat import linalg
from daskheat.backends import cuda
from daskheat.backends.reductions import first_true, reduce_along
from daskheat.linalg._matrix.operands import tile_budget
from daskheat.linalg._polar.tiles import largest_leaf
from tests.support.devices import STANDIN
from tests.support.replay import recording
from tests.support.standin.calls import observing
from tests.support.strategies import random_data, seeds
from tests.support.workers import planning_for

GIB = 2**30
LONG = 9001
REDUCTIONS = ("sum", "prod", "min", "max", "any", "all")


def lazy_on_gpu(*shape):
    return dh.to_gpu(da.zeros(shape, chunks=5000))


def operand_shapes(calls, *names):
    return [call.args[0].shape for call in calls if call.path.rpartition(".")[2] in names]


def longest_reduction(calls):
    """Return the most cells behind one result. CuPy spreads a whole array out by itself."""
    return max(
        call.args[0].size // call.result.size
        for call in calls
        if call.path.rpartition(".")[2] in (*REDUCTIONS, "argmax", "mean", "norm")
        and call.error is None
        and call.result.ndim
        and call.result.size
    )


def test_a_large_batch_goes_to_cusolver_in_slabs():
    a, calls = random_data((3, 30_000, 2, 2)), []
    with observing(calls.append):
        values = STANDIN.compute(linalg.eigvalsh(STANDIN.array(a)))
    np.testing.assert_allclose(values, np.linalg.eigvalsh(a), atol=1e-13)
    counts = [math.prod(shape[:-2]) for shape in operand_shapes(calls, "eigvalsh")]
    assert sum(counts) == 90_000
    assert max(counts) <= 2**16


@pytest.mark.parametrize("call", [linalg.eigh, linalg.svd])
def test_slabs_change_no_value(call, monkeypatch):
    x, calls = STANDIN.array(random_data((2, 5, 3, 3), "complex128")), []
    expected = STANDIN.compute_all(*call(x))
    monkeypatch.setattr(cuda, "_SLAB_WORKSPACE", 5000)
    with observing(calls.append):
        found = STANDIN.compute_all(*call(x))
    assert [shape[0] for shape in operand_shapes(calls, "eigh", "svd")] == [4, 4, 2]
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-14)


@pytest.mark.parametrize(
    ("call", "side", "remedy"),
    [
        (linalg.eigh, 23_000, "randomized.*divide"),
        (linalg.eigvalsh, 23_000, "randomized.*divide"),
        (linalg.svd, 18_900, "randomized.*divide' for all, or move"),
        (lambda a: linalg.lstsq(a, a[:, 0]), 18_900, "solve_triangular"),
    ],
)
def test_a_side_beyond_cusolver_is_refused_at_the_call(call, side, remedy):
    with planning_for(1, GIB, gpu=80 * GIB):
        call(lazy_on_gpu(side, side))
        with pytest.raises(np.linalg.LinAlgError, match=f"above a side of {side}.*{remedy}"):
            call(lazy_on_gpu(side + 1, side + 1))


def test_the_methods_that_the_refusal_names_work(monkeypatch):
    with planning_for(1, 0, gpu=141 * GIB):
        budget = tile_budget(np.dtype("f4"), lazy_on_gpu(50_000, 50_000))
    assert largest_leaf(budget) == 18_900
    monkeypatch.setitem(cuda.LARGEST_SIDE, "gesvd", 20)
    monkeypatch.setitem(cuda.LARGEST_SIDE, "syevd", 24)
    a = random_data((30, 30))
    x = STANDIN.array(a)
    found = linalg.svd(x, compute_uv=False, method="divide"), linalg.eigvalsh(x, method="divide")
    expected = np.linalg.svd(a, compute_uv=False), np.linalg.eigvalsh(a)
    np.testing.assert_allclose(STANDIN.compute_all(*found), expected, atol=1e-12)
    np.testing.assert_allclose(np.matmul(*STANDIN.compute_all(*linalg.polar(x))), a, atol=1e-12)
    # Whatever else would reach the routines is stopped in the kernel.
    for kernel in (cuda.svd, cuda.eigh):
        with pytest.raises(np.linalg.LinAlgError, match="randomized"):
            kernel(STANDIN.xp.asarray(a), True)


@pytest.mark.parametrize("shape", [(30, 4), (4, 30), (2, 30, 4)])
def test_gesvd_gets_no_long_side(shape, monkeypatch):
    monkeypatch.setitem(cuda.LARGEST_SIDE, "gesvd", 20)
    a, calls = random_data(shape, "complex128"), []
    with observing(calls.append):
        u, s, vh = map(STANDIN.to_host, cuda.svd(STANDIN.xp.asarray(a), True))
        values = STANDIN.to_host(cuda.svd(STANDIN.xp.asarray(a), False))
    assert {found[-2:] for found in operand_shapes(calls, "svd")} == {(4, 4)}
    np.testing.assert_allclose((u * s[..., None, :]) @ vh, a, atol=1e-13)
    np.testing.assert_allclose([s, values], [np.linalg.svd(a, compute_uv=False)] * 2)


@pytest.mark.parametrize(
    "call",
    [
        linalg.eigh,
        linalg.svd,
        lambda a: linalg.lstsq(a, a[:, 0]),
        lambda a: linalg.eigh(a, k=1000, method="randomized"),
        lambda a: dh.resplit(a, None),
    ],
)
def test_gpu_chunks_must_fit_the_gpu_and_not_the_host(call):
    a = lazy_on_gpu(15_000, 15_000)
    with planning_for(1, 500 * GIB, gpu=GIB), pytest.raises(MemoryError, match="a GPU's memory"):
        call(a)
    for gpu in (80 * GIB, None):
        with planning_for(1, GIB, gpu=gpu):
            call(a)


@given(
    st.sampled_from(REDUCTIONS),
    st.integers(2**13, 2**13 + 200),
    st.lists(st.integers(1, 3), max_size=2),
    st.integers(-3, 2),
    st.sampled_from(["float64", "int8", "bool"]),
    st.booleans(),
    seeds,
)
def test_two_stages_give_numpys_values(device, method, length, others, axis, dtype, keep, seed):
    ndim, rng = len(others) + 1, np.random.default_rng(seed)
    axis = axis % ndim - ndim * (axis < 0)
    a = np.full((length, *others), method not in ("any", "max"), dtype)
    # Few cells decide, and one of them is often among the last.
    for row in rng.integers([0, length - 100], length):
        a[row] = rng.choice([0, 3, -2, np.nan if dtype == "float64" else 1], others)
    a = np.moveaxis(a, 0, axis).copy(order=rng.choice(["C", "F"]))
    found = reduce_along(device.xp.asarray(a), method, axis, keep)
    expected = getattr(a, method)(axis=axis, keepdims=keep)
    np.testing.assert_array_equal(device.to_host(found), expected, strict=True)
    mask = np.moveaxis(a, axis, -1) == 3
    found = first_true(device.xp.asarray(mask))
    np.testing.assert_array_equal(device.to_host(found), mask.argmax(axis=-1), strict=True)


TALL_JOBS = {
    "qr": lambda x, gaps: (linalg.qr(x), linalg.qr(gaps)),
    "svd": lambda x, gaps: (linalg.svd(x), linalg.svd(x.T)),
    "lstsq": lambda x, gaps: linalg.lstsq(x[:, :1], x[:, 1:]),
    "regress": lambda x, gaps: tuple(linalg.regress(x[:, :2], gaps[:, 2:], skipna=True)),
    "pca": lambda x, gaps: [dh.decomposition.PCA(2).fit_transform(y) for y in (x, x.T)],
    "dmd": lambda x, gaps: dh.decomposition.DMD(2).fit(x).predict(x[:, 0], 2),
    "eof": lambda x, gaps: [xr.DataArray(x).heat.eof(f"dim_{i}", 2).scores for i in (0, 1)],
    "windows": lambda x, gaps: [dh.reduce_windows(x, op, 0, LONG) for op in ("sum", "max", "std")],
}


@pytest.mark.parametrize("name", TALL_JOBS)
def test_no_kernel_reduces_a_long_axis_in_one_stage(name):
    a, calls = random_data((LONG, 6)), []
    with observing(calls.append):
        dask.compute(TALL_JOBS[name](STANDIN.array(a), STANDIN.array(np.where(a > 3, np.nan, a))))
    assert longest_reduction(calls) < LONG


@pytest.mark.slow
@pytest.mark.skipif(not recording.installed(), reason=recording.NOT_INSTALLED)
def test_cupy_answers_these_calls_as_the_standin_does(monkeypatch):
    monkeypatch.setattr(cuda, "_SLAB_WORKSPACE", 5000)
    monkeypatch.setitem(cuda.LARGEST_SIDE, "gesvd", 20)
    record, upload = recording.Recording(), STANDIN.xp.asarray
    with record.counting():
        for order in "CF":
            tall = upload(random_data((LONG, 3), "complex64"), order=order)
            for method in REDUCTIONS:
                reduce_along(abs(tall), method), reduce_along(abs(tall).T > 1, method, -1, True)
            first_true(abs(tall).T > 1), cuda.svd(tall, True), cuda.svd(tall.T, False)
        stack = upload(random_data((2, 5, 3, 3)))
        cuda.eigh(stack, True), cuda.eigh(stack, False), cuda.svd(stack, True)
    assert not record.differences()
