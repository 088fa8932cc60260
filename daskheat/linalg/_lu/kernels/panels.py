"""LU on full-height column strips, and sweeps of right-hand sides through its panels."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.threads import one_blas_thread
from daskheat.indexing.cuts import Sizes
from daskheat.linalg._lu.kernels.conditioning import has_grown
from daskheat.linalg._lu.kernels.determinants import lu_diagonal
from daskheat.linalg._lu.kernels.equilibration import Magnitudes, entry_sizes
from daskheat.linalg._lu.kernels.passes import SLAB_ELEMENTS, Scratch, Tile, tile_magnitudes
from daskheat.linalg._matrix.kernels.tiles import build_tile, column_major_copy


class Pending(NamedTuple):
    """A strip on its way to being factored, and the `Magnitudes` of its columns of the matrix."""

    # In each of these tuples the small arrays come first: a worker receives the first array of a
    # message unaligned, and BLAS would need a copy of it.
    magnitudes: Magnitudes
    tile: Chunk


class Lower(NamedTuple):
    """A panel of L, which meets the diagonal at row ``start``. Later swaps are not applied to it.

    ``pivots`` count from that row. ``tile`` holds the strip from row ``top`` on.
    """

    pivots: Chunk
    swaps: Chunk
    top: int
    start: int
    tile: Chunk

    @property
    def rows(self) -> Chunk:
        """The diagonal block, and L below it."""
        return self.tile[self.start - self.top :]


class Survey(NamedTuple):
    """The `Magnitudes` of some columns of the matrix, and whether they grew in U."""

    magnitudes: Magnitudes
    grew: Chunk


class Upper(NamedTuple):
    """Some columns of U, down to the diagonal."""

    survey: Survey
    tile: Chunk


Step = Callable[[Chunk, Any], None]


def forward(tile: Chunk, panel: Lower) -> None:
    """Apply a panel's swaps and its part of L⁻¹ to the last rows of a tile. First panel first."""
    ops, factors, width = backend(tile), panel.rows, panel.tile.shape[1]
    rows = tile[-len(factors) :]
    ops.swap_rows(rows, panel.pivots)
    rows[:width] = ops.solve_left(factors[:width], rows[:width], lower=True, unit=True)
    if len(rows) > width:
        ops.subtract_product(rows[width:], factors[width:], rows[:width])


def forward_adjoint(tile: Chunk, panel: Lower) -> None:
    """Apply the adjoint of `forward`. Last panel first."""
    ops, factors, width = backend(tile), panel.rows, panel.tile.shape[1]
    rows = tile[-len(factors) :]
    if len(rows) > width:
        ops.subtract_product(rows[:width], factors[width:], rows[width:], adjoin_a=True)
    rows[:width] = ops.solve_left(factors[:width], rows[:width], lower=True, adjoin=True, unit=True)
    ops.swap_rows(rows, panel.pivots, undo=True)


def backward(tile: Chunk, panel: Upper) -> None:
    """Apply a panel's part of U⁻¹. Last panel first."""
    ops, (stop, width) = backend(tile), panel.tile.shape
    above, beside = tile[: stop - width], tile[stop - width : stop]
    beside[...] = ops.solve_left(panel.tile[-width:], beside, lower=False)
    if len(above):
        ops.subtract_product(above, panel.tile[:-width], beside)


def backward_adjoint(tile: Chunk, panel: Upper) -> None:
    """Apply the adjoint of `backward`. First panel first."""
    ops, (stop, width) = backend(tile), panel.tile.shape
    above, beside = tile[: stop - width], tile[stop - width : stop]
    if len(above):
        ops.subtract_product(beside, panel.tile[:-width], above, adjoin_a=True)
    beside[...] = ops.solve_left(panel.tile[-width:], beside, lower=False, adjoin=True)


@one_blas_thread()
def _apply(step: Step, tile: Chunk, panels: Sequence[Any]) -> Chunk:
    for panel in panels:
        step(tile, panel)
    return tile


def sweep(tile: Chunk, step: Step, *panels: Lower | Upper) -> Chunk:
    """Return ``tile`` after ``step`` with each panel."""
    return _apply(step, column_major_copy(tile), panels)


def load(
    _: object, strip: Tile, chunks: Sequence[Chunk], order: Sizes | None, *panels: Lower
) -> Pending:
    """Measure a strip of the input, copy it in ``order`` if given, and eliminate some panels."""
    tile = build_tile(strip.spec, *chunks)
    # A GPU would have to join the chunks once more to measure them.
    sizes = Magnitudes.of(tile) if backend(tile).QUEUES_WORK else tile_magnitudes(strip, chunks)
    if order is not None:
        tile = namespace(tile).asfortranarray(take(tile.T, order).T)
    return Pending(sizes, _apply(forward, tile, panels))


def update(strip: Pending, *panels: Lower) -> Pending:
    """Eliminate more panels from a strip."""
    return strip._replace(tile=sweep(strip.tile, forward, *panels))


@one_blas_thread()
def factor(strip: Pending, start: int, _awaited: object, *newest: Lower) -> Lower:
    """Eliminate the newest panel, if there is one, and factor the strip from row ``start`` on."""
    top = newest[0].start if newest else 0
    tile = sweep(strip.tile[top:], forward, *newest)
    return Lower(*backend(tile).lu(tile[start - top :]), top, start, tile)


def upper(strip: Pending, panel: Lower, order: Sizes | None) -> Upper:
    """Collect a factored strip's part of U, which need not travel with L."""
    xp, (size, width) = namespace(strip.tile), strip.tile.shape
    tile = xp.empty((panel.start + width, width), strip.tile.dtype, order="F")
    tile[: panel.top] = strip.tile[: panel.top]
    tile[panel.top :] = panel.tile[: len(tile) - panel.top]
    tile[panel.start :] = xp.triu(tile[panel.start :])
    step = backend(tile).slab(max(1, SLAB_ELEMENTS // len(tile)), width)
    slabs, scratch = (tile[:, j : j + step] for j in range(0, width, step)), Scratch()
    peaks = [entry_sizes(slab, scratch.like(slab)).max(axis=0) for slab in slabs]
    columns = strip.magnitudes.columns if order is None else take(strip.magnitudes.columns, order)
    return Upper(Survey(strip.magnitudes, has_grown(xp.concatenate(peaks), columns, size)), tile)


def merge_surveys(*surveys: Survey) -> Survey:
    """Join the surveys of strips, from left to right."""
    magnitudes, grew = zip(*surveys, strict=True)
    xp, (rows, columns) = namespace(grew[0]), zip(*magnitudes, strict=True)
    return Survey(Magnitudes(reduce(xp.maximum, rows), xp.concatenate(columns)), reduce(or_, grew))


def take(x: Chunk, rows: Sizes) -> Chunk:
    """Return these rows of ``x``."""
    return x[namespace(x).asarray(rows)]


def put_back(x: Chunk, rows: Sizes) -> Chunk:
    """Undo `take`."""
    return x[namespace(x).asarray(np.argsort(rows))]


def pivots_of(panel: Lower) -> tuple[Chunk, Chunk]:
    """Return a panel's part of U's diagonal, and its count of swaps."""
    return panel.rows.diagonal().copy(), panel.swaps


def merge_pivots(first: Sequence[Chunk], order: Sizes | None, *others: Sequence[Chunk]) -> Chunk:
    """Return `lu_diagonal`, given `pivots_of` each panel."""
    xp, (pivots, swaps) = namespace(first[0]), zip(first, *others, strict=True)
    return lu_diagonal(xp.concatenate(pivots), xp.stack(swaps).sum(), order)
