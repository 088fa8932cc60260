"""The tasks of a stencil: each exchange of ghost cells is followed by several steps on a block."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from daskheat.core.adapter import Array, TaskRef, inline
from daskheat.core.graph import Graph
from daskheat.core.tasks import after
from daskheat.indexing.cuts import spans
from daskheat.windows.graph import stream_frames
from daskheat.windows.halo.boundaries import Padded
from daskheat.windows.halo.exchange import Store, build_block, exchange
from daskheat.windows.halo.plan import PaddedAxis
from daskheat.windows.stencil.kernels import Scheme, advance_block
from daskheat.windows.stencil.plan import Plan
from daskheat.windows.stencil.snapshots import Snapshots


def add_steps(
    graph: Graph,
    func: Callable[..., Any],
    scheme: Scheme,
    plan: Plan,
    steps: range,
    every: int | None,
    operands: Sequence[Padded],
    labels: Sequence[str],
) -> None:
    """Add a task for each block and exchange, and each stepped array's result under its label."""
    count, inputs = len(labels), [operand.array for operand in operands]
    shared = graph.constant("stencil-func", func)
    cells = list(map(spans, plan.chunks))
    numblocks = list(map(len, cells))
    touching = [a for a, axis in enumerate(scheme.axes[0]) if any(axis.depth)]
    stores = list(map(Store.of, inputs))
    # Fields are read in the same way for all exchanges with the same number of steps.
    fields: dict[int, list[Any]] = {}

    def padded_blocks(i: int, turn: int, length: int) -> list[Any]:
        _, axes, walls = operands[i]
        frames = [[scheme.frames(a, c, length)[0] for c in row] for a, row in enumerate(cells)]
        blocks = exchange(graph, "stencil-edges", (turn, i), stores[i], axes, frames, walls)
        return [inline(build_block, *arguments) for arguments in blocks]

    between = every or len(steps)
    snapshots = Snapshots(graph, plan.chunks, touching, len(steps) // every) if every else None
    for turn, run in enumerate(plan.runs(steps, between)):
        if len(run) not in fields:
            fields[len(run)] = [padded_blocks(i, turn, len(run)) for i in range(count, len(inputs))]
        padded = [*(padded_blocks(i, turn, len(run)) for i in range(count)), *fields[len(run)]]
        grid = np.ndindex(*numblocks)
        taken, since = divmod(run.start - steps.start, between)
        for n, (index, block, *own) in enumerate(zip(grid, product(*cells), *padded, strict=True)):
            barrier = snapshots.barrier(taken - 1, index) if snapshots and not since else None
            waiting = inline(after, barrier, shared) if barrier else shared
            task = advance_block, waiting, scheme, block, run
            graph.add_tile("stencil-steps", (turn, *index), (0, n), *task, *own)
        ref = partial(graph.ref, "stencil-steps", turn)
        for i in range(count):
            stores[i] = Store(ref, plan.chunks, stores[i].meta, i if scheme.returns_tuple else None)
        if since + len(run) < between:
            continue
        if not taken:
            stream_frames(graph, "stencil-steps", numblocks, touching, inputs, (turn,))
        if snapshots:
            states = {
                label: (x.chunks, _in_chunks(graph, "stencil-state", (turn, i), x, stores[i]))
                for i, (label, x) in enumerate(zip(labels, inputs, strict=False))
            }
            snapshots.add(taken, states)
    for label, x, store in zip(() if snapshots else labels, inputs, stores, strict=False):
        for index, result in _in_chunks(graph, label, (), x, store).items():
            if graph.ref(label, *index) not in graph:
                graph.alias(label, index, result)


def _in_chunks(
    graph: Graph, label: str, lead: tuple[int, ...], like: Array, store: Store
) -> dict[tuple[int, ...], TaskRef]:
    """Return the array in ``store`` in the chunks of ``like``, by new tasks if it has others."""
    grid = np.ndindex(like.numblocks)
    if store.member is None and store.chunks == like.chunks:
        return {index: store.ref(*index) for index in grid}
    axes = list(map(PaddedAxis, like.shape))
    frames = [[(cells,) for cells in spans(sizes)] for sizes in like.chunks]
    tag = -1, store.member or 0, *lead
    blocks = exchange(graph, "stencil-edges", tag, store, axes, frames, {})
    return {
        index: graph.add(label, (*lead, *index), build_block, *arguments)
        for index, arguments in zip(grid, blocks, strict=True)
    }
