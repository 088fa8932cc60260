import math
from itertools import product

import dask
import dask.array as da
import numpy as np
import pytest
from dask.core import get_dependencies
from hypothesis import given, settings
from hypothesis import strategies as st

from daskheat.indexing.cuts import spans
from daskheat.windows.unfold import unfold
from tests.support.devices import NUMPY
from tests.support.graphs import largest_result, no_compute
from tests.support.strategies import DTYPES, chunkings, random_data


def by_indexing(values, axes, sizes, steps, cover=False):
    for axis, size, step in zip(axes, sizes, steps, strict=True):
        last = values.shape[axis] - size
        starts = sorted({*range(0, last + 1, step), *([last] if cover else [])})
        values = np.moveaxis(values.take(np.add.outer(starts, range(size)), axis), axis + 1, -1)
    return values


@st.composite
def cases(draw):
    ndim = draw(st.integers(1, 3))
    axes = draw(st.permutations(range(ndim)))[: draw(st.integers(1, ndim))]
    longest = (40, 9, 5)[ndim - 1]
    shape = tuple(draw(st.integers(axis in axes, longest)) for axis in range(ndim))
    sizes = [draw(st.integers(1, shape[axis])) for axis in axes]
    steps = [draw(st.integers(1, shape[axis] // 2 + 2)) for axis in axes]
    return shape, draw(chunkings(shape, 4)), axes, sizes, steps, draw(st.booleans())


@given(case=cases())
def test_equals_torch(case):
    (shape, chunks, *windows, _), torch = case, pytest.importorskip("torch")
    expected = torch.from_numpy(values := random_data(shape))
    for along in zip(*windows, strict=True):
        expected = expected.unfold(*along)
    np.testing.assert_array_equal(unfold(NUMPY.array(values, chunks), *windows), expected.numpy())


budgets = st.sampled_from([16, 200, 2**27])


def chunks_read(x, w, index):
    found, pending = set(), [(w.name, *index)]
    while pending:
        key = pending.pop()
        if key[0] == x.name:
            found.add(key[1:])
        else:
            pending.extend(get_dependencies(w.dask, key))
    return found


@settings(max_examples=80)
@given(case=cases(), dtype=st.sampled_from(DTYPES), budget=budgets)
def test_equals_indexing_within_the_size_rule(device, case, dtype, budget):
    shape, chunks, axes, sizes, steps, cover = case
    values = random_data(shape, dtype)
    x = device.array(values, chunks)
    with no_compute(), dask.config.set({"array.chunk-size": budget}):
        w = unfold(x, [axis - len(shape) for axis in axes], sizes, steps, cover=cover)
    expected = by_indexing(values, axes, sizes, steps, cover)
    np.testing.assert_array_equal(device.compute(w), expected, strict=True)
    assert largest_result(w) <= 2 * max(budget, math.prod(x.chunksize) * x.itemsize)


@settings(max_examples=80)
@given(case=cases(), budget=budgets)
def test_blocks_read_exactly_the_chunks_that_they_cover(case, budget):
    shape, chunks, axes, sizes, steps, cover = case
    owners = np.empty(shape, dtype=int)
    indices = list(np.ndindex(*map(len, chunks)))
    for number, box in enumerate(product(*map(spans, chunks))):
        owners[np.ix_(*box)] = number
    x = NUMPY.array(owners, chunks)
    with dask.config.set({"array.chunk-size": budget}):
        w = unfold(x, axes, sizes, steps, cover=cover)
    expected = by_indexing(owners, axes, sizes, steps, cover)
    for index, box in zip(np.ndindex(w.numblocks), product(*map(spans, w.chunks)), strict=True):
        if needed := {indices[number] for number in expected[np.ix_(*box)].flat}:
            assert chunks_read(x, w, index) == needed


def test_steps_skip_whole_chunks():
    x = da.arange(100, chunks=5)
    w = unfold(x, 0, 2, 40)
    assert [chunks_read(x, w, (i, 0)) for i in range(3)] == [{(0,)}, {(8,)}, {(16,)}]


def test_a_cut_window_skips_the_chunks_between_its_pieces():
    values = np.arange(400)
    x = NUMPY.array(values, (40,) + (1,) * 360)
    with dask.config.set({"array.chunk-size": 8}):
        w = unfold(x, 0, 360, 39)
    assert w.numblocks[1] > 1
    assert np.array_equal(NUMPY.compute(w), by_indexing(values, [0], [360], [39]))


@pytest.mark.parametrize(
    ("shape", "chunks", "size", "whole_windows"),
    [((600,), 100, 50, True), ((30, 200), (2, 200), 20, False), ((600,), 20, 590, False)],
    ids=["many windows", "wide other axis", "one long window"],
)
def test_cuts_only_what_the_budget_needs(device, shape, chunks, size, whole_windows):
    values = random_data(shape)
    x = device.array(values, chunks)
    with dask.config.set({"array.chunk-size": 1024}):
        w = unfold(x, 0, size)
    assert largest_result(w) <= max(1024, math.prod(x.chunksize) * 8)
    assert (w.chunks[-1] == (size,)) == whole_windows
    assert w.chunks[1:-1] == x.chunks[1:]
    assert np.array_equal(device.compute(w), by_indexing(values, [0], [size], [1]))


def test_windows_go_with_the_chunk_where_they_start():
    w = unfold(da.zeros((12, 5), chunks=((4, 0, 6, 2), (2, 0, 3))), 0, 3)
    assert w.chunks == ((4, 6), (2, 0, 3), (3,))


def test_tiny_chunks_under_a_long_window_keep_the_graph_linear():
    w = unfold(da.zeros(2000, chunks=1), 0, 500)
    assert sum(len(task.dependencies) for task in w.dask.layers[w.name].values()) < 6 * 2000


@pytest.mark.parametrize("size", [1, 3, 6])
def test_blocks_are_contiguous_copies(device, size):
    chunk = device.xp.asarray(np.asfortranarray(random_data((6, 4))))
    before = device.to_host(chunk).copy()
    x = da.from_delayed(dask.delayed(lambda: chunk)(), chunk.shape, meta=chunk[:0, :0])
    (block,) = dask.compute(*unfold(x, 0, size).to_delayed().flat)
    assert block.flags.c_contiguous
    assert block.base is None
    block[...] = 0
    assert np.array_equal(device.to_host(chunk), before)


@pytest.mark.parametrize("size", [1, 3, 11])
def test_unknown_chunk_sizes_on_other_axes(device, size):
    values = random_data((9, 12))
    known = device.array(values, ((4, 0, 5), 2))
    x = known.map_blocks(
        lambda b: b[1:].copy(), chunks=((np.nan,) * 3, known.chunks[1]), meta=known._meta
    )
    w = unfold(x, 1, size)
    assert math.isnan(w.shape[0])
    expected = by_indexing(np.delete(values, [0, 4], axis=0), [1], [size], [1])
    assert np.array_equal(device.compute(w), expected)
    assert largest_result(w) <= 4 * 4 * 2 * 8
    with pytest.raises(ValueError, match=r"compute_chunk_sizes\(\)"):
        unfold(x, 0, 2)


def test_only_small_pieces_of_large_chunks_travel(client):
    values = random_data((600, 1000))
    x = NUMPY.array(values, (200, 1000))
    w = unfold(x, 0, 4, 3)
    assert (x.name, 1, 0) not in get_dependencies(w.dask, (w.name, 0, 0, 0))
    assert np.array_equal(NUMPY.compute(w), by_indexing(values, [0], [4], [3]))


def test_keys_follow_arguments_and_layout():
    x = da.ones((40, 40), chunks=20)
    assert unfold(x, 1, 5).name == unfold(x, np.int8(-1), (np.uint8(5),), 1).name
    with dask.config.set({"array.chunk-size": 64}):
        cut = unfold(x, 1, 5)
    others = [unfold(x, (0, 1), 5), unfold(x, (1, 0), 5), unfold(x, 1, 5), unfold(x, 1, 5, 2)]
    assert len({w.name for w in [cut, unfold(x, 1, 5, 2, cover=True), *others]}) == 6
    assert dask.utils.key_split(cut.name) == "unfold"


def test_takes_plain_arrays_and_any_dtype(device):
    assert device.compute(unfold(device.xp.arange(3), 0, 2)).tolist() == [[0, 1], [1, 2]]
    assert unfold([1, 2, 3], 0, 2, 10**30, cover=True).compute().tolist() == [[1, 2], [2, 3]]
    for dtype in ("M8[D]", "U2", object):
        values = np.arange(4).astype(dtype)
        w = unfold(da.from_array(values, 3), 0, 2, 2)
        np.testing.assert_array_equal(w.compute(), values.reshape(2, 2), strict=True)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"axis": 2}, np.exceptions.AxisError, "axis 2"),
        ({"axis": (0, -2)}, ValueError, "only once"),
        ({"axis": ()}, ValueError, "at least one"),
        ({"axis": None}, TypeError, "axis must be an integer"),
        ({"size": 0}, ValueError, "size must be at least 1, got 0"),
        ({"size": 7}, ValueError, "size 7 is more than the length 6"),
        ({"size": 2.0}, TypeError, "size must be an integer"),
        ({"size": (2, 2)}, ValueError, "one for each axis"),
        ({"step": -1}, ValueError, "step must be at least 1"),
        ({"step": True}, TypeError, "step must be an integer"),
        ({"cover": "no"}, TypeError, "cover"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        unfold(da.ones((6, 4)), **{"axis": 0, "size": 2} | arguments)


@pytest.mark.parametrize("chunks", [3, 6])
def test_a_mask_is_never_dropped(chunks):
    masked = da.ma.masked_less(da.arange(6, chunks=chunks), 2)
    with pytest.raises(TypeError, match="MaskedArray"):
        unfold(masked, 0, 2)
    disguised = masked.map_blocks(lambda block: block, meta=np.empty(0, dtype=int))
    with pytest.raises(TypeError, match="MaskedArray"):
        unfold(disguised, 0, 2).compute()
