"""The QR drivers: check the arguments and choose the algorithm."""

import math
from enum import Enum, auto
from typing import Any, NamedTuple

from daskheat.core.adapter import Array
from daskheat.core.arguments import as_choice, require_known_chunks
from daskheat.core.kinds import keeps_kind
from daskheat.core.rechunk import rechunk_exactly
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Chunks, Sizes
from daskheat.linalg._matrix.batches import (
    in_chunks,
    is_small_batch,
    map_matrices,
    map_stacks,
    with_chunks,
)
from daskheat.linalg._matrix.operands import as_matrices, tile_budget, working_dtype
from daskheat.linalg._matrix.plan import own_axis, r_chunks
from daskheat.linalg._qr.graph.caqr import QRFactorization, factorize, form_q, padded_r
from daskheat.linalg._qr.graph.tsqr import TSQR
from daskheat.linalg._qr.kernels.householder import qr_stack
from daskheat.linalg._qr.plan import TSQR_ASPECT, qr_tiles, widest_tsqr_q
from daskheat.tiles.square_diag_tiles import SquareDiagTiles

# With this many times as many columns as rows, forming the small Q pays.
_WIDE = 4
# The chunks of a factor that is cut out of one tile are this wide or more, to keep them few.
_NARROWEST_CHUNK = 512


class QRResult(NamedTuple):
    """What `qr` returns."""

    Q: Any
    R: Any


class Algorithm(Enum):
    """The ways to factor."""

    #: Many whole matrices in a task.
    STACK = auto()
    #: One matrix in one call of a GPU's library.
    WHOLE = auto()
    #: Blocks of whole rows under one tree.
    TSQR = auto()
    #: Panels of columns, each with a tree.
    CAQR = auto()
    #: CAQR of the leading square, then one product with its explicit Q.
    WIDE = auto()


def choose_algorithm(
    chunks: Chunks, budget: Budget, mode: str = "reduced", on_tiles: bool = False
) -> Algorithm:
    """Return how to factor an array with these chunks, which are the tiles if ``on_tiles``.

    The ``mode`` is that of `qr`, or ``"implicit"`` to keep the complete Q as reflectors.
    """
    shape = tuple(map(sum, chunks))
    m, n = shape[-2:]
    elements = m * max(n, m if mode == "complete" else 0)
    if is_small_batch(shape, elements, budget):
        return Algorithm.STACK
    if on_tiles:
        return Algorithm.CAQR
    fits_a_tree = n * n <= budget.roomy if mode == "r" else n <= widest_tsqr_q(budget)
    if math.isnan(m) or (mode in ("r", "reduced") and m >= 2 * TSQR_ASPECT * n > 0 and fits_a_tree):
        return Algorithm.TSQR
    if mode != "implicit" and elements and budget.takes_whole(elements):
        return Algorithm.WHOLE
    # A product with a small Q takes fewer flops than its reflectors, and no copy.
    is_wide = n >= _WIDE * m > 0 and m * m <= budget.cells
    if is_wide and len(qr_tiles(chunks[-2], n, budget)[0]) == 1:
        return Algorithm.WIDE
    return Algorithm.CAQR


def _matrix_and_tiles(a: Any, batch: bool) -> tuple[Array, tuple[Sizes, Sizes] | None]:
    if not isinstance(a, SquareDiagTiles):
        return as_matrices(a, batch=batch), None
    rows, columns = a.chunks
    return as_matrices(a.arr), (rows, tuple(filter(None, columns)) or (0,))


def _in_stacks(a: Array, mode: str, budget: Budget) -> list[Array]:
    """Return R, after Q unless the ``mode`` is ``"r"``, with each matrix in one chunk."""
    (m, n), dtype = a.shape[-2:], working_dtype(a)
    inner = m if mode == "complete" else min(m, n)
    results = [((m, inner), dtype)] * (mode != "r") + [((inner, n), dtype)]
    return map_stacks("qr", qr_stack, [mode], [a.astype(dtype)], results, budget)


def _qr_matrix(
    a: Array, algorithm: Algorithm, mode: str, tiles: tuple[Sizes, Sizes] | None
) -> list[Array]:
    """Return R of one matrix, after Q unless the ``mode`` is ``"r"``."""
    m, n = a.shape
    budget = tile_budget(working_dtype(a), a)
    if algorithm is Algorithm.WHOLE:
        *whole_q, r = _in_stacks(a, mode, budget)
        tile = max(min(map(max, a.chunks)), _NARROWEST_CHUNK)
        rows = a.chunks[0], own_axis(len(r), a.chunks[0], a.chunks, budget, tile)
        r = rechunk_exactly(r, r_chunks(len(r), a.chunks, budget, tile), "tasks")
        return [*(rechunk_exactly(q, rows, "tasks") for q in whole_q), r]
    if algorithm is Algorithm.TSQR:
        tree = TSQR([a], working_dtype(a), keep_q=mode != "r")
        if math.isnan(m) or mode == "r":
            r = with_chunks(tree.R, 1, a.chunks[1])
            return [r] if mode == "r" else [tree.multiply((n,)), r]
        tile = max(qr_tiles(a.chunks[0], n, budget)[1])
        q = tree.multiply(own_axis(n, a.chunks[0], a.chunks, budget, tile))
        return [q, rechunk_exactly(tree.R, r_chunks(n, a.chunks, budget, tile), "tasks")]
    factors = factorize(a, tiles, explicit=algorithm is Algorithm.WIDE)
    if mode == "r":
        return [factors._r]
    q = form_q(factors, a.chunks, mode == "complete", tiles is not None)
    return [q, padded_r(factors, a.chunks, tiles is not None) if mode == "complete" else factors._r]


