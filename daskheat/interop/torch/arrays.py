"""Converting between torch tensors and arrays."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from daskheat.backends.chunks import Chunk, is_dense, namespace, on_host, require_dense_chunk
from daskheat.backends.gpu import require_gpu
from daskheat.backends.placeholder import Placeholder
from daskheat.core.adapter import (
    Array,
    is_dask_collection,
    meta_of,
    normalize_chunks,
    slices_from_chunks,
)
from daskheat.core.arguments import as_dense
from daskheat.core.graph import Graph
from daskheat.core.kinds import keeps_kind

if TYPE_CHECKING:
    import torch

_TORCH_TYPE_CODES = "?bBhHiIlLqQefdFD"


@keeps_kind
def from_torch(tensor: "torch.Tensor", chunks: Any = "auto") -> Array:
    """Return a tensor as a Dask array: NumPy chunks from the CPU, CuPy chunks from CUDA.

    Parameters
    ----------
    tensor : torch.Tensor
        Dense, with any strides, in a dtype that NumPy has. Gradients are not followed.
        bfloat16, a sparse tensor, or a device other than the CPU and CUDA is a `TypeError`.
    chunks : int, tuple, dict or str
        As for `dask.array.from_array`.

    Returns
    -------
    dask.array.Array
        In those chunks, which are views of the tensor. Conjugate and negative views are copied.

    See Also
    --------
    to_torch, torch_kernel

    Notes
    -----
    Do not write to the tensor while the array is in use; pass ``tensor.clone()`` if you will.
    The keys depend on the values and on where they lie, so that converting a changed tensor
    gives new keys, and a change never reaches an array made from another tensor. A CUDA
    tensor's values are hashed on its GPU.

    Examples
    --------
    >>> import torch
    >>> import daskheat as dh
    >>> dh.from_torch(torch.arange(6).reshape(2, 3).T, chunks=2).sum(axis=1).compute()
    array([3, 5, 7])
    """
    if not isinstance(tensor, require_torch().Tensor):
        raise TypeError(
            f"tensor must be a torch.Tensor, got a {type(tensor).__name__}; "
            "use dask.array.from_array for arrays"
        )
    values = as_chunk(tensor, "tensor")
    chunks = normalize_chunks(chunks, values.shape, dtype=values.dtype)
    # dask.array.from_array would copy the values.
    graph = Graph([], "from-torch", values, str(tensor.device), tensor.data_ptr(), chunks)
    grid = np.ndindex(*map(len, chunks))
    for index, cuts in zip(grid, slices_from_chunks(chunks), strict=True):
        graph.constant("from-torch", values[(*cuts, ...)], index)
    return graph.array("from-torch", chunks, namespace(values).empty(0, values.dtype))


def to_torch(x: Any) -> "torch.Tensor":
    """Compute ``x`` and return it as one tensor: on the CPU for NumPy chunks, else on CUDA.

    Parameters
    ----------
    x : dask.array.Array or array_like
        Dense booleans or numbers, in any chunks. All of it must fit in this process.

    Returns
    -------
    torch.Tensor
        It takes over the computed array's memory, and writing to it leaves a Dask array as it
        was. A NumPy or CuPy array is shared, unless it is read-only, broadcast or byte-swapped,
        or has negative strides.

    See Also
    --------
    from_torch, torch_kernel

    Examples
    --------
    >>> import dask.array as da
    >>> import daskheat as dh
    >>> dh.to_torch(da.arange(4, chunks=2)[::-1])
    tensor([3, 2, 1, 0])
    """
    require_torch()
    if not is_dask_collection(x) and is_dense(x):
        return as_tensor(x, "x", copy=False)
    array = as_dense(x, "x")
    _require_torch_dtype(array.dtype, "x")
    if isinstance(meta_of(array), Placeholder):
        raise RuntimeError(
            "x has GPU chunks, but this process has no GPU for the tensor; use to_torch(to_cpu(x))"
        )
    return as_tensor(array.compute(), "x", copy=False)


def require_torch() -> ModuleType:
    """Return ``torch``, or say how to get it."""
    try:
        return importlib.import_module("torch")
    except ImportError as error:
        raise ImportError("torch cannot be imported here; install daskheat[torch]") from error


def as_tensor(chunk: Chunk, name: str, *, copy: bool) -> "torch.Tensor":
    """Return a tensor that may be written to, on the chunk's device."""
    require_dense_chunk(chunk, name)
    _require_torch_dtype(chunk.dtype, name)
    if copy or not _can_share(chunk):
        chunk = namespace(chunk).array(chunk, dtype=chunk.dtype.newbyteorder("="), order="C")
    tensor: torch.Tensor = require_torch().from_dlpack(chunk)
    return tensor


def as_chunk(tensor: "torch.Tensor", name: str, xp: ModuleType | None = None) -> Chunk:
    """Return a view of the tensor if there can be one, in ``xp`` or its device's library."""
    if tensor.is_nested or tensor.layout != require_torch().strided:
        kind, remedy = (
            ("nested", "to_padded_tensor(0)") if tensor.is_nested else (tensor.layout, "to_dense()")
        )
        raise TypeError(f"{name} is a {kind} tensor, but must be dense; call .{remedy} first")
    if tensor.is_meta:
        raise TypeError(f"{name} is on device meta, so has no values; make or load it on the CPU")
    if tensor.device.type not in ("cpu", "cuda"):
        raise TypeError(f"{name} is on device {tensor.device}; move it to the CPU or to CUDA")
    # Libraries can teach NumPy more names, such as bfloat16, that torch does not convert.
    if str(tensor.dtype) not in {f"torch.{np.dtype(code).name}" for code in _TORCH_TYPE_CODES}:
        remedy = (
            "dequantize" if tensor.is_quantized else "cfloat" if tensor.is_complex() else "float"
        )
        raise TypeError(
            f"{name} has dtype {tensor.dtype}, which NumPy lacks; call .{remedy}() first"
        )
    xp = xp or (require_gpu() if tensor.is_cuda else np)
    if xp is np:
        return tensor.numpy(force=True)
    return xp.from_dlpack(tensor.detach().resolve_conj().resolve_neg())


def _require_torch_dtype(dtype: np.dtype[Any], name: str) -> None:
    if dtype.char not in _TORCH_TYPE_CODES:
        raise TypeError(f"{name} has dtype {dtype}, which torch lacks; cast it first with astype")


def _can_share(chunk: Chunk) -> bool:
    if on_host(chunk) and not (chunk.flags.writeable and chunk.flags.aligned):
        return False
    # A negative stride makes torch abort the process, and a zero one makes cells overlap.
    return chunk.dtype.isnative and all(
        stride > 0 and stride % chunk.itemsize == 0 for stride in chunk.strides
    )
