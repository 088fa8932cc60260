"""Denoise an image with a torch module run on overlapping patches, blended back together."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import dask.array as da
import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.fft import dct
from torch.nn import functional

import daskheat as dh

SHAPE = (256, 384)
SIZE, STEP = 8, 2
NOISE = 0.15
TOLERANCE = 1e-12


class Shrink(torch.nn.Module):
    """Drop the small cosine coefficients of patches ``(batch, SIZE, SIZE)``."""

    def __init__(self, threshold: float) -> None:
        super().__init__()
        self.basis = torch.nn.Parameter(torch.tensor(dct(np.eye(SIZE), axis=0, norm="ortho")))
        self.shrink = torch.nn.Hardshrink(threshold)

    def forward(self, patches: torch.Tensor) -> torch.Tensor:
        return self.basis.T @ self.shrink(self.basis @ patches @ self.basis.T) @ self.basis


def scene() -> np.ndarray:
    """A striped disc on a ramp."""
    y, x = np.indices(SHAPE)
    return np.where(np.hypot(y - 128, x - 192) < 90, 0.7 + 0.3 * np.sin((x + y) / 5), x / 800)


def in_torch_alone(module: torch.nn.Module, image: np.ndarray) -> np.ndarray:
    """The same work, with every patch in memory at once."""
    hann = torch.hann_window(2 * SIZE, dtype=torch.float64)[1::2]
    weights = torch.outer(hann, hann).reshape(-1, 1)
    columns = functional.unfold(torch.tensor(image)[None], SIZE, stride=STEP)
    cleaned = module(columns.T.reshape(-1, SIZE, SIZE)).detach().flatten(1).T
    sums = functional.fold(weights * cleaned, SHAPE, SIZE, stride=STEP)
    return (sums / functional.fold(weights.expand_as(cleaned), SHAPE, SIZE, stride=STEP))[0].numpy()


def draw(images: dict[str, np.ndarray], path: Path) -> None:
    figure = Figure(figsize=(10, 3.7), layout="constrained")
    for axes, (title, image) in zip(figure.subplots(1, 2), images.items(), strict=True):
        axes.imshow(image, cmap="gray", vmin=0, vmax=1)
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(path)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default="torch_patches.png", help="the picture")
    output = parser.parse_args(argv).output

    clean, module = scene(), Shrink(3 * NOISE)
    noisy = clean + np.random.default_rng(0).normal(scale=NOISE, size=SHAPE)
    x = da.from_array(noisy, chunks=100)
    denoised = dh.blend_windows(dh.torch_kernel(module), x, (0, 1), SIZE, STEP).compute()

    before, after = (np.sqrt(np.mean((image - clean) ** 2)) for image in (noisy, denoised))
    print(f"the noise falls from {before:.3f} to {after:.3f}")
    error = np.abs(denoised - in_torch_alone(module, noisy)).max()
    passed = error < TOLERANCE and after < before / 2
    print(
        f"{'passed' if passed else 'FAILED'}: differs from torch's unfold and fold by {error:.1e}"
    )
    draw({"noisy": noisy, "denoised": denoised}, output)
    print(f"wrote {output}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
