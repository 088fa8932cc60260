"""The one place that names tasks and makes Dask arrays of them."""

import gc
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import getitem
from typing import Any
from uuid import uuid4

import numpy as np
from dask.task_spec import Alias, DataNode

from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.copies import Placements, take
from daskheat.core.adapter import (
    Array,
    Results,
    TaskRef,
    chunk_size_limit,
    in_memory,
    meta_like,
    tokenize,
    uses_files,
)
from daskheat.core.barriers import Groups
from daskheat.core.kinds import kind_met
from daskheat.core.layers import Layers
from daskheat.core.tasks import CutTask, Key, PlainTask, Tile, TileTask, Turn, after, nothing
from daskheat.core.workers import computing_client, current_workers
from daskheat.indexing.budget import Budget
from daskheat.indexing.pieces import Index, worth_cutting

#: A result, the part of it to read, where that goes, and the cells of the whole result.
Read = tuple[TaskRef, Index, Index, int]


def budget_of(dtype: np.dtype, *arrays: Array) -> Budget:
    """Return the larger of the biggest input chunk and ``array.chunk-size``, for ``dtype``.

    It also says what the workers can hold, and how many threads they have.
    """
    biggest = (math.prod(x.chunksize) * x.dtype.itemsize for x in arrays)
    known = (size for size in biggest if not math.isnan(size))
    nbytes = max([chunk_size_limit(), *known])
    workers = current_workers()
    budget = Budget(nbytes, room=workers.room, threads=workers.threads, processes=workers.processes)
    return budget.of(dtype.itemsize)


def cut_label(label: str) -> str | None:
    """Return the ``label`` for `Graph.read` on a cluster. Threads can read any piece in place."""
    return label if computing_client() else None


def _cells_of(piece: Index) -> int:
    # An axis of unknown length is read whole, and counts as one cell.
    return math.prod([cut.stop - cut.start for cut in piece if cut.stop is not None])


