"""A frozen copy of a torch callable, from which each thread makes its own.

One pass of cloudpickle meets every module and tensor that the callable holds. It writes the code,
and sets the weights aside, so that they can be hashed, moved to a device and shared.
"""

import importlib
import io
import pickle
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any

import cloudpickle

from daskheat.interop.torch import graphs
from daskheat.interop.torch.arrays import require_torch
from daskheat.interop.torch.reach import Reach
from daskheat.interop.torch.weights import Memory, overlapping
from daskheat.windows.remedies import with_remedy

# The persistent id of `DEVICE_OF_CHUNK`. Those of tensors and scripts count from 0.
_DEVICE = -1
_PICKLING_ERRORS = (TypeError, RuntimeError, pickle.PickleError)


class Snapshot:
    """A pickled callable, and the tensors and TorchScript archives that it holds."""

    def __init__(
        self, code: bytes, memories: list[Memory], scripts: dict[int, bytes], shares: bool
    ) -> None:
        self.contents = code, memories, scripts, shares
        self._parameters: dict[Any, dict[Any, Any]] = {}
        self._copies: dict[tuple[Any, int], Callable[..., Any]] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, self.contents

    def on(self, device: Any) -> Callable[..., Any]:
        """Return this thread's copy. Threads share the parameters, and nothing else."""
        key = device, threading.get_ident()
        with self._lock:
            if key not in self._copies:
                self._copies[key] = self._load(device)
            return self._copies[key]

    def _load(self, device: Any) -> Callable[..., Any]:
        torch, (code, memories, scripts, shares) = require_torch(), self.contents
        shared = self._parameters.setdefault(device, {}) if shares else {}
        held: dict[int, Any] = {_DEVICE: lambda *args, **kwargs: device}
        for position, memory in enumerate(memories):
            held |= (tensors := shared.get(position) or memory.on(device))
            if memory.only_parameters:
                shared[position] = tensors
        for number, archive in scripts.items():
            held[number] = torch.jit.load(io.BytesIO(archive), map_location=device)
            for name, own in held[number].named_parameters():
                own.data = shared.setdefault((number, name), own.data)

        class Unpickler(pickle.Unpickler):
            persistent_load = held.__getitem__

        func, modules = Unpickler(io.BytesIO(code)).load()
        children = {id(child) for module in modules for child in module.children()}
        for module in modules:
            if id(module) not in children:
                module.to(device).eval()
            if isinstance(module, torch.nn.modules.lazy.LazyModuleMixin):
                # One behind a global may never be called.
                module.register_forward_pre_hook(_require_weights, prepend=True)
        return func


def snapshot_of(func: Callable[..., Any]) -> Snapshot | None:
    """Copy ``func`` as it is now; ``None`` if it reaches no module or tensor."""
    try:
        plain = _Pickler(func, None)
        for module in plain.modules:
            _require_weights(module)
        # If this fails, the globals are not copied but found by their names.
        with suppress(*_PICKLING_ERRORS):
            return _Pickler(func, Reach(func)).snapshot()
        return plain.snapshot()
    except _PICKLING_ERRORS as error:
        raise TypeError(
            f"func cannot be copied for the workers ({error}); pass a plain module, or a "
            "function that makes or loads what cannot be pickled"
        ) from error


def _require_weights(module: Any, *_: Any) -> None:
    torch = require_torch()
    if isinstance(module, torch.nn.modules.lazy.LazyModuleMixin) and any(
        map(torch.nn.parameter.is_lazy, module.state_dict().values())
    ):
        message = (
            "func holds a lazy module without weights, which each copy would draw at random; "
            "call the module once before you wrap it"
        )
        raise with_remedy(ValueError(message))


class _Pickler(cloudpickle.Pickler):
    def __init__(self, func: Callable[..., Any], reach: Reach | None) -> None:
        self._file, self._reach, self._torch = io.BytesIO(), reach, require_torch()
        super().__init__(self._file)
        self._held: dict[int, tuple[int, Any]] = {}
        self.modules: list[Any] = []
        self._module_ids: set[int] = set()
        # The list fills while func is written.
        self.dump((func, self.modules))

    def snapshot(self) -> Snapshot | None:
        if not (self._held or self.modules):
            return None
        torch, tensors, scripts = self._torch, {}, {}
        for number, value in self._held.values():
            if torch.is_tensor(value):
                tensors[number] = value
                continue
            if isinstance(value, torch.jit.ScriptFunction):
                graphs.require_recorded_for_evaluation(value)
            elif value._c._has_method("forward"):
                graphs.require_recorded_for_evaluation(value._c._get_method("forward"))
            torch.jit.save(value, file := io.BytesIO())
            scripts[number] = file.getvalue()
        # A module's own ``train`` may write to its parameters, say to merge an adapter into them.
        plain = torch.nn.Module.train, torch.nn.Module.eval
        shares = all((type(m).train, type(m).eval) == plain for m in self.modules)
        memories = [Memory.of(group) for group in overlapping(tensors)]
        return Snapshot(self._file.getvalue(), memories, scripts, shares)

    def persistent_id(self, value: Any) -> int | None:
        torch = self._torch
        if value is graphs.DEVICE_OF_CHUNK:
            return _DEVICE
        if isinstance(value, torch.nn.Module) and id(value) not in self._module_ids:
            self._module_ids.add(id(value))
            self.modules.append(value)
        plain = type(value) in (torch.Tensor, torch.nn.Parameter)
        if isinstance(value, torch.jit.ScriptModule | torch.jit.ScriptFunction) or (
            plain and value.layout == torch.strided and not value.is_quantized
        ):
            return self._held.setdefault(id(value), (len(self._held), value))[0]
        return None

    def reducer_override(self, value: Any) -> Any:
        torch = self._torch
        if isinstance(value, torch.export.ExportedProgram):
            raise TypeError("it holds an ExportedProgram, where its .module() is needed")
        if isinstance(value, torch.fx.GraphModule):
            return graphs.reduce_graph_module(value)
        if isinstance(value, torch.ScriptMethod):
            graphs.require_recorded_for_evaluation(value)
            return getattr, (torch.jit._recursive.wrap_cpp_module(value.owner), value.name)
        if isinstance(value, torch.nn.Module) and torch.nn.utils.parametrize.is_parametrized(value):
            # torch refuses it, because plain pickle cannot write the class that it made for it.
            return object.__new__, (type(value),), vars(value)
        special = isinstance(value, ModuleType) and type(value) is not ModuleType
        if special and value.__name__ in sys.modules:
            # cloudpickle does not take the likes of torch.ops for Python modules.
            return importlib.import_module, (value.__name__,)
        if isinstance(value, torch.utils._pytree.TreeSpec) and value.is_leaf():
            # Its own class warns whenever it is loaded.
            return torch.utils._pytree.tree_structure, (0,)
        usual = super().reducer_override
        return self._reach.reduce(value, usual) if self._reach else usual(value)
