"""Every public function on the arrays of Dask's query-planning mode and of ``dask-array``.

The mode is fixed when ``dask.array`` is imported, so the checks run in a process of their own.
"""

import importlib.util
import os
import subprocess
import sys

import dask
import numpy as np
import pytest
import torch
import xarray as xr

import daskheat as dh
import daskheat.xarray
from daskheat.decomposition import PCA
from daskheat.fibers import Tensor
from daskheat.interop.accessor import register
from tests.support.fake_gpu import fake_gpu
from tests.support.graphs import no_compute
from tests.test_every_function import CASES, CHUNKS, A, R, as_tuple

LIBRARY = os.environ.get("DASKHEAT_TEST_LIBRARY")
MODES = {"dask.array": {"DASK_ARRAY__QUERY_PLANNING": "True"}, "dask_array": {}}


class TestEachMode:
    __test__ = LIBRARY is None

    @pytest.mark.parametrize("library", MODES)
    @pytest.mark.slow
    def test_in_a_process_of_its_own(self, library):
        if importlib.util.find_spec(library) is None:
            pytest.skip(f"needs {library}")
        env = {**os.environ, **MODES[library], "DASKHEAT_TEST_LIBRARY": library}
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout
        assert int(done.stdout.splitlines()[-1].split()[0]) > 2 * len(CASES)


