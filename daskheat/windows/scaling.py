"""Where the outputs of `blend_windows` lie, if ``func`` resamples or shrinks its windows.

The cells of a window inside its margins are its *inner* cells. The array is padded by a margin at
its start, so a window's start in the padded array is that of its inner cells in the array itself.
"""

import math
import numbers
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from daskheat.backends.chunks import Chunk, is_dense
from daskheat.core.arguments import as_int
from daskheat.indexing.cuts import Sizes, ceil_div, edges
from daskheat.windows.arguments import as_list, per_axis
from daskheat.windows.plan.chunks import regular_like
from daskheat.windows.plan.geometry import WindowRun, Windows
from daskheat.windows.remedies import with_remedy

#: One ratio of lengths, or one for each windowed axis.
Scales: TypeAlias = float | Fraction | Sequence[float | Fraction]

# This is enough for the ratios of common sample rates, such as 147 / 640.
_LARGEST_DENOMINATOR = 2**14
# A float stands for a ratio if it is as near to it as single precision allows.
_RATIO_RTOL = 2**-23


class Scaling(NamedTuple):
    """Along one axis, ``func`` gives ``up`` cells for each ``down`` of a window of ``size``.

    >>> scaling = Scaling(size=16, margin=4, up=1, down=4)
    >>> scaling.width, scaling.returned, scaling.padding(21)
    (2, (2, 4), (4, 7))
    """

    size: int
    margin: int
    up: int
    down: int

    def scaled(self, cells: int) -> int:
        """Return the output cells on so many input cells, rounded up."""
        return ceil_div(cells * self.up, self.down)

    @property
    def inner(self) -> int:
        """The input cells of a window that get weight."""
        return self.size - 2 * self.margin

    @property
    def width(self) -> int:
        """The output cells of a window that get weight."""
        return self.scaled(self.inner)

    @property
    def returned(self) -> tuple[int, ...]:
        """The lengths that ``func`` may return: without margins, and with them if they fit."""
        has_whole_margins = self.margin and not self.margin % self.down
        return (self.width, self.scaled(self.size)) if has_whole_margins else (self.width,)

    def padding(self, length: int) -> tuple[int, int]:
        """Return the cells to add around an axis, so that the last window is on the grid too."""
        covered = max(self.inner, ceil_div(length, self.down) * self.down)
        return self.margin, covered - length + self.margin

    def windows(self, along: Windows) -> Windows:
        """Return where the outputs of the padded array's windows lie in the result."""
        length = self.scaled(along.length - 2 * self.margin)
        return Windows(length, self.width, self.scaled(along.step), along.cover)

    def run(self, run: WindowRun) -> WindowRun:
        """Return where the outputs of some windows start."""
        first, last, step = map(
            self.scaled, (run.starts.start, run.starts.stop - 1, run.starts.step)
        )
        return WindowRun(slice(first, last + 1, step), run.target)

    def chunks(self, sizes: Sizes) -> Sizes:
        """Return the result's chunks for an input in ``sizes``."""
        if self.up == self.down:
            return sizes
        bounds = sorted(set(map(self.scaled, edges(sizes))))
        return regular_like(sizes, tuple(map(int.__sub__, bounds[1:], bounds)))


def as_scalings(count: int, size: Any, out_scale: Any, out_margin: Any) -> list[Scaling]:
    """Check the arguments that shape the outputs along each of ``count`` windowed axes."""
    scales, margins = as_list(out_scale, count), as_list(out_margin, count)
    for name, entries in [("out_scale", scales), ("out_margin", margins)]:
        if len(entries) != count:
            raise ValueError(
                f"{name} has {len(entries)} entries but axis has {count}, got {name}={entries!r}; "
                "give one number, or one for each axis"
            )
    return [
        Scaling(width, as_int(margin, "out_margin", 0), *_as_ratio(scale))
        for width, margin, scale in zip(per_axis(size, "size", count), margins, scales, strict=True)
    ]


