"""Examples that check their own result and end in a picture.

To join, offer ``main(argv)`` that takes ``--output`` and returns an exit status, and add the name.
"""

import importlib

import pytest

pytestmark = pytest.mark.slow

image = pytest.importorskip("matplotlib.image")

EXAMPLES = [
    "diffusion",
    "filter",
    "gaussian_process",
    "pca",
    "shallow_water",
    "sparse_pca",
    "sparse_tiles",
    "spectrogram",
    "sunspots",
    "torch_patches",
]


@pytest.mark.parametrize("name", EXAMPLES)
def test_passes_its_check_and_draws(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    picture = tmp_path / "picture.png"
    assert importlib.import_module(f"examples.{name}").main(["--output", str(picture)]) == 0
    assert image.imread(picture)[..., :3].std() > 0.1
    assert list(tmp_path.iterdir()) == [picture]
