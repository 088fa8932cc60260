"""Taking one block through several steps of a stencil."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace, on_host
from daskheat.backends.heap import reusing_memory
from daskheat.windows.halo.kernels import (
    Constants,
    Recipe,
    build_block,
    build_profiles,
    rebuild_block,
)
from daskheat.windows.halo.plan import Frame, PaddedAxis, Side, crop, refill, step_frames
from daskheat.windows.plan.geometry import place_in
from daskheat.windows.remedies import require_type_of
from daskheat.windows.stencil.plan import tile_spans

# How many tiles a step is expected to hold at once, for each array.
_TEMPORARIES = 16


@dataclass(frozen=True)
class Scheme:
    """What all tasks of a stencil share. The stepped arrays come first, then the fields."""

    metas: tuple[Chunk, ...]
    #: For each stepped array, its axes and its constants.
    axes: Sequence[tuple[PaddedAxis, ...]]
    constants: Sequence[Constants]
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
    recipes: Sequence[Recipe],
    results: Sequence[Sequence[Any]],
) -> Any:
    """Return ``cells`` after ``steps``: a block, or for coupled arrays a tuple of them.

    One tile goes through all the steps before the next, and so stays in the cache.
    """
    padded = list(map(build_block, scheme.metas, recipes, results))
    layers = list(map(build_profiles, scheme.metas[: len(scheme.axes)], recipes, results))
    held = [scheme.frames(axis, span, len(steps))[0] for axis, span in enumerate(cells)]
    shape = tuple(map(len, cells))
    blocks = [namespace(m).empty(shape, dtype=m.dtype) for m in scheme.metas[: len(scheme.axes)]]
    tile_bytes = math.prod(map(min, shape, scheme.tile)) * blocks[0].dtype.itemsize
    with reusing_memory(tile_bytes if on_host(blocks[0]) else 0, _TEMPORARIES * len(padded)):
        for tile in product(*map(tile_spans, cells, scheme.tile)):
            target = tuple(map(place_in, tile, cells))
            stepped = _advance_tile(func, scheme, padded, layers, held, tile, steps)
            for block, values in zip(blocks, stepped, strict=True):
                block[target] = values
    return tuple(blocks) if scheme.returns_tuple else blocks[0]


def _advance_tile(
    func: Callable[..., Any],
    scheme: Scheme,
    padded: Sequence[Chunk],
    layers: Sequence[dict[Side, Chunk]],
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
        # Always new, contiguous blocks: func may write to them, and what it returned may be
        # read-only, shared between the arrays, or not ours at all.
        if number:
            state = [
                rebuild_block(
                    state[i],
                    list(map(refill, scheme.axes[i], previous, frames)),
                    scheme.constants[i],
                    partial(_layer, layers[i], held, frames),
                )
                for i in range(count)
            ]
        else:
            state = [rebuild_block(x, list(map(crop, held, frames))) for x in padded[:count]]
        fields = [_read_only(field, held, frames) for field in padded[count:]]
        if scheme.check:
            scheme.check(func, scheme, tile, [*state, *fields], step)
        state = take_step(func, scheme, state, fields, step)
        previous = frames
    inner = tuple(crop(f, (span,)).pieces[0].source for f, span in zip(previous, tile, strict=True))
    return [block[inner] for block in state]


def take_step(
    func: Callable[..., Any],
    scheme: Scheme,
    state: Sequence[Chunk],
    fields: Sequence[Chunk],
    step: int,
) -> Sequence[Chunk]:
    """Call ``func`` once, and return its blocks if they are like those of ``state``."""
    shape = state[0].shape
    result = func(*state, *fields, **({"step": step} if scheme.takes_step else {}))
    return _checked(result, scheme, shape)


def _layer(
    layers: dict[Side, Chunk], held: Sequence[Frame], frames: Sequence[Frame], side: Side
) -> Chunk:
    """Cut ``frames`` out of the layer of a profile."""
    fillings = list(map(crop, held, frames))
    fillings[side.axis] = crop((range(1),), (range(1),))
    return rebuild_block(layers[side], fillings)


def _read_only(field: Chunk, held: Sequence[Frame], frames: Sequence[Frame]) -> Chunk:
    """Cut ``frames`` out of a field, so that ``func`` cannot change it."""
    fillings = list(map(crop, held, frames))
    if all(len(filling.pieces) == 1 for filling in fillings):
        block = field[(*(filling.pieces[0].source for filling in fillings), ...)]
    else:
        block = rebuild_block(field, fillings)
    return backend(block).protected(block)


def _checked(result: Any, scheme: Scheme, shape: tuple[int, ...]) -> Sequence[Chunk]:
    count = len(scheme.axes)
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
