"""The Slurm example, run as a user would against a real one-node Slurm."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from examples import slurm as example
from tests.support import slurm

pytestmark = pytest.mark.slow


@pytest.fixture
def environment():
    if reason := slurm.obstacle():
        (pytest.fail if os.environ.get("DASKHEAT_REQUIRE_SLURM") else pytest.skip)(reason)
    with slurm.one_node() as variables:
        yield variables


@pytest.mark.parametrize("gpus", [False, True])
def test_the_example_factors_a_matrix_in_two_jobs(gpus, environment, tmp_path):
    options = ["--wait=90", "--rows=9000", f"--local-directory={tmp_path / 'scratch'}"]
    if gpus:
        options += ["--gpus", "--columns=40"]
        # The workers get the stand-in for CuPy, and the client and its scheduler do not.
        environment["DASK_DISTRIBUTED__WORKER__PRELOAD"] = "['tests.support.fake_gpu']"
        environment["PYTHONPATH"] = str(Path(__file__).parents[2])
    done = subprocess.run(
        [sys.executable, example.__file__, *options],
        env=environment,
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=180,
    )
    logs = [path.read_text() for path in tmp_path.glob("slurm-logs/*.err")]
    assert done.returncode == 0, "\n".join([done.stdout, done.stderr, *logs])

    jobs = re.findall(r"worker tcp://127\.0\.0\.1:\d+ is Slurm job (\d+)", done.stdout)
    assert sorted(jobs) == ["1", "2"]
    assert ("#SBATCH --gres=gpu:1" in done.stdout) == gpus
    assert sorted(re.findall(r"has GPU (\S+)", done.stdout)) == (["0", "1"] if gpus else [])
    errors = [float(text) for text in re.findall(r"\| = (\S+)", done.stdout)]
    assert len(errors) == 2
    assert max(errors) < 1e-13
    assert len(logs) == 2
    for log in logs:
        assert re.search(r"Threads: +1\n.*Memory: +2\.00 GiB", log)
        assert re.search(r"dashboard at: +127\.0\.0\.1:", log)
        assert f"Local Directory: {tmp_path / 'scratch'}" in log
    # The example leaves no job waiting or running.
    assert slurm.run(environment, "squeue", "--noheader", "--states=PENDING,RUNNING") == ""


@pytest.mark.parametrize("option", ["--minutes=7", "--jobs=0"])
def test_settings_that_cannot_work_are_named(option, capsys):
    with pytest.raises(SystemExit, match="2"):
        example.main([option])
    assert f"{option.partition('=')[0]} must be at least" in capsys.readouterr().err
