"""The modules that play CuPy's, and their places in `sys.modules`."""

import sys
from types import ModuleType

import numpy as np
import scipy.special

from tests.support import cupy_surface as surface
from tests.support.standin import cublas, cusolver, cusparse
from tests.support.standin.array import DeviceArray, Ufunc, offer, xp


def _on_device(*arrays):
    return all(isinstance(array, DeviceArray) for array in arrays)


def _first_on_device(first, *_):
    return _on_device(first)


def _no_sequence(first=None, *_):
    return not isinstance(first, list | tuple)


_ACCEPTS = {
    **{name: _no_sequence for name in surface.FUNCTIONS if name not in surface.OF_SEQUENCES},
    **dict.fromkeys(
        ("where", "clip", "moveaxis", "broadcast_to", "repeat", "cumsum", "copyto"),
        _first_on_device,
    ),
    **dict.fromkeys(("qr", "svd", "cholesky"), _first_on_device),
    **dict.fromkeys(("stack", "concatenate"), lambda arrays, *_: _on_device(*arrays)),
    "solve": lambda a, b: b.ndim == 1 or a.shape[:-1] == b.shape[:-1],
}


def _uploading(convert):
    """An upload copies, so the device array never shares memory with the host's."""

    def upload(a, *args, **kwargs):
        return convert(a.copy(order="K") if isinstance(a, np.ndarray) else a, *args, **kwargs)

    return upload


def _sliding_window_view(x, window_shape, axis):
    """CuPy sorts the axes, and leaves the widths in their order."""
    axes = sorted(np.lib.array_utils.normalize_axis_tuple(axis, x.ndim))
    return np.lib.stride_tricks.sliding_window_view(x, window_shape, axes)


def _along_the_last_axis(transform):
    """CuPy transforms a contiguous copy with the axis at its end, and swaps the axis back."""

    def swapped(a, n=None, axis=-1, norm=None):
        rows = np.ascontiguousarray(a.swapaxes(axis, -1))
        return transform(rows, n, -1, norm).swapaxes(axis, -1)

    return swapped


def _left_on_device(test):
    return lambda *args, **kwargs: np.bool_(test(*args, **kwargs))


#: Where CuPy's function behaves otherwise than NumPy's.
_OWN = {
    "allclose": _left_on_device(np.allclose),
    "array_equal": _left_on_device(np.array_equal),
    "count_nonzero": lambda *args, **kwargs: np.asarray(np.count_nonzero(*args, **kwargs)),
    "sliding_window_view": _sliding_window_view,
    **{name: getattr(cusolver, name) for name in cusolver.LINALG},
    **{name: getattr(cublas, name) for name in ("dgmm", "gemm", "syrk", "solve_triangular")},
    **{x: _along_the_last_axis(getattr(np.fft, x)) for x in ("fft", "ifft", "rfft", "irfft")},
    "lu_factor": cusolver.lu_factor,
}


def _module(path):
    """Return the module that plays ``path``, where `importlib.import_module` finds it."""
    name = path.replace("cupy", "standin")
    module = sys.modules[name] = xp if name == xp.__name__ else ModuleType(name)
    parent, _, leaf = name.rpartition(".")
    if parent and path != "cupy.cublas":  # Importing CuPy does not import that one.
        setattr(sys.modules[parent], leaf, module)
    return module


def _fill(path, source, functions, creators=None):
    module = _module(path)
    for name, keywords in (functions | (creators or {})).items():
        # The oldest NumPy that we support lacks a few of CuPy's names.
        if func := _OWN.get(name) or getattr(source, name, None):
            allow_host = name not in functions
            offered = offer(func, f"{path}.{name}", keywords, allow_host, _ACCEPTS.get(name))
            setattr(module, name, offered)
    return module


def fill_modules():
    _fill("cupy", np, surface.FUNCTIONS, surface.CREATORS)
    vars(xp).update({name: getattr(np, name) for name in surface.SHARED})
    for name, value in vars(np).items():
        if isinstance(value, np.ufunc) and name[0] != "_" and name not in surface.MISSING_UFUNCS:
            setattr(xp, name, Ufunc(value))
    for name in ("array", "asarray", "asanyarray"):
        setattr(xp, name, _uploading(getattr(xp, name)))
    xp.take = DeviceArray.take
    xp.ndarray = DeviceArray
    xp.from_dlpack = lambda tensor: DeviceArray(np.from_dlpack(tensor))
    _fill("cupy.linalg", np.linalg, surface.LINALG).LinAlgError = np.linalg.LinAlgError
    _fill("cupy.fft", np.fft, surface.FFT, surface.FFT_CREATORS)
    _module("cupy.lib")
    _fill("cupy.lib.stride_tricks", np.lib.stride_tricks, surface.STRIDE_TRICKS)
    _fill("cupy.cublas", None, surface.CUBLAS)
    _module("cupyx").errstate = cusolver.errstate
    _module("cupyx.scipy")
    _fill("cupyx.scipy.linalg", None, surface.SCIPY_LINALG)
    vars(_module("cupyx.scipy.sparse")).update(cusparse.FUNCTIONS)
    _fill("cupyx.scipy.special", scipy.special, {"betainc": ()})
