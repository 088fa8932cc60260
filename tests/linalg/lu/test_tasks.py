"""Which tasks a tiled LU runs: few beside its arithmetic, and fallbacks only where needed."""

import dask
import dask.array as da
import numpy as np
import pytest

import daskheat as dh
from benchmarks.suites.solve import TASKS_LIMIT, count_tasks
from daskheat.core import loops
from daskheat.linalg._lu.kernels import systems
from tests.linalg.lu.test_systems import wilkinson
from tests.linalg.test_kept_factors import badly_scaled
from tests.support.matrices import chunk_size, componentwise_error
from tests.support.spies import calls_to, labels_of
from tests.support.strategies import random_data


@pytest.mark.parametrize(
    ("n", "chunk", "size", "dtype"),
    [
        (250, 50, "32KiB", "float64"),
        (256, 32, "16KiB", "float32"),
        (1000, 250, "128MiB", "float64"),
    ],
)
def test_most_tasks_of_a_well_behaved_solve_do_arithmetic(n, chunk, size, dtype):
    a = da.from_array(random_data((n, n), dtype) + n * np.eye(n, dtype=dtype), chunk).persist()
    with chunk_size(size):
        counts = count_tasks(dh.linalg.solve(a, da.from_array(random_data(n, dtype), chunk)))
    assert counts["tasks"] <= TASKS_LIMIT * counts["arithmetic"]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_well_behaved_matrix_needs_no_nested_scheduler(dtype, monkeypatch):
    a = da.from_array(random_data((40, 40), dtype) + 40 * np.eye(40, dtype=dtype), 20)
    nested = calls_to(monkeypatch, loops, "LocalScheduler")
    with chunk_size("4KiB"):
        lazy = a.heat.solve(a[0]), a.heat.inv(), a.heat.det(), a.heat.lu_factor().solve(a[0])
    assert not [label for label in labels_of(*lazy) if "retry" in label or "refine" in label]
    dask.compute(*lazy)
    assert nested == []


def test_only_the_strips_with_a_large_error_are_refined(monkeypatch):
    a, b = wilkinson(24), np.zeros((24, 40))
    b[:, 0] = random_data(24)
    refined = calls_to(monkeypatch, systems, "_corrected")
    with chunk_size("4KiB"):
        x = dh.linalg.solve(da.from_array(a, 20), da.from_array(b, 10))
    assert labels_of(x).count("solve-check") > 1
    assert componentwise_error(a, x.compute()[:, :1], b[:, :1]) < 1e-14
    assert len(refined) == 1


def test_the_fallbacks_compute_a_lazy_matrix_once_on_a_cluster(client, tmp_path):
    def noted(chunk):
        with open(tmp_path / "calls", "a") as file:
            file.write("x")
        return chunk

    a = badly_scaled(30)
    b, lazy = a @ random_data((30, 1)), da.from_array(a, 15).map_blocks(noted, meta=a[:0])
    with chunk_size("2KiB"):
        x = dh.linalg.solve(lazy, b)
    assert componentwise_error(a, x.compute(scheduler=client), b) < 1e-14
    assert (tmp_path / "calls").read_text() == "xxxx"
