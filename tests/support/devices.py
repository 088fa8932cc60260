"""Moving test data to a chunk type and back, checking every block on the way."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

import dask
import dask.array as da
import numpy as np
import pytest
from dask.delayed import Delayed

from tests.support import standin


@dataclass(frozen=True, repr=False)
class Device:
    """An array library: ``xp`` is its namespace, ``to_host`` makes NumPy's array of a chunk."""

    name: str
    xp: ModuleType
    to_host: Callable

    def __repr__(self):
        return self.name

    def array(self, values, chunks=-1):
        """Return a Dask array of a copy of ``values``, with this device's chunks."""
        return da.from_array(self.xp.array(values), chunks=chunks, asarray=False)

    def compute(self, x, **options):
        """Return ``x`` as a NumPy array, once each block matches ``chunks`` and ``_meta``."""
        return self.compute_all(x, **options)[0]

    def compute_all(self, *arrays, **options):
        """Like `compute`, for several arrays in one pass over their graph."""
        for x in arrays:
            x.dask.validate()
        computed = dask.compute(*map(_blocks, arrays), **options)
        return tuple(map(self._join, arrays, computed))

    def _join(self, x, blocks):
        assert type(x) is da.Array
        assert type(x._meta) is self.xp.ndarray or (self.xp is np and x.ndim == 0), type(x._meta)
        assert (x._meta.ndim, x._meta.dtype) == (x.ndim, x.dtype)
        grid = np.empty(x.numblocks, dtype=object)
        for index, block in zip(np.ndindex(x.numblocks), blocks, strict=True):
            if self.xp is np and isinstance(block, np.generic):
                block = np.asarray(block)
            assert type(block) is self.xp.ndarray, f"block {index} is a {type(block)}"
            assert block.dtype == x.dtype, f"block {index} is {block.dtype}, not {x.dtype}"
            declared = tuple(sizes[i] for sizes, i in zip(x.chunks, index, strict=True))
            assert block.ndim == x.ndim, f"block {index} has shape {block.shape}, not {declared}"
            assert all(
                math.isnan(size) or size == true
                for size, true in zip(declared, block.shape, strict=True)
            ), f"block {index} has shape {block.shape}, not {declared}"
            grid[index] = self.to_host(block)
        return np.block(grid.tolist())


def _blocks(x):
    return [Delayed((x.name, *i), x.dask, layer=x.name) for i in np.ndindex(x.numblocks)]


NUMPY = Device("numpy", np, np.asarray)
STANDIN = Device("standin", standin.xp, standin.to_host)


def real_gpu():
    """Return the CuPy device, or skip the test."""
    cupy = pytest.importorskip("cupy", reason="needs CuPy and a GPU")
    if not cupy.cuda.is_available():
        pytest.skip("needs CuPy and a GPU")
    return Device("cupy", cupy, cupy.asnumpy)
