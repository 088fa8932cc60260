"""Loops are lazy, stop when they are done, and behave like other tasks on every scheduler."""

import gc
import os
import signal
import threading
import time
from collections import Counter
from dataclasses import dataclass

import dask
import dask.array as da
import numpy as np
import pytest
from dask.callbacks import Callback
from dask.utils import key_split
from distributed import Client, Event, LocalCluster, get_worker, wait

from daskheat import place
from daskheat.core.adapter import (
    Results,
    block_of,
    chunk_size_limit,
    compute_together,
    keys_of,
    persist_together,
)
from daskheat.core.graph import Graph
from daskheat.core.loops import branch, loop, loop_arrays, share, wait_for
from daskheat.core.workers import current_workers
from tests.support.graphs import no_compute
from tests.support.matrices import chunk_size
from tests.support.workers import planning_for

VALUES = np.arange(1.0, 25).reshape(4, 6)


def halved(x, limit):
    """Halve until the largest entry is at most the limit. Return the array itself if it is."""
    while compute_together([x.max()])[0] > limit:
        graph = Graph([x, factor := share(0.5)], "halve")
        for index in np.ndindex(x.numblocks):
            graph.add("times-half", index, np.multiply, block_of(x, *index), block_of(factor, 0))
        [x] = persist_together([graph.array("times-half", x.chunks, x._meta)])
    return [x]


def peak_after_halving(x, limit):
    return compute_together([halved(x, limit)[0].max()])[0]


def halving(x, limit):
    return loop_arrays("halve", halved, x, limit, like=[x])[0]


def halving_twice(x):
    return [halving(halving(x, 12), 3).rechunk(1)]


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def one_thread_cluster(workers):
    return LocalCluster(
        n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )


@pytest.fixture(params=["synchronous", "threads", "cluster"])
def scheduler(request):
    return request.getfixturevalue("client") if request.param == "cluster" else request.param


def test_small_and_large_results(scheduler):
    x = da.from_array(VALUES, (2, 3)) + 0
    with no_compute():
        peak, small, same = loop("peak", peak_after_halving, x, 5), halving(x, 5), halving(x, 99)
    assert small.chunks == x.chunks
    found = dask.compute(peak, small, same, scheduler=scheduler)
    np.testing.assert_equal(found, ((3.0,), VALUES / 8, VALUES))


def test_the_multiprocessing_scheduler():
    found = halving(da.from_array(VALUES, (4, 3)), 5).compute(scheduler="processes", num_workers=1)
    np.testing.assert_array_equal(found, VALUES / 8)


def test_many_loops_at_once_in_a_row_and_inside_each_other(scheduler):
    x = da.from_array(VALUES, (4, 3))
    many = [loop_arrays("twice", halving_twice, y := x + i / 8, like=[y])[0] for i in (-2, -1, 0)]
    found = dask.compute(*(halving(y, 1.5) for y in many), scheduler=scheduler)
    np.testing.assert_equal(found, [(VALUES + i / 8) / 16 for i in (-2, -1, 0)])


def test_equal_calls_have_equal_keys_and_readable_names():
    x = da.from_array(VALUES, 2)
    assert halving(x, 5).name == halving(x, 5).name != halving(x, 6).name
    assert halving(x, 5).name != halving(x + 0, 5).name
    names = {key_split(key) for key in loop("peak", peak_after_halving, x, 5).dask}
    assert names == {"array", *(f"peak-{x}" for x in ["handle", "loop", "keep", "kept", "result"])}


def noted(chunk, folder):
    with open(folder / "calls", "a") as file:
        file.write("x")
    return chunk


def test_a_lazy_operand_is_computed_once(scheduler, tmp_path):
    x = da.from_array(VALUES, (2, 3)).map_blocks(noted, tmp_path, meta=VALUES[:0])
    loop("peak", peak_after_halving, x, 5).compute(scheduler=scheduler)
    assert (tmp_path / "calls").read_text() == "xxxx"


@dataclass
class Halving:
    arrays: list
    limit: float


def halved_and_doubled(job):
    [x] = halved(*job.arrays, job.limit)
    return [x, 2 * x]


