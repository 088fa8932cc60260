"""`heat.eof` against NumPy's SVD of the weighted anomalies."""

import re

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot

import daskheat.xarray  # noqa: F401
from daskheat.indexing.cuts import is_regular
from tests.support.graphs import largest_result, no_compute
from tests.support.matrices import chunk_size, with_singular_values
from tests.support.spies import labels_of
from tests.support.strategies import FLOAT_DTYPES, chunkings, random_data, seeds

OUTPUTS = (
    "components",
    "scores",
    "explained_variance",
    "explained_variance_ratio",
    "north_error",
    "mean",
)


def field(shape=(12, 5, 4), dtype="d", seed=0, cftime=False):
    """Return a field with land, a missing time step and both poles."""
    m, n = shape[0], shape[1] * shape[2]
    values = with_singular_values((m, n), 9 * 0.7 ** np.arange(min(m, n)), np.dtype(dtype), seed)
    values = values.reshape(shape) + 3
    values[:, 1, :2] = values[2] = np.nan
    time = xr.date_range(
        "2000",
        periods=m,
        freq="MS",
        calendar="360_day" if cftime else "standard",
        use_cftime=cftime,
    )
    coords = {"time": time, "lat": np.linspace(-90, 90, shape[1]), "lon": np.arange(shape[2])}
    return xr.DataArray(values, coords, name="sst", attrs={"units": "K", "source": "made up"})


def by_numpy(matrix, k, weights=1, center=True, standardize=False):
    rows, columns = (~np.isnan(matrix).all(axis=axis) for axis in (1, 0))
    a = matrix[rows][:, columns].astype(np.result_type(matrix, float))
    z = (a - center * a.mean(axis=0)) / (a.std(axis=0, ddof=1) if standardize else 1)
    z = z * np.broadcast_to(weights, len(columns))[columns]
    _, s, vh = np.linalg.svd(z, full_matrices=False)
    peaks = vh[range(k), abs(vh[:k]).argmax(axis=1)]
    components, scores = (
        np.full((k, len(columns)), np.nan, z.dtype),
        np.full((len(rows), k), np.nan, z.dtype),
    )
    components[:, columns] = vh = vh[:k] * (abs(peaks) / peaks)[:, None]
    scores[rows], variance = z @ vh.conj().T, s[:k] ** 2 / (len(z) - 1)
    return components, scores, variance, s[:k] ** 2 / (s**2).sum(), variance * (2 / len(z)) ** 0.5


def coslat(x):
    return np.repeat(np.cos(np.deg2rad(x.lat.values)) ** 0.5, x.sizes["lon"])


def assert_matches(found, expected, tolerance):
    for ours, theirs in zip(found, expected, strict=False):
        np.testing.assert_allclose(np.reshape(ours, theirs.shape), theirs, tolerance, tolerance)


