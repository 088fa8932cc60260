"""Factorizations and stencils on two workers, while one dies, freezes, arrives or retires.

A worker that dies is restarted. One that freezes is killed a little later, and none replaces it.

A seeded draw picks the work, the fault, and its moment within the time that the work takes
undisturbed. ``right`` counts the answers that agree with NumPy's to 1e-9 of their largest entry.
``interrupted`` counts the runs that were still going when the fault began.
"""

import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import NamedTuple

import dask.array as da
import numpy as np
from distributed import Client, futures_of

import daskheat as dh
from benchmarks.harness import Contender, Job, Options, Target
from benchmarks.workers import persist_on, running_on, worker_processes

RUNS, WORKERS, SIDE, CHUNK = 50, 2, 2_560, 400
_STEPS, _PATIENCE_SECONDS, _TOLERANCE = 40, 120, 1e-9
_FROZEN_SECONDS = 0.7


def positive_qr(a: np.ndarray) -> list[np.ndarray]:
    """Return NumPy's Q and R, with the diagonal of R positive."""
    q, r = np.linalg.qr(a)
    return [q * np.sign(r.diagonal()), r * np.sign(r.diagonal())[:, None]]


def _diffuse(u: np.ndarray) -> np.ndarray:
    return (u + np.roll(u, 1, 0) + np.roll(u, -1, 0)) / 3


def _diffused(u: np.ndarray) -> list[np.ndarray]:
    for _ in range(_STEPS):
        u = _diffuse(u)
    return [u]


class Work(NamedTuple):
    """What daskheat and NumPy each make of one square matrix."""

    ours: Callable[[da.Array], Sequence[da.Array]]
    theirs: Callable[[np.ndarray], Sequence[np.ndarray]]


def _tall(a: da.Array | np.ndarray) -> da.Array | np.ndarray:
    width = len(a) // 32
    return np.concatenate([a[:, j : j + width] for j in range(0, len(a), width)])


WORK = [
    Work(dh.linalg.qr, positive_qr),
    Work(lambda a: dh.linalg.qr(_tall(a)), lambda a: positive_qr(_tall(a))),
    Work(
        lambda a: [dh.linalg.solve(a, a[:, :2] ** 2)], lambda a: [np.linalg.solve(a, a[:, :2] ** 2)]
    ),
    Work(lambda a: [dh.linalg.cholesky(a + a.T)], lambda a: [np.linalg.cholesky(a + a.T)]),
    Work(
        lambda a: [dh.linalg.svd(a + 1, compute_uv=False, k=2, method="randomized")],
        lambda a: [np.linalg.svdvals(a + 1)[:2]],
    ),
    Work(lambda a: [dh.resplit(dh.resplit(a, 0, 16), 1, 16)], lambda a: [a]),
    Work(lambda a: [dh.stencil(_diffuse, a, {0: 1}, "periodic", steps=_STEPS)], _diffused),
    Work(
        lambda a: [dh.stencil(_diffuse, a, {0: 1}, "periodic", steps=_STEPS, steps_per_exchange=4)],
        _diffused,
    ),
]


def scale(client: Client, count: int) -> set[str]:
    """Wait until the cluster has ``count`` workers, and return their addresses."""
    client.cluster.scale(count)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while len(client.nthreads()) != count:
        if time.monotonic() > deadline:
            raise TimeoutError(f"the cluster never had {count} workers")
        time.sleep(0.02)
    return set(client.nthreads())


def _kill(client: Client, pid: int) -> None:
    workers = set(client.nthreads())
    os.kill(pid, signal.SIGKILL)
    while workers <= set(client.nthreads()):
        time.sleep(0.02)


def _freeze(client: Client, pid: int) -> None:
    [(name, nanny)] = [item for item in client.cluster.workers.items() if item[1].pid == pid]
    # This keeps the nanny from starting a new worker, whose arrival would end a hang.
    nanny.close_gracefully()
    os.kill(pid, signal.SIGSTOP)
    time.sleep(_FROZEN_SECONDS)
    _kill(client, pid)
    client.sync(client.cluster.scale_down, [name])


FAULTS: list[Callable[[Client, int], None]] = [
    _kill,
    _freeze,
    lambda client, _: scale(client, WORKERS + 1),
    lambda client, _: scale(client, WORKERS - 1),
]


def jobs(options: Options) -> Iterator[Job]:
    """Yield the one job."""
    runs, side, chunk = options.scaled(RUNS, SIDE, CHUNK)
    yield Job(f"{runs} faults, matrices of {side}x{side}", partial(_contenders, runs, side, chunk))


@contextmanager
def _contenders(runs: int, side: int, chunk: int) -> Iterator[list[Contender]]:
    noise = da.random.default_rng(0).standard_normal((side, side), chunks=chunk)
    a = noise + 3 * np.sqrt(side) * da.eye(side, chunks=chunk)
    with worker_processes(WORKERS) as client:
        soak, targets = partial(_soak, client, a, runs), [Target("right", ">=", runs)]
        yield [Contender("daskheat", soak, lambda counts: counts, targets=targets, once=True)]


def _duration(client: Client, work: Work, a: da.Array) -> float:
    with running_on(client):
        start = time.perf_counter()
        persist_on(client, *work.ours(a))
        return time.perf_counter() - start


def _disturbed(
    client: Client, results: Sequence[da.Array], delay: float, fault: Callable[[], None]
) -> tuple[list[np.ndarray], bool]:
    """Return the results' values, and whether they were still being computed at the fault."""
    futures = client.compute(list(results))
    time.sleep(delay)
    was_running = not all(future.done() for future in futures_of(futures))
    fault()
    return [future.result(_PATIENCE_SECONDS) for future in futures], was_running


def _soak(client: Client, a: da.Array, runs: int) -> dict[str, float]:
    whole, rng = a.compute(scheduler="threads"), np.random.default_rng(0)
    prepared = cache(lambda work: (work.theirs(whole), _duration(client, work, a)))
    counts = {"right": 0.0, "interrupted": 0.0}
    for _ in range(runs):
        expected, seconds = prepared(work := WORK[rng.integers(len(WORK))])
        pid = sorted(client.run(os.getpid).values())[rng.integers(WORKERS)]
        fault = partial(FAULTS[rng.integers(len(FAULTS))], client, pid)
        with running_on(client):
            found, was_running = _disturbed(client, work.ours(a), rng.random() * seconds, fault)
        errors = (abs(x - y).max() / abs(y).max() for x, y in zip(found, expected, strict=True))
        counts["right"] += all(error < _TOLERANCE for error in errors)
        counts["interrupted"] += was_running
        scale(client, WORKERS)
    return counts
