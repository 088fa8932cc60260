"""The tasks of a triangular solve. None uses the other triangle."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from daskheat.kernels.matrices import (
    build_tile,
    column_major_copy,
    read_tile,
    subtract_product,
)
from daskheat.kernels.namespace import Chunk, namespace, on_host, require_dense_chunk
from daskheat.kernels.threads import one_blas_thread
from daskheat.kernels.triangular import solve_left, substitute_rows

# From this many flops a matrix on, a loop over BLAS beats a loop over the rows of a stack.
_LOOP_FLOPS = 2**15


def _require_regular(triangles: Chunk, first_row: int = 0) -> None:
    zeros = triangles.diagonal(0, -2, -1) == 0
    if bool(zeros.any()):
        row = first_row + int(zeros.argmax()) % zeros.shape[-1]
        raise np.linalg.LinAlgError(
            f"a is singular: entry {row} of its diagonal is zero; use lstsq for a "
            "minimum-norm solution"
        )


@one_blas_thread()
@np.errstate(all="ignore")
def eliminate(rhs: Sequence[Any], row: Sequence[Sequence[Any]], solved: Sequence[Chunk]) -> Chunk:
    """Return ``rhs`` less each tile of ``row`` times its ``solved`` one.

    ``rhs`` and the tiles of ``row`` each come as a `TileSpec` followed by its chunks.
    """
    tile = build_tile(*rhs)
    for pieces, x in zip(row, solved, strict=True):
        subtract_product(tile, read_tile(*pieces), x)
    return tile


@one_blas_thread()
@np.errstate(all="ignore")
def substitute(
    rhs: Sequence[Any],
    row: Sequence[Sequence[Any]],
    solved: Sequence[Chunk],
    diagonal: Sequence[Any],
    first_row: int,
    lower: bool,
    unit: bool,
) -> Chunk:
    """`eliminate`, then solve with the ``diagonal`` tile, which starts at ``first_row``."""
    triangle = read_tile(*diagonal)
    if not unit:
        _require_regular(triangle, first_row)
    return solve_left(triangle, eliminate(rhs, row, solved), lower=lower, unit=unit)


@one_blas_thread()
@np.errstate(all="ignore")
def substitute_stack(dtype: np.dtype, lower: bool, unit: bool, a: Chunk, b: Chunk) -> tuple[Chunk]:
    """Solve with each triangle of a stack. The batch axes broadcast."""
    require_dense_chunk(a, "a")
    require_dense_chunk(b, "b")
    a, (n, k) = a.astype(dtype, copy=False), b.shape[-2:]
    if not unit:
        _require_regular(a)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    x = namespace(b).empty((*batch, n, k), dtype)
    x[...] = b
    if on_host(x) and (n * n * k >= _LOOP_FLOPS or 4 * math.prod(batch) < n):
        a = np.broadcast_to(a, (*batch, n, n))
        for index in np.ndindex(batch):
            x[index] = solve_left(a[index], column_major_copy(x[index]), lower=lower, unit=unit)
        return (x,)
    return (substitute_rows(a, x, lower=lower, unit=unit),)
