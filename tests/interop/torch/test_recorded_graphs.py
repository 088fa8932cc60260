"""Exported, traced and scripted modules as kernels."""

import copy
import io

import cloudpickle
import dask
import dask.array as da
import pytest
from dask.base import tokenize

import daskheat as dh
from tests.support import devices

torch = pytest.importorskip("torch")

from tests.support.kernels import A, assert_close, evaluated, mapped, state  # noqa: E402
from tests.support.networks import Noisy  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*(torch.jit|LeafSpec|a Python boolean)")

nn = torch.nn
EXAMPLE = (torch.ones(3, 4),)
ANY_BATCH = ({0: torch.export.Dim.DYNAMIC},)


def reloaded(save, load, model):
    file = io.BytesIO()
    save(model, file)
    return load(io.BytesIO(file.getvalue()))


@torch.jit.script
def doubled(t: torch.Tensor) -> torch.Tensor:
    return 2 * t


@pytest.fixture(scope="module")
def deployed():
    """Forms of one network, and its values. The scripted ones are still in training mode."""
    net, jit = Noisy(), torch.jit
    net(torch.tensor(A))
    ready = copy.deepcopy(net).eval()
    program = torch.export.export(ready, EXAMPLE, dynamic_shapes=ANY_BATCH)
    exported, script = program.module(), jit.script(net)
    forms = {
        "exported": exported,
        "exported and loaded": reloaded(torch.export.save, torch.export.load, program).module(),
        "exported without guards": program.module(check_guards=False),
        "exported forward": exported.forward,
        "exported submodule": nn.Sequential(exported, nn.Dropout()),
        "scripted": script,
        "scripted forward": script.forward,
        "scripted and loaded": reloaded(jit.save, jit.load, script),
        "scripted submodule": nn.Sequential(script, nn.Dropout()),
        "frozen": jit.freeze(jit.script(ready)),
        "scripted function": lambda t: doubled(script(t)) / 2,
        "traced": jit.trace(ready, EXAMPLE),
        "fx": torch.fx.symbolic_trace(ready),
    }
    return forms, evaluated(net)


def test_deployed_modules_on_threads(deployed):
    forms, expected = deployed
    before = state(forms["scripted"])
    for name, func in forms.items():
        kernel = dh.torch_kernel(func)
        assert_close(dh.map_windows(kernel, A, 1, 4)[:, 0].compute(scheduler="threads"), expected)
        assert tokenize(kernel) == tokenize(dh.torch_kernel(func)), name
    assert state(forms["scripted"]) == before


@pytest.mark.slow
def test_deployed_modules_on_worker_processes(client, deployed):
    forms, expected = deployed
    arrays = [mapped(dh.torch_kernel(func)) for func in forms.values()]
    assert_close(dask.compute(*arrays), [expected] * len(forms))


@pytest.mark.gpu
def test_modules_from_the_host_run_on_a_gpu(deployed):
    gpu = devices.real_gpu()
    forms, expected = deployed
    # Tracing fixes the device of the tensors that forward makes.
    forms = {name: func for name, func in forms.items() if name != "traced"}
    for func in forms.values():
        assert_close(gpu.compute(mapped(dh.torch_kernel(func), gpu)), expected)
    with pytest.raises(TypeError, match=r"astype\('float32'\)"):
        dh.map_windows(dh.torch_kernel(nn.Linear(4, 4)), gpu.array(A.astype("uint16")), 1, 4)


def test_a_scripted_function_gets_the_step():
    @torch.jit.script
    def drift(u: torch.Tensor, step: int) -> torch.Tensor:
        return u + step

    found = dh.stencil(dh.torch_kernel(drift), da.zeros(4, chunks=2), 1, 0, steps=4)
    assert found.compute().tolist() == [6] * 4


class Attending(nn.Module):
    def forward(self, t):
        rate = 0.5 if self.training else 0.0
        return nn.functional.scaled_dot_product_attention(t, t, t, dropout_p=rate)


@pytest.mark.parametrize(
    "record",
    [
        lambda net: torch.export.export(net, EXAMPLE).module(),
        lambda net: torch.jit.trace(net, EXAMPLE, check_trace=False).eval(),
    ],
    ids=["export", "trace"],
)
@pytest.mark.parametrize("layer", [nn.Dropout, nn.RReLU, lambda: nn.BatchNorm1d(4), Attending])
def test_a_graph_from_training_mode_is_refused(record, layer):
    net = nn.Sequential(layer())
    with pytest.raises(ValueError, match=r"training mode.*call eval\(\)"):
        dh.torch_kernel(record(net))
    # What is passed at the call is no more copied than what func loads.
    kernel = dh.torch_kernel(lambda t, loaded: loaded(t))
    with pytest.raises(ValueError, match=r"training mode.*call eval\(\)"):
        kernel(A[:3], record(net))
    ready = record(net.eval())
    assert_close([dh.torch_kernel(ready)(A[:3]), kernel(A[:3], ready)], [evaluated(net, A[:3])] * 2)


def test_a_graph_from_training_mode_runs_if_the_mode_is_idle():
    net = nn.Sequential(nn.Dropout(0), nn.BatchNorm1d(4, track_running_stats=False))
    for func in (torch.export.export(net, EXAMPLE).module(), torch.jit.trace(net, EXAMPLE)):
        assert_close(dh.torch_kernel(func)(A[:3]), evaluated(net, A[:3]))


def test_advice_for_exported_and_lazy_modules():
    net = nn.LazyLinear(4)
    with pytest.raises(ValueError, match="call the module once"):
        dh.torch_kernel(net)
    net(*EXAMPLE)
    program = torch.export.export(net, EXAMPLE)
    for func in (program, lambda t: program.module()(t)):
        with pytest.raises(TypeError, match=r"\.module\(\)"):
            dh.torch_kernel(func)
    with pytest.raises(ValueError, match=r"shape \(3, 4\), but got \(12, 4\).*dynamic_shapes"):
        dh.torch_kernel(program.module())(A)
    kernel = dh.torch_kernel(torch.export.export(net, EXAMPLE, dynamic_shapes=ANY_BATCH).module())
    assert_close(cloudpickle.loads(cloudpickle.dumps(kernel))(A), evaluated(net))
