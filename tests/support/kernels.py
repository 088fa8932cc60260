"""What the tests of torch kernels share."""

import copy

import numpy as np
import torch

from tests.support import devices
from tests.support.strategies import random_data

A = random_data((12, 4), "float32")


def evaluated(net, values=A):
    return copy.deepcopy(net).eval()(torch.tensor(values)).detach().numpy()


def state(net):
    return [m.training for m in net.modules()], [t.tolist() for t in net.state_dict().values()]


def mapped(kernel, device=devices.NUMPY):
    x = device.array(A, (5, 4))
    return x.map_blocks(kernel, meta=x._meta)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
