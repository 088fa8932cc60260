"""Importing this module adds the property ``heat`` to `xarray.DataArray` and `xarray.Dataset`."""

import xarray as _xarray

from daskheat.interop.xarray.accessor import DataArrayHeat
from daskheat.interop.xarray.dataset import DatasetHeat
from daskheat.interop.xarray.eof.mca import MCA
from daskheat.interop.xarray.eof.result import EOF
from daskheat.interop.xarray.filters import RollingExp
from daskheat.interop.xarray.regression.result import Regression
from daskheat.interop.xarray.rolling import Rolling

__all__ = ["EOF", "MCA", "DataArrayHeat", "DatasetHeat", "Regression", "Rolling", "RollingExp"]

_xarray.register_dataarray_accessor("heat")(DataArrayHeat)
_xarray.register_dataset_accessor("heat")(DatasetHeat)
