"""Orthonormal columns U, completed to a unitary matrix.

Let the top square of U have the SVD ``P Σ Vᴴ``, and let Y be U with ``W = P Vᴴ`` added to that
square. The block reflector ``I - Y M Yᴴ`` with ``M = V (I + Σ)⁻¹ Vᴴ`` is unitary, and its first
columns span U. So the others complete it, and each of their blocks needs only two blocks of U.
Schreiber and Parlett, "Block reflectors: theory and computation", SIAM J. Numer. Anal. 25 (1988).
"""

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, adjoint, namespace
from daskheat.backends.threads import one_blas_thread
from daskheat.core.adapter import Array, blockwise, map_blocks, meta_of
from daskheat.core.graph import Graph, budget_of
from daskheat.core.rechunk import rechunk_exactly
from daskheat.indexing.cuts import Sizes, spans
from daskheat.linalg._matrix.plan import product_chunks


def completed(u: Array) -> Array:
    """Return square matrices whose first columns are those of ``u``, in a chunk of their own.

    Dask makes the tasks of only those blocks that are used, so a huge result is cheap to slice.
    """
    *batch, m, k = u.shape
    if m == k:
        return u
    stacks = u.chunks[:-2]
    budget = budget_of(u.dtype, u).of(u.dtype.itemsize * int(np.prod([*map(max, stacks)]) or 1))
    rows, added = product_chunks(u.chunks[-2], (m - k,), budget)
    columns = (k, *added) if k else added
    left, right = (rechunk_exactly(u, (*stacks, x, (k,)), "tasks") for x in (rows, columns))
    small = map_blocks(
        _w_and_m, right[..., :k, :], chunks=(*stacks, (k,), (2 * k,)), meta=meta_of(u)
    )
    b = [f"batch{i}" for i in range(len(batch))]
    operands = [left, (*b, "i", "k"), right, (*b, "j", "k"), small, (*b, "k", "l")]
    operands += [_runs(rows), "i", _runs(columns), "j"]
    options = {"token": "svd-complete", "meta": meta_of(u), "align_arrays": False}
    found: Array = blockwise(_block, (*b, "i", "j"), *operands, concatenate=True, **options)
    return found


def _runs(sizes: Sizes) -> Array:
    """Return the indices along an axis, which tell each task where its block lies."""
    graph = Graph([], sizes)
    for i, run in enumerate(spans(sizes)):
        graph.add("indices", (i,), np.arange, run.start, run.stop)
    return graph.array("indices", [sizes], np.empty(0, int))


@one_blas_thread()
def _w_and_m(top: Chunk) -> Chunk:
    """Return W beside M."""
    if not top.size:
        return namespace(top).concatenate([top, top], axis=-1)
    p, s, vh = backend(top).svd(top, True)
    return namespace(top).concatenate([p @ vh, adjoint(vh) @ (vh / (1 + s[..., None]))], axis=-1)


@one_blas_thread()
def _block(left: Chunk, right: Chunk, small: Chunk, rows: Chunk, columns: Chunk) -> Chunk:
    xp, k, first = namespace(left), left.shape[-1], int(rows[0]) if len(rows) else 0
    if columns[0] < k:
        return left
    y, w = left.copy(), small[..., first : first + len(rows), :k]
    y[..., : w.shape[-2], :] += w
    identity = xp.eye(len(rows), len(columns), first - int(columns[0]), left.dtype)
    return identity - y @ (small[..., k:] @ adjoint(right))
