"""The weighted sum of each whole window of an array in memory.

An FFT errs everywhere by the rounding of the largest cell that it is given. So its result counts
only for the windows that weigh a cell near that size. Those cells are then taken out, and the other
windows get another transform.
"""

import math
from collections.abc import Sequence

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace, on_host
from daskheat.backends.fourier import fast_length, fft_library
from daskheat.backends.heap import reusing_slabs
from daskheat.backends.pages import new_block
from daskheat.windows.convolution.plan import FFT_COST, Pass
from daskheat.windows.kernels import window_view
from daskheat.windows.plan.slabs import cells_under, slabs_of

# A slab of this many cells, and its transform, stay in the last-level cache.
_HOST_SLAB = 2**18
_DEVICE_SLAB = 2**24
# A window takes the result of a transform if its largest cell is within this factor of them all.
_RANGE = 2**10
# While no sum can pass this, an FFT in double precision errs by far less than a half.
_LARGEST_EXACT = 2**40
# Cells and weights within this factor of 1 neither overflow nor underflow in a transform.
_SAFE_SIZE = 1e120


def directly(cells: Chunk, weights: np.ndarray, reads_zeros: bool) -> Chunk:
    """Return the sums. Unless it ``reads_zeros``, a cell of weight 0 adds nothing, even if NaN."""
    places = np.nonzero(reads_zeros | (weights != 0))
    if on_host(cells) and cells.dtype.char not in "gG":
        from daskheat.windows.convolution.compiled import weighted_sums

        return weighted_sums(cells, weights, places)
    view = window_view(cells, weights.shape, range(cells.ndim))
    total = namespace(cells).zeros(view.shape[: cells.ndim], cells.dtype)
    for place in zip(*places, strict=True):
        total += weights[place].astype(cells.dtype) * view[..., *map(int, place)]
    return total


def _holds(marks: Chunk, sizes: Sequence[int]) -> Chunk:
    """Tell for each window whether any of its cells is marked."""
    for axis, size in enumerate(sizes):
        marks, width = marks.swapaxes(0, axis), 1
        while shift := min(width, size - width):
            marks, width = marks[:-shift] | marks[shift:], width + shift
        marks = marks.swapaxes(0, axis)
    return marks


class _Transform:
    """One pass by FFT. It keeps the weights' spectrum for the next slab of the same size."""

    def __init__(self, weights: np.ndarray) -> None:
        self._weights, self._spectra = weights, dict[tuple[int, ...], Chunk]()
        self._counter: _Transform | None = None
        self._axes = [axis for axis, size in enumerate(weights.shape) if size > 1] or [0]
        self._norm = float(abs(weights.astype(np.result_type(weights.dtype, float))).sum())

    def _everywhere(self, cells: Chunk) -> Chunk:
        """Return the circular convolution, without the cells that it wraps around."""
        xp, fft, axes = namespace(cells), fft_library(cells), self._axes
        forward, inverse = (
            (fft.fftn, fft.ifftn) if cells.dtype.kind == "c" else (fft.rfftn, fft.irfftn)
        )
        lengths = tuple(fast_length(cells.shape[axis]) for axis in axes)
        if lengths not in self._spectra:
            flipped = xp.asarray(np.flip(self._weights).astype(cells.dtype))
            self._spectra[lengths] = forward(flipped, lengths, axes)
        spectrum = forward(cells, lengths, axes)
        spectrum *= self._spectra[lengths]
        kept = map(slice, (size - 1 for size in self._weights.shape), cells.shape)
        return inverse(spectrum, lengths, axes)[tuple(kept)]

    def _weighs(self, marks: Chunk) -> Chunk:
        """Tell for each window whether a marked cell has a weight other than 0."""
        support = self._weights != 0
        # With fewer other cells than there are weights, no window can miss the marked ones.
        if support.all() or not support.any() or int((~marks).sum()) < support.sum():
            return _holds(marks, support.shape)
        self._counter = self._counter or _Transform(support.astype(float))
        return self._counter._everywhere(marks.astype(float)) > 0.5

    def _of_integers(self, cells: Chunk) -> Chunk:
        xp, floats = namespace(cells), cells.astype(float)
        if float(abs(floats).max()) * self._norm > _LARGEST_EXACT:
            return directly(cells, self._weights, False)
        return xp.rint(self._everywhere(floats)).astype(cells.dtype)

    def __call__(self, cells: Chunk) -> Chunk:
        if cells.dtype.kind == "i":
            return self._of_integers(cells)
        xp, weights, sizes = namespace(cells), self._weights, abs(cells)
        found: Chunk = math.nan * (1 + 1j if cells.dtype.kind == "c" else 1)
        is_done = xp.zeros((), bool)
        if math.isnan(top := float(sizes.max())):
            is_nan = xp.isnan(cells)
            cells, is_done = xp.where(is_nan, 0, cells), _holds(is_nan, weights.shape)
            top = float((sizes := abs(cells)).max())
        # After so many transforms the direct sum would have cost less.
        for level in range(1 + weights.size // FFT_COST):
            if top and not all(1 / _SAFE_SIZE < x < _SAFE_SIZE for x in (top, self._norm)):
                break
            sums = self._everywhere(cells) if top or not level else 0
            found = xp.where(is_done, found, sums) if is_done.ndim else sums
            is_large = sizes >= top / _RANGE
            if bool((is_done := is_done | self._weighs(is_large)).all()):
                return found
            cells = xp.where(is_large, 0, cells)
            top = float((sizes := abs(cells)).max())
        return xp.where(is_done, found, directly(cells, weights, True))


@reusing_slabs()
@np.errstate(all="ignore")
def convolve_block(block: Chunk, passes: Sequence[Pass], work: np.dtype, dtype: np.dtype) -> Chunk:
    """Return the sums of a block's whole windows, worked out in the dtype ``work``."""
    sizes = np.broadcast_shapes(*(x.weights.shape for x in passes))
    counts = [max(0, n - size + 1) for n, size in zip(block.shape, sizes, strict=True)]
    out, geometry = new_block(block, counts, dtype), [(size, 1) for size in sizes]
    transforms = [_Transform(x.weights) if x.by_fft else None for x in passes]
    for slab in slabs_of(counts, geometry, backend(block).slab(_HOST_SLAB, _DEVICE_SLAB)):
        read = tuple(slice(x.start, x.stop) for x in cells_under(slab, geometry))
        cells = block[read].astype(work, copy=False)
        for (weights, _), transform in zip(passes, transforms, strict=True):
            cells = transform(cells) if transform else directly(cells, weights, True)
        out[tuple(slice(x.start, x.stop) for x in slab)] = cells
    return out
