"""The tasks of a stencil: each exchange of ghost cells is followed by several steps on a block."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from daskheat.core.adapter import Array, List, TaskRef, inline, meta_like
from daskheat.core.graph import Graph, after
from daskheat.indexing.cuts import spans
from daskheat.windows.graph import stream_frames
from daskheat.windows.halo.graph import Store, exchange, profile_reads
from daskheat.windows.halo.kernels import Constants, build_block
from daskheat.windows.halo.plan import PaddedAxis, Side, fill_from_chunks
from daskheat.windows.stencil.kernels import Scheme, advance_block
from daskheat.windows.stencil.plan import Plan
from daskheat.windows.stencil.snapshots import Snapshots


class Operand(NamedTuple):
    """A stepped array or a field, with all that fills its ghost cells."""

    array: Array
    axes: tuple[PaddedAxis, ...]
    constants: Constants
    profiles: Mapping[Side, Array]


def add_steps(
    graph: Graph,
    func: Callable[..., Any],
    scheme: Scheme,
    plan: Plan,
    steps: range,
    every: int | None,
    operands: Sequence[Operand],
    labels: Sequence[str],
) -> None:
    """Add a task for each block and exchange, and each stepped array's result under its label."""
    count = len(scheme.axes)
    shared = graph.constant("stencil-func", func)
    cells = list(map(spans, plan.chunks))
    numblocks = list(map(len, cells))
    touching = [a for a, axis in enumerate(scheme.axes[0]) if any(axis.depth)]
    stores = [Store.of(operand.array) for operand in operands]
    # Fields are read in the same way for all exchanges with the same number of steps.
    field_reads: dict[int, list[Any]] = {}

    def reads_of(i: int, turn: int, length: int) -> list[Any]:
        _, axes, constants, profiles = operands[i]
        frames = [[scheme.frames(a, c, length)[0] for c in row] for a, row in enumerate(cells)]
        fillings = list(map(fill_from_chunks, axes, frames, stores[i].chunks))
        layers = profile_reads(profiles, axes, frames)
        tag = turn, i
        return list(exchange(graph, "stencil-edges", tag, stores[i], fillings, constants, layers))

    between = every or len(steps)
    snapshots = Snapshots(graph, plan.chunks, touching, len(steps) // every) if every else None
    for turn, run in enumerate(plan.runs(steps, between)):
        if len(run) not in field_reads:
            field_reads[len(run)] = [reads_of(i, turn, len(run)) for i in range(count, len(stores))]
        reads = [*(reads_of(i, turn, len(run)) for i in range(count)), *field_reads[len(run)]]
        grid = np.ndindex(*numblocks)
        taken, since = divmod(run.start - steps.start, between)
        for index, block, *own in zip(grid, product(*cells), *reads, strict=True):
            recipes, results = zip(*own, strict=True)
            barrier = snapshots.barrier(taken - 1, index) if snapshots and not since else None
            arguments = (
                inline(after, barrier, shared) if barrier else shared,
                scheme,
                block,
                run,
                recipes,
                List(*results),
            )
            graph.add("stencil-steps", (turn, *index), advance_block, *arguments)
        ref = partial(graph.ref, "stencil-steps", turn)
        stores[:count] = [
            Store(ref, plan.chunks, store.itemsize, i if scheme.returns_tuple else None)
            for i, store in enumerate(stores[:count])
        ]
        if since + len(run) < between:
            continue
        if not taken:
            inputs = [operand.array for operand in operands]
            stream_frames(graph, "stencil-steps", numblocks, touching, inputs, (turn,))
        likes = [operand.array for operand in operands[:count]]
        if snapshots:
            states = {
                label: (like.chunks, _in_chunks(graph, "stencil-state", (turn, i), like, stores[i]))
                for i, (label, like) in enumerate(zip(labels, likes, strict=True))
            }
            snapshots.add(taken, states)
        else:
            for label, like, store in zip(labels, likes, stores, strict=False):
                _add_result(graph, label, like, store)


def _add_result(graph: Graph, label: str, like: Array, store: Store) -> None:
    for index, block in _in_chunks(graph, label, (), like, store).items():
        if graph.ref(label, *index) not in graph:
            graph.alias(label, index, block)


def _in_chunks(
    graph: Graph, label: str, lead: tuple[int, ...], like: Array, store: Store
) -> dict[tuple[int, ...], TaskRef]:
    """Return the array in ``store`` in the chunks of ``like``, by new tasks if it has others."""
    grid = np.ndindex(like.numblocks)
    if store.member is None and store.chunks == like.chunks:
        return {index: store.ref(*index) for index in grid}
    fillings = [
        fill_from_chunks(PaddedAxis(sum(new), (0, 0), ("none", "none")), zip(spans(new)), old)
        for new, old in zip(like.chunks, store.chunks, strict=True)
    ]
    meta = meta_like(like)
    blocks = exchange(graph, "stencil-edges", (-1, store.member or 0, *lead), store, fillings)
    return {
        index: graph.add(label, (*lead, *index), build_block, meta, recipe, results)
        for index, (recipe, results) in zip(grid, blocks, strict=True)
    }
