"""Worker processes on this machine, for the jobs that time the distributed scheduler."""

import gc
import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import dask
import dask.array as da
from distributed import Client, LocalCluster, Worker, futures_of

from benchmarks.harness import Contender

_RELEASE_SECONDS = 30


@contextmanager
def worker_processes(count: int, threads: int = 1, **settings: object) -> Iterator[Client]:
    """Start ``count`` workers on loopback, without making them the default."""
    with (
        LocalCluster(
            n_workers=count,
            threads_per_worker=threads,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.ERROR,
            **settings,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def _wait(results: Any) -> None:
    """Wait as ``distributed.wait`` does, which needs a default client, and raise any error."""
    for future in futures_of(results):
        if future.status != "finished" and (error := future.exception()):
            raise error


def persist_on(client: Client, *arrays: da.Array) -> list[da.Array]:
    """Return ``arrays`` persisted on ``client``, once all their chunks are ready."""
    persisted: list[da.Array] = client.persist(list(arrays))
    _wait(persisted)
    return persisted


def traffic_meter(client: Client) -> Callable[[], dict[str, float]]:
    """Return a function that gives the metric "moved MiB": what workers have fetched since now.

    It counts chunks that one worker fetches from another; neither results that the client
    gathers nor the shards of a P2P rechunk.
    """

    def fetched(dask_worker: Worker) -> int:
        return sum(transfer["total"] for transfer in dask_worker.transfer_incoming_log)

    def forget(dask_worker: Worker) -> None:
        # Dask's own log keeps only the latest transfers.
        dask_worker.transfer_incoming_log = deque()

    client.run(forget)
    return lambda: {"moved MiB": sum(client.run(fetched).values()) / 2**20}


@contextmanager
def running_on(client: Client) -> Iterator[None]:
    """Compute on ``client``, then wait until its scheduler has forgotten the work.

    The next run has the same keys, and would otherwise find its results ready.
    """
    tasks = client.cluster.scheduler.tasks
    before = len(tasks)
    # A new worker is sent the settings, so they cannot hold the client itself.
    with client.as_current(), dask.config.set(scheduler="distributed"):
        yield
    deadline = time.monotonic() + _RELEASE_SECONDS
    while len(tasks) > before:
        if time.monotonic() > deadline:
            raise TimeoutError("the cluster still holds a run's results; drop its futures")
        gc.collect()
        time.sleep(0.02)


def copy_to(client: Client, x: da.Array) -> da.Array:
    """Return an array that is persisted in this process as one on the client's workers."""
    futures = client.scatter(dict(x.dask))
    return persist_on(client, da.Array(futures, x.name, x.chunks, meta=x._meta))[0]


def _finished(call: Callable[..., Any], *operands: Any) -> Any:
    result = call(*operands)
    _wait(result)
    return result


@contextmanager
def beside_threads(
    call: Callable[..., Any], arrays: Sequence[da.Array], name: str = "daskheat", **rest: Any
) -> Iterator[Contender]:
    """Yield a contender that runs ``call`` on two workers' copies of the persisted ``arrays``."""
    with worker_processes(2) as client:
        run = partial(_finished, call, *(copy_to(client, x) for x in arrays))
        yield Contender(f"{name}, processes", run, context=partial(running_on, client), **rest)
