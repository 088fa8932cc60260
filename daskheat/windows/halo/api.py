"""Growing chunks by their neighbours' cells, and cutting them back."""

import math
from itertools import product
from typing import Any

import numpy as np

from daskheat.backends.copies import take
from daskheat.core.adapter import Array, block_of, meta_like
from daskheat.core.arguments import as_dense, as_int, require_known_chunks
from daskheat.core.graph import Graph
from daskheat.core.kinds import as_array, keeps_kind
from daskheat.indexing.cuts import Sizes, spans
from daskheat.windows.graph import WindowSource, stream_frames
from daskheat.windows.halo.boundaries import as_depths, as_padded, as_sides, rules_of
from daskheat.windows.halo.exchange import Store, build_block, exchange
from daskheat.windows.halo.plan import PaddedAxis, original_sizes


@keeps_kind
def halo(x: Any, depth: Any, boundary: Any = "none") -> Array:
    """Grow each chunk by its neighbours' cells, corners included.

    Parameters
    ----------
    x : array_like
        An array with dense NumPy or CuPy chunks, in any chunking. Chunk sizes need to be known
        only along axes with a depth, or along all where there is a `Profile`.
    depth : int, tuple or dict
        The cells to add: one number, or an entry for each axis, which is a number or
        ``(before, after)``. It may exceed a chunk, or the axis. A dict leaves other axes at 0.
    boundary : str, number, Profile, tuple or dict, optional
        What lies beyond the array: ``"periodic"``, ``"reflect"`` (NumPy's ``symmetric``),
        ``"odd"`` (the same, negated), ``"mirror"`` (NumPy's ``reflect``), ``"nearest"``, a
        constant, a `Profile`, or ``"none"``, where the halo stops at the edge. Given by axis and
        side like ``depth``; a dict leaves other axes at ``"none"``. Corners are those of
        `numpy.pad` applied to one axis after the other. A constant is cast to the array's dtype,
        and ``"odd"`` needs a signed one.

    Returns
    -------
    dask.array.Array
        As many chunks as ``x`` has, each with its halo, however large that makes it. Regular
        chunks stay regular, except along an axis with a ``"none"`` side.

    See Also
    --------
    trim : The inverse.
    stencil : Apply a function to padded blocks, step after step.

    Notes
    -----
    There is one task for each chunk. A chunk above 256 KiB has one more, which cuts out its
    edges so that only they travel between workers, unless they make up most of it.

    Examples
    --------
    >>> import dask.array as da
    >>> import daskheat as dh
    >>> grown = dh.halo(da.arange(6, chunks=3), 1, "periodic")
    >>> grown.chunks
    ((5, 5),)
    >>> grown.compute()
    array([5, 0, 1, 2, 3, 2, 3, 4, 5, 0])
    """
    x = as_dense(x, "x")
    depths, sides = as_depths(depth, x.ndim), as_sides(boundary, x.ndim)
    growing = [axis for axis in range(x.ndim) if any(depths[axis])]
    require_known_chunks(x, "x", growing)
    _, axes, walls = padded = as_padded(x, x.shape, depths, sides)
    if not growing:
        return x.copy()
    source = WindowSource(x)
    grown = [
        list(map(axis.grow, spans(sizes))) for axis, sizes in zip(axes, source.chunks, strict=True)
    ]
    frames = [[(cells,) for cells in row] for row in grown]
    graph = Graph(padded.inputs, "halo", axes, list(walls.items()))
    blocks = exchange(graph, "halo-edges", (), Store.of(x), axes, frames, walls)
    for index, arguments in zip(np.ndindex(x.numblocks), blocks, strict=True):
        graph.add("halo", index, build_block, *arguments)
    stream_frames(graph, "halo", x.numblocks, growing, [x])
    chunks = source.restore_unknown(tuple(tuple(map(len, row)) for row in grown))
    return graph.array("halo", chunks, meta_like(x))


@keeps_kind
def trim(x: Any, depth: Any, boundary: Any = "none", *, chunks: Any = None) -> Array:
    """Cut the halo off each chunk: the inverse of `halo`.

    Parameters
    ----------
    x : array_like
        The result of `halo`, or an array in the same chunks.
    depth, boundary
        As given to `halo`. Of the boundary, only where it is ``"none"`` matters.
    chunks : tuple of tuples of int, optional
        The chunks before `halo`. They are needed only where several chunkings grow to the same
        sizes, which takes ``"none"`` on both sides and a halo that spans the whole axis.

    Returns
    -------
    dask.array.Array
        The array in its original chunks, each a copy made by one task.

    See Also
    --------
    halo

    Examples
    --------
    >>> import dask.array as da
    >>> import daskheat as dh
    >>> grown = dh.halo(da.arange(6, chunks=2), 3)
    >>> grown.chunks
    ((5, 6, 5),)
    >>> dh.trim(grown, 3).compute()
    array([0, 1, 2, 3, 4, 5])
    """
    x = as_array(x)
    depths, sides = as_depths(depth, x.ndim), as_sides(boundary, x.ndim)
    require_known_chunks(x, "x", [axis for axis in range(x.ndim) if any(depths[axis])])
    if chunks is not None and not (
        isinstance(chunks, tuple | list) and all(isinstance(c, tuple | list) for c in chunks)
    ):
        raise TypeError(f"chunks must be the original .chunks, a tuple of tuples, got {chunks!r}")
    if chunks is not None and tuple(map(len, chunks)) != x.numblocks:
        raise ValueError(
            f"chunks must have {x.numblocks} blocks as x has, got {chunks!r}; "
            "pass the chunks from before halo"
        )
    original, cuts = [], []
    for number, grown in enumerate(x.chunks):
        if math.isnan(x.shape[number]):
            original.append(grown)
            cuts.append([slice(None)] * len(grown))
            continue
        rules = rules_of(sides[number])
        given = None if chunks is None else chunks[number]
        sizes = _sizes_before_halo(number, grown, depths[number], rules, given)
        axis = PaddedAxis(sum(sizes), depths[number], rules)
        starts = [cells.start - axis.grow(cells).start for cells in spans(sizes)]
        original.append(sizes)
        cuts.append([slice(at, at + n) for at, n in zip(starts, sizes, strict=True)])
    if not any(map(any, depths)):
        return x.copy()
    graph = Graph([x], "trim", cuts)
    for index, source in zip(np.ndindex(x.numblocks), product(*cuts), strict=True):
        graph.add("trim", index, take, block_of(x, *index), source)
    return graph.array("trim", original, meta_like(x))


def _sizes_before_halo(
    number: int, grown: Sizes, depth: tuple[int, int], rules: tuple[str, str], given: Any
) -> Sizes:
    if given is not None:
        sizes = tuple(as_int(size, "a size in chunks", 0) for size in given)
        expected = PaddedAxis(sum(sizes), depth, rules).grown_sizes(sizes)
        if expected != grown:
            raise ValueError(
                f"chunks {sizes} grow to {expected} along axis {number}, but x has {grown}; "
                "pass the chunks, depth and boundary that halo had"
            )
        return sizes
    candidates = original_sizes(grown, depth, rules) if any(depth) else {grown}
    if not candidates:
        raise ValueError(
            f"no chunks grow to {grown} along axis {number} with depth {depth}; "
            "pass the depth and boundary that halo had, and do not rechunk in between"
        )
    if len(candidates) > 1:
        raise ValueError(
            f"several chunkings grow to {grown} along axis {number} with depth {depth}; "
            "pass the original ones as chunks="
        )
    return candidates.pop()
