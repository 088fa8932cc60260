"""Data beyond the memory of two workers of 1 GiB, with Dask's default settings.

Tasks generate the input, unless the job says that it is persisted. Then most of it is on disk
throughout. A factor or a product is summed along its rows, with random weights. ``restarts`` counts
the worker processes that were replaced. ``written`` is what the operating system counts as their
writes to disk during the job, in multiples of the input. ``error`` is a backward error, or the
difference from what ``dask.array`` gets by another way.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
import psutil
import scipy.ndimage

import daskheat as dh
from benchmarks.harness import Contender, Job, Options, Target
from benchmarks.workers import persist_on, worker_processes

WORKERS, MEMORY_LIMIT, AMPLE_LIMIT = 2, 2**30, 10 * 2**30
_STEPS = 8


def _weighted_sum(a: da.Array, x: Any) -> da.Array:
    return da.einsum("ij,j->i", a, da.asarray(x).rechunk(a.chunks[1:]))


def _times(a: da.Array, x: Any) -> np.ndarray:
    return _weighted_sum(a, x).compute()


def _relative(found: Any, expected: Any) -> float:
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def _probe(a: da.Array) -> np.ndarray:
    return np.random.default_rng(1).standard_normal(a.shape[1])


def _moved_error(a: da.Array, moved: da.Array) -> float:
    return _relative(_times(moved, _probe(a)), _times(a, _probe(a)))


def _solve_error(a: da.Array, x: da.Array) -> float:
    x = x.compute()
    return float(np.linalg.norm(_times(a, x) - 1) / (a.size**0.5 * np.linalg.norm(x)))


def _r_error(a: da.Array, r_probe: da.Array) -> float:
    return abs(np.linalg.norm(r_probe.compute()) / np.linalg.norm(_times(a, _probe(a))) - 1)


def _summed_r(a: da.Array) -> da.Array:
    return _weighted_sum(dh.linalg.qr(a, "r"), _probe(a))


def _definite(a: da.Array) -> da.Array:
    """Return a matrix whose lower triangle is that of a positive definite one."""
    return a + 4 * len(a) ** 0.5 * da.eye(len(a), chunks=a.chunksize[0])


def _summed_factor(a: da.Array) -> da.Array:
    return _weighted_sum(dh.linalg.cholesky(a).T, _probe(a))


def _factor_error(a: da.Array, image: da.Array) -> float:
    x = _probe(a)
    form = x @ _times(da.tril(a) + da.tril(a, -1), x)
    return abs(np.linalg.norm(image.compute()) ** 2 / form - 1)


def _fit(a: da.Array) -> da.Array:
    return dh.linalg.lstsq(a, a.sum(axis=1))[0]


def _other(a: da.Array) -> da.Array:
    return da.random.default_rng(1).standard_normal(a.shape, chunks=a.chunks)


def _summed_product(a: da.Array) -> da.Array:
    return _weighted_sum(dh.linalg.matmul(a, _other(a)), _probe(a))


def _product_error(a: da.Array, image: da.Array) -> float:
    return _relative(image.compute(), _times(a, _times(_other(a), _probe(a))))


def _decaying(a: da.Array) -> da.Array:
    return a / np.sqrt(np.arange(1, a.shape[1] + 1))


def _leading(a: da.Array, k: int = 20, passes: int | None = None) -> da.Array:
    return dh.linalg.svd(a, k=k, method="randomized", passes=passes).Vh


def _vector_error(a: da.Array, vh: da.Array) -> float:
    """Return the square of the last vector's residual, which bounds the error of its value."""
    v = vh[-1].compute()
    image = _times(a.T, _times(a, v))
    return _relative(image, (image @ v) * v) ** 2


def _variances(a: da.Array) -> da.Array:
    # The workers import this module, and an extra that they never use would take their memory.
    from daskheat.decomposition import PCA

    return da.from_array(PCA().fit(a).explained_variance_)


def _slopes(a: da.Array) -> da.Array:
    import xarray as xr

    import daskheat.xarray  # noqa: F401

    return xr.DataArray(a, dims=("t", "y", "x")).heat.polyfit("t", 1).polyfit_coefficients.data


def _line_with_gaps(a: da.Array) -> da.Array:
    line = 1.0 + da.arange(len(a), chunks=a.chunks[0])[:, None, None]
    return da.where(a > 2.05, np.nan, line)


def diffuse(u: np.ndarray) -> np.ndarray:
    return sum(np.roll(u, shift, axis) for shift in (-1, 1) for axis in (0, 1)) / 4


