"""Rotated EOFs, their maps, and MCA, against plain NumPy, xeofs and the eofs package."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import daskheat.xarray  # noqa: F401
from tests.support.graphs import largest_result, no_compute
from tests.support.matrices import chunk_size
from tests.support.strategies import chunkings, random_data, seeds

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def field(shape=(6, 8), seed=0, samples=40):
    """Return three local modes under noise, with land, and one constant cell."""
    places = np.linspace(0, 1, np.prod(shape))
    bumps = np.exp(-(((places - np.c_[[0.2, 0.5, 0.8]]) / 0.2) ** 2))
    values = (
        random_data((samples, 3)) * [5, 3, 2] @ bumps
        + random_data((samples, len(places)), seed=seed + 1) / 9
    )
    values[:, 1], values[:, 2] = np.nan, 0
    coords = {
        "time": np.arange(samples),
        "lat": np.linspace(-50, 60, shape[0]),
        "lon": np.arange(shape[1]),
    }
    return xr.DataArray(
        288 + values.reshape(samples, *shape), coords, name="t", attrs={"units": "K"}
    )


def matrix(x):
    weighted = (x - x.mean("time")) * np.cos(np.deg2rad(x.lat)) ** 0.5
    return np.nan_to_num(weighted.values.reshape(len(x), -1))


def assert_same_rows(ours, theirs, tolerance):
    ours, theirs = (np.nan_to_num(np.reshape(x, (len(x), -1))) for x in (ours, theirs))
    signs = np.sign((ours * theirs).sum(axis=1, keepdims=True))
    np.testing.assert_allclose(ours * signs, theirs, 0, tolerance * abs(theirs).max())


def varimax(loadings):
    """Rotate pair after pair of modes by Kaiser's angle, which daskheat does not use."""
    lengths = np.linalg.norm(loadings, axis=0)
    rows = loadings[:, lengths > 1e-9] / lengths[lengths > 1e-9]
    rotation = np.eye(len(rows))
    for i, j in list(zip(*np.triu_indices(len(rows), 1), strict=True)) * 30:
        z = (rotation[i] @ rows + 1j * rotation[j] @ rows) ** 2
        turned = (rotation[i] + 1j * rotation[j]) * np.exp(
            -0.25j * np.angle((z**2).sum() - z.sum() ** 2 / len(z))
        )
        rotation[i], rotation[j] = turned.real, turned.imag
    rotated = rotation @ loadings
    return rotated[np.argsort(-np.linalg.norm(rotated, axis=1))]


@settings(max_examples=3)
@given(st.data(), st.integers(1, 3), st.sampled_from("fd"), seeds)
def test_a_rotation_and_its_maps(device, data, k, dtype, seed):
    x = field(seed=seed).astype(dtype)
    z, tolerance = (
        x.copy(data=device.array(x.values, data.draw(chunkings(x.shape, 2)))),
        1e-4 if dtype == "f" else 1e-8,
    )
    with no_compute():
        eof = z.heat.eof("time", k, weights="coslat")
        rotated = eof.rotate()
    members = (
        rotated.components,
        rotated.scores,
        rotated.explained_variance,
        rotated.explained_variance_ratio,
    )
    members += rotated.covariance_maps, rotated.correlation_maps
    members += (rotated.transform(z), *(y.inverse_transform(y.scores) for y in (eof, rotated)))
    components, scores, variance, ratio, cov, corr, again, *rebuilt = device.compute_all(
        *(y.data for y in members)
    )
    assert components.dtype == scores.dtype == variance.dtype == dtype
    _, s, vh = np.linalg.svd(a := matrix(x.astype(float)), full_matrices=False)
    expected = varimax(s[:k, None] * vh[:k] / 39**0.5)
    assert_same_rows(components * variance[:, None, None] ** 0.5, expected, tolerance)
    assert (np.nanmax(components, (1, 2)) == np.nanmax(abs(components), (1, 2))).all()
    np.testing.assert_allclose(ratio * (a**2).sum() / 39, variance, tolerance)
    np.testing.assert_allclose(
        scores.T @ scores / 39, np.diag(variance), 0, tolerance * variance[0]
    )
    np.testing.assert_allclose(again, scores, 0, tolerance * abs(scores).max())
    np.testing.assert_allclose(*rebuilt, 0, 10 * tolerance)
    series = xr.DataArray(scores / variance**0.5, dims=("time", "mode"))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(cov, xr.cov(series, x.astype(float), "time"), 0, 10 * tolerance)
        np.testing.assert_allclose(
            corr, xr.corr(series, x.astype(float), "time"), 0, 10 * tolerance
        )


