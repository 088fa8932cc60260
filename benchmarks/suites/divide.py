"""Spectral divide and conquer, and the polar iteration, on persisted float64 matrices.

``array.chunk-size`` is one chunk, so no task may return more than a quarter of the matrix.
``task MiB`` is the largest result of any task, and ``error`` the larger of the backward error and
the loss of orthogonality, in the 1-norm.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import scipy.linalg
from dask.callbacks import Callback
from dask.sizeof import sizeof

import daskheat as dh
from benchmarks.harness import Contender, Job, Options, Target
from benchmarks.workers import beside_threads

EIGH_FLOOR, EIGH_GOAL = 0.2, 0.5
MOST_TASK_MIB = 32

_norm = partial(np.linalg.norm, ord=1)


def jobs(options: Options) -> Iterator[Job]:
    """Yield the eigenproblem, then the two decompositions of a general matrix."""
    n, half = options.scaled(4_096, 2_048)
    yield Job(f"eigh {n}x{n}, divide", partial(_eigh, n))
    yield Job(f"svd {half}x{half}, divide", partial(_svd, half))
    yield Job(f"polar {half}x{half}, on tiles", partial(_polar, half))


def _random(n: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((n, n))


def _error(a: np.ndarray, product: np.ndarray, *bases: np.ndarray) -> dict[str, float]:
    losses = (_norm(x.T @ x - np.eye(len(a))) for x in bases)
    return {"error": float(max(_norm(a - product) / _norm(a), *losses))}


@contextmanager
def _ours(
    a: np.ndarray, func: Callable[..., Any], error: Any, *targets: Target
) -> Iterator[list[Contender]]:
    x, sizes = da.from_array(a, len(a) // 4).map_blocks(np.copy).persist(scheduler="threads"), [0]

    def run(y: da.Array) -> Any:
        with dask.config.set({"array.chunk-size": x.nbytes // x.npartitions}):
            return dask.persist(*func(y))

    def measured(result: Any) -> dict[str, float]:
        return error(dask.compute(*result))

    with beside_threads(run, [x], metrics=measured, once=True) as remote:
        yield [
            Contender(
                "daskheat",
                partial(run, x),
                lambda result: {"task MiB": max(sizes) / 2**20, **measured(result)},
                lambda: Callback(posttask=lambda key, result, *_: sizes.append(sizeof(result))),
                [*targets, Target("task MiB", "<=", MOST_TASK_MIB)],
            ),
            remote,
        ]


@contextmanager
def _eigh(n: int) -> Iterator[list[Contender]]:
    a = _random(n)
    a = a + a.T

    def error(result: Any) -> dict[str, float]:
        w, v = result
        return _error(a, (v * w) @ v.T, v)

    target = Target("vs numpy", ">=", EIGH_FLOOR, EIGH_GOAL)
    with _ours(a, partial(dh.linalg.eigh, method="divide"), error, target) as ours:
        yield [*ours, Contender("numpy", lambda: np.linalg.eigh(a), error, peer=True)]


@contextmanager
def _svd(n: int) -> Iterator[list[Contender]]:
    a = _random(n)

    def error(result: Any) -> dict[str, float]:
        u, s, vh = result
        return _error(a, (u * s) @ vh, u, vh.T)

    with _ours(a, partial(dh.linalg.svd, method="divide"), error) as ours:
        yield [*ours, Contender("numpy", lambda: np.linalg.svd(a), error, peer=True)]


@contextmanager
def _polar(n: int) -> Iterator[list[Contender]]:
    a = _random(n)

    def error(result: Any) -> dict[str, float]:
        u, h = result
        return _error(a, u @ h, u)

    with _ours(a, dh.linalg.polar, error) as ours:
        yield [*ours, Contender("scipy", lambda: scipy.linalg.polar(a), error, peer=True)]
