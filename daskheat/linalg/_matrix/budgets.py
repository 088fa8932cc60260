"""How large the tiles of a matrix may be, on the host and on GPUs."""

import numpy as np

from daskheat.backends.chunks import on_host
from daskheat.backends.cuda import require_solvable
from daskheat.core.adapter import Array, chunk_size_limit, meta_of
from daskheat.core.graph import budget_of
from daskheat.core.workers import current_workers, gpu_memory, is_on_gpu, require_room
from daskheat.indexing.budget import BLOCKS_A_TASK, Budget

# CuPy's pool and the libraries' workspaces take the rest of a GPU's memory.
_USABLE_SHARE = 0.75
# A GPU holds the tiles of at least this many tasks, so that others can arrive while one runs.
_TASKS_A_GPU = 4
# cuSOLVER counts cells and workspaces in 32 bits. This leaves room even in single precision.
_LARGEST_TILE = 6 * 2**30
# A smaller ``array.chunk-size`` than this default is the user's choice, and limits tiles too.
_DASKS_CHUNK_SIZE = 2**27


def tile_budget(dtype: np.dtype, *arrays: Array) -> Budget:
    """Return `budget_of`, or for CuPy chunks tiles that suit a GPU's memory.

    A matrix that fits one GPU is one tile, unless there are others to share the work. An
    ``array.chunk-size`` below Dask's default holds for GPUs too.
    """
    budget = budget_of(dtype, *arrays)
    if on_host(meta_of(arrays[0])):
        return budget
    workers = current_workers()
    gpus = workers.processes
    usable = _USABLE_SHARE * gpu_memory()
    nbytes = budget.nbytes
    if chunk_size_limit() >= _DASKS_CHUNK_SIZE:
        whole = sum(x.size for x in arrays) * dtype.itemsize  # NaN if a size is unknown
        fits_one = gpus == 1 and whole * BLOCKS_A_TASK <= usable
        tasks = 1 if fits_one else max(_TASKS_A_GPU, workers.threads_each)
        nbytes = max(nbytes, min(_LARGEST_TILE, int(usable / tasks / BLOCKS_A_TASK)))
    return Budget(nbytes, budget.itemsize, usable, gpus, result_bytes=budget.nbytes)


def require_one_task(
    a: Array, routine: str, side: int, nbytes: float, work: str, remedy: str
) -> None:
    """Refuse a decomposition in one task that is too large for cuSOLVER, or for a worker."""
    if is_on_gpu(a):
        require_solvable(routine, side, remedy)
    require_room(nbytes, work, remedy, like=a)
