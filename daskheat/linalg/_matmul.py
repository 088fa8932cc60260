"""Matrix products. Their tiles are row-major, as users' chunks mostly are."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, adjoint, namespace, require_dense_chunk
from daskheat.backends.copies import copy_of
from daskheat.backends.pages import new_block
from daskheat.backends.threads import one_blas_thread
from daskheat.core.adapter import Array, meta_like
from daskheat.core.arguments import require_known_chunks, require_same_device
from daskheat.core.graph import Graph, pausing_gc
from daskheat.core.kinds import keeps_kind
from daskheat.indexing.cuts import merge, regroup, spans
from daskheat.linalg._matrix.batches import in_chunks, is_small_batch, map_matrices, map_stacks
from daskheat.linalg._matrix.kernels.regions import Region, mirrored
from daskheat.linalg._matrix.kernels.tiles import copy_tile
from daskheat.linalg._matrix.operands import (
    require_batches_broadcast,
    require_matrices,
    tile_budget,
    working_dtype,
)
from daskheat.linalg._matrix.plan import product_chunks, tile_elements
from daskheat.linalg._matrix.schedule import ProductTiles, gram_tiles, product_tiles
from daskheat.linalg._matrix.strips import Regions, Strip, emit_matrix
from daskheat.linalg._matrix.sums import accumulate
from daskheat.linalg._sparse.kernels import add_sparse_gram
from daskheat.linalg._sparse.matrix import (
    SparseMatrix,
    as_dense_or_sparse,
    dense_like,
    has_sparse_chunks,
)
from daskheat.linalg._sparse.plan import few_at_a_time
from daskheat.linalg._sparse.products import dense_product, sparse_product

# Pieces are joined along the inner axis to this length, at which gemm runs at its best rate.
_DEPTH = 1024
# Narrow pieces are joined further, to this many cells, so that Python's overhead stays small.
_JOINED_CELLS = 2**18
# Up to this width a product is bound by reading its operands, and its sum costs nothing.
_THIN = 4


def _product(a: Array, b: Array, dtype: np.dtype) -> Array:
    if has_sparse_chunks(a) or has_sparse_chunks(b):
        return dense_product(a, b, dtype)
    m, n = a.shape[-2], b.shape[-1]
    budget = tile_budget(dtype, a, b)
    if math.isnan(m):
        return product_by_row_chunks(a, b, dtype)
    # One matrix that a whole batch shares only has to fit a task.
    own = [x for x in (a, b) if math.prod(x.shape[:-2]) > 1 or x.size > budget.cells] or [a, b]
    cells = max(m * n, *(math.prod(x.shape[-2:]) for x in own))
    is_empty = 0 in (*a.shape[:-2], *b.shape[:-2])
    if is_empty or is_small_batch(max(a.shape, b.shape, key=len), cells, budget):
        results = [((m, n), dtype)]
        (c,) = map_stacks(
            "matmul", multiply_stacks, [dtype], [a, b], results, budget, shares_operands=True
        )
    else:
        (c,) = map_matrices(lambda _, x, y: [tiled_product(x, y, dtype)], a, b)
    return in_chunks(c, [a, b], product_chunks(a.chunks[-2], b.chunks[-1], budget), budget)


@keeps_kind
def matmul(a: Any, b: Any) -> Array:
    """Return ``a @ b``, in tiles that suit the product, whatever the chunks are.

    It takes 2mkn flops. A task adds its products up in place, and reads only as much of the inner
    axis as fits its worker. Either matrix, or both, may have sparse chunks.

    Parameters
    ----------
    a : array_like
        Shape ``(k,)`` or ``(..., m, k)``. A single matrix may have row chunks of unknown sizes.
    b : array_like
        Shape ``(k,)`` or ``(..., k, n)``. The leading axes broadcast against ``a``'s.

    Returns
    -------
    dask.array.Array
        In NumPy's shape and dtype, so integers stay integers. It has ``a``'s row chunks and ``b``'s
        column chunks, cut further where a block would pass the limit on a task's result. Rows of
        unknown count cannot be cut, so such a chunk's result may pass it. It is dense, except that
        two sparse matrices give CSR chunks, which are never cut.

    See Also
    --------
    gram : ``aᴴa`` in half the flops.

    Notes
    -----
    Sparse chunks may hold duplicates, which are added up, and unsorted indices. The product of two
    has SciPy's sparse matrices as chunks if ``a`` has, and otherwise sparse arrays.

    Examples
    --------
    >>> import dask.array as da, daskheat as dh
    >>> dh.linalg.matmul(da.arange(6, chunks=3).reshape(2, 3), [1, 0, 2]).compute()
    array([ 4, 13])
    """
    a, b = as_dense_or_sparse(a, "a"), as_dense_or_sparse(b, "b")
    require_same_device(a=dense_like(a), b=dense_like(b))
    sparse_factors = has_sparse_chunks(a) + has_sparse_chunks(b)
    if sparse_factors and max(a.ndim, b.ndim) > 2:
        raise ValueError(
            f"a sparse matrix takes a vector or one matrix, got shapes {a.shape} and {b.shape}; "
            "reshape the batch into a matrix"
        )
    for name, x in (("a", a), ("b", b)):
        if not x.ndim:
            raise ValueError(
                f"{name} must have at least one dimension; multiply by a scalar with *"
            )
        if x.dtype.kind not in "biufc":
            raise TypeError(f"{name} must hold numbers, got dtype {x.dtype}; cast it with astype")
    streams = a.ndim == 2 and b.ndim <= 2 and b.size and not sparse_factors
    require_known_chunks(b, "b")
    require_known_chunks(a, "a", [1] if streams else None)
    if a.shape[-1] != b.shape[-2:][0]:
        raise ValueError(
            f"a's last axis must be as long as the {'only' if b.ndim == 1 else 'last but one'} "
            f"axis of b, got shapes {a.shape} and {b.shape}"
        )
    require_batches_broadcast(a, b)
    dtype = np.result_type(a.dtype, b.dtype)
    # As in NumPy, half precision is added up in single.
    working = np.dtype(np.float32) if dtype == np.float16 else dtype
    if sparse_factors == 2:
        return sparse_product(a, b, working)
    c = _product(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b, working)
    c = c[..., 0, :] if a.ndim == 1 else c
    return (c[..., 0] if b.ndim == 1 else c).astype(dtype)


@keeps_kind
def gram(a: Any) -> Array:
    """Return ``aᴴa``, exactly Hermitian, in mn² flops.

    It streams over the rows: if the result fits a task, each chunk is read once and let go.

    Parameters
    ----------
    a : array_like
        Shape ``(..., m, n)``. A single matrix may have sparse chunks, or dense row chunks of
        unknown sizes.

    Returns
    -------
    dask.array.Array
        Dense, of shape ``(..., n, n)``, with ``a``'s column chunks on both axes, cut further as by
        `matmul`. Integers become float64.

    See Also
    --------
    matmul
    qr : Its R has this Gram matrix, and keeps the digits that squaring loses.

    Examples
    --------
    >>> import daskheat as dh
    >>> dh.linalg.gram([[1, 2], [3, 4], [0, 1]]).compute()
    array([[10., 14.],
           [14., 21.]])
    """
    a = as_dense_or_sparse(a, "a")
    require_matrices(a)
    require_known_chunks(a, "a", [1] if a.ndim == 2 else None)
    (m, n), dtype = a.shape[-2:], working_dtype(a)
    budget = tile_budget(dtype, dense_like(a))
    if is_small_batch(a.shape, n * max(m, n), budget):
        (g,) = map_stacks("gram", multiply_stacks, [dtype], [a], [((n, n), dtype)], budget)
    else:
        (g,) = map_matrices(lambda _, x: [tiled_gram(x, dtype)], a)
    return in_chunks(g, [a], product_chunks(a.chunks[-1], a.chunks[-1], budget), budget)


@pausing_gc()
def tiled_product(a: Array, b: Array, dtype: np.dtype) -> Array:
    """Return ``a @ b`` for two matrices."""
    budget = tile_budget(dtype, a, b)
    meta = meta_like(a, dtype)
    chunks = product_chunks(a.chunks[0], b.chunks[1], budget)
    if not (a.size and b.size):
        graph = Graph([a, b], "matmul", dtype, chunks)
        zeros = Strip(graph, "matmul", a.shape[0], range(b.shape[1]), dtype)
        return emit_matrix(graph, "matmul", [zeros], chunks, meta)
    plan = product_tiles(a.chunks, b.chunks, budget)
    graph = Graph([a, b], "matmul", dtype, budget, owned=plan.owned)
    left, right = (Regions(graph, x, dtype, "matmul-cut") for x in (a, b))
    strips = []
    for j, columns in enumerate(spans(plan.columns)):
        strips.append(Strip(graph, "matmul", a.shape[0], columns, dtype))
        for i, rows in enumerate(spans(plan.rows)):
            runs = [(left.read(rows, run), right.read(run, columns)) for run in spans(plan.runs)]
            tile = accumulate(graph, "matmul", (i, j), add_product, runs, plan.in_parallel)
            strips[j].write([rows], tile)
    return emit_matrix(graph, "matmul", strips, chunks, meta, copy_tile)


def product_by_row_chunks(a: Array, b: Array, dtype: np.dtype) -> Array:
    """Return ``a @ b`` for row chunks of unknown sizes, each of which is one task's work."""
    graph, inner = Graph([a, b], "matmul", dtype), range(a.shape[1])
    left, right = Regions(graph, a, dtype), Regions(graph, b, dtype)
    widths = tuple(filter(None, b.chunks[1]))
    for j, columns in enumerate(spans(widths)):
        for i in range(a.numblocks[0]):
            operands = left.read(i, inner), right.read(inner, columns)
            graph.add("matmul", (i, j), multiply_rows, *operands)
    return graph.array("matmul", (a.chunks[0], widths), meta_like(a, dtype))


