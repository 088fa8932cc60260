"""The randomized `svd` and `eigh` on sparse chunks, and the tiles of their passes."""

import tracemalloc

import dask
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from daskheat import decomposition, linalg
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import spans
from daskheat.linalg._operator.graph import Operator
from tests.support.devices import NUMPY
from tests.support.graphs import no_compute
from tests.support.matrices import chunk_size
from tests.support.sparse_matrices import FORMATS, sparse_array, thinned
from tests.support.strategies import FLOAT_DTYPES, chunkings, seeds

cases = given(st.data(), st.sampled_from(list(FORMATS)), st.sampled_from(FLOAT_DTYPES), seeds)


@pytest.mark.parametrize("shape", [(150, 70), (70, 150), (90, 12)])
@settings(max_examples=3)
@cases
def test_svd(device, shape, data, kind, dtype, seed):
    a, k = thinned(shape, dtype, seed), data.draw(st.integers(1, 4))
    a *= 0.9 ** np.arange(shape[1])
    x = sparse_array(a, data.draw(chunkings(shape, 2)), kind, device)
    with no_compute(), chunk_size(data.draw(st.sampled_from([2**13, 2**27]))):
        found = linalg.svd(x, k=k, method="randomized")
    assert (found.U.chunks[0], found.Vh.chunks[1]) == x.chunks
    u, s, vh = device.compute_all(*found)
    tol = np.finfo(dtype).eps ** 0.5 * s[0]
    np.testing.assert_allclose(s, np.linalg.svd(a, compute_uv=False)[:k], atol=tol / 100)
    assert (
        max(abs(a @ vh.conj().T - u * s).max(), abs(a.conj().T @ u - vh.conj().T * s).max()) < tol
    )


@pytest.mark.parametrize("n", [20, 90])
@settings(max_examples=4)
@cases
def test_eigh_reads_one_triangle(device, n, data, kind, dtype, seed):
    a = thinned((n, n), dtype, seed, 0.1)
    a[np.diag_indices(n)] += 20 * 0.7 ** np.arange(n) * (-1) ** np.arange(n)
    uplo, which = (
        data.draw(st.sampled_from("LU")),
        data.draw(st.sampled_from(["largest", "smallest"])),
    )
    values, vectors = np.linalg.eigh(a.astype(np.result_type(dtype, float)), uplo)
    a[(0, -1) if uplo == "L" else (-1, 0)] = np.nan
    x = sparse_array(a, data.draw(chunkings(a.shape, 2)), kind, device)
    w, v = device.compute_all(*linalg.eigh(x, uplo, k=2, which=which, method="randomized"))
    tol, full = np.finfo(dtype).eps ** 0.5 * abs(values).max(), vectors * values @ vectors.conj().T
    np.testing.assert_allclose(w, values[-2:] if which == "largest" else values[:2], atol=tol / 50)
    assert abs(full @ v - v * w).max() < tol


def test_repeated_and_small_values_and_errors():
    values = np.r_[3, 3, 3, 1e-6, 1e-7 / np.arange(1, 117)].astype("float32")
    a = scipy.sparse.diags(values, format="csr")
    s = NUMPY.compute(linalg.svd(a, compute_uv=False, k=4, method="randomized"))
    np.testing.assert_allclose(s, values[:4], rtol=1e-4)
    with pytest.raises(np.linalg.LinAlgError, match=r"passes=2.*\. Allow more"):
        linalg.svd(sparse_array(thinned((99, 99))), k=2, method="randomized", passes=2).S.compute()
    a.data[5] = np.nan
    with pytest.raises(np.linalg.LinAlgError, match="NaN"):
        linalg.eigvalsh(a, k=2, method="randomized").compute()


def test_on_workers(client):
    a = thinned((120, 80)) * 0.8 ** np.arange(80)
    s = linalg.svd(sparse_array(a, 50), k=2, method="randomized").S.compute(scheduler=client)
    np.testing.assert_allclose(s, np.linalg.svd(a, compute_uv=False)[:2])


def test_tasks_follow_the_entries_and_not_the_rows():
    counts = np.r_[np.full(1000, 1000), np.ones(19_000, int)]
    indptr = np.r_[0, counts.cumsum()]
    indices = np.arange(indptr[-1]) - np.repeat(indptr[:-1], counts)
    a = scipy.sparse.csr_array((np.ones(indptr[-1]), indices, indptr))
    x = dask.array.from_array(a, (2000, -1), asarray=False, name=False)
    bands, _ = Operator.of(x).counted().tiles(8, Budget(2**27, 8, threads=2))
    entries = [counts[band.start : band.stop].sum() for band in spans(bands)]
    assert len(bands) == 4
    assert max(entries) < 1.1 * sum(entries) / 4


@pytest.mark.slow
def test_memory_does_not_follow_the_shape():
    rng, (m, n, entries) = np.random.default_rng(0), (60_000, 40_000, 240_000)
    coords = rng.integers(0, m, entries), rng.integers(0, n, entries)
    values = np.r_[1000, 500, rng.random(entries - 2)]
    x = dask.array.from_array(
        scipy.sparse.csr_array((values, coords), (m, n)), 30_000, asarray=False
    )
    tracemalloc.start()
    try:
        s = linalg.svd(x, k=2, method="randomized").S.compute()
        scores = decomposition.PCA(2).fit(x).transform(x).compute()
        linalg.matmul(x, np.ones((n, 4))).compute()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose([s, abs(scores).max(axis=0)], [[1000, 500]] * 2, rtol=1e-3)
    assert peak < 256 * 2**20
