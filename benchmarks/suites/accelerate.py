"""The same program with `accelerate` off and on, both with Dask's default settings.

``error`` is the largest difference between the two answers, relative to the largest entry. The
sweeps time each call from 4 x 4 up, graph building included, and print those that lose a tenth.
"""

import importlib
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr

import daskheat as dh
from benchmarks.harness import CannotRun, Contender, Job, Options, Target
from benchmarks.workers import persist_on, running_on, worker_processes

Program = Callable[[da.Array], Any]

_FLOOR = 1 / 1.1
_SWEEP_SECONDS = 0.3
#: Sides and chunks of square matrices, and shapes and chunks of others.
_SQUARES = [(4, 4), (4, 2), (64, 16), (160, 80), (256, 256), (256, 32), (640, 640), (1280, 320)]
_OBLONGS = [((8, 4), 4), ((1000, 10), (100, 10)), ((1000, 100), -1), ((20_000, 10), (5000, 10))]
_OBLONGS += [((200_000, 8), (50_000, 8)), ((4000, 400), (1000, 400)), ((50, 8000), (50, 2000))]
_ON_SQUARES: dict[str, Program] = {
    "solve": lambda a: da.linalg.solve(a, a[0]),
    "inv": lambda a: da.linalg.inv(a),
    "cholesky": lambda a: da.linalg.cholesky(a),
    "solve_triangular": lambda a: da.linalg.solve_triangular(a, a[0]),
    "svd": lambda a: da.linalg.svd(a),
    "a @ a": lambda a: a @ a,
    "a @ v": lambda a: a @ a[0],
    "np solve": lambda a: np.linalg.solve(a, a[0]),
    "np inv": np.linalg.inv,
    "np cholesky": np.linalg.cholesky,
    "np svd": partial(np.linalg.svd, full_matrices=False),
    "np fft2": np.fft.fft2,
}
_ON_OBLONGS: dict[str, Program] = {
    "qr": lambda a: da.linalg.qr(a),
    "svd": lambda a: da.linalg.svd(a),
    "lstsq": lambda a: da.linalg.lstsq(a, a[:, 0] ** 2),
    "lstsq of many": lambda a: da.linalg.lstsq(a[:, :2], a),
    "gram": lambda a: a.T @ a if len(a) > a.shape[1] else a @ a.T,
    "rfft": lambda a: da.fft.rfft(a),
    "np qr": np.linalg.qr,
    "np lstsq": lambda a: np.linalg.lstsq(a, a[:, 0] ** 2),
    "np norm": np.linalg.norm,
    "np norm 1": partial(np.linalg.norm, ord=1),
    "np fft": np.fft.fft,
}
#: Dask lacks these, so it computes the whole array on the client and calls NumPy.
_GATHERED: dict[str, Program] = {
    "np det": np.linalg.det,
    "np eigh": np.linalg.eigh,
    "np pinv": np.linalg.pinv,
    "np matrix_rank": np.linalg.matrix_rank,
    "np convolve": lambda a: np.convolve(a[0], [1.0, 2.0, 1.0]),
}


def _dask_ml(estimator: str, **options: Any) -> Program:
    def fit(x: da.Array) -> np.ndarray:
        model = getattr(importlib.import_module("dask_ml.decomposition"), estimator)
        return model(10, random_state=0, **options).fit(x).components_

    return fit


def _xeofs(solver: str, x: da.Array) -> np.ndarray:
    model = importlib.import_module("xeofs").single.EOF(10, solver=solver, random_state=0)
    field = xr.DataArray(x, {"time": np.arange(len(x)), "cell": np.arange(x.shape[1])})
    return model.fit(field, "time").components().values


def _polyfit(x: da.Array) -> np.ndarray:
    series = xr.DataArray(x, {"time": np.linspace(-1, 1, len(x))}, ["time", "cell"])
    return series.polyfit("time", 3, skipna=False).polyfit_coefficients.values


def _svd(x: da.Array) -> np.ndarray:
    u, _, _ = dask.persist(*da.linalg.svd(x))
    return u[:100, :10].compute()


