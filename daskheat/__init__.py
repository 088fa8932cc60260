"""Tilings, windows, stencils and dense linear algebra for Dask arrays on any chunking.

Importing the package adds the property ``heat`` to Dask arrays: ``x.heat.resplit(1)``.
"""

from daskheat.interop.accessor import register as _register_accessor
from daskheat.resplit import balance, lshape_map, redistribute, resplit, split_axis
from daskheat.tiles.split import SplitTiles
from daskheat.tiles.square_diag import SquareDiagTiles

__version__ = "0.1.0"

__all__ = [
    "SplitTiles",
    "SquareDiagTiles",
    "balance",
    "lshape_map",
    "redistribute",
    "resplit",
    "split_axis",
]

_register_accessor()
