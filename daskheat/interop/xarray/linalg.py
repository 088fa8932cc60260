"""QR, SVD and least squares of samples by features."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from daskheat import linalg
from daskheat.core.adapter import Array, tokenize
from daskheat.core.arguments import as_flag
from daskheat.decomposition._masked_svd import svd_of_valid
from daskheat.interop.xarray.labels import (
    as_dims,
    axis_of,
    coords_on,
    gap_advice,
    labelled,
    require_aligned,
    require_new,
    stacking_of,
    unitless,
)
from daskheat.linalg._qr.api import QRResult
from daskheat.linalg._svd import SVDResult


class Matrices:
    """A DataArray as a batch of matrices with a row for each sample."""

    def __init__(self, array: xr.DataArray, sample_dim: Any, feature_dims: Any) -> None:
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
        self._array, self._sample, self._features = array, sample_dim, features
        self._batch = [dim for dim in others if dim not in features]
        self._stacking = stacking_of(array, [*self._batch, sample_dim], features, "x")

    def _require_new(self, mode: Hashable) -> None:
        require_new([mode], [*self._array.dims, *self._array.coords], "mode_dim")

    def _factor(
        self, data: Array, dims: list[Hashable], mode: Hashable, *, scaled: bool
    ) -> xr.DataArray:
        array, dims = self._array, self._batch + dims
        numbers = np.arange(data.shape[dims.index(mode)])
        coords = coords_on(array, dims).assign_coords({mode: numbers})
        return labelled(data, dims, coords, array.name, array.attrs if scaled else unitless(array))

    def qr(self, mode: Hashable) -> QRResult:
        """Return the reduced factors along the new dimension ``mode``."""
        self._require_new(mode)
        q, r = linalg.qr(self._stacking.stacked)
        return QRResult(
            self._factor(q, [self._sample, mode], mode, scaled=False),
            self._factor(self._stacking.unstack(r), [mode, *self._features], mode, scaled=True),
        )

    def svd(self, k: int | None, skipna: bool, mode: Hashable) -> SVDResult:
        """Return the thin factors along the new dimension ``mode``."""
        self._require_new(mode)
        a = self._stacking.stacked
        may_skip = as_flag(skipna, "skipna") and a.size and a.dtype.kind in "fc"
        advice = gap_advice(self._sample, self._features)
        u, s, vh = svd_of_valid(a, k, advice) if may_skip else linalg.svd(a, k=k)
        return SVDResult(
            self._factor(u, [self._sample, mode], mode, scaled=False),
            self._factor(s, [mode], mode, scaled=True),
            self._factor(self._stacking.unstack(vh), [mode, *self._features], mode, scaled=False),
        )

    def lstsq(self, b: Any, rcond: float | None) -> xr.DataArray:
        """Return the coefficients that fit ``b`` best."""
        array = self._array
        if not isinstance(b, xr.DataArray):
            raise TypeError(
                f"b must be a DataArray, got a {type(b).__name__}; wrap it as "
                f"xarray.DataArray(b, dims=[{self._sample!r}, ...])"
            )
        if self._sample not in b.dims:
            raise ValueError(f"b must have sample_dim {self._sample!r}, but has only {b.dims}")
        targets = [dim for dim in b.dims if dim != self._sample]
        coords = _merged(
            coords_on(array, self._features), self._features, coords_on(b, targets), targets
        )
        require_aligned(array, b, "b")
        columns = stacking_of(b, [self._sample], targets, "b")
        x = columns.unstack(linalg.lstsq(self._stacking.stacked, columns.stacked, rcond)[0])
        x = self._stacking.unstack(x.transpose(*range(1, x.ndim), 0))
        x = x.transpose(*range(len(targets), x.ndim), *range(len(targets)))
        return labelled(x, self._features + targets, coords, array.name, unitless(array))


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
