"""`PCA` of sparse and of standardized samples, against scikit-learn's of the dense values."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import sklearn.decomposition
from hypothesis import given, settings
from hypothesis import strategies as st

from daskheat.backends.sparse.csr import Csr
from daskheat.decomposition import PCA
from tests.support.devices import NUMPY
from tests.support.graphs import no_compute
from tests.support.sparse_matrices import FORMATS, sparse_array, thinned
from tests.support.spies import calls_to
from tests.support.strategies import chunkings, seeds


def samples(shape, dtype, seed=0):
    """Return counts with three strong modes, an empty column, a constant one and a large mean."""
    rng, (m, n) = np.random.default_rng(seed), shape
    groups = rng.choice(4, m, p=[0.05, 0.15, 0.3, 0.5])[:, None] == rng.integers(0, 8, n)
    a = rng.poisson(0.05 + 9 * groups).astype(dtype)
    a[:, 1], a[:, 2], a[:, 3] = 0, 7, a[:, 3] + 10 ** (5 if dtype == "float32" else 9)
    return a


def assert_fits(ours, a, x, standardize, device=NUMPY):
    single = a.dtype == np.float32
    a, tolerance = a.astype(float), 2e-3 if single else 1e-6
    scale = np.where(a.std(axis=0) > 0, a.std(axis=0, ddof=1), 1) if standardize else 1
    z = (a - a.mean(axis=0)) / scale
    theirs = sklearn.decomposition.PCA(ours.n_components, svd_solver="full").fit(z)
    close = lambda x, y: np.testing.assert_allclose(x, y, 0, tolerance * abs(y).max())  # noqa: E731
    for name in ("singular_values_", "explained_variance_ratio_"):
        close(device.to_host(getattr(ours, name)), getattr(theirs, name))
    close(ours.noise_variance_, theirs.noise_variance_)
    signs = np.sign((device.to_host(ours.components_) * theirs.components_).sum(axis=1))
    close(device.to_host(ours.components_) * signs[:, None], theirs.components_)
    errors = abs(device.to_host(ours.mean_) - a.mean(axis=0))
    assert (errors <= (1e-7 if single else 1e-14) * abs(a).max(axis=0)).all()
    if standardize:
        np.testing.assert_allclose(device.to_host(ours.scale_), scale, 1e-6)
    with no_compute():
        scores = ours.transform(x)
        lazy = scores, ours.inverse_transform(scores), ours.score_samples(x)
    assert scores.chunks[0] == x.chunks[0]
    scores, back, likelihoods = device.compute_all(*lazy)
    close(scores * signs, theirs.transform(z))
    expected = theirs.inverse_transform(theirs.transform(z)) * scale + a.mean(axis=0)
    close(np.delete(back, 3, 1), np.delete(expected, 3, 1))
    close(likelihoods, theirs.score_samples(z))


@pytest.mark.parametrize(
    ("shape", "solver"), [((200, 70), "randomized"), ((70, 200), "randomized"), ((200, 30), "auto")]
)
@pytest.mark.parametrize("standardize", [False, True])
@settings(max_examples=3)
@given(st.data(), st.sampled_from([*FORMATS, None]), seeds)
def test_any_chunks(device, shape, solver, standardize, data, kind, seed):
    dtypes = ["float32", "float64", "int64"][: 3 if device is NUMPY else 2]
    a, chunks = (
        samples(shape, data.draw(st.sampled_from(dtypes)), seed),
        data.draw(chunkings(shape, 2)),
    )
    x = sparse_array(a, chunks, kind, device) if kind else device.array(a, chunks)
    ours = PCA(2, standardize=standardize, svd_solver=solver).fit(x)
    assert_fits(ours, a, x, standardize, device)


@pytest.mark.parametrize("solver", ["randomized", "full"])
def test_dense_samples_are_standardized(solver):
    a = samples((200, 70), "float64") * np.geomspace(1e-9, 1e9, 70)
    a[:, 2] = 0.5
    x = NUMPY.array(a, (60, 40))
    assert_fits(PCA(2, standardize=True, svd_solver=solver).fit(x), a, x, True)


def test_many_features_stay_sparse_and_are_computed_once(monkeypatch):
    made, a = [], samples((300, 200), "float64")
    densified = calls_to(monkeypatch, Csr, "dense")
    x = sparse_array(a, (100, -1))
    lazy = x.map_blocks(lambda chunk: made.append(chunk.shape) or chunk, meta=x._meta)
    ours = PCA(2).fit(lazy)
    assert made == [(100, 200)] * 3
    assert ours._scatter is None
    assert {tile.shape for (tile,) in densified} == {(1, 200)}
    assert_fits(ours, a, x, False)


def test_in_memory_in_batches_and_of_low_rank():
    a = samples((200, 70), "float64")
    ours = PCA(2, standardize=True)
    for batch in np.array_split(a, 3):
        ours.partial_fit(scipy.sparse.lil_matrix(batch))
    assert_fits(ours, a, sparse_array(a), True)
    scores = ours.transform(scipy.sparse.coo_array(a))
    assert type(scores) is np.ndarray
    np.testing.assert_allclose(scores, ours.transform(a), atol=1e-6)
    flat = scipy.sparse.csr_array(thinned((300, 2), density=0.5) @ thinned((2, 200), density=0.5))
    assert 0 <= PCA(2).fit(flat).noise_variance_ < 1e-20


@pytest.mark.parametrize("shape", [(4000, 3000), (190, 60_000)])
def test_neither_a_dominant_column_nor_the_score_makes_it_dense(shape):
    rng, (m, n) = np.random.default_rng(0), shape
    coords = rng.integers(0, m, 9000), rng.integers(1, n, 9000)
    a = scipy.sparse.coo_array((rng.random(9000), coords), shape).tolil()
    a[:, [0]] = 1e9 + 1e7 * rng.random((m, 1))
    tracemalloc.start()
    try:
        ours = PCA(1).fit(a := a.tocsr())
        score, peak = ours.score(a), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    rest = (a[:, 1:] ** 2).sum() - (a[:, 1:].sum(axis=0) ** 2).sum() / m
    np.testing.assert_allclose(ours.noise_variance_, rest / (m - 1) / (min(shape) - 1), rtol=0.02)
    assert np.isfinite(score)
    assert peak < 8 * m * n / 2


def test_refusals():
    for scale in (1e-170, 1e160):
        with pytest.raises(ValueError, match="nearer to 1"):
            PCA(2).fit(scipy.sparse.csr_array(thinned((300, 200)) * scale))
    for k, solver in [(None, "auto"), (0.9, "auto"), (2, "full")]:
        with pytest.raises(TypeError, match="n_components as a count"):
            PCA(k, svd_solver=solver).fit(scipy.sparse.eye(5000, format="csr"))
    for n in (5, 200):
        with pytest.raises(ValueError, match="NaN"):
            PCA(2).fit(scipy.sparse.diags(np.r_[np.ones(n), np.nan]))
    with pytest.raises(TypeError, match="standardize"):
        PCA(standardize="yes").fit(np.eye(3))
