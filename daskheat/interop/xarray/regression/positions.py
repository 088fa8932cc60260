"""Labels as numbers."""

from collections.abc import Hashable
from datetime import timedelta

import numpy as np

from daskheat.core.arguments import nanoseconds_of


def positions(labels: np.ndarray, dim: Hashable) -> tuple[float, np.ndarray]:
    """Return one label as the number that xarray makes of it, and the distances of all from it.

    Times are subtracted before they are rounded, as nanoseconds since 1970 pass float64's digits.
    """
    known = labels[labels == labels]
    if not len(known):
        return 0, np.full(len(labels), np.nan)
    first, kind = known[0], labels.dtype.kind
    if kind in "mM":
        # xarray counts dates in nanoseconds, and durations in their own unit.
        scale = float(nanoseconds_of(labels.dtype)) if kind == "M" else 1
        # As integers, since 64 bits hold a difference of only 292 years of nanoseconds.
        origin, distances = positions(np.where(np.isnat(labels), first, labels).astype(int), dim)
        return origin * scale, np.where(np.isnat(labels), np.nan, distances * scale)
    if hasattr(first, "calendar"):
        epoch = first.replace(year=1970, month=1, day=1, hour=0, minute=0, second=0, microsecond=0)
        microseconds = np.array(
            [x / timedelta(microseconds=1) for x in (first - epoch, *(labels - first))]
        )
        return 1e3 * microseconds[0], 1e3 * microseconds[1:]
    if kind not in "biuf":
        raise TypeError(
            f"the labels of {dim!r} must be numbers or times without a zone, got dtype "
            f"{labels.dtype}; give it "
            f"others, or count its cells with drop_vars({dim!r})"
        )
    exact = labels.astype(object if kind in "iu" else float)
    return float(first), (exact - first.item()).astype(float)
