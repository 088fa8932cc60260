"""Leading axes: small matrices go many to a task, large ones get a graph each."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from operator import getitem
from typing import Any

import numpy as np

from daskheat.core.adapter import Array, TaskRef, block_of, inline, meta_like, stack
from daskheat.core.graph import Graph
from daskheat.core.rechunk import rechunk_exactly
from daskheat.core.tasks import after
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Chunks, Sizes, edges, nearly_even, regroup
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.plan import fits

# Up to this many elements, tiling one matrix of a batch costs more than it gains.
_SMALL_ELEMENTS = 2**20


def is_small_batch(shape: Sequence[int], elements: int, budget: Budget) -> bool:
    """Tell whether `map_stacks` suits a batch that needs ``elements`` for each matrix."""
    return len(shape) > 2 and (elements <= min(budget.cells, _SMALL_ELEMENTS) or 0 in shape[:-2])


def batch_chunks(operands: Sequence[Array]) -> Chunks:
    """Return the chunks of the broadcast batch axes, each from the first operand that spans it."""
    found: list[Sizes] = []
    for axis in range(3, max(x.ndim for x in operands) + 1):
        cuts = [x.chunks[-axis] for x in operands if x.ndim >= axis]
        found.insert(0, next((sizes for sizes in cuts if sum(sizes) != 1), cuts[0]))
    return tuple(found)


def in_chunks(x: Array, operands: Sequence[Array], last: Chunks, budget: Budget) -> Array:
    """Return a result in the operands' batch chunks, and the chunks ``last`` on its other axes.

    Where blocks would pass the size limit, the batch is cut further, in regular chunks.
    """
    if math.isnan(x.size):
        return rechunk_exactly(x, last, "tasks")
    batch = list(batch_chunks(operands))
    for axis, sizes in enumerate(batch):
        if not fits((*batch, *last), budget):
            others = math.prod(map(max, (*batch, *last))) // max(sizes)
            batch[axis] = nearly_even(sum(sizes), budget.for_results.cells // others)
    return rechunk_exactly(x, (*batch, *last), "tasks")


def _in_stacks(x: Array, batch: Sequence[Sizes]) -> Array:
    own = zip(x.shape[:-2], batch[len(batch) + 2 - x.ndim :], strict=True)
    chunks = [(1,) if length == 1 else sizes for length, sizes in own]
    return rechunk_exactly(x, (*chunks, *zip(x.shape[-2:])), "tasks")


def _stack_of(x: Array, index: Sequence[int]) -> TaskRef:
    own = zip(x.numblocks[:-2], index[len(index) + 2 - x.ndim :], strict=True)
    return block_of(x, *(i if count > 1 else 0 for count, i in own), 0, 0)


def map_stacks(
    label: str,
    kernel: Callable[..., tuple[Any, ...]],
    options: Sequence[Any],
    operands: Sequence[Array],
    results: Sequence[tuple[tuple[int, ...], np.dtype]],
    budget: Budget,
    place: Place | None = None,
    check: Callable[..., None] | None = None,
    shares_operands: bool = False,
) -> list[Array]:
    """Run ``kernel(*options, *stacks)`` on stacks of whole matrices.

    The batch axes of ``operands`` broadcast, and the kernel gets them unexpanded. ``results``
    gives the shape, after the batch axes, and the dtype of each array that it returns.

    With a ``place``, the kernel's first argument is its stack's position in the batch, for error
    messages. If there is a ``check(place, *stacks)``, that gets it instead, and runs before the
    kernel; on a GPU in a task of its own, so that each task waits for the device only once.
    With ``shares_operands``, an operand that is a single matrix does not limit a stack's size.
    """
    own = [x for x in operands if not shares_operands or math.prod(x.shape[:-2]) > 1]
    shapes = [x.shape[-2:] for x in own] + [shape for shape, _ in results]
    room = max(1, budget.cells // max(1, *map(math.prod, shapes)))
    batch: list[Sizes] = []
    for sizes in reversed(batch_chunks(operands)):
        batch.insert(0, regroup(sizes, min(room, max(sizes))))
        room //= max(1, *batch[0])
    stacks = [_in_stacks(x, batch) for x in operands]
    graph = Graph(stacks, label, kernel.__name__, options, place, budget.on_gpu)
    parts = [f"{label}-{i}" for i in range(len(results))]
    origins = product(*(edges(sizes)[:-1] for sizes in batch))
    for index, origin in zip(np.ndindex(*map(len, batch)), origins, strict=True):
        located = [] if place is None else [place._replace(origin=place.origin + origin)]
        chunks: list[Any] = [_stack_of(x, index) for x in stacks]
        if check:
            run = partial(graph.add, f"{label}-check", index) if budget.on_gpu else inline
            chunks[0] = inline(after, run(check, *located, *chunks), chunks[0])
            located = []
        result = graph.add(f"{label}-stack", index, kernel, *located, *options, *chunks)
        for i, (shape, _) in enumerate(results):
            graph.add(parts[i], (*index, *(0,) * len(shape)), getitem, result, i)
    return [
        graph.array(part, (*batch, *((n,) for n in shape)), meta_like(operands[0], dtype))
        for part, (shape, dtype) in zip(parts, results, strict=True)
    ]


def map_matrices(func: Callable[..., Sequence[Array]], *operands: Array) -> list[Array]:
    """Call ``func(place, *matrices)`` for each member of the batch, and stack its results.

    ``place`` is that of the first operand's matrix.
    """
    return list(_visit(func, operands[0].shape, (), operands))


# This is not nested in `map_matrices`: a recursive closure is a reference cycle, which would keep
# persisted operands on the workers.
def _visit(
    func: Callable[..., Sequence[Array]],
    shape: tuple[int, ...],
    origin: tuple[int, ...],
    arrays: Sequence[Array],
) -> Sequence[Array]:
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in arrays))
    if not batch:
        return func(Place.of(shape, origin), *arrays)
    each = []
    for i in range(batch[0]):
        members = [x[i % len(x)] if x.ndim > len(batch) + 1 else x for x in arrays]
        each.append(_visit(func, shape, (*origin, i), members))
    return [stack(results) for results in zip(*each, strict=True)]


def with_chunks(x: Array, axis: int, sizes: Sizes) -> Array:
    """Return ``x`` with these chunk sizes along ``axis``."""
    chunks = list(x.chunks)
    chunks[axis] = sizes
    return rechunk_exactly(x, tuple(chunks), "tasks")
