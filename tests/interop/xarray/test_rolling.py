"""Inserting ``.heat`` into xarray's ``rolling`` changes no result."""

import numpy as np
import pytest
import xarray as xr

import daskheat.xarray  # noqa: F401
from tests.support.graphs import no_compute
from tests.support.strategies import random_data

VALUES = np.where(random_data((9, 5), seed=1) > 1, np.nan, random_data((9, 5)))
DATA = xr.Dataset(
    {
        "gappy": (("t", "x"), VALUES, {"units": "K"}),
        "whole": (("x", "t"), random_data((5, 9), "int64")),
        "flags": ("t", random_data(9, "bool")),
        "fixed": ("z", [1, 2], {"units": "m"}),
    },
    {"t": xr.date_range("2000", periods=9), "depth": ("x", np.arange(5))},
    {"title": "made up"},
)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("op", ["sum", "mean", "var", "std", "min", "max", "median", "count"])
@pytest.mark.parametrize(
    "windows",
    [
        {"t": 3},
        {"t": 4, "center": True, "min_periods": 2},
        {"t": 20, "center": True, "min_periods": 1},
        {"dim": {"x": 2, "t": 4}, "center": {"t": True}, "min_periods": 5},
    ],
)
def test_equals_xarray(op, windows):
    lazy = DATA.chunk(t=1)
    with no_compute():
        found, one = (getattr(x.heat.rolling(**windows), op)() for x in (lazy, lazy.gappy))
    # xarray's own paths disagree on the dtype for booleans, so it gets them as numbers.
    with xr.set_options(use_bottleneck=False):
        expected = getattr(DATA.assign(flags=1.0 * DATA.flags).rolling(**windows), op)()
    # xarray's count also masks the variables that it leaves alone, where they are small.
    found, expected = found.compute(), expected.assign(fixed=DATA.fixed)
    xr.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-14)
    xr.testing.assert_identical(found, expected.copy(data=found))
    xr.testing.assert_identical(one, found.gappy)
    assert one.chunks == lazy.gappy.chunks


def test_options():
    windows = DATA.heat.rolling(t=4, min_periods=2)
    bare, expected = windows.std(ddof=1, keep_attrs=False), DATA.gappy.to_pandas().rolling(4, 2)
    assert (bare.attrs, bare.gappy.attrs, bare.fixed.attrs) == ({}, {}, {})
    assert DATA.attrs
    assert DATA.fixed.attrs
    np.testing.assert_allclose(bare.gappy, expected.std())
    np.testing.assert_allclose(windows.quantile(0.9).gappy, expected.quantile(0.9))


@pytest.mark.parametrize(
    "windows", [{}, {"y": 2}, {"t": 0}, {"t": 2, "min_periods": 3}, {"t": 2, "min_periods": 0}]
)
def test_bad_windows_raise_at_the_call(windows):
    with pytest.raises(ValueError, match=r"sizes|must"):
        DATA.heat.rolling(**windows)


def test_weights_go_by_name():
    weights = xr.DataArray([[0, 1, 2], [3, 4, 5]], dims=("t", "x"))
    windows = DATA.gappy.rolling(t=2, x=3).construct(t="a", x="b")
    expected = (windows * weights.rename(t="a", x="b")).sum(["a", "b"], skipna=False)
    xr.testing.assert_allclose(DATA.gappy.heat.rolling(x=3, t=2).sum(weights=weights), expected)
    found = DATA.heat.rolling(x=3, t=2).sum(weights={"t": [0, 2], "x": [1, 1, 1]})
    np.testing.assert_array_equal(found.flags[1:], 2 * DATA.flags[1:])


def test_reduce_windows_takes_a_quantile():
    found = DATA.heat.reduce_windows("quantile", "t", 3, q=0.2).whole
    np.testing.assert_allclose(found.T, DATA.whole.T.to_pandas().rolling(3).quantile(0.2)[2:])
