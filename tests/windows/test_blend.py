import math
import subprocess
import sys
from itertools import product

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

import daskheat as dh
from daskheat.windows.blend import blend_windows
from daskheat.windows.weights import as_window_weights
from tests.support.devices import NUMPY
from tests.support.graphs import largest_result, no_compute
from tests.support.padding import PADDING, pad
from tests.support.strategies import chunkings, random_data

X = da.ones((2, 12, 9), chunks=4)


def same(batch):
    return batch


def uneven(batch):
    """Depend on the whole patch and on the place in it, so that no two patches agree."""
    return batch.cumsum(axis=-1) + batch.sum(axis=tuple(range(1, batch.ndim)), keepdims=True)


def by_loop(func, values, axes, sizes, steps, weights, core=(), boundary="reflect"):
    """Blend one patch at a time. ``func`` keeps the number of core axes."""
    lacking = {a: max(0, size - values.shape[a]) for a, size in zip(axes, sizes, strict=True)}
    depth = [(0, lacking.get(a, 0)) for a in range(values.ndim)]
    last = range(-len(core) - len(axes), 0)
    padded = pad(values, depth, [(boundary, boundary)] * values.ndim)
    padded = np.moveaxis(padded, [*core, *axes], last)
    others, lengths = padded.shape[: last[0]], padded.shape[-len(axes) :]
    starts = [
        sorted({*range(0, n - size, step), n - size})
        for n, size, step in zip(lengths, sizes, steps, strict=True)
    ]
    new_core = func(np.ones((1, *padded.shape[last[0] : -len(axes)], *sizes))).shape[1 : -len(axes)]
    sums, total = np.zeros((*others, *new_core, *lengths), padded.dtype), np.zeros(lengths)
    for corner in product(*starts):
        box = (..., *(slice(at, at + size) for at, size in zip(corner, sizes, strict=True)))
        total[box] += weights
        for index in np.ndindex(others):
            sums[index][box] += weights * func(padded[index][box][None])[0]
    kept = (..., *(slice(values.shape[a]) for a in axes))
    return np.moveaxis((sums / total)[kept], last, [*core, *axes])


@st.composite
def cases(draw):
    ndim = draw(st.integers(1, 4))
    order, count = draw(st.permutations(range(ndim))), draw(st.integers(1, min(ndim, 3)))
    axes, core = order[:count], order[count : draw(st.integers(count, ndim))]
    longest = (30, 9, 4)[count - 1]
    shape = [draw(st.integers(1, longest) if a in axes else st.integers(0, 3)) for a in range(ndim)]
    sizes = [draw(st.integers(1, shape[a] + 2)) for a in axes]
    steps = [draw(st.integers(1, size)) for size in sizes]
    return shape, axes, sizes, steps, core, draw(chunkings(shape, 4 if ndim < 3 else 2))


@settings(max_examples=80)
@given(
    case=cases(),
    dtype=st.sampled_from(["float64", "complex128"]),
    boundary=st.sampled_from(PADDING),
    batch_size=st.sampled_from([None, 1, 3]),
    budget=st.sampled_from([64, 2**27]),
    picks=st.sampled_from([slice(None), slice(1)]),
)
def test_equals_a_loop(device, case, dtype, boundary, batch_size, budget, picks):
    shape, axes, sizes, steps, core, chunks = case
    values, weights = random_data(shape, dtype), 0.1 + abs(random_data(sizes, seed=1))

    def func(batch):
        return uneven(batch)[:, picks] if core else uneven(batch)

    x = device.array(values, chunks)
    options = {"core_axes": core, "boundary": boundary, "batch_size": batch_size}
    with no_compute(), dask.config.set({"array.chunk-size": budget}):
        y = blend_windows(func, x, axes, sizes, steps, weights=weights, **options)
    expected = by_loop(func, values, axes, sizes, steps, weights, core, boundary)
    np.testing.assert_allclose(device.compute(y), expected, rtol=0, atol=1e-12, strict=True)
    assert all(y.chunks[a] == x.chunks[a] for a in range(x.ndim) if y.shape[a] == x.shape[a])
    np.testing.assert_array_equal(device.compute(x), values)


