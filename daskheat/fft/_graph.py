"""The tasks of a transform: blocks that hold some axes whole, and the moves between them.

An axis that no task can hold is taken as a matrix, and transformed down its columns and then along
its rows: D. H. Bailey, "FFTs in external or hierarchical memory", J. Supercomputing 4 (1990). A
prime length becomes a convolution of a longer one, by Bluestein's chirp transform.
"""

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np

from daskheat.backends.copies import empty_tile
from daskheat.backends.fourier import fast_length
from daskheat.core.adapter import Array, List, block_of, meta_like
from daskheat.core.graph import Graph, cut_label, pausing_gc
from daskheat.core.rechunk import rechunk_exactly
from daskheat.core.workers import computing_client
from daskheat.fft import _kernels as kernels
from daskheat.fft._plan import SHORTEST_LONG_AXIS, Step, middle_divisor, next_steps, pencils
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Chunks, Sizes, edges, regular, spans
from daskheat.indexing.pieces import Piece, boxes, cover
from daskheat.windows.graph import WindowSource
from daskheat.windows.halo.padding import extended


def _replaced(chunks: Sequence[Any], axis: int, *sizes: Any, count: int = 1) -> tuple[Any, ...]:
    return (*chunks[:axis], *sizes, *chunks[axis + count :])


def _first(x: Array, axis: int, count: int) -> Array:
    return x if count >= x.shape[axis] else x[(slice(None),) * axis + (slice(count),)]


def _with_length(x: Array, axis: int, length: int) -> Array:
    """Cut an axis short, or fill it up with zeros."""
    if (missing := length - x.shape[axis]) <= 0:
        return _first(x, axis, length)
    return extended(x, _replaced(((0, 0),) * x.ndim, axis, (0, missing)), ((0, 0),) * x.ndim)


def _map(label: str, x: Array, chunks: Chunks, kernel: Callable[..., Any], *args: Any) -> Array:
    """Return ``kernel(block, its corner, *args)`` for blocks that keep their order, as complex."""
    graph = Graph([x], label, chunks, args)
    corners = product(*(edges(sizes)[:-1] for sizes in x.chunks))
    for old, new, corner in zip(
        np.ndindex(x.numblocks), np.ndindex(*map(len, chunks)), corners, strict=True
    ):
        graph.add(label, new, kernel, block_of(x, *old), corner, *args)
    return graph.array(label, chunks, meta_like(x, np.result_type(x.dtype, 1j)))


