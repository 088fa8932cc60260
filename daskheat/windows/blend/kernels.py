"""Adding up a function's weighted outputs as they come, and dividing by the weights."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.copies import Placements
from daskheat.windows.blend.plan import Layout
from daskheat.windows.fold.kernels import add_parts, fold_axis, total_weight, weigher
from daskheat.windows.fold.plan import Place
from daskheat.windows.kernels import gather_extent
from daskheat.windows.mapping.kernels import Batching, map_batches, part_of
from daskheat.windows.mapping.plan import batches
from daskheat.windows.plan.geometry import WindowRun

# On a CPU, patches this large are added one by one: that takes one pass, not one for each axis.
_LARGE_PATCH_CELLS = 2**14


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
    shape = [*(extent.shape[axis] for axis in layout.outer), *plan.out_shape]
    sums = xp.zeros([shape[i] for i in order], dtype=np.result_type(plan.dtype, weights.dtype))
    weighted = weigher(xp, weights)
    is_large = math.prod(plan.out_shape) >= _LARGE_PATCH_CELLS
    at_once = backend(extent).slab(1, plan.batch_size) if is_large else plan.batch_size
    for box, results in map_batches(func, extent, runs, plan):
        for cuts in batches(results.shape[: len(box)], at_once):
            _add_patches(sums, weighted(results[cuts]), list(map(part_of, box, cuts)), plan, layout)
    return sums


def _add_patches(
    sums: Chunk, patches: Chunk, box: Sequence[WindowRun], plan: Batching, layout: Layout
) -> None:
    """Add ``patches``, of shape ``(*box, *new core, *window)``, to the cells that they lie on."""
    ndim = sums.ndim
    starts = {axis: run.starts for axis, run in zip(layout.outer.values(), box, strict=True)}
    target = [starts.get(axis, slice(None)) for axis in range(ndim)]
    part = patches.transpose(*layout.order, *range(ndim, patches.ndim))
    for windowed, width in zip(plan.axes, plan.widths, strict=True):
        axis = layout.outer[windowed]
        first, step, count = starts[axis].start, starts[axis].step, part.shape[axis]
        span = (count - 1) * step
        target[axis] = slice(first, first + span + width)
        if count == 1:
            part = part.swapaxes(axis, ndim)[(*[slice(None)] * ndim, 0)]
        else:
            run = WindowRun(slice(0, span + 1, step), slice(0, count))
            part = fold_axis(part, axis, ndim, [run], span + width, sums.dtype)
    sums[tuple(target)] += part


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
