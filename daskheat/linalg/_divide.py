"""Spectral divide and conquer for a Hermitian matrix (QDWH-eig).

Y. Nakatsukasa and N. J. Higham, "Stable and efficient spectral divide and conquer algorithms for
the symmetric eigenvalue decomposition and the SVD", SIAM J. Sci. Comput. 35 (2013), A1325-A1349.

The unitary polar factor U of A - sigma I is its sign, so C = (I ± U) / 2 projects on the
eigenvectors on one side of sigma. If the first columns of a unitary V span the range of C, then
Vᴴ A V is block diagonal but for a small block E. Both diagonal blocks are split in turn, until
each fits one task.
"""

from math import sqrt
from operator import add
from typing import NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.threads import one_blas_thread
from daskheat.core.adapter import (
    Array,
    block_of,
    compute_together,
    concatenate,
    inline,
    map_blocks,
    meta_like,
    persist_together,
)
from daskheat.core.graph import Graph
from daskheat.core.loops import loop_arrays, wait_for
from daskheat.core.rechunk import empty_array, in_one_chunk
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import spans
from daskheat.linalg._matmul import matmul
from daskheat.linalg._matrix.batches import map_stacks
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.kernels.signs import ascending_margins, tie_margins
from daskheat.linalg._matrix.kernels.tiles import column_major_copy, zeros
from daskheat.linalg._matrix.operands import adjoint, tile_budget
from daskheat.linalg._matrix.signs import signed_rows
from daskheat.linalg._matrix.strips import Strip, emit_matrix
from daskheat.linalg._polar.qdwh import polar_of_triangle, qdwh
from daskheat.linalg._polar.tiles import (
    combine,
    from_lower,
    in_tiles,
    largest_leaf,
    map_tiles,
    norm_of,
    normalized,
    random_tile,
    scaled_back,
    square_tiles,
    trace_of,
)
from daskheat.linalg._qr.api import qr, qr_factor
from daskheat.linalg._qr.graph.caqr import QRFactorization, multiply

# The mean is often an eigenvalue, as in a lattice, so sigma is tried at these distances from it.
# Their unit is |A - mean I| / n, since the spectrum reaches at least that far on each side.
_DISTANCES = (0.4142, -0.3183, 0.1732, -0.5772)
# A block within this many roundoffs of a multiple of I counts as one, as no sigma would split it.
_NEGLIGIBLE = 2
# The block E may be this many roundoffs, and n / 2 more for the errors of sums of n terms.
_LARGEST_E = 24


class _Options(NamedTuple):
    """What all blocks of one matrix share."""

    vectors: bool
    #: Epsilon times the Frobenius norm of the whole matrix.
    roundoff: float
    budget: Budget


class _Block(NamedTuple):
    """The ``wanted`` eigenvalues of ``matrix + shift I``, counted from the smallest."""

    matrix: Array
    shift: float
    wanted: range

    def recentred(self, centre: float) -> "_Block":
        """Return the same problem, with ``centre`` moved from its matrix to its shift."""
        centre = float(np.finfo(self.matrix.dtype).dtype.type(centre))
        return _Block(combine((1, self.matrix), shift=-centre), self.shift + centre, self.wanted)


#: V as reflectors, the diagonal blocks with wanted eigenvalues, and the rows where they start.
_Split = tuple[QRFactorization, list[_Block], list[int]]


