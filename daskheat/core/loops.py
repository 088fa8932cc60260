"""Lazy results whose later steps are planned when the earlier ones are known.

A Dask graph cannot loop or branch. So one task runs a ``body``, which is ordinary code that calls
`compute_together` and `persist_together`. Those submit each step to the scheduler that runs the
task, and the task takes none of that scheduler's threads away from its own steps.
On a cluster it secedes and uses the worker's client; on local threads all loops share another pool.
The steps inherit the retries, priority and workers of the user's call, but not its resources.

The task must name the chunks of its operands without fetching them. For that, a small task for
each chunk returns the chunk's key on a cluster, and the chunk itself on a local scheduler. Another
small task reads the chunk after the loop, so that a cluster keeps the chunk until then.
A `branch` is seldom taken, so it saves most of those tasks: see there.
"""

import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any
from uuid import uuid4

from daskheat.core.adapter import (
    Array,
    List,
    Results,
    TaskRef,
    chunk_size_limit,
    keys_of,
    meta_like,
    run_together,
    uses_files,
    with_blocks,
)
from daskheat.core.graph import Graph
from daskheat.core.kinds import keeps_kind
from daskheat.core.nested import ClusterScheduler, LocalScheduler, Settings, current_scheduler
from daskheat.core.operands import collections_in, map_collections
from daskheat.core.rechunk import rechunk_exactly
from daskheat.core.tasks import TileTask, after, nothing, worker_task
from daskheat.core.workers import current_workers, is_on_gpu, known_gpu_memory


@dataclass(frozen=True)
class _Remote:
    """The key of a result that is somewhere on the cluster."""

    key: Any


@dataclass(frozen=True)
class _Call:
    """A body with its operands, whose collections come without their graphs."""

    key: Any
    settings: Settings
    body: Callable[..., Any]
    operands: list[Any]
    #: The keys that the task's handles stand for, in their order.
    keys: Sequence[Any]
    #: For a body that returns collections, the chunks of each, and the name of its default.
    outputs: Sequence[tuple[Any, str | None]] | None


class _Handles:
    """Chunks that belong to other tasks, or their keys. Dask must not count their bytes again."""

    def __init__(self, items: Iterable[Any]) -> None:
        self.items = list(items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.items)


class _Outcome:
    """The blocks of each collection that a body returned, and the arguments to repeat it."""

    def __init__(self, blocks: dict[int, list[Any]], call: _Call, handles: Sequence[Any]) -> None:
        self.blocks, self.call, self.handles = blocks, call, handles


#: The results of a loop's tasks that may hold chunks.
CARRIERS = _Handles, _Outcome


def _handle(chunk: Any) -> Any:
    task = worker_task(_handle)
    return chunk if task is None else _Remote(*task.run_spec.dependencies)


def _held_handles(settings: Settings, is_taken: bool, *chunks: Any) -> _Handles:
    """Return the handles for a branch. A cluster keeps the chunks for as long as this result."""
    if not is_taken or (task := worker_task(_held_handles)) is None:
        return _Handles(chunks if is_taken else ())
    scheduler, keys = ClusterScheduler(task, settings), [x.key for x in task.run_spec.args[2:]]
    scheduler.wait(futures := scheduler.persist({}, keys))
    scheduler.hold(futures)
    return _Handles(map(_Remote, keys))


def _hand_back(call: _Call, returned: Sequence[Any]) -> dict[int, list[Any]]:
    """Compute the blocks of what a body returned, except for what equals its default."""
    scheduler, blocks, wanted = current_scheduler.get(), {}, {}
    assert scheduler
    for i, (x, (chunks, default)) in enumerate(zip(returned, call.outputs or (), strict=False)):
        if not isinstance(x, Array | Results):
            blocks[i] = [x]
        elif x.name != default:
            wanted[i] = rechunk_exactly(x, chunks, "tasks") if isinstance(x, Array) else x
    found = run_together(scheduler.persist, list(wanted.values())) if wanted else {}
    if found and isinstance(scheduler, ClusterScheduler):
        scheduler.wait(futures := list(found.values()))
        scheduler.hold(futures)
        found = {key: _Remote(key) for key in found}
    return blocks | {i: [found[key] for key in keys_of(x)] for i, x in wanted.items()}