def test_large_patches_equal_a_loop(device):
    values, weights = random_data((2, 210, 200)), 0.1 + abs(random_data((128, 130), seed=1))
    x = device.array(values, 150)
    y = blend_windows(lambda b: b - b[:, :1], x, (2, 1), (128, 130), 30, weights=weights)
    expected = by_loop(lambda b: b - b[:, :1], values, (2, 1), (128, 130), (30, 30), weights)
    np.testing.assert_allclose(device.compute(y), expected, rtol=0, atol=1e-13)


def test_a_network_on_a_thin_volume_equals_a_torch_loop():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Conv3d(2, 3, 3, padding=1), torch.nn.Tanh())
    values = random_data((2, 5, 21, 16), "float32")
    x = da.from_array(values, (1, 2, 9, 7))
    y = blend_windows(dh.torch_kernel(net), x, (1, 2, 3), 8, 4, core_axes=0)

    padded = torch.from_numpy(np.pad(values, [(0, 0), (0, 3), (0, 0), (0, 0)], "symmetric"))
    line = torch.hann_window(16)[1::2]
    weights = torch.einsum("i,j,k->ijk", line, line, line)
    sums, total = torch.zeros(3, 8, 21, 16), torch.zeros(8, 21, 16)
    for i, j in product([0, 4, 8, 12, 13], [0, 4, 8]):
        box = (..., slice(i, i + 8), slice(j, j + 8))
        sums[box] += weights * net(padded[box][None])[0].detach()
        total[box] += weights
    assert y.chunks == ((3,), *x.chunks[1:])
    expected = (sums / total)[:, :5].numpy()
    np.testing.assert_allclose(NUMPY.compute(y), expected, rtol=0, atol=2e-6, strict=True)


def test_a_spectral_filter_equals_scipys():
    taper, gain = signal.get_window("hamming", 32), np.linspace(1, 0, 17)
    values = random_data(400)
    stft = signal.ShortTimeFFT(taper, 8, 1, phase_shift=None)
    expected = stft.istft(stft.stft(values) * gain[:, None], k1=400)

    def filtered(batch, gain):
        return np.fft.irfft(np.fft.rfft(batch * taper) * gain) / taper

    y = blend_windows(filtered, da.from_array(values, 70), 0, 32, 8, weights=taper**2, gain=gain)
    # SciPy also has windows that reach past the ends.
    np.testing.assert_allclose(NUMPY.compute(y)[24:-24], expected[24:-24], rtol=0, atol=1e-13)


@pytest.mark.parametrize("chunks", [1, 7, 16, 40])
def test_func_sees_each_patch_once(chunks):
    seen = []

    def record(batch):
        assert len(batch) <= 5
        seen.extend(batch[:, 0, 0].tolist())
        batch[...] = 0
        return batch

    x = da.from_array(np.arange(40.0 * 13).reshape(40, 13), chunks)
    blend_windows(record, x, (0, 1), 8, 4, batch_size=5, out_shape=(8, 8), dtype=float).compute()
    assert sorted(seen) == [13 * i + j for i in range(0, 33, 4) for j in (0, 4, 5)]


PEAKS = """
import tracemalloc, dask.array as da, daskheat as dh
x = da.ones((1024, 128), chunks=128)
x.sum().compute(scheduler="synchronous")  # The first computation imports distributed.
for step in (16, 2):
    y = dh.blend_windows(lambda batch: batch, x, (0, 1), 32, step, batch_size=8).sum()
    tracemalloc.start()
    print(y.compute(scheduler="synchronous"), tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
"""


def test_memory_does_not_grow_with_the_overlap():
    # tracemalloc counts all threads, and here those of other tests' clusters are running.
    printed = subprocess.check_output([sys.executable, "-c", PEAKS], text=True)
    totals, peaks = np.loadtxt(printed.splitlines(), unpack=True)
    assert totals == pytest.approx([1024 * 128] * 2)
    # At a step of 2, the patches of one chunk take 196 chunks.
    assert peaks.max() < 16 * (128 * 128 * 8)


