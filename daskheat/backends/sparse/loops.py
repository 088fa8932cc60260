"""Sparse products with many vectors, compiled by numba. Import this only where one is to run.

The vectors are cut into panels whose rows fill `LANE_BYTES`. Each stored entry then costs one
multiplication of such a row, and a panel stays in the cache while the entries stream by.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from daskheat.backends.compiler import compiled
from daskheat.backends.sparse.csr import Csr
from daskheat.backends.sparse.lanes import LANE_BYTES, axpy, load, store, zeros
from daskheat.indexing.cuts import ceil_div

# A running sum in single precision takes this many terms, and is then added to a total.
_TERMS = 4096
# That pays only if those rows hold this many entries for each column of the total.
_ENTRIES_A_COLUMN = 4


def _add_product(data: Any, indices: Any, indptr: Any, x: Any, y: Any) -> None:
    for row in range(len(indptr) - 1):
        for first in range(indptr[row], indptr[row + 1], _TERMS):
            total = zeros(x)
            # With unsigned numbers, numba need not look for indices that count from the end.
            for entry in range(np.uint64(first), np.uint64(min(first + _TERMS, indptr[row + 1]))):
                total = axpy(data[entry], load(x, indices[entry]), total)
            store(y, row, axpy(1, total, load(y, row)))


def _add_transposed_product(data: Any, indices: Any, indptr: Any, x: Any, y: Any) -> None:
    for row in range(len(indptr) - 1):
        factors = load(x, row)
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            column = indices[entry]
            store(y, column, axpy(data[entry], factors, load(y, column)))


@cache
def _loop(transpose: bool, *dtypes: np.dtype) -> Any:
    return compiled(_add_transposed_product if transpose else _add_product, *dtypes)


def _panel(rows: int, dtype: np.dtype) -> np.ndarray:
    """Return a panel of zeros whose rows each begin a cache line."""
    spare = np.zeros((rows + 1) * LANE_BYTES, np.uint8)
    first = -spare.ctypes.data % LANE_BYTES
    return spare[first : first + rows * LANE_BYTES].view(dtype).reshape(rows, -1)


def in_panels(
    blocks: Sequence[tuple[slice, slice, Csr]],
    shape: tuple[int, int],
    x: np.ndarray,
    transpose: bool,
) -> np.ndarray:
    """Return ``A @ x`` or ``A.T @ x``, given the rows and columns of each block of A."""
    (m, n), dtype = shape, x.dtype
    entries = sum(len(block.data) for *_, block in blocks)
    in_runs = transpose and dtype == np.float32 and m > _TERMS
    if in_runs and entries < _ENTRIES_A_COLUMN * n * ceil_div(m, _TERMS):
        in_runs, dtype = False, np.dtype(float)
    source, target = _panel(len(x), dtype), _panel(shape[transpose], dtype)
    result = np.empty((len(target), x.shape[1]), x.dtype)
    for first in range(0, x.shape[1], source.shape[1]):
        vectors = x[:, first : first + source.shape[1]]
        source[:, : vectors.shape[1]] = vectors
        total, run_end = (np.zeros(target.shape), _TERMS) if in_runs else (None, math.inf)
        for rows, columns, block in blocks:
            loop = _loop(transpose, block.data.dtype, block.indices.dtype, dtype)
            height = _TERMS if in_runs else block.shape[0]
            for top in range(0, block.shape[0], height):
                if rows.start + top >= run_end:
                    total += target
                    target[:], run_end = 0, rows.start + top + _TERMS
                own = slice(rows.start + top, rows.stop)
                read, written = (own, columns) if transpose else (columns, own)
                indptr = block.indptr[top : top + height + 1]
                loop(block.data, block.indices, indptr, source[read], target[written])
        found = target if total is None else total + target
        result[:, first : first + source.shape[1]] = found[:, : vectors.shape[1]]
        target[:] = 0
    return result
