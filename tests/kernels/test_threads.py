from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import pytest
from threadpoolctl import threadpool_info

import daskheat as dh
from daskheat.kernels.threads import _blas_libraries, _set_threads, one_blas_thread


def blas_threads():
    return [info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"]


@pytest.fixture
def before():
    """Two threads, set without `threadpool_limits`, which would shield them from other threads."""
    settings = [(library, library.get_num_threads()) for library in _blas_libraries()]
    for library, _ in settings:
        _set_threads(library, 2)
    yield blas_threads()
    for library, count in settings:
        _set_threads(library, count)


def test_the_last_kernel_to_end_lifts_the_limit_from_any_thread(before):
    first, second = one_blas_thread(), one_blas_thread()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        assert {library.get_num_threads() for library in _blas_libraries()} == {1}
        other.submit(second.__exit__, None, None, None).result()
        assert blas_threads() == before


def test_settings_survive_a_factorization_and_a_failure(before):
    dh.linalg.qr(da.ones((600, 600), chunks=100)).Q.compute(scheduler="threads")
    with pytest.raises(KeyError), one_blas_thread():
        raise KeyError
    assert blas_threads() == before
