"""Handing rectangles of a matrix to tasks, as a `Region`."""

import math
from typing import Any

import numpy as np

from daskheat.core.adapter import Array, block_of, inline
from daskheat.core.graph import Graph
from daskheat.indexing.cuts import edges
from daskheat.indexing.pieces import Piece, boxes, cover
from daskheat.linalg._matrix.kernels.regions import Region


class Regions:
    """Reads the matrix ``x`` in ``dtype``. For ``label``, see `Graph.read`."""

    def __init__(self, graph: Graph, x: Array, dtype: np.dtype, label: str | None = None) -> None:
        self._graph, self._x, self._dtype, self._label = graph, x, dtype, label
        self._bounds = [edges(sizes) for sizes in x.chunks]

    def read(self, rows: range | int, columns: range) -> Any:
        """Return the argument for a task. Rows of unknown count go by their chunk's number."""
        x, across = self._x, cover(self._bounds[1], columns.start, columns.stop)
        if isinstance(rows, range):
            down = cover(self._bounds[0], rows.start, rows.stop)
        else:
            down = [Piece(rows, slice(None), slice(None))]
        reads = []
        for (i, j), source, target in boxes([down, across]):
            height = 1 if math.isnan(x.chunks[0][i]) else x.chunks[0][i]
            reads.append((block_of(x, i, j), source, target, height * x.chunks[1][j]))
        placements, refs = self._graph.read(self._label, reads, x.dtype.itemsize)
        return inline(Region.of, self._dtype, len(across), [x for x, _ in placements], *refs)
