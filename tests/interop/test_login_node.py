"""A client and a scheduler without a GPU, whose workers have one."""

import pickle
import sys

import dask
import dask.array as da
import numpy as np
import pytest

import daskheat as dh
from daskheat.backends.placeholder import Placeholder
from tests.support import standin
from tests.support.fake_gpu import fake_gpu, fake_gpu_on_workers
from tests.support.graphs import no_compute
from tests.test_every_function import CASES, CHUNKS, A, as_tuple

ORDINARY = {
    "arithmetic": lambda x: (x + 1) * abs(-x) > 2,
    "ufunc": lambda x: np.exp(x.astype("float32") / 100),
    "views": lambda x: x.T[1:, None, ::2].swapaxes(0, 2),
    "take": lambda x: x[[5, 0, 2]],
    "reshape": lambda x: x.reshape(2, 4, 8),
    "join": lambda x: np.stack([np.concatenate([x, x])] * 2),
    "sum": lambda x: x.sum(),
    "reductions": lambda x: x.max(axis=0) + x.mean(axis=1) + x.std(axis=0),
    "product": lambda x: x @ x.T,
    "like": lambda x: np.where(x > 0, np.zeros_like(x), np.triu(x)),
}


@pytest.fixture(autouse=True)
def _no_cupy_here(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)


@pytest.fixture
def x():
    return dh.to_gpu(da.from_array(A, CHUNKS))


@pytest.fixture
def fetch(client):
    """Compute arrays of GPU chunks on the workers."""

    def checked(chunk):
        assert type(chunk) is standin.DeviceArray
        return chunk

    def fetch(*arrays):
        assert {type(array._meta) for array in arrays} == {Placeholder}
        arrays = [array.map_blocks(checked, meta=array._meta) for array in arrays]
        return dask.compute(*map(dh.to_cpu, arrays), scheduler=client)

    with fake_gpu_on_workers(client):
        yield fetch


@pytest.mark.parametrize("name", CASES)
def test_every_function(name, x, client, fetch):
    build, expected = CASES[name]
    with no_compute():
        results = as_tuple(build(x))
    for ours, theirs in zip(fetch(*results), as_tuple(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-11, atol=1e-12, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_computing_here_says_what_is_missing(name, x):
    for result in as_tuple(CASES[name][0](x)):
        with pytest.raises(ImportError, match="GPU chunks need CuPy"):
            dh.to_cpu(result).compute()


@pytest.mark.parametrize("name", ORDINARY)
def test_dasks_own_operations(name, x, client, fetch):
    expected = ORDINARY[name](A)
    lazy = ORDINARY[name](x.rechunk(4))
    assert lazy.dtype == expected.dtype
    np.testing.assert_allclose(*fetch(lazy), expected, rtol=1e-6, atol=1e-12)


def test_place(x, client, fetch):
    np.testing.assert_array_equal(*fetch(dh.place(dh.resplit(x, 0, 3), client=client)), A)


def test_xarray(x, client, fetch):
    xr = pytest.importorskip("xarray")
    import daskheat.xarray  # noqa: F401

    def results(data):
        field = xr.DataArray(data, dims=("t", "y"))
        heat, tall = field.heat, field[:, :3].heat
        found = [heat.resplit("y", 2), heat.unfold("t", 3), heat.reduce_windows("std", "t", 3)]
        found += [heat.map_windows(lambda batch: batch.sum(axis=1), "t", 3), *tall.qr("t")]
        found += [heat.stencil(lambda block: block + 1, {"t": 1}, "periodic"), *tall.svd("t")]
        return [array.data for array in (*found, tall.lstsq(field.rename(y="z"), "t"))]

    expected = dask.compute(*results(da.from_array(A, CHUNKS)), scheduler="synchronous")
    for ours, theirs in zip(fetch(*results(x)), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-11)


@pytest.mark.slow
def test_torch(x, client, fetch):
    torch = pytest.importorskip("torch")
    relu = dh.torch_kernel(torch.nn.ReLU())
    results = x.map_blocks(relu), dh.stencil(relu, x, 1, 0), dh.map_windows(relu, x, 0, 1)[..., 0]
    for found in fetch(*results):
        np.testing.assert_array_equal(found, A.clip(0))
    with pytest.raises(RuntimeError, match=r"to_torch\(to_cpu\(x\)\)"):
        dh.to_torch(x)


def test_a_function_that_needs_cupy_skips_its_trial(x, client, fetch):
    def total(batch):
        import cupy

        return cupy.sum(batch, axis=1)

    with pytest.raises(ValueError, match="no GPU, so the trial batch was NumPy's"):
        dh.map_windows(total, x, 0, 8)
    (found,) = fetch(dh.map_windows(total, x, 0, 8, out_shape=(), dtype=float))
    np.testing.assert_allclose(found, A.sum(axis=0, keepdims=True))


def test_the_meta_becomes_real_only_where_there_is_a_gpu(x):
    message = pickle.dumps(x.astype("complex64"))
    assert type(pickle.loads(message)._meta) is Placeholder
    with fake_gpu():
        meta = pickle.loads(message)._meta
        assert dh.to_gpu(da.from_array(A, CHUNKS)).name == x.name
    assert (type(meta), meta.shape, meta.dtype) == (standin.DeviceArray, (0, 0), "complex64")


def test_gpu_chunks_do_not_mix_with_numpys(x):
    assert dh.to_gpu(x) is x
    with pytest.raises(TypeError, match="to_gpu or to_cpu"):
        dh.linalg.solve(x, A)
    with pytest.raises(TypeError, match="use to_cpu"):
        np.asarray(x._meta)
