"""Diffuse heat on a BlockGrid with stencil, and check it against the analytic solution."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import dask.array as da
import numpy as np
from matplotlib.figure import Figure

import daskheat as dh

SHAPE = (256, 384)
STEPS = 600
DIFFUSIVITY = 0.2  # In cells squared a step; the scheme is stable up to 0.25.
SPOTS = [(120, 130, 10, 1.0), (170, 250, 14, 0.7), (30, 350, 12, 0.9)]  # Row, column, width, peak.
TOLERANCE = 1e-3  # Of the peak. The scheme's own error falls with the square of a spot's width.


def analytic(time: float) -> da.Array:
    """Gaussian spots spreading on an insulated plate, whose walls act as mirrors."""

    def profile(length: int, centre: float, variance: float) -> da.Array:
        cells = da.arange(length) + 0.5
        images = (centre, -centre, 2 * length - centre)
        return sum(da.exp(-((cells - image) ** 2) / (2 * variance)) for image in images)

    heat = da.zeros(SHAPE)
    for row, column, width, peak in SPOTS:
        variance = width**2 + 2 * DIFFUSIVITY * time
        spot = da.outer(profile(SHAPE[0], row, variance), profile(SHAPE[1], column, variance))
        heat += peak * width**2 / variance * spot
    return heat


def diffuse(u: np.ndarray, rate: float) -> np.ndarray:
    """Take one explicit step on a block that has a ghost cell on each side."""
    neighbours = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    u[1:-1, 1:-1] += rate * (neighbours - 4 * u[1:-1, 1:-1])
    return u


def draw(grid: dh.BlockGrid, panels: dict[str, np.ndarray], path: Path) -> None:
    figure = Figure(figsize=(13, 4.3), layout="constrained")
    for axes, (title, values) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        top = np.abs(values).max()
        colours, bottom = ("RdBu_r", -top) if values.min() < 0 else ("inferno", 0)
        image = axes.imshow(values, cmap=colours, vmin=bottom, vmax=top)
        figure.colorbar(image, orientation="horizontal", shrink=0.7)
        axes.set_title(title)
        for line, sizes in zip((axes.axhline, axes.axvline), grid.chunks, strict=True):
            for edge in np.cumsum(sizes)[:-1]:
                line(edge - 0.5, color="grey", linewidth=0.5)
    figure.savefig(path)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default="diffusion.png", help="the picture")
    output = parser.parse_args(argv).output

    grid = dh.BlockGrid.auto(SHAPE, devices=6, min_cells=10_000, padding=1)
    print(grid)
    start = grid.apply(analytic(0))
    # "reflect" copies each edge cell outwards, so that no heat crosses a wall.
    end = dh.stencil(
        diffuse, start, grid.padding, "reflect", steps=STEPS, check=True, rate=DIFFUSIVITY
    )
    start, end, expected = da.compute(start, end, analytic(STEPS))

    error = np.abs(end - expected).max() / expected.max()
    passed = error < TOLERANCE
    print(f"total heat changed by {abs(end.sum() / start.sum() - 1):.1e} in {STEPS} steps")
    verdict = "passed" if passed else "FAILED"
    print(f"{verdict}: differs from the analytic solution by {error:.1e} of the peak")
    panels = {"Start, with the blocks": start, f"After {STEPS} steps": end}
    draw(grid, panels | {"Computed minus analytic": end - expected}, output)
    print(f"wrote {output}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
