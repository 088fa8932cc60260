"""Small parts of a YAML document as trees that remember places, and the values that they spell."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

from daskheat.fibers.files.events import (
    END,
    LIST,
    MAPPING,
    PLAIN,
    SHARED,
    TEXT,
    Event,
    Events,
    Fault,
    Stream,
    fault_at,
)
from daskheat.fibers.ranks import id_of

# YAML 1.2's core schema.
_NULLS = {"", "~", "null", "Null", "NULL"}
_BOOLEANS = {form(str(b)): b for b in (False, True) for form in (str, str.lower, str.upper)}
_DECIMAL = re.compile(r"[-+]?[0-9]{1,400}")
_OTHER_BASE = re.compile(r"0o[0-7]{1,400}|0x[0-9a-fA-F]{1,200}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")

# How many characters of a scalar an error message shows.
_QUOTED_LENGTH = 40


class Node(NamedTuple):
    """A scalar's text, a list of nodes or a dict of them. An alias is its anchor's node."""

    kind: int
    value: Any
    line: int
    column: int

    def fault(self, problem: str) -> Fault:
        """Return an error at this place."""
        return fault_at(self.line, self.column, problem)

    def describe(self) -> str:
        """Say briefly what this is."""
        if self.kind in (LIST, MAPPING):
            return "a list" if self.kind == LIST else "a mapping"
        if self.kind == TEXT:
            return f"the text {self.value[:_QUOTED_LENGTH]!r}"
        return "nothing" if self.is_null() else repr(self.value[:_QUOTED_LENGTH])

    def is_null(self) -> bool:
        """Tell whether this is YAML's null."""
        return self.kind == PLAIN and self.value in _NULLS

    def number(self) -> bool | int | float | None:
        """Return the number that this spells, if it does."""
        text = self.value
        if self.kind != PLAIN:
            return None
        if _DECIMAL.fullmatch(text):
            return int(text)
        if _FLOAT.fullmatch(text):
            return float(text)
        if _NOT_FINITE.fullmatch(text):
            return float(text.replace(".", ""))
        return int(text, 0) if _OTHER_BASE.fullmatch(text) else _BOOLEANS.get(text)


class Document(Stream):
    """Takes nodes off a file's events. ``first`` is always the first event of a node."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self._taken: dict[tuple[str, int], Node] = {}

    def members(
        self, first: Event, events: Events, what: str, required: Sequence[str] = ()
    ) -> Iterator[tuple[str, Event]]:
        """Yield a mapping's keys with the first events of their values. Take or skip each value."""
        if first[0] != MAPPING:
            problem = f"must be a mapping with the key {required[0]!r}"
            raise fault_at(*first[2:], f"{what} {problem}, got {Node(*first).describe()}")
        keys = set()
        while (event := next(events))[0] != END:
            key = event[1] if event[0] <= TEXT else as_text(self.take(event, events, 0), "a key")
            if key in keys:
                raise fault_at(*event[2:], f"the key {key[:_QUOTED_LENGTH]!r} is repeated")
            if key == "<<":
                raise fault_at(*event[2:], "the merge key '<<' is not read; write the keys out")
            if "\xa0" in key and key != key.strip():
                raise fault_at(*event[2:], "replace the no-break spaces at this key with spaces")
            keys.add(key)
            yield key, next(events)
        for key in required:
            if key not in keys:
                raise fault_at(*first[2:], f"{what} lacks the key {key!r}")

    def take(self, first: Event, events: Events, levels: int = 1) -> Node:
        """Return a node. Lists and mappings more than ``levels`` deep are left empty."""
        kind, text, line, column = first
        if kind <= TEXT:
            return Node(*first)
        if kind == SHARED:
            if (text, levels) not in self._taken:
                self._taken[text, levels] = self.take(*self.opened(first, events), levels)
            return self._taken[text, levels]
        value: Any = {} if kind == MAPPING else []
        if not levels:
            skip(first, events)
        elif kind == MAPPING:
            for key, item in self.members(first, events, "this"):
                value[key] = self.take(item, events, levels - 1)
        else:
            while (item := next(events))[0] != END:
                value.append(self.take(item, events, levels - 1))
        return Node(kind, value, line, column)


def skip(first: Event, events: Events) -> None:
    """Pass over a node."""
    depth = int(first[0] >= LIST)
    while depth:
        if (kind := next(events)[0]) >= LIST:
            depth += -1 if kind == END else 1


def require_list(node: Event, what: str) -> Any:
    """Return a node's items. Given only its first event, just check that it is a list."""
    if node[0] != LIST:
        raise fault_at(*node[2:], f"{what} must be a list, got {Node(*node).describe()}")
    return node[1]


def as_text(node: Node, what: str) -> str:
    if not isinstance(node.value, str):
        raise node.fault(f"{what} must be text, got {node.describe()}")
    return node.value


def _real(node: Node, what: str) -> Any:
    if (number := node.number()) is None:
        raise node.fault(f"{what} must be a number such as 2, 0.5 or 1e-3, got {node.describe()}")
    if isinstance(number, int) and not -(2**63) <= number < 2**64:
        raise node.fault(f"{what} does not fit in 64 bits; write {node.describe()} as a float")
    if math.isinf(number) and "inf" not in node.value.lower():
        raise node.fault(f"{what} is too large for a float, got {node.describe()}")
    return number


def as_value(node: Node, what: str) -> Any:
    if isinstance(node.value, dict) and node.value.keys() == {"real", "imag"}:
        return complex(_real(node.value["real"], what), _real(node.value["imag"], what))
    return _real(node, what)


def as_index(node: Node, rank: Sequence[str], what: str, largest: int) -> list[int]:
    """Read a coordinate or an extent: an integer for each axis of ``rank``."""

    def fault(place: Node, problem: str) -> Fault:
        return place.fault(f"{what} of rank {id_of(rank)!r} {problem}")

    if len(rank) > 1 and node.kind != LIST:
        raise fault(node, f"must be a list, got {node.describe()}")
    parts = [node] if len(rank) == 1 else node.value
    if len(parts) != len(rank):
        raise fault(node, f"must have {len(rank)} parts, got {len(parts)}")
    numbers = []
    for part in parts:
        if type(number := part.number()) is not int:
            raise fault(part, f"must be an integer, got {part.describe()}")
        if not 0 <= number <= largest:
            problem = "negative" if number < 0 else f"above the limit of {largest}"
            raise fault(part, f"is {problem}: {number}")
        numbers.append(number)
    return numbers
