"""What the GPU path asks of a device: few tasks, few calls, few waits. And subnormal numbers."""

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import daskheat as dh
from daskheat import linalg
from daskheat.backends.stacks import order_after_swaps
from daskheat.core.workers import gpu_memory
from daskheat.linalg._matrix.operands import tile_budget
from tests.support.counting import counting
from tests.support.devices import STANDIN
from tests.support.fake_gpu import fake_gpu
from tests.support.matrices import (
    assert_is_qr,
    chunk_size,
    componentwise_error,
    roundoff,
    with_condition,
)
from tests.support.spies import labels_of
from tests.support.strategies import FLOAT_DTYPES, random_data, seeds
from tests.support.workers import planning_for

GIB = 2**30


def definite(x):
    return x + len(x) * STANDIN.array(np.eye(len(x), dtype=x.dtype), x.chunks)


def stack_of(x):
    return x[:, :16].reshape(-1, 4, 4) + STANDIN.array(9 * np.eye(4, dtype=x.dtype))


JOBS = {
    "qr": linalg.qr,
    "tall qr": lambda x: linalg.qr(da.tile(x[:, :16], (12, 1))),
    "tall r": lambda x: linalg.qr(da.tile(x[:, :16], (12, 1)), "r"),
    "qr_factor": lambda x: linalg.qr_factor(x).apply_qh(x[:, :3]),
    "cholesky": lambda x: linalg.cholesky(definite(x)),
    "solve_triangular": lambda x: linalg.solve_triangular(definite(x), x[:, :3]),
    "solve": lambda x: linalg.solve(definite(x), x[:, :3]),
    "inv": lambda x: linalg.inv(definite(x)),
    "slogdet": lambda x: linalg.slogdet(definite(x)),
    "svd": linalg.svd,
    "lstsq": lambda x: linalg.lstsq(x[:, :9], x[:, 9:11]),
    "stack solve": lambda x: linalg.solve(stack_of(x), x[0, :4]),
    "stack det": lambda x: linalg.det(stack_of(x)),
    "stack svd": lambda x: linalg.svd(stack_of(x)),
}


@pytest.mark.parametrize("size", ["128MiB", "8KiB"])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("name", JOBS)
def test_a_task_waits_at_most_once_and_an_update_never(name, dtype, size):
    x = STANDIN.array(random_data((64, 64), dtype), (16, -1))
    with chunk_size(size), counting() as counts:
        dask.compute(JOBS[name](x))
    assert [(x.label, x.syncs) for x in counts.tasks if len(x.syncs) > (not x.updates)] == []


@pytest.mark.parametrize(
    ("job", "vendor", "calls", "syncs"),
    [
        (lambda x: linalg.solve(x, x[:, 0]), "lu_factor", 250, 10),
        (linalg.qr, "qr", 60, 0),
        (lambda x: linalg.cholesky(definite(x)), "cholesky", 20, 1),
    ],
)
def test_a_matrix_that_fits_is_one_call_of_the_library(job, vendor, calls, syncs):
    with counting() as counts:
        dask.compute(job(STANDIN.array(random_data((600, 600)), 300)))
    names = [name.rpartition(".")[2] for task in counts.tasks for name in task.launches]
    assert names.count(vendor) == 1
    assert counts.launches <= calls
    assert counts.syncs <= syncs


@pytest.mark.parametrize("condition", [1, 1e12])
def test_tall_qr_is_made_of_products(condition):
    a = with_condition((4000, 32), condition)
    with counting() as counts:
        found = STANDIN.compute_all(*linalg.qr(STANDIN.array(a, (1000, -1))))
    assert_is_qr(a, *found)
    # The sketch's R and one Cholesky factor; a failure would bring a second QR and wait.
    assert sum(task.launches.count("cupy.linalg.qr") for task in counts.tasks) == counts.syncs == 1


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_rolling_std_takes_few_calls(dtype):
    with counting() as counts:
        dh.reduce_windows(STANDIN.array(random_data(5000, dtype)), "std", 0, 256).compute()
    assert counts.launches <= 20
    assert not counts.syncs


def on_device(side, chunks):
    meta = STANDIN.xp.empty((0, 0))
    return da.zeros((side, side), chunks=chunks).map_blocks(STANDIN.xp.asarray, meta=meta)


