"""Reading and writing fibertree's tensor files."""

import errno
import math
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np

from daskheat.fibers.payload import needs_unsigned
from daskheat.fibers.ranks import Ranks, as_ranks, by_axis, ids_of
from daskheat.fibers.yaml_nodes import Fault, Node, parse
from daskheat.kernels.entries.table import LARGEST_COORDINATE

MOST_BYTES = 2**26
#: Coordinates of all ranks together. With its payload each takes four bytes or more, so only
#: aliases bring a file past this, and those are counted without being expanded.
MOST_ENTRIES = MOST_BYTES // 4

Item = tuple[tuple[Any, ...], Any]


class Contents(NamedTuple):
    """What a file holds. A flattened rank's id is a list; its extent and coordinates, tuples."""

    rank_ids: list[Any]
    shape: list[Any] | None
    name: str
    default: Any
    items: Sequence[Item]


def _member(node: Node, key: str, what: str) -> Node:
    if not isinstance(node.value, dict):
        raise node.fault(f"{what} must be a mapping with the key {key!r}, got {node.describe()}")
    if key not in node.value:
        raise node.fault(f"{what} lacks the key {key!r}")
    return node.value[key]


def _list(node: Node, what: str) -> list[Node]:
    if not isinstance(node.value, list):
        raise node.fault(f"{what} must be a list, got {node.describe()}")
    return node.value


def _text(node: Node, what: str) -> str:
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


def _number(node: Node, what: str) -> Any:
    if isinstance(node.value, dict) and node.value.keys() == {"real", "imag"}:
        return complex(_real(node.value["real"], what), _real(node.value["imag"], what))
    return _real(node, what)


def _index(node: Node, rank: Sequence[str], what: str, largest: int) -> Any:
    """Read a coordinate or an extent: an integer, or a tuple of them in a flattened rank."""
    what = f"{what} of rank {ids_of((tuple(rank),))[0]!r}"
    parts = [node] if len(rank) == 1 else _list(node, what)
    if len(parts) != len(rank):
        raise node.fault(f"{what} must have {len(rank)} parts, got {len(parts)}")
    numbers = []
    for part in parts:
        if type(number := part.number()) is not int:
            raise part.fault(f"{what} must be an integer, got {part.describe()}")
        if not 0 <= number <= largest:
            problem = "negative" if number < 0 else f"above the limit of {largest}"
            raise part.fault(f"{what} is {problem}: {number}")
        numbers.append(number)
    return numbers[0] if len(rank) == 1 else tuple(numbers)


def _ranks(node: Node) -> Ranks:
    def names(rank: Node) -> list[str]:
        parts = rank.value if isinstance(rank.value, list) else [rank]
        if not parts or any(part.is_null() and not part.value for part in parts):
            raise rank.fault("a rank id is missing")
        return [_text(part, "a rank id") for part in parts]

    ranks: Ranks = ()
    # Checked one by one, so that aliases cannot multiply a long list.
    for rank in _list(node, "rank_ids"):
        try:
            ranks = as_ranks([*ranks, names(rank)])
        except ValueError as error:
            raise rank.fault(str(error).split(";")[0]) from None
    return ranks


def _shape(node: Node, ranks: Ranks) -> list[Any]:
    if len(extents := _list(node, "shape")) != len(ranks):
        raise node.fault(f"shape has {len(extents)} extents for the rank ids {ids_of(ranks)}")
    pairs = zip(extents, ranks, strict=True)
    return [_index(extent, rank, "the extent", LARGEST_COORDINATE + 1) for extent, rank in pairs]


