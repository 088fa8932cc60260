"""Spans, pairs, users' reducers, filters and transforms by dimension name."""

import numpy as np
import pandas as pd
import pytest
import scipy.ndimage
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import daskheat.xarray  # noqa: F401
from daskheat.indexing.cuts import is_regular
from tests.support.graphs import no_compute
from tests.support.strategies import chunkings, random_data

TIMES = pd.to_datetime("2020-01-01") + pd.to_timedelta([0, 1, 5, 6, 16, 17, 20, 31], "D")


def field(dtype="float64"):
    values = random_data((8, 5), dtype)
    if dtype.startswith("float"):
        values[2, 1] = np.nan
    coords = {"time": TIMES, "lon": ("lon", np.arange(5) * 72, {"units": "degree"})}
    return xr.DataArray(values, coords, ("time", "lon"), "sst", {"units": "K", "source": "test"})


def dataset():
    variables = {"sst": field(), "index": field()[:, 0].drop_vars("lon"), "area": ("lon", [1] * 5)}
    return xr.Dataset(variables, attrs={"title": "test"})


def assert_same(ours, theirs):
    xr.testing.assert_allclose(ours, theirs)
    xr.testing.assert_identical(ours.isnull(), theirs.isnull())
    assert ours.attrs == theirs.attrs


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(max_examples=12)
@given(st.data(), st.sampled_from(["float32", "int16"]), st.booleans(), st.booleans())
def test_reduce_and_construct_are_xarrays(data, dtype, center, keep):
    x, sizes = (
        field(dtype),
        data.draw(st.sampled_from([{"time": 3}, {"lon": 8}, {"lon": 2, "time": 4}])),
    )
    lazy = x.chunk(dict(zip(x.dims, data.draw(chunkings(x.shape, 3)), strict=True)))
    least, names = data.draw(st.sampled_from([None, 2])), {dim: f"{dim}_w" for dim in sizes}
    options = data.draw(st.sampled_from([{}, {"stride": 3}, {"fill_value": 0}]))

    def results(windows):
        return (
            windows.reduce(np.nanpercentile, keep, q=30),
            windows.construct(names, keep_attrs=keep, **options),
        )

    with no_compute():
        found = results(lazy.heat.rolling(sizes, least, center))
    assert found[0].chunks == lazy.chunks
    assert all(map(is_regular, found[1].chunks)) or not all(map(is_regular, lazy.chunks))
    for ours, theirs in zip(found, results(x.rolling(sizes, least, center)), strict=True):
        assert_same(ours, theirs)
        assert ours.dtype == theirs.dtype


def test_reduce_and_construct_on_a_dataset_and_on_dates():
    data = dataset().assign_coords(day=(("time", "z"), np.ones((8, 2))))
    ours, theirs = data.chunk(3).heat.rolling(time=2), data.rolling(time=2)
    assert_same(ours.reduce(np.ptp), theirs.reduce(np.ptp))
    assert_same(ours.construct("w", stride=2), theirs.construct("w", stride=2))
    dates = data.time.reset_coords(drop=True).rename("day")
    xr.testing.assert_equal(
        dates.heat.rolling(time=2).construct(time="w"), dates.rolling(time=2).construct(time="w")
    )


def test_reduce_with_an_empty_chunk_on_an_axis_of_one_cell():
    x = field()[:1]
    found = x.chunk(time=(0, 1), lon=2).heat.rolling(lon=2).reduce(np.sum)
    assert_same(found.compute(), x.rolling(lon=2).reduce(np.sum))


def test_spans_pairs_and_boundaries():
    x, data = field(), dataset().chunk(3)
    table = x.to_pandas().rolling("10D", min_periods=3)
    windows = data.heat.rolling(time="10D", min_periods=3)
    assert_same(windows.mean().sst, x.copy(data=table.mean()))
    np.testing.assert_allclose(windows.corr(data["index"]).sst, table.corr(x[:, 0].to_pandas()))
    found = windows.cov(data, ddof=1)
    np.testing.assert_allclose(found.sst, table.var())
    assert found.sst.attrs == {"source": "test"}
    wrapped = data.heat.rolling(lon=3, center=True, boundary={"lon": "periodic"})
    expected = x + x.roll(lon=1).values + x.roll(lon=-1).values
    xr.testing.assert_allclose(wrapped.sum().sst, expected)
    xr.testing.assert_allclose(wrapped.reduce(np.sum).sst, expected)


@pytest.mark.parametrize("kind", ["span", "com", "halflife"])
def test_rolling_exp(kind):
    windows, table = dataset().chunk(3).heat.rolling_exp({"time": 4}, kind), field().to_pandas()
    for op in ("mean", "sum", "var", "std"):
        expected = field().copy(data=getattr(table.ewm(**{kind: 4}), op)())
        assert_same(getattr(windows, op)().sst, expected)


def test_convolve_matches_a_kernel_by_name():
    x, kernel = field().fillna(0), xr.DataArray(random_data((3, 5)), dims=("lon", "time"))
    found = x.chunk(3).heat.convolve(kernel, ["time", "lon"], boundary="periodic")
    assert_same(found, x.copy(data=scipy.ndimage.convolve(x, kernel.T, mode="wrap")))
    with pytest.raises(ValueError, match="only some of the dimensions"):
        dataset().heat.convolve(kernel, ["time", "lon"])


def test_transforms_have_frequencies():
    x = field().fillna(0).assign_coords(time=pd.date_range("2020", periods=8, freq="6h")).chunk(3)
    found = x.to_dataset().heat.rfft(["lon", "time"]).sst
    np.testing.assert_allclose(found, np.fft.rfftn(x, axes=(1, 0)))
    np.testing.assert_allclose(found.freq_time, [0, 0.5, 1, 1.5, 2])
    np.testing.assert_allclose(found.freq_lon * 360, [0, 1, 2, -2, -1])
    assert (found.freq_time.units, found.freq_lon.units) == ("1/day", "1/degree")
    back = found.heat.irfft(["freq_lon", "freq_time"])
    xr.testing.assert_allclose(back, x.drop_vars(x.dims))
    xr.testing.assert_allclose(x.heat.fft("lon").heat.ifft("freq_lon").real, x.drop_vars("lon"))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x.drop_vars("time").heat.rolling(time="3D"), TypeError, "needs an index"),
        (lambda x: x[::-1].heat.rolling(time="3D").sum(), ValueError, "sorted"),
        (lambda x: x.heat.rolling(time="3D", lon=2), ValueError, "one dimension"),
        (lambda x: x.heat.rolling(time="3D").reduce(np.sum), ValueError, "one length"),
        (lambda x: x.heat.rolling(time=3).corr(x[1:]), ValueError, "lengths and labels"),
        (
            lambda x: x.heat.rolling(time=3).reduce(np.sort).compute(),
            ValueError,
            "one value for each",
        ),
        (lambda x: x.heat.rolling(time=3).construct("lon"), ValueError, "already the name"),
        (lambda x: x.heat.rolling_exp(time=0.5), ValueError, "span must be at least 1"),
        (lambda x: x.heat.fft("time"), ValueError, "not evenly spaced"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(field())
