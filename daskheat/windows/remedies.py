"""Saying what to change when a user's function fails, or returns the wrong thing."""

import numbers
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, dense_code, is_dense


def with_remedy(error: Exception) -> Exception:
    """Mark an error that names its remedy, so that a caller adds no guess of its own."""
    vars(error)["names_remedy"] = True
    return error


def names_remedy(error: Exception) -> bool:
    """Tell whether ``error`` came through `with_remedy`."""
    return "names_remedy" in vars(error)


def advise_cast(
    call_in: Callable[[np.dtype[Any]], Any], failed: Collection[np.dtype[Any]], error: Exception
) -> None:
    """Raise a `TypeError` if the call that failed on the dtypes ``failed`` works in another."""
    kinds = {dtype.kind for dtype in failed}
    if not kinds <= set("biuf"):
        return
    # int64 is for a torch embedding, which takes only integers.
    choices = map(np.dtype, ["float32", "float64", "float16", *["int64"] * ("f" not in kinds)])
    # Try first the dtypes that hold the input without loss.
    for dtype in sorted(choices, key=lambda to: not all(np.can_cast(old, to) for old in failed)):
        if set(failed) == {dtype}:
            continue
        try:
            with np.errstate(all="ignore"):
                call_in(dtype)
        except Exception:
            continue
        names = " and ".join(sorted(set(map(str, failed))))
        message = (
            f"func fails on dtype {names} ({error}), but works on {dtype}; "
            f"cast its input first, as in x.astype('{dtype}')"
        )
        raise with_remedy(TypeError(message)) from error


def require_type_of(given: Chunk, result: Any) -> None:
    """Refuse what a function made of an array unless it is of the same library."""
    if not is_dense(result) or backend(result) is not backend(given):
        got, wanted = (f"{type(a).__module__}.{type(a).__qualname__}" for a in (result, given))
        raise TypeError(
            f"func returned a {got}, but must return a {wanted} like its input; {_remedy(result)}"
        )


def _remedy(result: Any) -> str:
    if result is None:
        return "return the array, even if it was changed in place"
    if type(result).__module__.partition(".")[0] == "torch":
        return "let func take tensors too, and wrap it in torch_kernel"
    if isinstance(result, tuple | dict):
        return "return one array: pick one of the results, or stack them"
    if isinstance(result, numbers.Number):
        return "return an array that keeps the input's first axis, not one number"
    if is_dense(result):
        return "compute with the input's library, which cupy.get_array_module gives"
    return f"return {dense_code(result, 'result')}"
