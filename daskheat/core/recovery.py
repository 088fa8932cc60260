"""Keeping a cluster at work after it has lost a worker.

When a worker dies, the scheduler of ``distributed`` goes through the lost results one by one. It
queues the tasks that load their inputs if the other workers are full, and may only afterwards take
back what filled them: tasks that were waiting for the dead worker's data. It looks at its queue
again when a task ends or a worker joins, so if neither happens, idle workers wait for ever. No
shape of graph rules that out, so a scheduler plugin looks at the queue after each loss.
"""

import sys
from contextlib import suppress
from typing import Any
from weakref import WeakSet

from dask.highlevelgraph import MaterializedLayer

_guarded: WeakSet[Any] = WeakSet()


def guard_clusters() -> None:
    """Give the plugin to the scheduler of each connected client, once."""
    # Without that module there is no client, and importing it is slow.
    if (distributed := sys.modules.get("distributed")) is None:
        return
    # Any client may be handed the graph, not only the default one.
    for client in list(distributed.Client._instances):
        if client.status == "running" and client not in _guarded:
            _guarded.add(client)
            # Building a graph must not wait for a scheduler, nor fail with one that is gone.
            client.loop.add_callback(_register, client)


class GuardedLayer(MaterializedLayer):
    """Tasks that guard the clusters when they are sent, as they may be older than the client."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        guard_clusters()
        return super().__reduce_ex__(protocol)


async def _register(client: Any) -> None:
    from distributed import SchedulerPlugin

    class ResumeQueue(SchedulerPlugin):
        name, idempotent = "daskheat-resume-queue", True

        def remove_worker(self, scheduler: Any, worker: str, **event: Any) -> None:
            scheduler.stimulus_queue_slots_maybe_opened(stimulus_id=event["stimulus_id"])

    # The client may have closed in the meantime.
    if client.status == "running":
        with suppress(OSError):
            await client.register_plugin(ResumeQueue())
