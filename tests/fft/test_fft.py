"""`dh.fft` against NumPy, and how often it moves the data."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import daskheat as dh
from daskheat.fft import _kernels
from daskheat.fft._plan import pencils
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import edges, is_regular, regular
from tests.support.devices import NUMPY
from tests.support.graphs import largest_result, no_compute
from tests.support.matrices import chunk_size
from tests.support.strategies import DTYPES, chunkings, random_data, seeds, shapes

NAMES = "fft", "ifft", "rfft", "irfft"
norms = st.sampled_from([None, "ortho", "forward"])


def assert_close(ours, theirs):
    tolerance = 20 * np.finfo(theirs.dtype).eps * abs(theirs).max(initial=0)
    np.testing.assert_allclose(ours, theirs, 0, tolerance, strict=True)


def dtypes_for(name):
    return st.sampled_from([x for x in DTYPES if name != "rfft" or "complex" not in x])


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=12)
@given(st.data(), shapes(1, 3, 2, 8), norms, st.sampled_from([256, 2**27]), seeds)
def test_any_chunks(device, name, data, shape, norm, budget, seed):
    a = random_data(shape, data.draw(dtypes_for(name)), seed)
    x = device.array(a, data.draw(chunkings(shape, 3)))
    axes = data.draw(st.permutations(range(-a.ndim, 0)))[: data.draw(st.integers(1, 3))]
    s = data.draw(st.none() | st.tuples(*(st.integers(1, 9) for _ in axes)))
    with no_compute(), chunk_size(budget):
        found = getattr(dh.fft, f"{name}n")(x, s, axes, norm)
    assert_close(device.compute(found), getattr(np.fft, f"{name}n")(a, s, axes, norm))
    for old, new in zip(x.chunks, found.chunks, strict=True):
        assert is_regular(new) or not is_regular(old)
        assert new == old or sum(new) != sum(old) or budget == 256


@pytest.mark.parametrize("length", [96, 101, 106])
@settings(max_examples=4)
@given(st.data(), st.sampled_from(NAMES), norms, st.sampled_from([(), (2,)]))
def test_an_axis_that_is_longer_than_a_task(device, length, data, name, norm, others):
    a = random_data(
        (data.draw(st.sampled_from([length, 70, 120])), *others), data.draw(dtypes_for(name))
    )
    assume(a.itemsize > 1)
    with chunk_size(256):
        found = getattr(dh.fft, name)(device.array(a, (8, *others)), length, 0, norm)
    assert_close(device.compute(found), getattr(np.fft, name)(a, length, 0, norm))
    assert found.chunksize[0] == 8


def test_no_task_holds_a_long_axis():
    for length in (2**12, 2003):
        with chunk_size(2**12):
            found = dh.fft.fft(
                NUMPY.array(random_data(length, "complex128"), 256).map_blocks(np.copy)
            )
        assert largest_result(found) <= 2**14


def test_the_chirp_is_exact_where_its_square_overflows():
    length, places = 10**11 + 3, [0, 3 * 10**9 + 1, 10**11 + 2]
    expected = [np.exp(1j * np.pi * (j * j % (2 * length)) / length) for j in places]
    found = _kernels._chirp(np.array(places), length, 1, np.dtype(complex))
    np.testing.assert_allclose(found, expected, atol=1e-14)


def stages(x):
    return sum(name.startswith("fft-") and name.count("-") == 1 for name in x.dask.layers)


def test_the_data_moves_as_seldom_as_it_can():
    def lazy(shape, chunks):
        return da.ones(shape, chunks=chunks, dtype=complex)

    assert stages(dh.fft.fft2(lazy((6144, 6144), 1024))) == 2
    # Frames that fit a task are transformed where they lie, or after one move.
    frames = lazy((100, 512, 512), (10, -1, -1))
    assert len(dh.fft.fft2(frames).dask) == 2 * frames.npartitions
    assert stages(dh.fft.fft2(lazy((100, 512, 512), (10, 128, 128)))) == 1
    assert stages(dh.fft.fftn(lazy((512,) * 3, 128))) == 2
    # Only half of a real array's transform is worked out.
    assert any(
        "mirror" in name for name in dh.fft.fft2(da.ones((6144, 6144), chunks=1024)).dask.layers
    )


@pytest.mark.parametrize(("side", "chunk"), [(6144, 1024), (10_000, 1000)])
def test_the_last_blocks_are_cut_where_the_input_was(side, chunk):
    home, budget = (regular(side, chunk),) * 2, Budget(2**27, 16, threads=2)
    _, columns = pencils((home[0], (side,)), [0], side, budget, home)
    assert {*edges(home[1])} <= {*edges(columns)}
    assert max(columns) * side <= budget.cells


@pytest.mark.parametrize("chunk", [10, 100])
def test_much_padding_takes_few_tasks(chunk):
    assert len(dh.fft.fft(da.zeros(100, chunks=chunk), 2**25).dask) < 500


def test_on_workers(client):
    a = random_data((300, 260))
    with chunk_size(2**17):
        found = dh.fft.fft2(NUMPY.array(a, 100))
    assert_close(NUMPY.compute(found, scheduler=client), np.fft.fft2(a))


def test_numpys_corners():
    a = random_data((4, 5, 0))
    assert_close(NUMPY.compute(dh.fft.rfft2(a, axes=(0, 1))), np.fft.rfft2(a, axes=(0, 1)))
    a = random_data((4, 5))
    for options in [{"axes": (1, 1, 0)}, {"s": (-1, 3), "axes": (0, 1)}, {"axes": ()}]:
        assert_close(NUMPY.compute(dh.fft.fftn(a, **options)), np.fft.fftn(a, **options))
    assert_close(NUMPY.compute(dh.fft.irfft(a.astype("f2"))), np.fft.irfft(a.astype("f2")))
    assert_close(NUMPY.compute(dh.fft.fft(a.astype(">f8"))), np.fft.fft(a))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: dh.fft.rfft(a + 1j), TypeError, "real numbers"),
        (lambda a: dh.fft.fft(a, 0), ValueError, "n must be at least 1"),
        (lambda a: dh.fft.irfft(a[:, :1]), ValueError, "at least 1, got 0"),
        (lambda a: dh.fft.fft(a, axis=2), np.exceptions.AxisError, "axis 2"),
        (lambda a: dh.fft.fft2(a, (3,)), ValueError, "one length for each"),
        (lambda a: dh.fft.fft(a, norm="unit"), ValueError, "ortho"),
        (lambda a: dh.fft.fft(a, out=a), TypeError, "out must be None"),
        (lambda a: dh.fft.fft(a[a[:, 0] > 0]), ValueError, "compute_chunk_sizes"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(da.ones((4, 4), chunks=2))
