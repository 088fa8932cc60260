"""A YAML document as a tree that remembers places and does not expand aliases."""

import re
from typing import Any, NamedTuple

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

#: Each of a tensor's 64 ranks nests three deep.
MOST_NESTING = 200

_STANDARD = "tag:yaml.org,2002:"
_NUMBER_TAGS = {_STANDARD + name for name in ("int", "float", "bool")}
# fibertree marks the coordinates of a flattened rank as tuples.
_TAGS = _NUMBER_TAGS | {_STANDARD + n for n in ("str", "null", "seq", "map", "python/tuple")}
# YAML 1.2's core schema.
_BOOLEANS = {form(str(b)): b for b in (False, True) for form in (str, str.lower, str.upper)}
_NULLS = {"", "~", "null", "Null", "NULL"}
_DECIMAL = re.compile(r"[-+]?[0-9]{1,400}")
_OTHER_BASE = re.compile(r"0o[0-7]{1,400}|0x[0-9a-fA-F]{1,200}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")


class Fault(Exception):
    """What is wrong with a document and where, to which the caller adds the file."""


class Node(NamedTuple):
    """A scalar's text, a list of nodes or a dict of them. An alias is its anchor's node."""

    value: Any
    line: int
    column: int
    #: Whether quotes or a tag make a scalar text, whatever it looks like.
    is_text: bool = False

    def fault(self, problem: str) -> Fault:
        """Return an error at this place."""
        return Fault(f"line {self.line + 1}, column {self.column + 1}: {problem}")

    def describe(self) -> str:
        """Say briefly what this is."""
        if not isinstance(self.value, str):
            return "a list" if isinstance(self.value, list) else "a mapping"
        return "nothing" if self.is_null() else "the text " * self.is_text + repr(self.value[:40])

    def is_null(self) -> bool:
        """Tell whether this is YAML's null."""
        return isinstance(self.value, str) and not self.is_text and self.value in _NULLS

    def number(self) -> bool | int | float | None:
        """Return the number that this spells, if it does."""
        text = self.value
        if self.is_text or not isinstance(text, str):
            return None
        if _DECIMAL.fullmatch(text):
            return int(text)
        if _FLOAT.fullmatch(text):
            return float(text)
        if _NOT_FINITE.fullmatch(text):
            return float(text.replace(".", ""))
        return int(text, 0) if _OTHER_BASE.fullmatch(text) else _BOOLEANS.get(text)


def _as_mapping(children: list[Node]) -> dict[str, Node]:
    mapping = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key.value, str):
            raise key.fault(f"a key must be text, got {key.describe()}")
        if key.value in mapping:
            raise key.fault(f"the key {key.describe()} is repeated")
        if key.value == "<<":
            raise key.fault("YAML 1.2 has no merge key '<<'; write the keys out")
        mapping[key.value] = value
    return mapping


class _Builder:
    """Takes the parser's events one by one, so that a fault stops it at once."""

    def __init__(self) -> None:
        self.documents: list[Node] = []
        self.last = Node("", 0, 0)
        self._unclosed: list[tuple[Node, str | None]] = []
        self._anchors: dict[str, Node] = {}

    def take(self, event: Any) -> None:
        self.last = here = Node([], event.start_mark.line, event.start_mark.column)
        tag = getattr(event, "tag", None)
        if tag is not None and tag not in _TAGS:
            raise here.fault(f"the tag {tag!r} has no meaning in a tensor; remove it")
        if isinstance(event, events.ScalarEvent):
            is_text = bool(event.style) if tag is None else tag == _STANDARD + "str"
            self._add(Node(event.value, here.line, here.column, is_text), event.anchor)
        elif isinstance(event, events.CollectionStartEvent):
            if len(self._unclosed) == MOST_NESTING:
                raise here.fault(f"the nesting is deeper than the limit of {MOST_NESTING}")
            self._unclosed.append((here, event.anchor))
        elif isinstance(event, events.CollectionEndEvent):
            node, anchor = self._unclosed.pop()
            if isinstance(event, events.MappingEndEvent):
                node = node._replace(value=_as_mapping(node.value))
            self._add(node, anchor)
        elif isinstance(event, events.AliasEvent):
            if any(anchor == event.anchor for _, anchor in self._unclosed):
                raise here.fault(f"the alias *{event.anchor} is recursive")
            if event.anchor not in self._anchors:
                raise here.fault(f"the alias *{event.anchor} has no anchor before it")
            self._add(self._anchors[event.anchor], None)

    def _add(self, node: Node, anchor: str | None) -> None:
        if anchor is not None:
            self._anchors[anchor] = node
        if self._unclosed:
            self._unclosed[-1][0].value.append(node)
        elif not node.is_null():
            if self.documents:
                raise node.fault("a second document starts here; keep one tensor in each file")
            self.documents.append(node)


def parse(data: bytes) -> Node:
    """Return the only document in ``data``."""
    builder = _Builder()
    try:
        for event in YAML(typ="safe", pure=True).parse(data):
            builder.take(event)
    except ReaderError as error:
        raise Fault(f"offset {error.position}: {error.reason}; save it as UTF-8 text") from None
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        problem = ", ".join(filter(None, [error.context, error.problem]))
        raise Node("", mark.line, mark.column).fault(f"invalid YAML: {problem}") from None
    # The parser raises the last three for an unknown version or an escape past Unicode.
    except (YAMLError, AssertionError, OverflowError, ValueError) as error:
        raise builder.last.fault(f"invalid YAML after this: {error}") from None
    if not builder.documents:
        raise Fault("line 1: the file is empty; it needs the key 'tensor'")
    return builder.documents[0]
