import numpy as np
import pytest

import daskheat as dh
from tests.support.graphs import no_compute
from tests.support.strategies import random_data

xr = pytest.importorskip("xarray")
pytest.importorskip("daskheat.xarray")

IMAGE = xr.DataArray(
    random_data((10, 3, 7)),
    dims=("y", "band", "x"),
    coords={"y": np.arange(10) / 2, "band": list("rgb"), "x": np.arange(7), "site": "A"},
    name="image",
    attrs={"units": "K"},
).chunk(y=4, band=1, x=5)
SCENE = xr.Dataset(
    {"image": IMAGE, "twice": 2 * IMAGE.T, "gain": ("band", [1, 2, 3])}, attrs={"a": 1}
)


def ramp(batch):
    return batch.cumsum(axis=-1)


def test_fold_undoes_unfold_wherever_the_windows_lie():
    dims, step = ("x", "y"), {"y": 4, "x": 2}
    windows = IMAGE.heat.unfold(dims, {"y": 5, "x": 4}, step, window_dim={"x": "dx"}, cover=True)
    with no_compute():
        back = windows.transpose("y_window", "y", "dx", ...).heat.fold(
            dims,
            step,
            window_dim={"x": "dx"},
            length={"y": 10, "x": 7},
            op="mean",
            cover=True,
            weights={"y": "hann"},
            chunks={"y": 4, "x": 5},
        )
    assert (back.chunks, back.name, back.attrs) == (IMAGE.chunks, "image", IMAGE.attrs)
    xr.testing.assert_allclose(back, IMAGE.drop_vars(["y", "x"]), rtol=1e-14)


def test_weights_go_by_name():
    windows = IMAGE.heat.unfold(("y", "x"), (4, 3), 2)
    weights = xr.DataArray(random_data((3, 4)), dims=("x_window", "y_window"))
    expected = (windows * weights).heat.fold(("y", "x"), 2)
    xr.testing.assert_allclose(windows.heat.fold(("y", "x"), 2, weights=weights), expected)


def test_blend_keeps_order_chunks_and_labels():
    with no_compute():
        found = IMAGE.heat.blend_windows(
            ramp, ("x", "y"), {"y": 4, "x": 8}, 2, core_dims="band", boundary={"x": 5}
        )
    bare = dh.blend_windows(ramp, IMAGE.data, (2, 0), (8, 4), 2, core_axes=1, boundary=5)
    assert found.chunks == IMAGE.chunks
    xr.testing.assert_identical(found, IMAGE.copy(data=bare))


@pytest.mark.parametrize(
    ("func", "options", "expected"),
    [
        (lambda b: b[:, :2], {"core_dims": "band"}, IMAGE[:, :2].drop_vars("band")),
        (lambda b: b.sum(1), {"core_dims": "band", "out_dims": ()}, IMAGE.sum("band")),
        (
            lambda b: b,
            {"core_dims": "band", "out_dims": {"k": 3}},
            IMAGE.drop_vars("band").rename(band="k"),
        ),
        (lambda b: b[:, None], {"out_dims": "k"}, IMAGE.expand_dims("k")),
    ],
)
def test_core_dimensions_may_change(func, options, expected):
    xr.testing.assert_allclose(
        IMAGE.heat.blend_windows(func, ("y", "x"), 4, 2, **options), expected
    )


def test_a_dataset_blends_each_variable():
    found = SCENE.heat.blend_windows(ramp, ("y", "x"), 4, 2, core_dims="band")
    one = IMAGE.heat.blend_windows(ramp, ("y", "x"), 4, 2)
    xr.testing.assert_allclose(found, SCENE.assign(image=one, twice=2 * one.T))
    assert found.attrs == SCENE.attrs
    fewer = SCENE.heat.blend_windows(lambda b: b[:, :2], "y", 4, 2, core_dims="band")
    xr.testing.assert_allclose(fewer, SCENE.isel(band=[0, 1]).drop_vars(["band", "gain"]))


def double(batch):
    return batch.repeat(2, axis=-1)


