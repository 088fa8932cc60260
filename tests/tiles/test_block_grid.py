import math

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskheat import BlockGrid
from tests.support.graphs import no_compute
from tests.support.strategies import chunkings, random_data, shapes

GRID = BlockGrid((4, 6), 2)


@st.composite
def grids(draw, min_side=0):
    shape = draw(shapes(max_dims=2, min_side=min_side, max_side=12))
    partitions, blocks, padding = (
        [draw(st.integers(low, high)) for _ in shape] for low, high in [(1, 4), (1, 2), (0, 3)]
    )
    return BlockGrid(shape, partitions, blocks, padding)


@given(grid=grids())
def test_equals_array_split(grid):
    axes = [
        [b for p in np.array_split(np.arange(n), parts) for b in np.array_split(p, blocks)]
        for n, parts, blocks in zip(
            grid.shape, grid.partitions, grid.blocks_per_partition, strict=True
        )
    ]
    assert grid.chunks == tuple(tuple(map(len, blocks)) for blocks in axes)
    assert grid.owners.shape == tuple(map(len, axes))
    for block, owner in np.ndenumerate(grid.owners):
        partition = tuple(np.floor_divide(block, grid.blocks_per_partition))
        assert owner == np.ravel_multi_index(partition, grid.partitions, order="F")
    for cell in np.ndindex(grid.shape):
        block, offset = grid.locate(cell)
        assert tuple(axes[a][block[a]][offset[a]] for a in range(len(cell))) == cell
        assert grid.locate(np.subtract(cell, grid.shape)) == (block, offset)
    assert grid.diagonal_size == math.ceil(math.hypot(*grid.shape))
    assert grid.diagonal_blocks == math.ceil(math.hypot(*grid.owners.shape))
    assert grid.diagonal_block_size == math.ceil(math.hypot(*map(max, grid.chunks)))


def test_exact_at_any_size():
    big = 10**30
    grid = BlockGrid((3 * big, 4 * big + 1), (big, np.int64(2**62)), (3, np.int64(4)), (1, big))
    assert grid.diagonal_size == 5 * big + 1
    assert grid.pitch == (3 * big + 2, 6 * big + 1)
    assert grid.locate((-1, -1))[0] == (3 * big - 1, 2**64 - 1)
    assert BlockGrid.auto((big, big), 2**100).partitions == (2**50, 2**50)


@pytest.mark.parametrize(
    ("shape", "devices", "min_cells", "partitions"),
    [
        ((100, 60, 10), 12, 0, (6, 2, 1)),
        ((8, 8), 2, 0, (2, 1)),
        ((8, 8), 16, 32, (2, 1)),
        ((8, 8), 16, 64, (1, 1)),
        ((4, 4), 14, 0, (2, 1)),
        ((5, 2), 8, 0, (4, 2)),
    ],
)
def test_auto(shape, devices, min_cells, partitions):
    grid = BlockGrid.auto(shape, devices, min_cells, padding=2)
    assert {grid} == {BlockGrid(shape, partitions, 1, 2)}


@given(shape=shapes(min_side=1), devices=st.integers(1, 200))
def test_auto_leaves_no_partition_empty(shape, devices):
    grid = BlockGrid.auto(shape, devices, min_cells=0)
    assert all(map(all, grid.chunks))
    assert devices % math.prod(grid.partitions) == 0


@settings(max_examples=15)
@given(grid=grids(min_side=8), data=st.data())
def test_apply_and_padded(device, grid, data):
    values = random_data(grid.shape)
    x = device.array(values, data.draw(chunkings(grid.shape, 3)))
    with no_compute():
        applied, padded = grid.apply(x), grid.padded(x, "periodic")
    assert applied.chunks == grid.chunks
    np.testing.assert_array_equal(device.compute(applied), values)
    cells = [
        [
            cell % sum(sizes)
            for size, stop in zip(sizes, np.cumsum(sizes), strict=True)
            for cell in range(stop - size - pad, stop + pad)
        ]
        for sizes, pad in zip(grid.chunks, grid.padding, strict=True)
    ]
    np.testing.assert_array_equal(device.compute(padded), values[np.ix_(*cells)])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: BlockGrid((), 1), ValueError, "at least one axis"),
        (lambda: BlockGrid((4, -1), 1), ValueError, "shape"),
        (lambda: BlockGrid((4, 4), (2,)), ValueError, "one for each axis"),
        (lambda: BlockGrid(4, 0), ValueError, "partitions"),
        (lambda: BlockGrid(4, 2, 1.5), TypeError, "blocks_per_partition"),
        (lambda: BlockGrid(4, 2, padding=-1), ValueError, "padding"),
        (lambda: BlockGrid.auto(4, 0), ValueError, "devices"),
        (lambda: BlockGrid.auto(4, 2**61 - 1), ValueError, "too large"),
        (lambda: GRID.locate((4, 0)), IndexError, "out of bounds"),
        (lambda: GRID.locate(1), IndexError, "each axis"),
        (lambda: GRID.apply(da.ones((6, 4))), ValueError, r"shape \(6, 4\)"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
