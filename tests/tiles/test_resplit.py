from collections import Counter

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from dask.utils import key_split
from hypothesis import given
from hypothesis import strategies as st

import daskheat as dh
from tests.support.devices import NUMPY, STANDIN
from tests.support.graphs import largest_result, no_compute
from tests.support.strategies import DTYPES, chunk_sizes, chunkings, random_data, shapes


def even(length, parts):
    return tuple(map(len, np.array_split(np.arange(length), parts)))


def uses_p2p(x):
    return any("p2p" in name for name in x.dask.layers)


@given(data=st.data(), shape=shapes(), dtype=st.sampled_from(DTYPES))
def test_any_chunking_gives_the_promised_chunks(device, data, shape, dtype):
    values = random_data(shape, dtype)
    x = device.array(values, data.draw(chunkings(shape, 3)))
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    parts = data.draw(st.none() | st.integers(1, 11))
    sizes = data.draw(chunk_sizes(shape[axis]))
    with no_compute():
        split, whole = dh.resplit(x, axis, parts), dh.resplit(x, None)
        evened, moved = dh.balance(x), dh.redistribute(x, axis, sizes)

    expected = [(length,) for length in shape]
    assert whole.chunks == tuple(expected)
    expected[axis] = even(shape[axis], parts or min(x.npartitions, shape[axis]) or 1)
    assert split.chunks == tuple(expected)
    assert evened.chunks == tuple(map(even, shape, x.numblocks))
    expected = list(x.chunks)
    expected[axis] = sizes
    assert moved.chunks == tuple(expected)
    for result in device.compute_all(split, whole, evened, moved):
        np.testing.assert_array_equal(result, values)

    ranks = np.array_split(values, split.npartitions, axis)
    assert dh.lshape_map(split).tolist() == [list(rank.shape) for rank in ranks]
    assert dh.split_axis(split) == (axis % len(shape) if len(ranks) > 1 else None)


def test_empty_chunks_pass_a_rechunk_of_several_steps():
    values = random_data((30, 30))
    y = dh.resplit(NUMPY.array(values, ((0, 1, 0) * 30, (0, 30, 0))), 1, 40)
    np.testing.assert_array_equal(NUMPY.compute(y), values)


def test_few_pieces_take_one_cut_each_and_one_join_a_rank():
    values = random_data((1024, 1024))
    x = NUMPY.array(values, (256, 1024))
    y = dh.resplit(x, 1)
    labels = Counter(key_split(key) for key in y.dask.keys() - x.dask.keys())
    assert labels == {"rechunk-cut": 16, "rechunk": 4}
    # A view of a chunk would count as all of it.
    assert largest_result(y.blocks[0, 0]) == values.nbytes / 4
    np.testing.assert_array_equal(NUMPY.compute(y), values)


@pytest.mark.parametrize(
    "change",
    [
        lambda block: np.ma.masked_less(block, 0),
        lambda block: block[:1],
        lambda block: block.astype(str),
        lambda block: block.astype(object),
    ],
    ids=["masked", "shorter", "text", "objects"],
)
def test_chunks_that_belie_their_meta_are_joined_as_dask_joins_them(change):
    x = NUMPY.array(random_data((6, 4)), (3, 4)).map_blocks(change, meta=np.empty((0, 0)))
    ours, theirs = dh.resplit(x, 1, 2).compute(), x.rechunk((6, 2)).compute()
    assert type(ours) is type(theirs)
    assert ours.tolist() == theirs.tolist()


def test_no_dimensions():
    assert dh.split_axis(3.0) is None
    assert dh.resplit(3.0, None).compute() == dh.balance(3.0).compute() == 3
    assert dh.lshape_map(3.0).shape == (1, 0)


@pytest.mark.parametrize("shape", [(5, 3), (0, 3), (0, 0)])
def test_masks_and_sparsity_are_kept(shape):
    sparse = pytest.importorskip("sparse")
    values = random_data(shape)
    chunks = ((0, *even(shape[0], 2)), (shape[1], 0))
    masked = dh.resplit(da.from_array(np.ma.masked_less(values, 0), chunks), 1, 5)
    thin = dh.resplit(da.from_array(sparse.COO.from_numpy(values, fill_value=1.0), chunks), 1, 5)
    for rank, expected in enumerate(np.array_split(values, 5, axis=1)):
        block = masked.blocks[0, rank].compute()
        np.testing.assert_array_equal(block.filled(0), expected.clip(0), strict=True)
        block = thin.blocks[0, rank].compute()
        assert block.fill_value == 1
        np.testing.assert_array_equal(block.todense(), expected, strict=True)


