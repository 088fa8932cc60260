"""Adding up the results of many tasks."""

from collections.abc import Callable, Sequence
from typing import Any

from daskheat.core.adapter import TaskRef
from daskheat.core.graph import Graph
from daskheat.indexing.trees import reduce_tree
from daskheat.linalg._matrix.kernels.tiles import total


def add_up(
    graph: Graph,
    label: str,
    index: Sequence[int],
    terms: Sequence[TaskRef],
    fan_in: int,
    add: Callable[..., Any] = total,
) -> TaskRef:
    """Return the sum of ``terms``, by a tree of tasks that each ``add`` up to ``fan_in``."""
    [result] = reduce_tree(terms, fan_in, lambda at, x: graph.add(label, (*index, *at), add, *x))
    return result
