"""Forecast yearly sunspot numbers with unfold and lstsq, as statsmodels' AutoReg does.

The series, from 1700 to 2008, is the National Geophysical Data Center's, which statsmodels ships.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import dask.array as da
import numpy as np
from matplotlib.figure import Figure
from statsmodels.datasets import sunspots
from statsmodels.tsa.ar_model import AutoReg

import daskheat as dh

LAGS = 9
HELD_OUT = 22  # Years, about two cycles.
TOLERANCE = 1e-10


def fit(series: da.Array, lags: int) -> np.ndarray:
    """Return the constant, then the weight of each earlier value, the latest first."""
    windows = dh.unfold(series, 0, lags + 1)
    past, present = windows[:, -2::-1], windows[:, -1]
    design = da.concatenate([da.ones_like(present)[:, None], past], axis=1)
    coefficients, *_ = dh.linalg.lstsq(design, present)
    return coefficients.compute()


def forecast(history: np.ndarray, coefficients: np.ndarray, steps: int) -> np.ndarray:
    """Continue ``history``, feeding each prediction into the next."""
    constant, weights = coefficients[0], coefficients[:0:-1]
    values = list(history[-len(weights) :])
    for _ in range(steps):
        values.append(constant + weights @ values[-len(weights) :])
    return np.array(values[-steps:])


def draw(years: np.ndarray, counts: np.ndarray, predicted: np.ndarray, path: Path) -> None:
    figure = Figure(figsize=(9, 4), layout="constrained")
    axes = figure.subplots()
    axes.fill_between(years, counts, color="steelblue", label="observed")
    axes.plot(years[-len(predicted) :], predicted, color="darkorange", lw=2, label="forecast")
    axes.set(title=f"An autoregression on {LAGS} years", xlabel="year", ylabel="sunspot number")
    axes.set(xlim=(1880, years[-1]), ylim=(0, None))
    axes.legend(loc="upper left")
    figure.savefig(path)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default="sunspots.png", help="the picture")
    output = parser.parse_args(argv).output

    years, counts = sunspots.load_pandas().data[["YEAR", "SUNACTIVITY"]].to_numpy().T
    history = counts[:-HELD_OUT]
    coefficients = fit(da.from_array(history, chunks=50), LAGS)
    predicted = forecast(history, coefficients, HELD_OUT)
    miss = np.sqrt(np.mean((predicted - counts[-HELD_OUT:]) ** 2))
    print(f"fitted to {len(history)} years; over the next {HELD_OUT} the RMS error is {miss:.1f}")

    model = AutoReg(history, LAGS).fit()
    pairs = (coefficients, model.params), (predicted, model.forecast(HELD_OUT))
    error = np.max([np.abs(a - b).max() / np.abs(b).max() for a, b in pairs])
    passed = error < TOLERANCE
    print(f"{'passed' if passed else 'FAILED'}: differs from statsmodels' by {error:.1e}")
    draw(years, counts, predicted, output)
    print(f"wrote {output}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
