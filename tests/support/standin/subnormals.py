"""CuPy compiles its kernels with ``-ftz=true``: they read and write float32 subnormals as zero.

Plain copies keep them, and so do cuBLAS, cuSOLVER and cuFFT. Only operands and results are
flushed here, not the values in the middle of a reduction or of a complex product.
"""

import numpy as np

from tests.support import cupy_surface as surface

_TINY = float(np.finfo(np.float32).tiny)
_ARRAYS = (np.ndarray, np.generic)


def _is_single(value):
    return isinstance(value, _ARRAYS) and value.dtype.char in "fF"


def _parts(array):
    return (array.real, array.imag) if array.dtype.kind == "c" else (array,)


def _holds_subnormals(array):
    return any(
        np.count_nonzero(abs(part) < _TINY) > part.size - np.count_nonzero(part)
        for part in _parts(array)
    )


def _flush(array):
    for part in _parts(array):
        np.multiply(part, 0, out=part, where=abs(part) < _TINY)  # keeps the sign
    return array


def _as_read(value):
    if type(value) in (list, tuple):
        return type(value)(map(_as_read, value))
    return _flush(np.array(value)) if _is_single(value) and _holds_subnormals(value) else value


def _as_written(result):
    if isinstance(result, tuple):
        return tuple(map(_as_written, result))
    if _is_single(result) and _holds_subnormals(result):
        return _flush(np.asarray(result))
    return result


def as_stored(value, dtype):
    """Return ``value`` as an assignment to an array of ``dtype`` sees it."""
    if not isinstance(value, np.ndarray) or value.dtype == dtype:
        return value
    value = _as_read(value)
    if dtype.char in "fF" and np.can_cast(value.dtype, dtype, "same_kind"):
        return _as_written(value.astype(dtype))
    return value


def _operand(value, in_single):
    if in_single and type(value) is float and abs(value) < _TINY:
        return value * 0
    return _as_read(value)


def _computing(func):
    def compute(*args, **kwargs):
        # Later arguments are axes and outputs.
        count = getattr(func, "nin", 2)
        if not any(map(_is_single, args[:count])):
            return _as_written(func(*args, **kwargs))
        in_single = not any(isinstance(x, _ARRAYS) and x.dtype.char in "dD" for x in args[:count])
        read = [_operand(value, in_single) for value in args[:count]]
        result = func(*read, *args[count:], **kwargs)
        if result is read[0] and "out" not in kwargs and len(args) <= count:
            return args[0]  # No kernel ran, as in the conjugate of a real array.
        return _as_written(result)

    return compute


def _inexact_dtypes(values):
    for value in values:
        if type(value) in (list, tuple):
            yield from _inexact_dtypes(value)
        elif isinstance(value, np.ndarray) and value.dtype.kind in "fc":
            yield value.dtype.char


def _copying(func):
    def copy(*args, **kwargs):
        result = func(*args, **kwargs)
        if isinstance(result, np.ndarray):
            dtypes = {*_inexact_dtypes(args), result.dtype.char}
            if len(dtypes) > 1 and not dtypes.isdisjoint("fF"):
                return _as_written(func(*_as_read(args), **kwargs))
        return result

    return copy


def _assigning(func):
    def assign(target, value, *args, **kwargs):
        return func(target, as_stored(value, target.dtype), *args, **kwargs)

    return assign


def as_compiled(func, path):
    """Return NumPy's ``func``, flushing where CuPy's function ``path`` does."""
    name = path.rpartition(".")[2]
    if name in ("copyto", "fill", "fill_diagonal"):
        return _assigning(func)
    if name in surface.COPIES:
        return _copying(func)
    in_library = path.startswith(("cupy.linalg", "cupy.cublas", "cupy.fft", "cupyx"))
    if name in surface.VIEWS | surface.PRODUCTS | surface.WRITERS or (
        in_library and name != "norm"
    ):
        return func
    return _computing(func)
