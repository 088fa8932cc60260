import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pytest
from dask.base import tokenize

import daskheat as dh
from tests.support.devices import NUMPY
from tests.support.graphs import no_compute
from tests.support.strategies import DTYPES, random_data

torch = pytest.importorskip("torch")

A = random_data((6, 4))
Z = random_data((6, 4), "complex128")
VIEWS = {
    "transposed": lambda t: t.T,
    "strided": lambda t: t[1::2, 1:],
    "expanded": lambda t: t[:1].expand(3, 4),
    "conjugate": lambda t: t.conj(),
    "negative": lambda t: t.conj().imag,
    "needs gradients": lambda t: t.requires_grad_() * 2,
    "scalar": lambda t: t[1, 2],
    "empty": lambda t: t[:0],
}


def linear(seed=0, size=4):
    torch.manual_seed(seed)
    return torch.nn.Linear(size, size).double()


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("view", VIEWS)
def test_views_convert(view, place):
    if place == "cuda":
        pytest.importorskip("cupy", reason="needs CuPy and a GPU")
        if not torch.cuda.is_available():
            pytest.skip("needs CuPy and a GPU")
    tensor = VIEWS[view](torch.tensor(Z, device=place))
    with no_compute():
        x = dh.from_torch(tensor, chunks=2)
    assert NUMPY.compute(dh.to_cpu(x)).tolist() == tensor.tolist()
    torch.testing.assert_close(dh.to_torch(x), tensor.detach(), rtol=0, atol=0)


def test_memory_is_shared_and_keys_follow_the_values():
    tensor = torch.tensor(A)
    x, twin = dh.from_torch(tensor, 2), dh.from_torch(tensor.clone(), 2)
    assert np.shares_memory(x.to_delayed()[1, 1].compute(), tensor.numpy())
    assert x.name == dh.from_torch(tensor, 2).name != dh.from_torch(tensor, 3).name
    tensor += 1
    changed = dh.from_torch(tensor, 2)
    assert changed.name != x.name
    np.testing.assert_array_equal(da.stack([changed, twin, x]).compute()[:2], [A + 1, A])
    assert np.shares_memory(dh.to_torch(A).numpy(), A)


@pytest.mark.parametrize("dtype", [*DTYPES, "float16", ">f4"])
@pytest.mark.parametrize("chunks", [-1, 2, None])
def test_to_torch_takes_any_layout_and_leaves_it_alone(dtype, chunks):
    a = random_data((6, 4), dtype)
    before = a.copy()
    for values in (a[::-1], np.broadcast_to(a, a.shape), *([a] if chunks else [])):
        x = values if chunks is None else da.from_array(values, chunks)
        tensor = dh.to_torch(x)
        assert tensor.tolist() == values.tolist()
        tensor.zero_()
        np.testing.assert_array_equal(x, values)
    np.testing.assert_array_equal(a, before)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dh.from_torch(torch.ones(2, dtype=torch.bfloat16)), r"bfloat16.*float\(\)"),
        (lambda: dh.from_torch(torch.eye(2).to_sparse()), "sparse_coo.*to_dense"),
        (lambda: dh.from_torch(torch.ones(2, device="meta")), "meta"),
        (lambda: dh.from_torch(A), "ndarray"),
        (lambda: dh.to_torch(np.ma.masked_less(A, 0)), "MaskedArray"),
        (lambda: dh.to_torch(da.ones(2).astype("M8[s]")), "datetime64"),
        (lambda: dh.torch_kernel(3), "got 3"),
        (lambda: dh.torch_kernel(torch.Tensor.bfloat16)(A), "bfloat16"),
        (lambda: dh.torch_kernel(lambda t: {"out": t})(A), "dict"),
        (lambda: dh.torch_kernel(torch.sin)(np.ma.masked_less(A, 0)), "MaskedArray"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_kernel_in_each_caller(device):
    module = linear()
    kernel, x = dh.torch_kernel(module), device.array(A, ((1, 0, 5), 4))
    expected = module(torch.tensor(A)).detach().numpy()
    np.testing.assert_allclose(device.compute(x.map_blocks(kernel, meta=x._meta)), expected)
    np.testing.assert_allclose(device.compute(dh.map_windows(kernel, x, 1, 4))[:, 0], expected)

    def leapfrog(u, v, speed, step):
        assert not torch.is_grad_enabled()
        return v.add_(step), u.roll(1, 0) * speed.mul_(2)

    kernel = dh.torch_kernel(leapfrog)
    found = dh.stencil(kernel, (x, -x), 1, "periodic", steps=3, fields=(x,))
    u, v = A, -A
    for step in range(3):
        u, v = v + step, np.roll(u, 1, 0) * 2 * A
    np.testing.assert_allclose(device.compute_all(*found), [u, v])


def test_kernel_shares_nothing_with_chunks_or_weights():
    a = A.copy()
    np.testing.assert_array_equal(dh.torch_kernel(torch.nn.ReLU(True))(a[::-1]), A[::-1].clip(0))
    np.testing.assert_array_equal(dh.torch_kernel(torch.relu_)(a), A.clip(0))
    np.testing.assert_array_equal(a, A)
    weight = torch.ones(3)
    kernel = dh.torch_kernel(lambda t: weight[:2])
    kernel(A)[:] = 5
    assert kernel(A).tolist() == [1, 1]


def test_kernel_is_frozen_and_named_by_its_weights():
    module = torch.nn.Sequential(linear(), torch.nn.Dropout(), torch.nn.BatchNorm1d(4).double())
    kernel, closure = dh.torch_kernel(module), dh.torch_kernel(lambda t: module[0](t))
    assert module.training
    expected = module.eval()(torch.tensor(A)).detach().numpy()
    with torch.no_grad():
        module[0].weight += 1
    np.testing.assert_allclose(kernel(A), expected)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(kernel))(A), expected)
    np.testing.assert_array_equal(closure(A), dh.torch_kernel(linear())(A))
    same, again, other = (tokenize(dh.torch_kernel(linear(seed))) for seed in (1, 1, 2))
    assert same == again != other


