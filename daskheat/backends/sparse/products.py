"""Products of a grid of `Csr` blocks with dense columns."""

from collections.abc import Iterator, Sequence

import numpy as np

from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.sparse.csr import Csr
from daskheat.indexing.cuts import edges

Grid = Sequence[Sequence[Csr]]

# With fewer vectors than this, most of a SIMD register would be idle.
_FEWEST_VECTORS = 8
# Below this many multiplications, a product is too quick to be worth loading a compiled loop.
_FEWEST_PRODUCTS = 2**22


def blocks(grid: Grid) -> Iterator[tuple[slice, slice, Csr]]:
    """Yield each block, row by row, with the rows and the columns that it covers."""
    down, across = edges(row[0].shape[0] for row in grid), edges(x.width for x in grid[0])
    for i, row in enumerate(grid):
        for j, block in enumerate(row):
            yield slice(*down[i : i + 2]), slice(*across[j : j + 2]), block


def shape_of(grid: Grid) -> tuple[int, int]:
    """Return the shape of the matrix that the blocks make up."""
    return sum(row[0].shape[0] for row in grid), sum(x.width for x in grid[0])


def by_library(grid: Grid, x: Chunk, transpose: bool) -> Chunk:
    """Return ``A @ x`` or ``A.T @ x``, by SciPy or cuSPARSE."""
    if len(grid) == len(grid[0]) == 1:
        matrix = grid[0][0].astype(x.dtype).matrix()
        return (matrix.T if transpose else matrix) @ x
    total = namespace(x).zeros((shape_of(grid)[transpose], x.shape[1]), x.dtype)
    for rows, columns, block in blocks(grid):
        read, written = (rows, columns) if transpose else (columns, rows)
        total[written] += by_library([[block]], x[read], transpose)
    return total


def on_cpu(grid: Grid, x: np.ndarray, transpose: bool) -> np.ndarray:
    """Return ``A @ x`` or ``A.T @ x``. For 64 vectors our loops take 0.4 of SciPy's time."""
    if x.shape[1] < _FEWEST_VECTORS or x.dtype.kind not in "fc":
        return by_library(grid, x, transpose)
    entries = sum(len(block.data) for row in grid for block in row)
    if x.dtype.char in "fd" and entries * x.shape[1] >= _FEWEST_PRODUCTS:
        from daskheat.backends.sparse.loops import in_panels

        return in_panels(list(blocks(grid)), shape_of(grid), x, transpose)
    # SciPy adds up in one running sum, which in single precision drifts over a long column.
    double = x.astype(np.result_type(x.dtype, float), copy=False)
    return by_library(grid, double, transpose).astype(x.dtype, copy=False)
