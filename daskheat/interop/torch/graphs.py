"""Copying modules that are recorded graphs: those of torch.export, torch.fx and TorchScript.

Recording turns ``self.training`` into a constant, which ``eval()`` no longer reaches. Other
branches may have been chosen by it too, so a graph from training mode is refused, not patched.
"""

import functools
import inspect
import weakref
from collections.abc import Iterator, Mapping, Sequence
from types import FunctionType, MethodType
from typing import Any

from daskheat.interop.torch.arrays import require_torch
from daskheat.windows.remedies import with_remedy

#: Stands in a graph's code for ``torch.device``, until the chunk's device is known.
DEVICE_OF_CHUNK = object()
_checked: "weakref.WeakSet[Any]" = weakref.WeakSet()
_Call = tuple[str, Mapping[str, Any]]


def require_recorded_for_evaluation(recorded: Any) -> None:
    """Refuse an fx module, or a TorchScript method or function, from training mode."""
    torch = require_torch()
    if recorded in _checked:
        return
    is_fx = isinstance(recorded, torch.fx.GraphModule)
    for name, arguments in _fx_calls(recorded.graph) if is_fx else _script_calls(recorded):
        if _trains(name, arguments):
            message = (
                f"func holds a graph with {name} fixed in training mode, which eval() cannot "
                "undo; call eval() on the model before you export or trace it, and give "
                "functional calls training=self.training"
            )
            raise with_remedy(ValueError(message))
    _checked.add(recorded)


def reduce_graph_module(module: Any) -> tuple[Any, ...]:
    """Return how to pickle an fx module as a plain one that runs the same code.

    torch's own way traces the code again at each load, which upsets other threads' modules, and
    fails on an exported module.
    """
    torch = require_torch()
    require_recorded_for_evaluation(module)
    skipped = {"train", "eval", "meta", "shape_env", "range_constraints", "_graph", "_tracer_cls"}
    state = {name: value for name, value in vars(module).items() if name not in skipped}
    for name in ("_forward_pre_hooks", "_forward_hooks"):
        # Export's own hooks read the graph, which stays behind.
        state[name] = type(state[name])(
            (number, hook)
            for number, hook in state[name].items()
            if not str(getattr(hook, "__module__", "")).startswith("torch.export")
        )
    state["_modules"] = dict(state["_modules"])
    if guards := state["_modules"].pop("_guards_fn", None):
        # Export's checks of the input are in a wrapper that cannot be pickled.
        held = inspect.getclosurevars(guards.forward).nonlocals.values()
        state["_guards_fn"] = next(filter(inspect.isfunction, held), guards.forward)
    module.code  # noqa: B018  A lazy module writes its code only when asked for it.
    forward = type(module).forward
    # The file's name holds a counter, which would give equal modules different keys.
    code = forward.__code__.replace(co_filename="<graph>")
    namespace = forward.__globals__ | {"device": DEVICE_OF_CHUNK}
    forward = MethodType(FunctionType(code, namespace, argdefs=forward.__defaults__), module)
    if "range_constraints" in vars(module):
        examples = (node.meta.get("val") for node in module.graph.nodes if node.op == "placeholder")
        forward = functools.partial(_call_checked, forward, list(map(_fixed_shape, examples)))
    return torch.nn.Module, (), state | {"forward": forward}


def _fixed_shape(example: Any) -> tuple[int | None, ...] | None:
    """Return the shape of an exported input, with ``None`` for what may vary."""
    if not require_torch().is_tensor(example):
        return None
    return tuple(n if isinstance(n, int) else None for n in example.shape)


def _call_checked(forward: Any, shapes: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
    for value, shape in zip(require_torch().utils._pytree.tree_leaves(args), shapes, strict=False):
        if shape is not None and (
            value.ndim != len(shape)
            or any(n not in (None, found) for n, found in zip(shape, value.shape, strict=True))
        ):
            message = (
                f"the module was exported for shape {shape}, but got {tuple(value.shape)}; export "
                "it with dynamic_shapes for the axes that vary, such as the batch: "
                "dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)"
            )
            raise with_remedy(ValueError(message))
    return forward(*args, **kwargs)


def _fx_calls(graph: Any) -> Iterator[_Call]:
    for node in graph.nodes:
        if hasattr(node.target, "_schema"):
            names = [argument.name for argument in node.target._schema.arguments]
        elif getattr(node.target, "__module__", None) == "torch.nn.functional":
            names = inspect.getfullargspec(node.target).args
        else:
            continue
        yield node.target.__name__, dict(zip(names, node.args, strict=False)) | node.kwargs


def _script_calls(function: Any) -> Iterator[_Call]:
    """Yield the calls outside any branch: a scripted branch may well depend on the mode."""
    graph = function.inlined_graph
    for node in graph.nodes():
        if node.kind().startswith("aten::") and node.schema().startswith("aten::"):
            schema = require_torch()._C.parse_schema(node.schema())
            values = (
                value.toIValue() if value.node().kind() == "prim::Constant" else value
                for value in node.inputs()
            )
            yield node.kind(), {a.name: v for a, v in zip(schema.arguments, values, strict=False)}


def _trains(name: str, arguments: Mapping[str, Any]) -> bool:
    def is_rate(argument: str) -> bool:
        return isinstance(rate := arguments.get(argument), int | float) and rate > 0

    switched_on = any(arguments.get(a) is True for a in ("train", "training", "use_input_stats"))
    if "norm" in name:
        # Without running statistics, both modes use the batch's own.
        return (switched_on or "with_update" in name) and arguments.get("running_mean") is not None
    if switched_on:
        return "rrelu" in name or any(map(is_rate, ("p", "dropout", "dropout_p")))
    return is_rate("dropout_p") and "training" not in arguments