def jobs(options: Options) -> Iterator[Job]:
    """Yield the programs, then the sweeps."""
    m, n, chunk = options.scaled(400_000, 128, 25_000)
    programs: dict[str, tuple[Program, float | None]] = {
        "svd": (_svd, 5),
        "lstsq": (lambda x: dask.compute(*np.linalg.lstsq(x[:, 1:], x[:, 0]))[0], 5),
        "dask-ml PCA, full": (_dask_ml("PCA", svd_solver="full"), None),
        "dask-ml PCA, default": (_dask_ml("PCA"), None),
        "dask-ml TruncatedSVD": (_dask_ml("TruncatedSVD"), None),
        "xeofs, full": (partial(_xeofs, "full"), None),
        "xeofs, default": (partial(_xeofs, "auto"), None),
        "polyfit": (_polyfit, None),
    }
    for name, (program, goal) in programs.items():
        for where in ("threads", "processes"):
            setup = partial(_program, program, goal, (m, max(n, 16)), chunk, where)
            yield Job(f"{m}x{n}: {name}, {where}", setup)
    count = 2 if options.small else None
    yield Job("sweep of squares", partial(_sweep, _ON_SQUARES, _SQUARES[:count], True))
    yield Job("sweep of oblongs", partial(_sweep, _ON_OBLONGS, _OBLONGS[:count], True))
    yield Job("sweep of what Dask lacks", partial(_sweep, _GATHERED, _SQUARES[:count], False))


def _accelerated(program: Program, x: da.Array) -> Any:
    with dh.accelerate():
        return program(x)


@contextmanager
def _program(
    program: Program, goal: float | None, shape: tuple[int, int], chunk: int, where: str
) -> Iterator[list[Contender]]:
    # The columns are correlated, and the leading values lie well apart.
    (_, n), rng = shape, np.random.default_rng(0)
    mixing = np.linalg.qr(rng.normal(size=(n, n))).Q / np.arange(1, n + 1)[:, None]
    lazy = da.random.default_rng(0).normal(size=shape, chunks=(chunk, n)) @ mixing
    # Some of the programs put arrays into their graphs, and Dask warns of each.
    warnings.filterwarnings("ignore", "Sending large graph")
    with worker_processes(2) if where == "processes" else nullcontext() as client:
        x = persist_on(client, lazy)[0] if client else lazy.persist()
        context = partial(running_on, client) if client else nullcontext
        try:
            with context():
                expected = program(x)
        except ImportError as error:
            raise CannotRun(f"{error.name} is not installed") from error

        def error(found: np.ndarray) -> dict[str, float]:
            return {"error": float(abs(found - expected).max() / abs(expected).max())}

        targets = [Target("vs dask", ">=", _FLOOR, goal)]
        yield [
            Contender("daskheat", partial(_accelerated, program, x), error, context, targets),
            Contender("dask", partial(program, x), context=context, peer=True),
        ]


def _ratio(program: Program, x: da.Array) -> float | None:
    """Return Dask's time over ours as the median of turns, or ``None`` if Dask refuses."""
    ratios: list[float] = []
    deadline = time.perf_counter() + _SWEEP_SECONDS
    while len(ratios) < 7 or time.perf_counter() < deadline:
        seconds = {}
        for is_on in (False, True) if len(ratios) % 2 else (True, False):
            with dh.accelerate() if is_on else nullcontext():
                start = time.perf_counter()
                try:
                    dask.compute(program(x))
                except (NotImplementedError, ValueError):
                    return None
                seconds[is_on] = time.perf_counter() - start
        ratios.append(seconds[False] / seconds[True])
    return float(np.median(ratios))


@contextmanager
def _sweep(
    programs: dict[str, Program], layouts: Any, is_judged: bool
) -> Iterator[list[Contender]]:
    def ratios(name: str) -> list[float]:
        found = []
        for shape, chunks in layouts:
            values = np.random.default_rng(0).normal(size=np.broadcast_to(shape, 2))
            if isinstance(shape, int):
                values = values @ values.T + shape * np.eye(shape)
            with warnings.catch_warnings(action="ignore"):
                ratio = _ratio(programs[name], da.from_array(values, chunks).persist())
            found += [] if ratio is None else [ratio]
            if ratio and ratio < _FLOOR:
                print(f"{name} of {values.shape} in chunks of {chunks}: {ratio:.2f}")
        return found

    yield [
        Contender(
            name,
            partial(ratios, name),
            lambda found: {"least": min(found), "most": max(found)},
            targets=[Target("least", ">=", _FLOOR)] * is_judged,
            untimed=True,
        )
        for name in programs
    ]
