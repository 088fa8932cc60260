"""Lazy results whose later steps are planned when the earlier ones are known.

A Dask graph cannot loop or branch. So one task runs a ``body``, which is ordinary code that calls
`compute_together` and `persist_together`. Those submit each step to the scheduler that runs the
task, and the task takes none of that scheduler's threads away from its own steps.

The task must name the chunks of its operands without fetching them. For that, a small task for
each chunk returns the chunk's key on a cluster, and the chunk itself on a local scheduler. Another
small task reads the chunk after the loop, so that a cluster keeps the chunk until then.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import numpy as np

from daskheat.core.adapter import (
    Array,
    List,
    Results,
    TaskRef,
    block_of,
    chunk_size_limit,
    keys_of,
    meta_like,
    run_together,
    with_blocks,
)
from daskheat.core.graph import Graph, UnfusedTask, after, nothing
from daskheat.core.kinds import keeps_kind
from daskheat.core.nested import (
    ClusterScheduler,
    LocalScheduler,
    Settings,
    current_scheduler,
    worker_task,
)
from daskheat.core.rechunk import rechunk_exactly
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
    operands: Sequence[Any]
    #: For a body that returns arrays, their chunks and the operand that each may equal.
    outputs: Sequence[tuple[Any, int | None]] | None


@dataclass(frozen=True)
class _Outcome:
    """The blocks of each array that a body returned, and the arguments that would repeat it."""

    blocks: Sequence[list[Any] | None]
    call: _Call
    handles: Sequence[list[Any]] | None


def _is_collection(x: Any) -> bool:
    return isinstance(x, Array | Results)


def _handle(chunk: Any) -> Any:
    task = worker_task(_handle)
    return chunk if task is None else _Remote(*task.run_spec.dependencies)


def _hand_back(call: _Call, arrays: Sequence[Array], operands: list[Any]) -> list[Any]:
    """Compute the arrays that a body returned. One that is an unchanged operand gives ``None``."""
    scheduler = current_scheduler.get()
    assert scheduler
    new = [
        None if i is not None and x is operands[i] else rechunk_exactly(x, chunks, "tasks")
        for x, (chunks, i) in zip(arrays, call.outputs or (), strict=True)
    ]
    wanted = [x for x in new if x is not None]
    found = run_together(scheduler.persist, wanted) if wanted else {}
    if found and isinstance(scheduler, ClusterScheduler):
        scheduler.wait(futures := list(found.values()))
        scheduler.hold(futures)
        found = {key: _Remote(key) for key in found}
    return [None if x is None else [found[key] for key in keys_of(x)] for x in new]


def _run(call: _Call, *handles: list[Any]) -> Any:
    task, operands = worker_task(_run), list(call.operands)
    places = (i for i, x in enumerate(operands) if _is_collection(x))
    for i, each in zip(places, handles, strict=True):
        blocks = (TaskRef(x.key) if isinstance(x, _Remote) else x for x in each)
        operands[i] = with_blocks(operands[i], blocks)
    results = []

    # Public functions return classic arrays while another one is running.
    @keeps_kind
    def run_body() -> None:
        result = call.body(*operands)
        if call.outputs is not None:
            result = _Outcome(_hand_back(call, result, operands), call, handles if task else None)
        results.append(result)

    outside = current_scheduler.set(
        ClusterScheduler(task, call.settings) if task else LocalScheduler(call.key, call.settings)
    )
    try:
        run_body()
    finally:
        current_scheduler.reset(outside)
    return results.pop()


def _block(outcome: _Outcome, number: int, place: int, unchanged: Any, _kept: None) -> Any:
    """Return one block of one of the arrays that a body returned."""
    if (blocks := outcome.blocks[number]) is None:
        return unchanged
    if not isinstance(block := blocks[place], _Remote):
        return block
    scheduler = ClusterScheduler(worker_task(_block), outcome.call.settings)
    try:
        return scheduler.fetch(block.key)
    except CancelledError:
        # The worker that ran the loop has left, and the blocks were released with it.
        key, handles = (outcome.call.key[0], "again"), outcome.handles or ()
        again = scheduler.persist({key: UnfusedTask(key, _run, outcome.call, *handles)}, [key])
        scheduler.wait(again)
        return _block(again[0].result(), number, place, unchanged, None)


def _handles_of(graph: Graph, label: str, number: int, x: Array | Results) -> Any:
    keys, layer = keys_of(x), x.dask.layers[x.__dask_layers__()[0]]
    # The keys of futures are known, and a task would only read their chunks back from the disk.
    if layer.is_materialized() and all(isinstance(layer[key], TaskRef) for key in keys):
        return [_Remote(layer[key].key) for key in keys]
    label = f"{label}-handle"
    return List(
        *(graph.add_unfused(label, (number, i), _handle, TaskRef(k)) for i, k in enumerate(keys))
    )


def _start(
    label: str, body: Callable[..., Any], operands: Sequence[Any], outputs: Any = None
) -> tuple[Graph, TaskRef]:
    """Return a graph with the task that runs ``body``."""
    inputs = list(filter(_is_collection, operands))
    has_gpu = any(isinstance(x, Array) and is_on_gpu(x) for x in inputs)
    settings = Settings(
        chunk_size_limit(), current_workers(), known_gpu_memory() if has_gpu else None
    )
    values = [None if _is_collection(x) else [x] for x in operands]
    graph = Graph(inputs, label, body, values, outputs, settings)
    bare = [with_blocks(x, ()) if _is_collection(x) else x for x in operands]
    call = _Call(graph.ref(f"{label}-loop", 0).key, settings, body, bare, outputs)
    handles = [_handles_of(graph, label, i, x) for i, x in enumerate(inputs)]
    return graph, graph.add_unfused(f"{label}-loop", (0,), _run, call, *handles)


def _keep(graph: Graph, label: str, result: TaskRef, operands: Sequence[Any]) -> TaskRef:
    """Add the tasks that keep the operands until there is a ``result``, and one that awaits all."""
    keys = (key for x in operands if _is_collection(x) for key in keys_of(x))
    kept = [
        graph.add(f"{label}-keep", (i,), nothing, TaskRef(k), result) for i, k in enumerate(keys)
    ]
    return graph.add(f"{label}-kept", (0,), nothing, *kept)


def loop(label: str, body: Callable[..., Any], *operands: Any, keep: bool = True) -> Results:
    """Return ``body(*operands)`` lazily, as the only result. It must be small enough for a task.

    Each operand that is an array or `Results` is computed once, and the body gets it persisted.
    The body may run again after a fault, so it must be pure. Pass ``keep=False`` only if the tasks
    that use the result read all these operands too, which then keeps them.
    """
    graph, result = _start(label, body, operands)
    if not keep:
        return graph.results(f"{label}-loop", 1)
    graph.add(f"{label}-result", (0,), after, _keep(graph, label, result, operands), result)
    return graph.results(f"{label}-result", 1)


def loop_arrays(
    label: str, body: Callable[..., Sequence[Array]], *operands: Any, like: Sequence[Array]
) -> list[Array]:
    """Like `loop`, for a body that returns arrays of any size, which may be lazy.

    The results have the chunks and dtypes of ``like``. One of those may be an operand, such as a
    first answer that the body checks. If the body returns it as it is, nothing is copied.
    """
    places = {id(x): i for i, x in enumerate(operands)}
    graph, outcome = _start(label, body, operands, [(x.chunks, places.get(id(x))) for x in like])
    kept = _keep(graph, label, outcome, [x for x in operands if id(x) not in map(id, like)])
    labels = [f"{label}-result", *(f"{label}-result-{i}" for i in range(1, len(like)))]
    for number, (name, x) in enumerate(zip(labels, like, strict=True)):
        for place, index in enumerate(np.ndindex(x.numblocks)):
            unchanged = block_of(x, *index) if id(x) in places else None
            graph.add_unfused(name, index, _block, outcome, number, place, unchanged, kept)
    return [graph.array(name, x.chunks, meta_like(x)) for name, x in zip(labels, like, strict=True)]


def share(value: Any) -> Results:
    """Return a value that a body holds, as the only result, for the tasks of its next step."""
    scheduler = current_scheduler.get()
    assert scheduler, "only the body of a loop shares values"
    graph = Graph([], uuid4().hex)
    graph.constant("shared", None)
    shared: Results = with_blocks(graph.results("shared", 1), [scheduler.share(value)])
    return shared


def wait_for(x: Array | Results) -> None:
    """Wait for what a body has persisted, so that the next step's memory does not add to it."""
    if isinstance(scheduler := current_scheduler.get(), ClusterScheduler):
        scheduler.wait([x.dask[key] for key in keys_of(x)])
