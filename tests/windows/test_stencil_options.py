"""A stencil's ``check``, its snapshots, and the keyword arguments of its function."""

import functools

import dask
import dask.array as da
import numpy as np
import pytest
from dask.base import tokenize
from dask.callbacks import Callback
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, signal

import daskheat as dh
from daskheat.backends.placeholder import Placeholder
from daskheat.core.adapter import with_meta
from tests.support.graphs import no_compute
from tests.support.padding import depths
from tests.support.strategies import random_data
from tests.windows.test_stencil import jacobi, jacobi_whole, smear

A = random_data((12, 16))
X = da.from_array(A, 4)


def check(func, x=X, depth=1, **options):
    with no_compute():
        return dh.stencil(func, x, depth, "periodic", check=True, **options)


@settings(max_examples=15)
@given(data=st.data(), ndim=st.integers(1, 3), dtype=st.sampled_from(["i8", "f4", "f8"]))
def test_check_takes_the_exact_depth_and_names_the_side_that_is_short(device, data, ndim, dtype):
    x = device.array(np.ones((4,) * ndim, dtype), 2)
    reach = [list(pair) for pair in data.draw(depths(ndim, 2))]
    axis, end = data.draw(st.integers(0, ndim - 1)), data.draw(st.integers(0, 1))
    depth = tuple(map(tuple, reach))
    check(lambda u: smear(u, depth), x, depth)
    reach[axis][end] += 1
    words = (
        f": at least {reach[axis][end]} cells {('before', 'after')[end]} a cell along axis {axis}"
    )
    with pytest.raises(ValueError, match=f"{words}, where depth is {depth[axis][end]}\\."):
        check(lambda u: smear(u, reach), x, depth)


def wide_slices(u):
    u[5:-5, 5:-5] = u[:-10, 5:-5] + u[5:-5, 10:]
    return u


def life(u, reach=1):
    shifts = range(-reach, reach + 1)
    around = sum(np.roll(u, (i, j), (0, 1)).astype(int) for i in shifts for j in shifts) - u
    return (around == 3) | (u & (around == 2))


def upwind(u, k):
    return np.where(k < 0, np.roll(u, -2, 0), np.roll(u, 1, 0))


@pytest.mark.parametrize(
    ("func", "options"),
    [
        (lambda u: np.roll(u, 2, 1), {}),
        (lambda u: np.roll(u, -40, 0), {}),
        (lambda u: np.roll(u, 1), {"depth": {0: 1}}),
        (lambda u: np.roll(u, 1, 0), {"depth": {0: (0, 1)}}),
        (lambda u: u + 1e-10 * np.roll(u, 2, 0), {}),
        (lambda u: u + np.float32(1e-5) * np.roll(u, 2, 0), {"x": X.astype("f4")}),
        (lambda u: u + 1j * np.roll(u.imag, 2, 0), {"x": X.astype(complex)}),
        (lambda u: np.maximum(u, np.roll(u, 2)), {"x": X[0].astype("uint8")}),
        (lambda u: np.where(u > 273, np.roll(u, 2, 0), u), {}),
        (lambda u: np.sqrt(u) + np.log(np.roll(u, 2, 0)), {}),
        (lambda u: u - u.mean(), {}),
        (lambda u: jacobi(jacobi(u)), {}),
        (lambda u: ndimage.gaussian_filter(u, 1), {"depth": 3}),
        (wide_slices, {}),
        (life, {"x": X > 0, "reach": 2}),
        (upwind, {"fields": [X]}),
        (lambda u, k: u + np.roll(k, 2, 1), {"fields": [X[0]]}),
        (lambda u, v: (u, v + np.roll(u, 2, 0)), {"x": (X, X)}),
        (lambda u, step: np.roll(u, 1 + (step == 17), 0), {"steps": 20}),
        (lambda u, step: np.roll(u, 1 + (step > 990), 0), {"steps": 900, "first_step": 100}),
    ],
)
def test_check_finds_a_function_that_reads_too_far(func, options):
    with pytest.raises(ValueError, match="reads further than depth"):
        check(func, **options)


def unset_edges(u):
    out = np.empty_like(u)
    out[1:-1] = u[2:] - u[:-2]
    return out