def _as_ratio(scale: Any) -> tuple[int, int]:
    if isinstance(scale, np.ndarray) and scale.ndim == 0:
        scale = scale[()]
    if isinstance(scale, bool) or not isinstance(scale, numbers.Real):
        raise TypeError(f"out_scale must be a number, such as 2 or 0.25, got {scale!r}")
    if not 0 < float(scale) < math.inf:
        raise ValueError(f"out_scale must be positive and finite, got {scale!r}")
    if isinstance(scale, numbers.Rational):
        return int(scale.numerator), int(scale.denominator)
    ratio = Fraction(float(scale)).limit_denominator(_LARGEST_DENOMINATOR)
    if not math.isclose(ratio, scale, rel_tol=_RATIO_RTOL):
        raise ValueError(
            f"out_scale {scale!r} is no ratio of small integers; write it as one, like 1 / 3, or "
            "pass a fractions.Fraction"
        )
    return ratio.numerator, ratio.denominator


def require_on_grid(scaling: Scaling, step: int, axis: int) -> None:
    """Refuse windows that keep no output cell, or that start or end inside one."""
    size, margin, up, down = scaling
    if scaling.inner < 1:
        raise ValueError(
            f"out_margin {margin} at both ends leaves nothing of size {size} along axis {axis}; "
            f"use a size above {2 * margin}, or a smaller out_margin"
        )
    checks = [("size", size, 2 * margin), ("step", step, 0)]
    for name, value, spare in checks:
        if rest := (value - spare) % down:
            near = [n for n in (value - rest, value - rest + down) if n > spare]
            less = f" less twice out_margin {margin}" if spare else ""
            raise ValueError(
                f"{name} {value}{less} must be a multiple of {down} along axis {axis}, or with "
                f"out_scale {Fraction(up, down)} windows would not lie on whole output cells; "
                f"use {name} {' or '.join(map(str, near))}"
            )


def inner_shape(out_shape: Any, scalings: Sequence[Scaling]) -> list[Any]:
    """Return ``(*new core, *inner output cells)`` for a user's ``out_shape``."""
    shape = as_list(out_shape)
    core = shape[: -len(scalings)] if _ends_in_window(shape, scalings) else shape
    return [*core, *(scaling.width for scaling in scalings)]


def _ends_in_window(shape: Sequence[Any], scalings: Sequence[Scaling]) -> bool:
    return len(shape) >= len(scalings) and all(
        n in scaling.returned for n, scaling in zip(shape[-len(scalings) :], scalings, strict=True)
    )


def inner_outputs(
    func: Callable[[Chunk], Chunk], scalings: Sequence[Scaling], batch: Chunk
) -> Chunk:
    """Return ``func`` of a batch without the margins, whether or not it left them out itself."""
    result = func(batch)
    # The checks that all batches get have better advice for these.
    if not is_dense(result) or result.shape[:1] != batch.shape[:1]:
        return result
    if not _ends_in_window(result.shape[1:], scalings):
        raise with_remedy(ValueError(_wrong_shape(result.shape[1:], scalings)))
    lengths = result.shape[-len(scalings) :]
    cuts = [
        slice((n - scaling.width) // 2, (n + scaling.width) // 2)
        for n, scaling in zip(lengths, scalings, strict=True)
    ]
    return result[(..., *cuts)]


def _wrong_shape(shape: tuple[int, ...], scalings: Sequence[Scaling]) -> str:
    inner, whole = (tuple(scaling.returned[end] for scaling in scalings) for end in (0, -1))
    expected = f"{whole}" if inner == whole else f"{whole}, or {inner} without the margins"
    message = (
        f"func gives each patch an output of shape {shape}, which must end in the window's "
        f"{expected}; put channels first, and set out_scale if func resamples, or out_margin to "
        "the input cells that it drops at each end. For outputs that are no windows, use "
        "map_windows"
    )
    if grids := [scaling.down for scaling in scalings if scaling.margin % scaling.down]:
        message += f". If func keeps the margins, out_margin must be a multiple of {grids[0]}"
    return message
