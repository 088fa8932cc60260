"""Periodic Jacobi steps on a persisted float64 grid, including the time to build the graph.

``error`` is the largest difference from whole-array NumPy. ``peak MiB`` includes the result;
``extra MiB`` is what is left without it.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import dask.array as da
import numpy as np

import daskheat as dh
from benchmarks.harness import Contender, Job, Options, Target
from benchmarks.memory import peak_growth
from benchmarks.workers import copy_to, persist_on, running_on, worker_processes

SIDE, CHUNK, STEPS = 2_048, 256, 50
GROWTH_LIMIT = 12
#: How many times the threads' time two worker processes may take.
PROCESS_LIMIT = 1.5


def jobs(options: Options) -> Iterator[Job]:
    """Yield the comparisons with peers and with threads, then ten times the cells and the steps."""
    side, chunk = options.scaled(SIDE, CHUNK)
    steps = 4 if options.small else STEPS
    name = f"Jacobi {side}x{side}, {steps} steps"
    yield Job(name, partial(_against_peers, side, chunk, steps))
    yield Job("Jacobi, worker processes", partial(_on_processes, side, chunk, steps))
    yield Job("Jacobi, ten times the cells", partial(_scaled, side, chunk, steps, 10, 1))
    yield Job("Jacobi, ten times the steps", partial(_scaled, side, chunk, steps, 1, 10))


def jacobi(u: np.ndarray) -> np.ndarray:
    """Replace each inner cell by the mean of its four neighbours."""
    out = u.copy()
    out[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return out


@contextmanager
def _against_peers(side: int, chunk: int, steps: int) -> Iterator[list[Contender]]:
    x = _grid(side, chunk)
    a = x.compute()
    expected = _whole(a, steps)

    def metrics(result: da.Array) -> dict[str, float]:
        error = float(np.abs(result.compute() - expected).max())
        return {"error": error, "tasks": len(_ours(x, steps).dask)}

    targets = [
        Target("vs map_overlap", ">=", 10, goal=40),
        Target("vs numpy", ">=", 1.5),
        Target("tasks", "<", 3_000),
    ]
    yield [
        Contender("daskheat", lambda: _ours(x, steps).persist(), metrics, targets=targets),
        Contender("numpy", lambda: _whole(a, steps), peer=True),
        Contender("map_overlap", lambda: _loop(x, steps), peer=True, slow=True, once=True),
    ]


@contextmanager
def _on_processes(side: int, chunk: int, steps: int) -> Iterator[list[Contender]]:
    x = _grid(side, chunk)
    expected = _whole(x.compute(), steps)

    def error(result: da.Array) -> dict[str, float]:
        return {"error": float(np.abs(result.compute() - expected).max())}

    with worker_processes(2) as client:
        remote = copy_to(client, x)
        yield [
            Contender(
                "daskheat, 2 processes",
                lambda: persist_on(client, _ours(remote, steps))[0],
                error,
                partial(running_on, client),
                targets=[Target("vs threads", ">=", 1 / PROCESS_LIMIT)],
            ),
            Contender("threads", lambda: _ours(x, steps).persist(), peer=True),
        ]


@contextmanager
def _scaled(
    side: int, chunk: int, steps: int, more_cells: int, more_steps: int
) -> Iterator[list[Contender]]:
    def contender(name: str, x: da.Array, steps: int, **rest: object) -> Contender:
        def run() -> da.Array:
            return _ours(x, steps).persist()

        def metrics(_: da.Array) -> dict[str, float]:
            return {"extra MiB": round((peak_growth(run)[1] - x.nbytes) / 2**20)}

        return Contender(name, run, metrics, **rest)

    large = _grid(round(side * math.sqrt(more_cells)), chunk)
    target = Target("vs base", ">=", 1 / GROWTH_LIMIT)
    yield [
        contender("daskheat", large, steps * more_steps, targets=[target]),
        contender("base", _grid(side, chunk), steps, peer=True),
    ]


def _grid(side: int, chunk: int) -> da.Array:
    return da.random.default_rng(0).random((side, side), chunks=chunk).persist()


def _ours(x: da.Array, steps: int) -> da.Array:
    return dh.stencil(jacobi, x, 1, "periodic", steps=steps)


def _whole(a: np.ndarray, steps: int) -> np.ndarray:
    for _ in range(steps):
        a = jacobi(np.pad(a, 1, "wrap"))[1:-1, 1:-1]
    return a


def _loop(x: da.Array, steps: int) -> da.Array:
    for _ in range(steps):
        x = x.map_overlap(jacobi, depth=1, boundary="periodic", meta=x._meta)
    return x.persist()
