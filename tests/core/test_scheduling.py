"""On a cluster, tiles stay with their owners, and the critical path goes first."""

from collections import Counter, defaultdict

import dask.array as da
import numpy as np
import pytest
from distributed import Client, Event, LocalCluster, SchedulerPlugin, wait
from hypothesis import given
from hypothesis import strategies as st

import daskheat as dh
from daskheat.core import scheduling
from daskheat.indexing.owners import CyclicGrid, grid_shape
from tests.support.matrices import assert_is_qr, chunk_size
from tests.support.strategies import random_data
from tests.support.workers import IN_PROCESS

A = random_data((96, 96)) + 30 * np.eye(96)


class Record(SchedulerPlugin):
    """Notes the turn, the worker and the priority of each task that ends."""

    def __init__(self, scheduler):
        self.scheduler, self.runs = scheduler, []
        scheduler.add_plugin(self, name="record")

    def transition(self, key, start, finish, *args, worker=None, **kwargs):
        task = self.scheduler.tasks[key]
        if (start, finish) == ("processing", "memory"):
            self.runs.append((getattr(task.run_spec, "turn", None), worker, task.priority, key))

    def workers_by_tile(self):
        found = defaultdict(set)
        for turn, worker, *_ in self.runs:
            if turn and turn.tile:
                found[turn.graph, turn.tile].add(worker)
        return found


@pytest.fixture
def four():
    """A client of four workers in this process, and the `Record` of its scheduler."""
    with (
        LocalCluster(n_workers=4, **IN_PROCESS) as cluster,
        Client(cluster) as client,
        chunk_size("16KiB"),
    ):
        yield client, Record(cluster.scheduler)


def diffuse(u):
    return (u + np.roll(u, 1, 0) + np.roll(u, -1, 1)) / 3


CALLS = {
    "qr": lambda a: dh.linalg.qr(a, "r"),
    "solve": lambda a: dh.linalg.solve(a, np.ones(96)),
    "cholesky": lambda a: dh.linalg.cholesky(a + a.T),
    "matmul": lambda a: dh.linalg.matmul(a, a),
    "stencil": lambda a: dh.stencil(diffuse, a, 1, "periodic", steps=4, steps_per_exchange=1),
}


def test_each_tile_has_one_worker_and_the_workers_share_the_tiles(four):
    _, record = four
    for name, call in CALLS.items():
        record.runs.clear()
        with chunk_size("4KiB"):
            result = call(da.from_array(A, 16))
        np.testing.assert_array_equal(result.compute(), result.compute(scheduler="sync"))
        owners = record.workers_by_tile().values()
        assert {len(workers) for workers in owners} == {1}, name
        # Six strips are shared out as well by three workers as by four.
        assert len(set.union(*owners)) >= 3, name


def test_priorities_follow_the_loop_and_inputs_come_just_in_time(four):
    _, record = four
    a = da.random.default_rng(0).random((96, 96), chunks=(96, 8))
    with chunk_size("6KiB"):
        dh.linalg.qr(a, "r").compute()
    runs = sorted(record.runs, key=lambda run: run[2])
    strips = [turn.tile[1] for turn, *_ in runs if turn and turn.tile]
    assert strips == sorted(strips)
    keys = [run[3] for run in runs]
    first_panel = min(i for i, key in enumerate(keys) if key[0].startswith("qr-panel"))
    assert 0 < sum(key[0] == a.name for key in keys[:first_panel]) <= 3


def test_small_matrices_of_a_batch_share_out_the_workers(four):
    _, record = four
    batch = da.from_array(np.stack([A + A.T + i * np.eye(96) for i in range(4)]), (1, 48, 48))
    dh.linalg.cholesky(batch).compute()
    counts = Counter(worker for (worker,) in record.workers_by_tile().values())
    assert len(counts) == 4


def test_the_users_own_restrictions_win(four):
    client, record = four
    chosen = min(client.nthreads())
    client.compute(CALLS["qr"](da.from_array(A, 16)), workers=[chosen]).result()
    assert set.union(*record.workers_by_tile().values()) == {chosen}


def test_a_scheduler_without_the_plugin_gives_the_same_answer(four):
    client, _ = four
    client.cluster.scheduler.add_plugin(SchedulerPlugin(), name="daskheat")
    assert_is_qr(A, *da.compute(*dh.linalg.qr(da.from_array(A, 16))))


def test_tasks_leave_a_worker_that_became_busy_after_it_got_them(four, monkeypatch):
    client, _ = four
    monkeypatch.setattr(scheduling, "_BUSY_SECONDS", 1)
    client.sync(client.cluster.scheduler.extensions["stealing"].stop)
    a = client.persist(da.from_array(A, 16) + 0)
    wait(a)
    blocked = client.submit(Event("go").wait, workers=[min(client.nthreads())])
    try:
        r = client.compute(CALLS["qr"](a)).result(60)
    finally:
        Event("go").set()
    wait(blocked)
    np.testing.assert_allclose(r.T @ r, A.T @ A, atol=1e-10)


def test_a_long_inner_axis_streams_in_dasks_order():
    def is_ordered(x):
        turns = [getattr(task, "turn", None) for task in x.dask.values()]
        return any(turn and turn.rank is not None for turn in turns)

    for rows, expected in [(256, True), (3200, False)]:
        a = da.ones((rows, 256), chunks=128)
        with chunk_size("128KiB"):
            assert is_ordered(dh.linalg.gram(a)) == is_ordered(dh.linalg.qr(a, "r")) == expected


def test_owners_follow_workers_that_join_and_leave(four):
    client, record = four
    before, gate = set(client.nthreads()), client.submit(Event("open").wait)
    a = da.from_array(A, 8) + 0 * da.from_delayed(gate, (), bool)
    with chunk_size("2KiB"):
        result = client.compute(CALLS["cholesky"](a))
    client.cluster.scale(5)
    client.wait_for_workers(5)
    busy = {worker for worker, keys in client.processing().items() if gate.key in keys}
    client.retire_workers([leaving := min(before - busy)])
    Event("open").set()
    np.testing.assert_allclose(result.result(60), np.linalg.cholesky(A + A.T), atol=1e-13)
    used = set.union(*record.workers_by_tile().values())
    assert leaving not in used
    assert used - before


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 70))
def test_the_grid_shares_out_the_tiles(rows, columns, workers):
    grid = CyclicGrid(rows, columns, rows / columns)
    loads = Counter(grid.owner(tile, workers) for tile in np.ndindex(rows, columns))
    assert set(loads) <= set(range(workers))
    assert max(loads.values()) <= 2 * np.ceil(rows * columns / workers)


def test_a_tall_matrix_gets_a_tall_grid():
    shapes = [grid_shape(CyclicGrid(64, 64, aspect), 16) for aspect in (1, 64, 1 / 64)]
    assert shapes == [(4, 4), (16, 1), (1, 16)]


def test_rows_of_tiles_that_finish_early_share_their_workers():
    assert grid_shape(CyclicGrid(4, 64, 1), 16) == (2, 8)
