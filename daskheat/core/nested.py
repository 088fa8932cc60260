"""Running a graph from inside a task, on the scheduler that runs that task. See `loops`."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache
from itertools import chain
from types import FrameType
from typing import Any, NamedTuple

from dask.base import tokenize
from dask.local import get_async, get_sync
from dask.task_spec import Alias, List
from dask.threaded import get as get_threaded

from daskheat.core.tasks import TileTask
from daskheat.indexing.owners import even_batches

# A task that waits for a cluster looks this often whether it is still wanted.
_POLL_SECONDS = 0.2
# A result that has not arrived after this time may be lost, and need the waiting task's thread.
_TRANSFER_SECONDS = 5
# The tasks of a step keep these annotations of their loop. Its resources stay with the loop.
_INHERITED = "retries", "workers", "allow_other_workers", "priority"
# A thread of `_pool` knows how many loops it is inside.
_thread = threading.local()


class Settings(NamedTuple):
    """What sized the tasks when the user made the call. A worker's own settings may differ."""

    chunk_size: int
    workers: Any
    gpu_memory: int | None
    uses_files: bool


@cache
def _pool(depth: int, threads: int) -> ThreadPoolExecutor:
    """Return the threads that all loops share. A loop waits only for those of a greater depth."""
    return ThreadPoolExecutor(threads, initializer=setattr, initargs=(_thread, "depth", depth + 1))


def _schedulers_in(thread: int) -> list[FrameType]:
    """Return the calls of Dask's local scheduler that a thread is in."""
    frame, found = sys._current_frames().get(thread), []
    # No name may be left that refers to this call's own frame. That cycle would keep the arrays
    # of all its callers until the next garbage collection.
    while frame is not None:
        if frame.f_code is get_async.__code__:
            found.append(frame)
        frame = frame.f_back
    return found


class LocalScheduler:
    """Runs graphs for the task ``key`` of a local scheduler, with its thread count and callbacks.

    Dask tells a task nothing about its scheduler, not even that Ctrl-C has ended it. So this reads
    the scheduler's frame. In a process of the multiprocessing scheduler there is none.
    """

    def __init__(self, key: Any, settings: Settings) -> None:
        self.settings, self._threads = settings, 1
        self._callbacks: list[tuple[Any, ...]] = []
        for thread in sys._current_frames():
            for frame in _schedulers_in(thread):
                if key in frame.f_locals.get("state", {}).get("running", ()):
                    self._follow(thread, frame)

    def _follow(self, thread: int, frame: FrameType) -> None:
        def stop_if_interrupted(*_: object) -> None:
            if frame not in _schedulers_in(thread):
                raise RuntimeError("the computation that this loop belongs to has ended")

        self._threads = frame.f_locals["num_workers"]
        # Profilers see each task of a step, but a step is no new computation to them.
        per_task = [(None, None, *x[2:4], None) for x in frame.f_locals["callbacks"]]
        self._callbacks = [(None, None, stop_if_interrupted, None, None), *per_task]

    def compute(self, graph: Any, keys: list[Any]) -> Any:
        """Return the results of these keys."""
        if self._threads == 1:
            return get_sync(graph, keys, callbacks=self._callbacks)
        pool = _pool(getattr(_thread, "depth", 0), self._threads)
        return get_threaded(graph, keys, pool=pool, callbacks=self._callbacks)

    persist = compute

    def share(self, key: Any, value: Any) -> Any:
        """Return what stands for ``value`` in a graph."""
        return value


async def _wait_briefly(future: Any) -> None:
    """Wait for a future for up to `_POLL_SECONDS`.

    Dask's own timeout raises an error that forms a reference cycle with all its callers' frames.
    The workers would then keep a body's arrays until the next garbage collection.
    """
    waiting = asyncio.ensure_future(future.exception(asynchronous=True))
    await asyncio.wait([waiting], timeout=_POLL_SECONDS)
    waiting.cancel()


def _is_future(node: Any, key: Any) -> bool:
    """Tell whether a graph with this ``node`` under ``key`` leaves that key to the cluster."""
    return node is None or (isinstance(node, Alias) and node.target == key)


