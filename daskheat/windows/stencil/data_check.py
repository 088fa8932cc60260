"""Finding out from the true values whether a stencil's function reads further than its depth."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from daskheat.backends.chunks import Chunk, namespace
from daskheat.windows.stencil.kernels import Scheme
from daskheat.windows.stencil.trials import (
    FAILURES,
    REPEATS,
    Trial,
    Widths,
    too_far,
    trial_sides,
    without,
    worker_copy,
)

# A mask may need this many shuffles of its margins before one changes a cell.
_SHUFFLES = 3


@dataclass(frozen=True)
class DataCheck:
    """Tries the function on the true values, in the middle tile and in a few of the ``steps``.

    The cells beyond the depth are shuffled. The block keeps its shape, and so any seeded noise.
    """

    whole: tuple[int, ...]
    steps: tuple[int, ...]
    #: Whether its reach depends on the values. Every tile is then tried at its `_extremes`.
    reach_varies: bool

    def __call__(
        self,
        func: Callable[..., Any],
        scheme: Scheme,
        tile: Sequence[range],
        blocks: Sequence[Chunk],
        step: int,
    ) -> None:
        """Raise a `ValueError` if ``func`` reads too far in the padded ``blocks`` of ``tile``."""
        if step not in self.steps:
            return
        axes, shape = scheme.axes[0], blocks[0].shape
        depths, epsilon = [axis.depth for axis in axes], np.finfo("f4").eps.item()
        # Only the cells at a patch's rim can read its margins, so a suspect cell stands alone.
        centres = _extremes(blocks) if self.reach_varies else []
        patches = [self._patch(shape, depths, centre, 1) for centre in centres]
        if all(axis.length // 2 in cells for axis, cells in zip(axes, tile, strict=True)):
            side = 3 * trial_sides(len(shape) - len(self.whole))[1]
            patches.append(self._patch(shape, depths, [n // 2 for n in shape], side))
        copy = worker_copy(func) if patches else func
        for unused, margins in patches:
            widths, cut = np.add(margins, depths).tolist(), [without(x, unused) for x in blocks]
            trial, reads_too_far = Trial(copy, scheme, cut, widths, step, True, epsilon), False
            with suppress(*FAILURES), np.errstate(all="ignore"):
                reads_too_far = reads_margins(trial, margins)
            if reads_too_far:
                raise too_far(trial, depths, depths)

    def _patch(
        self, shape: Sequence[int], depths: Widths, centre: Sequence[int], side: int
    ) -> tuple[Widths, Widths]:
        """Return the cells to leave out of a block, and the margins, for a patch of this side."""
        margin = max(2, trial_sides(len(shape) - len(self.whole))[0] // 2)
        unused, margins = [], []
        for number, (n, depth, at) in enumerate(zip(shape, depths, centre, strict=True)):
            cells = 0 if number in self.whole else max(n - sum(depth), 0)
            inner = max(1, min(side, cells // 2))
            spare = max(cells - inner, 0)
            # Even at the block's edge, the patch keeps a margin on both sides.
            least = min(spare // 2, 2)
            before = min(max(at - depth[0] - inner // 2, least), spare - least)
            margins.append((min(before, margin), min(spare - before, margin)))
            unused.append((max(before - margin, 0), max(spare - before - margin, 0)))
        return unused, margins


def _extremes(blocks: Sequence[Chunk]) -> list[list[int]]:
    """Return the places of each block's largest value, such as the fastest flow, and of a gap."""
    places = []
    for block in blocks:
        if block.dtype.kind in "iufc":
            is_gap = block != block
            places.append(int(namespace(block).where(is_gap, 0, abs(block)).argmax()))
            places += [int(is_gap.argmax())] * bool(is_gap.any())
    return np.transpose(
        np.unravel_index(np.unique(np.array(places, int)), blocks[0].shape)
    ).tolist()


def _shuffled(trial: Trial, margins: Widths, rng: np.random.Generator) -> Trial:
    """Return the trial with other cells of its blocks in the ``margins``."""
    xp, blocks = namespace(trial.blocks[0]), [block.copy() for block in trial.blocks]
    for axis in (axis for axis, pair in enumerate(margins) if any(pair)):
        # One cycle through all cells, so that none keeps its place.
        cycle = rng.permutation(blocks[0].shape[axis])
        order = xp.asarray(np.roll(cycle, 1)[np.argsort(cycle)])
        blocks = [block[(*[slice(None)] * axis, order)] for block in blocks]
    for block, original in zip(blocks, trial.blocks, strict=True):
        without(block, margins)[...] = without(original, margins)
    return replace(trial, blocks=blocks)


def reads_margins(trial: Trial, margins: Widths) -> bool:
    """Tell whether shuffling the ``margins`` changes the inner cells, and not by way of noise."""
    rng, wide = np.random.default_rng(0), trial.inner(trial.widths)

    def change(other: Trial) -> np.ndarray:
        return np.array(trial.differences(wide, other.inner(trial.widths)))

    def change_by_a_share(share: float) -> np.ndarray:
        pairs = zip(trial.blocks, shuffled.blocks, strict=True)
        blocks = [a + share * (b - a) if a.dtype.kind in "fc" else a for a, b in pairs]
        return change(replace(trial, blocks=blocks))

    for _ in range(_SHUFFLES):
        if (gaps := change(shuffled := _shuffled(trial, margins, rng))).any():
            break
    else:
        return False
    for _ in range(REPEATS):
        # In a random order, so that a function which counts its calls is like one with noise.
        found = {i: change((trial, shuffled)[i]) for i in rng.permutation(2)}
        if not (found[1] > 2 * found[0]).any():
            return False
    # If values decide how many seeded random numbers are drawn, any cell can change the noise of
    # all later ones. But that effect neither shrinks with its cause nor fades with distance.
    small, smaller = change_by_a_share(1 / 16), change_by_a_share(1 / 64)
    if ((4 * small < gaps) & (3 * smaller < small) & (small < 5 * smaller)).any():
        return True
    rim = [(min(before, 1), min(after, 1)) for before, after in margins]
    return all((2 * change(_shuffled(trial, rim, rng)) < gaps).any() for _ in range(REPEATS))
