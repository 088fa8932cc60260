import math
from itertools import product

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

import daskheat as dh
from tests.support.devices import NUMPY
from tests.support.graphs import largest_result, no_compute
from tests.support.strategies import DTYPES, chunkings, random_data

W = da.ones((4, 3), chunks=2)


def by_loop(values, shape, starts, op, fill):
    sums, hits = np.zeros(shape, np.sum(values).dtype), np.zeros(shape, int)
    for numbers in product(*(range(len(along)) for along in starts.values())):
        for offsets in np.ndindex(values.shape[len(shape) :]):
            source, target = [slice(None)] * len(shape), [slice(None)] * len(shape)
            for axis, number, offset in zip(starts, numbers, offsets, strict=True):
                source[axis], target[axis] = number, starts[axis][number] + offset
            sums[tuple(target)] += values[(*source, *offsets)]
            hits[tuple(target)] += 1
    if op == "mean":
        sums = (sums / np.maximum(hits, 1)).astype(np.ones(1, values.dtype).mean().dtype)
    return np.where(hits == 0, fill, sums)


@st.composite
def cases(draw):
    ndim, cover = draw(st.integers(1, 3)), draw(st.booleans())
    axes = draw(st.permutations(range(ndim)))[: draw(st.integers(1, ndim))]
    longest = (40, 9, 4)[len(axes) - 1]
    shape = [draw(st.integers(1, longest) if a in axes else st.integers(0, 3)) for a in range(ndim)]
    sizes = [draw(st.integers(1, shape[a])) for a in axes]
    steps = [draw(st.integers(1, 3) | st.integers(1, shape[a] + 2)) for a in axes]
    starts = {
        a: sorted({*range(0, shape[a] - size + 1, step), (shape[a] - size) * cover})
        for a, size, step in zip(axes, sizes, steps, strict=True)
    }
    unfolded = (*(len(starts[a]) if a in axes else shape[a] for a in range(ndim)), *sizes)
    return shape, starts, steps, cover, unfolded, draw(chunkings(unfolded, 3 if ndim < 3 else 2))


@settings(max_examples=80)
@given(
    case=cases(),
    dtype=st.sampled_from(DTYPES),
    op=st.sampled_from(["sum", "mean"]),
    fill=st.sampled_from([0, 7, math.nan]),
    budget=st.sampled_from([32, 2**27]),
)
def test_equals_a_loop_within_the_size_rule(device, case, dtype, op, fill, budget):
    shape, starts, steps, cover, unfolded, chunks = case
    # Whole numbers add up exactly in any order.
    values = random_data(unfolded, "uint8" if dtype != "bool" else dtype).astype(dtype)
    w = device.array(values, chunks)
    axes, lengths = [a - len(shape) for a in starts], [shape[a] for a in starts]
    with no_compute(), dask.config.set({"array.chunk-size": budget}):
        x = dh.fold(w, axes, steps, length=lengths, op=op, fill_value=fill, cover=cover)
    expected = by_loop(values, shape, starts, op, fill)
    rtol = 2 * np.finfo(x.dtype).eps if op == "mean" else 0
    np.testing.assert_allclose(device.compute(x), expected, rtol=rtol, strict=True)
    assert largest_result(x) <= 2 * max(budget, math.prod(w.chunksize) * w.itemsize)
    np.testing.assert_array_equal(device.compute(w), values)


@settings(max_examples=60)
@given(
    case=cases(), op=st.sampled_from(["sum", "mean"]), fill=st.sampled_from([0, 7]), data=st.data()
)
def test_weights_and_chunks_equal_a_loop(device, case, op, fill, data):
    shape, starts, steps, cover, unfolded, chunks = case
    values = random_data(unfolded, "uint8")
    # Whole numbers from -1 to 2, so that some totals cancel exactly.
    weights = random_data(unfolded[len(shape) :], "uint8", seed=1) % 4 - 1.0
    wanted = data.draw(chunkings(shape, 3))
    options = {"length": [shape[a] for a in starts], "op": op, "fill_value": fill, "cover": cover}
    w = device.array(values, chunks)
    with no_compute():
        x = dh.fold(w, list(starts), steps, weights=weights, chunks=wanted, **options)
    expected = by_loop(values * weights, shape, starts, "sum", fill)
    if op == "mean":
        total = by_loop(np.broadcast_to(weights, unfolded), shape, starts, "sum", 0)
        expected = np.where(total == 0, fill, expected / np.where(total == 0, 1, total))
    assert x.chunks == wanted
    np.testing.assert_allclose(device.compute(x), expected, rtol=1e-14, strict=True)


