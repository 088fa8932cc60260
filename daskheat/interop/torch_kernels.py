"""Running torch functions and modules on chunks."""

import inspect
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np
from dask.base import tokenize
from dask.utils import funcname

from daskheat.interop.torch_arrays import as_chunk, as_tensor, require_torch
from daskheat.interop.torch_snapshot import Snapshot, Ticket
from daskheat.kernels.namespace import Chunk, namespace

# What `stencil` and ``map_blocks`` pass only to a function that asks for it.
_OFFERED_KEYWORDS = ("step", "block_id", "block_info")


def torch_kernel(func: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a torch function or module for ``map_blocks``, `map_windows` and `stencil`.

    Parameters
    ----------
    func : callable
        Takes tensors, and returns a tensor or a tuple of them. It runs without gradients on
        the chunks' device, and gets copies, to which it may write. Arguments that are not
        arrays, such as a stencil's ``step``, reach it as they are.

    Returns
    -------
    callable
        Takes chunks and returns chunks of the same type. Whatever calls it decides the chunking.

    See Also
    --------
    from_torch, to_torch

    Notes
    -----
    A module, or a function that holds tensors, is copied at this call: wrap it again after
    training. A module's copy runs in evaluation mode. Keys depend on the weights' values, which
    travel once to each worker; a worker keeps those of the last eight kernels that it used.

    Examples
    --------
    >>> import dask.array as da
    >>> import torch
    >>> import daskheat as dh
    >>> x = da.arange(-2.0, 3.0, chunks=2)
    >>> x.map_blocks(dh.torch_kernel(torch.nn.ReLU())).compute()
    array([0., 0., 0., 1., 2.])
    >>> dh.map_windows(dh.torch_kernel(lambda batch: batch.amax(1)), x, 0, 3).compute()
    array([0., 1., 2.])
    """
    if not callable(func):
        raise TypeError(f"func must be a torch function or module, got {func!r}")
    if isinstance(func, _Kernel):
        return func
    is_module = isinstance(func, require_torch().nn.Module)
    try:
        snapshot = Snapshot.of(func)
    except (TypeError, RuntimeError, pickle.PickleError) as error:
        raise TypeError(
            f"func cannot be copied for the workers ({error}); pass a plain module, or a "
            "function that makes or loads what cannot be pickled"
        ) from error
    called = getattr(func, "forward") if is_module else func  # noqa: B009
    keywords = tuple(name for name in _OFFERED_KEYWORDS if name in _parameters(called))
    name = type(func).__name__ if is_module else funcname(func)
    return _Kernel(snapshot if is_module or snapshot.weights else func, name, keywords)


def _parameters(func: Callable[..., Any]) -> list[str]:
    try:
        return list(inspect.signature(func).parameters)
    except (TypeError, ValueError):  # Compiled functions may have no signature.
        return []


class _Kernel:
    def __init__(self, source: Any, name: str, keywords: tuple[str, ...]) -> None:
        self._source, self._name, self._keywords = source, name, keywords
        # The label of the tasks that ``map_blocks`` makes.
        self.__name__ = "torch-kernel"

    @property
    def __signature__(self) -> inspect.Signature:
        parameter = inspect.Parameter
        asked = [parameter(name, parameter.KEYWORD_ONLY, default=None) for name in self._keywords]
        rest = parameter("kwargs", parameter.VAR_KEYWORD)
        return inspect.Signature([parameter("chunks", parameter.VAR_POSITIONAL), *asked, rest])

    def __dask_tokenize__(self) -> str:
        return tokenize("torch-kernel", self._source)

    def __repr__(self) -> str:
        return f"torch_kernel({self._name})"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        chunks = [value for value in (*args, *kwargs.values()) if _is_array(value)]
        if not chunks:
            raise TypeError(f"{self!r} takes NumPy or CuPy chunks, but got none; call func itself")
        args = tuple(map(_converted, args))
        kwargs = {name: _converted(value) for name, value in kwargs.items()}
        torch, func = require_torch(), self._source
        if isinstance(func, Snapshot | Ticket):
            func = func.on(next(a.device for a in (*args, *kwargs.values()) if torch.is_tensor(a)))
        with torch.no_grad():
            result = func(*args, **kwargs)
        if isinstance(result, tuple | list):
            return tuple(_result(part, chunks[0]) for part in result)
        return _result(result, chunks[0])


def _is_array(value: Any) -> bool:
    # The block of a 0-d array may be a NumPy scalar.
    return hasattr(value, "__array_function__") or isinstance(value, np.number | np.bool_)


def _converted(value: Any) -> Any:
    # torch has no read-only tensors, so only a copy protects the chunk.
    return as_tensor(value, "the kernel's input", copy=True) if _is_array(value) else value


def _result(tensor: Any, like: Chunk) -> Chunk:
    if not require_torch().is_tensor(tensor):
        raise TypeError(
            f"func must return a tensor or a tuple of tensors, but returned a "
            f"{type(tensor).__name__}; wrap it in a function that picks the tensor"
        )
    # The tensor may be a weight, or a small view of something large.
    return as_chunk(tensor, "func's result", namespace(like)).copy()
