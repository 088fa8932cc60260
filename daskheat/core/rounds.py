"""Barriers between groups of tasks, called rounds, which keep shared operands in memory."""

from collections import defaultdict
from typing import Any, Self

from daskheat.core.adapter import TaskRef, inline
from daskheat.core.graph import Graph, after, nothing


class Rounds:
    """Lets the tasks of each round wait for all of the round before, if ``enabled``.

    Dask orders tasks to free results early, not to reuse them before they are spilled, and
    drops the priorities that would say otherwise. So the order must be in the dependencies.
    Add the tasks inside a ``with`` block.
    """

    def __init__(self, graph: Graph, label: str, enabled: bool) -> None:
        self._graph, self._label, self.enabled = graph, label, enabled
        self._ends: dict[int, list[TaskRef]] = defaultdict(list)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for number, ends in self._ends.items():
            self._graph.add(f"{self._label}-round", (number,), nothing, *ends)

    def hold(self, number: int, operand: Any) -> Any:
        """Return what a task of this round should take in place of one of its operands."""
        if not self.enabled:
            return operand
        self._ends.setdefault(number - 1, [])
        return inline(after, self._graph.ref(f"{self._label}-round", number - 1), operand)

    def count(self, number: int, result: TaskRef) -> None:
        """Make the next round wait for ``result``, without fetching it."""
        if self.enabled:
            ends = self._ends[number]
            ends.append(
                self._graph.add(f"{self._label}-done", (number, len(ends)), nothing, result)
            )
