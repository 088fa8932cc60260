"""Regression of many targets on one design."""

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from daskheat.backends.chunks import Chunk
from daskheat.core.adapter import Array, meta_like
from daskheat.core.arguments import (
    as_dense,
    as_flag,
    in_host_memory,
    require_known_chunks,
    require_same_device,
)
from daskheat.core.kinds import keeps_kind
from daskheat.linalg._matrix.operands import as_matrices, working_dtype
from daskheat.linalg._regress.graph import fit_columns
from daskheat.linalg._regress.kernels.fits import Model


class RegressionResult(NamedTuple):
    """What `regress` returns."""

    coef: Any
    stderr: Any
    rss: Any
    dof: Any


def _checked(weights: Chunk) -> Chunk:
    if not bool(((weights >= 0) & (weights < np.inf)).all()):
        raise ValueError("weights must be finite and not negative; a weight of 0 leaves a row out")
    return weights


def _require_same_rows(a: Array, other: Array, name: str) -> None:
    if math.isnan(a.shape[0]) and math.isnan(other.shape[0]):
        if a.numblocks[0] == other.numblocks[0]:
            return
    elif a.shape[0] == other.shape[0]:
        return
    require_known_chunks(a, "a")
    require_known_chunks(other, name)
    raise ValueError(f"{name} must have a's {a.shape[0]} rows, got shape {other.shape}")


def as_weights(weights: Any, a: Array, name: str = "weights") -> Array:
    """Return one weight for each row of ``a`` as a column. Those in memory are checked now."""
    array = as_dense(weights, name)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be real numbers, got dtype {array.dtype}")
    if array.ndim != 1:
        raise ValueError(f"{name} must have one entry for each row, got shape {array.shape}")
    _require_same_rows(a, array, name)
    if in_host_memory(weights):
        _checked(np.asarray(weights))
    return array.map_blocks(_checked, meta=meta_like(array))[:, None]


@keeps_kind
def regress(
    a: Any, b: Any, *, weights: Any = None, ridge: float = 0, skipna: bool = False
) -> RegressionResult:
    """Fit each column of ``b`` to the columns of ``a`` by least squares, with standard errors.

    It minimizes ``Σ weights · |b - a x|² + ridge · |x|²`` in double precision, by orthogonal
    transformations. Each chunk is read once and let go, however the rows are chunked.

    Parameters
    ----------
    a : array_like
        The design, of shape ``(m, n)``. No constant term is added.
    b : array_like
        Shape ``(m,)`` or ``(m, k)``. Row chunks of unknown sizes must match in all arguments.
    weights : array_like, optional
        Shape ``(m,)``: the inverse variances, up to a factor. A row of weight 0 is left out.
    ridge : float
        The penalty, on every coefficient.
    skipna : bool
        Leave a column's NaN rows out of its own fit, and rows with NaN in ``a`` out of all.

    Returns
    -------
    coef, stderr : dask.array.Array
        Shape ``(n,)`` or ``(n, k)``, in ``b``'s column chunks, cut further if a block would be too
        large. The errors take the noise to be independent, with a variance of ``rss / dof`` over
        the weight. A ridge's bias is left out.
    rss : dask.array.Array
        The weighted sum of squared residuals, of shape ``()`` or ``(k,)``.
    dof : dask.array.Array
        The rows used less n, in float64; with a ridge, less the trace of the hat matrix.

    Notes
    -----
    A column gets NaN in all four if its rows hold NaN or infinity, or are too few or too alike to
    determine the coefficients. Without a ridge, that includes terms that are collinear but for the
    rounding of ``a``'s own dtype. With exactly n rows, only its ``stderr`` is NaN.

    See Also
    --------
    lstsq : The minimum-norm solution, for a design of any rank.

    Examples
    --------
    >>> import daskheat as dh, numpy as np
    >>> design, b = np.vander([0.0, 1, 2, 3], 2), [1, np.nan, 5, 7]
    >>> fit = dh.linalg.regress(design, b, skipna=True)
    >>> fit.coef.compute().round(12), float(fit.dof)
    (array([2., 1.]), 1.0)
    """
    a, b = as_matrices(a, batch=False), as_dense(b, "b")
    if b.ndim not in (1, 2):
        raise ValueError(f"b must have one or two dimensions, got shape {b.shape}; reshape it")
    require_same_device(a=a, b=b)
    require_known_chunks(a, "a", [1])
    require_known_chunks(b, "b", range(1, b.ndim))
    _require_same_rows(a, b, "b")
    if not a.shape[1]:
        raise ValueError(f"a must have at least one column, got shape {a.shape}")
    if isinstance(ridge, bool) or not isinstance(ridge, Real):
        raise TypeError(f"ridge must be a real number, got {ridge!r}")
    if not 0 <= float(ridge) < math.inf:
        raise ValueError(f"ridge must be finite and not negative, got {ridge!r}")
    model = Model(working_dtype(a, b), as_flag(skipna, "skipna"), float(ridge))
    column = None if weights is None else as_weights(weights, a)
    found = fit_columns(a, b[:, None] if b.ndim == 1 else b, column, model)
    return RegressionResult(*(x[..., 0] if b.ndim == 1 else x for x in found))
