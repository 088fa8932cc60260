"""Leading axes: small matrices go many to a task, large ones get a graph each."""

import math
from collections.abc import Callable, Sequence
from operator import getitem
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import TaskRef

from daskheat.graph import Graph, Key, meta_like
from daskheat.layouts.cuts import Sizes
from daskheat.layouts.qr_plan import regroup
from daskheat.rechunking import rechunk_exactly

# Up to this many elements, tiling one matrix of a batch costs more than it gains.
_SMALL_ELEMENTS = 2**20


def is_small_batch(a: da.Array, elements: int, budget: int) -> bool:
    """Tell whether `map_stacks` suits a batch that needs ``elements`` for each matrix."""
    return a.ndim > 2 and (elements <= min(budget, _SMALL_ELEMENTS) or 0 in a.shape[:-2])


def _in_stacks(x: da.Array, batch: Sequence[Sizes]) -> da.Array:
    own = zip(x.shape[:-2], batch[len(batch) + 2 - x.ndim :], strict=True)
    chunks = [(1,) if length == 1 else sizes for length, sizes in own]
    return rechunk_exactly(x, (*chunks, *zip(x.shape[-2:])), "tasks")


def _stack_key(x: da.Array, index: Sequence[int]) -> Key:
    own = zip(x.numblocks[:-2], index[len(index) + 2 - x.ndim :], strict=True)
    return (x.name, *(i if count > 1 else 0 for count, i in own), 0, 0)


def map_stacks(
    label: str,
    kernel: Callable[..., tuple[Any, ...]],
    options: Sequence[Any],
    operands: Sequence[da.Array],
    results: Sequence[tuple[tuple[int, ...], np.dtype]],
    budget: int,
) -> list[da.Array]:
    """Run ``kernel(*options, *stacks)`` on stacks of whole matrices.

    The batch axes of ``operands`` broadcast, and the kernel gets them unexpanded. ``results``
    gives the shape, after the batch axes, and the dtype of each array that it returns.
    """
    shapes = [x.shape[-2:] for x in operands] + [shape for shape, _ in results]
    room = max(1, budget // max(1, *map(math.prod, shapes)))
    batch: list[Sizes] = []
    for axis in range(3, max(x.ndim for x in operands) + 1):
        cuts = [x.chunks[-axis] for x in operands if x.ndim >= axis]
        sizes = next((sizes for sizes in cuts if sum(sizes) != 1), cuts[0])
        batch.insert(0, regroup(sizes, min(room, max(sizes))))
        room //= max(1, *batch[0])
    stacks = [_in_stacks(x, batch) for x in operands]
    graph = Graph(stacks, label, kernel.__name__, options)
    parts = [f"{label}-{i}" for i in range(len(results))]
    for index in np.ndindex(*map(len, batch)):
        chunks = (TaskRef(_stack_key(x, index)) for x in stacks)
        key = graph.add(f"{label}-stack", index, kernel, *options, *chunks)
        for i, (shape, _) in enumerate(results):
            graph.add(parts[i], (*index, *(0,) * len(shape)), getitem, TaskRef(key), i)
    return [
        graph.array(part, (*batch, *((n,) for n in shape)), meta_like(operands[0], dtype))
        for part, (shape, dtype) in zip(parts, results, strict=True)
    ]


def map_matrices(func: Callable[..., Sequence[da.Array]], *operands: da.Array) -> list[da.Array]:
    """Call ``func`` on each matrix of the batch, if there is one, and stack its results."""
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in operands))
    if not batch:
        return list(func(*operands))
    each = [
        map_matrices(func, *(x[i % len(x)] if x.ndim > len(batch) + 1 else x for x in operands))
        for i in range(batch[0])
    ]
    return [da.stack(results) for results in zip(*each, strict=True)]


def with_chunks(x: da.Array, axis: int, sizes: Sizes) -> da.Array:
    """Return ``x`` with these chunk sizes along ``axis``."""
    chunks = list(x.chunks)
    chunks[axis] = sizes
    return rechunk_exactly(x, tuple(chunks), "tasks")


def in_one_chunk(x: da.Array) -> da.Array:
    """Return ``x`` as a single chunk."""
    return rechunk_exactly(x, tuple(zip(x.shape)), "tasks")
