"""Graphs are sized by what the client says of its workers, and refused if they cannot fit."""

import math

import dask
import dask.array as da
import numpy as np
import pytest
from dask_jobqueue import SLURMCluster
from distributed import Client

import daskheat as dh
from daskheat.core.graph import budget_of
from daskheat.core.workers import Workers, current_workers
from tests.support.spies import labels_of
from tests.support.workers import planning_for

GIB = 2**30


def test_without_a_client_memory_has_no_limit():
    with dask.config.set(num_workers=5):
        assert current_workers() == Workers(5, math.inf, threads_each=5)


def test_a_client_tells_its_workers(client):
    limits = [x["memory_limit"] for x in client.scheduler_info()["workers"].values()]
    assert current_workers() == Workers(2, min(limits), 1)
    with dask.config.set(scheduler="threads"):
        assert current_workers().limit == math.inf


@pytest.mark.slow
def test_a_job_that_is_still_to_be_submitted_tells_its_workers():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}
    with (
        SLURMCluster(cores=8, processes=2, memory="6GiB", scheduler_options=loopback) as cluster,
        Client(cluster, set_as_default=False) as client,
        dask.config.set(scheduler=client),
    ):
        assert current_workers() == Workers(4, 3 * GIB, 4)


def test_threads_share_a_workers_memory():
    with planning_for(2, GIB):
        alone = budget_of(np.dtype(float))
    with planning_for(2, GIB, threads=4):
        shared = budget_of(np.dtype(float))
    assert (alone.threads, shared.threads) == (2, 8)
    assert shared.cells == alone.cells // 4 < budget_of(np.dtype(float)).cells


@pytest.mark.parametrize(("limit", "uses_p2p"), [(GIB, False), (8 * GIB, True)])
def test_small_workers_get_no_p2p(limit, uses_p2p):
    with planning_for(2, limit):
        moved = dh.resplit(da.ones((16_384, 16_384), chunks=(256, -1)), 1)
    assert any("p2p" in name for name in moved.dask.layers) == uses_p2p


def test_a_stencil_cuts_chunks_that_crowd_a_worker():
    def steps():
        x = da.ones((8_000, 8_000), chunks=4_000)
        return labels_of(dh.stencil(np.negative, x, 1, "periodic")).count("stencil-steps")

    with planning_for(2, GIB, threads=2):
        crowded = steps()
    assert crowded >= 3 * steps()


TOO_LARGE = {
    "svd": (dh.linalg.svd, "20000 x 20000 triangular.*compute_uv=False"),
    "values": (lambda a: dh.linalg.svd(a.T, compute_uv=False), "20000 x 20000 triangular"),
    "lstsq": (lambda a: dh.linalg.lstsq(a, a[:, 0]), "20000 x 20000 triangular"),
    "resplit": (lambda a: dh.resplit(a, 0, 2), "each rank.*more parts"),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_what_cannot_fit_is_refused_at_the_call(name):
    (call, message), a = TOO_LARGE[name], da.ones((30_000, 20_000), chunks=2_000)
    with planning_for(2, GIB), pytest.raises(MemoryError, match=message) as refusal:
        call(a)
    needed = refusal.value.args[0].partition("use workers of ")[2].partition(" or more")[0]
    with planning_for(2, dask.utils.parse_bytes(needed)):
        call(a)


def test_nothing_is_refused_for_memory_that_it_does_not_need():
    with planning_for(2, GIB):
        assert dh.resplit(da.ones((7_000, 8_000), chunks=((7_000, 0), -1)), None).npartitions == 1
        assert dh.linalg.svd(da.ones((0, 9_000, 9_000), chunks=-1)).S.shape == (0, 9_000)
