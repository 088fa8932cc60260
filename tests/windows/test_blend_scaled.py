"""``blend_windows`` with ``out_scale`` and ``out_margin``."""

import math
from fractions import Fraction
from itertools import product

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import daskheat as dh
from daskheat.indexing.cuts import is_regular
from tests.support.devices import NUMPY
from tests.support.graphs import largest_result, no_compute
from tests.support.padding import PADDING, pad
from tests.support.strategies import chunkings, random_data

SCALES = [Fraction(*pair) for pair in [(2, 1), (1, 3), (1, 1), (3, 2), (1, 4), (2, 3)]]


def resample(batch, scales, crops):
    """Depend on the whole patch and on the place in it, so that no two patches agree."""
    batch = batch.cumsum(axis=-1) + batch.sum(axis=tuple(range(1, batch.ndim)), keepdims=True)
    for axis, (scale, crop) in enumerate(zip(scales, crops, strict=True), 1):
        before = (slice(None),) * axis
        batch = batch[(*before, slice(crop, batch.shape[axis] - crop))]
        batch = batch.repeat(scale.numerator, axis)[(*before, slice(0, None, scale.denominator))]
    return batch


def by_loop(values, sizes, steps, scales, margins, weights, boundary):
    """Blend one patch at a time, along all axes but the first."""
    depth, starts, lengths = [(0, 0)], [], []
    for n, size, step, scale, m in zip(
        values.shape[1:], sizes, steps, scales, margins, strict=True
    ):
        end = max(n, size - 2 * m)
        while (end * scale).denominator > 1:
            end += 1
        depth.append((m, end - n + m))
        starts.append({*range(0, end + 2 * m - size, step), end + 2 * m - size})
        lengths.append(int(end * scale))
    padded = pad(values, depth, [(boundary, boundary)] * values.ndim)
    sums, total = np.zeros((len(values), *lengths)), np.zeros(lengths)
    for corner in product(*starts):
        patch = padded[(..., *map(slice, corner, np.add(corner, sizes)))]
        first = [int(at * scale) for at, scale in zip(corner, scales, strict=True)]
        box = (..., *map(slice, first, np.add(first, weights.shape)))
        sums[box] += weights * resample(patch, scales, margins)
        total[box] += weights
    kept = (math.ceil(n * scale) for n, scale in zip(values.shape[1:], scales, strict=True))
    return (sums / total)[(..., *map(slice, kept))]


@st.composite
def axes(draw, longest):
    """Draw a length, size, step, scale and margin, and the cells that ``func`` drops."""
    scale, margin = draw(st.sampled_from(SCALES)), draw(st.integers(0, 4))
    grid, cells = scale.denominator, draw(st.integers(1, 4))
    crop = margin if margin % grid or draw(st.booleans()) else 0
    length, step = draw(st.integers(1, longest)), draw(st.integers(1, cells)) * grid
    return length, cells * grid + 2 * margin, step, scale, margin, crop


@settings(max_examples=50)
@given(
    case=st.tuples(axes(30)) | st.tuples(axes(9), axes(9)),
    boundary=st.sampled_from(PADDING),
    batch_size=st.sampled_from([None, 1, 3]),
    budget=st.sampled_from([256, 2**27]),
    data=st.data(),
)
def test_equals_a_loop(device, case, boundary, batch_size, budget, data):
    lengths, sizes, steps, scales, margins, crops = zip(*case, strict=True)
    values = random_data((2, *lengths))
    widths = [int((size - 2 * m) * scale) for _, size, _, scale, m, _ in case]
    weights = 0.1 + abs(random_data(widths, seed=1))
    x = device.array(values, data.draw(chunkings(values.shape, 3)))
    with no_compute(), dask.config.set({"array.chunk-size": budget}):
        y = dh.blend_windows(
            resample,
            x,
            range(1, x.ndim),
            sizes,
            steps,
            weights=weights,
            boundary=boundary,
            batch_size=batch_size,
            out_scale=list(map(float, scales)),
            out_margin=margins,
            scales=scales,
            crops=crops,
        )
    expected = by_loop(values, sizes, steps, scales, margins, weights, boundary)
    np.testing.assert_allclose(device.compute(y), expected, rtol=0, atol=1e-12, strict=True)
    for old, new, scale in zip(x.chunks, y.chunks, (1, *scales), strict=True):
        assert new == old if scale == 1 else is_regular(new) or not is_regular(old)


@pytest.mark.parametrize("kind", ["valid", "strided", "same", "upsampling"])
@settings(max_examples=4)
@given(shape=st.tuples(st.just(2), st.integers(9, 30), st.integers(1, 30)), data=st.data())
def test_a_network_gives_its_answer_on_the_whole_image(kind, shape, data):
    nn = (torch := pytest.importorskip("torch")).nn
    torch.manual_seed(0)
    layers, scale, margin, size, step = {
        "valid": ([nn.Conv2d(2, 3, 3), nn.Tanh(), nn.Conv2d(3, 3, 3)], 1, 2, 11, 6),
        "strided": ([nn.Conv2d(2, 3, 5, stride=3)], 1 / 3, 1, 11, 6),
        "same": ([nn.Conv2d(2, 3, 7, stride=4, padding=3)], 0.25, 4, 20, 8),
        "upsampling": ([nn.ConvTranspose2d(2, 3, 4, stride=2, padding=1)], 2, 1, 9, 7),
    }[kind]
    net, values = nn.Sequential(*layers).double(), random_data(shape)
    x = da.from_array(values, data.draw(chunkings(shape, 2)))
    options = {"core_axes": 0, "boundary": 0, "out_scale": scale, "out_margin": margin}
    y = dh.blend_windows(dh.torch_kernel(net), x, (1, 2), size, step, **options)
    if kind in ("valid", "strided"):
        values = np.pad(
            values, [(0, 0), *[(margin, margin + -n % round(1 / scale)) for n in shape[1:]]]
        )
    expected = net(torch.from_numpy(values)).detach().numpy()
    np.testing.assert_allclose(NUMPY.compute(y), expected, rtol=0, atol=1e-13, strict=True)


