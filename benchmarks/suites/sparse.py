"""PCA and conjugate gradients on sparse chunks.

The input is persisted, and times include building the graph. PCA's ``error`` is the largest error
of a singular value, relative to that value, and ``angle`` the sine of the largest angle between
the components' span and the true one; both are measured against ARPACK in double precision.
``residual`` is the norm of ``b - a @ x`` over that of ``b``.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import dask.array as da
import numpy as np
import scipy.sparse
from scipy.sparse.linalg import cg
from sklearn.decomposition import PCA as ScikitPCA

import daskheat as dh
from benchmarks.harness import Contender, Job, Options, Target
from benchmarks.suites.spill import MEMORY_LIMIT, bytes_written
from benchmarks.workers import copy_to, running_on, worker_processes
from daskheat.decomposition import PCA

_TOPICS = 100


def jobs(options: Options) -> Iterator[Job]:
    """Yield the jobs."""
    m, n, few, side = options.scaled(100_000, 10_000, 1_000, 200)
    k = 5 if options.small else 50
    yield Job(f"PCA, {k} of {m}x{n} float32, 4% full", partial(_pca, m, n, k, 8, True))
    yield Job(f"PCA, {k} of {m}x{n}, 100 chunks", partial(_pca, m, n, k, 100, False))
    yield Job(f"PCA, {k} of {m}x{few}, few features", partial(_pca, m, few, k, 8, False))
    yield Job(f"PCA of {128 * m // 5}x{n} on two workers of 1 GiB", partial(_spilled, m // 5, n))
    yield Job(f"cg, Poisson on {side}^3", partial(_poisson, side))


def counts(m: int, n: int, seed: int = 0) -> Any:
    """Return log counts, 4% full, as of cells by genes. Each row has one of 100 topics.

    Topic i is 1 / i times as common as the first, so the spectrum decays into the noise.
    """
    rng, model = np.random.default_rng(seed), np.random.default_rng(0)
    weights = np.exp(model.standard_normal(n) / 2 + model.standard_normal((_TOPICS, n)) / 2)
    rates = (0.0421 * weights / weights.mean(axis=1, keepdims=True)).astype(np.float32)
    shares = 1 / np.arange(1, _TOPICS + 1)
    topics = rng.choice(_TOPICS, m, p=shares / shares.sum())
    slabs = []
    for start in range(0, m, 1000):
        own = rates[topics[start : start + 1000]]
        slab = scipy.sparse.csr_array(
            rng.random(own.shape, np.float32) < -np.expm1(-own), dtype="f"
        )
        slab.data = np.log1p(1 + rng.poisson(0.5, slab.nnz), dtype=np.float32)
        slabs.append(slab)
    return scipy.sparse.vstack(slabs, format="csr")


def _persisted(a: Any, parts: int) -> da.Array:
    return da.from_array(a, (-(-a.shape[0] // parts), -1), name=False, asarray=False).persist()


@contextmanager
def _pca(m: int, n: int, k: int, parts: int, has_floors: bool) -> Iterator[list[Contender]]:
    a = counts(m, n)
    x, true = _persisted(a, parts), ScikitPCA(k, svd_solver="arpack", random_state=0)
    true.fit(a.astype(float))

    def error(found: Any) -> dict[str, float]:
        outside = found.components_ - found.components_ @ true.components_.T @ true.components_
        values = found.singular_values_ / true.singular_values_
        return {"error": float(abs(values - 1).max()), "angle": float(np.linalg.norm(outside, 2))}

    def ours(name: str, z: da.Array, floor: float, goal: float, **options: Any) -> Contender:
        targets = [Target("vs scikit-learn", ">=", floor, goal)] * has_floors
        return Contender(name, lambda: PCA(k).fit(z), error, targets=targets, **options)

    def peer(solver: str) -> Contender:
        fit = partial(ScikitPCA(k, svd_solver=solver, random_state=0).fit, a)
        return Contender(f"scikit-learn, {solver}", fit, error, peer="scikit-learn", once=n > 1000)

    with worker_processes(2) as client:
        yield [
            ours("daskheat, threads", x, 2, 5),
            ours(
                "daskheat, processes",
                copy_to(client, x),
                1.5,
                4,
                context=partial(running_on, client),
            ),
            *map(peer, ["arpack", "covariance_eigh"][: 1 + (n <= 1000)]),
        ]


@contextmanager
def _spilled(height: int, n: int) -> Iterator[list[Contender]]:
    """At full scale the chunks have 8 GiB. They repeat one, whose components are theirs too."""
    a, copies, k = counts(height, n), 128, 5
    true = ScikitPCA(k, svd_solver="arpack", random_state=0).fit(a.astype(float))
    nbytes = copies * (a.data.nbytes + a.indices.nbytes + a.indptr.nbytes)
    with (
        TemporaryDirectory(prefix="daskheat-spill-") as folder,
        worker_processes(2, memory_limit=MEMORY_LIMIT, local_directory=folder) as client,
    ):
        scipy.sparse.save_npz(path := f"{folder}/chunk.npz", a, compressed=False)
        graph = {("counts", i, 0): (scipy.sparse.load_npz, path) for i in range(copies)}
        x = da.Array(graph, "counts", ((height,) * copies, (n,)), meta=a[:0, :0])
        pids, before = set(client.run(os.getpid).values()), sum(client.run(bytes_written).values())

        def figures(found: PCA) -> dict[str, float]:
            values = found.singular_values_ / true.singular_values_ / copies**0.5
            return {
                "restarts": len(pids - set(client.run(os.getpid).values())),
                "written": (sum(client.run(bytes_written).values()) - before) / nbytes,
                "error": float(abs(values - 1).max()),
            }

        context, floor = partial(running_on, client), [Target("restarts", "<=", 0)]
        yield [Contender("daskheat", lambda: PCA(k).fit(x), figures, context, floor, once=True)]


def poisson(side: int) -> Any:
    """Return the seven-point Laplacian on a cube, with zero on its boundary."""
    line = scipy.sparse.diags([-1.0, 2, -1], [-1, 0, 1], (side, side), format="csr")
    return scipy.sparse.kronsum(scipy.sparse.kronsum(line, line, "csr"), line, "csr")


@contextmanager
def _poisson(side: int) -> Iterator[list[Contender]]:
    a, b = poisson(side), np.ones(side**3)
    x, tol = _persisted(a, 8), np.finfo(float).eps ** 0.5

    def ours(z: da.Array) -> np.ndarray:
        return dh.linalg.cg(z, da.ones(len(b), chunks=z.chunks[:1])).compute()

    def error(found: np.ndarray) -> dict[str, float]:
        return {"residual": float(np.linalg.norm(b - a @ found) / np.linalg.norm(b))}

    with worker_processes(2) as client:
        remote, context = copy_to(client, x), partial(running_on, client)
        floor = [Target("vs scipy", ">=", 1, 1.8)]
        yield [
            Contender("daskheat, threads", partial(ours, x), error, targets=floor),
            Contender("daskheat, processes", partial(ours, remote), error, context),
            Contender("scipy", lambda: cg(a, b, rtol=tol)[0], error, peer=True),
        ]
