"""Watching what a graph computes."""

import dask
import numpy as np
from dask.callbacks import Callback
from dask.utils import key_split

from tests.support.standin import DeviceArray


def no_compute():
    """Return a context in which computing anything fails the test."""

    def refuse(*args, **kwargs):
        raise AssertionError("something was computed while the graph was being built")

    return dask.config.set(scheduler=refuse)


def held_bytes(value, inputs=()):
    """Count the arrays in ``value``, each at its expanded size or its base's, if that is more.

    The objects with the ids ``inputs`` count at their own size.
    """
    if id(value) in inputs:
        return value.nbytes
    if isinstance(value, DeviceArray):
        value = value._values
    if hasattr(value, "nbytes"):
        base = getattr(value, "base", None)
        return max(value.nbytes, base.nbytes if isinstance(base, np.ndarray) else 0)
    if isinstance(value, dict):
        value = list(value.values())
    elif hasattr(value, "__dataclass_fields__"):
        value = [getattr(value, name) for name in value.__dataclass_fields__]
    return sum(held_bytes(x, inputs) for x in value) if isinstance(value, list | tuple) else 0


def largest_result(*arrays):
    """Compute ``arrays`` unoptimized and return the most bytes that any task returns.

    The chunks of `dask.array.from_array` count at their own size, though they are views.
    """
    graph = {key: task for x in arrays for key, task in x.dask.items()}
    sizes, inputs = [0], {id(chunk) for chunk in graph.values() if hasattr(chunk, "nbytes")}
    kept = []  # so that no later result gets an input's id

    def record(key, result, *_):
        if key_split(key) == "array":
            kept.append(result)
            inputs.add(id(result))
        sizes.append(held_bytes(result, inputs))

    with Callback(posttask=record):
        dask.get(graph, [x.__dask_keys__() for x in arrays])
    return max(sizes)
