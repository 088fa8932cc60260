"""The tasks of a triangular solve. None uses the other triangle."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace, require_dense_chunk
from daskheat.backends.threads import one_blas_thread
from daskheat.linalg._matrix.kernels.places import Place, lstsq_advice
from daskheat.linalg._matrix.kernels.tiles import build_tile, read_tile


def _require_regular(place: Place, triangles: Chunk, first_row: int = 0) -> None:
    zeros = triangles.diagonal(0, -2, -1) == 0
    if bool(zeros.any()):
        name, row = place.name(zeros.any(axis=-1)), int(zeros.argmax()) % zeros.shape[-1]
        raise np.linalg.LinAlgError(
            f"{name} is singular: entry {first_row + row} of its diagonal is zero; with zeros in "
            f"the other triangle, {lstsq_advice(name, triangles.dtype)}"
        )


@one_blas_thread()
@np.errstate(all="ignore")
def eliminate(rhs: Sequence[Any], row: Sequence[Sequence[Any]], solved: Sequence[Chunk]) -> Chunk:
    """Return ``rhs`` less each tile of ``row`` times its ``solved`` one.

    ``rhs`` and the tiles of ``row`` each come as a `TileSpec` followed by its chunks.
    """
    tile = build_tile(*rhs)
    for pieces, x in zip(row, solved, strict=True):
        backend(tile).subtract_product(tile, read_tile(*pieces), x)
    return tile


@one_blas_thread()
@np.errstate(all="ignore")
def substitute(
    rhs: Sequence[Any],
    row: Sequence[Sequence[Any]],
    solved: Sequence[Chunk],
    diagonal: Sequence[Any],
    place: Place,
    first_row: int,
    lower: bool,
    unit: bool,
) -> Chunk:
    """`eliminate`, then solve with the ``diagonal`` tile, which starts at ``first_row``."""
    triangle = read_tile(*diagonal)
    if not unit:
        _require_regular(place, triangle, first_row)
    return backend(triangle).solve_left(
        triangle, eliminate(rhs, row, solved), lower=lower, unit=unit
    )


@one_blas_thread()
@np.errstate(all="ignore")
def substitute_stack(
    place: Place, dtype: np.dtype, lower: bool, unit: bool, a: Chunk, b: Chunk
) -> tuple[Chunk]:
    """Solve with each triangle of a stack. The batch axes broadcast."""
    require_dense_chunk(a, "a")
    require_dense_chunk(b, "b")
    a, (n, k) = a.astype(dtype, copy=False), b.shape[-2:]
    if not unit:
        _require_regular(place, a)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    x = namespace(b).empty((*batch, n, k), dtype)
    x[...] = b
    return (backend(b).solve_stack(a, x, lower=lower, unit=unit),)
