"""Peak memory of a call, whichever library or worker process allocates it."""

import ctypes
import gc
import multiprocessing
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection
from typing import Any

import psutil

_SAMPLE_SECONDS = 0.002


def peak_growth(call: Callable[[], Any]) -> tuple[Any, int]:
    """Return ``call()``, and how far resident memory rose here and in child processes, in bytes."""
    gc.collect()
    # glibc keeps freed pages, whose reuse would not count as growth.
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)
    watcher = _watcher()
    watcher.send("start")
    watcher.recv()
    try:
        result = call()
    finally:
        watcher.send("stop")
        growth = watcher.recv()
    return result, growth


@cache
def _watcher() -> Connection:
    # A thread could not sample while a contender holds the GIL.
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    context.Process(target=_watch, args=(os.getpid(), theirs), daemon=True).start()
    return ours


def _watch(pid: int, pipe: Connection) -> None:
    parent = psutil.Process(pid)
    while pipe.recv():
        family = [p for p in (parent, *parent.children(recursive=True)) if p.pid != os.getpid()]
        before = peak = _resident(family)
        pipe.send("watching")
        while not pipe.poll(_SAMPLE_SECONDS):
            peak = max(peak, _resident(family))
        pipe.recv()
        pipe.send(max(peak, _resident(family)) - before)


def _resident(processes: list[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):  # a worker may be restarted meanwhile
            total += process.memory_info().rss
    return total
