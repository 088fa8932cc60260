"""The terms of a regression along one dimension, as the columns of a matrix."""

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from daskheat.backends.chunks import Chunk, namespace
from daskheat.core.adapter import Array, concatenate, map_blocks, meta_like
from daskheat.core.arguments import as_choice, as_dense, nanoseconds_of, require_same_device
from daskheat.core.kinds import as_array
from daskheat.core.rechunk import rechunk_exactly
from daskheat.interop.xarray.labels import lazy_data, require_known
from daskheat.interop.xarray.regression.positions import positions

INTERCEPT = "intercept"
_NANOSECONDS_A_DAY = 86400e9
_DAYS_A_YEAR = {"360_day": 360, "noleap": 365, "all_leap": 366, "julian": 365.25}
_GREGORIAN_YEAR = 365.2425
# A step of more than this many typical ones has left out a row. Months differ by far less.
_LONGEST_STEP = 1.5


class Design(NamedTuple):
    """A matrix with a column for each term, and the terms' names and units."""

    matrix: Array
    terms: list[str]
    units: list[str | None]


def _with_ones(columns: Chunk) -> Chunk:
    xp = namespace(columns)
    return xp.concatenate([xp.ones((len(columns), 1), columns.dtype), columns], axis=1)


def _predictors(on: Any, dim: Hashable) -> list[tuple[list[str], xr.DataArray]]:
    """Return arrays over ``dim`` and then perhaps ``term``, with the names of their terms."""
    if not isinstance(on, xr.DataArray | xr.Dataset):
        raise TypeError(
            f"on must be a DataArray or Dataset along {dim!r}, so that its labels can be checked; "
            f"got {type(on).__name__}"
        )
    found = []
    for name, array in on.items() if isinstance(on, xr.Dataset) else [(on.name, on)]:
        allowed = {dim} if isinstance(on, xr.Dataset) else {dim, "term"}
        if dim not in array.dims or not set(array.dims) <= allowed:
            raise ValueError(
                f"{'on' if name is None else repr(name)} must have the dimension {dim!r}, and may "
                f"have 'term' if it is a DataArray; got {array.dims}. Select one value of "
                "each other dimension, or rename one to 'term' to fit all its series together"
            )
        if array.dtype.kind not in "biuf":
            raise TypeError(
                f"on must hold real numbers, got dtype {array.dtype}; for a line in time, use trend"
            )
        require_known(array, array.dims, "on")
        names = (
            array["term"].values if "term" in array.dims else ["slope" if name is None else name]
        )
        found.append((list(map(str, names)), array.transpose(dim, ...)))
    return found


class Terms(NamedTuple):
    """Makes the design of ``regress`` from its predictors."""

    dim: Hashable
    has_intercept: bool

    def __call__(self, on: Any) -> Design:
        given = _predictors(on, self.dim)
        terms = [INTERCEPT] * self.has_intercept + [name for names, _ in given for name in names]
        if len(terms) == self.has_intercept or len(set(terms)) < len(terms):
            raise ValueError(
                f"on must give at least one term, and each a name of its own; got {terms}"
            )
        columns = [as_dense(lazy_data(x), "on") for _, x in given]
        require_same_device(
            **{names[0]: x for (names, _), x in zip(given, columns, strict=True) if names}
        )
        # Terms that were rounded to single precision may be collinear but for that rounding.
        dtype = np.result_type(*(x.dtype if x.dtype.kind == "f" else float for x in columns), "f")
        rows = columns[0].chunks[0]
        columns = [x.astype(dtype) if x.ndim == 2 else x.astype(dtype)[:, None] for x in columns]
        matrix = concatenate(
            [rechunk_exactly(x, (rows, x.chunks[1]), "tasks") for x in columns], axis=1
        )
        matrix = rechunk_exactly(matrix, (rows, matrix.shape[1:]), "tasks")
        if self.has_intercept:
            matrix = map_blocks(
                _with_ones, matrix, chunks=(rows, (len(terms),)), meta=meta_like(matrix)
            )
        units = [None] * self.has_intercept + [
            x.attrs.get("units") for names, x in given for _ in names
        ]
        return Design(matrix, terms, units)