def _split_at_zero(block: _Block, alpha: float, seed: int, options: _Options) -> _Split | None:
    """Split a matrix whose norm is at most ``alpha``; return ``None`` if that is not accurate."""
    a, n, budget = block.matrix, len(block.matrix), options.budget
    # The two steps of subspace iteration below square the error of U.
    tol = sqrt(float(np.finfo(a.dtype).eps)) / 4
    try:
        [u] = persist_together([qdwh(combine((1 / alpha, a)), tol, is_hermitian=True)])
    except np.linalg.LinAlgError:
        return None
    negative = round((n - compute_together([trace_of(u)])[0]) / 2)
    if not 0 < negative < n:
        return None

    # C projects on the side with fewer eigenvalues, whose basis costs less.
    sign, k = (-1, negative) if 2 * negative <= n else (1, n - negative)
    c = combine((sign / 2, u), shift=1 / 2)
    x = map_tiles("divide-noise", random_tile, [seed], [in_tiles(u[:, :k], budget)])
    [x] = persist_together([qr(matmul(c, x)).Q])
    wait_for(x)
    v = qr_factor(matmul(c, x)).persist()
    del u, c, x
    wait_for(v._reflectors)

    rotated = v.apply_qh(adjoint(v.apply_qh(a)))
    below, above = (slice(0, k), slice(k, n)) if sign < 0 else (slice(k, n), slice(0, k))
    blocks, starts = [], []
    for rows, smaller in (below, 0), (above, negative):
        start, stop = block.wanted.start - smaller, block.wanted.stop - smaller
        if wanted := range(max(0, start), min(rows.stop - rows.start, stop)):
            part = from_lower(in_tiles(rotated[rows, rows], budget))
            blocks.append(_Block(part, block.shift, wanted))
            starts.append(rows.start)
    norm_e = norm_of(in_tiles(rotated[k:, :k], budget))
    norm_e, *parts = persist_together([norm_e, *(x.matrix for x in blocks)])
    if compute_together([norm_e])[0] <= (_LARGEST_E + n / 2) * options.roundoff:
        return v, [x._replace(matrix=part) for x, part in zip(blocks, parts, strict=True)], starts
    return None


@one_blas_thread()
def _eigh(wanted: range, shift: float, vectors: bool, matrix: Chunk) -> tuple[Chunk, ...]:
    found, kept = backend(matrix).eigh(matrix, vectors), slice(wanted.start, wanted.stop)
    values = (found[0] if vectors else found)[kept]
    # The shift is a sum of several, so it may have more digits than single precision holds.
    values = (values.astype(np.float64) + shift).astype(values.dtype)
    return (values, column_major_copy(found[1][:, kept])) if vectors else (values,)


def _in_one_task(block: _Block, options: _Options) -> list[Array]:
    (a, shift, wanted), (vectors, _, budget) = block, options
    results = [((len(wanted),), np.finfo(a.dtype).dtype), ((len(a), len(wanted)), a.dtype)]
    values, *found = map_stacks(
        "divide-leaf", _eigh, [wanted, shift, vectors], [a], results[: 1 + vectors], budget
    )
    return [values, *(in_tiles(x, budget) for x in found)]


def _of_zero_matrix(block: _Block, options: _Options) -> list[Array]:
    a, shift, wanted = block
    meta, graph = meta_like(a, np.finfo(a.dtype).dtype), Graph([], a.name, shift, wanted)
    graph.add("divide-equal", (0,), add, inline(zeros, meta, (len(wanted),)), shift)
    values = graph.array("divide-equal", [(len(wanted),)], meta)
    identity = combine((0, a), shift=1)
    return [values, identity[:, wanted.start : wanted.stop]] if options.vectors else [values]


def _block_diagonal(parts: list[Array], starts: list[int], height: int, budget: Budget) -> Array:
    """Return the ``parts`` side by side, each from its row in ``starts`` on, among zeros."""
    widths = [width for x in parts for width in x.chunks[1]]
    chunks = square_tiles(height, budget), square_tiles(sum(widths), budget)
    graph, columns, strips = Graph(parts, starts, chunks), iter(spans(widths)), []
    for x, start in zip(parts, starts, strict=True):
        for j in range(x.numblocks[1]):
            strips.append(Strip(graph, "divide", height, next(columns), x.dtype))
            for i, rows in enumerate(spans(x.chunks[0])):
                strips[-1].write([range(start + rows.start, start + rows.stop)], block_of(x, i, j))
    return emit_matrix(graph, "divide-vectors", strips, chunks, meta_like(parts[0]))


def _divide(block: _Block, options: _Options) -> list[Array]:
    """Compute all splits. What is returned is lazy, so that the leaves run side by side."""
    n = len(block.matrix)
    if n <= largest_leaf(options.budget):
        return _in_one_task(block, options)
    block = block.recentred(compute_together([trace_of(block.matrix)])[0] / n)
    # Rounding leaves a small trace, which matters in a tight cluster of eigenvalues.
    trace, norm = compute_together([trace_of(block.matrix), norm_of(block.matrix)])
    if norm <= _NEGLIGIBLE * options.roundoff:
        return _of_zero_matrix(block, options)
    for seed, distance in enumerate(_DISTANCES):
        sigma = (trace + distance * norm) / n
        if split := _split_at_zero(block.recentred(sigma), norm + abs(sigma), seed, options):
            break
    else:
        raise np.linalg.LinAlgError(
            f"method='divide' did not converge: no split of a {n} x {n} block was accurate; use "
            "method='direct', or double precision"
        )
    v, blocks, starts = split
    # No name here may refer to a block that has been split, or the workers would keep it.
    del block
    found = [_divide(blocks.pop(0), options) for _ in starts]
    values = concatenate([x[0] for x in found])
    if not options.vectors:
        return [values]
    vectors = _block_diagonal([x[1] for x in found], starts, n, options.budget)
    return [values, multiply(v, vectors, vectors.chunks)]


