"""What travels to CuPy and back: calls and results, with layouts in place of arrays."""

from typing import Any, NamedTuple


class Operand(NamedTuple):
    """A device array. ``offset`` is in bytes, into the call's buffer number ``buffer``."""

    shape: tuple
    dtype: str
    strides: tuple
    buffer: int
    offset: int


class Request(NamedTuple):
    path: str
    args: tuple
    kwargs: dict
    checks_status: bool
    #: The size that CuPy reads back, where the result's shape depends on values.
    answer: int


class Layout(NamedTuple):
    """A result. ``view_of`` is the number of the operands' buffer that it lies in, if any."""

    shape: tuple
    dtype: str
    order: str
    view_of: int | None

    @classmethod
    def of(cls, array, view_of):
        if array.size == 0:
            return cls(array.shape, array.dtype.name, "", None)
        order = "C" * array.flags.c_contiguous + "F" * array.flags.f_contiguous
        return cls(array.shape, array.dtype.name, order, view_of)


class Reply(NamedTuple):
    #: Layouts, or the name of the error's class.
    outcome: Any
    message: str
    launches: int
    copies: int
    reads: int


def mapped(func, value):
    """Apply ``func`` to the leaves of plain lists, tuples and dictionaries."""
    if type(value) is dict:
        return {key: mapped(func, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(mapped(func, item) for item in value)
    return func(value)


def outcome(result, array_type, buffer_of):
    """Return the layouts of a result. Of other values only the fact that they are there counts."""
    if isinstance(result, list | tuple):
        return [outcome(item, array_type, buffer_of) for item in result]
    return Layout.of(result, buffer_of(result)) if isinstance(result, array_type) else None
