"""Reading and changing how an array is split into ranks."""

import math
from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskheat.core.adapter import Array, meta_of
from daskheat.core.arguments import as_axis, as_int, require_known_chunks
from daskheat.core.kinds import as_array, keeps_kind
from daskheat.core.rechunk import rechunk_exactly
from daskheat.core.workers import is_on_gpu, require_room
from daskheat.indexing.cuts import Chunks, balanced


def split_axis(x: Any) -> int | None:
    """Return the one axis along which an array has several chunks.

    Chunk ``r`` along that axis is *rank* ``r``.

    Parameters
    ----------
    x : array_like
        An array that is chunked along at most one axis.

    Returns
    -------
    int or None
        The split axis, or None for a single chunk.

    Raises
    ------
    ValueError
        If several axes have more than one chunk.

    See Also
    --------
    resplit, lshape_map

    Examples
    --------
    >>> import dask.array as da, daskheat as dh
    >>> dh.split_axis(da.ones((4, 6), chunks=(4, 2)))
    1
    """
    axes = [axis for axis, count in enumerate(as_array(x).numblocks) if count > 1]
    if len(axes) > 1:
        raise ValueError(
            f"x is chunked along axes {axes}, so it has no split axis; "
            "choose one with resplit(x, axis)"
        )
    return axes[0] if axes else None


@keeps_kind
def resplit(
    x: Any, axis: int | None, parts: int | None = None, *, method: str | None = None
) -> Array:
    """Split an array into balanced ranks along one axis.

    Parameters
    ----------
    x : array_like
        An array with any chunking and chunk type.
    axis : int or None
        The new split axis. None gathers the whole array in one chunk.
    parts : int, optional
        The number of ranks. The default is ``x.npartitions``, but at most the length
        of the axis. A larger number leaves the last ranks empty.
    method : {"tasks", "p2p"}, optional
        How the data moves. Dask's P2P needs plain NumPy chunks and a distributed
        client. By default such chunks follow Dask's ``array.rechunk.method``; where that
        is unset, P2P is used if a client is active, the exchange is all-to-all with 144
        pieces or more, and each worker has 4 GiB or eight times the array's bytes. Pass
        "tasks" to compute elsewhere than on that client.

    Returns
    -------
    dask.array.Array
        ``x`` in ``parts`` chunks along ``axis`` and one along the others. The first
        ``length % parts`` are one longer. A chunk is as large as that makes it, whatever
        ``array.chunk-size`` is.

    Raises
    ------
    MemoryError
        If the current client's workers could not hold such a chunk twice, as its task does.

    See Also
    --------
    balance, redistribute, split_axis, dask.array.rechunk

    Examples
    --------
    >>> import dask.array as da, daskheat as dh
    >>> x = da.ones((10, 11), chunks=(4, 11))
    >>> dh.resplit(x, 1).chunks
    ((10,), (4, 4, 3))
    >>> dh.resplit(x, None).chunks
    ((10,), (11,))
    """
    x = as_array(x)
    chunks = split_chunks(x, axis, parts)
    rank = math.prod(map(max, chunks))
    if rank > math.prod(x.chunksize) and (type(meta_of(x)) is np.ndarray or is_on_gpu(x)):
        # The task holds the pieces and the rank.
        require_room(
            2 * rank * x.dtype.itemsize, "each rank of this resplit", "ask for more parts", x
        )
    return rechunk_exactly(x, chunks, method)


def split_chunks(x: Array, axis: int | None, parts: int | None) -> Chunks:
    """Check the arguments of `resplit`, and return the chunks that it gives."""
    if axis is not None:
        axis = as_axis(axis, x.ndim)
    if parts is not None:
        parts = as_int(parts, "parts", minimum=1)
    require_known_chunks(x, "x")
    if axis is None and parts not in (None, 1):
        raise ValueError(f"axis=None gives one chunk, but parts is {parts}; name an axis")
    return tuple(
        balanced(n, parts or max(1, min(x.npartitions, n))) if a == axis else (n,)
        for a, n in enumerate(map(int, x.shape))
    )


@keeps_kind
def balance(x: Any) -> Array:
    """Even out the chunk sizes, keeping their number on each axis.

    Parameters
    ----------
    x : array_like
        An array with any chunking and chunk type.

    Returns
    -------
    dask.array.Array
        ``x`` in chunks whose sizes along an axis differ by at most one, the longer first.

    See Also
    --------
    resplit, redistribute

    Examples
    --------
    >>> import dask.array as da, daskheat as dh
    >>> dh.balance(da.ones(10, chunks=((1, 0, 9),))).chunks
    ((4, 3, 3),)
    """
    x = as_array(x)
    require_known_chunks(x, "x")
    return rechunk_exactly(x, tuple(balanced(sum(sizes), len(sizes)) for sizes in x.chunks))


@keeps_kind
def redistribute(x: Any, axis: int, sizes: Iterable[int]) -> Array:
    """Give an array exactly these chunk sizes along one axis.

    Parameters
    ----------
    x : array_like
        An array with any chunking and chunk type.
    axis : int
        The axis to cut anew.
    sizes : sequence of int
        The chunk sizes, which add up to the length of the axis. Zeros are kept.

    Returns
    -------
    dask.array.Array
        ``x`` in chunks of ``sizes`` along ``axis``. The other axes keep their chunks.

    See Also
    --------
    resplit, balance

    Examples
    --------
    >>> import dask.array as da, daskheat as dh
    >>> dh.redistribute(da.ones((10, 4), chunks=(5, 2)), 0, [7, 0, 3]).chunks
    ((7, 0, 3), (2, 2))
    """
    x = as_array(x)
    axis = as_axis(axis, x.ndim)
    if not np.iterable(sizes):
        raise TypeError(f"sizes must be a sequence of integers, one a chunk, got {sizes!r}")
    sizes = tuple(as_int(size, f"sizes[{i}]", minimum=0) for i, size in enumerate(sizes))
    require_known_chunks(x, "x", [axis])
    if not sizes or sum(sizes) != x.shape[axis]:
        raise ValueError(
            f"sizes must be one or more numbers that add up to {x.shape[axis]}, the length of "
            f"axis {axis}, but {sizes} add up to {sum(sizes)}"
        )
    return rechunk_exactly(x, (*x.chunks[:axis], sizes, *x.chunks[axis + 1 :]))


def lshape_map(x: Any) -> NDArray[np.int64]:
    """Return the shape of each rank of a split array.

    Parameters
    ----------
    x : array_like
        An array that is chunked along at most one axis. A single chunk is one rank.

    Returns
    -------
    numpy.ndarray
        Integers of shape ``(ranks, x.ndim)``, read from the chunks without computing.

    See Also
    --------
    split_axis, resplit

    Examples
    --------
    >>> import dask.array as da, daskheat as dh
    >>> dh.lshape_map(da.ones((10, 3), chunks=(4, 3))).tolist()
    [[4, 3], [4, 3], [2, 3]]
    """
    x = as_array(x)
    split_axis(x)
    require_known_chunks(x, "x")
    return np.array(list(product(*x.chunks)), dtype=np.int64)