class ClusterScheduler:
    """Runs graphs for a ``task`` on a worker, which hands its thread to other tasks meanwhile."""

    def __init__(self, task: Any, settings: Settings) -> None:
        import distributed

        self.settings, self._task, self._worker = settings, task, distributed.get_worker()
        self._options = {k: v for k, v in (task.annotations or {}).items() if k in _INHERITED}
        self._has_seceded = False
        #: The bytes of each input of a step so far, and a worker that held it.
        self._homes: dict[Any, tuple[int, str]] = {}

    @property
    def _client(self) -> Any:
        from distributed import get_client

        return get_client()

    def persist(self, graph: Any, keys: list[Any]) -> Any:
        """Start work on these keys, and return their futures."""
        return self._client.get(graph, keys, sync=False, **self._options)

    def wait(self, futures: list[Any]) -> None:
        """Wait until these are in memory, and raise the error of one that has failed."""
        from distributed import Reschedule, secede

        if not self._has_seceded:
            secede()
            self._has_seceded = True
        for future in futures:
            while not future.done() and self._task.state != "cancelled":
                self._client.sync(_wait_briefly, future)
            # This ends a cancelled task quietly. One that is still wanted starts again, which it
            # must if a value from `share` was lost with a worker.
            if future.cancelled() or self._task.state == "cancelled":
                raise Reschedule
            if future.status == "error":
                future.result()

    def compute(self, graph: Any, keys: list[Any]) -> Any:
        """Return the results of these keys."""
        if batches := self._batches(graph, keys):
            names = [(batch[0][0], tokenize(str(batch))) for batch in batches]
            pairs = zip(names, batches, strict=True)
            graph = {x: TileTask(x, list, List(*map(graph.get, batch))) for x, batch in pairs}
            found = dict(zip(chain(*batches), chain(*self._gathered(graph, names)), strict=True))
            return [found[key] for key in keys]
        return self._gathered(graph, keys)

    def _gathered(self, graph: Any, keys: list[Any]) -> Any:
        futures = self.persist(graph, keys)
        self.wait(futures)
        return self._client.gather(futures)

    def _batches(self, graph: Any, keys: list[Any]) -> list[list[Any]]:
        """Share out the tasks among the threads of the workers that hold their inputs.

        A pass over a matrix has a short task for each chunk, and the scheduler would take a tenth
        as long as they do. There are no batches unless all inputs are ready and fit in memory.
        """
        tasks = [graph.get(key) for key in keys]
        if len(tasks) < 2 or not all(isinstance(task, TileTask) for task in tasks):
            return []
        inputs = set().union(*(task.dependencies for task in tasks))
        own = inputs - frozenset.intersection(*(task.dependencies for task in tasks))
        if not all(_is_future(graph.get(key), key) for key in inputs):
            return []
        if unknown := list(own - self._homes.keys()):
            ask, scheduler = self._client.sync, self._client.scheduler
            if not all((copies := ask(scheduler.who_has, keys=unknown)).values()):
                return []
            nbytes = ask(scheduler.nbytes, keys=unknown, summary=False)
            self._homes |= {key: (nbytes[key], min(copies[key])) for key in unknown}
        homes = [[self._homes[key] for key in task.dependencies & own] for task in tasks]
        sizes = [sum(size for size, _ in places) for places in homes]
        holders = [max(places, default=(0, ""))[1] for places in homes]
        workers = self.settings.workers
        batches = even_batches(sizes, holders, workers.threads_each)
        # Dask's own scheduling finds work for idle workers, and spills between the tasks.
        fits = all(sum(sizes[i] for i in batch) <= workers.room / 2 for batch in batches)
        fills = len(tasks) > len(batches) >= workers.threads
        return [[keys[i] for i in batch] for batch in batches] if fits and fills else []

    def share(self, key: Any, value: Any) -> Any:
        """Return what stands for ``value`` in a graph, without sending it through the scheduler."""
        return self._client.scatter({key: value})[key]

    def fetch(self, key: Any) -> Any:
        """Return a result that is in some worker's memory. The thread is kept if that is quick."""
        [future] = self.persist({}, [key])
        try:
            return future.result(_TRANSFER_SECONDS)
        except TimeoutError:
            return self.compute({}, [key])[0]

    def hold(self, futures: list[Any]) -> None:
        """Keep these results for as long as any worker has the result of this task."""
        task, worker = self._task, self._worker

        async def keep(_futures: list[Any]) -> None:
            while task.state in ("executing", "long-running", "memory") or any(
                (await worker.scheduler.who_has(keys=[task.key])).values()
            ):
                await asyncio.sleep(_POLL_SECONDS)

        worker.loop.add_callback(keep, futures)


#: The scheduler of the loop that this code runs in, if any.
current_scheduler: ContextVar[LocalScheduler | ClusterScheduler | None] = ContextVar(
    "scheduler", default=None
)
