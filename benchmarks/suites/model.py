"""Scale: the cost of large graphs, traffic on up to 16 workers, and a MODEL of larger clusters.

In the first job ``seconds`` and ``peak MiB`` are those of building a graph. Then come real runs
without shared tiles, where ``moved`` is what the workers fetch, in multiples of the matrix. The
workers may outnumber the cores, so only the smallest cluster checks the model's time.

The last job is no measurement, apart from ``seconds``: `benchmarks.simulation` runs the real graph
of R on P single-threaded workers with 30 Gflop/s, a link of 10 GB/s and no memory limit, and a
scheduler that takes 1 ms a task. ``on P`` is the speed-up over LAPACK's flops on one of them.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from timeit import timeit
from typing import Any
from unittest import mock

import dask
import dask.array as da
import numpy as np
from dask.system import CPU_COUNT

import daskheat as dh
from benchmarks.harness import Contender, Job, Options, Target
from benchmarks.simulation import Machine, simulate, task_costs
from benchmarks.suites.spill import diffuse
from benchmarks.workers import persist_on, running_on, traffic_meter, worker_processes
from daskheat.core import graph
from daskheat.core.workers import Workers
from daskheat.linalg._matrix.kernels.tiles import TileSpec
from daskheat.linalg._qr.kernels import householder

CLUSTER = Machine(flops=30e9, copy=2e9, network=10e9, scheduler_seconds=1e-3)
#: Between the processes of one machine.
LOOPBACK_BYTES_A_SECOND = 0.5e9
WORKERS = (16, 256)
SIDES = (16_384, 65_536, 262_144)
CHUNK = 4_096
_CALLS = 8
_LIMIT = 2**33

_R = partial(dh.linalg.qr, mode="r")


def jobs(options: Options) -> Iterator[Job]:
    """Yield the graphs, the real runs and the model."""
    yield Job("building large graphs", partial(nullcontext, _graphs(options)))
    side, chunk = options.scaled(6_144, 1_024)
    for count in (2, 4, 8, 16):
        yield Job(
            f"traffic of {side}x{side}, {count} workers", partial(_real_runs, side, chunk, count)
        )
    (chunk,) = options.scaled(CHUNK)
    modelled = [
        Contender(
            f"{side}x{side}",
            partial(_modelled, side, chunk),
            lambda figures: figures,
            targets=[Target("on 256", ">=", 128, 200)] * (full == SIDES[1]),
            once=True,
        )
        for full, side in zip(SIDES[:2], options.scaled(*SIDES), strict=False)
    ]
    yield Job("modelled speed-up of R", partial(nullcontext, modelled))


def _graphs(options: Options) -> list[Contender]:
    side, chunk, rows, small = options.scaled(SIDES[-1], CHUNK, 317_000, 1_000)
    square, system = da.ones((side, side), chunks=chunk), da.ones((rows, rows), chunks=small)
    builders = {
        f"R of {side}x{side}": partial(_R, square),
        f"solve on {system.npartitions} chunks": partial(dh.linalg.solve, system, np.ones(rows)),
    }
    targets = [Target("seconds", "<=", 15), Target("peak MiB", "<=", 1e9 / 2**20)]
    return [
        Contender(name, build, lambda x: {"tasks": len(x.dask)}, targets=targets, once=True)
        for name, build in builders.items()
    ]


def _update_rate(rows: int) -> float:
    """Return the flops a second at which this worker applies a panel to a tile."""
    tile = np.asfortranarray(np.random.default_rng(0).random((rows, rows // 8)))
    spec = TileSpec.topped_by(tile, rows)
    update = partial(householder.apply_qh, [householder.factor(spec, True, tile)], True, spec, tile)
    return 4 * tile.size * tile.shape[1] * _CALLS / timeit(update, number=_CALLS)


def _exchanges(a: da.Array) -> da.Array:
    return dh.stencil(diffuse, a, 1, "periodic", steps=10, steps_per_exchange=1)


@contextmanager
def _real_runs(side: int, chunk: int, count: int) -> Iterator[list[Contender]]:
    with worker_processes(count) as client, dask.config.set({"daskheat.shared-memory": False}):
        (a,) = persist_on(client, da.random.default_rng(0).random((side, side), chunks=chunk))
        machine = CLUSTER._replace(network=LOOPBACK_BYTES_A_SECOND)
        if count <= CPU_COUNT:
            machine = machine._replace(flops=min(client.run(_update_rate, side).values()))
        with running_on(client):
            model = simulate(task_costs(a, _R(a)), a.npartitions, count, machine)

        def run(call: Callable[[da.Array], da.Array]) -> float:
            moved = traffic_meter(client)
            persist_on(client, call(a))
            return moved()["moved MiB"] * 2**20 / a.nbytes

        def beside_model(moved: float) -> dict[str, float]:
            modelled = model.bytes_moved / a.nbytes
            seconds = {"model seconds": model.seconds} if count <= CPU_COUNT else {}
            return {"model moved": modelled, "model error": abs(modelled / moved - 1), **seconds}

        def contender(name: str, call: Any, floor: float, goal: float) -> Contender:
            is_r = call is _R
            return Contender(
                name,
                partial(run, call),
                lambda moved: {"moved": moved, **(beside_model(moved) if is_r else {})},
                context=partial(running_on, client),
                targets=[Target("moved", "<=", floor, goal)] * (count == 16)
                + [Target("model error", "<=", 0.25)] * is_r,
                once=True,
            )

        others = [
            contender("solve", partial(dh.linalg.solve, b=np.ones(side)), 7, 4),
            contender("ten exchanges", _exchanges, 1.5, 1.1),
        ]
        yield [contender("R", _R, 5.5, 4), *(others if count == 16 else [])]


def _modelled(side: int, chunk: int) -> dict[str, float]:
    """Return the figures of one size, whose graph is built for each number of workers."""
    a, figures = da.ones((side, side), chunks=chunk), {}
    for count in WORKERS:
        with mock.patch.object(graph, "current_workers", partial(Workers, count, _LIMIT)):
            costs = task_costs(a, _R(a))
        run = simulate(costs, a.npartitions, count, CLUSTER)
        figures[f"on {count}"] = 4 * side**3 / 3 / CLUSTER.flops / run.seconds
        figures[f"moved on {count}"] = run.bytes_moved / a.nbytes
        figures[f"tasks on {count}"] = len(costs)
    return figures
