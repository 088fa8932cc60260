"""The scatter of samples about their mean, as a square root that keeps small variances.

A tile is read in slabs that stay in the cache. Each is shifted to near the mean, and gets a first
column of ones, which takes the rest of the mean out of the others in the Cholesky factor.
The Gram matrix alone will do if the wanted variances are of like size. Otherwise the triangle of a
sample of the rows first makes the columns nearly orthogonal. Both ways are checked on the whole
tile, and Householder's QR is left for when they fail.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.threads import one_blas_thread
from daskheat.linalg._matrix.kernels.regions import Region, mirrored
from daskheat.linalg._matrix.kernels.tiles import column_major_copy, identity
from daskheat.linalg._qr.kernels.cholesky_qr import checked_cholesky, is_in_range

_SLAB_CELLS, _FEWEST_ROWS = 2**17, 512
# A sample has so many rows for each column or component, and pays in a tile so many times taller.
_SAMPLE_ASPECT, _LEAST_SAMPLES = 8, 4
# Squaring costs a singular value the root of this share in accuracy, which is 32 epsilons.
_LEAST_VARIANCE = 2.0**-10
# A column that keeps less of its square than this, once the earlier columns are taken out of it,
# has too few digits left in a Gram matrix.
_LEAST_PIVOT = 1e-8
# A product with an inverse may err by so many epsilons for each column, as Householder's QR may.
_MOST_GROWTH = 4


class Scatter(NamedTuple):
    """So many ``samples`` with the mean ``shift + offset``; ``rootᵀ root`` is their scatter matrix.

    The root has at most as many rows as columns, and is upper triangular if it is square.
    """

    samples: int
    shift: Chunk
    offset: Chunk
    root: Chunk


def _reduced(rows: Chunk) -> Chunk:
    return rows if len(rows) < rows.shape[1] else namespace(rows).triu(backend(rows).triangle(rows))


class _Slabs:
    """The rows of a tile in double precision, less a ``shift``, after a column of ones."""

    def __init__(self, tile: Region, samples: int) -> None:
        self._tile, self._xp, (m, n) = tile, namespace(tile.like), tile.shape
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

    def gram(self, turn: Callable[[Chunk], Chunk] = lambda columns: columns) -> Chunk:
        """Return the Gram matrix of the rows, once ``turn`` has overwritten them as columns."""
        side = len(self.shift) + 1
        gram = self._xp.zeros((side, side), order="F")
        for slab in self:
            backend(slab).add_gram(gram, turn(slab.T))
        return gram


def _solver(guide: Chunk) -> Callable[[Chunk], Chunk]:
    """Return a function that solves with the lower triangle ``guide``.

    A product with the inverse is much faster, and as stable unless the triangle magnifies its
    rounding errors.
    """
    xp, ops, n = namespace(guide), backend(guide), len(guide)
    inverse = ops.solve_left(guide, identity(guide, n).T, lower=True)
    norms = xp.linalg.norm(guide, axis=1)
    growth = (guide / norms[:, None]) ** 2 @ ((inverse * norms) ** 2).sum(axis=1)
    if bool(growth.max() <= (_MOST_GROWTH * n) ** 2):
        return partial(ops.triangular_product, column_major_copy(inverse.T), adjoin=True)
    return partial(ops.solve_left, guide, lower=True)


def _leading_rows(sample: Chunk, k: int) -> Chunk | None:
    """Return the sample's ``k`` leading right vectors, if their variances are of like size."""
    xp, rows = namespace(sample), sample[:: max(1, len(sample) // (_SAMPLE_ASPECT * k)), 1:]
    gram = rows @ rows.T
    if len(rows) <= k or not bool(xp.isfinite(gram).all()):
        return None
    values, vectors = backend(rows).eigh(gram, True, slice(len(rows) - k, None))
    if not bool(values[0] > _LEAST_VARIANCE * values[-1]):
        return None
    return (vectors / values**0.5).T @ rows


def _with_unit_diagonal_where(is_constant: Chunk, square: Chunk) -> Chunk:
    """Let a factorization pass over columns of zeros."""
    return column_major_copy(square + namespace(square).diag(is_constant))


def _by_squaring(slabs: _Slabs, leading: Chunk) -> Chunk | None:
    """Return the root from the Gram matrix, if the variances along ``leading`` allow that."""
    xp, ops, gram = namespace(slabs.shift), backend(slabs.shift), mirrored(slabs.gram())
    is_constant = (gram.diagonal() == 0) & (abs(slabs.sample).max(axis=0) == 0)
    if not bool(is_in_range(gram.diagonal() + is_constant)):
        return None
    if leading is not None:
        # By Cauchy's interlacing, the tile's own leading variances are no smaller than these.
        centred = gram[1:, 1:] - gram[1:, :1] * gram[0, 1:] / gram[0, 0]
        least = ops.eigh(leading @ centred @ leading.T, False)[0]
        if not bool(least >= _LEAST_VARIANCE * xp.linalg.norm(gram[1:, 1:] / least) * least):
            return None
    lower = ops.cholesky(_with_unit_diagonal_where(is_constant, gram))
    if lower is None:
        return None
    if leading is None and bool((lower.diagonal() ** 2 < _LEAST_PIVOT * gram.diagonal()).any()):
        return None
    return lower.T * ~is_constant


def _guided(slabs: _Slabs) -> Chunk | None:
    """Return the root by one Cholesky pass over the rows, as the sample's triangle turns them."""
    is_constant = abs(slabs.sample).max(axis=0) == 0
    xp, rough = namespace(is_constant), _reduced(slabs.sample)
    guide = _with_unit_diagonal_where(is_constant, rough.T)
    gram = slabs.gram(_solver(guide))
    is_constant &= gram.diagonal() == 0
    lower = checked_cholesky(gram + xp.diag(is_constant))
    return None if lower is None else (guide @ lower).T * ~is_constant


def _root(slabs: _Slabs, tile: Region, k: int | None) -> Chunk:
    (m, n), root = tile.shape, None
    if m > n and tile.dtype == np.float32:
        # Squared in double precision, the values keep single's own digits over a wide range.
        root = _by_squaring(slabs, None)
    elif m > n and k and 2 * k < n and (leading := _leading_rows(slabs.sample, k + 1)) is not None:
        root = _by_squaring(slabs, leading)
    if root is None and m >= _LEAST_SAMPLES * len(slabs.sample) and len(slabs.sample) > n:
        root = _guided(slabs)
    return _stacked(_reduced(slab.copy()) for slab in slabs) if root is None else root


def _stacked(roots: Iterable[Chunk]) -> Chunk:
    """Return one root for all of these."""
    triangle, waiting = None, []
    for root in roots:
        xp, ops, n = namespace(root), backend(root), root.shape[1]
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
def scatter_of(k: int | None, tile: Region) -> Scatter:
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
def merge(*parts: Scatter) -> Scatter:
    """Return the scatter of all these samples."""
    parts = tuple(part for part in parts if part.samples) or parts[:1]
    if len(parts) == 1:
        return parts[0]
    xp, count, shift = namespace(parts[0].root), sum(x.samples for x in parts), parts[0].shift
    means = [x.shift - shift + x.offset for x in parts]
    offset = sum(x.samples / count * mean for x, mean in zip(parts, means, strict=True))
    between = xp.stack([x.samples**0.5 * (y - offset) for x, y in zip(parts, means, strict=True)])
    return Scatter(count, shift, offset, _stacked([*(x.root for x in parts), _reduced(between)]))
