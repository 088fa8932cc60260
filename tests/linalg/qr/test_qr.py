import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import daskheat as dh
from tests.support.graphs import largest_result, no_compute
from tests.support.matrices import (
    assert_is_qr,
    assert_is_r,
    budgets,
    chunk_size,
    roundoff,
    shapes,
    with_condition,
    with_singular_values,
)
from tests.support.strategies import DTYPES, FLOAT_DTYPES, chunkings, random_data, seeds


@settings(max_examples=80)
@given(shapes, st.sampled_from(DTYPES), st.sampled_from(["reduced", "complete"]), st.data())
def test_any_shape_dtype_and_chunking(device, shape, dtype, mode, data):
    a = random_data(shape, dtype, data.draw(seeds))
    x = device.array(a, data.draw(chunkings(shape)))
    with chunk_size(data.draw(budgets)), no_compute():
        result = dh.linalg.qr(x, mode)
    q, r, after = device.compute_all(result.Q, result.R, x)
    expected = np.linalg.qr(a, mode)
    assert (q.shape, r.shape, q.dtype) == (expected.Q.shape, expected.R.shape, expected.Q.dtype)
    assert result.Q.chunks[0] == x.chunks[0]
    assert_is_qr(a, q, r)
    np.testing.assert_array_equal(after, a)


@settings(max_examples=60)
@given(shapes, st.sampled_from(FLOAT_DTYPES), st.data())
def test_r_alone_is_numpys_up_to_signs(device, shape, dtype, data):
    a = random_data(shape, dtype, data.draw(seeds))
    with chunk_size(data.draw(budgets)):
        r = device.compute(dh.linalg.qr(device.array(a, data.draw(chunkings(shape))), "r"))
    expected = np.linalg.qr(a, "r")
    expected *= np.sign(expected.diagonal().real)[:, None]
    assert_is_r(r)
    np.testing.assert_allclose(r, expected, rtol=0, atol=3e3 * roundoff(dtype))


def hard_matrices(shape, dtype):
    info, plain = np.finfo(dtype), random_data(shape, dtype)
    yield from (with_condition(shape, c, dtype) for c in (2, 1e3, 1e6, 1e8, 1e12, 1e15))
    yield with_singular_values(shape, np.ones(3), dtype)
    yield np.zeros(shape, dtype)
    yield np.ones(shape, dtype)
    yield np.eye(*shape, dtype=dtype)[::-1]
    yield plain * (np.arange(shape[1]) % 2).astype(dtype)
    yield plain * (info.max / 256)
    yield plain / np.linalg.norm(plain, axis=0).max() * (info.max * 0.9)
    yield plain * (info.tiny * 16)
    yield plain * np.geomspace(info.tiny**0.9, info.max**0.9, shape[1]).astype(dtype)


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("shape", [(200, 12), (33, 33), (15, 40), (12, 60)])
def test_hard_matrices(device, shape, dtype):
    for a in hard_matrices(shape, dtype):
        x = device.array(a, (7, 5))
        with chunk_size(160 * a.itemsize):
            q, r = device.compute_all(*dh.linalg.qr(x))
        assert_is_qr(a, q, r)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_streamed_r_has_a_tiny_backward_error_on_hard_matrices(device, dtype):
    for a in hard_matrices((6000, 24), dtype):
        with chunk_size(24 * 3000 * a.itemsize):
            r = device.compute(dh.linalg.qr(device.array(a, (1500, 9)), "r"))
        assert_is_r(r)
        # Singular values move by at most the backward error.
        scale = 2.0 ** -np.frexp(float(np.abs(a).max()))[1]
        ours, true = (np.linalg.svdvals(x.astype(complex) * scale) for x in (r, a))
        np.testing.assert_allclose(ours, true, rtol=0, atol=10 * 24 * roundoff(dtype) * true[0])


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(700, 600), (300, 900), (520, 2100), (9000, 70), (2400, 290)])
def test_default_tiles(shape):
    a = with_condition(shape, 1e12)
    x = da.from_array(a, (250, 130))
    q, r, alone = dask.compute(*dh.linalg.qr(x), dh.linalg.qr(x, "r"), scheduler="threads")
    assert_is_qr(a, q, r)
    np.testing.assert_allclose(alone.T @ alone, a.T @ a, rtol=0, atol=1e-15)


@given(st.integers(1, 25), st.integers(1, 25), st.integers(0, 1), st.integers(1, 4), st.data())
def test_square_diag_tiles_are_used_as_they_are(device, m, n, split, parts, data):
    a = random_data((m, n))
    tiles = dh.SquareDiagTiles(
        device.array(a), data.draw(st.integers(1, 3)), split=split, parts=parts
    )
    q, r = dh.linalg.qr(tiles, data.draw(st.sampled_from(["reduced", "complete"])))
    assert (q.chunks[0], r.chunks[1]) == tiles.chunks
    assert_is_qr(a, *device.compute_all(q, r))


