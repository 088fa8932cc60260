"""Summaries of the sliding windows along one axis of an array in memory.

Arrays have their fields first. ``raw`` marks plain cells, which are lifted to summaries as late
as can be. ``weight`` is the number of cells behind each entry.
"""

import numpy as np

from daskheat.kernels.namespace import Chunk, namespace, on_host
from daskheat.kernels.rolling_summaries import Spread, Statistic, Total
from daskheat.layouts.cuts import ceil_div

# Squares about an anchor can exceed those about the mean by the window's length, so longer
# windows are merged from parts.
_LONGEST_ANCHORED = 1024
# Up to here the contiguous passes of doubling beat the fewer, strided ones of pairing.
_LONGEST_DOUBLED = 512


def slide(
    stat: Statistic, values: Chunk, axis: int, size: int, step: int, weight: int, raw: bool
) -> Chunk:
    """Summarize each window along ``axis``. The result may be a view of ``values``."""
    values = values.swapaxes(axis, -1)
    count = (values.shape[-1] - size) // step + 1
    if count == 1:
        summary = _collapse(stat, values[..., None, :size], weight, raw)
    elif step == 1:
        summary = _every_window(stat, values, size, weight, raw)
    else:
        # A window is some whole strides, which it shares with its neighbours, and a rest.
        strides, rest = divmod(size, step)
        if strides:
            rows = _rows(values, count + strides - 1, step)
            totals = _collapse(stat, rows, weight, raw)
            summary = _every_window(stat, totals, strides, weight * step, False)
        if rest:
            view = namespace(values).lib.stride_tricks.sliding_window_view
            rows = view(values[..., size - rest :], rest, -1)[..., ::step, :]
            ends = _collapse(stat, rows, weight, raw)
            weights = weight * (size - rest), weight * rest
            summary = stat.merge(summary, ends, *weights) if strides else ends
    return summary.swapaxes(axis, -1)


def _rows(values: Chunk, count: int, length: int) -> Chunk:
    return values[..., : count * length].reshape((*values.shape[:-1], count, length))


def _can_anchor(stat: Statistic, size: int) -> bool:
    plain = isinstance(stat, Spread) and not stat.skips_nan and stat.dtype == np.float64
    return plain and 4 <= size <= _LONGEST_ANCHORED


def _collapse(stat: Statistic, rows: Chunk, weight: int, raw: bool) -> Chunk:
    """Merge all entries along the last axis."""
    length = rows.shape[-1]
    if raw and _can_anchor(stat, length):
        anchors = rows[0, ..., 0].astype(stat.dtype)
        gaps = rows[0] - anchors[..., None]
        return _from_sums(anchors, _row_sums(gaps), _row_sums(gaps, gaps), length)
    if raw:
        rows = stat.lift(rows)
    if isinstance(stat, Total) and stat.dtype.kind == "f" and 4 < length <= 128:
        return _row_sums(rows)
    if length > 128 and not isinstance(stat, Spread) and stat.dtype.kind in "biuf":
        skipping = stat.skips_nan and not isinstance(stat, Total)
        name = "sum" if isinstance(stat, Total) else stat.name
        if not skipping:
            return getattr(rows, name)(axis=-1)
    # Merge neighbours until one is left; an odd one out waits in `spare`.
    spare, spare_weight = None, 0
    while True:
        if length % 2:
            last = rows[..., -1]
            spare = last if spare is None else stat.merge(last, spare, weight, spare_weight)
            spare_weight += weight
        if length == 1:
            return spare
        rows = stat.merge(rows[..., : length - 1 : 2], rows[..., 1::2], weight, weight)
        length, weight = length // 2, 2 * weight


def _row_sums(rows: Chunk, factors: Chunk = None) -> Chunk:
    if not on_host(rows):
        return (rows if factors is None else rows * factors).sum(axis=-1)
    # On short rows this is several times faster than `sum`.
    if factors is None:
        return np.einsum("...i->...", rows)
    return np.einsum("...i,...i->...", rows, factors)


