import warnings

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import daskheat as dh
from daskheat.windows.rolling.kernels import blocks
from tests.support.graphs import largest_result, no_compute
from tests.support.strategies import DTYPES, chunkings, random_data, seeds, shapes

OPS = [nan + op for nan in ("", "nan") for op in ("sum", "mean", "min", "max", "var", "std")]
ORDERED = ["median", "nanmedian", "quantile", "nanquantile"]


def oracle(a, op, axes, sizes, steps, **options):
    view = np.lib.stride_tricks.sliding_window_view(a, sizes, axes)
    cuts = dict(zip(axes, steps, strict=True))
    view = view[tuple(slice(None, None, cuts.get(axis)) for axis in range(a.ndim))]
    if op == "count":
        view, op = view == view, "sum"
    elif op in ORDERED and a.dtype.kind != "f":
        view = view.astype(float)
    with warnings.catch_warnings(action="ignore"):
        return getattr(np, op)(view, axis=tuple(range(a.ndim, view.ndim)), **options)


def check(device, a, chunks, op, *windows, **options):
    x = device.array(a, chunks)
    with no_compute(), warnings.catch_warnings(action="error"):
        lazy = dh.reduce_windows(x, op, *windows, **options)
    with warnings.catch_warnings(action="error"):
        result, after = device.compute_all(lazy, x)
    np.testing.assert_array_equal(after, a)
    assert result.dtype == oracle(a, op, *windows, **options).dtype
    wide = a.astype(np.promote_types(a.dtype, "f8")) if a.dtype.kind in "fc" else a
    expected = oracle(wide, op, *windows, **options)
    assert result.shape == expected.shape
    if result.dtype.kind in "fc":
        tolerance = max(1e-12, np.finfo(result.dtype).eps)
        np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("op", [*OPS, *ORDERED, "count"])
@settings(max_examples=15)
@given(data=st.data(), seed=seeds)
def test_equals_numpy(device, op, data, seed):
    shape = data.draw(st.one_of(shapes(1, 1, 1, 90), shapes(2, 2, 1, 14), shapes(3, 3, 1, 5)))
    a = random_data(shape, data.draw(st.sampled_from([*DTYPES, "float16", "float64"])), seed)
    a = a.real if op in ORDERED else a
    if a.dtype.kind in "fc":
        a[np.random.default_rng(seed).random(shape) < (0.4 if "nan" in op else 0.01)] = np.nan
    axes = data.draw(st.lists(st.integers(0, a.ndim - 1), min_size=1, unique=True))
    sizes = [data.draw(st.integers(1, shape[axis])) for axis in axes]
    steps = [data.draw(st.sampled_from([1, 1, 2, 3, 5, 8])) for _ in axes]
    options = {"ddof": data.draw(st.integers(0, 2))} if op[-3:] in ("var", "std") else {}
    if op.endswith("quantile"):
        options = {"q": data.draw(st.sampled_from([0.0, 0.1, 0.75, 1.0]))}
    with dask.config.set({"array.chunk-size": data.draw(st.sampled_from(["128MiB", "64B"]))}):
        check(device, a, data.draw(chunkings(shape, 3)), op, axes, sizes, steps, **options)


@pytest.mark.parametrize("op", ["sum", "nanmean", "max", "nanmin", "var", "nanstd", "median"])
@pytest.mark.parametrize(("size", "step"), [(37, 1), (600, 1), (1101, 1), (450, 200), (64, 16)])
def test_slabs_and_longer_windows(device, monkeypatch, op, size, step):
    monkeypatch.setattr(blocks, "_HOST_SLAB", 64)
    monkeypatch.setattr(blocks, "_DIRECT_SLAB", 64)
    check(device, random_data((1500, 2)), (800, 2), op, [0], [size], [step])


@pytest.mark.parametrize("op", ["sum", "nanmean", "min", "std", "nanvar"])
@pytest.mark.parametrize(
    ("shape", "chunks", "sizes", "steps"),
    [
        ((90,), ((5, 0, 0, 1, 9, 0, *[5] * 15, 0),), [61], [1]),
        ((90,), 4, [40], [40]),
        ((20, 18), (3, 2), [14, 11], [2, 1]),
        ((20, 18), (3, 9), [14, 4], [1, 3]),
    ],
)
def test_windows_over_many_chunks(device, op, shape, chunks, sizes, steps):
    a = random_data(shape)
    if "nan" in op:
        a[a > 0] = np.nan
    with dask.config.set({"array.chunk-size": "64B"}):
        check(device, a, chunks, op, range(a.ndim), sizes, steps)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(("size", "step", "chunks"), [(8, 1, 50), (12, 5, 50), (40, 1, 7)])
