"""Finding the modules and tensors that a function reaches by name.

Pickle sends an importable function, class or Python module as its name. Whoever loads it then
gets the live network behind that name, or on a worker a new one. So those that lead to a
network or a tensor are rebuilt around copies, and all others stay names.
"""

import dis
import enum
import gc
import importlib
import inspect
import operator
import pickle
import site
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from types import CellType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from daskheat.interop.torch.arrays import require_torch


class Reach:
    """The objects through which ``func`` gets to a torch module or a tensor."""

    def __init__(self, func: Callable[..., Any]) -> None:
        torch = require_torch()
        self._home = _package(getattr(func, "__module__", None))
        self._libraries = (*site.getsitepackages(), site.getusersitepackages())
        scripts = torch.jit.ScriptModule, torch.jit.ScriptFunction, torch.ScriptMethod
        self._leaves = (torch.Tensor, torch.fx.GraphModule, *scripts)
        # All names that the user's code mentions, and the globals that it assigns.
        self._names: set[str] = set()
        self._assigned: set[tuple[str, str]] = set()
        seen, holders, known = {id(func): func}, defaultdict(set), 0
        pending: list[Any] = [func]
        while pending:
            value = pending.pop()
            for part in filter(_may_hold, self._parts(value)):
                holders[id(part)].add(id(value))
                if id(part) not in seen:
                    pending.append(seen.setdefault(id(part), part))
            if not pending and len(self._names) > known:
                # A new name may be that of an attribute of a Python module that was seen before.
                known = len(self._names)
                pending = [x for x in seen.values() if type(x) is ModuleType]
        wanted = (torch.nn.Module, *self._leaves)
        new = {key for key, value in seen.items() if issubclass(type(value), wanted)}
        self._on_the_way: dict[int, Any] = {}
        while new:
            self._on_the_way |= {key: seen[key] for key in new}
            new = {holder for key in new for holder in holders[key]} - self._on_the_way.keys()
        self._classes = {id(c) for x in self._on_the_way.values() for c in type(x).__mro__}

    def _parts(self, value: Any) -> Iterable[Any]:
        # isinstance would ask a proxy for its class, and so run the user's code.
        kind = type(value)
        if issubclass(kind, (*self._leaves, FrameType)) or _package(kind.__module__) == "daskheat":
            return ()
        if kind is FunctionType:
            held = [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
            if not self._is_users(home := value.__globals__.get("__name__")):
                return held
            return [*held, *map(value.__globals__.get, self._read(value.__code__, home))]
        if issubclass(kind, ModuleType):
            own = kind is ModuleType and self._is_users(value.__name__)
            return [*map(vars(value).get, self._names)] if own else ()
        if issubclass(kind, type):
            return [*vars(value).values(), *value.__bases__] if self._can_rebuild(value) else ()
        return gc.get_referents(value)

    def _read(self, code: CodeType, home: str) -> set[str]:
        """Note and return the names that ``code`` mentions, as strings for ``getattr`` too."""
        names = {*code.co_names, *(x for x in code.co_consts if isinstance(x, str))}
        names.update(*(self._read(x, home) for x in code.co_consts if isinstance(x, CodeType)))
        stores = (x.argval for x in dis.get_instructions(code) if x.opname == "STORE_GLOBAL")
        self._assigned.update((home, name) for name in stores)
        self._names |= names
        return names

    def _can_rebuild(self, cls: type) -> bool:
        return self._is_users(cls.__module__) and not issubclass(cls, enum.Enum)

    def _is_users(self, module_name: Any) -> bool:
        """Tell the user's own code from a library. Searching every library would take seconds."""
        package = _package(module_name)
        if package in ("torch", "daskheat") or package in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        return package in (self._home, "__main__") or not file.startswith(self._libraries)

    def reduce(self, value: Any, usual: Callable[[Any], Any]) -> Any:
        """Return how to pickle ``value``: with what it leads to, or else in the ``usual`` way."""
        reduced = usual(value)
        on_the_way, by_name = id(value) in self._on_the_way, reduced is NotImplemented
        if isinstance(value, ModuleType) and on_the_way:
            return _new_module, (value.__name__,), self._copied(vars(value), self._names)
        if isinstance(value, FunctionType) and on_the_way and by_name:
            code, home = value.__code__, value.__globals__["__name__"]
            # No name leads to this twin, so cloudpickle gives its whole state, and how to set that.
            copied = self._copied(value.__globals__, self._read(code, home))
            twin = FunctionType(code, copied, None, value.__defaults__, value.__closure__)
            twin.__kwdefaults__, twin.__dict__ = value.__kwdefaults__, vars(value)
            twin.__module__, twin.__qualname__ = value.__module__, value.__qualname__
            return _new_function, (code, home), *usual(twin)[2:]
        # cloudpickle would load a class that it sends whole over the user's own, in this process.
        needs_own_class = on_the_way or (id(value) in self._classes and not by_name)
        if isinstance(value, type) and needs_own_class and self._can_rebuild(value):
            return _reduce_class(value)
        return reduced

    def _copied(self, namespace: Mapping[str, Any], names: set[str]) -> dict[str, Any]:
        if any((namespace.get("__name__"), name) in self._assigned for name in names):
            # Each copy has globals of its own, so one would not see what another assigns.
            raise pickle.PicklingError("func's globals change while it runs")
        found = ((name, namespace.get(name)) for name in sorted(names))
        return {name: value for name, value in found if id(value) in self._on_the_way}


def _may_hold(value: Any) -> bool:
    # The garbage collector tracks whatever can hold other objects, except torch's script functions.
    return gc.is_tracked(value) or _package(type(value).__module__) == "torch"


def _package(module_name: Any) -> str:
    return str(module_name).partition(".")[0]


def _reduce_class(cls: type) -> tuple[Any, ...]:
    for base in cls.__mro__[1:]:
        hook = getattr(vars(base).get("__init_subclass__"), "__func__", None)
        if isinstance(hook, FunctionType) and (
            hook.__code__.co_argcount + hook.__code__.co_kwonlyargcount > 1
        ):
            raise pickle.PicklingError(f"the keywords of class {cls.__name__} are not kept")
    # Python makes these anew for each class.
    members = {
        name: value
        for name, value in vars(cls).items()
        if not (inspect.isgetsetdescriptor(value) or inspect.ismemberdescriptor(value))
        and name not in ("_abc_impl", "__slotnames__")
    }
    first = {name: members.pop(name) for name in ("__module__", "__slots__") if name in members}
    arguments = type(cls), cls.__name__, cls.__bases__, first
    return operator.call, arguments, members, None, None, _set_attributes


def _set_attributes(target: Any, attributes: Mapping[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(target, name, value)


def _new_module(name: str) -> ModuleType:
    module = ModuleType(name)
    vars(module).update(vars(importlib.import_module(name)))
    return module


def _new_function(code: CodeType, module_name: str) -> FunctionType:
    namespace = dict(vars(importlib.import_module(module_name)))
    return FunctionType(code, namespace, closure=tuple(CellType() for _ in code.co_freevars))
