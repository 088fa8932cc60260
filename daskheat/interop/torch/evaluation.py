"""Evaluation mode for one thread, whichever modules it makes, loads or finds.

Clearing a module's flag would change it for its owner and for other threads, and no hook runs
before a direct call of ``forward`` or ``predict``. So while kernels run, four attributes of
torch's classes are replaced by ones that differ only in the kernels' threads.
"""

import copy
import functools
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any
from weakref import WeakValueDictionary

from daskheat.interop.torch.arrays import require_torch
from daskheat.interop.torch.graphs import require_recorded_for_evaluation
from daskheat.windows.remedies import with_remedy


class _ThreadState(threading.local):
    in_kernel = False
    #: By their ids, the modules whose training mode has been hidden from the kernel.
    hidden: dict[int, Any]
    #: By their ids, the modules that the kernel has made, and has not called ``eval`` on.
    made: dict[int, Any]
    #: By their ids, the modules in training mode that the kernel has called.
    found: dict[int, Any]


_thread = _ThreadState()
_lock = threading.Lock()
_running_kernels = 0
# The modules whose own ``train`` has been seen to change nothing but the mode.
_cleared: "WeakValueDictionary[int, Any]" = WeakValueDictionary()
_originals = ExitStack()


def evaluate(func: Callable[[], Any]) -> Any:
    """Call ``func`` with every module acting as in evaluation mode."""
    global _running_kernels
    if _thread.in_kernel:
        return func()
    torch = require_torch()
    with _lock:
        for owner, name, replacement in () if _running_kernels else _replacements():
            if name in vars(owner):
                _originals.callback(setattr, owner, name, vars(owner)[name])
            else:
                _originals.callback(delattr, owner, name)
            setattr(owner, name, replacement)
        _running_kernels += 1
    made: dict[int, Any] = {}
    _thread.in_kernel, _thread.hidden, _thread.made, _thread.found = True, {}, made, {}
    # torch.compile reads the true flags, so it would share code between kernels and training.
    # It compiles apart for this setting, which belongs to the thread and changes no value.
    caches_casts = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        result = func()
        _thread.made = {}  # The check calls eval, which must not take a module out of made.
        for module in made.values():
            _require_no_own_mode(module)
        used = (_thread.hidden | _thread.found).values()
        for key, module in {id(part): part for x in used for part in x.modules()}.items():
            if _has_own_train(module) and vars(module).get("training") and key not in _cleared:
                _require_no_own_mode(module, on_a_copy=True)
                _cleared[key] = module
        return result
    finally:
        # A cache may keep these, and hand them to the user.
        for module in made.values():
            module.__dict__["training"] = True
        _thread.in_kernel, _thread.hidden, _thread.made, _thread.found = False, {}, {}, {}
        torch.set_autocast_cache_enabled(caches_casts)
        with _lock:
            _running_kernels -= 1
            if not _running_kernels:
                _originals.close()


@functools.cache
def _replacements() -> list[tuple[type, str, Any]]:
    torch = require_torch()
    call_script, is_compiling = torch.ScriptMethod.__call__, torch.compiler.is_compiling
    call_plain = torch.nn.Module.__call__

    def get_mode(module: Any) -> Any:
        if "training" not in module.__dict__:
            raise AttributeError("training")  # TorchScript's __getattr__ answers instead.
        if not (_thread.in_kernel and module.__dict__["training"]):
            return module.__dict__["training"]
        if not is_compiling() and id(module) not in _thread.hidden:
            _thread.hidden.update((id(part), part) for part in module.modules())
        return False

    def set_mode(module: Any, training: Any) -> None:
        if _thread.in_kernel and "training" not in module.__dict__:
            # A new module belongs to the kernel, so it is evaluated in any thread.
            _thread.made[id(module)], training = module, False
        elif _thread.in_kernel and not training:
            _thread.made.pop(id(module), None)
            if id(module) in _thread.hidden:
                return  # Code that saves the mode and restores it would end the owner's training.
        module.__dict__["training"] = training

    def call_method(method: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _thread.in_kernel:
            require_recorded_for_evaluation(method)
            if (twin := _evaluating_twin(method.owner)) is not None:
                method = twin._get_method(method.name)
        return call_script(method, *args, **kwargs)

    def call_module(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        # A module with a flag of its own may never read the mode, so only its call shows it.
        if not is_compiling() and _thread.in_kernel and module.__dict__.get("training", True):
            _thread.found[id(module)] = module
        return call_plain(module, *args, **kwargs)

    def get_from_graph(module: Any, name: str) -> Any:
        if name == "forward" and _thread.in_kernel:
            # The graphs that torch.compile makes in a kernel may hold deliberate noise.
            held = vars(module)
            if "range_constraints" in held or held.get("_tracer_cls") is torch.fx.Tracer:
                require_recorded_for_evaluation(module)
        return object.__getattribute__(module, name)

    # TorchScript compiles every property of a module that is not marked as unused.
    mode = property(torch.jit.unused(get_mode), set_mode, lambda m: m.__dict__.pop("training"))
    return [
        (torch.nn.Module, "training", mode),
        (torch.nn.Module, "__call__", call_module),
        (torch.ScriptMethod, "__call__", call_method),
        (torch.fx.GraphModule, "__getattribute__", get_from_graph),
    ]


def _has_own_train(module: Any) -> bool:
    return type(module).train is not require_torch().nn.Module.train


def _changes_by_eval(module: Any) -> bool:
    before = [(part, dict(vars(part))) for part in module.modules()]
    module.eval()
    new = ((old, *item) for part, old in before for item in vars(part).items())
    return any(old.get(name) is not x for old, name, x in new if name != "training")


def _require_no_own_mode(module: Any, on_a_copy: bool = False) -> None:
    """Refuse a module whose own ``train`` had more to do, such as to merge an adapter."""
    changes = False
    # Some modules cannot be copied, and some use the name ``train`` for a training loop.
    with suppress(Exception):
        if _has_own_train(module):
            changes = _changes_by_eval(copy.deepcopy(module) if on_a_copy else module)
    if changes:
        message = (
            f"func uses a {type(module).__name__}, which has its own train method, in training "
            "mode; call eval() on it where you make or load it"
        )
        raise with_remedy(ValueError(message))


def _evaluating_twin(script: Any) -> Any:
    """Return a TorchScript module's shallow copy in evaluation mode; ``None`` if it needs none.

    TorchScript keeps the mode in C++, where no Python attribute reaches it.
    """
    children = require_torch()._C.ModuleDict(script).items()
    twins = {name: _evaluating_twin(child) for name, child in children}
    changes = {name: twin for name, twin in twins.items() if twin is not None}
    if script.hasattr("training") and script.getattr("training"):  # A frozen module has no mode.
        changes["training"] = False
    if not changes:
        return None
    twin = copy.copy(script)
    for name, value in changes.items():
        twin.setattr(name, value)
    return twin
