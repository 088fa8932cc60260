"""`Dataset.heat` does to each variable what `DataArray.heat` does, and steps several together."""

import numpy as np
import pytest
import xarray as xr

from daskheat.xarray import DataArrayHeat, DatasetHeat
from tests.support.graphs import no_compute
from tests.support.strategies import random_data

DATA = xr.Dataset(
    {
        "fixed": ("x", np.arange(6.0)),
        "u": (("t", "x"), random_data((8, 6)), {"units": "m"}),
        "v": (("x", "t"), random_data((6, 8), seed=1)),
        "t_bounds": (("t", "side"), np.ones((8, 2))),
    },
    {"t": ("t", np.arange(8), {"bounds": "t_bounds"}), "height": 2, "side": [0, 1]},
    {"title": "made up"},
).chunk(t=3)
CALLS = {
    "resplit": lambda x: x.heat.resplit("t", 2),
    "unfold": lambda x: x.heat.unfold("t", 3, 2, label="end"),
    "reduce_windows": lambda x: x.heat.reduce_windows("std", "t", 3, ddof=1),
    "map_windows": lambda x: x.heat.map_windows(np.sort, "t", 3, out_dims="order"),
    "stencil": lambda x: x.heat.stencil(lambda u: 2 * u, {"t": 1}, "periodic", steps=2),
    "rolling": lambda x: x.heat.rolling(t=3, min_periods=2).median(),
    "qr": lambda x: x.heat.qr("t").Q,
    "svd": lambda x: x.heat.svd("t", k=2).Vh,
    "convolve": lambda x: x.heat.convolve([1.0, 2, 4], "t"),
    "rolling_exp": lambda x: x.heat.rolling_exp(t=3).mean(),
    "anomalies": lambda x: x.heat.anomalies("t", [0, 1] * 4),
    "detrend": lambda x: x.heat.detrend("t"),
}
TESTED_APART = {
    *("eof", "mca", "polyfit", "regress", "trend"),
    *("fold", "blend_windows", "fft", "ifft", "rfft", "irfft"),
}


def test_every_method_with_a_meaning_is_there():
    public = [{name for name in dir(x) if name[0] != "_"} for x in (DataArrayHeat, DatasetHeat)]
    assert public[0] - {"lstsq"} == public[1] == {*CALLS, *TESTED_APART}


@pytest.mark.parametrize("name", CALLS)
def test_each_variable_gets_the_arrays_method(name):
    with no_compute():
        found = CALLS[name](DATA)
    assert found.attrs == DATA.attrs
    for variable in "uv":
        xr.testing.assert_identical(found[variable], CALLS[name](DATA[variable]))
    if name not in ("qr", "svd"):
        assert list(found)[:3] == ["fixed", "u", "v"]
        xr.testing.assert_identical(found.fixed, DATA.fixed)


def test_a_variable_has_windows_along_the_dimensions_that_it_has():
    found = DATA.heat.reduce_windows("sum", ["t", "x"], {"t": 2, "x": 3})
    assert (found.u.shape, list(found.fixed.values)) == ((7, 4), [3, 6, 9, 12])
    with pytest.raises(ValueError, match="'fixed'"):
        DATA.heat.map_windows(np.sort, ["t", "x"], 2)


def wave(v, u, speed):
    return v + speed * np.roll(u, 1, 0), u - v


@pytest.mark.parametrize(
    ("func", "options"),
    [
        (wave, {}),
        (lambda a, b, c: wave(a, b, c), {"variables": ["v", "u"]}),
        (lambda *x: wave(*x), {"variables": ["v", "u"]}),
    ],
)
def test_variables_step_together(func, options):
    found = DATA.heat.stencil(func, {"x": 1}, "periodic", steps=3, fields=["fixed"], **options)
    v, u = DATA.v.values, DATA.u.values.T
    for _ in range(3):
        v, u = wave(v, u, DATA.fixed.values[:, None])
    xr.testing.assert_identical(found, DATA.assign(u=DATA.u.copy(data=u.T), v=DATA.v.copy(data=v)))


def test_a_func_that_fits_no_choice_of_variables():
    with pytest.raises(ValueError, match="variables="):
        DATA.heat.stencil(lambda a, b, c: (a, b, c), {"t": 1}, 0)
