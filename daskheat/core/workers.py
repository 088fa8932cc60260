"""What the workers that will run a graph can hold, as far as that is known while it is built.

A call inside a task, or under an asynchronous client, is sized as any other. But code on an event
loop cannot wait for a scheduler in another process. There an asynchronous client plans for the
average worker, and an ``async def`` task for its own.
"""

import math
import sys
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

import dask
from dask.system import CPU_COUNT
from dask.utils import format_bytes, parse_bytes

from daskheat.backends.chunks import on_device
from daskheat.backends.placeholder import Placeholder
from daskheat.core.adapter import Array, meta_of
from daskheat.core.nested import current_scheduler

if TYPE_CHECKING:
    from distributed import Client, Worker

# A worker pauses at this share of its memory limit.
_USABLE_SHARE = 0.8
#: Python and its libraries take this much of every worker.
INTERPRETER_BYTES = 192 * 2**20
# Only this many workers are looked at, since describing thousands would slow the scheduler.
_SAMPLE = 16
# An answer is reused for this long, so that one serves all the graphs of a call.
_FRESH_SECONDS = 1.0
# Where a GPU's memory is unknown, tiles are sized for a small card.
_SMALL_GPU_BYTES = 16 * 2**30


class Workers(NamedTuple):
    """All threads together, and the limit and threads of the worker with the least `room`."""

    threads: int
    limit: float = math.inf
    threads_each: int = 1
    #: The memory of that worker's GPU, if it reports any.
    gpu_bytes: int | None = None

    @property
    def processes(self) -> int:
        """The number of workers, if all are like that one."""
        return max(1, self.threads // self.threads_each)

    @property
    def room(self) -> float:
        """The bytes that one task may hold at once: its inputs, its result and its scratch."""
        usable = max(_USABLE_SHARE * self.limit - INTERPRETER_BYTES, self.limit / 8)
        return usable / self.threads_each


_asked: "WeakKeyDictionary[Client | Worker, tuple[float, Workers]]" = WeakKeyDictionary()


def _uses_default_client() -> bool:
    return dask.config.get("scheduler", None) in (None, "distributed", "dask.distributed")


def computing_client() -> "Client | None":
    """Return the client that ``compute()`` would use, if there is one already."""
    # Without that module there is no client, and importing it is slow.
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    scheduler = dask.config.get("scheduler", None)
    client: Client | None = scheduler if isinstance(scheduler, distributed.Client) else None
    if _uses_default_client():
        with suppress(ValueError):
            client = distributed.Client.current()
    return client


def _running_worker() -> "Worker | None":
    """Return the worker whose task is calling, if any."""
    worker: Worker | None = None
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            worker = distributed.get_worker()
    return worker


def _tightest(threads: int, sample: Collection[dict[str, Any]]) -> Workers | None:
    """Summarize workers that are described as in ``Client.scheduler_info``."""
    gpu = min(filter(None, (x.get("gpu", {}).get("memory-total") for x in sample)), default=None)
    found = (
        Workers(max(threads, x["nthreads"]), x["memory_limit"] or math.inf, x["nthreads"], gpu)
        for x in sample
    )
    return min(found, key=lambda workers: workers.room, default=None)


def _ask_client(client: "Client") -> Workers | None:
    from distributed import Scheduler

    cluster: Any = client.cluster
    info: Any
    if not client.asynchronous:
        info = client.scheduler_info(n_workers=_SAMPLE)
    elif isinstance(getattr(cluster, "scheduler", None), Scheduler):
        info = cluster.scheduler.identity(n_workers=_SAMPLE)
    else:
        # Waiting for a remote scheduler would block the event loop. The client keeps the
        # cluster's totals up to date by itself, and they give the average worker.
        info = {**client.scheduler_info(), "workers": {}}
        if count := info.get("n_workers"):
            limit, each = info["total_memory"] // count, math.ceil(info["total_threads"] / count)
            info["workers"]["average"] = {"memory_limit": limit, "nthreads": each}
    threads, sample = info.get("total_threads", 0), [*info.get("workers", {}).values()]
    # The workers of dask-jobqueue are often still in the queue, but their job says what they are.
    if (job := getattr(cluster, "_dummy_job", None)) is not None:
        limit, each = job.worker_memory / job.worker_processes, job.worker_process_threads
        sample.append({"memory_limit": limit, "nthreads": each})
        threads = max(threads, len(cluster.plan) * each)
    return _tightest(threads, sample)


def _ask_worker(worker: "Worker") -> Workers | None:
    from distributed.utils import sync

    # The worker's own connection serves. A new client would become the default of its process.
    info = sync(worker.loop, worker.scheduler.identity, n_workers=_SAMPLE)
    return _tightest(info["total_threads"], info["workers"].values())


def _recent_answer(source: Any, ask: Callable[[Any], Workers | None]) -> Workers | None:
    when, found = _asked.get(source, (-math.inf, None))
    if time.monotonic() - when > _FRESH_SECONDS and (found := ask(source)):
        _asked[source] = time.monotonic(), found
    return found


def current_workers() -> Workers:
    """Describe the workers of the current client or task, or else this machine's threads.

    A task gets the same answer as the client, so that both build graphs with the same keys.
    """
    if scheduler := current_scheduler.get():
        return Workers(*scheduler.settings.workers)
    client, worker = computing_client(), _running_worker()
    found = None
    limit = (worker and worker.memory_manager.memory_limit) or math.inf
    if worker is not None and threading.get_ident() == worker.thread_id:
        # An `async def` task runs on the worker's event loop, and must not wait for the scheduler.
        found = Workers(worker.state.nthreads, limit, worker.state.nthreads)
    elif client is not None and client.status == "running":
        found = _recent_answer(client, _ask_client)
    elif worker is not None and _uses_default_client():
        found = _recent_answer(worker, _ask_worker)
    threads = dask.config.get("num_workers", None) or CPU_COUNT
    return found or Workers(threads, limit, threads)


def known_gpu_memory() -> int | None:
    """Return the bytes of a worker's GPU, if they are configured or reported."""
    if scheduler := current_scheduler.get():
        return scheduler.settings.gpu_memory
    if configured := dask.config.get("daskheat.gpu-memory", None):
        return parse_bytes(configured)
    if reported := current_workers().gpu_bytes:
        return reported
    cupy = sys.modules.get("cupy")
    if computing_client() is None and cupy is not None and cupy.cuda.is_available():
        return int(cupy.cuda.runtime.memGetInfo()[1])
    return None


def gpu_memory() -> int:
    """Return the bytes of a worker's GPU: as configured, as reported, or those of a small card."""
    return known_gpu_memory() or _SMALL_GPU_BYTES


def is_on_gpu(x: Array) -> bool:
    """Tell whether the chunks of ``x`` are dense, and live on GPUs."""
    meta = meta_of(x)
    return isinstance(meta, Placeholder) or on_device(meta)


def require_room(nbytes: float, work: str, remedy: str = "", like: Array | None = None) -> None:
    """Raise a `MemoryError` if one task must hold ``nbytes``, and a worker could not.

    If the task's chunks are ``like`` those of an array on GPUs, it is the GPU that must hold them.
    """
    if like is not None and is_on_gpu(like):
        # A guess at the GPU's size is good enough to choose tiles, but not to refuse work.
        limit, needed = known_gpu_memory() or math.inf, nbytes
        fits = nbytes <= limit
        memory, holders = "a GPU's memory", "GPUs"
    else:
        limit, needed = current_workers().limit, nbytes + INTERPRETER_BYTES
        fits = needed <= limit or nbytes <= limit / 2
        memory, holders = "a worker's memory limit", "workers"
    # The size is NaN where chunk sizes are unknown.
    if not fits and not math.isnan(nbytes):
        raise MemoryError(
            f"{work} holds {format_bytes(math.ceil(nbytes))} in one task, but {memory} is "
            f"{format_bytes(int(limit))}; use {holders} of "
            f"{format_bytes(math.ceil(needed / _USABLE_SHARE))} or more"
            f"{f', or {remedy}' if remedy else ''}"
        )