def test_inverts_scipys_short_time_transform(device):
    stft = signal.ShortTimeFFT(signal.get_window("hann", 32), 12, 1, phase_shift=None)
    spectra = stft.stft(random_data(300)) * np.linspace(1, 0, 17)[:, None]
    frames = device.array(np.fft.irfft(spectra.T), (7, 20))
    x = device.compute(dh.fold(frames, 0, 12, weights=stft.dual_win))
    np.testing.assert_allclose(x[-stft.k_min :][:300], stft.istft(spectra, k1=300), atol=1e-14)


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64"])
def test_named_weights_restore_every_cell_in_its_dtype(dtype):
    values = random_data((20, 13), dtype)
    w = dh.unfold(da.from_array(values, 7), (1, 0), (6, 8), 3, cover=True)
    x = dh.fold(w, (1, 0), 3, length=(13, 20), op="mean", cover=True, weights="hann")
    np.testing.assert_allclose(NUMPY.compute(x), values, rtol=4 * np.finfo(dtype).eps, strict=True)


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        (np.int64(5), ((5, 1), (5, 4))),
        ((-1, (2, 7)), ((6,), (2, 7))),
        ({-1: 6}, ((2, 2, 2), (6, 3))),
        ((3, None), ((3, 3), (4, 4, 1))),
        ("auto", ((6,), (9,))),
    ],
)
def test_forms_of_chunks(chunks, expected):
    assert dh.fold(da.ones((6, 4, 3), chunks=2), 1, 2, chunks=chunks).chunks == expected


def test_equals_torch():
    torch = pytest.importorskip("torch")
    values = random_data((5, 7, 4, 3))
    columns = torch.from_numpy(values.reshape(35, 12).T.copy())[None]
    expected = torch.nn.functional.fold(columns, (12, 9), (4, 3), stride=(2, 1))[0, 0]
    x = dh.fold(da.from_array(values, (3, 4, 3, 2)), (0, 1), (2, 1))
    np.testing.assert_allclose(NUMPY.compute(x), expected.numpy(), rtol=0, atol=1e-14)


@pytest.mark.parametrize(("size", "step"), [(64, 1), (64, 5), (3, 3)])
def test_adjoint_and_inverse_of_unfold_on_long_chunks(device, size, step):
    values = random_data(30_001, "complex128")
    w = dh.unfold(device.array(values, 15_000), 0, size, step, cover=True)
    other = random_data(w.shape, seed=1)
    options = {"length": len(values), "cover": True}
    folded = device.compute(dh.fold(device.array(other, w.chunks), 0, step, **options))
    assert folded @ values == pytest.approx((other * device.compute(w)).sum(), rel=1e-11)
    restored = w.heat.fold(0, step, op="mean", **options)
    np.testing.assert_allclose(device.compute(restored), values, rtol=1e-14)


def test_no_task_gathers_many_chunks():
    x = dh.fold(da.ones((40, 40), chunks=(1, 40)), 0)
    assert max(map(len, x.dask.get_all_dependencies().values())) <= 16
    np.testing.assert_array_equal(NUMPY.compute(x), np.convolve(np.ones(40), np.ones(40)))


def test_wide_gaps_are_cut_to_size():
    with dask.config.set({"array.chunk-size": 800}):
        x = dh.fold(W, 0, 1000, length=5000, fill_value=np.float32(-1))
    assert largest_result(x) <= 1600
    cells = np.arange(5000)
    np.testing.assert_array_equal(x.compute(), np.where((cells % 1000 < 3) & (cells < 4000), 1, -1))


def test_half_precision_is_added_in_single():
    x = dh.fold(da.full((8, 8), 60_000, dtype="float16"), 0, op="mean")
    np.testing.assert_array_equal(NUMPY.compute(x), np.full(15, 60_000, "float16"), strict=True)


