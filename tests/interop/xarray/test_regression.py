"""`anomalies`, `detrend`, `regress` and `trend`, against statsmodels, xarray and plain NumPy."""

import numpy as np
import pytest
import scipy.signal
import scipy.stats
import statsmodels.api as sm
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import daskheat.xarray  # noqa: F401
from tests.support.devices import NUMPY
from tests.support.graphs import largest_result, no_compute
from tests.support.matrices import chunk_size
from tests.support.strategies import chunkings, random_data, seeds

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
MONTHS = xr.date_range("1990", periods=40, freq="MS")


def red_noise(shape, memory, seed=0):
    return scipy.signal.lfilter([1], [1, -memory], random_data(shape, seed=seed), axis=0)


def field(seed=0, dtype="float64", time=MONTHS):
    values = (288 + red_noise((40, 3, 2), 0.5, seed)).astype(dtype)
    values[np.random.default_rng(seed).random(values.shape) < 0.1] = np.nan
    values[:, 2, 1] = np.nan
    return xr.DataArray(
        values, {"time": time, "y": [1, 2, 3]}, ("time", "y", "x"), "t", {"units": "K"}
    )


def lazy(x, device, chunks):
    return x.copy(data=device.array(x.values, chunks))


def series(seed=1):
    values = red_noise((40, 2), 0.6, seed)
    values[7, 0] = np.nan
    return xr.DataArray(values, {"time": MONTHS, "term": ["nino", "nao"]})


def memory_of(values):
    """Return the lag-one autocorrelation of a series about 0, from its neighbours alone."""
    return 1 - np.nanmean(np.diff(values) ** 2) / (2 * np.nanmean(values**2))


def by_statsmodels(y, design, weights, errors, intercept):
    is_used = np.isfinite(y + design.sum(axis=1)) & (weights > 0)
    fit = sm.WLS(y[is_used], design[is_used], weights[is_used], hasconst=intercept).fit()
    if errors == "independent":
        return fit.params, fit.bse, fit.pvalues, fit.rsquared, fit.nobs
    residuals = np.where(is_used, (y - design @ fit.params) * weights**0.5, np.nan)
    terms = (design + 0 * design.sum(axis=1, keepdims=True)).T
    terms = terms[int(intercept) :] - np.nanmean(terms[int(intercept) :], axis=1, keepdims=True)
    parts = [x - y * np.nansum(x * y) / np.nansum(y * y) for x, y in (terms, terms[::-1])]
    rho = [1] * intercept + [max(map(memory_of, pair)) for pair in zip(terms, parts, strict=True)]
    both = np.multiply(rho, memory_of(residuals))
    dof = fit.nobs * np.minimum(1, (1 - both) / (1 + both)) - len(rho)
    stderr = fit.bse * np.sqrt(fit.df_resid / np.where(dof > 0, dof, np.nan))
    return (
        fit.params,
        stderr,
        2 * scipy.stats.t.sf(abs(fit.params / stderr), dof),
        fit.rsquared,
        fit.nobs,
    )


@pytest.mark.parametrize("weighting", [None, "rows", "cells"])
@settings(max_examples=5)
@given(st.data(), st.sampled_from(["ar1", "independent"]), st.booleans(), seeds)
def test_regress(device, weighting, data, errors, intercept, seed):
    x, on = field(seed) - 288 * (not intercept), series(seed + 1)
    weights = xr.ones_like(x) * np.random.default_rng(seed).integers(
        0, 9, x.shape if weighting == "cells" else (40, 1, 1)
    )
    given = {None: None, "rows": weights.values[:, 0, 0], "cells": weights.transpose(..., "time")}[
        weighting
    ]
    z = lazy(x, device, data.draw(chunkings(x.shape, 3))).transpose("y", "time", "x")
    with no_compute(), chunk_size(data.draw(st.sampled_from([512, 2**27]))):
        fit = z.heat.regress(on, "time", intercept=intercept, weights=given, errors=errors)
        members = (
            fit.coef,
            fit.stderr,
            fit.pvalue,
            fit.r2,
            fit.count,
            fit.residuals(),
            fit.predict(on[:, ::-1]),
        )
    assert list(fit.coef.term) == ["intercept"] * intercept + ["nino", "nao"]
    assert members[-2].chunks == z.chunks
    *found, residuals, fitted = device.compute_all(*(y.data for y in members))
    design = np.c_[np.ones((40, int(intercept))), on.values]
    for cell in [(0, 0), (1, 1), (2, 0)]:
        own = weights.values[:, *cell] if weighting else np.ones(40)
        expected = by_statsmodels(x.values[:, *cell], design, own, errors, intercept)
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours[..., *cell], theirs, rtol=1e-7, atol=1e-300)
        np.testing.assert_allclose(fitted[cell[0], :, cell[1]], design @ expected[0], rtol=1e-9)
    np.testing.assert_allclose(residuals, x.transpose(*z.dims).values - fitted, atol=1e-11)
    assert np.isnan([y[..., 2, 1].min() for y in found[:4]]).all()
    assert found[4][2, 1] == 0


