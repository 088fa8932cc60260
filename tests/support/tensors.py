"""Sparse tensors beside an oracle: a plain dict of entries, and loops over it."""

import math
from collections import defaultdict
from itertools import accumulate

import dask
import dask.array as da
import numpy as np
import sparse
from hypothesis import strategies as st

from daskheat.fibers import Tensor
from tests.support.strategies import chunkings, seeds, shapes


def same(a, b):
    return a == b or (a != a and b != b)


def entries_of(dense, default=0):
    """Return the dict of the cells that differ from ``default``."""
    return {at: v.item() for at, v in np.ndenumerate(dense) if not same(v, default)}


def assert_holds(tensor, entries):
    """Check the items, their order, and that each chunk of ``data`` is what it claims to be."""
    items = tensor.items()
    assert [at for at, _ in items] == sorted(entries)
    assert all(same(value, entries[at]) for at, value in items)
    data = tensor.data
    assert isinstance(data._meta, sparse.COO)
    assert same(data._meta.fill_value, tensor.default)
    chunks = dask.get(dict(data.dask), [(data.name, *i) for i in np.ndindex(*data.numblocks)])
    for index, chunk in zip(np.ndindex(*data.numblocks), chunks, strict=True):
        assert isinstance(chunk, sparse.COO)
        assert chunk.dtype == data.dtype
        assert same(chunk.fill_value, tensor.default)
        claimed = tuple(sizes[i] for sizes, i in zip(data.chunks, index, strict=True))
        assert chunk.shape == claimed or math.isnan(claimed[0])
        assert ((chunk.coords.T >= 0) & (chunk.shape > chunk.coords.T)).all()
        assert (np.diff(chunk.linear_loc()) > 0).all() if chunk.ndim else chunk.nnz <= 1
    assert sum(chunk.nnz for chunk in chunks) == len(entries)


@st.composite
def tensors(draw, rank_ids=None, shape=None, default=0, dtype="int64"):
    """Draw ``(tensor, dense)`` in any chunking. Values are small integers, so sums are exact."""
    if shape is None:
        shape = draw(shapes(1, 3, 1, 8))
    rng = np.random.default_rng(draw(seeds))
    stored = rng.random(shape) < draw(st.sampled_from([0.6, 0.3, 0.9, 0.5, 1, 0]))
    dense = np.where(stored, rng.integers(-3, 7, shape), default).astype(dtype)
    x = da.from_array(dense, draw(chunkings(shape, 3 if len(shape) < 3 else 2)))
    rank_ids = "MNK"[: len(shape)] if rank_ids is None else rank_ids
    return Tensor.from_array(x, list(rank_ids), default=default), dense


def split(entries, depth, starts_of, relative=False):
    """Split a rank. ``starts_of(c, fiber)`` lists the groups that take coordinate ``c``."""
    fibers = defaultdict(set)
    for at in entries:
        fibers[at[:depth]].add(at[depth])
    return {
        (*at[:depth], start, at[depth] - start if relative else at[depth], *at[depth + 1 :]): value
        for at, value in entries.items()
        for start in starts_of(at[depth], sorted(fibers[at[:depth]]))
    }


def uniform(step, pre=0, post=0, extent=0):
    return lambda c, _: {
        c // step * step,
        *(start for start in range(0, extent, step) if start - pre <= c < start + step + post),
    }


def nonuniform(starts):
    return lambda c, _: [max(start for start in starts if start <= c)]


def unequal(sizes):
    def starts_of(c, fiber):
        first = max(place for place in accumulate(sizes, initial=0) if place <= fiber.index(c))
        origin = (0,) * len(c) if isinstance(c, tuple) else 0
        return [fiber[first] if first else origin]

    return starts_of


def equal(k):
    return lambda c, fiber: unequal([k] * len(fiber))(c, fiber)
