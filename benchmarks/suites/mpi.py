"""Factorizations beside ScaLAPACK, on two threads and on two worker processes, in float64.

The input is persisted, and times include building the graph and persisting the result. All
settings are Dask's defaults. ``vs ScaLAPACK`` takes the better of its two grids. ``error`` is the
backward error in the 1-norm, and for QR the larger of that and the loss of orthogonality.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

import daskheat as dh
from benchmarks.harness import Contender, Job, Options, Target
from benchmarks.scalapack import RANKS, scalapack
from benchmarks.workers import persist_on, running_on, traffic_meter, worker_processes

Shape = tuple[int, ...]

_norm = partial(np.linalg.norm, ord=1)


def _random(shape: Shape, chunks: Shape) -> da.Array:
    return da.random.default_rng(0).standard_normal(shape, chunks=chunks)


def _correlated(condition: float, shape: Shape, chunks: Shape) -> da.Array:
    n = shape[1]
    rotation = np.linalg.qr(np.random.default_rng(2).standard_normal((n, n))).Q
    mixing = np.geomspace(1, 1 / condition, n)[:, None] * rotation
    return _random(shape, chunks).map_blocks(np.matmul, mixing, dtype=float)


def _definite(shape: Shape, chunks: Shape) -> da.Array:
    noise = _random(shape, chunks)
    return noise + noise.T + 4 * np.sqrt(shape[0]) * da.eye(shape[0], chunks=chunks[0])


def _qr_error(a: np.ndarray, q: np.ndarray, r: np.ndarray) -> Any:
    return max(_norm(q @ r - a) / _norm(a), _norm(q.T @ q - np.eye(len(r))))


class Routine(NamedTuple):
    """What daskheat and ScaLAPACK both do."""

    name: str
    call: Callable[[da.Array], Sequence[da.Array]]
    error: Callable[..., Any]
    flops: Callable[[int, int], float]


QR = Routine("qr", dh.linalg.qr, _qr_error, lambda m, n: 4 * m * n**2 - 4 * n**3 / 3)
SOLVE = Routine(
    "solve",
    lambda a: [dh.linalg.solve(a, np.ones(len(a)))],
    lambda a, x: _norm(a @ x - 1) / (_norm(a) * _norm(x)),
    lambda _, n: 2 * n**3 / 3,
)
CHOLESKY = Routine(
    "cholesky",
    lambda a: [dh.linalg.cholesky(a)],
    lambda a, factor: _norm(factor @ factor.T - a) / _norm(a),
    lambda _, n: n**3 / 3,
)


class Case(NamedTuple):
    """A routine on a matrix, with the least that ScaLAPACK's time over ours may be."""

    title: str
    routine: Routine
    make: Callable[[Shape, Shape], da.Array]
    shape: Shape
    chunks: Shape
    block: int = 128
    on_threads: float = 1
    on_processes: float = 0.85
    goal: float = 1.25


_TALL = (400_000, 128), (25_000, 128), 16, 1.75, 1.4, 3
CASES = [
    Case("Q and R at condition 1e7,", QR, partial(_correlated, 1e7), *_TALL),
    Case("Q and R at condition 1e12,", QR, partial(_correlated, 1e12), *_TALL),
    Case("Q and R", QR, _random, (4_096, 4_096), (512, 512), goal=1.15),
    Case("solve", SOLVE, _random, (6_144, 6_144), (1_024, 1_024), on_processes=0.9),
    Case("cholesky", CHOLESKY, _definite, (6_144, 6_144), (1_024, 1_024)),
]


def jobs(options: Options) -> Iterator[Job]:
    """Yield each case."""
    for full in CASES:
        case = full._replace(shape=options.scaled(*full.shape), chunks=options.scaled(*full.chunks))
        yield Job(f"{case.title} {case.shape[0]}x{case.shape[1]}", partial(_contenders, case))


@contextmanager
def _contenders(case: Case) -> Iterator[list[Contender]]:
    routine, source = case.routine, case.make(case.shape, case.chunks)
    local, flops = source.persist(scheduler="threads"), routine.flops(*case.shape)

    def error(results: Sequence[da.Array]) -> dict[str, float]:
        a = local.compute(scheduler="threads")
        return {"error": float(routine.error(a, *dask.compute(*results)))}

    with (
        worker_processes(RANKS) as client,
        scalapack(routine.name, case.shape, case.block, flops) as peers,
    ):
        (remote,) = persist_on(client, source)
        moved = traffic_meter(client)  # metrics are those of the first run

        def floor(ratio: float) -> list[Target]:
            return [Target("vs ScaLAPACK", ">=", ratio, case.goal)] if peers else []

        yield [
            Contender(
                "daskheat, threads",
                lambda: dask.persist(*routine.call(local), scheduler="threads", num_workers=RANKS),
                error,
                targets=floor(case.on_threads),
                flops=flops,
            ),
            Contender(
                "daskheat, processes",
                lambda: persist_on(client, *routine.call(remote)),
                lambda results: {**moved(), **error(results)},
                context=partial(running_on, client),
                targets=floor(case.on_processes),
                flops=flops,
            ),
            *peers,
        ]
