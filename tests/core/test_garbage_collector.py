"""The garbage collector pauses while a large graph is built, and is left as it was found."""

import gc

import dask.array as da
import pytest

import daskheat as dh
from daskheat.core.graph import Graph, pausing_gc
from tests.support.matrices import chunk_size

pytestmark = pytest.mark.quick


@pytest.fixture(params=[True, False], ids=["on", "off"])
def enabled(request):
    """The user's setting."""
    before = gc.isenabled()
    (gc.enable if request.param else gc.disable)()
    yield request.param
    (gc.enable if before else gc.disable)()


def test_only_the_outermost_pause_restores_the_setting(enabled):
    with pausing_gc():
        with pausing_gc():
            assert not gc.isenabled()
        assert not gc.isenabled()
    assert gc.isenabled() == enabled


def test_a_pause_that_begins_as_another_ends_leaves_the_collector_on(monkeypatch):
    # The other thread's pause ends just after this one has read the setting.
    with monkeypatch.context() as patch:
        patch.setattr(gc, "isenabled", lambda: bool(gc.enable()))
        with pausing_gc():
            pass
    assert gc.isenabled()


def test_an_error_restores_the_setting(enabled):
    with pytest.raises(KeyError), pausing_gc():
        raise KeyError
    assert gc.isenabled() == enabled


@pytest.mark.parametrize(
    "build",
    [
        pytest.param(dh.linalg.qr, id="qr"),
        pytest.param(lambda a: dh.linalg.qr_factor(a).apply_qh(a), id="apply_qh"),
        pytest.param(dh.linalg.inv, id="inv"),
        pytest.param(dh.linalg.det, id="det"),
    ],
)
def test_tasks_are_added_during_a_pause(build, enabled, monkeypatch):
    seen, add = set(), Graph.add
    monkeypatch.setattr(Graph, "add", lambda *args: seen.add(gc.isenabled()) or add(*args))
    with chunk_size("4KiB"):
        build(da.ones((60, 60), chunks=10))
    assert seen == {False}
    assert gc.isenabled() == enabled
