"""The scheduler plugin, which gives the tasks of tiled algorithms their workers and their order.

As in ScaLAPACK and DPLASMA, tiles lie on a 2-D cyclic grid of the workers, and a task runs on the
owner of the tile that it writes. Left to itself, Dask would send each tile to the worker that holds
the newest panel, and would order tasks to free memory, not to shorten the critical path.

No idle worker steals a tile's tasks. They go elsewhere, within a few seconds, only if the owner is
paused, retiring or busy with other work. The ``workers=`` or ``resources=`` of the user's call
replace the owners, and its ``priority=`` comes before the order here.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any

from distributed import Scheduler, SchedulerPlugin
from distributed.scheduler import TaskState, WorkerState

from daskheat.core.tasks import CutTask, Tile, TileTask, Turn
from daskheat.indexing.owners import CyclicGrid

# A worker whose threads have all run other tasks for this long loses its tiles until they end.
_BUSY_SECONDS = 2
# The plugin looks this often for tasks that wait on such a worker.
_WATCH_SECONDS = 1


def _turn(task: TaskState) -> Turn | None:
    return task.run_spec.turn if isinstance(task.run_spec, TileTask) else None


def _is_tiled_work(task: TaskState) -> bool:
    """Tell whether a task has a turn, or has been put in order with those that have."""
    return bool(_turn(task)) or len(task.priority or ()) > 3


def _is_busy(worker: WorkerState) -> bool:
    slow = (x for x, seconds in worker.executing.items() if seconds > _BUSY_SECONDS)
    return sum(not (_is_tiled_work(x) or x in worker.long_running) for x in slow) >= worker.nthreads


def _is_restricted(task: TaskState) -> bool:
    return any([task.worker_restrictions, task.host_restrictions, task.resource_restrictions])


def _holder_of_input(task: TaskState) -> WorkerState | None:
    holders = (worker for source in task.dependencies for worker in source.who_has or ())
    return next((worker for worker in holders if not _is_busy(worker)), None)


class _Owner:
    """Stands for the set of workers that may run a task, and is worked out whenever Dask asks.

    So it follows the workers as they join and leave. Dask lets no other worker steal the task.
    """

    def __init__(self, scheduler: Scheduler, choose: Callable[[], WorkerState | None]) -> None:
        self._scheduler, self._choose = scheduler, choose

    def __iter__(self) -> Iterator[str]:
        running = self._scheduler.running
        if (owner := self._choose()) and owner in running:
            return iter([owner.address])
        return (x.address for x in [x for x in running if not _is_busy(x)] or running)

    def copy(self) -> set[str]:
        return set(self)


def _put_in_order(new: Iterable[Any]) -> None:
    """Order each graph's tasks by rank. Others come just before their readers, or else at once."""
    # In Dask's order each task follows those that it reads.
    tasks = sorted(new, key=lambda task: task.priority[-1])
    starts: dict[str, int] = {}
    places: dict[Any, tuple[int, int]] = {}
    for task in tasks:
        if (turn := _turn(task)) and turn.rank is not None:
            places[task] = starts.setdefault(turn.graph, task.priority[-1]), turn.rank
    for task in reversed(tasks):
        if task not in places and (readers := [places[x] for x in task.dependents if x in places]):
            places[task] = min(readers)
    for task in tasks:
        if task not in places and (inputs := [places[x] for x in task.dependencies if x in places]):
            places[task] = max(inputs)
    for task, place in places.items():
        # The user's priority and the age of the computation still come first.
        task.priority = *task.priority[:2], *place, task.priority[-1]


