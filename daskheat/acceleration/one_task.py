"""NumPy's own linear algebra on small operands, as one task. Planning tiles would cost more."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from daskheat.backends.chunks import Chunk, require_dense_chunk
from daskheat.core.adapter import Array, List, TaskRef, inline, meta_of
from daskheat.core.arguments import in_host_memory
from daskheat.core.graph import Graph
from daskheat.core.kinds import as_array, is_array

# An operand may have sides of this length, and as many cells as such a square.
_LONGEST_SIDE = 128
# So may an operand that is a single chunk already, for which nothing need be joined.
_LONGEST_CHUNK = 1024


def _is_small(x: Any) -> bool:
    if x is None or isinstance(x, str | int | float):
        return True
    if is_array(x):
        chunk, side = (
            meta_of(x),
            _LONGEST_CHUNK if max(x.numblocks, default=1) == 1 else _LONGEST_SIDE,
        )
    elif in_host_memory(x):
        chunk, side = (x := np.asanyarray(x)), _LONGEST_CHUNK
    else:
        return False
    is_plain = type(chunk) is np.ndarray and x.dtype.kind in "biufc"
    # An unknown size is NaN, and fails the comparison.
    return bool(is_plain and x.size <= side**2 and max(x.shape, default=0) <= side)


def are_small(arguments: Sequence[Any]) -> bool:
    """Tell whether all arguments are options, or small arrays with plain NumPy chunks."""
    return all(map(_is_small, arguments))


def _miniature(x: Array, lengths: Sequence[int]) -> np.ndarray:
    """Return ones or identities, with each length of ``x`` replaced by its place in ``lengths``."""
    shape = [lengths.index(n) for n in x.shape]
    cells = np.eye(*shape[-2:], dtype=x.dtype) if x.ndim > 1 else np.ones((), x.dtype)
    return np.broadcast_to(cells, shape)


def _nested(keys: Any) -> Any:
    return List(*map(_nested, keys)) if isinstance(keys, list) else TaskRef(keys)


def _joined(blocks: Any, ndim: int) -> Chunk:
    require_dense_chunk(whole := np.block(blocks))
    return whole if ndim else whole.reshape(())


def _call(func: Callable[..., Any], count: int, given: dict[Any, Any], *arrays: Chunk) -> Any:
    """Call ``func`` with the ``given`` arguments. The ``arrays`` replace each Ellipsis in turn."""
    waiting = iter(arrays)
    values = {place: next(waiting) if x is ... else x for place, x in given.items()}
    found = func(*[values.pop(i) for i in range(count)], **values)
    if isinstance(found, tuple):
        return getattr(found, "_make", tuple)(map(np.asarray, found))
    return np.asarray(found)


def _is_operand(place: int | str, x: Any) -> bool:
    """Tell arrays from options. A tuple is an array unless it names the axes of a norm."""
    if isinstance(x, tuple):
        return place not in (2, "axis")
    return is_array(x) or isinstance(x, list | range) or bool(getattr(x, "ndim", 0))


def in_one_task(func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Return ``func(*args, **kwargs)`` lazily, with each result in one chunk.

    A trial on miniature operands gives the results' dtypes and shapes, since each of their lengths
    is 0, 1 or an operand's.
    """
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    arrays = {place: as_array(x) for place, x in given.items() if _is_operand(place, x)}
    options = {**given, **dict.fromkeys(arrays, ...)}
    call = partial(_call, func, len(args), options)
    lengths = sorted({0, 1, *(n for x in arrays.values() for n in x.shape)})
    try:
        with np.errstate(all="ignore"):
            trial = call(*(_miniature(x, lengths) for x in arrays.values()))
    except ValueError:
        # NumPy's message should name the true lengths.
        call(*(_miniature(x, range(lengths[-1] + 1)) for x in arrays.values()))
        raise

    label = func.__name__.replace("_", "-")
    graph = Graph(arrays.values(), label, len(args), [*options.items()])
    operands = (inline(_joined, _nested(x.__dask_keys__()), x.ndim) for x in arrays.values())
    task = graph.add(label, (0,) * getattr(trial, "ndim", 1), call, *operands)
    if not isinstance(trial, tuple):
        return graph.array(label, [(lengths[n],) for n in trial.shape], np.empty(0, trial.dtype))
    parts = {f"{label}-{i}": ([lengths[n] for n in x.shape], x.dtype) for i, x in enumerate(trial)}
    return getattr(trial, "_make", tuple)(graph.parts(task, parts, next(iter(arrays.values()))))
