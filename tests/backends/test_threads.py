import threading
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import daskheat as dh
from daskheat.backends import threads
from daskheat.backends.threads import _blas_libraries, one_blas_thread


def blas_threads():
    return [info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"]


def test_the_last_kernel_to_end_lifts_the_limit_from_any_thread(two_blas_threads):
    first, second = one_blas_thread(), one_blas_thread()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        assert {library.get_num_threads() for library in _blas_libraries()} == {1}
        other.submit(second.__exit__, None, None, None).result()
        assert blas_threads() == two_blas_threads


def test_settings_survive_a_factorization_and_a_failure(two_blas_threads):
    dh.linalg.qr(da.ones((600, 600), chunks=100)).Q.compute(scheduler="threads")
    with pytest.raises(KeyError), one_blas_thread():
        raise KeyError
    assert blas_threads() == two_blas_threads


def test_a_kernel_has_one_thread_within_the_limits_of_another_thread(two_blas_threads):
    with ThreadPoolExecutor(1) as pool, threadpool_limits(2, "blas"):
        assert set(pool.submit(one_blas_thread()(blas_threads)).result()) == {1}
        assert blas_threads() == two_blas_threads
        # The kernel's thread is still alive, and must not have kept the control of OpenBLAS.
        with threadpool_limits(1, "blas"):
            assert set(blas_threads()) == {1}


class PerThreadLibrary:
    """A limit that holds for the calling thread only, as MKL's does."""

    def __init__(self):
        self._local = threading.local()

    def get_num_threads(self):
        return getattr(self._local, "count", 8)

    def set_num_threads(self, count):
        self._local.count = count


def test_each_thread_gets_its_own_limit_back(monkeypatch):
    library, first, second = PerThreadLibrary(), one_blas_thread(), one_blas_thread()
    monkeypatch.setattr(threads, "_blas_libraries", lambda: [library])
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:

        def limits():
            return [pool.submit(library.get_num_threads).result() for pool in (one, other)]

        other.submit(library.set_num_threads, 3).result()
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        assert limits() == [1, 1]
        one.submit(first.__exit__, None, None, None).result()
        assert limits() == [8, 1]
        other.submit(second.__exit__, None, None, None).result()
        assert limits() == [8, 3]
