"""Telling observers of each call that the stand-in answers."""

from collections.abc import Callable
from contextlib import contextmanager
from typing import Any, NamedTuple

_observers: list[Callable] = []


class Call(NamedTuple):
    """``path`` is CuPy's name, such as ``cupy.linalg.qr`` or ``cupy.ndarray.sum``."""

    path: str
    args: tuple
    kwargs: dict
    result: Any
    error: Exception | None


@contextmanager
def observing(observer):
    """Give ``observer`` a `Call` at the end of each call, in the thread that made it."""
    _observers.append(observer)
    try:
        yield observer
    finally:
        _observers.remove(observer)


def observed(path):
    def decorate(func):
        def reporting(*args, **kwargs):
            if not _observers:
                return func(*args, **kwargs)
            try:
                result = func(*args, **kwargs)
            except Exception as error:
                _report(Call(path, args, kwargs, None, error))
                raise
            _report(Call(path, args, kwargs, result, None))
            return result

        reporting.__name__ = reporting.__qualname__ = path.rpartition(".")[2]
        return reporting

    return decorate


def _report(call):
    for observer in _observers:
        observer(call)
