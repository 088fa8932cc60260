"""Reading fibertree's tensor files into flat arrays, with no object for each entry."""

import io
import math
import os
import re
from array import array
from collections import deque
from operator import ge
from pathlib import Path
from typing import IO, Any

import numpy as np
import yaml

from daskheat.fibers.blocks import Blocks
from daskheat.fibers.files.document import (
    LIST,
    MAPPING,
    PLAIN,
    Document,
    Event,
    Fault,
    syntax_fault,
)
from daskheat.fibers.files.trees import Level, Tree, Values, from_tree
from daskheat.fibers.ranks import MergedName, Ranks, as_ranks, by_axis, by_rank, id_of, ids_of
from daskheat.fibers.table import GREATEST, LARGEST_COORDINATE, sort_keys

MOST_BYTES = 2**26
#: Coordinates of all ranks together. With its payload each takes four bytes or more, so only
#: aliases bring a file past this, and those are counted without being expanded.
MOST_ENTRIES = MOST_BYTES // 4

# YAML 1.2's core schema.
_BOOLEANS = {form(str(b)): b for b in (False, True) for form in (str, str.lower, str.upper)}
_DECIMAL = re.compile(r"[-+]?[0-9]{1,400}")
_OTHER_BASE = re.compile(r"0o[0-7]{1,400}|0x[0-9a-fA-F]{1,200}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
# Nearly all scalars look like these, which are too short to need a check of their range.
_is_short_index = re.compile(r"[0-9]{1,18}").fullmatch
_short_number = re.compile(r"-?[0-9]{1,18}(\.[0-9]*(?:[eE][-+]?[0-9]{1,2})?)?").fullmatch

#: Where a list starts in its level, its length, and the coordinates in it, aliases expanded.
_Span = tuple[int, int, int]


def read(path: str | os.PathLike[str]) -> tuple[Ranks, Blocks, str]:
    """Return a file's ranks, entries and name. A fault is a `ValueError` that names its place."""
    with Path(path).open("rb") as opened:
        # A pipe or a device has no size, and cannot be read twice.
        file: IO[bytes] = (
            opened if Path(path).is_file() else io.BytesIO(opened.read(MOST_BYTES + 1))
        )
        if file.seek(0, os.SEEK_END) > MOST_BYTES:
            raise ValueError(f"{path}: the file is larger than the limit of {MOST_BYTES:,} bytes")
        try:
            return _contents(file)
        except yaml.YAMLError as error:
            file.seek(0)
            raise ValueError(f"{path}, {syntax_fault(error, file.read())}") from None
        except Fault as fault:
            raise ValueError(f"{path}, {fault}") from None


def _contents(file: IO[bytes]) -> tuple[Ranks, Blocks, str]:
    found = (reader := _Reader(file)).tensor()
    if found["root"] is None:
        # The root came before the rank ids, which tell its depth.
        found = (reader := _Reader(file, found["rank_ids"])).tensor()
    shape = reader.checked_shape(*found["shape"]) if found.get("shape") else None
    ranks, levels = tuple(reader.ranks), reader.levels()
    largest = [c for level in levels for c in level.coords.max(axis=0, initial=-1)]
    if shape is not None and any(map(ge, largest, shape)):
        # The shape may follow the root, so it takes another pass to raise this at its place.
        _Reader(file, ranks, by_rank(ranks, shape)).tensor()
    values, default = reader.values.finish(found.get("default", 0), found["root"])
    return ranks, from_tree(Tree(levels, values), shape, default), found.get("name", "")


class _Reader(Document):
    """The readers of a tensor's parts. ``ranks`` and ``shape`` come from an earlier pass."""

    def __init__(self, file: IO[bytes], ranks: Ranks | None = None, shape: Any = None) -> None:
        super().__init__(file)
        self._known_ranks, self._known_shape = ranks, shape
        self.values = Values()

    def tensor(self) -> dict[str, Any]:
        """Read the file. Return what the reader of each key of ``tensor`` gave."""
        events, found = self.events, None
        try:
            for node in events:
                if not self.read(Event.is_null, node):
                    if found is not None:
                        problem = "a second document starts here; keep one tensor in each file"
                        raise node.fault(problem)
                    found = self.read(self._file, node)
        except Fault:
            # A fault in the YAML comes first, since it may be the cause of one in the tensor.
            deque(events, maxlen=0)
            raise
        if found is None:
            raise Fault("line 1: the file is empty; it needs the key 'tensor'")
        return found

    def levels(self) -> tuple[Level, ...]:
        """Return the fibers that were read."""
        columns = zip(self.ranks, self._fibers, self._coords, self._children, strict=True)
        return tuple(
            Level(np.asarray(f).reshape(-1, 3), np.asarray(c).reshape(-1, len(r)), np.asarray(p))
            for r, f, c, p in columns
        )

    def checked_shape(self, node: Event, extents: list[list[int]]) -> tuple[int, ...]:
        """Return the extent of each axis, if the extents of the ranks suit them."""
        if len(extents) != len(self.ranks):
            raise node.fault(f"shape has {len(extents)} extents for the rank ids {self._ids()}")
        for depth, parts in enumerate(extents):
            self._require_width(node, "the extent", parts, depth)
        return tuple(by_axis(extents))

    def _ids(self) -> list[Any]:
        return ids_of(tuple(self.ranks))

    def _file(self, node: Event) -> Any:
        return self.mapping(node, "the file", {"tensor": self._tensor})["tensor"]

    def _tensor(self, node: Event) -> dict[str, Any]:
        optional = {"shape": self._shape, "name": self._name, "default": self._default}
        readers = {"rank_ids": self._rank_ids, "root": self._root, **optional}
        return self.mapping(node, "tensor", readers, optional=optional)

    def _rank_ids(self, node: Event) -> Ranks:
        ranks: Ranks = ()
        # Checked one by one, so that aliases cannot multiply a long list.
        for item in self.items(node, "rank_ids"):
            try:
                ranks = as_ranks([*ranks, self.read(self._rank_id, item)])
            except ValueError as error:
                raise item.fault(str(error)) from None
        if self._known_ranks is None:
            self._known_ranks = ranks
        return ranks

    def _rank_id(self, node: Event) -> list[str]:
        parts = self.items(node, "a rank id") if node.kind == LIST else [node]
        names = [self.read(self._axis_name, part) for part in parts]
        if not names:
            raise node.fault("a rank id is missing")
        return names

    def _axis_name(self, node: Event) -> str:
        if node.kind == PLAIN and not node.text:
            raise node.fault("a rank id is missing")
        return self.text(node, "a rank id")

    def _shape(self, node: Event) -> tuple[Event, list[list[int]]] | None:
        if node.is_null():
            return None
        items = self.items(node, "shape")
        return node, [self.read(self._index, item, "an extent", GREATEST) for item in items]

    def _name(self, node: Event) -> str:
        return "" if node.is_null() else self.text(node, "name")

    def _default(self, node: Event) -> Any:
        return self._value(node, "default")

    def _root(self, node: Event) -> Event | None:
        """Read the tree and return its place, unless the rank ids are yet to come."""
        if self._known_ranks is None:
            self.skip(node)
            return None
        self.ranks = list(self._known_ranks)
        # The columns of each rank's `Level`.
        self._fibers, self._coords, self._children = (
            [array(code) for _ in self.ranks] for code in "iqi"
        )
        _, count, _ = self._payloads(node, -1, "root")
        if count != 1:
            raise node.fault(f"root must be a list of one item, got {count}")
        return node

    def _item(self, node: Event, depth: int) -> tuple[int, int]:
        """Read ``{fiber: ...}``. Return the fiber's number and its count of coordinates."""
        if node.kind != MAPPING:
            ids = self._ids()
            problem = f"rank_ids {ids} need a fiber of rank {ids[depth]!r} here, got {node}"
            raise node.fault(f"wrong depth: {problem}")
        number, count = self.mapping(node, "this item", {"fiber": self._fiber}, depth)["fiber"]
        if count > MOST_ENTRIES:
            problem = f"with aliases expanded, this passes the limit of {MOST_ENTRIES:,} entries"
            raise node.fault(problem)
        return number, count

    def _fiber(self, node: Event, depth: int) -> tuple[int, int]:
        readers = {"coords": self._coordinates, "payloads": self._payloads}
        found = self.mapping(node, "a fiber", readers, depth)
        (row, length, here), (payload, payloads, below) = found["coords"], found["payloads"]
        if length != payloads:
            raise node.fault(f"the fiber has {length} coords but {payloads} payloads")
        self._fibers[depth].extend((row, payload, length))
        return len(self._fibers[depth]) // 3 - 1, here + below

    def _payloads(self, node: Event, depth: int, what: str = "payloads") -> _Span:
        """Read the payloads of a fiber at ``depth``. The root is such a list, at depth -1."""
        if depth + 1 == len(self.ranks):
            return self._values(node, what)
        children, below = self._children[depth] if depth >= 0 else array("i"), 0
        start = len(children)
        for item in self.items(node, what):
            number, count = self.read(self._item, item, depth + 1)
            children.append(number)
            below += count
        return start, len(children) - start, below

    def _values(self, node: Event, what: str) -> _Span:
        values, batch = self.values, self.values.batch
        start = values.stored + len(batch)
        for item in self.items(node, what):
            if item.kind == PLAIN and (match := _short_number(item.text)):
                batch.append(float(item.text) if match.lastindex else int(item.text))
            else:
                batch.append(self.read(self._value, item, "a payload"))
            if len(batch) == values.BATCH:
                values.store()
        return start, values.stored + len(batch) - start, 0

    def _value(self, node: Event, what: str) -> Any:
        if node.kind != MAPPING:
            return _real(node, what)
        readers = {"real": _real, "imag": _real, "fiber": self._too_deep}
        parts = self.mapping(node, what, readers, what, optional=readers)
        if parts.keys() != {"real", "imag"}:
            raise node.fault(f"{what} must be a number or {{real, imag}}, got another mapping")
        return complex(parts["real"], parts["imag"])

    def _too_deep(self, node: Event, what: str) -> None:
        raise node.fault(f"wrong depth: {what} must be a number, got a fiber; check rank_ids")

    def _index(self, node: Event, what: str, largest: int) -> list[int]:
        """Read a coordinate or an extent: an integer, or a list of them for a flattened rank."""
        if node.kind != LIST:
            return [_integer(node, what, largest)]
        parts = [self.read(_integer, part, what, largest) for part in self.items(node, what)]
        if len(parts) < 2:
            raise node.fault(f"{what} must be an integer or a list of two or more, got {parts}")
        return parts

    def _require_width(self, node: Event, what: str, parts: list[int], depth: int) -> None:
        rank = self.ranks[depth]
        # Only its first coordinate, or else its extent, shows a rank flattened to one integer.
        if len(parts) == 1 < len(rank) and not self._coords[depth]:
            self.ranks[depth] = (MergedName.of(rank),)
        elif len(parts) != len(rank):
            form = "an integer" if len(rank) == 1 else f"a list of {len(rank)} integers"
            raise node.fault(f"{what} of rank {id_of(rank)!r} must be {form}, got {parts[:9]}")

    def _coordinates(self, node: Event, depth: int) -> _Span:
        coords, shape = self._coords[depth], self._known_shape
        start, is_plain = len(coords), len(self.ranks[depth]) == 1
        # Only a list out of order can repeat a coordinate. From the first such one on, keep lines
        # and columns for the error message.
        previous: list[int] = []
        places = array("I")
        for item in self.items(node, "coords"):
            if is_plain and item.kind == PLAIN and _is_short_index(item.text):
                parts = [int(item.text)]
            else:
                parts = self.read(self._index, item, "a coordinate", LARGEST_COORDINATE)
                self._require_width(item, "a coordinate", parts, depth)
            if shape and any(map(ge, parts, by_axis([shape[depth]]))):
                coordinate = f"{_shown(parts)} of rank {self._ids()[depth]!r}"
                raise item.fault(f"the coordinate {coordinate} is outside the shape {shape}")
            coords.fromlist(parts)
            if places or parts <= previous:
                places.extend((item.line, item.column))
            previous = parts
        width = len(self.ranks[depth])
        if places:
            _require_distinct(np.asarray(coords[start:]).reshape(-1, width), places)
        return start // width, (len(coords) - start) // width, len(coords) - start


def _number(node: Event) -> bool | int | float | None:
    """Return the number that a node spells, if it does."""
    if node.kind != PLAIN:
        return None
    if _DECIMAL.fullmatch(node.text):
        return int(node.text)
    if _FLOAT.fullmatch(node.text):
        return float(node.text)
    if _NOT_FINITE.fullmatch(node.text):
        return float(node.text.replace(".", ""))
    return int(node.text, 0) if _OTHER_BASE.fullmatch(node.text) else _BOOLEANS.get(node.text)


def _real(node: Event, what: str) -> bool | int | float:
    if (number := _number(node)) is None:
        raise node.fault(f"{what} must be a number such as 2, 0.5 or 1e-3, got {node}")
    if isinstance(number, int) and not -(2**63) <= number < 2**64:
        raise node.fault(f"{what} does not fit in 64 bits; write {node} as a float")
    if math.isinf(number) and "inf" not in node.text.lower():
        raise node.fault(f"{what} is too large for a float, got {node}")
    return number


def _integer(node: Event, what: str, largest: int) -> int:
    if type(number := _number(node)) is not int:
        raise node.fault(f"{what} must be an integer, got {node}")
    if not 0 <= number <= largest:
        problem = "negative" if number < 0 else f"above the limit of {largest}"
        raise node.fault(f"{what} is {problem}: {number}")
    return number


def _shown(parts: list[int]) -> Any:
    return parts[0] if len(parts) == 1 else tuple(parts)


def _require_distinct(rows: np.ndarray, places: "array[int]") -> None:
    """Refuse a repeated coordinate. ``places`` are the lines and columns of the last ones."""
    keys = sort_keys(rows.T)
    order = np.argsort(keys, kind="stable")
    if len(repeats := order[1:][np.diff(keys[order]) == 0]):
        row = int(repeats.min())
        place = Event(PLAIN, "", *np.asarray(places).reshape(-1, 2)[row - len(rows)].tolist())
        raise place.fault(f"the coordinate {_shown(rows[row].tolist())} is repeated in its fiber")
