"""Workers die, arrive and retire while an operation is held halfway through."""

import gc
import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import dask
import dask.array as da
import numpy as np
import pytest
from dask.utils import key_split
from distributed import Client, LocalCluster, WorkerPlugin, futures_of

import daskheat as dh
from benchmarks.suites.soak import positive_qr, scale

pytestmark = pytest.mark.slow

PATIENCE = 60
# A worker is held as it starts this task of the watched kind, so it has finished some.
HELD_AT = 3
STEPS = 6


class Hold(WorkerPlugin):
    """Blocks the only thread of each of ``workers``, which still send and receive data."""

    name = "hold"

    def __init__(self, label, workers):
        self.label, self.workers, self.started, self.finished = label, workers, 0, 0

    def setup(self, worker):
        self.worker, self.released = worker, threading.Event()

    def transition(self, key, start, finish, **kwargs):
        if (start, finish) == ("executing", "memory") and self.label in key_split(key):
            self.finished += 1
        if finish == "executing" and self.label in key_split(key):
            self.started += 1
            if self.started == HELD_AT and self.worker.address in self.workers:
                self.worker.executor.submit(self.released.wait, 2 * PATIENCE)

    def teardown(self, worker):
        self.released.set()


def tasks_started(dask_worker):
    return dask_worker.plugins["hold"].started if "hold" in dask_worker.plugins else 0


def tasks_finished(dask_worker):
    return dask_worker.plugins["hold"].finished if "hold" in dask_worker.plugins else 0


def steal_for(address, dask_scheduler):
    """Ask the other workers to hand over the tasks that they have not started."""
    thief = dask_scheduler.workers[address]
    for victim in set(dask_scheduler.workers.values()) - {thief}:
        for task in list(victim.processing):
            if not task.worker_restrictions:
                dask_scheduler.extensions["stealing"].move_task_request(task, victim, thief)


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "the cluster never reached the awaited state"
        time.sleep(0.05)
    return found


def diffuse(u):
    return (u + sum(np.roll(u, shift, axis) for shift in (-1, 1) for axis in (0, 1))) / 5


def diffuse_whole(u):
    for _ in range(STEPS):
        u = diffuse(u)
    return [u]


class Work(NamedTuple):
    label: str
    chunks: tuple[int, int]
    build: Callable
    oracle: Callable
    tolerance: float = 0


WORK = {
    "qr": Work("qr-update", (100, 50), lambda a: list(dh.linalg.qr(a)), positive_qr, 1e-12),
    "resplit-tasks": Work(
        "rechunk", (50, -1), lambda x: [dh.resplit(x, 1, 16, method="tasks")], lambda x: [x]
    ),
    "resplit-p2p": Work(
        "rechunk-transfer", (50, -1), lambda x: [dh.resplit(x, 1, 16, method="p2p")], lambda x: [x]
    ),
    "stencil": Work(
        "stencil-steps",
        (200, 48),
        lambda x: [dh.stencil(diffuse, x, 1, "periodic", steps=STEPS, steps_per_exchange=2)],
        diffuse_whole,
    ),
}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """A cluster of this module's own, since its workers come and go."""
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            local_directory=str(tmp_path_factory.mktemp("workers")),
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


def kill(client, held):
    os.kill(client.run(os.getpid, workers=[held])[held], signal.SIGKILL)
    wait_for(lambda: held not in client.nthreads())


def add(client, held):
    before = set(client.nthreads())
    [new] = scale(client, len(before) + 1) - before

    def has_done_watched_work():
        # Left alone, the scheduler steals only where its estimates say that it pays.
        client.run_on_scheduler(steal_for, new)
        return client.run(tasks_finished, workers=[new])[new]

    wait_for(has_done_watched_work)


def retire(client, held):
    keys = set(client.has_what()[held])
    name = client.cluster.scheduler.workers[held].name
    assert list(client.retire_workers([held], close_workers=True)) == [held]
    client.sync(client.cluster.scale_down, [name], callback_timeout=PATIENCE)
    assert held not in client.nthreads()
    assert keys & set().union(*client.has_what().values())


@pytest.mark.parametrize(("fault", "count"), [(kill, 2), (add, 2), (retire, 3)])
@pytest.mark.parametrize("name", WORK)
def test_the_answer_survives(client, name, fault, count):
    work, tasks = WORK[name], client.cluster.scheduler.tasks
    gc.collect()  # The frames of the test before may still hold its futures.
    wait_for(lambda: not tasks)
    workers = scale(client, count)
    source = da.random.default_rng(0).standard_normal((1600, 192), chunks=work.chunks)
    expected = work.oracle(source.compute(scheduler="synchronous"))

    client.register_plugin(Hold(work.label, workers))
    # Small enough that QR has many tiles, and that P2P does not merge its inputs first.
    with dask.config.set({"array.chunk-size": "64KiB"}):
        results = client.persist(work.build(client.persist(source)))
    try:
        try:
            held, *_ = wait_for(
                lambda: [w for w, n in client.run(tasks_started).items() if n >= HELD_AT]
            )
            # There are more tasks than the first workers may start, so they cannot finish.
            watched = [key for key in list(tasks) if work.label in key_split(key)]
            assert len(watched) > count * HELD_AT
            assert client.processing()[held]
            assert client.has_what()[held]
            assert not all(future.done() for future in futures_of(results))
            fault(client, held)
        finally:
            client.unregister_worker_plugin("hold")
        for result, wanted in zip(results, expected, strict=True):
            found = client.compute(result).result(timeout=PATIENCE)
            np.testing.assert_allclose(found, wanted, rtol=0, atol=work.tolerance)
    finally:
        client.cancel(futures_of(results))
