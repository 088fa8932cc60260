"""LU with partial pivoting on strips of columns, and sweeps of right-hand sides through L and U."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.pages import new_block
from daskheat.backends.threads import one_blas_thread
from daskheat.linalg._lu.kernels.products import SLAB_ELEMENTS, Scratch
from daskheat.linalg._lu.kernels.scaling import Magnitudes, entry_sizes
from daskheat.linalg._matrix.kernels.tiles import column_major_copy


class Pending(NamedTuple):
    """A strip's rows from the ``first`` on, on their way to being factored.

    The last tile of a strip has the `Magnitudes` of all its columns of A.
    """

    # In these tuples the small arrays come first: a worker receives the first array of a message
    # unaligned, and BLAS would need a copy of it.
    magnitudes: Magnitudes
    first: int
    tile: Chunk


class Lower(NamedTuple):
    """A panel of L from row ``top`` on, or a part of it. Later swaps are not applied to it.

    The panel meets the diagonal at row ``start``. The part that holds that block has the
    ``pivots``, which count from there. The last part has the magnitudes of A and the signed
    diagonal of U for all columns so far, so the last panel has them whole.
    """

    pivots: Chunk | None
    magnitudes: Any
    diagonal: Chunk | None
    top: int
    start: int
    tile: Chunk

    @property
    def square(self) -> Chunk:
        """The diagonal block, if this part has it."""
        return self.tile[self.start - self.top :][: self.tile.shape[1]]

    @property
    def below(self) -> Chunk:
        """The rows below the diagonal block."""
        return self.tile[max(0, self.start + self.tile.shape[1] - self.top) :]


class Upper(NamedTuple):
    """The columns of U from ``start`` on, from row ``top`` on, or a part of them."""

    top: int
    start: int
    tile: Chunk

    @property
    def above(self) -> Chunk:
        """The rows above the diagonal block. Any others are that block."""
        return self.tile[: self.start - self.top]


Step = Callable[[Chunk, Any], None]


def _rows_of(x: Chunk, panel: Lower, first: int = 0) -> tuple[Chunk, Chunk]:
    """Return the rows of x beside the panel's diagonal block, and beside its rows `Lower.below`."""
    stop = panel.top + len(panel.tile) - first
    return x[panel.start - first :][: panel.tile.shape[1]], x[stop - len(panel.below) : stop]


def forward(x: Chunk, panel: Lower, first: int = 0) -> None:
    """Apply a panel's swaps and its part of L⁻¹ to the rows from the ``first`` on, in order."""
    ops, (beside, below) = backend(x), _rows_of(x, panel, first)
    if panel.pivots is not None:
        ops.swap_rows(x[panel.start - first :], panel.pivots)
        beside[...] = ops.solve_left(panel.square, beside, lower=True, unit=True)
    if len(below):
        ops.subtract_product(below, panel.below, beside)


def forward_adjoint(x: Chunk, panel: Lower) -> None:
    """Apply the adjoint of `forward`. Last panel first."""
    ops, (beside, below) = backend(x), _rows_of(x, panel)
    if len(below):
        ops.subtract_product(beside, panel.below, below, adjoin_a=True)
    if panel.pivots is not None:
        beside[...] = ops.solve_left(panel.square, beside, lower=True, adjoin=True, unit=True)
        ops.swap_rows(x[panel.start :], panel.pivots, undo=True)


def backward(x: Chunk, u: Upper) -> None:
    """Apply the part of U⁻¹ that goes with ``u``. Last columns first."""
    ops, beside, height = backend(x), x[u.start :][: u.tile.shape[1]], len(u.above)
    if height < len(u.tile):
        beside[...] = ops.solve_left(u.tile[height:], beside, lower=False)
    if height:
        ops.subtract_product(x[u.top :][:height], u.above, beside)


