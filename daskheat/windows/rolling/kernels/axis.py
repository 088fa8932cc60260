"""Summaries of the sliding windows along one axis of an array in memory.

Arrays have their fields first. ``raw`` marks plain cells, which are lifted to summaries as late
as can be. ``weight`` is the number of cells behind each entry.
"""

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.reductions import reduce_along
from daskheat.indexing.cuts import ceil_div
from daskheat.windows.kernels import window_view
from daskheat.windows.rolling.kernels.summaries import Spread, Statistic, Total

# Variance by shifted data: sum the squared distances to one of the cells, the anchor. That sum
# can be the window's length times the one about the mean, so longer windows are merged from parts.
_LONGEST_ANCHORED = 1024

# Up to this size `_by_doubling` is faster: it makes more passes than `_by_pairing`, but contiguous.
_LONGEST_DOUBLED = 512

# Rows longer than this go to NumPy's own reduction, and those up to _SHORT_ROW are merged in pairs.
_LONG_ROW, _SHORT_ROW = 128, 4


def slide(
    stat: Statistic,
    values: Chunk,
    axis: int,
    size: int,
    step: int,
    weight: int,
    raw: bool,
    final: bool,
) -> Chunk:
    """Summarize each window along ``axis``. The result may be a view of ``values``.

    A ``final`` summary is merged no further, and may hold only what `finish` reads.
    """
    values = values.swapaxes(axis, -1)
    count = (values.shape[-1] - size) // step + 1
    if count == 1:
        summary = _collapse(stat, values[..., None, :size], weight, raw)
    elif step == 1 and raw and _can_anchor(stat, size):
        summary = _by_one_scan(values[0], size, final)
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
            rows = window_view(values[..., size - rest :], [rest], [-1])[..., ::step, :]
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
        summary = namespace(rows).empty((3, *rows.shape[1:-1]), dtype=stat.dtype)
        summary[0] = rows[0, ..., 0]
        gaps = rows[0] - summary[0, ..., None]
        summary[1], summary[2] = _center(*_sums_and_squares(gaps), length)
        return summary
    if raw:
        rows = stat.lift(rows)
    if isinstance(stat, Total) and stat.dtype.kind == "f" and _SHORT_ROW < length <= _LONG_ROW:
        return backend(rows).row_sums(rows)
    if length > _LONG_ROW and not isinstance(stat, Spread) and stat.dtype.kind in "biuf":
        if isinstance(stat, Total):
            return reduce_along(rows, "sum", -1)
        if not stat.skips_nan:
            return reduce_along(rows, stat.name, -1)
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


def _every_window(stat: Statistic, values: Chunk, size: int, weight: int, raw: bool) -> Chunk:
    """Summarize the windows of step 1 along the last axis."""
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


def _by_one_scan(cells: Chunk, size: int, final: bool) -> Chunk:
    """Return `Spread` summaries from sums of the gaps to an anchor, and of their squares.

    Windows are taken in runs of ``size``. The first window's last cell then lies in all of them
    and is their anchor. One sum grows back from it and one onward, so that neither takes in a cell
    from outside a window.
    """
    xp, (*outer, length) = namespace(cells), cells.shape
    count = length - size + 1
    runs = ceil_div(count, size)
    padded = xp.empty((*outer, (runs + 1) * size), dtype=np.float64)
    padded[..., :length], padded[..., length:] = cells, 0
    starts, ends = _rows(padded, runs, size), _rows(padded[..., size - 1 :], runs, size)
    anchors = ends[..., :1]
    # Axes: gap or square, backward or onward, ..., run, place.
    gaps = xp.empty((2, 2, *outer, runs, size), dtype=np.float64)
    xp.subtract(starts[..., ::-1], anchors, out=gaps[0, 0])
    xp.subtract(ends, anchors, out=gaps[0, 1])
    xp.square(gaps[0], out=gaps[1])
    sums = xp.cumsum(gaps, axis=-1)
    total = sums[:, 0, ..., ::-1] + sums[:, 1]
    mean, squares = _center(total[0], total[1], size)
    fields = [xp.broadcast_to(anchors, mean.shape), mean, squares]
    summary = squares[None] if final else xp.stack(fields)
    return summary.reshape((len(summary), *outer, runs * size))[..., :count]


def _sums_and_squares(gaps: Chunk) -> tuple[Chunk, Chunk]:
    row_sums = backend(gaps).row_sums
    return row_sums(gaps), row_sums(gaps, gaps)


def _center(gaps: Chunk, squares: Chunk, count: int) -> tuple[Chunk, Chunk]:
    """Return the last two `Spread` fields from sums over ``count`` cells, which are used up."""
    mean = gaps * (1 / count)
    gaps *= mean
    squares -= gaps
    # Underflow can leave a tiny negative number.
    return mean, namespace(gaps).absolute(squares, out=squares)
