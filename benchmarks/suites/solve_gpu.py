"""A float64 system that is already on one GPU. Needs ``--device gpu``.

Times include building the graph, and end when the GPU has finished. ``error`` is the normwise
backward error. ``peak MiB`` is host memory.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import dask
import dask.array as da

import daskheat as dh
from benchmarks.harness import Contender, Job, Options, Target
from benchmarks.suites._gpu import finished, matrix_on_gpu
from daskheat.backends.gpu import require_gpu

DEVICE = "gpu"


def jobs(options: Options) -> Iterator[Job]:
    """Yield one square system with one right-hand side."""
    side, chunk = options.scaled(16_384, 4_096)
    yield Job(f"solve of {side}x{side}", partial(_contenders, side, chunk))


@contextmanager
def _contenders(side: int, chunk: int) -> Iterator[list[Contender]]:
    with matrix_on_gpu((side, side), (chunk, chunk)) as (x, a):
        y = dh.to_gpu(da.random.default_rng(2).standard_normal(side, chunks=chunk)).persist()
        b, floor = y.compute(), Target("vs cupy", ">=", 0.5)
        contender = partial(finished, metrics=partial(_error, a, b), flops=2 * side**3 / 3)
        yield [
            contender("daskheat", lambda: [dh.linalg.solve(x, y)], targets=[floor]),
            contender("cupy", lambda: [require_gpu().linalg.solve(a, b)], peer=True),
        ]


def _error(a: Any, b: Any, results: Sequence[Any]) -> dict[str, float]:
    (x,) = dask.compute(*results)
    return {"error": float(abs(a @ x - b).max() / (abs(a).sum(axis=1).max() * abs(x).max()))}
