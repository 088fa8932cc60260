"""Queued tasks start after the loss of a worker, though nothing else happens on the cluster."""

import asyncio
import operator
import time

import dask.array as da
import pytest
from distributed import Client, LocalCluster

import daskheat as dh
from tests.support.workers import IN_PROCESS

PATIENCE = 30


async def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the cluster never reached the awaited state"
        await asyncio.sleep(0.01)


async def lose_a_worker(default):
    async with (
        LocalCluster(n_workers=2, asynchronous=True, **IN_PROCESS) as cluster,
        Client(cluster, asynchronous=True, set_as_default=default) as client,
    ):
        lost, survivor = cluster.workers.values()
        await client.compute(dh.halo(da.ones(4, chunks=2), 1, 0))
        await until(lambda: not cluster.scheduler.tasks)

        # Two results on one worker come from inputs that are gone, and many enough to be queued.
        loads = client.map(operator.neg, range(8))
        on_lost = {"workers": [lost.address], "allow_other_workers": True}
        total = client.submit(sum, loads, **on_lost)
        await until(total.done)
        largest = client.submit(max, loads, **on_lost)
        await until(largest.done)
        del loads
        await until(lambda: set(lost.data) == {total.key, largest.key} and not survivor.data)

        # The survivor fills up with tasks that wait for the first, as if its owner were frozen.
        survivor.state.busy_workers.add(lost.address)
        sums = client.map(operator.add, [total] * 2, [1, 2], workers=[survivor.address])
        await until(lambda: all(future.key in survivor.state.tasks for future in sums))
        await lost.close()

        await until(lambda: all(future.done() for future in sums))
        return await client.gather([*sums, largest])


@pytest.mark.parametrize("default", [True, False])
def test_the_survivor_takes_the_queued_tasks(default):
    assert asyncio.run(lose_a_worker(default)) == [-27, -26, 0]
