"""Reductions over windows that each have their own start and stop along one axis."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.copies import Placements
from daskheat.backends.heap import reusing_slabs
from daskheat.backends.pages import new_block
from daskheat.indexing.cuts import cut_evenly, spans
from daskheat.windows.kernels import gather_extent
from daskheat.windows.rolling.kernels.blocks import Stage, write_summary
from daskheat.windows.rolling.kernels.direct import SORTED_CELLS, Moving, Quantile


class Reach(NamedTuple):
    """A window holds the cells that are less than ``behind`` before its own, in the index's units.

    It ends at its own cell or, if there is an ``ahead``, at the last one that far after it.
    """

    behind: float
    ahead: float | None


def _by_doubling(
    stage: Stage, cells: Chunk, starts: np.ndarray, stops: np.ndarray, out: Chunk
) -> None:
    """Join each window of runs whose lengths are the binary digits of its own."""
    xp, stat, lengths = namespace(cells), stage.stat, stops - starts
    runs, summary = stat.lift(cells[None]), stat.lift(xp.full((1, *out.shape), np.nan, cells.dtype))
    for digit in range(int(lengths.max()).bit_length()):
        if digit:
            half = 2 ** (digit - 1)
            runs = stat.merge(runs[..., :-half], runs[..., half:], half, half)
        chosen = np.flatnonzero(lengths & 2**digit)
        firsts = starts[chosen] + lengths[chosen] % 2**digit
        summary[..., chosen] = stat.merge(summary[..., chosen], runs[..., firsts], 1, 1)
    write_summary(stage, summary, 1, out)


def _by_sorting(
    quantile: Quantile, cells: Chunk, starts: np.ndarray, stops: np.ndarray, out: Chunk
) -> None:
    """Fill the shorter windows up with NaN, a few at a time."""
    xp, lanes = namespace(cells), out.size // len(starts)
    for run in spans(cut_evenly(len(starts), SORTED_CELLS // 4 // lanes // (stops - starts).max())):
        own = slice(run.start, run.stop)
        places = starts[own, None] + np.arange((stops[own] - starts[own]).max())
        windows = cells[..., np.minimum(places, cells.shape[-1] - 1)]
        out[..., own] = quantile.of_rows(
            xp.where(xp.asarray(places < stops[own, None]), windows, np.nan)
        )


@reusing_slabs()
@np.errstate(all="ignore")
def reduce_spans(
    stage: Stage,
    axis: int,
    reach: Reach,
    times: np.ndarray,
    windows: range,
    placements: Placements,
    chunks: Sequence[Chunk],
) -> Chunk:
    """Reduce the ``windows`` of some of the cells that the pieces span, which lie at ``times``."""
    from daskheat.windows.rolling.kernels.compiled.ranges import window_bounds

    cells = gather_extent(placements, chunks)
    shape = (*cells.shape[:axis], len(windows), *cells.shape[axis + 1 :])
    out, bounds = new_block(cells, shape, stage.dtype), window_bounds(times, windows, *reach)
    if not out.size:
        return out
    rows, results = cells.swapaxes(axis, -1), out.swapaxes(axis, -1)
    if isinstance(stage.direct, Moving):
        stage.direct.over_ranges(cells, axis, *bounds, out)
    elif isinstance(stage.direct, Quantile):
        _by_sorting(stage.direct, rows, *bounds, results)
    else:
        _by_doubling(stage, rows, *bounds, results)
    return out
