"""The tasks of one pass over the matrix, which multiplies it by a block of vectors."""

from collections.abc import Sequence
from functools import partial
from typing import Any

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
from daskheat.linalg._krylov.plan import Problem
from daskheat.linalg._matrix.kernels.tiles import cast
from daskheat.linalg._operator.graph import Operator
from daskheat.linalg._operator.kernels import add_images

# One task adds up at most this many shares of a product.
_FAN_IN = 8
# The loop adds up shares of this many cells in all faster than tasks could.
_GATHERED_CELLS = 2**22


def _as_columns(images: Chunk, dtype: np.dtype) -> Chunk:
    return cast(images.T, dtype)


class Pass:
    """The graph that multiplies the operator by the only result of ``block``, a `Block`."""

    def __init__(self, operator: Operator, problem: Problem, block: Results) -> None:
        self._operator, self._problem = operator, problem
        self._budget = operator.budget(problem.dtype)
        self._label = "svd" if problem.is_squared else "eigh"
        self._meta = meta_like(operator.like, np.result_type(problem.dtype, float))
        roles = operator.transposed, operator.mean is None
        self._graph = Graph([*operator.inputs, block], "krylov", roles, problem, self._budget)
        self._block = block_of(block, 0)
        self._vectors = inline(getattr, self._block, "rows")
        self._read = partial(operator.reader(self._graph), vectors=self._vectors)

    def _add(self, label: str, index: Sequence[int], kernel: Any, *operands: Any) -> TaskRef:
        name = f"{self._label}-{label}"
        return self._graph.add_tile(name, index, None, kernel, self._block, *operands)

    def _bands_and_groups(self) -> list[list[range]]:
        return [*map(spans, self._operator.tiles(self._problem.width, self._budget))]

    def _images(self, band: range, groups: Sequence[range]) -> TaskRef:
        """Add the product of a band of rows with the block."""
        so_far: Any = None
        for group in groups:
            task = add_images, so_far, self._read(band, group), self._vectors, group.start
            so_far = self._graph.add_tile("svd-multiply", (band.start, group.start), None, *task)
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
        for i, tiles in enumerate(self._operator.lower_tiles(self._problem.width, self._budget)):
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
            last = self._read(band, groups[-1]), self._vectors, groups[-1].start
            images = inline(add_images, self._images(band, groups[:-1]), *last)
            self._graph.add("svd-images", (i, 0), _as_columns, images, double)
        chunks = tuple(map(len, bands)), (self._problem.k,)
        return self._graph.array("svd-images", chunks, self._meta)


def multiply(operator: Operator, problem: Problem, block: Block) -> Sequence[Share]:
    """Run one pass, from the body of a loop."""
    shares: Sequence[Share] = compute_together([Pass(operator, problem, share(block)).shares()])[0]
    return shares
