"""A kernel's noise, and its advice on dtypes."""

import dask.array as da
import numpy as np
import pytest

import daskheat as dh

torch = pytest.importorskip("torch")

from tests.support.kernels import A, assert_close  # noqa: E402

nn = torch.nn


def test_deliberate_noise_is_drawn_once():
    def shaken(t):
        return t + torch.randn_like(t)

    for func in (nn.functional.dropout, shaken):
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            expected = [func(torch.tensor(A)).numpy() for _ in range(2)]
            torch.manual_seed(0)
            kernel = dh.torch_kernel(func)
            np.testing.assert_array_equal([kernel(A), kernel(A)], expected)
    walk = dh.stencil(dh.torch_kernel(shaken), da.zeros(20_000, chunks=5000), 1, 0, steps=4)
    assert walk.compute().std() == pytest.approx(2, rel=0.05)

    def seeded(t):
        return torch.randn(t.shape, generator=torch.Generator().manual_seed(0))

    np.testing.assert_array_equal(dh.torch_kernel(seeded)(A), seeded(A))


@pytest.mark.parametrize(
    ("given", "wanted"), [("uint16", "float32"), ("float64", "float32"), ("uint8", "float64")]
)
def test_a_wrong_dtype_advises_the_cast_that_works(given, wanted):
    net = nn.Conv3d(1, 1, 1).to(getattr(torch, wanted))
    kernel, volume = dh.torch_kernel(net), da.ones((1, 4, 4, 4), dtype=given)
    callers = [
        lambda x: dh.map_windows(kernel, x, (1, 2, 3), 2, 2, core_axes=0),
        lambda x: dh.map_windows(
            kernel, x, (1, 2, 3), 2, 2, core_axes=0, out_shape=(1, 2, 2, 2), dtype=wanted
        ),
        lambda x: x.map_blocks(kernel, dtype=wanted),
        lambda x: dh.stencil(kernel, x, (0, 1, 1, 1), "nearest"),
    ]
    for caller in callers:
        with pytest.raises(TypeError, match=rf"{given}.*astype\('{wanted}'\)") as raised:
            caller(volume).compute()
        assert "out_shape" not in str(raised.value)
        found = caller(volume.astype(wanted)).compute()
        assert_close(found, (net.weight + net.bias).item())
