"""The R factor of the centred samples, whose SVD gives the principal components.

A tile is read in slabs that stay in the cache. Each is shifted to near the mean, and gets a first
column of ones. Factoring that column out centres the others exactly.

The Cholesky factor of the Gram matrix will do if the wanted variances are of like size. Otherwise
CholeskyQR is preconditioned by the R of a sample of the rows; see `cholesky_qr`. Both are checked
on the whole tile, and Householder's QR takes over if they fail.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.heap import reusing_slabs
from daskheat.backends.threads import one_blas_thread
from daskheat.core.adapter import Array, Results
from daskheat.core.graph import Graph, pausing_gc
from daskheat.indexing.cuts import ceil_div, merge, spans, subdivide
from daskheat.linalg._matrix.kernels.regions import Region, mirrored
from daskheat.linalg._matrix.kernels.tiles import column_major_copy, identity
from daskheat.linalg._matrix.operands import tile_budget
from daskheat.linalg._matrix.strips import Regions
from daskheat.linalg._matrix.sums import add_up
from daskheat.linalg._qr.kernels.cholesky_qr import is_in_range, preconditioned_r
from daskheat.linalg._qr.plan import TSQR_ASPECT, tsqr_arity

# A slab of this many cells stays in the cache.
_SLAB_CELLS = 2**17
# With fewer rows in a slab, syrk would be bound by reading and writing the Gram matrix.
_FEWEST_ROWS = 512
# A sample has this many rows for each column or component.
_SAMPLE_ASPECT = 8
# Factoring the sample pays only if the tile is this many times as tall.
_MIN_ROWS_A_SAMPLE = 4
# Through the Gram matrix, a variance of this fraction of the largest costs its singular value
# about 32 epsilons.
_MIN_VARIANCE = 2.0**-10
# A column that keeps less of its square than this, once the earlier columns are taken out of it,
# has too few digits left in a Gram matrix.
_MIN_PIVOT = 1e-8
# A product with an inverse may err by this many epsilons for each column, as Householder's QR may.
_MAX_GROWTH = 4
# Each tile costs a merge of triangles, so a thread gets only enough of them to balance the load.
_TILES_A_THREAD = 2
# A smaller tile would not be worth a task.
_FEWEST_CELLS = 2**20


class Scatter(NamedTuple):
    """So many ``samples`` with the mean ``shift + offset``; ``rootᵀ root`` is their scatter matrix.

    The root has at most as many rows as columns, and is upper triangular if it is square.
    """

    samples: int
    shift: Chunk
    offset: Chunk
    root: Chunk


def _reduced(rows: Chunk) -> Chunk:
    """Return the R of ``rows``, or themselves if they are fewer than the columns."""
    return rows if len(rows) < rows.shape[1] else namespace(rows).triu(backend(rows).triangle(rows))


class _Slabs:
    """The rows of a tile in double precision, minus a ``shift``, after a column of ones."""

    def __init__(self, tile: Region, samples: int) -> None:
        self._tile, self._xp = tile, namespace(tile.like)
        m, n = tile.shape
        self._height = backend(tile.like).slab(max(_FEWEST_ROWS, _SLAB_CELLS // n), m)
        stride = max(1, m // samples)
        runs = tile.steps(0, self._height)
        rows = self._xp.concatenate([tile.read(x)[-x.start % stride :: stride] for x in runs])
        # Taking a row off first leaves a constant column exactly zero.
        first = rows[0].astype(float)
        self.shift = first + (rows - first).mean(axis=0)
        self.sample = self._fill(self._xp.empty((len(rows), n + 1)), rows)

    def _fill(self, slab: Chunk, rows: Chunk) -> Chunk:
        slab[:, 0] = 1
        self._xp.subtract(rows, self.shift, out=slab[:, 1:])
        return slab

    def __iter__(self) -> Iterator[Chunk]:
        (m, n), height = self._tile.shape, self._height
        buffer = self._xp.empty((min(m, height), n + 1))
        for rows in self._tile.steps(0, height, height):
            yield self._fill(buffer[: len(rows)], self._tile.read(rows))

    def gram(self, solve: Callable[[Chunk], Chunk] = lambda columns: columns) -> Chunk:
        """Return the Gram matrix. ``solve`` may first overwrite the transpose of each slab."""
        side = len(self.shift) + 1
        gram = self._xp.zeros((side, side), order="F")
        for slab in self:
            backend(slab).add_gram(gram, solve(slab.T))
        return gram


def _solver(lower: Chunk) -> Callable[[Chunk], Chunk]:
    """Return a function that solves with the triangle ``lower``.

    A product with the inverse is much faster, and as stable unless the triangle magnifies its
    rounding errors.
    """
    xp, ops = namespace(lower), backend(lower)
    n = len(lower)
    inverse = ops.solve_left(lower, identity(lower, n).T, lower=True)
    norms = xp.linalg.norm(lower, axis=1)
    growth = (lower / norms[:, None]) ** 2 @ ((inverse * norms) ** 2).sum(axis=1)
    if bool(growth.max() <= (_MAX_GROWTH * n) ** 2):
        return partial(ops.triangular_product, column_major_copy(inverse.T), adjoin=True)
    return partial(ops.solve_left, lower, lower=True)


def _leading_rows(sample: Chunk, k: int) -> Chunk | None:
    """Return the sample's ``k`` leading right vectors, if their variances are of like size."""
    rows = sample[:: max(1, len(sample) // (_SAMPLE_ASPECT * k)), 1:]
    gram = rows @ rows.T
    if len(rows) <= k or not bool(namespace(gram).isfinite(gram).all()):
        return None
    values, vectors = backend(rows).eigh(gram, True, slice(len(rows) - k, None))
    if not bool(values[0] > _MIN_VARIANCE * values[-1]):
        return None
    return (vectors / values**0.5).T @ rows


def _with_unit_diagonal_where(is_constant: Chunk, square: Chunk) -> Chunk:
    """Let a factorization pass over columns of zeros."""
    return column_major_copy(square + namespace(square).diag(is_constant))


def _from_gram(slabs: _Slabs, leading: Chunk) -> Chunk | None:
    """Return the root from the Gram matrix, if the variances along ``leading`` allow that."""
    gram = mirrored(slabs.gram())
    xp, ops = namespace(gram), backend(gram)
    is_constant = (gram.diagonal() == 0) & (abs(slabs.sample).max(axis=0) == 0)
    if not bool(is_in_range(gram.diagonal() + is_constant)):
        return None
    if leading is not None:
        # By Cauchy's interlacing, the tile's own leading variances are no smaller than these.
        centred = gram[1:, 1:] - gram[1:, :1] * gram[0, 1:] / gram[0, 0]
        least = ops.eigh(leading @ centred @ leading.T, False)[0]
        if not bool(least >= _MIN_VARIANCE * xp.linalg.norm(gram[1:, 1:] / least) * least):
            return None
    lower = ops.cholesky(_with_unit_diagonal_where(is_constant, gram))
    if lower is None:
        return None
    if leading is None and bool((lower.diagonal() ** 2 < _MIN_PIVOT * gram.diagonal()).any()):
        return None
    return lower.T * ~is_constant


def _preconditioned(slabs: _Slabs) -> Chunk | None:
    """Return the root by CholeskyQR, with the sample's R as the preconditioner."""
    is_constant = abs(slabs.sample).max(axis=0) == 0
    p = _with_unit_diagonal_where(is_constant, _reduced(slabs.sample).T)
    return preconditioned_r(p, slabs.gram(_solver(p)), is_constant)


def _root(slabs: _Slabs, tile: Region, k: int | None) -> Chunk:
    """Return the R of the slabs, by the cheapest method that passes its check."""
    m, n = tile.shape
    root = None
    if m > n and tile.dtype == np.float32:
        # Squared in double precision, the values keep single's own digits over a wide range.
        root = _from_gram(slabs, None)
    elif m > n and k and 2 * k < n and (leading := _leading_rows(slabs.sample, k + 1)) is not None:
        root = _from_gram(slabs, leading)
    if root is None and m >= _MIN_ROWS_A_SAMPLE * len(slabs.sample) and len(slabs.sample) > n:
        root = _preconditioned(slabs)
    return _stacked(_reduced(slab.copy()) for slab in slabs) if root is None else root


def _stacked(roots: Iterable[Chunk]) -> Chunk:
    """Return the root of the stacked ``roots``. Short ones wait until they fill a square."""
    triangle, waiting = None, []
    for root in roots:
        xp, ops = namespace(root), backend(root)
        n = root.shape[1]
        if len(root) < n:
            waiting.append(root)
            if sum(map(len, waiting)) < n:
                continue
            root, waiting = _reduced(xp.concatenate(waiting)), []
        triangle = root if triangle is None else xp.triu(ops.merge_triangles([triangle, root]))
    if triangle is None or not waiting:
        return xp.concatenate(waiting) if waiting else triangle
    last = xp.triu(ops.triangle(xp.concatenate(waiting)))
    return xp.triu(ops.merge_triangles([triangle, last]))


@one_blas_thread()
@np.errstate(all="ignore")
@reusing_slabs()
def _of_tile(k: int | None, tile: Region) -> Scatter:
    """Return a scatter whose leading ``k`` directions are accurate; by default all are."""
    xp, (m, n) = namespace(tile.like), tile.shape
    if not m:
        return Scatter(0, xp.zeros(n), xp.zeros(n), xp.zeros((0, n)))
    slabs = _Slabs(tile, _SAMPLE_ASPECT * (n + 1) if m > n else 1)
    if m <= n:
        distances = tile.read() - slabs.shift
        offset = distances.mean(axis=0)
        return Scatter(m, slabs.shift, offset, _reduced(distances - offset))
    root = _root(slabs, tile, k)
    return Scatter(m, slabs.shift, root[0, 1:] / root[0, 0], root[1:, 1:].copy())


@one_blas_thread()
@np.errstate(all="ignore")
def merged(*parts: Scatter) -> Scatter:
    """Return the scatter of all these samples."""
    parts = tuple(part for part in parts if part.samples) or parts[:1]
    if len(parts) == 1:
        return parts[0]
    xp, shift = namespace(parts[0].root), parts[0].shift
    count = sum(x.samples for x in parts)
    means = [x.shift - shift + x.offset for x in parts]
    offset = sum(x.samples / count * mean for x, mean in zip(parts, means, strict=True))
    # The scatter of all is that within the parts, plus that of their means.
    between = xp.stack([x.samples**0.5 * (y - offset) for x, y in zip(parts, means, strict=True)])
    return Scatter(count, shift, offset, _stacked([*(x.root for x in parts), _reduced(between)]))


@pausing_gc()
def scatter_of(x: Array, dtype: np.dtype, k: int | None) -> Results:
    """Return the lazy `Scatter`, from one pass, in which each chunk is read once and let go."""
    (m, n), budget = x.shape, tile_budget(np.dtype(float), x)
    bands: Any = range(x.numblocks[0])
    if not math.isnan(m):
        cells = max(_FEWEST_CELLS, ceil_div(m * n, _TILES_A_THREAD * budget.threads))
        height = max(min(cells, budget.cells) // n, min(TSQR_ASPECT * n, budget.roomy // n))
        # A chunk is cut only to share it among threads, as each task fetches all of it.
        longest = max(x.chunks[0]) if x.numblocks[0] >= budget.threads else height
        bands = spans(merge(subdivide(x.chunks[0], max(1, longest, height)), height))
    graph = Graph([x], "pca", dtype, k, bands)
    source = Regions(graph, x, dtype)
    tiles = [
        graph.add("pca-tile", (i,), _of_tile, k, source.read(rows, range(n)))
        for i, rows in enumerate(bands)
    ]
    whole = add_up(graph, "pca-merge", (), tiles, tsqr_arity(n, budget, False), merged)
    graph.alias("pca-scatter", (0,), whole)
    return graph.results("pca-scatter", 1)
