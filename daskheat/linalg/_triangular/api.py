"""Triangular solves by tiled substitution."""

import warnings
from functools import partial
from typing import Any

import numpy as np

from daskheat.core.adapter import Array
from daskheat.core.arguments import as_choice, as_int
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
from daskheat.linalg._triangular.kernels import substitute_stack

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
    a: Any, b: Any, *, lower: bool = False, trans: int | str = 0, unit_diagonal: bool = False
) -> Array:
    """Solve ``a @ x = b`` for a triangular matrix, or a batch of them, in any chunks.

    It takes n²k flops. The other triangle of ``a`` is never used. A NaN or an infinity
    elsewhere spreads, as under SciPy's ``check_finite=False``.

    Parameters
    ----------
    a : array_like
        Shape ``(..., n, n)``.
    b : array_like
        Shape ``(n,)`` or ``(..., n, k)``. The leading axes broadcast against ``a``'s.
    lower : bool
        Use the lower triangle of ``a``, not the upper.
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

    See Also
    --------
    cholesky, qr

    Examples
    --------
    >>> import daskheat as dh
    >>> dh.linalg.solve_triangular([[2, 0], [1, 4]], [2, 9], lower=True).compute()
    array([1., 2.])
    """
    (a, b), trans = as_system(a, b), _as_trans(trans)
    if not lower and a.name.startswith("cholesky-") and a.shape[-1] > 1:
        warnings.warn(
            "a is the lower factor from cholesky, of which lower=False reads only the diagonal; "
            "pass lower=True, and trans='C' for its adjoint",
            stacklevel=3,
        )
    dtype, batch = working_dtype(a, b), batch_chunks([b, a])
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
        options, results = [dtype, lower, unit], [((n, k), dtype)]
        (x,) = map_stacks(
            "triangular",
            substitute_stack,
            options,
            [a, columns],
            results,
            budget,
            Place.of(a.shape),
        )
    else:
        (x,) = map_matrices(partial(tiled_substitution, lower=lower, unit=unit), a, columns)
    x = in_chunks(x, [columns, a], within_limit(columns.chunks[-2:], budget), budget)
    return x[..., 0] if b.ndim == 1 else x
