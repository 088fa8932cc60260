"""The product of tensors whose defaults are zero, where only stored pairs count.

Throughout, the axes ``shared`` of the left operand are the first axes of the right one, and the
result has the left one's axes and then the rest of the right one's.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from daskheat.core.adapter import chunk_size_limit
from daskheat.core.graph import Graph
from daskheat.fibers import moves, table
from daskheat.fibers.blocks import Blocks, grid_of
from daskheat.fibers.boxes import Cuts, around, count_blocks, cut_only
from daskheat.fibers.table import Entries


def multiply_matches(a: Blocks, b: Blocks, shared: Sequence[int]) -> Blocks:
    """Multiply block by block, unless that takes many blocks and the data has no need of them."""
    a, b = moves.with_common_bounds(a, b, shared)
    if a.ndim == b.ndim and list(shared) == list(range(a.ndim)):
        a, b = moves.on_one_grid(a, b)
    cuts = moves.common_cuts(a, b, shared)[0] + b.cuts[len(shared) :]
    if moves.in_proportion(count_blocks(cuts), a, b):
        return _block_by_block(a, b, shared)
    if count_blocks(a.cuts) >= count_blocks(b.cuts):
        return _in_left_grid(a, b, shared) or _block_by_block(a, b, shared)
    order = [*shared, *(axis for axis in range(a.ndim) if axis not in shared)]
    swapped = _in_left_grid(b, a.transpose(order), range(len(shared)))
    if swapped is None:
        return _block_by_block(a, b, shared)
    axes = [*shared, *range(a.ndim, len(cuts)), *order[len(shared) :]]
    return swapped.transpose(np.argsort(axes).tolist())


def _block_by_block(a: Blocks, b: Blocks, shared: Sequence[int]) -> Blocks:
    """Cut both alike on the shared axes, and give each pair of blocks that agree there a task."""
    a, b = map(moves.recut, (a, b), moves.common_cuts(a, b, shared))
    graph = Graph([a.tables, b.tables], "fiber-product", tuple(shared))
    for block, rest in product(grid_of(a.cuts), grid_of(b.cuts[len(shared) :])):
        operands = a.ref(block), shared, b.ref([*(block[i] for i in shared), *rest])
        graph.add("fiber-product", block + rest, _multiply, *operands)
    return _result(graph, a, b, b.cuts[len(shared) :])


def _result(graph: Graph, a: Blocks, b: Blocks, further: Cuts) -> Blocks:
    """Return the product's tables, which have a's cuts, and ``further`` ones on b's own axes."""
    extents, default = a.extents + b.extents[b.ndim - len(further) :], a.default * b.default
    return a.derived(graph, "fiber-product", a.cuts + further, extents, default=default)


def _in_left_grid(a: Blocks, b: Blocks, shared: Sequence[int]) -> Blocks | None:
    """Return the product with a block for each of a's, unless those might grow too large."""
    if (partners := _few_partners(a, b, shared)) is not None:
        return _with_partners(a, b, shared, partners)
    # With cuts on b's own axes too, the result may be as large as an outer product.
    if any(b.cuts[len(shared) :]) or _outgrows_its_blocks(a, b, shared):
        return None
    return _on_request(a, b, shared)


def _few_partners(a: Blocks, b: Blocks, shared: Sequence[int]) -> list[list[int]] | None:
    """Return the blocks of ``b`` that each block of ``a`` can meet, if they are few."""
    theirs, partners = b.boxes[..., : len(shared)], []
    for box in a.boxes[..., list(shared)]:
        meets = np.maximum(theirs[:, 0], box[0]) <= np.minimum(theirs[:, 1], box[1])
        partners.append(np.flatnonzero(meets.all(axis=1)).tolist())
        if len(partners[-1]) > 2 * moves.FEW_PER_BLOCK:
            return None
    return partners


def _outgrows_its_blocks(a: Blocks, b: Blocks, shared: Sequence[int]) -> bool:
    """Tell whether evenly spread entries would pass the limit on a task's result."""
    if a.expected_entries is None or b.expected_entries is None:
        return False
    pairs = a.expected_entries * b.expected_entries // max(1, math.prod(b.extents[: len(shared)]))
    pair_bytes = table.entry_bytes(a.ndim + b.ndim - len(shared), a.default * b.default)
    return pairs * pair_bytes > moves.FEW_PER_BLOCK * chunk_size_limit() * count_blocks(a.cuts)


