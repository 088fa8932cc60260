"""What a task does to the tiles of a sparse matrix."""

from collections.abc import Sequence

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, adjoint, namespace
from daskheat.backends.heap import reusing_slabs
from daskheat.backends.sparse.csr import Csr, sparse_library
from daskheat.backends.sparse.products import Grid, shape_of
from daskheat.backends.threads import one_blas_thread
from daskheat.indexing.cuts import Sizes, cut_evenly, edges, spans
from daskheat.indexing.pieces import Index
from daskheat.linalg._matrix.kernels.regions import Region

#: Subtracting a mean from a product loses three bits if its square is this many variances.
LARGE_MEAN = 64
# BLAS does about this many multiplications in the time of one between two sparse matrices.
_BLAS_ADVANTAGE = 128
# A slab that is made dense has this many cells.
_SLAB_CELLS = 2**20
# With fewer rows in a slab, BLAS would be bound by reading and writing the Gram matrix.
_FEWEST_ROWS = 256


def grid_of(across: int, sources: Sequence[Index], *tiles: Csr) -> Grid:
    """Cut the pieces out of tiles that come row by row, with ``across`` in a row."""
    pieces = [tile.part(*source) for source, tile in zip(sources, tiles, strict=True)]
    return [pieces[i : i + across] for i in range(0, len(pieces), across)]


def cut_out(tile: Csr, source: Index) -> Csr:
    """Copy a piece out of a tile; a view would keep all of it alive."""
    return tile.part(*source).copy()


def dense_block(grid: Grid) -> Chunk:
    """Return the pieces as one dense chunk."""
    return Csr.joined(grid).dense()


def count_entries(tile: Csr, heights: Sizes) -> np.ndarray:
    """Return, on the host, how many entries the runs of rows of these ``heights`` hold."""
    return np.diff(tile.indptr[np.array(edges(heights))].tolist())


@np.errstate(all="ignore")
def lower_half(tile: Csr, top: int, left: int) -> Csr:
    """Return a tile of the H for which ``H + Hᴴ`` is Hermitian with the matrix's lower triangle."""
    xp, above = namespace(tile.data), tile.indices.astype(np.int64) - tile.row_numbers()
    is_kept = above <= top - left
    half, on_diagonal = tile.where(is_kept), above[is_kept] == top - left
    return half._replace(data=xp.where(on_diagonal, half.data / 2, half.data))


@np.errstate(all="ignore")
def less_row(tile: Csr, row: Chunk) -> Csr:
    """Return ``tile - row``. Each column in which ``row`` is not zero is then stored in full."""
    xp, (m, n) = namespace(row), tile.shape
    columns = xp.flatnonzero(row)
    if not (m and len(columns)):
        return tile
    full = Csr(xp.tile(row[columns], m), xp.tile(columns, m), xp.arange(m + 1) * len(columns), n)
    # The row may have a higher precision, so only the difference is rounded.
    return Csr.of(tile.astype(row.dtype).matrix() - full.matrix(), tile.data.dtype)


def _added(so_far: Chunk | None, term: Chunk) -> Chunk:
    return term if so_far is None else so_far + term


@np.errstate(all="ignore")
@reusing_slabs()
def add_sparse_times_dense(so_far: Chunk | None, a: Grid, b: Region) -> Chunk:
    """Return ``so_far + a @ b``."""
    return _added(so_far, backend(b.like).sparse_product(a, b.read(), False))


@np.errstate(all="ignore")
@reusing_slabs()
def add_dense_times_sparse(so_far: Chunk | None, a: Region, b: Grid) -> Chunk:
    """Return ``so_far + a @ b``."""
    return _added(so_far, backend(a.like).sparse_product(b, a.read().T, True).T)


@one_blas_thread()
@np.errstate(all="ignore")
def add_centred_product(so_far: Chunk | None, a: Grid, b: Region, mean: Region) -> Chunk:
    """Return ``so_far + (a - mean) @ b``, for a ``mean`` row."""
    tile, xp, row = Csr.joined(a), namespace(b.like), mean.read()[0]
    # Only a column that is almost full can lie so near to a mean that the product would cancel.
    counts = xp.bincount(tile.indices, minlength=tile.width) if len(tile.data) else xp.zeros(1)
    large = row * (counts * LARGE_MEAN > tile.shape[0] * (LARGE_MEAN - 1))
    product = add_sparse_times_dense(so_far, [[less_row(tile, large)]], b)
    product -= (row - large) @ b.read()
    return product


@np.errstate(all="ignore")
def add_sparse_times_sparse(so_far: Csr | None, a: Grid, b: Grid) -> Csr:
    """Return ``so_far + a @ b``."""
    product = Csr.joined(a).matrix() @ Csr.joined(b).matrix()
    return Csr.of(product if so_far is None else so_far.matrix() + product)


def for_user(tile: Csr, is_matrix: bool) -> object:
    """Return a chunk of a sparse result: a matrix, whose ``*`` is a product, or else an array."""
    found = tile.matrix()
    return sparse_library(tile.data).csr_matrix(found) if is_matrix else found


@one_blas_thread()
@np.errstate(all="ignore")
def add_sparse_gram(so_far: Chunk | None, a: Grid, b: Grid | None = None) -> Chunk:
    """Return ``so_far + aᴴb``; without ``b``, at least the lower triangle of ``so_far + aᴴa``."""
    left = Csr.joined(a)
    right = left if b is None else Csr.joined(b)
    xp, ops, dtype = namespace(left.data), backend(left.data), left.data.dtype
    (m, height), width = shape_of(a), right.width
    pairs = (xp.diff(left.indptr).astype(float) * xp.diff(right.indptr)).sum()
    if _BLAS_ADVANTAGE * float(pairs) < m * height * width / (1 + (b is None)):
        # A sparse product adds up in one running sum, which would drift in single precision.
        left, right = (x.astype(np.result_type(dtype, float)) for x in (left, right))
        product = left._replace(data=left.data.conj()).matrix().T @ right.matrix()
        return _added(so_far, Csr.of(product, dtype).dense())
    tile = xp.zeros((height, width), dtype, "F") if so_far is None else so_far.copy(order="F")
    for run in spans(cut_evenly(m, max(_FEWEST_ROWS, _SLAB_CELLS // max(height, width)))):
        slab = adjoint(left.part(rows := slice(run.start, run.stop)).dense())
        if b is None:
            ops.add_gram(tile, slab)
        else:
            ops.add_product(tile, slab, right.part(rows).dense())
    return tile
