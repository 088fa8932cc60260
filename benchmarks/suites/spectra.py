"""Leading singular triplets and eigenpairs, and the whole spectrum, in float64.

The input is persisted, and times include building the graph and computing values and vectors.
``error`` is the largest error of a value, relative to that value for the SVD and to the largest
one for ``eigh``. scikit-learn checks nothing, and neither does "5 passes", which is
daskheat without a tolerance.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from scipy.sparse.linalg import eigsh, svds
from scipy.spatial.distance import cdist
from sklearn.utils.extmath import randomized_svd

import daskheat as dh
from benchmarks.harness import Contender, Job, Options, Target
from benchmarks.workers import beside_threads, copy_to, running_on, worker_processes


def jobs(options: Options) -> Iterator[Job]:
    """Yield the four jobs."""
    m, n, points, fewer, side = options.scaled(20_000, 4_000, 10_000, 6_000, 4_096)
    yield Job(f"leading 20 of {m}x{n}, values 1/sqrt(i)", partial(_leading, m, n))
    yield Job(f"leading 10 of an RBF kernel, {points}x{points}", partial(_kernel, points))
    yield Job(f"spare passes, RBF kernel, {fewer}x{fewer}", partial(_spare_passes, fewer))
    yield Job(f"eigh {side}x{side}", partial(_whole, side))


def _persisted(a: np.ndarray, chunks: Any) -> da.Array:
    return da.from_array(a, chunks, name=False).map_blocks(np.copy).persist()


@contextmanager
def _leading(m: int, n: int) -> Iterator[list[Contender]]:
    rng, values = np.random.default_rng(0), 1 / np.sqrt(np.arange(1, n + 1))
    # A few copies of one orthogonal matrix, stacked, have orthogonal columns too.
    left, right = (np.linalg.qr(rng.standard_normal((n, n))).Q for _ in range(2))
    a = np.tile(left * values @ right, (m // n, 1)) / np.sqrt(m // n)
    x = _persisted(a, (m // 8, n))

    def ours(z: da.Array, **options: Any) -> Any:
        return dask.compute(*dh.linalg.svd(z, k=20, method="randomized", **options))

    def error(found: Any) -> dict[str, float]:
        return {"error": float(abs(np.sort(found[1])[::-1] / values[:20] - 1).max())}

    with beside_threads(
        ours, [x], metrics=error, targets=[Target("vs scikit-learn", ">=", 1, 2)]
    ) as remote:
        floors = [Target("vs ARPACK", ">=", 1), Target("error", "<", 1e-10)]
        yield [
            Contender("daskheat, threads", partial(ours, x), error, targets=floors),
            remote,
            Contender("daskheat, 5 passes", partial(ours, x, tol=None, passes=5), error),
            Contender("ARPACK", lambda: svds(a, 20, random_state=0), error, peer=True),
            Contender(
                "scikit-learn", lambda: randomized_svd(a, 20, random_state=0), error, peer=True
            ),
        ]


def _rbf_kernel(n: int) -> np.ndarray:
    points = np.random.default_rng(0).standard_normal((n, 3))
    return np.exp(-cdist(points, points, "sqeuclidean") / 2)


@contextmanager
def _spare_passes(n: int) -> Iterator[list[Contender]]:
    with worker_processes(2) as client:
        x, context = (
            copy_to(client, _persisted(_rbf_kernel(n), n // 4)),
            partial(running_on, client),
        )

        def allowing(passes: int) -> Any:
            return dask.compute(*dh.linalg.eigh(x, k=10, method="randomized", passes=passes))

        floor = Target("vs 8 passes", ">=", 1 / 1.2, 1 / 1.05)
        yield [
            Contender("256 passes", partial(allowing, 256), context=context, targets=[floor]),
            Contender("8 passes", partial(allowing, 8), context=context, peer=True),
        ]


@contextmanager
def _kernel(n: int) -> Iterator[list[Contender]]:
    a = _rbf_kernel(n)
    x, values = _persisted(a, n // 4), eigsh(a, 10, which="LA")[0]

    def ours(z: da.Array) -> Any:
        return dask.compute(*dh.linalg.eigh(z, k=10, method="randomized"))

    def error(found: Any) -> dict[str, float]:
        return {"error": float(abs(found[0] - values).max() / values[-1])}

    with beside_threads(
        ours, [x], metrics=error, targets=[Target("vs eigsh", ">=", 0.7, 1.5)]
    ) as remote:
        yield [
            Contender(
                "daskheat, threads", partial(ours, x), error, targets=[Target("vs eigsh", ">=", 1)]
            ),
            remote,
            Contender("eigsh", lambda: eigsh(a, 10, which="LA"), peer=True),
        ]


@contextmanager
def _whole(n: int) -> Iterator[list[Contender]]:
    noise = np.random.default_rng(0).standard_normal((n, n))
    a = noise + noise.T
    x = _persisted(a, n // 4)

    def error(found: Any) -> dict[str, float]:
        w, v = dask.compute(*found)
        return {"residual": float(abs(a @ v - v * w).max() / abs(w).max())}

    floor = [Target("vs numpy", ">=", 0.9)]
    with beside_threads(
        lambda y: dask.persist(*dh.linalg.eigh(y)), [x], metrics=error, once=True
    ) as remote:
        yield [
            Contender("daskheat", lambda: dask.persist(*dh.linalg.eigh(x)), error, targets=floor),
            Contender("daskheat, k=20", lambda: dask.persist(*dh.linalg.eigh(x, k=20)), error),
            Contender("numpy", lambda: np.linalg.eigh(a), error, peer=True),
            remote,
        ]
