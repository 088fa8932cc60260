"""Splitting until each part fits a task, and gathering the parts' eigenpairs."""

import math
from typing import NamedTuple

import numpy as np

from daskheat.core.adapter import Array, List, block_of, meta_like
from daskheat.core.graph import Graph
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import spans
from daskheat.linalg._divide import kernels
from daskheat.linalg._divide.graph.splits import Problem, split
from daskheat.linalg._divide.graph.waiting import settle
from daskheat.linalg._matrix.batches import map_stacks
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.kernels.tiles import zeros
from daskheat.linalg._matrix.strips import Strip, emit_matrix
from daskheat.linalg._polar.graph.tiles import combine, in_tiles, near_one, norm_of, trace_of
from daskheat.linalg._polar.plan import largest_leaf, square_tiles
from daskheat.linalg._qr.graph.caqr import multiply

# In rounding errors of the whole matrix's norm: how near a block must be to a multiple of the
# identity to count as one, and how much a split may drop beside what grows with the side.
_NEGLIGIBLE, _DROPPED = 2, 24


class _Goal(NamedTuple):
    """What all parts of one problem share."""

    vectors: bool
    #: One rounding error of the whole matrix's norm.
    rounding: float
    budget: Budget


class _Pairs(NamedTuple):
    """Lazy eigenpairs: the values of each leaf, what to add to them, and all vectors."""

    values: list[Array]
    offsets: list[float]
    vectors: Array | None


def _in_one_task(problem: Problem, goal: _Goal) -> _Pairs:
    matrix, offset, wanted = problem
    k, real = len(wanted), np.finfo(matrix.dtype).dtype
    results = [((k,), real), ((len(matrix), k), matrix.dtype)][: 1 + goal.vectors]
    options = [wanted.start, wanted.stop, goal.vectors]
    found = map_stacks("divide-leaf", kernels.eigh_leaf, options, [matrix], results, goal.budget)
    return _Pairs(found[:1], [offset], in_tiles(found[1], goal.budget) if goal.vectors else None)


def _negligible(problem: Problem, goal: _Goal) -> _Pairs:
    matrix, offset, wanted = problem
    meta, graph = meta_like(matrix, np.finfo(matrix.dtype).dtype), Graph([], matrix.name, wanted)
    graph.add("divide-zeros", (0,), zeros, meta, (len(wanted),))
    vectors = combine((0, matrix), shift=1)[:, wanted.start : wanted.stop] if goal.vectors else None
    return _Pairs([graph.array("divide-zeros", [(len(wanted),)], meta)], [offset], vectors)


def _staggered(parts: list[Array], starts: list[int], height: int, budget: Budget) -> Array:
    """Return the ``parts`` side by side, each from its row in ``starts`` on, among zeros."""
    widths = [width for x in parts for width in x.chunks[1]]
    chunks = square_tiles(height, budget), square_tiles(sum(widths), budget)
    graph, columns, strips = Graph(parts, starts, chunks), iter(spans(widths)), []
    for x, start in zip(parts, starts, strict=True):
        for j in range(x.numblocks[1]):
            strips.append(Strip(graph, "divide", height, next(columns), x.dtype))
            for i, rows in enumerate(spans(x.chunks[0])):
                strips[-1].write([range(start + rows.start, start + rows.stop)], block_of(x, i, j))
    return emit_matrix(graph, "divide-vectors", strips, chunks, meta_like(parts[0]))


def _conquer(pending: list[Problem], goal: _Goal) -> _Pairs:
    """Solve the first problem and take it off the list, so that no caller keeps its matrix."""
    problem = pending.pop(0)
    side = len(problem.matrix)
    if side <= largest_leaf(goal.budget):
        return _in_one_task(problem, goal)
    problem = problem.shifted(settle(trace_of(problem.matrix))[0] / side)
    matrix, trace, norm = settle(problem.matrix, trace_of(problem.matrix), norm_of(problem.matrix))
    problem = problem._replace(matrix=matrix)
    if norm <= _NEGLIGIBLE * goal.rounding:
        return _negligible(problem, goal)
    tolerance = (_DROPPED + side / 2) * goal.rounding
    q, blocks, starts = split(problem, trace / side, norm, tolerance, goal.budget)
    del problem, matrix
    found = [_conquer(blocks, goal) for _ in starts]
    vectors = None
    if parts := [x.vectors for x in found if x.vectors is not None]:
        vectors = _staggered(parts, starts, side, goal.budget)
        vectors = multiply(q, vectors, vectors.chunks)
    values, offsets = [y for x in found for y in x.values], [y for x in found for y in x.offsets]
    return _Pairs(values, offsets, vectors)


def eigenpairs(
    a: Array, wanted: range, vectors: bool, budget: Budget
) -> tuple[Array, Array | None, float]:
    """Compute the ``wanted`` eigenvalues, counted from the smallest, and perhaps their vectors.

    Last comes the root mean square of all eigenvalues, which is a lower bound on the largest.
    """
    a, power = near_one(Place.of(a.shape), in_tiles(a, budget))
    a, exponent, norm = settle(a, power, norm_of(a))
    goal, pending = (
        _Goal(vectors, float(np.finfo(a.dtype).eps) * norm, budget),
        [Problem(a, 0, wanted)],
    )
    typical = math.ldexp(norm / math.sqrt(len(a)), int(exponent))
    del a, power
    # The leaves wait until now, so that they run side by side.
    parts, offsets, columns = _conquer(pending, goal)
    graph, blocks = Graph(parts, offsets, exponent), List(*(block_of(x, 0) for x in parts))
    graph.add("divide-values", (0,), kernels.all_values, blocks, tuple(offsets), exponent)
    values = graph.array("divide-values", [(len(wanted),)], meta_like(parts[0]))
    values, columns = settle(values, columns)
    return values, columns, typical
