"""`PCA` against scikit-learn's full solver, and its own checks."""

import pickle
import tracemalloc

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse.linalg
import sklearn.decomposition
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from daskheat import linalg
from daskheat.decomposition import PCA, _scatter
from tests.support.graphs import no_compute
from tests.support.matrices import chunk_size, roundoff, with_singular_values
from tests.support.spies import calls_to
from tests.support.strategies import chunkings, random_data, seeds

ATTRIBUTES = "components_", "mean_", "singular_values_", "explained_variance_"
ATTRIBUTES += "explained_variance_ratio_", "noise_variance_", "n_components_", "n_samples_"


def reference(a, k, **options):
    return sklearn.decomposition.PCA(k, svd_solver="full", **options).fit(a.astype(float))


def assert_same_fit(ours, theirs, tolerance, to_host=np.asarray):
    for name in ATTRIBUTES:
        value = getattr(ours, name)
        value = to_host(value) if hasattr(value, "strides") else value
        np.testing.assert_allclose(value, getattr(theirs, name), tolerance, tolerance, err_msg=name)


def correlated(m, n, condition=100, seed=0):
    return with_singular_values((m, n), np.geomspace(1, 1 / condition, min(m, n)), seed=seed)


@parametrize_with_checks([PCA()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@settings(max_examples=25)
@given(st.data(), st.integers(3, 60), st.integers(2, 12), st.sampled_from("fd"), seeds)
def test_any_chunks(device, data, m, n, dtype, seed):
    a = (correlated(m, n, 30, seed) + 1).astype(dtype)
    k, whiten = data.draw(st.integers(1, min(m - 2, n))), data.draw(st.booleans())
    x, theirs = device.array(a, data.draw(chunkings(a.shape, 3))), reference(a, k, whiten=whiten)
    with chunk_size(data.draw(st.sampled_from([256, 2**27]))):
        ours = PCA(k, whiten=whiten).fit(x)
        with no_compute():
            scores = ours.transform(x)
            back = ours.inverse_transform(scores)
    tolerance = 2e-4 if dtype == "f" else 1e-11
    assert_same_fit(ours, theirs, tolerance, device.to_host)
    assert (scores.dtype, back.dtype) == (a.dtype, a.dtype)
    expected = theirs.transform(a.astype(float))
    found = device.compute_all(scores, back)
    np.testing.assert_allclose(found[0], expected, atol=10 * tolerance)
    np.testing.assert_allclose(found[1], theirs.inverse_transform(expected), atol=tolerance)


@pytest.mark.parametrize("solver", ["full", "randomized"])
@pytest.mark.parametrize("shape", [(3000, 80), (80, 3000)])
def test_an_offset_of_1e8_costs_nothing(device, shape, solver):
    small = np.round(correlated(*shape) * 2**26) / 2**20
    with chunk_size("256KiB"):
        ours = PCA(3, svd_solver=solver).fit(device.array(small + 1e8, 700))
    theirs = reference(small, 3)
    theirs.mean_ += 1e8
    assert_same_fit(ours, theirs, 1e-9, device.to_host)


def spoilt(kind):
    a = correlated(9000, 20, 1e9 if kind != "mild" else 10)
    if kind == "constant columns":
        a[:, [0, 7]] = 0.1
    elif kind == "repeated column":
        a[:, 5] = a[:, 4]
    elif kind == "one outlier":
        a[4321] *= 1e7
    elif kind == "a column that is rarely set":
        a[:, 3] = np.arange(len(a)) == 4321
    elif kind == "sorted":
        a[:, 0] += np.arange(len(a)) * 1e3
    return a * {"huge": 1e200, "tiny": 1e-200}.get(kind, 1)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("k", [2, None])
@pytest.mark.parametrize(
    "kind",
    [
        "mild",
        "graded",
        "constant columns",
        "repeated column",
        "one outlier",
        "sorted",
        "huge",
        "tiny",
        "a column that is rarely set",
    ],
)
def test_small_values_are_as_good_as_lapacks(kind, k):
    a = spoilt(kind)
    exact = np.linalg.svdvals((a - a.astype(np.longdouble).mean(axis=0)).astype(float))
    found = PCA(k).fit(da.from_array(a, (4000, 20))).singular_values_
    np.testing.assert_allclose(found, exact[:k], rtol=0, atol=100 * roundoff(a.dtype) * exact[0])


@pytest.mark.parametrize(("k", "guides"), [(2, False), (None, True)])
def test_correlated_data_is_read_once_by_matrix_products(k, guides, monkeypatch):
    a, grams = correlated(9000, 20, 1e6), calls_to(monkeypatch, _scatter._Slabs, "gram")
    householder = calls_to(monkeypatch, _scatter, "_stacked")
    PCA(k).fit(a)
    assert ([len(call) > 1 for call in grams], householder) == ([guides], [])


@pytest.mark.parametrize("solver", ["full", "randomized"])
def test_no_copy_is_made(solver):
    a = random_data((400_000, 60)) * 0.5 ** np.arange(60)
    tracemalloc.start()
    PCA(2, svd_solver=solver).fit(a).transform(a)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < a.nbytes / 2


@pytest.mark.parametrize("cuts", [(1, 2, 3, 50), (100,), (7, 7, 399)])
def test_partial_fit_gives_the_same_answer(cuts):
    a, pca = correlated(400, 9) + 5, PCA(4)
    for batch in filter(len, np.split(a, cuts)):
        pca = pickle.loads(pickle.dumps(pca.partial_fit(da.from_array(batch, 30))))
        with pytest.raises(ValueError, match="NaN"):
            pca.partial_fit(batch * np.nan)
    assert_same_fit(pca, reference(a, 4), 1e-11)
    assert_same_fit(PCA(4).fit(a[:200]).partial_fit(a[200:]), pca, 1e-11)


def test_a_fraction_and_the_likelihood():
    a = correlated(300, 8)
    ours, theirs = PCA(0.95).fit(da.from_array(a, 70)), reference(a, 0.95)
    assert_same_fit(ours, theirs, 1e-11)
    for method in ("get_covariance", "get_precision"):
        np.testing.assert_allclose(getattr(ours, method)(), getattr(theirs, method)(), 1e-9)
    np.testing.assert_allclose(ours.score_samples(da.from_array(a, 5)), theirs.score_samples(a))
    assert ours.score(a) == pytest.approx(theirs.score(a))


@pytest.mark.parametrize("kind", ["pandas", "dask"])
def test_a_dataframe_of_mixed_dtypes(kind):
    rng = np.random.default_rng(0)
    counts = pd.array(rng.integers(9, size=40), "Int64")
    frame = pd.DataFrame({"a": rng.normal(size=40), "b": rng.random(40) < 0.5, "c": counts})
    a, given = frame.to_numpy(float), frame if kind == "pandas" else dd.from_pandas(frame, 3)
    assert_same_fit(pca := PCA(2).fit(given), reference(a, 2), 1e-12)
    np.testing.assert_allclose(pca.transform(given), reference(a, 2).transform(a), atol=1e-12)
    np.testing.assert_allclose(linalg.svd(given, compute_uv=False), np.linalg.svdvals(a))
    frame.loc[3, "c"] = pd.NA
    with pytest.raises(ValueError, match="NaN"):
        PCA(2).fit(frame if kind == "pandas" else dd.from_pandas(frame, 3))


def test_a_linear_operator_is_refused():
    with pytest.raises(TypeError, match="LinearOperator"):
        PCA().fit(scipy.sparse.linalg.aslinearoperator(np.eye(3)))


def test_in_a_pipeline_with_a_dataframe_of_unknown_length():
    a = correlated(100, 3)
    frame = da.from_array(a, 30).to_dask_dataframe(columns=list("abc"))
    assert list(PCA(2).fit(frame).feature_names_in_) == list("abc")
    model = make_pipeline(PCA(), LinearRegression()).fit(frame, a.sum(axis=1))
    np.testing.assert_allclose(model.predict(frame), a.sum(axis=1), atol=1e-13)


def test_on_workers(client):
    a = correlated(500, 6)
    ours = PCA(2).fit(x := da.from_array(a, 100))
    np.testing.assert_allclose(
        *dask.compute(ours.transform(x), reference(a, 2).transform(a)), atol=1e-13
    )


@pytest.mark.parametrize(
    ("options", "x", "words"),
    [
        ({"n_components": 4}, da.ones((5, 3)), "from 1 to"),
        ({"n_components": 1.0}, da.ones((5, 3)), "fraction"),
        ({"svd_solver": "arpack"}, da.ones((5, 3)), "svd_solver"),
        ({"svd_solver": "randomized"}, da.ones((5, 3)), "count"),
        ({}, da.ones((5, 3), dtype=complex), "real"),
        ({}, da.full((5, 3), np.inf), "infinity"),
        ({"n_components": 1}, da.full((400, 500), np.nan), "NaN"),
    ],
)
def test_bad_arguments(options, x, words):
    with pytest.raises(ValueError, match=words):
        PCA(**options).fit(x)


def test_the_noise_beside_one_dominant_feature():
    a = random_data((330, 400), "f")
    a[:, 0] *= 1e5
    ours, theirs = PCA(2, svd_solver="randomized").fit(a), reference(a, 2)
    np.testing.assert_allclose(ours.explained_variance_, theirs.explained_variance_, rtol=1e-5)
    assert ours.noise_variance_ == pytest.approx(theirs.noise_variance_, rel=1e-4)


def test_a_triangle_that_magnifies_rounding_is_not_inverted():
    kahan = np.eye(40) - np.tri(40, k=-1)
    assert _scatter._solver(kahan).func.__name__ == "solve_left"
    assert _scatter._solver(np.eye(40) + np.tri(40)).func.__name__ == "triangular_product"
