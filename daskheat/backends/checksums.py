"""A checksum that is worked out where the chunk lies, so that one number leaves the device."""

from collections.abc import Iterator

import numpy as np

from daskheat.backends.chunks import Chunk, namespace

# The scratch arrays of a slab take 32 MiB each, or twice that for complex128.
_SLAB_CELLS = 2**22
# SplitMix64's step, and the shifts and odd factors with which it mixes a word one to one.
_STEP = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


def checksum(chunk: Chunk) -> int:
    """Return 64 bits that depend on every bit of ``chunk`` and its place, but not on strides."""
    xp = namespace(chunk)
    total, start = xp.zeros(1, dtype=np.uint64), 1
    for slab in _slabs(chunk):
        bits = xp.ascontiguousarray(slab).reshape(-1).view(f"u{min(slab.itemsize, 8)}")
        words = xp.arange(start, start + bits.size, dtype=np.uint64) * _STEP + bits
        for shift, factor in _ROUNDS:
            words ^= words >> np.uint64(shift)
            words *= np.uint64(factor)
        total += (words ^ (words >> np.uint64(31))).sum()
        start += bits.size
    return int(total[0])


def _slabs(chunk: Chunk) -> Iterator[Chunk]:
    if chunk.size > _SLAB_CELLS:
        longest = max(chunk.shape)
        before = (slice(None),) * chunk.shape.index(longest)
        yield from _slabs(chunk[(*before, slice(longest // 2))])
        yield from _slabs(chunk[(*before, slice(longest // 2, None))])
    elif chunk.size:
        yield chunk