def _run(call: _Call, is_taken: bool, *handles: Iterable[Any]) -> Any:
    if not is_taken:
        return None
    task = worker_task(_run)
    chunks = (TaskRef(x.key) if isinstance(x, _Remote) else x for x in chain(*handles))
    blocks = dict(zip(call.keys, chunks, strict=True))
    operands = map_collections(lambda x: with_blocks(x, map(blocks.get, keys_of(x))), call.operands)
    results = []

    # Public functions return classic arrays while another one is running.
    @keeps_kind
    def run_body() -> None:
        result = call.body(*operands)
        if call.outputs is not None:
            result = _Outcome(_hand_back(call, result), call, handles if task else ())
        results.append(result)

    outside = current_scheduler.set(
        ClusterScheduler(task, call.settings) if task else LocalScheduler(call.key, call.settings)
    )
    try:
        run_body()
    except Exception as error:
        # A worker keeps the error, whose frames would keep the body's arrays on the cluster.
        if task:
            traceback.clear_frames(error.__traceback__)
        raise
    finally:
        current_scheduler.reset(outside)
    return results.pop()


def _block(outcome: _Outcome | None, number: int, place: int, default: Any, _kept: None) -> Any:
    """Return one block of one of the collections that a body returned."""
    if outcome is None or (blocks := outcome.blocks.get(number)) is None:
        return default
    if not isinstance(block := blocks[place], _Remote):
        return block
    scheduler = ClusterScheduler(worker_task(_block), outcome.call.settings)
    try:
        return scheduler.fetch(block.key)
    except CancelledError:
        # The worker that ran the loop has left, and the blocks were released with it.
        key = outcome.call.key[0], "again"
        task = TileTask(key, _run, outcome.call, True, *outcome.handles)
        again = scheduler.persist({key: task}, [key])
        scheduler.wait(again)
        return _block(again[0].result(), number, place, default, None)


def _handles_of(graph: Graph, label: str, number: int, x: Array | Results) -> Any:
    keys, layer = keys_of(x), x.dask.layers[x.__dask_layers__()[0]]
    # The keys of futures are known, and a task would only read their chunks back from the disk.
    if layer.is_materialized() and all(isinstance(layer[key], TaskRef) for key in keys):
        return [_Remote(layer[key].key) for key in keys]
    label = f"{label}-handle"
    return List(
        *(graph.add_tile(label, (number, i), None, _handle, TaskRef(k)) for i, k in enumerate(keys))
    )


def _plan(
    label: str,
    body: Callable[..., Any],
    operands: Sequence[Any],
    like: Sequence[Any] | None = None,
    defaults: Sequence[Any] = (),
    *conditions: Results,
) -> tuple[Graph, _Call]:
    """Return an empty graph for a body, and the call that its task will make."""
    inputs, names = collections_in(list(operands)), {x.name for x in defaults}
    has_gpu = any(isinstance(x, Array) and is_on_gpu(x) for x in inputs)
    gpu_memory = known_gpu_memory() if has_gpu else None
    settings = Settings(chunk_size_limit(), current_workers(), gpu_memory, uses_files())
    outputs = like and [
        (getattr(x, "chunks", None), x.name if x.name in names else None) for x in like
    ]
    values = map_collections(lambda x: x.name, list(operands))
    graph = Graph([*inputs, *defaults, *conditions], label, body, values, outputs, settings)
    bare = map_collections(lambda x: with_blocks(x, ()), list(operands))
    keys = [key for x in inputs for key in keys_of(x)]
    return graph, _Call(graph.ref(f"{label}-loop", 0).key, settings, body, bare, keys, outputs)


def _start(graph: Graph, label: str, call: _Call, operands: Sequence[Any]) -> TaskRef:
    """Add the task that runs a loop's body, and those that give it its handles."""
    inputs = enumerate(collections_in(list(operands)))
    handles = [_handles_of(graph, label, i, x) for i, x in inputs]
    return graph.add_tile(f"{label}-loop", (0,), None, _run, call, True, *handles)


def _outputs(
    graph: Graph, label: str, call: _Call, like: Sequence[Any], outcome: TaskRef, kept: Any = None
) -> list[Any]:
    """Return the collections that a body returns, given the result of its task."""
    labels = [f"{label}-result", *(f"{label}-result-{i}" for i in range(1, len(like)))]
    for number, (x, (_, has_default)) in enumerate(zip(like, call.outputs or (), strict=True)):
        for place, key in enumerate(keys_of(x)):
            task = _block, outcome, number, place, TaskRef(key) if has_default else None, kept
            graph.add_tile(labels[number], key[1:], None, *task)
    return [
        graph.array(name, x.chunks, meta_like(x))
        if isinstance(x, Array)
        else graph.results(name, *x.numblocks)
        for name, x in zip(labels, like, strict=True)
    ]