def _every_window(stat: Statistic, values: Chunk, size: int, weight: int, raw: bool) -> Chunk:
    """Summarize the windows of step 1 along the last axis."""
    if raw and _can_anchor(stat, size):
        return _by_anchored_scans(values[0], size)
    if raw:
        values = stat.lift(values)
    if size <= (4 if isinstance(stat, Spread) else _LONGEST_DOUBLED):
        return _by_doubling(stat, values, size, weight)
    return _by_pairing(stat, values, size, weight)


def _by_doubling(stat: Statistic, values: Chunk, size: int, weight: int) -> Chunk:
    """Grow all windows by the binary digits of ``size``: up to ``2 log2(size)`` merges a cell."""
    summary, width = values, 1
    for digit in f"{size:b}"[1:]:
        cells = width * weight
        summary = stat.merge(summary[..., :-width], summary[..., width:], cells, cells)
        width *= 2
        if digit == "1":
            summary = stat.merge(summary[..., :-1], values[..., width:], 2 * cells, weight)
            width += 1
    return summary


def _by_pairing(stat: Statistic, values: Chunk, size: int, weight: int) -> Chunk:
    """Slide over pairs of entries, then add each window's ends: up to four merges a cell."""
    count = values.shape[-1] - size + 1
    evens, odds = (count + 1) // 2, count // 2
    inner = (size - 1) // 2
    cells = 2 * inner * weight
    pairs = stat.merge(values[..., :-1:2], values[..., 1::2], weight, weight)
    cores = _every_window(stat, pairs, inner, 2 * weight, False)
    odd = stat.merge(values[..., 1:count:2], cores[..., 1 : odds + 1], weight, cells)
    if size % 2:
        even = stat.merge(cores[..., :evens], values[..., size - 1 :: 2], cells, weight)
    else:
        even = stat.merge(cores[..., :evens], pairs[..., inner:], cells, 2 * weight)
        odd = stat.merge(odd, values[..., size::2], cells + weight, weight)
    summary = namespace(values).empty_like(even, shape=(*even.shape[:-1], count))
    summary[..., ::2], summary[..., 1::2] = even, odd
    return summary


def _by_anchored_scans(cells: Chunk, size: int) -> Chunk:
    """Return `Spread` summaries from two running sums in each run of ``size`` cells.

    A window is the end of one run and the start of the next. Both sums grow outward from the
    first run's last cell, which lies in every such window and so serves as their anchor.
    """
    xp = namespace(cells)
    *outer, length = cells.shape
    count = length - size + 1
    runs = ceil_div(count, size)
    padded = xp.empty((*outer, (runs + 1) * size - 1), dtype=np.float64)
    padded[..., :length], padded[..., length:] = cells, 0
    before, after = _rows(padded, runs, size), _rows(padded[..., size - 1 :], runs, size)
    anchors = after[..., :1]
    # One complex scan sums the gaps and their squares in the time of a real one.
    sums = xp.empty((2, *before.shape), dtype=np.complex128)
    xp.subtract(before[..., ::-1], anchors, out=sums[0].real)
    xp.subtract(after, anchors, out=sums[1].real)
    xp.square(sums.real, out=sums.imag)
    sums = xp.cumsum(sums, axis=-1)
    total = sums[1]
    total += sums[0][..., ::-1]
    summary = _from_sums(anchors, total.real, total.imag, size)
    return summary.reshape((3, *outer, runs * size))[..., :count]


def _from_sums(anchors: Chunk, gaps: Chunk, squares: Chunk, count: int) -> Chunk:
    """Make `Spread` summaries from the sums of ``count`` gaps to an anchor and of their squares."""
    xp = namespace(gaps)
    summary = xp.empty((3, *gaps.shape), dtype=np.float64)
    summary[0] = anchors
    xp.divide(gaps, count, out=summary[1])
    xp.multiply(gaps, summary[1], out=summary[2])
    xp.subtract(squares, summary[2], out=summary[2])
    # Underflow can leave a tiny negative number.
    xp.absolute(summary[2], out=summary[2])
    return summary
