"""Whole analyses beside the tools that people use for them: EOFs, a trend map and PCA.

The input is persisted, and times run from the call to results in memory. ``error`` is the largest
relative error of an explained variance, or for the trend the difference from xarray's slopes.
``pattern`` is the largest distance of a component from that of a double-precision oracle.
xeofs runs only where it is installed, and xarray uses flox where that is. The study starts from a
Zarr store, and its ``error`` is the distance of its regression map from the peer's.
"""

import importlib.util
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import dask.array as da
import numpy as np
import scipy.linalg
import scipy.signal
import sklearn.decomposition
import xarray as xr

import daskheat.xarray  # noqa: F401
from benchmarks.harness import CannotRun, Contender, Job, Options, Target
from benchmarks.workers import copy_to, running_on, worker_processes
from daskheat.decomposition import PCA

_MODES = 10


def jobs(options: Options) -> Iterator[Job]:
    """Yield the jobs."""
    long, short, *grid = options.scaled(2_000, 480, 180, 360)
    cells = "x".join(map(str, grid))
    yield Job(f"10 EOFs of {long}x{cells} float32, masked", partial(_eofs, long, *grid))
    yield Job(f"linear trend of {short}x{cells}, 2% gaps", partial(_trend, short, *grid))
    yield Job(f"a study of {short}x{cells} from Zarr", partial(_study, short, *grid))
    m, n = options.scaled(1_000_000, 200)
    for k in (_MODES, None):
        yield Job(f"PCA of {m}x{n}, correlated, {k or 'all'} components", partial(_pca, m, n, k))


