import dask.array as da
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import daskheat as dh
from daskheat.kernels.threads import _blas_libraries, one_blas_thread


def blas_threads():
    return [info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"]


def test_the_limit_lasts_until_the_last_kernel_ends():
    first, second = one_blas_thread(), one_blas_thread()
    with threadpool_limits(2):
        before = blas_threads()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert {info["num_threads"] for info in _blas_libraries().info()} == {1}
        second.__exit__(None, None, None)
        assert blas_threads() == before


def test_settings_survive_a_factorization_and_a_failure():
    with threadpool_limits(2):
        before = blas_threads()
        dh.linalg.qr(da.ones((600, 600), chunks=100)).Q.compute(scheduler="threads")
        with pytest.raises(KeyError), one_blas_thread():
            raise KeyError
        assert blas_threads() == before
