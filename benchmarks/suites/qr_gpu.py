"""QR of float64 matrices that are already on one GPU. Needs ``--device gpu``.

Times include building the graph, and end when the GPU has finished. ``error`` compares
``R'R`` with ``A'A``, or ``QR`` with ``A``, on a few random vectors. ``peak MiB`` is host memory.
``da.linalg.qr`` refuses chunks on both axes, so it runs on the tall matrices alone.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

import daskheat as dh
from benchmarks.harness import Contender, Job, Options, Target
from benchmarks.suites._gpu import finished, matrix_on_gpu
from daskheat.backends.gpu import require_gpu

DEVICE = "gpu"


def jobs(options: Options) -> Iterator[Job]:
    """Yield Q and R of tall matrices, and R of a square one."""
    rows, width, chunk_rows, side, chunk = options.scaled(4_000_000, 128, 250_000, 16_384, 4_096)
    target = Target("vs cupy", ">=", 2, goal=5)
    tall = partial(_contenders, (rows, width), (chunk_rows, width), "reduced", target)
    yield Job(f"Q and R of {rows}x{width}", tall)
    yield Job(f"Q and R of {rows}x{width}, condition 1e8", partial(tall, condition=1e8))
    target = Target("vs cupy", ">=", 0.8)
    yield Job(f"R of {side}x{side}", partial(_contenders, (side,) * 2, (chunk,) * 2, "r", target))


@contextmanager
def _contenders(
    shape: tuple[int, ...], chunks: tuple[int, ...], mode: Any, target: Target, condition: float = 1
) -> Iterator[list[Contender]]:
    m, n = shape
    flops = (2 * m * n**2 - 2 * n**3 / 3) * (1 if mode == "r" else 2)

    def factors(qr: Any, matrix: Any) -> Sequence[Any]:
        return [qr(matrix, mode)] if mode == "r" else qr(matrix)

    with matrix_on_gpu(shape, chunks, condition) as (x, a):
        contender = partial(finished, metrics=partial(_error, a), flops=flops)
        contenders = [
            contender("daskheat", partial(factors, dh.linalg.qr, x), targets=[target]),
            contender("cupy", partial(factors, require_gpu().linalg.qr, a), peer=True),
        ]
        if x.numblocks[1] == 1:
            contenders.append(contender("dask", partial(da.linalg.qr, x), peer=True, slow=True))
        yield contenders


def _error(a: Any, factors: Sequence[Any]) -> dict[str, float]:
    *q, r = dask.compute(*factors)
    probes = require_gpu().asarray(np.random.default_rng(1).standard_normal((a.shape[1], 8)))
    found, expected = r @ probes, a @ probes
    found, expected = (q[0] @ found, expected) if q else (r.T @ found, a.T @ expected)
    return {"error": float(abs(found - expected).max() / abs(expected).max())}
