"""What a stencil finds out about its depth when ``check`` is not given."""

import itertools
import threading
import warnings

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, signal

import daskheat as dh
from daskheat.backends.chunks import on_host
from tests.support.devices import STANDIN
from tests.support.graphs import no_compute
from tests.support.padding import depths
from tests.windows.test_stencil import jacobi
from tests.windows.test_stencil_options import (
    life,
    positive_only,
    summed_area,
    unset_edges,
    upwind,
    wide_slices,
)

A = np.random.default_rng(0).normal(size=(24, 30))
X = da.from_array(A, 8)
KELVIN = 280 + 10 * X
WIDE = da.from_array(np.random.default_rng(0).normal(size=(48, 48)), 16)
WITH_FILLS = da.where(WIDE > 1, -999, WIDE)


def build(func, x=X, depth=1, **options):
    with no_compute():
        return dh.stencil(func, x, depth, "periodic", **options)


@given(data=st.data(), ndim=st.integers(1, 4), dtype=st.sampled_from("?BlfdF"))
def test_a_shift_is_refused_exactly_if_it_passes_the_depth(data, ndim, dtype):
    depth = data.draw(depths(ndim, 2))
    shift = [data.draw(st.integers(-after - 1, before + 1)) for before, after in depth]
    values = np.random.default_rng(0).integers(0, 2, (4,) * ndim).astype(dtype)
    options = {"shift": shift, "axis": tuple(range(ndim))}
    if all(-after <= n <= before for n, (before, after) in zip(shift, depth, strict=True)):
        found = build(np.roll, da.from_array(values, 2), depth, **options)
        np.testing.assert_array_equal(found, np.roll(values, **options))
    else:
        with pytest.raises(ValueError, match="further than depth"):
            build(np.roll, da.from_array(values, 2), depth, **options)


def two_ghost_layers(u):
    u[2:-2] = u[1:-3] + u[3:-1]
    return u


@pytest.mark.parametrize(
    ("func", "options"),
    [
        (lambda u: np.roll(u, 2), {"x": da.arange(8.0, chunks=4)}),
        (jacobi, {"depth": {0: 1}}),
        (lambda u: jacobi(jacobi(u)), {"x": da.zeros((9, 9))}),
        (lambda u: u + np.float32(1e-4) * np.roll(u, 2, 0), {"x": X.astype("f4")}),
        (lambda u: ndimage.gaussian_filter(u, 1), {"depth": 3}),
        (lambda u: ndimage.median_filter(u, 5), {}),
        (lambda u: ndimage.uniform_filter(u, 5), {"x": X.astype("f4")}),
        (lambda u: ndimage.maximum_filter(u, 5), {"x": X[0]}),
        (lambda u: ndimage.binary_dilation(u, iterations=3), {"x": X > 3, "depth": 2}),
        (lambda u: ndimage.binary_erosion(u, np.ones((5, 5))), {"x": X < 3}),
        (lambda u: ndimage.maximum_filter(u, 7), {"x": X > 3, "depth": 2}),
        (wide_slices, {}),
        (two_ghost_layers, {}),
        (life, {"x": X > 0, "reach": 2}),
        (lambda u: life(life(u > 0)).astype("u1"), {"x": X.astype("u1")}),
        (life, {"x": X > 0, "depth": {0: 1}}),
        (lambda u, k: u + np.roll(k, 2, 1), {"fields": [X[0]]}),
        (lambda u, v: (u, v + np.roll(u, 2, 0)), {"x": (X, X)}),
        (lambda u, step: np.roll(u, 1 + step % 2, 0), {"steps": 20}),
        (lambda u, step: np.roll(u, 1 + (step > 990), 0), {"steps": 900, "first_step": 100}),
    ],
)
def test_a_fixed_reach_is_refused_at_the_call(func, options):
    with pytest.raises(ValueError, match="reads further than depth"):
        build(func, **options)