@keeps_kind
def qr(a: Any, mode: str = "reduced") -> Any:
    """Compute the QR factorization of a matrix, or a batch of them, in any chunks.

    It is communication-avoiding Householder QR (CAQR), as accurate as LAPACK's. R takes
    2mn² - 2n³/3 flops for m >= n, and the reduced Q as many again. A tall matrix is factored in
    blocks of rows (TSQR), by matrix products where checks show those to be as accurate; its R
    alone streams.

    Parameters
    ----------
    a : array_like or SquareDiagTiles
        Shape ``(..., m, n)``. An array is retiled as suits the algorithm; the tiles of a
        `SquareDiagTiles` are used as they are. The row chunks of a single tall matrix may
        be of unknown sizes, except in mode ``"complete"``; it then needs whole rows in a task.
    mode : {"reduced", "complete", "r"}
        With ``k = min(m, n)``, Q and R are m by k and k by n, or m by m and m by n.
        ``"r"`` returns the reduced R alone and never forms Q.

    Returns
    -------
    Q : dask.array.Array
        Orthonormal columns, in ``a``'s row chunks.
    R : dask.array.Array
        Upper triangular with a real, non-negative diagonal, in ``a``'s column chunks.

    See Also
    --------
    qr_factor : Multiply by Q without forming it.

    Notes
    -----
    A split ``a`` gives split factors, unless a complete factor's ranks would pass the limit on a
    task's result. The factors of a `SquareDiagTiles` follow its tiles.

    At full rank the factors do not depend on the chunks. As in NumPy, a NaN or an infinity spoils
    its own column and what is computed from it, but not earlier columns. As in LAPACK, the columns'
    norms must be representable.

    Examples
    --------
    >>> import dask.array as da
    >>> import daskheat as dh
    >>> a = da.from_array([[3.0, 1.0], [4.0, 3.0], [0.0, 0.0]], chunks=1)
    >>> q, r = dh.linalg.qr(a)
    >>> r.compute().round(12)
    array([[5., 3.],
           [0., 1.]])
    >>> bool(da.allclose(q @ r, a))
    True
    """
    mode = as_choice(mode, "mode", ("reduced", "complete", "r"))
    a, tiles = _matrix_and_tiles(a, batch=True)
    dtype = working_dtype(a)
    require_known_chunks(a, "a", [1] if a.ndim == 2 and mode != "complete" else None)
    budget = tile_budget(dtype, a)
    algorithm = choose_algorithm(a.chunks, budget, mode, tiles is not None)
    if algorithm is Algorithm.STACK:
        *q, r = _in_stacks(a, mode, budget)
        q = [with_chunks(x, -2, a.chunks[-2]) for x in q]
        r = with_chunks(r, -1, a.chunks[-1])
    else:
        *q, r = map_matrices(lambda _, matrix: _qr_matrix(matrix, algorithm, mode, tiles), a)
    *q, r = (in_chunks(x, [a], x.chunks[-2:], budget) for x in (*q, r))
    return QRResult(q[0], r) if q else r


@keeps_kind
def qr_factor(a: Any) -> QRFactorization:
    """Factor a matrix as `qr` does, and keep Q as its Householder reflectors.

    Parameters
    ----------
    a : array_like or SquareDiagTiles
        Shape ``(m, n)``, in any chunks.

    Returns
    -------
    QRFactorization
        With ``R``, ``apply_q(b)``, ``apply_qh(b)`` and ``persist()``. Persist it to factor
        once for many computations.

    See Also
    --------
    qr : Form Q.

    Examples
    --------
    >>> import daskheat as dh
    >>> factors = dh.linalg.qr_factor([[3.0], [4.0]]).persist()
    >>> abs(factors.apply_qh([6.0, 8.0])).compute().round(12)
    array([10.,  0.])
    """
    a, tiles = _matrix_and_tiles(a, batch=False)
    require_known_chunks(a, "a")
    algorithm = choose_algorithm(
        a.chunks, tile_budget(working_dtype(a), a), "implicit", tiles is not None
    )
    return factorize(a, tiles, explicit=algorithm is Algorithm.WIDE)
