"""Making blocks of entries from arrays and from Python's items."""

from collections.abc import Sequence
from itertools import product
from numbers import Number
from typing import Any

import numpy as np
import scipy.sparse
import sparse

from daskheat.core.adapter import Array, block_of, chunk_size_limit, meta_of
from daskheat.core.arguments import require_known_chunks
from daskheat.core.graph import Graph
from daskheat.core.kinds import as_array
from daskheat.fibers import table
from daskheat.fibers.blocks import Blocks, grid_of, tables
from daskheat.fibers.boxes import around, cut_only
from daskheat.fibers.moves import deal
from daskheat.fibers.ranks import Item, Ranks, as_shape, axis_names, by_axis
from daskheat.fibers.table import Entries
from daskheat.indexing.cuts import edges

# Blocks of this size sort quickly, and their temporaries stay small beside the tensor.
_BLOCK_ENTRIES = 2**19


def as_source(x: Any) -> Any:
    """Return ``x`` as a NumPy, sparse or Dask array of known shape."""
    if not hasattr(x, "dtype") or not isinstance(x.dtype, np.dtype):
        return np.asarray(x)
    if isinstance(x, np.ndarray | np.generic | sparse.SparseArray) or scipy.sparse.issparse(x):
        return x
    array = as_array(x)
    require_known_chunks(array, "x")
    return array


def as_default(default: Any, dtype: np.dtype | None) -> Any:
    """Return ``default`` as a scalar of ``dtype``, or of a wider one if it needs that."""
    if not isinstance(default, Number | np.bool_):
        raise TypeError(f"default must be a number, got {default!r}")
    given = np.asarray(default)
    dtype = given.dtype if dtype is None else dtype
    for kind in (dtype, given.dtype):
        if kind.kind not in "biufc":
            raise TypeError(f"a tensor holds booleans and numbers of up to 64 bits, not {kind}")
    if dtype.kind in "biu" or (given.dtype.kind == "c" and dtype.kind != "c"):
        with np.errstate(invalid="ignore"):
            if table.differs(given.real.astype(dtype), given):
                dtype = np.result_type(dtype, given.dtype)
    return dtype.type(given if dtype.kind == "c" else given.real)


def entries_per_block(ndim: int, default: Any) -> int:
    """Return how many entries to put in a block of a tensor that comes from memory."""
    return max(1, min(_BLOCK_ENTRIES, chunk_size_limit() // table.entry_bytes(ndim, default)))


def from_entries(entries: Entries, shape: Sequence[int] | None, default: Any) -> Blocks:
    """Cut a table in memory along the first axis, into blocks of about equal occupancy."""
    ndim, size = entries.coords.shape
    step = entries_per_block(ndim, default)
    cuts = cut_only(0, np.unique(entries.coords[:1, step::step]), ndim)
    graph, parts = Graph([], "fiber-entries", *entries, cuts), deal(entries, cuts)
    for block, part in zip(grid_of(cuts), parts, strict=True):
        graph.constant("fiber-load", part, block)
    known = np.array([around(part.coords.T) for part in parts])
    extents = tuple(table.extents_of(entries).tolist() if shape is None else shape)
    declared, signed = shape is not None, bool((known[:, 0] < 0).any())
    loaded = tables(graph, "fiber-load", cuts)
    return Blocks(loaded, cuts, extents, default, declared, signed, known, size)


def from_array(x: Any, shape: Sequence[int], default: Any) -> Blocks:
    """Read a NumPy, sparse or Dask array. ``None`` as ``default`` takes a sparse fill value."""
    fill = _fill_value_of(meta_of(x) if isinstance(x, Array) else x)
    default = as_default((fill or 0) if default is None else default, np.dtype(x.dtype))
    if not isinstance(x, Array):
        return from_entries(_entries_of(x, [0] * x.ndim, default, shape), shape, default)
    bounds = [edges(sizes)[:-1] for sizes in x.chunks]
    cuts = tuple(starts[1:] for starts in bounds)
    graph = Graph([x], "fiber-load", default, tuple(shape))
    for block, origin in zip(grid_of(cuts), product(*bounds), strict=True):
        graph.add("fiber-load", block, _entries_of, block_of(x, *block), origin, default, shape)
    loaded, expected = tables(graph, "fiber-load", cuts), x.size if fill is None else None
    return Blocks(loaded, cuts, tuple(shape), default, declared=True, expected_entries=expected)


def from_items(items: Sequence[Item], ranks: Ranks, shape: Any, default: Any) -> Blocks:
    """Read distinct ``(coordinates, value)`` pairs. ``shape`` is as the user gave it."""
    ndim, shape = len(axis_names(ranks)), as_shape(shape, ranks)
    rows = [by_axis(coordinates) for coordinates, _ in items]
    if any(len(row) != ndim for row in rows):
        raise ValueError(f"every entry needs {ndim} coordinates to match the rank ids")
    if any(abs(c) > table.LARGEST_COORDINATE for row in rows for c in row):
        raise ValueError(f"coordinates must be at most {table.LARGEST_COORDINATE}")
    values = np.array([value for _, value in items])
    default = as_default(default, values.dtype if items else None)
    coords = np.array(rows, np.int64).reshape(len(rows), ndim).T
    entries = table.without(table.in_order(coords, values.astype(default.dtype)), default)
    if shape is not None:
        _require_within(entries, shape)
    return from_entries(entries, shape, default)


def _fill_value_of(array: Any) -> Any:
    """Return what a sparse array leaves unstored, or ``None`` for a plain NumPy array."""
    if isinstance(array, sparse.SparseArray):
        return array.fill_value
    if scipy.sparse.issparse(array):
        return 0
    if isinstance(array, np.ndarray | np.generic) and not np.ma.isMaskedArray(array):
        return None
    remedy = "bring it to NumPy first, as daskheat.to_cpu(x) does for CuPy"
    if np.ma.isMaskedArray(array):
        remedy = "fill the masked cells first, with dask.array.ma.filled(x, 0)"
    raise TypeError(
        f"x holds a {type(array).__module__}.{type(array).__qualname__}, but a tensor needs "
        f"NumPy, sparse or SciPy sparse arrays; {remedy}"
    )


def _require_within(entries: Entries, shape: Sequence[int]) -> None:
    needed = table.extents_of(entries).tolist()
    if any(map(int.__gt__, needed, shape)):
        raise ValueError(f"shape is {list(shape)}, but the entries need at least {needed}")


def _entries_of(array: Any, origin: Sequence[int], default: Any, shape: Sequence[int]) -> Entries:
    """Return a copy of an array's entries, in the dtype of ``default``, moved to ``origin``."""
    fill = _fill_value_of(array)
    if fill is None:
        array = np.asarray(array)
        stored = table.differs(array, default)
        entries = Entries(np.argwhere(stored).T.astype(np.int64, order="C"), array[stored])
    elif table.differs(np.asarray(fill), default):
        raise ValueError(
            f"default is {default}, but the sparse array's fill value is {fill}, so every cell "
            f"would be stored; pass default={fill}"
        )
    else:
        coo = array.asformat("coo")
        coords = np.asarray(coo.coords, np.int64).reshape(array.ndim, len(coo.data))
        # SciPy allows repeated coordinates, whose values add.
        entries = table.without(table.add_up(Entries(coords, coo.data)), default)
    entries.coords[...] += np.array(origin, np.int64)[:, None]
    _require_within(entries, shape)
    return Entries(entries.coords, entries.values.astype(default.dtype, copy=False))