def _sorted(_: object, values: Chunk) -> Chunk:
    return namespace(values).sort(values)


def _qdwh_eig(a: Array, wanted: range, vectors: bool, budget: Budget) -> list[Array]:
    roundoff = float(np.finfo(a.dtype).eps) * compute_together([norm_of(a)])[0]
    values, *found = _divide(_Block(a, 0.0, wanted), _Options(vectors, roundoff, budget))
    # Where two blocks meet, their values may be out of order by a rounding error.
    return [map_tiles("divide-sort", _sorted, [], [in_one_chunk(values)]), *found]


def _eigenpairs(a: Array, wanted: range, vectors: bool, budget: Budget) -> list[Array]:
    """Return the lazy ``wanted`` eigenvalues, counted from the smallest, and perhaps their vectors.

    ``a`` is Hermitian, in square tiles, and scaled so that no square overflows.
    """
    k = len(wanted)
    like = [empty_array(a.real, ((k,),)), in_tiles(a[:, :k], budget)][: 1 + vectors]
    return loop_arrays("divide", _qdwh_eig, a, wanted, vectors, budget, like=like)


def _singular_values(_: object, negated: Chunk) -> Chunk:
    # Rounding may have left H with eigenvalues just below zero.
    return abs(namespace(negated).minimum(negated, 0))


def _tie_margins(_: object, n: int, values: Chunk, norm: float) -> Chunk:
    # The largest eigenvalue may not be among these, but is at least the root mean square of all.
    return ascending_margins(values, norm / sqrt(n))


def divide_eigh(
    a: Array, *, k: int | None = None, which: str = "largest", vectors: bool = True
) -> list[Array]:
    """Return the ascending eigenvalues of a full Hermitian matrix, and perhaps its signed vectors.

    With ``k``, only so many from the end ``which``; blocks that hold none of them are dropped.
    """
    n, k, budget = len(a), k or len(a), tile_budget(a.dtype, a)
    # The gap to one more value tells how accurate the last vector is.
    count = min(n, k + vectors)
    wanted = range(n - count, n) if which == "largest" else range(count)
    kept = slice(count - k, count) if which == "largest" else slice(k)
    a, exponent = normalized(Place.of(a.shape), in_tiles(a, budget))
    values, *v = _eigenpairs(a, wanted, vectors, budget)
    if vectors:
        margins = map_tiles("divide-margins", _tie_margins, [n], [values], norm_of(a))
        v = [signed_rows(v[0][:, kept].T, margins[kept, None])[0].T]
    return [scaled_back(values[kept, None], exponent)[:, 0], *v]


def divide_svd(a: Array, *, k: int | None = None, vectors: bool = True) -> list[Array]:
    """Return the thin U, S and Vh with their signs, or S alone; with ``k`` the leading ones.

    If A = Q R, R = W H is a polar decomposition, and H = V S Vᴴ, then U = Q W V.
    """
    if a.shape[0] < a.shape[1]:
        return [x.T for x in divide_svd(a.T, k=k, vectors=vectors)[::-1]]
    n, k, budget = a.shape[1], k or a.shape[1], tile_budget(a.dtype, a)
    q, r = qr(a) if vectors else (None, qr(a, "r"))
    r, exponent = normalized(Place.of(a.shape), in_tiles(r, budget))
    w, h = polar_of_triangle(r)
    # The eigenvalues of -H ascend as the singular values descend. The gap to one more value tells
    # how accurate the last vector is.
    negated, *v = _eigenpairs(combine((-1, h)), range(min(n, k + vectors)), vectors, budget)
    s = map_tiles("divide-singular", _singular_values, [], [negated])
    margins = map_blocks(tie_margins, s, meta=meta_like(s))
    s = scaled_back(s[:k, None], exponent)[:, 0]
    if not vectors:
        return [s]
    vh, _ = signed_rows(adjoint(v[0][:, :k]), margins[:k, None])
    return [matmul(q, matmul(w, adjoint(vh))), s, vh]
