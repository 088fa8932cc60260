"""Large tiles are written once, are mapped by a host's other workers, and leave nothing behind."""

import os
import signal
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster, futures_of

import daskheat as dh
from daskheat.core import tile_files
from tests.core.test_loops import until

pytestmark = [pytest.mark.skipif(sys.platform != "linux", reason="needs /proc"), pytest.mark.slow]

SIDE = 1536
LAZY = da.random.default_rng(0).standard_normal((SIDE, SIDE), chunks=768)
A = LAZY.compute(scheduler="sync")


@contextmanager
def two_workers(folder):
    if not tile_files._is_on_local_disk(folder):
        pytest.skip("the temporary folder is not on a local disk")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": folder}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return str(tmp_path_factory.mktemp("workers"))


@pytest.fixture(scope="module")
def pair(folder):
    with two_workers(folder) as client:
        yield client


@pytest.fixture
def workers(pair, folder):
    with dask.config.set(scheduler="distributed"), pair.as_current():
        yield pair
    until(lambda: not unnamed_files(folder))


def unnamed_files(folder):
    """Return the size and mode of each deleted file in ``folder`` that our workers hold open."""
    found = {}
    for process in psutil.Process().children(recursive=True):
        for link in Path(f"/proc/{process.pid}/fd").glob("*"):
            try:
                if (target := os.readlink(link)).startswith(folder) and "(deleted)" in target:
                    status = link.stat()
                    found[status.st_ino] = status.st_size, status.st_mode & 0o777
            except FileNotFoundError:
                pass
    return found


def kept_qr():
    factors = dh.linalg.qr_factor(LAZY).persist()
    assert not any(future.exception() for future in futures_of([factors.R, factors._reflectors]))
    return factors


def assert_factors(factors):
    np.testing.assert_allclose(factors.apply_q(factors.R[:, -3:]).compute(), A[:, -3:], atol=1e-11)


def spill_all(dask_worker):
    while dask_worker.data.fast:
        dask_worker.data.evict()
    return dask_worker.data.spilled_total


def test_neighbours_map_private_files_that_go_with_the_result(workers, folder):
    factors = kept_qr()
    files = unnamed_files(folder).values()
    assert sum(size for size, _ in files) > A.nbytes / 3
    assert {mode for _, mode in files} == {0o600}
    assert_factors(factors)
    assert set(factors.R.map_blocks(is_plain, dtype=bool, chunks=(1, 1)).compute().flat) == {True}


def is_plain(chunk):
    return np.array([[type(chunk) is np.ndarray and chunk.flags.writeable]])


def test_a_spilled_tile_is_written_once_and_counts_in_full(workers, folder):
    factors = kept_qr()
    workers.run(spill_all)
    first = unnamed_files(folder)
    for _ in range(2):
        assert_factors(factors)
        spilled = workers.run(spill_all).values()
    assert unnamed_files(folder) == first
    assert sum(x.memory for x in spilled) > A.nbytes / 2


def most_held_while_reading_back(dask_worker, chunks_that_fit):
    """Read each spilled chunk back, and return the most bytes that are in memory at once."""
    data, manager, held = dask_worker.data, dask_worker.memory_manager, []
    threshold = manager.memory_spill_fraction * manager.memory_limit
    others = threshold - (chunks_that_fit + 0.5) * A.nbytes / 4
    spill_all(dask_worker)
    dask_worker.monitor.get_process_memory = lambda: others + data.fast.total_weight
    try:
        for key in list(data):
            data[key]
            held.append(data.fast.total_weight)
    finally:
        del dask_worker.monitor.get_process_memory
    return max(held)


@pytest.mark.parametrize("chunks_that_fit", [2, 4])
def test_room_is_made_before_a_spilled_chunk_is_read(workers, chunks_that_fit):
    kept_qr()
    address = min(workers.nthreads())
    until(lambda: not any(workers.has_what().values()))
    a = workers.persist(LAZY, workers=[address])
    assert not any(future.exception() for future in futures_of(a))
    held = workers.run(
        most_held_while_reading_back, chunks_that_fit=chunks_that_fit, workers=[address]
    )
    assert held[address] == chunks_that_fit * A.nbytes / 4
    np.testing.assert_array_equal(a.compute(), A)


def test_the_setting_turns_it_off(workers, folder):
    with dask.config.set({"daskheat.shared-memory": False}):
        factors = kept_qr()
        workers.run(spill_all)
        assert_factors(factors)
    assert not unnamed_files(folder)


def test_other_data_is_left_to_dask(workers, folder):
    kept_qr()
    other = da.random.default_rng(0).random((1024, 1024), chunks=512).persist()
    until(lambda: not unnamed_files(folder))
    assert (other @ other).sum().compute() > 0
    workers.run(spill_all)
    assert not unnamed_files(folder)


class Fit(NamedTuple("Fit", [("values", np.ndarray)])):
    units = None


def fit():
    found = Fit(np.ones(2**18))
    found.units = "m/s"
    return found


def test_the_users_named_tuples_travel_as_they_are(workers):
    kept_qr()
    one, other = workers.nthreads()
    made = workers.submit(fit, workers=[one])
    assert workers.submit(getattr, made, "units", workers=[other]).result(30) == "m/s"


def plus_one_in_place(chunk):
    chunk += 1
    return chunk


def test_a_chunk_that_is_changed_in_place_keeps_its_change(workers):
    a = LAZY.persist()
    dh.linalg.matmul(a, a[:, :9]).compute()
    workers.run(spill_all)
    changed = a.map_blocks(plus_one_in_place, dtype=float).persist()
    dh.linalg.matmul(changed, changed[:, :9]).compute()
    workers.run(spill_all)
    np.testing.assert_array_equal(changed.compute(), A + 1)


def limit_files(size):
    import resource

    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def test_a_full_disk_leaves_the_tiles_to_the_sockets(workers, folder):
    workers.run(limit_files, 2**19)
    try:
        factors = kept_qr()
        assert_factors(factors)
        assert not unnamed_files(folder)
    finally:
        workers.run(limit_files, -1)


def test_a_killed_worker_loses_nothing_and_leaves_nothing(workers):
    factors = kept_qr()
    workers.run(spill_all)
    before = workers.run(os.getpid)
    os.kill(min(before.values()), signal.SIGKILL)
    until(lambda: set(workers.nthreads()) - set(before))
    assert_factors(factors)


@pytest.mark.parametrize("order", "CF")
def test_a_link_is_refused_if_its_descriptor_now_means_another_file(tmp_path, order):
    array = np.asarray(A[:9, :5], order=order)
    (tmp_path / "tile").write_bytes(array.tobytes(order))
    file = tile_files._File(open(tmp_path / "tile", "rb"), "key", array)  # noqa: SIM115
    load, (path, identity, *layout) = file.__reduce__()
    np.testing.assert_array_equal(load(path, identity, *layout), array)
    with pytest.raises(FileNotFoundError):
        load(path, (identity[0], identity[1] + 1), *layout)


def test_a_folder_in_memory_gets_no_files():
    assert not tile_files._is_on_local_disk("/dev/shm")
