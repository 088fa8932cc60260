"""Summaries of groups of cells, and how two of them merge.

A summary is an array whose first axis holds its fields. Merging never takes a cell out again,
so a summary depends on its own cells alone.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskheat.backends.chunks import Chunk, namespace, require_dense_chunk

#: These are of two variables, which come as the parts of one complex cell.
PAIRED = "cov", "corr"


@dataclass(frozen=True)
class Statistic:
    """One of NumPy's reductions, in steps. By itself it serves min and max.

    ``name`` has no ``nan`` prefix. ``dtype`` is the summaries' type. If NaN is skipped, a window
    with fewer values than ``least`` gives NaN.
    """

    name: str
    dtype: np.dtype
    skips_nan: bool
    ddof: float = 0
    least: int = 0

    @property
    def fields(self) -> int:
        """The length of a summary's first axis."""
        return 1

    def lift(self, cells: Chunk) -> Chunk:
        """Return a summary of each cell, for reading only. ``cells`` has one field."""
        return cells.astype(self.dtype, copy=False)

    def merge(self, left: Chunk, right: Chunk, left_cells: int, right_cells: int) -> Chunk:
        """Return a new summary of two disjoint groups with that many cells each."""
        ufunc = f"f{self.name}" if self.skips_nan else f"{self.name}imum"
        return getattr(namespace(left), ufunc)(left, right)

    def finish(self, summary: Chunk, cells: int, out: Chunk) -> None:
        """Write the reduction's value into ``out``."""
        out[...] = summary[0]


class Total(Statistic):
    """Sum and mean. The fields are the sum and, where it is needed, the count."""

    @property
    def fields(self) -> int:
        return 2 if self.skips_nan and (self.name == "mean" or self.least) else 1

    def lift(self, cells: Chunk) -> Chunk:
        if not self.skips_nan:
            return super().lift(cells)
        xp = namespace(cells)
        missing = xp.isnan(cells[0])
        summary = xp.empty((self.fields, *missing.shape), dtype=self.dtype)
        summary[0] = xp.where(missing, 0, cells[0])
        summary[1:] = ~missing
        return summary

    def merge(self, left: Chunk, right: Chunk, left_cells: int, right_cells: int) -> Chunk:
        return left + right

    def finish(self, summary: Chunk, cells: int, out: Chunk) -> None:
        if self.name == "mean":
            count = summary[1].real if self.skips_nan else cells
            namespace(out).divide(summary[0], count, out=out, casting="unsafe")
        else:
            out[...] = summary[0]


class Count(Total):
    """How many cells are not NaN."""

    fields = 1

    def lift(self, cells: Chunk) -> Chunk:
        return (cells == cells).astype(self.dtype)


class CountedExtreme(Statistic):
    """The min or max of what is not NaN, and the count."""

    fields = 2

    def lift(self, cells: Chunk) -> Chunk:
        return namespace(cells).concatenate([x.astype(self.dtype) for x in (cells, cells == cells)])

    def merge(self, left: Chunk, right: Chunk, left_cells: int, right_cells: int) -> Chunk:
        extreme = super().merge(left[0], right[0], left_cells, right_cells)
        return namespace(left).stack([extreme, left[1] + right[1]])


