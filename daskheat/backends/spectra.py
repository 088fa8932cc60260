"""The host's eigenvalues and singular values. LAPACK forms only the vectors that are wanted."""

from typing import Any

import numpy as np
import scipy.linalg

from daskheat.backends.chunks import adjoint
from daskheat.backends.lapack import integer_dtype, lapack
from daskheat.backends.stacks import leading_triplets

# Below this side, NumPy's own loop is as fast as any choice of routine.
_SMALLEST_CHOSEN = 128
# Inverse iteration beats divide and conquer for up to this share of the vectors.
_FEW = 1 / 8
# The columns of LAPACK's blocked reductions, for which its workspace must have room.
_BLOCK = 128


def _for_each(decompose: Any, stack: np.ndarray, *options: Any) -> Any:
    each = [decompose(matrix, *options) for matrix in stack]
    if isinstance(each[0], tuple):
        return tuple(map(np.stack, zip(*each, strict=True)))
    return np.stack(each)


def _some_eigenpairs(matrix: np.ndarray, wanted: range) -> tuple[np.ndarray, np.ndarray] | None:
    """Call syevr or heevr."""
    n, dtype, integer = len(matrix), matrix.dtype, integer_dtype()
    values, vectors = np.empty(n, matrix.real.dtype), np.empty((n, len(wanted)), dtype, order="F")
    spaces: list[Any] = [np.empty(_BLOCK * n, dtype), _BLOCK * n]
    if dtype.kind == "c":
        spaces += [np.empty(24 * n, values.dtype), 24 * n]
    found, tile = np.zeros(1, integer), np.array(matrix, order="F")
    # The tolerance is the one at which bisection is most accurate.
    choice = 0.0, 0.0, wanted.start + 1, wanted.stop, 2 * float(np.finfo(dtype).tiny)
    results = found, values, vectors, np.empty(2 * n, integer)
    arguments = (
        "V",
        "I",
        "L",
        n,
        tile,
        *choice,
        *results,
        *spaces,
        np.empty(10 * n, integer),
        10 * n,
    )
    failed = lapack("heevr" if dtype.kind == "c" else "syevr", dtype, *arguments)
    return None if failed or found[0] != len(wanted) else (values[: len(wanted)], vectors)


def eigh(stack: np.ndarray, vectors: bool, wanted: slice = slice(None)) -> Any:
    n, chosen = stack.shape[-1], range(stack.shape[-1])[wanted]
    if not vectors:
        return np.linalg.eigvalsh(stack)[..., wanted]
    if n >= _SMALLEST_CHOSEN and len(chosen) <= _FEW * n:
        if stack.ndim > 2:
            return _for_each(eigh, stack, vectors, wanted)
        if found := _some_eigenpairs(stack, chosen):
            return found
    return tuple(x[..., wanted] for x in np.linalg.eigh(stack))


def _orthonormal(vectors: np.ndarray) -> np.ndarray:
    q, r = np.linalg.qr(vectors)
    return q * np.sign(r.diagonal())


def _some_triplets(matrix: np.ndarray, count: int) -> tuple[np.ndarray, ...] | None:
    """Do as gesvdx, which SciPy lacks, for a square; ``None`` if a wanted value is tiny.

    The singular triplets of a bidiagonal matrix are the eigenpairs of a tridiagonal one with a zero
    diagonal (Golub and Kahan), whose vectors hold v and u in turns.
    """
    n, dtype, largest = len(matrix), matrix.dtype, abs(matrix).max()
    if not largest >= np.finfo(dtype).tiny:
        return None
    tile, work = np.asfortranarray(matrix / largest), np.empty(2 * _BLOCK * n, dtype)
    (diagonal, beside), taus = np.zeros((2, n), matrix.real.dtype), np.empty((2, n), dtype)
    lapack("gebrd", dtype, n, n, tile, diagonal, beside, *taus, work, len(work))
    band = np.stack([diagonal, beside], axis=1).ravel()[:-1].astype(float)
    try:
        values, mixed = scipy.linalg.eigh_tridiagonal(
            np.zeros(2 * n), band, select="i", select_range=(2 * n - count, 2 * n - 1)
        )
    except np.linalg.LinAlgError:
        return None
    # The vectors of a tiny value mix with those of its negative.
    if not values[0] > 1e-6 * values[-1]:
        return None
    sides = []
    for which, tau, start in (("Q", taus[0], 1), ("P", taus[1], 0)):
        sides.append(np.asfortranarray(_orthonormal(mixed[start::2, ::-1]), dtype))
        name = "unmbr" if dtype.kind == "c" else "ormbr"
        lapack(name, dtype, which, "L", "N", n, count, n, tile, tau, sides[-1], work, len(work))
    return sides[0], values[::-1].astype(largest.dtype) * largest, adjoint(sides[1])


def svd(stack: np.ndarray, compute_uv: Any, count: int | None = None) -> Any:
    m, n = stack.shape[-2:]
    is_few = compute_uv and count is not None and _SMALLEST_CHOSEN <= n == m and count <= _FEW * n
    if is_few and count and stack.ndim == 2 and (found := _some_triplets(stack, count)):
        return found
    try:
        found = np.linalg.svd(stack, full_matrices=False, compute_uv=compute_uv)
    except np.linalg.LinAlgError:
        # Divide and conquer (gesdd) fails on a few matrices where the slower gesvd does not.
        if stack.ndim > 2:
            return _for_each(svd, stack, compute_uv, count)
        found = scipy.linalg.svd(stack, False, compute_uv, lapack_driver="gesvd")
    return leading_triplets(found, count)
