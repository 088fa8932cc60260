"""QR, SVD and least squares of samples by features."""

from collections.abc import Hashable
from typing import Any

import xarray as xr

from daskheat import linalg
from daskheat.core.adapter import tokenize
from daskheat.core.arguments import as_flag
from daskheat.core.kinds import keeps_kind
from daskheat.decomposition._masked_svd import svd_of_valid
from daskheat.interop.xarray.labels import (
    as_dims,
    axis_of,
    coords_on,
    gap_advice,
    labelled,
    over_modes,
    require_aligned,
    require_new,
    stacking_of,
    unitless,
)
from daskheat.linalg._qr.api import QRResult
from daskheat.linalg._svd import SVDResult


def _split_dims(
    array: xr.DataArray, sample_dim: Hashable, feature_dims: Any
) -> tuple[list[Hashable], list[Hashable]]:
    """Return the dimensions of the batch, and those of the features."""
    axis_of(array, sample_dim, "sample_dim")
    others = [dim for dim in array.dims if dim != sample_dim]
    features = others if feature_dims is None else as_dims(array, feature_dims, "feature_dims")
    if sample_dim in features:
        raise ValueError(
            f"feature_dims must not hold sample_dim {sample_dim!r}, got {feature_dims!r}"
        )
    if not features:
        raise ValueError(
            f"there are no feature_dims beside sample_dim {sample_dim!r}; name some of "
            f"{others}, or add one with expand_dims"
        )
    return [dim for dim in others if dim not in features], features


@keeps_kind
def qr(
    array: xr.DataArray,
    sample_dim: Hashable,
    feature_dims: Any = None,
    *,
    mode_dim: Hashable = "mode",
) -> QRResult:
    """Return the reduced QR factors of the matrix of samples by features.

    Parameters
    ----------
    sample_dim : name
        The dimension of the rows.
    feature_dims : name or sequence of names, optional
        Those of the columns, the last running fastest; by default all others. Any that
        remain are a batch.
    mode_dim : name, optional
        The new dimension, numbered from 0.

    Returns
    -------
    Q, R : xarray.DataArray
        Over ``(*batch, sample_dim, mode)`` and ``(*batch, mode, *feature_dims)``, in this
        array's sample and feature chunks.

    See Also
    --------
    daskheat.linalg.qr, svd

    Examples
    --------
    >>> import daskheat.xarray, xarray as xr
    >>> q, r = xr.DataArray([[3.0], [4.0]], dims=("t", "x")).heat.qr("t")
    >>> r.dims, r.values
    (('mode', 'x'), array([[5.]]))
    """
    batch, features = _split_dims(array, sample_dim, feature_dims)
    require_new([mode_dim], [*array.dims, *array.coords], "mode_dim")
    columns = stacking_of(array, [*batch, sample_dim], features, "x")
    q, r = linalg.qr(columns.stacked)
    left = over_modes(q, [*batch, sample_dim, mode_dim], array, mode_dim)
    right = over_modes(columns.unstack(r), [*batch, mode_dim, *features], array, mode_dim)
    left.attrs, right.attrs = unitless(array), array.attrs
    return QRResult(left, right)


@keeps_kind
def svd(
    array: xr.DataArray,
    sample_dim: Hashable,
    feature_dims: Any = None,
    *,
    k: int | None = None,
    skipna: bool = True,
    mode_dim: Hashable = "mode",
) -> SVDResult:
    """Return the thin SVD of the matrix of samples by features, not centred or weighted.

    Parameters
    ----------
    sample_dim, feature_dims, mode_dim
        As for `qr`.
    k : int, optional
        Return only this many leading modes.
    skipna : bool, optional
        Leave out features that are NaN in every sample, and samples that are NaN in every
        feature; ``Vh`` and ``U`` are NaN there. Modes past the number of those left are zero
        in all three factors. A member of a batch with nothing left is NaN in all three.

    Returns
    -------
    U, S, Vh : xarray.DataArray
        Over ``(*batch, sample_dim, mode)``, ``(*batch, mode)`` and
        ``(*batch, mode, *feature_dims)``, in this array's sample and feature chunks.

    Raises
    ------
    numpy.linalg.LinAlgError
        When computed, for infinity, for any NaN that is not left out, or if all is NaN.

    See Also
    --------
    daskheat.linalg.svd, qr

    Notes
    -----
    Each member of a batch has its own mask. Signs are those of `daskheat.linalg.svd` on the valid
    samples and features alone. ``skipna=True`` costs two more QR factorizations, of ``U``'s size
    and of ``Vh``'s.

    Examples
    --------
    >>> import daskheat.xarray, numpy as np, xarray as xr
    >>> x = xr.DataArray([[3.0, np.nan], [4.0, np.nan]], dims=("t", "x"))
    >>> u, s, vh = x.heat.svd("t", k=1)
    >>> s.values.round(12), vh.values.round(12)
    (array([5.]), array([[ 1., nan]]))
    """
    batch, features = _split_dims(array, sample_dim, feature_dims)
    require_new([mode_dim], [*array.dims, *array.coords], "mode_dim")
    columns = stacking_of(array, [*batch, sample_dim], features, "x")
    a, advice = columns.stacked, gap_advice(sample_dim, features)
    may_skip = as_flag(skipna, "skipna") and a.size and a.dtype.kind in "fc"
    u, s, vh = svd_of_valid(a, k, advice) if may_skip else linalg.svd(a, k=k)
    left = over_modes(u, [*batch, sample_dim, mode_dim], array, mode_dim)
    values = over_modes(s, [*batch, mode_dim], array, mode_dim)
    right = over_modes(columns.unstack(vh), [*batch, mode_dim, *features], array, mode_dim)
    left.attrs, values.attrs, right.attrs = unitless(array), array.attrs, unitless(array)
    return SVDResult(left, values, right)