def _stencil_error(a: da.Array, result: da.Array) -> float:
    """Step a patch around a corner of four chunks again, with NumPy."""
    corner = [sizes[0] for sizes in a.chunks]
    patch = a[tuple(slice(n - 4 * _STEPS, n + 4 * _STEPS) for n in corner)].compute()
    for _ in range(_STEPS):
        patch = diffuse(patch)
    inside = tuple(slice(n - 3 * _STEPS, n + 3 * _STEPS) for n in corner)
    return _relative(result[inside].compute(), patch[_STEPS:-_STEPS, _STEPS:-_STEPS])


def _regression_slopes(name: str, a: da.Array) -> da.Array:
    import xarray as xr

    import daskheat.xarray  # noqa: F401

    x = xr.DataArray(a, dims=("time", "lat", "lon"))
    fit = x.heat.trend("time") if name == "trend" else x.heat.regress(x.time, "time")
    return da.stack([y.data if name == "trend" else y.data[1] for y in (fit.coef, fit.pvalue)])


def _power(a: da.Array) -> da.Array:
    return (abs(dh.fft.fft2(a, norm="ortho")) ** 2).sum(axis=0)


def _power_error(a: da.Array, power: da.Array) -> float:
    """By Parseval's theorem the powers add up to the sum of the squares."""
    return _relative(power.sum().compute(), (a**2).sum().compute())


_KERNEL = np.random.default_rng(0).random((65, 65))


def _filtered_sums(a: da.Array) -> da.Array:
    return dh.convolve(a, _KERNEL, boundary="periodic").sum(axis=0)


def _filtered_error(a: da.Array, sums: da.Array) -> float:
    expected = scipy.ndimage.convolve(a.sum(axis=0).compute(), _KERNEL.sum(axis=0), mode="wrap")
    return _relative(sums.compute(), expected)


class Way(NamedTuple):
    """One contender: what it computes, and on workers of what size."""

    name: str
    call: Callable[[da.Array], da.Array]
    targets: Sequence[Target] = ()
    peer: bool = False
    limit: int = MEMORY_LIMIT


class Case(NamedTuple):
    """An input, the ways to work on it, and how to check a result."""

    title: str
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    ways: Sequence[Way]
    error: Callable[[da.Array, da.Array], float]
    persisted: bool = False
    #: How many matrices of this shape the job reads.
    operands: int = 1
    threads: int = 1
    #: Makes the input of random numbers.
    prepare: Callable[[da.Array], da.Array] = lambda a: a


def _writes(most: float, goal: float | None = None) -> list[Target]:
    return [Target("written", "<=", most, goal)]


def _beside_memory(call: Callable[[da.Array], da.Array], most: float, goal: float) -> list[Way]:
    targets = [*_writes(most, goal), Target("vs in memory", ">=", 1 / 1.4, 1 / 1.15)]
    return [Way("daskheat", call, targets), Way("in memory", call, peer=True, limit=AMPLE_LIMIT)]


def _solve(a: da.Array) -> da.Array:
    return dh.linalg.solve(a, np.ones(len(a)))


