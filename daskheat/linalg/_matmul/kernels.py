"""The tasks of a product. Their tiles are row-major, as users' chunks mostly are."""

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, adjoint, namespace, require_dense_chunk
from daskheat.backends.threads import one_blas_thread
from daskheat.linalg._matrix.kernels.regions import Region, mirrored

# Pieces are joined along the inner axis to this length, at which gemm runs at its best rate.
_DEPTH = 1024
# Narrow pieces are joined further, to this many cells, so that Python's overhead stays small.
_JOINED_CELLS = 2**18
# Up to this width a product is bound by reading its operands, and its sum costs nothing.
_THIN = 4


def _steps(region: Region, side: int, copies: bool) -> list[range]:
    """Cut the rows of ``region``. If each step ``copies``, it stays small enough for the cache."""
    depth = backend(region.like).slab(max(_DEPTH, _JOINED_CELLS // side), region.shape[0])
    return region.steps(0, depth, 2 * depth if copies else None)


@one_blas_thread()
@np.errstate(all="ignore")
def add_product(so_far: Chunk | None, a: Region, b: Region) -> Chunk:
    """Return ``so_far + a @ b``."""
    tile = None if so_far is None else so_far.copy()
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
    xp = namespace(a.like)
    tile = xp.zeros(shape, a.dtype, "F") if so_far is None else so_far.copy(order="F")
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
