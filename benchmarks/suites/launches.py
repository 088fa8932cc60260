"""COUNTS of what the GPU path asks of a device. They need no GPU, and say nothing of its speed.

Each job runs on the tests' stand-in for CuPy, in float64, planned for one GPU of 16 GiB. Its calls
are repeated on the real CuPy, with the CUDA libraries replaced, to count:

- ``launches``: CuPy's kernels, and each call of cuBLAS, cuSOLVER or Thrust as one;
- ``copies``: uploads, memsets and plain copies on the device;
- ``syncs``: calls in which the host waits for a value, and ``reads``: the downloads within them.

Update tasks are those with "update", "apply" or "form-q" in their label.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import dask
import numpy as np

import daskheat as dh
from benchmarks.harness import CannotRun, Contender, Job, Options, Target
from daskheat import linalg
from tests.support.devices import STANDIN
from tests.support.matrices import chunk_size, with_condition
from tests.support.replay import recording
from tests.support.strategies import random_data

_EVERYWHERE = [Target("most syncs a task", "<=", 1), Target("update syncs", "<=", 0)]
_SOLVE = [Target("launches", "<=", 300), Target("syncs", "<=", 10)]
_QR = [Target("launches", "<=", 100), Target("syncs", "<=", 4)]
_ROLLING = [Target("launches", "<=", 25)]
_TILES_A_SIDE = 4


def jobs(options: Options) -> Iterator[Job]:
    """Yield matrices that fit one task, then the same in tiles, a batch, and windows."""
    side, rows, width, count, length = options.scaled(1_024, 65_536, 128, 1_000, 2**20)
    for name, setup in {
        f"{side}x{side}, one chunk": partial(_square, (side, side), -1, _SOLVE, _QR),
        f"{rows}x{width}, one chunk": partial(_tall, (rows, width), -1),
        f"{side}x{side}, tiled": partial(_tiled, _square, (side, side)),
        f"{rows}x{width}, tiled": partial(_tiled, _tall, (rows, width)),
        f"{count} matrices of 16x16, one chunk": partial(_square, (count, 16, 16), -1),
        f"{length} values, window 256, one chunk": partial(_windows, length),
    }.items():
        yield Job(name, setup)


def _counted(name: str, build: Callable[[], Any], floors: Sequence[Target] = ()) -> Contender:
    if not recording.installed():
        raise CannotRun(f"it {recording.NOT_INSTALLED}")

    def count() -> dict[str, float]:
        record = recording.Recording()
        with dask.config.set({"daskheat.gpu-memory": "16GiB"}), record.counting() as counts:
            dask.persist(build())
        if differences := record.differences():
            raise RuntimeError(f"CuPy and the stand-in differ on {differences[0]}")
        return {
            "tasks": len(counts.tasks),
            **record.totals(),
            "syncs": counts.syncs,
            "most syncs a task": counts.most_syncs,
            "update syncs": counts.update_syncs,
        }

    return Contender(name, count, dict, targets=[*floors, *_EVERYWHERE], untimed=True)


@contextmanager
def _square(
    shape: tuple[int, ...], chunks: Any, solve: Sequence[Target] = (), qr: Sequence[Target] = ()
) -> Iterator[list[Contender]]:
    values = random_data(shape)
    a, b = STANDIN.array(values, chunks), STANDIN.array(random_data((*shape[:-1], 1)), chunks)
    definite = STANDIN.array(values @ values.mT + shape[-1] * np.eye(shape[-1]), chunks)
    yield [
        _counted("solve", lambda: linalg.solve(a, b), solve),
        _counted("qr", lambda: linalg.qr(a), qr),
        _counted("cholesky", lambda: linalg.cholesky(definite)),
        _counted("solve_triangular", lambda: linalg.solve_triangular(definite, b)),
        _counted("slogdet", lambda: linalg.slogdet(a)),
        _counted("svd", lambda: linalg.svd(a)),
    ]


@contextmanager
def _tall(shape: tuple[int, int], chunks: Any) -> Iterator[list[Contender]]:
    a, b = STANDIN.array(random_data(shape), chunks), STANDIN.array(random_data(shape[:1]))
    correlated = STANDIN.array(with_condition(shape, 1e8), chunks)
    yield [
        _counted("qr", lambda: linalg.qr(a)),
        _counted("qr, condition 1e8", lambda: linalg.qr(correlated)),
        _counted("svd", lambda: linalg.svd(a)),
        _counted("lstsq", lambda: linalg.lstsq(a, b)),
    ]


@contextmanager
def _tiled(setup: Callable[..., Any], shape: tuple[int, int]) -> Iterator[list[Contender]]:
    """Set ``array.chunk-size`` to a sixteenth of the matrix, as if it were that much larger."""
    rows, columns = shape
    square = rows == columns
    chunks = rows // _TILES_A_SIDE if square else rows // _TILES_A_SIDE**2
    with chunk_size(8 * rows * columns // _TILES_A_SIDE**2), setup(shape, chunks) as contenders:
        yield contenders


@contextmanager
def _windows(length: int) -> Iterator[list[Contender]]:
    x = STANDIN.array(random_data((length,)))
    yield [
        _counted("rolling std", lambda: dh.reduce_windows(x, "std", 0, 256), _ROLLING),
        _counted("rolling mean", lambda: dh.reduce_windows(x, "mean", 0, 256)),
    ]
