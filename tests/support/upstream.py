"""A pytest plugin that runs NumPy's and Dask's installed tests with `accelerate` on.

``make test-upstream`` uses it. NumPy's tests know nothing of Dask, so each accelerated function is
wrapped: its arrays are cut in two on every axis, and its results are computed. Small jobs are sent
to daskheat too, unless ``DASKHEAT_UPSTREAM=default`` is set.
"""

import functools
import os
import sys
import threading

import dask
import dask.array as da
import numpy as np

import daskheat as dh
from daskheat.acceleration import dask_names, numpy_names, one_task

_inside = threading.local()


def _chunked(x):
    if type(x) is list and np.asarray(x).dtype.kind in "biufc":
        x = np.asarray(x)
    if type(x) is not np.ndarray or not x.ndim or x.dtype.kind == "O":
        return x
    return da.from_array(x, [max(1, (n + 1) // 2) for n in x.shape])


def _computed(x):
    return x[()] if type(x) is np.ndarray and not x.ndim else x


def _through_dask(func):
    operands = 2 if func.__name__ in ("solve", "lstsq", "matmul", "convolve") else 1

    @functools.wraps(func)
    def call(*args, **kwargs):
        if getattr(_inside, "call", False):
            return func(*args, **kwargs)
        _inside.call = True
        try:
            lazy = func(*map(_chunked, args[:operands]), *args[operands:], **kwargs)
            if not isinstance(lazy, tuple):
                return _computed(dask.compute(lazy, scheduler="sync")[0])
            found = dask.compute(*lazy, scheduler="sync")
            return getattr(lazy, "_make", tuple)(map(_computed, found))
        finally:
            _inside.call = False

    return call


def pytest_configure(config):
    dh.accelerate()
    if os.environ.get("DASKHEAT_UPSTREAM") != "default":
        one_task._LONGEST_SIDE = one_task._LONGEST_CHUNK = -1
        dask_names._FEW_CELLS = dask_names._ONE_CALL_CELLS = dask_names._LITTLE_WORK = -1
    if any(name.startswith("numpy") for name in config.args):
        for func in numpy_names.NUMPY_NAMES:
            module = functools.reduce(getattr, func.__module__.split(".")[1:], np)
            setattr(module, func.__name__, _through_dask(func))


def pytest_collection_finish(session):
    """Drop NumPy's thousands of strided copies of its matrices. Chunking undoes their strides."""
    if module := sys.modules.get("numpy.linalg.tests.test_linalg"):
        module.CASES[:] = [case for case in module.CASES if "stride" not in case.name]
