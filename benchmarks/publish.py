"""Write the performance page's tables and charts, and the README's table, from saved rows."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path

from benchmarks import report
from benchmarks.charts import bars, figure_text
from benchmarks.harness import Row
from benchmarks.topics import HEADLINES, TOPICS, Line, Topic

_ON_THREADS = "daskheat", "daskheat, threads"
_NAMES = {"numpy": "NumPy", "scipy": "SciPy", "dask": "Dask", "covariance_eigh": "scikit-learn"}
_NAMES |= {
    "tasks": "rechunk",
    "p2p": "P2P rechunk",
    "network": "the network alone",
    "pinv": "Dask, by pinv",
    "R": "our R, and its SVD",
}


def _job(rows: Sequence[Row], suite: str, words: str) -> dict[str, Row]:
    name = next((row.job for row in rows if row.suite == suite and words in row.job), None)
    return {row.implementation: row for row in rows if (row.suite, row.job) == (suite, name)}


def _ours(rows: Sequence[Row], line: Line) -> Row | None:
    job = _job(rows, line.suite, line.job)
    return next(
        (job[name] for name in ([line.row] if line.row else _ON_THREADS) if name in job), None
    )


def _ratios(
    rows: Sequence[Row], line: Line, ours: Row
) -> tuple[str, float, float | None, float | None]:
    """Return the fastest peer, its seconds, and its time over ours on threads and on processes."""
    peer, ratio = min(ours.ratios.items(), key=lambda item: item[1])
    name, seconds = _NAMES.get(peer, peer), ratio * ours.seconds
    if line.processes == line.job:
        return name, seconds, None, ratio
    job = _job(rows, line.suite, line.processes or line.job)
    own = f"{line.row or 'daskheat'}, processes"
    remote = job.get(own) or next(
        iter(job.values() if line.processes and not line.row else ()), None
    )
    if remote is None:
        return name, seconds, ratio, None
    # A job of its own may time the processes beside the threads, and not beside the peer.
    return name, seconds, ratio, remote.ratios.get(peer) or ratio * remote.ratios["threads"]


def _table(header: Sequence[str], lines: Sequence[Sequence[str]], texts: int) -> str:
    rule = ["---"] * texts + ["---:"] * (len(header) - texts)
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, rule, *lines])


def section(name: str, topic: Topic, rows: Sequence[Row], docs: Path) -> str | None:
    """Draw a topic's chart and return its text; ``None`` if any of its rows is missing."""
    found = [row for line in topic.lines if (row := _ours(rows, line))]
    if len(found) < len(topic.lines):
        return None
    labels, chart = [line.label for line in topic.lines], f"images/speed-{name}.png"
    if topic.columns:
        figures = [[row.quantities()[column] for column in topic.columns] for row in found]
        title = topic.columns[0]
        bars(labels, {title: [x[0] for x in figures]}, title, docs / chart, ratios=False)
        cells = [[label, *map(figure_text, x)] for label, x in zip(labels, figures, strict=True)]
        table = _table(["job", *topic.columns], cells, 1)
    else:
        each = [_ratios(rows, line, row) for line, row in zip(topic.lines, found, strict=True)]
        named = [f"{label} ({x[0]})" for label, x in zip(labels, each, strict=True)]
        series = {"threads": [x[2] for x in each], "worker processes": [x[3] for x in each]}
        title = "the peer's time over ours; right of the line, daskheat is faster"
        bars(named, series, title, docs / chart, ratios=True)
        cells = [
            [label, x[0], *map(figure_text, x[1:])] for label, x in zip(labels, each, strict=True)
        ]
        table = _table(["job", "fastest peer", "its seconds", "threads", "processes"], cells, 2)
    return f"![The table below as bars]({chart})\n\n{table}"


def headlines(rows: Sequence[Row]) -> str | None:
    """Return the README's table; ``None`` if any of its rows is missing."""
    cells = []
    for line in HEADLINES:
        if (row := _ours(rows, line)) is None:
            return None
        peer, _, *ratios = _ratios(rows, line, row)
        cells.append([line.label, peer, *map(figure_text, ratios)])
    return _table(["job", "fastest peer", "threads", "worker processes"], cells, 2)


def fill(page: str, name: str, text: str) -> str:
    """Replace what stands between the page's ``<!-- name -->`` and ``<!-- end -->``."""
    pattern = rf"(<!-- {re.escape(name)} -->\n).*?(<!-- end -->)"
    filled, count = re.subn(pattern, lambda m: f"{m[1]}\n{text}\n\n{m[2]}", page, flags=re.DOTALL)
    if not count:
        raise ValueError(
            f"the page has no place for {name!r}; add <!-- {name} --> and <!-- end -->"
        )
    return filled


def main(argv: Sequence[str] | None = None) -> None:
    """Rewrite the topics for which the files hold all rows."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.publish", description=__doc__)
    parser.add_argument("json", type=Path, nargs="+", help="from runs on one machine, oldest first")
    parser.add_argument("--docs", type=Path, default="docs", help="the manual's folder")
    args = parser.parse_args(argv)
    latest: dict[tuple[str, str], list[Row]] = {}
    for file in args.json:
        machine, _, found = report.load(file)
        latest |= {
            (x.suite, x.job): [y for y in found if (y.suite, y.job) == (x.suite, x.job)]
            for x in found
        }
    path, rows = args.docs / "performance.md", [row for job in latest.values() for row in job]
    described = "; ".join(value for name, value in machine.items() if name != "cpu")
    page = fill(path.read_text(encoding="utf-8"), "machine", f"Memory and software: {described}.")
    for name, topic in TOPICS.items():
        if text := section(name, topic, rows, args.docs):
            suites = " ".join(dict.fromkeys(line.suite for line in topic.lines))
            page = fill(page, name, f'{text}\n\n`make bench ARGS="{suites}"`, on {machine["cpu"]}.')
            print(f"renewed {name}")
    path.write_text(page, encoding="utf-8")
    if text := headlines(rows):
        readme = args.docs.parent / "README.md"
        readme.write_text(fill(readme.read_text("utf-8"), "headlines", text), "utf-8")
        print("renewed the README")


if __name__ == "__main__":
    main()
