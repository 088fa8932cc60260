"""R of a 2-D-chunked matrix of twice the workers' combined memory limit, by spilling.

It runs the tiled factorization, which rewrites the whole matrix, and not the streaming one.
The matrix is persisted first and kept, so most of it is on disk throughout. ``restarts`` counts
the worker processes that were replaced since the cluster started. ``spilled MiB`` is what the
workers wrote to disk during the factorization alone. ``error`` compares RᵀRx with AᵀAx.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from tempfile import TemporaryDirectory

import dask
import dask.array as da
import numpy as np
from distributed import Worker

import daskheat as dh
from benchmarks.harness import Contender, Job, Options, Target
from benchmarks.workers import persist_on, worker_processes

WORKERS = 2
# Dask lets chunks fill 60% of this and kills at 95%. The rest must hold Python and a task.
MEMORY_LIMIT = 2**30
# A task holds several tiles at once, and none of those can be spilled.
CHUNK_SIZE = "16MiB"
COLUMNS = 1_024
ROWS = 2 * WORKERS * MEMORY_LIMIT // (8 * COLUMNS)


def jobs(options: Options) -> Iterator[Job]:
    """Yield the one case. The small scale keeps the memory limit, and so spills nothing."""
    shape, chunks = options.scaled(ROWS, COLUMNS), options.scaled(2_048, 512)
    name = (
        f"R of {shape[0]}x{shape[1]} on {WORKERS} workers of {MEMORY_LIMIT // 2**20} MiB, "
        f"array.chunk-size {CHUNK_SIZE}"
    )
    yield Job(name, partial(_on_small_workers, shape, chunks))


def _bytes_spilled(dask_worker: Worker) -> float:
    return dask_worker.data.cumulative_metrics["disk-write", "bytes"]


@contextmanager
def _on_small_workers(shape: tuple[int, ...], chunks: tuple[int, ...]) -> Iterator[list[Contender]]:
    with (
        TemporaryDirectory(prefix="daskheat-spill-") as folder,
        worker_processes(WORKERS, memory_limit=MEMORY_LIMIT, local_directory=folder) as client,
        dask.config.set({"array.chunk-size": CHUNK_SIZE}),
    ):
        first_pids = set(client.run(os.getpid).values())
        (a,) = persist_on(client, da.random.default_rng(0).standard_normal(shape, chunks=chunks))
        x = np.random.default_rng(1).standard_normal(shape[1])
        image = (a * x).sum(axis=1).compute(scheduler=client)
        expected = (a * image[:, None]).sum(axis=0).compute(scheduler=client)
        spilled_before = sum(client.run(_bytes_spilled).values())

        def figures(r: np.ndarray) -> dict[str, float]:
            spilled = sum(client.run(_bytes_spilled).values()) - spilled_before
            return {
                "matrix / memory": a.nbytes / (WORKERS * MEMORY_LIMIT),
                "restarts": len(first_pids - set(client.run(os.getpid).values())),
                "spilled MiB": round(spilled / 2**20),
                "error": float(np.linalg.norm(r.T @ (r @ x) - expected) / np.linalg.norm(expected)),
            }

        yield [
            Contender(
                "daskheat",
                lambda: dh.linalg.qr_factor(a).R.compute(scheduler=client),
                figures,
                targets=[
                    Target("restarts", "<=", 0),
                    Target("spilled MiB", ">=", 1),
                    Target("error", "<", 1e-13),
                ],
                flops=2 * shape[0] * shape[1] ** 2 - 2 * shape[1] ** 3 / 3,
                once=True,
            )
        ]
