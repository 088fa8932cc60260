"""Reductions that go from the cells of a slab straight to its results, without summaries."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from daskheat.backends.chunks import Chunk, namespace, on_host
from daskheat.indexing.cuts import cut_evenly, spans
from daskheat.windows.kernels import window_view
from daskheat.windows.rolling.kernels.axis import slide
from daskheat.windows.rolling.kernels.summaries import Count

#: ``(size, step)`` of the windows along each axis; ``(1, 1)`` where there are none.
Geometry = Sequence[tuple[int, int]]

# Fewer lanes than this do not fill a vector register; their windows are turned to lie along rows.
_FEWEST_LANES = 8
# Up to this size, moving a whole sorted window in vector registers beats linked lists.
_LONGEST_INSERTED = 96
# Without compiled loops, quantiles sort copies of the windows, this many cells at a time.
_SORTED_CELLS = 2**24


def can_compile(meta: Chunk) -> bool:
    """Tell whether such cells are on the host, and hold nothing that a float64 would not."""
    return on_host(meta) and meta.dtype.kind in "biuf" and meta.dtype.itemsize <= 8


def _as_floats(cells: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(cells, np.float32 if cells.dtype.char == "f" else np.float64)


def windowed_axes(geometry: Geometry) -> list[int]:
    """Return the axes that have windows: the first, if all windows are single cells."""
    return [axis for axis, along in enumerate(geometry) if along != (1, 1)] or [0]


def _in_lanes(loop: Callable[..., None], cells: np.ndarray, axis: int, out: np.ndarray) -> None:
    """Run ``loop(cells, out)`` on contiguous arrays that have ``axis`` in the middle of three."""
    if 1 < math.prod(cells.shape[axis + 1 :]) < _FEWEST_LANES:
        cells, out, axis = np.moveaxis(cells, axis, -1), np.moveaxis(out, axis, -1), out.ndim - 1
    cells, outer = _as_floats(cells), math.prod(cells.shape[:axis])
    is_usable = out.flags.c_contiguous and out.dtype == cells.dtype
    found = out if is_usable else np.empty(out.shape, cells.dtype)
    source, target = (x.reshape(outer, x.shape[axis], -1) for x in (cells, found))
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

        loop = partial(move, self.name, least=self.least, ddof=self.ddof)
        _in_lanes(loop, cells, windowed_axes(geometry)[0], out)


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
            return _in_lanes(loop, cells, axis, out)
        # With its cells on the other axes laid side by side, a window is a run of one long row.
        widths = [geometry[other][0] for other in others]
        steps = tuple(slice(None, None, 1 if a == axis else x[1]) for a, x in enumerate(geometry))
        view = np.moveaxis(window_view(cells, widths, others)[steps], axis, cells.ndim - 1)
        across, target = math.prod(widths), np.moveaxis(out, axis, -1)
        rows = _as_floats(view).reshape(-1, cells.shape[axis] * across)
        found = quantiles.of_rows(rows, size * across, step * across, self.q, self.least)
        target[...] = found.reshape(target.shape)

    def _by_sorting(self, cells: Chunk, geometry: Geometry, out: Chunk) -> None:
        xp, (sizes, steps) = namespace(cells), zip(*geometry, strict=True)
        size, axis = math.prod(sizes), int(np.argmax(out.shape))
        view = window_view(cells, sizes, range(cells.ndim))[
            tuple(slice(None, None, x) for x in steps)
        ]
        for run in spans(
            cut_evenly(out.shape[axis], _SORTED_CELLS * out.shape[axis] // (out.size * size))
        ):
            part = (slice(None),) * axis + (slice(run.start, run.stop),)
            ordered = xp.sort(view[part].astype(out.dtype).reshape(*out[part].shape, size), axis=-1)
            count = (ordered == ordered).sum(axis=-1, keepdims=True)
            place = self.q * xp.maximum(count - 1, 0)
            ranks = (x(place).astype(int) for x in (xp.floor, xp.ceil))
            (low, high), share = (xp.take_along_axis(ordered, x, axis=-1) for x in ranks), place % 1
            value = xp.where(low == high, low, (1 - share) * low + share * high)
            out[part] = xp.where(count >= self.least, value, np.nan)[..., 0]


def _correlate(cells: Chunk, weights: np.ndarray) -> Chunk:
    if on_host(cells) and cells.dtype.char in "dD":
        from daskheat.windows.rolling.kernels.compiled.moving import correlate

        return correlate(cells, weights)
    view = window_view(cells, weights.shape, range(cells.ndim))
    total = namespace(cells).zeros(view.shape[: cells.ndim], cells.dtype)
    for place in np.argwhere(weights).tolist():
        total += float(weights[*place]) * view[..., *place]
    return total


class Weighted(NamedTuple):
    """The weighted sum or mean of what is not NaN. ``weights`` has all the array's axes."""

    name: str
    weights: np.ndarray
    least: int

    def __call__(self, cells: Chunk, geometry: Geometry, out: Chunk) -> None:
        xp, present = namespace(cells), cells == cells
        values = xp.where(present, cells, 0).astype(np.promote_types(cells.dtype, float))
        found = _correlate(values, self.weights)
        if self.name == "mean":
            found = found / _correlate(present.astype(float), self.weights)
        counter, count = Count("count", np.dtype(np.int32), True), cells[None]
        for number, axis in enumerate(windowed_axes(geometry)):
            count = slide(counter, count, axis + 1, geometry[axis][0], 1, 1, not number, False)
        out[...] = xp.where(count[0] >= self.least, found, np.nan)


Direct = Moving | Quantile | Weighted
