"""Drawing a computed EOF analysis."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import pyplot

from daskheat.backends.chunks import on_device
from daskheat.core.arguments import as_int
from daskheat.interop.xarray.eof.matrices import Variables

_USUAL_MODES = 4


def _drawable(array: xr.DataArray, most_dims: int) -> xr.DataArray:
    """Return real values on the host, with leading dimensions joined, and labels that plot."""
    values = array.data.get() if on_device(array.data) else array.data
    array = array.copy(data=values.real).squeeze(drop=True).drop_attrs(deep=False)
    if not 0 < array.ndim <= most_dims:
        last = array.dims[array.ndim - most_dims + 1 :]
        shape = -1, *(array.sizes[dim] for dim in last)
        joined = ", ".join(str(dim) for dim in array.dims if dim not in last)
        return xr.DataArray(array.values.reshape(shape), dims=[joined, *last])
    for dim in array.dims:
        labels = array[dim]
        if hasattr(labels.values[0], "calendar"):
            # matplotlib draws such dates only with a further package.
            array = array.assign_coords({dim: labels.dt.decimal_year.values})
        elif labels.dtype.kind not in "iufM" or (array.ndim == 2 and not _is_sorted(labels)):
            array = array.drop_vars([name for name, x in array.coords.items() if dim in x.dims])
    return array


def _is_sorted(labels: xr.DataArray) -> bool:
    index = labels.to_index()
    return bool(index.is_monotonic_increasing or index.is_monotonic_decreasing)


def draw(
    components: Variables, scores: xr.DataArray, spectrum: Sequence[xr.DataArray], modes: Any
) -> Any:
    """Return a figure with a row for each mode, over the variances with North's error bars."""
    mode, k = scores.dims[-1], scores.shape[-1]
    rows = min(k, _USUAL_MODES if modes is None else as_int(modes, "modes", 1))
    variance, ratio, error = (np.array(list(map(float, x.data))) for x in spectrum)
    size = 4.5 * (len(components) + 1), 2.2 * (rows + 1)
    figure = pyplot.figure(figsize=size, layout="constrained")
    grid = figure.add_gridspec(rows + 1, len(components) + 1)
    for i in range(rows):
        for j, (name, array) in enumerate(components.items()):
            axes, pattern = figure.add_subplot(grid[i, j]), _drawable(array.isel({mode: i}), 2)
            if pattern.ndim == 2:
                pattern.rename("").plot.pcolormesh(ax=axes, center=0, cmap="RdBu_r")
            else:
                pattern.plot.line(ax=axes)
            axes.set_title(
                f"{'' if name is None else f'{name}, '}mode {i}: {ratio[i]:.1%}", parse_math=False
            )
        axes = figure.add_subplot(grid[i, -1])
        _drawable(scores.isel({mode: i}), 1).plot.line(ax=axes, linewidth=0.8)
        axes.set(title=f"scores of mode {i}", ylabel=scores.attrs.get("units", ""))
    axes, shares = figure.add_subplot(grid[-1, :]), 100 * ratio
    axes.errorbar(
        range(k), shares, shares * error / np.where(variance, variance, 1), fmt="o", capsize=3
    )
    axes.set(xlabel="mode", ylabel="% of variance", title="variance, with North's error bars")
    axes.locator_params(axis="x", integer=True)
    return figure
