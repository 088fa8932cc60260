"""Hermitian eigenproblems: the choice of method, and the direct one, which is LAPACK's."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, adjoint, namespace, require_dense_chunk
from daskheat.backends.threads import blas_threads_to_decompose
from daskheat.core.adapter import Array
from daskheat.core.arguments import as_choice, as_int
from daskheat.core.kinds import keeps_kind
from daskheat.linalg._divide import divide_eigh
from daskheat.linalg._krylov.api import (
    as_iteration,
    direct_dtype,
    extreme_eigenpairs,
    other_methods,
)
from daskheat.linalg._krylov.plan import Iteration
from daskheat.linalg._matmul import hermitian
from daskheat.linalg._matrix.batches import in_chunks, map_stacks
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.kernels.signs import ascending_margins, signed_columns
from daskheat.linalg._matrix.operands import (
    in_precision,
    require_one_task,
    require_square,
    tile_budget,
    working_dtype,
)
from daskheat.linalg._matrix.plan import own_axis
from daskheat.linalg._sparse.matrix import as_dense_or_sparse, dense_like, densified

# A task holds the matrix and LAPACK's copy of it.
_COPIES = 2
# For each vector that is wanted, it also holds that and a workspace of twice the size.
_COPIES_A_VECTOR = 3
# The eigenvectors' own axis gets chunks of at least this length, unless it is shorter.
_NARROWEST_CHUNK = 256


class EighResult(NamedTuple):
    """What `eigh` returns."""

    eigenvalues: Any
    eigenvectors: Any


def _directly(
    a: Array, lower: bool, wanted: range, vectors: bool, iteration: Iteration | None
) -> list[Array]:
    n, dtype = a.shape[-1], direct_dtype(a, iteration)
    if a.size:
        copies = _COPIES + _COPIES_A_VECTOR * vectors * len(wanted) / n
        nbytes = copies * n * n * dtype.itemsize
        work = f"eigh of a {n} x {n} matrix"
        require_one_task(a, "syevd", n, nbytes, work, other_methods(iteration))
    results = [((len(wanted),), np.finfo(dtype).dtype), ((n, len(wanted)), dtype)][: 1 + vectors]
    options = [dtype, lower, wanted, vectors]
    check = partial(_require_finite, lower)
    budget = tile_budget(dtype, a)
    return map_stacks("eigh", _decompose, options, [a], results, budget, Place.of(a.shape), check)


def _spectrum(
    a: Any, uplo: Any, k: Any, which: Any, method: Any, options: tuple[Any, ...], vectors: bool
) -> list[Array]:
    require_square(a := as_dense_or_sparse(a, "a"))
    iteration = as_iteration(a, method, k, *options)
    lower = as_choice(uplo.upper() if isinstance(uplo, str) else uplo, "UPLO", ("L", "U")) == "L"
    n, dtype = a.shape[-1], working_dtype(a)
    largest = as_choice(which, "which", ("largest", "smallest")) == "largest"
    k = n if k is None else as_int(k, "k", minimum=1)
    if k > n:
        raise ValueError(f"k must be at most the side of a, {n}, got {k}")
    if iteration and iteration.pays(k, n):
        values, *found = extreme_eigenpairs(a, k, iteration, lower, largest)
    elif method == "divide" and n:
        full = hermitian(a.astype(dtype), lower)
        values, *found = divide_eigh(full, k=k, which=which, vectors=vectors)
    else:
        wanted = range(n - k, n) if largest else range(k)
        results = _directly(densified(a, dtype), lower, wanted, vectors, iteration)
        values, *found = (in_precision(x, dtype) for x in results)
    budget = tile_budget(dtype, dense_like(a))
    rows, columns = a.chunks[-2:]
    own = own_axis(k, rows, (rows, columns), budget, max(*columns, _NARROWEST_CHUNK))
    values = in_chunks(values, [a], ((k,),), budget)
    return [values, *(in_chunks(x, [a], (rows, own), budget) for x in found if vectors)]


@keeps_kind
def eigh(
    a: Any,
    UPLO: str = "L",
    *,
    k: int | None = None,
    which: str = "largest",
    method: str = "direct",
    tol: float | str | None = "auto",
    passes: int | None = None,
    seed: int = 0,
) -> EighResult:
    """Return the eigenvalues and eigenvectors of a Hermitian matrix, or a batch, in any chunks.

    Each eigenvector has its largest entry real and positive: the first, among entries that tie up
    to the vector's error.

    Parameters
    ----------
    a : array_like
        Shape ``(..., n, n)``. Only the direct method takes a batch, and only the randomized
        one sparse chunks.
    UPLO : {"L", "U"}
        The triangle to use. The other one, and a finite imaginary part on the diagonal, are
        ignored.
    k : int, optional
        Keep only this many pairs.
    which : {"largest", "smallest"}
        The end of the spectrum to keep, by value and not by size.
    method : {"direct", "randomized", "divide"}
        ``"direct"`` hands each whole matrix to one task, whatever ``array.chunk-size`` is, and
        needs about six times its bytes. ``"randomized"`` finds ``k`` pairs of a matrix of any size
        by block Krylov iteration; one task holds its basis, of up to about ``10k + 250`` vectors.
        ``"divide"`` finds the whole spectrum on tiles, so no task holds the matrix.
    tol : float, "auto" or None
        The randomized method stops once every residual ``|a v - w v|`` is at most ``tol`` times
        the largest eigenvalue in size. ``"auto"`` is the square root of the dtype's epsilon,
        and also gets each value right to three digits of its own size, down to the rounding of
        double precision. ``None`` runs all ``passes`` and checks nothing.
    passes : int, optional
        The most passes over ``a`` that it may take: by default 512, or 8 without a ``tol``.
    seed : int
        Of its random start.

    Returns
    -------
    eigenvalues : dask.array.Array
        Shape ``(..., k)``, in ascending order.
    eigenvectors : dask.array.Array
        Shape ``(..., n, k)``, one in each column, in ``a``'s row chunks.

    Raises
    ------
    numpy.linalg.LinAlgError
        When computed, if the triangle holds NaN or infinity, or if ``passes`` do not reach ``tol``.
        At the call, if the direct method gets a side above 23,000 on a GPU.
    MemoryError
        If the client's workers are too small for the method.

    See Also
    --------
    eigvalsh, svd

    Notes
    -----
    The randomized method's errors are as described for `svd`.

    ``"divide"`` splits the spectrum until a part's eigenvectors are within the limit on a task's
    result, and eight copies of them fit a worker thread's memory: by default a side of 8,191 in
    float64. A graded spectrum splits unevenly, and so takes more splits. Four inaccurate tries at
    one split raise `numpy.linalg.LinAlgError`. Errors are relative to the matrix's norm, so values
    below epsilon times that norm have no correct digits.

    Examples
    --------
    >>> import daskheat as dh
    >>> w, v = dh.linalg.eigh([[5.0, 0.0], [2.0, 2.0]], k=1)
    >>> w.compute().round(12), v.compute().T.round(3)
    (array([6.]), array([[0.894, 0.447]]))
    """
    return EighResult(*_spectrum(a, UPLO, k, which, method, (tol, passes, seed), vectors=True))


@keeps_kind
def eigvalsh(
    a: Any,
    UPLO: str = "L",
    *,
    k: int | None = None,
    which: str = "largest",
    method: str = "direct",
    tol: float | str | None = "auto",
    passes: int | None = None,
    seed: int = 0,
) -> Array:
    """Return the eigenvalues of a Hermitian matrix, or a batch, without forming the eigenvectors.

    The arguments and errors are those of `eigh`. The direct method needs about three times a
    matrix's bytes in one task.

    Returns
    -------
    dask.array.Array
        Shape ``(..., k)``, in ascending order.

    Examples
    --------
    >>> import daskheat as dh
    >>> dh.linalg.eigvalsh([[5.0, 0.0], [2.0, 2.0]]).compute().round(12)
    array([1., 6.])
    """
    return _spectrum(a, UPLO, k, which, method, (tol, passes, seed), vectors=False)[0]


def _require_finite(lower: bool, place: Place, stack: Chunk) -> None:
    """Refuse NaN and infinity in the triangle that counts."""
    require_dense_chunk(stack)
    xp = namespace(stack)
    is_bad = (xp.tril if lower else xp.triu)(~xp.isfinite(stack))
    place.require_finite("eigh", ~is_bad.any(axis=(-2, -1)))


def _decompose(
    dtype: np.dtype, lower: bool, wanted: range, vectors: bool, stack: Chunk
) -> tuple[Chunk, ...]:
    """Return the ``wanted`` of the ascending values and, if asked, their signed ``vectors``."""
    xp, (*batch, n, _) = namespace(stack), stack.shape
    if not stack.size:
        values = xp.zeros((*batch, len(wanted)), np.finfo(dtype).dtype)
        return (values, xp.zeros((*batch, n, len(wanted)), dtype))[: 1 + vectors]
    ops = backend(stack)
    stack = stack.astype(dtype, copy=False)
    stack = stack if lower else adjoint(stack)
    with blas_threads_to_decompose(stack):
        if not vectors:
            return (ops.eigh(stack, False, slice(wanted.start, wanted.stop)).copy(),)
        # The gap to the next value tells how accurate the last vector is.
        first = max(0, wanted.start - 1)
        values, found = ops.eigh(stack, True, slice(first, wanted.stop + 1))
    # Where an end of the spectrum is left out, the largest entry stands for the norm.
    norm = abs(xp.tril(stack)).max(axis=(-2, -1))[..., None] if len(wanted) < n else None
    margins = ascending_margins(values, norm)
    kept = slice(wanted.start - first, wanted.stop - first)
    return values[..., kept].copy(), signed_columns(found[..., kept], margins[..., kept])
