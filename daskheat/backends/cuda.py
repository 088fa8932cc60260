"""`Backend` for CuPy chunks: cuBLAS and cuSOLVER, through CuPy's own wrappers.

Those copy an operand that is not contiguous, which costs little beside a product of large tiles.
Only `lu`, `cholesky`, `svd`, `eigh` and `eig` wait for the GPU, to read the routine's status.
"""

import importlib
import math
import threading
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from daskheat.backends.chunks import Chunk, adjoint, namespace
from daskheat.backends.reductions import reduce_along
from daskheat.backends.sparse.products import by_library
from daskheat.backends.stacks import leading_triplets, lu_by_halves, order_after_swaps
from daskheat.indexing.cuts import regular, spans

LOOPS_OVER_STACKS = False
QUEUES_WORK = True
FLUSHES_SUBNORMALS = True
_FRACTION_BITS, _SMALLEST_SINGLE = 2**23 - 1, 2.0**-149
# A wider block reflector spends more on its triangles than its products gain.
_REFLECTOR_BLOCK = 1024
_NARROWEST_SYRK = 512
#: The largest sides at which these are reported to work. Just above, their 32-bit counts overflow:
#: syevd then fails (CUDA.jl issue 2908), and gesvd returns wrong values (CuPy issue 7611).
LARGEST_SIDE = {"syevd": 23_000, "gesvd": 18_900}
_LEADING_VALUES = "the randomized method for a few leading values"
# Batched Jacobi takes this many cells of workspace for each matrix, beside a padded copy of it.
_WORKSPACE_A_MATRIX = 1024
# The cells of one call's workspace: at most 1 GiB, and far from overflowing a 32-bit count.
_SLAB_WORKSPACE = 2**26
# The warning filters belong to the whole process.
_changing_filters = threading.Lock()


def _library(chunk: Chunk, suffix: str) -> ModuleType:
    """Return the module whose name is CuPy's followed by ``suffix``, such as ``cupyx``."""
    return importlib.import_module(namespace(chunk).__name__ + suffix)


def _raising(chunk: Chunk) -> Any:
    """Return the context in which cuSOLVER's failures raise. By default they are silent."""
    return _library(chunk, "x").errstate(linalg="raise")


sparse_product = by_library


def slab(cached: int, whole: int) -> int:
    return whole


def copy_into(target: Chunk, source: Chunk) -> Chunk:
    is_widened = source.dtype.char in "fF" and target.dtype.char in "dD"
    target[...] = _widened(source) if is_widened else source
    return target


def _widened(single: Chunk) -> Chunk:
    """Return the values in double precision. A cast would lose the subnormal ones."""
    xp = namespace(single)
    if single.dtype.kind == "c":
        double = _widened(single.real).astype(np.complex128)
        double.imag[...] = _widened(single.imag)
        return double
    bits, double = single.view(np.int32), single.astype(np.float64)
    subnormal = xp.copysign((bits & _FRACTION_BITS) * _SMALLEST_SINGLE, double)
    return xp.where(double == 0, subnormal, double)


def scale(stack: Chunk, factors: Chunk) -> Chunk:
    if stack.dtype.char in "dD" or not stack.size:
        stack *= factors
        return stack
    # Unlike CuPy's own kernels, cuBLAS keeps subnormal numbers.
    xp, lines = namespace(stack), stack if factors.shape[-1] == 1 else stack.swapaxes(-1, -2)
    each = xp.broadcast_to(factors.reshape(*factors.shape[:-2], -1), lines.shape[:-1])
    flat = lines.reshape(-1, lines.shape[-1])
    found = _library(stack, ".cublas").dgmm("L", flat, each.astype(stack.dtype, order="C").ravel())
    lines[...] = found.reshape(lines.shape)
    return stack


def protected(chunk: Chunk) -> Chunk:
    return chunk.copy()  # CuPy has no read-only flag.


def row_sums(rows: Chunk, factors: Chunk = None) -> Chunk:
    return reduce_along(rows if factors is None else rows * factors, "sum", -1)


def _flag(matrix: Chunk, adjoined: bool) -> str:
    # With "T", but not with "H", CuPy reads a row-major matrix in place.
    return ("H" if matrix.dtype.kind == "c" else "T") if adjoined else "N"


def _gemm(alpha: float, a: Chunk, b: Chunk, beta: float, c: Chunk, flags: tuple[str, str]) -> Chunk:
    if a.size and b.size:
        _library(c, ".cublas").gemm(*flags, a, b, out=c, alpha=alpha, beta=beta)
    elif not beta:
        c.fill(0)
    return c


def product(a: Chunk, b: Chunk, *, adjoin_a: bool = False) -> Chunk:
    result = namespace(a).empty((a.shape[1 if adjoin_a else 0], b.shape[1]), a.dtype, order="F")
    return _gemm(1.0, a, b, 0.0, result, (_flag(a, adjoin_a), "N"))