def test_threads_do_not_share_a_modules_state():
    class Scratch(torch.nn.Module):
        def forward(self, t, meet):
            self.held = t
            meet()
            return self.held

    kernel, barrier = dh.torch_kernel(Scratch()), threading.Barrier(3, timeout=20)
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda i: kernel(A + i, barrier.wait), range(3)))
    np.testing.assert_array_equal(found, [A, A + 1, A + 2])


@pytest.mark.parametrize("caller", ["map_blocks", "map_windows", "stencil"])
@pytest.mark.slow
def test_weights_travel_once_to_each_worker(client, caller):
    def received():
        """Count the bytes that this worker reads from now on, on any connection."""
        from distributed.comm import tcp

        counts, read = [], tcp.from_frames

        async def counting(frames, *args, **kwargs):
            counts.append(sum(memoryview(frame).nbytes for frame in frames))
            return await read(frames, *args, **kwargs)

        tcp.from_frames, counting.undo = counting, (read, counts)

    def total():
        from distributed.comm import tcp

        tcp.from_frames, counts = tcp.from_frames.undo
        return sum(counts)

    module = torch.nn.Sequential(torch.nn.Tanh())
    ballast = torch.tensor(random_data(2**18, seed=len(caller)))
    module.ballast = torch.nn.Parameter(ballast)
    kernel, a = dh.torch_kernel(module), random_data((96, 4))
    x = da.from_array(a, (4, 4))
    lazy = {
        "map_blocks": lambda: x.map_blocks(kernel, dtype=float),
        "map_windows": lambda: dh.map_windows(kernel, x, 1, 4)[:, 0],
        "stencil": lambda: dh.stencil(kernel, x, 1, "nearest", steps_per_exchange=1),
    }[caller]()
    client.run(received)
    try:
        np.testing.assert_allclose(client.compute(lazy).result(), np.tanh(a))
    finally:
        counts = client.run(total).values()
    assert 1 <= max(counts) / ballast.nbytes < 1.5
    # A copy made beside a running scheduler still holds the weights.
    assert len(pickle.dumps(pickle.loads(pickle.dumps(kernel)))) > ballast.nbytes


def test_a_bare_tensor_is_told_of_from_torch():
    with pytest.raises(TypeError, match="from_torch"):
        dh.resplit(torch.ones(4, 3), 0, 2)
