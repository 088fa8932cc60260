"""Evaluation mode for one thread, whichever modules it makes, loads or finds.

Clearing a module's flag would change it for its owner and for other threads, and no hook runs
before a direct call of ``forward`` or ``predict``. So while kernels run, three attributes of
torch's classes are replaced by ones that differ only in the kernels' threads.
"""

import copy
import functools
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from daskheat.interop.torch.arrays import require_torch
from daskheat.interop.torch.graphs import require_recorded_for_evaluation
from daskheat.windows.remedies import with_remedy


class _ThreadState(threading.local):
    #: Inside a kernel, the modules whose training mode has been hidden from it, by their ids.
    hidden: dict[int, Any] | None = None
    #: The modules that the kernel has made, and not called ``eval`` on, by their ids.
    made: dict[int, Any]


_thread = _ThreadState()
_lock = threading.Lock()
_running_kernels = 0
_originals = ExitStack()
_checked_graphs: "weakref.WeakSet[Any]" = weakref.WeakSet()


def evaluate(func: Callable[[], Any]) -> Any:
    """Call ``func`` without gradients, and with every module acting as in evaluation mode."""
    global _running_kernels
    torch = require_torch()
    with _lock:
        for owner, name, replacement in () if _running_kernels else _replacements():
            if name in vars(owner):
                _originals.callback(setattr, owner, name, vars(owner)[name])
            else:
                _originals.callback(delattr, owner, name)
            setattr(owner, name, replacement)
        _running_kernels += 1
    outer, caches_casts = _thread.hidden, torch.is_autocast_cache_enabled()
    if outer is None:
        _thread.hidden, _thread.made = {}, {}
    # torch.compile reads the true flags, so it would share code between kernels and training.
    # It compiles apart for this setting, which belongs to the thread and changes no value.
    torch.set_autocast_cache_enabled(False)
    made = _thread.made if outer is None else {}
    try:
        with torch.no_grad():
            result = func()
        for module in (made := dict(made)).values():
            if type(module).train is not torch.nn.Module.train:
                _require_no_own_mode(module)
        return result
    finally:
        # A cache may keep these, and hand them to the user.
        for module in made.values():
            module.__dict__["training"] = True
        _thread.hidden = outer
        torch.set_autocast_cache_enabled(caches_casts)
        with _lock:
            _running_kernels -= 1
            if not _running_kernels:
                _originals.close()


@functools.cache
def _replacements() -> list[tuple[type, str, Any]]:
    torch = require_torch()
    call_script, is_compiling = torch.ScriptMethod.__call__, torch.compiler.is_compiling

    def get_mode(module: Any) -> Any:
        if "training" not in module.__dict__:
            raise AttributeError("training")  # TorchScript's __getattr__ answers instead.
        training, hidden = module.__dict__["training"], _thread.hidden
        if hidden is None or not training:
            return training
        if is_compiling():
            return False
        if id(module) not in hidden:
            hidden.update((id(part), part) for part in module.modules())
        return _called_the_kernel(module)

    def set_mode(module: Any, training: Any) -> None:
        if _thread.hidden is not None and "training" not in module.__dict__:
            # A new module belongs to the kernel, so it is evaluated in any thread.
            module.__dict__["training"] = False
            _thread.made[id(module)] = module
            return
        if _thread.hidden is not None and not training:
            _thread.made.pop(id(module), None)
        # Code that saves the mode and restores it would otherwise end the owner's training.
        if training or id(module) not in (_thread.hidden or ()):
            module.__dict__["training"] = training

    # TorchScript compiles every property of a module that is not marked as unused.
    mode = property(torch.jit.unused(get_mode), set_mode, lambda m: m.__dict__.pop("training"))

    def call_method(method: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _thread.hidden is not None:
            _check_once(method)
            if (twin := _evaluating_twin(method.owner)) is not None:
                method = twin._get_method(method.name)
        return call_script(method, *args, **kwargs)

    def get_from_graph(module: Any, name: str) -> Any:
        if name == "forward" and _thread.hidden is not None:
            # The graphs that torch.compile makes in a kernel may hold deliberate noise.
            held = vars(module)
            if "range_constraints" in held or held.get("_tracer_cls") is torch.fx.Tracer:
                _check_once(module)
        return object.__getattribute__(module, name)

    return [
        (torch.nn.Module, "training", mode),
        (torch.ScriptMethod, "__call__", call_method),
        (torch.fx.GraphModule, "__getattribute__", get_from_graph),
    ]


def _require_no_own_mode(module: Any) -> None:
    """Refuse a module whose own ``train`` had more to do, such as to merge an adapter."""
    before = dict(vars(module), training=False)
    if any(before.get(name) is not x for name, x in vars(module.eval()).items()):
        message = (
            f"func makes a {type(module).__name__}, which has its own train method, and leaves it "
            "in training mode; call eval() on it where you make it"
        )
        raise with_remedy(ValueError(message))


def _called_the_kernel(module: Any) -> bool:
    """Tell whether the innermost running method of ``module`` lies outside the kernel."""
    frame: Any = sys._getframe(2)
    outside = False
    while frame:
        code = frame.f_code
        outside |= code is evaluate.__code__
        if code.co_argcount and frame.f_locals.get(code.co_varnames[0]) is module:
            return outside
        frame = frame.f_back
    return False


def _check_once(recorded: Any) -> None:
    if recorded not in _checked_graphs:
        require_recorded_for_evaluation(recorded)
        _checked_graphs.add(recorded)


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
