"""Arrays of Dask's query-planning mode and of the ``dask-array`` package, in and out.

Both are expressions, not graphs. `as_array` turns one into a classic array and notes its kind,
and the outermost function under `keeps_kind` turns its results back.
"""

import functools
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import dask.array as da
import numpy as np
from dask.array.core import asanyarray, asarray, from_array
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph

from daskheat.backends.chunks import on_device
from daskheat.core.adapter import Array, Kind, chunk_size_limit, is_dask_collection, tokenize

Function = TypeVar("Function", bound=Callable[..., Any])

# The kinds that the running public function has met; ``None`` outside such a function.
_met: ContextVar[list[Kind] | None] = ContextVar("kinds", default=None)


def _as_planned(x: Array) -> Any:
    from daskheat.core.planned import FromClassic  # It imports only in that mode.

    return da.Array(FromClassic(x.dask, x._meta, x.chunks, x.name, _determ_token=x.name))  # type: ignore[call-arg]


def _as_dask_array(x: Array) -> Any:
    from dask_array import Array
    from dask_array.io._from_graph import FromGraph

    # Without a token, the next operation would hash the whole graph, data included.
    return Array(FromGraph(x.dask, x._meta, x.chunks, [], x.name, _determ_token=x.name))


_KINDS = {
    "dask.array._array_expr._collection": _as_planned,
    "dask_array._collection": _as_dask_array,
}


def _kind_of(x: Any) -> Kind | None:
    return _KINDS.get(type(x).__module__)


def array_classes() -> list[type]:
    """Return the classes of Dask arrays that the user can have made so far."""
    package = sys.modules.get("dask_array")
    return [da.Array] if package is None else [da.Array, package.Array]


def is_array(x: Any) -> bool:
    """Tell whether ``x`` is a Dask array of any kind."""
    return isinstance(x, Array) or _kind_of(x) is not None


def is_lazy(x: Any) -> bool:
    """Tell whether ``x`` is, or holds, a Dask array or dataframe."""
    return is_array(x) or is_dask_collection(x)


def note_kind(kind: Kind | None) -> None:
    """Have the running public function return arrays of this kind, unless it has met another."""
    if kind is not None and (met := _met.get()) is not None:
        met.append(kind)


def kind_met() -> Kind | None:
    """Return the kind that the running public function has met, if any."""
    return next(iter(_met.get() or ()), None)


def in_kind(result: Any, kind: Kind | None) -> Any:
    """Return an array, or a tuple or list of them, in ``kind``; by default in ``dask.array``'s."""
    if isinstance(result, Array):
        kind = kind or (_as_planned if da.array_expr_enabled() else None)
        return result if kind is None else kind(result)
    if isinstance(result, tuple | list):
        return getattr(result, "_make", type(result))(in_kind(x, kind) for x in result)
    return result


def keeps_kind(func: Function) -> Function:
    """Make a public function return the kind of Dask array that it was given."""

    @functools.wraps(func)
    def public(*args: Any, **kwargs: Any) -> Any:
        if _met.get() is not None:
            return func(*args, **kwargs)
        outside = _met.set([])
        try:
            return in_kind(func(*args, **kwargs), kind_met())
        finally:
            _met.reset(outside)

    return cast(Function, public)


def _with_classic_members(x: Any) -> Any:
    """Convert the expressions in nested lists."""
    if not isinstance(x, tuple | list):
        return as_array(x) if _kind_of(x) else x
    return list(map(_with_classic_members, x))


def refuse_operator(x: Any) -> None:
    """Refuse a SciPy ``LinearOperator``, whose shape and dtype would pass for an array's."""
    if isinstance(x, getattr(sys.modules.get("scipy.sparse.linalg"), "LinearOperator", ())):
        raise TypeError(
            "a SciPy LinearOperator has no entries to cut into chunks; pass the array that it "
            "stands for, or a small one as op @ numpy.eye(op.shape[1]), or give it to the "
            "solvers of scipy.sparse.linalg"
        )


def _with_one_dtype(x: Any) -> Any:
    """Give the numeric columns of a dataframe, pandas's or Dask's, a common dtype of NumPy's."""
    if not type(x).__module__.startswith(("pandas", "dask.dataframe")) or not hasattr(x, "dtypes"):
        return x
    dtypes = list(x.dtypes) if x.ndim == 2 else [x.dtypes]
    if not dtypes or any(dtype.kind not in "biufc" for dtype in dtypes):
        return x
    # A missing value of a nullable column becomes NaN, so its integers become floats.
    plain = [d if isinstance(d, np.dtype) else "f" if d == "Float32" else "d" for d in dtypes]
    return x.astype(np.result_type(*plain))


def as_array(x: Any) -> Array:
    """Return ``x`` as a classic Dask array, keeping its chunk type."""
    if type(x) is Array:
        return x
    if (kind := _kind_of(x)) is not None:
        note_kind(kind)
        name = next(flatten(x.__dask_keys__()))[0]
        graph = HighLevelGraph.from_collections(name, dict(x.__dask_graph__()))
        # Such an array has no meta if its function failed on an empty chunk.
        return Array(graph, name, x.chunks, meta=x._meta, dtype=x.dtype)
    # Dask would take an expression inside one of these for a single chunk, or compute it.
    if type(x).__module__.startswith("xarray") and is_array(getattr(x, "data", None)):
        return as_array(x.data)
    if type(x).__module__.partition(".")[0] == "torch":
        raise TypeError("a torch tensor is no Dask array; convert it with daskheat.from_torch")
    refuse_operator(x)
    x = _with_one_dtype(_with_classic_members(x))
    if isinstance(x, np.matrix) or type(x).__module__.partition(".")[0] == "pandas":
        # Neither works as a chunk, and both hold no values that a plain array lacks.
        x = np.asarray(x)
    if on_device(x):
        # Dask would download it to make a name.
        return from_array(x, name=f"array-{tokenize(x, chunk_size_limit())}")
    # asarray would turn a masked array into a plain one.
    array = asanyarray(x) if np.ma.isMaskedArray(x) else asarray(x)
    return array if isinstance(array, Array) else as_array(array)
