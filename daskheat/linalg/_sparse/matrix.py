"""`SparseMatrix`, which holds any sparse chunks as `Csr` tiles, and says what a task must read."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from uuid import uuid4

import numpy as np

from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.sparse.csr import Csr, is_sparse, require_sparse_matrix
from daskheat.core.adapter import (
    Array,
    Results,
    block_of,
    compute_together,
    inline,
    meta_like,
    meta_of,
    tokenize,
    with_meta,
)
from daskheat.core.arguments import as_dense, require_known_chunks
from daskheat.core.graph import Graph, budget_of, pausing_gc
from daskheat.core.kinds import as_array
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Chunks, ceil_div, edges, nearly_even, spans
from daskheat.indexing.pieces import boxes, cover, worth_cutting
from daskheat.linalg._matrix.kernels.tiles import zeros
from daskheat.linalg._matrix.operands import tile_budget
from daskheat.linalg._matrix.plan import product_chunks
from daskheat.linalg._sparse import kernels
from daskheat.linalg._sparse.plan import INDEX_BYTES, Census, census_runs

# A matrix in memory is cut for the threads only into chunks of at least this many entries.
_FEWEST_ENTRIES = 2**20
# A block that is made dense for the next task has about this many cells.
_DENSE_CELLS = 2**22


def has_sparse_chunks(x: Array) -> bool:
    """Tell whether ``x`` is for `SparseMatrix.of`."""
    return is_sparse(meta_of(x))


def as_dense_or_sparse(x: Any, name: str, *, borrow: bool = False) -> Array:
    """Return ``x`` as a Dask array, whose chunks are dense or those of a sparse matrix.

    A sparse matrix in memory is copied, unless the caller computes at once and may ``borrow`` it.
    """
    if is_sparse(x):
        require_sparse_matrix(x, name)
        return _in_row_chunks(x, borrow)
    if not has_sparse_chunks(array := as_array(x)):
        return as_dense(array, name)
    require_sparse_matrix(meta_of(array), name)
    require_known_chunks(array, name)
    return array


def _in_row_chunks(x: Any, borrow: bool) -> Array:
    """Return a matrix in memory as an array of `Csr` chunks, which only this module reads."""
    whole, budget = Csr.of(x), budget_of(x.dtype)
    entries, (m, n) = len(whole.data), x.shape
    parts = min(budget.threads, entries // _FEWEST_ENTRIES)
    parts = max(1, parts, math.ceil(entries * (x.dtype.itemsize + INDEX_BYTES) / budget.nbytes))
    heights = nearly_even(m, ceil_div(m, parts)) or (0,)
    graph = Graph([], uuid4().hex if borrow else tokenize(*whole, heights, is_spmatrix(x)))
    for i, rows in enumerate(spans(heights)):
        chunk = whole.part(slice(rows.start, rows.stop))
        graph.constant("array", chunk if borrow else chunk.copy(), (i, 0))
    empty = Csr.zeros(whole.data, (0, 0))
    array = graph.array("array", (heights, (n,)), empty.data.astype(x.dtype))
    return with_meta(array, kernels.for_user(empty, is_spmatrix(x)))


def is_spmatrix(chunk: Any) -> bool:
    """Tell whether ``chunk`` is a sparse matrix in the old sense, whose ``*`` is a product."""
    return any(kind.__name__ == "spmatrix" for kind in type(chunk).__mro__)


def dense_like(x: Array, dtype: Any = None) -> Array:
    """Return ``x`` if it is dense, and else a dense matrix without cells on the same device."""
    if not has_sparse_chunks(x):
        return x
    meta = namespace(meta_of(x).data).empty((0, 0), dtype or x.dtype)
    graph = Graph([], type(meta).__module__, meta.dtype)
    graph.add("empty-chunk", (0, 0), zeros, meta, (0, 0))
    return graph.array("empty-chunk", ((0,), (0,)), meta)


@dataclass(frozen=True)
class SparseMatrix:
    """A matrix whose ``tiles`` are `Csr`. None of them is without rows or columns."""

    tiles: Results
    chunks: Chunks
    #: A dense array without cells, which tells the dtype and the device.
    like: Array

    @classmethod
    @pausing_gc()
    def of(cls, a: Array, dtype: np.dtype, transpose: bool = False) -> "SparseMatrix":
        """Return an array with sparse chunks, or its transpose, in ``dtype``. It is not empty."""
        step = -1 if transpose else 1
        filled = [[i for i, size in enumerate(sizes) if size] for sizes in a.chunks[::step]]
        graph = Graph([a], "csr", dtype, transpose)
        for i, j in np.ndindex(*map(len, filled)):
            chunk = block_of(a, *(filled[0][i], filled[1][j])[::step])
            graph.add("csr", (i, j), Csr.of, chunk, dtype, transpose)
        chunks = tuple(tuple(filter(None, sizes)) for sizes in a.chunks[::step])
        return cls(graph.results("csr", *map(len, filled)), chunks, dense_like(a, dtype))

    @property
    def dtype(self) -> np.dtype:
        """The dtype of the entries."""
        return np.dtype(self.like.dtype)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return sum(self.chunks[0]), sum(self.chunks[1])

    @cached_property
    def _bounds(self) -> list[tuple[int, ...]]:
        return [edges(sizes) for sizes in self.chunks]

    def _mapped(
        self, label: str, token: Any, task: Callable[[Any, int, int], Any]
    ) -> "SparseMatrix":
        """Replace each tile by the ``task`` for it and its first row and column."""
        graph, (tops, lefts) = Graph([self.tiles], label, token), self._bounds
        for i, j in np.ndindex(self.tiles.numblocks):
            graph.add(label, (i, j), *task(block_of(self.tiles, i, j), tops[i], lefts[j]))
        return replace(self, tiles=graph.results(label, *self.tiles.numblocks))

    def lower_half(self) -> "SparseMatrix":
        """Return the H for which ``H + Hᴴ`` is the Hermitian matrix with this lower triangle."""
        return self._mapped("csr-lower", None, lambda *args: (kernels.lower_half, *args))

    def less(self, row: Chunk) -> "SparseMatrix":
        """Return the matrix minus a row, most of whose entries should be zero."""
        parts = {x.start: row[x.start : x.stop] for x in spans(self.chunks[1])}
        return self._mapped(
            "csr-centre", row, lambda x, _, left: (kernels.less_row, x, parts[left])
        )

    def transposed(self) -> "SparseMatrix":
        """Return the transpose, which is a copy."""
        graph, grid = Graph([self.tiles], "csr-transpose"), self.tiles.numblocks[::-1]
        for i, j in np.ndindex(grid):
            graph.add("csr-transpose", (i, j), Csr.of, block_of(self.tiles, j, i), None, True)
        return SparseMatrix(graph.results("csr-transpose", *grid), self.chunks[::-1], self.like)

    def read(self, graph: Graph, rows: range, columns: range, label: str | None = None) -> Any:
        """Return the argument for a task: a grid of pieces. For ``label``, see `Graph.read`."""
        down = cover(self._bounds[0], rows.start, rows.stop)
        across = cover(self._bounds[1], columns.start, columns.stop)
        sources, refs = [], []
        for (i, j), source, _ in boxes([down, across]):
            ref = block_of(self.tiles, i, j)
            cells = math.prod(x.stop - x.start for x in source)
            if label and worth_cutting(cells / self.chunks[0][i] / self.chunks[1][j], math.nan):
                place = i, j, *(end for x in source for end in (x.start, x.stop))
                ref, source = graph.add(label, place, kernels.cut_out, ref, source), (slice(None),)
            sources.append(source)
            refs.append(ref)
        return inline(kernels.grid_of, len(across), sources, *refs)

    def census(self) -> Census:
        """Count the entries. It computes, so the tiles should be persisted."""
        graph, heights = Graph([self.tiles], "csr-count"), census_runs(self.chunks)
        for i, j in np.ndindex(grid := self.tiles.numblocks):
            tile = block_of(self.tiles, i, j)
            graph.add_tile("csr-count", (i, j), None, kernels.count_entries, tile, heights[i])
        [counts] = compute_together([graph.results("csr-count", *grid)])
        rows = (counts[i : i + grid[1]] for i in range(0, len(counts), grid[1]))
        return Census(heights, [np.stack(row, axis=1) for row in rows])


@pausing_gc()
def densified(a: Array, dtype: np.dtype) -> Array:
    """Return ``a`` in small dense blocks, for a matrix that is narrow or that is only streamed."""
    if not has_sparse_chunks(a):
        return a
    like = dense_like(a, dtype)
    cells = min(_DENSE_CELLS, tile_budget(dtype, like).cells)
    widths = a.shape[1:] if a.shape[1] <= math.isqrt(cells) else a.chunks[1]
    chunks = product_chunks(a.chunks[0], widths, Budget(cells))
    matrix = SparseMatrix.of(a, dtype) if a.size else None
    graph = Graph([matrix.tiles] if matrix else [], "dense", a.name, dtype, chunks)
    for i, rows in enumerate(spans(chunks[0])):
        for j, columns in enumerate(spans(chunks[1])):
            if matrix and rows and columns:
                graph.add("dense", (i, j), kernels.dense_block, matrix.read(graph, rows, columns))
            else:
                graph.add("dense", (i, j), zeros, meta_like(like), (len(rows), len(columns)))
    return graph.array("dense", chunks, meta_like(like))
