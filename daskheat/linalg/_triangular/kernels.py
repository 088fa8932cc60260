"""The tasks of a triangular solve, and of the check that the right triangle is used."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace, require_dense_chunk
from daskheat.backends.threads import one_blas_thread
from daskheat.linalg._matrix.kernels.places import Place, lstsq_advice
from daskheat.linalg._matrix.kernels.regions import Region
from daskheat.linalg._matrix.kernels.tiles import build_tile, read_tile

# The check reads this many cells at a time, since it can usually stop after the first few.
_SLAB_CELLS = 2**15
# Entries up to this many epsilons of the diagonal are rounding errors, such as an inverse leaves.
_NEGLIGIBLE = 256


def _largest_entries(matrices: Chunk, offset: int = 0) -> Chunk:
    """Return each matrix's largest entries above and below its diagonal number ``offset``.

    A third row has the size up to which an entry above is negligible beside that diagonal.
    """
    xp, dtype = namespace(matrices), matrices.dtype if matrices.dtype.kind in "fc" else float
    sizes = abs(matrices.astype(dtype, copy=False))
    upper, lower = xp.triu(sizes, offset + 1), xp.tril(sizes, offset - 1)
    diagonal = xp.triu(xp.tril(sizes, offset), offset) * (_NEGLIGIBLE * np.finfo(dtype).eps)
    return xp.stack([x.max(axis=(-2, -1)).astype(float) for x in (upper, lower, diagonal)])


def _is_lower(largest: Chunk) -> Chunk:
    above, below, negligible = largest
    return (below != 0) & ((above == 0) | ((above <= negligible) & (below > _NEGLIGIBLE * above)))


def sides_of_tile(tile: Region, offset: int, known: Chunk | None) -> Chunk:
    """Return `_largest_entries`, but stop once one above the diagonal is found or ``known``."""
    if known is not None and bool(known[0] > known[2]):
        return known
    xp, ops, (m, n) = namespace(tile.like), backend(tile.like), tile.shape
    height = ops.slab(max(1, _SLAB_CELLS // n), m)
    largest = xp.zeros(3) if known is None else known
    for rows in tile.steps(0, height, height):
        largest = xp.maximum(largest, _largest_entries(tile.read(rows), offset + rows.start))
        if not ops.QUEUES_WORK and largest[0] > largest[2]:
            break
    return largest


def refuse_lower(place: Place, *parts: Chunk) -> Chunk:
    """Raise for a matrix that is lower triangular, given the `_largest_entries` of its parts."""
    if bool((is_lower := _is_lower(namespace(parts[0]).stack(parts).max(axis=0))).any()):
        raise ValueError(
            f"{place.name(is_lower)} is lower triangular, but solve_triangular uses the upper "
            "triangle by default, and so only its diagonal; pass lower=True, with trans='C' to "
            "solve with its adjoint, or lower=False if you mean the upper triangle"
        )
    return is_lower[..., None, None]


def require_not_lower(place: Place, matrices: Chunk) -> None:
    """Refuse whole matrices that are lower triangular."""
    if not matrices.size:
        return
    # The first rows of an upper triangle usually show what it is.
    above, _, negligible = _largest_entries(matrices[..., :2, :2])
    if not bool((above > negligible).all()):
        refuse_lower(place, _largest_entries(matrices))


def _is_lower_or_singular(matrices: Chunk, unit: bool) -> bool:
    """Tell whether any matrix is lower triangular or singular, waiting for a GPU only once."""
    singular = (matrices.diagonal(0, -2, -1) == 0).any() & (not unit)
    return bool(matrices.size and singular | _is_lower(_largest_entries(matrices)).any())


def _require_nonsingular(place: Place, triangles: Chunk, first_row: int = 0) -> None:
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
    """Return ``B_i - Σ A_ik X_k``, for the tiles A_ik in ``row`` and the ``solved`` X_k.

    B_i, which is ``rhs``, and each A_ik come as the arguments of `build_tile`.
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
        _require_nonsingular(place, triangle, first_row)
    return backend(triangle).solve_left(
        triangle, eliminate(rhs, row, solved), lower=lower, unit=unit
    )


@one_blas_thread()
@np.errstate(all="ignore")
def substitute_stack(
    place: Place, dtype: np.dtype, lower: bool, unit: bool, checks_side: bool, a: Chunk, b: Chunk
) -> tuple[Chunk]:
    """Solve with each triangle of a stack. The batch axes broadcast."""
    require_dense_chunk(a, "a")
    require_dense_chunk(b, "b")
    a = a.astype(dtype, copy=False)
    # Where the side is checked, the lower triangle is used only if the user's was transposed.
    given = a.swapaxes(-1, -2) if lower else a
    if not (checks_side and backend(a).QUEUES_WORK) or _is_lower_or_singular(given, unit):
        if checks_side:
            require_not_lower(place, given)
        if not unit:
            _require_nonsingular(place, a)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    x = namespace(b).empty((*batch, *b.shape[-2:]), dtype)
    x[...] = b
    return (backend(b).solve_stack(a, x, lower=lower, unit=unit),)
