"""The tasks of the iteration. All passes are in the graph; those after convergence do nothing."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

from daskheat.backends.chunks import Chunk
from daskheat.core.adapter import Array, Results, TaskRef, block_of, inline, meta_like
from daskheat.core.graph import Graph, pausing_gc
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import spans
from daskheat.indexing.trees import reduce_tree
from daskheat.linalg._krylov.kernels import answers, lanczos, passes
from daskheat.linalg._krylov.kernels.lanczos import Problem
from daskheat.linalg._krylov.plan import block_width, tall_tiles, triangle_tiles
from daskheat.linalg._matrix.kernels.regions import Region
from daskheat.linalg._matrix.regions import Regions

# The most shares that one task adds up.
_FAN_IN = 8
# Where the matrix is on disk, so many passes go between two gates.
_PASSES_A_GATE = 4


def _while_needed(block: passes.Block | None, chunk: Chunk) -> Chunk | None:
    return None if block is None else chunk


def _unless_done(kernel: Callable[..., Any], block: Any, *operands: Any) -> Any:
    """Run ``kernel``, with each operand that is a `partial` worked out, if there is a block."""
    if block is None:
        return None
    return kernel(block, *(x() if isinstance(x, partial) else x for x in operands))


class Operand(NamedTuple):
    """The matrix to iterate on: ``a`` less a ``mean`` row of one chunk, perhaps transposed."""

    a: Array
    transposed: bool
    mean: Array | None = None

    def graph(self, *inputs: Results, parameters: Any) -> Graph:
        """Return a graph that reads the matrix."""
        arrays = [self.a] if self.mean is None else [self.a, self.mean]
        return Graph([*arrays, *inputs], self.transposed, parameters)


def _region(transposed: bool, mean: Chunk, columns: range, *parts: Any) -> Region:
    region = Region.of(*parts)
    region = region if mean is None else region.less(mean[columns.start : columns.stop])
    return region.transposed() if transposed else region


class Passes:
    """Adds the passes over a matrix to a graph."""

    def __init__(self, graph: Graph, operand: Operand, problem: Problem, budget: Budget):
        a, self._transposed, mean = operand
        self._graph, self._mean = graph, None if mean is None else block_of(mean, 0)
        self._source = Regions(graph, a, problem.dtype)
        self._label = "svd" if problem.is_squared else "eigh"
        chunks = a.chunks[::-1] if self._transposed else a.chunks
        if problem.is_squared:
            self.bands, self._groups = map(
                spans, tall_tiles(chunks, block_width(problem.k), budget)
            )
        else:
            self._triangle = triangle_tiles(chunks, budget)
        self._tiles: dict[tuple[range, range], Any] = {}

    def _read(self, rows: range, columns: range) -> Any:
        """Return a tile that a task reads only if it needs it, as a gate may have held it back."""
        if (rows, columns) not in self._tiles:
            down, across = (columns, rows) if self._transposed else (rows, columns)
            given = self._transposed, self._mean, across, *self._source.parts(down, across)
            self._tiles[rows, columns] = inline(partial, _region, *given)
        return self._tiles[rows, columns]

    def _add(self, label: str, index: tuple[int, ...], *task: Any) -> TaskRef:
        return self._graph.add(f"{self._label}-{label}", index, _unless_done, *task)

    def gate(self, number: int, block: TaskRef) -> None:
        """Let later passes have the chunks only if this one runs.

        Even a task that does nothing has its operands fetched, from another worker or from disk.
        """
        graph, label, before = self._graph, f"{self._label}-keep", self._source.chunk_at
        self._source.chunk_at = cache(
            lambda *at: graph.add(label, (number, *at), _while_needed, block, before(*at))
        )
        self._tiles.clear()

    def images(self, number: int, block: TaskRef, i: int) -> TaskRef:
        """Add the product of band ``i`` with the block."""
        so_far = None
        for j, group in enumerate(self._groups):
            operands = so_far, self._read(self.bands[i], group), group.start
            so_far = self._add("multiply", (number, i, j), passes.add_images, block, *operands)
        assert so_far
        return so_far

    def gram_shares(self, number: int, block: TaskRef) -> list[TaskRef]:
        """Add a pass that multiplies the block by ``AᴴA``."""
        if len(self._groups) == 1:
            tiles = enumerate(self._read(band, self._groups[0]) for band in self.bands)
            return [self._add("pass", (number, i), passes.gram_share, block, x) for i, x in tiles]
        images, shares = [self.images(number, block, i) for i in range(len(self.bands))], []
        for j, group in enumerate(self._groups):
            for i, band in enumerate(self.bands):
                operands = images[i], self._read(band, group), group.start
                shares.append(
                    self._add("pass", (number, i, j), passes.adjoint_share, block, *operands)
                )
        return shares

    def hermitian_shares(self, number: int, block: TaskRef) -> list[TaskRef]:
        """Add a pass that multiplies the block by ``A``, given its lower triangle."""
        shares = []
        for i, tiles in enumerate(self._triangle):
            corners = tuple((rows.start, columns.start) for rows, columns in tiles)
            operands = corners, *(self._read(*tile) for tile in tiles)
            shares.append(self._add("pass", (number, i), passes.hermitian_share, block, *operands))
        return shares


@pausing_gc()
def iterate(operand: Operand, problem: Problem, budget: Budget) -> Results:
    """Return the last `Lanczos` state, as the only result."""
    graph, a = operand.graph(parameters=("krylov", problem, budget)), operand.a
    matrix, name = Passes(graph, operand, problem, budget), "svd" if problem.is_squared else "eigh"
    multiply = matrix.gram_shares if problem.is_squared else matrix.hermitian_shares
    state = graph.add(f"{name}-start", (0,), lanczos.start, problem, meta_like(a))
    for number in range(problem.iteration.passes):
        block = graph.add(f"{name}-block", (number,), lanczos.next_block, problem, state)
        # A gate's results count twice towards a worker's memory, so only a spilled matrix has any.
        if number and number % _PASSES_A_GATE == 0 and not budget.holds(a.size):
            matrix.gate(number, block)
        merge = partial(_merge, graph, f"{name}-sum", number)
        shares = reduce_tree(multiply(number, block), _FAN_IN, merge, leave=_FAN_IN)
        step: Any = lanczos.absorb, problem, state, *shares
        for i, kernel in enumerate([lanczos.diagonalize, lanczos.ungrade, lanczos.advance]):
            # Each of these waits for a GPU once, so there each is a task.
            done = graph.add(f"{name}-ritz", (number, i), *step) if budget.on_gpu else inline(*step)
            step = kernel, problem, done
        state = graph.add(f"{name}-step", (number,), *step)
    graph.add(f"{name}-check", (0,), lanczos.converged, problem, state)
    return graph.results(f"{name}-check", 1)


def _merge(graph: Graph, label: str, number: int, at: tuple[int, int], shares: Any) -> TaskRef:
    return graph.add(label, (number, *at), passes.merge_shares, *shares)


def last_images(operand: Operand, problem: Problem, budget: Budget, last: Results) -> Array:
    """Return the tall matrix times the right vectors that were found."""
    graph = operand.graph(last, parameters="svd-images")
    matrix = Passes(graph, operand, problem, budget)
    block = graph.add("svd-block", (0,), answers.right_vectors, problem, block_of(last, 0))
    for i in range(len(matrix.bands)):
        graph.alias("svd-images", (i, 0), matrix.images(0, block, i))
    chunks = tuple(map(len, matrix.bands)), (problem.k,)
    return graph.array("svd-images", chunks, meta_like(operand.a, problem.dtype))
