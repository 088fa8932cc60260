"""Finding out, before any work, whether a stencil's function reads further than its depth.

The function takes one step on a block with wide margins, and one on the same block cut down to
the depth. If it keeps to the depth, both give the same inner cells.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.placeholder import Placeholder
from daskheat.windows.halo.plan import CONSTANT
from daskheat.windows.stencil.graph import Operand
from daskheat.windows.stencil.kernels import Scheme, take_step

_Widths = Sequence[tuple[int, int]]

# The cells beyond the depth and the inner cells, on each of 1, 2, 3 or more axes that are tried.
_SIDES = ((96, 9), (24, 9), (8, 5), (2, 3))
# As many trials are made as these cells allow, within these bounds.
_CELLS, _FEWEST_TRIALS, _MOST_TRIALS = 2**21, 6, 96
# A whole axis up to this length is tried at its true length, as it may hold components.
_COMPONENTS = 64
# A difference up to so many epsilons of the largest cell is rounding.
_ROUNDING = 16


@dataclass(frozen=True)
class _Trial:
    """One step of the function, on blocks that have ``widths`` around their inner cells."""

    func: Callable[..., Any]
    scheme: Scheme
    blocks: Sequence[np.ndarray]
    widths: _Widths
    step: int
    #: Whether the blocks hold NaN, which a running sum or a transform may spread anywhere.
    has_gaps: bool = False

    def inner(self, kept: _Widths) -> list[Chunk]:
        """Return the inner cells after a step on blocks that are cut down to ``kept``."""
        spare = [(a - c, b - d) for (a, b), (c, d) in zip(self.widths, kept, strict=True)]
        xp, count = namespace(self.scheme.metas[0]), len(self.scheme.axes)
        blocks = [xp.asarray(_without(block, spare).copy()) for block in self.blocks]
        fields = [backend(block).protected(block) for block in blocks[count:]]
        stepped = take_step(self.func, self.scheme, blocks[:count], fields, self.step)
        return [_without(block, kept).copy() for block in stepped]

    def agrees(self, kept: _Widths, wide: Sequence[Chunk]) -> bool:
        """Tell whether ``kept`` gives the cells that the whole blocks gave, up to rounding."""
        try:
            narrow = self.inner(kept)
        except Exception:  # It took the same values in a larger block, so it lacks cells.
            return False
        for number, (a, b) in enumerate(zip(wide, narrow, strict=True)):
            b = namespace(a).where((a != a) | (b != b), a, b) if self.has_gaps else b
            gap = _gap(a, b)
            if gap and not (a.dtype.kind in "fc" and self._is_rounding(gap, number, a)):
                return False
        return True

    def _is_rounding(self, gap: float, number: int, wide: Chunk) -> bool:
        """Allow for running sums and transforms, whose last digits depend on the whole block."""
        xp, eps = namespace(wide), float(np.finfo(wide.dtype).eps)
        largest = float(xp.where(xp.isfinite(wide), abs(wide), 0).max())
        if gap <= _ROUNDING * eps * largest or gap > 4 * math.sqrt(eps) * largest:
            return gap <= _ROUNDING * eps * largest
        # In between, compare with what a change in the last digits of the input does.
        rng = np.random.default_rng(0)
        nudged = [
            (x * (1 + _ROUNDING * eps * rng.uniform(-1, 1, x.shape))).astype(x.dtype)
            if x.dtype.kind in "fc"
            else x
            for x in self.blocks
        ]
        try:
            noise = _gap(wide, replace(self, blocks=nudged).inner(self.widths)[number])
        except Exception:  # The function takes only exact values, so it does not round them.
            return False
        return gap <= 8 * noise


def check_reach(
    func: Callable[..., Any], scheme: Scheme, operands: Sequence[Operand], steps: range
) -> None:
    """Raise a `ValueError` if ``func`` needs more cells than the depth of ``operands``."""
    if isinstance(scheme.metas[0], Placeholder):  # This process has no GPU.
        scheme = replace(scheme, metas=tuple(meta.values for meta in scheme.metas))
    first, axes = operands[0].array, operands[0].axes
    # An axis without depth that is one chunk arrives whole, so func may read all of it.
    whole = {
        number: axis.length
        for number, axis in enumerate(axes)
        if not any(axis.depth) and max(first.chunks[number]) == axis.length
    }
    shortened = {number: n if n <= _COMPONENTS else 8 for number, n in whole.items()}
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        error = _try(func, scheme, operands, steps, shortened)
        if error and shortened != whole:
            error = _try(func, scheme, operands, steps, whole)
    if error:
        raise ValueError(
            f"check=True could not try func, which failed on every block of made-up values with "
            f"{type(error).__name__}: {error}"
        ) from error


def _try(
    func: Callable[..., Any],
    scheme: Scheme,
    operands: Sequence[Operand],
    steps: range,
    whole: dict[int, int],
) -> Exception | None:
    """Make the trials. Return the first error of ``func`` if it refused all their values."""
    depths = [axis.depth for axis in operands[0].axes]
    margin, inner = _SIDES[min(max(len(depths) - len(whole), 1), len(_SIDES)) - 1]
    cells = math.prod(whole.get(a, inner + 2 * margin + sum(d)) for a, d in enumerate(depths))
    count = min(max(_CELLS // cells, _FEWEST_TRIALS), _MOST_TRIALS)
    numbers = _step_numbers(steps, count) if scheme.takes_step else [steps.start]
    rng, errors = np.random.default_rng(0), []
    for number in range(count):
        # Odd and even sizes and offsets, so that no shift wraps around to a permitted cell.
        widths = [
            (0, 0) if a in whole else (before + margin + int(rng.integers(2)), after + margin)
            for a, (before, after) in enumerate(depths)
        ]
        shape = [whole.get(a, inner + number % 2 + sum(pair)) for a, pair in enumerate(widths)]
        # First all arrays get values of one sort, then each its own.
        sorts = [number if number < _FEWEST_TRIALS else int(rng.integers(60)) for _ in operands]
        blocks = [_made_up(rng, x, shape, sort) for x, sort in zip(operands, sorts, strict=True)]
        if has_gaps := number % _FEWEST_TRIALS == _FEWEST_TRIALS - 1 and number > _FEWEST_TRIALS:
            blocks[0] = _with_gaps(rng, blocks[0])
        trial = _Trial(func, scheme, blocks, widths, numbers[number % len(numbers)], has_gaps)
        try:
            wide = trial.inner(widths)
        except Exception as error:  # The values may lie outside its domain.
            errors.append(error)
            continue
        if not trial.agrees(depths, wide):
            raise ValueError(_diagnosis(trial, wide, depths))
    return errors[0] if len(errors) == count else None


def _step_numbers(steps: range, count: int) -> list[int]:
    """Return at most ``count`` of ``steps``: the first ones, and others up to the last."""
    if len(steps) <= count:
        return list(steps)
    later = np.linspace(count // 2, len(steps) - 1, count - count // 2)
    return [*steps[: count // 2], *(steps[round(at)] for at in later)]


def _made_up(
    rng: np.random.Generator, operand: Operand, shape: Sequence[int], sort: int
) -> np.ndarray:
    """Return a block of positive, signed, binary, large or small values, by ``sort``."""
    dtype = operand.array.dtype
    # A field that is broadcast along an axis is the same however far func reads along it.
    sides = [
        1 if n < axis.length and not {CONSTANT, "odd"} & set(axis.rules) else side
        for side, n, axis in zip(shape, operand.array.shape, operand.axes, strict=True)
    ]

    def draw() -> np.ndarray:
        if dtype.kind not in "fc":
            low, high = ((0, 2), (0, 100), (-100 * (dtype.kind == "i"), 100), (0, 4))[sort % 4]
            return rng.integers(low, 2 if dtype.kind == "b" else high, sides)
        bottom, top = ((0.5, 1.5), (-2, 2), (0, 2), (0, 1000), (0, 1), (-1e-3, 1e-3))[sort % 6]
        drawn = rng.uniform(bottom, top, sides)
        return np.floor(drawn) if sort % 6 == 2 else drawn

    values = draw() + 1j * draw() if dtype.kind == "c" else draw()
    return np.broadcast_to(np.asarray(values).astype(dtype), shape)


def _with_gaps(rng: np.random.Generator, block: np.ndarray) -> np.ndarray:
    """Return the block with some NaN, at which a function that fills gaps may read further."""
    return (
        np.where(rng.random(block.shape) < 0.2, np.nan, block)
        if block.dtype.kind in "fc"
        else block
    )


def _diagnosis(trial: _Trial, wide: Sequence[Chunk], depths: _Widths) -> str:
    """Say along which axes ``func`` reads too far, and how far if that can be told."""
    if not trial.agrees(trial.widths, wide):
        return (
            "func gave two results for the same block, so the result would depend on the "
            "chunks; keep no state in it, pass random numbers as fields, and set every cell "
            "that is no further out than depth"
        )
    faults, widths = [], list(trial.widths)
    for axis, depth in enumerate(depths):
        for end, word in enumerate(("before", "after")):
            needed = _needed(trial, wide, axis, end, depth[end])
            if needed > depth[end]:
                known = needed < widths[axis][end] - 1
                far = f"at least {needed} cells" if known else "far"
                faults.append(f"{far} {word} a cell along axis {axis}, where depth is {depth[end]}")
    when = f" in step {trial.step}" if trial.scheme.takes_step else ""
    where = f": {'; '.join(faults)}" if faults else f" {tuple(depths)}"
    return (
        f"func reads further than depth{when}{where}. Pass a larger depth, and let func depend on "
        "neither the size of a block nor its place"
    )


def _needed(trial: _Trial, wide: Sequence[Chunk], axis: int, end: int, depth: int) -> int:
    """Return the fewest cells, from ``depth`` on, that one side of one axis must keep."""
    kept, (before, after) = list(trial.widths), trial.widths[axis]
    for width in range(depth, trial.widths[axis][end]):
        kept[axis] = (before, width) if end else (width, after)
        if trial.agrees(kept, wide):
            return width
    return trial.widths[axis][end]


def _without(block: Chunk, widths: _Widths) -> Chunk:
    cuts = (slice(a, n - b) for (a, b), n in zip(widths, block.shape, strict=True))
    return block[(*cuts, ...)]


def _gap(a: Chunk, b: Chunk) -> float:
    """Return the largest difference: infinite if it is no number, and none between two NaNs."""
    differs = (a != b) & ((a == a) | (b == b))
    if a.dtype.kind not in "fc":
        return math.inf if differs.any() else 0.0
    gap = float(namespace(a).where(differs, abs(a - b), 0).max())
    return math.inf if math.isnan(gap) else gap
