"""Checks, dtypes and budgets of the operands of the linear algebra functions."""

from typing import Any

import numpy as np

from daskheat.backends.chunks import on_host
from daskheat.backends.cuda import require_solvable
from daskheat.core.adapter import Array, chunk_size_limit, meta_of
from daskheat.core.arguments import as_dense, require_known_chunks, require_same_device
from daskheat.core.graph import budget_of
from daskheat.core.rechunk import rechunk_exactly
from daskheat.core.workers import current_workers, gpu_memory, is_on_gpu, require_room
from daskheat.indexing.budget import BLOCKS_A_TASK, Budget
from daskheat.linalg._matrix.plan import thickened

# CuPy's pool and the libraries' workspaces take the rest of a GPU's memory.
_USABLE_SHARE = 0.75
# A GPU holds the tiles of at least this many tasks, so that others can arrive while one runs.
_TASKS_A_GPU = 4
# cuSOLVER counts cells and workspaces in 32 bits. This leaves room even in single precision.
_LARGEST_TILE = 6 * 2**30
# A smaller ``array.chunk-size`` than this default is the user's choice, and limits tiles too.
_DASKS_CHUNK_SIZE = 2**27


def require_matrices(array: Array, name: str = "a", *, batch: bool = True) -> None:
    """Refuse what is neither a matrix nor, if ``batch`` allows, a stack of them."""
    if array.ndim < 2 or (array.ndim > 2 and not batch):
        raise np.linalg.LinAlgError(
            f"{name} must have {'at least' if batch else 'exactly'} two dimensions, "
            f"got shape {array.shape}"
        )


def as_matrices(a: Any, name: str = "a", *, batch: bool = True) -> Array:
    """Return ``a`` as a dense matrix or, if ``batch`` allows, a stack of them."""
    require_matrices(array := as_dense(a, name), name, batch=batch)
    return array


def as_square(a: Any) -> Array:
    """Return ``a`` as a dense square matrix, or a stack of them, with known chunk sizes."""
    require_square(array := as_dense(a, "a"))
    return array


def require_square(array: Array, *, batch: bool = True) -> None:
    """Refuse an argument ``a`` that is not square, or whose chunk sizes are unknown."""
    require_matrices(array, batch=batch)
    require_known_chunks(array, "a")
    if array.shape[-1] != array.shape[-2]:
        raise np.linalg.LinAlgError(
            f"a must be square in its last two axes, got shape {array.shape}; "
            "lstsq and svd take rectangular matrices"
        )


def as_system(a: Any, b: Any) -> tuple[Array, Array]:
    """Return square matrices and their right-hand sides: one vector, or matrices that broadcast."""
    a, b = as_square(a), as_dense(b, "b")
    require_known_chunks(b, "b")
    require_same_device(a=a, b=b)
    if not b.ndim or b.shape[-2:][0] != a.shape[-1]:
        raise ValueError(
            f"b must have shape ({a.shape[-1]},) or (..., {a.shape[-1]}, k) to match a of shape "
            f"{a.shape}, got {b.shape}; pass a batch of vectors as b[..., None]"
        )
    require_batches_broadcast(a, b)
    return a, b


def require_batches_broadcast(a: Array, b: Array) -> None:
    """Refuse leading axes that do not broadcast."""
    if any(1 != m != n != 1 for m, n in zip(a.shape[-3::-1], b.shape[-3::-1], strict=False)):
        raise ValueError(
            f"the leading axes of a and b must broadcast, got shapes {a.shape} and {b.shape}"
        )


def working_dtype(*arrays: Array) -> np.dtype:
    """Return the LAPACK dtype for these operands, by NumPy's rules."""
    for x in arrays:
        if x.dtype.kind not in "biu" and x.dtype.char not in "fdFD":
            raise TypeError(
                f"dtype {x.dtype} is unsupported in linalg; cast with astype to float32, "
                "float64, complex64 or complex128"
            )
    return np.result_type(*("d" if x.dtype.kind in "biu" else x.dtype.char for x in arrays))


def in_precision(x: Array, dtype: np.dtype) -> Array:
    """Return ``x`` in the precision of ``dtype``. A real array stays real."""
    return x.astype(dtype if x.dtype.kind == "c" else np.finfo(dtype).dtype)


def cast_to_double(x: Array) -> Array:
    """Return ``x`` in double precision, if `working_dtype` supports it."""
    return x.astype(np.result_type(working_dtype(x), np.float64))


def without_thin_chunks(a: Array) -> Array:
    """Return a matrix in the chunks of `thickened`."""
    if not a.size > 0:  # or unknown
        return a
    chunks = thickened(a.chunks, tile_budget(working_dtype(a), a))
    return a if chunks == a.chunks else rechunk_exactly(a, chunks, "tasks")


def adjoint(a: Array) -> Array:
    """Return the conjugate transpose of a matrix, `without_thin_chunks`."""
    a = without_thin_chunks(a)
    return a.T.conj() if a.dtype.kind == "c" else a.T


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
