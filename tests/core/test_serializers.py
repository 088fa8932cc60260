"""Results of tasks travel between GPUs without a copy to the host."""

import importlib
import os
import pkgutil
import subprocess
import sys
from typing import Any, NamedTuple

import dask
import numpy as np
import pytest
from dask.callbacks import Callback
from distributed import protocol
from distributed.protocol.cuda import cuda_deserialize, cuda_serialize

import daskheat
from daskheat.core import serializers
from daskheat.linalg._lu.kernels.panels import Pending
from daskheat.linalg._lu.kernels.products import Products
from tests.support.devices import STANDIN
from tests.support.standin import DeviceArray, xp
from tests.test_every_function import CASES, CHUNKS, A, as_tuple

# What distributed uses between GPUs.
SERIALIZERS = ("cuda", "dask", "pickle")

# Importing daskheat does this where CuPy is installed, but it knows nothing of the stand-in.
serializers.register()


@pytest.fixture
def send(monkeypatch):
    """Pass a value through a message. A device array's frame names it, as a pointer would."""
    memory = []

    def dumps(array):
        memory.append(array)
        return {}, [str(len(memory) - 1).encode()]

    def download(*_):
        raise AssertionError("a device array was copied to the host")

    monkeypatch.setitem(cuda_serialize._lookup, DeviceArray, dumps)
    monkeypatch.setitem(protocol.dask_serialize._lookup, DeviceArray, download)
    monkeypatch.setitem(cuda_deserialize._lookup, DeviceArray, lambda _, x: memory[int(x[0])])

    def send(value):
        with monkeypatch.context() as patch:
            patch.setattr(DeviceArray, "__reduce__", download)
            message = {"data": protocol.to_serialize(value)}
            return protocol.loads(protocol.dumps(message, SERIALIZERS, "raise"))["data"]

    return send


def records_of_kernels():
    names = [module.name for module in pkgutil.walk_packages(daskheat.__path__, "daskheat.")]
    modules = [importlib.import_module(name) for name in names if ".kernels" in name]
    members = [member for module in modules for member in vars(module).values()]
    return {x for x in members if isinstance(x, type) and issubclass(x, tuple)}


def test_every_named_tuple_of_the_kernels(send):
    records, array = records_of_kernels(), xp.ones(2)
    assert Pending in records
    for record in records:
        fields = [*[None] * (len(record._fields) - 1), array]
        found = send(record(*fields))
        assert type(found) is record
        assert all(a is b for a, b in zip(found, fields, strict=True))


def test_nested_and_mixed_fields(send):
    one, two = xp.ones(2), xp.zeros(3)
    ((_, found),) = send([(0, Products(Products(3, [None, one]), {"a": np.arange(3), "b": two}))])
    (number, (nothing, first)), rest = found
    assert (type(found), type(found[0]), number, nothing) == (Products, Products, 3, None)
    assert (first is one, rest["b"] is two, rest["a"].tolist()) == (True, True, [0, 1, 2])


@pytest.mark.synchronous
@pytest.mark.parametrize("name", CASES)
def test_every_result_of_every_function(name, send):
    results = []
    with Callback(posttask=lambda key, result, *_: results.append(result)):
        dask.compute(*as_tuple(CASES[name][0](STANDIN.array(A, CHUNKS))), optimize_graph=False)
    assert results
    assert [type(send(result)) for result in results] == list(map(type, results))


class Foreign(NamedTuple):
    array: Any


@pytest.mark.parametrize("value", [Products(np.ones(3), np.eye(2)), Foreign(xp.ones(2)), (1, "a")])
def test_other_tuples_are_pickled_as_before(value):
    header, frames = protocol.serialize(value, SERIALIZERS)
    assert header["serializer"] == "pickle"
    assert frames == protocol.serialize(value, ["pickle"])[1]


WORKER = """
import pickle, sys
import daskheat
from distributed import protocol
import cupy
from daskheat.indexing.budget import Budget as Record

protocol.cuda_serialize.register(cupy.ndarray, lambda array: ({}, [b"on the GPU"]))
protocol.cuda_deserialize.register(cupy.ndarray, lambda _, frames: bytes(frames[0]))
if sys.argv[1] == "send":
    record = Record(*[cupy.ndarray()] * len(Record._fields))
    pickle.dump(protocol.serialize(record, ["cuda"], "raise"), sys.stdout.buffer)
else:
    record = protocol.deserialize(*pickle.load(sys.stdin.buffer))
    print(type(record) is Record, record[0].decode())
"""


@pytest.mark.slow
def test_workers_that_import_daskheat_first_send_and_receive(tmp_path):
    (tmp_path / "cupy.py").write_text("class ndarray:\n    strides = ()\n")
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    message = b""
    for role in ("send", "receive"):
        command = [sys.executable, "-c", WORKER, role]
        message = subprocess.check_output(command, input=message, env=env, timeout=60)
    assert message.strip() == b"True on the GPU"


@pytest.mark.slow
def test_without_cupy_importing_adds_no_finder_and_leaves_distributed_out():
    code = (
        "import sys; sys.modules['cupy'] = None; "
        "import dask.array; finders = list(sys.meta_path); import daskheat; "
        "print(sys.meta_path == finders, 'distributed' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60)
    assert printed.split() == ["True", "False"]


def test_a_worker_registers_it_by_unpickling_a_task(client):
    def serializer(record):
        from distributed.protocol.cuda import cuda_deserialize

        return cuda_deserialize.dispatch(type(record)).__module__

    assert client.submit(serializer, Products(1, 2)).result() == "daskheat.core.serializers"
