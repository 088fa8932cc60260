"""Adding up the results of many tasks."""

from collections.abc import Callable, Sequence
from typing import Any

from daskheat.core.adapter import TaskRef
from daskheat.core.graph import Graph
from daskheat.indexing.trees import reduce_tree
from daskheat.linalg._matrix.kernels.tiles import total

#: A term may be as large as a block, so by default one task adds up only this many.
FAN_IN = 4


def add_up(
    graph: Graph,
    label: str,
    index: Sequence[int],
    terms: Sequence[TaskRef],
    fan_in: int = FAN_IN,
    add: Callable[..., Any] = total,
) -> TaskRef:
    """Return the sum of ``terms``, by a tree of tasks that each ``add`` up to ``fan_in``."""
    [result] = reduce_tree(terms, fan_in, lambda at, x: graph.add(label, (*index, *at), add, *x))
    return result


def accumulate(
    graph: Graph,
    label: str,
    index: tuple[int, int],
    kernel: Callable[..., Any],
    runs: Sequence[Sequence[Any]],
    in_parallel: bool,
) -> TaskRef:
    """Add a task for the operands of each of the ``runs``, and return their sum."""
    terms: list[TaskRef] = []
    for number, operands in enumerate(runs):
        so_far = terms.pop() if terms and not in_parallel else None
        key = f"{label}-tile", (*index, number)
        terms.append(graph.add_tile(*key, index, kernel, so_far, *operands))
    return add_up(graph, f"{label}-sum", index, terms)
