"""Graphs are sized by what the client says of its workers, and refused if they cannot fit."""

import asyncio
import math

import dask
import dask.array as da
import numpy as np
import pytest
from dask_jobqueue import SLURMCluster
from distributed import Client, LocalCluster, worker_client

import daskheat as dh
from daskheat.core.graph import budget_of
from daskheat.core.workers import Workers, computing_client, current_workers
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


def plan():
    """Return what is known of the workers, and the name of a result that is sized by it."""
    return current_workers(), dh.linalg.qr(da.ones((12_000, 4_000), chunks=4_000)).R.name


def on_small_workers(job, by_address=False):
    """Run ``job(client)`` on the one event loop of a whole cluster, which must never block."""

    async def main():
        loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
        sizes = {"n_workers": 2, "threads_per_worker": 3, "memory_limit": GIB}
        async with LocalCluster(
            processes=False,
            asynchronous=True,
            scheduler_kwargs={"dashboard": False},
            **loopback,
            **sizes,
        ) as cluster:
            target = cluster.scheduler_address if by_address else cluster
            async with Client(target, asynchronous=True, set_as_default=False) as client:
                return await job(client)

    # The workers live in this process, whose memory is not theirs to watch.
    unwatched = {f"distributed.worker.memory.{x}": False for x in ("target", "spill", "pause")}
    with dask.config.set(unwatched, scheduler=None):
        return asyncio.run(main())


@pytest.mark.parametrize("by_address", [False, True])
def test_an_asynchronous_client_tells_its_workers(by_address):
    async def job(client):
        with dask.config.set(scheduler=client):
            return plan()

    with planning_for(2, GIB, threads=3):
        expected = plan()
    assert on_small_workers(job, by_address) == expected
    assert expected[1] != plan()[1]


def test_a_task_plans_as_the_client_does():
    def task():
        alone = plan()
        assert computing_client() is None
        with dask.config.set(scheduler="threads", num_workers=4):
            assert current_workers() == Workers(4, GIB, 4)
        with worker_client():
            return alone, plan()

    async def coroutine_task():
        return current_workers()

    async def job(client):
        return await client.submit(task), await client.submit(coroutine_task)

    with planning_for(2, GIB, threads=3):
        expected = plan()
    assert on_small_workers(job) == ((expected, expected), Workers(3, GIB, 3))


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