def test_a_rescaled_dimension_gets_the_centres_of_its_cells():
    image = IMAGE.assign_coords(lat=IMAGE.y + IMAGE.x, row=("y", np.arange(10)))
    image["x"] = image.x.assign_attrs(units="m", bounds="x_bounds")
    options = {"core_dims": "band", "out_dims": {"band": 3}, "out_margin": {"y": 1}}
    with no_compute():
        found = image.heat.blend_windows(double, ("y", "x"), 4, 2, out_scale={"x": 2}, **options)
    expected = image.drop_vars("lat").isel(x=np.arange(14) // 2)
    xr.testing.assert_allclose(found, expected.assign_coords(x=np.arange(14) / 2 - 0.25))
    assert found.x.attrs == {"units": "m"}


def seconds(values, unit):
    return np.datetime64("2001-01-01", unit) + (1000 * np.array(values)).astype("m8[ms]")


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (np.array([9, 7, 5, 3, 1], "uint8"), [8, 4, 0]),
        ([0, 1, 3, 7, 8], [0.5, 5, 8.5]),
        (seconds(range(5), "s").astype("M8[s]"), seconds([0.5, 2.5, 4.5], "s")),
        (seconds(range(5), "ns"), seconds([0.5, 2.5, 4.5], "ns")),
        ([340, 350, 0, 10, 20], None),
        (list("abcde"), None),
        ([3], None),
    ],
)
def test_a_coarser_index_is_true_or_dropped(labels, expected):
    line = xr.DataArray(np.ones(len(labels)), coords={"t": labels})
    found = line.heat.blend_windows(lambda b: b[:, ::2], "t", 4, 2, out_scale=0.5)
    if expected is None:
        assert not found.coords
    else:
        np.testing.assert_array_equal(found.t, expected)


def test_a_rescaled_calendar_keeps_its_dates():
    pytest.importorskip("cftime")
    days = xr.date_range("2001-02-27", periods=9, calendar="360_day", use_cftime=True)
    line = xr.DataArray(np.ones(9), coords={"t": days})
    found = line.heat.blend_windows(lambda b: b[:, ::3], "t", 6, 3, out_scale=1 / 3)
    assert found.indexes["t"].equals(days[1::3])


def test_a_dataset_keeps_nothing_stale_along_a_rescaled_dimension():
    scene = SCENE.assign(note=("x", list("abcdefg"))).assign_coords(column=("x", np.arange(7)))
    found = scene.heat.blend_windows(double, "x", 4, 2, out_scale=2, out_margin=1)
    expected = SCENE.isel(x=np.arange(14) // 2).assign_coords(x=np.arange(14) / 2 - 0.25)
    xr.testing.assert_allclose(found, expected)


def test_a_dataset_folds_each_variable_along_what_it_has():
    scene = SCENE.assign(row=("y", np.arange(10.0)))
    windows = scene.heat.unfold(("y", "x"), (4, 3), (3, 2))
    options = {"length": (10, 7), "weights": {"x": [1, 2, 1]}, "chunks": {"y": 5, "x": -1}}
    back = windows.heat.fold(("y", "x"), (3, 2), op="mean", **options)
    xr.testing.assert_allclose(back, scene.drop_vars(["y", "x"]))
    assert back.row.chunks == ((5, 5),)


@pytest.mark.parametrize("data", [IMAGE, SCENE], ids=["array", "dataset"])
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.heat.fold("y"), "window_dim must name one of"),
        (lambda x: x.heat.fold("y", window_dim="y"), "none of dim"),
        (lambda x: x.heat.fold("y", window_dim="x", chunks={"z": 1}), "chunks must"),
        (lambda x: x.heat.fold("y", window_dim="x", weights={"z": "hann"}), "weights must"),
        (lambda x: x.heat.blend_windows(ramp, (), 4, 2), "at least one"),
        (lambda x: x.heat.blend_windows(ramp, ("y", "x"), 4, {"y": 2}), "step must"),
        (lambda x: x.heat.blend_windows(ramp, "y", 4, 2, core_dims="y"), "core_dims"),
        (lambda x: x.heat.blend_windows(ramp, "y", 4, 2, out_dims="x"), "already the name"),
        (lambda x: x.heat.blend_windows(ramp, "y", 4, 2, out_dims="k"), "as many names"),
        (lambda x: x.heat.blend_windows(ramp, "y", 4, 2, weights=IMAGE), "weights has dim"),
        (lambda x: x.heat.blend_windows(ramp, "y", 4, 2, out_scale={"x": 2}), "out_scale must"),
    ],
)
def test_bad_arguments(data, call, message):
    with no_compute(), pytest.raises(ValueError, match=message):
        call(data)
