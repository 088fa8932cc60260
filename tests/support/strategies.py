"""Hypothesis strategies for chunkings, and seeded data."""

from itertools import pairwise

import numpy as np
from hypothesis import strategies as st

FLOAT_DTYPES = ("float32", "float64", "complex64", "complex128")
DTYPES = (*FLOAT_DTYPES, "int64", "uint8", "bool")

seeds = st.integers(0, 2**32 - 1)


def chunk_sizes(length, max_chunks=5):
    """Sizes that sum to ``length``: ragged, zero-length, regular, or (if few) all one long."""

    def between(cuts):
        return tuple(stop - start for start, stop in pairwise([0, *sorted(cuts), length]))

    ragged = st.lists(st.integers(0, length), max_size=max_chunks - 1)
    shortest = max(1, -(-length // (2 * max_chunks)))
    regular = st.integers(shortest, max(1, length)).map(lambda size: range(size, length, size))
    return st.one_of(ragged, regular).map(between)


def chunkings(shape, max_chunks=5):
    """A Dask chunk tuple for ``shape``."""
    return st.tuples(*(chunk_sizes(length, max_chunks) for length in shape))


def shapes(min_dims=1, max_dims=3, min_side=0, max_side=9):
    """Small shapes."""
    return st.lists(st.integers(min_side, max_side), min_size=min_dims, max_size=max_dims).map(
        tuple
    )


def random_data(shape, dtype="float64", seed=0):
    """Return normal floats, integers of magnitude below 100, or booleans."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        values = rng.random(shape) < 0.5
    elif dtype.kind in "iu":
        values = rng.integers(-99 if dtype.kind == "i" else 0, 100, shape)
    elif dtype.kind == "c":
        values = rng.standard_normal(shape) + 1j * rng.standard_normal(shape)
    else:
        values = rng.standard_normal(shape)
    return np.asarray(values, dtype=dtype)
