"""A small CNN on the patches of a 3-D Zarr volume at half overlap, against the network alone.

Our time includes building the graph, reading the store, and blending. ``network`` is the same
number of batches on a tensor that is in memory already, shared evenly between two threads or two
worker processes, each with one torch thread. ``error`` is the largest difference from a torch loop.
"""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from itertools import product
from typing import Any

import dask.array as da
import numpy as np

import daskheat as dh
from benchmarks.harness import CannotRun, Contender, Job, Options, Target
from benchmarks.workers import persist_on, running_on, worker_processes
from daskheat.windows.blend import blend_windows

SIDE, CHUNK, SIZE, BATCH = 160, 64, 32, 8
CORES = 2


def jobs(options: Options) -> Iterator[Job]:
    """Yield the job on threads and, at full scale, on worker processes."""
    side, chunk, size = (24, 16, 8) if options.small else (SIDE, CHUNK, SIZE)
    name = f"CNN on {side}^3, patches of {size}"
    yield Job(f"{name}, threads", partial(_against_network, side, chunk, size, False))
    if not options.small:
        yield Job(f"{name}, two processes", partial(_against_network, side, chunk, size, True))


def _network() -> Any:
    import torch

    torch.manual_seed(0)
    conv, relu = partial(torch.nn.Conv3d, kernel_size=3, padding=1), torch.nn.ReLU
    return torch.nn.Sequential(conv(1, 8), relu(), conv(8, 8), relu(), conv(8, 1)).eval()


def _one_torch_thread() -> None:
    import torch

    torch.set_num_threads(1)


def _run_alone(net: Any, size: int, patches: int) -> None:
    import torch

    batch = torch.rand(BATCH, 1, size, size, size)
    with torch.no_grad():
        for done in range(0, patches, BATCH):
            net(batch[: patches - done])


def _by_loop(net: Any, values: np.ndarray, size: int) -> np.ndarray:
    """Return the blend on the first window's cells, which the eight first patches reach."""
    import torch

    line = torch.hann_window(2 * size, dtype=torch.float64)[1::2]
    weights = torch.einsum("i,j,k->ijk", line, line, line)
    sums, total = torch.zeros(2, *[2 * size] * 3, dtype=torch.float64)
    for corner in product([0, size // 2], repeat=3):
        box = tuple(slice(at, at + size) for at in corner)
        sums[box] += weights * net(torch.tensor(values[0][box])[None, None])[0, 0].detach()
        total[box] += weights
    return (sums / total)[:size, :size, :size].numpy()


@contextmanager
def _against_network(
    side: int, chunk: int, size: int, processes: bool
) -> Iterator[list[Contender]]:
    try:
        import torch
        import zarr  # noqa: F401
    except ImportError as error:
        raise CannotRun(f"{error.name} is not installed") from error
    net, patches = _network(), (2 * side // size - 1) ** 3
    alone = partial(_run_alone, net, size, patches // CORES)
    values = np.random.default_rng(0).random((1, side, side, side), "float32")
    expected = _by_loop(net, values, size)

    with ExitStack() as stack:
        store = stack.enter_context(tempfile.TemporaryDirectory())
        da.from_array(values, chunk).to_zarr(store)

        def ours() -> da.Array:
            x, kernel = da.from_zarr(store), dh.torch_kernel(net)
            return blend_windows(
                kernel, x, (1, 2, 3), size, size // 2, core_axes=0, batch_size=BATCH
            )

        def metrics(result: da.Array) -> dict[str, float]:
            corner = result[0, :size, :size, :size].compute()
            return {"error": float(np.abs(corner - expected).max()), "patches": patches}

        if processes:
            client = stack.enter_context(worker_processes(CORES))
            client.run(_one_torch_thread)
            context = partial(running_on, client)
            run, peer = lambda: persist_on(client, ours())[0], partial(_on_workers, client, alone)
        else:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            pool = stack.enter_context(ThreadPoolExecutor(CORES, initializer=_one_torch_thread))
            context = nullcontext
            run, peer = lambda: ours().persist(scheduler=pool), partial(_on_threads, pool, alone)
        target = Target("vs network", ">=", 0.8, goal=0.91)
        yield [
            Contender("daskheat", run, metrics, context, targets=[target]),
            Contender("network", peer, context=context, peer=True),
        ]


def _on_threads(pool: ThreadPoolExecutor, work: Any) -> None:
    for future in [pool.submit(work) for _ in range(CORES)]:
        future.result()


def _on_workers(client: Any, work: Any) -> None:
    client.gather([client.submit(work, workers=[x], pure=False) for x in client.nthreads()])