def in_kelvin(u, by=1):
    if not 200 < u.min() <= u.max() < 360:
        raise ValueError("not a temperature")
    return np.roll(u, by, 0)


def on_gpu_only(u, by=1):
    if on_host(u):
        raise TypeError("needs a GPU")
    return STANDIN.xp.roll(u, by, 0)


def advect(u, velocity, cells_a_step=1.0):
    rows = np.arange(len(u))[:, None] - np.rint(cells_a_step * velocity).astype(int)
    return np.take_along_axis(u, rows.clip(0, len(u) - 1), 0)


def filling_gaps(u):
    return np.where(np.isnan(u), ndimage.uniform_filter(np.nan_to_num(u), 5), u)


def rain(u, step, above):
    u[u > above] += np.random.default_rng(step).normal(size=(u > above).sum())
    return u


def exits_below_zero(u):
    if u.min() < 0:
        raise SystemExit("blew up")
    return jacobi(u)


def noisy(u, by=1):
    return np.roll(u, by, 0) + 0.01 * np.random.default_rng().normal(size=u.shape)


@pytest.mark.parametrize(
    ("func", "options"),
    [
        (noisy, {"by": 2}),
        (in_kelvin, {"x": KELVIN, "by": 2}),
        (in_kelvin, {"x": KELVIN[:8, 0], "by": 2, "steps_per_exchange": 1}),
        (on_gpu_only, {"x": STANDIN.array(A, 8), "by": 2}),
        (lambda u: 2e3 + np.log(np.roll(u, 2, 0) - 2e3), {"x": 10 * KELVIN}),
        (advect, {"fields": [2 + 0 * X]}),
        (upwind, {"fields": [X]}),
        (lambda u: u - u.mean(), {}),
        (lambda u: ndimage.binary_opening(u, np.ones((3, 3))), {"x": WIDE > -1}),
        (filling_gaps, {"x": da.where(WIDE > 1, np.nan, WIDE)}),
        (lambda u: np.where(u == -999, ndimage.median_filter(u, 5), u), {"x": WITH_FILLS}),
        (lambda u: ndimage.gaussian_filter(u, 8), {}),
    ],
)
def test_a_doubtful_reach_is_refused_on_the_true_values(func, options):
    with pytest.raises(ValueError, match="reads further than depth"):
        build(func, **options).compute()
    build(func, check=False, **options).sum().compute()


@pytest.mark.parametrize("place", [(8, 8), (20, 170), (185, 60), (150, 49)])
def test_a_far_read_is_found_away_from_the_middle(place):
    u, (rows, columns) = np.random.default_rng(0).normal(size=(200, 200)), np.ogrid[:200, :200]
    is_near = np.hypot(rows - place[0], columns - place[1]) < 4
    x, calm, jet = (da.from_array(a, 50) for a in (u, 1 + 0 * u, 1.0 + 2 * is_near))
    build(advect, x, fields=[calm], steps_per_exchange=1).compute()
    with pytest.raises(ValueError, match="reads further than depth"):
        build(advect, x, fields=[jet], steps_per_exchange=1).compute()
    with pytest.raises(ValueError, match="reads further than depth"):
        build(filling_gaps, da.where((jet > 1) & (x > 0), np.nan, x)).compute()


@pytest.mark.parametrize("seed", range(3))
def test_seeded_noise_is_not_taken_for_a_reach_that_varies(seed):
    a = np.random.default_rng(seed).random((256, 256)) * 1e4

    def counts(u, step):
        return np.random.default_rng(step).poisson(u) * 1.0

    found = build(counts, da.from_array(a, 64), steps=10).compute()
    assert found.mean() == pytest.approx(a.mean(), rel=0.01)


def warns_below_zero(u):
    if u.min() < 0:
        warnings.warn("negative", stacklevel=1)
    return np.sqrt(np.roll(u, 1, 0))