@pytest.mark.parametrize(
    ("gpus", "memory", "side", "panels"),
    [(1, 80, 16384, 1), (1, 8, 16384, 8), (4, 80, 8192, 1), (4, 80, 65536, 32)],
)
def test_panels_follow_the_gpus_and_not_the_chunks(gpus, memory, side, panels):
    x = on_device(side, 2048)
    with planning_for(gpus, 0, gpu=memory * GIB):
        count = labels_of(linalg.solve(x, x[:, 0])).count("lu-panel")
        q, r = linalg.qr(x)
    assert count == panels
    assert max(np.prod(z.chunksize) * 8 for z in (q, r)) <= 4 * 2**27


def test_the_size_of_a_gpu_is_configured_or_reported_or_assumed():
    assert gpu_memory() == 16 * GIB
    with planning_for(2, 0, gpu=40 * GIB):
        assert gpu_memory() == 40 * GIB
        with dask.config.set({"daskheat.gpu-memory": "6GiB"}):
            assert gpu_memory() == 6 * GIB
    with fake_gpu() as cupy:
        cupy.cuda.runtime.memGetInfo = lambda: (1, 24 * GIB)
        assert gpu_memory() == 24 * GIB


def test_a_smaller_chunk_size_holds_for_gpus_too():
    with chunk_size("32MiB"):
        assert tile_budget(np.dtype(float), on_device(4096, 512)).nbytes == 2**25


@given(st.integers(1, 40), st.integers(0, 9), st.booleans(), seeds)
def test_swaps_become_an_order(device, count, extra, crowded, seed):
    rng, expected = np.random.default_rng(seed), list(range(count + extra))
    swaps = rng.integers(np.arange(count), count + extra)
    swaps = np.minimum(np.arange(count) + 1, swaps) if crowded else swaps
    for i, j in enumerate(swaps):
        expected[i], expected[j] = expected[j], expected[i]
    found = order_after_swaps(device.xp.asarray(swaps.astype("int32")), count + extra)
    assert device.to_host(found).tolist() == expected


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("shape", [(5, 5), (30, 30), (20, 5, 5)])
@pytest.mark.parametrize("size", [1e-40, 1e-38])
def test_subnormal_entries_count_in_a_system(device, shape, dtype, size):
    a = random_data(shape, dtype) + 6 * np.eye(shape[-1], dtype=dtype)
    a[..., 2, :] *= np.float32(size)
    b = a.sum(axis=-1, keepdims=True)
    lazy = linalg.solve(device.array(a, 3), device.array(b)), linalg.slogdet(device.array(a, 3))[1]
    x, log = device.compute_all(*lazy)
    assert componentwise_error(a, x, b) <= 48 * roundoff(dtype)
    np.testing.assert_allclose(log, np.linalg.slogdet(a.astype(complex))[1], rtol=1e-5)


@pytest.mark.parametrize("side", [8, 9])
def test_a_subnormal_row_or_pivot_beside_others(device, side):
    a = np.eye(side, dtype="float32")
    a[1] *= np.float32(1e-40)
    x = device.compute(linalg.solve(device.array(a), device.array(a.astype(float).sum(axis=1))))
    np.testing.assert_allclose(x, 1, rtol=1e-15)
    a[1, 1], a[-2:, -2:] = 1, [[4e-38, 3e-38], [3e-38, 3e-38]]
    log = device.compute(linalg.slogdet(device.array(a))[1])
    np.testing.assert_allclose(log, np.linalg.slogdet(a.astype(float))[1], rtol=1e-6)


def test_thin_chunks_give_no_grid_of_tiny_blocks():
    assert linalg.qr(on_device(400, (200, 1))).R.numblocks == (1, 400)


def test_no_tile_passes_32_bit_counts():
    with dask.config.set({"daskheat.gpu-memory": "141GiB"}):
        assert tile_budget(np.dtype("float32"), on_device(50_000, 5000)).cells < 2**31


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
@pytest.mark.parametrize("side", [4, 30])
def test_a_zero_row_still_is(device, side, dtype):
    a = random_data((side, side), dtype)
    a[2] = 0
    assert device.compute(linalg.det(device.array(a))) == 0
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        linalg.inv(device.array(a)).compute()


@pytest.mark.parametrize("shape", [(30, 20), (900, 16), (3, 8, 8)])
def test_qr_of_a_whole_matrix_near_underflow(device, shape):
    a = random_data(shape, "float32") * np.float32(2e-37)
    q, r = device.compute_all(*linalg.qr(device.array(a, 7)))
    for index in np.ndindex(shape[:-2]):
        assert_is_qr(a[index], q[index], r[index])
