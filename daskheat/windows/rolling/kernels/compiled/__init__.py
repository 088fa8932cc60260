"""Loops for NumPy chunks, compiled by numba. Import this only where one is about to run."""

from collections.abc import Callable
from typing import Any

import numba

# The loops allocate nothing, so they can do without counting references to each view.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}
_OPTIONS["no_cfunc_wrapper"] = True
_INLINED: dict[str, Any] = {**_OPTIONS, "forceinline": True, "no_cpython_wrapper": True}
#: For the steps of a loop, which become part of it.
step: Any = numba.njit(**_INLINED)


def compiled(loop: Callable[..., Any], *variant: object) -> Any:
    """Return the ``loop``, compiled at its first call and cached on disk."""
    # Workers that compile two variants at once would otherwise write the same file.
    loop.__qualname__ = "_".join(map(str, (loop.__name__, *variant)))
    try:
        return numba.njit(loop, cache=True, **_OPTIONS)
    except RuntimeError:  # Neither the package's folder nor the user's cache can be written.
        return numba.njit(loop, **_OPTIONS)
