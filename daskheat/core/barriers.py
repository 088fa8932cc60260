"""A layer in which groups of tasks start together, after a barrier."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from dask.base import tokenize
from dask.highlevelgraph import Layer, MaterializedLayer
from dask.task_spec import Task, TaskRef

from daskheat.core.tasks import Key, nothing


class Groups(NamedTuple):
    """Groups of tasks, each of which waits for all results called ``sources`` that it reads."""

    members: Sequence[Sequence[Key]]
    sources: Collection[str]
    token: str

    def barriers(self, tasks: Mapping[Key, Any]) -> dict[Key, Any]:
        """Return the tasks to add or replace, so that the members among ``tasks`` wait."""
        new: dict[Key, Any] = {}
        for group in self.members:
            members = [key for key in group if key in tasks]
            if len(members) < 2 or not (shared := self._awaited(members, tasks)):
                continue
            # The barrier itself would fetch all the chunks to one worker.
            made = [(f"window-ready-{self.token}", *source) for source in shared]
            new |= {k: Task(k, nothing, TaskRef(x)) for k, x in zip(made, shared, strict=True)}
            # A slice of the result has a barrier with other inputs, which needs another key.
            barrier = f"window-barrier-{self.token}", tokenize(str(members))
            new[barrier] = Task(barrier, nothing, *map(TaskRef, made))
            new |= {key: tasks[key].waiting_for(barrier) for key in members}
        return new

    def _awaited(self, members: Sequence[Key], tasks: Mapping[Key, Any]) -> list[Key]:
        """Return what ``members`` start from, or nothing if they do not share their sources."""
        reads, roots = [], []
        seen, waiting = set(members), list(members)
        while waiting:
            needs = tasks[key := waiting.pop()].dependencies
            sources = [other for other in needs if other[0] in self.sources]
            helpers = [other for other in needs if other in tasks and other[0] not in self.sources]
            reads += sources
            waiting += [other for other in helpers if other not in seen]
            seen.update(helpers)
            # Dask would put off a helper that needs no source, such as one that makes padding.
            if not (sources or helpers or key[0] in self.sources) and isinstance(tasks[key], Task):
                roots.append(key)
        return [*set(reads), *roots] if 1 < len(set(reads)) < len(reads) else []


class BarrierLayer(MaterializedLayer):
    """Tasks whose ``groups`` wait at barriers. A slice of the result waits only for its own."""

    def __init__(self, tasks: dict[Key, Any], groups: Groups) -> None:
        super().__init__(tasks | groups.barriers(tasks))
        self._plain, self._groups = MaterializedLayer(tasks), groups

    def cull(self, keys: set[Any], all_hlg_keys: Collection[Any]) -> tuple[Layer, Any]:
        """Cull first and add barriers afterwards, so that they make no further chunk needed."""
        needed, _ = self._plain.cull(keys, all_hlg_keys)
        tasks: dict[Any, Any] = dict(needed)
        tasks |= self._groups.barriers(tasks)
        dependencies = {key: set(task.dependencies) for key, task in tasks.items()}
        return MaterializedLayer(tasks, annotations=self.annotations), dependencies
