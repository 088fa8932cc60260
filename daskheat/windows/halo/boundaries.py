"""Reading the ``depth`` and ``boundary`` arguments."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from daskheat.backends.chunks import Chunk, on_device, on_host, require_dense_chunk
from daskheat.core.adapter import Array, block_of, meta_of
from daskheat.core.arguments import (
    as_axis,
    as_dense,
    as_int,
    require_known_chunks,
    require_same_device,
)
from daskheat.core.graph import Graph
from daskheat.core.kinds import is_array
from daskheat.windows.halo.plan import CONSTANT, RULES, PaddedAxis

Depths = tuple[tuple[int, int], ...]
#: For each axis, a rule's name, a constant or a `Profile` on each side.
Sides = tuple[tuple[Any, Any], ...]


@dataclass(frozen=True, eq=False)
class Profile:
    """A boundary that fills one side's ghost cells with given values, such as an inflow.

    Parameters
    ----------
    values : array_like
        Broadcasts to the array's shape without the padded axis, or with that axis one long, and
        is cast to the array's dtype. It may be lazy: a value that does not fit then raises when it
        is computed. Every layer of ghost cells gets the same values. The xarray methods match a
        `xarray.DataArray` by dimension name.

    See Also
    --------
    halo, stencil

    Notes
    -----
    In a corner, the values go on by the other axis's rule. Where that is a constant or a profile
    too, the later axis wins, and a profile repeats its nearest value.

    Examples
    --------
    >>> import dask.array as da
    >>> import daskheat as dh
    >>> inflow = dh.Profile([7, 8, 9])
    >>> dh.halo(da.zeros((1, 3), dtype=int), {0: 1}, {0: (inflow, "nearest")}).compute()
    array([[7, 8, 9],
           [0, 0, 0],
           [0, 0, 0]])
    """

    values: Any


class Padded(NamedTuple):
    """An array with all that fills its ghost cells."""

    array: Array
    axes: tuple[PaddedAxis, ...]
    #: By axis and end, a constant in the array's dtype, or a profile that is one long on its axis.
    walls: dict[tuple[int, int], Any]

    @property
    def inputs(self) -> list[Array]:
        """The array and its profiles."""
        return [self.array, *(x for x in self.walls.values() if isinstance(x, Array))]


def _by_side(value: Any, ndim: int, name: str, default: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        named = {as_axis(axis, ndim, name): entry for axis, entry in value.items()}
        if len(named) < len(value):
            raise ValueError(f"{name} names an axis twice: {value!r}; give each axis once")
        entries = [named.get(axis, default) for axis in range(ndim)]
    elif isinstance(value, tuple | list):
        if len(value) != ndim:
            raise ValueError(
                f"{name} needs one entry for each of the {ndim} axes, got {value!r}; "
                "for the two sides of one axis write {axis: (before, after)}"
            )
        entries = list(value)
    else:
        entries = [value] * ndim
    pairs = [tuple(e) if isinstance(e, tuple | list) else (e, e) for e in entries]
    for pair in pairs:
        if len(pair) != 2:
            raise ValueError(f"an axis's {name} must be one value or (before, after), got {pair!r}")
    return pairs


def as_depths(depth: Any, ndim: int) -> Depths:
    """Return ``(before, after)`` for each axis."""
    return tuple(
        (as_int(before, "depth", 0), as_int(after, "depth", 0))
        for before, after in _by_side(depth, ndim, "depth", 0)
    )


def as_sides(boundary: Any, ndim: int, name: str = "boundary") -> Sides:
    """Return the ``(before, after)`` rules, constants or profiles of each axis."""
    sides = tuple(_by_side(boundary, ndim, name, "none"))
    for value in (value for pair in sides for value in pair):
        is_constant = isinstance(value, numbers.Number | np.generic | Profile) or (
            isinstance(value, np.ndarray) and value.ndim == 0
        )
        if not (value in RULES if isinstance(value, str) else is_constant):
            error = ValueError if isinstance(value, str) else TypeError
            raise error(
                f"{name} must be {', '.join(map(repr, RULES))}, a number, or an array in a "
                f"Profile, got {value!r}"
            )
    return sides


def rules_of(pair: Sequence[Any]) -> tuple[str, str]:
    """Return the names of one axis's two rules."""
    before, after = (value if isinstance(value, str) else CONSTANT for value in pair)
    return before, after


