"""PCA and EOFs get every variance right, however large the first one is."""

from unittest import mock

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import daskheat.xarray  # noqa: F401
from daskheat.backends import cuda
from daskheat.decomposition import PCA, _leading
from daskheat.linalg._krylov import api
from tests.support.devices import STANDIN
from tests.support.matrices import with_singular_values
from tests.support.strategies import random_data, seeds


def samples(shape, first, is_spread=False, seed=0):
    x = np.random.default_rng(seed).normal(size=shape)
    x[:, :3] *= [first, 2.5, 2]
    return (x @ np.linalg.qr(random_data(shape[1:] * 2)).Q if is_spread else x).astype("f")


def variances(x):
    return np.linalg.svdvals(x - x.mean(axis=0, dtype=float))[:3] ** 2 / (len(x) - 1)


def eofs(x, **options):
    return xr.DataArray(da.from_array(x, 150), dims=("t", "x")).heat.eof("t", 3, **options)


def assert_both_are_right(x):
    pca, found = PCA(3).fit(da.from_array(x, 150)), eofs(x).compute()
    for variance in (
        pca.explained_variance_,
        found.explained_variance,
        found.scores.var("t", ddof=1),
    ):
        assert variance.dtype == x.dtype
        np.testing.assert_allclose(variance, variances(x), rtol=1e-4)


def test_a_feature_in_far_larger_units():
    assert_both_are_right(samples((700, 1000), 3e6))


@settings(max_examples=12)
@given(
    st.sampled_from([(340, 360), (280, 140), (60, 300), (900, 12)]),
    st.sampled_from([1e2, 1e4, 1e7, 1e10]),
    st.booleans(),
    seeds,
)
def test_any_shape_and_dominance(shape, first, is_spread, seed):
    assert_both_are_right(samples(shape, first, is_spread, seed))


def test_small_modes_are_whitened_and_reconstructed():
    x = samples((200, 3), 1e10)
    np.testing.assert_allclose(PCA(whiten=True).fit_transform(x).std(axis=0, ddof=1), 1, 1e-3)
    found = eofs(x).compute()
    np.testing.assert_allclose(found.inverse_transform(found.scores)[:, 1:], x[:, 1:], atol=1e-4)


@pytest.mark.parametrize("shape", [(340, 400), (400, 140)])
@pytest.mark.parametrize("fits", [True, False], ids=["direct", "divide"])
def test_an_analysis_that_chose_to_iterate_goes_on_without(shape, fits, monkeypatch):
    x, svd = with_singular_values(shape, np.linspace(1, 0.5, min(shape))), _leading.svd

    def svd_on_small_workers(a, **options):
        if not fits and options.get("method") == "direct":
            raise MemoryError
        return svd(a, **options)

    monkeypatch.setattr(api, "_MOST_PASSES", 3)
    with mock.patch.object(_leading, "svd", svd_on_small_workers):
        np.testing.assert_allclose(eofs(x).explained_variance, variances(x), rtol=1e-12)
        np.testing.assert_allclose(PCA(3).fit(x).explained_variance_, variances(x), rtol=1e-12)
    with pytest.raises(np.linalg.LinAlgError, match="method='direct'"):
        eofs(x, method="randomized").compute()
    with pytest.raises(np.linalg.LinAlgError, match="method='direct'"):
        PCA(3, svd_solver="randomized").fit(x)


def test_on_a_gpu_it_goes_on_by_division_above_the_limit_of_cusolver(monkeypatch):
    x = with_singular_values((400, 340), np.linspace(1, 0.5, 340))
    monkeypatch.setattr(api, "_MOST_PASSES", 3)
    monkeypatch.setitem(cuda.LARGEST_SIDE, "gesvd", 339)
    with mock.patch.object(_leading, "svd", wraps=_leading.svd) as svd:
        s = STANDIN.compute(_leading.leading_modes(STANDIN.array(x, 200), 3, "auto")[1])
    assert [call.kwargs["method"] for call in svd.call_args_list] == ["divide"]
    np.testing.assert_allclose(s, np.linspace(1, 0.5, 340)[:3], rtol=1e-12)
