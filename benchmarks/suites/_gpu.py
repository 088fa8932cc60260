"""What the suites for a GPU share. It imports no peer but CuPy, so `make gpu` installs none."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.utils import format_bytes

import daskheat as dh
from benchmarks.harness import CannotRun, Contender
from daskheat.backends.gpu import require_gpu

# The matrix in chunks and whole, a working copy, a result, and workspace.
_COPIES = 5


@contextmanager
def matrix_on_gpu(
    shape: tuple[int, ...], chunks: tuple[int, ...], condition: float = 1
) -> Iterator[tuple[Any, Any]]:
    """Yield a random matrix in chunks and whole. A ``condition`` above 1 correlates its columns."""
    needed, memory = _COPIES * 8 * math.prod(shape), require_gpu().cuda.runtime.memGetInfo()[1]
    if needed > memory:
        raise CannotRun(
            f"it needs about {format_bytes(needed)}, and the card has {format_bytes(memory)}"
        )
    x = da.random.default_rng(0).standard_normal(shape, chunks=chunks)
    if condition > 1:
        rotation = np.linalg.qr(np.random.default_rng(1).standard_normal((shape[1],) * 2))[0]
        mixing = np.geomspace(1, 1 / condition, shape[1])[:, None] * rotation
        x = x.map_blocks(lambda rows: rows @ mixing, dtype=x.dtype)
    try:
        x = dh.to_gpu(x).persist()
        yield x, x.compute()
    except MemoryError as error:
        raise CannotRun(f"the card ran out of memory: {error}") from None


def finished(name: str, work: Callable[[], Sequence[Any]], **rest: Any) -> Contender:
    """Return a contender whose time ends when the GPU is done, not when the work is queued."""
    wait = require_gpu().cuda.runtime.deviceSynchronize

    @contextmanager
    def idle() -> Iterator[None]:
        wait()
        yield

    def run() -> Sequence[Any]:
        results = dask.persist(*work())
        wait()
        return results

    return Contender(name, run, context=idle, **rest)
