"""Windows over a span, with a second variable or a boundary, and exponential ones."""

import datetime
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.ndimage
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import daskheat as dh
from tests.support.devices import NUMPY
from tests.support.graphs import no_compute
from tests.support.matrices import chunk_size
from tests.support.strategies import chunkings, random_data, seeds

layouts = st.sampled_from([(), (2,), (9,)])


def with_gaps(shape, seed, dtype="float64"):
    a = random_data(shape, dtype, seed)
    a[np.random.default_rng(seed).random(shape) < 0.2] = np.nan
    return a


def assert_close(ours, theirs, tolerance=1e-11):
    np.testing.assert_allclose(ours, np.reshape(theirs, ours.shape), tolerance, tolerance)


def frame(a, index=None):
    return pd.DataFrame(a.reshape(len(a), -1).astype(float), index)


def moments(x, y, op, ddof):
    """Return the statistic along the last axis, in two passes, and the count of pairs."""
    x, y = x + 0 * y, y + 0 * x
    with warnings.catch_warnings(action="ignore"):
        x, y = (z - np.nanmean(z, axis=-1, keepdims=True) for z in (x, y))
        count, (xy, xx, yy) = (x == x).sum(-1), (np.nansum(z, -1) for z in (x * y, x * x, y * y))
        return xy / (count - ddof) if op == "cov" else xy / np.sqrt(xx * yy), count


@pytest.mark.parametrize("op", ["sum", "mean", "max", "std", "median"])
@settings(max_examples=8)
@given(st.data(), st.integers(1, 30), layouts, st.integers(1, 40), st.booleans(), seeds)
def test_a_span_of_dates(device, op, data, n, others, hours, center, seed):
    a, rng = with_gaps((n, *others), seed), np.random.default_rng(seed)
    t = np.datetime64("2020-01-01T00") + rng.integers(0, 6, n).cumsum()
    t, least = (
        t.astype(data.draw(st.sampled_from(["M8[h]", "M8[ns]"]))),
        data.draw(st.sampled_from([None, 3])),
    )
    x, ddof = device.array(a, data.draw(chunkings(a.shape, 3))), {"ddof": 1} if op == "std" else {}
    with no_compute():
        found = dh.rolling(x, op, 0, f"{hours}h", index=t, center=center, min_periods=least, **ddof)
    assert found.chunks == x.chunks
    windows = frame(a, t.astype("M8[ns]")).rolling(f"{hours}h", center=center, min_periods=least)
    assert_close(device.compute(found), getattr(windows, op)())


@pytest.mark.parametrize("dtype", ["f", "d"])
def test_a_span_on_a_decimal_grid_has_one_length(dtype):
    index = (np.arange(99) * 0.1 + 170).astype(dtype)
    for center, size, count in [(False, 0.3, 3), (True, 0.4, 4)]:
        found = dh.rolling(np.ones(99), "count", 0, size, index=index, center=center).compute()
        assert {*found[4:-4]} == {count}


def test_every_kind_of_index_gives_the_same_windows():
    days, a = np.array([0, 1, 1, 3, 7, 8, 10, 15]), with_gaps(8, 1)
    dates = np.datetime64("2001-01-01") + days
    expected = frame(a, dates.astype("M8[ns]")).rolling("5D", center=True).sum()
    calendar = xr.date_range("0850-02-20", periods=16, calendar="360_day", use_cftime=True)
    for index, size in [
        (days, 5),
        (days.astype("uint64") + 2**63 - 4, 5.0),
        (days / 2, 2.5),
        (list((days - 8) * 2**60), 5 * 2**60),
        (dates - 200_000, np.timedelta64(120, "h")),
        (dates - dates[0], datetime.timedelta(5)),
        (pd.DatetimeIndex(dates, tz="Asia/Tokyo"), pd.offsets.Day(5)),
        (calendar[days], "5D"),
        (da.from_array(dates, 3), pd.Timedelta("5D")),
    ]:
        with no_compute():
            found = dh.rolling(da.from_array(a, 3), "sum", 0, size, index=index, center=True)
        assert_close(NUMPY.compute(found), expected)