def _keep(graph: Graph, label: str, result: TaskRef, operands: Sequence[Any]) -> TaskRef:
    """Add the tasks that keep the operands until there is a ``result``, and one that awaits all."""
    keys = (key for x in collections_in(list(operands)) for key in keys_of(x))
    kept = [
        graph.add(f"{label}-keep", (i,), nothing, TaskRef(k), result) for i, k in enumerate(keys)
    ]
    return graph.add(f"{label}-kept", (0,), nothing, *kept)


def loop(label: str, body: Callable[..., Any], *operands: Any, keep: bool = True) -> Results:
    """Return ``body(*operands)`` lazily, as the only result. It must be small enough for a task.

    Each array or `Results` among the operands, also in a list or a dataclass, is computed once,
    and the body gets it persisted.
    The body may run again after a fault, so it must be pure. Pass ``keep=False`` only if the tasks
    that use the result read all these operands too, which then keeps them.
    """
    graph, call = _plan(label, body, operands)
    result = _start(graph, label, call, operands)
    if not keep:
        return graph.results(f"{label}-loop", 1)
    graph.add(f"{label}-result", (0,), after, _keep(graph, label, result, operands), result)
    return graph.results(f"{label}-result", 1)


def loop_arrays(
    label: str, body: Callable[..., Sequence[Array]], *operands: Any, like: Sequence[Array]
) -> list[Array]:
    """Like `loop`, for a body that returns arrays of any size, which may be lazy.

    The results have the chunks and dtypes of ``like``, whose values are not used.
    """
    graph, call = _plan(label, body, operands, like)
    outcome = _start(graph, label, call, operands)
    return _outputs(graph, label, call, like, outcome, _keep(graph, label, outcome, operands))


def branch(
    label: str,
    condition: Results,
    body: Callable[..., Sequence[Any]],
    *operands: Any,
    otherwise: Sequence[Array | Results],
    optional: Sequence[Array | Results] = (),
    groups: Iterable[Iterable[Any]] = (),
) -> list[Any]:
    """Return ``body(*operands) if condition else otherwise`` lazily. The body is as in `loop`.

    It returns collections like those of ``otherwise``, or plain values for those of one block. It
    may go on to return some like the ``optional`` ones, whose blocks are ``None`` if it does not.

    If the condition is false, no scheduler is nested and no worker needs a client. The cost is a
    task for each block of the operands, which keeps it until the condition is known. The keys in
    one of the ``groups`` share that task, so group the blocks that other tasks read together.
    """
    like = [*otherwise, *optional]
    graph, call = _plan(label, body, operands, like, otherwise, condition)
    is_taken, grouped = TaskRef(*keys_of(condition)), [list(group) for group in groups]
    seen = set(chain(*grouped))
    grouped += [[key] for key in dict.fromkeys(call.keys) if key not in seen]
    task = _held_handles, call.settings, is_taken
    handles = [
        graph.add_tile(f"{label}-handle", (i,), None, *task, *map(TaskRef, keys))
        for i, keys in enumerate(grouped)
    ]
    call = replace(call, keys=list(chain(*grouped)))
    outcome = graph.add_tile(f"{label}-loop", (0,), None, _run, call, is_taken, *handles)
    return _outputs(graph, label, call, like, outcome)


def share(value: Any) -> Results:
    """Return a value that a body holds, as the only result, for the tasks of its next step."""
    scheduler = current_scheduler.get()
    assert scheduler, "only the body of a loop shares values"
    graph = Graph([], uuid4().hex)
    key = graph.constant("shared", None).key
    shared: Results = with_blocks(graph.results("shared", 1), [scheduler.share(key, value)])
    return shared


def wait_for(x: Array | Results) -> None:
    """Wait for what a body has persisted, so that the next step's memory does not add to it."""
    if isinstance(scheduler := current_scheduler.get(), ClusterScheduler):
        scheduler.wait([x.dask[key] for key in keys_of(x)])
