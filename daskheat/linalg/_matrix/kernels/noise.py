"""Random numbers as hashes of their indices, so tasks are pure and upload nothing to a GPU."""

import math

import numpy as np

from daskheat.backends.chunks import Chunk, namespace

# An odd number with evenly mixed bits: 2⁶⁴ over the golden ratio.
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


def _bits(like: Chunk, count: int, seeds: tuple[int, ...]) -> Chunk:
    start = np.random.SeedSequence(seeds).generate_state(1, np.uint64)[0]
    bits = (namespace(like).arange(count, dtype=np.uint64) + start) * _SCRAMBLE
    for _ in range(2):
        bits = (bits ^ (bits >> np.uint64(32))) * _SCRAMBLE
    return bits


def random_signs(like: Chunk, count: int) -> Chunk:
    """Return ones of either sign, in the type and dtype of ``like``."""
    return 1 - 2 * (_bits(like, count, (0,)) >> np.uint64(63)).astype(like.dtype)


def noise(like: Chunk, shape: tuple[int, ...], *seeds: int) -> Chunk:
    """Return float64 numbers between -1 and 1, on the device of ``like``."""
    return (_bits(like, math.prod(shape), seeds).view(np.int64) * 2.0**-63).reshape(shape)
