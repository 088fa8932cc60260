"""Operands whose chunks cross: the values, the number of tasks and the size of their results."""

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from daskheat.fibers import Tensor, moves
from tests.support.graphs import largest_result, no_compute
from tests.support.strategies import seeds
from tests.support.tensors import assert_holds, entries_of

SIDE = 2000
BAND = scipy.sparse.diags_array([1.0, 2, 3], offsets=[-1, 0, 1], shape=(SIDE, SIDE)).tocsr()


def balanced(matrix, chunks):
    return Tensor.from_array(matrix, ["M", "K"]).balance(chunks).persist()


def from_memory(matrix, chunks):
    with dask.config.set({"array.chunk-size": 24 * matrix.nnz // chunks + 24}):
        return Tensor.from_array(matrix, ["M", "K"])


def unseen(matrix, chunks):
    x = da.from_array(sparse.COO(matrix), (matrix.shape[0] // chunks, -1))
    return Tensor.from_array(x, ["M", "K"])


def square(a):
    return (a * a.with_rank_ids(["K", "N"])).sum("K")


def symmetric(a):
    return a + a.with_rank_ids(["K", "M"])


def tiled_square(a):
    left, right = (x.split_uniform(8, rank_id="K") for x in (a, a.with_rank_ids(["K", "N"])))
    return (left * right).sum(["K.1", "K.0"])


def gram(a):
    return (a * a.with_rank_ids(["N", "K"])).sum("K")


def tasks(tensor):
    return len(tensor.data.dask)


def assert_equals(tensor, matrix):
    assert tensor.items() == sorted(matrix.todok().items())


@pytest.mark.parametrize(
    ("source", "operation", "expected"),
    [
        *((source, square, BAND @ BAND) for source in (balanced, from_memory, unseen)),
        *((source, symmetric, BAND + BAND.T) for source in (balanced, from_memory, unseen)),
        (balanced, tiled_square, BAND @ BAND),
        (balanced, gram, BAND @ BAND.T),
        (unseen, lambda a: a * a.with_rank_ids(["K", "M"]), BAND * BAND.T),
        (balanced, lambda a: a.sum("K").with_rank_ids(["K"]) * a, (BAND * BAND.sum(1)).T),
    ],
)
def test_tasks_follow_the_chunks(source, operation, expected):
    few, many = source(BAND, 10), source(BAND, 100)
    with no_compute():
        small, large = operation(few), operation(many)
    assert tasks(large) <= min(11 * tasks(small), 1600)
    assert_equals(large, expected)


@pytest.mark.parametrize("source", [balanced, unseen])
def test_no_task_gathers_a_band(source):
    a = source(BAND, 25)
    assert largest_result(square(a).data, symmetric(a).data) <= 4 * largest_result(a.data)


@pytest.mark.parametrize("source", [balanced, unseen])
def test_balance_on_the_other_rank_follows_the_chunks(source):
    small, large = (source(BAND, chunks).balance(chunks, "K") for chunks in (10, 100))
    assert tasks(large) <= 11 * tasks(small)
    assert_equals(large, BAND)


def test_scattered_entries_move_in_rounds_of_small_tasks():
    matrix = scipy.sparse.random_array((SIDE, SIDE), density=0.003, random_state=0).tocsr()
    moved = balanced(matrix, 50).balance(37, "K")
    assert tasks(moved) < 400
    assert max(map(len, moved.data.dask.get_all_dependencies().values())) <= 11
    assert_equals(moved, matrix)


def test_a_relative_split_along_the_chunks_follows_them():
    a = Tensor.from_array(da.arange(1, 201, chunks=2), ["K"]).split_equal(3, relative_coords=True)
    assert tasks(a) < 1000
    assert a.items() == [((k - k % 3, k % 3), k + 1) for k in range(200)]


def test_entries_that_would_pile_up_keep_the_finer_grid():
    tall = scipy.sparse.coo_array((np.ones(400), (np.arange(400), [0] * 400)), (400, 400))
    assert symmetric(balanced(tall, 10)).data.numblocks == (10, 10)


def test_a_dense_product_keeps_the_finer_grid():
    a = Tensor.from_array(da.ones((40, 40), chunks=(4, 40)), ["M", "K"])
    with dask.config.set({"array.chunk-size": "8kB"}):
        assert largest_result(square(a).data) <= 4 * 8000


@st.composite
def operands(draw, ids):
    """Draw a tensor in many chunks along one rank, banded or not, seen or not."""
    rng, shape = np.random.default_rng(draw(seeds)), (12,) * len(ids)
    width = draw(st.sampled_from([1, 12]))
    stored = (np.ptp(np.indices(shape), axis=0) <= width) & (rng.random(shape) < 0.6)
    dense, axis = rng.integers(1, 9, shape) * stored, draw(st.integers(0, len(ids) - 1))
    if draw(st.booleans()):
        return Tensor.from_array(dense, ids).balance(draw(st.integers(9, 14)), ids[axis]), dense
    return Tensor.from_array(da.from_array(dense, {axis: 1}), ids), dense


@pytest.mark.slow
@settings(max_examples=25)
@given(
    st.data(),
    st.sampled_from(["MK KN", "MK NK", "MK K", "K MK", "MK KM", "MKN NK", "KN MNK"]),
    st.sampled_from([0, 512]),
)
def test_crossed_chunks_give_numpys_values(data, ranks, few_pieces):
    left, right = ranks.split()
    (a, x), (b, y) = data.draw(operands(list(left))), data.draw(operands(list(right)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(moves, "_FEW_PIECES", few_pieces)
        product = a * b
        expected = np.einsum(f"{left},{right}->{''.join(product.rank_ids)}", x, y)
        assert_holds(product, entries_of(expected))
        # What the product knows about where its entries lie must hold for the next step.
        total = product.sum("K")
        assert total == Tensor.from_array(expected, product.rank_ids).sum("K").balance(9)
        if sorted(left) == sorted(right):
            assert_holds(a + b, entries_of(x + y.T))
