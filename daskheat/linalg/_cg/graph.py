"""The tasks of conjugate gradients. A vector is a `Results` with a band of it in each task.

Each band's tasks run on one owner, so a step moves only scalars and the entries of p that other
bands need. All of this runs in the body of a loop.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from daskheat.core.adapter import (
    Array,
    Results,
    block_of,
    compute_together,
    inline,
    persist_together,
)
from daskheat.core.graph import Graph
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Sizes, edges, spans
from daskheat.linalg._cg import kernels
from daskheat.linalg._matrix.strips import Regions
from daskheat.linalg._operator.graph import Operator
from daskheat.linalg._operator.kernels import add_images
from daskheat.linalg._sparse.matrix import SparseMatrix
from daskheat.linalg._sparse.plan import bands_by_entries

# A band holds this many vectors for each column of b, which together should fit one block.
_VECTORS = 4


class Tasks:
    """A graph with tasks for each band of a system."""

    def __init__(self, heights: Sizes, inputs: Sequence[Array | Results], *parameters: Any) -> None:
        self.count, self._calls = len(heights), 0
        self.graph = Graph(inputs, "cg", heights, *parameters, owned=(self.count, 1))

    def add(self, label: str, band: int | None, kernel: Callable[..., Any], *args: Any) -> Any:
        """Add a task that runs on the owner of a ``band``, or anywhere."""
        self._calls += 1
        tile = None if band is None else (band, 0)
        return self.graph.add_tile(f"cg-{label}", (self._calls,), tile, kernel, *args)

    def each(self, label: str, kernel: Callable[..., Any], *args: Any) -> list[Any]:
        """Add a task for each band. An argument that is a list has a member for each."""
        return [
            self.add(label, i, kernel, *(x[i] if isinstance(x, list) else x for x in args))
            for i in range(self.count)
        ]

    def collect(self, **parts: Sequence[Any]) -> list[Results]:
        """Return a collection for each of these lists of tasks."""
        for label, refs in parts.items():
            for i, ref in enumerate(refs):
                self.graph.alias(f"cg-kept-{label}", (i,), ref)
        return [self.graph.results(f"cg-kept-{x}", len(refs)) for x, refs in parts.items()]


def bands_of(x: Results) -> list[Any]:
    """Refer to each result."""
    return [block_of(x, i) for i in range(x.numblocks[0])]


class System(Protocol):
    """A square matrix in bands of rows."""

    @property
    def heights(self) -> Sizes: ...

    @property
    def inputs(self) -> list[Any]:
        """The collections that its tasks read."""

    def diagonal(self, tasks: Tasks) -> list[Any]:
        """Return the argument that gives a task its band of the diagonal."""

    def times(self, tasks: Tasks, p: list[Any]) -> list[Any]:
        """Return the argument that gives a task its band of ``A p``."""

    def whole(self, tasks: Tasks, vectors: Any) -> Any:
        """Return the argument that gives a task the matrix as a `Tile`, if it is one."""


@dataclass(frozen=True)
class DenseSystem:
    """Each band needs all of a vector, which is small beside the matrix."""

    operator: Operator
    heights: Sizes
    groups: Sizes

    @property
    def inputs(self) -> list[Any]:
        return self.operator.inputs

    def diagonal(self, tasks: Tasks) -> list[Any]:
        a = self.operator.like
        source, found = Regions(tasks.graph, a, a.dtype, "cg-cut"), []
        for band in spans(self.heights):
            cuts = sorted({band.start, band.stop, *(x for x in edges(a.chunks[1]) if x in band)})
            squares = (source.read(range(*x), range(*x)) for x in pairwise(cuts))
            found.append(inline(kernels.dense_diagonal, *squares))
        return found

    def times(self, tasks: Tasks, p: list[Any]) -> list[Any]:
        whole, read = (
            tasks.add("join", None, kernels.side_by_side, *p),
            self.operator.reader(tasks.graph),
        )
        found = []
        for band in spans(self.heights):
            so_far = None
            for group in spans(self.groups):
                # The matrix is far larger than the vectors, so these run where it lies.
                task = add_images, so_far, read(band, group, whole), whole, group.start
                so_far = tasks.add("multiply", None, *task)
            found.append(so_far)
        return found

    def whole(self, tasks: Tasks, vectors: Any) -> Any:
        if len(self.heights) == len(self.groups) == 1:
            side = range(self.heights[0])
            return self.operator.reader(tasks.graph)(side, side, vectors)
        return None


@dataclass(frozen=True)
class SparseSystem:
    """Each band needs only those entries of the others' vectors in whose columns it has any."""

    heights: Sizes
    bands: Results
    #: For each of the ``pairs`` of a band and another, the indices that it needs of that one.
    halos: Results | None
    pairs: Sequence[tuple[int, int]]

    @classmethod
    def of(cls, a: SparseMatrix, heights: Sizes) -> "SparseSystem":
        """Cut ``a`` into bands, which stay persisted."""
        tasks, tops = Tasks(heights, [a.tiles]), list(edges(heights))
        grids = [a.read(tasks.graph, x, range(a.shape[1]), "cg-cut") for x in spans(heights)]
        [bands] = persist_together(
            tasks.collect(band=tasks.each("split", kernels.split_band, grids, tops))
        )

        tasks = Tasks(heights, [bands], "neighbours")
        found = tasks.each("neighbours", kernels.halo_cuts, bands_of(bands), heights)
        [cuts] = compute_together(tasks.collect(cuts=found))
        pairs = [
            (i, j) for i, j in np.ndindex(len(heights), len(heights)) if cuts[i][j] < cuts[i][j + 1]
        ]

        tasks = Tasks(heights, [bands], "halos")
        halos = [
            tasks.add(
                "halo", i, kernels.halo_indices, block_of(bands, i), *cuts[i][j : j + 2], tops[j]
            )
            for i, j in pairs
        ]
        return cls(
            heights, bands, persist_together(tasks.collect(halo=halos))[0] if pairs else None, pairs
        )

    @property
    def inputs(self) -> list[Any]:
        return [self.bands, *([self.halos] if self.halos else [])]

    def diagonal(self, tasks: Tasks) -> list[Any]:
        return [inline(kernels.sparse_diagonal, band) for band in bands_of(self.bands)]

    def times(self, tasks: Tasks, p: list[Any]) -> list[Any]:
        halos: list[list[Any]] = [[] for _ in p]
        for (i, j), indices in zip(
            self.pairs, bands_of(self.halos) if self.halos else (), strict=True
        ):
            halos[i].append(tasks.add("halo", j, kernels.take_columns, p[j], indices))
        each = zip(bands_of(self.bands), p, halos, strict=True)
        return [inline(kernels.sparse_image, band, own, *halo) for band, own, halo in each]

    def whole(self, tasks: Tasks, vectors: Any) -> Any:
        return None if self.heights[1:] else inline(kernels.inner_tile, block_of(self.bands, 0))


def system_of(operator: Operator, columns: int, budget: Budget) -> System:
    """Return the matrix in bands that suit so many ``columns`` of b."""
    if not isinstance(operator.a, SparseMatrix):
        return DenseSystem(operator, *operator.tiles(_VECTORS * columns, budget))
    # A step has several waves of short tasks, so each thread gets one band where that fits.
    tallest = budget.roomy // (_VECTORS * columns)
    heights = bands_by_entries(
        operator.a.census(), budget.threads, tallest, budget._replace(nbytes=4 * budget.nbytes)
    )
    return SparseSystem.of(operator.a, heights)
