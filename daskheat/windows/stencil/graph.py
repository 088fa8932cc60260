"""The rounds of a stencil: one exchange of ghost cells, then several steps on each block."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from daskheat.backends.copies import empty_tile
from daskheat.core.adapter import Array, List, inline, meta_like
from daskheat.core.graph import Graph
from daskheat.indexing.cuts import spans
from daskheat.windows.halo.graph import Store, exchange, profile_reads
from daskheat.windows.halo.kernels import Constants, build_block
from daskheat.windows.halo.plan import PaddedAxis, Side, fill_from_chunks
from daskheat.windows.stencil.kernels import Scheme, advance_block, with_step_axis
from daskheat.windows.stencil.plan import Plan


class Operand(NamedTuple):
    """A stepped array or a field, with all that fills its ghost cells."""

    array: Array
    axes: tuple[PaddedAxis, ...]
    constants: Constants
    profiles: Mapping[Side, Array]


def add_rounds(
    graph: Graph,
    func: Callable[..., Any],
    scheme: Scheme,
    plan: Plan,
    steps: range,
    every: int,
    operands: Sequence[Operand],
) -> Iterator[list[Store]]:
    """Add a task for each block and exchange. Yield where the arrays are after ``every`` steps."""
    count = len(scheme.axes)
    shared = graph.constant("stencil-func", func)
    cells = list(map(spans, plan.chunks))
    stores = [Store.of(operand.array) for operand in operands]
    # Fields are read in the same way in all rounds of one length.
    field_reads: dict[int, list[Any]] = {}

    def reads_of(i: int, turn: int, length: int) -> list[Any]:
        _, axes, constants, profiles = operands[i]
        frames = [[scheme.frames(a, c, length)[0] for c in row] for a, row in enumerate(cells)]
        fillings = list(map(fill_from_chunks, axes, frames, stores[i].chunks))
        layers = profile_reads(profiles, axes, frames)
        tag = turn, i
        return list(exchange(graph, "stencil-edges", tag, stores[i], fillings, constants, layers))

    for turn, run in enumerate(plan.runs(steps, every)):
        if len(run) not in field_reads:
            field_reads[len(run)] = [reads_of(i, turn, len(run)) for i in range(count, len(stores))]
        reads = [*(reads_of(i, turn, len(run)) for i in range(count)), *field_reads[len(run)]]
        grid = np.ndindex(*map(len, cells))
        for index, block, *own in zip(grid, product(*cells), *reads, strict=True):
            recipes, results = zip(*own, strict=True)
            arguments = shared, scheme, block, run, recipes, List(*results)
            graph.add("stencil-steps", (turn, *index), advance_block, *arguments)
        ref = partial(graph.ref, "stencil-steps", turn)
        stores[:count] = [
            Store(ref, plan.chunks, store.itemsize, i if scheme.returns_tuple else None)
            for i, store in enumerate(stores[:count])
        ]
        if (run.stop - steps.start) % every == 0:
            yield stores[:count]


def add_result(
    graph: Graph, label: str, like: Array, store: Store, snapshot: int | None = None
) -> None:
    """Add the tasks that give the array in ``store`` the chunks of ``like``.

    With ``snapshot``, that is their place on a new first axis.
    """
    grid = np.ndindex(like.numblocks)
    if store.member is None and store.chunks == like.chunks:
        for index in grid:
            if snapshot is None:
                graph.alias(label, index, store.ref(*index))
            else:
                graph.add(label, (snapshot, *index), with_step_axis, store.ref(*index))
        return
    fillings = [
        fill_from_chunks(PaddedAxis(sum(new), (0, 0), ("none", "none")), zip(spans(new)), old)
        for new, old in zip(like.chunks, store.chunks, strict=True)
    ]
    meta = meta_like(like)
    tag = -1 - (snapshot or 0), store.member or 0
    blocks = exchange(graph, "stencil-edges", tag, store, fillings)
    for index, (recipe, results) in zip(grid, blocks, strict=True):
        if snapshot is None:
            graph.add(label, index, build_block, meta, recipe, results)
        else:
            block = inline(build_block, meta, recipe, results)
            graph.add(label, (snapshot, *index), with_step_axis, block)


def empty_snapshots(like: Array, count: int) -> Array:
    """Return ``count`` snapshots of ``like``, where that makes no cells."""
    graph, meta = Graph([like], "stencil", count), meta_like(like)
    chunks = ((1,) * count or (0,), *like.chunks)
    for index in np.ndindex(*map(len, chunks)):
        shape = tuple(sizes[i] for sizes, i in zip(chunks, index, strict=True))
        graph.add("stencil", index, empty_tile, meta, shape)
    return graph.array("stencil", chunks, meta)
