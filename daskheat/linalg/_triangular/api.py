"""Triangular solves by tiled substitution."""

from functools import partial
from typing import Any

import numpy as np

from daskheat.core.adapter import Array
from daskheat.core.arguments import as_choice, as_int, in_host_memory
from daskheat.core.kinds import keeps_kind
from daskheat.core.rechunk import empty_array
from daskheat.linalg._matrix.batches import (
    batch_chunks,
    in_chunks,
    is_small_batch,
    map_matrices,
    map_stacks,
)
from daskheat.linalg._matrix.budgets import tile_budget
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.operands import as_system, working_dtype
from daskheat.linalg._matrix.plan import within_limit
from daskheat.linalg._triangular.graph import tiled_substitution
from daskheat.linalg._triangular.kernels import require_not_lower, substitute_stack

_TRANSPOSES = ("N", "T", "C")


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
