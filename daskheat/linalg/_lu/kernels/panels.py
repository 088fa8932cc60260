"""LU on full-height column strips, and sweeps of right-hand sides through its panels."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.threads import one_blas_thread
from daskheat.linalg._lu.kernels.products import SLAB_ELEMENTS, Scratch
from daskheat.linalg._lu.kernels.scaling import Magnitudes, entry_sizes
from daskheat.linalg._matrix.kernels.tiles import column_major_copy


class Pending(NamedTuple):
    """A strip on its way to being factored, and the `Magnitudes` of its columns of A."""

    # In both tuples the small arrays come first: a worker receives the first array of a message
    # unaligned, and BLAS would need a copy of it.
    magnitudes: Magnitudes
    tile: Chunk


class Lower(NamedTuple):
    """A panel of L, which meets the diagonal at row ``start``. Later swaps are not applied to it.

    ``pivots`` count from that row. ``tile`` holds the strip from row ``top`` on. The magnitudes of
    A and the signed diagonal of U cover all columns so far, so the last panel has them whole.
    """

    pivots: Chunk
    magnitudes: Magnitudes
    diagonal: Chunk
    top: int
    start: int
    tile: Chunk

    @property
    def rows(self) -> Chunk:
        """The diagonal block, and L below it."""
        return self.tile[self.start - self.top :]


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


def backward(tile: Chunk, u: Chunk) -> None:
    """Apply the part of U⁻¹ that goes with the columns ``u``. Last panel first."""
    ops, (stop, width) = backend(tile), u.shape
    above, beside = tile[: stop - width], tile[stop - width : stop]
    beside[...] = ops.solve_left(u[-width:], beside, lower=False)
    if len(above):
        ops.subtract_product(above, u[:-width], beside)


def backward_adjoint(tile: Chunk, u: Chunk) -> None:
    """Apply the adjoint of `backward`. First panel first."""
    ops, (stop, width) = backend(tile), u.shape
    above, beside = tile[: stop - width], tile[stop - width : stop]
    if len(above):
        ops.subtract_product(beside, u[:-width], above, adjoin_a=True)
    beside[...] = ops.solve_left(u[-width:], beside, lower=False, adjoin=True)


@one_blas_thread()
def _apply(step: Step, tile: Chunk, panels: Sequence[Any]) -> Chunk:
    for panel in panels:
        step(tile, panel)
    return tile


def sweep(tile: Chunk, step: Step, *panels: Any) -> Chunk:
    """Return ``tile`` after ``step`` with each panel."""
    return _apply(step, column_major_copy(tile), panels)


def load(tile: Chunk, *panels: Lower) -> Pending:
    """Measure a task's own copy of a strip of A, and eliminate some panels from it."""
    (size, width), scratch = tile.shape, Scratch()
    step = backend(tile).slab(max(1, SLAB_ELEMENTS // size), width)
    slabs = (tile[:, j : j + step] for j in range(0, width, step))
    magnitudes = reduce(Magnitudes.beside, (Magnitudes.of(x, scratch.like(x)) for x in slabs))
    return Pending(magnitudes, _apply(forward, tile, panels))


def update(strip: Pending, *panels: Lower) -> Pending:
    """Eliminate more panels from a strip."""
    return strip._replace(tile=sweep(strip.tile, forward, *panels))


@one_blas_thread()
def factor(strip: Pending, _awaited: None, newest: Lower | None = None) -> Lower:
    """Eliminate the newest panel, if there is one, and factor the strip below it."""
    top, start = (newest.start, len(newest.diagonal)) if newest else (0, 0)
    tile = column_major_copy(strip.tile[top:])
    if newest:
        forward(tile, newest)
    pivots, swaps = backend(tile).lu(tile[start - top :])
    magnitudes, diagonal = strip.magnitudes, tile[start - top :].diagonal().copy()
    diagonal[0] *= 1 - 2 * (swaps % 2)
    if newest:
        magnitudes = newest.magnitudes.beside(magnitudes)
        diagonal = namespace(tile).concatenate([newest.diagonal, diagonal])
    return Lower(pivots, magnitudes, diagonal, top, start, tile)


def upper(strip: Pending, panel: Lower) -> Chunk:
    """Collect a factored strip's columns of U, which need not travel with L."""
    xp, width = namespace(strip.tile), strip.tile.shape[1]
    u = xp.empty((panel.start + width, width), strip.tile.dtype, order="F")
    u[: panel.top] = strip.tile[: panel.top]
    u[panel.top :] = panel.tile[: len(u) - panel.top]
    u[panel.start :] = xp.triu(u[panel.start :])
    return u


def column_peaks(*uppers: Chunk) -> Chunk:
    """Return the largest size in each of these columns of U."""
    return namespace(uppers[0]).concatenate([entry_sizes(u).max(axis=0) for u in uppers])
