"""Frames that do not touch pass through memory one after another."""

import dask
import dask.array as da
import numpy as np
import pytest
from dask.callbacks import Callback
from dask.utils import key_split
from distributed import SchedulerPlugin
from hypothesis import given, settings
from hypothesis import strategies as st

import daskheat as dh
from tests.support.workers import planning_for

AXES, DEPTH = (-2, -1), {-2: 1, -1: 1}
# A chunk of 2 x 8 x 8 fills half of this, so that a stencil cannot join a whole frame.
SMALL_BLOCKS = {"array.chunk-size": "2KiB"}


def diffuse(u):
    return (u + sum(np.roll(u, shift, axis) for shift in (-1, 1) for axis in AXES)) / 5


def stencil(x, boundary="mirror", **options):
    return dh.stencil(diffuse, x, DEPTH, boundary, **options)


CALLS = {
    "stencil": stencil,
    "rounds": lambda x: stencil(x, "nearest", steps=2, steps_per_exchange=1),
    "snapshots": lambda x: stencil(x, 0, steps=2, every=1),
    "lazy field": lambda x: dh.stencil(np.add, da.ones_like(x).persist(), DEPTH, 0, fields=(x,)),
    "halo": lambda x: dh.trim(dh.halo(x, DEPTH, "nearest"), DEPTH, "nearest"),
    "unfold": lambda x: dh.unfold(x, AXES, 3, 2).sum(AXES),
    "fold": lambda x: dh.fold(dh.unfold(x, AXES, 3, 2), (x.ndim - 2, x.ndim - 1), 2),
    "map_windows": lambda x: dh.map_windows(lambda w: w.max(AXES), x, AXES, 6, 4),
    "blend_windows": lambda x: dh.blend_windows(np.negative, x, AXES, 6, 4),
    "rolling": lambda x: dh.rolling(x, "mean", AXES, 3),
    "long rolling": lambda x: dh.rolling(x, "max", AXES, (3, 17)),
    "reduce_windows": lambda x: dh.reduce_windows(x, "sum", AXES, 5, 5),
}


def frames(*lead, shape=(8, 56)):
    chunks = (*[1] * (len(lead) - 1), 2, 8, 8)
    return da.random.default_rng(0).random((*lead, *shape), chunks=chunks)


def over_frames(y):
    return y.sum(tuple(range(y.ndim - 2)))


def is_counted(key):
    """Leave out a persisted input, and the tree of the sum, which grows with log(frames)."""
    return not any(word in key_split(key) for word in ("ones", "sum"))


def most_chunks_held(y, **options):
    held = []

    def note(key, result, graph, state, _):
        live = state["cache"].items()
        held.append(sum(isinstance(v, np.ndarray | tuple) and is_counted(k) for k, v in live))

    with Callback(posttask=note):
        y.compute(**options)
    return max(held)


def labels_run(y):
    keys = []
    with Callback(pretask=lambda key, *_: keys.append(key)):
        y.compute()
    return list(map(key_split, keys))


@pytest.mark.parametrize("name", CALLS)
def test_memory_does_not_grow_with_the_frames(name):
    with dask.config.set(SMALL_BLOCKS, scheduler="synchronous"):
        few, many = (most_chunks_held(over_frames(CALLS[name](frames(n)))) for n in (8, 32))
    assert many <= 1.25 * few


@pytest.mark.parametrize("name", ["rounds", "blend_windows"])
def test_threads_hold_few_frames_of_several_leading_axes(name):
    x = frames(2, 2, 8)
    assert most_chunks_held(over_frames(CALLS[name](x)), scheduler="threads") < x.npartitions / 4


@pytest.mark.slow
def test_a_cluster_holds_few_frames(client):
    scheduler, held = client.cluster.scheduler, set()

    class Peak(SchedulerPlugin):
        most = 0

        def transition(self, key, start, finish, *args, **kwargs):
            (held.add if finish == "memory" else held.discard)(key)
            self.most = max(self.most, sum(key_split(key) == "random" for key in held))

    x, peak = frames(32), Peak()
    scheduler.add_plugin(peak, name="peak")
    try:
        client.compute(over_frames(CALLS["halo"](x))).result()
    finally:
        scheduler.remove_plugin("peak")
    assert 7 <= peak.most < x.npartitions / 4


@pytest.mark.parametrize("name", ["rounds", "halo", "rolling", "blend_windows"])
def test_a_slice_loads_only_the_chunks_near_it(name):
    loaded = set()

    def load(block, block_id=None):
        loaded.add(block_id)
        return block

    x = frames(8, shape=(16, 48))
    y = CALLS[name](x.map_blocks(load, meta=x._meta))
    found = y[:2, :12, :12].compute()
    assert {block[0] for block in loaded} == {0}
    assert max(max(block) for block in loaded) <= 3
    np.testing.assert_allclose(found, CALLS[name](x[:2].compute())[:, :12, :12], atol=1e-14)


def test_only_what_would_pile_up_waits():
    def waits(x):
        return "window-barrier" in labels_run(dh.halo(x, DEPTH, 0))

    assert waits(frames(8))
    assert not waits(frames(2))
    assert not waits(frames(8).persist())
    assert not waits(frames(6))
    assert "window-barrier" not in labels_run(dh.reduce_windows(frames(8), "max", AXES, 4, 4))
    with dask.config.set({"array.chunk-size": "1KiB"}):
        assert not waits(frames(8, shape=(48, 48)))


@pytest.mark.parametrize(("limit", "waits"), [(2**30, False), (2**33, True)])
def test_a_frame_waits_only_if_the_workers_can_hold_it(limit, waits):
    with planning_for(2, limit):
        y = dh.halo(da.ones((8, 12_000, 12_000), chunks=(1, 2_000, 2_000)), DEPTH, 0)
    assert ("window-barrier" in map(key_split, y.dask)) == waits


@settings(max_examples=8)
@given(
    st.lists(st.integers(0, 3), min_size=2, max_size=4).filter(any),
    st.sampled_from([1, "auto"]),
    st.sampled_from([2, 6]),
)
def test_each_frame_gets_its_snapshots(sizes, per_exchange, steps):
    state = np.random.default_rng(0).random((sum(sizes), 8, 8))
    x = da.from_array(state, (tuple(sizes), 4, 4)) + 0
    with dask.config.set({"array.chunk-size": "1KiB"}):
        found = stencil(
            x, "periodic", steps=steps, every=2, steps_per_exchange=per_exchange
        ).compute()
    for snapshot in found:
        state = diffuse(diffuse(state))
        np.testing.assert_array_equal(snapshot, state)
