"""Run the GPU tests and benchmarks, and print one table to paste into a report."""

import argparse
import gc
import subprocess
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

import dask
from dask.system import CPU_COUNT

import daskheat as dh
from benchmarks import report
from benchmarks.card import find_cards
from benchmarks.harness import CannotRun, Job, Options, measure
from benchmarks.suites import qr_gpu, solve_gpu
from daskheat.backends.gpu import require_gpu

#: The most telling first, in case the time runs out. Many others need torch.
TESTS = (
    "tests/test_every_function.py",
    "tests/interop/test_devices.py",
    "tests/support/test_standin.py",
    "tests/linalg",
    "tests/windows/test_reduce_windows.py",
    "tests/windows/test_rolling.py",
)
# The tests mostly wait for kernels to compile. Each process takes a context's memory on the card.
_MOST_PROCESSES = 4
_LARGEST_ERROR = 1e-11
_MOST_NAMED = 10

#: A line of the table, and whether it is free of faults.
Line = tuple[str, str, bool]


def _test_lines(paths: Sequence[str], seconds: float) -> Iterator[Line]:
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.xml")
        options = ["-m", "gpu", "-q", "--tb=short", f"-n{min(CPU_COUNT, _MOST_PROCESSES)}"]
        options += [f"--session-timeout={seconds}", f"--junitxml={results}"]
        status = subprocess.run([sys.executable, "-m", "pytest", *options, *paths]).returncode
        cases = list(ElementTree.parse(results).iter("testcase")) if results.exists() else []
    cases = [case for case in cases if case.get("name")]
    failed = [case for case in cases if {part.tag for part in case} & {"failure", "error"}]
    skipped = sum(case.find("skipped") is not None for case in cases)
    passed = len(cases) - len(failed) - skipped
    text = f"{passed} passed, {len(failed)} failed, {skipped} skipped"
    if status == 2:
        text += f"; stopped early (the limit is {seconds:g} s)"
    elif status > 2:
        text += f"; pytest ended with status {status}"
    yield "tests", text, status in (0, 2) and passed > 0 and not failed
    for case in failed[:_MOST_NAMED]:
        yield "failed", f"{case.get('classname')}::{case.get('name')}", False


def _benchmark_line(job: Job, options: Options) -> Line:
    print(f"Timing {job.name}", flush=True)
    try:
        ours, theirs = measure("gpu", job, options)
    except CannotRun as reason:
        return job.name, f"skipped, because {reason}", True
    except Exception as error:  # The report is worth most when something breaks.
        traceback.print_exc()
        return job.name, f"FAILED with {error!r}", False
    finally:
        gc.collect()  # The next job needs the card's memory.
    (verdict,), error = ours.verdicts, ours.metrics["error"]
    right = error < _LARGEST_ERROR
    times = f"{ours.seconds:.3g} s, CuPy {theirs.seconds:.3g} s"
    text = f"**{verdict.value:.2f}** ({report.judgement(verdict)}); {times}; error {error:.0e}"
    return job.name, text if right else f"{text}, WRONG", right


def main(argv: Sequence[str] | None = None) -> int:
    """Return 1 if a test or a benchmark failed. A missed floor is only reported."""
    parser = argparse.ArgumentParser(prog="make gpu", description=__doc__)
    add = parser.add_argument
    add("tests", nargs="*", default=TESTS, help="test files or folders, in place of the usual")
    add("--test-seconds", type=float, default=180, help="start no test later (default: 180)")
    add("--scale", choices=["full", "small"], default="full", help="small only checks that it runs")
    args = parser.parse_args(argv)
    cards = find_cards()
    try:
        cupy = require_gpu()
    except (ImportError, RuntimeError) as error:
        parser.error(str(error))

    counted = Counter(f"{card.name}, {card.memory}" for card in cards)
    machine = {
        "card": "; ".join(f"{count} x {name}" for name, count in counted.items()),
        "driver": cards[0].driver,
        "host": "; ".join(report.machine()[part] for part in ("cpu", "system")),
        "versions": f"daskheat {dh.__version__}, CuPy {cupy.__version__}, Dask {dask.__version__}",
    }
    lines = [(name, text, True) for name, text in machine.items()]
    lines += _test_lines(args.tests, args.test_seconds)
    options = Options(repeat=2, small=args.scale == "small", skip_slow=True, device="gpu")
    for suite in (qr_gpu, solve_gpu):
        lines += [_benchmark_line(job, options) for job in suite.jobs(options)]

    print("\n| make gpu | ratios are CuPy's time over daskheat's, in float64 on one card |")
    print("| --- | --- |")
    for name, text, _ in lines:
        print(f"| {name} | {text} |")
    return 0 if all(sound for *_, sound in lines) else 1


if __name__ == "__main__":
    sys.exit(main())
