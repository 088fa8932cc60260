"""The tasks of blending: each window goes through ``func`` once, and only sums travel."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from daskheat.core.adapter import Array, meta_like
from daskheat.core.graph import Graph, pausing_gc
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Chunks
from daskheat.windows.blend.kernels import blend_block, sum_outputs
from daskheat.windows.blend.plan import Layout, blended_counts, extents, layout_of, summands
from daskheat.windows.fold.plan import places
from daskheat.windows.graph import WindowSource, stream_frames
from daskheat.windows.mapping.kernels import Batching
from daskheat.windows.plan.chunks import fit
from daskheat.windows.plan.geometry import Windows


@pausing_gc()
def blend_graph(
    func: Callable[..., Any],
    x: Array,
    padded: Array,
    windows: dict[int, Windows],
    plan: Batching,
    weights: np.ndarray,
    dtype: np.dtype[Any],
) -> Array:
    """Return the blend of the windows of ``padded``, on the cells and in the chunks of ``x``."""
    new_core = plan.out_shape[: -len(windows)]
    layout = layout_of(x.ndim, plan.axes, plan.core, len(new_core))
    original = WindowSource(x)
    sums, counts = _sums(func, padded, windows, plan, layout, weights, original.budget)

    source = WindowSource(sums)
    chunks = _result_chunks(original, plan, layout, dtype)
    graph = Graph([sums], "blend", chunks, dtype)
    shared = graph.constant("blend-weights", weights)
    folded = {layout.outer[a]: (along, counts[a]) for a, along in windows.items()}
    placed = {a: places(a, along, chunks[a]) for a, (along, _) in folded.items()}
    pieces = [
        summands(*folded[a], sizes) if a in folded else source.plain_pieces(a, sizes)
        for a, sizes in enumerate(chunks)
    ]
    known = [a for a, length in enumerate(sums.shape) if not math.isnan(length)]
    for index in np.ndindex(*map(len, chunks)):
        reads = source.fetch(graph, "blend-rim", [pieces[a][i] for a, i in enumerate(index)])
        sides = {a: chunks[a][index[a]] for a in known}
        where = tuple(placed[a][index[a]] for a in folded)
        graph.add("blend", index, blend_block, *reads, sides, where, shared, dtype)
    stream_frames(graph, "blend", list(map(len, chunks)), [*folded, *layout.core], [sums])
    return graph.array("blend", source.restore_unknown(chunks), meta_like(x, dtype))


def _sums(
    func: Callable[..., Any],
    x: Array,
    windows: dict[int, Windows],
    plan: Batching,
    layout: Layout,
    weights: np.ndarray,
    budget: Budget,
) -> tuple[Array, Chunks]:
    """Return the sums of blocks of windows side by side, and the blocks with windows counted."""
    source, outer, order = WindowSource(x), list(layout.outer), layout.order
    new_core, dtype = plan.out_shape[: -len(windows)], np.result_type(plan.dtype, weights.dtype)
    cell_bytes = max(
        x.itemsize * math.prod(x.shape[a] for a in plan.core), dtype.itemsize * math.prod(new_core)
    )
    outer_windows = {outer.index(a): along for a, along in windows.items()}
    working = blended_counts(
        tuple(source.chunks[a] for a in outer), outer_windows, cell_bytes, budget
    )
    counts = tuple(working[outer.index(a)] if a in outer else (n,) for a, n in enumerate(x.shape))

    graph = Graph([x], "blend-windows", func, list(windows.items()), tuple(plan), counts, weights)
    shared = graph.constant("blend-func", func)
    rest = plan, layout, graph.constant("blend-weights", weights)
    for block, pieces, runs in source.blocks(counts, windows):
        reads = source.fetch(graph, "blend-piece", pieces)
        index = [block[a] for a in outer] + [0] * len(new_core)
        place = [index[i] for i in order]
        graph.add("blend-windows", place, sum_outputs, shared, *reads, runs, *rest)
    declared = source.restore_unknown(counts)
    for a, along in windows.items():
        declared[a] = tuple(map(len, extents(along, counts[a])))
    chunks = [*(declared[a] for a in outer), *zip(new_core)]
    return graph.array("blend-windows", [chunks[i] for i in order], meta_like(x, dtype)), counts


def _result_chunks(
    source: WindowSource, plan: Batching, layout: Layout, dtype: np.dtype[Any]
) -> Chunks:
    """Return the input's chunks. A core axis of a new length is cut only to fit the budget."""
    chunks = {new: source.chunks[old] for old, new in layout.outer.items()}
    changed = []
    for axis, length in zip(layout.core, plan.out_shape, strict=False):
        is_kept = len(layout.core) == len(plan.core) and sum(source.chunks[axis]) == length
        chunks[axis] = source.chunks[axis] if is_kept else (length,)
        changed += [] if is_kept else [axis]
    ordered = tuple(chunks[axis] for axis in sorted(chunks))
    return fit(ordered, math.prod, source.budget.of(dtype.itemsize), [changed])
