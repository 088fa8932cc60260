"""The modules that a function reaches are copied, and the user's stay as they were."""

import functools
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pytest
from dask.base import tokenize
from hypothesis import given
from hypothesis import strategies as st

import daskheat as dh
from tests.support import devices

torch = pytest.importorskip("torch")

from tests.support import networks  # noqa: E402
from tests.support.kernels import A, assert_close, evaluated, mapped, state  # noqa: E402
from tests.support.networks import NET, Noisy  # noqa: E402

nn = torch.nn


def local_class(net):
    class Local:
        held = staticmethod(net)

        def __call__(self, t):
            return self.held(t)

    return Local()


WRAPPERS = {
    "closure": lambda f: lambda t: f(t),
    "bound method": lambda f: networks.Holder(f).__call__,
    "partial": lambda f: functools.partial(lambda net, t: net(t), f),
    "attribute": networks.Holder,
    "container": lambda f: (lambda held: lambda t: held["f"][0](t))({"f": (f,)}),
    "default": lambda f: lambda t, net=f: net(t),
    "plain list": networks.InPlainList,
    "local class": local_class,
}
BY_NAME = {
    "global of a lambda": lambda t: NET(t),
    "attribute of a Python module": lambda t: networks.NET(t),
    "function of a Python module": lambda t: networks.by_helper(t),
    "global": networks.by_global,
    "helper": networks.by_helper,
    "container": networks.by_container,
    "default": networks.by_default,
    "keyword default": networks.by_keyword_default,
    "decorated": networks.by_decorated,
    "partial": functools.partial(networks.by_global),
    "class attribute": networks.ByClassAttribute(),
    "class method": networks.ByClassAttribute.predict,
    "global of a method": networks.ByMethodsGlobal(),
}


@given(st.lists(st.sampled_from(sorted(WRAPPERS)), max_size=4), st.booleans(), st.booleans())
def test_a_module_behind_any_wrappers(wrappers, by_forward, partly_training):
    net = Noisy()
    net.layers[1].train(not partly_training)
    func, before = net.forward if by_forward else net, state(net)
    for name in wrappers:
        func = WRAPPERS[name](func)
    kernel = dh.torch_kernel(func)
    assert_close(kernel(A), evaluated(net))
    assert tokenize(kernel) == tokenize(dh.torch_kernel(func))
    assert state(net) == before


@pytest.mark.parametrize("route", BY_NAME)
def test_a_module_reached_by_name_is_copied_and_in_the_key(route):
    kernel, expected, before = dh.torch_kernel(BY_NAME[route]), evaluated(NET), state(NET)
    assert_close(mapped(kernel).compute(scheduler="threads"), expected)
    assert state(NET) == before
    assert tokenize(dh.torch_kernel(BY_NAME[route])) == tokenize(kernel)
    with torch.no_grad():
        NET.layers[0].bias += 1
    assert_close(pickle.loads(pickle.dumps(kernel))(A), expected)
    assert tokenize(dh.torch_kernel(BY_NAME[route])) != tokenize(kernel)


def test_the_users_class_keeps_its_module():
    net = Noisy()
    func = local_class(net)
    dh.torch_kernel(func)(A)
    assert type(func).held is net

    class Local(nn.Linear):
        def forward(self, t):
            return -super().forward(t)

    net, forward = Local(4, 4), Local.forward
    kernel = dh.torch_kernel(net)
    assert_close(kernel(A), evaluated(net))
    assert Local.forward is forward
    assert tokenize(dh.torch_kernel(net)) == tokenize(kernel)


def test_the_users_module_trains_on_while_a_kernel_is_inside_its_copy():
    class Pausing(nn.Module):
        def forward(self, t, pause):
            pause()
            return t + self.training

    net, barrier = Pausing(), threading.Barrier(2, timeout=20)
    kernel = dh.torch_kernel(lambda t, pause: net(t, pause))
    with ThreadPoolExecutor(1) as pool:
        found = pool.submit(kernel, A, lambda: (barrier.wait(), barrier.wait()))
        barrier.wait()
        trained = net(torch.zeros(1), lambda: None)
        barrier.wait()
    assert trained.item() == 1
    np.testing.assert_array_equal(found.result(), A)


