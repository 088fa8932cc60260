"""Tilings, windows, stencils and dense linear algebra for Dask arrays on any chunking.

Importing the package adds the property ``heat`` to Dask arrays: ``x.heat.resplit(1)``.
"""

from daskheat import linalg
from daskheat.interop.accessor import register as _register_accessor
from daskheat.resplit import balance, lshape_map, redistribute, resplit, split_axis
from daskheat.tiles.block_grid import BlockGrid
from daskheat.tiles.split import SplitTiles
from daskheat.tiles.square_diag import SquareDiagTiles
from daskheat.windows.fold import fold
from daskheat.windows.halo import halo, trim
from daskheat.windows.mapping import map_windows
from daskheat.windows.reductions import reduce_windows
from daskheat.windows.stencil import stencil
from daskheat.windows.unfold import unfold

__version__ = "0.1.0"

__all__ = [
    "BlockGrid",
    "SplitTiles",
    "SquareDiagTiles",
    "balance",
    "fold",
    "halo",
    "linalg",
    "lshape_map",
    "map_windows",
    "redistribute",
    "reduce_windows",
    "resplit",
    "split_axis",
    "stencil",
    "trim",
    "unfold",
]

_register_accessor()
