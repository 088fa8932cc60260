"""Moving an array's chunks to GPUs and back."""

from collections.abc import Callable
from typing import Any

import numpy as np

from daskheat.backends.chunks import Chunk, on_host, require_dense_chunk
from daskheat.backends.gpu import require_gpu
from daskheat.backends.placeholder import gpu_meta
from daskheat.core.adapter import Array, block_of, meta_of
from daskheat.core.arguments import as_dense
from daskheat.core.graph import Graph
from daskheat.core.kinds import as_array, keeps_kind

_CUPY_TYPE_CODES = "?bBhHiIlLqQefdFD"


@keeps_kind
def to_gpu(x: Any) -> Array:
    """Return ``x`` with CuPy chunks, each on the GPU of the worker that makes it.

    Parameters
    ----------
    x : dask.array.Array or array_like
        Dense booleans or numbers. An array that has CuPy chunks is returned as it is.

    Returns
    -------
    dask.array.Array
        Lazy, and chunked like ``x``.

    Raises
    ------
    TypeError
        For masked or sparse chunks, and for a dtype that CuPy lacks.

    See Also
    --------
    to_cpu : The way back.

    Notes
    -----
    Only the processes that compute need CuPy and a GPU, so a login node can build the graph.
    Computing it without CuPy is an `ImportError`, and without a GPU a `RuntimeError`.

    Examples
    --------
    >>> import dask.array as da
    >>> import daskheat as dh
    >>> x = dh.to_gpu(da.ones((6, 4), chunks=2))  # doctest: +SKIP
    >>> dh.to_cpu(x.sum(axis=0)).compute()  # doctest: +SKIP
    array([6., 6., 6., 6.])
    """
    array = as_dense(x, "x")
    if not on_host(meta_of(array)):
        return array
    if array.dtype.char not in _CUPY_TYPE_CODES:
        raise TypeError(f"x has dtype {array.dtype}, which CuPy lacks; cast it first with astype")
    meta = gpu_meta(np.empty(0, array.dtype.newbyteorder("=")))
    return _moved("to-gpu", _upload, array, meta)


@keeps_kind
def to_cpu(x: Any) -> Array:
    """Return ``x`` with NumPy chunks.

    Parameters
    ----------
    x : dask.array.Array or array_like
        An array that has NumPy chunks is returned as it is, and needs no CuPy.

    Returns
    -------
    dask.array.Array
        Lazy, and chunked like ``x``.

    See Also
    --------
    to_gpu : The way there.

    Examples
    --------
    >>> import dask.array as da
    >>> import daskheat as dh
    >>> dh.to_cpu(da.arange(4, chunks=2)).compute()
    array([0, 1, 2, 3])
    """
    array = as_array(x)
    if on_host(meta_of(array)):
        return array
    return _moved("to-cpu", _download, as_dense(array, "x"), np.empty(0, array.dtype))


def _moved(label: str, move: Callable[[Chunk], Chunk], x: Array, meta: Chunk) -> Array:
    graph = Graph([x], label)
    for index in np.ndindex(x.numblocks):
        graph.add(label, index, move, block_of(x, *index))
    return graph.array(label, x.chunks, meta)


def _upload(chunk: Chunk) -> Chunk:
    # Dask's meta can hide a mask, which the upload would drop.
    require_dense_chunk(chunk, "x")
    return require_gpu().asarray(chunk, dtype=chunk.dtype.newbyteorder("="))


def _download(chunk: Chunk) -> Chunk:
    return chunk if on_host(chunk) else chunk.get()
