"""Let a river into a walled basin, write the flow to Zarr, and check its volume and its front."""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import daskheat as dh
import daskheat.xarray

SHAPE, CHUNKS = (64, 200), (32, 100)  # Cells of one metre.
GRAVITY, DEPTH, DT = 9.81, 1.0, 0.1  # Metres and seconds.
STEPS, EVERY = 780, 130
DISCHARGE, MOUTH, WIDTH = 0.1, 22, 8  # The river's peak in m²/s, and its centre and width.
TOLERANCE = 0.05  # Of the front's distance. The scheme smears the front over some cells.

Blocks = tuple[np.ndarray, np.ndarray, np.ndarray]


def advance(h: np.ndarray, hu: np.ndarray, hv: np.ndarray, *, dt: float) -> Blocks:
    """Take one finite-volume step, with Rusanov's fluxes through the faces of each cell."""
    state = np.stack([h, hu, hv])
    new, celerity = state.copy(), np.sqrt(GRAVITY * h)
    for axis, normal in ((2, 1), (1, 2)):
        velocity = state[normal] / h
        flux = state * velocity
        flux[0] = state[normal]
        flux[normal] += GRAVITY / 2 * h**2
        speed = (np.abs(velocity) + celerity)[None]
        fastest = np.maximum(speed, np.roll(speed, -1, axis))
        face = flux + np.roll(flux, -1, axis) - fastest * (np.roll(state, -1, axis) - state)
        new -= dt / 2 * (face - np.roll(face, 1, axis))
    return new[0], new[1], new[2]


def boundaries_of(river: xr.DataArray) -> list[object]:
    """Return three walls, where the normal discharge changes sign, and an inflow in the west."""
    along = {"y": "reflect", "x": (dh.Profile(river), "odd")}
    return ["reflect", along, {"y": "odd", "x": "reflect"}]


def simulate(river: xr.DataArray) -> xr.Dataset:
    """Return the lazy snapshots of a basin that starts at rest."""
    coords = {"y": river.y, "x": np.arange(SHAPE[1]) + 0.5}
    rest = xr.DataArray(np.zeros(SHAPE), coords).chunk(dict(zip("yx", CHUNKS, strict=True)))
    start = xr.Dataset({"h": rest + DEPTH, "hu": rest, "hv": rest})
    sides = boundaries_of(river)
    return start.heat.stencil(advance, 1, sides, steps=STEPS, every=EVERY, check=True, dt=DT)


def volume_error(run: xr.Dataset, river: xr.DataArray) -> float:
    """Compare the water gained in one more step with what crosses the western side alone."""
    last = run.isel(step=-1)
    after = last.heat.stencil(advance, 1, boundaries_of(river), dt=DT)
    gained, entered = (after.h - last.h).sum(), DT * (river + last.hu.isel(x=0)).sum() / 2
    return float(abs(gained / entered - 1))


def front_error(run: xr.Dataset) -> float:
    """Compare the front's advance along the basin with the speed of long waves."""
    rise = (run.h.isel(step=slice(4)) - DEPTH).mean("y").compute()
    behind = (rise > rise.max("x") / 2).sum("x")
    speed = np.polyfit(DT * behind.step, behind, 1)[0]
    return float(abs(speed / np.sqrt(GRAVITY * DEPTH) - 1))


def draw(run: xr.Dataset, path: Path) -> None:
    figure = Figure(figsize=(13, 4.3), layout="constrained")
    rise = 100 * (run.h - DEPTH).compute()
    grid = figure.subplots(2, 3, sharex=True, sharey=True)
    for axes, snapshot in zip(grid.flat, rise, strict=True):
        image = axes.imshow(snapshot, cmap="Blues", vmin=0, vmax=float(rise.max()), origin="lower")
        axes.set_title(f"{DT * int(snapshot.step):.0f} s")
    figure.colorbar(image, ax=grid, label="rise of the water, cm")
    figure.savefig(path)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default="shallow_water.png", help="the picture")
    parser.add_argument("--store", type=Path, help="a new Zarr store that keeps the snapshots")
    options = parser.parse_args(argv)

    y = np.arange(SHAPE[0]) + 0.5
    river = xr.DataArray(DISCHARGE * np.exp(-(((y - MOUTH) / WIDTH) ** 2)), {"y": y})
    with tempfile.TemporaryDirectory() as scratch:
        store = options.store or Path(scratch) / "basin.zarr"
        simulate(river).to_zarr(store, consolidated=False)
        run = xr.open_zarr(store, consolidated=False)
        print(f"stored {dict(run.sizes)} in chunks of {run.h.encoding['chunks']}")
        volume, front = volume_error(run, river), front_error(run)
        draw(run, options.output)

    passed = volume < 1e-9 and front < TOLERANCE
    print(f"the water gained in a step differs from the inflow by {volume:.1e} of it")
    verdict = "passed" if passed else "FAILED"
    print(f"{verdict}: the front's speed differs from that of long waves by {front:.1%}")
    print(f"wrote {options.output}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
