"""Cholesky factors and triangular solves of persisted float64 matrices.

Times include building the graph and persisting the result. ``error`` is the backward error in the
1-norm. Dask gets one BLAS thread a task, its best setting.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import scipy.linalg
from threadpoolctl import threadpool_limits

import daskheat as dh
from benchmarks.harness import Contender, Job, Options, Target
from benchmarks.workers import beside_threads

SLOWDOWN_LIMIT = 1.2

_norm = partial(np.linalg.norm, ord=1)


def jobs(options: Options) -> Iterator[Job]:
    """Yield the factorization, then solves with its factor."""
    n, chunk = options.scaled(4_096, 512)
    yield Job(f"cholesky {n}x{n}", partial(_factorization, n, chunk))
    for k in (1, n // 4):
        yield Job(f"solve_triangular {n}x{n}, b {n}x{k}", partial(_solves, n, k, chunk))


def _definite(n: int) -> np.ndarray:
    noise = np.random.default_rng(0).standard_normal((n, n))
    return noise + noise.T + 4 * np.sqrt(n) * np.eye(n)


def _persisted(a: np.ndarray, chunks: Any) -> da.Array:
    return da.from_array(a, chunks).map_blocks(np.copy).persist(scheduler="threads")


@contextmanager
def _factorization(n: int, chunk: int) -> Iterator[list[Contender]]:
    a = _definite(n)
    x, ragged = _persisted(a, chunk), _persisted(a, (chunk * 3 // 5, chunk * 7 // 5))

    def error(result: Any) -> dict[str, float]:
        factor = np.asarray(result)
        return {"error": float(_norm(factor @ factor.T - a) / _norm(a))}

    entry = partial(Contender, metrics=error, flops=n**3 / 3)
    targets = [Target("vs numpy", ">=", 1 / SLOWDOWN_LIMIT)]
    yield [
        entry("daskheat", lambda: dh.linalg.cholesky(x).persist(), targets=targets),
        entry("daskheat, oblong chunks", lambda: dh.linalg.cholesky(ragged).persist()),
        entry("numpy", lambda: np.linalg.cholesky(a), peer=True),
        entry(
            "dask",
            lambda: da.linalg.cholesky(x, lower=True).persist(),
            context=lambda: threadpool_limits(1),
            peer=True,
        ),
    ]


@contextmanager
def _solves(n: int, k: int, chunk: int) -> Iterator[list[Contender]]:
    a, b = np.tril(_definite(n)), np.random.default_rng(1).standard_normal((n, k))
    left, right = _persisted(a, chunk), _persisted(b, chunk)

    def error(result: Any) -> dict[str, float]:
        x = np.asarray(result)
        return {"error": float(_norm(a @ x - b) / (_norm(a) * _norm(x)))}

    entry = partial(Contender, metrics=error, flops=n * n * k)
    solve = partial(dh.linalg.solve_triangular, lower=True)
    with beside_threads(lambda *x: solve(*x).persist(), [left, right], metrics=error) as remote:
        yield [
            entry(
                "daskheat",
                lambda: dh.linalg.solve_triangular(left, right, lower=True).persist(),
                targets=[Target("vs dask", ">=", 1)],
            ),
            entry(
                "scipy",
                lambda: scipy.linalg.solve_triangular(a, b, lower=True, check_finite=False),
                peer=True,
            ),
            entry(
                "dask",
                lambda: da.linalg.solve_triangular(left, right, lower=True).persist(),
                context=lambda: threadpool_limits(1),
                peer=True,
            ),
            remote,
        ]
