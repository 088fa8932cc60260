"""`regress` against statsmodels, NIST's certified values, and the textbook's ridge."""

import dask
import dask.array as da
import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st

from daskheat import linalg
from daskheat.linalg._regress import kernels
from tests.support.graphs import largest_result, no_compute
from tests.support.matrices import chunk_size
from tests.support.spies import calls_to, labels_of
from tests.support.strategies import FLOAT_DTYPES, chunkings, random_data, seeds


def by_formula(a, b, weights, ridge):
    kept = ~np.isnan(b) & (weights > 0)
    a, b = a[kept] * weights[kept, None] ** 0.5, b[kept] * weights[kept] ** 0.5
    n = a.shape[1]
    if len(a) < (1 if ridge else n):
        return np.full(n, np.nan), np.full(n, np.nan), np.nan, np.nan
    solver = np.linalg.pinv(np.vstack([a, ridge**0.5 * np.eye(n)]))[:, : len(a)]
    rss, dof = np.linalg.norm(b - a @ solver @ b) ** 2, len(a) - np.trace(a @ solver).real
    noise = (rss / dof) ** 0.5 if dof > 1e-9 else np.nan
    return solver @ b, noise * np.linalg.norm(solver, axis=1), rss, dof


@settings(max_examples=40)
@given(st.data(), st.integers(0, 30), st.integers(1, 4), st.sampled_from(FLOAT_DTYPES), seeds)
def test_any_chunks_gaps_weights_and_ridge(device, data, m, n, dtype, seed):
    a, b = random_data((m, n), dtype, seed), random_data((m, 7), dtype, seed + 1)
    rng, (skipna, weighted, small) = (
        np.random.default_rng(seed),
        data.draw(st.tuples(*[st.booleans()] * 3)),
    )
    ridge, weights = (
        data.draw(st.sampled_from([0, 0.5])),
        rng.integers(0, 4, m) if weighted else np.ones(m),
    )
    b[rng.random(b.shape) < skipna * np.linspace(0, 1, 7)] = np.nan
    x, y = (device.array(z, data.draw(chunkings(z.shape, 3))) for z in (a, b))
    with no_compute(), chunk_size(512 if small else 2**27):
        given = weights if weighted else None
        lazy = linalg.regress(x, y, weights=given, ridge=ridge, skipna=skipna)
    assert {z.chunks[-1] for z in lazy} == {y.chunks[1]}
    each = [by_formula(a.astype(complex), column, weights, ridge) for column in b.T]
    tolerance = 1e-6 if np.finfo(dtype).bits == 32 else 1e-10
    for ours, theirs in zip(device.compute_all(*lazy), zip(*each, strict=True), strict=True):
        np.testing.assert_allclose(ours, np.transpose(theirs), tolerance, tolerance)


def test_against_statsmodels():
    a, b, weights = (
        sm.add_constant(random_data((300, 3))),
        random_data(300, seed=1),
        np.arange(1, 301),
    )
    a[5, 1] = b[::7] = np.nan
    fit = sm.WLS(b, a, weights, missing="drop").fit()
    found = dask.compute(*linalg.regress(da.from_array(a, 50), b, weights=weights, skipna=True))
    for ours, theirs in zip(found, (fit.params, fit.bse, fit.ssr, fit.df_resid), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12)


@pytest.mark.parametrize("skipna", [False, True])
@pytest.mark.parametrize("rows", [1, 5, 99])
def test_nists_certified_values(rows, skipna):
    """From the Statistical Reference Datasets: Longley, NoInt1 and Wampler1."""

    def fit(a, b):
        if skipna:
            a, b = np.insert(a, 3, a[0], axis=0), np.insert(b, 3, np.nan)
        with chunk_size(512):
            x, y = da.from_array(a, (rows, -1)), da.from_array(b, rows)
            return dask.compute(*linalg.regress(x, y, skipna=skipna))

    longley = sm.datasets.longley.load()
    coef, stderr, *_ = fit(sm.add_constant(longley.exog.to_numpy()), longley.endog.to_numpy())
    certified = [
        (-3482258.63459582, 890420.383607373),
        (15.0618722713733, 84.9149257747669),
        (-0.358191792925910e-01, 0.334910077722432e-01),
        (-2.02022980381683, 0.488399681651699),
        (-1.03322686717359, 0.214274163161675),
        (-0.511041056535807e-01, 0.226073200069370),
        (1829.15146461355, 455.478499142212),
    ]
    np.testing.assert_allclose(np.transpose([coef, stderr]), certified, rtol=1e-9)
    coef, stderr, *_ = fit(np.arange(60.0, 71)[:, None], np.arange(130.0, 141))
    np.testing.assert_allclose([*coef, *stderr], [2.07438016528926, 0.0165289256198347], rtol=1e-13)
    powers = np.vander(np.arange(21.0), 6)
    np.testing.assert_allclose(fit(powers, powers.sum(axis=1))[0], 1, rtol=1e-8)


@pytest.mark.parametrize("skipna", [False, True])
def test_a_column_that_cannot_be_fitted_spoils_no_other(device, skipna):
    a, b = np.vander(np.repeat([0.1, 0.7, 1.3], 4), 2), random_data((12, 4))
    b[2, 0], b[4:, 1], b[:, 2] = np.inf, np.nan, np.nan
    found = device.compute_all(
        *linalg.regress(device.array(a, 5), device.array(b, 5), skipna=skipna)
    )
    assert all(np.isnan(x[..., :3]).all() for x in found)
    np.testing.assert_allclose(found[0][:, 3], np.linalg.lstsq(a, b[:, 3])[0], rtol=1e-12)