@keeps_kind
def lstsq(
    array: xr.DataArray, b: xr.DataArray, sample_dim: Hashable, *, rcond: float | None = None
) -> xr.DataArray:
    """Return the coefficients of this array's features that fit ``b`` best.

    Parameters
    ----------
    b : xarray.DataArray
        It must have this array's labels along ``sample_dim``, and share no other dimension.
    sample_dim : name
        The dimension to fit along. All others of this array are features.
    rcond : float, optional
        As for `daskheat.linalg.lstsq`.

    Returns
    -------
    xarray.DataArray
        The minimum-norm solution, over the features and then ``b``'s other dimensions, in
        their chunks.

    See Also
    --------
    daskheat.linalg.lstsq : Also gives the residuals and the rank.

    Notes
    -----
    A NaN in ``b`` spoils only its own coefficients, so a land mask carries over. The result takes
    coordinates from both operands, and drops scalar ones that differ.

    Examples
    --------
    >>> import daskheat.xarray, xarray as xr
    >>> design = xr.DataArray([[1, 0], [1, 1], [1, 2]], dims=("t", "term"))
    >>> design.heat.lstsq(xr.DataArray([1, 3, 5], dims="t"), "t").values.round(12)
    array([1., 2.])
    """
    _, features = _split_dims(array, sample_dim, None)
    if not isinstance(b, xr.DataArray):
        raise TypeError(
            f"b must be a DataArray, got a {type(b).__name__}; wrap it as "
            f"xarray.DataArray(b, dims=[{sample_dim!r}, ...])"
        )
    if sample_dim not in b.dims:
        raise ValueError(f"b must have sample_dim {sample_dim!r}, but has only {b.dims}")
    targets = [dim for dim in b.dims if dim != sample_dim]
    design = stacking_of(array, [sample_dim], features, "x")
    columns = stacking_of(b, [sample_dim], targets, "b")
    coords = _merged(coords_on(array, features), features, coords_on(b, targets), targets)
    require_aligned(array, b, "b")
    x = columns.unstack(linalg.lstsq(design.stacked, columns.stacked, rcond)[0])
    x = design.unstack(x.transpose(*range(1, x.ndim), 0))
    x = x.transpose(*range(len(targets), x.ndim), *range(len(targets)))
    return labelled(x, features + targets, coords, array.name, unitless(array))


def _merged(
    ours: xr.Dataset, features: list[Hashable], theirs: xr.Dataset, targets: list[Hashable]
) -> xr.Dataset:
    """Join the coordinates of both operands. Scalars that differ go, as in arithmetic."""
    differing = []
    for name in [*features, *ours.coords]:
        if name not in targets and name not in theirs.coords:
            continue
        pair = ours.variables.get(name), theirs.variables.get(name)
        scalars = [variable for variable in pair if variable is not None and not variable.ndim]
        if len(scalars) < 2:
            raise ValueError(
                f"{name!r} names a dimension or coordinate of both the features and b, and the "
                f"coefficients need both; use b.rename({{{name!r}: ...}})"
            )
        one, other = scalars
        lazy = one.chunks is not None or other.chunks is not None
        if not (tokenize(one.data) == tokenize(other.data) if lazy else one.equals(other)):
            differing.append(name)
    return ours.assign_coords(theirs.coords).drop_vars(differing)
