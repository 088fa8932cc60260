"""A YAML file as a stream of libyaml's events, in which aliases are not expanded.

PyYAML's loaders would make an object of every scalar, and read a rank called NO as False.
"""

import re
from collections.abc import Iterator
from struct import Struct
from types import SimpleNamespace
from typing import IO, Any

import yaml

#: Each of a tensor's 64 ranks nests three deep.
MOST_NESTING = 200

# A scalar is TEXT if quotes or a tag say so, whatever it looks like. An anchored node, and each
# alias of it, is one SHARED event whose text is the node's number.
PLAIN, TEXT, SHARED, LIST, MAPPING, END = range(6)
#: The kind, the text, and the line and column, counted from 0.
Event = tuple[int, Any, int, int]
Events = Iterator[Event]

_KINDS = {
    yaml.ScalarEvent: PLAIN,
    yaml.AliasEvent: SHARED,
    yaml.SequenceStartEvent: LIST,
    yaml.MappingStartEvent: MAPPING,
    yaml.SequenceEndEvent: END,
    yaml.MappingEndEvent: END,
}
_STANDARD = "tag:yaml.org,2002:"
# fibertree marks the coordinates of a flattened rank as tuples.
_TAGS = {
    _STANDARD + n for n in ("int", "float", "bool", "str", "null", "seq", "map", "python/tuple")
}
_ANCHOR_RULE = "name an anchor with only ASCII letters, digits, '-' and '_'"
# An event's kind, line, column and length of text. Packed, it takes a tenth of a tuple's room.
_PACKED = Struct("<BIII")

# `to_yaml` writes a lone surrogate in a name as an escape such as \ud800, which libyaml refuses.
# So libyaml is shown this noncharacter for that backslash, and we decode the escape afterwards.
# The noncharacter's own escape is treated alike, so that no name is mistaken for another.
_MASK = "\ufdd0"
_TO_MASK = re.compile(rb"(\\\\)|\\(?=ud[89a-f][0-9a-f]{2}|ufdd0)")
_MASKED = re.compile(_MASK + "u([0-9a-f]{4})")


class Fault(Exception):
    """What is wrong with a document and where, to which the caller adds the file."""


def fault_at(line: int, column: int, problem: str) -> Fault:
    """Return an error at a line and a column, counted from 0."""
    return Fault(f"line {line + 1}, column {column + 1}: {problem}")


def _masked(file: IO[bytes]) -> Any:
    """Return a stream of the file's bytes in which the escapes of surrogates are masked."""

    def read(size: int) -> bytes:
        block = file.read(size)
        # An escape must not be cut in two.
        if b"\\" in block[-5:]:
            block += file.readline()
        return _TO_MASK.sub(lambda match: match[1] or _MASK.encode(), block)

    return SimpleNamespace(read=read)


def _unmasked(text: str, style: str) -> str:
    # Only double quotes have escapes. Elsewhere a backslash stands for itself.
    return _MASKED.sub(lambda m: chr(int(m[1], 16)) if style == '"' else rf"\u{m[1]}", text)


def _syntax_fault(error: Any, file: IO[bytes]) -> Fault:
    file.seek(0)
    data = file.read()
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
    return fault_at(line, column, f"invalid YAML: {problem}")


class Stream:
    """One pass over a file. Nesting, tags and aliases are checked as ``events`` yields them."""

    def __init__(self, file: IO[bytes]) -> None:
        self.events = self._parse(file)
        #: The packed events of each anchored node.
        self._packed: list[bytearray] = []
        #: The number of each anchor's node, or None while that is still open.
        self._anchors: dict[str, int | None] = {}
        #: The anchor, the depth and the packed events so far of each open anchored node.
        self._open: list[tuple[str, int, bytearray]] = []

    def opened(self, first: Event, events: Events) -> tuple[Event, Events]:
        """Return a node's first event and the stream of its others, also if it is shared."""
        if first[0] != SHARED:
            return first, events
        events = self._replay(self._packed[int(first[1])])
        return next(events), events

    def _parse(self, file: IO[bytes]) -> Events:
        file.seek(0)
        depth = 0
        try:
            for raw in iter(yaml.CBaseLoader(_masked(file)).get_event, None):
                if (kind := _KINDS.get(type(raw))) is None:
                    continue
                mark = raw.start_mark
                text, line, column = "", mark.line, mark.column
                if kind == END:
                    depth -= 1
                elif kind == SHARED:
                    text = self._number_of(raw.anchor, line, column)
                else:
                    if (tag := raw.tag) is not None and tag not in _TAGS:
                        problem = f"the tag {tag!r} has no meaning in a tensor; remove it"
                        raise fault_at(line, column, problem)
                    if kind == PLAIN:
                        if _MASK in (text := raw.value):
                            text = _unmasked(text, raw.style)
                        if raw.style if tag is None else tag == _STANDARD + "str":
                            kind = TEXT
                    if raw.anchor is not None:
                        self._begin(raw.anchor, depth, (kind, text, line, column))
                    if kind >= LIST and (depth := depth + 1) > MOST_NESTING:
                        problem = f"the nesting is deeper than the limit of {MOST_NESTING}"
                        raise fault_at(line, column, problem)
                if not self._open:
                    yield kind, text, line, column
                elif shared := self._record((kind, text, line, column), depth):
                    yield shared
        except yaml.YAMLError as error:
            raise _syntax_fault(error, file) from None

    def _number_of(self, anchor: str, line: int, column: int) -> str:
        if (number := self._anchors.get(anchor)) is None:
            problem = "is recursive" if anchor in self._anchors else "has no anchor before it"
            raise fault_at(line, column, f"the alias *{anchor} {problem}")
        return str(number)

    def _begin(self, anchor: str, depth: int, first: Event) -> None:
        # libyaml would silently take "&a:b default" for the anchor "a" on the key ":b default".
        if first[0] == PLAIN and first[1].startswith((":", "?")):
            raise fault_at(*first[2:], _ANCHOR_RULE)
        self._anchors[anchor] = None
        self._open.append((anchor, depth, bytearray()))

    def _record(self, event: Event, depth: int) -> Event | None:
        """Add an event to the innermost anchored node. Return the outermost, once it is whole."""
        while self._open:
            anchor, own_depth, packed = self._open[-1]
            text = event[1].encode(errors="surrogatepass")
            packed += _PACKED.pack(event[0], event[2], event[3], len(text)) + text
            if depth > own_depth:
                return None
            self._open.pop()
            self._anchors[anchor] = len(self._packed)
            _, line, column, _ = _PACKED.unpack_from(packed)
            event = SHARED, str(len(self._packed)), line, column
            self._packed.append(packed)
        return event

    def _replay(self, packed: bytearray) -> Events:
        position = 0
        while position < len(packed):
            kind, line, column, length = _PACKED.unpack_from(packed, position)
            position += _PACKED.size + length
            text = packed[position - length : position].decode(errors="surrogatepass")
            yield kind, text, line, column
