"""Reductions over windows of 256 in a persisted float64 signal.

Times include building the graph and persisting the result. ``error`` is the largest difference
from NumPy on the last windows, and ``extra MiB`` the traced peak beyond the result. ``dask``
reduces Dask's ``sliding_window_view``. The rows at ten times the size have chunks of the same
size, and the job at the first size as their peer.
"""

import tracemalloc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

import daskheat as dh
from benchmarks.harness import Contender, Job, Options, Target
from benchmarks.workers import beside_threads

SIZE = 256
OPS, STEP = ("mean", "std", "max"), 16
CHUNKS = 16


def jobs(options: Options) -> Iterator[Job]:
    """Yield each reduction at a step of 16, and at ten times the size for both steps."""
    (chunk,) = options.scaled(2**20)
    for op in OPS:
        job = f"{op} over {SIZE} of {CHUNKS * chunk} float64"
        yield Job(f"{job}, step {STEP}", partial(_against_dask, chunk, op))
        for step in (1, STEP):
            yield Job(f"ten times: {job}, step {step}", partial(_ten_times, chunk, op, step))


@contextmanager
def _against_dask(chunk: int, op: str) -> Iterator[list[Contender]]:
    x = _signal(CHUNKS, chunk)

    def by_view() -> da.Array:
        view = da.lib.stride_tricks.sliding_window_view(x, SIZE)
        return getattr(view[::STEP], op)(-1).persist()

    ours = _ours("daskheat", x, op, STEP, targets=[Target("vs dask", ">=", 5)])
    with beside_threads(lambda y: dh.reduce_windows(y, op, 0, SIZE, STEP).persist(), [x]) as remote:
        yield [ours, Contender("dask", by_view, peer=True, once=op == "std"), remote]


@contextmanager
def _ten_times(chunk: int, op: str, step: int) -> Iterator[list[Contender]]:
    targets = [Target("vs first size", ">=", 1 / 12)]
    yield [
        _ours("daskheat", _signal(10 * CHUNKS, chunk), op, step, targets=targets),
        _ours("first size", _signal(CHUNKS, chunk), op, step, peer=True),
    ]


def _signal(chunks: int, chunk: int) -> da.Array:
    return da.random.default_rng(0).standard_normal(chunks * chunk, chunks=chunk).persist()


def _ours(name: str, x: da.Array, op: str, step: int, **rest: Any) -> Contender:
    def run() -> da.Array:
        return dh.reduce_windows(x, op, 0, SIZE, step).persist()

    def metrics(result: da.Array) -> dict[str, float]:
        tail = x[(len(result) - 100) * step :].compute()
        expected = getattr(np.lib.stride_tricks.sliding_window_view(tail, SIZE)[::step], op)(-1)
        tracemalloc.start()
        run()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return {
            "error": float(abs(result[-100:].compute() - expected).max()),
            "extra MiB": round((peak - result.nbytes) / 2**20),
        }

    return Contender(name, run, metrics, **rest)
