"""Reading the ``depth`` and ``boundary`` arguments."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from daskheat.core.adapter import Array
from daskheat.core.arguments import as_axis, as_int, require_known_chunks
from daskheat.windows.halo.kernels import Constants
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
        is cast to the array's dtype. It may be lazy. Every layer of ghost cells gets the same
        values. The xarray methods match a `xarray.DataArray` by dimension name.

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
    """Return the ``(before, after)`` rules or constants of each axis."""
    sides = tuple(_by_side(boundary, ndim, name, "none"))
    for value in (value for pair in sides for value in pair):
        is_constant = isinstance(value, numbers.Number | np.generic) or (
            isinstance(value, np.ndarray) and value.ndim == 0
        )
        if not (value in RULES if isinstance(value, str) else is_constant):
            error = ValueError if isinstance(value, str) else TypeError
            raise error(f"{name} must be {', '.join(map(repr, RULES))} or a number, got {value!r}")
    return sides


def rules_of(pair: Sequence[Any]) -> tuple[str, str]:
    """Return the names of one axis's two rules."""
    before, after = (value if isinstance(value, str) else CONSTANT for value in pair)
    return before, after


def padded_axes(x: Array, depths: Depths, sides: Sides) -> tuple[PaddedAxis, ...]:
    """Return the axes of ``x`` with their depths and rules, if it can be padded so."""
    require_known_chunks(x, "x", [axis for axis, depth in enumerate(depths) if any(depth)])
    axes = tuple(map(PaddedAxis, x.shape, depths, map(rules_of, sides)))
    for number, axis in enumerate(axes):
        for depth, rule in zip(axis.depth, axis.rules, strict=True):
            if depth and not axis.length and rule not in (CONSTANT, "none"):
                raise ValueError(
                    f"boundary {rule!r} cannot extend axis {number}, which is empty; "
                    "use a constant or 'none' there"
                )
    return axes


def constants_of(sides: Sides, dtype: np.dtype, name: str = "boundary") -> Constants:
    """Return each side's constant cast to ``dtype``, or ``None`` where it has a rule."""

    def cast(value: Any) -> Any:
        if isinstance(value, str):
            return None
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

    return tuple((cast(before), cast(after)) for before, after in sides)
