"""Running torch functions and modules on chunks."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.placeholder import Placeholder, as_placeholders, as_values
from daskheat.core.adapter import funcname, is_dask_collection, tokenize
from daskheat.interop.torch.arrays import as_chunk, as_tensor, require_torch
from daskheat.interop.torch.evaluation import evaluate
from daskheat.interop.torch.shipping import Shipped
from daskheat.interop.torch.snapshot import snapshot_of
from daskheat.windows.arguments import parameters_of
from daskheat.windows.remedies import advise_cast, with_remedy

# What `stencil` and ``map_blocks`` pass only to a function that asks for it.
_OFFERED_KEYWORDS = ("step", "block_id", "block_info")
_BFLOAT16_REMEDY = (
    "no chunk can be bfloat16, so cast inside func, as in lambda t: net(t.bfloat16()).float()"
)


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
    The modules and tensors that ``func`` reaches, through globals too, are copied at this call:
    wrap it again after training. All modules run in evaluation mode, those that ``func`` makes or
    loads too, and yours stay as they are. Exported and TorchScript modules work, unless they were
    recorded in training mode. That is a `ValueError`. Noise that ``func`` draws from torch's
    global generator is not in the key, so each computation gives new values.

    Keys depend on the weights' values, which travel once to each worker; a worker keeps those
    of the last eight kernels that it used, outside Dask's count of managed memory. Threads share
    the parameters and no other state, so a result must not depend on earlier calls. Tensors that
    share memory share it in the copy too; a tensor and a NumPy array do not.

    A module is not copied, and its weights are not in the key, if ``func`` makes or loads it, or
    gets it by a computed name, from a cache, from inside another installed package, or from a
    global that cannot be pickled. The same holds for all of ``func``'s globals if it uses one that
    its code assigns with ``global``, or a class defined with keywords.

    Such a module acts as in evaluation mode because, while a kernel runs, daskheat puts a property
    in place of ``torch.nn.Module.training``, and wraps the calls of modules. One in training mode
    is a `ValueError` if its own override of ``train`` would change its attributes, which is tried
    on a copy. That misses a module that is used through ``forward`` alone, and settings in other
    objects. Threads that ``func`` starts see the true mode.

    Call ``eval()`` before you export or trace too: a graph shows dropout and running statistics,
    but keeps no sign of your own ``if self.training``. A module from ``torch.export.unflatten`` is
    a `TypeError`, and so is a compiled function that cannot be imported by its name. A lazy module
    that has never been called is a `ValueError`, because each copy would draw its own weights.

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
    torch = require_torch()
    if isinstance(func, torch.export.ExportedProgram):
        raise TypeError("func is an ExportedProgram, which cannot be called; pass func.module()")
    snapshot, is_module = snapshot_of(func), isinstance(func, torch.nn.Module)
    source = Shipped(tokenize(snapshot.contents), snapshot) if snapshot else func
    called = getattr(func, "forward") if is_module else func  # noqa: B009
    if isinstance(called, torch.jit.ScriptFunction | torch.ScriptMethod):
        parameters = [argument.name for argument in called.schema.arguments]
    else:
        parameters = list(parameters_of(called))
    keywords = tuple(name for name in _OFFERED_KEYWORDS if name in parameters)
    return _Kernel(source, type(func).__name__ if is_module else funcname(func), keywords)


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
        if any(map(is_dask_collection, chunks)):
            raise TypeError(f"{self!r} takes chunks, not a Dask array; use x.map_blocks(kernel)")
        if any(isinstance(chunk, Placeholder) for chunk in chunks):
            # Dask is asking for the result's type, in a process without a GPU.
            return as_placeholders(self(*as_values(args), **as_values(kwargs)))
        run = functools.partial(self._run, args, kwargs)
        try:
            result = run(None)
        except RuntimeError as error:
            advise_cast(run, [chunk.dtype for chunk in chunks], error)
            if "BFloat16" in str(error):
                raise with_remedy(TypeError(f"{error}; {_BFLOAT16_REMEDY}")) from error
            raise
        try:
            if isinstance(result, tuple | list):
                return tuple(_result(part, chunks[0]) for part in result)
            return _result(result, chunks[0])
        except TypeError as error:
            raise with_remedy(error) from None

    def _run(self, args: Sequence[Any], kwargs: Mapping[str, Any], dtype: np.dtype | None) -> Any:
        """Call the function on copies of the chunks, which are cast to ``dtype`` if given."""
        torch, func = require_torch(), self._source
        args = [_converted(value, dtype) for value in args]
        kwargs = {name: _converted(value, dtype) for name, value in kwargs.items()}
        if isinstance(func, Shipped):
            func = func.on(next(filter(torch.is_tensor, (*args, *kwargs.values()))).device)
        with torch.no_grad():
            return evaluate(functools.partial(func, *args, **kwargs))


def _is_array(value: Any) -> bool:
    # The block of a 0-d array may be a NumPy scalar.
    return hasattr(value, "__array_function__") or isinstance(value, np.number | np.bool_)


def _converted(value: Any, dtype: np.dtype[Any] | None) -> Any:
    if not _is_array(value):
        return value
    chunk = value if dtype is None else value.astype(dtype)
    # torch has no read-only tensors, so only a copy protects the chunk.
    return as_tensor(chunk, "the kernel's input", copy=True)


def _result(tensor: Any, like: Chunk) -> Chunk:
    if not require_torch().is_tensor(tensor):
        raise TypeError(
            f"func must return a tensor or a tuple of tensors, but gave a "
            f"{type(tensor).__name__} in place of one; wrap it in a function that picks the tensor"
        )
    # The tensor may be a weight, or a small view of something large.
    return as_chunk(tensor, "func's result", namespace(like)).copy()
