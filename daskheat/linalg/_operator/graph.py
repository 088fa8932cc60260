"""`Operator`: a dense, sparse or centred matrix, which tasks multiply tile by tile."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from daskheat.core.adapter import Array, Results, block_of, inline
from daskheat.core.graph import Graph
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Chunks, Sizes, spans, subdivide
from daskheat.linalg._matrix.operands import tile_budget, working_dtype
from daskheat.linalg._matrix.strips import Regions
from daskheat.linalg._operator.kernels import tile_of
from daskheat.linalg._operator.plan import tall_tiles, tasks_a_pass, triangle_tiles
from daskheat.linalg._sparse.matrix import SparseMatrix, has_sparse_chunks
from daskheat.linalg._sparse.plan import Census, bands_by_entries, few_at_a_time, groups_by_entries


@dataclass(frozen=True)
class Operator:
    """``(a - mean) * factors``, or its transpose. The two rows are optional, and have one chunk.

    A sparse matrix is stored transposed, if it is to be, and is centred only in its products.
    """

    a: Array | SparseMatrix
    transposed: bool = False
    mean: Array | None = None
    factors: Array | None = None
    census: Census | None = None

    @classmethod
    def of(
        cls,
        a: Array | SparseMatrix,
        transposed: bool = False,
        mean: Array | None = None,
        factors: Array | None = None,
    ) -> "Operator":
        """Return the operator of a matrix, which may be an array with dense or sparse chunks."""
        if isinstance(a, SparseMatrix):
            a = a.transposed() if transposed else a
        elif has_sparse_chunks(a):
            a = SparseMatrix.of(a, working_dtype(a), transposed)
        return cls(a, transposed, mean, factors)

    @classmethod
    def hermitian(cls, a: Array, transposed: bool) -> "Operator":
        """Return the operator for `Tile.hermitian_products` with the lower triangle."""
        found = cls.of(a, transposed)
        return (
            replace(found, a=found.a.lower_half()) if isinstance(found.a, SparseMatrix) else found
        )

    @property
    def is_sparse(self) -> bool:
        """Whether the matrix has sparse chunks."""
        return isinstance(self.a, SparseMatrix)

    @property
    def like(self) -> Array:
        """A dense array on the matrix's device."""
        return self.a.like if isinstance(self.a, SparseMatrix) else self.a

    @property
    def inputs(self) -> list[Array | Results]:
        """The collections that the tiles are read from."""
        blocks = self.a.tiles if isinstance(self.a, SparseMatrix) else self.a
        return [x for x in (blocks, self.mean, self.factors) if x is not None]

    @property
    def chunks(self) -> Chunks:
        """The chunks of the operator, which are those of ``a`` unless it is transposed."""
        chunks: Chunks = self.a.chunks
        return chunks[::-1] if self.transposed and not self.is_sparse else chunks

    def budget(self, dtype: np.dtype) -> Budget:
        """Return the `tile_budget`."""
        return tile_budget(dtype, self.like)

    def counted(self) -> "Operator":
        """Return the operator whose tiles follow the stored entries. Call it in a loop's body."""
        return replace(self, census=self.a.census()) if isinstance(self.a, SparseMatrix) else self

    def tiles(self, vectors: int, budget: Budget) -> tuple[Sizes, Sizes]:
        """Return bands of rows and groups of columns, for a product with so many ``vectors``."""
        (rows, columns), tallest = self.chunks, max(1, budget.cells // vectors)
        if not self.is_sparse:
            return tall_tiles(self.chunks, vectors, budget)
        if self.census is None:
            return subdivide(rows, tallest), few_at_a_time(columns, sum(columns))
        bands = bands_by_entries(self.census, tasks_a_pass(budget), tallest, budget)
        return bands, groups_by_entries(self.census, columns, budget)

    def lower_tiles(self, vectors: int, budget: Budget) -> list[list[tuple[range, range]]]:
        """Return for each task some rectangles, which together cover the lower triangle."""
        if not self.is_sparse:
            return triangle_tiles(self.chunks, budget)
        bands, groups = map(spans, self.tiles(vectors, budget))
        return [[(band, x)] for band in bands for x in groups if x.start < band.stop]

    def reader(self, graph: Graph) -> Callable[..., Any]:
        """Return a function of rows, columns and vectors that gives a task its `Tile` for them."""
        rows = [None if x is None else block_of(x, 0) for x in (self.mean, self.factors)]
        a = self.a
        read = (
            partial(a.read, graph)
            if isinstance(a, SparseMatrix)
            else Regions(graph, a, a.dtype).read
        )

        def tile(band: range, group: range, vectors: Any) -> Any:
            down, across = (group, band) if self.transposed else (band, group)
            stored = read(band, group) if self.is_sparse else read(down, across)
            return inline(tile_of, stored, vectors, self.transposed, across, *rows)

        return tile
