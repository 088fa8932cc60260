import csv
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import daskheat as dh
from tests.support.strategies import chunk_sizes, random_data

#: What Heat 1.8.0 (github.com/helmholtz-analytics/heat) gave on ``parts`` MPI processes, for the
#: cases in which it moves no rows between ranks and has no empty tile.
HEAT_LAYOUTS = Path(__file__).parent / "data" / "heat-layouts.csv"
sides = st.integers(0, 30)


def tiled(draw, shape, array=da.from_array):
    chunks = [(length,) for length in shape]
    split = draw(st.integers(0, 1))
    chunks[split] = draw(chunk_sizes(shape[split], 3))
    x = array(random_data(shape), tuple(chunks))
    return x, dh.SquareDiagTiles(x, draw(st.integers(1, 3)))


def assert_each_tile_lies_in_its_rank(tiles):
    split = tiles.split
    ranks = tiles.lshape_map[:, split]
    owner_of_index = np.repeat(np.arange(len(ranks)), ranks)
    for line in np.moveaxis(tiles.owners, split, -1):
        np.testing.assert_array_equal(np.repeat(line, tiles.chunks[split]), owner_of_index)


def test_layouts_of_heat():
    rows = list(csv.DictReader(HEAT_LAYOUTS.read_text(encoding="utf-8").splitlines()))
    assert len(rows) == 165
    for row in rows:
        case = {name: list(map(int, text.split())) for name, text in row.items()}
        [split], [parts], [count] = case["split"], case["parts"], case["tiles_per_proc"]
        tiles = dh.SquareDiagTiles(da.zeros(case["shape"]), count, split=split, parts=parts)
        assert tiles.owners.take(0, 1 - split).tolist() == case["owners_along_split"], case
        assert (tiles.row_indices, tiles.col_indices) == (case["row_indices"], case["col_indices"])
        assert [tiles.last_diagonal_process] == case["last_diagonal_process"], case


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        pytest.param(((6, 6), (10,)), ((3, 3, 2, 4), (3, 3, 2, 2)), id="rest joins"),
        pytest.param(((9, 5), (4,)), ((2, 2, 5, 3, 2), (2, 2)), id="rest over half"),
        pytest.param(((8, 5), (4,)), ((2, 6, 3, 2), (2, 2)), id="rest just half"),
        pytest.param(((2, 9), (4,)), ((1, 1, 1, 8), (1, 1, 1, 1)), id="rest in last rank"),
        pytest.param(((4,), (5, 6)), ((2, 2), (2, 2, 1, 6)), id="rest of column rank"),
        pytest.param(((14,), (2, 2)), ((1, 1, 1, 11), (1, 1, 1, 1)), id="ten rows left"),
        pytest.param(((15,), (2, 2)), ((1, 1, 1, 1, 11), (1, 1, 1, 1)), id="eleven rows left"),
        pytest.param(((2, 2), (30,)), ((1, 1, 1, 1), (1, 1, 1, 27)), id="columns left"),
        pytest.param(((1, 0, 2), (3,)), ((1, 1, 1), (1, 1, 1)), id="empty tiles"),
        pytest.param(((12,), (1,)), ((1, 11), (1,)), id="rest joins an empty tile"),
        pytest.param(((0,), (3,)), ((0,), (3,)), id="no rows"),
    ],
)
def test_each_clause_of_the_rule(ranks, expected):
    x = da.zeros(tuple(map(sum, ranks)), chunks=ranks)
    assert dh.SquareDiagTiles(x).chunks == expected


