"""Reading the fibers under a file's ``root`` into flat arrays, with no object for each entry."""

import re
from array import array
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from daskheat.fibers.files.events import (
    END,
    MAPPING,
    PLAIN,
    SHARED,
    Event,
    Events,
    fault_at,
)
from daskheat.fibers.files.format import MOST_ENTRIES
from daskheat.fibers.files.nodes import Document, Node, as_index, as_value, require_list, skip
from daskheat.fibers.kernels.table import GREATEST, LARGEST_COORDINATE, sort_keys
from daskheat.fibers.kernels.trees import Level, Tree
from daskheat.fibers.payload import needs_unsigned
from daskheat.fibers.ranks import MergedName, Ranks, by_rank, id_of, ids_of

#: Where a list starts in its level, its length, and the coordinates below it, aliases expanded.
_ListSpan = tuple[int, int, int]

# Nearly all scalars look like these, which are too short to need a check of their range.
_is_short_index = re.compile(r"[0-9]{1,18}").fullmatch
_short_number = re.compile(r"-?[0-9]{1,18}(\.[0-9]*(?:[eE][-+]?[0-9]{1,2})?)?").fullmatch

# How many numbers are collected in a Python list before they become an array.
_BATCH = 1024


class Values:
    """The lowest rank's payloads, in the narrowest of bool, 64-bit integer, float and complex."""

    def __init__(self) -> None:
        self.batch: list[Any] = []
        self.stored = 0
        self._parts: list[np.ndarray] = []
        #: Extremes of the batches, which are enough to choose the dtype of all values.
        self._samples: list[Any] = []

    def store(self) -> None:
        """Turn the batch into an array."""
        if needs_unsigned(self.batch):
            self._samples += min(self.batch), max(self.batch)
            self._parts.append(np.array(self.batch, np.uint64 if self._samples[-2] >= 0 else float))
        elif self.batch:
            self._parts.append(np.array(self.batch))
            self._samples.append(self._parts[-1].min().item())
        self.stored += len(self.batch)
        self.batch.clear()

    def finish(self, default: Any, root: Node) -> tuple[np.ndarray, Any]:
        """Return all values and the default, which are unsigned if one of them must be."""
        self.store()
        numbers, dtype = [default, *self._samples], np.array(self._samples).dtype
        if needs_unsigned(numbers):
            if min(numbers) < 0:
                raise root.fault(
                    f"no 64-bit integer type holds both {min(numbers)} and {max(numbers)}"
                )
            default, dtype = np.uint64(default), np.dtype(np.uint64)
        parts = [np.zeros(0, dtype), *self._parts]
        return np.concatenate(parts, dtype=dtype, casting="unsafe"), default


