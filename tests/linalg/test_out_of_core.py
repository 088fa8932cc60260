"""A matrix beyond the workers' memory is factored in rounds, so that the disk sees it seldom."""

from collections import OrderedDict
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest
from dask.callbacks import Callback
from hypothesis import given, settings
from hypothesis import strategies as st

import daskheat as dh
from daskheat.core.graph import Graph
from daskheat.core.rounds import Rounds
from daskheat.indexing import pieces
from daskheat.linalg._qr import plan as qr_plan
from tests.support.graphs import held_bytes
from tests.support.matrices import assert_is_qr, componentwise_error, roundoff
from tests.support.spies import labels_of
from tests.support.strategies import chunkings, random_data, seeds
from tests.support.workers import planning_for

dtypes = st.sampled_from(["float32", "float64", "complex128"])


@pytest.fixture(autouse=True, scope="module")
def _small_scale():
    with (
        mock.patch.object(qr_plan, "_PANEL_STEP", 1),
        mock.patch.object(pieces, "SMALL_CHUNK_BYTES", 0),
    ):
        yield


def with_room(nbytes):
    # A task may use an eighth of a tiny worker, or three quarters of a GPU.
    return planning_for(1, int(8 * nbytes), gpu=int(nbytes / 0.75))


@settings(max_examples=8)
@given(st.integers(45, 70), st.integers(45, 70), dtypes, st.data())
def test_qr_in_rounds(device, m, n, dtype, data):
    a = random_data((m, n), dtype, data.draw(seeds))
    x = device.array(a, data.draw(st.tuples(st.integers(9, 70), st.integers(9, 70))))
    with with_room(0.9 * m * min(m, n) * a.itemsize):
        lazy = dh.linalg.qr(x, data.draw(st.sampled_from(["reduced", "complete"])))
        factors = dh.linalg.qr_factor(x)
        back = factors.apply_q(factors.apply_qh(x[:, :9]))
    assert {"qr-update-round", "qr-form-q-round"} <= set(labels_of(*lazy))
    *found, back = device.compute_all(*lazy, back)
    assert_is_qr(a, *found)
    np.testing.assert_allclose(back, a[:, :9], rtol=0, atol=10 * m * roundoff(dtype))


@pytest.mark.slow
@settings(max_examples=8)
@given(st.integers(60, 80), dtypes, st.data())
def test_solve_in_rounds(n, dtype, data):
    a, b = random_data((n, n), dtype, data.draw(seeds)), random_data((n, 2), dtype, 1)
    x = da.from_array(a, data.draw(st.tuples(st.integers(20, 80), st.integers(20, 80))))
    with with_room(0.95 * a.nbytes):
        lazy = dh.linalg.solve(x, da.from_array(b, data.draw(chunkings(b.shape))))
    assert "lu-round" in labels_of(lazy)
    assert componentwise_error(a, lazy.compute(), b) <= 48 * roundoff(dtype)


class Disk(Callback):
    """Counts what a worker would read back, if it kept the results that it used last."""

    def __init__(self, memory):
        self.memory, self.kept, self.sizes, self.read = memory, OrderedDict(), {}, 0

    def _pretask(self, key, graph, state):
        for source in state["dependencies"][key]:
            self.sizes.setdefault(source, held_bytes(state["cache"][source]))
            self.read += 0 if source in self.kept else self.sizes[source]
            self._use(source, state)

    def _posttask(self, key, result, graph, state, _):
        self.sizes[key] = held_bytes(result)
        self._use(key, state)

    def _use(self, key, state):
        self.kept[key] = None
        self.kept.move_to_end(key)
        self.kept = OrderedDict.fromkeys(x for x in self.kept if x in state["cache"])
        while sum(self.sizes[x] for x in self.kept) > self.memory:
            self.kept.popitem(last=False)


@pytest.mark.synchronous
@pytest.mark.parametrize(
    "call", [lambda a: dh.linalg.qr(a, "r"), lambda a: dh.linalg.solve(a, np.ones(len(a)))]
)
def test_rounds_halve_what_is_read_from_disk(call):
    a = da.from_array(random_data((512, 512)), 64).map_blocks(np.copy).persist()

    def reads():
        with with_room(a.nbytes / 2):
            lazy = call(a)
        with Disk(a.nbytes / 2) as disk:
            dask.compute(lazy)
        return disk.read / a.nbytes

    with (
        mock.patch.object(Rounds, "hold", lambda self, number, operand: operand),
        mock.patch.object(Graph, "cut_at_once"),
    ):
        unordered = reads()
    assert reads() <= unordered / 2


def test_a_matrix_that_fits_has_no_rounds():
    a = da.ones((600, 600), chunks=100)
    with with_room(2 * a.nbytes):
        labels = labels_of(*dh.linalg.qr(a), dh.linalg.inv(a))
    assert not [label for label in labels if label.endswith("round")]
