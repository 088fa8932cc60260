"""Gates, and the second attempt that a solve or a determinant makes if the first fails.

`kernels.systems` and `kernels.determinants` say what the attempts are. All that a well-behaved
matrix does not need lies behind a gate, and reads ``None`` for the matrix while that is shut.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from daskheat.core.adapter import Array, Results, block_of, inline, meta_like
from daskheat.core.graph import Graph
from daskheat.linalg._lu.graph.factors import Skippable, TiledLU, factorize
from daskheat.linalg._lu.kernels import passes, systems
from daskheat.linalg._lu.kernels.balancing import balance
from daskheat.linalg._lu.plan import entries_to_balance, joins_rare_work, pass_tiles

Collection = TypeVar("Collection", bound=Array | Results)


def open_if(first: Any, needed: Callable[..., Any], *operands: Any) -> bool | None:
    """Return the result of a gate: ``None`` unless the work behind it is ``needed``."""
    return True if bool(needed(first, *operands)) else None


def in_one_task(x: Collection, label: str, first: TiledLU, *inputs: Array | Results) -> Collection:
    """Join all the work behind the gate of ``first`` that leads to ``x``, if that is better."""
    if math.prod(x.numblocks) > 1 or not joins_rare_work(first.a.size, first.dtype, first.budget):
        return x
    graph = Graph([*first.inputs, *inputs], x.name)
    graph.fuse(label, (0,) * len(x.numblocks), x)
    if isinstance(x, Results):
        return cast(Collection, graph.results(label, 1))
    return cast(Collection, graph.array(label, x.chunks, meta_like(x)))


def second_attempt(first: TiledLU, verdict: Results, gate: Results) -> tuple[Results, TiledLU]:
    """Return the `Scaling` and the balanced matrix's factors: ``None`` if the gate's result is."""
    size, dtype = first.a.shape[0], systems.in_double(first.dtype)
    tasks = Skippable(Graph([*first.inputs, verdict, gate], "lu-balance"), "lu")
    tiles = [(x._replace(spec=x.spec._replace(dtype=dtype)), chunks) for x, chunks in first.tiles]
    entries = []
    for tile in tiles:
        most = entries_to_balance(size, tile[0].spec.shape[1])
        entries.append(tasks.call("entries", passes.list_entries, block_of(gate, 0), most, *tile))
    plain = inline(systems.needs_no_balance, first.magnitudes, block_of(verdict, 0))
    scaling = tasks.add("scaling", (0,), balance, entries[0], (size,), plain, *entries[1:])
    # A skipped task returns the meta, so that must not be a view of the user's array.
    chunks, meta = pass_tiles(first.a.chunks, first.budget), meta_like(first.a, dtype).copy()
    for (j, i), tile in zip(np.ndindex(len(chunks[1]), len(chunks[0])), tiles, strict=True):
        tasks.graph.add("lu-rescale", (i, j), passes.balanced_tile, scaling, meta, *tile)
    scales, balanced = tasks.results("scaling"), tasks.graph.array("lu-rescale", chunks, meta)
    return scales, factorize(balanced, dtype, first.budget.of(dtype.itemsize), scales, first.dtype)