class TreeReader:
    """Reads fibers off a stream of events. A shared node is read once for each use and depth.

    Without a shape, a rank with a list for its id takes the form of its first coordinate.
    """

    def __init__(self, document: Document, ranks: Ranks, shape: tuple[int, ...] | None) -> None:
        self.ranks, self.values = list(ranks), Values()
        self._document = document
        self._shape = None if shape is None else by_rank(ranks, shape)
        self._fibers = [array("i") for _ in ranks]
        self._coords = [array("q") for _ in ranks]
        self._children = [array("i") for _ in ranks]
        self._shared: dict[tuple[str, str, int], Any] = {}

    def read(self, first: Event, events: Events) -> None:
        """Read the one item of ``root``."""
        if self.ranks:
            self._once(self._item, first, events, 0)
        else:
            self.values.batch.append(self._value(first, events, 0))

    def agrees_with(self, ranks: Ranks, shape: tuple[int, ...]) -> bool:
        """Tell whether what was read fits a shape that came after it."""
        if tuple(self.ranks) != ranks:
            return False
        largest = [c for level in self._levels() for c in level.coords.max(axis=0, initial=-1)]
        return all(c < extent for c, extent in zip(largest, shape, strict=True))

    def finish(self, default: Any, root: Node) -> tuple[Tree, Any]:
        """Return the tree, and the default in a type that suits its values."""
        values, default = self.values.finish(default, root)
        return Tree(self._levels(), values), default

    def _levels(self) -> tuple[Level, ...]:
        columns = zip(self.ranks, self._fibers, self._coords, self._children, strict=True)
        return tuple(
            Level(np.asarray(f).reshape(-1, 3), np.asarray(c).reshape(-1, len(r)), np.asarray(p))
            for r, f, c, p in columns
        )

    def _once(self, read: Callable[..., Any], first: Event, events: Events, depth: int) -> Any:
        if first[0] != SHARED:
            return read(first, events, depth)
        if (key := (first[1], read.__name__, depth)) not in self._shared:
            self._shared[key] = read(*self._document.opened(first, events), depth)
        return self._shared[key]

    def _item(self, first: Event, events: Events, depth: int) -> tuple[int, int]:
        """Read ``{fiber: ...}``. Return the fiber's number and its count of coordinates."""
        if first[0] != MAPPING:
            ids = ids_of(tuple(self.ranks))
            raise Node(*first).fault(
                f"wrong depth: rank_ids {ids} need a fiber of rank {ids[depth]!r} here, "
                f"got {Node(*first).describe()}"
            )
        for key, value in self._document.members(first, events, "this item", ["fiber"]):
            if key == "fiber":
                fiber = self._once(self._fiber, value, events, depth)
            else:
                skip(value, events)
        if fiber[1] > MOST_ENTRIES:
            problem = f"with aliases expanded, this passes the limit of {MOST_ENTRIES:,} entries"
            raise Node(*first).fault(problem)
        return fiber

    def _fiber(self, first: Event, events: Events, depth: int) -> tuple[int, int]:
        for key, value in self._document.members(first, events, "a fiber", ["coords", "payloads"]):
            if key == "coords":
                coords = self._once(self._coordinates, value, events, depth)
            elif key == "payloads":
                read = self._items if depth + 1 < len(self.ranks) else self._values
                payloads = self._once(read, value, events, depth)
            else:
                skip(value, events)
        if coords[1] != payloads[1]:
            raise Node(*first).fault(f"the fiber has {coords[1]} coords but {payloads[1]} payloads")
        fibers = self._fibers[depth]
        fibers.extend((coords[0], payloads[0], coords[1]))
        return len(fibers) // 3 - 1, coords[1] * len(self.ranks[depth]) + payloads[2]

    def _items(self, first: Event, events: Events, depth: int) -> _ListSpan:
        require_list(first, "payloads")
        children, below = self._children[depth], 0
        start = len(children)
        while (event := next(events))[0] != END:
            number, count = self._once(self._item, event, events, depth + 1)
            children.append(number)
            below += count
        return start, len(children) - start, below

    def _value(self, first: Event, events: Events, _: int) -> Any:
        node = self._document.take(first, events)
        if node.kind == MAPPING and "fiber" in node.value:
            ids = ids_of(tuple(self.ranks))
            raise node.fault(f"wrong depth: rank_ids {ids} need a number here, got a fiber")
        return as_value(node, "a payload")

    def _values(self, first: Event, events: Events, _: int) -> _ListSpan:
        require_list(first, "payloads")
        values, batch = self.values, self.values.batch
        start = values.stored + len(batch)
        for event in events:
            if event[0] == PLAIN and (match := _short_number(event[1])):
                batch.append(float(event[1]) if match.lastindex else int(event[1]))
            elif event[0] == END:
                break
            else:
                batch.append(self._once(self._value, event, events, 0))
            if len(batch) == _BATCH:
                values.store()
        return start, values.stored + len(batch) - start, 0

    def _coordinate(self, first: Event, events: Events, depth: int) -> list[int]:
        node, rank = self._document.take(first, events), self.ranks[depth]
        if node.kind == PLAIN and len(rank) > 1 and self._shape is None and not self._coords[depth]:
            rank = self.ranks[depth] = (MergedName.of(rank),)
        parts = as_index(node, rank, "a coordinate", LARGEST_COORDINATE)
        if self._shape is not None:
            extents = self._shape[depth] if len(rank) > 1 else [self._shape[depth]]
            if any(map(int.__ge__, parts, extents)):
                raise node.fault(
                    f"the coordinate {_shown(parts)} of rank {id_of(rank)!r} "
                    f"is outside the shape {self._shape}"
                )
        return parts

    def _coordinates(self, first: Event, events: Events, depth: int) -> _ListSpan:
        require_list(first, "coords")
        coords = self._coords[depth]
        start, extent = len(coords), 0
        if len(self.ranks[depth]) == 1:
            extent = GREATEST if self._shape is None else self._shape[depth]
        # Only a list out of order can repeat a coordinate. From the first such one on, keep lines
        # and columns for the error message.
        previous: list[int] = []
        places = array("I")
        for event in events:
            if event[0] == PLAIN and _is_short_index(event[1]) and (c := int(event[1])) < extent:
                parts = [c]
            elif event[0] == END:
                break
            else:
                parts = self._once(self._coordinate, event, events, depth)
            coords.fromlist(parts)
            if places or parts <= previous:
                places.extend(event[2:])
            previous = parts
        width = len(self.ranks[depth])
        if places:
            _require_distinct(coords[start:], width, places)
        return start // width, (len(coords) - start) // width, 0


def _shown(parts: Sequence[int]) -> Any:
    return parts[0] if len(parts) == 1 else tuple(parts)


def _require_distinct(coords: "array[int]", width: int, places: "array[int]") -> None:
    """Refuse a repeated coordinate. ``places`` are the lines and columns of the last ones."""
    rows = np.asarray(coords).reshape(-1, width)
    keys = sort_keys(rows.T)
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    if len(repeats := order[1:][keys[1:] == keys[:-1]]):
        row = int(repeats.min())
        line, column = np.asarray(places).reshape(-1, 2)[row - len(rows)].tolist()
        problem = f"the coordinate {_shown(rows[row].tolist())} is repeated in its fiber"
        raise fault_at(line, column, problem)