def test_padding_and_new_channels_keep_to_the_size_rule():
    x = da.ones((1, 1, 64, 64), chunks=32)
    with dask.config.set({"array.chunk-size": 2**15}):
        y = blend_windows(lambda b: b.repeat(32, axis=1), x, (1, 2, 3), (16, 2, 2), 2, core_axes=0)
    assert y.chunks[1:] == x.chunks[1:]
    assert largest_result(y) <= 4 * 2**15


@pytest.mark.parametrize(
    ("func", "core", "expected"),
    [
        (lambda b: b.sum(axis=1), 0, lambda v: v.sum(axis=0)),
        (lambda b: np.stack([b, -b], axis=1), 0, lambda v: np.stack([v, -v])),
        (lambda b: np.stack([b, -b], axis=1), (), lambda v: np.stack([v, -v], axis=1)),
    ],
)
def test_core_axes_may_come_and_go(func, core, expected):
    values = random_data((3, 12, 9))
    y = blend_windows(func, da.from_array(values, 2), (2, 1), (4, 6), 3, core_axes=core)
    np.testing.assert_allclose(NUMPY.compute(y), expected(values), atol=1e-14, strict=True)


@pytest.mark.parametrize(
    ("given", "dtype", "result"),
    [
        ("uint8", None, "float64"),
        ("uint8", "uint8", "uint8"),
        ("bool", "bool", "bool"),
        ("float16", None, "float16"),
        ("float32", "float64", "float64"),
        ("complex64", None, "complex64"),
    ],
)
def test_dtypes(device, given, dtype, result):
    values = random_data((20, 9), "uint8").astype(given)
    y = blend_windows(same, device.array(values, 6), (0, 1), 8, 3, weights="gaussian", dtype=dtype)
    rtol = 0 if y.dtype.kind in "bu" else 8 * np.finfo(result).eps
    np.testing.assert_allclose(device.compute(y), values.astype(result), rtol=rtol, strict=True)


@pytest.mark.parametrize("out_shape", [1, (1, 4, 4)])
def test_a_described_func_is_not_tried(out_shape):
    y = blend_windows(pytest.fail, X, (1, 2), 4, 2, core_axes=0, out_shape=out_shape, dtype="f4")
    assert (y.shape, y.dtype) == ((1, 12, 9), np.float32)


def test_unknown_sizes_on_another_axis():
    values = random_data((6, 9, 3))
    x = da.from_array(values, 2)
    x, kept = x[x[:, 0, 0] > 0], values[values[:, 0, 0] > 0]
    y = blend_windows(uneven, x, (1, 2), 4, 2, weights="flat")
    expected = by_loop(uneven, kept, (1, 2), (4, 4), (2, 2), 1)
    np.testing.assert_allclose(NUMPY.compute(y), expected, atol=1e-13)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        blend_windows(same, x, 0, 2, 1)


@given(length=st.integers(4, 30), step=st.integers(1, 4), weights=st.tuples(*[st.booleans()] * 4))
def test_zero_weights_are_refused_only_if_a_cell_has_no_other(length, step, weights):
    values = random_data(length)
    with np.errstate(invalid="ignore"):
        expected = by_loop(uneven, values, [0], [4], [step], np.array(weights))
    if np.isnan(expected).any():
        with pytest.raises(ValueError, match="no weight"):
            blend_windows(uneven, values, 0, 4, step, weights=weights)
    else:
        y = blend_windows(uneven, values, 0, 4, step, weights=weights)
        np.testing.assert_allclose(NUMPY.compute(y), expected, atol=1e-14)


def test_the_scale_of_the_weights_does_not_matter():
    for scale in (1e-60, 1e60):
        y = blend_windows(same, X.astype("float32"), 1, 2, 1, weights=[scale, scale])
        np.testing.assert_array_equal(NUMPY.compute(y), 1)


