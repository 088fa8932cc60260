"""The meta of an array of GPU chunks, in a process that has no GPU.

Dask works out types by calling functions on empty chunks, and without a driver CuPy can neither
cast nor pickle one. A `Placeholder` has NumPy do that work. Unpickled where there is a GPU it is a
CuPy array, so no kernel needs to know of it.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from daskheat.backends.chunks import Chunk
from daskheat.backends.gpu import find_gpu, require_gpu


class Placeholder(NDArrayOperatorsMixin):
    """A small NumPy array that stands for a CuPy one. What is made from it is a placeholder too."""

    __slots__ = ("values",)
    # CuPy's, by which Dask picks the type of a result.
    __array_priority__ = 100

    def __init__(self, values: Any) -> None:
        self.values = np.asarray(values)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        member = getattr(self.values, name)
        return _by_numpy(member) if callable(member) else as_placeholders(member)

    def __getitem__(self, key: Any) -> Any:
        return as_placeholders(self.values[as_values(key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        self.values[as_values(key)] = as_values(value)

    def __len__(self) -> int:
        return len(self.values)

    def __bool__(self) -> bool:
        return bool(self.values)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return _by_numpy(getattr(ufunc, method))(*args, **kwargs)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _by_numpy(func)(*args, **kwargs)

    def __array_namespace__(self, api_version: str | None = None) -> ModuleType:
        return _NAMESPACE

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("a GPU chunk cannot be converted to NumPy implicitly; use to_cpu")

    def __reduce__(self) -> tuple[Any, ...]:
        return gpu_meta, (self.values,)

    def __dask_tokenize__(self) -> tuple[Any, ...]:
        return "gpu-placeholder", self.values.dtype.str, self.values.shape, self.values.tobytes()

    def __repr__(self) -> str:
        return f"Placeholder({self.values!r})"

    def get(self) -> np.ndarray:
        """Download, as CuPy does. Only a task that runs without a GPU gets here, so this raises."""
        require_gpu()
        return self.values


def gpu_meta(values: np.ndarray) -> Chunk:
    """Return a small array on this process's GPU, or a `Placeholder` if it has none."""
    cupy = find_gpu()
    return Placeholder(values) if cupy is None else cupy.asarray(values)


def as_values(item: Any) -> Any:
    """Replace each placeholder in nested lists, tuples and dicts by its NumPy array."""
    if type(item) in (list, tuple):
        return type(item)(map(as_values, item))
    if type(item) is dict:
        return {key: as_values(value) for key, value in item.items()}
    return item.values if isinstance(item, Placeholder) else item


def as_placeholders(item: Any) -> Any:
    """Replace each NumPy array in nested lists and tuples by a placeholder."""
    if isinstance(item, list | tuple):
        return getattr(item, "_make", type(item))(map(as_placeholders, item))
    return Placeholder(item) if isinstance(item, np.ndarray | np.generic) else item


def _by_numpy(func: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: as_placeholders(func(*as_values(args), **as_values(kwargs)))


class _Namespace(ModuleType):
    """Makes metas. All else is a kernel's work, which must not quietly run on the host."""

    def empty(self, shape: Any, *args: Any, **kwargs: Any) -> Chunk:
        if np.prod(shape) > 1:
            return require_gpu().empty(shape, *args, **kwargs)
        return Placeholder(np.zeros(shape, *args, **kwargs))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(require_gpu(), name)


_NAMESPACE = _Namespace("cupy")
