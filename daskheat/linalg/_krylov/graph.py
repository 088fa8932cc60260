"""The tasks of one pass over the matrix, which multiplies it by a block of vectors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from daskheat.backends.chunks import Chunk
from daskheat.core.adapter import (
    Array,
    Results,
    TaskRef,
    block_of,
    compute_together,
    inline,
    meta_like,
)
from daskheat.core.graph import Graph
from daskheat.core.loops import share
from daskheat.indexing.cuts import spans
from daskheat.indexing.trees import reduce_tree
from daskheat.linalg._krylov.kernels import passes
from daskheat.linalg._krylov.kernels.passes import Block, Share
from daskheat.linalg._krylov.plan import Problem, tall_tiles, triangle_tiles
from daskheat.linalg._matrix.kernels.regions import Region
from daskheat.linalg._matrix.kernels.tiles import cast
from daskheat.linalg._matrix.operands import tile_budget
from daskheat.linalg._matrix.strips import Regions

# One task adds up at most this many shares of a product.
_FAN_IN = 8
# The loop adds up shares of this many cells in all faster than tasks could.
_GATHERED_CELLS = 2**22


class Operand(NamedTuple):
    """The matrix to iterate on: ``a`` less a ``mean`` row of one chunk, perhaps transposed."""

    a: Array
    transposed: bool
    mean: Array | None = None


def _tile(block: Block, transposed: bool, mean: Chunk, columns: range, stored: Region) -> Region:
    """Return a tile of the operand, to be read in the precision of the block."""
    tile = stored.astype(block.rows.dtype)
    tile = tile if mean is None else tile.less(mean[columns.start : columns.stop])
    return tile.transposed() if transposed else tile


class Pass:
    """The graph that multiplies the operand by the `Block` that is the only result of ``block``."""

    def __init__(self, operand: Operand, problem: Problem, block: Results) -> None:
        a, self._transposed, mean = operand
        self._problem, self._budget = problem, tile_budget(problem.dtype, a)
        self._chunks = a.chunks[::-1] if self._transposed else a.chunks
        self._label = "svd" if problem.is_squared else "eigh"
        self._meta = meta_like(a, np.result_type(problem.dtype, float))
        inputs = [x for x in (a, mean, block) if x is not None]
        self._graph = Graph(inputs, "krylov", self._transposed, problem, self._budget)
        self._block, self._mean = block_of(block, 0), None if mean is None else block_of(mean, 0)
        self._source = Regions(self._graph, a, problem.dtype)

    def _read(self, rows: range, columns: range) -> Any:
        down, across = (columns, rows) if self._transposed else (rows, columns)
        stored = self._source.read(down, across)
        return inline(_tile, self._block, self._transposed, self._mean, across, stored)

    def _add(self, label: str, index: Sequence[int], kernel: Any, *operands: Any) -> TaskRef:
        return self._graph.add_tile(
            f"{self._label}-{label}", index, None, kernel, self._block, *operands
        )

    def _bands_and_groups(self) -> list[list[range]]:
        return [*map(spans, tall_tiles(self._chunks, self._problem.width, self._budget))]

    def _images(self, band: range, groups: Sequence[range]) -> TaskRef:
        """Add the product of a band of rows with the block."""
        so_far: Any = None
        for group in groups:
            operands = so_far, self._read(band, group), group.start
            so_far = self._add("multiply", (band.start, group.start), passes.add_images, *operands)
        return so_far

    def _gram_shares(self) -> list[TaskRef]:
        """Add the products with ``AᴴA``."""
        bands, groups = self._bands_and_groups()
        if len(groups) == 1:
            tiles = enumerate(self._read(band, groups[0]) for band in bands)
            return [self._add("pass", (i,), passes.gram_share, tile) for i, tile in tiles]
        images = [self._images(band, groups) for band in bands]
        operands = (
            (y, self._read(band, x), x.start)
            for x in groups
            for y, band in zip(images, bands, strict=True)
        )
        return [self._add("pass", (i,), passes.adjoint_share, *x) for i, x in enumerate(operands)]

    def _hermitian_shares(self) -> list[TaskRef]:
        """Add the products with ``A``, given its lower triangle."""
        shares = []
        for i, tiles in enumerate(triangle_tiles(self._chunks, self._budget)):
            corners = tuple((rows.start, columns.start) for rows, columns in tiles)
            operands = corners, *(self._read(*tile) for tile in tiles)
            shares.append(self._add("pass", (i,), passes.hermitian_share, *operands))
        return shares

    def shares(self) -> Results:
        """Return a few shares, which add up to the product with A, or for an SVD with ``AᴴA``."""
        graph, label = self._graph, f"{self._label}-share"

        def merge(index: Sequence[int], shares: Sequence[TaskRef]) -> TaskRef:
            return graph.add(f"{self._label}-sum", index, passes.merge_shares, *shares)

        found = self._gram_shares() if self._problem.is_squared else self._hermitian_shares()
        # On a cluster even an alias is a task, and would delay every pass.
        few = max(_FAN_IN, _GATHERED_CELLS // (self._problem.width * self._problem.side))
        if len(found) <= few:
            return graph.results(f"{self._label}-pass", len(found))
        for i, part in enumerate(sums := reduce_tree(found, _FAN_IN, merge, leave=_FAN_IN)):
            graph.alias(label, (i,), part)
        return graph.results(label, len(sums))

    def images(self) -> Array:
        """Return the tall matrix times the block's vectors, in double precision."""
        (bands, groups), double = self._bands_and_groups(), self._meta.dtype
        for i, band in enumerate(bands):
            last = self._images(band, groups[:-1]), self._read(band, groups[-1]), groups[-1].start
            images = inline(passes.add_images, self._block, *last)
            self._graph.add("svd-images", (i, 0), cast, images, double)
        chunks = tuple(map(len, bands)), (self._problem.k,)
        return self._graph.array("svd-images", chunks, self._meta)


def multiply(operand: Operand, problem: Problem, block: Block) -> Sequence[Share]:
    """Run one pass, from the body of a loop."""
    shares: Sequence[Share] = compute_together([Pass(operand, problem, share(block)).shares()])[0]
    return shares