def test_terms_of_any_scale_are_fitted_and_dependent_ones_are_not():
    a, b, scales = random_data((40, 3)), random_data((40, 2), seed=1), np.array([1e-200, 1, 1e200])
    b[3, 0] = np.nan
    plain, scaled = (dask.compute(*linalg.regress(x, b, skipna=True)) for x in (a, a * scales))
    np.testing.assert_allclose(np.array(scaled[:2]) * scales[:, None], plain[:2], rtol=1e-12)
    a[:, 2] = a[:, 0] / 3 + a[:, 1]
    assert np.isnan(linalg.regress(a, b, skipna=True).coef.compute()).all()


def test_rows_of_unknown_count():
    x = da.from_array(random_data((60, 4)), (7, 2))
    kept = x[x[:, 0] > 0.5]
    found = linalg.regress(kept[:, :3], kept[:, 3], weights=kept[:, 0]).coef.compute()
    kept = kept.compute()
    np.testing.assert_allclose(found, sm.WLS(kept[:, 3], kept[:, :3], kept[:, 0]).fit().params)


def test_no_targets():
    found = dask.compute(*linalg.regress(np.ones((4, 2)), np.ones((4, 0))))
    assert [x.shape for x in found] == [(2, 0), (2, 0), (0,), (0,)]


def test_time_chunks_stream_and_few_gaps_take_the_fast_way(monkeypatch):
    b = random_data((400, 300))
    b[np.random.default_rng(0).random(b.shape) < 0.02] = np.nan
    y, slow = da.from_array(b, (100, -1)), calls_to(monkeypatch, kernels, "_gram_schmidt")
    with chunk_size(y.blocks[0].nbytes):
        coef = linalg.regress(np.vander(np.arange(400.0), 2), y, skipna=True).coef
    assert not [label for label in labels_of(coef) if "rechunk" in label]
    assert largest_result(coef) <= y.blocks[0].nbytes
    assert len(slow) == 1  # The merge of the four tiles.


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"b": np.ones(5)}, ValueError, "4 rows"),
        ({"b": np.ones((4, 1, 1))}, ValueError, "one or two"),
        ({"weights": [1, 1, -1, 1]}, ValueError, "not negative"),
        ({"weights": np.ones((4, 1))}, ValueError, "each row"),
        ({"ridge": -1}, ValueError, "ridge"),
        ({"ridge": "1"}, TypeError, "ridge"),
        ({"skipna": "no"}, TypeError, "skipna"),
    ],
)
def test_bad_arguments(options, error, words):
    with pytest.raises(error, match=words):
        linalg.regress(**{"a": np.ones((4, 1)), "b": np.ones(4), **options})


def test_lazy_weights_are_checked_when_computed():
    fit = linalg.regress(np.ones((4, 1)), np.ones(4), weights=da.full(4, np.nan))
    with pytest.raises(ValueError, match="finite"):
        fit.coef.compute()


def test_pandas_input():
    data = sm.datasets.longley.load()
    found = linalg.regress(data.exog, data.endog).coef.compute()
    np.testing.assert_allclose(found, sm.OLS(data.endog, data.exog).fit().params, rtol=1e-8)


@settings(max_examples=25)
@given(st.integers(8, 3000), st.sampled_from("fd"), st.booleans(), st.booleans(), seeds)
def test_terms_collinear_but_for_their_own_rounding_get_nan(m, dtype, skipna, weighted, seed):
    rng = np.random.default_rng(seed)
    c = rng.normal(rng.choice([0, 15, 290]), 10, m).astype("f")
    slope, offset = [(1.8, 32), (1, 273.15), (0.3048, 0)][rng.integers(3)]
    a = np.stack([c**0, c, slope * c + offset], axis=1)[:, rng.permutation(3)]
    b = rng.normal(size=(m, 2)).astype(dtype)
    b[0, 0] = np.nan if skipna else 0
    options = {"skipna": skipna, "weights": rng.uniform(0.1, 9, m) if weighted else None}
    found = dask.compute(*linalg.regress(da.from_array(a, (m // 3, 2)), b, **options))
    assert all(np.isnan(x).all() for x in found)
    assert np.isfinite(linalg.regress(a, b, ridge=1e-9, **options).coef.compute()).all()


@pytest.mark.parametrize("m", [31, 200_000])
def test_single_precision_terms_that_can_be_told_apart_are_fitted(m):
    years, (c, noise, b) = np.linspace(1990, 2020, m), random_data((3, m))
    for terms in [(years, years**2), (c, 1.8 * c + 32 + 1e-4 * noise)]:
        a = np.stack([c**0, *terms], axis=1).astype("f")
        scales = np.linalg.norm(a.astype(float), axis=0)
        expected = np.linalg.lstsq(a / scales, b, 1e-15)[0] / scales
        np.testing.assert_allclose(linalg.regress(a, b).coef.compute(), expected, rtol=1e-5)


def test_whole_numbers_in_single_precision_are_exact():
    years = np.arange(2015, 2021).repeat(10)
    a, b = da.from_array(np.vander(years, 3).astype("f"), (25, 3)), (years - 2017.0) ** 2
    np.testing.assert_allclose(linalg.regress(a, b).coef.compute(), [1, -4034, 2017**2], rtol=1e-7)


@pytest.mark.parametrize("skipna", [False, True])
def test_scenes_of_one_chunk_each_are_cut(skipna):
    a, b = random_data((12, 8)), random_data((12, 1024), "f", 1)
    b[3, ::5] = np.nan if skipna else 0
    with chunk_size(b[0].nbytes):
        found = linalg.regress(a, da.from_array(b, (1, -1)).map_blocks(np.copy), skipna=skipna)
    assert largest_result(*found) <= 4 * b[0].nbytes
    np.testing.assert_allclose(found.coef[:, 1::5], np.linalg.lstsq(a, b[:, 1::5])[0], atol=1e-12)
