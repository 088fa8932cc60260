"""QR of float64 matrices that are already on one GPU. Needs ``--device gpu``.

Times include building the graph, and end when the GPU has finished. ``error`` compares
``R'R`` with ``A'A``, or ``QR`` with ``A``, on a few random vectors. ``peak MiB`` is host memory.
``da.linalg.qr`` refuses chunks on both axes, so it runs on the tall matrix alone.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

import daskheat as dh
from benchmarks.harness import Contender, Job, Options, Target
from benchmarks.suites.qr import MODES, Shape, _flops, _label, _wanted
from daskheat.interop.devices import require_gpu

DEVICE = "gpu"
CASES = {
    "tall": ((4_000_000, 128), (250_000, 128), Target("vs cupy", ">", 1)),
    "square": ((32_768, 32_768), (4_096, 4_096), Target("vs cupy", ">=", 1 / 1.25)),
}


def jobs(options: Options) -> Iterator[Job]:
    """Yield each case in each mode."""
    for name, (full_shape, chunks, target) in CASES.items():
        shape = options.scaled(*full_shape)
        for mode, label in MODES.items():
            setup = partial(_contenders, shape, options.scaled(*chunks), mode, target)
            yield Job(f"{name} {_label(shape)}, {label}", setup)


@contextmanager
def _contenders(
    shape: Shape, chunks: Shape, mode: Any, target: Target
) -> Iterator[list[Contender]]:
    cupy = require_gpu()
    wait = cupy.cuda.runtime.deviceSynchronize
    x = dh.to_gpu(da.random.default_rng(0).standard_normal(shape, chunks=chunks)).persist()
    a = x.compute()

    @contextmanager
    def idle() -> Iterator[None]:
        wait()
        yield

    def contender(name: str, factor: Callable[[], Any], **rest: Any) -> Contender:
        def run() -> Sequence[Any]:
            factors = dask.persist(*_wanted(factor(), mode))
            wait()  # CuPy returns once the work is queued.
            return factors

        metrics = partial(_error, cupy, a)
        return Contender(name, run, metrics, idle, flops=_flops(shape, mode), **rest)

    contenders = [
        contender("daskheat", lambda: dh.linalg.qr(x, mode), targets=[target]),
        contender("cupy", lambda: cupy.linalg.qr(a, mode), peer=True),
    ]
    if x.numblocks[1] == 1:
        contenders.append(contender("dask", lambda: da.linalg.qr(x), peer=True, slow=True))
    yield contenders


def _error(cupy: Any, a: Any, factors: Sequence[Any]) -> dict[str, float]:
    *q, r = dask.compute(*factors)
    probes = cupy.asarray(np.random.default_rng(1).standard_normal((a.shape[1], 8)))
    found, expected = r @ probes, a @ probes
    found, expected = (q[0] @ found, expected) if q else (r.T @ found, a.T @ expected)
    return {"error": float(abs(found - expected).max() / abs(expected).max())}