@pausing_gc()
def tiled_gram(a: Array, dtype: np.dtype) -> Array:
    """Return ``aᴴa`` for a matrix, from the tiles on and below the diagonal."""
    budget, n = tile_budget(dtype, dense_like(a)), a.shape[1]
    meta = meta_like(dense_like(a), dtype)
    chunks = product_chunks(a.chunks[1], a.chunks[1], budget)
    if 0 in a.shape:
        graph = Graph([a], "gram", dtype, chunks)
        return emit_matrix(graph, "gram", [Strip(graph, "gram", n, range(n), dtype)], chunks, meta)
    kernel: Callable[..., Chunk] = add_gram
    if has_sparse_chunks(a):
        matrix, kernel = SparseMatrix.of(a, dtype), add_sparse_gram
        sizes = regroup(chunks[1], math.isqrt(budget.cells))
        plan = ProductTiles(sizes, sizes, few_at_a_time(a.chunks[0], math.inf), len(sizes) == 1)
        graph = Graph([matrix.tiles], "gram", dtype, budget)
        read: Callable[..., Any] = partial(matrix.read, graph, label="gram-cut")
    else:
        plan = gram_tiles(a.chunks, budget)
        graph = Graph([a], "gram", dtype, budget, owned=plan.owned)
        read = Regions(graph, a, dtype, "gram-cut").read
    tiles, down = spans(plan.columns), spans(plan.runs) or range(a.numblocks[0])
    strips = [Strip(graph, "gram", n, columns, dtype) for columns in tiles]
    for i, rows in enumerate(tiles):
        for j, columns in enumerate(tiles[: i + 1]):
            runs = [[read(run, x) for x in dict.fromkeys([rows, columns])] for run in down]
            tile = accumulate(graph, "gram", (i, j), kernel, runs, plan.in_parallel)
            strips[j].write([rows], tile)
            mirror = mirrored if i == j else adjoint_copy
            strips[i].write([columns], graph.add("gram-mirror", (j, i), mirror, tile))
    return emit_matrix(graph, "gram", strips, chunks, meta, copy_tile)