def test_unknown_sizes_matter_only_where_they_are_needed():
    values = random_data((6, 4))
    x = NUMPY.array(values, (3, 4))
    x = x[x[:, 0] > 0]
    y = dh.redistribute(x, 1, [1, 0, 3])
    np.testing.assert_array_equal(NUMPY.compute(y), values[values[:, 0] > 0])
    assert dh.split_axis(x) == 0
    for call in (
        dh.balance,
        dh.lshape_map,
        lambda x: dh.resplit(x, 1),
        lambda x: dh.redistribute(x, 0, [1]),
    ):
        with pytest.raises(ValueError, match="compute_chunk_sizes"):
            call(x)


def test_the_result_is_never_the_input_itself():
    x = da.zeros(4, chunks=2)
    dh.balance(x)[0] = 1
    assert not x.any().compute()


def test_keys_follow_the_arguments():
    x = da.ones((3, 3), chunks=1)
    assert dh.resplit(x, 1, 5).name == dh.resplit(x, np.int8(-1), np.int64(5)).name
    assert dh.redistribute(x, 0, [0, 3]).name != dh.redistribute(x, 0, [3, 0]).name


@pytest.mark.parametrize(
    ("call", "error", "match"),
    [
        (dh.split_axis, ValueError, "resplit"),
        (dh.lshape_map, ValueError, "resplit"),
        (lambda x: dh.resplit(x, 2), np.exceptions.AxisError, "axis 2"),
        (lambda x: dh.resplit(x, 0.0), TypeError, "axis"),
        (lambda x: dh.resplit(x, 0, 0), ValueError, "parts"),
        (lambda x: dh.resplit(x, None, 2), ValueError, "parts"),
        (lambda x: dh.resplit(x, 0, method="mpi"), ValueError, "method"),
        (lambda x: dh.redistribute(x, 0, 4), TypeError, "sizes"),
        (lambda x: dh.redistribute(x, 0, [2.0, 2]), TypeError, r"sizes\[0\]"),
        (lambda x: dh.redistribute(x, 0, [5, -1]), ValueError, r"sizes\[1\]"),
        (lambda x: dh.redistribute(x, 0, [1, 2]), ValueError, "add up to 4"),
        (lambda x: dh.redistribute(x[:0], 0, []), ValueError, "one or more"),
        (lambda x: dh.resplit(da.ma.masked_less(x, 0), 0, method="p2p"), TypeError, "Masked"),
    ],
)
def test_bad_arguments(call, error, match):
    with pytest.raises(error, match=match):
        call(da.ones((4, 4), chunks=2))


def test_without_a_client_p2p_needs_asking_for():
    x = da.ones((32, 32), chunks=(1, 32))
    with dask.config.set(scheduler=None):
        assert not uses_p2p(dh.resplit(x, 1))
    with dask.config.set({"array.rechunk.method": "p2p"}):
        assert uses_p2p(dh.resplit(x, 1))
        assert not uses_p2p(dh.resplit(da.ma.masked_less(x, 0), 1))


def test_a_client_gets_p2p_for_many_numpy_pieces(client):
    values = random_data((16, 16))
    chunks = ((0, *[1] * 16), (16,))
    x = NUMPY.array(values, chunks)
    many = dh.resplit(x, 1, 18)
    assert uses_p2p(many)
    np.testing.assert_array_equal(NUMPY.compute(many), values)

    assert not uses_p2p(dh.resplit(x, 1, 8))
    assert not uses_p2p(dh.resplit(x, 1, method="tasks"))
    assert not uses_p2p(dh.resplit(da.ones(3000, chunks=3), 0, 999))
    assert not uses_p2p(dh.resplit(STANDIN.array(values, chunks), 1))
    with dask.config.set(scheduler="threads"):
        assert not uses_p2p(dh.resplit(x, 1))
    masked = dh.resplit(da.ma.masked_less(x, 0), 1)
    np.testing.assert_array_equal(masked.compute().mask, values < 0)


def test_an_array_without_elements_passes_dasks_own_checks():
    x = dh.resplit(da.ones((9, 0), chunks=4), 0, 2)
    da.utils.assert_eq(x, np.ones((9, 0)))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_numpy_matrix_is_taken_as_a_plain_array():
    values = random_data((4, 6))
    da.utils.assert_eq(dh.resplit(np.asmatrix(values), 1, 2), values)
    da.utils.assert_eq(dh.unfold(np.asmatrix(values), 1, 6), values[:, None])


@pytest.mark.parametrize("parts", [2, 8])
def test_cutting_keeps_the_type_of_scipys_matrices(parts):
    matrix = scipy.sparse.csr_matrix
    x = da.ones((6, 4), chunks=-1).map_blocks(matrix, meta=matrix((0, 0)))
    assert type(dh.resplit(x, 0, parts, method="tasks")._meta) is matrix
