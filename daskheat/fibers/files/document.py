"""A YAML file, read node by node off libyaml's events, without expanding its aliases.

PyYAML's loaders would make an object of every scalar, and read a rank called NO as False.
"""

import io
import re
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from struct import Struct
from types import SimpleNamespace
from typing import IO, Any

import yaml

#: Each of a tensor's 64 ranks nests three deep.
MOST_NESTING = 200

# A scalar is TEXT if quotes or a tag say so, whatever it looks like. An anchored node, and each
# alias of it, is one SHARED event whose text is the node's number.
PLAIN, TEXT, SHARED, LIST, MAPPING, END = range(6)
_KINDS = {
    yaml.ScalarEvent: PLAIN,
    yaml.AliasEvent: SHARED,
    yaml.SequenceStartEvent: LIST,
    yaml.MappingStartEvent: MAPPING,
    yaml.SequenceEndEvent: END,
    yaml.MappingEndEvent: END,
}
# fibertree marks the coordinates of a flattened rank as tuples.
_TAG = re.compile(r"tag:yaml\.org,2002:(int|float|bool|str|null|seq|map|python/tuple)")
_ANCHOR_RULE = "name an anchor with only ASCII letters, digits, '-' and '_'"
# An event's kind, line, column and length of text. Packed, it takes a tenth of an object's room.
_PACKED = Struct("<BIII")

# `to_yaml` writes a lone surrogate in a name as an escape such as \ud800, which libyaml refuses.
# So libyaml is shown this noncharacter for that backslash, and we decode the escape afterwards.
# The noncharacter's own escape is treated alike, so that no name is mistaken for another.
_MASK = "\ufdd0"
_TO_MASK = re.compile(rb"\\(?:(\\)|(?=ud[89a-f][0-9a-f]{2}|ufdd0))")
_MASKED = re.compile(_MASK + "u([0-9a-f]{4})")


class Fault(Exception):
    """What is wrong with a document and where, to which the caller adds the file."""


@dataclass(slots=True, eq=False)
class Event:
    """A scalar, an alias, or the start or end of a list or mapping. Places count from 0."""

    kind: int
    text: str
    line: int
    column: int

    def __str__(self) -> str:
        if self.kind in (LIST, MAPPING):
            return "a list" if self.kind == LIST else "a mapping"
        if self.kind == TEXT:
            return f"the text {self.text[:40]!r}"
        return "nothing" if self.is_null() else repr(self.text[:40])

    def is_null(self) -> bool:
        """Tell whether this is YAML's null."""
        return self.kind == PLAIN and self.text in ("", "~", "null", "Null", "NULL")

    def fault(self, problem: str) -> Fault:
        """Return an error at this place."""
        return Fault(f"line {self.line + 1}, column {self.column + 1}: {problem}")


# No fault is ever placed at the end of a list or a mapping, so one event serves them all.
_END = Event(END, "", 0, 0)


class Document:
    """One pass over a file, which checks nesting, tags and aliases as it goes.

    A *reader* is a function that is given a node's first event, and takes its others off `events`.
    """

    def __init__(self, file: IO[bytes]) -> None:
        file.seek(0)
        self._parsed = iter(yaml.CBaseLoader(_masked(file)).get_event, None)
        self.events = self._events(depth=0)
        #: The packed events of each anchored node.
        self._packed: list[bytes] = []
        #: The number of each anchor's node, or None while that is still open.
        self._anchors: dict[str, int | None] = {}
        self._results: dict[tuple[Any, ...], Any] = {}

    def read(self, reader: Callable[..., Any], node: Event, *args: Any) -> Any:
        """Return ``reader(node, *args)``. For a shared node, each such call is made only once."""
        if node.kind != SHARED:
            return reader(node, *args)
        if (key := (node.text, reader.__name__, args)) not in self._results:
            outer, self.events = self.events, _unpacked(self._packed[int(node.text)])
            self._results[key] = reader(next(self.events), *args)
            self.events = outer
        return self._results[key]

    def skip(self, node: Event) -> None:
        """Pass over a node."""
        deque(_whole(node, self.events), maxlen=0)

    def text(self, node: Event, what: str) -> str:
        """Read a scalar as it was typed."""
        if node.kind > TEXT:
            raise node.fault(f"{what} must be text, got {node}")
        return node.text

    def items(self, node: Event, what: str) -> Iterator[Event]:
        """Return the first event of each item of a list. Read or skip each."""
        if node.kind != LIST:
            raise node.fault(f"{what} must be a list, got {node}")
        return iter(self.events.__next__, _END)

    def mapping(
        self,
        node: Event,
        what: str,
        readers: Mapping[str, Callable[..., Any]],
        *args: Any,
        optional: Collection[str] = (),
    ) -> dict[str, Any]:
        """Return what the reader of each key gives for its value. Other keys get None."""
        if node.kind != MAPPING:
            raise node.fault(f"{what} must be a mapping with the key {min(readers)!r}, got {node}")
        found: dict[str, Any] = {}
        while (event := next(self.events)) is not _END:
            key = event.text if event.kind <= TEXT else self.read(self.text, event, "a key")
            if key in found:
                raise event.fault(f"the key {key[:40]!r} is repeated")
            if key in readers:
                found[key] = self.read(readers[key], next(self.events), *args)
            elif key == "<<":
                raise event.fault("the merge key '<<' is not read; write the keys out")
            elif "\xa0" in key and key != key.strip():
                raise event.fault("replace the no-break spaces at this key with spaces")
            else:
                found[key] = None
                self.skip(next(self.events))
        for key in readers:
            if key not in found and key not in optional:
                raise node.fault(f"{what} lacks the key {key!r}")
        return found

    def _events(self, depth: int) -> Iterator[Event]:
        """Yield the parser's next events, which lie in ``depth`` lists and mappings at first."""
        for parsed in self._parsed:
            if (kind := _KINDS.get(type(parsed))) is None:
                continue
            if kind == END:
                depth -= 1
                yield _END
                continue
            mark = parsed.start_mark
            event = Event(kind, "", mark.line, mark.column)
            if kind == SHARED:
                event.text = self._number_of(parsed.anchor, event)
            else:
                if (tag := parsed.tag) is not None and not _TAG.fullmatch(tag):
                    raise event.fault(f"the tag {tag!r} has no meaning in a tensor; remove it")
                if kind == PLAIN:
                    event.text = _unmasked(parsed) if _MASK in (text := parsed.value) else text
                    if parsed.style if tag is None else tag.endswith("str"):
                        event.kind = TEXT
                elif depth == MOST_NESTING:
                    raise event.fault(f"the nesting is deeper than the limit of {MOST_NESTING}")
                if parsed.anchor is not None:
                    event = self._share(parsed.anchor, event, depth)
                elif kind != PLAIN:
                    depth += 1
            yield event

    def _number_of(self, anchor: str, alias: Event) -> str:
        if (number := self._anchors.get(anchor)) is None:
            problem = "is recursive" if anchor in self._anchors else "has no anchor before it"
            raise alias.fault(f"the alias *{anchor} {problem}")
        return str(number)

    def _share(self, anchor: str, node: Event, depth: int) -> Event:
        """Pack an anchored node away, and return the event that stands for it."""
        # libyaml would silently take "&a:b default" for the anchor "a" on the key ":b default".
        if node.kind == PLAIN and node.text.startswith((":", "?")):
            raise node.fault(_ANCHOR_RULE)
        self._anchors[anchor], packed = None, io.BytesIO()
        for event in _whole(node, self._events(depth + 1)):
            text = event.text.encode("utf-8", "surrogatepass")
            packed.write(_PACKED.pack(event.kind, event.line, event.column, len(text)) + text)
        self._anchors[anchor] = len(self._packed)
        self._packed.append(packed.getvalue())
        return Event(SHARED, str(self._anchors[anchor]), node.line, node.column)


