"""A model of how a cluster of single-threaded workers runs the graph of a QR."""

import math
from heapq import heappop, heappush
from typing import Any, NamedTuple

import dask.array as da

from daskheat.backends.copies import take
from daskheat.indexing.owners import CyclicGrid
from daskheat.linalg._matrix.kernels.tiles import build_tile
from daskheat.linalg._qr.kernels import householder

_T_ROWS = 256


class Machine(NamedTuple):
    """The rates of one worker, and the scheduler's time for each task."""

    flops: float
    #: Bytes a second, of a copy in memory and of a transfer between workers.
    copy: float
    network: float
    scheduler_seconds: float


class Cost(NamedTuple):
    """A task's work, the bytes of its result, and the positions of the tasks that it reads."""

    flops: float
    nbytes: int
    reads: list[int]
    #: Those of its `Turn`. A task without a rank runs as soon as it can.
    rank: int = -1
    tile: tuple[int, int] | None = None


class Run(NamedTuple):
    """What a modelled run takes."""

    seconds: float
    bytes_moved: int


def task_costs(a: da.Array, r: da.Array) -> list[Cost]:
    """Return the costs of the chunks of ``a``, then of the tasks for its R, inputs first."""
    shapes: dict[Any, tuple[int, ...]] = dict.fromkeys(a.dask, a.chunksize)
    places = {key: place for place, key in enumerate(shapes)}
    costs = [Cost(0, math.prod(a.chunksize) * a.itemsize, [])] * len(places)
    # Within a layer, a task is added after those that it reads.
    (work,) = r.dask.dependencies[r.name]
    for key, task in (*r.dask.layers[work].items(), *r.dask.layers[r.name].items()):
        func, flops, shape = getattr(task, "func", None), 0.0, (0, 0)
        if func is householder.factor:
            rows, columns = shape = task.args[0].shape
            # A panel runs at about two thirds of a product's rate.
            flops = 1.5 * (2 * rows * columns**2 - 2 * min(rows, columns) ** 3 / 3)
        elif func is householder.apply_qh:
            reflectors, shape = task.args[0].dependencies, task.args[2].shape
            flops = sum(4 * math.prod(shapes[other]) * shape[1] for other in reflectors)
        elif func is householder.triangle_of:
            shape = (shapes[task.args[0].key][1],) * 2
        elif func is householder.without_triangle:
            shape = shapes[task.args[0].key]
        elif func is take:
            shape = tuple(cut.stop - cut.start for cut in task.args[1])
        elif func is build_tile:
            shape = task.args[0].shape
        shapes[key], places[key] = shape, len(costs)
        reads = [places[other] for other in task.dependencies]
        # A reflector also holds its T.
        rows = shape[0] + _T_ROWS * (func in (householder.factor, householder.without_triangle))
        turn = (task.turn.rank, task.turn.tile) if getattr(task, "turn", None) else ()
        costs.append(Cost(flops, rows * shape[1] * a.itemsize, sorted(reads), *turn))
    return costs


def simulate(costs: list[Cost], inputs: int, workers: int, machine: Machine) -> Run:
    """Run the tasks, of which the first ``inputs`` already lie spread evenly over the workers.

    Once its inputs exist, the scheduler sends a task to the owner of its tile, or else to the
    worker that made its largest input. A free worker starts the task of the lowest rank that it
    has. It keeps what it has fetched, and does not compute while it fetches.
    """
    readers: list[list[int]] = [[] for _ in costs]
    for task, cost in enumerate(costs):
        for source in cost.reads:
            readers[source].append(task)
    tiles = [cost.tile for cost in costs if cost.tile] or [(0, 0)]
    grid = CyclicGrid(*(max(numbers) + 1 for numbers in zip(*tiles, strict=True)), aspect=1)
    waiting, home = [len(cost.reads) for cost in costs], [0] * len(costs)
    copies: set[tuple[int, int]] = set()
    queues: list[list[tuple[int, int]]] = [[] for _ in range(workers)]
    is_busy, scheduler, now, moved = [False] * workers, 0.0, 0.0, 0
    # An event is a time, whether the task then ends or reaches its worker, and the task.
    events = [(0.0, True, task) for task in range(inputs)]
    home[:inputs] = (task * workers // inputs for task in range(inputs))

    while events:
        now, has_ended, task = heappop(events)
        worker = home[task]
        if not has_ended:
            heappush(queues[worker], (costs[task].rank, task))
        elif task >= inputs:
            is_busy[worker] = False
        for reader in readers[task] if has_ended else ():
            waiting[reader] -= 1
            if not waiting[reader]:
                tile = costs[reader].tile
                largest = max(costs[reader].reads, key=lambda x: costs[x].nbytes)
                home[reader] = grid.owner(tile, workers) if tile else home[largest]
                scheduler = max(scheduler, now) + machine.scheduler_seconds
                heappush(events, (scheduler, False, reader))
        if queues[worker] and not is_busy[worker]:
            cost = costs[task := heappop(queues[worker])[1]]
            missing = {(x, worker) for x in cost.reads if home[x] != worker} - copies
            copies |= missing
            moved += (fetched := sum(costs[x].nbytes for x, _ in missing))
            work = cost.flops / machine.flops + cost.nbytes / machine.copy
            is_busy[worker] = True
            heappush(events, (now + fetched / machine.network + work, True, task))
    return Run(now, moved)
