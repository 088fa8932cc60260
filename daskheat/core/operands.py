"""Finding and replacing the Dask collections among a loop's operands."""

from collections.abc import Callable, Iterable
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar, cast

from daskheat.core.adapter import Array, Results

Operand = TypeVar("Operand")


def map_collections(func: Callable[[Any], Any], x: Operand) -> Operand:
    """Return ``x`` with ``func`` applied to its collections, also in lists and dataclasses."""
    found: Any = x
    if isinstance(x, Array | Results):
        found = func(x)
    elif isinstance(x, list):
        found = [map_collections(func, member) for member in x]
    elif is_dataclass(x) and collections_in(x):
        values = map_collections(func, [getattr(x, field.name) for field in fields(x)])
        pairs = zip(fields(x), values, strict=True)
        found = replace(found, **{field.name: value for field, value in pairs})
    return cast(Operand, found)


def collections_in(x: Any) -> list[Any]:
    """Return the collections that `map_collections` visits, in its order."""
    if isinstance(x, Array | Results):
        return [x]
    if is_dataclass(x) and not isinstance(x, type):
        x = [getattr(x, field.name) for field in fields(x)]
    return [y for member in x for y in collections_in(member)] if isinstance(x, list) else []


def with_collections(x: Operand, collections: Iterable[Any]) -> Operand:
    """Return ``x`` with these in the places of `collections_in`."""
    remaining = iter(collections)
    return map_collections(lambda _: next(remaining), x)