_SQUARE, _TILES = (16_384, 16_384), (2_048, 2_048)
_WIDE = 16_384, 32_768
_TALL, _RESPLIT = ((20 * 2**20, 128), (2**16, 128)), partial(dh.resplit, axis=1)
# What a worker writes to its log.
_NOTHING = 1e-3
CASES = [
    Case(
        "resplit",
        _SQUARE,
        (256, 16_384),
        [
            Way("daskheat", _RESPLIT, [Target("vs tasks", ">=", 1 / 1.5)]),
            Way("tasks", partial(_RESPLIT, method="tasks"), peer=True),
        ],
        _moved_error,
        persisted=True,
    ),
    Case("solve", _SQUARE, _TILES, _beside_memory(_solve, 6, 3), _solve_error),
    Case("R", _SQUARE, _TILES, _beside_memory(_summed_r, 6, 3), _r_error),
    Case(
        "matmul", _SQUARE, _TILES, _beside_memory(_summed_product, 3, 1), _product_error, operands=2
    ),
    Case(
        "cholesky",
        _SQUARE,
        _TILES,
        _beside_memory(_summed_factor, 1.5, 1),
        _factor_error,
        prepare=_definite,
    ),
    *(
        Case(
            title, (2**16, 4_096), (2_048, 4_096), ways, _vector_error, persisted, prepare=_decaying
        )
        for title, persisted, ways in [
            ("leading 20", False, _beside_memory(_leading, 2.5, 1)),
            ("leading 20, persisted,", True, [Way("daskheat", _leading, _writes(2.5, 1))]),
        ]
    ),
    Case(
        "spare passes, leading 1",
        (40_960, 4_096),
        (2_048, 4_096),
        [
            Way(
                "daskheat", partial(_leading, k=1), [Target("vs 4 passes", ">=", 1 / 1.2, 1 / 1.05)]
            ),
            Way("4 passes", partial(_leading, k=1, passes=4), peer=True),
        ],
        _vector_error,
        persisted=True,
        prepare=lambda a: a + 1,
    ),
    Case("fft2", _WIDE, _TILES, [Way("daskheat", _power)], _power_error),
    Case("convolve", _WIDE, _TILES, [Way("daskheat", _filtered_sums)], _filtered_error),
    Case("streamed R", *_TALL, [Way("daskheat", _summed_r, _writes(_NOTHING))], _r_error),
    Case(
        "streamed lstsq",
        *_TALL,
        [Way("daskheat", _fit, _writes(_NOTHING))],
        lambda a, x: _relative(x.compute(), np.ones(a.shape[1])),
    ),
    Case(
        "streamed PCA",
        (10 * 2**20, 128),
        _TALL[1],
        [Way("daskheat", _variances, _writes(_NOTHING))],
        lambda a, x: _relative(x.sum().compute(), a.var(axis=0, ddof=1).sum().compute()),
    ),
    Case(
        "streamed polyfit",
        (20_736, 180, 360),
        (128, 180, 360),
        [Way("daskheat", _slopes, _writes(_NOTHING))],
        lambda a, x: _relative(x[0].compute(), np.ones(a.shape[1:])),
        prepare=_line_with_gaps,
    ),
    *(
        Case(
            f"streamed {name}",
            (20_736, 180, 360),
            (128, 180, 360),
            [Way("daskheat", partial(_regression_slopes, name), _writes(_NOTHING))],
            lambda a, x: _relative(x[0].compute(), np.ones(a.shape[1:])),
            prepare=_line_with_gaps,
        )
        for name in ("trend", "regress")
    ),
    Case(
        f"{_STEPS} stencil steps, two threads a worker,",
        (16_000, 16_000),
        (4_000, 4_000),
        [Way("daskheat", lambda a: dh.stencil(diffuse, a, 1, "periodic", steps=_STEPS))],
        _stencil_error,
        persisted=True,
        threads=2,
    ),
]


def jobs(options: Options) -> Iterator[Job]:
    """Yield each case. The small scale keeps the memory limit, and so spills nothing."""
    for full in CASES:
        case = full._replace(shape=options.scaled(*full.shape), chunks=options.scaled(*full.chunks))
        shape, chunks = ("x".join(map(str, x)) for x in (case.shape, case.chunks))
        yield Job(f"{case.title} of {shape} in chunks of {chunks}", partial(_contenders, case))


def bytes_written() -> int:
    """Return what this process has written to disks."""
    return psutil.Process().io_counters().write_bytes


@contextmanager
def _contenders(case: Case) -> Iterator[list[Contender]]:
    yield [_contender(case, way) for way in case.ways]


def _contender(case: Case, way: Way) -> Contender:
    state: dict[str, Any] = {}

    @contextmanager
    def on_new_workers() -> Iterator[None]:
        with (
            TemporaryDirectory(prefix="daskheat-spill-") as folder,
            worker_processes(
                WORKERS, case.threads, memory_limit=way.limit, local_directory=folder
            ) as client,
            # A restarted worker is sent the settings, so they cannot hold the client itself.
            client.as_current(),
            dask.config.set(scheduler="distributed"),
        ):
            state.update(client=client, pids=set(client.run(os.getpid).values()))
            a = case.prepare(
                da.random.default_rng(0).standard_normal(case.shape, chunks=case.chunks)
            )
            state["a"] = persist_on(client, a)[0] if case.persisted else a
            state["written"] = sum(client.run(bytes_written).values())
            yield
            state.clear()

    def figures(result: da.Array) -> dict[str, float]:
        client, a = state["client"], state["a"]
        written = sum(client.run(bytes_written).values()) - state["written"]
        return {
            "restarts": len(state["pids"] - set(client.run(os.getpid).values())),
            "written": written / a.nbytes / case.operands,
            "error": case.error(a, result),
        }

    sound = [Target("restarts", "<=", 0), Target("error", "<", 1e-13)]
    return Contender(
        way.name,
        lambda: persist_on(state["client"], way.call(state["a"]))[0],
        figures,
        context=on_new_workers,
        targets=[] if way.peer else [*sound, *way.targets],
        peer=way.peer,
        once=True,
    )
