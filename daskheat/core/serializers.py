"""Sending the named tuples that kernels return, and the results of loops, from GPU to GPU.

distributed's "cuda" serializer looks into plain tuples only, and a pickle goes through the host.
"""

import io
import pickle
import sys
from importlib.util import find_spec
from typing import Any

import cloudpickle
import numpy as np

from daskheat.backends.chunks import Chunk, on_device
from daskheat.core.loops import CARRIERS


class _ArraysApart(cloudpickle.Pickler):
    """Pickles all but the arrays, however deep they lie, and lists those."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.arrays: dict[int, tuple[int, Chunk]] = {}

    def persistent_id(self, item: Any) -> int | None:
        if not (isinstance(item, np.ndarray) or on_device(item)):
            return None
        return self.arrays.setdefault(id(item), (len(self.arrays), item))[0]


class _ArraysRejoined(pickle.Unpickler):
    def __init__(self, outline: bytes, arrays: list[Chunk]) -> None:
        super().__init__(io.BytesIO(outline))
        self._arrays = arrays

    def persistent_load(self, number: int) -> Chunk:
        return self._arrays[number]


def _is_ours(item: Any) -> bool:
    # distributed looks into a nested plain tuple only if it knows the first member.
    if type(item) is tuple:
        return any(map(_is_ours, item))
    return type(item).__module__.partition(".")[0] == "daskheat"


def _dumps(record: Any) -> tuple[dict[str, Any], list[Any]]:
    from distributed.protocol import serialize

    # With this error distributed tries its next serializer, as if this one were not there.
    if not _is_ours(record):
        raise NotImplementedError
    outline = io.BytesIO()
    pickler = _ArraysApart(outline)
    pickler.dump(record)
    arrays = [array for _, array in pickler.arrays.values()]
    if not any(map(on_device, arrays)):
        raise NotImplementedError
    header, frames = serialize(arrays, ("cuda", "dask", "pickle"), "raise", iterate_collection=True)
    return {"outline": outline.getvalue(), "arrays": header}, frames


def _loads(header: dict[str, Any], frames: list[Any]) -> Any:
    from distributed.protocol import deserialize

    return _ArraysRejoined(header["outline"], deserialize(header["arrays"], frames)).load()


def register() -> None:
    """Register the serializer, unless that would import distributed where there is no CuPy.

    It cannot wait for a task: a worker may be sent a result before it has run any.
    """
    # Importing distributed would add a sixth to the time of importing daskheat.
    if sys.modules.get("distributed") or sys.modules.get("cupy") or find_spec("cupy"):
        from distributed.protocol.cuda import cuda_deserialize, cuda_serialize

        # Named tuples have no other base class, and a list of ours would miss the next one.
        for kind in (tuple, *CARRIERS):
            cuda_serialize.register(kind, _dumps)
            cuda_deserialize.register(kind, _loads)
