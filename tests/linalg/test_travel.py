"""A tile fetches little more than its own bytes, however the matrix is chunked."""

import dask
import dask.array as da
import numpy as np
import pytest
from dask.core import get_dependencies
from dask.utils import key_split
from distributed import futures_of

import daskheat as dh
from daskheat.indexing.budget import Budget
from daskheat.linalg._qr.plan import qr_tiles
from tests.support.spies import labels_of
from tests.support.strategies import random_data

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("name", ["qr", "cholesky"])
def test_small_pieces_of_a_large_chunk_are_cut_out_where_it_lies(name):
    a = da.ones((4096, 4096), chunks=-1)
    result = getattr(dh.linalg, name)(a)
    graph = dict((result.R if name == "qr" else result).dask)
    readers = {key_split(key) for key in graph if (a.name, 0, 0) in get_dependencies(graph, key)}
    assert readers == {f"{name}-cut"}


ON_ROWS = {
    "svd": lambda a: dh.linalg.svd(a, k=5),
    "qr": dh.linalg.qr,
    "lstsq": lambda a: dh.linalg.lstsq(a[:, :2], a),
    "cholesky": lambda a: [dh.linalg.cholesky(a[:, :480])],
}


@pytest.mark.parametrize("name", ON_ROWS)
def test_a_chunk_of_one_row_costs_about_one_task(name):
    def added(rows):
        a = da.ones((480, 64_800), chunks=(rows, -1))
        labels = labels_of(*ON_ROWS[name](a))
        return len(labels) - labels.count("ones_like") - labels.count("getitem")

    assert added(1) <= added(60) + 1.1 * 480


@pytest.mark.parametrize("chunks", [(1, -1), (-1, 3)])
def test_thin_chunks_give_the_same_answers(chunks):
    a = random_data((270, 270)) + 60 * np.eye(270)
    a += a.T
    x = da.from_array(a, chunks)
    factor, half = dh.linalg.cholesky(x), dh.linalg.solve_triangular(x, x)
    assert factor.chunks == half.chunks == x.chunks
    np.testing.assert_allclose(factor, np.linalg.cholesky(a), atol=1e-13)
    np.testing.assert_allclose(half, np.linalg.solve(np.triu(a), a), atol=1e-13)
    np.testing.assert_allclose(dh.linalg.solve(x, x), np.eye(270), atol=1e-13)
    u, s, vh = dask.compute(*dh.linalg.svd(x[:200]))
    np.testing.assert_allclose(u * s @ vh, a[:200], atol=1e-11)


def test_the_largest_graphs_stay_within_the_schedulers_reach():
    side = 262_144
    rows, columns = qr_tiles((4_096,) * 64, side, Budget(2**27, 8))
    assert len(rows) * len(columns) ** 2 / 3 < 200_000


def test_blocks_are_cut_where_their_tile_lies(client):
    """Dask would take the many cuts for roots, and fetch a whole tile for each worker."""
    a = da.random.default_rng(0).random((768, 768), chunks=64)
    product = client.persist(dh.linalg.matmul(a, a))
    client.gather(futures := futures_of(product))
    holders = client.who_has(futures)
    halves = [{holders[key] for key in holders if (key[1] < 6) == top} for top in (True, False)]
    assert [len(workers) for workers in halves] == [1, 1]