@pytest.mark.parametrize("shapes", [((6, 8), (2, 3)), ((9, 8), (10, 9))])
@settings(max_examples=2)
@given(st.data(), st.sampled_from("fd"))
def test_mca(device, shapes, data, dtype):
    fields = [field(shape, seed).astype(dtype) for seed, shape in enumerate(shapes)]
    fields[0][3], fields[1][5] = np.nan, np.nan
    x, y = (z.copy(data=device.array(z.values, data.draw(chunkings(z.shape, 2)))) for z in fields)
    with no_compute():
        found = x.heat.mca(y, "time", 2, weights="coslat")
    members = (
        *found.components,
        *found.scores,
        found.singular_values,
        found.squared_covariance_fraction,
    )
    left, right, first, second, values, fractions = device.compute_all(*(z.data for z in members))
    a, b = (matrix(z.drop_isel(time=[3, 5]).astype(float)) for z in fields)
    (u, s, vh), tolerance = np.linalg.svd(a.T @ b / 37), 1e-4 if dtype == "f" else 1e-9
    assert_same_rows(
        np.c_[left.reshape(2, -1), right.reshape(2, -1)], np.c_[u.T[:2], vh[:2]], tolerance
    )
    np.testing.assert_allclose([values, fractions], [s[:2], s[:2] ** 2 / (s**2).sum()], tolerance)
    np.testing.assert_allclose(np.nansum(first * second, axis=0) / 37, values, tolerance)
    assert np.isnan(
        [*first[[3, 5]].flat, *second[[3, 5]].flat, *left[:, 0, 1], *right[:, 0, 1]]
    ).all()


def test_the_cross_covariance_is_not_formed():
    x = field((30, 40), samples=12).chunk(lat=10)
    with chunk_size(2**17):
        found = x.heat.mca(x, "time", 1)
    assert (
        largest_result(found.components[0].data, found.squared_covariance_fraction.data) < 1200**2
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_beside_other_packages():
    xeofs, eofs = pytest.importorskip("xeofs"), pytest.importorskip("eofs.standard")
    x, y = field().where(lambda z: z.std("time") > 0), field((4, 5), 1)
    ours = x.heat.eof("time", 3, weights="coslat").compute()
    solver = eofs.Eof(x.values, np.cos(np.deg2rad(x.lat.values))[:, None] ** 0.5)
    assert_same_rows(ours.covariance_maps.values, solver.eofsAsCovariance(3), 1e-9)
    assert_same_rows(ours.correlation_maps.values, solver.eofsAsCorrelation(3), 1e-9)
    model = xeofs.single.EOF(3, use_coslat=True, solver="full").fit(x, "time")
    ours, theirs = ours.rotate().compute(), xeofs.single.EOFRotator(3, rtol=1e-14).fit(model)
    assert_same_rows(ours.components.values, theirs.components().values, 1e-5)
    assert_same_rows(ours.scores.values.T, theirs.scores().values, 1e-5)
    np.testing.assert_allclose(
        ours.explained_variance_ratio, theirs.explained_variance_ratio(), 1e-5
    )
    ours = x.heat.mca(y, "time", 2).compute()
    theirs = xeofs.cross.MCA(2, use_pca=False, solver="full").fit(x, y, "time")
    for own, other in zip(ours.components, theirs.components(), strict=True):
        assert_same_rows(own.values, other.values, 1e-8)
    np.testing.assert_allclose(
        ours.squared_covariance_fraction, theirs.squared_covariance_fraction()
    )


@pytest.mark.slow
def test_results_are_written_and_drawn(tmp_path):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    data = xr.Dataset({"t": field(), "u": field(seed=1).mean("lon")}).chunk(time=9)
    results = (
        data.heat.eof("time", 2).rotate(),
        data.heat.mca(field((4, 5)), "time", 2, weights=("coslat", None)),
    )
    names = "t_correlation_maps", "right_components"
    for result, name in zip((x.persist() for x in results), names, strict=True):
        written = result.to_dataset()
        written.to_zarr(tmp_path / f"{name}.zarr", consolidated=False)
        written.to_netcdf(tmp_path / f"{name}.nc")
        xr.testing.assert_identical(xr.load_dataset(tmp_path / f"{name}.nc"), written.compute())
        assert written[name].notnull().any()
    figure = result.plot(1)
    assert f"{float(result.squared_covariance_fraction[0]):.1%}" in figure.axes[0].get_title()
    pyplot.close(figure)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x.heat.mca(x.assign_coords(time=x.time + 1), "time", 1), ValueError, "labels"),
        (lambda x: x.heat.mca(x.drop_vars("time")[1:], "time", 1), ValueError, "lengths"),
        (lambda x: x.heat.mca(x.values, "time", 1), TypeError, "DataArray"),
        (lambda x: x.heat.mca(x * 1j, "time", 1), TypeError, "real numbers"),
        (lambda x: x.heat.mca(x.where(x < 295), "time", 1).compute(), ValueError, "mca leaves out"),
        (lambda x: (x * 1j).heat.eof("time", 2).rotate(), TypeError, "real modes"),
        (lambda x: x.heat.eof("time", 2, center=False).covariance_maps, ValueError, "center=True"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(field())
