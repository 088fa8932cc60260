"""Modules that no copy reaches are evaluated too, and only in the kernel's own thread."""

import copy
import functools
import io
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
import pytest

import daskheat as dh
from tests.support.strategies import random_data

torch = pytest.importorskip("torch")

from tests.support.networks import ModeFirst, cached_mode_first  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*(torch.jit|LeafSpec|a Python boolean)")

nn = torch.nn
A = random_data((12, 4), "float32")
EXAMPLE = (torch.ones(12, 4),)
# An argument of the call is no more copied than what a kernel loads.
CALL = dh.torch_kernel(lambda t, func: func(t))


def modes(net):
    return [part.training for part in net.modules()]


def archive():
    torch.jit.save(torch.jit.script(ModeFirst()), file := io.BytesIO())
    return file.getvalue()


@functools.cache
def funcs():
    pickled, saved = pickle.dumps(ModeFirst()), archive()
    return [
        lambda t: ModeFirst().forward(t),
        lambda t: ModeFirst().predict(t),
        lambda t: ModeFirst().train()(t),
        lambda t: pickle.loads(pickled).predict(t),
        lambda t: copy.deepcopy(cached_mode_first()).forward(t),
        lambda t: cached_mode_first().predict(t),
        lambda t: torch.jit.load(io.BytesIO(saved)).forward(t),
        lambda t: torch.jit.load(io.BytesIO(saved)).predict(t),
    ]


def assert_all_evaluate(**options):
    x, lazy = da.from_array(A, (6, 4)), []
    for kernel in map(dh.torch_kernel, funcs()):
        lazy += [x.map_blocks(kernel), dh.map_windows(kernel, x, 1, 4)[:, 0]]
    np.testing.assert_allclose(dask.compute(*lazy, **options), [A] * len(lazy), rtol=1e-6)


def test_modules_that_read_their_mode_first_on_threads():
    classes = nn.Module, torch.ScriptMethod, torch.fx.GraphModule
    before = [dict(vars(cls)) for cls in classes]
    assert_all_evaluate(scheduler="threads")
    assert all(modes(cached_mode_first()))
    assert [dict(vars(cls)) for cls in classes] == before


@pytest.mark.slow
def test_modules_that_read_their_mode_first_on_worker_processes(client):
    assert_all_evaluate()


@pytest.mark.parametrize("prepare", [lambda net: net, torch.jit.script], ids=["plain", "scripted"])
def test_another_thread_trains_the_very_module(prepare):
    net, barrier = prepare(ModeFirst()), threading.Barrier(2, timeout=20)

    def pausing(t):
        t = net(t)
        barrier.wait(), barrier.wait()
        return net.predict(t)

    with ThreadPoolExecutor(1) as pool:
        found = pool.submit(CALL, A, pausing)
        barrier.wait()
        during, trained = modes(net), net(torch.ones(1000))
        barrier.wait()
    assert all(during)
    assert set(trained.tolist()) == {0, 4}
    np.testing.assert_array_equal(found.result(), A)


def test_saving_and_restoring_the_mode_changes_nothing():
    net = ModeFirst()

    def restoring(t):
        was_training = net.training
        t = net.eval()(t)
        net.train(was_training)
        return t

    np.testing.assert_array_equal(CALL(A, restoring), A)
    assert all(modes(net))


def test_a_loader_that_calls_eval_still_leaves_its_module_evaluating():
    load = functools.cache(lambda: ModeFirst().eval())
    CALL(A, lambda t: load()(t))
    assert not any(modes(load()))


def test_code_that_was_compiled_in_training_is_not_reused():
    net = ModeFirst()
    compiled = torch.compile(net, backend="eager", fullgraph=True)
    for _ in range(2):
        with torch.no_grad():
            assert (compiled(*EXAMPLE) != 1).all()
        np.testing.assert_array_equal(CALL(A, compiled), A)


@pytest.mark.parametrize(
    "record",
    [
        lambda net: torch.export.export(net, EXAMPLE).module(),
        lambda net: torch.jit.trace(net, EXAMPLE, check_trace=False),
        torch.fx.symbolic_trace,
    ],
    ids=["export", "trace", "fx"],
)
def test_forward_of_a_graph_from_training_mode_is_refused(record):
    graph, ready = record(ModeFirst()), record(ModeFirst().eval())
    with pytest.raises(ValueError, match=r"training mode.*call eval\(\)"):
        CALL(A, lambda t: graph.forward(t))
    np.testing.assert_array_equal(CALL(A, lambda t: ready.forward(t)), A)


