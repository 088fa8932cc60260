"""Rank ids, and the axes that they name. A flattened rank names several."""

from collections.abc import Iterable, Sequence
from typing import Any

from daskheat.core.arguments import as_int
from daskheat.fibers.table import LARGEST_COORDINATE
from daskheat.indexing.cuts import spans

#: For each rank, the names of its axes.
Ranks = tuple[tuple[str, ...], ...]
#: NumPy's limit on dimensions, which the grid of blocks has one of for each axis.
MOST_AXES = 64
#: An entry's coordinates, one for each rank, and its value.
Item = tuple[tuple[Any, ...], Any]


class MergedId(list[str]):
    """The id of ranks that fibertree flattened to one integer: a list, yet of one axis."""


class MergedName(str):
    """The name of that axis."""

    parts: tuple[str, ...]

    @classmethod
    def of(cls, parts: Iterable[str]) -> "MergedName":
        """Name the axis that the ranks ``parts`` became."""
        name = cls("+".join(parts := tuple(parts)))
        name.parts = parts
        return name


def with_suffix(name: str, suffix: str) -> str:
    """Return an axis's name with ``suffix`` after it, or after each of its parts."""
    if isinstance(name, MergedName):
        return MergedName.of(part + suffix for part in name.parts)
    return name + suffix


def as_rank(rank_id: Any) -> tuple[str, ...]:
    """Return the names of the axes of one rank id: a string, or a list of them if flattened."""
    names = tuple(rank_id) if isinstance(rank_id, list | tuple) else (rank_id,)
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError(f"a rank id must be a string or a list of strings, got {rank_id!r}")
    if isinstance(rank_id, MergedId):
        return (MergedName.of(names),)
    return tuple(name if isinstance(name, MergedName) else str(name) for name in names)


def own_rank(ranks: Ranks, rank: tuple[str, ...]) -> tuple[str, ...]:
    """Return the one among ``ranks`` that was merged from the parts ``rank``, or else ``rank``."""
    return next((own for own in ranks if id_of(own) == list(rank)), rank)


def as_ranks(rank_ids: Any) -> Ranks:
    """Check a list of rank ids."""
    if not isinstance(rank_ids, list | tuple):
        raise TypeError(f"rank_ids must be a list such as ['M', 'K'], got {rank_ids!r}")
    ranks = tuple(map(as_rank, rank_ids))
    names = axis_names(ranks)
    if len(set(names)) < len(names):
        raise ValueError(f"rank ids must be distinct, got {ids_of(ranks)}")
    if len(names) > MOST_AXES:
        raise ValueError(f"a tensor has at most {MOST_AXES} ranks, got {len(names)}")
    return ranks


def axis_names(ranks: Iterable[Sequence[str]]) -> list[str]:
    """Return the name of each axis."""
    return [name for rank in ranks for name in rank]


def axes_of(ranks: Ranks) -> list[range]:
    """Return each rank's axes."""
    return spans(map(len, ranks))


def id_of(rank: Sequence[str]) -> Any:
    """Return a rank's id as users see it."""
    if len(rank) > 1:
        return list(rank)
    return MergedId(rank[0].parts) if isinstance(rank[0], MergedName) else rank[0]


def ids_of(ranks: Ranks) -> list[Any]:
    """Return the rank ids as users see them."""
    return list(map(id_of, ranks))


def default_ids(widths: Sequence[int]) -> list[Any]:
    """Return the ids ``R{n-1}`` … ``R0`` for ranks of these many axes each."""
    names = [f"R{i}" for i in reversed(range(sum(widths)))]
    return [id_of(names[axes.start : axes.stop]) for axes in spans(widths)]


def by_rank(ranks: Ranks, per_axis: Sequence[Any]) -> list[Any]:
    """Group one item for each axis into one for each rank: a tuple where it is flattened."""
    return [
        per_axis[axes.start] if len(axes) == 1 else tuple(per_axis[axes.start : axes.stop])
        for axes in axes_of(ranks)
    ]


def by_axis(per_rank: Iterable[Any]) -> list[Any]:
    """Undo `by_rank`."""
    return [x for item in per_rank for x in (item if isinstance(item, list | tuple) else [item])]


def depth_of(ranks: Ranks, rank_id: Any) -> int:
    """Return where a rank is."""
    if (rank := own_rank(ranks, as_rank(rank_id))) not in ranks:
        raise ValueError(f"there is no rank {rank_id!r}; the rank ids are {ids_of(ranks)}")
    return ranks.index(rank)


def choose_depth(ranks: Ranks, depth: Any, rank_id: Any = None, count: int = 1) -> int:
    """Return the depth given by number or by id, with room for ``count`` ranks from there."""
    depth = as_int(depth, "depth")
    if rank_id is not None:
        named = depth_of(ranks, rank_id)
        if depth not in (0, named, named - len(ranks)):
            raise ValueError(f"depth={depth} is not rank_id={rank_id!r}; pass only one of them")
        return named
    position = depth + len(ranks) if depth < 0 else depth
    if not 0 <= position <= len(ranks) - count:
        raise ValueError(
            f"this needs {count} rank(s) from depth={depth} on, "
            f"but the rank ids are {ids_of(ranks)}"
        )
    return position


def as_coordinate(value: Any, name: str, minimum: int = 0) -> int:
    """Return an integer that fits in a coordinate."""
    if (number := as_int(value, name, minimum)) > LARGEST_COORDINATE + 1:
        raise ValueError(f"{name} must be below 2**63, got {number}")
    return number


def as_coordinates(values: Any, name: str, minimum: int = 0) -> tuple[int, ...]:
    """Return a list of integers that each fit in a coordinate."""
    if not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a list of integers, got {values!r}")
    return tuple(as_coordinate(value, f"each of {name}", minimum) for value in values)


def depths_of(ranks: Ranks, rank_ids: Any) -> list[int]:
    """Return where the ranks are that a string, a list of ids or ``None`` (all) names."""
    if rank_ids is None:
        return list(range(len(ranks)))
    wanted = rank_ids if isinstance(rank_ids, list | tuple) else [rank_ids]
    return [depth_of(ranks, rank_id) for rank_id in wanted]


def as_shape(shape: Any, ranks: Ranks) -> tuple[int, ...] | None:
    """Return a declared shape with an extent for each axis."""
    if shape is None:
        return None
    if not isinstance(shape, list | tuple):
        raise TypeError(f"shape must be a list with an extent for each rank, got {shape!r}")
    if [len(by_axis([extent])) for extent in shape] != list(map(len, ranks)):
        raise ValueError(f"shape {list(shape)} does not match the rank ids {ids_of(ranks)}")
    return tuple(as_coordinate(extent, "each extent of shape") for extent in by_axis(shape))