class TestInThisMode:
    __test__ = LIBRARY is not None

    @pytest.fixture
    def x(self):
        # An operation, so that the array has to be optimized on its way in.
        array = importlib.import_module(LIBRARY).from_array(A / 2, chunks=CHUNKS) * 2
        assert hasattr(array, "expr")
        return array

    def check(self, name, x, **options):
        build, expected = CASES[name]
        with no_compute():
            results = as_tuple(build(x))
            assert [r.name for r in results] == [r.name for r in as_tuple(build(x))]
        assert {type(result) for result in results} == {type(x)}
        found = dask.compute(*results, **options)
        for lazy, ours, theirs in zip(results, found, as_tuple(expected), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-11, atol=1e-12, strict=True)
            assert (lazy.shape, lazy.dtype) == (ours.shape, ours.dtype)
        # The next step is the library's own.
        np.testing.assert_allclose((-results[0]).persist(**options).compute(**options), -found[0])

    @pytest.mark.parametrize("name", CASES)
    def test_here(self, name, x):
        self.check(name, x)

    @pytest.mark.parametrize("name", CASES)
    def test_on_workers(self, name, x, client):
        self.check(name, x, scheduler=client)

    def test_tiled_routes(self, x):
        with dask.config.set({"array.chunk-size": "64B"}):
            for name in ("qr", "solve", "det", "lstsq", "svd"):
                self.check(name, x)

    def test_loops_on_tiles(self, x):
        with dask.config.set({"array.chunk-size": "128B"}), no_compute():
            found = *dh.linalg.polar(x), *dh.linalg.svd(x, method="divide")
            found += dh.linalg.eigh(x, method="divide")
        assert {type(result) for result in found} == {type(x)}
        u, h, left, s, vh, w, v = dask.compute(*found)
        np.testing.assert_allclose([u @ h, left * s @ vh], [A, A], rtol=0, atol=1e-12)
        np.testing.assert_allclose(np.tril(v * w @ v.T), np.tril(A), rtol=0, atol=1e-12)

    def test_results_share_their_tasks(self, x):
        reads = []
        counted = x.map_blocks(lambda chunk: reads.append(1) or chunk, dtype=x.dtype)
        results = dh.linalg.qr(counted)
        reads.clear()
        dask.compute(*results)
        assert len(reads) == 6  # The chunks that are not empty.

    def test_objects_remember_the_kind(self, x):
        factors, tiles = dh.linalg.qr_factor(x).persist(), dh.SquareDiagTiles(x, split=0, parts=2)
        tensor = Tensor.from_array(x, ["M", "N"]).swap_ranks()
        results = factors.R, factors.apply_qh(A), dh.linalg.qr(tiles, "r"), tiles.local_get(0, 0)
        assert {type(result) for result in (*results, tensor.data)} == {type(x)}
        for result in results[:3]:
            np.testing.assert_allclose(result.compute(), R, rtol=0, atol=1e-12)
        np.testing.assert_array_equal(tensor.data.compute().todense(), A.T)

    def test_layout_queries_and_the_accessor(self, x):
        register()  # The package may have been imported after daskheat.
        split = x.heat.resplit(1, 3)
        assert (split.chunks, dh.split_axis(split)) == (((8,), (3, 3, 2)), 1)
        assert dh.lshape_map(split).tolist() == [[8, 3], [8, 3], [8, 2]]

    def test_other_input_gives_the_kind_of_dask_array(self):
        import dask.array as da

        assert type(dh.unfold(A, 0, 2)) is type(dh.from_torch(torch.ones(3))) is da.Array

    def test_devices_and_torch(self, x):
        with fake_gpu():
            back = dh.to_cpu(dh.to_gpu(x))
            assert type(back) is type(x)
            np.testing.assert_array_equal(back.compute(), A)
        np.testing.assert_array_equal(dh.to_torch(x), A)

    @pytest.mark.parametrize("method", ["tasks", "p2p"])
    def test_resplit_and_place_on_workers(self, x, client, method):
        placed = dh.place(dh.resplit(x, 1, 4, method=method), client=client)
        assert type(placed) is type(x)
        np.testing.assert_array_equal(placed.compute(scheduler=client), A)

    def test_xarray(self, x):
        field = xr.DataArray(x, dims=("t", "y"))
        u, s, vh = field.heat.svd("t")
        means = field.heat.reduce_windows("mean", "t", 8)
        assert {type(result.data) for result in (u, s, vh, means)} == {type(x)}
        u, s, vh, means = (result.data.compute() for result in (u, s, vh, means))
        np.testing.assert_allclose(u * s @ vh, A, rtol=0, atol=1e-12)
        np.testing.assert_allclose(means[0], A.mean(axis=0), rtol=1e-13)

    def test_analyses_and_windows_by_name(self, x):
        field, plain = (xr.DataArray(y, {"t": np.arange(8.0)}, ("t", "y")) for y in (x, A))

        def results(z):
            fit, eof = z.heat.regress(z[:, 0], "t"), z.heat.eof("t", 2).rotate()
            yield from (fit.coef, fit.residuals(), fit.predict(z[:, 0]), z.heat.trend("t").pvalue)
            yield from (eof.components, eof.correlation_maps, z.heat.mca(z, "t", 1).scores[1])
            yield from (z.heat.anomalies("t", [0, 1] * 4), z.heat.detrend("t"))
            yield z.heat.rolling(t=2).reduce(np.sum)

        for ours, theirs in zip(results(field), results(plain), strict=True):
            assert type(ours.data) is type(x)
            np.testing.assert_allclose(ours.data.compute(), theirs.data.compute(), atol=1e-9)
        spans = dh.rolling(x, "sum", 0, 9, index=x[0] * 0)
        np.testing.assert_allclose(spans.compute(), A.cumsum(axis=0))
        assert PCA(2).fit(x).score(x) == pytest.approx(PCA(2).fit(A).score(A))

    def test_an_array_without_meta(self, x):
        centred = x.rechunk(4).map_blocks(lambda chunk: chunk + 0 * chunk.max(), dtype=float)
        np.testing.assert_array_equal(dh.resplit(centred, 1, 2).compute(), A)

    def test_nested_lists_of_arrays(self, x):
        found = dh.resplit([[x[0], x[1]], [x[2], x[3]]], 2, 2)
        assert type(found) is type(x)
        np.testing.assert_array_equal(found.compute(), A[:4].reshape(2, 2, -1))

    def test_an_assignment_to_an_attribute_is_kept(self, x):
        if not hasattr(x, "__setitem__"):
            pytest.skip("these arrays take no assignment")
        tiles, factors = dh.SquareDiagTiles(x, split=0, parts=2), dh.linalg.qr_factor(x)
        tiles.arr[0, 0] = factors.R[0, 0] = 7
        assert tiles[0, 0].compute()[0, 0] == factors.R.compute()[0, 0] == 7

    def test_a_new_root_keeps_the_kind(self, x):
        tensor = Tensor.from_array(x, ["M", "N"])
        assert type(tensor.with_root(tensor.root()).data) is type(x)
