"""Odd and profile boundaries, in halos and through the steps of a stencil."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import daskheat as dh
from tests.support.graphs import no_compute
from tests.support.padding import MODES, any_stencil_layout, boundaries, depths, widths
from tests.support.strategies import chunkings, random_data, seeds, shapes
from tests.windows.test_stencil import smear

RULES = ("odd", "profile", "periodic", "mirror", "nearest", "reflect", 7)
X = da.from_array(random_data((4, 6)), 2)


def ghosts(a, axis, end, n, rule):
    if isinstance(rule, np.ndarray | int):
        return np.broadcast_to(rule, (*a.shape[:axis], n, *a.shape[axis + 1 :])).astype(a.dtype)
    if rule == "odd":
        # One period, in the order in which it starts or ends with the array.
        period = [-np.flip(a, axis), a] if end else [a, -np.flip(a, axis)]
        a, rule = np.concatenate(period, axis), "periodic"
    width = [(n, n) if i == axis else (0, 0) for i in range(a.ndim)]
    return np.pad(a, width, MODES[rule]).take(range(-n, 0) if end else range(n), axis)


def pad_axis(a, axis, pair, rules):
    before, after = ([ghosts(a, axis, e, pair[e], rules[e])] if pair[e] else [] for e in (0, 1))
    return np.concatenate([*before, a, *after], axis)


def pad(a, depth, sides):
    """Pad one axis after the other, and with it the profiles of the axes that are still to come."""
    sides = [
        [
            np.broadcast_to(r, (*a.shape[:k], 1, *a.shape[k + 1 :]))
            if isinstance(r, np.ndarray)
            else r
            for r in pair
        ]
        for k, pair in enumerate(sides)
    ]
    for axis, (pair, rules) in enumerate(zip(depth, sides, strict=True)):
        named = [rule if isinstance(rule, str) else "nearest" for rule in rules]
        (pair,) = widths([pair], [named])
        a = pad_axis(a, axis, pair, rules)
        for later in sides[axis + 1 :]:
            later[:] = [
                pad_axis(r, axis, pair, named) if isinstance(r, np.ndarray) else r for r in later
            ]
    return a


def with_profiles(data, device, shape, sides):
    """Give each "profile" values. Return the sides for `pad`, and those for daskheat."""

    def both(axis, rule):
        if rule != "profile":
            return rule, rule
        others = [data.draw(st.sampled_from([n, n, 1])) for n in shape[:axis] + shape[axis + 1 :]]
        values = random_data(others, "int16", data.draw(seeds))
        forms = [values, device.xp.array(values)]
        if others:
            forms.append(device.array(values, data.draw(chunkings(others, 2))))
        return np.expand_dims(values, axis), dh.Profile(
            forms[data.draw(st.integers(0, 5)) % len(forms)]
        )

    pairs = [[both(axis, rule) for rule in pair] for axis, pair in enumerate(sides)]
    return [tuple((before[i], after[i]) for before, after in pairs) for i in (0, 1)]


def test_odd_by_hand():
    grown = dh.halo(da.from_array([1, 2]), 5, "odd")
    assert grown.compute().tolist() == [-1, 1, 2, -2, -1, 1, 2, -2, -1, 1, 2, -2]
    np.testing.assert_array_equal(grown, pad(np.array([1, 2]), [(5, 5)], [("odd", "odd")]))


@settings(max_examples=80)
@given(data=st.data(), shape=shapes(min_side=1, max_side=6))
def test_halo_blocks_are_cut_from_the_padded_array(device, data, shape):
    a = random_data(shape, data.draw(st.sampled_from(["int64", "float32", "complex128"])))
    x = device.array(a, data.draw(chunkings(shape, 3)))
    depth = data.draw(depths(a.ndim, 14 if a.ndim < 3 else 3))
    rules = data.draw(boundaries(a.ndim, (*RULES, "none")))
    sides, boundary = with_profiles(data, device, shape, rules)
    with no_compute():
        grown = dh.halo(x, depth, boundary)
        back = dh.trim(grown, depth, boundary, chunks=x.chunks)
    expected = pad(a, depth, sides)
    for axis, (shift, _) in enumerate(widths(depth, rules)):
        ends = np.cumsum([0, *x.chunks[axis]]) + shift
        starts, stops = ends[:-1] - depth[axis][0], ends[1:] + depth[axis][1]
        cells = np.arange(expected.shape[axis])
        picks = [cells[max(start, 0) : stop] for start, stop in zip(starts, stops, strict=True)]
        expected = expected.take(np.concatenate(picks), axis)
    for got, wanted in zip(device.compute_all(grown, back), [expected, a], strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


@settings(max_examples=100)
@given(data=st.data(), ndim=st.sampled_from([1, 2, 2, 2, 3]), steps=st.integers(1, 6))
def test_steps_and_snapshots_equal_the_whole_array(device, data, ndim, steps):
    shape = data.draw(shapes(ndim, ndim, 1, (30, 10, 4)[ndim - 1]))
    depth = data.draw(depths(ndim, (5, 3, 1)[ndim - 1]))
    lead = data.draw(boundaries(ndim, (*RULES, "none")))
    rules = [lead] + [
        tuple(
            tuple(a if a == "none" else b for a, b in zip(*pairs, strict=True))
            for pairs in zip(lead, data.draw(boundaries(ndim, RULES)), strict=True)
        )
        for _ in range(2)
    ]
    sides, boundary = zip(*(with_profiles(data, device, shape, own) for own in rules), strict=True)
    u, v = random_data(shape, "int64", 1), random_data(shape, "int64", 2).astype("float64")
    k = random_data([data.draw(st.sampled_from([n, 1])) for n in shape], "int64", 3)
    lazy = [device.array(a, data.draw(chunkings(a.shape, (5, 3, 2)[ndim - 1]))) for a in (u, v, k)]
    every = data.draw(st.none() | st.integers(1, steps))

    def func(u, v, k, step, gain):
        u += gain * k + step
        return smear(u + v.astype("int64"), depth), smear(v - u, depth)

    with no_compute(), any_stencil_layout(data):
        results = dh.stencil(
            func,
            tuple(lazy[:2]),
            depth,
            list(boundary[:2]),
            steps=steps,
            fields=lazy[2:],
            field_boundary=boundary[2],
            first_step=5,
            steps_per_exchange=data.draw(st.sampled_from(["auto", 1, 2, 3, 9])),
            every=every,
            gain=3,
        )
    inner = tuple(slice(w[0], w[0] + n) for w, n in zip(widths(depth, lead), shape, strict=True))
    states = [(u, v)]
    for step in range(5, 5 + steps):
        arrays = zip([*states[-1], np.broadcast_to(k, shape)], sides, strict=True)
        states.append([a[inner] for a in func(*(pad(a, depth, s) for a, s in arrays), step, 3)])
    expected = map(np.stack, zip(*states[every::every], strict=True)) if every else states[-1]
    first = [(1,) * (steps // every)] if every else []
    assert [r.chunks for r in results] == [(*first, *x.chunks) for x in lazy[:2]]
    for got, wanted in zip(device.compute_all(*results), expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def test_a_padded_block_grid():
    grid, inflow = dh.BlockGrid((4, 6), (1, 1), padding=1), np.arange(4.0)
    padded = grid.padded(X, ("odd", (dh.Profile(inflow), "nearest"))).compute()
    np.testing.assert_array_equal(padded[:, 0], [0, 0, 1, 2, 3, -3])
    np.testing.assert_array_equal(padded[0, 1:-1], -X[0])


def test_profiles_reach_the_workers(client):
    inflow = da.arange(6.0, chunks=4)
    sides = {0: (dh.Profile(inflow), "odd"), 1: "odd"}
    moved = dh.stencil(np.roll, X, 1, sides, steps=3, steps_per_exchange=2, shift=1, axis=0)
    np.testing.assert_array_equal(client.compute(moved).result(), [*[np.arange(6)] * 3, X[0]])


@pytest.mark.parametrize("call", [dh.halo, lambda *args: dh.stencil(abs, *args)])
def test_keys_follow_profiles(call):
    a, b = np.arange(6.0), np.ones(6)
    pairs = [(a, 0), (0, a), (b, 0), (a, b), (b, a), (a, a), ("odd", 0), ("reflect", 0)]

    def name(pair):
        sides = tuple(dh.Profile(v.copy()) if isinstance(v, np.ndarray) else v for v in pair)
        return call(X, {0: 1}, {0: sides}).name

    assert list(map(name, pairs)) == list(map(name, pairs))
    assert len(set(map(name, pairs))) == len(pairs)


def test_a_profile_is_read_at_the_call_and_only_where_there_is_depth():
    values = np.arange(6.0)
    grown = dh.halo(X.rechunk(-1), {0: 1}, dh.Profile(values))
    values[:] = -1
    np.testing.assert_array_equal(grown[[0, -1]], [np.arange(6)] * 2)
    assert dh.halo(X[:0, :2], {0: (1, 0)}, dh.Profile([1, 2])).compute().tolist() == [[1, 2]]


@pytest.mark.parametrize("call", [dh.halo, lambda *args: dh.stencil(abs, *args)])
@pytest.mark.parametrize(
    ("x", "boundary", "error", "words"),
    [
        (X > 0, "odd", ValueError, "bool has no sign"),
        (X.astype("uint8"), "odd", ValueError, "uint8 has no sign"),
        (X, np.ones(6), TypeError, "in a Profile"),
        (X, dh.Profile(np.ones(6)), ValueError, r"axis 1 has shape \(6,\).*\(4,\)"),
        (X, dh.Profile(np.ones((4, 6))), ValueError, "broadcast"),
        (X, dh.Profile(np.ones((1, 1, 1))), ValueError, "broadcast"),
        (X, dh.Profile(None), TypeError, "dtype object"),
        (X, dh.Profile("odd"), TypeError, "must hold values"),
        (X, dh.Profile([1j]), ValueError, "does not fit"),
        (X.astype("int8"), dh.Profile([300]), ValueError, "300 does not fit"),
        (X.astype(int), dh.Profile([np.nan]), ValueError, "nan does not fit"),
        (X.astype(int), dh.Profile(da.ones(1)), ValueError, "astype"),
        (X, dh.Profile(np.ma.masked_all(1)), TypeError, "Masked"),
        (X, dh.Profile(X[0][X[0] > 0]), ValueError, "compute_chunk_sizes"),
    ],
)
def test_bad_boundaries_raise_at_the_call(call, x, boundary, error, words):
    with no_compute(), pytest.raises(error, match=words):
        call(x, 1, boundary)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, side: dh.halo(x, {0: 1}, side),
        lambda x, side: dh.stencil(abs, x, {0: 1}, side),
        lambda x, side: dh.stencil(np.fmax, x, {0: 1}, 0, fields=[x], field_boundary=side),
        lambda x, side: dh.blend_windows(abs, x, 0, 4, 2, boundary=side),
    ],
)
@pytest.mark.parametrize(
    ("dtype", "fits", "beyond"),
    [
        ("i1", [127, -128], [300, -200]),
        ("i4", [0, 1], [0, -(2**31) - 1]),
        ("u1", [0, 255], [0, 256]),
    ],
)
def test_a_lazy_profile_must_fit_as_one_in_memory_must(device, call, dtype, fits, beyond):
    def padded(values):
        with no_compute():
            return call(device.array(np.ones((3, 2), dtype), 2), dh.Profile(values))

    fits, beyond = (np.array(values, dtype[0] + "8") for values in (fits, beyond))
    found = device.compute_all(padded(fits), padded(device.array(fits, 1)))
    np.testing.assert_array_equal(*found, strict=True)
    with pytest.raises(ValueError, match="does not fit"):
        padded(beyond)
    lazy = padded(device.array(beyond, 1))
    with pytest.raises(
        ValueError, match=r"Profile in \w+ for axis 0, the value -?\d+ does not fit"
    ):
        device.compute(lazy)
