"""The GPU suites, the counts of launches, and ``make gpu`` beside a mock of nvidia-smi."""

import configparser
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import gpu, harness
from benchmarks.__main__ import main
from benchmarks.suites import solve_gpu
from tests.support.benchmark_rows import assert_errors_below, judged_quantities, small_run
from tests.support.fake_gpu import fake_gpu
from tests.support.replay import recording

ROOT = Path(__file__).parents[1]
H100 = "NVIDIA H100 80GB HBM3, 580.65.06, 81559 MiB, 9.0"


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    """Return a function that sets what the mock prints, and its status."""
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def answer(text, status=0):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{text}'\nexit {status}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    return answer


@pytest.fixture
def cupy(monkeypatch):
    monkeypatch.setattr(harness, "_SMALL_DIVISOR", 64)
    with fake_gpu() as module:
        module.__version__ = "14.3.0"
        yield module


def make_gpu(folder, *options):
    command = ["make", *options, "gpu", f"VENV={folder / 'venv'}", f"PYTHON={sys.executable}"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        ("No devices were found", 6, "No NVIDIA GPU was found: nvidia-smi says: No devices"),
        ("Tesla T4, 515.65.01, 15360 MiB, 7.5", 0, "needs driver 525 or later"),
    ],
)
def test_without_a_card_nothing_is_installed(tmp_path, nvidia_smi, text, status, message):
    nvidia_smi(text, status)
    done = make_gpu(tmp_path)
    assert done.returncode != 0
    assert message in done.stderr
    assert not (tmp_path / "venv").exists()


def test_a_missing_nvidia_smi_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SystemExit, match="nvidia-smi is not installed"):
        gpu.main([])


@pytest.mark.parametrize(
    ("text", "cuda"),
    [
        (H100, 13),
        (H100.replace("580.65", "550.54"), 12),
        (f"{H100}\nTesla V100-SXM2-32GB, 580.65.06, 32768 MiB, 7.0", 12),
    ],
)
def test_the_extra_suits_the_driver_and_the_cards(tmp_path, nvidia_smi, text, cuda):
    nvidia_smi(text)
    commands = make_gpu(tmp_path, "--dry-run").stdout
    assert f"'.[gpu-cuda{cuda},test]'" in commands
    (setup := configparser.ConfigParser()).read(Path(__file__).parents[1] / "setup.cfg")
    extra = setup["options.extras_require"][f"gpu-cuda{cuda}"]
    assert f"cupy-cuda{cuda}x[ctk]" in extra
    assert "nvidia-ml-py" in extra
    assert f"venv/gpu-cuda{cuda}/bin/python -m benchmarks.gpu" in commands


@pytest.mark.slow
def test_the_report_needs_no_extra_but_its_own():
    absent = ["torch", "sklearn", "skimage", "matplotlib", "bottleneck", "bokeh", "cftime"]
    script = (
        # SciPy would take a None in sys.modules for torch itself.
        "import sys; from importlib.machinery import PathFinder; find = PathFinder.find_spec; "
        f"hide = lambda name, *a, **k: None if name in {absent} else find(name, *a, **k); "
        "import functools; PathFinder.find_spec = functools.partial(hide); "
        "import pytest; from benchmarks.gpu import TESTS; "
        "sys.exit(pytest.main(['-m', 'gpu', '--collect-only', '-q', *TESTS]))"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_the_report_goes_on_after_failures(tmp_path, nvidia_smi, cupy, monkeypatch, capsys):
    nvidia_smi(f"{H100}\n{H100}")
    (tmp_path / "test_card.py").write_text(
        "import pytest\n"
        "@pytest.mark.gpu\n"
        "@pytest.mark.parametrize('n', [0, 1, 2])\n"
        "def test_odd_one(n): assert n\n"
    )
    monkeypatch.setattr(gpu, "CPU_COUNT", 0)  # no worker processes
    monkeypatch.setattr(solve_gpu, "_error", lambda *_: 1 / 0)
    assert gpu.main([str(tmp_path / "test_card.py"), "--scale", "small"]) == 1
    table = capsys.readouterr().out.partition("| make gpu |")[2]
    for part in (
        "2 x NVIDIA H100 80GB HBM3, 81559 MiB",
        "| driver | 580.65.06 |",
        "CuPy 14.3.0, Dask 20",
        "2 passed, 1 failed, 0 skipped",
        "test_odd_one[0]",
        "vs cupy >= 2 not judged, goal 5",
        "vs cupy >= 0.8",
        "| solve of 256x256 | FAILED with ZeroDivisionError",
    ):
        assert part in table
    assert "WRONG" not in table


@pytest.mark.slow
def test_the_gpu_suites_check_their_answers(tmp_path, cupy):
    rows = small_run(tmp_path, "--device", "gpu", "qr", "solve")
    names = [row["implementation"] for row in rows]
    assert names == ["daskheat", "cupy", "dask"] * 2 + ["daskheat", "cupy"] * 2
    assert_errors_below(1e-12, rows, len(names))
    assert judged_quantities(rows) == {"vs cupy"}
    assert [v["target"]["bound"] for row in rows for v in row["verdicts"]] == [2, 2, 0.8, 0.5]


def test_a_job_that_does_not_fit_the_card_is_skipped(cupy, capsys):
    cupy.cuda.runtime.memGetInfo = lambda: (2**33, 2**33)
    main(["--device", "gpu", "solve"])
    assert (
        "skipped, because it needs about 10.00 GiB, and the card has 8" in capsys.readouterr().out
    )


@pytest.mark.slow
@pytest.mark.skipif(not recording.installed(), reason=recording.NOT_INSTALLED)
def test_launches_are_counts_without_a_time(tmp_path):
    rows = small_run(tmp_path, "launches", "--only", "window")
    assert [row["seconds"] for row in rows] == [None, None]
    assert all(row["metrics"]["launches"] > 0 == row["metrics"]["syncs"] for row in rows)
