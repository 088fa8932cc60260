import numpy as np
import pytest

import daskheat as dh
from tests.support.graphs import no_compute
from tests.support.strategies import random_data

xr = pytest.importorskip("xarray")
pytest.importorskip("daskheat.xarray")

COORDS = {"x": np.arange(6) / 2, "y": list("abcd"), "area": (("x", "y"), random_data((6, 4)))}
U = xr.DataArray(random_data((6, 4, 3)), COORDS, ("x", "y", "z"), "u", {"units": "m"}).chunk(2)
INFLOW = xr.DataArray(random_data((3, 4), seed=1), {"y": list("abcd")}, ("z", "y"))
DATA = xr.Dataset({"u": U, "v": 2 * U.transpose("z", "x", "y"), "k": U.area.variable})


def drift(u, gain=1):
    return gain * np.roll(u, 1, 0)


def test_snapshots_are_labelled_with_the_steps_taken():
    with no_compute():
        run = U.heat.stencil(drift, {"x": 1}, "periodic", steps=5, every=2, check=True, gain=2)
    states = [(2**n * U.roll(x=n)).assign_coords(step=n) for n in (2, 4)]
    xr.testing.assert_equal(run, xr.concat(states, "step", coords="minimal", compat="override"))
    assert (run.name, run.attrs, run.chunks) == ("u", U.attrs, ((1, 1), *U.chunks))


@pytest.mark.parametrize("data", [U, DATA], ids=["array", "dataset"])
def test_a_run_goes_on_from_its_last_snapshot(data):
    def run(start, **options):
        return start.heat.stencil(drift, 1, "odd", every=2, step_dim="n", **options)

    later = run(run(data, steps=4).isel(n=-1), steps=4, first_step=4)
    xr.testing.assert_identical(later, run(data, steps=8).sel(n=[6, 8]))


@pytest.mark.parametrize("inflow", [INFLOW, INFLOW.T.chunk(1), INFLOW.isel(z=0)])
def test_a_profile_is_matched_by_name(inflow):
    for boundary in ({"x": (dh.Profile(inflow), 0)}, dh.Profile(inflow)):
        with no_compute():
            found = U.heat.stencil(drift, {"x": 1}, boundary, steps=2)
        xr.testing.assert_equal(found.variable, U.shift(x=2).fillna(inflow).variable)


def test_coupled_variables_keep_their_own_order_of_dimensions():
    def func(u, v, k, gain):
        return drift(v, gain), drift(u) + k

    sides = [{"x": "odd"}, {"x": dh.Profile(INFLOW)}]
    run = DATA.heat.stencil(func, {"x": 1}, sides, fields=["k"], every=1, check=True, gain=3)
    assert (run.u.dims, run.v.dims) == (("step", *U.dims), ("step", *DATA.v.dims))
    xr.testing.assert_identical(run.k, DATA.k)
    u, v = 3 * DATA.v.shift(x=1).fillna(INFLOW), U.shift(x=1).fillna(-U[0].variable) + DATA.k
    np.testing.assert_array_equal(run.u.sel(step=1), u.transpose(*U.dims))
    np.testing.assert_array_equal(run.v.sel(step=1), v.transpose(*DATA.v.dims))


def test_snapshots_go_to_zarr(tmp_path):
    pytest.importorskip("zarr")
    data = DATA.drop_vars("y")
    data.to_zarr(tmp_path / "start.zarr", consolidated=False)
    start = xr.open_zarr(tmp_path / "start.zarr", consolidated=False)
    run = start.heat.stencil(drift, {"x": 1}, "periodic", variables=["u"], steps=4, every=2)
    run.to_zarr(tmp_path / "run.zarr", consolidated=False)
    stored = xr.open_zarr(tmp_path / "run.zarr", consolidated=False)
    np.testing.assert_array_equal(stored.u.sel(step=4), np.roll(U.values, 4, 0))


@pytest.mark.parametrize("data", [U, DATA[["u"]]], ids=["array", "dataset"])
@pytest.mark.parametrize(
    ("boundary", "options", "words"),
    [
        ({"x": dh.Profile(U)}, {}, "other dimensions"),
        ({"x": dh.Profile(INFLOW[:, ::-1])}, {}, "Profile in boundary must have this array's"),
        ({"x": dh.Profile(INFLOW.rename(z="w"))}, {}, "must all be among"),
        (0, {"every": 1, "step_dim": "area"}, "step_dim 'area'"),
        (0, {"every": 0}, "every"),
        ([0, 0], {}, "one entry for each"),
        (0, {"check": True, "depth": {"x": (0, 1)}}, "further than depth"),
    ],
)
def test_bad_arguments(data, boundary, options, words):
    with no_compute(), pytest.raises(ValueError, match=words):
        data.heat.stencil(drift, boundary=boundary, **{"depth": {"x": 1}, **options})


def test_the_new_dimension_takes_no_variables_name():
    with pytest.raises(ValueError, match="step_dim 'k'"):
        DATA.heat.stencil(drift, {"x": 1}, 0, every=1, step_dim="k")


@pytest.mark.parametrize("data", [U, DATA], ids=["array", "dataset"])
def test_a_depth_along_the_wrong_dimension_is_refused_by_default(data):
    with no_compute(), pytest.raises(ValueError, match="along axis 0, where depth is 0"):
        data.heat.stencil(drift, {"y": 1}, "periodic")


@pytest.mark.parametrize(
    "call",
    [
        lambda x, side: x.heat.stencil(abs, {"x": 1}, {"x": side}),
        lambda x, side: x.heat.blend_windows(abs, "x", 8, 4, boundary={"x": side}),
    ],
)
def test_a_profile_is_checked_whether_lazy_or_not(call):
    x, values = U.astype("int8"), xr.full_like(INFLOW, 300, int)
    with no_compute(), pytest.raises(ValueError, match="300 does not fit"):
        call(x, dh.Profile(values))
    with pytest.raises(ValueError, match="300 does not fit"):
        call(x, dh.Profile(values.chunk(2))).compute()
    with no_compute(), pytest.raises(ValueError, match="labels"):
        call(U, dh.Profile(INFLOW[:, ::-1].chunk(2)))
