"""Keeping placed tasks from being stolen. This runs on the scheduler."""

from typing import Any

from distributed import Scheduler, SchedulerPlugin

#: The annotation that marks a task of `daskheat.place`.
PLACED = "daskheat_placed"


class KeepWithOwner(SchedulerPlugin):
    """Makes a placed task's loose restriction strict for as long as a worker is assigned to it.

    Idle workers may steal a task whose restriction is loose, and a strict one would wait
    for ever for a dead worker.
    """

    name = "daskheat-keep-with-owner"
    idempotent = True

    async def start(self, scheduler: Scheduler) -> None:
        """Remember the scheduler."""
        self._scheduler = scheduler

    def transition(self, key: Any, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        """Tighten the restriction when the task is assigned, and loosen it afterwards."""
        if "processing" in (start, finish):
            task = self._scheduler.tasks.get(key)
            if task is not None and task.annotations and PLACED in task.annotations:
                task.loose_restrictions = finish != "processing"