class TileScheduling(SchedulerPlugin):
    """Applies the `Turn` of each task, and keeps the cluster at work when it loses a worker."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self._next_place, self._is_watching = 0, False
        self._paused: set[WorkerState] = set()
        self._places = lru_cache(1)(self._list_places)

    def _list_places(self) -> list[WorkerState]:
        """List the workers for the grid. One with twice the threads of another appears twice."""
        workers = list(self.scheduler.workers.values())
        fewest = min((x.nthreads for x in workers), default=1)
        shares = [round(x.nthreads / max(1, fewest)) for x in workers]
        pairs = list(zip(workers, shares, strict=True))
        return [x for i in range(max(shares, default=0)) for x, share in pairs if i < share]

    def update_graph(self, scheduler: Scheduler, *, tasks: list[Any], **_: Any) -> None:
        """Set the priorities and the owners of new tasks, before any of them starts."""
        known = (scheduler.tasks[key] for key in tasks)
        new = [task for task in known if task.state == "released" and task.priority]
        # Dask takes many tasks with few inputs for roots, which it hands one by one to any worker.
        cuts = [x for x in new if isinstance(x.run_spec, CutTask) and scheduler.is_rootish(x)]
        if not (cuts or any(map(_turn, new))):
            return
        for task in cuts:
            self._restrict([task], partial(_holder_of_input, task))
        if not self._is_watching:
            self._is_watching = True
            self._unblock()
        _put_in_order(new)
        graphs: dict[Any, dict[Tile, list[TaskState]]] = defaultdict(lambda: defaultdict(list))
        for task in sorted(new, key=attrgetter("priority")):
            if not (turn := _turn(task)) or not turn.tile or _is_restricted(task):
                continue
            if isinstance(turn.tile, str):
                self._restrict([task], partial(scheduler.workers.get, turn.tile))
            else:
                graphs[turn.graph, turn.aspect][turn.tile].append(task)
        for (_token, aspect), tiles in graphs.items():
            rows, columns = (max(numbers) + 1 for numbers in zip(*tiles, strict=True))
            grid = CyclicGrid(rows, columns, aspect)
            # Matrices that are too small to cover the workers take turns, so that a batch does.
            first = self._next_place if len(tiles) < len(self._places()) else 0
            self._next_place += len(tiles)
            for tile, own in tiles.items():
                self._restrict(own, partial(self._owner, grid, first, tile))

    def _restrict(self, tasks: list[TaskState], choose: Callable[[], WorkerState | None]) -> None:
        owner: Any = _Owner(self.scheduler, choose)
        for task in tasks:
            task.worker_restrictions, task.loose_restrictions = owner, False

    def _owner(self, grid: CyclicGrid, first: int, tile: Tile) -> WorkerState | None:
        if not (places := self._places()):
            return None
        owner = places[(first + grid.owner(tile, len(places))) % len(places)]
        return None if _is_busy(owner) else owner

    def _unblock(self) -> None:
        """Take back the tasks that wait on a busy worker, or on one that has stayed paused.

        Dask would not let another worker steal a quick task, and all tiles may be waiting for one.
        """
        scheduler, before = self.scheduler, self._paused
        if scheduler.status.name == "running":
            scheduler.loop.call_later(_WATCH_SECONDS, self._unblock)
        self._paused = set(scheduler.workers.values()) - scheduler.running
        for worker in {*filter(_is_busy, scheduler.running), *before & self._paused}:
            for task in worker.processing - worker.executing.keys() - worker.long_running:
                if _is_tiled_work(task) and not _is_restricted(task):
                    self._restrict([task], lambda: None)
                owner: Any = task.worker_restrictions
                others = set(owner) if isinstance(owner, _Owner) else set()
                if others and worker.address not in others:
                    scheduler.transitions({task.key: "released"}, f"daskheat-{task.run_id}")

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        """Lay the grid anew."""
        self._places.cache_clear()

    def remove_worker(self, scheduler: Scheduler, worker: str, **event: Any) -> None:
        """Lay the grid anew, and start the tasks that Dask would leave in its queue.

        Dask queues the tasks that recompute a dead worker's results if the other workers are full,
        and only then takes back what filled them. It looks at its queue again when a task ends or
        a worker joins, so if neither happens, idle workers would wait for ever.
        """
        self._places.cache_clear()
        scheduler.stimulus_queue_slots_maybe_opened(stimulus_id=event["stimulus_id"])
