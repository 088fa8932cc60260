"""Convolutions, FFTs, and windows that are exponential, over a span, or of two variables.

The input is persisted, and times include building the graph and persisting the result. ``error``
is the largest difference from the peer's result, over that result's largest value.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import scipy.fft
import scipy.ndimage
import scipy.signal

import daskheat as dh
from benchmarks.harness import Contender, Job, Options, Target
from benchmarks.workers import persist_on, running_on, worker_processes

_SIDE = 65


def jobs(options: Options) -> Iterator[Job]:
    """Yield the jobs on an image, then those on a signal."""
    side, chunk, length = options.scaled(6_144, 1_024, 2**24)
    image = da.random.default_rng(0).standard_normal((side, side), chunks=chunk)
    signal = da.random.default_rng(0).standard_normal(length, chunks=length // 16).cumsum(0) / 100
    of_image = {"65x65 kernel": _kernel, "separable convolve": _separable}
    of_image |= {"separable rolling": _rolling, "fft2": _fft2, "complex fft2": _complex_fft2}
    for name, job in of_image.items():
        yield Job(f"{name} of {side}x{side}", partial(job, image))
    for name, job in {"exponential mean": _exp, "mean over a span": _span, "corr": _corr}.items():
        yield Job(f"{name} of {length}", partial(job, signal))


@contextmanager
def _beside(
    lazy: Sequence[da.Array],
    ours: Callable[..., da.Array],
    peers: dict[str, Callable[..., Any]],
    *targets: Target,
    inside: Any = ...,
) -> Iterator[list[Contender]]:
    """The first of the ``peers`` is the oracle for the cells ``inside``, and gets NumPy arrays."""
    arrays = [x.persist() for x in lazy]
    values = [x.compute() for x in arrays]
    expected = np.asarray(next(iter(peers.values()))(*values))[inside]

    def error(found: da.Array) -> dict[str, float]:
        differences = abs(found.compute()[inside] - expected)
        return {"error": float(np.nanmax(differences) / np.nanmax(abs(expected)))}

    with worker_processes(2) as client:
        remote, context = persist_on(client, *lazy), partial(running_on, client)
        yield [
            Contender("daskheat, threads", lambda: ours(*arrays).persist(), error, targets=targets),
            Contender(
                "daskheat, processes", lambda: persist_on(client, ours(*remote))[0], error, context
            ),
            *(
                Contender(name, partial(peer, *(arrays if name == "dask" else values)), peer=True)
                for name, peer in peers.items()
            ),
        ]


def _kernel(x: da.Array) -> Any:
    kernel = np.random.default_rng(1).random((_SIDE, _SIDE))
    peer = {"oaconvolve": lambda a: scipy.signal.oaconvolve(a, kernel, "same")}
    return _beside(
        [x], lambda z: dh.convolve(z, kernel), peer, Target("vs oaconvolve", ">=", 1.8, 3)
    )


def _gaussian(x: da.Array, ours: Callable[[da.Array, np.ndarray], da.Array]) -> Any:
    bell = scipy.signal.windows.gaussian(_SIDE, sigma := (_SIDE - 1) / 8)
    peer = {"gaussian_filter": lambda a: scipy.ndimage.gaussian_filter(a, sigma, mode="constant")}
    floor, inside = Target("vs gaussian_filter", ">=", 1, 3), (slice(_SIDE, -_SIDE),) * 2
    return _beside(
        [x], lambda z: ours(z, np.outer(bell, bell) / bell.sum() ** 2), peer, floor, inside=inside
    )


def _separable(x: da.Array) -> Any:
    return _gaussian(x, dh.convolve)


def _rolling(x: da.Array) -> Any:
    mean = partial(dh.rolling, op="mean", axis=(0, 1), size=_SIDE, center=True, min_periods=1)
    return _gaussian(x, lambda z, weights: mean(z, weights=weights))


def _rechunked_by_hand(x: da.Array) -> da.Array:
    rows = da.fft.fft(x.rechunk({1: -1}), axis=1)
    return da.fft.fft(rows.rechunk((-1, x.chunks[1])), axis=0).rechunk(x.chunks).persist()


_FFT_PEERS = {"scipy": partial(scipy.fft.fft2, workers=2), "dask": _rechunked_by_hand}


def _fft2(x: da.Array) -> Any:
    return _beside(
        [x], dh.fft.fft2, _FFT_PEERS, Target("vs dask", ">=", 1.5), Target("vs scipy", ">", 0, 0.6)
    )


def _complex_fft2(x: da.Array) -> Any:
    return _beside([x + 1j * x.T], dh.fft.fft2, _FFT_PEERS)


_BESIDE_PANDAS = Target("vs pandas", ">=", 1.5, 4)


def _exp(x: da.Array) -> Any:
    peer = {"pandas": lambda a: pd.Series(a, copy=False).ewm(alpha=0.01).mean()}
    return _beside([x], lambda z: dh.rolling_exp(z, "mean", 0, 0.01), peer, _BESIDE_PANDAS)


def _span(x: da.Array) -> Any:
    steps = np.random.default_rng(1).integers(1, 120, len(x)).cumsum()
    dates = pd.DatetimeIndex(np.datetime64("2000-01-01T00:00:00") + steps)
    peer = {"pandas": lambda a: pd.Series(a, dates, copy=False).rolling("4h").mean()}
    return _beside([x], lambda z: dh.rolling(z, "mean", 0, "4h", index=dates), peer, _BESIDE_PANDAS)


def _corr(x: da.Array) -> Any:
    other = x + da.random.default_rng(1).standard_normal(x.shape, chunks=x.chunks)
    peer = {"pandas": lambda a, b: pd.Series(a, copy=False).rolling(256).corr(pd.Series(b))}
    return _beside(
        [x, other], lambda a, b: dh.rolling(a, "corr", 0, 256, other=b), peer, _BESIDE_PANDAS
    )