def positive_only(u):
    if (u <= 0).any():
        raise FloatingPointError("the depth of the water must be positive")
    return np.log(np.roll(u, 1, 0))


def summed_area(u):
    sums = u.cumsum(0).cumsum(1)
    rows = np.roll(sums, -1, 0) - np.roll(sums, 2, 0)
    return np.roll(rows, -1, 1) - np.roll(rows, 2, 1)


@pytest.mark.parametrize(
    ("func", "options"),
    [
        (jacobi, {}),
        (jacobi, {"depth": 40}),
        (unset_edges, {}),
        (positive_only, {}),
        (life, {"x": X > 0}),
        (upwind, {"fields": [X], "depth": {0: (1, 2)}}),
        (lambda u: np.log(u) / np.roll(u, 1, 0), {}),
        (lambda u: np.gradient(np.gradient(u, axis=0), axis=1), {}),
        (lambda u: ndimage.uniform_filter(u, 3), {}),
        (lambda u: ndimage.median_filter(u, 3), {"x": X.astype("int16")}),
        (lambda u: signal.fftconvolve(u, np.ones((3, 3), "f4"), "same"), {"x": X.astype("f4")}),
        (summed_area, {"depth": 2}),
        (summed_area, {"depth": 2, "x": X.astype("f4")}),
        (lambda u: np.array([1, 0, 3, 2])[np.roll(u, 1, 0)], {"x": X.astype(int)}),
        (lambda u: np.roll(u, 1, 0), {"x": X.astype(int).astype("M8[s]")}),
        (lambda u, k: u * k.max(), {"fields": [0.5]}),
        (lambda u, step: np.roll(u, 1 + (step > 3), 0), {"steps": 4}),
        (lambda u: u @ A.T[:, :12] @ A, {"x": X.rechunk({1: -1}), "depth": {0: 1}}),
        (lambda u: u * np.arange(99), {"x": da.ones((4, 99), chunks=(2, 99)), "depth": {0: 1}}),
        (lambda u: u + 1, {"x": da.zeros(()), "depth": 0}),
    ],
)
def test_check_leaves_a_correct_function_alone(func, options):
    unchecked = {"x": X, "depth": 1, **options}
    assert tokenize(check(func, **options)) == tokenize(
        dh.stencil(func, boundary="periodic", **unchecked)
    )


@pytest.mark.parametrize(
    ("func", "words"),
    [
        (lambda u: u + np.random.default_rng().random(u.shape), "two results"),
        (lambda u: u[1:-1], "returned shape"),
        (lambda u: u.nothing, "AttributeError"),
    ],
)
def test_check_names_other_faults(func, words):
    with pytest.raises(ValueError, match=words):
        check(func)


def test_check_uses_numpy_where_the_client_has_no_gpu():
    x = with_meta(X.copy(), Placeholder(np.empty((0, 0))))
    with pytest.raises(ValueError, match="at least 2 cells before"):
        check(lambda u: np.roll(u, 2, 0), x)


@pytest.mark.parametrize("per_exchange", ["auto", 2])
def test_snapshots(per_exchange):
    run = dh.stencil(jacobi, X, 1, "periodic", steps=11, every=3, steps_per_exchange=per_exchange)
    assert run.chunks == ((1, 1, 1), *X.chunks)
    np.testing.assert_array_equal(run, [jacobi_whole(A, steps) for steps in (3, 6, 9)])


def test_snapshots_without_cells(device):
    x = device.array(A, 4)
    assert device.compute(dh.stencil(jacobi, x, 1, 0, steps=2, every=3)).shape == (0, 12, 16)
    assert device.compute(dh.stencil(jacobi, x[:0], 1, 0, steps=6, every=3)).shape == (2, 0, 16)
    counted = dh.stencil(lambda u: u + 1, da.zeros(()), 0, "none", steps=4, every=2)
    assert counted.compute().tolist() == [2, 4]