def as_padded(
    x: Array, shape: Sequence[int], depths: Depths, sides: Sides, name: str = "boundary"
) -> Padded:
    """Check that ``x``, broadcast to ``shape``, can be padded by the rules of its ``sides``."""
    axes, walls = tuple(map(PaddedAxis, shape, depths, map(rules_of, sides))), {}
    for number, end in np.ndindex(len(axes), 2):
        value, depth = sides[number][end], depths[number][end]
        if isinstance(value, Profile):
            if depth:
                walls[number, end] = _profile_array(value.values, x, axes, number, name)
        elif not isinstance(value, str):
            walls[number, end] = _cast(value, x.dtype, name)
        elif depth and value != "none" and not shape[number]:
            raise ValueError(
                f"{name} {value!r} cannot extend axis {number}, which is empty; "
                "use a constant or 'none' there"
            )
        elif depth and value == "odd" and x.dtype.kind not in "ifcm":
            raise ValueError(
                f"{name} 'odd' negates cells along axis {number}, but dtype {x.dtype} has no sign; "
                "cast the array with astype, or use 'reflect'"
            )
    return Padded(x, axes, walls)


def _cast(value: Any, dtype: np.dtype, name: str) -> Any:
    cell = np.empty(1, dtype)
    # NumPy checks the range of Python's numbers only.
    numeric = np.asarray(value).dtype.kind in "biufc"
    try:
        cell[0] = np.asarray(value).item() if numeric else value
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(
            f"{name} {value!r} does not fit dtype {dtype}; "
            "choose another constant, or cast the array with astype"
        ) from error
    return cell[0]


def _profile_array(values: Any, x: Array, axes: Sequence[PaddedAxis], own: int, name: str) -> Array:
    name = f"the Profile in {name} for axis {own}"
    require_known_chunks(x, "x")
    array = _profile_values(values, x.dtype, name)
    if not on_host(meta_of(array)):
        require_same_device(x=x, profile=array)
    require_known_chunks(array, "Profile.values")
    given, ndim = array.shape, len(axes)
    if array.ndim < ndim:
        index: list[Any] = [*[None] * (ndim - 1 - array.ndim), *[slice(None)] * array.ndim]
        index.insert(own, None)
        array = array[tuple(index)]
    full = [1 if number == own else axis.length for number, axis in enumerate(axes)]
    if array.ndim > ndim or any(n not in (1, m) for n, m in zip(array.shape, full, strict=True)):
        raise ValueError(
            f"{name} has shape {given}, but must broadcast to the other axes' "
            f"{(*full[:own], *full[own + 1 :])}; give each axis its own, as in {{axis: profile}}"
        )
    for number, (n, axis) in enumerate(zip(array.shape, axes, strict=True)):
        if not n and len(axis.grow(range(0))):
            raise ValueError(
                f"{name} has no values for the ghost cells of axis {number}, which is empty; "
                "use a constant"
            )
    return array


def _profile_values(values: Any, dtype: np.dtype, name: str) -> Array:
    """Return a profile's values as a Dask array, if ``dtype`` can hold them."""
    in_memory = not (is_array(values) or on_device(values) or getattr(values, "chunks", None))
    if in_memory:
        values = np.asanyarray(values)
    kind = np.dtype(values.dtype).kind
    if kind == "O" or (kind != dtype.kind and kind not in "biufc"):
        raise TypeError(f"{name} must hold values for dtype {dtype}, but has dtype {values.dtype}")
    array = as_dense(values, name)
    if in_memory and kind in "biuf":
        _in_range(values, dtype, name)
    elif not np.can_cast(array.dtype, dtype, "same_kind"):
        raise ValueError(
            f"{name} has dtype {array.dtype}, which does not fit dtype {dtype}; "
            "cast it or the array with astype"
        )
    elif dtype.kind in "ium" and kind in "iu" and not np.can_cast(array.dtype, dtype):
        graph = Graph([array], "profile", dtype, name)
        for index in np.ndindex(array.numblocks):
            graph.add("profile", index, _in_range, block_of(array, *index), dtype, name)
        return graph.array("profile", array.chunks, meta_of(array))
    return array


def _in_range(values: Chunk, dtype: np.dtype, name: str) -> Chunk:
    """Return a profile's ``values``, if ``dtype`` can hold the least and the greatest."""
    require_dense_chunk(values, name)
    for extreme in (values.min(), values.max()) if values.size else ():
        _cast(extreme.item(), dtype, f"in {name}, the value")
    return values
