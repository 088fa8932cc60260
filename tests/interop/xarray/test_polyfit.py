"""`heat.polyfit` against xarray's own, statsmodels, and exact answers."""

import numpy as np
import pytest
import statsmodels.api as sm
import xarray as xr

import daskheat.xarray  # noqa: F401
from tests.support.graphs import no_compute
from tests.support.strategies import random_data

AXES = {
    "numbers": np.geomspace(1, 9, 30),
    "integers": np.arange(30, dtype="uint8")[::-1],
    "nanoseconds": xr.date_range("1960", periods=30, freq="YS", unit="ns"),
    "seconds": xr.date_range("1960", periods=30, freq="YS", unit="s"),
    "durations": np.arange(30).astype("m8[s]"),
    "cftime": xr.date_range("1950", periods=30, freq="YS", calendar="noleap", use_cftime=True),
    "none": None,
}


def series(axis):
    values = random_data((3, 30, 4))
    values[random_data(values.shape, seed=1) > 1.5] = values[0, :, 0] = np.nan
    coords = {"x": [5, 6, 7]} | ({} if AXES[axis] is None else {"t": AXES[axis]})
    return xr.DataArray(values, coords, ("x", "t", "y"), attrs={"units": "K"})


@pytest.mark.parametrize("w", [None, np.linspace(1, 2, 30)])
@pytest.mark.parametrize("axis", AXES)
def test_against_xarray(device, axis, w):
    x = series(axis)
    with no_compute():
        fit = x.copy(data=device.array(x.values, (2, 7, 3))).heat.polyfit("t", 2, w=w)
    ours, theirs = fit.polyfit_coefficients, x.polyfit("t", 2, w=w)
    assert (ours.chunks, fit.attrs) == (((3,), (2, 1), (3, 1)), theirs.attrs)
    ours = ours.copy(data=device.compute(ours.data))
    xr.testing.assert_allclose(ours, theirs.polyfit_coefficients, rtol=1e-9, atol=0)


def test_standard_errors_are_those_of_the_coefficients_as_given():
    x, w = series("numbers")[1, :, 1], np.linspace(1, 2, 30)
    ours = x.assign_coords(w=("t", w)).heat.polyfit("t", 2, w="w")
    theirs = sm.WLS(x.values, np.vander(x.t, 3), w**2, missing="drop").fit()
    np.testing.assert_allclose(ours.polyfit_stderr, theirs.bse, rtol=1e-11)


def test_a_datetime_axis_costs_no_digits():
    steps = np.arange(1000)
    time = np.datetime64("2024-05-01", "ns") + steps * np.timedelta64(7, "ns")
    fit = xr.DataArray(3.0 * steps, {"time": time}).chunk(99).heat.polyfit("time", 1)
    assert float(fit.polyfit_coefficients.sel(degree=1)) == pytest.approx(3 / 7, rel=1e-14)


def test_a_dataset_and_polyval():
    x = series("nanoseconds")
    data = xr.Dataset({"a": x, "b": x[1, :, 1].drop_vars("x"), "fixed": x.x, "when": x.t})
    fit = data.heat.polyfit("t", 1)
    assert set(fit) == {f"{v}_polyfit_{role}" for v in "ab" for role in ("coefficients", "stderr")}
    lines = (
        xr.polyval(x.t, y)
        for y in (fit.a_polyfit_coefficients, x.polyfit("t", 1).polyfit_coefficients)
    )
    xr.testing.assert_allclose(*lines)
    assert data.heat.polyfit("t", 1, skipna=False).b_polyfit_coefficients.isnull().all()


def test_bad_arguments():
    x = series("numbers")
    for options, words in [
        ({"deg": -1}, "deg"),
        ({"w": [1, 2]}, "30 rows"),
        ({"w": "x"}, "only the dimension"),
    ]:
        with pytest.raises(ValueError, match=words):
            x.heat.polyfit("t", **{"deg": 1, **options})
    with pytest.raises(TypeError, match="numbers or times"):
        x.assign_coords(x=list("abc")).heat.polyfit("x", 1)


def test_centuries_of_nanoseconds_and_a_coordinate_that_is_no_dimension():
    time = xr.date_range("1850", periods=351, freq="YS", unit="ns")
    x = xr.DataArray(np.arange(351.0), {"time": time}).assign_coords(year=("time", time.year))
    for along in ("time", "year"):
        xr.testing.assert_allclose(
            x.heat.polyfit(along, 1)[["polyfit_coefficients"]],
            x.polyfit(along, 1),
            rtol=1e-10,
            atol=0,
        )


@pytest.mark.parametrize("start", ["1500", "2250"])
def test_dates_that_overflow_in_polyval_warn_and_the_advice_works(start):
    time = (np.datetime64(start) + np.arange(30)).astype("M8[s]")
    x = xr.DataArray(np.arange(30.0), {"time": time})
    with pytest.warns(UserWarning, match="cftime") as caught:
        fit = x.heat.polyfit("time", 1).polyfit_coefficients
    assert caught[0].filename == __file__
    dates = x.convert_calendar("proleptic_gregorian", "time", use_cftime=True).time
    np.testing.assert_allclose(xr.polyval(dates, fit), x, atol=0.01)


@pytest.mark.parametrize(("t", "w"), [([0, 1], None), ([0, 1, 1], None), ([0, 1, 2], [1, 0, 1])])
def test_a_record_that_is_too_short_warns(t, w):
    x = xr.DataArray(np.ones(len(t)), dims="i", coords={"t": ("i", t)})
    with pytest.warns(np.exceptions.RankWarning, match="needs 3 .* there are 2"):
        assert x.heat.polyfit("t", 2, w=w).polyfit_coefficients.isnull().all()
    x = x.assign_coords(w=("i", w or [1] * len(t))).chunk(2)
    with no_compute():
        fit = x.heat.polyfit("t", 2, w="w").polyfit_coefficients
    with pytest.warns(np.exceptions.RankWarning, match="needs 3 .* there are 2"):
        fit.data.compute(scheduler="synchronous")


@pytest.mark.parametrize("axis", ["numbers", "seconds", "cftime"])
def test_a_lazy_coordinate_stays_lazy(device, axis):
    x = series(axis)
    lazy = x.copy(data=device.array(x.values, 7)).drop_vars("t")
    lazy = lazy.assign_coords(when=x.t.variable.to_base_variable().chunk(7))
    with no_compute():
        ours = lazy.heat.polyfit("when", 2).polyfit_coefficients
    theirs = x.polyfit("t", 2).polyfit_coefficients
    np.testing.assert_allclose(device.compute(ours.data), theirs, rtol=1e-9)


def test_lazy_weights_are_checked_before_they_are_squared():
    x = series("numbers").assign_coords(w=("t", np.linspace(-1, 2, 30))).chunk(t=7)
    with pytest.raises(ValueError, match="not negative"):
        x.heat.polyfit("t", 1, w="w").polyfit_coefficients.data.compute()