def add_product(tile: Chunk, a: Chunk, b: Chunk) -> None:
    _gemm(1.0, a, b, 1.0, tile, ("N", "N"))


def subtract_product(tile: Chunk, a: Chunk, b: Chunk, *, adjoin_a: bool = False) -> None:
    _gemm(-1.0, a, b, 1.0, tile, (_flag(a, adjoin_a), "N"))


def triangular_product(upper: Chunk, tile: Chunk, *, adjoin: bool = False) -> Chunk:
    return product(upper, tile, adjoin_a=adjoin)


def _contiguous(matrix: Chunk) -> Chunk:
    return matrix if matrix.flags.c_contiguous else namespace(matrix).asfortranarray(matrix)


def _add_gram(alpha: float, wide: Chunk, tile: Chunk) -> Chunk:
    wide = _contiguous(wide)  # CuPy's syrk misreads any other.
    # CuPy has no herk. And a small result leaves most of the GPU idle in syrk, but not in gemm.
    if wide.dtype.kind == "c" or len(wide) < _NARROWEST_SYRK or not wide.size:
        return _gemm(alpha, wide, wide, 1.0, tile, ("N", _flag(wide, True)))
    return _library(tile, ".cublas").syrk("N", wide, out=tile, alpha=alpha, beta=1.0, lower=True)


def gram(wide: Chunk) -> Chunk:
    side = len(wide)
    tile = namespace(wide).zeros((side, side), wide.dtype, order="F")
    return _add_gram(1.0, wide, tile)


def add_gram(tile: Chunk, wide: Chunk) -> None:
    _add_gram(1.0, wide, tile)


def subtract_gram(tile: Chunk, wide: Chunk) -> None:
    _add_gram(-1.0, wide, tile)


def solve_left(
    a: Chunk, tile: Chunk, *, lower: bool, adjoin: bool = False, unit: bool = False
) -> Chunk:
    if not tile.size:
        return tile
    trans = "C" if adjoin else "N"
    if (
        a.ndim == 2
        and not a.flags.f_contiguous
        and a.flags.c_contiguous
        and _flag(a, adjoin) != "H"
    ):
        a, lower, trans = a.T, not lower, "N" if adjoin else "T"
    return _library(tile, "x.scipy.linalg").solve_triangular(
        a, tile, trans=trans, lower=lower, unit_diagonal=unit, overwrite_b=True, check_finite=False
    )


def solve_right(tile: Chunk, lower: Chunk) -> Chunk:
    return adjoint(solve_left(lower, adjoint(tile), lower=True))


def solve_stack(a: Chunk, x: Chunk, *, lower: bool, unit: bool) -> Chunk:
    a = namespace(a).broadcast_to(a, (*x.shape[:-1], a.shape[-1]))
    return solve_left(a, x, lower=lower, unit=unit)


def column_scales(stack: Chunk) -> Chunk:
    """Return the powers of two that divide each column into the middle of the dtype's range.

    cuSOLVER does not promise LAPACK's care near overflow and underflow.
    """
    xp, sizes = namespace(stack), reduce_along(abs(stack), "max", -2, keepdims=True)
    info = np.finfo(sizes.dtype)
    exponents, safe = xp.frexp(xp.maximum(sizes, float(info.tiny)))[1], int(info.maxexp) // 4
    return xp.ldexp(xp.ones_like(sizes), exponents - xp.clip(exponents, -safe, safe))


def _geqrf(rows: Chunk) -> tuple[Chunk, Chunk]:
    """Return V below R, and the scalars tau."""
    xp, scales = namespace(rows), column_scales(rows)
    transposed, tau = xp.linalg.qr(scale(rows.copy(order="F"), 1 / scales), mode="raw")
    packed, k = transposed.T, len(tau)
    below = xp.tri(k, packed.shape[1], -1, bool)
    packed[:k] = xp.where(below, packed[:k], scale(packed[:k].copy(), scales))
    return packed, tau


def householder(tile: Chunk) -> tuple[Chunk, Chunk]:
    xp, (packed, tau) = namespace(tile), _geqrf(tile)
    t = xp.zeros((min(len(tau), _REFLECTOR_BLOCK), len(tau)), tile.dtype, order="F")
    for run in spans(regular(len(tau), len(t))):
        block, width = slice(run.start, run.stop), len(run)
        v = packed[run.start :, block].copy(order="F")
        v[:width] = xp.tril(v[:width], -1) + xp.eye(width, dtype=v.dtype)
        # T solves (I + diag(tau) triu(VᴴV, 1)) T = diag(tau), which holds for a zero tau too.
        system = tau[block, None] * product(v, v, adjoin_a=True)
        t[:width, block] = solve_left(system, xp.diag(tau[block]).T, lower=False, unit=True)
    return packed, t