@pytest.mark.parametrize("size", [1, 2, 8, 4096])
def test_named_weights_are_scipys_shapes_and_positive(size):
    expected = {
        "hann": signal.get_window("hann", 2 * size)[1::2],
        "gaussian": signal.windows.gaussian(size, size / 8),
        "triangle": signal.windows.triang(size),
        "flat": np.ones(size),
    }
    for name, line in expected.items():
        weights = as_window_weights(name, (size, 1))
        np.testing.assert_allclose(weights, line[:, None], atol=1e-15, strict=True)
        assert weights.min() > 0


def test_forms_of_weights():
    rows, outer = [[1, 2], [3, 4]], [[3, 4], [6, 8]]
    for given_, expected in [(rows, rows), (tuple(rows), outer), ([*np.array(rows)], outer)]:
        np.testing.assert_array_equal(as_window_weights(given_, (2, 2)), expected)
    np.testing.assert_array_equal(as_window_weights([[2], [1, 3]], (1, 2)), [[2, 6]])
    np.testing.assert_array_equal(as_window_weights([[1, 3]], (2,)), [1, 3])


def test_keys():
    options = [{}, {"weights": "flat"}, {"step": 3}, {"boundary": 0}, {"dtype": complex}]
    options += [{"func": uneven}, {"core_axes": 0}]
    common = {"func": same, "x": X, "axis": (1, 2), "size": 10, "step": 1}
    assert len({blend_windows(**common | entry).name for entry in options * 2}) == len(options)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"func": X}, TypeError, "callable"),
        ({"func": lambda b: b[..., 1:]}, ValueError, r"must end in the window's \(4, 4\)"),
        ({"func": lambda b: b.sum(axis=(1, 2))}, ValueError, "must end in"),
        ({"func": lambda b: b.astype(str)}, TypeError, "numbers"),
        ({"step": 5}, ValueError, "more than size"),
        ({"size": 0}, ValueError, "size must be"),
        ({"axis": 3}, np.exceptions.AxisError, "out of bounds"),
        ({"core_axes": 1}, ValueError, "core_axes"),
        ({"batch_size": 0}, ValueError, "batch_size"),
        ({"dtype": "float32"}, TypeError, "cannot hold"),
        ({"boundary": "wrap"}, ValueError, "boundary must be"),
        ({"size": 10, "boundary": "none"}, ValueError, "length 9 of axis 2"),
        ({"weights": "hamming"}, ValueError, "'hann'"),
        ({"weights": None}, TypeError, "real numbers"),
        ({"weights": np.ones(4)}, ValueError, r"shape \(4,\), but the window has \(4, 4\)"),
        ({"weights": (np.ones(4), np.ones(3))}, ValueError, r"weights\[1\] has shape"),
        ({"weights": [[1], [1, 2], [3]]}, ValueError, "ragged"),
        ({"weights": np.ones((4, 4), complex)}, TypeError, "real numbers"),
        ({"weights": np.full((4, 4), math.nan)}, ValueError, "finite"),
        ({"weights": -np.ones((4, 4))}, ValueError, "negative"),
        ({"weights": (np.hanning(4), "flat")}, ValueError, "no weight"),
        ({"weights": da.ones((4, 4))}, TypeError, "compute"),
        ({"weights": np.ma.masked_equal(np.eye(4), 0)}, TypeError, "masked"),
        ({"x": X[:, :0]}, ValueError, "no cell"),
        ({"x": da.ma.masked_less(X, 1)}, TypeError, "MaskedArray"),
    ],
)
def test_bad_arguments(options, error, message):
    with no_compute(), pytest.raises(error, match=message):
        blend_windows(**{"func": same, "x": X, "axis": (1, 2), "size": 4, "step": 2} | options)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_an_output_of_weight_zero_is_left_out(device, bad):
    def spoil(batch):
        return device.xp.where(device.xp.arange(4) == 2, bad, batch)

    values = random_data((3, 11))
    y = blend_windows(spoil, device.array(values, 4), 1, 4, 1, weights=[1, 2, 0, 1])
    np.testing.assert_allclose(device.compute(y), values, rtol=1e-14)