def test_a_bad_value_leaves_no_trace(op, size, step, chunks):
    a = random_data((120,))
    touched = oracle(np.arange(120) == 47, "max", [0], [size], [step])

    def run(values):
        return dh.reduce_windows(da.from_array(values, chunks), op, 0, size, step).compute()

    with dask.config.set({"array.chunk-size": "64B"}):
        clean = run(a)
        for bad in (np.nan, -np.inf, 1e18):
            result = run(spoiled := np.where(np.arange(120) == 47, bad, a))
            np.testing.assert_array_equal(result[~touched], clean[~touched])
            np.testing.assert_allclose(result, oracle(spoiled, op, [0], [size], [step]), 1e-11)


@pytest.mark.parametrize("op", ["var", "nanvar"])
@pytest.mark.parametrize(("size", "step"), [(3, 1), (256, 1), (256, 16), (1500, 1)])
def test_variance_keeps_its_digits(op, size, step):
    a = random_data((2000,)) + 1e9
    result = dh.reduce_windows(da.from_array(a, 700), op, 0, size, step).compute()
    np.testing.assert_allclose(result, oracle(a - 1e9, op, [0], [size], [step]), rtol=1e-12)
    assert not dh.reduce_windows(da.full(2000, 0.1), op, 0, size, step).compute().any()


@pytest.mark.parametrize("dtype", ["m8[s]", "M8[D]", ">f8", "longdouble", "int8"])
@pytest.mark.parametrize("op", OPS)
def test_other_dtypes_follow_numpy(op, dtype):
    a = random_data((20,), "int64").astype(dtype)
    if a.dtype.kind in "mM":
        a[5] = "NaT"
    try:
        expected = oracle(a, op, [0], [6], [2])
    except TypeError:
        with pytest.raises(TypeError, match=f"{op}.*astype"):
            dh.reduce_windows(a, op, 0, 6, 2)
        return
    result = dh.reduce_windows(da.from_array(a, 7), op, 0, 6, 2).compute()
    assert result.dtype == expected.dtype
    if result.dtype.kind == "f":
        np.testing.assert_allclose(result, expected, rtol=1e-13)
    else:
        np.testing.assert_array_equal(result, expected)


def test_long_windows_keep_tasks_small_and_few():
    a = random_data((200_000,), "uint8")
    with dask.config.set({"array.chunk-size": "1KiB"}):
        x = da.from_array(a, 4000)
        assert largest_result(x.heat.reduce_windows("std", 0, 190_000)) <= 4 * 4000
        lazy = dh.reduce_windows(da.zeros(10**7, chunks=10**4), "sum", 0, 5 * 10**6)
    _, dependents = dask.core.get_deps(dict(lazy.dask))
    assert sum(map(len, dependents.values())) < 20 * 1000


@pytest.mark.parametrize("size", [2, 11])
def test_other_axes_may_be_empty_or_unknown(size):
    a = random_data((12, 6))
    x = da.from_array(a, 2)
    with dask.config.set({"array.chunk-size": "8B"}):
        assert dh.reduce_windows(x[:, :0], "var", 0, size).compute().shape == (13 - size, 0)
        result = dh.reduce_windows(x[:, x[0] > 0], "var", 0, size).compute()
    np.testing.assert_allclose(result, oracle(a[:, a[0] > 0], "var", [0], [size], [1]))


def test_keys_follow_the_arguments():
    def names():
        x = da.ones(9, chunks=4)
        calls = [(op, 0, 3) for op in OPS] + [("sum", 0, 4), ("sum", 0, 3, 2)]
        arrays = [dh.reduce_windows(x, *call) for call in calls]
        return [y.name for y in (*arrays, dh.reduce_windows(x, "var", 0, 3, ddof=1))]

    assert names() == names()
    assert len(set(names())) == len(names())


def test_on_worker_processes(client):
    a = random_data((600_000,))
    result = dh.reduce_windows(da.from_array(a, 50_000), "mean", 0, 400_000, 20_000).compute()
    np.testing.assert_allclose(result, oracle(a, "mean", [0], [400_000], [20_000]))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"op": "mode"}, ValueError, "op must be one of.*mode"),
        ({"op": "quantile"}, TypeError, "needs q"),
        ({"op": "quantile", "q": 1.5}, ValueError, "from 0 to 1"),
        ({"q": 0.5}, ValueError, "only to quantiles"),
        ({"op": np.sum}, TypeError, "op must be"),
        ({"size": 9}, ValueError, "size 9 is more than"),
        ({"step": 0}, ValueError, "step must be at least 1"),
        ({"ddof": "1"}, TypeError, "ddof"),
        ({"ddof": np.nan}, ValueError, "ddof"),
        ({"op": "sum", "ddof": 1}, ValueError, "ddof=1 applies only"),
        ({"x": np.array(list("abc"))}, TypeError, "dtype <U1"),
        ({"x": np.ma.ones(5)}, TypeError, "MaskedArray"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    with pytest.raises(error, match=message):
        dh.reduce_windows(**{"x": da.ones(8), "op": "var", "axis": 0, "size": 2} | change)


def test_a_ddof_above_the_count_of_integers_follows_numpy(device):
    check(device, np.arange(5), 3, "nanvar", [0], [2], [1], ddof=2)