class Transform:
    """Builds transforms with one ``norm``, in the complex ``dtype``."""

    def __init__(self, norm: str, dtype: np.dtype, budget: Budget) -> None:
        self._norm, self._dtype, self._budget = norm, dtype, budget

    def of(self, x: Array, steps: Sequence[Step]) -> Array:
        """Return ``x`` after the ``steps``, which have different axes, in any chunks."""
        home = x.chunks
        for step in steps:
            x = _first(x, step.axis, step.used_length)
        while steps:
            now = next_steps(steps, x.chunks, self._budget)
            is_long = now[0].length > max(SHORTEST_LONG_AXIS, self._budget.roomy)
            x = self._in_tiles(x, now[0]) if is_long else self._in_pencils(x, now, home)
            steps = [step for step in steps if step not in now]
        return x

    @pausing_gc()
    def _in_pencils(self, x: Array, steps: Sequence[Step], home: Chunks) -> Array:
        whole, cells = [step.axis for step in steps], math.prod(step.length for step in steps)
        chunks = pencils(x.chunks, whole, cells, self._budget, home)
        # Threads read their pieces where they lie. Workers must not fetch more than those.
        if computing_client() and any(
            {*edges(new)} - {*edges(old)} for old, new in zip(x.chunks, chunks, strict=True)
        ):
            x = rechunk_exactly(x, chunks)
        source, real = WindowSource(x), np.finfo(self._dtype).dtype
        # SciPy does half the work for a real block.
        given = self._dtype if x.dtype.kind == "c" or steps[0].name == "irfft" else real
        graph = Graph([x], "fft", steps, self._norm, given, chunks)
        for index, pieces, _ in source.blocks(chunks, {}):
            shape = tuple(sizes[i] for sizes, i in zip(chunks, index, strict=True))
            reads = source.fetch(graph, None, pieces)
            graph.add("fft", index, kernels.transform, steps, self._norm, given, shape, *reads)
        for step in steps:
            chunks = _replaced(chunks, step.axis, (step.result_length,))
        return graph.array(
            "fft", chunks, meta_like(x, real if steps[-1].name == "irfft" else self._dtype)
        )

    def _in_tiles(self, x: Array, step: Step) -> Array:
        name, axis, length = step
        # The reshaping of blocks could not tell the length of an axis from one without cells.
        x = rechunk_exactly(x, tuple(tuple(filter(None, sizes)) for sizes in x.chunks))
        x = _with_length(x, axis, step.used_length)
        if name == "irfft":
            chunks = _replaced(x.chunks, axis, regular(length, max(x.chunks[axis])))
            full = with_mirror_image(x.astype(self._dtype), [axis], chunks)
            return self._in_tiles(full, step._replace(name="ifft")).real
        name, sign = ("ifft", 1) if name == "ifft" else ("fft", -1)
        if (rows := middle_divisor(length)) == 1:
            return _first(self._by_chirps(x, axis, sign), axis, step.result_length)
        columns = length // rows
        sizes = regular(length, columns * self._height(x, axis, columns))
        x = rechunk_exactly(x, _replaced(x.chunks, axis, sizes))
        grid = _replaced(x.chunks, axis, tuple(n // columns for n in x.chunks[axis]), (columns,))
        x = _map("fft-fold", x.astype(self._dtype), grid, kernels.reshaped, axis, 1, (-1, columns))
        x = self.of(x, [Step(name, axis, rows)])
        swapped = _replaced(x.chunks, axis, x.chunks[axis + 1], x.chunks[axis], count=2)
        x = self._twiddled(x, swapped, axis, length, sign)
        x = self.of(x, [Step(name, axis, columns)])
        heights = regular(columns, self._height(x, axis, rows, 2))
        x = rechunk_exactly(x, _replaced(x.chunks, axis, heights, (rows,), count=2))
        flat = _replaced(x.chunks, axis, tuple(n * rows for n in heights), count=2)
        return _first(
            _map("fft-unfold", x, flat, kernels.reshaped, axis, 2, (-1,)), axis, step.result_length
        )

    def _height(self, x: Array, axis: int, width: int, count: int = 1) -> int:
        """Return how many rows of this ``width`` fit a block, in the place of ``count`` axes."""
        across = math.prod(map(max, _replaced(x.chunks, axis, count=count)))
        return max(1, self._budget.cells // across // width)

    @staticmethod
    def _twiddled(x: Array, chunks: Chunks, axis: int, length: int, sign: int) -> Array:
        graph, bounds = Graph([x], "fft-twiddle", axis, sign), list(map(edges, x.chunks))
        for index in np.ndindex(x.numblocks):
            corner = tuple(map(tuple.__getitem__, bounds, index))
            place = _replaced(index, axis, index[axis + 1], index[axis], count=2)
            task = kernels.twiddle, block_of(x, *index), corner, axis, length, sign
            graph.add("fft-twiddle", place, *task)
        return graph.array("fft-twiddle", chunks, meta_like(x))

    def _by_chirps(self, x: Array, axis: int, sign: int) -> Array:
        length, plain = x.shape[axis], Transform("backward", self._dtype, self._budget)
        padded, is_scaled = fast_length(2 * length - 1), (self._norm == "forward") == (sign < 0)
        scale = length**-0.5 if self._norm == "ortho" else 1 / length if is_scaled else 1.0
        chirp = kernels.times_chirp, axis, length, sign
        x = _map("fft-chirp", x.astype(self._dtype), x.chunks, *chirp, scale)
        x = plain.of(x, [Step("fft", axis, padded)])

        sizes, meta = regular(padded, self._budget.cells), meta_like(x)
        graph = Graph([], "fft-filter", type(meta).__module__, self._dtype, sizes, length, sign)
        for i, cells in enumerate(spans(sizes)):
            graph.add("fft-filter", (i,), kernels.chirp_filter, meta, cells, padded, length, sign)
        response = plain.of(graph.array("fft-filter", (sizes,), meta), [Step("fft", 0, padded)])
        response = rechunk_exactly(response, (x.chunks[axis],))[:, *[None] * (x.ndim - 1 - axis)]

        x = _first(plain.of(x * response, [Step("ifft", axis, padded)]), axis, length)
        return _map("fft-chirp", x, x.chunks, *chirp, 1.0)


def _mirrored_pieces(bounds: Sizes, cells: range, length: int, offset: int) -> list[Piece]:
    """Return the pieces that put cell ``-i % length`` at each of the ``cells`` i."""
    pieces = cover(bounds, 0, 1, offset) if 0 in cells else []
    end = offset + len(cells) - 1
    for chunk, source, to in cover(
        bounds, length + 1 - cells.stop, length + 1 - max(1, cells.start)
    ):
        stop = end - to.stop
        pieces.append(Piece(chunk, source, slice(end - to.start, None if stop < 0 else stop, -1)))
    return pieces


@pausing_gc()
def with_mirror_image(half: Array, axes: Sequence[int], chunks: Chunks) -> Array:
    """Return a real array's whole transform along ``axes``, from its ``half`` on the last of them.

    The cell at ``-k`` is the conjugate of that at ``k``.
    """
    graph, last = Graph([half], "fft-mirror", axes, chunks), axes[-1]
    bounds, lengths = list(map(edges, half.chunks)), list(map(sum, chunks))
    label, known = cut_label("fft-cut"), half.shape[last]
    for index, cells in zip(
        np.ndindex(*map(len, chunks)), product(*map(spans, chunks)), strict=True
    ):
        shape, own = tuple(map(len, cells)), cells[last]
        if 0 in shape:
            graph.add("fft-mirror", index, empty_tile, meta_like(half), shape)
            continue
        plain = [
            cover(x, run.start, min(run.stop, x[-1])) for x, run in zip(bounds, cells, strict=True)
        ]
        mirrored, rest = list(plain), range(max(known, own.start), max(known, own.stop))
        for axis in axes:
            run, offset = (rest, rest.start - own.start) if axis == last else (cells[axis], 0)
            mirrored[axis] = _mirrored_pieces(bounds[axis], run, lengths[axis], offset)
        parts = [(flag, *box) for flag, x in ((False, plain), (True, mirrored)) for box in boxes(x)]
        reads = [
            (
                block_of(half, *at),
                source,
                target,
                math.prod(map(tuple.__getitem__, half.chunks, at)),
            )
            for _, at, source, target in parts
        ]
        placements, refs = graph.read(label, reads, half.itemsize)
        flags = [x[0] for x in parts]
        graph.add("fft-mirror", index, kernels.assemble, shape, flags, placements, List(*refs))
    graph.cut_at_once("fft-cut")
    return graph.array("fft-mirror", chunks, meta_like(half))
