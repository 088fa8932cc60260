"""Triangular solves by blocks: ``X_i = A_ii⁻¹ (B_i - Σ A_ik X_k)``, over the X_k solved so far.

Golub and Van Loan, Matrix Computations, 4th edition, section 3.1.
"""

from collections.abc import Sequence
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace, require_dense_chunk
from daskheat.backends.threads import one_blas_thread
from daskheat.core.adapter import Array, List, TaskRef, map_blocks, meta_like
from daskheat.core.arguments import as_choice, as_int, in_host_memory
from daskheat.core.graph import Graph
from daskheat.core.kinds import keeps_kind
from daskheat.core.rechunk import empty_array
from daskheat.core.tasks import after
from daskheat.indexing.cuts import spans
from daskheat.linalg._matrix.batches import (
    batch_chunks,
    in_chunks,
    is_small_batch,
    map_matrices,
    map_stacks,
)
from daskheat.linalg._matrix.kernels.places import Place, lstsq_advice
from daskheat.linalg._matrix.kernels.regions import Region
from daskheat.linalg._matrix.kernels.tiles import build_tile, read_tile
from daskheat.linalg._matrix.operands import (
    as_system,
    tile_budget,
    without_thin_chunks,
    working_dtype,
)
from daskheat.linalg._matrix.plan import within_limit
from daskheat.linalg._matrix.schedule import (
    owned_sides,
    pass_tiles,
    square_tiles,
    strip_widths,
    update_runs,
)
from daskheat.linalg._matrix.strips import Regions, Strip, emit_matrix

_TRANSPOSES = ("N", "T", "C")
# The check reads this many cells at a time, since it can usually stop after the first few.
_SLAB_CELLS = 2**15
# Entries up to this many epsilons of the diagonal are rounding errors, such as an inverse leaves.
_NEGLIGIBLE = 256


def _as_trans(trans: Any) -> str:
    if isinstance(trans, str):
        return as_choice(trans, "trans", _TRANSPOSES)
    number = int(trans) if isinstance(trans, bool | np.bool_) else as_int(trans, "trans")
    if number not in range(3):
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', got {trans!r}")
    return _TRANSPOSES[number]


@keeps_kind
def solve_triangular(
    a: Any, b: Any, *, lower: bool | None = None, trans: int | str = 0, unit_diagonal: bool = False
) -> Array:
    """Solve ``a @ x = b`` for a triangular matrix, or a batch of them, in any chunks.

    It takes n²k flops. The other triangle of ``a`` never enters the result. A NaN or an infinity
    elsewhere spreads, as under SciPy's ``check_finite=False``.

    Parameters
    ----------
    a : array_like
        Shape ``(..., n, n)``.
    b : array_like
        Shape ``(n,)`` or ``(..., n, k)``. The leading axes broadcast against ``a``'s.
    lower : bool, optional
        Use the lower triangle of ``a``, not the upper. The default is the upper one too, but
        refuses a lower triangular matrix. For that it needs all chunks of ``a``, where
        ``lower=False`` needs half.
    trans : {0, 1, 2, "N", "T", "C"}
        Solve with ``a``, its transpose or its conjugate transpose.
    unit_diagonal : bool
        Take the diagonal to be ones, whatever it holds.

    Returns
    -------
    dask.array.Array
        Shape ``(..., n)`` or ``(..., n, k)``, in ``b``'s row and column chunks.

    Raises
    ------
    numpy.linalg.LinAlgError
        If ``a`` is not square or, when computed, has an exact zero on its diagonal.
    ValueError
        If ``lower`` is not given, and a matrix has entries below its diagonal and none above. For
        a lazy ``a``, when computed.

    See Also
    --------
    cholesky, qr

    Examples
    --------
    >>> import daskheat as dh
    >>> dh.linalg.solve_triangular([[2, 0], [1, 4]], [2, 9], lower=True).compute()
    array([1., 2.])
    """
    given = a
    a, b = as_system(a, b)
    trans = _as_trans(trans)
    dtype, batch = working_dtype(a, b), batch_chunks([b, a])
    unchecked = [a] if lower is None and not in_host_memory(given) else []
    if lower is None and not unchecked:
        require_not_lower(Place.of(a.shape, (0,) * (a.ndim - 2)), np.asarray(given))
    if not b.size or not all(map(sum, batch)):
        return empty_array(b.astype(dtype), (*batch, *b.chunks[-2:]))
    lower, unit = bool(lower), bool(unit_diagonal)
    if trans != "N":
        a, lower = a.swapaxes(-1, -2), not lower
    if trans == "C" and a.dtype.kind == "c":
        a = a.conj()
    columns = b[:, None] if b.ndim == 1 else b
    (n, k), budget = columns.shape[-2:], tile_budget(dtype, a, b)
    if is_small_batch(max(a.shape, b.shape, key=len), n * max(n, k), budget):
        options, results = [dtype, lower, unit, bool(unchecked)], [((n, k), dtype)]
        place = Place.of(a.shape)
        (x,) = map_stacks(
            "triangular", substitute_stack, options, [a, columns], results, budget, place
        )
    else:
        solve = partial(tiled_substitution, lower=lower, unit=unit)
        (x,) = map_matrices(solve, a, columns, *unchecked)
    x = in_chunks(x, [columns, a], within_limit(columns.chunks[-2:], budget), budget)
    return x[..., 0] if b.ndim == 1 else x


