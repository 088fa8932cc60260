"""New blocks that lie on Linux's huge pages, and so cost few page faults.

A task writes its result to fresh memory, and a worker process gets fresh memory for every large
temporary too. NumPy asks for huge pages only from 4 MiB on, and does not align its arrays, so both
ends stay on small pages. Filling arrays of 2 MiB then takes 0.68 s a GiB, and those of 8 MiB
0.23 s, where aligned ones take 0.08 s.
"""

import math
import mmap
import os
import tracemalloc
import weakref
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from daskheat.backends.chunks import Chunk, namespace, on_host

_HUGE_PAGE = 2**21
# A block takes a whole last page if that wastes at most this share of it.
_MOST_WASTE = 1 / 16
# As in glibc, so many bytes of freed blocks are kept for new ones, which then need no clearing.
# Dask tells its worker processes to give memory back at once.
_SPARE_BYTES = 0 if "MALLOC_TRIM_THRESHOLD_" in os.environ else 2**26
#: A smaller block gains nothing here.
FEWEST_BYTES = _HUGE_PAGE / (1 + _MOST_WASTE)


@cache
def _has_huge_pages() -> bool:
    """Tell whether the system has such pages, and the user has not told NumPy to avoid them."""
    folder = Path("/sys/kernel/mm/transparent_hugepage")
    with suppress(OSError):
        size, modes = ((folder / x).read_text() for x in ("hpage_pmd_size", "enabled"))
        is_wanted = "[never]" not in modes and os.environ.get("NUMPY_MADVISE_HUGEPAGE") != "0"
        return is_wanted and int(size) == _HUGE_PAGE
    return False


class _Mapping(NamedTuple):
    """Memory whose first huge page starts after some ``skipped`` bytes, which are never touched."""

    pages: mmap.mmap
    skipped: int

    @classmethod
    def of(cls, length: int) -> "_Mapping":
        """Map at least so many usable bytes."""
        pages = mmap.mmap(-1, length + _HUGE_PAGE, mmap.MAP_PRIVATE)
        pages.madvise(mmap.MADV_HUGEPAGE)
        # Unlike this attribute, ``ctypes`` runs Python code, whose frame a profiler may hold on to.
        start = np.frombuffer(pages, np.uint8).__array_interface__["data"][0]
        return cls(pages, -start % _HUGE_PAGE)

    @property
    def length(self) -> int:
        """The usable bytes."""
        return len(self.pages) - self.skipped


# The mappings of the blocks that were freed last. A garbage collection may free a block in the
# middle of any call here, so this has no lock, and each change to it is one atomic step.
_spares: list[_Mapping] = []


def _keep(mapping: _Mapping) -> None:
    _spares.append(mapping)
    with suppress(IndexError):
        while sum(x.length for x in _spares.copy()) > _SPARE_BYTES:
            del _spares[0]


def _mapping(length: int) -> _Mapping:
    """Return the smallest spare that is long enough, or else a new mapping."""
    for spare in sorted(_spares.copy(), key=lambda x: x.length):
        with suppress(ValueError):  # Another thread has taken it.
            if spare.length >= length:
                _spares.remove(spare)
                return spare
    return _Mapping.of(length)


def _aligned_bytes(count: int) -> np.ndarray:
    rest = -count % _HUGE_PAGE
    length = count + rest if rest <= _MOST_WASTE * count else count
    pages, skipped = mapping = _mapping(length)
    # Any bytes after the end would fill up the last page.
    pages.resize(skipped + length)
    block = np.frombuffer(pages, np.uint8, count, skipped)
    weakref.finalize(block, _keep, mapping).atexit = False
    return block


def new_block(like: Chunk, shape: Sequence[int], dtype: Any = None, order: Any = "C") -> Chunk:
    """Return an empty array of ``like``'s library, and by default of its dtype."""
    dtype = like.dtype if dtype is None else np.dtype(dtype)
    count = math.prod(shape) * dtype.itemsize
    is_large = count >= FEWEST_BYTES and dtype.kind in "biufc"
    # A memory profile sees only what NumPy allocates.
    if is_large and on_host(like) and _has_huge_pages() and not tracemalloc.is_tracing():
        # A spare may still be in the course of being freed, and the system may refuse a mapping.
        # NumPy then finds other memory or raises its own error.
        with suppress(BufferError, OSError, OverflowError):
            return _aligned_bytes(count).view(dtype).reshape(shape, order=order)
    return namespace(like).empty(tuple(shape), dtype=dtype, order=order)
