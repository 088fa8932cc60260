"""The subprocess: it reads pickled requests, and writes CuPy's replies."""

import os
import pickle
import pkgutil
import sys
import warnings

from tests.support.replay.messages import Operand, Reply, mapped, outcome
from tests.support.replay.no_card import Card

_BUFFER_BYTES = 1 << 40


def _function(path):
    owner, _, name = path.rpartition(".")
    return getattr(pkgutil.resolve_name(owner), name)


def _reply(card, request):
    import cupy
    import cupyx

    def start(buffer):
        return (1 << 56) + buffer * _BUFFER_BYTES

    def build(value):
        if isinstance(value, Operand) and value not in arrays:
            memory = cupy.cuda.UnownedMemory(start(value.buffer), _BUFFER_BYTES, None, 0)
            pointer = cupy.cuda.MemoryPointer(memory, _BUFFER_BYTES // 2 + value.offset)
            arrays[value] = cupy.ndarray(value.shape, value.dtype, pointer, value.strides)
        return arrays[value] if isinstance(value, Operand) else value

    def buffer_of(array):
        offset = array.data.ptr - start(0)
        return offset // _BUFFER_BYTES if offset >= 0 else None

    arrays = {}
    args, kwargs = mapped(build, (request.args, request.kwargs))
    card.counts.clear()
    card.answer = request.answer
    try:
        with cupyx.errstate(linalg="raise" if request.checks_status else "ignore"):
            result = _function(request.path)(*args, **kwargs)
        found = outcome(result, cupy.ndarray, buffer_of), ""
    except Exception as error:
        found = type(error).__name__, str(error)
    return Reply(*found, *(card.counts[kind] for kind in ("launches", "copies", "reads")))


def main():
    warnings.simplefilter("ignore")
    card = Card()
    card.plug_in()
    requests = pickle.load(sys.stdin.buffer)
    pickle.dump([_reply(card, pickle.loads(request)) for request in requests], sys.stdout.buffer)
    sys.stdout.flush()
    os._exit(0)  # CuPy's destructors would call the replaced functions after they are gone.


if __name__ == "__main__":
    main()
