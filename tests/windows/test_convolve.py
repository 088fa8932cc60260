"""`convolve` against SciPy's direct sums, and the method that it chooses."""

from functools import reduce

import dask.array as da
import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import daskheat as dh
from daskheat.indexing.cuts import is_regular
from daskheat.windows.convolution import kernels
from daskheat.windows.convolution.plan import plan_passes
from tests.support.devices import NUMPY
from tests.support.graphs import largest_result, no_compute
from tests.support.matrices import chunk_size
from tests.support.spies import calls_to
from tests.support.strategies import chunkings, random_data, seeds, shapes

METHODS = "auto", "direct", "fft"
PADS = {"periodic": "wrap", "reflect": "symmetric", "mirror": "reflect", "nearest": "edge"}


def by_scipy(a, kernel, mode="same"):
    return scipy.signal.convolve(a, kernel, mode, method="direct")


def assert_close(ours, theirs):
    tolerance = 100 * np.finfo(theirs.dtype).eps if theirs.dtype.kind in "fc" else 0
    np.testing.assert_allclose(ours, theirs, tolerance, tolerance, strict=True)


@pytest.mark.parametrize("mode", ["same", "full", "valid"])
@settings(max_examples=15)
@given(st.data(), shapes(1, 3, 1, 7), st.sampled_from(METHODS), st.booleans(), seeds)
def test_any_chunks(device, mode, data, shape, method, is_tuple, seed):
    dtype = data.draw(st.sampled_from(["float32", "float64", "complex128", "int8", "int64"]))
    sizes = data.draw(shapes(len(shape), len(shape), 1, 9))
    assume(mode != "valid" or min(np.subtract(shape, sizes)) * max(np.subtract(shape, sizes)) >= 0)
    a, kernel = random_data(shape, dtype, seed), random_data(sizes, dtype, seed + 1)
    factors = tuple(random_data(n, dtype, n) for n in sizes)
    x = device.array(a, data.draw(chunkings(shape, 3)))
    with no_compute():
        found = dh.convolve(x, factors if is_tuple else kernel, mode, method=method)
    assert found.chunks == x.chunks or mode != "same"
    assert all(
        is_regular(new) for new, old in zip(found.chunks, x.chunks, strict=True) if is_regular(old)
    )
    kernel = reduce(np.multiply.outer, factors) if is_tuple else kernel
    assert_close(device.compute(found), by_scipy(a, kernel, mode))


@pytest.mark.parametrize("boundary", [*PADS, 1.5])
def test_some_axes_and_boundaries(device, boundary):
    a, kernel = random_data((4, 3, 6), "int16"), random_data((9, 2))
    found = device.array(a, 2).heat.convolve(kernel, axes=(-1, 0), boundary=boundary)
    how = {"mode": PADS[boundary]} if boundary in PADS else {"constant_values": boundary}
    padded = np.pad(a.astype(float), [(1, 0), (0, 0), (4, 4)], **how)
    assert_close(device.compute(found) / 100, by_scipy(padded, kernel.T[:, None], "valid") / 100)


@pytest.mark.parametrize("method", ["auto", "fft"])
@pytest.mark.parametrize("spoiler", [np.nan, np.inf, -np.inf, 1e37, -1.7e308, 9999e3])
def test_a_bad_cell_spoils_only_its_windows(device, method, spoiler):
    a, kernel = random_data((60, 50)), random_data((15, 14)) / 100
    a[3, 4] = a[40:, 44:] = spoiler
    a[20, 30], a[25:50, :20] = np.nan, 0
    found = device.compute(dh.convolve(device.array(a, 32), kernel, method=method))
    expected = by_scipy(a, kernel)
    # The error may follow the largest cell of a window, but no other.
    peaks = scipy.ndimage.maximum_filter(abs(np.nan_to_num(a)), kernel.shape, mode="constant")
    np.testing.assert_array_equal(np.isfinite(found), is_finite := np.isfinite(expected))
    np.testing.assert_array_equal(found[~is_finite], expected[~is_finite])
    assert (abs(found[is_finite] - expected[is_finite]) <= 1e-13 * peaks[is_finite]).all()


