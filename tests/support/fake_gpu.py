"""The stand-in as the module ``cupy``, with the download that it otherwise refuses."""

import sys
from contextlib import contextmanager, nullcontext
from types import ModuleType, SimpleNamespace

import pytest

from tests.support import standin

_patches = pytest.MonkeyPatch()


def _plug_in():
    cupy = ModuleType("cupy")
    vars(cupy).update({k: v for k, v in vars(standin.xp).items() if not k.startswith("_")})
    runtime = SimpleNamespace(deviceSynchronize=lambda: None, memGetInfo=lambda: (2**34, 2**34))
    cupy.cuda = SimpleNamespace(is_available=lambda: True, runtime=runtime)
    _patches.setitem(sys.modules, "cupy", cupy)
    _patches.setattr(standin.DeviceArray, "get", standin.to_host)


def _unplug():
    _patches.undo()


def dask_setup(worker):
    """Give the module to a worker that preloads this file."""
    _plug_in()


@contextmanager
def fake_gpu_on_workers(client):
    """Give the module to the workers of ``client`` alone."""
    try:
        client.run(_plug_in)
        yield
    finally:
        client.run(_unplug)


@contextmanager
def fake_gpu(client=None):
    """Yield the module, which the workers of ``client`` have too."""
    _plug_in()
    try:
        with fake_gpu_on_workers(client) if client else nullcontext():
            yield sys.modules["cupy"]
    finally:
        _unplug()
