"""Adding up a function's weighted outputs as they come, and dividing by the weights."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.copies import Placements
from daskheat.windows.blend.plan import Layout
from daskheat.windows.fold.kernels import add_parts, fold_axis, total_weight
from daskheat.windows.fold.plan import Place
from daskheat.windows.kernels import gather_extent
from daskheat.windows.mapping.kernels import Batching, map_batches
from daskheat.windows.plan.geometry import WindowRun


def sum_outputs(
    func: Callable[[Chunk], Chunk],
    placements: Placements,
    chunks: Sequence[Chunk],
    runs: Sequence[Sequence[WindowRun]],
    plan: Batching,
    layout: Layout,
    weights: np.ndarray,
) -> Chunk:
    """Return the weighted sum of ``func`` of each window, on the cells that the pieces span."""
    extent = gather_extent(placements, chunks)
    xp, order = namespace(extent), layout.order
    ndim, dtype = len(order), np.result_type(plan.dtype, weights.dtype)
    shape = [*(extent.shape[axis] for axis in layout.outer), *plan.out_shape]
    sums = xp.zeros([shape[i] for i in order], dtype=dtype)
    factors = xp.asarray(weights)
    for box, results in map_batches(func, extent, runs, plan):
        starts = {axis: run.starts for axis, run in zip(layout.outer.values(), box, strict=True)}
        target = [starts.get(axis, slice(None)) for axis in range(ndim)]
        part = (results * factors).transpose(*order, *range(ndim, results.ndim))
        for axis, width in zip(map(layout.outer.__getitem__, plan.axes), plan.widths, strict=True):
            first, stop, step = starts[axis].start, starts[axis].stop, starts[axis].step
            target[axis] = slice(first, stop - 1 + width)
            if part.shape[axis] == 1:
                part = part.swapaxes(axis, ndim)[(*[slice(None)] * ndim, 0)]
            else:
                run = WindowRun(slice(0, stop - first, step), slice(0, part.shape[axis]))
                part = fold_axis(part, axis, ndim, [run], stop - 1 + width - first, dtype)
        sums[tuple(target)] += part
    return sums


def blend_block(
    placements: Placements,
    sums: Sequence[Chunk],
    lengths: Mapping[int, int],
    places: Sequence[Place],
    weights: np.ndarray,
    dtype: np.dtype[Any],
) -> Chunk:
    """Return the weighted mean on one block, from pieces of the ``sums`` that reach it."""
    parts = [chunk[source] for (source, _), chunk in zip(placements, sums, strict=True)]
    block = add_parts(lengths, [target for _, target in placements], parts)
    xp = namespace(block)
    block /= total_weight(xp, weights, places, block.ndim)
    return (block if dtype.kind in "fc" else xp.rint(block)).astype(dtype, copy=False)