@pytest.mark.parametrize("is_taken", [False, True])
def test_a_branch_computes_its_operands_once_whether_taken_or_not(scheduler, is_taken, tmp_path):
    x = da.from_array(VALUES, (2, 3)).map_blocks(noted, tmp_path, meta=VALUES[:0])
    graph = Graph([x], is_taken)
    graph.add("test", (0,), lambda _: is_taken, block_of(x, 0, 0))
    found, optional = branch(
        "halve",
        graph.results("test", 1),
        halved_and_doubled,
        Halving([x], 5),
        otherwise=[x + 0],
        optional=[x],
        groups=[keys_of(x)[:3]],
    )
    assert Counter(map(key_split, found.dask))["halve-handle"] == 2
    blocks = Results(optional.dask, optional.name, optional.name, (1, 1), None)
    found, (block,) = dask.compute(found, blocks, scheduler=scheduler)
    np.testing.assert_equal(found, VALUES / 8 if is_taken else VALUES)
    np.testing.assert_equal(block, VALUES[:2, :3] / 4 if is_taken else None)
    assert (tmp_path / "calls").read_text() == "xxxx"


def test_futures_are_named_without_being_read(client):
    x = da.from_array(VALUES, (2, 3)).persist()
    peak = loop("peak", peak_after_halving, x, 5)
    assert "peak-handle" not in map(key_split, peak.dask)
    assert peak.compute() == (3.0,)


def sums_of_blocks(x):
    graph = Graph([x], "sums")
    for i in range(x.numblocks[0]):
        graph.add_tile("sum", (i,), None, sum_and_task, block_of(x, i))
    return compute_together([graph.results("sum", x.numblocks[0])])[0]


def sum_and_task(chunk):
    return int(chunk.sum()), get_worker().get_current_task()


def test_a_pass_over_chunks_takes_one_task_a_thread(client):
    x = place(da.arange(16, chunks=2))
    wait(x)
    [found] = loop("sums", sums_of_blocks, x).compute()
    sums, tasks = zip(*found, strict=True)
    assert sums == tuple(range(1, 30, 4))
    assert sorted(Counter(tasks).values()) == [4, 4]


def settings_of(_):
    return chunk_size_limit(), current_workers().limit


def test_steps_are_sized_by_the_settings_of_the_call(scheduler):
    with chunk_size("3KiB"), planning_for(2, 2**29):
        found = loop("settings", settings_of, da.ones(2))
    assert found.compute(scheduler=scheduler) == ((3072, 2**29),)


def failing(x):
    compute_together([x.map_blocks(np.linalg.cholesky, meta=x._meta)])


def test_the_error_of_a_step_reaches_the_user(scheduler):
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        loop("fail", failing, -da.ones((2, 2))).compute(scheduler=scheduler)


def flaky(chunk, folder):
    if not (mark := folder / str(chunk[0])).exists():
        mark.touch()
        raise OSError("try again")
    return chunk


def flaky_total(x, folder):
    return sum(compute_together([y.map_blocks(flaky, folder, meta=x._meta)])[0] for y in x.blocks)


def test_steps_inherit_retries(client, tmp_path):
    total = loop("flaky", flaky_total, da.arange(4, chunks=1), tmp_path)
    assert total.compute(retries=1)[0] == 6


def threads_used(x):
    found = x.map_blocks(lambda y: y * 0 + threading.get_ident(), meta=x._meta)
    return set(compute_together([found])[0]) == {threading.get_ident()}


@pytest.mark.parametrize("options", [{"scheduler": "sync"}, {"scheduler": "threads"}])
def test_one_local_thread_stays_one(options):
    found = loop("threads", threads_used, da.arange(8, chunks=1))
    assert found.compute(num_workers=1, **options) == (True,)
    assert found.compute(num_workers=2, scheduler="threads") == (False,)


def test_callbacks_see_the_tasks_of_each_step():
    seen = Counter()
    with Callback(posttask=lambda key, *_: seen.update([key[0].rpartition("-")[0]])):
        halving(da.from_array(VALUES, (2, 3)), 5).compute(optimize_graph=False)
    assert seen["times-half"] == 12