@pytest.mark.parametrize("gaps", ["none", "values", "dates"])
def test_red_noise_is_rarely_significant(gaps):
    time = xr.date_range("1980", periods=480, freq="MS")
    x = xr.DataArray(red_noise((480, 2000), 0.8), {"time": time}, ("time", "cell")).chunk(time=100)
    is_kept = xr.DataArray(np.random.default_rng(1).random(480) > 0.15, dims="time")
    x = {"none": x, "values": x.where(is_kept), "dates": x[is_kept.values]}[gaps]
    index = x.time.copy(data=red_noise(len(x), 0.8, seed=2))
    assert 0.03 < (x.heat.trend("time").pvalue < 0.05).mean() < 0.09
    assert 0.03 < (x.heat.regress(index, "time").pvalue[1] < 0.05).mean() < 0.09
    assert (x.heat.trend("time", errors="independent").pvalue < 0.05).mean() > 0.4


@pytest.mark.parametrize("steps", [1, 12])
def test_small_departures_from_a_large_mean_are_kept(steps):
    small = xr.DataArray(random_data((40, 200)), {"time": MONTHS}, ("time", "cell"))
    small = (small + np.arange(40)[:, None] + 1e12) - 1e12
    x, months = (small + 1e12).chunk(time=steps), small.groupby("time.month")
    line = xr.polyval(small.time, small.polyfit("time", 1).polyfit_coefficients)
    atol = 16 * np.finfo(float).eps * 1e12
    np.testing.assert_allclose(x.heat.anomalies("time"), months - months.mean(), 0, atol)
    np.testing.assert_allclose(x.heat.detrend("time"), small - line, 0, atol)


def test_the_errors_come_from_one_read_of_the_data():
    reads = []

    def read(block):
        reads.append(len(block))
        return block

    x = field().chunk(time=10)
    x = x.copy(data=x.data.map_blocks(read, meta=x.data._meta))
    for fit in (x.heat.trend("time"), x.heat.regress(series(), "time")):
        reads.clear()
        fit.compute()
        assert reads == [10] * 4


def test_predictors_that_differ_by_something_slow():
    x = xr.DataArray(red_noise((480, 2000), 0.8), dims=("time", "cell"))
    first = xr.DataArray(random_data(480, seed=1), dims="time")
    on = xr.Dataset({"a": first, "b": first + red_noise(480, 0.9, 2) / 7})
    assert 0.03 < (x.heat.regress(on, "time").pvalue.sel(term="b") < 0.05).mean() < 0.09


@pytest.mark.parametrize("dtype", ["f", "d"])
def test_sea_ice_stays_constant_and_no_stale_label_is_left(dtype):
    x = field(dtype=dtype).fillna(271.35).assign_attrs(valid_range=[270, 310])
    data = xr.Dataset({"t": x, "ends": x.time.variable}).chunk(time=15)
    for found in (
        data.heat.detrend("time"),
        data.heat.trend("time").residuals(),
        data.heat.anomalies("time", "season"),
    ):
        assert (found.t[:, 2, 1] == 0).all()
        assert found.t.attrs == {"units": "K"}
        assert "ends" in found


def test_a_trend_predicts_for_labels_of_another_unit():
    years = xr.DataArray(
        np.arange(60.0), {"time": xr.date_range("2000", periods=60, freq="YS", unit="ns")}
    )
    far = xr.DataArray(np.array(["2300-01-01"], "M8[s]"), dims="time")
    np.testing.assert_allclose(years.heat.trend("time").predict(far), 300, atol=0.01)
    seconds = years.assign_coords(time=np.arange(60).astype("m8[s]")).heat.trend("time")
    np.testing.assert_allclose(seconds.predict(far.copy(data=np.array([1500], "m8[ms]"))), 1.5)
    with pytest.raises(TypeError, match="must hold durations"):
        seconds.predict(far)


