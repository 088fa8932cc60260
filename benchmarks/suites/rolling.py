"""Rolling statistics of a long signal and of a daily field, beside bottleneck and xarray.

The input is persisted, and times include building the graph and persisting the result. ``error``
is the largest difference from NumPy on the last window. xarray has its default options.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import bottleneck
import dask.array as da
import numpy as np
import xarray as xr

import daskheat as dh
from benchmarks.harness import Contender, Job, Options, Target
from benchmarks.workers import persist_on, running_on, worker_processes

#: The floor and the goal for bottleneck's time over ours.
_SIGNAL = {"mean": (0.8, 1.5), "std": (1.5, 2.5), "median": (1.5, 3), "max": (1, None)}
_FIELD = {
    "std": [Target("vs bottleneck", ">=", 1, 2), Target("vs xarray", ">=", 30)],
    "median": [Target("vs xarray", ">=", 30, 100)],
}


def jobs(options: Options) -> Iterator[Job]:
    """Yield each statistic of the signal, then of the field."""
    length, *shape = options.scaled(2**24, 730, 180, 360)
    signal = da.random.default_rng(0).standard_normal(length, chunks=length // 16)
    for op, bounds in _SIGNAL.items():
        targets = [Target("vs bottleneck", ">=", *bounds)]
        yield Job(
            f"{op} over 256 of {length} float64", partial(_job, signal, op, 256, None, targets)
        )
    field = da.random.default_rng(0).standard_normal(shape, chunks=(10, -1, -1), dtype="f")
    field = da.where(field > 2.05, np.float32(np.nan), field)
    for op, targets in _FIELD.items():
        name = f"{op} over 31 of {'x'.join(map(str, shape))} float32, 2% gaps, chunks of 10"
        yield Job(name, partial(_job, field, op, 31, 7, targets))


@contextmanager
def _job(
    lazy: da.Array, op: str, size: int, least: int | None, targets: Any
) -> Iterator[list[Contender]]:
    x = lazy.persist()
    a, ours = x.compute(), partial(dh.rolling, op=op, axis=0, size=size, min_periods=least)

    def error(found: da.Array) -> dict[str, float]:
        expected = getattr(np, f"nan{op}")(a[-size:].astype(float), axis=0)
        return {"error": float(abs(found[-1].compute() - expected).max())}

    def by_xarray() -> xr.DataArray:
        return getattr(xr.DataArray(x).rolling(dim_0=size, min_periods=least), op)().persist()

    moving = partial(getattr(bottleneck, f"move_{op}"), a, size, least, axis=0)
    peers = [Contender("bottleneck", moving, peer=True, once=op == "median")]
    if x.ndim > 1:
        peers.append(Contender("xarray", by_xarray, peer=True, once=True, slow=True))
    with worker_processes(2) as client:
        (remote,), context = persist_on(client, lazy), partial(running_on, client)
        yield [
            Contender("daskheat, threads", lambda: ours(x).persist(), error, targets=targets),
            Contender(
                "daskheat, processes", lambda: persist_on(client, ours(remote))[0], error, context
            ),
            *peers,
        ]