@contextmanager
def pausing_gc() -> Iterator[None]:
    """Pause the garbage collector, which would scan a large, growing graph again and again.

    A QR of 120,000 tasks is then built in 2.5 s of CPU time, not 6.0 s. Tasks are Dask's objects,
    so the collector cannot be told to pass over them alone.
    """
    # Only a call that will enable it may disable it, or two threads could leave it off for good.
    if enabled := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class Graph:
    """The tasks of one operation.

    A key is ``("<label>-<token>", *index)``. The dashboard shows the label, but cuts it at
    a word with a digit or an underscore, or of eight letters that starts with a to f.

    Parameters
    ----------
    inputs
        The collections whose blocks the tasks read.
    *parameters
        All else that decides the tasks' values, the chosen layout included.
    owned
        The shape of a matrix whose tiles should stay with owners on a cluster: see `add_tile`.
    ordered
        Whether those tiles' tasks run in the order in which they are added, or in Dask's.
    """

    def __init__(
        self,
        inputs: Iterable[Array | Results],
        *parameters: Any,
        owned: Sequence[int] | None = None,
        ordered: bool = True,
    ) -> None:
        self._inputs = list(inputs)
        known = [(x.name, x.chunks, x.dtype) if isinstance(x, Array) else x for x in self._inputs]
        processes = current_workers().processes if owned else 1
        #: Whether the tiles have several owners, and whether most have another than their
        #: neighbours. The more they are spread, the more it pays to move only what is needed.
        self.is_shared, self.is_spread = processes > 1, processes > 2
        self._token = tokenize(known, self.is_shared, self.is_spread, *parameters)
        self._names: dict[str, str] = {}
        self._layers: Layers | None = None
        self._groups: Groups | None = None
        self._tasks: dict[Any, Any] = {}
        self._aspect = owned[0] / owned[1] if owned and all(owned) else None
        self._ordered, self._uses_files = ordered, uses_files()
        self._first_cuts: dict[Any, int] = {}

    def _name(self, label: str) -> str:
        if label not in self._names:
            self._names[label] = f"{label}-{self._token}"
        return self._names[label]

    def __contains__(self, ref: TaskRef) -> bool:
        return ref.key in self._tasks

    def ref(self, label: str, *index: Any) -> TaskRef:
        """Refer to a task of this graph, which need not have been added yet."""
        return TaskRef((self._name(label), *index))

    def _put(self, task: Any) -> TaskRef:
        self._tasks[task.key] = task
        return TaskRef(task.key)

    def add(
        self, label: str, index: Sequence[Any], func: Callable[..., Any], *args: Any
    ) -> TaskRef:
        """Add a task, and return the reference by which others get its result."""
        return self._put(PlainTask((self._name(label), *index), func, *args))

    def add_cut(
        self, label: str, index: Sequence[Any], func: Callable[..., Any], *args: Any
    ) -> TaskRef:
        """Like `add`, for a task that copies pieces. With one source, it is a `CutTask`."""
        task = CutTask((self._name(label), *index), func, *args)
        if len(task.dependencies) == 1:
            return self._put(task)
        return self.add(label, index, func, *args)

    def add_tile(
        self,
        label: str,
        index: Sequence[Any],
        tile: Tile | str | None,
        func: Callable[..., Any],
        *args: Any,
        rank: int | None = None,
    ) -> TaskRef:
        """Like `add`, for a `TileTask`, which keeps its key and its dependencies as they are.

        If the graph's matrix is ``owned``, the task runs on the owner of the ``tile``, or on the
        worker with that address.
        """
        key: Key = (self._name(label), *index)
        rank = len(self._tasks) if rank is None and self._ordered else rank
        turn = Turn(self._token, self._aspect, rank, tile) if self._aspect else None
        uses_files = self._uses_files and not isinstance(tile, str)
        return self._put(TileTask(key, func, *args, turn=turn, uses_files=uses_files))

    def constant(self, label: str, value: Any, index: Sequence[int] = (0,)) -> TaskRef:
        """Hold ``value`` under a key of its own, so that it travels once to each worker.

        The value must be among the graph's parameters.
        """
        return self._put(DataNode((self._name(label), *index), value))

    def alias(self, label: str, index: Sequence[int], target: TaskRef) -> None:
        """Give the result of ``target`` a second key."""
        self._put(Alias((self._name(label), *index), target.key))

    def read(
        self, label: str | None, reads: Iterable[Read], itemsize: int
    ) -> tuple[Placements, list[TaskRef]]:
        """Return the placements of some pieces, and the results that a task fetches for them.

        A small piece of a large result is cut out by a task called ``label``, if one is given,
        so that only the piece travels between workers.
        """
        placements, refs = [], []
        for ref, source, target, cells in reads:
            share = _cells_of(source) / max(1, cells) / (2 if self.is_spread else 1)
            if label and worth_cutting(share, cells * itemsize):
                ref, source = self._cut(label, ref, source), ()
            placements.append((source, target))
            refs.append(ref)
        return placements, refs

    def _cut(self, label: str, ref: TaskRef, piece: Index) -> TaskRef:
        index = [f"{ref.key},{[f'{cut.start}:{cut.stop}' for cut in piece]}"]
        if not (self._aspect and self._ordered):
            return self.add_cut(label, index, take, ref, piece)
        # All pieces of a result are cut in one go, so that a spilled one is read only once.
        rank = self._first_cuts.setdefault(ref.key, len(self._tasks))
        turn = getattr(self._tasks.get(ref.key), "turn", None)
        return self.add_tile(label, index, turn and turn.tile, take, ref, piece, rank=rank)

    def cut_at_once(self, label: str) -> None:
        """Make each piece that `read` has cut wait for the other pieces of its source.

        A source on disk is then read once, and not once for each piece.
        """
        name, cuts = self._name(label), defaultdict(list)
        for key, task in self._tasks.items():
            if key[0] == name:
                cuts[task.dependencies].append(task)
        for number, tasks in enumerate(x for x in cuts.values() if len(x) > 1):
            pieces = [self.add_cut(f"{label}-early", x.key[1:], x.func, *x.args) for x in tasks]
            done = self.add(f"{label}-done", (number,), nothing, *pieces)
            for task, piece in zip(tasks, pieces, strict=True):
                self.add(label, task.key[1:], after, done, piece)

    def start_together(self, groups: Iterable[Iterable[TaskRef]]) -> None:
        """Make the tasks of each group wait until all that the group reads has been made.

        That is the chunks of lazy inputs, and earlier results under the tasks' own label. A
        group whose tasks share none of these does not wait. Call this at most once.
        """
        members: list[Any] = [[ref.key for ref in group] for group in groups]
        sources = {x.name for x in self._inputs if not in_memory(x)} | {members[0][0][0]}
        self._groups = Groups(members, sources, self._token)

    def _layers_for(self, label: str) -> Layers:
        if self._layers is None:
            self._layers = Layers(self._tasks, self._name(label), self._groups)
        return self._layers

    def array(self, label: str, chunks: Sequence[Sequence[float]], meta: Chunk) -> Array:
        """Return the array whose blocks are the tasks called ``label``.

        Add all tasks before asking for any collection, and ask first for one that other tasks
        read. Other graphs may read only the collections' blocks.
        """
        layers = self._layers_for(label)
        name = layers.own_layer(self._name(label))
        graph = layers.high_level_graph(name, self._inputs)
        return Array(graph, name, tuple(map(tuple, chunks)), meta=meta)

    def parts(
        self, task: TaskRef, parts: Mapping[str, tuple[Any, Any]], like: Array
    ) -> list[Array]:
        """Return each result of ``task`` as an array of one chunk, given its shape and dtype."""
        for i, (label, (shape, _)) in enumerate(parts.items()):
            self.add(label, (0,) * len(shape), getitem, task, i)
        return [
            self.array(label, list(zip(shape)), meta_like(like, dtype))
            for label, (shape, dtype) in parts.items()
        ]

    def results(self, label: str, *numblocks: int) -> Results:
        """Like `array`, for tasks that return anything else."""
        kinds = (x.kind for x in self._inputs if isinstance(x, Results) and x.kind)
        layers, name = self._layers_for(label), self._name(label)
        graph = layers.high_level_graph(layers.layer_of(name), self._inputs)
        return Results(graph, name, layers.layer_of(name), numblocks, next(kinds, kind_met()))


def borrowed(x: Chunk) -> Array:
    """Return ``x`` as a Dask array for one computation. ``from_array`` would copy and hash it."""
    graph = Graph([], uuid4().hex)
    graph.constant("array", x, (0,) * x.ndim)
    return graph.array("array", list(zip(x.shape)), namespace(x).empty((0,) * x.ndim, x.dtype))
