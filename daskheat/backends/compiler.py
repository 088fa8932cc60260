"""Loops for NumPy chunks, compiled by numba. Import this only where one is about to run."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import FunctionType
from typing import Any

import numba
from numba.core.caching import FunctionCache

# The loops allocate nothing, so they can do without counting references to each view.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}
_OPTIONS["no_cfunc_wrapper"] = True
_INLINED: dict[str, Any] = {**_OPTIONS, "forceinline": True, "no_cpython_wrapper": True}
#: For the steps of a loop, which become part of it.
step: Any = numba.njit(**_INLINED)


class _OptionalCache(FunctionCache):
    """numba's cache on disk, except that a full disk or a damaged file only costs a compilation."""

    def load_overload(self, *args: Any) -> Any:
        return self._attempt(super().load_overload, *args)

    def save_overload(self, *args: Any) -> None:
        self._attempt(super().save_overload, *args)

    def _attempt(self, action: Callable[..., Any], *args: Any) -> Any:
        try:
            return action(*args)
        except Exception:  # Unpickling a damaged file can raise anything.
            # The index is damaged, or names code that is damaged or was never written.
            with suppress(OSError):
                os.remove(self._cache_file._index_path)
            return None


def compiled(loop: Callable[..., Any], *variant: object, reorders_sums: bool = False) -> Any:
    """Return the ``loop``, compiled at its first call and cached on disk.

    A sum uses vector instructions only if the compiler ``reorders_sums``.
    """
    # Workers that compile two variants at once would otherwise write the same file.
    name = "_".join(map(str, (loop.__name__, *variant)))
    loop = FunctionType(loop.__code__, loop.__globals__, closure=loop.__closure__)
    loop.__qualname__ = name
    dispatcher: Any = numba.njit(loop, fastmath={"reassoc"} if reorders_sums else False, **_OPTIONS)
    with suppress(RuntimeError, OSError):  # No folder for a cache can be written.
        # This is what cache=True does, with numba's own class.
        dispatcher._cache = _OptionalCache(loop)
    return dispatcher


def by_dtype(loop: Callable[..., None]) -> Callable[..., None]:
    """Make a loop `compiled` once for each dtype of its first argument."""
    variant = cache(lambda dtype: compiled(loop, dtype))
    return lambda cells, *others: variant(cells.dtype.name)(cells, *others)
