"""Naming a graph downloads no device array, and still tells all values apart."""

import dask.array as da
import numpy as np
import pytest
from dask.base import normalize_token

import daskheat as dh
from daskheat.backends import checksums
from daskheat.core.tokens import tokenize
from tests.support.devices import STANDIN
from tests.support.fake_gpu import fake_gpu
from tests.support.standin import DeviceArray, xp
from tests.support.strategies import DTYPES, random_data

A = random_data((6, 4))


@pytest.fixture(autouse=True)
def _no_download(monkeypatch):
    def download(array):
        assert not array.size, "a device array was copied to the host"
        return "empty"

    monkeypatch.setitem(normalize_token._lookup, DeviceArray, download)
    monkeypatch.setattr(checksums, "_SLAB_CELLS", 7)
    with fake_gpu():
        yield


def assigned(value):
    tiles = dh.SplitTiles(dh.to_gpu(A), split=0, parts=2)
    tiles[:] = value
    return tiles.arr


def weighted(batch, weights):
    return batch * weights["w"].T


USES = {
    "an input": lambda a: dh.resplit(a, 0, 2),
    "a value": assigned,
    "a keyword": lambda a: (
        dh.map_windows(weighted, dh.to_gpu(np.ones((4, 6))), (0, 1), (4, 6), weights={"w": a})[
            0, 0
        ].T
    ),
}


@pytest.mark.parametrize("use", USES)
def test_device_arrays_as_arguments(use):
    first, twin, other = (USES[use](xp.asarray(a)) for a in (A, A, A[::-1]))
    assert first.name == twin.name != other.name
    np.testing.assert_array_equal(STANDIN.compute(first), A)


def test_a_cuda_tensor():
    torch = pytest.importorskip("torch")

    class OnCuda(torch.Tensor):
        is_cuda = True

    tensor = torch.tensor(A).as_subclass(OnCuda)
    x = dh.from_torch(tensor, 2)
    assert x.name == dh.from_torch(tensor, 2).name
    np.testing.assert_array_equal(STANDIN.compute(x), A)
    # A write that torch's version counter does not see.
    tensor.numpy()[5, 3] = 0
    assert dh.from_torch(tensor, 2).name != x.name


@pytest.mark.parametrize("dtype", [*DTYPES, "float16"])
def test_every_cell_counts_and_strides_do_not(dtype):
    units = np.eye(24, dtype=dtype).reshape(24, 6, 4)
    arrays = [*units, units[0] * False, units[0].reshape(4, 6), units[0, 0, :1].reshape(())]
    assert len({tokenize(xp.asarray(a)) for a in arrays}) == len(arrays)
    assert tokenize(xp.asarray(units[9])) == tokenize(xp.asarray(units.T.copy()).T[9])


def test_signs_do_not_cancel():
    signs = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    assert len({tokenize(xp.asarray(np.array(pair, float))) for pair in signs}) == 4


def test_other_values_keep_dasks_token():
    cycle = [A, {"x": da.ones(3)}]
    cycle.append(cycle)
    assert tokenize(cycle, 1) == da.core.tokenize(cycle, 1)