def triangle(rows: Chunk) -> Chunk:
    r = namespace(rows).zeros((rows.shape[1],) * 2, rows.dtype, order="F")
    r[: len(rows)] = _geqrf(rows)[0][: len(r)]
    return r


def merge_triangles(triangles: Sequence[Chunk]) -> Chunk:
    return triangle(namespace(triangles[0]).concatenate(triangles))


def qr_stack(stack: Chunk, mode: str) -> Any:
    qr = namespace(stack).linalg.qr
    if not stack.size:
        return qr(stack, mode)
    scales = column_scales(stack)
    found = qr(scale(stack.copy(order="K"), 1 / scales), mode)
    scale(found if mode == "r" else found[1], scales)
    return found


def lu(tile: Chunk) -> tuple[Chunk, Chunk]:
    # CuPy warns of a zero pivot, which the callers' own checks deal with.
    with _changing_filters, warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        getrf = _library(tile, "x.scipy.linalg").lu_factor
        factors, swaps = getrf(tile, overwrite_a=True, check_finite=False)
    if not tile.flags.f_contiguous:
        tile[...] = factors
    return order_after_swaps(swaps, len(tile)), (swaps != namespace(tile).arange(len(swaps))).sum()


def swap_rows(tile: Chunk, pivots: Chunk, *, undo: bool = False) -> None:
    if undo:
        tile[pivots] = tile.copy()
    else:
        tile[...] = tile[pivots]


def lu_stack(stack: Chunk) -> tuple[Chunk, Chunk]:
    # CuPy has no public batched getrf. Here the launches grow with the side, not with the count.
    return lu_by_halves(stack, solve_left)


def cholesky_stack(stack: Chunk) -> Chunk | None:
    try:
        with _raising(stack):
            return namespace(stack).linalg.cholesky(stack)
    except np.linalg.LinAlgError:
        return None


def cholesky(tile: Chunk) -> Chunk | None:
    return cholesky_stack(tile)


def require_solvable(routine: str, side: int, remedy: str) -> None:
    """Refuse a matrix that is too large for cuSOLVER's ``routine``."""
    if side > LARGEST_SIDE[routine]:
        raise np.linalg.LinAlgError(
            f"this needs cuSOLVER's {routine} for a {side} x {side} matrix, but that fails above "
            f"a side of {LARGEST_SIDE[routine]}; use {remedy}, or move the data with to_cpu"
        )


def _in_slabs(decompose: Callable[[Chunk], Any], stack: Chunk) -> Any:
    """Return ``decompose(stack)``, from calls on so few matrices that the workspace stays small."""
    xp, (*batch, m, n) = namespace(stack), stack.shape
    count = max(1, _SLAB_WORKSPACE // (_WORKSPACE_A_MATRIX + (m + 1) * (n + 1)))
    with _raising(stack):
        if math.prod(batch) <= count:
            return decompose(stack)
        flat = stack.reshape(-1, m, n)
        found = [decompose(flat[start : start + count]) for start in range(0, len(flat), count)]

    def join(slabs: Sequence[Chunk]) -> Chunk:
        return xp.concatenate(slabs).reshape(*batch, *slabs[0].shape[1:])

    return (
        tuple(map(join, zip(*found, strict=True))) if isinstance(found[0], tuple) else join(found)
    )


def svd(stack: Chunk, compute_uv: bool, count: int | None = None) -> Any:
    m, n = stack.shape[-2:]
    require_solvable("gesvd", min(m, n), _LEADING_VALUES)
    if max(m, n) <= LARGEST_SIDE["gesvd"]:
        gesvd = partial(namespace(stack).linalg.svd, full_matrices=False, compute_uv=compute_uv)
        return leading_triplets(_in_slabs(gesvd, stack), count)
    # gesvd's workspace grows with the longer side too, so it gets only the triangle of a QR.
    tall = stack if m > n else adjoint(stack)
    if not compute_uv:
        return svd(qr_stack(tall, "r"), False, count)
    q, r = qr_stack(tall, "reduced")
    u, s, vh = svd(r, True, count)
    return (q @ u, s, vh) if m > n else (adjoint(vh), s, adjoint(q @ u))


def eigh(stack: Chunk, vectors: bool, wanted: slice = slice(None)) -> Any:
    require_solvable("syevd", stack.shape[-1], _LEADING_VALUES)
    linalg = namespace(stack).linalg
    if vectors:
        return tuple(x[..., wanted] for x in _in_slabs(linalg.eigh, stack))
    return _in_slabs(linalg.eigvalsh, stack)[..., wanted]


def eig(matrix: Chunk) -> tuple[Chunk, Chunk]:
    with _raising(matrix):
        values, vectors = namespace(matrix).linalg.eig(matrix)
    return values, vectors