def test_a_date_that_is_left_out_is_a_gap():
    x = field()
    is_kept = xr.DataArray(np.arange(40) % 7 != 3, dims="time")
    dropped, masked = (y.heat.trend("time").compute() for y in (x[is_kept], x.where(is_kept)))
    xr.testing.assert_allclose(dropped.stderr, masked.stderr, rtol=1e-3)


@pytest.mark.parametrize(
    ("time", "per", "step"),
    [
        (np.datetime64("0850-01-01", "s") + np.arange(40) * 86400, "day", 1),
        (
            np.datetime64("2500-01-01", "us") + np.arange(40) * np.timedelta64(1, "D"),
            None,
            1 / 365.2425,
        ),
        (xr.date_range("2000", periods=40, freq="MS", calendar="360_day"), "decade", 1 / 120),
        (xr.date_range("0001", periods=40, freq="YS", calendar="noleap")[::-1], "year", -1),
        (np.arange(40).astype("m8[h]"), "day", 1 / 24),
        (np.arange(1980, 2060, 2), None, 2),
    ],
)
def test_a_trend_in_its_calendars_units(time, per, step):
    x = field(time=time)[:, 0, 0]
    fit = x.chunk(7).heat.trend("time", per=per, errors="independent").compute()
    expected = scipy.stats.linregress(np.arange(40)[x.notnull()] * step, x.dropna("time"))
    found = [fit.coef, fit.stderr, fit.pvalue, fit.r2]
    np.testing.assert_allclose(
        found, [expected.slope, expected.stderr, expected.pvalue, expected.rvalue**2]
    )
    xr.testing.assert_allclose(
        fit.predict(x.time[5:9]), (x - x.heat.detrend("time"))[5:9].fillna(fit.predict(x.time[5:9]))
    )
    assert fit.coef.units == ("K" if time.dtype == int else f"K/{per or 'year'}")


def test_where_nothing_can_be_said():
    x = field().fillna(271.35)
    x[:, 0, 0], x[1::2, 0, 1], x[2:, 1, 0] = np.arange(40) * 0.1, np.nan, np.nan
    fit = x.drop_vars("time").heat.trend("time").compute()
    assert fit.pvalue[0, 0] < 1e-100
    # No two neighbours; no more values than terms; a constant.
    assert np.isnan([fit.stderr[0, 1], fit.stderr[1, 0], fit.pvalue[2, 1], fit.r2[2, 1]]).all()
    assert abs(fit.coef[2, 1]) < 1e-14
    twins = xr.Dataset({"kelvin": series()[:, 1].astype("f").drop_vars("term")})
    twins["fahrenheit"] = twins.kelvin * 1.8 + 32
    assert x.heat.regress(twins, "time").coef.isnull().all()


@pytest.mark.parametrize(("units", "expected"), [("1", "K"), (None, "K"), ("hPa", None)])
def test_a_term_without_units_leaves_the_fields(units, expected):
    on = series().isel(term=0, drop=True).assign_attrs({"units": units} if units else {})
    assert field().heat.regress(on, "time").coef.attrs.get("units") == expected


@pytest.mark.slow
def test_a_datasets_results_are_written_and_drawn(tmp_path):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    data = xr.Dataset({"t": field(), "mean": field()[:, 0, 0].drop_vars("y")}).chunk(time=9)
    on = series().to_dataset("term").chunk(time=11)
    on.nino.attrs["units"] = "m s-1"
    fit = data.heat.regress(on, "time").persist()
    xr.testing.assert_allclose(fit.coef.t, field().heat.regress(series(), "time").coef)
    written = fit.to_dataset()
    written.to_zarr(tmp_path / "fit.zarr", consolidated=False)
    written.to_netcdf(tmp_path / "fit.nc")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "fit.nc"), written.compute())
    figure = fit.plot(0.5)
    titles = [axes.get_title() + axes.get_ylabel() for axes in figure.axes]
    assert "t: regression on nino\ndots: p < 0.5" in titles[0]
    assert "K/(m s-1)" in titles
    assert len(figure.axes[0].collections[1].get_offsets()) == (fit.pvalue.t[1] < 0.5).sum()
    pyplot.close(figure)