def _side_check(place: Place, a: Array) -> Array:
    """Return a 1 x 1 array that raises when computed, if ``a`` is lower triangular.

    The tile where substitution starts is checked first. It usually has an entry above the
    diagonal, and the tasks of all other tiles then return at once.
    """
    heights, widths = pass_tiles(a.chunks, tile_budget(working_dtype(a), a))
    graph = Graph([a], "triangular-side", place, heights, widths)
    source = Regions(graph, a, a.dtype)
    found: list[TaskRef] = []
    for rows, columns in product(spans(heights)[::-1], spans(widths)[::-1]):
        work = source.read(rows, columns), rows.start - columns.start, found[0] if found else None
        found.append(graph.add("triangular-look", (len(found),), sides_of_tile, *work))
    graph.add("triangular-side", (0, 0), refuse_lower, place, *found)
    return graph.array("triangular-side", ((1,), (1,)), meta_like(a, bool))


def tiled_substitution(
    place: Place, a: Array, b: Array, *unchecked: Array, lower: bool, unit: bool
) -> list[Array]:
    """Return the solution of one system, in ``b``'s chunks.

    ``unchecked`` is ``a`` as the user gave it, if that needs a `_side_check`. Only the finished
    blocks wait for the check: if the substitution did, all of ``a`` would be in memory at once.
    """
    dtype = working_dtype(a, b)
    budget = tile_budget(dtype, a, b)
    chunks = within_limit(b.chunks, budget)
    a, b = without_thin_chunks(a), without_thin_chunks(b)
    sizes = square_tiles(a.chunks[0], budget, b.shape[1])
    widths = strip_widths(b.chunks[1], sizes, max(sizes), budget)
    layout = chunks, sizes, widths, budget
    graph = Graph([a, b], "triangular", lower, unit, layout, place, owned=owned_sides(b.shape))
    panels = Strip.of(graph, "triangular", [a], sizes, dtype)
    strips = Strip.of(graph, "triangular", [b], widths, dtype)
    tiles = spans(sizes)
    if not lower:
        tiles, panels = tiles[::-1], panels[::-1]
    tile_of_a = cache(lambda i, k: List(*panels[k].read([tiles[i]])))
    for j, strip in enumerate(strips):
        solved: list[TaskRef] = []
        for i, rows in enumerate(tiles):
            reads = [len(run) * (len(rows) + widths[j]) for run in tiles[:i]]
            for run in update_runs(reads, len(rows) * widths[j], max(sizes), budget):
                row, known = List(*(tile_of_a(i, k) for k in run)), List(*(solved[k] for k in run))
                work: tuple[Any, ...] = List(*strip.read([rows])), row, known
                numbers = (i, j, run.stop), (i, j)
                if run.stop < i:
                    result = graph.add_tile("triangular-update", *numbers, eliminate, *work)
                else:
                    work += tile_of_a(i, i), place, rows.start, lower, unit
                    result = graph.add_tile("triangular-tile", *numbers, substitute, *work)
                strip.write([rows], result)
            solved.append(result)
    meta = meta_like(b, dtype)
    x = emit_matrix(graph, "solve-triangular", strips, chunks, meta)
    for given in unchecked:
        x = map_blocks(after, _side_check(place, given), x, chunks=chunks, meta=meta)
    return [x]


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