def endless(x, started, ended):
    try:
        while True:
            compute_together([x + np.random.default_rng().random()])
            started.set()
    finally:
        ended.set()


def test_ctrl_c_stops_a_local_loop(request):
    started, ended, noticed = threading.Event(), threading.Event(), threading.Event()

    def interrupt_once(*_):
        if not noticed.is_set():
            noticed.set()
            raise KeyboardInterrupt

    def press_ctrl_c():
        # Python sleeps through a signal that arrives just as it begins to wait for a lock.
        while started.wait(30) and not noticed.wait(0.05):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    handler = signal.signal(signal.SIGINT, interrupt_once)
    user = threading.Thread(target=press_ctrl_c)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    request.addfinalizer(user.join)
    forever = loop("endless", lambda x: endless(x, started, ended), da.ones(2))
    user.start()
    with pytest.raises(KeyboardInterrupt):
        forever.compute(scheduler="threads")
    assert ended.wait(30)


def tasks_on(client):
    return client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))


def endless_on_a_cluster(x):
    endless(x, Event("started"), Event("ended"))


def test_cancelling_stops_a_loop_and_nothing_is_left(client):
    before = set(tasks_on(client))
    future = client.compute(loop("endless", endless_on_a_cluster, da.ones(2)))
    assert Event("started", client).wait(30)
    future.cancel()
    assert Event("ended", client).wait(30)
    halving(da.from_array(VALUES, (2, 3)), 5).compute()
    until(lambda: before >= set(tasks_on(client)))


def slowly(chunk):
    time.sleep(0.5)
    return chunk


def total_after_a_slow_step(x):
    [y] = persist_together([x.map_blocks(slowly, meta=x._meta)])
    wait_for(y)
    assert all(future.done() for future in y.dask.values())
    return compute_together([y.sum()])[0]


def failing_after_a_step(x):
    [y] = persist_together([x + 1])
    raise ValueError(compute_together([y.sum()]))


def test_a_slow_or_failed_loop_leaves_nothing_for_the_garbage_collector(client):
    before = set(tasks_on(client))
    client.run(gc.disable)
    try:
        assert loop("slow", total_after_a_slow_step, da.ones(2)).compute() == (2,)
        with pytest.raises(ValueError, match="4"):
            loop("failing", failing_after_a_step, da.ones(2)).compute()
        until(lambda: before >= set(tasks_on(client)))
    finally:
        client.run(gc.enable)


def test_a_local_scheduler_inside_a_task(client):
    def work():
        return halving(da.from_array(VALUES, (2, 3)), 5).compute(scheduler="sync")

    np.testing.assert_array_equal(client.submit(work).result(), VALUES / 8)


def halved_after_a_crash(x, folder):
    [x] = halved(x, 12)
    if not (folder / "crashed").exists():
        (folder / "crashed").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return halved(x, 5)


def halved_somewhere(x, folder):
    (folder / "worker").write_text(get_worker().address)
    return halved(x, 5)


@pytest.mark.slow
def test_a_loop_survives_its_worker_down_to_a_single_thread(tmp_path):
    x = da.from_array(VALUES, (2, 3))
    with one_thread_cluster(2) as cluster, Client(cluster) as client:
        [found] = loop_arrays("crash", halved_after_a_crash, x + 0, tmp_path, like=[x])
        np.testing.assert_array_equal(found.compute(), VALUES / 8)

        # The loop's worker leaves after the loop, but before the blocks of its result are fetched.
        client.wait_for_workers(2)
        # New keys, since a worker can stall on a key that it has just run in a fused form.
        [found] = loop_arrays("leave", halved_somewhere, x * 1, tmp_path, like=[x])
        [key] = (key for key in found.dask if key_split(key) == "leave-loop")
        wait(outcome := client.get(dict(found.dask), key, sync=False))
        client.retire_workers([(tmp_path / "worker").read_text()])
        assert outcome.done()
        np.testing.assert_array_equal(found.compute(optimize_graph=False), VALUES / 8)
