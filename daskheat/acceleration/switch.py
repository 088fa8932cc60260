"""Replacing Dask's functions, and putting them back."""

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, Self

import dask.array as da
from dask.array.chunk_types import is_valid_chunk_type

from daskheat.acceleration.dask_names import DASK_NAMES, matmul
from daskheat.acceleration.numpy_names import NUMPY_NAMES
from daskheat.acceleration.routing import route
from daskheat.core.kinds import array_classes

#: Runs a call in place of the original function, which it gets first.
Handler = Callable[..., Any]

_lock = threading.Lock()


def _on_dask_name(name: str, ours: Any, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    return route(name, lambda: ours(*args, **kwargs), lambda: original(*args, **kwargs))


def _on_numpy_name(original: Any, self: Any, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """Stand in for ``Array.__array_function__``, to which NumPy hands its calls on Dask arrays."""
    theirs = functools.partial(original, self, func, types, args, kwargs)
    # An array of another library, such as one with units, must get its own turn.
    known = all(isinstance(self, kind) or is_valid_chunk_type(kind) for kind in types)
    if not known or (ours := NUMPY_NAMES.get(func)) is None:
        return theirs()
    return route(f"{func.__module__}.{func.__name__}", lambda: ours(*args, **kwargs), theirs)


def _reflected_matmul(b: Any, a: Any) -> Any:
    return matmul(a, b)


def _places() -> Iterator[tuple[Any, str, Handler]]:
    """Yield each module or class that has a name to replace, that name, and its handler."""
    for kind in array_classes():
        yield kind, "__array_function__", _on_numpy_name
    # In its query-planning mode, Dask's operator calls no function.
    if da.array_expr_enabled():
        for name, ours in (("__matmul__", matmul), ("__rmatmul__", _reflected_matmul)):
            yield da.Array, name, functools.partial(_on_dask_name, "a @ b", ours)
    for package in ("dask.array", "dask_array"):
        for path, ours in DASK_NAMES.items():
            module, _, name = f"{package}.{path}".rpartition(".")
            if name in getattr(sys.modules.get(module), "__dict__", ()):
                handler = functools.partial(_on_dask_name, f"{module}.{name}", ours)
                yield sys.modules[module], name, handler


def _replacement(original: Any, handler: Handler) -> Any:
    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        # A module that imported this function by name keeps it after the switch is off.
        if (current := vars(replacement).get("daskheat_handler")) is None:
            return original(*args, **kwargs)
        return current(original, *args, **kwargs)

    vars(replacement)["daskheat_handler"] = handler
    return replacement


class Acceleration:
    """What `accelerate` returns. Leaving its ``with`` block undoes what that call did."""

    def __init__(self) -> None:
        self._replaced: list[tuple[Any, str, Any]] = []
        self.__enter__()

    def __repr__(self) -> str:
        return "<daskheat's acceleration of NumPy's and Dask's functions>"

    def __enter__(self) -> Self:
        with _lock:
            for owner, name, handler in _places():
                if not hasattr(original := vars(owner)[name], "daskheat_handler"):
                    setattr(owner, name, replacement := _replacement(original, handler))
                    self._replaced.append((owner, name, replacement))
        return self

    def __exit__(self, *_: object) -> None:
        with _lock:
            while self._replaced:
                owner, name, replacement = self._replaced.pop()
                setattr(owner, name, replacement.__wrapped__)
                del replacement.daskheat_handler


def accelerate() -> Acceleration:
    """Make NumPy's and Dask's own linear algebra and FFTs use daskheat on Dask arrays.

    It holds for the whole process, from the call on or until its ``with`` block ends. Calls may
    be repeated or nested. Each function keeps its own library's signature and conventions. What
    daskheat lacks or refuses goes to Dask, as does a small job that Dask does as fast. The logger
    ``"daskheat.accelerate"`` tells at debug level which way each call went.

    Examples
    --------
    >>> import numpy as np, dask.array as da, daskheat as dh
    >>> a = da.eye(400, chunks=100)[::-1]
    >>> with dh.accelerate():
    ...     x = np.linalg.solve(a, da.arange(400))
    >>> x[:3].compute()
    array([399., 398., 397.])
    """
    return Acceleration()
