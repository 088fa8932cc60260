"""Exponentially weighted statistics. A cell that lies j cells back has the weight ``decay ** j``.

A summary's fields come first: 1 if it has any value; the sum W of the weights; the weighted mean;
the weighted mean of the squared deviations from that; and ``1 - Σ w² / W²``, which corrects their
bias. Only W shrinks as time passes, so a long gap costs no digits.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.copies import Placements
from daskheat.backends.heap import reusing_slabs
from daskheat.backends.pages import new_block
from daskheat.windows.kernels import gather_extent
from daskheat.windows.rolling.kernels.direct import can_compile, in_lanes

FIELDS = 5


class Decaying(NamedTuple):
    """A statistic along an ``axis``. It is NaN while the weights add up to under ``least``."""

    name: str
    axis: int
    decay: float
    least: float
    dtype: np.dtype


def _merged(stat: Decaying, left: Chunk, right: Chunk, right_cells: int) -> Chunk:
    """Return the summary of the cells of ``left``, and then so many of ``right``."""
    xp, old = namespace(left), left[1] * stat.decay**right_cells
    weight, gap = old + right[1], right[2] - left[2]
    kept, new = old / weight, right[1] / weight
    mean = left[2] + new * gap if stat.name in ("var", "std") else kept * left[2] + new * right[2]
    spread = kept * left[3] + new * right[3] + kept * new * gap * gap
    pairs = kept**2 * left[4] + new**2 * right[4] + 2 * kept * new
    both = xp.where(old > 0, xp.stack([mean, spread, pairs]), right[2:])
    if stat.decay:
        # An infinity never decays, even where its weight has underflowed.
        both = xp.where(xp.isfinite(left[2:]), both, left[2:] + right[2:])
    seen = xp.maximum(left[0], right[0])
    return xp.concatenate([xp.stack([seen, weight]), xp.where(right[0] > 0, both, left[2:])])


@np.errstate(all="ignore")
def merge_decaying(stat: Decaying, summaries: Sequence[Chunk], lengths: Sequence[int]) -> Chunk:
    """Return the summary of runs of these ``lengths``, one after another."""
    total = summaries[0]
    for summary, length in zip(summaries[1:], lengths[1:], strict=True):
        total = _merged(stat, total, summary, length)
    return total


def _by_doubling(stat: Decaying, start: Chunk, cells: Chunk, out: Chunk) -> Chunk:
    """Scan with array operations, in as many steps as the length has binary digits."""
    xp = namespace(cells)
    cells = xp.moveaxis(cells, stat.axis, 0).astype(start.dtype)
    seen = (cells == cells).astype(start.dtype)
    values = xp.where(seen > 0, cells, 0)
    runs, width = xp.stack([seen, seen, values, values - values, xp.zeros_like(seen)]), 1
    runs = xp.concatenate([start[:, None], runs], axis=1)
    while width < runs.shape[1]:
        runs[:, width:], width = _merged(stat, runs[:, :-width], runs[:, width:], width), 2 * width
    if out.shape[stat.axis]:
        seen, weight, mean, spread, pairs = runs[:, 1:]
        value = {"sum": mean * weight, "mean": mean}.get(stat.name, spread / pairs)
        is_valid = (seen > 0) & (weight >= stat.least)
        is_valid &= (weight > 0) | (stat.decay > 0 or stat.name == "sum")
        value = xp.where(is_valid, value**0.5 if stat.name == "std" else value, np.nan)
        xp.moveaxis(out, stat.axis, 0)[...] = value
    return runs[:, -1].copy()


@reusing_slabs()
@np.errstate(all="ignore")
def scan_block(
    stat: Decaying,
    earlier: Sequence[Chunk] | None,
    lengths: Sequence[int],
    placements: Placements,
    chunks: Sequence[Chunk],
) -> Chunk:
    """Return a block's values, given the summaries of all ``earlier`` runs; else its summary."""
    cells = gather_extent(placements, chunks)
    xp, (before, after) = namespace(cells), (cells.shape[: stat.axis], cells.shape[stat.axis + 1 :])
    out = new_block(
        cells, (*before, 0 if earlier is None else cells.shape[stat.axis], *after), stat.dtype
    )
    state = xp.zeros((FIELDS, *before, *after), np.result_type(stat.dtype, float))
    if earlier:
        state[...] = merge_decaying(stat, earlier, lengths)
    if cells.size and can_compile(cells):
        from daskheat.windows.rolling.kernels.compiled.decay import scan

        in_lanes(partial(scan, stat.name, state, stat.decay, stat.least), cells, stat.axis, out)
    elif cells.size:
        state = _by_doubling(stat, state, cells, out)
    return state if earlier is None else out