def test_unknown_sizes_on_another_axis():
    values = random_data((6, 4, 2))
    w = da.from_array(values, 2)
    w = w[w[:, 0, 0] > 0]
    kept = values[values[:, 0, 0] > 0]
    expected = np.pad(kept.reshape(-1, 8), [(0, 0), (0, 30)])
    np.testing.assert_array_equal(NUMPY.compute(dh.fold(w, 1, 2, length=38)), expected)
    x = dh.fold(w, 1, 2, length=38, op="mean", weights="hann", chunks=(w.chunks[0], 5))
    np.testing.assert_allclose(NUMPY.compute(x), expected, rtol=1e-15)
    for options in ({"axis": 0}, {"axis": 1, "chunks": 5}):
        with pytest.raises(ValueError, match="compute_chunk_sizes"):
            dh.fold(w, **options)


def test_keys():
    options = [{}, {"op": "mean"}, {"length": 11}, {"fill_value": 1}, {"length": 8, "cover": True}]
    options += [{"weights": "hann"}, {"weights": "flat"}, {"chunks": 3}]
    names = [dh.fold(W, 0, 2, **entry).name for entry in options * 2]
    assert len(set(names)) == len(options)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"axis": 1}, np.exceptions.AxisError, "out of bounds"),
        ({"axis": (0, 1)}, ValueError, "at least 4 dimensions"),
        ({"step": 0}, ValueError, "step"),
        ({"op": "max"}, ValueError, "op must be"),
        ({"cover": True}, ValueError, "needs length"),
        ({"length": 8}, ValueError, "at least 9"),
        ({"length": 10, "cover": True}, ValueError, "from 8 to 9"),
        ({"length": 7, "cover": True}, ValueError, "from 8 to 9"),
        ({"weights": [1, 2]}, ValueError, "weights has shape"),
        ({"chunks": ((4, 4),)}, ValueError, r"do not fit the result's shape \(9,\)"),
        ({"chunks": 0}, ValueError, "do not fit"),
        ({"chunks": ()}, ValueError, "one entry for each axis"),
        ({"chunks": 2.5}, TypeError, "size in chunks"),
        ({"chunks": {1: 2}}, np.exceptions.AxisError, "chunks"),
        ({"fill_value": None}, TypeError, "fill_value"),
        ({"w": W.astype("uint8"), "fill_value": -1}, ValueError, "does not fit"),
        ({"w": W.astype("U1")}, TypeError, "must hold numbers"),
        ({"w": W[:0]}, ValueError, "0 windows"),
        ({"w": da.ma.masked_less(W, 1)}, TypeError, "MaskedArray"),
    ],
)
def test_bad_arguments(options, error, message):
    with no_compute(), pytest.raises(error, match=message):
        dh.fold(**{"w": W, "axis": 0, "step": 2} | options)


@pytest.mark.parametrize("step", [1, 5, 33, 40])
@pytest.mark.parametrize("axis", [0, 1])
def test_wide_windows_beside_another_axis(device, axis, step):
    starts = sorted({*range(0, 168, step), 167})
    shape, counts = [3, 3], [3, 3]
    shape[axis], counts[axis] = 200, len(starts)
    values = random_data((*counts, 33), "uint8")
    x = dh.fold(device.array(values, 100), axis, step, length=200, cover=True)
    expected = by_loop(values, shape, {axis: starts}, "sum", 0)
    np.testing.assert_array_equal(device.compute(x), expected)


@pytest.mark.parametrize("op", ["sum", "mean"])
@settings(max_examples=8)
@given(data=st.data(), dtype=st.sampled_from("efdD"))
def test_a_value_of_weight_zero_is_left_out(device, op, data, dtype):
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    weights, values = rng.integers(0, 3, (3, 4)), rng.integers(9, size=(4, 2, 3, 4)).astype(dtype)
    sums, totals = np.zeros((2, 6, 6))
    for i, j in np.ndindex(4, 2):
        sums[i : i + 3, 2 * j : 2 * j + 4] += weights * values[i, j].real
        totals[i : i + 3, 2 * j : 2 * j + 4] += weights
    values[..., weights == 0] = rng.choice([np.nan, np.inf, -np.inf], (4, 2, 1))
    w = device.array(values, data.draw(chunkings(values.shape, 2)))
    found = device.compute(dh.fold(w, (0, 1), (1, 2), op=op, weights=weights))
    expected = sums if op == "sum" else sums / np.maximum(totals, 1)
    np.testing.assert_allclose(found, expected, rtol=4 * np.finfo(dtype).eps)


def test_a_nan_with_some_weight_stays():
    found = dh.fold([[np.nan, 1.0, np.nan], [np.nan, 2.0, 3.0]], 0, weights=[0, 1, 1])
    np.testing.assert_array_equal(found, [0, 1, np.nan, 3])
