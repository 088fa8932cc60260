"""Recording the stand-in's calls, and comparing them with CuPy's replies."""

import os
import pickle
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tests.support import counting
from tests.support.replay.messages import Operand, Request, mapped, outcome
from tests.support.standin import DeviceArray, cusolver

#: Where the Makefile puts CuPy. On the path, it would pass for a GPU's.
CUPY_FOLDER = Path(sys.prefix, "cupy")
NOT_INSTALLED = f"needs CuPy in {CUPY_FOLDER}, where make test and make bench put it on Linux"


def installed():
    return (CUPY_FOLDER / "cupy").is_dir()


def _owner(values):
    while (base := getattr(values, "base", None)) is not None:
        values = base
    return id(values)


def _answer(call):
    name = call.path.rpartition(".")[2]
    if name in ("__getitem__", "__setitem__"):
        key = call.args[1] if isinstance(call.args[1], tuple) else (call.args[1],)
        masks = [part for part in key if getattr(part, "dtype", None) == np.bool_]
        return np.count_nonzero(getattr(masks[0], "_values", masks[0])) if masks else 0
    if name in ("argwhere", "compress", "flatnonzero", "nonzero", "where") and counting.syncs(call):
        return np.count_nonzero(call.args[0]._values)
    if name in ("bincount", "unique") and not call.error:
        first = call.result[0] if isinstance(call.result, tuple) else call.result
        return len(first) - (name == "bincount")
    return 0


class _Expected(NamedTuple):
    outcome: Any
    syncs: bool
    #: A failure that depends on values, which CuPy cannot repeat.
    numerical: bool


def _describe(call):
    """Return the pickled request for a call, and what the stand-in made of it."""
    buffers = {}

    def layout(value):
        if isinstance(value, np.ndarray) and value.dtype.kind in "fc":
            return np.zeros_like(value)  # so that uploads of one shape are one request
        if not isinstance(value, DeviceArray):
            return value
        values = value._values
        address = values.__array_interface__["data"][0]
        number, first = buffers.setdefault(_owner(values), (len(buffers), address))
        return Operand(values.shape, values.dtype.char, values.strides, number, address - first)

    def buffer_of(array):
        return buffers.get(_owner(array._values), (None,))[0]

    args, kwargs = mapped(layout, (call.args, call.kwargs))
    request = Request(call.path, args, kwargs, cusolver.checks_status(), int(_answer(call)))
    found = (
        type(call.error).__name__ if call.error else outcome(call.result, DeviceArray, buffer_of)
    )
    numerical = isinstance(call.error, np.linalg.LinAlgError) and request.checks_status
    return pickle.dumps(request), _Expected(found, counting.syncs(call), numerical)


class Recording:
    """Calls to repeat on CuPy. Each distinct one is repeated once."""

    def __init__(self):
        self._expected, self._replies, self._in_tasks = {}, {}, Counter()

    @contextmanager
    def counting(self):
        """Record, and yield the stand-in's own `Counts`."""
        with counting.counting(self._record) as counts:
            yield counts

    def _record(self, task, call):
        request, self._expected[request] = _describe(call)
        self._in_tasks[request] += task is not None

    def _replay(self):
        if requests := [request for request in self._expected if request not in self._replies]:
            path = os.pathsep.join([str(CUPY_FOLDER), *sys.path])
            done = subprocess.run(
                [sys.executable, "-m", __package__],
                input=pickle.dumps(requests),
                stdout=subprocess.PIPE,
                env=os.environ | {"PYTHONPATH": path},
                check=True,
            )
            self._replies.update(zip(requests, pickle.loads(done.stdout), strict=True))
        return self._replies.items()

    def totals(self):
        """Return CuPy's counts for the calls in tasks.

        A launch is a kernel, or a call of cuBLAS, cuSOLVER or Thrust. A copy is an upload, a
        memset or a memcpy on the device. A read is a download, of which a sync may have several.
        """
        return {
            kind: sum(getattr(reply, kind) * self._in_tasks[x] for x, reply in self._replay())
            for kind in ("launches", "copies", "reads")
        }

    def differences(self):
        """Return a description of each call that CuPy answers otherwise than the stand-in."""
        found = []
        for request, reply in self._replay():
            expected = self._expected[request]
            ours, theirs = (expected.outcome, expected.syncs), (reply.outcome, reply.reads > 0)
            if ours != theirs and not expected.numerical:
                path, args, kwargs, *_ = pickle.loads(request)
                found.append(
                    f"{path} of {args} {kwargs}\n  stand-in (result, syncs): {ours}"
                    f"\n  CuPy: {theirs} {reply.message}"
                )
        return found