@settings(max_examples=12)
@given(
    st.data(),
    st.sampled_from(["month", "season", "dayofyear"]),
    st.sampled_from("fd"),
    st.booleans(),
)
def test_anomalies_and_detrend(device, data, by, dtype, has_base):
    x, base = (
        field(dtype=dtype).transpose("y", "time", "x"),
        slice("1990-03", "1992") if has_base else None,
    )
    z = lazy(x, device, data.draw(chunkings(x.shape, 4)))
    with no_compute(), chunk_size(data.draw(st.sampled_from([128, 2**27]))):
        found = z.heat.anomalies("time", by, base=base), z.heat.detrend("time", 2)
    assert all(
        (y.chunks, y.attrs, y.name, y.dtype) == (z.chunks, x.attrs, "t", x.dtype) for y in found
    )
    x, labels = x.astype(float), getattr(x.time.dt, by)
    means = x.sel(time=base or slice(None)).groupby(f"time.{by}").mean()
    days = x.assign_coords(time=(MONTHS - MONTHS[0]).days)
    line = xr.polyval(days.time, days.polyfit("time", 2).polyfit_coefficients)
    expected = x - means.reindex({by: np.unique(labels)}).sel({by: labels}), days - line
    for ours, theirs in zip(device.compute_all(*(y.data for y in found)), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=4e-7 if dtype == "f" else 1e-11)


def test_anomalies_by_labels_and_of_a_dataset():
    data = xr.Dataset(
        {"n": ("t", [1, 2, 4, 8]), "area": ("x", [1])}, {"kind": ("t", [1, np.nan, 1, 2])}
    )
    found = data.heat.anomalies("t", "kind")
    np.testing.assert_array_equal(found.n, [-1.5, np.nan, 1.5, 0])
    xr.testing.assert_identical(found.area, data.area)


def test_anomalies_take_few_and_small_tasks():
    time = xr.date_range("2000", periods=1096, freq="D")
    x = xr.DataArray(NUMPY.array(np.ones((1096, 16), "f"), (8, -1)), {"time": time}, ("time", "x"))
    with chunk_size(2**13):
        found = x.heat.anomalies("time", "dayofyear").data
    assert len(found.dask) < 3 * found.npartitions
    assert largest_result(found) <= 2**15


@pytest.mark.parametrize(
    "options", [{"full": True}, {"cov": True}, {"cov": "unscaled", "w": np.arange(40) / 9}]
)
def test_polyfits_further_variables(options):
    x = field(time=np.arange(40.0))[:, :2].fillna(288)
    ours, theirs = x.chunk(9).heat.polyfit("time", 2, **options), x.polyfit("time", 2, **options)
    assert set(ours) == {*theirs, "polyfit_stderr"}
    for name, expected in theirs.items():
        xr.testing.assert_allclose(
            ours[name], expected.broadcast_like(ours[name]), rtol=1e-8, atol=0
        )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda x: x.heat.regress(series().assign_coords(time=MONTHS.shift(1)), "time"),
            ValueError,
            "lengths and labels",
        ),
        (lambda x: x.heat.regress(np.ones(40), "time"), TypeError, "labels can be checked"),
        (lambda x: x.heat.regress(series().rename(term="mode"), "time"), ValueError, "rename"),
        (lambda x: x.heat.regress(x.time, "time"), TypeError, "use trend"),
        (lambda x: x.heat.regress(series(), "time", weights=-x), ValueError, "not negative"),
        (
            lambda x: x.heat.regress(series(), "time").predict(series()[:, :1]),
            ValueError,
            "the terms",
        ),
        (lambda x: x[[0, 1, 1, 2]].heat.trend("time"), ValueError, "repeat"),
        (lambda x: x[[0, 2, 1, 3]].heat.trend("time"), ValueError, "not sorted"),
        (lambda x: x.heat.trend("y", per="year"), ValueError, "needs dates"),
        (lambda x: x.heat.trend("time", errors="hac"), ValueError, "ar1"),
        (lambda x: x.heat.anomalies("y"), ValueError, "component of the dates"),
        (lambda x: x.heat.anomalies("time", [1, 2]), ValueError, "each of the 40"),
        (
            lambda x: x.heat.anomalies("time", base=slice("2020", None)),
            ValueError,
            "none of the labels",
        ),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(field())
