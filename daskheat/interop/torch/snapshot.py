"""A frozen copy of a torch module, which travels once to each worker.

``map_blocks`` puts its function in every task, and a scheduler pickles each task by itself. So
a scheduler passes on only a snapshot's token, and a worker asks for the rest when it first needs
it. The scheduler's tasks keep the snapshot alive for workers that arrive later.
"""

import asyncio
import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

from daskheat.core.adapter import tokenize
from daskheat.interop.torch.pickling import Pickled

# How many snapshots a worker keeps between tasks.
_KEPT = 8
_alive: "weakref.WeakValueDictionary[str, Snapshot]" = weakref.WeakValueDictionary()
_fetching = threading.Lock()


class Snapshot:
    """A pickled callable and the tensors that it holds, named by their values."""

    def __init__(self, pickled: Pickled, token: str = "") -> None:
        self.pickled = pickled
        self.token = token or tokenize(
            pickled.code, list(map(tuple, pickled.memories)), pickled.scripts
        )
        self._parameters: dict[Any, dict[Any, Any]] = {}
        self._copies: dict[tuple[Any, int], Callable[..., Any]] = {}
        self._lock = threading.Lock()

    def on(self, device: Any) -> Callable[..., Any]:
        """Return this thread's copy. Threads share the parameters, and nothing else."""
        key = device, threading.get_ident()
        with self._lock:
            if key not in self._copies:
                shared = self._parameters.setdefault(device, {})
                self._copies[key] = self.pickled.load(device, shared)
            return self._copies[key]

    def __dask_tokenize__(self) -> str:
        return self.token

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, (self.token, self.pickled)


class Ticket:
    """What a scheduler holds, and sends to workers, in place of a snapshot."""

    def __init__(self, token: str, held: Snapshot | None = None) -> None:
        self.token, self._held = token, held

    def on(self, device: Any) -> Callable[..., Any]:
        """Like `Snapshot.on`."""
        with _fetching:
            snapshot = self._held or _fetch(self.token)
        return snapshot.on(device)

    def __dask_tokenize__(self) -> str:
        return self.token

    def __reduce__(self) -> tuple[Any, ...]:
        return Ticket, (self.token,)


def _receive(token: str, pickled: Pickled) -> Snapshot | Ticket:
    snapshot = _alive.setdefault(token, Snapshot(pickled, token))
    return Ticket(token, snapshot) if _in_scheduler() else snapshot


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

    return _alive.get(token) or Snapshot(get_client().run_on_scheduler(_hand_out, token), token)


def _hand_out(token: str) -> Pickled:
    return _alive[token].pickled
