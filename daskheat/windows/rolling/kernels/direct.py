"""Reductions that go from the cells of a slab straight to its results, without summaries."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from daskheat.backends.chunks import Chunk, namespace, on_host
from daskheat.indexing.cuts import cut_evenly, spans
from daskheat.windows.convolution.kernels import directly
from daskheat.windows.convolution.plan import factors_of
from daskheat.windows.kernels import window_view
from daskheat.windows.plan.slabs import Geometry
from daskheat.windows.rolling.kernels.axis import slide
from daskheat.windows.rolling.kernels.summaries import PAIRED, Count

# Fewer lanes than this do not fill a vector register; their windows are turned to lie along rows.
_FEWEST_LANES = 8
# Up to this size, moving a whole sorted window in vector registers beats linked lists.
_LONGEST_INSERTED = 96
#: Without compiled loops, quantiles sort copies of the windows, this many cells at a time.
SORTED_CELLS = 2**24


def can_compile(meta: Chunk) -> bool:
    """Tell whether such cells are on the host, and hold nothing that a float64 would not."""
    return on_host(meta) and meta.dtype.kind in "biuf" and meta.dtype.itemsize <= 8


def _as_floats(cells: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(cells, cells.dtype.char if cells.dtype.char in "fFD" else float)


def windowed_axes(geometry: Geometry) -> list[int]:
    """Return the axes that have windows: the first, if all windows are single cells."""
    return [axis for axis, along in enumerate(geometry) if along != (1, 1)] or [0]


def in_lanes(loop: Callable[..., None], cells: np.ndarray, axis: int, out: np.ndarray) -> None:
    """Run ``loop(cells, out)`` on contiguous arrays that have ``axis`` in the middle of three."""
    if 1 < math.prod(cells.shape[axis + 1 :]) < _FEWEST_LANES:
        cells, out, axis = np.moveaxis(cells, axis, -1), np.moveaxis(out, axis, -1), out.ndim - 1
    outer, inner = math.prod(cells.shape[:axis]), math.prod(cells.shape[axis + 1 :])
    cells = _as_floats(cells)
    is_usable = out.flags.c_contiguous and out.dtype == cells.real.dtype
    found = out if is_usable else np.empty(out.shape, cells.real.dtype)
    source, target = (x.reshape(outer, x.shape[axis], inner) for x in (cells, found))
    # numba would compile once for writable cells, and again for others.
    source.flags.writeable = False
    loop(source, target)
    if not is_usable:
        out[...] = found


class Moving(NamedTuple):
    """A `statistic` along one axis with step 1, by a compiled loop. NaN is always skipped."""

    name: str
    #: A window with fewer values gives NaN.
    least: int
    ddof: float

    def __call__(self, cells: np.ndarray, geometry: Geometry, out: np.ndarray) -> None:
        from daskheat.windows.rolling.kernels.compiled.moving import move

        axis = windowed_axes(geometry)[0]
        if self.name in PAIRED:
            starts = np.arange(out.shape[axis], dtype=np.int32 if cells.size < 2**31 else np.int64)
            return self.over_ranges(cells, axis, starts, starts + geometry[axis][0], out)
        in_lanes(partial(move, self.name, least=self.least, ddof=self.ddof), cells, axis, out)

    def over_ranges(
        self, cells: np.ndarray, axis: int, starts: np.ndarray, stops: np.ndarray, out: np.ndarray
    ) -> None:
        """Reduce windows of any lengths, whose starts and stops both ascend."""
        from daskheat.windows.rolling.kernels.compiled.ranges import reduce_ranges

        loop = partial(reduce_ranges, self.name, starts, stops, least=self.least, ddof=self.ddof)
        in_lanes(loop, cells, axis, out)


class Quantile(NamedTuple):
    """The quantile ``q`` of what is not NaN, interpolated linearly."""

    q: float
    least: int

    def __call__(self, cells: Chunk, geometry: Geometry, out: Chunk) -> None:
        if not can_compile(cells):
            return self._by_sorting(cells, geometry, out)
        from daskheat.windows.rolling.kernels.compiled import quantiles

        *others, axis = sorted(windowed_axes(geometry), key=lambda axis: geometry[axis][0])
        (size, step), lanes = geometry[axis], math.prod(cells.shape[axis + 1 :])
        if not others and step == 1 and size <= _LONGEST_INSERTED and lanes >= _FEWEST_LANES:
            loop = partial(quantiles.of_short_windows, q=self.q, least=self.least)
            return in_lanes(loop, cells, axis, out)
        # With its cells on the other axes laid side by side, a window is a run of one long row.
        widths = [geometry[other][0] for other in others]
        steps = tuple(slice(None, None, 1 if a == axis else x[1]) for a, x in enumerate(geometry))
        view = np.moveaxis(window_view(cells, widths, others)[steps], axis, cells.ndim - 1)
        across, target = math.prod(widths), np.moveaxis(out, axis, -1)
        rows = _as_floats(view).reshape(-1, cells.shape[axis] * across)
        found = quantiles.of_rows(rows, size * across, step * across, self.q, self.least)
        target[...] = found.reshape(target.shape)

    def _by_sorting(self, cells: Chunk, geometry: Geometry, out: Chunk) -> None:
        sizes, steps = zip(*geometry, strict=True)
        size, axis = math.prod(sizes), int(np.argmax(out.shape))
        view = window_view(cells, sizes, range(cells.ndim))[
            tuple(slice(None, None, x) for x in steps)
        ]
        for run in spans(
            cut_evenly(out.shape[axis], SORTED_CELLS * out.shape[axis] // (out.size * size))
        ):
            part = (slice(None),) * axis + (slice(run.start, run.stop),)
            out[part] = self.of_rows(view[part].astype(out.dtype).reshape(*out[part].shape, size))

    def of_rows(self, rows: Chunk) -> Chunk:
        """Return the quantile along the last axis, by sorting."""
        xp = namespace(rows)
        ordered = xp.sort(rows, axis=-1)
        count = (ordered == ordered).sum(axis=-1, keepdims=True)
        place = self.q * xp.maximum(count - 1, 0)
        ranks = (x(place).astype(int) for x in (xp.floor, xp.ceil))
        (low, high), share = (xp.take_along_axis(ordered, x, axis=-1) for x in ranks), place % 1
        value = xp.where(low == high, low, (1 - share) * low + share * high)
        return xp.where(count >= self.least, value, np.nan)[..., 0]


def _weighted_sums(cells: Chunk, factors: Sequence[np.ndarray]) -> Chunk:
    return reduce(partial(directly, reads_zeros=False), factors, cells)


def _marks_by_axis(present: Chunk) -> list[Chunk] | None:
    """Return a mark for each line of cells, if the gaps are whole lines, as in the padding."""
    axes = range(present.ndim)
    lines = [present.any(tuple(a for a in axes if a != axis), keepdims=True) for axis in axes]
    return lines if np.count_nonzero(present) == math.prod(map(np.count_nonzero, lines)) else None


class Weighted(NamedTuple):
    """The weighted sum or mean of what is not NaN. ``weights`` has all the array's axes."""

    name: str
    weights: np.ndarray
    least: int

    def _sums_of_marks(self, present: Chunk, factors: Sequence[np.ndarray]) -> tuple[Chunk, Chunk]:
        """Return each window's count of values, and for a mean the sum of their weights."""
        sizes, is_separate = self.weights.shape, all(max(x.shape) == x.size > 1 for x in factors)
        if is_separate and on_host(present) and (lines := _marks_by_axis(present)):
            counts, sums = [], []
            for axis, line in enumerate(x.astype(float) for x in lines):
                own = [x for x in factors if x.shape[axis] > 1]
                counts.append(_weighted_sums(line, list(map(np.ones_like, own))))
                sums.append(_weighted_sums(line, own))
            return reduce(np.multiply, counts), reduce(np.multiply, sums)
        counter, count = Count("count", np.dtype(np.int32), True), present[None].astype(np.int32)
        for axis in windowed_axes([(size, 1) for size in sizes]):
            count = slide(counter, count, axis + 1, sizes[axis], 1, 1, False, False)
        return count[0], self.name == "mean" and _weighted_sums(present.astype(float), factors)

    def __call__(self, cells: Chunk, geometry: Geometry, out: Chunk) -> None:
        xp, present = namespace(cells), cells == cells
        factors = factors_of(self.weights) or [self.weights]
        values = xp.where(present, cells, 0).astype(
            np.promote_types(cells.dtype, float), copy=False
        )
        found, (count, weight) = (
            _weighted_sums(values, factors),
            self._sums_of_marks(present, factors),
        )
        out[...] = found / weight if self.name == "mean" else found
        xp.copyto(out, np.nan, where=count < self.least)


Direct = Moving | Quantile | Weighted