def test_a_fill_value_of_weight_zero_spoils_nothing():
    a, (y, x) = 280 + random_data((60, 60)), np.ogrid[-8:9, -8:9]
    a[30, 30], disc = 9.97e36, (x**2 + y**2 <= 64) / 197
    np.testing.assert_allclose(
        dh.convolve(NUMPY.array(a, 30), disc).compute(), by_scipy(a, disc), 1e-12
    )


def test_a_boundary_has_the_results_precision():
    found = dh.convolve(np.zeros(2, "f"), [1.0, 0, 0], boundary=273.15).compute()
    assert found.tolist() == [0, 273.15]


def test_a_decaying_signal_keeps_its_digits():
    a, kernel = 0.9 ** np.arange(5000), np.ones(400)
    found = dh.convolve(da.from_array(a, 3000), kernel).compute()
    np.testing.assert_allclose(found, np.convolve(a, kernel, "same"), rtol=1e-10)


@pytest.mark.parametrize("largest", [1, 2**10, 2**62])
def test_integers_stay_exact(largest):
    a, kernel = (np.random.default_rng(n).integers(-largest, largest + 1, n) for n in (900, 300))
    for x, y in [(a, kernel), (a.astype("uint64"), kernel.astype("uint8")), (a > 0, kernel > 0)]:
        found = NUMPY.compute(dh.convolve(NUMPY.array(x, 100), y, "full"))
        np.testing.assert_array_equal(found, np.convolve(x, y), strict=True)


def test_the_cheapest_method_is_taken():
    def plan(kernel, method="auto"):
        return [(x.weights.shape, x.by_fft) for x in plan_passes([kernel], method)]

    y, x = np.mgrid[-32:33, -32:33]
    bell = np.exp(-(x**2 + y**2) / 128)
    assert plan(bell) == plan(bell.astype("f")) == [((65, 1), False), ((1, 65), False)]
    assert plan(bell + 1e-9) == plan(bell, "fft") == [((65, 65), True)]
    assert plan(bell, "direct") == [((65, 65), False)]
    assert plan(np.ones((3, 3))) == [((3, 3), False)]
    assert plan(np.ones(1000)) == [((1000,), True)]


def test_plain_data_takes_one_transform_a_block(monkeypatch):
    calls = calls_to(monkeypatch, kernels._Transform, "_everywhere")
    direct = calls_to(monkeypatch, kernels, "directly")
    dh.convolve(NUMPY.array(random_data((80, 80)), 40), random_data((15, 15))).compute()
    assert (len(calls), direct) == (4, [])


def test_a_wider_dtype_keeps_the_size_limit():
    with chunk_size(1024):
        found = dh.convolve(NUMPY.array(np.ones((64, 64), "uint8"), 32), np.ones((3, 3)))
    assert largest_result(found) <= 4 * 1024


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"kernel": [1, 2]}, ValueError, r"one axis for each of the 2 axes.*shape \(2,\).*axes="),
        ({"kernel": ([1], [1], [1])}, ValueError, "a tuple of shapes"),
        ({"kernel": np.ones((0, 2))}, ValueError, "not be empty"),
        ({"kernel": da.ones((2, 2))}, TypeError, r"kernel.compute\(\)"),
        ({"kernel": [["a"]]}, TypeError, "numbers"),
        ({"kernel": np.ones((2, 9)), "mode": "valid"}, ValueError, "at least as long"),
        ({"mode": "wrap"}, ValueError, "mode"),
        ({"x": np.ma.ones((4, 4))}, TypeError, "MaskedArray"),
    ],
)
def test_errors(change, error, message):
    with pytest.raises(error, match=message):
        dh.convolve(**{"x": np.ones((4, 4)), "kernel": np.ones((2, 2)), **change})
