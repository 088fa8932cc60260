"""Letting a function's temporaries reuse memory, in a worker process as in any other.

Dask starts its workers with ``MALLOC_TRIM_THRESHOLD_``. glibc then maps every large array anew and
unmaps it after use, and a kernel that works in slabs spends most of its time on page faults. But
glibc first takes from free space inside its heap, and cannot give that back while something lies
above it.

With that setting, the reserve takes 20 steps of a stencil on 2,000 x 2,000 cells from 759,000 page
faults and 2.4 s of CPU time to 6,000 and 0.35 s. A 5 x 5 rolling mean and `regress` run three times
as fast. Buffers of our own cannot serve a user's function, and ``mallopt`` would change the whole
process for good.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

# Just below the size from which glibc maps an allocation, and does not take it from the heap.
_PIECE_BYTES = 120 * 2**10
# Half of what one heap of a thread can hold.
_MOST_BYTES = 2**25


@contextmanager
def reusing_memory(array_bytes: int, arrays: int) -> Iterator[None]:
    """Hold free space in the heap for so many ``arrays``. Only what they touch becomes resident.

    Also a decorator.
    """
    worthwhile = _PIECE_BYTES // 4 <= array_bytes <= _MOST_BYTES // 2
    count = min(arrays * array_bytes, _MOST_BYTES) // _PIECE_BYTES if worthwhile else 0
    pieces = [np.empty(_PIECE_BYTES, np.uint8) for _ in range(count)]
    lid = max(pieces, key=lambda piece: piece.__array_interface__["data"][0], default=None)
    del pieces
    yield
    del lid


@contextmanager
def reusing_slabs() -> Iterator[None]:
    """Do `reusing_memory` for a kernel whose temporaries are each a few MiB at most."""
    # Without that setting glibc keeps such arrays by itself, and the reserve only costs time.
    with reusing_memory(_MOST_BYTES // 8, 8 if "MALLOC_TRIM_THRESHOLD_" in os.environ else 0):
        yield
