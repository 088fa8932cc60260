from importlib import import_module

import dask
import pytest

from tests.support.counting import counting
from tests.support.devices import STANDIN
from tests.support.standin import xp


def _checked_cholesky(a):
    with import_module("standinx").errstate(linalg="raise"):
        return xp.linalg.cholesky(a)


@pytest.mark.parametrize(
    ("work", "launches", "syncs"),
    [
        (lambda a: (a.T[0], a.reshape(-1), a.conj(), a.astype(float, copy=False), a[:0] + 1), 0, 0),
        (lambda a: (a.T.reshape(-1), a[[0]], a @ a, a.copy().__iadd__(1)), 5, 0),
        (lambda a: bool((a > 0).any()), 2, 1),
        (lambda a: (a[a > 0], a.nonzero(), xp.where(a)), 4, 3),
        (xp.linalg.cholesky, 1, 0),
        (_checked_cholesky, 1, 1),
    ],
)
def test_calls_that_launch_and_calls_that_wait(work, launches, syncs):
    a = xp.eye(3)
    with counting() as counts:
        dask.delayed(lambda: work(a))().compute()
    assert (counts.launches, counts.syncs) == (launches, syncs)


def test_each_task_has_its_label_and_its_own_count():
    x = STANDIN.array([1.0, 2.0], 1)
    with counting() as counts:
        x = x.map_blocks(lambda b: b * float(b[0]) * int(b[0]), token="panel", meta=x._meta)
        x = x.map_blocks(lambda b: b * float(b[0]), token="lu-update", meta=x._meta)
        x.compute(optimize_graph=False)
    waiting = sorted((task.label, len(task.syncs)) for task in counts.tasks if task.syncs)
    assert waiting == [("lu-update", 1)] * 2 + [("panel", 2)] * 2
    assert (counts.syncs, counts.most_syncs, counts.update_syncs) == (6, 2, 2)
