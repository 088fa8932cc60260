"""The charts of the manual's performance page."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

_COLOURS = "#1b7f5c", "#e0a030"


def bars(
    labels: Sequence[str],
    series: Mapping[str, Sequence[float | None]],
    title: str,
    path: Path,
    *,
    ratios: bool,
) -> None:
    """Draw a bar for each value. ``ratios`` go left or right from 1, on a logarithmic axis."""
    shown = {
        name: np.array(x, float) for name, x in series.items() if any(y is not None for y in x)
    }
    figure = Figure(
        figsize=(8.5, 0.9 + 0.22 * len(labels) * (len(shown) + 0.6)), layout="constrained"
    )
    axes, start, height = figure.add_subplot(), float(ratios), 0.8 / len(shown)
    for i, (name, values) in enumerate(shown.items()):
        places = np.flatnonzero(values == values)
        colour, values = _COLOURS[list(series).index(name)], values[places]
        drawn = axes.barh(
            places + i * height, values - start, height, start, color=colour, label=name
        )
        axes.bar_label(drawn, list(map(figure_text, values)), padding=2, fontsize=8)
    axes.set_yticks(np.arange(len(labels)) + 0.4 - height / 2, labels, fontsize=9)
    axes.invert_yaxis()
    if ratios:
        values = np.concatenate([[1], *shown.values()])
        axes.set(xscale="log", xlim=(np.nanmin(values) / 1.5, np.nanmax(values) * 1.5))
        axes.axvline(1, color="black", linewidth=0.8)
        figure.legend(loc="outside upper right", ncols=2, frameon=False, fontsize=9)
    else:
        axes.margins(x=0.1)
    axes.tick_params(axis="x", which="both", bottom=False, labelbottom=False)
    axes.set_xlabel(title, fontsize=9)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=90)


def figure_text(value: float | None) -> str:
    """Return a measured value with no more digits than it has."""
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 9.95 or value == int(value) else f"{value:#.2g}"
