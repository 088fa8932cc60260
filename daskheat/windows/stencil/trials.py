"""Trying one step of a stencil's function on a small block, to learn how far it reads.

The function takes one step on a block with wide margins, and one on the same block cut down to
the depth. If it keeps to the depth, both give the same inner cells.
"""

import math
import pickle
from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.windows.stencil.kernels import Scheme, take_step

#: The cells before and after, along each axis.
Widths = Sequence[tuple[int, int]]

# The cells beyond the depth and the inner cells, on each of 1, 2, 3 or more axes that are tried.
_SIDES = ((96, 9), (24, 9), (8, 5), (2, 3))
#: Noise passes each repeat with a chance of a half at most.
REPEATS = 32
# A difference up to so many epsilons of the largest cell is rounding.
_ROUNDING = 16
#: A function may answer values outside its domain with any of these.
FAILURES = Exception, SystemExit


@dataclass(frozen=True)
class Trial:
    """One step of the function, on blocks that have ``widths`` around their inner cells."""

    func: Callable[..., Any]
    scheme: Scheme
    blocks: Sequence[Chunk]
    widths: Widths
    step: int
    #: Whether the blocks hold NaN, which a running sum or a transform may spread anywhere.
    has_gaps: bool = False
    #: The function may work with this epsilon, even on blocks of a finer dtype.
    epsilon: float = 0.0

    def inner(self, kept: Widths) -> list[Chunk]:
        """Return the inner cells after a step on blocks that are cut down to ``kept``."""
        spare = [(a - c, b - d) for (a, b), (c, d) in zip(self.widths, kept, strict=True)]
        xp, count = namespace(self.scheme.metas[0]), len(self.scheme.axes)
        blocks = [xp.asarray(without(block, spare).copy()) for block in self.blocks]
        fields = [backend(block).protected(block) for block in blocks[count:]]
        stepped = take_step(self.func, self.scheme, blocks[:count] + fields, self.step)
        return [without(block, kept).copy() for block in stepped]

    def agrees(self, kept: Widths, wide: Sequence[Chunk]) -> bool:
        """Tell whether ``kept`` gives the cells that the whole blocks gave, up to rounding."""
        try:
            narrow = self.inner(kept)
        except FAILURES:  # It took the same values in a larger block, so it lacks cells.
            return False
        return not any(self.differences(wide, narrow))

    def differences(self, wide: Sequence[Chunk], other: Sequence[Chunk]) -> list[float]:
        """Return the largest difference in each array, or 0 where that is rounding."""
        found = []
        for number, (a, b) in enumerate(zip(wide, other, strict=True)):
            gap = _gap(a, namespace(a).where((a != a) | (b != b), a, b) if self.has_gaps else b)
            is_rounding = gap and a.dtype.kind in "fc" and self._is_rounding(gap, number, a)
            found.append(0.0 if is_rounding else gap)
        return found

    def reach(self, wide: Sequence[Chunk], depths: Widths) -> Widths:
        """Return the fewest cells, from ``depths`` on, that each side of each axis must keep."""

        def needed(axis: int, end: int) -> int:
            def suffices(width: int) -> bool:
                kept, (before, after) = list(self.widths), self.widths[axis]
                kept[axis] = (before, width) if end else (width, after)
                return self.agrees(kept, wide)

            widths = range(self.widths[axis][end])
            return bisect_left(widths, True, depths[axis][end], key=suffices)

        return [(needed(axis, 0), needed(axis, 1)) for axis in range(len(depths))]

    def _is_rounding(self, gap: float, number: int, wide: Chunk) -> bool:
        """Allow for running sums and transforms, whose last digits depend on the whole block."""
        eps, largest = max(self.epsilon, float(np.finfo(wide.dtype).eps)), _largest(wide)
        if gap <= _ROUNDING * eps * largest:
            return True
        if gap > (most := 4 * math.sqrt(eps) * max(largest, _largest(self.blocks[number]))):
            return False
        # In between, compare with what a change in the last digits of the input does.
        rng, nudged = np.random.default_rng(0), []
        for x in self.blocks:
            factors = namespace(x).asarray(1 + _ROUNDING * eps * rng.uniform(-1, 1, x.shape))
            nudged.append((x * factors).astype(x.dtype) if x.dtype.kind in "fc" else x)
        try:
            noise = _gap(wide, replace(self, blocks=nudged).inner(self.widths)[number])
        except FAILURES:  # The function takes only exact values, so it does not round them.
            return False
        # A larger change comes from a test for equality, as with a fill value, not from rounding.
        return gap <= 8 * noise and noise <= most


def without(block: Chunk, widths: Widths) -> Chunk:
    """Return a view of ``block`` without its outer ``widths``."""
    cuts = (slice(a, n - b) for (a, b), n in zip(widths, block.shape, strict=True))
    return block[(*cuts, ...)]


def trial_sides(tried_axes: int) -> tuple[int, int]:
    """Return the cells that a trial has beyond the depth, and its inner cells, on each axis."""
    return _SIDES[min(max(tried_axes, 1), len(_SIDES)) - 1]


def worker_copy(func: Callable[..., Any]) -> Callable[..., Any]:
    """Return ``func`` as a worker would get it, so that trials leave the caller's state alone."""
    with suppress(*FAILURES):
        func = pickle.loads(cloudpickle.dumps(func))
    return func


def too_far(trial: Trial, depths: Widths, reach: Widths) -> ValueError:
    """Return an error that says along which axes ``func`` reads too far, and how far."""
    faults = []
    for axis, end in np.argwhere(np.greater(reach, depths)).tolist():
        needed, word = reach[axis][end], ("before", "after")[end]
        far = f"at least {needed} cells" if needed < trial.widths[axis][end] - 1 else "far"
        faults.append(f"{far} {word} a cell along axis {axis}, where depth is {depths[axis][end]}")
    when = f" in step {trial.step}" if trial.scheme.takes_step else ""
    where = f": {'; '.join(faults)}" if faults else f" {tuple(depths)}"
    return ValueError(
        f"func reads further than depth{when}{where}. Pass a larger depth, and let func depend on "
        "neither the size of a block nor its place"
    )


def _largest(block: Chunk) -> float:
    xp = namespace(block)
    return float(xp.where(xp.isfinite(block), abs(block), 0).max())


def _gap(a: Chunk, b: Chunk) -> float:
    """Return the largest difference: infinite if it is no number, and none between two NaNs."""
    differs = (a != b) & ((a == a) | (b == b))
    if a.dtype.kind not in "fc":
        return math.inf if differs.any() else 0.0
    gap = float(namespace(a).where(differs, abs(a - b), 0).max())
    return math.inf if math.isnan(gap) else gap
