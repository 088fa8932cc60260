"""TSQR: each block of rows is factored alone, and a tree merges the triangles.

Without Q it streams, holding a few blocks and triangles at a time. The row count may be unknown.
Demmel, Grigori, Hoemmen and Langou, "Communication-optimal parallel and sequential QR and LU
factorizations", SIAM J. Sci. Comput. 34 (2012).
"""

import math
from collections.abc import Sequence
from itertools import count
from operator import getitem
from typing import Any, NamedTuple

import numpy as np

from daskheat.core.adapter import Array, TaskRef, block_of, inline, meta_like
from daskheat.core.graph import Graph
from daskheat.indexing.cuts import Sizes, spans
from daskheat.indexing.trees import reduce_tree
from daskheat.linalg._matrix.kernels.tiles import join_columns, read_tile
from daskheat.linalg._matrix.operands import tile_budget
from daskheat.linalg._matrix.strips import Strip, emit_matrix
from daskheat.linalg._qr.kernels import tsqr as kernels
from daskheat.linalg._qr.plan import tsqr_arity, tsqr_rows


class _Subtree(NamedTuple):
    """The task with the `Triangle` of some rows, its node's number, and the subtrees below it."""

    triangle: TaskRef
    number: int
    children: Sequence["_Subtree"]


class TSQR:
    """The factorization of matrices with equal row chunks, side by side.

    Attributes
    ----------
    root
        The `Triangle` of all rows, as the only result.
    R
        The n by n factor, as one chunk.
    """

    def __init__(self, arrays: Sequence[Array], dtype: np.dtype, *, keep_q: bool = False) -> None:
        first, n = arrays[0], sum(x.shape[1] for x in arrays)
        budget = tile_budget(dtype, *arrays)
        numbers = count()
        graph = Graph(arrays, "tsqr", dtype, budget, keep_q)

        def node(parts: Sequence[Any], children: Sequence[_Subtree] = ()) -> _Subtree:
            index = (next(numbers),)
            if keep_q:
                factored = graph.add("qr-panel", index, kernels.factor_rows, *parts)
                triangle = graph.add("qr-triangle", index, kernels.triangle_of, factored)
            elif children:
                triangle = graph.add("qr-tree", index, kernels.merge_triangles, *parts)
            else:
                triangle = graph.add("qr-panel", index, kernels.triangle, *parts)
            return _Subtree(triangle, index[0], children)

        self._rows = self._row_chunks = first.chunks[0]
        tiles = []
        if math.isnan(first.shape[0]):
            for i in range(len(self._rows)):
                chunks = (block_of(x, i, j) for x in arrays for j in range(x.numblocks[1]))
                tiles.append(inline(join_columns, dtype, *chunks))
        else:
            self._rows = tsqr_rows(self._rows, n, budget)
            [strip] = Strip.of(graph, "qr", arrays, (n,), dtype)
            tiles = [inline(read_tile, *strip.read([run])) for run in spans(self._rows)]
        leaves, arity = [node([tile]) for tile in tiles], tsqr_arity(n, budget, keep_q)
        [self._tree] = reduce_tree(leaves, arity, lambda _, x: node([y.triangle for y in x], x))
        graph.alias("qr-root", (0,), self._tree.triangle)
        graph.add("qr-r", (0, 0), kernels.tall_r, self._tree.triangle)
        if keep_q:
            self._nodes = graph.results("qr-panel", next(numbers))
        self.root = graph.results("qr-root", 1)
        self.R = graph.array("qr-r", [(n,), (n,)], meta_like(first, dtype))

    def multiply(self, columns: Sizes, top: Array | None = None) -> Array:
        """Return the reduced Q, or Q times the one chunk of ``top``. It needs ``keep_q``.

        It has the matrix's row chunks and, if their sizes are known, these ``columns``.
        """
        given = self.R if top is None else top
        meta = meta_like(self.R)
        graph = Graph([self._nodes, given], "qr-q", top is None, columns)
        blocks, chunks = (self._rows, given.shape[1:]), (self._row_chunks, columns)
        is_final = math.isnan(sum(self._rows)) or blocks == chunks
        label = "qr-q" if is_final else "qr-expand"
        # Going down the tree, each node multiplies by its own Q and hands each child its rows.
        start = block_of(given, 0, 0)
        waiting = [(self._tree, inline(kernels.identity_like, start) if top is None else start)]
        while waiting:
            tree, rows = waiting.pop()
            node, index = block_of(self._nodes, tree.number), (tree.number,)
            if tree.children:
                parts = graph.add("qr-form-q", index, kernels.expand_to_children, node, rows)
                waiting += [(x, inline(getitem, parts, i)) for i, x in enumerate(tree.children)]
            else:  # The leaves have the first numbers.
                graph.add(label, (*index, 0), kernels.expand, node, rows)
        if is_final:
            return graph.array(label, blocks, meta)
        strip = Strip(graph, "qr", sum(self._rows), range(given.shape[1]), meta.dtype)
        for i, run in enumerate(spans(self._rows)):
            strip.write([run], graph.ref(label, i, 0))
        return emit_matrix(graph, "qr-q", [strip], chunks, meta)