@settings(max_examples=100)
@given(data=st.data(), shape=st.tuples(sides, sides))
def test_invariants(data, shape):
    x, tiles = tiled(data.draw, shape)
    split, k = tiles.split, min(shape)
    assert split == (dh.split_axis(x) or 0)
    np.testing.assert_array_equal(tiles.lshape_map, dh.lshape_map(x))
    assert all(all(sizes) or sizes == (0,) for sizes in tiles.chunks)
    assert [i for i in tiles.row_indices if i < k] == [j for j in tiles.col_indices if j < k]
    assert_each_tile_lies_in_its_rank(tiles)
    assert tiles.last_diagonal_process == np.searchsorted(np.cumsum(x.chunks[split]), k)

    grid = (tiles.tile_rows, tiles.tile_columns)
    counts = (tiles.tile_rows_per_process, tiles.tile_columns_per_process)
    assert sum(counts[split]) == grid[split]
    assert counts[1 - split] == [grid[1 - split]] * x.npartitions
    assert tiles.tile_map.shape == (*grid, 3)
    assert tiles.tile_map[-1, 0].tolist() == [tiles.row_indices[-1], 0, tiles.owners[-1, 0]]


@given(data=st.data(), shape=st.tuples(sides, sides))
def test_local_keys_name_the_ranks_own_data(data, shape):
    x, tiles = tiled(data.draw, shape)
    held = np.split(x.compute(), np.cumsum(x.chunks[tiles.split])[:-1], tiles.split)
    rank = data.draw(st.integers(0, len(held) - 1))
    np.testing.assert_array_equal(tiles.local_get(slice(0, 99), rank), held[rank])
    grid = (tiles.tile_rows_per_process[rank], tiles.tile_columns_per_process[rank])
    if all(grid):
        key = tuple(data.draw(st.integers(-n, n - 1)) for n in grid)
        top, bottom, left, right = tiles.get_start_stop(tiles.local_to_global(key, rank))
        box = held[rank][top:bottom, left:right]
        np.testing.assert_array_equal(tiles.local_get(key, rank), box)
        tiles.local_set(key, 7, rank)
        box[...] = 7
        np.testing.assert_array_equal(tiles.arr, np.concatenate(held, tiles.split))


@given(data=st.data(), inner=st.integers(0, 12), width=sides, square=st.booleans())
def test_matched_tiles_multiply(device, data, inner, width, square):
    x, q = tiled(data.draw, (inner if square else inner + 3, inner), device.array)
    _, r = tiled(data.draw, (inner, width))
    rows, ranks = q.chunks[0], len(q.lshape_map)
    q.match_tiles(r)
    assert q.chunks == (r.chunks[0] if square else rows, r.chunks[0])
    assert len(q.lshape_map) == ranks
    assert_each_tile_lies_in_its_rank(q)
    np.testing.assert_array_equal(*device.compute_all(q.arr, x))


def test_a_square_matrix_takes_over_the_ranks():
    q = dh.SquareDiagTiles(da.eye(12), split=0, parts=2)
    q.match_tiles(dh.SquareDiagTiles(da.ones((12, 10), chunks=((4, 8), 10))))
    assert q.lshape_map.tolist() == [[4, 12], [8, 12]]


def test_bad_arguments():
    tiles = dh.SquareDiagTiles(da.zeros((12, 10)), parts=2)
    assert tiles.get_start_stop(slice(2, None)) == (0, 6, 0, 10)
    with pytest.raises(ValueError, match="crosses ranks"):
        tiles.get_start_stop(slice(1, 3))
    for key in (slice(0, 0), (0, slice(0, 4, 2)), slice(1, None, -1)):
        with pytest.raises(ValueError, match="adjacent"):
            tiles.get_start_stop(key)
    with pytest.raises(IndexError, match="tile 2"):
        tiles.local_get(2, 0)
    with pytest.raises(IndexError, match="rank 2"):
        tiles.local_get(0, 2)
    with pytest.raises(ValueError, match="10 rows"):
        tiles.match_tiles(tiles)
    with pytest.raises(TypeError, match="other"):
        tiles.match_tiles(tiles.arr)
    with pytest.raises(ValueError, match="tiles_per_proc"):
        dh.SquareDiagTiles(np.eye(2), 0)
