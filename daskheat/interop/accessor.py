"""The ``heat`` property of Dask arrays."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from daskheat import fft as fourier
from daskheat import linalg
from daskheat.cluster.placement import place
from daskheat.core.adapter import Array
from daskheat.core.kinds import array_classes
from daskheat.interop.devices import to_cpu, to_gpu
from daskheat.interop.torch.arrays import to_torch
from daskheat.tiles.resplit import balance, lshape_map, redistribute, resplit, split_axis
from daskheat.windows.blend import blend_windows
from daskheat.windows.convolution.api import convolve
from daskheat.windows.fold import fold
from daskheat.windows.halo.api import halo, trim
from daskheat.windows.mapping import map_windows
from daskheat.windows.rolling.api import reduce_windows, rolling
from daskheat.windows.rolling.exponential import rolling_exp
from daskheat.windows.stencil.api import stencil
from daskheat.windows.unfold import unfold

Result = TypeVar("Result")


def as_method(function: Callable[..., Result], position: int = 0) -> Callable[..., Result]:
    """Return a method that passes the accessor's ``_data`` as the argument at ``position``."""
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())
    subject = parameters.pop(position).name

    @functools.wraps(function)
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Result:
        if len(args) < position:
            return function(*args, **{subject: self._data}, **kwargs)
        return function(*args[:position], self._data, *args[position:], **kwargs)

    receiver = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    method.__signature__ = signature.replace(parameters=[receiver, *parameters])  # type: ignore[attr-defined]
    return method


class HeatAccessor:
    """daskheat's functions as methods: ``x.heat.resplit(1)`` is ``daskheat.resplit(x, 1)``.

    Examples
    --------
    >>> import dask.array as da, daskheat
    >>> da.ones((4, 6), chunks=(2, 6)).heat.resplit(1).heat.split_axis()
    1
    """

    def __init__(self, array: Array) -> None:
        self._data = array

    def __repr__(self) -> str:
        methods = ", ".join(name for name in dir(self) if not name.startswith("_"))
        return f"<daskheat methods of {self._data.name}: {methods}>"

    # One line a function. Give the position of the array where it does not come first.
    aslinearoperator = as_method(linalg.aslinearoperator)
    balance = as_method(balance)
    blend_windows = as_method(blend_windows, position=1)
    cg = as_method(linalg.cg)
    cholesky = as_method(linalg.cholesky)
    cholesky_factor = as_method(linalg.cholesky_factor)
    cond = as_method(linalg.cond)
    convolve = as_method(convolve)
    det = as_method(linalg.det)
    eigh = as_method(linalg.eigh)
    eigvalsh = as_method(linalg.eigvalsh)
    fft = as_method(fourier.fft)
    fft2 = as_method(fourier.fft2)
    fftn = as_method(fourier.fftn)
    fold = as_method(fold)
    gram = as_method(linalg.gram)
    halo = as_method(halo)
    ifft = as_method(fourier.ifft)
    ifft2 = as_method(fourier.ifft2)
    ifftn = as_method(fourier.ifftn)
    inv = as_method(linalg.inv)
    irfft = as_method(fourier.irfft)
    irfft2 = as_method(fourier.irfft2)
    irfftn = as_method(fourier.irfftn)
    lshape_map = as_method(lshape_map)
    lstsq = as_method(linalg.lstsq)
    lu_factor = as_method(linalg.lu_factor)
    map_windows = as_method(map_windows, position=1)
    matmul = as_method(linalg.matmul)
    matrix_power = as_method(linalg.matrix_power)
    matrix_rank = as_method(linalg.matrix_rank)
    norm = as_method(linalg.norm)
    pinv = as_method(linalg.pinv)
    place = as_method(place)
    polar = as_method(linalg.polar)
    qr = as_method(linalg.qr)
    qr_factor = as_method(linalg.qr_factor)
    redistribute = as_method(redistribute)
    reduce_windows = as_method(reduce_windows)
    regress = as_method(linalg.regress)
    resplit = as_method(resplit)
    rfft = as_method(fourier.rfft)
    rfft2 = as_method(fourier.rfft2)
    rfftn = as_method(fourier.rfftn)
    rolling = as_method(rolling)
    rolling_exp = as_method(rolling_exp)
    slogdet = as_method(linalg.slogdet)
    solve = as_method(linalg.solve)
    solve_triangular = as_method(linalg.solve_triangular)
    split_axis = as_method(split_axis)
    stencil = as_method(stencil, position=1)
    svd = as_method(linalg.svd)
    svdvals = as_method(linalg.svdvals)
    to_cpu = as_method(to_cpu)
    to_gpu = as_method(to_gpu)
    to_torch = as_method(to_torch)
    trim = as_method(trim)
    unfold = as_method(unfold)


def register() -> None:
    """Add the ``heat`` property to Dask arrays."""

    # Completers read the return annotation, where they will not run a property.
    def heat(array: Array) -> HeatAccessor:
        return HeatAccessor(array)

    for kind in array_classes():
        kind.heat = property(heat, doc=HeatAccessor.__doc__)  # type: ignore[attr-defined]
