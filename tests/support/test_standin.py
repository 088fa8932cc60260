"""The stand-in must be strict, and the helpers must notice faults."""

import os
import pickle
from functools import reduce

import dask
import dask.array as da
import numpy as np
import pytest
from dask.base import tokenize
from dask.sizeof import sizeof

from daskheat.backends.chunks import is_dense, namespace, on_host
from tests.support import cupy_surface
from tests.support.devices import NUMPY, STANDIN
from tests.support.graphs import largest_result, no_compute
from tests.support.standin import DeviceArray, to_host, xp
from tests.support.strategies import random_data

HOST = random_data((4, 4))


@pytest.mark.parametrize(
    "misuse",
    [
        np.asarray,
        lambda a: a.get(),
        lambda a: a + HOST,
        lambda a: HOST + a,
        lambda a: HOST @ a,
        lambda a: np.concatenate([a, HOST]),
        lambda a: a.__setitem__(..., HOST),
        lambda a: HOST.copy().__setitem__(..., a),
        lambda a: xp.add(a, [1, 2, 3, 4]),
        lambda a: xp.add(a, a, where=True),
        lambda a: a.max(initial=0),
        lambda a: xp.maximum.accumulate(a),
        lambda a: xp.linalg.cholesky(a, upper=True),
        lambda a: np.block([a, a]),
        lambda a: a.flags.writeable,
        lambda a: xp.errstate,
        lambda a: range(a.argmax()),
    ],
)
def test_refuses_what_cupy_refuses(misuse):
    with pytest.raises((TypeError, AttributeError, NotImplementedError)):
        misuse(xp.asarray(HOST))


def test_results_stay_on_the_device():
    a = xp.asarray(HOST)
    assert (namespace(a), is_dense(a), on_host(a)) == (xp, True, False)
    for scalar in (a.sum(), a[1, 2], np.linalg.norm(a), np.float64(2) * a[0, 0]):
        assert (type(scalar), scalar.shape) == (DeviceArray, ())
    assert float(a.sum()) == HOST.sum()
    a[0] *= 2
    assert np.array_equal(to_host(a)[0], 2 * HOST[0])
    assert type(np.zeros(3, like=a)) is DeviceArray
    assert tokenize(pickle.loads(pickle.dumps(a))) == tokenize(a) != tokenize(to_host(a))
    assert sizeof(a) == HOST.nbytes


def test_dask_works_on_each_device(device):
    def work(x):
        return (x @ x.T)[[2, 0]].sum(axis=0) + x.mean() + np.concatenate([x, x])[3:7, 1]

    x = device.array(HOST, ((1, 3), (2, 2)))
    np.testing.assert_allclose(device.compute(work(x)), work(HOST))
    x = device.array(HOST, ((1, 0, 3), (2, 2)))
    assert np.array_equal(device.compute(x.rechunk((3, 1))), HOST)
    assert device.compute(x[1, 2]) == HOST[1, 2]


@pytest.mark.parametrize("lie", [lambda b: b[:1], lambda b: b.astype("f4"), xp.asarray])
def test_compute_notices_a_false_block(lie):
    x = NUMPY.array(HOST, 2)
    with pytest.raises(AssertionError, match="block"):
        NUMPY.compute(x.map_blocks(lie, meta=x._meta))


def test_graph_helpers():
    x = STANDIN.array(HOST, 2)
    assert largest_result(x + 1) == 32
    assert largest_result(x.rechunk(-1)) == 128
    assert largest_result(NUMPY.array(HOST, 2) + 1) == 32
    with no_compute(), pytest.raises(AssertionError, match="computed"):
        da.ones(3).compute()


def test_client_runs_the_tests_that_ask_for_it(client):
    assert dask.delayed(os.getpid)().compute() != os.getpid()
    assert np.array_equal(STANDIN.compute(STANDIN.array(HOST, 2).rechunk(3) + 1), HOST + 1)


def test_other_tests_run_in_this_process():
    assert dask.delayed(os.getpid)().compute() == os.getpid()


def test_cupy_has_every_name_of_the_standin():
    cupy = pytest.importorskip("cupy")
    for path in ([], ["linalg"], ["fft"], ["lib", "stride_tricks"]):
        ours, theirs = reduce(getattr, path, xp), reduce(getattr, path, cupy)
        assert [name for name in vars(ours) if not hasattr(theirs, name)] == []
    assert [name for name in cupy_surface.METHODS if not hasattr(cupy.ndarray, name)] == []