def backward_adjoint(x: Chunk, u: Upper) -> None:
    """Apply the adjoint of `backward`. First columns first."""
    ops, beside, height = backend(x), x[u.start :][: u.tile.shape[1]], len(u.above)
    if height:
        ops.subtract_product(beside, u.above, x[u.top :][:height], adjoin_a=True)
    if height < len(u.tile):
        beside[...] = ops.solve_left(u.tile[height:], beside, lower=False, adjoin=True)


@one_blas_thread()
def _apply(step: Step, tile: Chunk, panels: Sequence[Any]) -> Chunk:
    for panel in panels:
        step(tile, panel)
    return tile


def sweep(tile: Chunk, step: Step, *panels: Any) -> Chunk:
    """Return ``tile`` after ``step`` with each panel."""
    return _apply(step, column_major_copy(tile), panels)


def load(tile: Chunk, first: int, above: Sequence[Magnitudes], *panels: Lower) -> Pending:
    """Measure a task's own copy of a tile of A, and eliminate some panels from it.

    The last tile of a strip also gets the magnitudes of the tiles ``above`` it.
    """
    xp, (size, width), scratch = namespace(tile), tile.shape, Scratch()
    step = backend(tile).slab(max(1, SLAB_ELEMENTS // size), width)
    slabs = (tile[:, j : j + step] for j in range(0, width, step))
    magnitudes = reduce(Magnitudes.beside, (Magnitudes.of(x, scratch.like(x)) for x in slabs))
    if above:
        rows, columns = zip(*above, magnitudes, strict=True)
        magnitudes = Magnitudes(xp.concatenate(rows), reduce(xp.maximum, columns))
    return Pending(magnitudes, first, _apply(forward, tile, panels))


def update(strip: Pending, *panels: Lower) -> Pending:
    """Eliminate more panels from the last tile of a strip."""
    return strip._replace(tile=sweep(strip.tile, partial(forward, first=strip.first), *panels))


def with_totals(
    panel: Lower, strip: Pending, square: Chunk, swaps: Chunk, previous: Lower | None
) -> Lower:
    """Return the last part of a panel with the magnitudes and the diagonal so far."""
    magnitudes, diagonal = strip.magnitudes, square.diagonal().copy()
    diagonal[0] *= 1 - 2 * (swaps % 2)
    if previous:
        magnitudes = previous.magnitudes.beside(magnitudes)
        diagonal = namespace(square).concatenate([previous.diagonal, diagonal])
    return panel._replace(magnitudes=magnitudes, diagonal=diagonal)


@one_blas_thread()
def factor(strip: Pending, start: int, previous: Lower | None) -> Lower:
    """Factor the last tile of a strip from row ``start`` on.

    If the ``previous`` panel lies within that tile too, it is eliminated first.
    """
    top = previous.start if previous and start > strip.first else start
    tile = column_major_copy(strip.tile[top - strip.first :])
    if previous and top < start:
        forward(tile, previous, top)
    pivots, swaps = backend(tile).lu(tile[start - top :])
    panel = Lower(pivots, None, None, top, start, tile)
    return with_totals(panel, strip, panel.square, swaps, previous)


def upper(strip: Pending, start: int, panel: Lower | None = None) -> Upper:
    """Collect a tile's part of U. The tile on the diagonal needs its part of the ``panel``."""
    if panel is None:
        return Upper(strip.first, start, strip.tile)
    xp, width, done = namespace(strip.tile), strip.tile.shape[1], panel.top - strip.first
    u = new_block(strip.tile, (start - strip.first + width, width), order="F")
    u[:done] = strip.tile[:done]
    u[done:] = panel.tile[: len(u) - done]
    u[-width:] = xp.triu(u[-width:])
    return Upper(strip.first, start, u)


def column_peaks(size: int, *parts: Upper) -> Chunk:
    """Return the largest size that these parts of U have in each of its columns."""
    xp = namespace(parts[0].tile)
    peaks = xp.zeros(size, parts[0].tile.real.dtype)
    for _, start, tile in parts:
        own = peaks[start : start + tile.shape[1]]
        xp.maximum(own, entry_sizes(tile).max(axis=0), out=own)
    return peaks
