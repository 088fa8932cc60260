"""Least squares and SVD of a tall float64 matrix, and their memory when it is made lazily.

Dask's own functions get one BLAS thread a task, their best setting. ``process MiB`` is the peak
resident size of a new Python process that does nothing else; it is read from Linux's ``/proc``.
"""

import multiprocessing
import re
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
from threadpoolctl import threadpool_limits

import daskheat as dh
from benchmarks.harness import Contender, Job, Options, Target
from benchmarks.workers import beside_threads

_ONE_THREAD = partial(threadpool_limits, 1)
# The length of each series whose trend is fitted.
_STEPS = 480


def jobs(options: Options) -> Iterator[Job]:
    """Yield the persisted cases, then the streamed ones."""
    m, n, chunk = options.scaled(400_000, 128, 25_000)
    yield Job(f"lstsq {m}x{n}", partial(_lstsq, m, n, chunk))
    yield Job(f"svd with U {m}x{n}", partial(_svd, m, n, chunk))
    for name, offset in ("independent", -0.5), ("correlated", 0):
        yield Job(f"S and Vh alone, {name} columns", partial(_without_u, m, n, chunk, offset))
    (series,) = options.scaled(200_000)
    for chunks in (_STEPS, series // 10), (_STEPS // 20, series):
        title = f"lstsq {_STEPS}x2, b {_STEPS}x{series} in chunks of {chunks[0]}x{chunks[1]}"
        yield Job(title, partial(_trends, series, chunks))
    for name in ("lstsq", "singular values"):
        yield Job(f"streamed {name}", partial(_streamed, name, 10 * m, n, chunk))


def _problem(m: int, n: int, chunk: int) -> tuple[da.Array, da.Array]:
    """Uniform entries correlate the columns, so the one-pass Gram shortcut does not apply."""
    rng = da.random.default_rng(0)
    return rng.random((m, n), chunks=(chunk, n)), rng.random(m, chunks=chunk)


def _error(expected: np.ndarray, position: int, result: Any) -> dict[str, float]:
    return {
        "error": float(abs(np.asarray(result[position]) - expected).max() / abs(expected).max())
    }


@contextmanager
def _lstsq(m: int, n: int, chunk: int) -> Iterator[list[Contender]]:
    a, b = dask.persist(*_problem(m, n, chunk))
    error = partial(_error, np.linalg.lstsq(*dask.compute(a, b))[0], 0)
    with beside_threads(
        lambda *x: dask.compute(*dh.linalg.lstsq(*x)), [a, b], metrics=error
    ) as remote:
        yield [
            Contender(
                "daskheat",
                lambda: dask.compute(*dh.linalg.lstsq(a, b)),
                error,
                targets=[Target("vs dask", ">=", 4)],
            ),
            Contender(
                "dask", lambda: dask.compute(*da.linalg.lstsq(a, b)), error, _ONE_THREAD, peer=True
            ),
            remote,
        ]


@contextmanager
def _trends(series: int, chunks: tuple[int, int]) -> Iterator[list[Contender]]:
    a = np.vander(np.linspace(0, 1, _STEPS), 2)
    b = da.random.default_rng(0).random((_STEPS, series), chunks=chunks).persist()
    error = partial(_error, np.linalg.lstsq(a, b.compute())[0], 0)
    inverse = da.from_array(np.linalg.pinv(a), (-1, chunks[0]))
    with beside_threads(
        lambda y: dask.compute(dh.linalg.lstsq(a, y)[0]), [b], metrics=error
    ) as remote:
        yield [
            Contender(
                "daskheat",
                lambda: dask.compute(dh.linalg.lstsq(a, b)[0]),
                error,
                targets=[Target("vs pinv", ">=", 1 / 1.5)],
            ),
            Contender("pinv", lambda: dask.compute(inverse @ b), error, _ONE_THREAD, peer=True),
            remote,
        ]


@contextmanager
def _svd(m: int, n: int, chunk: int) -> Iterator[list[Contender]]:
    a = _problem(m, n, chunk)[0].persist()
    error = partial(_error, np.linalg.svdvals(a.compute()), 1)
    with beside_threads(lambda x: dask.persist(*dh.linalg.svd(x)), [a], metrics=error) as remote:
        yield [
            Contender(
                "daskheat",
                lambda: dask.persist(*dh.linalg.svd(a)),
                error,
                targets=[Target("vs dask", ">=", 2.5)],
            ),
            Contender(
                "dask", lambda: dask.persist(*da.linalg.svd(a)), error, _ONE_THREAD, peer=True
            ),
            remote,
        ]


@contextmanager
def _without_u(m: int, n: int, chunk: int, offset: float) -> Iterator[list[Contender]]:
    a = (_problem(m, n, chunk)[0] + offset).persist()
    error = partial(_error, np.linalg.svdvals(a.compute()), 0)

    def ours(x: da.Array) -> Any:
        return dask.compute(*dh.linalg.svd(x)[1:])

    def from_r() -> Any:
        return np.linalg.svd(dh.linalg.qr(a, "r").compute())[1:]

    with beside_threads(ours, [a], metrics=error) as remote:
        yield [
            Contender("daskheat", partial(ours, a), error, targets=[Target("vs R", ">=", 0.9, 1)]),
            Contender("R", from_r, error, _ONE_THREAD, peer=True),
            remote,
        ]


def _peak_of(name: str, m: int, n: int, chunk: int) -> float:
    a, b = _problem(m, n, chunk)
    dask.compute(dh.linalg.lstsq(a, b) if name == "lstsq" else dh.linalg.svd(a, compute_uv=False))
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def _in_new_process(*arguments: Any) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_peak_of, *arguments).result()


@contextmanager
def _streamed(name: str, m: int, n: int, chunk: int) -> Iterator[list[Contender]]:
    yield [
        Contender(
            f"daskheat, {rows}x{n}",
            partial(_in_new_process, name, rows, n, chunk),
            lambda peak: {"process MiB": peak},
            targets=[Target("process MiB", "<", 1024)],
            once=True,
        )
        for rows in (m, 10 * m)
    ]
