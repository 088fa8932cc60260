"""MPI's collectives, over a list that holds one array for each rank."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import chain, pairwise
from operator import methodcaller
from typing import Any

import numpy as np

from daskheat.backends.chunks import Chunk, namespace, require_dense_chunk
from daskheat.cluster.shapes import CollectiveShape
from daskheat.core.adapter import Array, TaskRef, block_of, meta_like
from daskheat.core.arguments import as_choice, as_dense, require_known_chunks, require_same_device
from daskheat.core.graph import Graph, budget_of
from daskheat.core.kinds import is_array, keeps_kind
from daskheat.core.rechunk import rechunk_exactly
from daskheat.indexing.cuts import Chunks, Sizes, balanced, ceil_div, edges, spans, subdivide
from daskheat.indexing.pieces import cover
from daskheat.indexing.trees import reduce_tree

# The ufunc that combines two ranks under each reduction.
_UFUNCS = {"sum": "add", "prod": "multiply", "min": "minimum", "max": "maximum", "mean": "add"}
# The most chunks that one task reads, and so that its worker must hold at once.
_FAN_IN = 4
# Cutting each of p ranks into p shards takes p² tasks, so more ranks than this are cut into bands.
_MOST_RANKS_CUT_INTO_SHARDS = 32
# About how many bands, each of several shards, a rank is cut into then.
_BANDS = 16


@keeps_kind
def all_gather(arrays: Iterable[Any]) -> Array:
    """Join the ranks' arrays along axis 0, in rank order.

    Parameters
    ----------
    arrays : sequence of array_like
        One array for each rank, of equal shapes with at least one axis, in any chunks.

    Returns
    -------
    dask.array.Array
        What `numpy.concatenate` gives. Ranks keep their chunks, so nothing moves until a
        task needs it. One that is cut differently past axis 0 takes the commonest chunking.

    See Also
    --------
    reduce_scatter, all_reduce, CollectiveShape

    Examples
    --------
    >>> import dask.array as da, daskheat as dh
    >>> whole = dh.all_gather([da.full(2, rank) for rank in range(3)])
    >>> whole.compute().tolist(), whole.chunks
    ([0, 0, 1, 1, 2, 2], ((2, 2, 2),))
    """
    ranks = _as_ranks(arrays)
    CollectiveShape.all_gather(ranks[0].shape, len(ranks))
    dtype = np.result_type(*(x.dtype for x in ranks))
    common = _commonest_chunks(ranks)
    wanted = [x.chunks if x.chunks[1:] == common[1:] else common for x in ranks]
    longest = _longest_sides(ranks, wanted, dtype)
    ranks = [
        rechunk_exactly(x, tuple(map(subdivide, chunks, longest)))
        for x, chunks in zip(ranks, wanted, strict=True)
    ]
    graph = Graph(ranks, "all-gather")
    for x, first in zip(ranks, edges(x.numblocks[0] for x in ranks), strict=False):
        for row, *rest in np.ndindex(x.numblocks):
            source, index = block_of(x, row, *rest), (first + row, *rest)
            if x.dtype == dtype:
                graph.alias("all-gather", index, source)
            else:
                graph.add("all-gather", index, methodcaller("astype", dtype), source)
    rows = tuple(chain.from_iterable(x.chunks[0] for x in ranks))
    return graph.array("all-gather", (rows, *ranks[0].chunks[1:]), meta_like(ranks[0], dtype))


@keeps_kind
def reduce_scatter(arrays: Iterable[Any], op: str = "sum") -> list[Array]:
    """Reduce the ranks' arrays elementwise, and give each rank an equal share of the rows.

    The inputs are cut where they lie, so no task forms the whole reduction. Up to 32 ranks
    are cut into shards. More are cut into about 16 bands of several shards, or left in their
    chunks if those are smaller, so that the tasks grow in proportion to the ranks.

    Parameters
    ----------
    arrays : sequence of array_like
        One array for each rank, of equal shapes, in any chunks. The length of axis 0 must
        be a multiple of the number of ranks.
    op : {"sum", "prod", "min", "max", "mean"}
        The reduction. The dtype is that of NumPy's function over the stacked arrays.

    Returns
    -------
    list of dask.array.Array
        Each rank's shard, in the inputs' commonest chunking cut at the shards' ends.

    See Also
    --------
    all_reduce, all_gather, CollectiveShape

    Examples
    --------
    >>> import dask.array as da, daskheat as dh
    >>> shards = dh.reduce_scatter([da.arange(4), 10 * da.arange(4)])
    >>> [shard.compute().tolist() for shard in shards]
    [[0, 11], [22, 33]]
    """
    ranks = _as_ranks(arrays)
    length = CollectiveShape.reduce_scatter(ranks[0].shape, len(ranks)).output[0]
    total = _reduce("reduce-scatter", ranks, op, in_bands=True)
    return [total[rank * length : (rank + 1) * length] for rank in range(len(ranks))]


def _bands(chunks: Chunks, ranks: int) -> Sizes:
    """Cut the chunks of axis 0 at some ends of the ranks' shards."""
    rows, shard_bounds = chunks[0], edges(balanced(sum(chunks[0]), ranks))
    share = max(1, _BANDS // math.prod(map(len, chunks)))
    most = ranks if ranks <= _MOST_RANKS_CUT_INTO_SHARDS else share
    bands: list[int] = []
    for start, stop in pairwise(edges(rows)):
        if pieces := cover(shard_bounds, start, stop):
            for run in spans(balanced(len(pieces), min(most, len(pieces)))):
                bands.append(pieces[run[-1]].target.stop - pieces[run[0]].target.start)
    return tuple(bands) or (0,)


@keeps_kind
def all_reduce(arrays: Iterable[Any], op: str = "sum") -> Array:
    """Reduce the ranks' arrays elementwise.

    Each chunk is reduced by a tree whose tasks read at most four chunks.

    Parameters
    ----------
    arrays : sequence of array_like
        One array for each rank, of equal shapes, in any chunks.
    op : {"sum", "prod", "min", "max", "mean"}
        The reduction. The dtype is that of NumPy's function over the stacked arrays.

    Returns
    -------
    dask.array.Array
        The reduction, in the inputs' commonest chunking. A chunk is cut further if a wider dtype
        makes it over four times the larger of the biggest input chunk and ``array.chunk-size``.

    See Also
    --------
    reduce_scatter, all_gather

    Examples
    --------
    >>> import dask.array as da, daskheat as dh
    >>> dh.all_reduce([da.arange(3), da.full(3, 2)], "mean").compute().tolist()
    [1.0, 1.5, 2.0]
    """
    return _reduce("all-reduce", _as_ranks(arrays), op)


def _reduce(label: str, ranks: Sequence[Array], op: str, in_bands: bool = False) -> Array:
    """Bring ``ranks`` into one chunking, and reduce each block by a tree."""
    op, common = as_choice(op, "op", _UFUNCS), np.result_type(*(x.dtype for x in ranks))
    try:
        dtype = getattr(np, op)(np.zeros((2, 1), common), axis=0).dtype
    except TypeError as error:
        raise TypeError(
            f"op={op!r} is not defined for arrays of dtype {common}; convert them with astype"
        ) from error
    # As in NumPy, the sum behind a half-precision mean must not overflow.
    working = np.dtype(np.float32) if op == "mean" and dtype == np.float16 else dtype
    chunks = _commonest_chunks(ranks)
    chunks = tuple(map(subdivide, chunks, _longest_sides(ranks, [chunks], working)))
    if in_bands:
        chunks = (_bands(chunks, len(ranks)), *chunks[1:])
    ranks = [rechunk_exactly(x, chunks) for x in ranks]
    graph = Graph(ranks, label, op, chunks)

    def add(index: tuple[int, ...], node: tuple[int, int], group: Sequence[TaskRef]) -> TaskRef:
        return graph.add(f"{label}-partial", index + node, _combine, op, working, *group)

    for index in np.ndindex(*map(len, chunks)):
        blocks = [block_of(x, *index) for x in ranks]
        parts = reduce_tree(blocks, _FAN_IN, partial(add, index), leave=_FAN_IN)
        if op == "mean":
            graph.add(label, index, _average, len(ranks), working, dtype, *parts)
        else:
            graph.add(label, index, _combine, op, dtype, *parts)
    return graph.array(label, chunks, meta_like(ranks[0], dtype))


def _combine(op: str, dtype: np.dtype[Any], *chunks: Chunk) -> Chunk:
    """Reduce equal-shaped ``chunks`` elementwise into a new one of ``dtype``."""
    for chunk in chunks:
        # An array's meta can be wrong, and the mask would be dropped silently.
        require_dense_chunk(chunk)
    xp = namespace(chunks[0])
    total = xp.array(chunks[0], dtype=dtype)
    for chunk in chunks[1:]:
        getattr(xp, _UFUNCS[op])(total, chunk, out=total)
    return total


def _average(count: int, working: np.dtype[Any], dtype: np.dtype[Any], *sums: Chunk) -> Chunk:
    """Add partial ``sums`` of ``count`` ranks in ``working``, and return their mean."""
    total = _combine("mean", working, *sums)
    total /= count
    return total.astype(dtype, copy=False)


def _as_ranks(arrays: Iterable[Any]) -> list[Array]:
    # One array would be taken apart row by row, which is rarely what was meant.
    if hasattr(arrays, "shape") or isinstance(arrays, str | Mapping) or not np.iterable(arrays):
        remedy = "for one rank, pass [x]"
        if is_array(arrays):
            remedy += ", and for the ranks of a split array with equal chunks, x.blocks.ravel()"
        elif isinstance(arrays, Mapping):
            remedy = "pass its values, in rank order"
        elif getattr(arrays, "ndim", 0):
            remedy += ", and for a rank in each row, list(x)"
        raise TypeError(
            f"arrays must be a list with one array for each rank, got {type(arrays).__name__}; "
            + remedy
        )
    named = {f"arrays[{rank}]": as_dense(x, f"arrays[{rank}]") for rank, x in enumerate(arrays)}
    ranks = list(named.values())
    if not ranks:
        raise ValueError("arrays is empty; give one array for each rank, and at least one")
    for rank, (name, x) in enumerate(named.items()):
        require_known_chunks(x, name)
        require_same_device(**{"arrays[0]": ranks[0], name: x})
        if x.shape != ranks[0].shape:
            raise ValueError(
                f"arrays must have equal shapes, but rank {rank} has {x.shape} and rank 0 has "
                f"{ranks[0].shape}; pad or trim them to one shape"
            )
    return ranks


def _commonest_chunks(ranks: Sequence[Array]) -> Chunks:
    """Return the chunking that most ranks have; the lowest rank's among equals."""
    # Cutting wherever any rank does would turn rows and columns into single elements.
    chunks: Chunks = Counter(x.chunks for x in ranks).most_common(1)[0][0]
    return chunks


def _longest_sides(
    ranks: Sequence[Array], chunkings: Sequence[Chunks], dtype: np.dtype[Any]
) -> list[int]:
    """Return how long a chunk may be on each axis, once it is widened to ``dtype``."""
    sides = [max(1, *map(max, axis)) for axis in zip(*chunkings, strict=True)]
    most = max(1, budget_of(dtype, *ranks).limit)
    while math.prod(sides) > most:
        axis = sides.index(max(sides))
        sides[axis] = ceil_div(sides[axis], 2)
    return sides