@pytest.mark.parametrize("op", ["cov", "corr"])
@settings(max_examples=10)
@given(st.data(), st.integers(1, 30), layouts, st.integers(3, 40), st.booleans(), seeds)
def test_pairs(device, op, data, n, others, size, by_span, seed):
    a, b = with_gaps((n, *others), seed), with_gaps((n, *[1] * len(others)), seed + 1)
    x, y = (device.array(z, data.draw(chunkings(z.shape, 4))) for z in (a, b))
    with no_compute(), chunk_size(data.draw(st.sampled_from([64, 2**27]))):
        index = np.arange(n) if by_span else None
        found = dh.rolling(x, op, 0, size, other=y, min_periods=3, ddof=1, index=index)
    assert found.chunks == x.chunks
    pad = [(size - 1, 0), *[(0, 0)] * len(others)]
    views = (sliding_window_view(np.pad(z, pad, constant_values=np.nan), size, 0) for z in (a, b))
    expected, count = moments(*views, op, 1)
    assert_close(device.compute(found), np.where(count >= 3, expected, np.nan))


def test_a_correlation_is_that_of_pandas_and_is_nan_for_a_constant():
    a, b = with_gaps(50, 0), with_gaps(50, 1)
    expected = pd.Series(a).rolling(9, 4, center=True).corr(pd.Series(b))
    assert_close(
        dh.rolling(a, "corr", 0, 9, other=b, min_periods=4, center=True).compute(), expected
    )
    assert np.isnan(
        dh.rolling(np.full(50, 0.1), "corr", 0, 9, other=b, min_periods=2).compute()
    ).all()


@pytest.mark.parametrize("index", [None, np.arange(4000)])
def test_kelvins_in_single_precision_keep_their_digits(device, index):
    a, b = ((288 + random_data(4000, seed=i) / 100).astype("f") for i in (1, 2))
    a[5] = 1e30
    x, y = device.array(a, 1500), device.array(b, 1500)
    found = device.compute(dh.rolling(x, "cov", 0, 2500, other=y, index=index))
    views = (sliding_window_view(z.astype(float), 2500)[6::100] for z in (a, b))
    assert found.dtype == np.float32
    np.testing.assert_allclose(found[2505::100], moments(*views, "cov", 0)[0], rtol=1e-6)


