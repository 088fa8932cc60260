import dask
import dask.array as da
import numpy as np
import pytest
from dask.callbacks import Callback
from hypothesis import given, settings
from hypothesis import strategies as st

import daskheat as dh
from tests.support.graphs import largest_result, no_compute
from tests.support.padding import PADDING, any_stencil_layout, boundaries, depths, pad, widths
from tests.support.spies import labels_of
from tests.support.strategies import chunkings, random_data, shapes

X = da.from_array(random_data((6, 8)), 3)
ONE, PERIODIC = ((1, 1),) * 2, (("periodic",) * 2,) * 2


def smear(block, depth):
    """Mix in, each with its own weight, all cells within ``depth`` that the block has."""
    for axis, (before, after) in enumerate(depth):
        old, block, lead = block, block * 3, (slice(None),) * axis
        for k in range(1, before + 1):
            block[(*lead, slice(k, None))] += old[(*lead, slice(-k))] * (2 * k + 3)
        for k in range(1, after + 1):
            block[(*lead, slice(-k))] += old[(*lead, slice(k, None))] * (2 * k + 11)
    return block % 1009


def jacobi(u):
    u[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4
    return u


def step_whole(func, arrays, depth, sides, steps, fields=()):
    shifts = [pair[0] for pair in widths(depth, sides[0])]
    inner = tuple(slice(s, s + n) for s, n in zip(shifts, arrays[0].shape, strict=True))
    for step in steps:
        padded = [pad(a, depth, own) for a, own in zip([*arrays, *fields], sides, strict=True)]
        arrays = [a[inner] for a in func(*padded, step=step)]
    return arrays


def jacobi_whole(a, steps):
    return step_whole(lambda u, step: [jacobi(u)], [a], ONE, [PERIODIC], range(steps))[0]


@settings(max_examples=120)
@given(data=st.data(), ndim=st.sampled_from([1, 1, 2, 2, 3]), steps=st.integers(1, 6))
def test_coupled_arrays_and_fields_equal_the_whole_array(device, data, ndim, steps):
    shape = data.draw(shapes(ndim, ndim, 1, (40, 12, 4)[ndim - 1]))
    depth = data.draw(depths(ndim, (5, 3, 1)[ndim - 1]))
    lead = data.draw(boundaries(ndim))
    sides = [lead] + [
        tuple(
            tuple(a if a == "none" else b for a, b in zip(*pairs, strict=True))
            for pairs in zip(lead, data.draw(boundaries(ndim, PADDING)), strict=True)
        )
        for _ in range(2)
    ]
    field_shape = [data.draw(st.sampled_from([n, 1])) for n in shape]
    field_shape = tuple(field_shape[data.draw(st.integers(0, ndim - 1)) :])
    u, v = random_data(shape, "int64", 1), random_data(shape, "int64", 2).astype("float64")
    k = random_data(field_shape, "int64", 3)
    lazy = [device.array(a, data.draw(chunkings(a.shape, (5, 3, 2)[ndim - 1]))) for a in (u, v, k)]

    def func(u, v, k, step):
        u += k + step
        return smear(u + v.astype("int64"), depth), smear(v - u, depth)

    with no_compute(), any_stencil_layout(data):
        results = dh.stencil(
            func,
            tuple(lazy[:2]),
            depth,
            sides[:2],
            steps=steps,
            fields=lazy[2:],
            field_boundary=sides[2],
            first_step=5,
            steps_per_exchange=data.draw(st.sampled_from(["auto", 1, 2, 3, 9])),
        )
    fields = [np.broadcast_to(k, shape)]
    expected = step_whole(func, [u, v], depth, sides, range(5, 5 + steps), fields)
    assert [r.chunks for r in results] == [x.chunks for x in lazy[:2]]
    found = device.compute_all(*results, *lazy)
    for got, wanted in zip(found, [*expected, u, v, k], strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("per_exchange", ["auto", 3])
def test_large_blocks_on_workers(client, per_exchange):
    a = random_data((700, 900))
    x = da.from_array(a, (600, 450))
    result = x.heat.stencil(jacobi, 1, "periodic", steps=7, steps_per_exchange=per_exchange)
    np.testing.assert_array_equal(result.compute(), jacobi_whole(a, 7))


def test_default_field_boundary():
    def func(u, k, step):
        return (u + smear(k, ONE),)

    sides = (("periodic", 7), ("none", "mirror"))
    of_field = (("periodic", "nearest"), ("none", "nearest"))
    a = X.compute()
    (result,) = dh.stencil(func, (X,), 1, sides, steps=3, fields=(a,))
    (expected,) = step_whole(func, [a], ONE, [sides, of_field], range(3), [a])
    np.testing.assert_array_equal(result, expected)


def test_func_may_return_a_field_or_one_block_twice():
    def twice(u, v):
        u += 1
        u += v
        return u, u

    zeros = da.zeros(6, chunks=2)
    assert dh.stencil(twice, (zeros, zeros), 1, 0, steps=3)[1].compute().tolist() == [7] * 6
    same = dh.stencil(lambda u, k: k, zeros, 1, 0, steps=3, fields=(2.0,))
    assert same.compute().tolist() == [2] * 6


def test_an_axis_without_depth_stays_whole():
    a = random_data((600_000, 2))
    result = dh.stencil(lambda u: u[:, ::-1], a, {0: 1}, "nearest", steps=3)
    np.testing.assert_array_equal(result, a[:, ::-1])


def test_no_steps_no_cells_and_no_axes():
    assert dh.stencil(jacobi, X, 1, 0, steps=0).name == X.name
    assert dh.stencil(jacobi, X[:0], 1, "periodic").compute().shape == (0, 8)
    assert dh.stencil(lambda u: u + 1, da.zeros(()), 0, "none", steps=3).compute() == 3


def test_keys_follow_the_arguments():
    def name(func=jacobi, boundary=0, **options):
        return dh.stencil(func, X, 1, boundary, **options).name

    assert name() == name()
    others = name(np.negative), name(boundary=1), name(steps=2), name(first_step=1)
    assert len({name(), *others}) == 5


def test_tasks_are_few_and_results_small():
    big = dh.stencil(jacobi, da.zeros((2048, 2048), chunks=256), 1, "periodic", steps=50)
    assert len(big.dask) < 3000
    x = da.zeros((40, 40), chunks=10)
    with dask.config.set({"array.chunk-size": "800B"}):
        results = dh.stencil(lambda *blocks: blocks, (x,) * 6, 1, 0, steps=4)
    assert largest_result(*results) <= 4 * 800


@pytest.mark.quick
@pytest.mark.parametrize(
    ("per_exchange", "exchanges"), [(1, [48]), (10, [5]), ("auto", range(1, 7))]
)
def test_a_task_takes_many_steps_on_one_exchange(per_exchange, exchanges):
    x = da.zeros((2048, 2048), chunks=(1024, 512))
    y = dh.stencil(jacobi, x, 1, "periodic", steps=48, steps_per_exchange=per_exchange)
    assert labels_of(y).count("stencil-steps") / x.npartitions in exchanges


def test_small_chunks_share_a_task():
    x = da.zeros((256, 256), chunks=16)
    assert labels_of(dh.stencil(jacobi, x, 1, "periodic")).count("stencil-steps") == 1


@pytest.mark.synchronous
def test_a_tile_takes_all_its_steps_while_it_is_in_the_cache():
    seen = []

    def step(u):
        seen.append((u[len(u) // 2, u.shape[1] // 2], u.nbytes))
        return u + 1

    y = dh.stencil(step, da.zeros((1024, 512)), 1, "periodic", steps=4, steps_per_exchange=4)
    seen.clear()
    assert (y.compute() == 4).all()
    ages, sizes = zip(*seen, strict=True)
    assert ages == (0, 1, 2, 3) * 4
    assert max(sizes) < 1.1 * 2**20


@pytest.mark.synchronous
def test_memory_does_not_grow_with_the_steps():
    x = da.zeros((16, 16), chunks=4)
    held = []
    with Callback(posttask=lambda key, result, graph, state, _: held.append(len(state["cache"]))):
        dh.stencil(jacobi, x, 1, "periodic", steps=40, steps_per_exchange=1).compute()
    assert max(held) <= 2 * x.npartitions + 2


@pytest.mark.parametrize(
    ("func", "x", "options", "error", "words"),
    [
        (lambda u: u[1:-1], X, {}, ValueError, "returned shape"),
        (lambda u: u > 0, X, {}, ValueError, "dtype bool"),
        (lambda u: None, X, {}, TypeError, "NoneType"),
        (lambda u, v: u, (X, X), {}, TypeError, "tuple of 2"),
        (lambda u, v: (u,), (X, X), {}, ValueError, "2 blocks"),
        (lambda u, k: np.add(u, k, out=k), X, {"fields": [X]}, ValueError, "read-only"),
        (X, jacobi, {}, TypeError, "callable"),
        (jacobi, (), {}, ValueError, "empty"),
        (jacobi, [X, X], {}, TypeError, "tuple"),
        (jacobi, (X, X.T), {}, ValueError, r"x\[1\] has shape"),
        (jacobi, X[X[:, 0] > 0], {}, ValueError, "compute_chunk_sizes"),
        (jacobi, X, {"fields": X}, TypeError, "fields"),
        (jacobi, X, {"fields": [X.T]}, ValueError, "broadcast"),
        (jacobi, X, {"fields": [X], "field_boundary": "none"}, ValueError, "field_boundary"),
        (jacobi, (X, X), {"boundary": [0, "none"]}, ValueError, "differ in shape"),
        (jacobi, X, {"boundary": [0, 1]}, ValueError, "by axis"),
        (jacobi, X, {"steps": -1}, ValueError, "steps"),
        (jacobi, X, {"steps_per_exchange": 0}, ValueError, "steps_per_exchange"),
        (jacobi, X, {"steps_per_exchange": "many"}, ValueError, "'auto'"),
    ],
)
def test_bad_arguments_and_results(func, x, options, error, words):
    with pytest.raises(error, match=words):
        dask.compute(dh.stencil(func, x, 1, **{"boundary": 0, **options}))


@pytest.mark.parametrize("dtype", ["f8", "i2"])
def test_arithmetic_on_byte_swapped_chunks(dtype):
    values = np.arange(12).astype(np.dtype(dtype).newbyteorder())
    x = dh.stencil(lambda u: 2 * np.roll(u, 1), da.from_array(values, 5), 1, "periodic", steps=3)
    assert x.blocks[0].compute().dtype == x.dtype == values.dtype
    np.testing.assert_array_equal(x.compute(), 8 * np.roll(values, 3))