def _persisted(a: np.ndarray, parts: int) -> da.Array:
    chunks = max(1, len(a) // parts), *a.shape[1:]
    return da.from_array(a, chunks, name=False).map_blocks(np.copy).persist()


@contextmanager
def _ours(
    x: da.Array, call: Callable[[da.Array], Any], error: Any, targets: Any
) -> Iterator[list[Contender]]:
    with worker_processes(2) as client:
        remote, context = copy_to(client, x), partial(running_on, client)
        yield [
            Contender("daskheat, threads", partial(call, x), error, targets=targets),
            Contender("daskheat, processes", partial(call, remote), error, context),
        ]


def _field(values: Any) -> xr.DataArray:
    count, rows, columns = values.shape
    coords = {
        "time": xr.date_range("1850", periods=count, freq="MS"),
        "lat": np.linspace(-89.5, 89.5, rows),
        "lon": np.arange(float(columns)),
    }
    return xr.DataArray(values, coords, name="sst")


@contextmanager
def _eofs(count: int, rows: int, columns: int) -> Iterator[list[Contender]]:
    """Take 100 modes whose amplitudes fall as 1/i, under noise, about 288 K, with 30% land."""
    rng, cells = np.random.default_rng(0), rows * columns
    series = rng.standard_normal((count, 100), "f") / np.arange(1, 101, dtype="f")
    a = series @ rng.standard_normal((100, cells), "f")
    a += 288 + 0.3 * rng.standard_normal(a.shape, "f")
    y, x = np.indices((rows, columns))
    is_land = (np.sin(9 * y / rows) * np.cos(14 * x / columns) > 0.28).ravel()
    weights = np.repeat(np.cos(np.deg2rad(np.linspace(-89.5, 89.5, rows))) ** 0.5, columns)
    z = (a - a.mean(axis=0, dtype=float))[:, ~is_land] * weights[~is_land]
    squares, u = scipy.linalg.eigh(z @ z.T, subset_by_index=(count - _MODES, count - 1))
    variances, patterns = squares[::-1] / (count - 1), ((u / squares**0.5).T @ z)[::-1]
    del z
    a[:, is_land] = np.nan
    lazy = _persisted(a.reshape(count, rows, columns), 20)

    def ours(z: da.Array) -> Any:
        found = _field(z).heat.eof("time", _MODES, weights="coslat").compute()
        return found.explained_variance, found.components, found.scores

    def theirs() -> Any:
        import xeofs

        model = xeofs.single.EOF(_MODES, use_coslat=True, random_state=0).fit(_field(lazy), "time")
        parts = model.explained_variance(), model.components(), model.scores()
        return [part.compute() for part in parts]

    def error(found: Any) -> dict[str, float]:
        vectors = found[1].transpose("mode", "lat", "lon").values.reshape(_MODES, -1)[:, ~is_land]
        vectors = vectors * np.sign((vectors * patterns).sum(axis=1, keepdims=True))
        return {
            "error": float(abs(found[0].values / variances - 1).max()),
            "pattern": float(np.linalg.norm(vectors - patterns, axis=1).max()),
        }

    peers = [Contender("xeofs", theirs, error, peer=True, once=True)]
    peers = peers if importlib.util.find_spec("xeofs") else []
    with _ours(lazy, ours, error, [Target("vs xeofs", ">=", 3, 10) for _ in peers]) as both:
        yield [*both, *peers]


@contextmanager
def _trend(*shape: int) -> Iterator[list[Contender]]:
    rng = np.random.default_rng(0)
    a = rng.standard_normal(shape) + np.linspace(288, 289, shape[0])[:, None, None]
    a[rng.random(shape) < 0.02] = np.nan
    lazy, slopes = _persisted(a, 8), _field(a).polyfit("time", 1).polyfit_coefficients[0]

    def error(found: Any) -> dict[str, float]:
        return {
            "error": float(abs(found.polyfit_coefficients[0] - slopes).max() / abs(slopes).max())
        }

    def ours(z: da.Array) -> Any:
        return _field(z).heat.polyfit("time", 1).compute()

    def theirs(z: Any) -> Any:
        return _field(z).polyfit("time", 1).compute()

    with _ours(lazy, ours, error, [Target("vs xarray", ">=", 4, 15)]) as both:
        yield [
            *both,
            Contender("xarray, in memory", partial(theirs, a), peer="xarray", once=True),
            Contender("xarray, on Dask", partial(theirs, lazy), peer="xarray", once=True),
        ]


def _our_study(store: str) -> xr.DataArray:
    x = (
        xr.open_zarr(store, consolidated=False)
        .sst.heat.anomalies("time")
        .heat.detrend("time")
        .persist()
    )
    eof = x.heat.eof("time", _MODES, weights="coslat").rotate().compute()
    index = eof.scores.isel(mode=0, drop=True)
    return x.heat.regress(index / index.std(), "time").compute().coef[1]


def _their_study(store: str) -> xr.DataArray:
    """This has no standard errors, which would only add to its time."""
    import xeofs

    months = xr.open_zarr(store, consolidated=False).sst.groupby("time.month")
    x = (months - months.mean()).drop_vars("month").chunk(time=60)
    x = (x - xr.polyval(x.time, x.polyfit("time", 1).polyfit_coefficients)).astype("f").persist()
    model = xeofs.single.EOF(_MODES, use_coslat=True, random_state=0).fit(x, "time")
    rotator = xeofs.single.EOFRotator(_MODES).fit(model)
    rotator.components().compute()
    index = rotator.scores().isel(mode=0, drop=True).compute()
    return (xr.cov(x, index, "time", ddof=0) / index.std()).compute()


@contextmanager
def _study(count: int, rows: int, columns: int) -> Iterator[list[Contender]]:
    """Take seasons, a trend, noise, and 30 local modes with memory, about 288 K, with 30% land."""
    if not importlib.util.find_spec("xeofs"):
        raise CannotRun("xeofs is not installed")
    rng, (y, x) = np.random.default_rng(0), np.indices((rows, columns)) / rows
    centres = rng.random((2, 30, 1, 1)) * np.reshape([1, 2], (2, 1, 1, 1))
    patterns = np.exp(-((y - centres[0]) ** 2 + (x - centres[1]) ** 2) / 0.02)
    series = scipy.signal.lfilter([0.6], [1, -0.8], rng.standard_normal((count, 30)), axis=0)
    months = np.arange(count)[:, None, None]
    a = np.tensordot(series * 3 / np.arange(1, 31) ** 0.7, patterns, 1) + 288 + months / 600
    a += 5 * np.cos(months * np.pi / 6) * (y - 0.5) + 0.3 * rng.standard_normal(a.shape)
    a[:, np.sin(9 * y) * np.cos(7 * x) > 0.28] = np.nan
    with TemporaryDirectory() as store, worker_processes(2) as client:
        _field(a.astype("f")).chunk(time=60).to_zarr(store, mode="w", consolidated=False)
        ours, theirs, maps = partial(_our_study, store), partial(_their_study, store), []

        def error(found: xr.DataArray) -> dict[str, float]:
            maps.append(found.values)
            sign = np.sign(np.nansum(maps[0] * found.values))
            return {
                "error": float(
                    np.nanmax(abs(sign * found.values - maps[0])) / np.nanmax(abs(maps[0]))
                )
            }

        floors = [[Target("vs xarray and xeofs", ">=", *bounds)] for bounds in ((5, 15), (3, 10))]
        yield [
            Contender("xarray and xeofs", theirs, error, peer=True),
            Contender("daskheat, threads", ours, error, targets=floors[0]),
            Contender("daskheat, processes", ours, error, partial(running_on, client), floors[1]),
        ]


@contextmanager
def _pca(m: int, n: int, k: int | None) -> Iterator[list[Contender]]:
    """Take deviations from 1 to 1e-6 along random directions, about a mean of 10."""
    rng = np.random.default_rng(0)
    mixing = np.geomspace(1, 1e-6, n)[:, None] * np.linalg.qr(rng.standard_normal((n, n))).Q
    a = rng.standard_normal((m, n)) @ mixing + 10
    triangle = np.linalg.qr(
        np.vstack([np.linalg.qr(x, "r") for x in np.array_split(a - a.mean(axis=0), 50)]), "r"
    )
    variances = np.linalg.svdvals(triangle)[:k] ** 2 / (m - 1)

    def error(found: Any) -> dict[str, float]:
        return {"error": float(abs(found.explained_variance_ / variances - 1).max())}

    def theirs(solver: str) -> Any:
        return sklearn.decomposition.PCA(k, svd_solver=solver).fit(a)

    targets = [Target("vs covariance_eigh", ">=", 0.7, 1), Target("error", "<", 1e-9)]
    with _ours(_persisted(a, 16), lambda z: PCA(k).fit(z), error, targets) as both:
        yield [
            *both,
            Contender("covariance_eigh", partial(theirs, "covariance_eigh"), error, peer=True),
            Contender("full", partial(theirs, "full"), error, peer=True, once=True, slow=True),
        ]
