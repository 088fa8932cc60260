"""The tasks of a product of two matrices, of a Gram matrix, and of a Hermitian completion."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from daskheat.core.adapter import Array, TaskRef, meta_like
from daskheat.core.graph import Graph, pausing_gc
from daskheat.indexing.cuts import merge, spans
from daskheat.linalg._matmul import kernels
from daskheat.linalg._matrix.budgets import tile_budget
from daskheat.linalg._matrix.kernels.regions import mirrored
from daskheat.linalg._matrix.kernels.tiles import copy_tile
from daskheat.linalg._matrix.plan import product_chunks, tile_elements
from daskheat.linalg._matrix.regions import Regions
from daskheat.linalg._matrix.schedule import gram_tiles, product_tiles
from daskheat.linalg._matrix.strips import Strip, emit_matrix
from daskheat.linalg._matrix.sums import add_up

# A term may be as large as a block, so one task adds up only this many.
_FAN_IN = 4


def _accumulate(
    graph: Graph,
    label: str,
    index: tuple[int, int],
    kernel: Callable[..., Any],
    runs: Sequence[Sequence[Any]],
    in_parallel: bool,
) -> TaskRef:
    """Add a task for the operands of each of the ``runs``, and return their sum."""
    terms: list[TaskRef] = []
    for number, operands in enumerate(runs):
        so_far = terms.pop() if terms and not in_parallel else None
        key = f"{label}-tile", (*index, number)
        terms.append(graph.add_tile(*key, index, kernel, so_far, *operands))
    return add_up(graph, f"{label}-sum", index, terms, _FAN_IN)


@pausing_gc()
def tiled_product(a: Array, b: Array, dtype: np.dtype) -> Array:
    """Return ``a @ b`` for two matrices."""
    budget = tile_budget(dtype, a, b)
    meta = meta_like(a, dtype)
    chunks = product_chunks(a.chunks[0], b.chunks[1], budget)
    if not (a.size and b.size):
        graph = Graph([a, b], "matmul", dtype, chunks)
        zeros = Strip(graph, "matmul", a.shape[0], range(b.shape[1]), dtype)
        return emit_matrix(graph, "matmul", [zeros], chunks, meta)
    plan = product_tiles(a.chunks, b.chunks, budget)
    graph = Graph([a, b], "matmul", dtype, budget, owned=plan.owned)
    left, right = (Regions(graph, x, dtype, "matmul-cut") for x in (a, b))
    strips = []
    for j, columns in enumerate(spans(plan.columns)):
        strips.append(Strip(graph, "matmul", a.shape[0], columns, dtype))
        for i, rows in enumerate(spans(plan.rows)):
            runs = [(left.read(rows, run), right.read(run, columns)) for run in spans(plan.runs)]
            tile = _accumulate(graph, "matmul", (i, j), kernels.add_product, runs, plan.in_parallel)
            strips[j].write([rows], tile)
    return emit_matrix(graph, "matmul", strips, chunks, meta, copy_tile)


def product_by_row_chunks(a: Array, b: Array, dtype: np.dtype) -> Array:
    """Return ``a @ b`` for row chunks of unknown sizes, each of which is one task's work."""
    graph, inner = Graph([a, b], "matmul", dtype), range(a.shape[1])
    left, right = Regions(graph, a, dtype), Regions(graph, b, dtype)
    widths = tuple(filter(None, b.chunks[1]))
    for j, columns in enumerate(spans(widths)):
        for i in range(a.numblocks[0]):
            operands = left.read(i, inner), right.read(inner, columns)
            graph.add("matmul", (i, j), kernels.multiply_rows, *operands)
    return graph.array("matmul", (a.chunks[0], widths), meta_like(a, dtype))


@pausing_gc()
def tiled_gram(a: Array, dtype: np.dtype) -> Array:
    """Return ``aᴴa`` for a matrix, from the tiles on and below the diagonal."""
    budget, n = tile_budget(dtype, a), a.shape[1]
    meta = meta_like(a, dtype)
    chunks = product_chunks(a.chunks[1], a.chunks[1], budget)
    if 0 in a.shape:
        graph = Graph([a], "gram", dtype, chunks)
        return emit_matrix(graph, "gram", [Strip(graph, "gram", n, range(n), dtype)], chunks, meta)
    plan = gram_tiles(a.chunks, budget)
    graph = Graph([a], "gram", dtype, budget, owned=plan.owned)
    source = Regions(graph, a, dtype, "gram-cut")
    tiles, down = spans(plan.columns), spans(plan.runs) or range(a.numblocks[0])
    strips = [Strip(graph, "gram", n, columns, dtype) for columns in tiles]
    for i, rows in enumerate(tiles):
        for j, columns in enumerate(tiles[: i + 1]):
            runs = [[source.read(run, x) for x in dict.fromkeys([rows, columns])] for run in down]
            tile = _accumulate(graph, "gram", (i, j), kernels.add_gram, runs, plan.in_parallel)
            strips[j].write([rows], tile)
            mirror = mirrored if i == j else kernels.adjoint_copy
            strips[i].write([columns], graph.add("gram-mirror", (j, i), mirror, tile))
    return emit_matrix(graph, "gram", strips, chunks, meta, copy_tile)


@pausing_gc()
def hermitian(a: Array, lower: bool = True) -> Array:
    """Return the Hermitian matrix with one triangle of ``a``, in square chunks."""
    a = a if lower else a.T.conj()
    budget = tile_budget(a.dtype, a)
    sizes = merge(a.chunks[0], math.isqrt(tile_elements(a.size, budget.for_results)) // 2)
    chunks = product_chunks(sizes, sizes, budget)
    graph = Graph([a], "hermitian", chunks)
    source, runs = Regions(graph, a, a.dtype, "hermitian-cut"), spans(chunks[0])
    for i, j in np.ndindex(len(runs), len(runs)):
        below = source.read(runs[max(i, j)], runs[min(i, j)])
        graph.add("hermitian", (i, j), kernels.hermitian_block, below, (i < j) - (i > j))
    return graph.array("hermitian", chunks, meta_like(a))
