"""A frozen copy of a torch module, which travels once to each worker.

``map_blocks`` puts its function in every task, and a scheduler pickles each task by itself. So
a scheduler passes on only a snapshot's token, and a worker asks for the rest when it first needs
it. The scheduler's tasks keep the snapshot alive for workers that arrive later.
"""

import asyncio
import functools
import io
import pickle
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from dask.base import tokenize

from daskheat.interop.torch_arrays import require_torch

# How many snapshots a worker keeps between tasks.
_KEPT = 8
_alive: "weakref.WeakValueDictionary[str, Snapshot]" = weakref.WeakValueDictionary()
_fetching = threading.Lock()


class _Weight(NamedTuple):
    """A tensor, as bytes: torch's own pickles hold addresses, and NumPy lacks some dtypes."""

    data: np.ndarray
    dtype: str
    shape: tuple[int, ...]
    is_parameter: bool

    @classmethod
    def of(cls, tensor: Any) -> "_Weight":
        torch = require_torch()
        flat = torch.empty(tensor.numel(), dtype=tensor.dtype, device="cpu")
        flat.view(tensor.shape).copy_(tensor.detach())
        dtype = str(tensor.dtype).removeprefix("torch.")
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        return cls(flat.view(torch.uint8).numpy(), dtype, tuple(tensor.shape), is_parameter)

    def on(self, device: Any) -> Any:
        torch = require_torch()
        tensor = torch.empty(self.shape, dtype=getattr(torch, self.dtype), device=device)
        tensor.view(-1).view(torch.uint8).copy_(torch.tensor(self.data))
        return torch.nn.Parameter(tensor, requires_grad=False) if self.is_parameter else tensor


class Snapshot:
    """A pickled callable and the tensors that it holds, named by their values."""

    def __init__(self, token: str, code: bytes, weights: list[_Weight]) -> None:
        self.token, self.code, self.weights = token, code, weights
        self._parameters: dict[tuple[Any, int], Any] = {}
        self._copies: dict[tuple[Any, int], Callable[..., Any]] = {}
        self._lock = threading.Lock()

    @classmethod
    def of(cls, func: Callable[..., Any]) -> "Snapshot":
        """Copy ``func`` as it is now."""
        torch = require_torch()
        found: dict[int, tuple[int, Any]] = {}

        class Pickler(cloudpickle.Pickler):
            def persistent_id(self, value: Any) -> int | None:
                plain = type(value) in (torch.Tensor, torch.nn.Parameter)
                if not plain or value.layout != torch.strided or value.is_quantized:
                    return None
                return found.setdefault(id(value), (len(found), value))[0]

        file = io.BytesIO()
        Pickler(file).dump(func)
        code, weights = file.getvalue(), [_Weight.of(tensor) for _, tensor in found.values()]
        return cls(tokenize(code, list(map(tuple, weights))), code, weights)

    def on(self, device: Any) -> Callable[..., Any]:
        """Return this thread's copy. Threads share the parameters, and nothing else."""
        key = device, threading.get_ident()
        with self._lock:
            if key not in self._copies:
                self._copies[key] = self._load(device)
            return self._copies[key]

    def _load(self, device: Any) -> Callable[..., Any]:
        @functools.cache  # Tied weights stay tied.
        def tensor(number: int) -> Any:
            weight = self.weights[number]
            if not weight.is_parameter:
                return weight.on(device)
            if (device, number) not in self._parameters:
                self._parameters[device, number] = weight.on(device)
            return self._parameters[device, number]

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, number: int) -> Any:
                return tensor(number)

        func: Any = Unpickler(io.BytesIO(self.code)).load()
        return func.to(device).eval() if isinstance(func, require_torch().nn.Module) else func

    def __dask_tokenize__(self) -> str:
        return self.token

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, (self.token, self.code, self.weights)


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


def _receive(token: str, code: bytes, weights: list[_Weight]) -> Snapshot | Ticket:
    snapshot = _alive.setdefault(token, Snapshot(token, code, weights))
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

    return _alive.get(token) or Snapshot(token, *get_client().run_on_scheduler(_hand_out, token))


def _hand_out(token: str) -> tuple[bytes, list[_Weight]]:
    snapshot = _alive[token]
    return snapshot.code, snapshot.weights