def test_a_method_that_restores_the_mode_leaves_its_owner_training():
    class Restoring(ModeFirst):
        def predict(self, t):
            was_training = self.training
            t = ModeFirst.predict(self.eval(), t)
            self.train(was_training)
            return t

    net = Restoring()
    np.testing.assert_array_equal(CALL(A, net.predict), A)
    assert all(modes(net))


def test_the_mode_is_hidden_from_any_reader_in_the_kernel():
    net, dropout = ModeFirst(), nn.functional.dropout
    np.testing.assert_array_equal(CALL(A, lambda t: dropout(t, training=net.training)), A)

    class Tiling(ModeFirst):
        def in_kernel(self, a):
            return CALL(a, self.predict)

    np.testing.assert_array_equal(Tiling().in_kernel(A), A)


@pytest.mark.parametrize(
    "record",
    [
        torch.jit.script,
        lambda net: torch.jit.trace(net, EXAMPLE),
        lambda net: torch.export.export(net, EXAMPLE).module(),
    ],
    ids=["script", "trace", "export"],
)
def test_a_kernel_may_record_a_module(record):
    np.testing.assert_array_equal(CALL(A, lambda t: record(ModeFirst())(t)), A)


def test_an_error_leaves_torch_as_it_was():
    with pytest.raises(ZeroDivisionError):
        CALL(A, lambda t: 1 / 0)
    assert "training" not in vars(nn.Module)
    assert torch.is_autocast_cache_enabled()


class OwnFlag(nn.Module):
    is_noisy = True

    def train(self, mode=True):
        self.is_noisy = mode
        return super().train(mode)

    def forward(self, t):
        return nn.functional.dropout(t, training=self.is_noisy)


class FrozenNorm(nn.Dropout):
    def train(self, mode=True):
        return super().train(mode)


def in_another_thread(t):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(nn.Dropout(), t).result()


def test_a_module_that_func_makes_is_evaluated_or_refused():
    with pytest.raises(ValueError, match=r"OwnFlag.*call eval\(\)"):
        dh.torch_kernel(lambda t: OwnFlag()(t))(A)
    for func in (lambda t: OwnFlag().eval()(t), lambda t: FrozenNorm()(t), in_another_thread):
        np.testing.assert_array_equal(dh.torch_kernel(func)(A), A)


def test_a_module_that_func_finds_is_evaluated_or_refused_and_never_changed():
    net, harmless = nn.Sequential(OwnFlag()), FrozenNorm()
    saved = pickle.dumps(net)
    for func in net, lambda t: pickle.loads(saved)(t):
        with pytest.raises(ValueError, match=r"OwnFlag.*call eval\(\)"):
            CALL(A, func)
    np.testing.assert_array_equal(CALL(A, harmless), A)
    assert (net[0].is_noisy, modes(net), harmless.training) == (True, [True, True], True)
    np.testing.assert_array_equal(CALL(A, net.eval()), A)


class Student(nn.Module):
    def __init__(self):
        super().__init__()
        self.teachers, self.body = [nn.Dropout()], torch.jit.script(nn.Identity())

    def train(self, mode=True):
        self.teachers[0].train(mode)
        super().train(mode)

    def forward(self, t):
        return self.body(t)


class Parent(nn.Sequential):
    def train(self, mode=True):
        self[0].p = 0.5 * mode
        return super().train(mode)


def test_trying_a_found_modules_train_touches_nothing_and_sees_its_children():
    student = Student()
    np.testing.assert_array_equal(CALL(A, student), A)
    assert [student.teachers[0].training, *modes(student)] == [True] * 3
    for net in Parent(nn.Dropout()), torch.compile(OwnFlag(), backend="eager"):
        with pytest.raises(ValueError, match=r"call eval\(\)"):
            CALL(A, net)


def test_a_module_that_calls_a_kernel_keeps_its_mode():
    class Outer(nn.Module):
        def forward(self, a):
            return CALL(a, lambda t: nn.Dropout()(t) + self.training) * self.training

    np.testing.assert_array_equal(Outer()(A), A)


def test_a_kernel_inside_a_kernel():
    found = CALL(A, lambda t: ModeFirst()(torch.tensor(CALL(t.numpy(), ModeFirst()))))
    np.testing.assert_array_equal(found, A)
