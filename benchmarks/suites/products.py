"""Matrix products in float64, beside NumPy on threads and ScaLAPACK on processes.

The input is persisted, and times include building the graph and persisting the result. ``error``
is the relative difference from NumPy's product.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import dask.array as da
import numpy as np

import daskheat as dh
from benchmarks.harness import Contender, Job, Options, Target
from benchmarks.scalapack import RANKS, scalapack
from benchmarks.workers import beside_threads, persist_on, running_on, worker_processes

Shape = tuple[int, ...]

_SIDE = 4_096
#: The chunks of the two operands.
LAYOUTS = {
    "chunks of 256": ((256, 256), (256, 256)),
    "chunks of 1024": ((1_024, 1_024), (1_024, 1_024)),
    "split 1 by split 0": ((_SIDE, 512), (512, _SIDE)),
}


def jobs(options: Options) -> Iterator[Job]:
    """Yield the product in each layout, then a Gram matrix."""
    (side,) = options.scaled(_SIDE)
    for name, layout in LAYOUTS.items():
        chunks = [options.scaled(*x) for x in layout]
        yield Job(f"matmul {side}x{side}, {name}", partial(_product, side, chunks))
    shape, chunks_of_tall = options.scaled(100_000, 1_000), options.scaled(10_000, 1_000)
    yield Job(f"gram {shape[0]}x{shape[1]}", partial(_gram, shape, chunks_of_tall))


def _error(expected: np.ndarray, found: da.Array) -> dict[str, float]:
    return {"error": float(abs(found.compute() - expected).max() / abs(expected).max())}


@contextmanager
def _product(side: int, chunks: Sequence[Shape]) -> Iterator[list[Contender]]:
    lazy = [da.random.default_rng(i).random((side, side), chunks=x) for i, x in enumerate(chunks)]
    x, y = (z.persist() for z in lazy)
    a, b, flops = x.compute(), y.compute(), 2 * side**3
    error = partial(_error, a @ b)
    with worker_processes(RANKS) as client, scalapack("matmul", a.shape, 128, flops) as peers:
        remote = persist_on(client, *lazy)
        yield [
            Contender(
                "daskheat, threads",
                lambda: dh.linalg.matmul(x, y).persist(),
                error,
                targets=[Target("vs numpy", ">=", 0.85)],
                flops=flops,
            ),
            Contender(
                "daskheat, processes",
                lambda: persist_on(client, dh.linalg.matmul(*remote))[0],
                error,
                context=partial(running_on, client),
                targets=[
                    Target("vs numpy", ">=", 0.8, 1),
                    *[Target("vs ScaLAPACK", ">=", 0.75)] * bool(peers),
                ],
                flops=flops,
            ),
            Contender("numpy", lambda: a @ b, flops=flops, peer=True),
            Contender(
                "dask", lambda: (x @ y).persist(), flops=flops, peer=True, slow=True, once=True
            ),
            *peers,
        ]


@contextmanager
def _gram(shape: Shape, chunks: Shape) -> Iterator[list[Contender]]:
    x = da.random.default_rng(0).random(shape, chunks=chunks).persist()
    a, flops = x.compute(), shape[0] * shape[1] ** 2
    error = partial(_error, a.T @ a)
    with beside_threads(lambda y: dh.linalg.gram(y).persist(), [x], metrics=error) as remote:
        yield [
            Contender(
                "daskheat",
                lambda: dh.linalg.gram(x).persist(),
                error,
                targets=[Target("vs numpy", ">=", 0.85)],
                flops=flops,
            ),
            Contender("numpy", lambda: a.T @ a, flops=flops, peer=True),
            Contender(
                "dask", lambda: (x.T @ x).persist(), flops=flops, peer=True, slow=True, once=True
            ),
            remote,
        ]
