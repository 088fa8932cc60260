"""The pictures are read back as XML and compared with the objects' own chunks and owners."""

import subprocess
import sys
from itertools import product
from xml.etree import ElementTree

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daskheat as dh
from daskheat.display.cards import tiling_card
from daskheat.display.picture import MOST_TILES, Axis, _fill
from daskheat.indexing.cuts import edges
from tests.support.graphs import no_compute

SIZES = st.lists(st.integers(0, 6), min_size=1, max_size=4).map(tuple)


def page(thing):
    with no_compute():
        html = thing._repr_html_()
        assert len(repr(thing)) < 300
    assert len(html.encode()) < 500_000
    return ElementTree.fromstring(html)


def facts(root):
    return {row[0].text: row[1].text for row in root.find(".//tbody")}


def check_tiles(root, chunks, owners):
    """Each tile with cells is drawn in its place, in its owner's colour."""
    tiles = [i for i in np.ndindex(owners.shape) if all(map(tuple.__getitem__, chunks, i))]
    rects = root.findall(".//rect")
    assert len(rects) == len(tiles)
    for rect, index in zip(rects, tiles, strict=True):
        assert rect.get("fill") in _fill(int(owners[index]))
        for sizes, i, start, side in zip(
            chunks[::-1], index[::-1], "xy", ["width", "height"], strict=False
        ):
            whole = float(rects[-1].get(start)) + float(rects[-1].get(side))
            expected = np.array([edges(sizes)[i], sizes[i]]) / sum(sizes) * whole
            assert [float(rect.get(start)), float(rect.get(side))] == pytest.approx(
                expected, abs=0.2
            )


@given(SIZES, st.integers(0, 9), st.integers(0, 1), st.sampled_from(["split", "diagonal"]))
def test_tilings_are_drawn_as_they_are(ranks, other, split, kind):
    chunks = (ranks, (other,)) if split == 0 else ((other,), ranks)
    x = da.zeros(tuple(map(sum, chunks)), chunks=chunks)
    tiles = dh.SplitTiles(x) if kind == "split" else dh.SquareDiagTiles(x)
    root = page(tiles)
    check_tiles(root, tiles.chunks, tiles.owners)
    assert facts(root)["Shape"] == str(x.shape)
    if kind == "diagonal":
        rows, columns = (np.repeat(range(len(sizes)), sizes) for sizes in tiles.chunks)
        crossed = set(zip(rows, columns, strict=False))
        assert len(root.findall(".//path[@class='diagonal']")) == len(crossed)


@given(
    st.lists(
        st.tuples(st.integers(0, 20), st.integers(1, 4), st.integers(1, 3), st.integers(0, 30)),
        min_size=1,
        max_size=2,
    )
)
def test_grids_are_drawn_as_they_are(axes):
    grid = dh.BlockGrid(*zip(*axes, strict=True))
    root = page(grid)
    check_tiles(root, grid.chunks, grid.owners)
    assert len(root.findall(".//path[@class='padding']")) == (any(grid.padding) and all(grid.shape))
    assert facts(root)["Largest block"] == str(tuple(map(max, grid.chunks)))


@pytest.mark.parametrize(("split", "shown"), [(0, (0, 1)), (1, (0, 1)), (3, (0, 3))])
def test_the_split_axis_is_among_those_shown(split, shown):
    tiles = dh.SplitTiles(da.zeros((4, 5, 6, 7)), split=split, parts=3)
    root = page(tiles)
    plane = tuple(slice(None) if axis in shown else 0 for axis in range(4))
    check_tiles(root, [tiles.chunks[axis] for axis in shown], tiles.owners[plane])
    assert "axes {} and {} of 4".format(*shown) in root.find(".//div").text


@given(st.lists(st.sampled_from([0, 1, 2, 7, 500]), min_size=MOST_TILES + 1, max_size=300))
def test_joined_tiles_cover_the_axis_and_end_at_real_cuts(sizes):
    runs, bounds = Axis.of_sizes(sizes).runs(), edges(sizes)
    assert len(runs) <= MOST_TILES
    assert [*(run.start for run in runs), sum(sizes)] == [0, *(run.stop for run in runs)]
    assert all(sizes[run.tile] and bounds[run.tile] == run.start for run in runs)


def test_a_million_tiles_make_a_small_page():
    sizes = (10,) * 1000
    html = tiling_card("T", (sizes, sizes), "float64", 0, sizes, range(1000), diagonal=True)
    assert len(html.encode()) < 500_000
    assert "1,000,000" in html
    assert "not every cut is drawn" in html


@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_a_grid_too_large_to_list(ndim):
    root = page(dh.BlockGrid((10**20,) * ndim, 10**9, 10**9, padding=10**21))
    assert len(root.findall(".//rect")) == MOST_TILES ** min(ndim, 2)


@pytest.mark.parametrize("shape", list(product([0, 1, 9], repeat=2)))
def test_factorizations(shape):
    root = page(dh.linalg.qr_factor(da.ones(shape, chunks=4)))
    assert facts(root)["Shape"] == str(shape)
    assert facts(root)["R"] == str(np.linalg.qr(np.ones(shape), "r").shape)
    assert (root.find(".//svg") is not None) == all(shape)


@pytest.fixture
def tensor():
    return pytest.importorskip("daskheat.fibers").Tensor


@pytest.mark.parametrize("shape", [(), (0,), (5,), (4, 0), (4, 6), (2, 4, 6)])
def test_tensors(tensor, shape):
    x = da.ones(shape, chunks=2)
    root = page(tensor.from_array(x, list("MNK"[: x.ndim])))
    assert facts(root)["Shape"] == str(list(shape))
    assert len(root.findall(".//rect")) == {(5,): 3, (4, 6): 6, (2, 4, 6): 6}.get(shape, 0)


def test_an_undeclared_shape_is_not_computed(tensor):
    a = tensor.from_array(da.ones((4, 6), chunks=2), ["M", "K"]).split_uniform(2)
    for changed in a, a.flatten_ranks(), tensor(["M", "K"]):
        assert facts(page(changed))["Shape"].startswith("not declared")


def test_names_stay_text(tensor):
    name, ids = '<script>alert("&")</script>', ["</svg><b>", "<i>&amp;"]
    a = tensor.from_array(np.eye(3), ids, name=name)
    root = page(a)
    assert (facts(root)["Name"], facts(root)["Rank ids"]) == (name, str(ids))
    assert {text.text for text in root.iter("text")} == {f"{rank}: 3" for rank in ids}
    assert len(a.with_name("<" * 10**6).with_rank_ids(["&" * 10**6, "K"])._repr_html_()) < 5000


@pytest.mark.slow
def test_pictures_need_no_extra():
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['sparse', 'matplotlib', 'IPython']));"
        "import daskheat; print(daskheat.BlockGrid(8, 2)._repr_html_())"
    )
    assert "<svg" in subprocess.check_output([sys.executable, "-c", code], text=True)
