"""Tilings, windows, stencils, FFTs and linear algebra for Dask arrays on any chunking.

Importing the package adds the property ``heat`` to Dask arrays: ``x.heat.resplit(1)``.
"""

from daskheat import fft, linalg
from daskheat.acceleration.switch import accelerate
from daskheat.cluster.collectives import all_gather, all_reduce, reduce_scatter
from daskheat.cluster.placement import place
from daskheat.cluster.shapes import CollectiveShape
from daskheat.core.serializers import register as _register_serializer
from daskheat.interop.accessor import register as _register_accessor
from daskheat.interop.devices import to_cpu, to_gpu
from daskheat.interop.torch.arrays import from_torch, to_torch
from daskheat.interop.torch.torch_kernel import torch_kernel
from daskheat.tiles.block_grid import BlockGrid
from daskheat.tiles.resplit import balance, lshape_map, redistribute, resplit, split_axis
from daskheat.tiles.split_tiles import SplitTiles
from daskheat.tiles.square_diag_tiles import SquareDiagTiles
from daskheat.windows.blend import blend_windows
from daskheat.windows.convolution.api import convolve
from daskheat.windows.fold import fold
from daskheat.windows.halo.api import halo, trim
from daskheat.windows.halo.boundaries import Profile
from daskheat.windows.mapping import map_windows
from daskheat.windows.rolling.api import reduce_windows, rolling
from daskheat.windows.rolling.exponential import rolling_exp
from daskheat.windows.stencil.api import stencil
from daskheat.windows.unfold import unfold

__version__ = "0.1.0"

__all__ = [
    "BlockGrid",
    "CollectiveShape",
    "Profile",
    "SplitTiles",
    "SquareDiagTiles",
    "accelerate",
    "all_gather",
    "all_reduce",
    "balance",
    "blend_windows",
    "convolve",
    "fft",
    "fold",
    "from_torch",
    "halo",
    "linalg",
    "lshape_map",
    "map_windows",
    "place",
    "redistribute",
    "reduce_scatter",
    "reduce_windows",
    "resplit",
    "rolling",
    "rolling_exp",
    "split_axis",
    "stencil",
    "to_cpu",
    "to_gpu",
    "to_torch",
    "torch_kernel",
    "trim",
    "unfold",
]

_register_accessor()
_register_serializer()
