"""Time daskheat beside its peers, and check its speed targets."""

import argparse
import importlib
import pkgutil
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from benchmarks import report, suites
from benchmarks.harness import CannotRun, Options, Row, measure
from daskheat.interop.devices import require_gpu


def main(argv: Sequence[str] | None = None) -> None:
    """Run the chosen jobs, printing each one's table as it ends."""
    known = [m.name for m in pkgutil.iter_modules(suites.__path__) if not m.name.startswith("_")]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suite", nargs="*", help=f"any of: {', '.join(known)} (default: all)")
    add("--only", default="", metavar="SUBSTRING", help="only the jobs with this in their name")
    add("--list", action="store_true", help="print the jobs' names and run nothing")
    add("--repeat", type=int, default=3, metavar="N", help="take the best of N runs (default: 3)")
    add("--json", type=Path, metavar="FILE", help="save the rows there too")
    add("--skip-slow", action="store_true", help="leave out the slow peers")
    add("--scale", choices=["full", "small"], default="full", help="small only checks that it runs")
    add("--device", choices=["cpu", "gpu"], default="cpu", help="run the suites for this device")
    args = parser.parse_args(argv)
    if unknown := [name for name in args.suite if name not in known]:
        parser.error(f"no suite is called {unknown[0]!r}; choose from {', '.join(known)}")
    if args.repeat < 1:
        parser.error(f"--repeat must be at least 1, got {args.repeat}")
    if args.json and (args.json.is_dir() or not args.json.parent.is_dir()):
        parser.error(f"--json must name a file in an existing folder, got {args.json}")

    options = Options(args.repeat, args.scale == "small", args.skip_slow, args.device)
    jobs = [
        (suite, job)
        for suite in _suites_for(parser, args.device, args.suite, known)
        for job in _load(suite).jobs(options)
        if args.only in job.name
    ]
    if not jobs:
        parser.error(f"no job has {args.only!r} in its name; --list alone prints the names")
    if args.list:
        print(*(f"{suite}: {job.name}" for suite, job in jobs), sep="\n")
        return

    if args.device == "gpu":
        try:
            require_gpu()
        except (ImportError, RuntimeError) as error:
            parser.error(f"--device gpu: {error}")

    print(report.heading(options), end="\n\n", flush=True)
    rows: list[Row] = []
    for suite, job in jobs:
        try:
            measured = measure(suite, job, options)
        except CannotRun as reason:
            print(f"{suite}: {job.name}: skipped, because {reason}", end="\n\n", flush=True)
            continue
        rows += measured
        print(report.table(measured), end="\n\n", flush=True)
        if args.json:  # after every job, so that an interrupted run keeps what it has
            report.save(args.json, rows, options)
    print(report.summary(rows))


def _load(suite: str) -> ModuleType:
    return importlib.import_module(f"{suites.__name__}.{suite}")


def _suites_for(
    parser: argparse.ArgumentParser, device: str, named: Sequence[str], known: Sequence[str]
) -> list[str]:
    """Return the suites to run on ``device``. On a GPU, ``qr`` means ``qr_gpu``."""
    chosen = [f"{name}_{device}" if f"{name}_{device}" in known else name for name in named]
    devices = {name: getattr(_load(name), "DEVICE", "cpu") for name in chosen or known}
    for name in chosen:
        if devices[name] != device:
            parser.error(f"suite {name} needs --device {devices[name]}, got {device}")
    return [name for name in devices if devices[name] == device]


if __name__ == "__main__":
    main()