class _Tree:
    """The fibers under ``root``."""

    def __init__(self, ranks: Ranks, shape: list[Any] | None) -> None:
        self._ranks, self._shape = ranks, shape
        self._counts: dict[tuple[int, int], int] = {}

    def _fiber(self, node: Node, depth: int) -> tuple[list[Node], list[Node]]:
        if not isinstance(node.value, dict):
            ids = ids_of(self._ranks)
            raise node.fault(
                f"wrong depth: rank_ids {ids} need a fiber of rank {ids[depth]!r} here, "
                f"got {node.describe()}"
            )
        fiber = _member(node, "fiber", "this item")
        coords = _list(_member(fiber, "coords", "the fiber"), "coords")
        payloads = _list(_member(fiber, "payloads", "the fiber"), "payloads")
        if len(coords) != len(payloads):
            raise fiber.fault(f"the fiber has {len(coords)} coords but {len(payloads)} payloads")
        return coords, payloads

    def count(self, node: Node, depth: int = 0) -> int:
        """Count the entries as if aliases were expanded, visiting each fiber once."""
        if depth == len(self._ranks):
            return 0
        if (key := (id(node), depth)) not in self._counts:
            coords, payloads = self._fiber(node, depth)
            total = len(coords) * len(self._ranks[depth])
            if depth + 1 < len(self._ranks):
                if (shared := (id(payloads), depth)) not in self._counts:
                    self._counts[shared] = sum(self.count(p, depth + 1) for p in payloads)
                total += self._counts[shared]
            if total > MOST_ENTRIES:
                raise node.fault(
                    f"with aliases expanded, this passes the limit of {MOST_ENTRIES:,} entries"
                )
            self._counts[key] = total
        return self._counts[key]

    def items(self, node: Node, above: tuple[Any, ...] = ()) -> Iterator[Item]:
        """Check and yield the entries, in the order of the file."""
        depth = len(above)
        if depth == len(self._ranks):
            if isinstance(node.value, dict) and "fiber" in node.value:
                ids = ids_of(self._ranks)
                raise node.fault(f"wrong depth: rank_ids {ids} need a number here, got a fiber")
            yield above, _number(node, "a payload")
            return
        seen = set()
        for place, payload in zip(*self._fiber(node, depth), strict=True):
            coord = _index(place, self._ranks[depth], "a coordinate", LARGEST_COORDINATE)
            if coord in seen:
                raise place.fault(f"the coordinate {coord} is repeated in its fiber")
            seen.add(coord)
            if self._shape is not None and not _within([coord], [self._shape[depth]]):
                raise place.fault(
                    f"the coordinate {coord} of rank {ids_of(self._ranks)[depth]!r} "
                    f"is outside the shape {self._shape}"
                )
            yield from self.items(payload, (*above, coord))


def _within(point: Iterable[Any], shape: Iterable[Any]) -> bool:
    return all(c < extent for c, extent in zip(by_axis(point), by_axis(shape), strict=True))


def _contents(document: Node) -> Contents:
    tensor = _member(document, "tensor", "the file")
    ranks = _ranks(_member(tensor, "rank_ids", "tensor"))
    root = _member(tensor, "root", "tensor")
    given = {key: node for key, node in tensor.value.items() if not node.is_null()}
    shape = _shape(given["shape"], ranks) if "shape" in given else None
    name = _text(given["name"], "name") if "name" in given else ""
    default = _number(tensor.value["default"], "default") if "default" in tensor.value else 0
    if len(_list(root, "root")) != 1:
        raise root.fault(f"root must be a list of one item, got {len(root.value)}")
    tree = _Tree(ranks, shape)
    tree.count(root.value[0])
    items = list(tree.items(root.value[0]))
    numbers = [default, *(value for _, value in items)]
    if needs_unsigned(numbers):
        if min(numbers) < 0:
            raise root.fault(f"no 64-bit integer type holds both {min(numbers)} and {max(numbers)}")
        default, items = np.uint64(default), [(point, np.uint64(value)) for point, value in items]
    return Contents(ids_of(ranks), shape, name, default, items)


def read(path: str | os.PathLike[str]) -> Contents:
    """Read a file. Any fault in it is a `ValueError` that names the file and the place."""
    with Path(path).open("rb") as file:
        data = file.read(MOST_BYTES + 1)
    if len(data) > MOST_BYTES:
        raise ValueError(f"{path}: the file is larger than the limit of {MOST_BYTES:,} bytes")
    try:
        return _contents(parse(data))
    except Fault as fault:
        raise ValueError(f"{path}, {fault}") from None


