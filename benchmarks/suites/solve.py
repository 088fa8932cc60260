"""A dense float64 system with one right-hand side. Times include building the graph.

``residual`` is LAPACK's ratio ``|b - Ax| / (|A| |x| u)`` in the 1-norm; its tests allow 30.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import dask.array as da
import numpy as np

import daskheat as dh
from benchmarks.harness import Contender, Job, Options, Target

SLOWDOWN_LIMIT = 2


def jobs(options: Options) -> Iterator[Job]:
    """Yield the one case, on threads."""
    size, chunk = options.scaled(4_096, 512)
    yield Job(f"solve {size}x{size}, threads", partial(_on_threads, size, chunk))


@contextmanager
def _on_threads(size: int, chunk: int) -> Iterator[list[Contender]]:
    rng = da.random.default_rng(0)
    left = rng.standard_normal((size, size), chunks=chunk).persist(scheduler="threads")
    right = rng.standard_normal(size, chunks=chunk).persist(scheduler="threads")
    a, b = da.compute(left, right, scheduler="threads")

    def residual(x: np.ndarray) -> dict[str, float]:
        scale = np.linalg.norm(a, 1) * np.linalg.norm(x, 1) * np.finfo(float).eps / 2
        return {"residual": float(np.linalg.norm(b - a @ x, 1) / scale)}

    contender = partial(Contender, metrics=residual, flops=2 * size**3 / 3)
    yield [
        contender(
            "daskheat",
            lambda: dh.linalg.solve(left, right).compute(scheduler="threads"),
            targets=[Target("vs numpy", ">=", 1 / SLOWDOWN_LIMIT)],
        ),
        contender("numpy", lambda: np.linalg.solve(a, b), peer=True),
    ]
