"""What the estimators share: taking arrays that are in memory, beside lazy ones."""

from typing import Any
from uuid import uuid4

from daskheat.backends.chunks import Chunk, namespace
from daskheat.core.adapter import Array, is_dask_collection
from daskheat.core.graph import Graph
from daskheat.core.kinds import is_array


def is_lazy(x: Any) -> bool:
    """Tell whether ``x`` is, or holds, a Dask array or dataframe."""
    return is_array(x) or is_dask_collection(x)


def one_chunk(x: Chunk) -> Array:
    """Return ``x`` as a Dask array for one computation. ``from_array`` would copy and hash it."""
    graph = Graph([], uuid4().hex)
    graph.constant("array", x, (0,) * x.ndim)
    return graph.array("array", list(zip(x.shape)), namespace(x).empty((0,) * x.ndim, x.dtype))
