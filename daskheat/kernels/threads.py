"""One BLAS thread a task: Dask's own threads already fill the cores."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before the search for libraries)
from threadpoolctl import ThreadpoolController


class _Running:
    """The kernels now running in this process. BLAS settings are shared by its threads."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.count = 0
        self.limits = ExitStack()


_running = _Running()
if hasattr(os, "register_at_fork"):
    # A forked child inherits the lock and the count, but not the threads that hold them.
    os.register_at_fork(after_in_child=_running.__init__)  # type: ignore[misc]


@cache
def _blas_libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread until the last kernel ends. Also a decorator.

    It also makes a task give the same bits on every scheduler and on every retry.
    """
    with _running.lock:
        # Every thread sets the limit, as OpenMP builds keep one for each thread.
        limit = _blas_libraries().limit(limits=1)
        if not _running.count:
            _running.limits.enter_context(limit)
        _running.count += 1
    try:
        yield
    finally:
        with _running.lock:
            _running.count -= 1
            if not _running.count:
                _running.limits.close()
