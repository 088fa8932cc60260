"""Taking one block through several steps of a stencil."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace, on_host
from daskheat.backends.heap import reusing_memory
from daskheat.backends.pages import new_block
from daskheat.indexing.pieces import boxes
from daskheat.windows.halo.plan import Filling, Frame, PaddedAxis, crop, refill, step_frames
from daskheat.windows.plan.geometry import place_in
from daskheat.windows.remedies import require_type_of
from daskheat.windows.stencil.plan import tile_spans

# How many tiles a step is expected to hold at once, for each array.
_TEMPORARIES = 16


@dataclass(frozen=True)
class Scheme:
    """What all tasks of a stencil share. The stepped arrays come first, then the fields."""

    metas: tuple[Chunk, ...]
    #: For each stepped array, its axes.
    axes: Sequence[tuple[PaddedAxis, ...]]
    tile: tuple[int, ...]
    takes_step: bool
    returns_tuple: bool
    #: Sees ``func``, this scheme, a tile, its blocks and the step's number before each step.
    check: Callable[..., None] | None = None

    def frames(self, axis: int, cells: range, steps: int) -> tuple[Frame, ...]:
        """Return what a block holds along ``axis`` before each step, to end with ``cells``."""
        return step_frames(tuple(axes[axis] for axes in self.axes), cells, steps)


def advance_block(
    func: Callable[..., Any],
    scheme: Scheme,
    cells: Sequence[range],
    steps: range,
    *padded: Chunk,
) -> Any:
    """Return ``cells`` after ``steps``: a block, or for coupled arrays a tuple of them.

    One tile goes through all the steps before the next, and so stays in the cache.
    """
    held = [scheme.frames(axis, span, len(steps))[0] for axis, span in enumerate(cells)]
    shape = tuple(map(len, cells))
    blocks = [new_block(meta, shape) for meta in scheme.metas[: len(scheme.axes)]]
    tile_bytes = math.prod(map(min, shape, scheme.tile)) * blocks[0].dtype.itemsize
    with reusing_memory(tile_bytes if on_host(blocks[0]) else 0, _TEMPORARIES * len(padded)):
        for tile in product(*map(tile_spans, cells, scheme.tile)):
            target = tuple(map(place_in, tile, cells))
            stepped = _advance_tile(func, scheme, padded, held, tile, steps)
            for block, values in zip(blocks, stepped, strict=True):
                block[target] = values
    return tuple(blocks) if scheme.returns_tuple else blocks[0]


def _advance_tile(
    func: Callable[..., Any],
    scheme: Scheme,
    padded: Sequence[Chunk],
    held: Sequence[Frame],
    tile: Sequence[range],
    steps: range,
) -> list[Chunk]:
    count = len(scheme.axes)
    plans = [scheme.frames(axis, span, len(steps)) for axis, span in enumerate(tile)]
    state: Sequence[Chunk] = ()
    previous = held
    for number, step in enumerate(steps):
        frames = [plan[number] for plan in plans]
        cuts = list(map(crop, held, frames))
        # Always new, contiguous blocks: func may write to them, and what it returned may be
        # read-only, shared between the arrays, or not ours at all.
        if number:
            state = [
                _refilled(old, list(map(refill, axes, previous, frames)), first, cuts)
                for old, axes, first in zip(state, scheme.axes, padded, strict=False)
            ]
        else:
            state = [_copied(x, cuts) for x in padded[:count]]
        fields = [backend(x).protected(_viewed(x, cuts)) for x in padded[count:]]
        operands = [*state, *fields]
        if scheme.check:
            scheme.check(func, scheme, tile, operands, step)
        state = take_step(func, scheme, operands, step)
        previous = frames
    inner = tuple(crop(f, (span,)).pieces[0].source for f, span in zip(previous, tile, strict=True))
    return [block[inner] for block in state]


def _copied(old: Chunk, fillings: Sequence[Filling]) -> Chunk:
    block = namespace(old).empty(tuple(filling.size for filling in fillings), dtype=old.dtype)
    for _, source, target in boxes([filling.pieces for filling in fillings]):
        block[target] = old[source]
    return block


def _viewed(old: Chunk, cuts: Sequence[Filling]) -> Chunk:
    """Return the ``cuts`` of a block, for reading only: as a view where that can be."""
    if all(len(cut.pieces) == 1 for cut in cuts):
        return old[(*(cut.pieces[0].source for cut in cuts), ...)]
    return _copied(old, cuts)


def _refilled(
    old: Chunk, fillings: Sequence[Filling], first: Chunk, cuts: Sequence[Filling]
) -> Chunk:
    """Return the cells of ``old`` with new ghost cells.

    Those of constants and profiles never change, so they are the ``cuts`` of the ``first`` block.
    """
    block = _copied(old, fillings)
    for axis, filling in enumerate(fillings):
        for place in filling.negated:
            slab = (*[slice(None)] * axis, place)
            block[slab] = -block[slab]
    if any(filling.walls for filling in fillings):
        given = _viewed(first, cuts)
        for axis, filling in enumerate(fillings):
            for _, place in filling.walls:
                slab = (*[slice(None)] * axis, place)
                block[slab] = given[slab]
    return block


def take_step(
    func: Callable[..., Any], scheme: Scheme, operands: Sequence[Chunk], step: int
) -> Sequence[Chunk]:
    """Call ``func`` once, and return its blocks if they are like those of the stepped arrays."""
    shape, count = operands[0].shape, len(scheme.axes)
    result = func(*operands, **({"step": step} if scheme.takes_step else {}))
    if not scheme.returns_tuple:
        result = (result,)
    elif not isinstance(result, tuple | list):
        raise TypeError(
            f"func must return a tuple of {count} blocks, one for each array of x, "
            f"but returned a {type(result).__name__}"
        )
    elif len(result) != count:
        raise ValueError(
            f"func must return {count} blocks, one for each array of x, but returned {len(result)}"
        )
    blocks = []
    for block, meta in zip(result, scheme.metas, strict=False):
        require_type_of(meta, block)
        if block.shape != shape:
            raise ValueError(
                f"func returned shape {block.shape} for a block of shape {shape}; "
                "return the whole padded block, whose outer cells are then discarded"
            )
        if block.dtype not in (meta.dtype, meta.dtype.newbyteorder()):
            raise ValueError(
                f"func returned dtype {block.dtype} for a block of dtype {meta.dtype}; "
                "cast the result, or x beforehand, with astype"
            )
        # Arithmetic on a byte-swapped block gives the machine's own byte order.
        blocks.append(block.astype(meta.dtype, copy=False))
    return blocks
