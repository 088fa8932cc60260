"""Finding out whether a stencil's function reads further than its depth.

`check_reach` refuses whatever looks wrong on made-up values. `screen_reach`, the default, must
never refuse a correct function: one may draw noise, or read as far as a velocity carries it. So it
refuses only a fixed reach, and leaves the rest to a `DataCheck`, which sees the true values.
"""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from daskheat.backends.placeholder import Placeholder
from daskheat.windows.halo.boundaries import Padded
from daskheat.windows.halo.plan import CONSTANT
from daskheat.windows.stencil.data_check import DataCheck, reads_margins
from daskheat.windows.stencil.kernels import Scheme
from daskheat.windows.stencil.trials import (
    FAILURES,
    REPEATS,
    Trial,
    too_far,
    trial_sides,
    without,
    worker_copy,
)

# As many trials are made as these cells allow, within these bounds.
_CELLS, _FEWEST_TRIALS, _MOST_TRIALS = 2**21, 6, 96
# A whole axis up to this length is tried at its true length, as it may hold components.
_COMPONENTS = 64
# Made-up values of these sizes show whether a function reads as far as they say.
_LADDER = [2.0**power for power in range(-10, 11)]


class _Sort(NamedTuple):
    """The range of made-up floats, and that of integers. Without a range they are 0 or 1."""

    floats: tuple[float, float] | None
    integers: tuple[int, int] | None
    #: The share of ones within the depth, and beyond it.
    ones: tuple[float, float] = (0.5, 0.5)


_SORTS = (
    _Sort((0.5, 1.5), None),
    _Sort((-2, 2), (0, 100), (0.35, 0.35)),
    _Sort(None, (-100, 100)),
    _Sort((0, 1000), (0, 4)),
    _Sort((0, 1), None, (0.2, 0.2)),
    _Sort((-1e-3, 1e-3), (0, 100)),
)
# Values so small that a function which reads as far as they say stays near the cell.
# A dilation shows its reach only on an empty mask, and an erosion on a full one.
_SMALL_SORTS = tuple(
    _Sort((5e-4, 1.5e-3), None, ones) for ones in ((0.5, 0.5), (0.2, 0.8), (0, 1), (1, 0), (1, 1))
)
_LARGE = 1e7, 3e7


class _Trials:
    """Makes trials on made-up values. ``whole`` has the lengths of the axes that are not tried."""

    def __init__(
        self,
        func: Callable[..., Any],
        scheme: Scheme,
        operands: Sequence[Padded],
        whole: Mapping[int, int],
    ) -> None:
        self._func, self._scheme, self._operands, self._whole = func, scheme, operands, whole
        self.rng, self.depths = np.random.default_rng(0), [x.depth for x in operands[0].axes]
        tried = len(self.depths) - len(whole)
        self.margin, self.inner = trial_sides(tried)
        #: A lone edge cell often agrees by chance, so a line needs this many times the trials.
        self.repeats = 4 if tried == 1 and math.prod(whole.values()) < self.inner else 1
        has_masks = any(x.array.dtype.kind not in "fc" for x in operands)
        self.has_floats = any(x.array.dtype.kind in "fc" for x in operands)
        self.small_sorts = _SMALL_SORTS if has_masks else _SMALL_SORTS[:2]

    def make(self, sorts: Sequence[_Sort], step: int, margin: int | None = None) -> Trial:
        """Return a trial with a sort of values for each array, or one for all."""
        rng, whole, margin = self.rng, self._whole, margin or self.margin
        # Odd and even sizes and offsets, so that no shift wraps around to a permitted cell.
        widths = [
            (0, 0) if a in whole else (before + margin + int(rng.integers(2)), after + margin)
            for a, (before, after) in enumerate(self.depths)
        ]
        inner = self.inner + int(rng.integers(2))
        shape = [whole.get(a, inner + sum(pair)) for a, pair in enumerate(widths)]
        beyond = np.ones(shape, bool)
        without(beyond, np.subtract(widths, self.depths).tolist())[...] = False
        blocks = [
            _made_up(rng, x, beyond, sorts[i % len(sorts)]) for i, x in enumerate(self._operands)
        ]
        return Trial(self._func, self._scheme, blocks, widths, step)

    def with_gaps(self, trial: Trial) -> Trial:
        """Put NaN in the first array, since a function that fills gaps may read further there."""
        first, *others = trial.blocks
        if first.dtype.kind not in "fc":
            return trial
        first = np.where(self.rng.random(first.shape) < 0.2, np.nan, first)
        return replace(trial, blocks=[first, *others], has_gaps=True)


