"""LU on full-height column strips, and sweeps of right-hand sides through its panels."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from daskheat.kernels.equilibration import equilibrated_tile, largest
from daskheat.kernels.lapack import blas
from daskheat.kernels.matrices import TileSpec, column_major_copy, subtract_product
from daskheat.kernels.namespace import Chunk, namespace, on_host
from daskheat.kernels.pivoting import factor_stack, getrf
from daskheat.kernels.threads import one_blas_thread
from daskheat.kernels.triangular import solve_left
from daskheat.layouts.cuts import Sizes
from daskheat.layouts.lu_plan import is_odd

Result = TypeVar("Result")


class Columns(NamedTuple):
    """A strip under elimination, with its columns' exponents and its 1-norm at the start."""

    tile: Chunk
    exponents: Chunk
    norm: Chunk


class Panel(NamedTuple):
    """A factored strip: U down to the diagonal, which it meets at row ``start``, then L.

    ``pivots`` count from that row: LAPACK's swaps on the host, else the order of the rows.
    Later panels' swaps are not applied to it.
    """

    columns: Columns
    start: int
    pivots: Chunk
    swaps: Chunk

    def cut(self, tile: Chunk) -> tuple[Chunk, Chunk, Chunk]:
        """Return the rows of ``tile`` above, beside and below the diagonal block."""
        stop = self.start + self.columns.tile.shape[1]
        return tile[: self.start], tile[self.start : stop], tile[stop:]


class Summary(NamedTuple):
    """All but the factors themselves. Vectors run in the order of elimination."""

    diagonal: Chunk
    exponents: Chunk
    swaps: Chunk
    norm: Chunk
    growth: Chunk


Step = Callable[[Chunk, Panel], None]


def _swap_rows(tile: Chunk, panel: Panel, *, undo: bool = False) -> None:
    rows, pivots = tile[panel.start :], panel.pivots
    if on_host(tile):
        blas("laswp", tile.dtype, tile.shape[1], rows, 1, len(pivots), pivots, -1 if undo else 1)
    else:
        rows[...] = rows[pivots.argsort() if undo else pivots]


def forward(tile: Chunk, panel: Panel) -> None:
    """Apply a panel's swaps and its part of L⁻¹. First panel first."""
    (_, block, lower), (_, beside, below) = panel.cut(panel.columns.tile), panel.cut(tile)
    _swap_rows(tile, panel)
    beside[...] = solve_left(block, beside, lower=True, unit=True)
    if len(lower):
        subtract_product(below, lower, beside)


def backward(tile: Chunk, panel: Panel) -> None:
    """Apply a panel's part of U⁻¹. Last panel first."""
    (upper, block, _), (above, beside, _) = panel.cut(panel.columns.tile), panel.cut(tile)
    beside[...] = solve_left(block, beside, lower=False)
    if len(upper):
        subtract_product(above, upper, beside)


def forward_adjoint(tile: Chunk, panel: Panel) -> None:
    """Apply the adjoint of `forward`. Last panel first."""
    (_, block, lower), (_, beside, below) = panel.cut(panel.columns.tile), panel.cut(tile)
    if len(lower):
        subtract_product(beside, lower, below, adjoin_a=True)
    beside[...] = solve_left(block, beside, lower=True, trans="C", unit=True)
    _swap_rows(tile, panel, undo=True)


def backward_adjoint(tile: Chunk, panel: Panel) -> None:
    """Apply the adjoint of `backward`. First panel first."""
    (upper, block, _), (above, beside, _) = panel.cut(panel.columns.tile), panel.cut(tile)
    if len(upper):
        subtract_product(beside, upper, above, adjoin_a=True)
    beside[...] = solve_left(block, beside, lower=False, trans="C")


@one_blas_thread()
def _apply(step: Step, tile: Chunk, panels: Sequence[Panel]) -> Chunk:
    for panel in panels:
        step(tile, panel)
    return tile


def sweep(tile: Chunk, step: Step, *panels: Panel) -> Chunk:
    """Return ``tile`` after ``step`` with each panel."""
    return _apply(step, column_major_copy(tile), panels)


@np.errstate(all="ignore")
def load(row_maxima: Chunk, spec: TileSpec, panels: Sequence[Panel], *chunks: Chunk) -> Columns:
    """Copy a strip out of the input, equilibrate it, and eliminate the first panels."""
    xp = namespace(row_maxima)
    tile, exponents = equilibrated_tile(row_maxima, spec, *chunks)
    # A few columns at a time, the temporary stays in the cache.
    sums = [xp.abs(tile[:, j : j + 16]).sum(axis=0) for j in range(0, tile.shape[1], 16)]
    return Columns(_apply(forward, tile, panels), exponents, xp.concatenate(sums).max())


def update(columns: Columns, *panels: Panel) -> Columns:
    """Eliminate further panels from a strip."""
    return columns._replace(tile=sweep(columns.tile, forward, *panels))


@one_blas_thread()
def factor(columns: Columns, order: Sizes, start: int, *panels: Panel) -> Panel:
    """Eliminate the last panels from a strip, and factor its columns in ``order``."""
    xp = namespace(columns.tile)
    taken = xp.asarray(order)
    tile = _apply(forward, xp.asfortranarray(columns.tile.T[taken].T), panels)
    if on_host(tile):
        pivots = getrf(tile[start:])
        swaps = (pivots != np.arange(1, len(order) + 1)).sum()
    else:
        (pivots,), (swaps,) = factor_stack(tile[None, start:])
    return Panel(Columns(tile, columns.exponents[taken], columns.norm), start, pivots, swaps)


@np.errstate(all="ignore")
def summarize(panel: Panel) -> Summary:
    """Return what the determinant and the checks need of a panel."""
    tile, exponents, norm = panel.columns
    # L's entries in the diagonal block are at most about 1, so they do not count.
    growth = largest(tile[: panel.start + tile.shape[1]], (0, 1))
    return Summary(panel.cut(tile)[1].diagonal().copy(), exponents, panel.swaps, norm, growth)


@np.errstate(all="ignore")
def merge_summaries(first: Summary, order: Sizes, *others: Summary) -> Summary:
    """Return the summary of a whole matrix whose columns were taken in ``order``."""
    xp = namespace(first.diagonal)
    diagonals, exponents, swaps, norms, growths = zip(first, *others, strict=True)
    return Summary(
        xp.concatenate(diagonals),
        xp.concatenate(exponents),
        xp.stack(swaps).sum() + int(is_odd(order)),
        xp.stack(norms).max(),
        xp.stack(growths).max(),
    )


def unless_skipped(kernel: Callable[..., Result], first: Any, *args: Any) -> Result | None:
    """Run ``kernel``, or hand on the ``None`` that marks a factorization as not needed."""
    return None if first is None else kernel(first, *args)
