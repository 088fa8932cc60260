"""Norms of vectors and matrices.

The p-norm of a vector is the p-norm of its blocks' p-norms, so one kernel serves a whole tree.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from daskheat.backends.chunks import Chunk, namespace, on_host, require_dense_chunk
from daskheat.backends.reductions import reduce_block
from daskheat.core.adapter import Array, meta_from_array, meta_like, reduction, with_meta
from daskheat.core.arguments import as_axis, as_dense, as_real
from daskheat.core.kinds import keeps_kind
from daskheat.linalg._matrix.operands import cast_to_double, in_precision, working_dtype
from daskheat.linalg._svd import svdvals

#: The order of the norm of the singular values that gives each of these matrix norms.
_SPECTRAL_ORDERS = {2: math.inf, -2: -math.inf, "nuc": 1}


@keeps_kind
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    """Return what ``numpy.linalg.norm`` does, for any chunks.

    It works in double precision. The matrix norms 2, -2 and ``"nuc"`` call `svdvals`; the
    others take one pass, also over chunks of unknown sizes.

    Parameters
    ----------
    x : array_like
        Numbers. Integers give float64.
    ord : number, "fro" or "nuc", optional
        For vectors any number; for matrices a name, ±1, ±2 or ±inf. By default the root of the sum
        of squares.
    axis : int or pair of int, optional
        The axis of the vectors, or the rows and columns of the matrices. By default all axes.
    keepdims : bool
        Keep those axes, with length 1.

    Examples
    --------
    >>> import daskheat as dh
    >>> dh.linalg.norm([[3, 4], [5, 12]], axis=1).compute()
    array([ 5., 13.])
    """
    x = as_dense(x, "x")
    given = range(x.ndim) if axis is None else axis if isinstance(axis, tuple) else [axis]
    axes = [as_axis(each, x.ndim) for each in given]
    if len(set(axes)) < len(axes) or (len(axes) not in (1, 2) and (ord, axis) != (None, None)):
        raise ValueError(
            f"a norm is taken along one axis, or two different ones, but got the axes {axes} of "
            f"shape {x.shape}; name them with axis="
        )
    if ord is None or (len(axes) == 2 and ord in ("fro", "f")):
        return vector_norm(x, 2, axes, keepdims)
    if len(axes) == 1:
        return vector_norm(x, ord, axes, keepdims)
    if ord in _SPECTRAL_ORDERS:
        others = [each for each in range(x.ndim) if each not in axes]
        s = svdvals(cast_to_double(x).transpose(*others, *axes))
        found = vector_norm(s, _SPECTRAL_ORDERS[ord], [len(others)], False)
        found = in_precision(found, working_dtype(x))
        index = tuple(None if each in axes else slice(None) for each in range(x.ndim))
        return found[index] if keepdims else found
    if ord not in (1, -1, math.inf, -math.inf):
        raise ValueError(f"ord must be 'fro', 'nuc', ±1, ±2 or ±inf for matrices, got {ord!r}")
    summed, compared = axes if abs(ord) == 1 else axes[::-1]
    sums = vector_norm(x, 1, [summed], keepdims)
    compared -= not keepdims and compared > summed
    return vector_norm(sums, math.copysign(math.inf, ord), [compared], keepdims)


def vector_norm(x: Array, ord: Any, axes: Sequence[int], keepdims: bool) -> Array:
    """Return the norm of the entries along these axes, taken as one vector."""
    if x.dtype.kind not in "biufc":
        raise TypeError(f"x must hold numbers, got dtype {x.dtype}; cast it with astype")
    if isinstance(ord, str):
        raise ValueError(f"ord must be a number for vectors, got {ord!r}")
    order = as_real(ord, "ord")
    if order == -math.inf and any(not x.shape[axis] for axis in axes):
        raise ValueError(f"an empty axis has no smallest entry, got shape {x.shape}")
    dtype = np.finfo(x.dtype if x.dtype.kind in "fc" else float).dtype
    # The order 0 counts entries, and the counts are added up.
    first, later = partial(_block_norm, order, None), partial(_block_norm, order or 1, None)
    last, meta = partial(_block_norm, order or 1, dtype), meta_like(x, dtype)
    found = reduction(
        x, first, last, tuple(axes), keepdims, dtype, combine=later, name="norm", meta=meta
    )
    return with_meta(found, meta_from_array(meta, found.ndim))


@np.errstate(divide="ignore")
def _block_norm(
    order: float, real: np.dtype | None, block: Chunk, axis: tuple[int, ...], keepdims: bool
) -> Chunk:
    """Return the norm in the dtype ``real``, or without one in at least double precision."""
    require_dense_chunk(block)
    xp, double = namespace(block), np.result_type(block.dtype, float)
    shape = [1 if i in axis else n for i, n in enumerate(block.shape)]
    if not block.size:
        # These values change no later result.
        found = xp.full(shape, 0.0 if order >= 0 else math.inf)
    elif order == 2 and on_host(block) and block.dtype.kind == "f":
        # This makes no array of squares.
        every = [*range(block.ndim)]
        kept = [i for i in every if i not in axis]
        found = np.sqrt(np.einsum(block, every, block, every, kept, dtype=double)).reshape(shape)
    elif math.isinf(order):
        sizes = abs(block if block.dtype.kind in "fc" else block.astype(double))
        found = reduce_block(xp.max if order > 0 else xp.min, sizes, axis, True)
    else:
        sizes = abs(block.astype(double, copy=False))
        terms = sizes if order == 1 else sizes**order if order else (sizes != 0) * 1.0
        found = reduce_block(xp.sum, terms, axis, True) ** (1 / (order or 1))
    return (found if keepdims else found.squeeze(axis)).astype(real or found.dtype, copy=False)