def _spell(value: Any) -> str:
    """Spell a value so that YAML 1.2 and fibertree's YAML 1.1 both read it back."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_spell, value))}]"
    if isinstance(value, str):
        return '"' + value.encode("unicode_escape").decode().replace('"', r"\"") + '"'
    if isinstance(value, int | np.integer | np.bool_):
        return str(value).lower()
    if isinstance(value, complex | np.complexfloating):
        return f"{{real: {_spell(value.real)}, imag: {_spell(value.imag)}}}"
    text = repr(float(value))
    if not math.isnan(value) and float(value) != value:
        raise Fault(f"the value {value!r} does not fit in a 64-bit float")
    if not math.isfinite(value):
        return text.replace("inf", ".inf").replace("nan", ".nan")
    # YAML 1.1 takes 1e-07 for text.
    return text if "." in text else text.replace("e", ".0e")


def _fiber_lines(items: Iterable[Item], depth: int, ranks: int) -> Iterator[str]:
    indent = " " * (4 + 6 * depth)
    groups = [(c, list(group)) for c, group in groupby(items, lambda item: item[0][depth])]
    yield f"{indent}- fiber:"
    yield f"{indent}    coords: {_spell([coord for coord, _ in groups])}"
    if depth + 1 == ranks or not groups:
        yield f"{indent}    payloads: {_spell([group[0][1] for _, group in groups])}"
    else:
        yield f"{indent}    payloads:"
        for _, group in groups:
            yield from _fiber_lines(group, depth + 1, ranks)


def _lines(contents: Contents) -> Iterator[str]:
    yield "tensor:"
    yield f"  rank_ids: {_spell(contents.rank_ids)}"
    if contents.shape is not None:
        yield f"  shape: {_spell(contents.shape)}"
    yield f"  name: {_spell(contents.name)}"
    if (default := _spell(contents.default)) != "0":
        yield f"  default: {default}"
    if contents.rank_ids:
        yield "  root:"
        items = sorted(contents.items, key=lambda item: item[0])
        yield from _fiber_lines(items, 0, len(contents.rank_ids))
    else:
        yield f"  root: [{_spell(contents.items[0][1]) if contents.items else default}]"


def _encode(contents: Contents) -> bytes:
    """Return the file's bytes, unless `read` would refuse them."""
    too_large = Fault(
        f"the file would pass the limit of {MOST_BYTES:,} bytes; "
        "save a tensor this large with sparse.save_npz"
    )
    if len(contents.items) > MOST_ENTRIES:
        raise too_large
    for point, _ in contents.items:
        if min(by_axis(point), default=0) < 0:
            raise Fault(f"the format has no negative coordinates, got an entry at {point}")
        if contents.shape is not None and not _within(point, contents.shape):
            raise Fault(f"the entry at {point} is outside the shape {contents.shape}")
    data = bytearray()
    for line in _lines(contents):
        data += f"{line}\n".encode()
        if len(data) > MOST_BYTES:
            raise too_large
    return bytes(data)


def _replace(path: str | os.PathLike[str], data: bytes) -> None:
    """Put a complete file in the place of the one that ``path`` leads to."""
    target = Path(os.path.realpath(path))
    exists = os.path.lexists(target)
    if exists and not target.is_file():
        raise ValueError(f"cannot write {path}: it is not a regular file")
    # Renaming over a file would ignore that it is read-only.
    if exists and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
    draft = target.with_name(f".daskheat-{uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if exists:
                shutil.copymode(target, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
    finally:
        if os.path.lexists(draft):
            draft.unlink()


def write(path: str | os.PathLike[str], contents: Contents) -> None:
    """Write a file atomically. What could not be read back is a `ValueError`."""
    try:
        data = _encode(contents)
    except Fault as fault:
        raise ValueError(f"cannot write {path}: {fault}") from None
    _replace(path, data)
