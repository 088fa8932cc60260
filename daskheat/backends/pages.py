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
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from daskheat.backends.chunks import Chunk, namespace, on_host

_HUGE_PAGE = 2**21
# A block takes a whole last page if that wastes at most this share of it.
_MOST_WASTE = 1 / 16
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


def _aligned_bytes(count: int) -> np.ndarray:
    spare = -count % _HUGE_PAGE
    length = count + spare if spare <= _MOST_WASTE * count else count
    pages = mmap.mmap(-1, length + _HUGE_PAGE, mmap.MAP_PRIVATE)
    # Unlike this attribute, ``ctypes`` runs Python code, whose frame a profiler may hold on to.
    skipped = -np.frombuffer(pages, np.uint8).__array_interface__["data"][0] % _HUGE_PAGE
    # The skipped bytes are never touched, but any after the end would fill up the last page.
    pages.resize(skipped + length)
    pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8, count, skipped)


def new_block(like: Chunk, shape: Sequence[int], dtype: Any = None, order: Any = "C") -> Chunk:
    """Return an empty array of ``like``'s library, and by default of its dtype."""
    dtype = like.dtype if dtype is None else np.dtype(dtype)
    count = math.prod(shape) * dtype.itemsize
    is_large = count >= FEWEST_BYTES and dtype.kind in "biufc"
    # A memory profile sees only what NumPy allocates.
    if is_large and on_host(like) and _has_huge_pages() and not tracemalloc.is_tracing():
        # If the system refuses the mapping, NumPy finds other memory or raises its own error.
        with suppress(OSError, OverflowError):
            return _aligned_bytes(count).view(dtype).reshape(shape, order=order)
    return namespace(like).empty(tuple(shape), dtype=dtype, order=order)