def double(batch):
    return batch.repeat(2, axis=-1)


@given(length=st.integers(1, 60), chunk=st.integers(1, 20), scale=st.sampled_from(SCALES))
def test_regular_chunks_stay_regular(length, chunk, scale):
    x = da.ones(length, chunks=chunk)
    y = dh.blend_windows(pytest.fail, x, 0, 12, 12, out_scale=scale, out_shape=(), dtype=float)
    assert y.shape == (math.ceil(length * scale),)
    assert is_regular(y.chunks[0])


@pytest.mark.parametrize("margin", [0, 15])
def test_blocks_keep_to_the_size_rule(margin):
    def enlarge(batch):
        return batch.repeat(6, axis=1).repeat(6, axis=2)

    x, size = da.ones((24, 24)), 4 + 2 * margin
    with dask.config.set({"array.chunk-size": 2**13}):
        y = dh.blend_windows(enlarge, x, (0, 1), size, 4, out_scale=6, out_margin=margin)
    assert all(map(is_regular, y.chunks))
    assert largest_result(y) <= 4 * 2**13


@pytest.mark.parametrize("out_shape", [2, (2, 12), (2, 8)])
def test_out_shape_may_have_the_margins_or_not(out_shape):
    def spoiled(batch):
        batch[..., [0, -1]] = np.nan
        return double(np.stack([batch, -batch], axis=1))

    values = random_data(9)
    options = {"out_scale": 2, "out_margin": 1, "out_shape": out_shape, "dtype": float}
    y = dh.blend_windows(spoiled, da.from_array(values, 4), 0, 6, 3, **options)
    np.testing.assert_allclose(NUMPY.compute(y), double(np.stack([values, -values])), rtol=1e-14)


def test_unknown_sizes_on_another_axis():
    values = random_data((6, 9))
    x = da.from_array(values, 4)
    y = dh.blend_windows(double, x[x[:, 0] > 0], 1, 6, 3, out_scale=2, out_margin=1)
    np.testing.assert_allclose(NUMPY.compute(y), double(values[values[:, 0] > 0]), rtol=1e-14)


def test_keys():
    def name(**options):
        x = da.ones(24, chunks=6)
        return dh.blend_windows(double, x, 0, 12, 6, out_shape=(), dtype=float, **options).name

    thirds = [1 / 3, np.float32(1 / 3), Fraction(1, 3), (1 / 3,)]
    assert len({name(out_scale=third) for third in thirds}) == 1
    options = [{}, {"out_scale": 2}, {"out_margin": 3}, {"out_margin": 3, "boundary": 0}]
    options += [{"out_margin": 3, "out_scale": 2}]
    assert len({name(**entry) for entry in options * 2}) == len(options)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"out_scale": 1}, ValueError, r"shape \(16,\).* window's \(8,\);.* set out_scale"),
        ({"out_scale": 3, "out_margin": 1}, ValueError, r"\(24,\), or \(18,\) without"),
        ({"out_scale": 0.5, "out_margin": 1}, ValueError, "out_margin must be a multiple of 2"),
        ({"out_scale": 1 / 3}, ValueError, "multiple of 3 .* use size 6 or 9"),
        ({"out_scale": 0.25, "out_margin": 1}, ValueError, "use size 6 or 10"),
        ({"out_scale": 0.25, "step": 3}, ValueError, "use step 4$"),
        ({"out_scale": 0}, ValueError, "positive"),
        ({"out_scale": math.nan}, ValueError, "finite"),
        ({"out_scale": 0.33333}, ValueError, "no ratio"),
        ({"out_scale": "2"}, TypeError, "out_scale must be a number"),
        ({"out_scale": (2, 2)}, ValueError, "out_scale has 2 entries"),
        ({"out_margin": -1}, ValueError, "out_margin must be at least 0"),
        ({"out_margin": 1.5}, TypeError, "out_margin must be an integer"),
        ({"out_margin": 4}, ValueError, "leaves nothing"),
        ({"out_margin": 3}, ValueError, "step of at most 2"),
        ({"out_margin": 1, "boundary": "none"}, ValueError, "another boundary"),
        ({"weights": np.ones(8)}, ValueError, r"window has \(16,\)"),
        ({"weights": np.hanning(16)}, ValueError, "no weight"),
    ],
)
def test_bad_arguments(options, error, message):
    common = {"func": double, "x": da.ones(21), "axis": 0, "size": 8, "step": 4, "out_scale": 2}
    with no_compute(), pytest.raises(error, match=message):
        dh.blend_windows(**common | options)


def test_a_described_func_of_the_wrong_size_fails_when_computed():
    y = dh.blend_windows(double, da.ones(9), 0, 4, 2, out_scale=3, out_shape=(), dtype=float)
    with pytest.raises(ValueError, match="set out_scale"):
        y.compute()
