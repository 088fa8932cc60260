"""Dense float64 systems and inverses. Times include building the graph.

``residual`` is LAPACK's ratio ``|b - Ax| / (|A| |x| u)`` in the 1-norm; its tests allow 30.
``tasks`` counts all that a solve runs, and ``arithmetic`` those that factor, substitute or check.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import dask
import dask.array as da
import numpy as np
import scipy.linalg
from dask.callbacks import Callback
from dask.utils import key_split

import daskheat as dh
from benchmarks.harness import Contender, Job, Options, Target
from benchmarks.workers import beside_threads, copy_to, running_on, worker_processes

SLOWDOWN_LIMIT = 2
TASKS_LIMIT = 2
_ARITHMETIC = {
    *("lu-load", "lu-update", "lu-panel", "lu-probe", "lu-condition", "lu-growth", "lu-check"),
    *("lu-whole", "solve-substitute", "solve-residual", "solve-check"),
}
_KEPT = {
    "LU": (dh.linalg.lu_factor, scipy.linalg.lu_factor, scipy.linalg.lu_solve),
    "Cholesky": (dh.linalg.cholesky_factor, scipy.linalg.cho_factor, scipy.linalg.cho_solve),
}


def jobs(options: Options) -> Iterator[Job]:
    """Yield one system, as it is and badly scaled; kept factors; an inverse, and a batch."""
    size, chunk, count = options.scaled(4_096, 512, 1_000_000)
    name, half = f"{size}x{size}", size // 2
    yield Job(f"solve {name}", partial(_one_system, size, chunk))
    yield Job(f"tasks of a {name} system", partial(_tasks, size, chunk))
    for kind in _KEPT:
        yield Job(f"kept {kind} {name}, one more b", partial(_kept, kind, size, chunk))
    yield Job(f"inv {half}x{half}", partial(_inverse, (half, half), (chunk, chunk)))
    yield Job(f"inv of {count} 3x3", partial(_inverse, (count, 3, 3), (count // 4, 3, 3)))


def _persisted(shape: tuple[int, ...], chunks: tuple[int, ...]) -> da.Array:
    x = da.random.default_rng(len(shape)).standard_normal(shape, chunks=chunks)
    return x.persist(scheduler="threads")


def _residual(a: np.ndarray, b: np.ndarray, x: np.ndarray) -> dict[str, float]:
    misfit, size, length = (abs(z).sum(axis=-2) for z in (b - a @ x, a, x))
    scale = size.max(axis=-1, keepdims=True) * length * np.finfo(float).eps / 2
    return {"residual": float((misfit / scale).max())}


@contextmanager
def _one_system(size: int, chunk: int) -> Iterator[list[Contender]]:
    left, right = _persisted((size, size), (chunk, chunk)), _persisted((size,), (chunk,))
    a, b = da.compute(left, right, scheduler="threads")
    # Rows this far apart make the first attempt's multipliers underflow.
    scales = np.logspace(-200, 200, size)
    scaled = dask.persist(left * scales[:, None], right * scales, scheduler="threads")
    options = {"metrics": lambda x: _residual(a, b[:, None], x[:, None]), "flops": 2 * size**3 / 3}
    contender = partial(Contender, **options)
    on_workers = partial(beside_threads, lambda *x: dh.linalg.solve(*x).compute(), **options)
    with (
        on_workers([left, right]) as first,
        on_workers(scaled, "daskheat, second attempt") as second,
    ):
        yield [
            contender(
                "daskheat",
                lambda: dh.linalg.solve(left, right).compute(scheduler="threads"),
                targets=[Target("vs numpy", ">=", 1 / SLOWDOWN_LIMIT)],
            ),
            contender(
                "daskheat, second attempt",
                lambda: dh.linalg.solve(*scaled).compute(scheduler="threads"),
            ),
            contender("numpy", lambda: np.linalg.solve(a, b), peer=True),
            first,
            second,
        ]


def count_tasks(x: da.Array) -> dict[str, float]:
    """Compute a solve, and count its tasks before Dask fuses any."""
    labels: list[str] = []
    with Callback(posttask=lambda key, *_: labels.append(key_split(key))):
        x.persist(scheduler="threads", optimize_graph=False)
    useful = sum(label in _ARITHMETIC for label in labels)
    return {"tasks": len(labels), "arithmetic": useful, "ratio": len(labels) / useful}


@contextmanager
def _tasks(size: int, chunk: int) -> Iterator[list[Contender]]:
    left, right = _persisted((size, size), (chunk, chunk)), _persisted((size,), (chunk,))

    def counted(name: str, limit: int | str) -> Contender:
        with dask.config.set({"array.chunk-size": limit}):
            count = partial(count_tasks, dh.linalg.solve(left, right))
        return Contender(
            name, count, dict, targets=[Target("ratio", "<=", TASKS_LIMIT)], untimed=True
        )

    yield [counted("default tiles", "128MiB"), counted("sixteen tiles", left.nbytes // 16)]


@contextmanager
def _kept(kind: str, size: int, chunk: int) -> Iterator[list[Contender]]:
    left, right = _persisted((size, size), (chunk, chunk)), _persisted((size,), (chunk,))
    if kind == "Cholesky":
        left = (left + left.T + size * da.eye(size, chunks=chunk)).persist(scheduler="threads")
    a, b = da.compute(left, right, scheduler="threads")
    our_factor, their_factor, their_solve = _KEPT[kind]
    ours, theirs = our_factor(left).persist(scheduler="threads"), their_factor(a)
    contender = partial(Contender, metrics=lambda x: _residual(a, b[:, None], x[:, None]))
    with worker_processes(2) as client:
        far, side = copy_to(client, left), copy_to(client, right)
        with client.as_current():
            kept = our_factor(far).persist(scheduler=client)
            kept.solve(side).compute(scheduler=client)
        context = partial(running_on, client)
        remote = contender(
            "daskheat, processes", lambda: kept.solve(side).compute(), context=context
        )
        yield [
            contender(
                "daskheat",
                lambda: ours.solve(right).compute(scheduler="threads"),
                targets=[Target("vs scipy", ">=", 0.4, 1)] * (kind == "LU"),
            ),
            contender("scipy", lambda: their_solve(theirs, b, check_finite=False), peer=True),
            remote,
        ]


@contextmanager
def _inverse(shape: tuple[int, ...], chunks: tuple[int, ...]) -> Iterator[list[Contender]]:
    x = _persisted(shape, chunks)
    a = x.compute(scheduler="threads")
    residual = partial(_residual, a, np.eye(shape[-1]))
    contender, floor = partial(Contender, metrics=residual), [Target("vs numpy", ">=", 1, 4)]
    with beside_threads(lambda y: dh.linalg.inv(y).compute(), [x], metrics=residual) as remote:
        yield [
            contender(
                "daskheat",
                lambda: dh.linalg.inv(x).compute(scheduler="threads"),
                targets=floor * (a.ndim > 2),
            ),
            contender("numpy", lambda: np.linalg.inv(a), peer=True),
            remote,
        ]
