"""Products against NumPy's, and the tasks that they take."""

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskheat import linalg
from daskheat.indexing.cuts import edges, is_regular
from daskheat.linalg._matmul import hermitian
from tests.support.graphs import largest_result, no_compute
from tests.support.matrices import budgets, chunk_size
from tests.support.spies import labels_of
from tests.support.strategies import DTYPES, FLOAT_DTYPES, chunkings, random_data, seeds
from tests.support.workers import planning_for

sides = st.one_of(st.integers(0, 20), st.just(70))
batches = st.sampled_from([((), ())] * 5 + [((3,), ()), ((2, 1), (3,)), ((), (0,)), ((), (2,))])


def assert_is_product(found, a, b):
    expected = a @ b
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(found, expected)
    else:
        bound = 2 * a.shape[-1] * np.finfo(found.dtype).eps * (abs(a * 1.0) @ abs(b * 1.0))
        assert (abs(found - expected) <= bound).all()


@settings(max_examples=70)
@given(sides, sides, sides, batches, st.sampled_from(DTYPES), st.sampled_from(DTYPES), st.data())
def test_any_shape_dtype_and_chunking(device, m, k, n, batch, left, right, data):
    vector = data.draw(st.sampled_from(["", "", "", "a", "b", "ab"]))
    a = random_data((k,) if "a" in vector else (*batch[0], m, k), left, data.draw(seeds))
    b = random_data((k,) if "b" in vector else (*batch[1], k, n), right, 1)
    x, y = (device.array(z, data.draw(chunkings(z.shape, 3))) for z in (a, b))
    with chunk_size(data.draw(st.sampled_from(["1KiB", "4KiB", "128MiB"]))), no_compute():
        lazy = linalg.matmul(x, y)
    found, *after = device.compute_all(lazy, x, y)
    assert_is_product(found, a, b)
    assert all(map(np.array_equal, after, (a, b)))


@given(
    sides,
    st.integers(0, 20),
    st.sampled_from([(), (), (2,)]),
    st.sampled_from(FLOAT_DTYPES),
    st.data(),
)
def test_gram_is_exactly_hermitian(device, m, n, batch, dtype, data):
    a = random_data((*batch, m, n), dtype, data.draw(seeds))
    with chunk_size(data.draw(budgets)), no_compute():
        lazy = linalg.gram(device.array(a, data.draw(chunkings(a.shape, 3))))
    found = device.compute(lazy)
    assert_is_product(found, a.conj().mT, a)
    np.testing.assert_array_equal(found, found.conj().mT)


@pytest.mark.parametrize("size", ["128MiB", "256B"])
def test_unknown_row_counts(size):
    a = random_data((40, 9), "complex128")
    kept = (a[:, 0].real > 0) & (np.arange(40) >= 8)
    x = da.from_array(a, (8, 4))[da.from_array(kept, 8)]
    with chunk_size(size):
        g, c = dask.compute(linalg.gram(x), linalg.matmul(x, da.from_array(a[:9], (5, 2))))
    assert_is_product(g, a[kept].conj().T, a[kept])
    assert_is_product(c, a[kept], a[:9])
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        linalg.matmul(x.T, x)


def test_half_precision_is_added_up_in_single():
    a = np.ones(5000, "float16")
    assert linalg.matmul(da.from_array(a, 1000), da.from_array(a, 7)).compute() == a @ a


@pytest.mark.parametrize("lower", [True, False])
def test_one_triangle_gives_the_hermitian_matrix(device, lower):
    a = random_data((23, 23), "complex128")
    with chunk_size("1KiB"):
        found = device.compute(hermitian(device.array(a, (9, 4)), lower))
    part = np.tril(a, -1) if lower else np.triu(a, 1)
    np.testing.assert_array_equal(found, part + part.conj().T + np.diag(a.diagonal().real))


def test_the_result_keeps_the_outer_chunks():
    a, b = da.ones((9, 8), chunks=((2, 0, 7), 3)), da.ones((8, 5), chunks=(5, (4, 1)))
    assert linalg.matmul(a, b).chunks == ((2, 0, 7), (4, 1))
    assert linalg.gram(b).chunks == ((4, 1), (4, 1))


def test_column_split_times_row_split_gives_no_huge_chunk():
    a = da.ones((12_000, 12_000), chunks=(6000, 500))
    with chunk_size("32MiB"):
        c = linalg.matmul(a, a.T.rechunk((250, -1)))
    assert np.prod(c.chunksize) * 8 <= 2**25
    assert all(map(is_regular, c.chunks))
    assert 6000 in edges(c.chunks[0])
    x, y = (da.from_array(random_data((90, 90)), chunks) for chunks in [(-1, 3), (3, -1)])
    with chunk_size("4KiB"):
        assert largest_result(linalg.matmul(x, y)) <= 4 * 4096


def test_small_chunks_share_a_few_tasks():
    a = da.ones((4096, 4096), chunks=256)
    assert labels_of(linalg.matmul(a, a)).count("matmul-tile") == 2


@pytest.mark.parametrize("job", [lambda x: linalg.matmul(x.T, x), linalg.gram])
@pytest.mark.parametrize("width", [100, 20_000])
def test_a_task_reads_what_fits_its_worker(job, width):
    x = da.ones((2**32 // 8 // width, width), chunks=(2**22 // min(width, 2000), 2000))
    with planning_for(2, 2**30):
        graph = dict(job(x).dask)
    assert max(len(task.dependencies) for key, task in graph.items() if "tile" in key[0]) <= 8


@pytest.mark.parametrize(
    ("a", "b", "error", "words"),
    [
        (np.ones((3, 4)), np.ones((3, 4)), ValueError, r"\(3, 4\) and \(3, 4\)"),
        (np.ones(3), np.ones(4), ValueError, "only axis"),
        (np.ones((2, 3, 3)), np.ones((3, 3, 3)), ValueError, "broadcast"),
        (2.0, np.ones(3), ValueError, "scalar"),
        (np.array(["x"]), np.ones(1), TypeError, "numbers"),
        (np.ma.ones((2, 2)), np.ones(2), TypeError, "Masked"),
    ],
)
def test_bad_operands_raise_at_the_call(a, b, error, words):
    with pytest.raises(error, match=words):
        linalg.matmul(a, b)


@pytest.mark.parametrize("shared_first", [False, True])
def test_a_batch_that_shares_one_large_matrix_takes_few_tasks(shared_first):
    stack, one = random_data((300, 2, 1100)), random_data((1100, 1000))
    a, b = (one.T, stack.swapaxes(1, 2)) if shared_first else (stack, one)
    c = linalg.matmul(da.from_array(a, 400), da.from_array(b, 400))
    assert len(c.dask) < 100
    np.testing.assert_allclose(c.compute(), a @ b, atol=1e-10)


def test_a_worker_process_gets_a_second_tile_to_overlap_its_transfers():
    x = da.ones((4096, 4096), chunks=256)
    assert labels_of(linalg.matmul(x, x)).count("matmul-tile") == 2
    with planning_for(2, 2**33):
        assert labels_of(linalg.matmul(x, x)).count("matmul-tile") == 4
