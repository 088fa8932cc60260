"""Building a block with its ghost cells."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from daskheat.backends.chunks import Chunk, namespace, require_dense_chunk
from daskheat.backends.copies import take
from daskheat.indexing.pieces import Index, boxes
from daskheat.windows.halo.plan import Filling, Side

#: The ``(before, after)`` constants of each axis. A `Side` stands for the profile there.
Constants = Sequence[tuple[Any, Any]]

#: Slabs of a block, each with the constant or profile that fills it, or ``None`` to negate it.
Walls = list[tuple[Index, Any]]


@dataclass(frozen=True)
class Recipe:
    """How to make one block of the results that a task fetches."""

    #: A side of ``None`` is not known in advance.
    shape: tuple[int | None, ...]
    #: The number of a result, the member to take if that is a tuple, the source and the target.
    copies: list[tuple[int, int | None, Index, Index]]
    walls: Walls
    #: How to make one layer of each profile that the block touches, of the same results.
    profiles: dict[Side, "Recipe"] = field(default_factory=dict)


def walls_of(fillings: Sequence[Filling], constants: Constants) -> Walls:
    """List the slabs to fill or negate. Later axes come last, as in `numpy.pad`."""
    walls: Walls = []
    for axis, filling in enumerate(fillings):
        if filling.walls or filling.negated:
            lead = (slice(None),) * axis
            walls += [((*lead, place), constants[axis][end]) for end, place in filling.walls]
            walls += [((*lead, place), None) for place in filling.negated]
    return walls


def _finish(block: Chunk, walls: Walls, profile: Callable[[Side], Chunk] | None) -> Chunk:
    for slab, value in walls:
        if value is None:
            block[slab] = -block[slab]
        else:
            block[slab] = profile(value) if profile and isinstance(value, Side) else value
    return block


def _member(result: Any, member: int | None) -> Chunk:
    chunk = result if member is None else result[member]
    # An array's meta can be wrong, and assignment would drop a mask silently.
    require_dense_chunk(chunk)
    return chunk


def cut_edges(result: Any, member: int | None, sources: Sequence[Index]) -> tuple[Chunk, ...]:
    """Copy out all the strips of one chunk that other tasks need."""
    chunk = _member(result, member)
    return tuple(take(chunk, source) for source in sources)


def build_block(like: Chunk, recipe: Recipe, results: Sequence[Any]) -> Chunk:
    """Return a new block of the type and dtype of ``like``, which also gives unknown sides."""
    shape = [like.shape[axis] if n is None else n for axis, n in enumerate(recipe.shape)]
    block = namespace(like).empty(tuple(shape), dtype=like.dtype)
    for number, member, source, target in recipe.copies:
        block[target] = _member(results[number], member)[source]
    layers = build_profiles(like, recipe, results)
    return _finish(block, recipe.walls, layers.__getitem__)


def build_profiles(like: Chunk, recipe: Recipe, results: Sequence[Any]) -> dict[Side, Chunk]:
    """Return a layer of each profile that a block touches, with the type and dtype of ``like``."""
    layers = {}
    for side, own in recipe.profiles.items():
        # A profile may be on the host while the array is on a device.
        used = {number for number, *_ in own.copies}
        moved = [
            namespace(like).asarray(_member(result, None)) if number in used else None
            for number, result in enumerate(results)
        ]
        layers[side] = build_block(like, own, moved)
    return layers


def rebuild_block(
    old: Chunk,
    fillings: Sequence[Filling],
    constants: Constants = (),
    profile: Callable[[Side], Chunk] | None = None,
) -> Chunk:
    """Return a new block filled from the one block ``old``, and from each ``profile``'s layer."""
    block = namespace(old).empty(tuple(filling.size for filling in fillings), dtype=old.dtype)
    for _, source, target in boxes([filling.pieces for filling in fillings]):
        block[target] = old[source]
    return _finish(block, walls_of(fillings, constants), profile)
