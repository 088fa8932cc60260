"""Grouping one operation's tasks into the layers of a high-level graph."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias

from daskheat.core.adapter import Array, Results
from daskheat.core.barriers import BarrierLayer, Groups
from daskheat.core.tasks import Key


class Layers:
    """Tasks grouped as Dask wants: no cycles, and each array's blocks in a layer of its name.

    A label that no other reads is a layer. The rest may read each other, so they share one,
    which takes the name of the ``first`` array asked for if that is among them. The tasks of
    ``groups`` are in that layer too, with their barriers.
    """

    def __init__(self, tasks: dict[Key, Any], first: str, groups: Groups | None) -> None:
        self._tasks: dict[str, Any] = defaultdict(dict)
        self._reads: dict[str, set[str]] = defaultdict(set)
        for key, task in tasks.items():
            self._tasks[key[0]][key] = task
            self._reads[key[0]].update(other[0] for other in task.dependencies)
        read = {other for name, others in self._reads.items() for other in others - {name}}
        grouped = {members[0][0] for members in groups.members} if groups else set()
        self._inner = (read | grouped) & self._tasks.keys()
        self._shared = first if first in self._inner else f"tasks-of-{first}"
        reads = set().union(*(self._reads.pop(name) for name in self._inner))
        for name in self._inner:
            del self._tasks[name]
        inner = {key: task for key, task in tasks.items() if key[0] in self._inner}
        self._tasks[self._shared] = BarrierLayer(inner, groups) if groups else inner
        self._reads[self._shared] = reads

    def layer_of(self, name: str) -> str:
        """Return the layer that holds the tasks called ``name``."""
        return self._shared if name in self._inner else name

    def own_layer(self, name: str) -> str:
        """Return a layer that is named as its blocks, adding aliases if it must."""
        if self.layer_of(name) == name:
            return name
        label, _, token = name.rpartition("-")
        twin = f"{label}-{tokenize(token)}"
        keys = [key for key in self._tasks[self._shared] if key[0] == name]
        self._tasks[twin] = {(twin, *key[1:]): Alias((twin, *key[1:]), key) for key in keys}
        self._reads[twin] = {name}
        return twin

    def high_level_graph(self, name: str, inputs: Sequence[Array | Results]) -> HighLevelGraph:
        """Return the layer ``name`` and all that it needs."""
        layers: dict[str, Any] = {}
        dependencies: dict[str, set[str]] = {}
        homes = {x.name: x.__dask_layers__()[0] for x in inputs}
        waiting, sources = [name], {homes[x.name]: x.dask for x in inputs}
        while waiting:
            layer = waiting.pop()
            if layer in sources:
                layers.update(sources[layer].layers)
                dependencies.update(sources[layer].dependencies)
            elif layer not in layers:
                reads = {homes.get(n) or self.layer_of(n) for n in self._reads[layer]}
                layers[layer] = self._tasks[layer]
                dependencies[layer] = reads - {layer}
                waiting += dependencies[layer]
        return HighLevelGraph(layers, dependencies)
