"""The ``heat`` property of Dask arrays."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from daskheat.cluster.placement import place
from daskheat.core.adapter import Array
from daskheat.core.kinds import array_classes
from daskheat.interop.devices import to_cpu, to_gpu
from daskheat.interop.torch.arrays import to_torch
from daskheat.linalg import (
    cholesky,
    cholesky_factor,
    det,
    eigh,
    eigvalsh,
    gram,
    inv,
    lstsq,
    lu_factor,
    matmul,
    polar,
    qr,
    qr_factor,
    regress,
    slogdet,
    solve,
    solve_triangular,
    svd,
)
from daskheat.tiles.resplit import balance, lshape_map, redistribute, resplit, split_axis
from daskheat.windows.blend import blend_windows
from daskheat.windows.fold import fold
from daskheat.windows.halo.api import halo, trim
from daskheat.windows.mapping import map_windows
from daskheat.windows.rolling.api import reduce_windows, rolling
from daskheat.windows.stencil.api import stencil
from daskheat.windows.unfold import unfold

Result = TypeVar("Result")


def _method(function: Callable[..., Result], position: int = 0) -> Callable[..., Result]:
    """Return a method that passes the accessor's array as the argument at ``position``."""
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())
    subject = parameters.pop(position).name

    @functools.wraps(function)
    def method(self: "HeatAccessor", /, *args: Any, **kwargs: Any) -> Result:
        if len(args) < position:
            return function(*args, **{subject: self._array}, **kwargs)
        return function(*args[:position], self._array, *args[position:], **kwargs)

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
        self._array = array

    def __repr__(self) -> str:
        methods = ", ".join(name for name in dir(self) if not name.startswith("_"))
        return f"<daskheat methods of {self._array.name}: {methods}>"

    # One line a function. Give the position of the array where it does not come first.
    balance = _method(balance)
    blend_windows = _method(blend_windows, position=1)
    cholesky = _method(cholesky)
    cholesky_factor = _method(cholesky_factor)
    det = _method(det)
    eigh = _method(eigh)
    eigvalsh = _method(eigvalsh)
    fold = _method(fold)
    gram = _method(gram)
    halo = _method(halo)
    inv = _method(inv)
    lshape_map = _method(lshape_map)
    lstsq = _method(lstsq)
    lu_factor = _method(lu_factor)
    map_windows = _method(map_windows, position=1)
    matmul = _method(matmul)
    place = _method(place)
    polar = _method(polar)
    qr = _method(qr)
    qr_factor = _method(qr_factor)
    redistribute = _method(redistribute)
    reduce_windows = _method(reduce_windows)
    regress = _method(regress)
    resplit = _method(resplit)
    rolling = _method(rolling)
    slogdet = _method(slogdet)
    solve = _method(solve)
    solve_triangular = _method(solve_triangular)
    split_axis = _method(split_axis)
    stencil = _method(stencil, position=1)
    svd = _method(svd)
    to_cpu = _method(to_cpu)
    to_gpu = _method(to_gpu)
    to_torch = _method(to_torch)
    trim = _method(trim)
    unfold = _method(unfold)


def register() -> None:
    """Add the ``heat`` property to Dask arrays."""

    # Completers read the return annotation, where they will not run a property.
    def heat(array: Array) -> HeatAccessor:
        return HeatAccessor(array)

    for kind in array_classes():
        kind.heat = property(heat, doc=HeatAccessor.__doc__)  # type: ignore[attr-defined]
