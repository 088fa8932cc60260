"""Rows to columns of a persisted float64 matrix on two workers, beside both ``rechunk`` methods.

daskheat is given no method. Times include building the graph and persisting the result.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import dask.array as da

import daskheat as dh
from benchmarks.harness import Contender, Job, Options, Target
from benchmarks.workers import persist_on, running_on, worker_processes

SIDE = 8_192
PARTS = (2, 8, 16, 32)
METHODS = ("tasks", "p2p")
SLOWDOWN_LIMIT = 1.15


def jobs(options: Options) -> Iterator[Job]:
    """Yield one job for each number of parts."""
    (side,) = options.scaled(SIDE)
    for parts in PARTS:
        yield Job(f"{side}x{side} in {parts} parts", partial(_rows_to_columns, side, parts))


@contextmanager
def _rows_to_columns(side: int, parts: int) -> Iterator[list[Contender]]:
    source = da.random.default_rng(0).random((side, side), chunks=(side // parts, side))
    with worker_processes(2) as client:
        (x,) = persist_on(client, source)

        def timed(build: Callable[[], da.Array]) -> Callable[[], object]:
            return lambda: persist_on(client, build())

        contender = partial(Contender, context=partial(running_on, client))
        # Within the limit of the better method is within the limit of both.
        targets = [Target(f"vs {method}", ">=", 1 / SLOWDOWN_LIMIT) for method in METHODS]
        rechunk = partial(x.rechunk, (side, side // parts))
        yield [
            contender("daskheat", timed(partial(dh.resplit, x, 1, parts)), targets=targets),
            *(contender(m, timed(partial(rechunk, method=m)), peer=True) for m in METHODS),
        ]
