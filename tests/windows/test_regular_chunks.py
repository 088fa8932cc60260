"""Regular chunks in give regular chunks out, and axes without windows keep theirs."""

import math

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import daskheat as dh
from tests.support.devices import NUMPY
from tests.support.graphs import largest_result
from tests.support.strategies import random_data


def assert_regular(x):
    """Check that Dask cuts this shape in just this way when given the first block's."""
    assert x.chunks == da.empty(x.shape, chunks=[sizes[0] for sizes in x.chunks]).chunks


@st.composite
def cases(draw, longest):
    ndim = draw(st.integers(1, 3))
    axes = draw(st.permutations(range(ndim)))[: draw(st.integers(1, ndim))]
    shape = [draw(st.integers(1, longest[ndim - 1])) for _ in range(ndim)]
    chunks = [draw(st.integers(max(1, n // 12), max(1, n // 2)) | st.just(n)) for n in shape]
    sizes = [draw(st.integers(1, shape[a]) | st.integers(1, chunks[a])) for a in axes]
    steps = [draw(st.integers(1, 7) | st.integers(1, shape[a])) for a in axes]
    budget = draw(st.sampled_from([1, 100, 2**27]))
    return shape, chunks, axes, sizes, steps, draw(st.booleans()), budget


def assert_suits(result, x, axes, budget, thinnest_cell_bytes):
    assert_regular(result)
    others = [a for a in range(x.ndim) if a not in axes]
    across = math.prod(x.chunksize[a] for a in others)
    if across * thinnest_cell_bytes <= 2 * max(budget, math.prod(x.chunksize) * x.itemsize):
        assert [result.chunks[a] for a in others] == [x.chunks[a] for a in others]


def windows_of(values, axes, sizes, steps, cover):
    windows = sliding_window_view(values, sizes, axes)
    for axis, step in zip(axes, steps, strict=True):
        last = windows.shape[axis] - 1
        windows = windows.take(sorted({*range(0, last + 1, step), last * cover}), axis)
    return windows


@settings(max_examples=60)
@given(cases((120, 16, 6)), st.sampled_from(["uint8", "float64"]))
def test_unfold_map_and_reduce(case, dtype):
    shape, chunks, axes, sizes, steps, cover, budget = case
    values = random_data(shape, "uint8").astype(dtype)
    x = da.from_array(values, chunks)

    def ends(batch):
        return batch.reshape(len(batch), -1)[:, [0, -1]]

    with dask.config.set({"array.chunk-size": budget}):
        unfolded = dh.unfold(x, axes, sizes, steps, cover=cover)
        mapped = dh.map_windows(ends, x, axes, sizes, steps, cover=cover)
        reduced = dh.reduce_windows(x, "std", axes, sizes, steps)
    assert_suits(unfolded, x, axes, budget, 0)
    assert_suits(mapped, x, axes, budget, 2 * x.itemsize)
    assert_suits(reduced, x, axes, budget, 8)
    windows = windows_of(values, axes, sizes, steps, cover)
    flat = windows.reshape(*windows.shape[: x.ndim], -1)
    np.testing.assert_array_equal(NUMPY.compute(mapped), flat[..., [0, -1]])
    expected = windows_of(values, axes, sizes, steps, False).std(tuple(range(-len(axes), 0)))
    np.testing.assert_allclose(NUMPY.compute(reduced), expected, rtol=0, atol=1e-12)


@settings(max_examples=60)
@given(cases((60, 9, 4)), st.integers(0, 20), st.data())
def test_fold(case, tail, data):
    shape, _, axes, sizes, steps, cover, budget = case
    values = random_data(shape, "uint8")
    windows = windows_of(values, axes, sizes, steps, cover)
    w = da.from_array(windows, [data.draw(st.integers(-(-n // 4), n)) for n in windows.shape])
    lengths = [shape[a] + (0 if cover else tail // len(axes) ** 2) for a in axes]
    with dask.config.set({"array.chunk-size": max(budget, 16)}):
        folded = dh.fold(w, axes, steps, length=lengths, op="mean", cover=cover)
    assert_suits(folded, w[(..., *[0] * len(axes))], axes, max(budget, 16), 8)
    numbers = np.arange(values.size).reshape(shape)
    covered = np.isin(numbers, windows_of(numbers, axes, sizes, steps, cover))
    expected = np.pad(
        values * covered, [(0, n - m) for n, m in zip(folded.shape, shape, strict=True)]
    )
    np.testing.assert_array_equal(NUMPY.compute(folded), expected)


def test_fold_cuts_another_axis_across_its_chunks(device):
    values = random_data((3, 21, 1), "uint8")
    with dask.config.set({"array.chunk-size": 1}):
        folded = dh.fold(device.array(values, (1, 17, 1)), 0)
    assert folded.chunks[1] == (2,) * 10 + (1,)
    np.testing.assert_array_equal(device.compute(folded), values[..., 0])


def test_fold_gives_back_the_chunks_that_were_unfolded():
    x = da.zeros(480, chunks=24)
    assert dh.fold(dh.unfold(x, 0, 40, 4), 0, 4).chunks == x.chunks


def test_a_long_tail_does_not_multiply_the_blocks():
    folded = dh.fold(da.ones((8, 2), chunks=(1, 2)), 0, length=10**6)
    assert_regular(folded)
    assert folded.npartitions <= 11


def test_an_axis_cut_for_the_work_is_joined_again(device):
    values = random_data((40, 30))
    x = device.array(values, (2, 20))
    with dask.config.set({"array.chunk-size": 1}):
        y = dh.map_windows(lambda batch: batch.sum(axis=1), x, 0, 20)
    assert y.chunks[1] == x.chunks[1]
    assert largest_result(y) <= 2 * 2 * 20 * 8
    np.testing.assert_allclose(device.compute(y), sliding_window_view(values, 20, 0).sum(-1))


@pytest.mark.parametrize(("size", "step"), [(13, 5), (5, 5), (1, 23), (100, 7)])
def test_small_chunks_take_no_more_tasks_than_chunks(size, step):
    x = da.zeros(480, chunks=24)
    for y in (dh.reduce_windows(x, "sum", 0, size, step), dh.unfold(x, 0, size, step)):
        assert len(y.dask) <= 2 * x.npartitions


def test_large_chunks_are_reduced_where_they_lie():
    values = random_data((30 * 12, 5000))
    x = da.from_array(values, (30, -1)).map_blocks(np.copy)
    for y in (
        dh.reduce_windows(x, "sum", 0, 7, 7),
        dh.map_windows(lambda batch: batch.sum(axis=1), x, 0, 7, 7),
    ):
        assert_regular(y)
        for needed in y.dask.get_all_dependencies().values():
            assert sum(key[0] == x.name for key in needed) <= 1
        np.testing.assert_allclose(
            NUMPY.compute(y), values[:357].reshape(51, 7, -1).sum(1), rtol=0, atol=1e-13
        )


@pytest.mark.parametrize("boundary", ["periodic", "nearest", 0])
def test_halo_trim_and_stencil(boundary):
    x = da.zeros((50, 7), chunks=(12, 3))
    grown = dh.halo(x, ((2, 15), 0), boundary)
    assert_regular(grown)
    assert grown.chunks[1] == x.chunks[1]
    assert dh.trim(grown, ((2, 15), 0), boundary).chunks == x.chunks
    with dask.config.set({"array.chunk-size": 1}):
        assert dh.stencil(np.negative, x, 2, boundary, steps=3).chunks == x.chunks