def check_reach(
    func: Callable[..., Any], scheme: Scheme, operands: Sequence[Padded], steps: range
) -> None:
    """Raise a `ValueError` if ``func`` needs more cells than the depth of ``operands``."""
    if isinstance(scheme.metas[0], Placeholder):  # This process has no GPU.
        scheme = _on_host(scheme)
    whole = _whole_axes(operands[0])
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        error = _try(func, scheme, operands, steps, _shortened(whole))
        if error and _shortened(whole) != whole:
            error = _try(func, scheme, operands, steps, whole)
    if error:
        raise ValueError(
            f"check=True could not try func, which failed on every block of made-up values with "
            f"{type(error).__name__}: {error}"
        ) from error


def _try(
    func: Callable[..., Any],
    scheme: Scheme,
    operands: Sequence[Padded],
    steps: range,
    whole: dict[int, int],
) -> Exception | None:
    """Make the trials. Return the first error of ``func`` if it refused all their values."""
    trials, errors = _Trials(func, scheme, operands, whole), []
    rng, depths, side = trials.rng, trials.depths, trials.inner + 2 * trials.margin
    cells = math.prod(whole.get(a, side + sum(pair)) for a, pair in enumerate(depths))
    count = min(max(_CELLS // cells, _FEWEST_TRIALS), _MOST_TRIALS)
    for number, step in enumerate(_step_numbers(steps, count)):
        # First all arrays get values of one sort, then each its own.
        sorts = [number] if number < len(_SORTS) else rng.integers(len(_SORTS), size=len(operands))
        trial = trials.make([_SORTS[i] for i in sorts], step)
        if number % len(_SORTS) == 5 and number > len(_SORTS):
            trial = trials.with_gaps(trial)
        try:
            wide = trial.inner(trial.widths)
        except Exception as error:  # The values may lie outside its domain.
            errors.append(error)
            continue
        if trial.agrees(depths, wide):
            continue
        if trial.agrees(trial.widths, wide):
            raise too_far(trial, depths, trial.reach(wide, depths))
        raise ValueError(
            "func gave two results for the same block, so the result would depend on the "
            "chunks; keep no state in it, pass random numbers as fields, and set every cell "
            "that is no further out than depth"
        )
    return errors[0] if len(errors) == count else None


def screen_reach(
    func: Callable[..., Any], scheme: Scheme, operands: Sequence[Padded], steps: range
) -> DataCheck | None:
    """Raise a `ValueError` if ``func`` surely reads too far. Else return the later check."""
    whole = _whole_axes(operands[0])
    if len(whole) == operands[0].array.ndim:
        return None
    trials = _Trials(worker_copy(func), _on_host(scheme), operands, _shortened(whole))
    sorts = (*trials.small_sorts, *_SORTS[1:4]) * trials.repeats
    doubtful, is_repeatable = [], False
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for number, step in enumerate([*_step_numbers(steps, len(sorts)), steps[0]]):
            with suppress(*FAILURES):  # It may need a GPU, or values from its own domain.
                # One wide margin is enough to see a function that leaves small blocks alone.
                trial = trials.make([sorts[number % len(sorts)]], step, 2 if number else None)
                trial = trial if number < len(sorts) else trials.with_gaps(trial)
                wide = trial.inner(trial.widths)
                if not trial.agrees(trials.depths, wide):
                    doubtful, is_repeatable = [step], trial.agrees(trial.widths, wide)
                    break
        for step in doubtful:
            if error := _fixed_reach(trials, step):
                raise error
        varies = is_repeatable and _reach_varies(trials, doubtful[0])
    watched = {steps[0], steps[len(steps) // 2 if varies else 0], steps[-1], *doubtful}
    return DataCheck(tuple(whole), tuple(sorted(watched)), varies)


def _reach_varies(trials: _Trials, step: int) -> bool:
    """Tell whether larger values or gaps make the function read a little too far.

    Seeded noise would change with every cut of the block, however far that is from the cells.
    """
    depths, margin = trials.depths, trials.margin + 2 * int(np.max(trials.depths))
    sorts = [_Sort((low, size), (0, math.ceil(size))) for size in _LADDER for low in (-size, 0)]
    for sort in [*sorts, None]:
        with suppress(*FAILURES):
            trial = trials.make([sort or _SORTS[0]], step, margin)
            trial = trial if sort else trials.with_gaps(trial)
            if not trial.agrees(depths, wide := trial.inner(trial.widths)):
                least = np.add(trial.widths, depths) // 2
                cuts = trials.rng.integers(least, trial.widths, (REPEATS, *least.shape), int, True)
                return all(trial.agrees(kept, wide) for kept in cuts.tolist())
    return False


def _fixed_reach(trials: _Trials, step: int) -> ValueError | None:
    """Return an error if the function reads too far on small values, and no further on others."""
    depths, rng = trials.depths, trials.rng
    for sort in trials.small_sorts * 2 * trials.repeats:
        with suppress(*FAILURES):
            trial = trials.make([sort], step)
            wide = trial.inner(trial.widths)
            if trial.agrees(depths, wide):
                continue
            # Noise shows when the margin changes, even if the function seeds it.
            if not trial.agrees([(max(a - 1, 0), max(b - 1, 0)) for a, b in trial.widths], wide):
                return None
            reach = trial.reach(wide, depths)
            # A function may leave a layer or two unset without reading beyond them. What looks
            # like more such layers is rather sparse, seeded noise.
            margins = np.subtract(trial.widths, depths).tolist()
            if np.subtract(reach, depths).max() > 2 and not reads_margins(trial, margins):
                continue
            # One trial can fall a cell short, if the function picks among the values it reads.
            enough = np.minimum(np.add(reach, 1), trial.widths)
            if all(
                any(trial.differences(wide, trial.inner(depths)))
                and trial.agrees(rng.integers(enough, trial.widths, endpoint=True).tolist(), wide)
                for _ in range(REPEATS)
            ) and all(_keeps_to(trials.make([x], step), enough) for x in _SORTS):
                # A branch that only small values take may never be taken by the true ones.
                large = trials.make([sort._replace(floats=_LARGE)], step)
                if not trials.has_floats or not _keeps_to(large, np.array(depths)):
                    return too_far(trial, depths, reach)
    return None


def _keeps_to(trial: Trial, reach: np.ndarray) -> bool:
    return trial.agrees(np.minimum(reach, trial.widths).tolist(), trial.inner(trial.widths))


def _on_host(scheme: Scheme) -> Scheme:
    return replace(scheme, metas=tuple(np.empty(0, meta.dtype) for meta in scheme.metas))


def _whole_axes(first: Padded) -> dict[int, int]:
    """Return the lengths of the axes that arrive whole, so that func may read all of them."""
    return {
        number: axis.length
        for number, axis in enumerate(first.axes)
        if not any(axis.depth) and max(first.array.chunks[number]) == axis.length
    }


def _shortened(whole: Mapping[int, int]) -> dict[int, int]:
    return {number: n if n <= _COMPONENTS else 8 for number, n in whole.items()}


def _step_numbers(steps: range, count: int) -> list[int]:
    """Return ``count`` of ``steps``: the first ones, and others up to the last."""
    if len(steps) <= count:
        return [steps[i % len(steps)] for i in range(count)]
    later = np.linspace(count // 2, len(steps) - 1, count - count // 2)
    return [*steps[: count // 2], *(steps[round(at)] for at in later)]


def _made_up(
    rng: np.random.Generator, operand: Padded, beyond: np.ndarray, sort: _Sort
) -> np.ndarray:
    """Return a block of the operand's dtype, and the shape of the mask ``beyond`` the depth."""
    dtype, (floats, integers, ones) = operand.array.dtype, sort
    # A field that is broadcast along an axis is the same however far func reads along it.
    sides = [
        1 if n < axis.length and not {CONSTANT, "odd"} & set(axis.rules) else side
        for side, n, axis in zip(beyond.shape, operand.array.shape, operand.axes, strict=True)
    ]

    def draw() -> Any:
        if dtype.kind in "fc" and floats:
            return rng.uniform(*floats, sides)
        if dtype.kind not in "fcb" and integers:
            return rng.integers(integers[0] * (dtype.kind == "i"), integers[1], sides)
        return (rng.random(sides) < np.take(ones, beyond[tuple(map(slice, sides))])).astype(int)

    values = draw() + 1j * draw() if dtype.kind == "c" else draw()
    return np.broadcast_to(np.asarray(values).astype(dtype), beyond.shape)
