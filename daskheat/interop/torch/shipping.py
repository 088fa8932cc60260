"""Sending a snapshot once to each worker.

``map_blocks`` puts its function in every task, and a scheduler pickles each task by itself. So
a scheduler passes on only a snapshot's token, and a worker asks for the rest when it first needs
it. The scheduler's tasks keep the snapshot alive for workers that arrive later.
"""

import asyncio
import functools
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from daskheat.interop.torch.snapshot import Snapshot

# How many snapshots a worker keeps between tasks.
_KEPT = 8
_alive: "weakref.WeakValueDictionary[str, Snapshot]" = weakref.WeakValueDictionary()
_fetching = threading.Lock()


@dataclass
class Shipped:
    """A snapshot and its token. It pickles whole, except on its way out of a scheduler."""

    token: str
    snapshot: Snapshot | None
    in_scheduler: bool = False

    def on(self, device: Any) -> Callable[..., Any]:
        """Like `Snapshot.on`."""
        with _fetching:
            snapshot = self.snapshot or _fetch(self.token)
        return snapshot.on(device)

    def __dask_tokenize__(self) -> str:
        return self.token

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, (self.token, None if self.in_scheduler else self.snapshot)


def _receive(token: str, snapshot: Snapshot | None) -> Shipped:
    return Shipped(token, snapshot and _alive.setdefault(token, snapshot), _in_scheduler())


def _in_scheduler() -> bool:
    """Tell a scheduler's event loop from the user's threads, which may share its process."""
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        return False
    from distributed import Scheduler

    return any(scheduler.loop.asyncio_loop is loop for scheduler in list(Scheduler._instances))


@functools.lru_cache(_KEPT)
def _fetch(token: str) -> Snapshot:
    from distributed import get_client

    return _alive.get(token) or get_client().run_on_scheduler(_hand_out, token)


def _hand_out(token: str) -> Snapshot:
    return _alive[token]
