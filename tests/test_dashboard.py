"""What the dashboard shows of our tasks: their group names and their sizes."""

import re

import dask
import dask.array as da
import numpy as np
import pytest
from dask.callbacks import Callback
from dask.sizeof import sizeof
from dask.utils import key_split

import daskheat as dh
from tests.support.graphs import held_bytes
from tests.support.matrices import chunk_size
from tests.support.strategies import random_data

OPERATIONS = {
    "qr-panel qr-update qr-form-q qr-q qr-r": dh.linalg.qr,
    "qr-panel qr-tree": lambda x: dh.linalg.qr(da.tile(x[:, :16], (8, 1)), "r"),
    "qr-apply-qh lstsq-svd lstsq-solve": lambda x: dh.linalg.lstsq(x, x[:, :3]),
    "qr-panel svd-stack qr-apply-q": lambda x: dh.linalg.svd(x[:, 1:]),
    "lu-panel lu-condition solve-substitute": lambda x: dh.linalg.solve(x, x),
    "lu-panel det-product": dh.linalg.slogdet,
    "cholesky": lambda x: dh.linalg.cholesky(x @ x.T),
    "unfold": lambda x: dh.unfold(x, 0, 9, 4),
    "fold": lambda x: dh.fold(x, 0, 2),
    "map-windows": lambda x: dh.map_windows(lambda w: w[:, 0], x, 0, 5),
    "halo trim": lambda x: dh.trim(dh.halo(x, 2, "periodic"), 2, "periodic"),
    "stencil-steps": lambda x: dh.stencil(np.negative, x, 1, "nearest", steps=3),
}


@pytest.mark.parametrize("groups", OPERATIONS)
def test_names_are_readable_and_sizes_true(groups):
    x = da.from_array(random_data((128, 128)), 32).map_blocks(np.copy).persist()
    with chunk_size("16KiB"):
        result = OPERATIONS[groups](x)
    arrays = result if isinstance(result, tuple) else (result,)
    seen = set()

    def check(key, value, *_):
        name, label = key_split(key), key[0].rpartition("-")[0]
        seen.add(name)
        if name.split("-")[0] in re.split("[ -]", groups):
            assert name == label.rstrip("-0123456789"), "the dashboard cuts this label short"
            # Python's own objects add a little, and sizeof samples the items of long lists.
            assert sizeof(value) == pytest.approx(held_bytes(value), rel=0.1, abs=4096), name

    with Callback(posttask=check):
        dask.compute(*arrays, optimize_graph=False)
    assert seen >= set(groups.split())
