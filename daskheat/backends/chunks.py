"""Finding the array library that a chunk belongs to."""

import importlib
import sys
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

#: A NumPy or CuPy array. CuPy is optional, so there is no common static type.
Chunk: TypeAlias = Any


def on_host(chunk: Chunk) -> bool:
    """Tell whether ``chunk`` is NumPy's, which allows direct LAPACK calls."""
    return isinstance(chunk, np.ndarray | np.generic)


def namespace(chunk: Chunk) -> ModuleType:
    """Return ``numpy``, ``cupy``, or the namespace of an array that works like CuPy's."""
    if on_host(chunk):
        return np
    # CuPy's arrays have no __array_namespace__.
    if type(chunk).__module__.partition(".")[0] == "cupy":
        return sys.modules["cupy"]
    module: ModuleType = chunk.__array_namespace__()
    return module


def scipy_module(chunk: Chunk, name: str) -> Any:
    """Return ``scipy.<name>``, or for a chunk on a GPU ``cupyx.scipy.<name>``."""
    package = "" if on_host(chunk) else f"{namespace(chunk).__name__}x."
    return importlib.import_module(f"{package}scipy.{name}")


def is_dense(chunk: Chunk) -> bool:
    """Tell whether the kernels honour all that ``chunk`` holds: no mask, unit or sparsity."""
    if on_host(chunk):
        return not isinstance(chunk, np.ndarray) or type(chunk) in (np.ndarray, np.memmap)
    # Sparse arrays have a namespace too, but no strides.
    return hasattr(chunk, "strides") and (
        hasattr(chunk, "__array_namespace__") or type(chunk).__module__.startswith("cupy")
    )


def on_device(value: Any) -> bool:
    """Tell whether ``value``, which may be anything, is a dense array that is not NumPy's."""
    return hasattr(type(value), "strides") and not on_host(value) and is_dense(value)


def require_dense_chunk(chunk: Chunk, name: str = "the array") -> None:
    """Raise a `TypeError` that names the type of a chunk that is not `is_dense`."""
    if not is_dense(chunk):
        kind = f"{type(chunk).__module__}.{type(chunk).__qualname__}"
        # A function that takes sparse chunks gets here only if their array's meta is dense.
        hint = " (where sparse ones are taken, the meta must be sparse)" * hasattr(chunk, "nnz")
        raise TypeError(
            f"{name} has chunks of type {kind}, but dense NumPy or CuPy chunks are needed{hint}; "
            f"convert each chunk first, in a Dask array with map_blocks(lambda chunk: "
            f"{dense_code(chunk, 'chunk')}, dtype='{getattr(chunk, 'dtype', 'float64')}')"
        )


def dense_code(value: Any, name: str) -> str:
    """Return the code that makes a dense array of ``value``, which is called ``name``."""
    if np.ma.isMaskedArray(value):
        return f"numpy.ma.filled({name}, {'numpy.nan' if value.dtype.kind in 'fc' else 0})"
    # SciPy's todense gives a numpy.matrix, which is refused too.
    for method in ("toarray", "todense"):
        if hasattr(value, method):
            return f"{name}.{method}()"
    return f"{name}.magnitude" if hasattr(value, "magnitude") else f"numpy.asarray({name})"


def adjoint(matrix: Chunk) -> Chunk:
    """Return the conjugate transpose of the last two axes; a view if real."""
    return conjugate(matrix.swapaxes(-1, -2))


def conjugate(x: Chunk) -> Chunk:
    """Return the conjugate; ``x`` itself if it is real."""
    return x.conj() if x.dtype.kind == "c" else x
