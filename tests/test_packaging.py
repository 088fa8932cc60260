"""The package installs and runs away from the checkout, and needs none of its extras."""

import ensurepip
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]
EXTRAS = [
    "cupy",
    "matplotlib",
    "skimage",
    "sklearn",
    "sparse",
    "torch",
    "xarray",
    "zarr",
]

QR = """
import dask.array as da, numpy as np, daskheat as dh
a = np.random.default_rng(0).standard_normal((60, 20))
q, r = dh.linalg.qr(da.from_array(a, chunks=7))
np.testing.assert_allclose((q @ r).compute(), a, rtol=0, atol=1e-12)
print(dh.__file__)
"""


def run(*command, cwd, **env):
    done = subprocess.run(command, cwd=cwd, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@pytest.fixture
def source(tmp_path):
    """A copy of the project, so that building leaves nothing in the checkout."""
    copy = tmp_path / "source"
    for folder in ("daskheat", "benchmarks"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / file, copy)
    return copy


def wheel(source):
    run(*PIP, "wheel", *OFFLINE, "--wheel-dir", "dist", ".", cwd=source)
    (built,) = (source / "dist").glob("daskheat-*-py3-none-any.whl")
    return built


def commit(source):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy"]):
        run("git", *command, cwd=source, GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1")


def git_lines(page):
    """Return the page's commands that install from a git URL."""
    return re.findall(r"`(pip install [^`]*git\+[^`]*)`", (ROOT / page).read_text())


def files(package):
    return {path.relative_to(package) for path in package.rglob("*") if path.is_file()}


def assert_runs_a_qr(site, source, tmp_path):
    assert [path.name for path in site.iterdir() if path.suffix != ".dist-info"] == ["daskheat"]
    assert files(site / "daskheat") == files(source / "daskheat")
    imported = run(sys.executable, "-c", QR, cwd=tmp_path, PYTHONPATH=str(site))
    assert Path(imported).is_relative_to(site)


def test_installed_wheel_runs_a_qr(source, tmp_path):
    site = tmp_path / "site"
    run(*PIP, "install", *OFFLINE, "--no-compile", "-t", site, wheel(source), cwd=tmp_path)
    assert_runs_a_qr(site, source, tmp_path)


@pytest.mark.parametrize("line", git_lines("docs/getting-started.md"))
def test_the_manuals_line_installs_with_the_pip_that_python_ships(line, source, tmp_path):
    commit(source)
    # Debian keeps this wheel elsewhere, and makes environments with the same pip.
    bundled = Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl")
    site, report = tmp_path / "site", tmp_path / "report.json"
    words = shlex.split(line.replace("/path/to/clone", source.as_posix()))
    options = [*OFFLINE, "--no-compile", "-t", site, "--report", report]
    run(*PIP, *words[1:], *options, cwd=tmp_path, PYTHONPATH=os.pathsep.join(map(str, bundled)))
    (installed,) = json.loads(report.read_text())["install"]
    extras = installed.get("requested_extras", [])
    assert extras == (["torch", "xarray"] if "[" in line else [])
    assert set(extras) <= set(installed["metadata"]["provides_extra"])
    assert_runs_a_qr(site, source, tmp_path)


def test_the_pages_give_those_lines():
    assert ["[" in line for line in git_lines("docs/getting-started.md")] == [False, True]


def test_import_loads_no_extra():
    # Dask itself imports some of them where they are installed.
    code = (
        "import sys, dask.array; before = set(sys.modules); import daskheat; "
        "print(*set(sys.modules) - before)"
    )
    loaded = run(sys.executable, "-c", code, cwd=ROOT).split()
    assert "daskheat" in loaded
    assert [extra for extra in EXTRAS if extra in loaded] == []


def test_qr_runs_without_the_extras():
    hide = f"import sys; sys.modules.update(dict.fromkeys({EXTRAS}))"
    assert Path(run(sys.executable, "-c", hide + QR, cwd=ROOT)).is_relative_to(ROOT)