def _kind_of(labels: np.ndarray) -> str:
    if labels.dtype.kind == "O":
        return f"dates of the calendar {getattr(next(iter(labels), None), 'calendar', None)!r}"
    return {"M": "datetime64 dates", "m": "durations"}.get(labels.dtype.kind, "numbers")


def _distances(labels: np.ndarray, origin: np.ndarray, dim: Hashable) -> np.ndarray:
    """Return how far the labels lie from the one in ``origin``; for times, in nanoseconds."""
    if labels.dtype.kind not in "mM" or not len(origin):
        return positions(np.concatenate([origin, labels]), dim)[1][len(origin) :]
    # NumPy would bring both to the finer unit, in which a distant date overflows.
    known = labels[labels == labels]
    first, own = (int(x[:1].astype(int).sum()) * nanoseconds_of(x.dtype) for x in (known, origin))
    unit = float(nanoseconds_of(labels.dtype)) if labels.dtype.kind == "m" else 1
    return positions(labels, dim)[1] * unit + float(first - own)


class Line(NamedTuple):
    """Makes the design of ``trend`` from labels: ones, and the distances from an ``origin``."""

    dim: Hashable
    origin: np.ndarray
    #: The length of the slope's unit, for times in nanoseconds; and its name.
    length: float
    per: str | None

    @classmethod
    def of(cls, labels: xr.DataArray, per: Any) -> "Line":
        """Return the line through these labels, which counts from the middle one."""
        values = labels.values
        positions(values, labels.name)
        known = values[values == values]
        origin = known[len(known) // 2 :][:1]
        if values.dtype.kind not in "mMO":
            if per is not None:
                raise ValueError(
                    f"per={per!r} needs dates, but {labels.name!r} has dtype {values.dtype}; leave "
                    "it out for a slope per unit of those labels"
                )
            return cls(labels.name, origin, 1, labels.attrs.get("units"))
        per = as_choice("year" if per is None else per, "per", ("year", "decade", "day"))
        year = _DAYS_A_YEAR.get(getattr(next(iter(origin), None), "calendar", ""), _GREGORIAN_YEAR)
        days = {"year": year, "decade": 10 * year, "day": 1}[per]
        return cls(labels.name, origin, days * _NANOSECONDS_A_DAY, per)

    def __call__(self, on: Any) -> Design:
        if not isinstance(on, xr.DataArray) or on.dims != (self.dim,):
            raise TypeError(f"on must be labels along {self.dim!r}, such as x[{self.dim!r}]")
        if len(self.origin) and len(on) and _kind_of(on.values) != _kind_of(self.origin):
            raise TypeError(
                f"on must hold {_kind_of(self.origin)}, as {self.dim!r} did, but has "
                f"{_kind_of(on.values)}; for dates, use convert_calendar"
            )
        distances = _distances(on.values, self.origin, self.dim)
        matrix = as_array(_with_ones(distances[:, None] / self.length)).rechunk({1: -1})
        return Design(matrix, [INTERCEPT, "slope"], [None, self.per])


def links_of(labels: xr.DataArray) -> Array:
    """Return a column that tells which rows follow the one before them, with none left out."""
    values, links = labels.values, np.ones((len(labels), 1), bool)
    if values.dtype.kind in "iufmM" or hasattr(next(iter(values), None), "calendar"):
        places = positions(values, labels.name)[1]
        steps, known = np.diff(places), np.diff(places[places == places])
        if not ((known > 0).all() or (known < 0).all()):
            fault = "repeat" if (known == 0).any() else "are not sorted"
            raise ValueError(
                f"the labels of {labels.name!r} {fault}, so errors='ar1' cannot tell which cells "
                "are neighbours; use sortby and drop_duplicates, or errors='independent'"
            )
        links[1:, 0] = abs(steps) <= _LONGEST_STEP * (
            np.median(abs(known)) if len(known) else math.nan
        )
    return as_array(links)
