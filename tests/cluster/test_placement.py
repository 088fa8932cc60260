import time

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, futures_of, wait

import daskheat as dh
from tests.support.strategies import random_data

VALUES = random_data((12, 10))
X = da.from_array(VALUES, (3, 10))


def holders(client, x):
    """Return the workers that hold each chunk, in C order."""
    wait(x, timeout=30)
    found = client.who_has(futures_of(x))
    return [list(found[(x.name, *index)]) for index in np.ndindex(x.numblocks)]


def addresses(client):
    return sorted(client.nthreads())


@pytest.fixture
def own_client():
    """Two workers in this process, for tests that block or end one."""
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with (
        dask.config.set({"distributed.scheduler.work-stealing-interval": "10ms"}),
        LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **local) as cluster,
        Client(cluster, set_as_default=False) as client,
        client.as_current(),
        dask.config.set(scheduler=client),
    ):
        yield client


@pytest.mark.parametrize(
    "layout",
    [None, dh.SplitTiles(X, split=1, parts=3), dh.SquareDiagTiles(X), dh.BlockGrid(X.shape, 2, 2)],
    ids=lambda layout: type(layout).__name__,
)
def test_chunks_land_on_their_owners(client, device, layout):
    x = device.array(VALUES, X.chunks)
    placed = x.heat.place(layout)
    owners = range(4) if layout is None else layout.owners.flat
    workers = addresses(client)
    assert placed.chunks == (layout or x).chunks
    assert holders(client, placed) == [[workers[owner % 2]] for owner in owners]
    np.testing.assert_array_equal(device.compute(placed, scheduler=client), VALUES)


def test_persisted_chunks_move_and_can_be_placed_again(client):
    first, second = addresses(client)
    name = client.scheduler_info()["workers"][first]["name"]
    persisted = client.persist(X + 1, workers=[first])
    there = dh.place(persisted, workers=[second])
    mixed = dh.place(persisted, workers=[second, name])
    assert holders(client, there) == [[second]] * 4
    assert holders(client, mixed) == [[second], [first]] * 2
    assert holders(client, dh.place(there, workers=[name])) == [[first]] * 4
    assert dh.place(persisted, workers=[second]).name == there.name
    da.utils.assert_eq(mixed, VALUES + 1, scheduler=client)


def test_unusual_arrays(client):
    masked = dh.place(da.ma.masked_less(X, 0))
    np.testing.assert_array_equal(client.compute(masked).result().mask, VALUES < 0)
    for x in [X.sum(), X[:0], X[X[:, 0] > 0], dh.resplit(X, 1, 12, method="p2p")]:
        placed, expected = client.compute([dh.place(x), x], sync=True)
        np.testing.assert_array_equal(placed, expected, strict=True)


def test_an_idle_worker_does_not_steal_from_a_busy_owner(own_client):
    owner, idle = addresses(own_client)
    x = own_client.persist(da.arange(24, chunks=1), workers=[idle])
    wait(x)
    busy = own_client.submit(time.sleep, 0.7, workers=[owner], priority=10)
    assert holders(own_client, dh.place(x, workers=[owner])) == [[owner]] * 24
    busy.result()


@pytest.mark.parametrize("finished", [True, False])
def test_a_lost_workers_chunks_are_recomputed_elsewhere(own_client, finished):
    lost, left = addresses(own_client)
    x = own_client.persist(X + 1, workers=[left])
    wait(x)
    busy = own_client.submit(time.sleep, 0 if finished else 0.6, workers=[lost], priority=10)
    placed = dh.place(x)
    wait(placed if finished else [f for f in futures_of(placed) if f.key[1] % 2])
    scheduler = own_client.cluster.scheduler
    own_client.sync(scheduler.remove_worker, lost, stimulus_id="test")
    np.testing.assert_array_equal(own_client.compute(placed).result(timeout=20), VALUES + 1)
    assert holders(own_client, placed) == [[left]] * 4
    busy.cancel()


def test_bad_arguments(client):
    for x, options, error, match in [
        (X.rechunk(2), {}, ValueError, "pass a layout, or resplit"),
        (X, {"layout": dh.BlockGrid((12, 9), 2)}, ValueError, r"layout has \(12, 9\)"),
        (X, {"layout": (2, 2)}, TypeError, "layout"),
        (X, {"workers": ["nobody"]}, ValueError, "'nobody'"),
        (X, {"workers": []}, ValueError, "empty"),
        (X, {"workers": "nobody"}, TypeError, "list"),
        (X, {"workers": [[0]]}, TypeError, "names"),
        (X, {"client": "cluster"}, TypeError, "Client"),
    ]:
        with pytest.raises(error, match=match):
            dh.place(x, **options)


def test_without_a_client_or_workers():
    with pytest.raises(ValueError, match=r"distributed.Client\(\)"):
        dh.place(X)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        Client(n_workers=0, set_as_default=False, **local) as client,
        pytest.raises(ValueError, match="wait_for_workers"),
    ):
        dh.place(X, client=client)
    with pytest.raises(ValueError, match="closed"):
        dh.place(X, client=client)
