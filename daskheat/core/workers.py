"""What the workers that will run a graph can hold, as far as that is known while it is built."""

import math
import sys
import time
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

import dask
from dask.system import CPU_COUNT
from dask.utils import format_bytes, parse_bytes

if TYPE_CHECKING:
    from distributed import Client

# A worker pauses at this share of its limit, and Python with its libraries takes so many bytes.
_USABLE_SHARE, _INTERPRETER_BYTES = 0.8, 192 * 2**20
# Workers are taken to be like the first few. One answer serves all the graphs of a call.
_SAMPLE, _FRESH_SECONDS = 16, 1.0
_SMALL_GPU_BYTES = 16 * 2**30


class Workers(NamedTuple):
    """All threads together, and the memory limit and the threads of the tightest worker."""

    threads: int
    limit: float = math.inf
    threads_each: int = 1
    #: The memory of that worker's GPU, if it reports any.
    gpu_bytes: int | None = None

    @property
    def room(self) -> float:
        """The bytes that one task may hold at once: its inputs, its result and its scratch."""
        usable = max(_USABLE_SHARE * self.limit - _INTERPRETER_BYTES, self.limit / 8)
        return usable / self.threads_each


_asked: "WeakKeyDictionary[Client, tuple[float, Workers]]" = WeakKeyDictionary()


def computing_client() -> "Client | None":
    """Return the client that ``compute()`` would use, if any."""
    # Without that module there is no client, and importing it is slow.
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    scheduler = dask.config.get("scheduler", None)
    client: Client | None = scheduler if isinstance(scheduler, distributed.Client) else None
    if scheduler in (None, "distributed", "dask.distributed"):
        try:
            client = distributed.Client.current()
        except ValueError:
            return None
    return client


def _ask(client: "Client") -> Workers | None:
    info: Any = client.scheduler_info(n_workers=_SAMPLE)
    total = info.get("total_threads", 0)
    sample = info.get("workers", {}).values()
    sizes = [(x["memory_limit"], x["nthreads"]) for x in sample]
    gpu = min(filter(None, (x.get("gpu", {}).get("memory-total") for x in sample)), default=None)
    # The workers of dask-jobqueue are often still in the queue, but their job says what they are.
    cluster: Any = client.cluster
    if (job := getattr(cluster, "_dummy_job", None)) is not None:
        sizes.append((job.worker_memory / job.worker_processes, job.worker_process_threads))
        total = max(total, len(cluster.plan) * job.worker_process_threads)
    found = (Workers(max(total, each), limit or math.inf, each, gpu) for limit, each in sizes)
    return min(found, key=lambda workers: workers.room, default=None)


def current_workers() -> Workers:
    """Describe the workers of the current client, or else this machine's threads."""
    client = computing_client()
    if client is not None and client.status == "running":
        when, found = _asked.get(client, (-math.inf, None))
        if time.monotonic() - when > _FRESH_SECONDS and (found := _ask(client)):
            _asked[client] = time.monotonic(), found
        if found:
            return found
    return Workers(threads := dask.config.get("num_workers", None) or CPU_COUNT, math.inf, threads)


def gpu_memory() -> int:
    """Return the bytes of a worker's GPU: as configured, as reported, or those of a small card."""
    if configured := dask.config.get("daskheat.gpu-memory", None):
        return parse_bytes(configured)
    cupy = sys.modules.get("cupy")
    if computing_client() is None and cupy is not None and cupy.cuda.is_available():
        return int(cupy.cuda.runtime.memGetInfo()[1])
    return current_workers().gpu_bytes or _SMALL_GPU_BYTES


def require_room(nbytes: float, work: str, remedy: str = "") -> None:
    """Raise a `MemoryError` if one task must hold ``nbytes``, and a worker could not."""
    limit = current_workers().limit
    if nbytes + _INTERPRETER_BYTES > limit and nbytes > limit / 2:
        needed = format_bytes(math.ceil((nbytes + _INTERPRETER_BYTES) / _USABLE_SHARE))
        raise MemoryError(
            f"{work} holds {format_bytes(math.ceil(nbytes))} in one task, but a worker's memory "
            f"limit is {format_bytes(int(limit))}; use workers of {needed} or more"
            f"{f', or {remedy}' if remedy else ''}"
        )
