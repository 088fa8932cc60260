import sys
from contextlib import nullcontext

import dask.array as da
import numpy as np
import pytest
from distributed import worker_client

import daskheat as dh
from benchmarks.__main__ import main as benchmark
from tests.support import devices
from tests.support.fake_gpu import fake_gpu
from tests.support.graphs import no_compute
from tests.support.strategies import DTYPES, random_data

A = random_data((7, 5))
CHUNKS = ((3, 0, 4), (1, 4))


@pytest.fixture(params=["standin", pytest.param("cupy", marks=pytest.mark.gpu)])
def gpu(request):
    client = request.getfixturevalue("client") if "client" in request.fixturenames else None
    fake = request.param == "standin"
    with fake_gpu(client) if fake else nullcontext():
        yield devices.STANDIN if fake else devices.real_gpu()


@pytest.mark.parametrize("dtype", [*DTYPES, "float16", ">f8"])
def test_there_and_back(gpu, dtype):
    a = random_data(A.shape, dtype)
    x = da.from_array(a, CHUNKS)
    with no_compute():
        there = x.heat.to_gpu()
        back = there.heat.to_cpu()
    assert there.chunks == back.chunks == CHUNKS
    assert there.name == dh.to_gpu(x).name
    assert dh.to_gpu(there) is there
    assert dh.to_cpu(back) is back
    np.testing.assert_array_equal(gpu.compute(there), a)
    np.testing.assert_array_equal(devices.NUMPY.compute(back), a)


def test_scalars_and_unknown_chunks(gpu):
    x = da.from_array(A.ravel(), 9)
    for lazy in (x.max(), x[x > 0]):
        np.testing.assert_array_equal(gpu.compute(dh.to_gpu(lazy)), lazy.compute())
        da.assert_eq(dh.to_cpu(dh.to_gpu(lazy)), lazy)


def test_a_graph_can_be_built_on_a_worker(gpu, client):
    def job(a):
        with worker_client() as inner:
            r = dh.linalg.qr(dh.to_gpu(da.from_array(a, 3)), mode="r")
            return inner.compute(dh.to_cpu(r)).result()

    r = client.submit(job, A, pure=False).result()
    assert type(r) is np.ndarray
    np.testing.assert_allclose(r.T @ r, A.T @ A, rtol=0, atol=1e-13)


@pytest.mark.parametrize(
    ("x", "named"), [(np.ma.masked_less(A, 0), "MaskedArray"), (np.array(["a"]), "dtype <U1")]
)
def test_what_cupy_cannot_hold_is_refused(x, named):
    with pytest.raises(TypeError, match=named):
        dh.to_gpu(x)


def test_says_what_is_missing(monkeypatch, capsys):
    with fake_gpu() as cupy:
        cupy.cuda.is_available = lambda: False
        lazy = dh.to_gpu(A)
        with pytest.raises(RuntimeError, match=r"no GPU.*login node"):
            lazy.compute()
        with pytest.raises(SystemExit, match="2"):
            benchmark(["qr", "--device", "gpu"])
        assert "no GPU" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "cupy", None)
    lazy = dh.to_gpu(A)
    with pytest.raises(ImportError, match=r"daskheat\[gpu-cuda12\]"):
        lazy.compute()
    da.assert_eq(dh.to_cpu(A), A)