@pausing_gc()
def hermitian(a: Array, lower: bool = True) -> Array:
    """Return the Hermitian matrix with one triangle of ``a``, in square chunks."""
    a = a if lower else a.T.conj()
    budget = tile_budget(a.dtype, a)
    sizes = merge(a.chunks[0], math.isqrt(tile_elements(a.size, budget.for_results)) // 2)
    chunks = product_chunks(sizes, sizes, budget)
    graph = Graph([a], "hermitian", chunks)
    source, runs = Regions(graph, a, a.dtype, "hermitian-cut"), spans(chunks[0])
    for i, j in np.ndindex(len(runs), len(runs)):
        below = source.read(runs[max(i, j)], runs[min(i, j)])
        graph.add("hermitian", (i, j), hermitian_block, below, (i < j) - (i > j))
    return graph.array("hermitian", chunks, meta_like(a))


def _steps(region: Region, side: int, copies: bool) -> list[range]:
    """Cut the rows of ``region``. If each step ``copies``, it stays small enough for the cache."""
    depth = backend(region.like).slab(max(_DEPTH, _JOINED_CELLS // side), region.shape[0])
    return region.steps(0, depth, 2 * depth if copies else None)


@one_blas_thread()
@np.errstate(all="ignore")
def add_product(so_far: Chunk | None, a: Region, b: Region) -> Chunk:
    """Return ``so_far + a @ b``."""
    tile = None if so_far is None else copy_of(so_far)
    in_place = a.dtype.char in "fdFD" and min(a.shape[0], b.shape[1]) > _THIN
    # The steps follow the larger operand's chunks, so that only the smaller one is copied.
    longer = a.transposed() if a.shape[0] > b.shape[1] else b
    for step in _steps(longer, longer.shape[1], a.is_cut(0) or b.is_cut(1)):
        left, right = a.read(None, step), b.read(step, None)
        if tile is None:
            tile = left @ right
        elif in_place:
            backend(tile).add_product(tile.T, right.T, left.T)
        else:
            tile += left @ right
    return tile


@one_blas_thread()
@np.errstate(all="ignore")
def add_gram(so_far: Chunk | None, a: Region, b: Region | None = None) -> Chunk:
    """Return ``so_far + aᴴb``; without ``b``, the lower triangle of ``so_far + aᴴa``."""
    ops, shape = backend(a.like), (a.shape[1], (b or a).shape[1])
    tile = new_block(a.like, shape, a.dtype, "F")
    tile[...] = 0 if so_far is None else so_far
    is_cut = a.is_cut(1) or (b is not None and b.is_cut(1))
    copies = is_cut or a.dtype != a.like.dtype or a.dtype.kind == "c"
    for step in filter(None, _steps(a, max(shape), copies) if a.shape[0] else ()):
        if b is None:
            ops.add_gram(tile, adjoint(a.read(step)))
        else:
            ops.add_product(tile, adjoint(a.read(step)), b.read(step))
    return tile


def multiply_rows(a: Region, b: Region) -> Chunk:
    """Return ``a @ b``, where ``a`` may turn out to have no rows."""
    if a.shape[0]:
        return add_product(None, a, b)
    return namespace(a.like).empty((0, b.shape[1]), a.dtype)


def adjoint_copy(tile: Chunk) -> Chunk:
    """Return the conjugate transpose, in memory of its own."""
    return tile.T.conj() if tile.dtype.kind == "c" else tile.T.copy(order="K")


def hermitian_block(region: Region, place: int) -> Chunk:
    """Return a block below, on or above the diagonal, as ``place`` is -1, 0 or 1."""
    block = region.read()
    return block.copy(order="K") if place < 0 else adjoint_copy(block) if place else mirrored(block)


@one_blas_thread()
@np.errstate(all="ignore")
def multiply_stacks(dtype: np.dtype, a: Chunk, b: Chunk | None = None) -> tuple[Chunk]:
    """Return ``a @ b`` or, without ``b``, ``aᴴa``."""
    require_dense_chunk(a)
    a = a.astype(dtype, copy=False)
    if b is None:
        return (mirrored(adjoint(a) @ a),)
    require_dense_chunk(b)
    b = b.astype(dtype, copy=False)
    if b.ndim == 2 and a.size:
        # One large product, where NumPy would read ``b`` again for each member of the stack.
        return ((a.reshape(-1, len(b)) @ b).reshape(*a.shape[:-1], b.shape[1]),)
    return (a @ b,)