def needs_large_blocks(u):
    if len(u) < 20:
        raise ValueError("too small")
    return jacobi(u)


def counting():
    calls, lock = itertools.count(), threading.Lock()

    def func(u):
        with lock:
            return jacobi(u) + next(calls) % 2

    return func


def lightning(chance, seed):
    rng = np.random.default_rng(seed)
    return lambda u: life(u) | (rng.random(u.shape) < chance)


def in_single_precision(u):
    return signal.fftconvolve(u.astype("f4"), np.ones((3, 3), "f4"), "same") - 9 * u


@pytest.mark.parametrize(
    ("func", "options"),
    [
        (noisy, {}),
        (lambda u, step: u + np.random.default_rng(step).normal(size=u.shape), {}),
        *((lightning(10.0**-n, n), {"x": X > 0}) for n in range(1, 5)),
        (lambda u: u + (np.random.default_rng([17, 0]).random(u.shape) < 0.134), {"x": X[0]}),
        (counting(), {}),
        *((rain, {"x": WIDE, "above": above}) for above in (0, 1.5, 2.3)),
        (lambda u, step: np.random.default_rng(step).poisson(u), {"x": (WIDE**2 * 30).astype(int)}),
        (lambda u, step: np.random.default_rng(step).poisson(u) * 1.0, {"x": WIDE**2 * 1e4}),
        (lambda u, p: np.where(p < 5e4, np.roll(u, 2, 0), u), {"fields": [1e5 + X]}),
        (exits_below_zero, {"x": KELVIN}),
        (on_gpu_only, {"x": STANDIN.array(A, 8)}),
        (in_kelvin, {"x": KELVIN}),
        (positive_only, {"x": KELVIN}),
        (warns_below_zero, {"x": KELVIN}),
        (needs_large_blocks, {}),
        (unset_edges, {}),
        (summed_area, {"x": KELVIN.astype("f4"), "depth": 2}),
        (in_single_precision, {"x": KELVIN}),
        (advect, {"fields": [da.tanh(X)]}),
        (advect, {"fields": [da.tanh(X) / 3600], "cells_a_step": 3600}),
        (lambda u, m, h: advect(u, m / h), {"fields": [da.tanh(X), 2 + 0 * X]}),
        (lambda u, k: advect(u, k.clip(-3, 3)), {"fields": [da.tanh(X)]}),
        (lambda u: np.where(np.isnan(u), np.roll(u, 2, 0), u), {}),
        (lambda u: u * np.arange(99), {"x": da.ones((4, 99), chunks=(2, 99)), "depth": {0: 1}}),
    ],
)
def test_a_correct_function_is_not_refused(func, options):
    assert build(func, steps=2, **options).compute().shape == options.get("x", X).shape


def test_trials_leave_the_state_of_the_function_alone():
    rng, calls = np.random.default_rng(1), []

    def func(u):
        calls.append(u.shape)
        return u + rng.normal(size=u.shape)

    found = build(func).compute(scheduler="synchronous")
    assert calls == [(26, 32)]
    expected = A + np.random.default_rng(1).normal(size=(26, 32))[1:-1, 1:-1]
    np.testing.assert_array_equal(found, expected)


#: A copy of a function that is imported by name shares this list.
SIZES = []


def recorded(u, noise):
    SIZES.append(u.size)
    return jacobi(u) + noise * np.random.default_rng(len(SIZES)).random(u.shape)


@pytest.mark.parametrize(("noise", "most_calls"), [(0, 20), (1, 20)])
def test_the_cost_is_a_few_small_blocks(noise, most_calls):
    work = []
    for check in (False, None):
        SIZES.clear()
        dask.compute(build(recorded, da.zeros((512, 512)), steps=5, check=check, noise=noise))
        work.append((len(SIZES), sum(SIZES)))
    assert 0 < work[1][0] - work[0][0] <= most_calls
    assert work[1][1] < 1.03 * work[0][1]
