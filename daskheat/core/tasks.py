"""daskheat's kinds of Dask task. They carry what must outlive Dask's optimization of a graph.

Layer annotations would not: by default they are dropped before the scheduler sees them.
"""

import sys
from collections.abc import Callable
from copy import copy
from typing import Any, NamedTuple, Self

from dask.task_spec import Task, TaskRef

Key = tuple[Any, ...]
#: The row and column of a tile in its matrix.
Tile = tuple[int, int]


def nothing(*_: object) -> None:
    """Let other tasks wait for some results without fetching them."""


def after(_awaited: object, value: Any) -> Any:
    """Return ``value``, once another task has run."""
    return value


class PlainTask(Task):
    """A task that gives daskheat's plugin to the scheduler that receives it.

    A plugin that the client registered could arrive after the first graph, or at another cluster.
    """

    __slots__ = ()

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        if module := sys.modules.get("distributed.scheduler"):
            for scheduler in module.Scheduler._instances:
                if "daskheat" not in scheduler.plugins:
                    from daskheat.core.scheduling import TileScheduling

                    scheduler.add_plugin(TileScheduling(scheduler), name="daskheat")

    def waiting_for(self, key: Key) -> Self:
        """Return the same task, which also waits for another."""
        task, work = copy(self), Task(None, self.func, *self.args)
        Task.__init__(task, self.key, after, TaskRef(key), work)
        return task


class CutTask(PlainTask):
    """A task that cuts a block out of one larger result, and so should run where that lies."""

    __slots__ = ()


class Turn(NamedTuple):
    """When and where a task of a tiled algorithm runs on a cluster."""

    #: The token of its graph.
    graph: str
    #: The matrix's height over its width, which shapes the grid of workers.
    aspect: float
    #: Of the graph's tasks that are ready on a worker, the one with the lowest rank runs first.
    #: Without one, Dask's own order holds.
    rank: int | None
    #: It runs on the owner of this tile, or at this address. Otherwise Dask sends it to its inputs.
    tile: Tile | str | None


class TileTask(PlainTask):
    """A task that Dask's optimization leaves as it is, and that may have a `Turn`.

    A scheduler that knows nothing of turns gives the same values. With ``uses_files``, the task's
    result and inputs may lie in files, as `tile_files` describes.
    """

    __slots__ = ("turn", "uses_files")
    block_fusion = True

    def __init__(
        self, key: Any, func: Any, /, *args: Any, turn: Turn | None = None, uses_files: bool = False
    ) -> None:
        super().__init__(key, func, *args)
        self.turn, self.uses_files = turn, uses_files

    def __call__(self, values: Any = ()) -> Any:
        if self.uses_files and (task := worker_task(self.func)):
            from daskheat.core.tile_files import TileFiles

            TileFiles.admit(task)
        return super().__call__(values)


def worker_task(func: Callable[..., Any]) -> Any:
    """Return the worker's record of the running task, if a cluster runs ``func`` as that task.

    A task on a worker may also use a local scheduler, whose tasks are unknown to the cluster.
    """
    if (module := sys.modules.get("distributed.worker")) is None:
        return None
    if (key := getattr(module.thread_state, "key", None)) is None:
        return None
    task = module.get_worker().state.tasks.get(key)
    return task if getattr(getattr(task, "run_spec", None), "func", None) is func else None