@pytest.mark.parametrize("scheduler", ["synchronous", "threads"])
@pytest.mark.parametrize(("chunks", "count"), [((12, 16), 1), ((7, 9), 1), ((7, 9), 2)])
def test_snapshots_stream_to_zarr(scheduler, chunks, count):
    zarr = pytest.importorskip("zarr")
    held, stores = [], [zarr.storage.MemoryStore() for _ in range(count)]

    def note(key, result, graph, state, _):
        results = (x if isinstance(x, tuple) else [x] for x in state["cache"].values())
        held.append(sum(x.nbytes for each in results for x in each if isinstance(x, np.ndarray)))

    def func(*blocks):
        return tuple(map(jacobi, blocks))

    x = (da.from_array(A, chunks),) * count
    runs = dh.stencil(func, x, 1, "periodic", steps=80, every=2, steps_per_exchange=2)
    # Dask's to_zarr joins chunks up to this size.
    settings = {"array.chunk-size": x[0].blocks[0, 0].nbytes, "num_workers": 2}
    with Callback(posttask=note), dask.config.set(settings, scheduler=scheduler):
        dask.compute([run.to_zarr(to, compute=False) for run, to in zip(runs, stores, strict=True)])
    stored = zarr.open_array(stores[-1])
    assert stored.chunks == (1, *chunks)
    np.testing.assert_array_equal(stored[-1], jacobi_whole(A, 80))
    assert 0 < max(held) <= 5 * count * A.nbytes


def scaled(u, gain, *, offset=0):
    return gain * u + offset


def test_keyword_arguments(device):
    gain = device.xp.array(2.0)
    found = dh.stencil(scaled, device.array(A, 4), 1, 0, steps=2, gain=gain, offset=1)
    gain += 1
    np.testing.assert_array_equal(device.compute(found), 2 * (2 * A + 1) + 1)


def test_a_wrapper_may_supply_arguments():
    wrapper = functools.wraps(scaled)(lambda u: scaled(u, 2))
    np.testing.assert_array_equal(dh.stencil(wrapper, X, 1, 0), 2 * A)


def test_keys_follow_keywords_and_snapshots():
    def name(**options):
        return dh.stencil(scaled, X, 1, 0, **{"steps": 4, "gain": 1, **options}).name

    assert name(gain=np.ones(1), offset=2) == name(offset=2, gain=np.ones(1))
    options = [{"gain": g} for g in (1, 1.0, 2, np.ones(1), np.zeros(1))] + [{"offset": 1}]
    options += [{"every": k, "steps_per_exchange": 1} for k in (None, 1, 2, 4, 5)]
    assert len({name(**each) for each in options}) == len(options)


@pytest.mark.parametrize(
    ("func", "options", "error", "words"),
    [
        (jacobi, {"every": 0}, ValueError, "every must be at least 1"),
        (jacobi, {"every": 1.5}, TypeError, "every"),
        (jacobi, {"check": "yes"}, TypeError, "check"),
        (jacobi, {"step": 3}, TypeError, "unexpected keyword argument 'step'"),
        (lambda u, step: u, {"step": 3}, TypeError, "steps="),
        (scaled, {}, TypeError, "'gain'"),
        (scaled, {"gain": 1, "fields": [X]}, TypeError, "multiple values"),
        (scaled, {"gain": X}, TypeError, "gain is lazy.*fields"),
        (scaled, {"gain": {"k": [X]}}, TypeError, "gain is lazy"),
    ],
)
def test_bad_options_raise_at_the_call(func, options, error, words):
    with no_compute(), pytest.raises(error, match=words):
        dh.stencil(func, X, 1, 0, **options)


def test_check_sees_a_read_that_only_a_gap_brings_about():
    def fill(u):
        return np.where(np.isnan(u), np.roll(u, 2, 0), u)

    check(fill, depth=2)
    with pytest.raises(ValueError, match="further than depth"):
        check(fill)


def test_a_lambda_made_in_a_loop_keeps_its_own_value():
    x, names, made = da.ones(6, chunks=3), {"dh": dh}, []
    for k in (2, 3):
        made.append(dh.stencil(lambda u: k * u, x, 1, 0))  # noqa: B023
        made.append(dh.blend_windows(lambda u: k * u, x, 0, 2, 1))  # noqa: B023
    exec("made = []\nfor k in (2, 3): made += [dh.stencil(lambda u: k * u, [1.0], 1, 0)]", names)
    assert [round(float(y[0]), 9) for y in (*made, *names["made"])] == [2, 2, 3, 3, 2, 3]
