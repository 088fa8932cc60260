"""Checks and dtypes of the arguments of the linear algebra functions."""

from typing import Any

import numpy as np

from daskheat.core.adapter import Array
from daskheat.core.arguments import as_dense, require_known_chunks, require_same_device
from daskheat.core.rechunk import rechunk_exactly
from daskheat.linalg._matrix.budgets import tile_budget
from daskheat.linalg._matrix.plan import thickened


def as_matrices(a: Any, name: str = "a", *, batch: bool = True) -> Array:
    """Return ``a`` as a dense matrix or, if ``batch`` allows, a stack of them."""
    array = as_dense(a, name)
    if array.ndim < 2 or (array.ndim > 2 and not batch):
        raise np.linalg.LinAlgError(
            f"{name} must have {'at least' if batch else 'exactly'} two dimensions, "
            f"got shape {array.shape}"
        )
    return array


def as_square(a: Any) -> Array:
    """Return ``a`` as a square matrix, or a stack of them, with known chunk sizes."""
    array = as_matrices(a)
    require_known_chunks(array, "a")
    if array.shape[-1] != array.shape[-2]:
        raise np.linalg.LinAlgError(
            f"a must be square in its last two axes, got shape {array.shape}; "
            "lstsq and svd take rectangular matrices"
        )
    return array


def as_system(a: Any, b: Any) -> tuple[Array, Array]:
    """Return square matrices and their right-hand sides: one vector, or matrices that broadcast."""
    a, b = as_square(a), as_dense(b, "b")
    require_known_chunks(b, "b")
    require_same_device(a=a, b=b)
    if not b.ndim or b.shape[-2:][0] != a.shape[-1]:
        raise ValueError(
            f"b must have shape ({a.shape[-1]},) or (..., {a.shape[-1]}, k) to match a of shape "
            f"{a.shape}, got {b.shape}; pass a batch of vectors as b[..., None]"
        )
    require_batches_broadcast(a, b)
    return a, b


def require_batches_broadcast(a: Array, b: Array) -> None:
    """Refuse leading axes that do not broadcast."""
    if any(1 != m != n != 1 for m, n in zip(a.shape[-3::-1], b.shape[-3::-1], strict=False)):
        raise ValueError(
            f"the leading axes of a and b must broadcast, got shapes {a.shape} and {b.shape}"
        )


def working_dtype(*arrays: Array) -> np.dtype:
    """Return the LAPACK dtype for these operands, by NumPy's rules."""
    for x in arrays:
        if x.dtype.kind not in "biu" and x.dtype.char not in "fdFD":
            raise TypeError(
                f"dtype {x.dtype} is unsupported in linalg; cast with astype to float32, "
                "float64, complex64 or complex128"
            )
    return np.result_type(*("d" if x.dtype.kind in "biu" else x.dtype.char for x in arrays))


def in_precision(x: Array, dtype: np.dtype) -> Array:
    """Return ``x`` in the precision of ``dtype``. A real array stays real."""
    return x.astype(dtype if x.dtype.kind == "c" else np.finfo(dtype).dtype)


def without_thin_chunks(a: Array) -> Array:
    """Return a matrix in the chunks of `thickened`."""
    if not a.size > 0:  # or unknown
        return a
    chunks = thickened(a.chunks, tile_budget(working_dtype(a), a))
    return a if chunks == a.chunks else rechunk_exactly(a, chunks, "tasks")


def adjoint(a: Array) -> Array:
    """Return the conjugate transpose of a matrix, `without_thin_chunks`."""
    a = without_thin_chunks(a)
    return a.T.conj() if a.dtype.kind == "c" else a.T