def _whole(node: Event, events: Iterator[Event]) -> Iterator[Event]:
    """Yield a node's first event, and take its others off ``events``."""
    yield node
    depth = int(node.kind >= LIST)
    while depth:
        yield (event := next(events))
        if event.kind >= LIST:
            depth += -1 if event.kind == END else 1


def _unpacked(packed: bytes) -> Iterator[Event]:
    stream = io.BytesIO(packed)
    while head := stream.read(_PACKED.size):
        kind, line, column, length = _PACKED.unpack(head)
        text = stream.read(length).decode("utf-8", "surrogatepass")
        yield _END if kind == END else Event(kind, text, line, column)


def _masked(file: IO[bytes]) -> Any:
    """Return a stream of the file's bytes in which the escapes of surrogates are masked."""

    def read(size: int) -> bytes:
        block = file.read(size)
        # An escape must not be cut in two.
        if b"\\" in block[-5:]:
            block += file.readline()
        return _TO_MASK.sub(lambda match: match[0] if match[1] else _MASK.encode(), block)

    return SimpleNamespace(read=read)


def _unmasked(scalar: Any) -> str:
    # Only double quotes have escapes. Elsewhere a backslash stands for itself.
    if scalar.style == '"':
        return _MASKED.sub(lambda match: chr(int(match[1], 16)), scalar.value)
    return _MASKED.sub(r"\\u\1", scalar.value)


def syntax_fault(error: Any, data: bytes) -> Fault:
    """Return libyaml's error in the file ``data``, with advice for the usual causes."""
    if isinstance(error, yaml.reader.ReaderError):
        line = data.count(b"\n", 0, error.position) + 1
        remedy = "remove them, and " * ("not allowed" in error.reason) + "save it as UTF-8 text"
        return Fault(f"offset {error.position}: {error.reason} on line {line}; {remedy}")
    line, column = error.problem_mark.line, error.problem_mark.column
    # libyaml puts the end of a file that was cut short on a line that the file lacks.
    if (line, column) == (data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n") + 1, 0):
        last = data[max(data.rfind(b"\n"), data.rfind(b"\r")) + 1 :]
        line, column = line - 1, len(last.decode("utf-8-sig", errors="replace"))
    context = error.context
    if context and error.context_mark.line < line:
        context += f" from line {error.context_mark.line + 1}"
    problem = ", ".join(filter(None, [context, error.problem]))
    if "cannot start any token" in problem or "tab character" in problem:
        problem += "; indent with spaces, not tabs, and quote text that starts with @, % or `"
    elif "alphabetic or numeric" in problem:
        problem += f"; {_ANCHOR_RULE}"
    elif (offset := data.find("\xa0".encode())) >= 0:
        number = data.count(b"\n", 0, offset) + 1
        problem += f"; line {number} has a no-break space, which YAML takes for a letter"
    return Event(PLAIN, "", line, column).fault(f"invalid YAML: {problem}")
