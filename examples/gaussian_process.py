"""Fit a Gaussian process to noisy samples of a curve, with one kept Cholesky factor.

The kernel matrix is never whole in one place. The results are checked against scikit-learn's.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import dask
import dask.array as da
import numpy as np
from matplotlib.figure import Figure
from scipy.sparse.linalg import eigsh
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

import daskheat as dh

CHUNK = 400
LENGTH_SCALE, NOISE = 0.7, 0.3
MODES = 10
TOLERANCE = 1e-8


class Fit(NamedTuple):
    log_likelihood: float
    mean: np.ndarray
    variance: np.ndarray
    eigenvalues: np.ndarray
    eigenvectors: np.ndarray


def samples(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return sorted points with a gap in the middle, and a noisy value at each."""
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 8, count))
    x[x > 4] += 2
    return x, np.sin(x) + np.sin(2.7 * x) / 2 + NOISE * rng.standard_normal(count)


def kernel(x: da.Array, y: da.Array) -> da.Array:
    return da.exp(-(((x[:, None] - y) / LENGTH_SCALE) ** 2) / 2)


def fit(x: da.Array, y: da.Array, grid: da.Array) -> Fit:
    """Condition the process on the values ``y`` at ``x``, and predict it on the ``grid``."""
    covariance = kernel(x, x)
    noisy = covariance + NOISE**2 * da.eye(len(x), chunks=CHUNK)
    factor = dh.linalg.cholesky_factor(noisy).persist()

    weights = factor.solve(y).persist()
    misfit, log_determinant = (y * weights).sum(), factor.slogdet().logabsdet
    log_likelihood = -(misfit + log_determinant + len(x) * np.log(2 * np.pi)) / 2

    # New points are only new right-hand sides.
    cross = kernel(x, grid)
    mean = dh.linalg.matmul(weights, cross)
    variance = 1 - (cross * factor.solve(cross)).sum(axis=0)

    values, vectors = dh.linalg.eigh(covariance, k=MODES, method="randomized")
    return Fit(*dask.compute(log_likelihood, mean, variance, values, vectors))


def errors(found: Fit, x: np.ndarray, y: np.ndarray, grid: np.ndarray) -> dict[str, float]:
    """Compare with scikit-learn's regression, and with ARPACK's eigenvalues."""
    model = GaussianProcessRegressor(RBF(LENGTH_SCALE), alpha=NOISE**2, optimizer=None)
    mean, deviation = model.fit(x[:, None], y).predict(grid[:, None], return_std=True)
    values = eigsh(model.kernel_(x[:, None]), MODES, v0=y)[0]
    pairs = {
        "log-likelihood": (found.log_likelihood, model.log_marginal_likelihood()),
        "mean": (found.mean, mean),
        "variance": (found.variance, deviation**2),
        "eigenvalues": (found.eigenvalues, values),
    }
    return {name: np.abs(a - b).max() / np.abs(b).max() for name, (a, b) in pairs.items()}


def draw(found: Fit, x: np.ndarray, y: np.ndarray, grid: np.ndarray, path: Path) -> None:
    figure = Figure(figsize=(8, 6), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(2, 1))
    band = 2 * np.sqrt(found.variance)
    top.plot(x, y, ".", color="0.4", markersize=2, label="samples")
    top.fill_between(grid, found.mean - band, found.mean + band, alpha=0.4, label="±2 deviations")
    top.plot(grid, found.mean, label="prediction")
    top.set(title="A Gaussian process", ylabel="y")
    top.legend()
    bottom.plot(x, found.eigenvectors[:, -4:], ".", markersize=2)
    bottom.set(title="The kernel matrix's four leading eigenvectors", xlabel="x")
    figure.savefig(path)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1200, help="the kernel matrix's side")
    parser.add_argument("--output", type=Path, default="gaussian_process.png", help="the picture")
    options = parser.parse_args(argv)
    if options.samples <= MODES:
        parser.error(f"--samples must be more than {MODES}, the number of eigenpairs")

    data = *samples(options.samples), np.linspace(-1, 11, 300)
    found = fit(*(da.from_array(z, chunks=CHUNK) for z in data))
    print(f"log-likelihood of {options.samples:,} samples: {found.log_likelihood:.2f}")
    share = found.eigenvalues.sum() / options.samples
    print(f"{MODES} eigenpairs hold {share:.0%} of the kernel matrix's trace")
    differences = errors(found, *data)
    for name, error in differences.items():
        print(f"{'passed' if error < TOLERANCE else 'FAILED'}: {name} off by {error:.1e}")
    draw(found, *data, options.output)
    print(f"wrote {options.output}")
    return 0 if all(error < TOLERANCE for error in differences.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