@pytest.mark.parametrize("size", [3, 14])
def test_a_window_wraps_in_longitude(device, size):
    a, b = with_gaps((4, 6), 0), random_data(6)
    x, options = device.array(a, (3, (1, 0, 5))), {"center": True, "min_periods": 2}
    options["boundary"] = {1: "periodic"}
    mean = dh.rolling(x, "mean", (0, 1), (2, size), **options)
    cov = dh.rolling(x, "cov", (0, 1), (2, size), other=device.array(b, 2), **options)
    assert mean.chunks == cov.chunks == x.chunks
    wrapped = (np.pad(z + 0 * a, [(0, 0), (size // 2, (size - 1) // 2)], "wrap") for z in (a, b))
    padded = (np.pad(z, [(1, 0), (0, 0)], constant_values=np.nan) for z in wrapped)
    views = [sliding_window_view(z, (2, size)).reshape(4, 6, -1) for z in padded]
    expected, count = moments(*views, "cov", 0)
    assert_close(device.compute(cov), np.where(count >= 2, expected, np.nan))
    assert_close(
        device.compute(mean), np.where(count >= 2, np.nansum(views[0], -1) / count, np.nan)
    )


@pytest.mark.parametrize("has_gaps", [False, True])
def test_separable_weights(has_gaps):
    a, bell = with_gaps((30, 25), 0) if has_gaps else random_data((30, 25)), np.hanning(11)[1:-1]
    found = dh.rolling(
        NUMPY.array(a, 12), "mean", (0, 1), 9, center=True, min_periods=30, weights=(bell, bell)
    )
    parts = [
        (np.nan_to_num(a), np.outer(bell, bell)),
        (a == a, np.outer(bell, bell)),
        (a == a, np.ones((9, 9))),
    ]
    total, weight, count = (scipy.ndimage.correlate(x * 1.0, y, mode="constant") for x, y in parts)
    assert_close(found.compute(), np.where(count >= 30, total / weight, np.nan))


@pytest.mark.parametrize("op", ["mean", "sum", "var", "std"])
@settings(max_examples=8)
@given(st.data(), st.integers(1, 150), layouts, st.sampled_from([0.001, 0.1, 0.6]), seeds)
def test_exponential_windows(device, op, data, n, others, alpha, seed):
    a, least = with_gaps((n, *others), seed), data.draw(st.sampled_from([0, 1.7 * alpha]))
    x = (
        device.array(a.T, data.draw(chunkings(a.shape[::-1])))
        if seed % 2
        else device.array(a, data.draw(chunkings(a.shape)))
    )
    with no_compute():
        found = dh.rolling_exp(x, op, -(seed % 2), alpha, min_weight=least)
    assert found.chunks == x.chunks
    weight = frame(a == a).ewm(alpha=alpha).sum() * alpha
    expected = getattr(frame(a).ewm(alpha=alpha), op)().where(weight >= least)
    found = device.compute(found)
    assert_close(found.T if seed % 2 else found, expected)


def test_exponential_corners(device):
    def values(a, op, alpha):
        return device.compute(dh.rolling_exp(device.array(np.asarray(a), 17), op, 0, alpha))

    np.testing.assert_array_equal(values([np.inf, 2, np.nan, 3], "mean", 1), [np.inf, 2, np.nan, 3])
    assert (values(np.r_[-np.inf, np.ones(400)], "mean", 0.99) == -np.inf).all()
    # Nothing is cut off: a huge value is felt many chunks later, and a long gap loses nothing.
    assert_close(values(np.r_[2.0**200, np.zeros(200)], "sum", 0.5)[-1:], 1)
    assert_close(values(np.r_[1, 3, np.full(400, np.nan)], "var", 0.99)[-1:], 2)
    a = (288 + random_data(200) / 100).astype("f")
    expected = frame(a.astype(float) - 288).ewm(alpha=0.05).std()[0]
    np.testing.assert_allclose(values(a, "std", 0.05), expected, rtol=1e-6)


def test_exponential_blocks_do_not_wait_in_turn():
    graph, depths = dict(dh.rolling_exp(da.ones(256 * 20, chunks=20), "mean", 0, 0.1).dask), {}

    def depth(key):
        if key not in depths:
            depths[key] = 1 + max(map(depth, getattr(graph[key], "dependencies", ())), default=0)
        return depths[key]

    assert max(map(depth, graph)) <= 10
    assert len(graph) <= 4 * 256


DAYS = np.arange("2020-01-01", "2020-01-05", dtype="M8[D]")


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"index": DAYS[[0, 2, 1, 3]]}, ValueError, r"index\[2\] lies before index\[1\]"),
        ({"index": np.r_[DAYS[:3], np.datetime64("NaT")]}, ValueError, r"index\[3\] is NaT"),
        ({"index": [0, np.nan, 2, 3], "size": 2}, ValueError, r"index\[1\] is nan"),
        ({"index": DAYS[:3]}, ValueError, "each of the 4 cells"),
        ({"index": None}, TypeError, "a span needs index="),
        ({"index": list("abcd")}, TypeError, "numbers or dates"),
        ({"index": range(4)}, TypeError, "size must be a number"),
        ({"size": 2}, TypeError, "span of time"),
        ({"size": 2, "index": da.from_array(DAYS)}, TypeError, "span of time"),
        ({"size": "1MS"}, ValueError, "give them in days"),
        ({"size": np.timedelta64(1, "Y")}, ValueError, "give them in days"),
        ({"size": "-2D"}, ValueError, "above 0"),
        ({"boundary": "periodic"}, ValueError, "no weights or boundary"),
        ({"op": "cov"}, ValueError, "need other="),
        ({"other": np.ones(4)}, ValueError, "no other op"),
        ({"op": "cov", "other": np.ones(3)}, ValueError, "must broadcast"),
        ({"op": "cov", "other": np.ones(4, complex)}, TypeError, "real numbers, got other"),
    ],
)
def test_errors(change, error, message):
    with pytest.raises(error, match=message):
        dh.rolling(
            **{"x": np.ones(4), "op": "sum", "axis": 0, "size": "2D", "index": DAYS, **change}
        )


def test_more_errors():
    with pytest.raises(ValueError, match="sorted"):
        dh.rolling(np.ones(4), "sum", 0, "2D", index=da.from_array(DAYS[::-1], 2)).compute()
    for alpha, least, message in [(0, 0, "alpha"), (1.5, 0, "alpha"), (0.5, -1, "min_weight")]:
        with pytest.raises(ValueError, match=message):
            dh.rolling_exp(np.ones(4), "mean", 0, alpha, min_weight=least)
