"""Reading fibertree's tensor files."""

import io
import os
import stat
from collections import deque
from pathlib import Path
from typing import IO, Any, NamedTuple

from daskheat.fibers.files.events import END, PLAIN, Event, Events, Fault, fault_at
from daskheat.fibers.files.format import MOST_BYTES
from daskheat.fibers.files.nodes import (
    Document,
    Node,
    as_index,
    as_text,
    as_value,
    require_list,
    skip,
)
from daskheat.fibers.files.tree import TreeReader
from daskheat.fibers.kernels.table import LARGEST_COORDINATE
from daskheat.fibers.kernels.trees import Tree
from daskheat.fibers.ranks import MergedName, Ranks, as_ranks, by_axis, ids_of

_HEADER_KEYS = ("rank_ids", "shape", "name", "default")
#: The nodes of those keys.
Header = dict[str, Node]


class TensorFile(NamedTuple):
    """What a file holds. ``shape`` has an extent for each axis."""

    ranks: Ranks
    shape: tuple[int, ...] | None
    name: str
    default: Any
    tree: Tree


def _ranks(node: Node) -> Ranks:
    def names(rank: Node) -> list[str]:
        parts = rank.value if isinstance(rank.value, list) else [rank]
        if not parts or any(part.is_null() and not part.value for part in parts):
            raise rank.fault("a rank id is missing")
        return [as_text(part, "a rank id") for part in parts]

    ranks: Ranks = ()
    # Checked one by one, so that aliases cannot multiply a long list.
    for rank in require_list(node, "rank_ids"):
        try:
            ranks = as_ranks([*ranks, names(rank)])
        except ValueError as error:
            raise rank.fault(str(error)) from None
    return ranks


def _ranks_and_shape(header: Header) -> tuple[Ranks, tuple[int, ...] | None]:
    ranks = _ranks(header["rank_ids"])
    if (node := header.get("shape")) is None or node.is_null():
        return ranks, None
    if len(extents := require_list(node, "shape")) != len(ranks):
        raise node.fault(f"shape has {len(extents)} extents for the rank ids {ids_of(ranks)}")
    ranks = tuple(
        (MergedName.of(rank),) if len(rank) > 1 and extent.kind == PLAIN else rank
        for rank, extent in zip(ranks, extents, strict=True)
    )
    pairs = zip(extents, ranks, strict=True)
    parts = (as_index(*pair, "the extent", LARGEST_COORDINATE + 1) for pair in pairs)
    return ranks, tuple(by_axis(parts))


class _Pass:
    """One pass over a file. It reads the tree if the rank ids are known when that begins."""

    def __init__(self, file: IO[bytes], header: Header) -> None:
        self.header = header
        self.tree: TreeReader | None = None
        self._document = Document(file)
        try:
            self._file(self._document.events)
        except Fault:
            # A fault in the YAML comes first, since it may be the cause of one in the tensor.
            deque(self._document.events, maxlen=0)
            raise

    def _file(self, events: Events) -> None:
        opened = (self._document.opened(first, events) for first in events)
        documents = (pair for pair in opened if not Node(*pair[0]).is_null())
        if (only := next(documents, None)) is None:
            raise Fault("line 1: the file is empty; it needs the key 'tensor'")
        for key, value in self._document.members(*only, "the file", ["tensor"]):
            if key == "tensor":
                self._tensor(*self._document.opened(value, only[1]))
            else:
                skip(value, only[1])
        if second := next(documents, None):
            problem = "a second document starts here; keep one tensor in each file"
            raise fault_at(*second[0][2:], problem)

    def _tensor(self, first: Event, events: Events) -> None:
        for key, value in self._document.members(first, events, "tensor", ["rank_ids", "root"]):
            if key in _HEADER_KEYS:
                self.header[key] = self._document.take(value, events, levels=2)
            elif key == "root":
                self._root(*self._document.opened(value, events))
            else:
                skip(value, events)

    def _root(self, first: Event, events: Events) -> None:
        self.root, count = Node(*first), 0
        require_list(first, "root")
        while (item := next(events))[0] != END:
            count += 1
            if count == 1 and "rank_ids" in self.header:
                self.tree = TreeReader(self._document, *_ranks_and_shape(self.header))
                self.tree.read(item, events)
            else:
                skip(item, events)
        if count != 1:
            raise self.root.fault(f"root must be a list of one item, got {count}")


def _contents(file: IO[bytes]) -> TensorFile:
    header: Header = {}
    read = _Pass(file, header)
    ranks, shape = _ranks_and_shape(header)
    has_name = "name" in header and not header["name"].is_null()
    name = as_text(header["name"], "name") if has_name else ""
    default = as_value(header["default"], "default") if "default" in header else 0
    # Keys come in any order. With all of them known, a second pass reads the tree or finds a fault.
    if read.tree is None or (shape is not None and not read.tree.agrees_with(ranks, shape)):
        read = _Pass(file, header)
    assert read.tree is not None
    tree, default = read.tree.finish(default, read.root)
    return TensorFile(tuple(read.tree.ranks), shape, name, default, tree)


def read(path: str | os.PathLike[str]) -> TensorFile:
    """Read a file. Any fault in it is a `ValueError` that names the file and the place."""
    with Path(path).open("rb") as file:
        # A pipe has no size, and cannot be read twice.
        is_regular = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
        source: IO[bytes] = file if is_regular else io.BytesIO(file.read(MOST_BYTES + 1))
        if source.seek(0, os.SEEK_END) > MOST_BYTES:
            raise ValueError(f"{path}: the file is larger than the limit of {MOST_BYTES:,} bytes")
        try:
            return _contents(source)
        except Fault as fault:
            raise ValueError(f"{path}, {fault}") from None
