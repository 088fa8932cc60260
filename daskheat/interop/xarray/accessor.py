"""The methods of ``DataArray.heat``."""

from collections.abc import Callable, Hashable
from typing import Any

import xarray as xr

from daskheat.core.kinds import keeps_kind
from daskheat.interop.xarray.analyses import Analyses
from daskheat.interop.xarray.blending import ArrayBlending
from daskheat.interop.xarray.labels import axis_of, labelled, lazy_data
from daskheat.interop.xarray.linalg import Matrices
from daskheat.interop.xarray.rolling import RollingMethod
from daskheat.interop.xarray.stencils import ArrayStencils
from daskheat.interop.xarray.windows import NamedWindows, require_known
from daskheat.linalg._qr.api import QRResult
from daskheat.linalg._svd import SVDResult
from daskheat.tiles.resplit import resplit


class DataArrayHeat(Analyses, ArrayBlending, ArrayStencils, RollingMethod):
    """daskheat's functions by dimension name, as ``DataArray.heat``.

    Every result is backed by Dask, whatever backs the input, and no call computes anything.
    """

    def __init__(self, array: xr.DataArray) -> None:
        self._data: xr.DataArray = array

    @keeps_kind
    def resplit(
        self, dim: Hashable | None, parts: int | None = None, *, method: str | None = None
    ) -> xr.DataArray:
        """Return the array in ``parts`` balanced chunks along ``dim``, and one along the others.

        Lazy coordinates get the same chunks. ``dim=None`` gives a single chunk.

        See Also
        --------
        daskheat.resplit : Describes ``parts`` and ``method``.

        Examples
        --------
        >>> import daskheat.xarray, numpy as np, xarray as xr
        >>> xr.DataArray(np.ones((4, 5)), dims=("y", "x")).heat.resplit("x", 2).chunks
        ((4,), (3, 2))
        """
        array = self._data
        axis = None if dim is None else axis_of(array, dim, "dim")
        require_known(array, array.dims, "array")
        data = resplit(lazy_data(array), axis, parts, method=method)
        return labelled(data, array.dims, array.coords.to_dataset(), array.name, array.attrs)

    @keeps_kind
    def unfold(
        self,
        dim: Any,
        size: Any,
        step: Any = 1,
        *,
        window_dim: Any = None,
        label: Any = "start",
        cover: bool = False,
    ) -> xr.DataArray:
        """Return the whole windows along ``dim``, chunked as by `daskheat.unfold`.

        Parameters
        ----------
        dim : name or sequence of names
            The dimensions to slide along. They then count windows.
        size, step : int or dict by name
            The windows' length, and the distance between their starts.
        window_dim : name or dict by name, optional
            The new last dimensions, by default ``"<dim>_window"``.
        label : {"start", "center", "end"} or dict by name, optional
            The cell whose coordinates a window takes. The centre is cell ``size // 2``.
        cover : bool, optional
            Add a last window flush with the end, where cells would be left over there.

        See Also
        --------
        daskheat.unfold, reduce_windows, map_windows

        Examples
        --------
        >>> import daskheat.xarray, xarray as xr
        >>> x = xr.DataArray([1, 2, 3, 4], coords={"t": [10, 20, 30, 40]})
        >>> windows = x.heat.unfold("t", 3, label="end")
        >>> windows.dims, windows.t.values
        (('t', 't_window'), array([30, 40]))
        """
        return NamedWindows(self._data, dim, size, step, label).unfold(window_dim, cover)

    @keeps_kind
    def reduce_windows(
        self,
        op: str,
        dim: Any,
        size: Any,
        step: Any = 1,
        *,
        label: Any = "start",
        ddof: float = 0,
        q: float | None = None,
    ) -> xr.DataArray:
        """Return ``op`` of each whole window, placed, labelled and chunked as by `unfold`.

        See Also
        --------
        daskheat.reduce_windows : Describes ``op``, ``ddof`` and ``q``.

        Examples
        --------
        >>> import daskheat.xarray, xarray as xr
        >>> xr.DataArray([1, 2, 4], dims="t").heat.reduce_windows("mean", "t", 2).values
        array([1.5, 3. ])
        """
        return NamedWindows(self._data, dim, size, step, label).reduce(op, ddof, q)

    @keeps_kind
    def map_windows(
        self,
        func: Callable[..., Any],
        dim: Any,
        size: Any,
        step: Any = 1,
        *,
        core_dims: Any = (),
        out_dims: Any = (),
        label: Any = "start",
        cover: bool = False,
        **kwargs: Any,
    ) -> xr.DataArray:
        """Return ``func`` of each whole window, placed, labelled and chunked as by `unfold`.

        Parameters
        ----------
        func : callable
            Maps a bare array ``(batch, *core, *window)`` to one ``(batch, *out)``.
        core_dims : name or sequence of names, optional
            Dimensions that come whole with each window, and are gone from the result.
        out_dims : name, sequence of names or dict of lengths by name, optional
            The dimensions of one window's result, appended in one chunk. A core dimension that
            returns with the same length keeps its coordinates.
        **kwargs
            ``out_shape``, ``dtype`` and ``batch_size``; the rest goes to ``func``.

        See Also
        --------
        daskheat.map_windows

        Examples
        --------
        >>> import daskheat.xarray, numpy as np, xarray as xr
        >>> x = xr.DataArray([1, 9, 2, 3], dims="t")
        >>> x.heat.map_windows(np.sort, "t", 3, out_dims="order").values
        array([[1, 2, 9],
               [2, 3, 9]])
        """
        windows = NamedWindows(self._data, dim, size, step, label)
        return windows.map(func, core_dims, out_dims, cover, kwargs)

    @keeps_kind
    def qr(
        self, sample_dim: Hashable, feature_dims: Any = None, *, mode_dim: Hashable = "mode"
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
        return Matrices(self._data, sample_dim, feature_dims).qr(mode_dim)

    @keeps_kind
    def svd(
        self,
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

        Examples
        --------
        >>> import daskheat.xarray, numpy as np, xarray as xr
        >>> x = xr.DataArray([[3.0, np.nan], [4.0, np.nan]], dims=("t", "x"))
        >>> u, s, vh = x.heat.svd("t", k=1)
        >>> s.values.round(12), vh.values.round(12)
        (array([5.]), array([[ 1., nan]]))
        """
        return Matrices(self._data, sample_dim, feature_dims).svd(k, skipna, mode_dim)

    @keeps_kind
    def lstsq(
        self, b: xr.DataArray, sample_dim: Hashable, *, rcond: float | None = None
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

        Examples
        --------
        >>> import daskheat.xarray, xarray as xr
        >>> design = xr.DataArray([[1, 0], [1, 1], [1, 2]], dims=("t", "term"))
        >>> design.heat.lstsq(xr.DataArray([1, 3, 5], dims="t"), "t").values.round(12)
        array([1., 2.])
        """
        return Matrices(self._data, sample_dim, None).lstsq(b, rcond)
