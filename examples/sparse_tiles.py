"""Tile a skewed sparse matrix by coordinate and by occupancy, and multiply it by a vector."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse
from matplotlib.figure import Figure

from daskheat.fibers import Tensor

TILES_A_SIDE = 4


def power_law_matrix(side: int = 2_000, entries: int = 20_000) -> scipy.sparse.coo_array:
    """Most entries lie in the first rows and columns, as the links of a web graph's hubs do."""
    rng = np.random.default_rng(0)
    coords = (side * rng.random((2, entries)) ** 3).astype(int)
    return scipy.sparse.coo_array((rng.standard_normal(entries), coords), shape=(side, side))


def tilings(a: Tensor) -> dict[str, Tensor]:
    """Both have the ranks M.1, K.1 (which tile) and M.0, K.0 (the entry's row and column)."""
    height, width = (-(-extent // TILES_A_SIDE) for extent in a.get_shape())
    by_coordinate = a.split_uniform(height, rank_id="M").split_uniform(width, rank_id="K")
    # Flattened, each entry is one occupied coordinate, so the groups hold equally many.
    by_occupancy = a.flatten_ranks() // TILES_A_SIDE**2
    return {
        "By coordinate": by_coordinate.swizzle_ranks(["M.1", "K.1", "M.0", "K.0"]),
        "By occupancy": by_occupancy.unflatten_ranks(1).unflatten_ranks(0),
    }


def multiply(tiles: Tensor, vector: np.ndarray, rows: int) -> np.ndarray:
    partial_sums = (tiles * Tensor.from_array(vector, ["K.0"])).sum("K.0")  # within each tile
    result = np.zeros(rows, partial_sums.data.dtype)
    for (row,), value in partial_sums.sum(["M.1", "K.1"]).items():
        result[row] = value
    return result


def draw(tiled: dict[str, Tensor], path: Path) -> None:
    figure = Figure(figsize=(11, 8), layout="constrained")
    columns = figure.subplots(2, 2, height_ratios=(3, 1)).T
    for (matrix, bars), (title, tiles) in zip(columns, tiled.items(), strict=True):
        coords = np.array([point for point, _ in tiles.items()])
        _, tile, counts = np.unique(coords[:, :2], axis=0, return_inverse=True, return_counts=True)
        colours = np.array([f"C{i}" for i in range(len(counts))])
        matrix.scatter(coords[:, 3], coords[:, 2], s=2, c=colours[tile], linewidths=0)
        matrix.set(
            title=f"{title}: the fullest tile has {counts.max() / counts.mean():.1f} x the mean"
        )
        matrix.set(xlabel="K", ylabel="M")
        matrix.invert_yaxis()
        bars.bar_label(bars.bar(range(len(counts)), counts, color=colours), fontsize=7)
        bars.set(xlabel="tile", ylabel="entries", xticks=[])
        bars.margins(y=0.15)
    figure.savefig(path)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "matrix", nargs="?", type=Path, help="a Matrix Market file (default: a made one)"
    )
    parser.add_argument("--output", type=Path, default="sparse_tiles.png", help="the picture")
    args = parser.parse_args(argv)

    matrix = scipy.io.mmread(args.matrix) if args.matrix else power_law_matrix()
    vector = np.random.default_rng(1).standard_normal(matrix.shape[1])
    expected = matrix @ vector
    tiled = tilings(Tensor.from_array(matrix, ["M", "K"]).balance(4))
    errors = [abs(multiply(t, vector, len(expected)) - expected).max() for t in tiled.values()]
    error = max(errors) / abs(expected).max()
    passed = error < 1e-13
    print(
        f"{'passed' if passed else 'FAILED'}: the tiled products differ from SciPy's by {error:.1e}"
    )
    draw(tiled, args.output)
    print(f"wrote {args.output}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
