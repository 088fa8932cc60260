import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import daskheat.xarray  # noqa: F401
from tests.support.graphs import no_compute
from tests.support.strategies import chunkings, random_data


def field(chunks=((4, 0, 5), (1, 3))):
    array = xr.DataArray(random_data((9, 4)), dims=("t", "x"), name="v", attrs={"units": "K"})
    return array.assign_coords(
        t=xr.date_range("2000-01-01", periods=9),
        x=("x", [1, 2, 4, 8], {"axis": "X"}),
        height=2.0,
        tag=("t", list("abcdefghi")),
        depth=(("x", "t"), random_data((4, 9), seed=1)),
    ).chunk(dict(zip(("t", "x"), chunks, strict=True)))


@given(chunkings((9, 4)), st.integers(1, 9), st.integers(1, 10), st.booleans())
def test_windows_are_the_whole_frames_of_rolling(chunks, size, step, center):
    x, label = field(chunks), "center" if center else "end"
    with no_compute():
        frames = x.heat.unfold("t", size, step, label=label)
        means = x.heat.reduce_windows("mean", "t", size, step, label=label)
        mapped = x.heat.map_windows(lambda b: b.mean(1), "t", size, step, label=label)
    rolled = x.compute().rolling(t=size, center=center).construct("t_window")
    expected = rolled.dropna("t").isel(t=slice(None, None, step))
    assert frames.depth.chunks
    assert frames.chunksizes["t"] == frames.chunks[0]
    xr.testing.assert_identical(frames.compute(), expected)
    for result in (means, mapped):
        xr.testing.assert_allclose(result.compute(), expected.mean("t_window"))
        assert (result.name, result.attrs) == ("v", x.attrs)


def test_dicts_by_name_and_cover():
    x = field()
    result = x.heat.unfold(
        ["x", "t"],
        {"t": 4, "x": 2},
        {"t": 3},
        window_dim={"x": "w"},
        label={"x": "end"},
        cover=True,
    )
    assert result.dims == ("t", "x", "w", "t_window")
    xr.testing.assert_identical(result.depth, x.depth.isel(t=[0, 3, 5], x=[1, 2, 3]))
    np.testing.assert_array_equal(result[-1, 0], x.values[5:, :2].T)


def test_cftime_labels():
    pytest.importorskip("cftime")
    x = field().assign_coords(t=xr.date_range("2000-02-25", periods=9, calendar="360_day"))
    assert x.heat.unfold("t", 3, label="end").indexes["t"].equals(x.indexes["t"][2:])


def test_multiindex_and_unnamed_numpy_input():
    x = field().compute().rename(None).stack(cell=("t", "x"))
    result = x.heat.reduce_windows("max", "cell", 3, 2)
    assert result.chunks
    assert result.name is None
    assert result.indexes["cell"].equals(x.indexes["cell"][:-2:2])


def test_a_file_is_not_read_at_the_call(tmp_path):
    field().compute().drop_vars("tag").to_netcdf(tmp_path / "v.nc", engine="scipy")
    with xr.open_dataarray(tmp_path / "v.nc", engine="scipy") as x:
        result = x.heat.unfold("t", 9)
        assert not x.variable._in_memory
        np.testing.assert_array_equal(result[0].T, field())


def test_core_dimensions_keep_coordinates_only_if_they_return_whole():
    x = field()
    same = x.heat.map_windows(lambda b: b[..., 0], "t", 2, core_dims="x", out_dims="x")
    xr.testing.assert_identical(same, x[:-1])
    fewer = x.heat.map_windows(lambda b: b[:, 0], "t", 2, core_dims="x", out_dims={"x": 2})
    assert set(fewer.coords) == {"t", "tag", "height"}


def test_resplit_keeps_everything():
    with no_compute():
        result = field().heat.resplit("x", 2)
    assert dict(result.chunksizes) == {"t": (9,), "x": (2, 2)}
    xr.testing.assert_identical(result, field())


