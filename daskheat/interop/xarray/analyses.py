"""The methods that ``DataArray.heat`` and ``Dataset.heat`` share."""

from collections.abc import Hashable
from typing import Any

import xarray as xr

from daskheat.core.kinds import keeps_kind
from daskheat.interop.xarray.eof.api import eof
from daskheat.interop.xarray.eof.result import EOF
from daskheat.interop.xarray.polyfit import polyfit


class Analyses:
    """Whole jobs, each in one call."""

    _data: Any

    @keeps_kind
    def eof(
        self,
        sample_dim: Any,
        k: int,
        *,
        weights: Any = None,
        center: bool = True,
        standardize: bool = False,
        method: str = "auto",
        tol: float | str | None = "auto",
        passes: int | None = None,
        seed: int = 0,
        mode_dim: Hashable = "mode",
    ) -> EOF:
        """Return the ``k`` leading empirical orthogonal functions, lazily.

        Features that are NaN in every sample, and samples that are NaN in every feature, are left
        out and come back as NaN. A Dataset's variables are analysed together.

        Parameters
        ----------
        sample_dim : name or sequence of names
            All other dimensions are features.
        k : int
            The number of modes.
        weights : "coslat" or xarray.DataArray, optional
            What each feature's anomalies are multiplied by. ``"coslat"`` is the square root of
            the cosine of latitude. For a Dataset, a dict or Dataset gives one to each variable.
        center, standardize : bool
            Take off each feature's mean; divide by its standard deviation, over n - 1.
        method : {"auto", "direct", "randomized"}
            As for `daskheat.linalg.svd`. ``"auto"`` iterates where both sides are long.
        tol, passes, seed
            Of the iteration. ``"auto"`` is the dtype's epsilon to the power 2/3, and also gets each
            variance right to three digits. If ``passes`` do not reach ``tol``, the randomized
            method raises, and ``method="auto"`` goes on with a direct one.
        mode_dim : name
            The new dimension, numbered from 0.

        Returns
        -------
        daskheat.xarray.EOF
            Its components have the features' chunks, and its scores the samples', evened out if
            they are ragged, as Zarr needs, joined if they are many and small, and cut if ``k``
            modes would make a block too large.

        Raises
        ------
        ValueError
            When computed, for infinity or any other NaN.

        Examples
        --------
        >>> import daskheat.xarray, numpy as np, xarray as xr
        >>> x = xr.DataArray(np.outer([1, 2, 3], [3, np.nan, 4]), dims=("time", "x"))
        >>> found = x.heat.eof("time", 1).compute()
        >>> found.components.values.round(12), found.explained_variance.values.round(12)
        (array([[0.6, nan, 0.8]]), array([25.]))
        """
        choices = weights, center, standardize, mode_dim, method, tol, passes, seed
        return eof(self._data, sample_dim, k, *choices)

    @keeps_kind
    def polyfit(
        self, dim: Hashable, deg: int, *, skipna: bool | None = True, w: Any = None
    ) -> xr.Dataset:
        """Fit a polynomial along ``dim`` in each cell, in one pass, however ``dim`` is chunked.

        Parameters
        ----------
        dim : name
            A dimension, or a coordinate along one. Its labels may be numbers, datetimes or cftime
            dates. As in xarray, dates count in nanoseconds since 1970.
        deg : int
            The degree.
        skipna : bool
            Leave each cell's NaNs out of its fit. A cell with too few values gets NaN.
        w : array_like or name of a coordinate, optional
            One weight along ``dim`` for each residual, not for its square: the inverse of its
            standard deviation.

        Returns
        -------
        xarray.Dataset
            ``polyfit_coefficients``, which ``xarray.polyval`` takes, and ``polyfit_stderr``, in
            double precision over ``degree`` and the other dimensions, in their chunks. For a
            Dataset each name starts with its variable's.

        See Also
        --------
        daskheat.linalg.regress : Any other design.

        Examples
        --------
        >>> import daskheat.xarray, numpy as np, xarray as xr
        >>> x = xr.DataArray([1, np.nan, 5, 7], coords={"t": [0, 1, 2, 3]})
        >>> x.heat.polyfit("t", 1).polyfit_coefficients.values.round(12)
        array([2., 1.])
        """
        return polyfit(self._data, dim, deg, skipna, w)
