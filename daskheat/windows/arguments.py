"""Reading the arguments that describe sliding windows."""

import builtins
import dis
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import CellType, FunctionType
from typing import Any, TypeAlias

import numpy as np

from daskheat.core.adapter import Array, is_dask_collection
from daskheat.core.arguments import as_axis, as_flag, as_int, require_known_chunks
from daskheat.core.kinds import is_array
from daskheat.windows.plan.geometry import Windows

#: One integer, or one for each windowed axis.
PerAxis: TypeAlias = int | np.integer | Sequence[int | np.integer]


def as_list(value: Any, count: int = 1) -> list[Any]:
    """Return the entries of a sequence, or a lone value ``count`` times."""
    is_vector = isinstance(value, np.ndarray) and value.ndim == 1
    return list(value) if is_vector or isinstance(value, tuple | list | range) else [value] * count


def signature_of(func: Callable[..., Any], follow_wrapped: bool = True) -> inspect.Signature | None:
    """Return the signature of a user's function. A compiled one may have none."""
    try:
        return inspect.signature(func, follow_wrapped=follow_wrapped)
    except (TypeError, ValueError):
        return None


def parameters_of(func: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Return the parameters of a user's function by name, as far as they can be told."""
    return (signature_of(func) or inspect.Signature()).parameters


def bind(func: Callable[..., Any], kwargs: Mapping[str, Any]) -> Callable[..., Any]:
    """Check a user's function, and return it with its keyword arguments."""
    if not callable(func):
        raise TypeError(f"func must be callable, got {func!r}; it comes first, then x")
    for name, value in kwargs.items():
        if _holds_lazy(value):
            raise TypeError(
                f"the keyword argument {name} is lazy, so every call of func would compute it; "
                f"pass {name}.compute(), or give it to a stencil in fields"
            )
    func = _as_of_now(func)
    return partial(func, **dict(sorted(kwargs.items()))) if kwargs else func


def _holds_lazy(value: Any) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return any(map(_holds_lazy, value))
    return is_array(value) or (not isinstance(value, type) and is_dask_collection(value))


def _as_of_now(func: Callable[..., Any]) -> Callable[..., Any]:
    """Return a ``lambda`` with its variables bound to the values that they have now.

    Its key is made of those values. Run later, one made in a loop would see the loop's last.
    """
    if not isinstance(func, FunctionType) or func.__name__ != "<lambda>":
        return func
    read = {x.argval for x in dis.get_instructions(func) if x.opname == "LOAD_GLOBAL"}
    # A name that has no value yet can only be meant to get one later.
    is_bound = read <= {*func.__globals__, *vars(builtins)}
    cells = (x if x == CellType() else CellType(x.cell_contents) for x in func.__closure__ or ())
    names = dict(func.__globals__) if is_bound else func.__globals__
    bound = FunctionType(func.__code__, names, None, func.__defaults__, tuple(cells))
    bound.__kwdefaults__ = func.__kwdefaults__
    return bound


def as_axes(axis: Any, ndim: int) -> list[int]:
    """Return one axis, or several different ones, counted from the front."""
    axes = [as_axis(entry, ndim) for entry in as_list(axis)]
    if not axes or len(set(axes)) < len(axes):
        raise ValueError(f"axis must name at least one axis, and each only once, got {axis!r}")
    return axes


def per_axis(value: Any, name: str, count: int) -> list[int]:
    """Return ``count`` positive integers, from one for all axes or from one for each."""
    entries = as_list(value, count)
    if len(entries) != count:
        raise ValueError(
            f"{name} has {len(entries)} entries but axis has {count}, got {name}={value!r}; "
            "give one integer, or one for each axis"
        )
    return [as_int(entry, name, minimum=1) for entry in entries]


def as_windows(x: Array, axis: Any, size: Any, step: Any, cover: Any) -> dict[int, Windows]:
    """Check a call's window arguments and return the windows by axis, in the order given."""
    axes = as_axes(axis, x.ndim)
    sizes, steps = per_axis(size, "size", len(axes)), per_axis(step, "step", len(axes))
    cover = as_flag(cover, "cover")
    require_known_chunks(x, "x", axes)
    windows = {}
    for number, width, stride in zip(axes, sizes, steps, strict=True):
        length = int(x.shape[number])
        if width > length:
            raise ValueError(
                f"size {width} is more than the length {length} of axis {number}; "
                "use a smaller size or pad the array"
            )
        # All steps past the end give the same windows, and this one fits a stride.
        windows[number] = Windows(length, width, min(stride, length), cover)
    return windows
