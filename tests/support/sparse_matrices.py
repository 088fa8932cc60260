"""Sparse matrices in every format and chunking, made without Dask's own slicing."""

from itertools import pairwise

import dask.array as da
import numpy as np
import scipy.sparse
import sparse
from dask.base import tokenize

from daskheat.indexing.cuts import edges
from tests.support.standin import cusparse
from tests.support.strategies import random_data


def _with_duplicates(block):
    """Store each entry as two parts, the second ones in reverse order."""
    coo = scipy.sparse.coo_array(block)
    half = coo.data // 2 if coo.dtype.kind in "iu" else coo.data
    half = half / 2 if coo.dtype.kind in "fc" else half
    rest = coo.data if coo.dtype.kind == "b" else coo.data - half
    coords = tuple(np.concatenate([x, x[::-1]]) for x in (coo.row, coo.col))
    return scipy.sparse.coo_array((np.concatenate([half, rest[::-1]]), coords), block.shape)


def _unsorted(block):
    flipped = scipy.sparse.csr_matrix(block[:, ::-1])
    parts = flipped.data, block.shape[1] - 1 - flipped.indices, flipped.indptr
    return scipy.sparse.csr_matrix(parts, block.shape)


FORMATS = {
    "csr_array": scipy.sparse.csr_array,
    "csc_matrix": scipy.sparse.csc_matrix,
    "duplicates": _with_duplicates,
    "unsorted": _unsorted,
    "COO": sparse.COO.from_numpy,
}
#: Its conversions take seconds to compile, so only one test uses it.
GCXS = sparse.GCXS.from_numpy


def thinned(shape, dtype="float64", seed=0, density=0.2):
    """Return a dense array that is mostly zero."""
    is_kept = np.random.default_rng(seed).random(shape) < density
    return (random_data(shape, dtype, seed) * is_kept).astype(dtype)


def sparse_array(values, chunks=-1, kind="csr_array", device=None):
    """Return a Dask array of ``values``, with chunks of one of the `FORMATS`."""
    make = FORMATS.get(kind, kind)

    def chunk(block):
        if device is None or device.name == "numpy":
            return make(block)
        found = scipy.sparse.csr_matrix(block) if kind == "COO" else make(block)
        if device.name == "standin":
            return cusparse.spmatrix(found)
        import cupyx.scipy.sparse

        return getattr(cupyx.scipy.sparse, f"{found.format}_matrix")(found)

    chunks = da.core.normalize_chunks(chunks, values.shape)
    name = f"sparse-{tokenize(values, chunks, str(kind), str(device))}"
    down, across = (list(pairwise(edges(sizes))) for sizes in chunks)
    graph = {
        (name, i, j): chunk(values[slice(*rows), slice(*columns)])
        for i, rows in enumerate(down)
        for j, columns in enumerate(across)
    }
    x = da.core.Array(graph, name, chunks, meta=values)
    x._meta = chunk(values[:0, :0])
    return x
