"""Drawing the computed results of the analyses."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import pyplot

from daskheat.backends.chunks import on_device
from daskheat.core.arguments import as_int
from daskheat.interop.xarray.labels import Variables

_USUAL_MODES = 4
# The dots on all cells of a map together would cover this many square points.
_DOTTED_AREA = 6000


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


def _numbers(array: xr.DataArray) -> np.ndarray:
    return np.array(list(map(float, array.data)))


def draw_modes(
    components: Variables,
    series: Variables,
    ratios: xr.DataArray,
    errors: xr.DataArray | None,
    of: str,
    modes: Any,
) -> Any:
    """Return a figure with a row for each mode, over their shares ``of`` a total."""
    (mode,), k, ratio = ratios.dims, len(ratios), _numbers(ratios)
    rows = min(k, _USUAL_MODES if modes is None else as_int(modes, "modes", 1))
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
        axes, units = figure.add_subplot(grid[i, -1]), []
        for name, scores in series.items():
            units.append(scores.attrs.get("units", ""))
            label = f"{name}, {units[-1]}" if units[-1] else name
            _drawable(scores.isel({mode: i}), 1).plot.line(ax=axes, linewidth=0.8, label=label)
        axes.set(title=f"scores of mode {i}", ylabel="" if units[1:] else units[0])
        if units[1:]:
            axes.legend(fontsize="small")
    axes, bars = figure.add_subplot(grid[-1, :]), None if errors is None else 100 * _numbers(errors)
    axes.errorbar(range(k), 100 * ratio, bars, fmt="o", capsize=3)
    title = of if errors is None else f"{of}, with North's error bars"
    axes.set(xlabel="mode", ylabel=f"% of {of}", title=title)
    axes.locator_params(axis="x", integer=True)
    return figure


def draw_maps(panels: Sequence[tuple[Any, ...]], level: float) -> Any:
    """Return a figure of coefficients, each with its title, units, significant cells and R²."""
    figure = pyplot.figure(figsize=(7, 3.2 * len(panels)), layout="constrained")
    for number, (title, units, *arrays) in enumerate(panels, 1):
        axes, (values, marks, r2) = (
            figure.add_subplot(len(panels), 1, number),
            (_drawable(x, 2) for x in arrays),
        )
        if values.ndim == 2:
            values.plot.pcolormesh(ax=axes, center=0, cmap="RdBu_r", cbar_kwargs={"label": units})
            rows, columns = np.nonzero(marks.values)
            places = marks[marks.dims[1]].values[columns], marks[marks.dims[0]].values[rows]
            # A dot covers a small share of its cell, however fine the grid is.
            axes.scatter(*places, min(9, _DOTTED_AREA / marks.size), "black", linewidths=0)
        else:
            values.plot.line(ax=axes)
            axes.plot(values[values.dims[0]][marks.values], values[marks.values], "k.")
            axes.set_ylabel(units)
        share = f"; median R² {float(r2.median()):.1%}" if r2.notnull().any() else ""
        axes.set_title(f"{title}\ndots: p < {level:g}{share}", parse_math=False)
    return figure
