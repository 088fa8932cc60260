"""Leading axes: small matrices go many to a task, large ones get a graph each."""

import math
from collections.abc import Callable, Sequence
from operator import getitem
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import TaskRef

from daskheat.graph import Graph, meta_like
from daskheat.layouts.cuts import Sizes
from daskheat.layouts.qr_plan import regroup
from daskheat.rechunking import rechunk_exactly

# Up to this many elements, tiling one matrix of a batch costs more than it gains.
_SMALL_ELEMENTS = 2**20


def is_small_batch(a: da.Array, elements: int, budget: int) -> bool:
    """Tell whether `map_stacks` suits a batch that needs ``elements`` for each matrix."""
    return a.ndim > 2 and (elements <= min(budget, _SMALL_ELEMENTS) or 0 in a.shape[:-2])


def map_stacks(
    label: str,
    kernel: Callable[..., tuple[Any, ...]],
    options: Sequence[Any],
    operands: Sequence[da.Array],
    results: Sequence[tuple[tuple[int, ...], np.dtype]],
    budget: int,
) -> list[da.Array]:
    """Run ``kernel(*options, *stacks)`` on stacks of whole matrices.

    ``operands`` share their batch shape. ``results`` gives the shape, after the batch axes,
    and the dtype of each array that the kernel returns.
    """
    shapes = [x.shape[-2:] for x in operands] + [shape for shape, _ in results]
    room = max(1, budget // max(1, *map(math.prod, shapes)))
    batch: list[Sizes] = []
    for sizes in reversed(operands[0].chunks[:-2]):
        batch.insert(0, regroup(sizes, min(room, max(sizes))))
        room //= max(1, *batch[0])
    stacks = [rechunk_exactly(x, (*batch, *zip(x.shape[-2:])), "tasks") for x in operands]
    graph = Graph(stacks, label, kernel.__name__, options)
    parts = [f"{label}-{word}" for word in ("first", "second", "third")]
    for index in np.ndindex(*map(len, batch)):
        chunks = (TaskRef((x.name, *index, 0, 0)) for x in stacks)
        key = graph.add(f"{label}-stack", index, kernel, *options, *chunks)
        for i, (shape, _) in enumerate(results):
            graph.add(parts[i], (*index, *(0,) * len(shape)), getitem, TaskRef(key), i)
    return [
        graph.array(part, (*batch, *((n,) for n in shape)), meta_like(operands[0], dtype))
        for part, (shape, dtype) in zip(parts, results, strict=False)
    ]


def map_matrices(func: Callable[..., Sequence[da.Array]], *operands: da.Array) -> list[da.Array]:
    """Call ``func`` on each matrix of the batch, if there is one, and stack its results."""
    if operands[0].ndim == 2:
        return list(func(*operands))
    each = [map_matrices(func, *(x[i] for x in operands)) for i in range(operands[0].shape[0])]
    return [da.stack(results) for results in zip(*each, strict=True)]


def with_chunks(x: da.Array, axis: int, sizes: Sizes) -> da.Array:
    """Return ``x`` with these chunk sizes along ``axis``."""
    chunks = list(x.chunks)
    chunks[axis] = sizes
    return rechunk_exactly(x, tuple(chunks), "tasks")


def in_one_chunk(x: da.Array) -> da.Array:
    """Return ``x`` as a single chunk."""
    return rechunk_exactly(x, tuple(zip(x.shape)), "tasks")
