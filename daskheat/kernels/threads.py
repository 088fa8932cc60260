"""One BLAS thread a task: Dask's own threads already fill the cores."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before the search for libraries)
from threadpoolctl import LibController, ThreadpoolController


class _Running:
    """The kernels now running in this process. BLAS settings are shared by its threads."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.count = 0
        self.settings: list[int] = []


_running = _Running()
if hasattr(os, "register_at_fork"):
    # A forked child inherits the lock and the count, but not the threads that hold them.
    os.register_at_fork(after_in_child=_running.__init__)  # type: ignore[misc]


@cache
def _blas_libraries() -> list[LibController]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _set_threads(library: LibController, count: int) -> None:
    # From 3.8 on, threadpoolctl ignores all threads but the first to set an OpenBLAS limit.
    # Here the last kernel to end lifts it, in whichever thread.
    getattr(library, "_real_set_num_threads", library.set_num_threads)(count)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread until the last kernel ends. Also a decorator.

    It also makes a task give the same bits on every scheduler and on every retry.
    """
    with _running.lock:
        if not _running.count:
            _running.settings = [library.get_num_threads() for library in _blas_libraries()]
        # Every thread sets the limit, as OpenMP builds keep one for each thread.
        for library in _blas_libraries():
            _set_threads(library, 1)
        _running.count += 1
    try:
        yield
    finally:
        with _running.lock:
            _running.count -= 1
            if not _running.count:
                for library, count in zip(_blas_libraries(), _running.settings, strict=True):
                    _set_threads(library, count)
