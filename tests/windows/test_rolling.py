"""`rolling` against NumPy on padded windows, and pandas; and its compiled loops' exactness."""

import errno
import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path
from unittest import mock

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import daskheat as dh
from daskheat.backends.compiler import compiled
from daskheat.windows.rolling.kernels import blocks, direct
from tests.support.graphs import no_compute
from tests.support.matrices import chunk_size
from tests.support.spies import calls_to, labels_of
from tests.support.strategies import chunkings, random_data, seeds, shapes

OPS = "sum", "mean", "min", "max", "var", "std", "median", "quantile", "count"


def oracle(a, op, axes, sizes, center=False, min_periods=None, weights=None, **options):
    widths = [(0, 0)] * a.ndim
    for axis, size, centred in zip(axes, sizes, np.broadcast_to(center, len(axes)), strict=True):
        widths[axis] = (size // 2, (size - 1) // 2) if centred else (size - 1, 0)
    padded = np.pad(a.astype(np.result_type(a, float)), widths, constant_values=np.nan)
    view = np.lib.stride_tricks.sliding_window_view(padded, sizes, axes).reshape(*a.shape, -1)
    count = (view == view).sum(axis=-1)
    with warnings.catch_warnings(action="ignore"):
        if weights is not None:
            total = (view == view) @ weights.ravel() if op == "mean" else 1
            found = np.nan_to_num(view) @ weights.ravel() / total
        else:
            found = count if op == "count" else getattr(np, f"nan{op}")(view, axis=-1, **options)
    return np.where(count >= (min_periods or np.prod(sizes)), found, np.nan)


@pytest.mark.parametrize("op", OPS)
@settings(max_examples=20)
@given(data=st.data(), seed=seeds)
def test_equals_numpy_on_padded_windows(device, op, data, seed):
    shape = data.draw(st.one_of(shapes(1, 1, 1, 40), shapes(2, 2, 1, 14), shapes(3, 3, 1, 5)))
    dtypes = ["f8", "f4", "i2", "?", *(["c16"] if op in ("sum", "mean", "std") else [])]
    a, rng = (
        random_data(shape, data.draw(st.sampled_from(dtypes)), seed),
        np.random.default_rng(seed),
    )
    if a.dtype.kind in "fc":
        a[rng.random(shape) < 0.2] = np.nan
    axes = data.draw(st.lists(st.integers(0, a.ndim - 1), min_size=1, max_size=2, unique=True))
    sizes = [data.draw(st.integers(1, 2 * shape[axis] + 2)) for axis in axes]
    options = {"center": [data.draw(st.booleans()) for _ in axes]}
    options["min_periods"] = data.draw(st.sampled_from([None, 1, min(3, int(np.prod(sizes)))]))
    options |= {"var": {"ddof": 1}, "quantile": {"q": 0.3}}.get(op, {})
    if op in ("sum", "mean") and data.draw(st.booleans()):
        options["weights"] = rng.random(sizes) + 0.1
    x = device.array(a, data.draw(chunkings(shape, 3)))
    with no_compute(), chunk_size(data.draw(st.sampled_from([2**27, 64]))):
        lazy = dh.rolling(x, op, axes, sizes, **options)
    assert lazy.chunks == x.chunks
    assert (lazy.dtype == "f4") == (a.dtype == "f4" and op != "count")
    tolerance = max(1e-12, np.finfo(lazy.dtype).eps)
    expected = oracle(a, op, axes, sizes, **options)
    np.testing.assert_allclose(device.compute(lazy), expected, tolerance, tolerance)


@pytest.mark.parametrize("q", [0, 0.2, 0.5, 1])
@pytest.mark.parametrize(("size", "lanes"), [(1, 1), (2, 70), (31, 70), (31, 3), (200, 9)])
def test_quantiles_equal_pandas_with_ties_and_gaps(size, lanes, q):
    a = random_data((700, lanes)).round(1)
    a[random_data(a.shape, seed=1) > 1] = a[300:520] = np.nan
    found = dh.rolling(da.from_array(a, (250, -1)), "quantile", 0, size, min_periods=1, q=q)
    expected = pd.DataFrame(a).rolling(size, min_periods=1).quantile(q)
    np.testing.assert_allclose(found.compute(), expected, rtol=1e-14, atol=1e-15)


@pytest.mark.parametrize("lanes", [1, 9])
@pytest.mark.parametrize("op", OPS[:7])
def test_spikes_infinities_and_offsets_leave_no_trace(op, lanes):
    a = random_data((300, lanes)) + 1e8
    a[20], a[70], a[120:123], a[170:250] = 1e30, np.inf, -np.inf, 0
    a[random_data(a.shape, seed=1) > 1.5] = np.nan
    found = dh.rolling(da.from_array(a, (110, -1)), op, 0, 25, min_periods=1).compute()
    np.testing.assert_allclose(found, oracle(a, op, [0], [25], min_periods=1), rtol=1e-12)
    assert not found[195:250].any()


@pytest.mark.parametrize("lanes", [1, 8])
def test_a_long_window_keeps_its_digits_where_a_spike_is_the_anchor(lanes):
    size, a = 200_000, random_data((400_000, lanes))
    a[size - 1 : size + 1] = 1e9 / 3
    found = dh.reduce_windows(da.from_array(a, -1), "var", 0, size)[::39_999].compute()
    expected = [a[i : i + size].astype(np.longdouble).var(axis=0) for i in range(0, size, 39_999)]
    np.testing.assert_allclose(found, np.array(expected, float), rtol=1e-11)


@pytest.mark.parametrize(("op", "tasks"), [("std", 2), ("median", 2)])
def test_short_chunks_take_few_compiled_tasks(op, tasks, monkeypatch):
    x, summaries = (
        da.ones((100, 180, 360), chunks=(10, -1, -1), dtype="f"),
        calls_to(monkeypatch, blocks, "slide"),
    )
    loops = calls_to(monkeypatch, direct, "in_lanes")
    lazy = dh.rolling(x, op, 0, 31, center=True)
    assert labels_of(lazy).count(f"window-{op}") == tasks
    lazy.blocks[3].compute()
    assert loops
    assert not summaries


def test_other_axes_may_be_empty_or_unknown():
    a = random_data((12, 6))
    x = da.from_array(a, 2)
    assert [dh.rolling(y, "var", 0, 3).compute().shape for y in (x[:, :0], x[:0])] == [
        (12, 0),
        (0, 6),
    ]
    found = dh.rolling(x[:, x[0] > 0], "median", 0, 5, center=True, min_periods=1).compute()
    np.testing.assert_allclose(found, oracle(a[:, a[0] > 0], "median", [0], [5], True, 1))


def test_keys_follow_the_arguments():
    x, long = da.ones(2000, chunks=700), np.ones(1500)
    calls = [{}, {"center": True}, {"min_periods": 2}, {"weights": long}]
    calls.append({"weights": np.where(np.arange(1500) == 700, 2, long)})
    names = [[dh.rolling(x, "sum", 0, 1500, **call).name for call in calls] for _ in range(2)]
    assert names[0] == names[1]
    assert len(set(names[0])) == len(calls)


@pytest.mark.slow
def test_numba_comes_at_first_use_and_needs_no_place_to_write(tmp_path):
    package = shutil.copytree(
        Path(dh.__file__).parent, tmp_path / "daskheat", ignore=lambda *_: ["__pycache__"]
    )
    # Files in place of the cache's folders stop even root.
    (package / "windows/rolling/kernels/compiled/__pycache__").touch()
    (home := tmp_path / "home").touch()
    # Dask imports sparse if it can, and that imports numba.
    code = "import sys; sys.modules['sparse'] = None; import daskheat as dh; "
    code += "assert 'numba' not in sys.modules; "
    code += "print(dh.rolling([1.0, 3], 'mean', 0, 2).compute()[1], dh.__file__)"
    env = {**os.environ, "HOME": str(home), "XDG_CACHE_HOME": str(home), "NUMBA_CACHE_DIR": ""}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert done.stdout.split() == ["2.0", str(package / "__init__.py")], done.stderr


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"min_periods": 0}, ValueError, "min_periods must be at least 1"),
        ({"min_periods": 4}, ValueError, "at most the window's 3"),
        ({"op": "quantile", "q": -0.1}, ValueError, "from 0 to 1"),
        ({"weights": [1, 2]}, ValueError, "weights"),
        ({"op": "max", "weights": "hann"}, ValueError, "only with"),
        ({"op": "nanmean"}, ValueError, "op must be"),
        ({"center": "yes"}, TypeError, "center"),
        ({"x": np.arange(4).astype("M8[D]")}, TypeError, "numbers"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    with pytest.raises(error, match=message):
        dh.rolling(**{"x": da.ones(8), "op": "mean", "axis": 0, "size": 3} | change)


def test_a_cell_of_weight_zero_adds_nothing(device):
    x = device.array(np.array([1, np.inf, 3, np.nan, 5]), 2)
    y = dh.rolling(x, "mean", 0, 3, weights=[1, 0, 1], min_periods=2)
    np.testing.assert_array_equal(device.compute(y), [np.nan, np.inf, 2, np.inf, 4])


def add_one(cells):
    cells[0] += 1


@pytest.mark.parametrize("fault", ["full disk", "*.nbi", "*.nbc"])
def test_a_fault_of_numbas_cache_costs_one_compilation(fault, tmp_path, monkeypatch):
    def loads_from_disk():
        loop, cells = compiled(add_one), np.zeros(1)
        loop(cells)
        assert cells[0] == 1
        return bool(loop.stats.cache_hits)

    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    if fault == "full disk":
        with mock.patch("os.replace", side_effect=OSError(errno.ENOSPC, "No space left")) as write:
            assert not loads_from_disk()
        assert write.called
    else:
        assert not loads_from_disk()
        (file,) = tmp_path.rglob(fault)
        file.write_bytes(file.read_bytes()[:40])
    assert [loads_from_disk(), loads_from_disk()] == [False, True]


def test_threads_cut_no_pieces_out_of_persisted_chunks():
    x = da.ones(2**21, chunks=2**19)
    assert "window-piece" in labels_of(dh.rolling(x, "mean", 0, 9))
    assert "window-piece" not in labels_of(dh.rolling(x.persist(), "mean", 0, 9))