class Spread(Statistic):
    """Variance and standard deviation.

    The fields are an anchor, which is one of the cells; the mean less the anchor; the sum of
    squared deviations from the mean; and, if NaN is skipped, the count. The anchor keeps an
    offset that the cells share from costing digits.
    """

    @property
    def fields(self) -> int:
        return 4 if self.skips_nan else 3

    def lift(self, cells: Chunk) -> Chunk:
        xp = namespace(cells)
        summary = xp.empty((self.fields, *cells.shape[1:]), dtype=self.dtype)
        summary[0] = cells[0]
        if self.skips_nan:
            missing = xp.isnan(cells[0])
            xp.copyto(summary[0], 0, where=missing)
            summary[3] = ~missing
        # Zero, or NaN for an infinity, as in NumPy.
        xp.subtract(summary[0], summary[0], out=summary[1])
        summary[2] = summary[1]
        return summary

    def merge(self, left: Chunk, right: Chunk, left_cells: int, right_cells: int) -> Chunk:
        xp = namespace(left)
        merged = xp.empty(np.broadcast_shapes(left.shape, right.shape), dtype=self.dtype)
        anchor, mean, squares = merged[0], merged[1], merged[2]
        weight: Any = left_cells
        if self.skips_nan:
            weight = left[3].real
            xp.add(left[3], right[3], out=merged[3])
            share = right[3].real / xp.maximum(merged[3].real, 1)
            anchor[...] = xp.where(weight > 0, left[0], right[0])
        else:
            share = right_cells / (left_cells + right_cells)
            anchor[...] = left[0]
        gap = right[0] - anchor
        gap += right[1]
        gap -= left[1]
        shift = gap * share
        xp.add(left[1], shift, out=mean)
        # In this order an empty side gives zero, even where the gap's square would overflow.
        shift *= weight
        shift *= gap.conj() if self.dtype.kind == "c" else gap
        xp.add(left[2], right[2], out=squares)
        squares += shift
        return merged

    def finish(self, summary: Chunk, cells: int, out: Chunk) -> None:
        xp = namespace(out)
        if self.skips_nan:
            count = summary[3].real
            variance = summary[2].real / xp.where(count > self.ddof, count - self.ddof, np.nan)
        else:
            variance = summary[-1].real * (1 / (cells - self.ddof) if cells > self.ddof else np.inf)
        if self.name == "var":
            out[...] = variance
        else:
            xp.sqrt(variance, out=out)


def as_pairs(x: Chunk, y: Chunk, dtype: np.dtype) -> Chunk:
    """Return the cells for a `Comoment`."""
    require_dense_chunk(x, "x")
    require_dense_chunk(y, "other")
    xp = namespace(x)
    pairs = xp.empty(x.shape, dtype)
    pairs.real, pairs.imag = x, y
    xp.copyto(pairs.real, np.nan, where=y != y)
    return pairs


class Comoment(Statistic):
    """Covariance and correlation. A cell is missing if its real part is NaN.

    The fields are the first three of `Spread`, each for both variables; the sum of the products of
    their deviations; and the count.
    """

    fields = 8

    def lift(self, cells: Chunk) -> Chunk:
        xp, present = namespace(cells), cells.real == cells.real
        anchors = xp.where(present, xp.concatenate([cells.real, cells.imag]), 0).astype(self.dtype)
        # Zero, or NaN for an infinity, as in NumPy.
        zeros = anchors - anchors
        return xp.concatenate(
            [anchors, zeros, zeros, zeros[:1] * zeros[1:], present.astype(self.dtype)]
        )

    def merge(self, left: Chunk, right: Chunk, left_cells: int, right_cells: int) -> Chunk:
        xp, count = namespace(left), left[7:] + right[7:]
        anchors = xp.where(left[7] > 0, left[:2], right[:2])
        gaps = right[:2] - anchors + right[2:4] - left[2:4]
        shifts = gaps * (right[7] / xp.maximum(count[0], 1))
        scaled = shifts * left[7]
        sums = left[4:7] + right[4:7] + xp.concatenate([scaled * gaps, scaled[:1] * gaps[1:]])
        return xp.concatenate([anchors, left[2:4] + shifts, sums, count])

    def finish(self, summary: Chunk, cells: int, out: Chunk) -> None:
        if self.name == "cov":
            count = summary[7]
            out[...] = summary[6] / namespace(out).where(
                count > self.ddof, count - self.ddof, np.nan
            )
        else:
            out[...] = (summary[6] / (summary[4] ** 0.5 * summary[5] ** 0.5)).clip(-1, 1)


def statistic(op: str, dtype: np.dtype, ddof: float, least: int = 0) -> Statistic:
    """Return the steps of NumPy's function ``op``, or of ``"count"``, for cells of ``dtype``."""
    name, dtype = op.removeprefix("nan"), dtype.newbyteorder("=")
    if name == "count":
        return Count(name, np.dtype(np.int64), True, least=least)
    if name in PAIRED:
        return Comoment(name, np.promote_types(np.finfo(dtype).dtype, float), True, ddof, least)
    if name in ("min", "max") and not least:
        return Statistic(name, dtype, op != name and dtype.kind in "fcmM")
    if not least and (dtype.kind == "m" or (name == "sum" and dtype.kind in "biu")):
        return Total(name, np.zeros(1, dtype).sum().dtype, False)
    kind = {"sum": Total, "mean": Total, "var": Spread, "std": Spread}.get(name, CountedExtreme)
    skips_nan = op != name and dtype.kind in "fc"
    return kind(name, np.promote_types(dtype, np.float64), skips_nan, ddof, least)
