"""One BLAS thread a task: Dask's own threads already fill the cores."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before the search for libraries)
from threadpoolctl import LibController, ThreadpoolController

from daskheat.backends.chunks import Chunk

# A single matrix of this side is all the work there is, so BLAS may use the other cores.
_THREADED_SIDE = 1024


class _Running:
    """The kernels now running in this process, and the process-wide settings that they replaced."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.count = 0
        self.settings: dict[LibController, int] = {}


_running = _Running()
if hasattr(os, "register_at_fork"):
    # A forked child inherits the lock and the count, but not the threads that hold them.
    os.register_at_fork(after_in_child=_running.__init__)  # type: ignore[misc]


@cache
def _blas_libraries() -> list[LibController]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _set_threads(library: LibController, count: int) -> None:
    # From 3.8 on, only the thread that controls OpenBLAS may set its limit. Here the last kernel
    # to end lifts it, in whichever thread, so that control is taken and at once given up.
    release = getattr(library, "clear_controlling_thread", lambda force: None)
    release(force=True)
    library.set_num_threads(count)
    release(force=True)


@cache
def _limit_is_shared(library: LibController) -> bool:
    """Tell whether a limit set in another thread reaches this one, which has none yet.

    It does not for MKL and for OpenMP builds, though that varies with threadpoolctl's version.
    """
    other = threading.Thread(target=_set_threads, args=(library, 1))
    other.start()
    other.join()
    return bool(library.get_num_threads() == 1)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread. Also a decorator.

    A limit for this thread is lifted at the end, and one for the process when the last kernel
    ends. It also makes a task give the same bits on every scheduler and on every retry.
    """
    own: dict[LibController, int] = {}
    with _running.lock:
        for library in _blas_libraries():
            if (count := library.get_num_threads() or 1) > 1:
                (_running.settings if _limit_is_shared(library) else own)[library] = count
                _set_threads(library, 1)
        _running.count += 1
    try:
        yield
    finally:
        with _running.lock:
            _running.count -= 1
            if not _running.count:
                own, _running.settings = own | _running.settings, {}
            for library, count in own.items():
                _set_threads(library, count)


def blas_threads_to_decompose(matrices: Chunk) -> AbstractContextManager[None]:
    """Return `one_blas_thread`, except for the SVD or the eigenvalues of one large matrix."""
    is_alone = matrices.ndim == 2 and min(matrices.shape) >= _THREADED_SIDE
    return nullcontext() if is_alone else one_blas_thread()
