"""The machine's description, the printed tables and the JSON file."""

import json
import platform
import re
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import distributions
from pathlib import Path

import psutil
from dask.system import CPU_COUNT

from benchmarks.harness import Options, Row, Target, Verdict

_PACKAGES = {"daskheat", "dask", "distributed", "numpy", "scipy", "torch", "sparse", "xarray"}
_OUTCOMES = {True: "met", False: "MISSED", None: "not judged"}


def machine() -> dict[str, str]:
    """Return the hardware and the versions that the figures depend on."""
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    versions = sorted({f"{d.name} {d.version}" for d in distributions() if d.name in _PACKAGES})
    return {
        "cpu": f"{model[1] if model else platform.machine()}, {CPU_COUNT} cores",
        "memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "system": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "versions": ", ".join(versions),
    }


def heading(options: Options) -> str:
    """Return what stands above the tables."""
    lines = [f"{name}: {value}" for name, value in machine().items()]
    lines.append(f"Best of {options.repeat} interleaved runs. 'vs X' is X's time over the row's.")
    return "\n".join(lines)


def _cells(rows: Sequence[Row]) -> list[list[str]]:
    """Return a header and the rows, with a column for each quantity that any of them has."""
    columns = list(dict.fromkeys(name for row in rows for name in row.quantities()))
    lines = [["", *columns, "target" if any(row.verdicts for row in rows) else ""]]
    for row in rows:
        figures = map(_number, map(row.quantities().get, columns))
        lines.append([row.implementation, *figures, "; ".join(map(judgement, row.verdicts))])
    return lines


def table(rows: Sequence[Row]) -> str:
    """Return one job's rows for the terminal."""
    lines = _cells(rows)
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    text = [
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths), target]).rstrip()
        for name, *cells, target in lines
    ]
    return "\n".join([f"{rows[0].suite}: {rows[0].job}", *text])


def summary(rows: Sequence[Row]) -> str:
    """Return the count of targets met, and a line for each one missed."""
    judged = [(row, v) for row in rows for v in row.verdicts if v.met is not None]
    if not judged:
        return "No targets judged; they apply at full scale only."
    missed = [
        f"  {row.job}, {row.implementation}: {judgement(v)} at {_number(v.value)}"
        for row, v in judged
        if not v.met
    ]
    return "\n".join([f"{len(judged) - len(missed)} of {len(judged)} targets met.", *missed])


def save(path: Path, rows: Sequence[Row], options: Options) -> None:
    """Write the machine, the options and the rows as JSON."""
    record = {"machine": machine(), "options": asdict(options), "rows": [*map(asdict, rows)]}
    path.write_text(json.dumps(record, indent=1, default=float) + "\n", encoding="utf-8")


def load(path: Path) -> tuple[dict[str, str], Options, list[Row]]:
    """Read what `save` wrote."""
    record = json.loads(path.read_text(encoding="utf-8"))
    for row in record["rows"]:
        row["verdicts"] = [
            Verdict(Target(**v["target"]), v["value"], v["met"]) for v in row["verdicts"]
        ]
    return record["machine"], Options(**record["options"]), [Row(**row) for row in record["rows"]]


def judgement(verdict: Verdict) -> str:
    """Return a target, and whether it was met."""
    target = verdict.target
    text = f"{target.quantity} {target.comparison} {target.bound:g} {_OUTCOMES[verdict.met]}"
    return text if target.goal is None else f"{text}, goal {target.goal:g}"


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 99.95 else f"{value:#.3g}"
