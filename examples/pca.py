"""Find the principal components of handwritten digits in a Zarr array, as scikit-learn does.

The data are the UCI optical digits (E. Alpaydin and C. Kaynak), which scikit-learn ships.
"""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import dask.array as da
import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA as InMemoryPCA

from daskheat.decomposition import PCA

CHUNKS = (400, 24)  # On both axes, which da.linalg.svd refuses.
COMPONENTS = 8
TOLERANCE = 1e-10


def draw(scores: np.ndarray, components: np.ndarray, labels: np.ndarray, path: Path) -> None:
    figure = Figure(figsize=(8, 7), layout="constrained")
    grid = figure.add_gridspec(2, len(components), height_ratios=(5, 1))
    axes = figure.add_subplot(grid[0, :])
    dots = axes.scatter(*scores.T[:2], c=labels, s=12, cmap="tab10", vmin=-0.5, vmax=9.5)
    axes.set(title="Handwritten digits", xlabel="component 1", ylabel="component 2")
    figure.colorbar(dots, label="digit", ticks=range(10))
    for i, component in enumerate(components):
        axes = figure.add_subplot(grid[1, i])
        axes.imshow(component.reshape(8, 8), cmap="RdBu_r", vmin=-0.4, vmax=0.4)
        axes.set(title=str(i + 1), xticks=[], yticks=[])
    figure.savefig(path)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default="pca.png", help="the picture")
    output = parser.parse_args(argv).output

    pixels, labels = load_digits(return_X_y=True)
    with tempfile.TemporaryDirectory() as folder:
        store = f"{folder}/digits.zarr"
        da.from_array(pixels, chunks=CHUNKS).to_zarr(store)
        x = da.from_zarr(store)
        print(f"{x.shape[0]:,} images of {x.shape[1]} pixels in a grid of {x.numblocks} chunks")
        pca = PCA(COMPONENTS).fit(x)
        found = pca.transform(x).compute(), pca.components_, pca.explained_variance_

    # Both make the largest entry of each component positive, so even the signs agree.
    model = InMemoryPCA(COMPONENTS, svd_solver="full").fit(pixels)
    expected = model.transform(pixels), model.components_, model.explained_variance_
    errors = [np.abs(a - b).max() / np.abs(b).max() for a, b in zip(found, expected, strict=True)]
    passed = np.max(errors) < TOLERANCE
    scores, components, share = *found[:2], pca.explained_variance_ratio_.sum()
    print(f"{COMPONENTS} components hold {share:.0%} of the variance")
    print(
        f"{'passed' if passed else 'FAILED'}: differs from scikit-learn's by {np.max(errors):.1e}"
    )
    draw(scores, components, labels, output)
    print(f"wrote {output}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
