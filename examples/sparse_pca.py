"""Find the principal components of sparse counts that lie on disk, without making them dense.

The counts are simulated: cells of five types by genes, as CSR in Zarr, which is how AnnData has it.
"""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import scipy.sparse
import zarr
from matplotlib.figure import Figure
from sklearn.decomposition import PCA as InMemoryPCA

from daskheat.decomposition import PCA

CELLS, GENES, TYPES = 4000, 1500, 5
ROWS_A_CHUNK = 1000
COMPONENTS = TYPES - 1
TOLERANCE = 1e-4


def simulate() -> tuple[scipy.sparse.csr_array, np.ndarray]:
    rng = np.random.default_rng(0)
    rates = 0.03 * np.exp(rng.standard_normal(GENES) + rng.standard_normal((TYPES, GENES)) / 2)
    types = rng.choice(TYPES, CELLS, p=[0.35, 0.3, 0.2, 0.1, 0.05])
    return scipy.sparse.csr_array(rng.poisson(rates[types]).astype(np.int32)), types


def read_rows(store: str, start: int, stop: int) -> scipy.sparse.csr_array:
    group = zarr.open_group(store, mode="r")
    indptr = group["indptr"][start : stop + 1]
    data, indices = (group[name][indptr[0] : indptr[-1]] for name in ("data", "indices"))
    return scipy.sparse.csr_array((data, indices, indptr - indptr[0]), (stop - start, GENES))


def open_counts(store: str) -> da.Array:
    meta, chunks = scipy.sparse.csr_array((0, 0), dtype=np.int32), []
    for start in range(0, CELLS, ROWS_A_CHUNK):
        stop = min(CELLS, start + ROWS_A_CHUNK)
        rows = dask.delayed(read_rows)(store, start, stop)
        chunks.append(da.from_delayed(rows, (stop - start, GENES), meta=meta))
    return da.concatenate(chunks)


def log_counts(counts: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
    return counts.astype(np.float32).log1p()


def draw(scores: np.ndarray, types: np.ndarray, shares: np.ndarray, path: Path) -> None:
    figure = Figure(figsize=(10, 5), layout="constrained")
    for axes, first in zip(figure.subplots(1, 2), (0, 2), strict=True):
        axes.scatter(*scores.T[first : first + 2], c=types, s=8, cmap="tab10", vmin=0, vmax=10)
        x, y = (f"component {i + 1} ({shares[i]:.1%} of the variance)" for i in (first, first + 1))
        axes.set(xlabel=x, ylabel=y)
    figure.suptitle("Simulated cells, coloured by type")
    figure.savefig(path)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default="sparse_pca.png", help="the picture")
    output = parser.parse_args(argv).output

    counts, types = simulate()
    with tempfile.TemporaryDirectory() as folder:
        store = f"{folder}/counts.zarr"
        zarr.save_group(store, data=counts.data, indices=counts.indices, indptr=counts.indptr)
        x = open_counts(store).map_blocks(log_counts, dtype=np.float32)
        print(f"{CELLS:,} cells by {GENES:,} genes, {counts.nnz / x.size:.1%} of them counted")
        pca = PCA(COMPONENTS).fit(x)
        scores = pca.transform(x).compute()

    model = InMemoryPCA(COMPONENTS, svd_solver="arpack", random_state=0)
    expected = model.fit_transform(log_counts(counts).astype(float))
    error = np.abs(scores - expected).max() / np.abs(expected).max()
    passed = error < TOLERANCE
    print(f"{'passed' if passed else 'FAILED'}: differs from scikit-learn's by {error:.1e}")
    draw(scores, types, pca.explained_variance_ratio_, output)
    print(f"wrote {output}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
