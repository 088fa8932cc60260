"""Counting what each Dask task asks of the stand-in. It needs no CuPy."""

import re
from contextlib import contextmanager
from dataclasses import dataclass, field

import dask
import numpy as np
from dask.callbacks import Callback

from tests.support import cupy_surface as surface
from tests.support.standin import DeviceArray, cusolver
from tests.support.standin.calls import observing

_UPDATE_WORDS = ("update", "apply", "form-q")


@dataclass
class TaskCount:
    """CuPy's names for the calls of one task that launch work, and for those that wait for it."""

    label: str
    launches: list[str] = field(default_factory=list)
    syncs: list[str] = field(default_factory=list)

    @property
    def updates(self):
        return any(word in self.label for word in _UPDATE_WORDS)


@dataclass
class Counts:
    """A call counts once, though CuPy may launch several kernels for it, or read twice."""

    tasks: list[TaskCount] = field(default_factory=list)

    @property
    def launches(self):
        return sum(len(task.launches) for task in self.tasks)

    @property
    def syncs(self):
        return sum(len(task.syncs) for task in self.tasks)

    @property
    def most_syncs(self):
        return max((len(task.syncs) for task in self.tasks), default=0)

    @property
    def update_syncs(self):
        return sum(len(task.syncs) for task in self.tasks if task.updates)


def _arrays(value):
    if isinstance(value, DeviceArray):
        yield value._values
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _arrays(item)


def _has_mask(key):
    parts = key if isinstance(key, tuple) else (key,)
    return any(getattr(part, "dtype", None) == np.bool_ and part.size for part in parts)


def syncs(call):
    """Tell whether CuPy reads from the device, and so waits for it, during a `Call`."""
    name = call.path.rpartition(".")[2]
    if name in ("__getitem__", "__setitem__"):
        return _has_mask(call.args[1])
    if name == "repeat":
        return any(isinstance(count, DeviceArray) for count in call.args[1:])
    if name == "where":
        return len(call.args) == 1 and call.args[0].size > 0
    checked = name in cusolver.LINALG and cusolver.checks_status()
    return (checked or name in surface.READING_BACK) and any(x.size for x in _arrays(call.args))


def launches(call):
    """Tell whether a `Call` gives the device work."""
    name = call.path.rpartition(".")[2]
    if name in surface.VIEWS or name == "item":
        return False
    given, made = list(_arrays(call.args)), list(_arrays(call.result))
    if name in surface.COPIES or name in ("__getitem__", "conj", "conjugate"):
        return any(x.size and not any(np.may_share_memory(x, y) for y in given) for x in made)
    return call.error is not None or any(x.size for x in made + given)


@contextmanager
def counting(also=lambda task, call: None):
    """Run Dask synchronously, and yield the `Counts` of its tasks. Only blockwise ones are fused.

    ``also`` is told of every call, with its `TaskCount`, or with ``None`` outside a task.
    """
    counts, running = Counts(), []

    def start(key, *_):
        name = key[0] if isinstance(key, tuple) else key
        running.append(TaskCount(re.sub(r"-[0-9a-f]{32}.*", "", str(name))))
        counts.tasks.append(running[-1])

    def count(call):
        task = running[-1] if running else None
        if task and launches(call):
            task.launches.append(call.path)
        if task and syncs(call):
            task.syncs.append(call.path)
        also(task, call)

    def stop(*_):
        running.clear()

    with (
        dask.config.set({"scheduler": "synchronous", "optimization.fuse.active": False}),
        Callback(pretask=start, posttask=stop, finish=stop),
        observing(count),
    ):
        yield counts