@given(
    st.lists(st.integers(0, 3), min_size=1, max_size=2),
    st.tuples(st.integers(0, 9), st.integers(0, 9)),
    st.sampled_from(["reduced", "complete"]),
    st.sampled_from(DTYPES),
    st.data(),
)
def test_batches(device, batch, shape, mode, dtype, data):
    a = random_data((*batch, *shape), dtype, data.draw(seeds))
    x = device.array(a, data.draw(chunkings(a.shape, 3)))
    with chunk_size(data.draw(budgets)):
        lazy = *dh.linalg.qr(x, mode), dh.linalg.qr(x, "r")
    q, r, alone = device.compute_all(*lazy)
    assert lazy[0].chunks[-2] == x.chunks[-2]
    assert (q.shape, r.shape) == tuple(part.shape for part in np.linalg.qr(a, mode))
    for index in np.ndindex(*batch):
        assert_is_qr(a[index], q[index], r[index])
        assert_is_r(alone[index])
        gram = r[index].conj().T @ r[index]
        bound = 100 * roundoff(r.dtype) * np.abs(gram).max(initial=0)
        np.testing.assert_allclose(alone[index].conj().T @ alone[index], gram, rtol=0, atol=bound)


@pytest.mark.parametrize("mode", ["reduced", "complete"])
def test_batch_of_middling_matrices(mode):
    a = random_data((3, 150, 120), "complex64")
    q, r = dask.compute(*dh.linalg.qr(da.from_array(a, (2, 50, 50)), mode))
    for parts in zip(a, q, r, strict=True):
        assert_is_qr(*parts)


@given(st.sampled_from([(60, 7), (13, 13), (9, 15), (5, 30)]), budgets, st.data())
def test_nan_spreads_as_in_numpy(device, shape, budget, data):
    a = random_data(shape)
    a[tuple(data.draw(st.integers(0, side - 1)) for side in shape)] = np.nan
    x = device.array(a, data.draw(chunkings(shape)))
    with chunk_size(budget):
        q, r, alone = device.compute_all(*dh.linalg.qr(x), dh.linalg.qr(x, "r"))
    expected = np.linalg.qr(a)
    if np.isnan(a[:, min(shape) - 1]).any():
        # LAPACK needs no reflector for the last row, but that row's sign is then unknown.
        expected.R[-1, min(shape) - 1 :] = np.nan
    for ours, theirs in [(r, expected.R), (alone, expected.R)]:
        np.testing.assert_allclose(abs(ours), abs(theirs), rtol=0, atol=1e-12)
    # The last reflector of a square or wide real matrix is the identity in LAPACK.
    columns = slice(None) if shape[0] > shape[1] else slice(-1)
    np.testing.assert_allclose(abs(q[:, columns]), abs(expected.Q[:, columns]), rtol=0, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("scheduler", ["threads", "processes"])
def test_local_schedulers(scheduler):
    a = random_data((60, 30))
    with chunk_size("1KiB"):
        lazy = dh.linalg.qr(da.from_array(a, 7))
    assert_is_qr(a, *dask.compute(*lazy, scheduler=scheduler, num_workers=2))


def test_distributed(client, device):
    a = random_data((60, 30), "complex128")
    with chunk_size("2KiB"):
        lazy = dh.linalg.qr(device.array(a, 7))
    assert_is_qr(a, *device.compute_all(*lazy))


@pytest.mark.parametrize("mode", ["reduced", "complete", "r"])
@pytest.mark.parametrize(
    ("shape", "chunks"),
    [((300, 20), (300, 1)), ((400, 20), (9, 9)), ((90, 90), 10), ((20, 400), (1, 400))],
)
def test_results_obey_the_size_rule(shape, chunks, mode):
    with chunk_size("4KiB"):
        lazy = dh.linalg.qr(da.from_array(random_data(shape), chunks), mode)
    assert largest_result(*([lazy] if mode == "r" else lazy)) <= 4 * 4096


def test_poor_chunks_make_a_small_graph():
    q, r = dh.linalg.qr(da.ones((1000, 1000), chunks=10))
    assert len({**q.dask, **r.dask}) < 12_000


def test_keys_follow_the_arguments_and_the_tiling():
    x = da.ones((40, 40), chunks=5)
    names = [part.name for part in dh.linalg.qr(x)]
    assert names == [part.name for part in dh.linalg.qr(x)]
    with chunk_size("1KiB"):
        assert not {*names} & {part.name for part in dh.linalg.qr(x)}


@pytest.mark.parametrize(
    ("a", "mode", "error", "words"),
    [
        (np.ones(3), "r", np.linalg.LinAlgError, "two dimensions"),
        (np.ones((3, 3)), "economic", ValueError, "mode must be one of"),
        (np.ones((3, 3), "float16"), "r", TypeError, "float16"),
        (np.ma.ones((3, 3)), "r", TypeError, "MaskedArray"),
        (da.from_array(scipy.sparse.eye_array(3).tocsr(), asarray=False), "r", TypeError, "csr"),
        (da.ones((3, 3))[:, da.ones(3) > 0], "r", ValueError, "compute_chunk_sizes"),
    ],
)
def test_bad_arguments(a, mode, error, words):
    with pytest.raises(error, match=words):
        dh.linalg.qr(a, mode)