def _with_partners(
    a: Blocks, b: Blocks, shared: Sequence[int], partners: list[list[int]]
) -> Blocks:
    """Let each block of ``a`` read the blocks of ``b`` that it can meet."""
    graph = Graph([a.tables, b.tables], "partners", tuple(shared), repr(partners))
    theirs, rest = b.refs(), (0,) * (b.ndim - len(shared))
    for block, numbers in zip(grid_of(a.cuts), partners, strict=True):
        parts: list[Any] = [theirs[number] for number in numbers]
        arguments = a.ref(block), shared, *(parts or [table.empty(b.ndim, b.default.dtype)])
        graph.add("fiber-product", block + rest, _multiply, *arguments)
    corners = b.boxes[..., len(shared) :]
    reached = np.array([around(corners[n].reshape(2 * len(n), len(rest))) for n in partners])
    known = np.concatenate([a.boxes, reached], axis=2)
    return replace(_result(graph, a, b, ((),) * len(rest)), known_boxes=known)


def _on_request(a: Blocks, b: Blocks, shared: Sequence[int]) -> Blocks:
    """Let each block of ``a`` ask for the entries of ``b`` that it matches.

    Sending a's entries there instead would form all pairs of a busy coordinate in one task.
    """
    askers, rest = count_blocks(a.cuts), (0,) * (b.ndim - len(shared))
    by_asker = cut_only(0, range(1, askers), 1 + b.ndim)
    graph = Graph([a.tables], "ask", tuple(shared))
    for asker, ref in enumerate(a.refs()):
        graph.add("fiber-ask", (asker, *(0 for _ in shared)), _ask, ref, shared, asker)
    cuts, extents = by_asker[: 1 + len(shared)], (askers, *b.extents)
    asked = a.derived(graph, "fiber-ask", cuts, extents[: len(cuts)], default=np.False_)
    asked = moves.recut(asked, ((), *b.cuts[: len(shared)]))

    graph, cuts = Graph([asked.tables, b.tables], "answer"), ((), *b.cuts)
    for block, question, ref in zip(grid_of(cuts), asked.refs(), b.refs(), strict=True):
        graph.add("fiber-answer", block, _answer, question, ref)
    answers = moves.recut(b.derived(graph, "fiber-answer", cuts, extents), by_asker)

    graph = Graph([a.tables, answers.tables], "on request", tuple(shared))
    for block, ref in zip(grid_of(a.cuts), answers.refs(), strict=True):
        operands = a.ref(block), shared, ref
        graph.add("fiber-product", block + rest, _multiply_answers, *operands)
    return _result(graph, a, b, ((),) * len(rest))


def _matches(a: Entries, b: Entries, shared: Sequence[int]) -> tuple[np.ndarray, ...]:
    """Return the coordinates of the pairs that agree on ``shared``, and where they are in both."""
    left, right = table.joint_keys(a.coords[list(shared)], b.coords[: len(shared)])
    first = np.searchsorted(right, left)
    matches = np.searchsorted(right, left, side="right") - first
    of_a = np.repeat(np.arange(len(left)), matches)
    of_b = first[of_a] + table.places_in_runs(matches)
    return np.concatenate([a.coords[:, of_a], b.coords[len(shared) :, of_b]]), of_a, of_b


def _multiply(a: Entries, shared: Sequence[int], *parts: Entries) -> Entries:
    """Multiply the pairs that agree on a's axes ``shared``, which come first in ``parts``."""
    b = parts[0] if len(parts) == 1 else table.merge(*parts)
    coords, of_a, of_b = _matches(a, b, shared)
    return table.without(Entries(coords, a.values[of_a] * b.values[of_b]), 0)


def _ask(a: Entries, shared: Sequence[int], asker: int) -> Entries:
    """Return a's distinct coordinates on ``shared``, after a first axis that is ``asker``."""
    wanted = table.count(a, shared, bool)
    return Entries(np.insert(wanted.coords, 0, asker, axis=0), wanted.values)


def _answer(asked: Entries, b: Entries) -> Entries:
    """Return a copy of b's entries for each asker that wants them, with the asker as first axis."""
    coords, _, of_b = _matches(asked, b, range(1, len(asked.coords)))
    return Entries(coords, b.values[of_b])


def _multiply_answers(a: Entries, shared: Sequence[int], answers: Entries) -> Entries:
    """Multiply ``a`` by the entries that it asked for."""
    return _multiply(a, shared, Entries(answers.coords[1:], answers.values))
