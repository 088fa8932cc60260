"""Tilings, windows, stencils and dense linear algebra for Dask arrays on any chunking.

Importing the package adds the property ``heat`` to Dask arrays: ``x.heat.resplit(1)``.
"""

from daskheat import linalg
from daskheat.interop.accessor import register as _register_accessor
from daskheat.resplit import balance, lshape_map, redistribute, resplit, split_axis
from daskheat.tiles.split import SplitTiles
from daskheat.tiles.square_diag import SquareDiagTiles
from daskheat.windows.unfold import unfold

__version__ = "0.1.0"

__all__ = [
    "SplitTiles",
    "SquareDiagTiles",
    "balance",
    "linalg",
    "lshape_map",
    "redistribute",
    "resplit",
    "split_axis",
    "unfold",
]

_register_accessor()
