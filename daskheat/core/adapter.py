"""All that daskheat knows of Dask's graphs and arrays. Other packages import no Dask of their own.

Inside daskheat every array is a classic `Array`, on a high-level graph; `kinds` converts others.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask
import numpy as np
from dask.array._reductions_generic import reduction
from dask.array.blockwise import blockwise

# In its query-planning mode, dask.array itself offers other objects under these names.
from dask.array.core import (
    Array,
    broadcast_to,
    concatenate,
    map_blocks,
    normalize_chunks,
    slices_from_chunks,
    stack,
)
from dask.array.utils import meta_from_array
from dask.base import DaskMethodsMixin, is_dask_collection
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.local import nested_get
from dask.task_spec import DataNode, List, Task, TaskRef
from dask.utils import funcname, parse_bytes

from daskheat.backends.chunks import Chunk, on_host
from daskheat.backends.reductions import reduce_block
from daskheat.core.nested import current_scheduler
from daskheat.core.tokens import tokenize

__all__ = ["Array", "List", "TaskRef", "funcname", "is_dask_collection", "map_blocks"]
__all__ += ["concatenate", "normalize_chunks", "slices_from_chunks", "stack", "tokenize"]
__all__ += ["blockwise", "broadcast_to", "meta_from_array", "reduction"]

#: Turns a classic array into the kind that the user gave.
Kind = Callable[[Array], Any]


@dataclass(frozen=True, eq=False)
class Results(DaskMethodsMixin):
    """A Dask collection of tasks' results on a grid, which need not be arrays.

    Computing it gives a tuple of them, in C order.
    """

    dask: HighLevelGraph
    name: str
    #: The layer that holds them, perhaps with other tasks.
    layer: str
    numblocks: tuple[int, ...]
    #: The kind of the user's array that they came from, unless it is the default one.
    kind: Kind | None

    __dask_optimize__ = staticmethod(Array.__dask_optimize__)
    __dask_scheduler__ = staticmethod(Array.__dask_scheduler__)

    def __dask_graph__(self) -> HighLevelGraph:
        return self.dask

    def __dask_layers__(self) -> tuple[str]:
        return (self.layer,)

    def __dask_keys__(self) -> list[Any]:
        return [(self.name, *index) for index in np.ndindex(self.numblocks)]

    def __dask_tokenize__(self) -> str:
        return self.name

    def __dask_postcompute__(self) -> tuple[Any, ...]:
        return tuple, ()

    def __dask_postpersist__(self) -> tuple[Any, ...]:
        return self._on_graph, ()

    def _on_graph(self, graph: Any, *, rename: Any = None) -> "Results":
        name = (rename or {}).get(self.name, self.name)
        return replace(
            self, dask=HighLevelGraph.from_collections(name, graph), name=name, layer=name
        )


def block_of(x: Array | Results, *index: int) -> TaskRef:
    """Refer to one block of ``x``, in a `Graph` that has ``x`` among its inputs."""
    return TaskRef((x.name, *index))


def inline(func: Callable[..., Any], *args: Any) -> Task:
    """Return an argument for a task, which that task works out as ``func(*args)``."""
    return Task(None, func, *args)


def in_memory(x: Array | Results) -> bool:
    """Tell whether the blocks of ``x`` exist already, as after ``persist``."""
    first = x.dask.layers[x.__dask_layers__()[0]]
    return first.is_materialized() and not dask.istask(
        first.get((x.name, *(0,) * len(x.numblocks)))
    )


def meta_of(x: Array) -> Chunk:
    """Return the empty chunk that stands for the type of ``x``'s chunks."""
    return x._meta


def meta_like(x: Array, dtype: Any = None) -> Chunk:
    """Return an empty chunk of ``x``'s type, for `Graph.array`."""
    # Casting a complex array to a real dtype warns, even an empty one.
    meta = x._meta.real if dtype is not None and x.dtype.kind == "c" else x._meta
    return meta_from_array(meta, ndim=1, dtype=dtype or x.dtype)


def with_meta(x: Array, meta: Chunk) -> Array:
    """Give a new array exactly this ``meta``. Dask's constructor would slice it first."""
    x._meta = meta
    return x


def reduce_axes(func: Callable[..., Any], x: Array, axis: Any, dtype: Any = None) -> Array:
    """Return ``func(x, axis, keepdims=True)``, for a NumPy function such as ``sum`` or ``max``."""
    # The array's own methods fail in the query-planning mode.
    dtype = np.dtype(dtype or x.dtype)
    meta = meta_from_array(meta_like(x, dtype), ndim=x.ndim)
    first = func if on_host(meta) else partial(reduce_block, func)
    result: Array = reduction(x, first, func, axis=axis, keepdims=True, dtype=dtype, meta=meta)
    return result


def keys_of(x: Array | Results) -> list[Any]:
    """Return the keys of ``x``'s blocks in C order."""
    return list(flatten(x.__dask_keys__()))


def with_blocks(x: Array | Results, blocks: Iterable[Any]) -> Any:
    """Return ``x`` without its graph, given its blocks in C order, or references to them."""
    rebuild, _ = x.__dask_postpersist__()
    pairs = zip(keys_of(x), blocks, strict=False)
    return rebuild({k: y if isinstance(y, TaskRef) else DataNode(k, y) for k, y in pairs})


def run_together(run: Callable[..., Any], collections: Sequence[Any]) -> dict[Any, Any]:
    """Return what the scheduler function ``run`` gives for each key of the collections."""
    keys = [key for x in collections for key in keys_of(x)]
    graph = Array.__dask_optimize__(HighLevelGraph.merge(*(x.dask for x in collections)), keys)
    return dict(zip(keys, run(graph, keys), strict=True))


def persist_together(collections: Iterable[Any], **options: Any) -> Sequence[Any]:
    """Persist collections in one pass over the tasks that they share."""
    if (scheduler := current_scheduler.get()) is None:
        return list(dask.persist(*collections, **options))
    found = run_together(scheduler.persist, collections := list(collections))
    return [with_blocks(x, map(found.get, keys_of(x))) for x in collections]


def compute_together(collections: Iterable[Any], **options: Any) -> Sequence[Any]:
    """Compute collections in one pass over the tasks that they share."""
    if (scheduler := current_scheduler.get()) is None:
        return list(dask.compute(*collections, **options))
    found = run_together(scheduler.compute, collections := list(collections))
    return [x.__dask_postcompute__()[0](nested_get(x.__dask_keys__(), found)) for x in collections]


def uses_files() -> bool:
    """Return the setting ``daskheat.shared-memory``."""
    if scheduler := current_scheduler.get():
        return scheduler.settings.uses_files
    return bool(dask.config.get("daskheat.shared-memory", True))


def chunk_size_limit() -> int:
    """Return Dask's ``array.chunk-size`` in bytes."""
    if scheduler := current_scheduler.get():
        return scheduler.settings.chunk_size
    return parse_bytes(dask.config.get("array.chunk-size"))