@settings(max_examples=10)
@given(st.data(), st.sampled_from(FLOAT_DTYPES), st.booleans(), st.booleans(), seeds)
def test_any_chunks(device, data, dtype, center, standardize, seed):
    x = field((data.draw(st.sampled_from([8, 25])), 5, 4), dtype, seed)
    lazy = x.copy(data=device.array(x.values, data.draw(chunkings(x.shape, 2))))
    with no_compute():
        eof = lazy.heat.eof("time", 3, weights="coslat", center=center, standardize=standardize)
        arrays = [*(getattr(eof, name) for name in OUTPUTS[:5]), eof.transform(lazy)]
    chunks = eof.scores.chunks[0], *eof.components.chunks[1:]
    for ours, sizes in zip(chunks, lazy.chunks, strict=True):
        assert is_regular(ours)
        assert ours == sizes or 0 in sizes or not is_regular(sizes)
    expected = by_numpy(x.values.reshape(len(x), -1), 3, coslat(x), center, standardize)
    found = device.compute_all(*(y.data for y in arrays))
    assert_matches(found, [*expected, expected[1]], 2e4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("dtype", "fd")
def test_all_modes_give_the_data_back_even_at_the_poles(dtype, standardize):
    x = field((7, 9, 4), dtype)
    x[:, 3, 0] = x[:, 3, 0] * 0 + 0.1
    eof = x.chunk(time=3).heat.eof("time", 6, weights="coslat", standardize=standardize).persist()
    back = eof.inverse_transform(eof.scores).compute()
    xr.testing.assert_allclose(back, x, rtol=0, atol=200 * np.finfo(dtype).eps)
    assert (back.name, back.attrs, back.dtype) == (x.name, x.attrs, x.dtype)
    parts = (eof.inverse_transform(eof.scores.sel(mode=m)) for m in (0, [5, 1, 2, 3, 4]))
    xr.testing.assert_allclose(sum(parts) - eof.mean, back, atol=1e-5)


@pytest.mark.parametrize("shape", [(140, 15, 20), (400, 15, 10)])
def test_the_iteration_is_chosen_for_long_sides_and_is_accurate(shape):
    x = field(shape) + 1e6
    eof = x.chunk(time=50).heat.eof("time", 3, weights="coslat")
    assert "svd-loop" in labels_of(eof.scores.data)
    eof, expected = eof.compute(), by_numpy(x.values.reshape(len(x), -1), 3, coslat(x))
    assert_matches([getattr(eof, name).values for name in OUTPUTS], expected, 1e-8)
    with pytest.raises(np.linalg.LinAlgError, match="passes"):
        x.heat.eof("time", 3, method="randomized", passes=2).compute()


def test_a_dataset_with_two_sample_dimensions(client):
    one, other = field(), field(seed=1).isel(lon=3, drop=True)
    data = xr.Dataset({"a": one, "b": other, "area": one.lat, "when": one.time})
    data = data.drop_vars("time").coarsen(time=4).construct(time=("member", "t")).chunk(t=3)
    eof = (
        data.transpose("lat", "t", ...)
        .heat.eof(["member", "t"], 2, weights={"a": "coslat", "b": 2})
        .compute()
    )
    weights = np.concatenate([coslat(one), np.full(5, 2)])
    expected = by_numpy(np.hstack([one.values.reshape(12, -1), other]), 2, weights)
    joined = np.hstack([eof.components.a.values.reshape(2, -1), eof.components.b])
    assert_matches([joined, eof.scores.values], expected, 1e-11)
    xr.testing.assert_allclose(eof.transform(data).transpose(*eof.scores.dims), eof.scores)
    xr.testing.assert_allclose(eof.transform(data.isel(member=1, t=0)), eof.scores[1, 0])
    assert set(eof.inverse_transform(eof.scores)) == {"a", "b"}


def follow(advice, **names):
    """Run each piece of code that a message holds."""
    return [
        eval(code, names)
        for code in re.findall(r"x\.(?:fillna|where)\(.*?\)(?=, or|, and|$)", advice)
    ]


def test_the_advice_about_gaps_works():
    x = field()
    x[5, 3, 3] = np.nan
    with pytest.raises(ValueError, match="1 other NaNs") as error:
        x.heat.eof("time", 2).compute()
    mended = follow(str(error.value), x=x)
    assert len(mended) == 2
    assert all(y.heat.eof("time", 2).explained_variance.values.all() for y in mended)


def test_transform_names_another_grid_or_mask():
    x = field()
    eof = x.heat.eof("time", 2).persist()
    for new, words in [
        (x[:, :4], "5 cells along 'lat'"),
        (x[:, ::-1], "coordinate 'lat'"),
        (x[..., 0], "'lon'"),
    ]:
        with pytest.raises(ValueError, match=words):
            eof.transform(new)
    for new, words in [
        (x.where(x.lon < 3), "5 features that were used"),
        (x.fillna(0), "2 that were masked"),
    ]:
        with pytest.raises(ValueError, match=words) as error:
            eof.transform(new).compute()
        filled = follow(str(error.value), x=new, eof=eof)[0]
        assert eof.transform(follow(str(error.value), x=filled, eof=eof)[1]).notnull().all()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("cftime", [False, True])
def test_outputs_are_written_shown_and_drawn(cftime, tmp_path):
    field(cftime=cftime).chunk(time=5, lat=2).to_zarr(tmp_path / "in.zarr")
    eof = xr.open_zarr(tmp_path / "in.zarr").sst.heat.eof("time", 2, weights="coslat").persist()
    for i, array in enumerate(
        [*(getattr(eof, x) for x in OUTPUTS), eof.inverse_transform(eof.scores)]
    ):
        array.to_zarr(tmp_path / f"{i}.zarr")
        array.to_netcdf(tmp_path / f"{i}.nc")
        for path in tmp_path.glob(f"{i}.*"):
            xr.testing.assert_identical(xr.load_dataarray(path), array.compute())
    assert "lazy" in repr(eof)
    assert f"{float(eof.explained_variance_ratio[0]):.1%}" in eof.compute()._repr_html_()
    figure = eof.plot()
    bars = figure.axes[-1].containers[0].lines[2][0].get_segments()
    np.testing.assert_allclose(
        np.ptp(bars[0]), 100 * eof.explained_variance_ratio[0] * (1 + (2 / 11) ** 0.5)
    )
    figure.savefig(tmp_path / "eof.png", dpi=20)
    pyplot.close(figure)


def test_names_stay_text_in_the_card():
    assert "<b>" not in field().rename(lat="<b>").heat.eof("time", 1)._repr_html_()


@pytest.mark.parametrize(
    ("change", "options", "error", "words"),
    [
        (None, {"k": 13}, ValueError, "at most"),
        (None, {"weights": "area"}, ValueError, "coslat"),
        (None, {"weights": np.ones(5)}, TypeError, "DataArray"),
        (None, {"weights": field().time.dt.year}, ValueError, "only along"),
        (None, {"weights": field().lat}, ValueError, "not negative"),
        (None, {"method": "divide"}, ValueError, "method"),
        (lambda x: x.rename(lat="y"), {"weights": "coslat"}, ValueError, "one latitude"),
        (lambda x: x.fillna(np.inf), {}, ValueError, "infinity"),
        (lambda x: x * np.nan, {}, ValueError, "there are 0 and 0"),
    ],
)
def test_bad_arguments(change, options, error, words):
    x = change(field()) if change else field()
    with pytest.raises(error, match=words):
        x.heat.eof("time", **{"k": 2, **options}).compute()


def test_single_precision_beside_one_dominant_feature():
    a = random_data((300, 400), "f")
    a[:, 0] *= 1e5
    eof = xr.DataArray(a, dims=("t", "x")).chunk(t=99).heat.eof("t", 3).compute()
    components, _, variance, *_ = by_numpy(a, 3)
    np.testing.assert_allclose(eof.explained_variance, variance, rtol=1e-5)
    assert (abs((eof.components.values * components).sum(axis=1)) > 0.999).all()


def test_the_rounding_of_the_mean_is_no_mode():
    a = (1e5 + 0.02 * random_data((24, 30))).astype("f")
    found = xr.DataArray(a, dims=("t", "x")).heat.eof("t", 23).explained_variance
    np.testing.assert_allclose(found, by_numpy(a, 23)[2], rtol=1e-4)


def test_another_grid_is_told_by_lazy_coordinates_too():
    x = field().drop_vars(["lat", "lon"]).assign_coords(nav=(("lat", "lon"), random_data((5, 4))))
    x = x.fillna(0).chunk(lat=2)
    eof = x.heat.eof("time", 2).compute()
    xr.testing.assert_allclose(eof.transform(x), eof.scores)
    with pytest.raises(ValueError, match="'nav'"):
        eof.transform(x[:, ::-1]).compute()


def test_chunks_of_one_sample_are_joined_first():
    x = field((300, 5, 4)).chunk(time=1)
    scores = x.heat.eof("time", 2).scores
    assert len(scores.data.dask) < len(x.data.dask) + 120
    np.testing.assert_allclose(scores, by_numpy(x.values.reshape(300, -1), 2)[1], atol=1e-12)


@pytest.mark.parametrize("shape", [(12, 24, 24), (576, 3, 4)])
def test_a_long_axis_in_one_chunk_is_cut(device, shape):
    x = field(shape).assign_coords(lat=np.linspace(-60, 60, shape[1]))
    data = device.array(x.values, (1, -1, -1) if len(x) == 12 else (-1, 1, 1))
    lazy = x.copy(data=data.map_blocks(lambda chunk: chunk.copy(), meta=data._meta).persist())
    with chunk_size(576 * 8):
        eof = lazy.heat.eof("time", 8, weights="coslat")
        arrays = [y.data for y in (eof.components, eof.transform(lazy), eof.explained_variance)]
        assert largest_result(*arrays, eof.inverse_transform(eof.scores).data) <= 4 * 576 * 8
    expected = by_numpy(x.values.reshape(len(x), -1), 8, coslat(x))
    assert_matches(device.compute_all(*arrays), expected, 1e-10)


def test_masks_that_differ_only_between_strips_are_gaps():
    x = xr.DataArray(random_data((6, 64)), dims=("t", "x"))
    x[2, :32] = np.nan
    with chunk_size(512), pytest.raises(ValueError, match="32 other NaNs"):
        x.chunk(t=3, x=8).heat.eof("t", 2).mean.compute()


def curvilinear(latitude):
    x = field().rename(lat="y").drop_vars("y")
    return x.assign_coords(nav_lat=(("y", "lon"), np.linspace(*latitude, 20).reshape(5, 4)))


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_lazy_latitude_is_checked_when_computed(output):
    x = curvilinear((15, 165))
    with pytest.raises(ValueError, match="from -90 to 90"):
        x.heat.eof("time", 2, weights="coslat")
    with no_compute():
        eof = x.chunk(y=2).heat.eof("time", 2, weights="coslat")
    with pytest.raises(ValueError, match="from -90 to 90"):
        getattr(eof, output).data.compute()


@pytest.mark.parametrize(
    ("name", "attrs"), [("rlat", {}), ("north", {"standard_name": "grid_latitude"})]
)
def test_a_rotated_pole_grid_is_weighted_by_its_own_latitude(name, attrs):
    own = np.linspace(-40, 40, 5)
    x = curvilinear((20, 80)).assign_coords({name: ("y", own, attrs)}).chunk(y=2)
    x.nav_lat.attrs["standard_name"] = "latitude"
    weights = np.cos(np.deg2rad(own.repeat(4))) ** 0.5
    found = x.heat.eof("time", 2, weights="coslat").explained_variance
    np.testing.assert_allclose(found, by_numpy(x.values.reshape(12, -1), 2, weights)[2])


def test_the_standard_name_decides_which_is_the_latitude():
    x = curvilinear((20, 80)).assign_coords(lat=("y", np.arange(5.0))).chunk(y=2)
    x.nav_lat.attrs["standard_name"] = "latitude"
    x = x.assign_coords(site=((), 40.0, {"standard_name": "latitude"}))
    x = x.assign_coords(rlat=(x.nav_lat.dims, np.zeros((5, 4))))
    weights = np.cos(np.deg2rad(np.linspace(20, 80, 20))) ** 0.5
    found = x.heat.eof("time", 2, weights="coslat").explained_variance
    np.testing.assert_allclose(found, by_numpy(x.values.reshape(12, -1), 2, weights)[2])
