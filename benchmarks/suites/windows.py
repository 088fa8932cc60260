"""Reductions over windows of 256 in a persisted float64 signal, on threads.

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

import bottleneck
import dask.array as da
import numpy as np

import daskheat as dh
from benchmarks.harness import Contender, Job, Options, Target

SIZE = 256
#: The least that bottleneck's time over ours may be.
FLOORS = {"mean": 0.5, "std": 0.5, "max": 1}
CHUNKS = 16


def jobs(options: Options) -> Iterator[Job]:
    """Yield each reduction at steps 1 and 16, against its peer and at ten times the size."""
    (chunk,) = options.scaled(2**20)
    for step in (1, 16):
        for op in FLOORS:
            yield Job(f"{op}, step {step}", partial(_against_peer, chunk, op, step))
            yield Job(f"ten times: {op}, step {step}", partial(_ten_times, chunk, op, step))


@contextmanager
def _against_peer(chunk: int, op: str, step: int) -> Iterator[list[Contender]]:
    x = _signal(CHUNKS, chunk)
    if step == 1:
        targets = [Target("vs bottleneck", ">=", FLOORS[op]), Target("peak MiB", "<", 400)]
        run = partial(getattr(bottleneck, f"move_{op}"), x.compute(), SIZE)
        peer = Contender("bottleneck", run, peer=True)
    else:
        targets = [Target("vs dask", ">=", 5)]

        def by_view() -> da.Array:
            return getattr(da.lib.stride_tricks.sliding_window_view(x, SIZE)[::step], op)(-1)

        peer = Contender("dask", lambda: by_view().persist(), peer=True, once=op == "std")
    yield [_ours("daskheat", x, op, step, targets=targets), peer]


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
