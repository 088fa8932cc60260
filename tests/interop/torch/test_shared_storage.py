"""Tensors that share memory share it in a kernel's copy too."""

import pickle

import cloudpickle
import numpy as np
import pytest
from dask.base import tokenize
from hypothesis import given
from hypothesis import strategies as st

import daskheat as dh

torch = pytest.importorskip("torch")

from tests.support import networks  # noqa: E402
from tests.support.kernels import A, mapped  # noqa: E402

nn = torch.nn


def test_global_tensors_that_share_storage():
    kernel = dh.torch_kernel(networks.by_shared_storage)
    for copied in (kernel, pickle.loads(pickle.dumps(kernel))):
        np.testing.assert_array_equal(mapped(copied).compute(scheduler="threads"), 2 * A)
    assert not networks.BUFFER.any()


VIEWS = {
    "whole": lambda z: z[:],
    "tail": lambda z: z[5:],
    "strided": lambda z: z[1::3],
    "transposed": lambda z: z.view(2, 4).T,
    "expanded": lambda z: z[2].expand(3, 2),
    "empty": lambda z: z[3:3],
    "imaginary": lambda z: z.imag[1:],
    "conjugate": lambda z: z.conj(),
    "negative": lambda z: z.conj().imag,
    "bytes": lambda z: z.view(torch.uint8)[3:21],
    "parameter": lambda z: nn.Parameter(z[2:6]),
    "through NumPy": lambda z: torch.from_numpy(z.numpy()[4:]),
}


@given(st.lists(st.sampled_from(sorted(VIEWS)), min_size=1, max_size=4), st.slices(8))
def test_a_write_shows_in_every_view(names, cut):
    def make():
        z = torch.arange(8) * (1 + 2j)
        written, views = z[cut.start : cut.stop], [VIEWS[name](z) for name in names]

        def func(t):
            written.fill_(7 - 3j)
            return views

        return func

    kernel = dh.torch_kernel(make())
    assert tokenize(kernel) == tokenize(dh.torch_kernel(make()))
    for found, expected in zip(kernel(A), make()(A), strict=True):
        np.testing.assert_array_equal(found, expected.numpy(force=True), strict=True)


def test_distant_slices_travel_without_what_lies_between():
    large = torch.ones(2**20)
    front, back = large[:4], large[-4:]
    assert len(cloudpickle.dumps(dh.torch_kernel(lambda t: t * front * back))) < 2**14
