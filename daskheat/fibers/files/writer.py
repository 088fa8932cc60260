"""Writing fibertree's tensor files."""

import errno
import math
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from daskheat.fibers.files.reader import MOST_BYTES
from daskheat.fibers.ranks import Item, by_axis


def write(path: str | os.PathLike[str], header: dict[str, Any], items: Sequence[Item]) -> None:
    """Write sorted entries under the other keys of ``tensor``, unless they would not read back."""
    data = bytearray()
    try:
        for line in _lines(header, items):
            data += f"{line}\n".encode()
            if len(data) > MOST_BYTES:
                raise ValueError(
                    f"the file would pass the limit of {MOST_BYTES:,} bytes; save a tensor t this "
                    "large, before any split, with sparse.save_npz(path, t.data.compute())"
                )
    except ValueError as error:
        raise ValueError(f"cannot write {path}: {error}") from None
    _replace(path, data)


def _lines(header: dict[str, Any], items: Sequence[Item]) -> Iterator[str]:
    for point, _ in items:
        if min(by_axis(point), default=0) < 0:
            raise ValueError(
                f"the format has no negative coordinates, got an entry at {point}; "
                "with pre_halo, split with relative_coords=False"
            )
    yield "tensor:"
    for key, value in header.items():
        # Only an undeclared shape is None, and only the usual default is spelled 0.
        if value is not None and _spell(value) != "0":
            yield f"  {key}: {_spell(value)}"
    if header["rank_ids"]:
        yield "  root:"
        yield from _fiber_lines(items, 0, len(header["rank_ids"]))
    else:
        yield f"  root: [{_spell(items[0][1] if items else header['default'])}]"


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
        raise ValueError(f"the value {value!r} does not fit in a 64-bit float")
    if not math.isfinite(value):
        return text.replace("inf", ".inf").replace("nan", ".nan")
    # YAML 1.1 takes 1e-07 for text.
    return text if "." in text else text.replace("e", ".0e")


def _replace(path: str | os.PathLike[str], data: bytearray) -> None:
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
