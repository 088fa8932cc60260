"""A strict stand-in for CuPy, so that the device path runs without a GPU.

`xp` plays ``cupy`` and `DeviceArray` plays ``cupy.ndarray``. They offer only what CuPy offers,
and raise on any conversion to NumPy or mixing with it. As in CuPy, ``xp.asarray`` uploads, an
index may be a NumPy array, and ``float``, ``int`` and ``bool`` read one element. Tests alone
read an array back, with `to_host`. The modules ``standin.cublas``, ``standinx`` and
``standinx.scipy.linalg`` can be imported, and play ``cupy.cublas`` and ``cupyx``.
"""

from dask.array import dispatch
from dask.array.backends import _nannumel, _numel_arraylike
from dask.array.chunk_types import register_chunk_type
from dask.base import normalize_token
from dask.sizeof import sizeof

from tests.support.standin.array import DeviceArray, to_host, xp
from tests.support.standin.modules import fill_modules

__all__ = ["DeviceArray", "to_host", "xp"]

fill_modules()

register_chunk_type(DeviceArray)
dispatch.concatenate_lookup.register(DeviceArray, xp.concatenate)
dispatch.tensordot_lookup.register(DeviceArray, xp.tensordot)
dispatch.take_lookup.register(DeviceArray, xp.take)
dispatch.empty_lookup.register(DeviceArray, xp.empty)
dispatch.numel_lookup.register(DeviceArray, _numel_arraylike)
dispatch.nannumel_lookup.register(DeviceArray, _nannumel)
sizeof.register(DeviceArray, lambda array: array.nbytes)
normalize_token.register(DeviceArray, lambda array: ("standin", normalize_token(array._values)))


@dispatch.einsum_lookup.register(DeviceArray)
def _einsum(*args, casting=None, order=None, **kwargs):
    return xp.einsum(*args, **kwargs)