@pytest.mark.parametrize(
    ("func", "net"),
    [
        (networks.by_lookup, NET),
        (lambda t: networks.cached()(t), NET),
        (networks.by_unpicklable, networks.GUARDED),
    ],
)
def test_a_module_that_cannot_be_copied_is_switched_back(func, net):
    twin, before = Noisy(), state(net)
    twin.load_state_dict(net.state_dict())
    assert_close(mapped(dh.torch_kernel(func)).compute(scheduler="threads"), evaluated(twin))
    assert state(net) == before
    assert not nn.modules.module._global_forward_pre_hooks


def test_a_module_that_func_makes_and_loads():
    weights = NET.state_dict()

    def load_and_run(t):
        net = Noisy()
        net.load_state_dict(weights)
        return net(t)

    assert_close(mapped(dh.torch_kernel(load_and_run)).compute(scheduler="threads"), evaluated(NET))


def test_forward_of_a_module_that_func_makes():
    class Functional(nn.Sequential):
        def forward(self, t):
            return nn.functional.dropout(self[0](t), training=self.training)

    kernel = dh.torch_kernel(lambda t: Functional(nn.ReLU()).forward(t))
    np.testing.assert_array_equal(kernel(A), np.maximum(A, 0))


@pytest.mark.parametrize(
    "func",
    [networks.by_first_use, lambda t: networks.load() or networks.LOADED(t) * networks.GAIN],
)
def test_a_global_that_func_loads_on_first_use(func, monkeypatch):
    monkeypatch.setattr(networks, "LOADED", None)
    np.testing.assert_array_equal(mapped(dh.torch_kernel(func)).compute(), 2 * A)


def test_a_class_defined_with_keywords():
    np.testing.assert_array_equal(dh.torch_kernel(networks.Tripling())(A), 6 * A)


def test_a_modules_own_train_runs_once_on_each_copy():
    class Merging(nn.Linear):
        def train(self, mode=True):
            self.weight.data += -1 if mode else 1
            return super().train(mode)

    net = Merging(4, 4)
    kernel = dh.torch_kernel(net)
    with ThreadPoolExecutor(1) as pool:
        assert_close([kernel(A), pool.submit(kernel, A).result()], [evaluated(net)] * 2)


def test_parametrized_module():
    net = nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4))
    before = state(net)
    assert_close(dh.torch_kernel(net)(A), evaluated(net))
    assert state(net) == before


@pytest.mark.filterwarnings("ignore:.*global hooks")
def test_a_compiled_module_is_compiled_once():
    net = nn.Sequential(nn.Linear(4, 4), nn.Dropout())
    compiled, stats = torch.compile(net, backend="eager"), torch._dynamo.utils.counters["stats"]
    kernel, before = dh.torch_kernel(lambda t: compiled(t)), stats["unique_graphs"]
    assert_close([kernel(A) for _ in range(3)], [evaluated(net)] * 3)
    assert stats["unique_graphs"] == before + 1


def test_a_function_compiled_as_one_graph():
    assert_close(dh.torch_kernel(networks.by_compiled)(A), 2 * A)


def test_a_lazy_module_behind_a_global_is_refused_only_when_called():
    kernel = dh.torch_kernel(networks.by_choice)
    np.testing.assert_array_equal(mapped(kernel).compute(), A)
    assert tokenize(kernel) == tokenize(dh.torch_kernel(networks.by_choice))
    for name in ("lazy", "lazy buffers"):
        with pytest.raises(ValueError, match="call the module once"):
            kernel(A, name)
        assert networks.PARTLY_LAZY[name].has_uninitialized_params()


@pytest.mark.slow
def test_modules_reached_by_name_on_worker_processes(client):
    arrays = [mapped(dh.torch_kernel(func)) for func in BY_NAME.values()]
    assert_close(dask.compute(*arrays), [evaluated(NET)] * len(BY_NAME))


@pytest.mark.gpu
def test_modules_reached_by_name_run_on_a_gpu():
    gpu = devices.real_gpu()
    for func in BY_NAME.values():
        assert_close(gpu.compute(mapped(dh.torch_kernel(func), gpu)), evaluated(NET))