def test_stencil_fields_go_by_name():
    x = field()
    with no_compute():
        result = x.heat.stencil(
            lambda u, a, b, c: np.roll(u, 1, 0) * a + b + c,
            {"t": 1},
            {"t": "periodic"},
            fields=(x.depth, x.x, x.height),
            field_boundary=[{"t": 0}] * 3,
        )
    np.testing.assert_allclose(result, np.roll(x.values, 1, 0) * x.depth.values.T + x.x.values + 2)
    xr.testing.assert_identical(result, x.copy(data=result.data))


def test_chunks_stay_on_the_device(device):
    values = random_data((9, 4))
    for data in (device.array(values, 3), device.xp.array(values)):
        heat = xr.DataArray(data, dims=("t", "x")).heat
        for result in (
            heat.resplit("x", 2),
            heat.unfold("t", 1)[..., 0],
            heat.reduce_windows("max", "t", 1),
            heat.map_windows(lambda b: b[:, 0], "t", 1),
            heat.stencil(lambda u: u, {"t": 1}, "nearest"),
        ):
            np.testing.assert_array_equal(device.compute(result.data), values)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.heat.resplit(0), "dim must name one of"),
        (lambda x: x.heat.unfold(["t", "t"], 2), "only once"),
        (lambda x: x.heat.unfold("t", 10), "dimension 't'"),
        (lambda x: x.heat.unfold("t", {"x": 2}), "size must have the keys"),
        (lambda x: x.heat.unfold("t", 2, label="left"), "label must be"),
        (lambda x: x.heat.unfold("t", 2, window_dim="height"), "window_dim 'height'"),
        (lambda x: x.heat.unfold(["t", "x"], 2, window_dim="w"), "window_dim 'w'"),
        (lambda x: x.heat.map_windows(np.sort, "t", 2), "out_dims needs 1"),
        (lambda x: x.heat.map_windows(np.sort, "t", 2, out_dims="x"), "out_dims 'x'"),
        (lambda x: x.heat.map_windows(np.sort, "t", 2, core_dims="t"), "core_dims must"),
        (lambda x: x.heat.stencil(abs, {"y": 1}, 0), "key of depth"),
        (lambda x: x.heat.stencil(abs, 1, 0, fields=(x[::-1],)), r"fields\[0\] must have"),
        (lambda x: x.heat.stencil(abs, 1, 0, fields=(x.rename(x="y"),)), "must all be among"),
    ],
)
def test_bad_arguments(call, message):
    with no_compute(), pytest.raises(ValueError, match=message):
        call(field())


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.heat.reduce_windows("mean", "time", 13, 5),
        lambda x: x.heat.unfold("time", 13, 7, cover=True),
        lambda x: x.heat.map_windows(np.sort, ("time", "x"), (13, 2), (5, 2), out_dims=("i", "j")),
        lambda x: x.heat.resplit("time", 3),
    ],
)
def test_from_zarr_and_back_with_a_lazy_coordinate(call, tmp_path):
    x = xr.DataArray(random_data((120, 5)), dims=("time", "x"), name="v")
    x = x.assign_coords(time=np.arange(120), depth=(("time", "x"), random_data((120, 5), seed=1)))
    x.chunk(time=24, x=3).to_zarr(tmp_path / "in")
    call(xr.open_zarr(tmp_path / "in").v).to_zarr(tmp_path / "out")
    xr.testing.assert_allclose(xr.open_zarr(tmp_path / "out").v.compute(), call(x).compute())


@pytest.mark.parametrize(("op", "keeps"), [("mean", True), ("var", False), ("count", False)])
def test_a_statistic_in_other_units_drops_them(op, keeps):
    x = xr.DataArray(np.arange(5.0), dims="t", attrs={"units": "K", "source": "buoy"})
    assert set(x.heat.reduce_windows(op, "t", 2).attrs) == {"source", *["units"] * keeps}
