import json
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import harness, publish, report
from benchmarks.__main__ import main
from benchmarks.harness import Contender, Job, Options, Target
from benchmarks.memory import peak_growth


def test_contenders_take_turns_and_the_best_times_are_compared(monkeypatch):
    log = []  # (name, seconds) of each run, which also drives the clock
    clock = SimpleNamespace(perf_counter=lambda: sum(s for _, s in log), sleep=lambda s: None)
    monkeypatch.setattr(harness, "time", clock)

    def scripted(name, times, **rest):
        return Contender(name, lambda: log.append((name, times.pop(0))), **rest)

    targets = [Target("vs peer", ">=", 3), Target("seconds", "<", 2), Target("vs slow", ">=", 1)]
    contenders = [
        scripted("ours", [1, 4, 2], flops=4e9, targets=targets),
        scripted("peer", [1, 6, 8], peer=True),
        scripted("slow", [], peer=True, slow=True),
        scripted("best", [1, 1], flops=8e9, yardstick=True),
    ]
    job = Job("job", lambda: nullcontext(contenders))
    rows = harness.measure("suite", job, Options(repeat=2, skip_slow=True))
    assert [name for name, _ in log] == [
        "ours",
        "peer",
        "ours",
        "peer",
        "best",
        "best",
        "peer",
        "ours",
    ]
    ours = rows[0]
    assert (ours.seconds, ours.ratios) == (2, {"peer": 3})
    assert (ours.metrics["Gflop/s"], ours.metrics["% of best"]) == (2, 25)
    assert "vs peer >= 3 met; seconds < 2 MISSED" in report.table(rows)
    assert report.summary(rows).startswith("1 of 2 targets met")


def test_peak_memory_counts_what_the_result_holds():
    result, growth = peak_growth(lambda: np.ones(2**23))
    assert growth == pytest.approx(result.nbytes, rel=0.2)


@pytest.mark.parametrize(
    ("only", "implementations"),
    [
        ("oblong 1024x64, R alone, threads", 8),
        ("wide 64x512, Q and R, threads", 5),
        ("square 256x256, Q and R, processes", 2),
        ("graph of 62x62", 2),
    ],
)
def test_qr_suite(tmp_path, capsys, only, implementations):
    path = tmp_path / "rows.json"
    main(["qr", "--scale", "small", "--repeat", "1", "--only", only, "--json", str(path)])
    rows = json.loads(path.read_text())["rows"]
    assert len(rows) == implementations
    assert all(row["metrics"].get("error", 0) < 1e-13 for row in rows)
    assert [verdict["met"] for verdict in rows[0]["verdicts"]] == [None]
    assert only in capsys.readouterr().out


@pytest.mark.parametrize(
    ("suite", "only"),
    [
        ("fibers", "10000 entries"),
        ("windows", "mean"),
        ("lstsq_svd", "25000x8"),
        ("lstsq_svd", "values"),
    ],
)
def test_other_suites_check_their_targets(tmp_path, suite, only):
    path = tmp_path / "rows.json"
    main([suite, "--scale", "small", "--repeat", "1", "--only", only, "--json", str(path)])
    rows = json.loads(path.read_text())["rows"]
    assert any(row["verdicts"] for row in rows)
    assert all(row["metrics"].get("error", 0) < 1e-9 for row in rows)


@pytest.mark.parametrize(
    "argv", [["lu"], ["qr", "--only", "nothing"], ["--repeat", "0"], ["--json", "absent/rows.json"]]
)
def test_bad_arguments_are_named(argv, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(argv)
    assert argv[-1] in capsys.readouterr().err.splitlines()[-1]


def test_publishing_fills_the_page_and_draws(tmp_path):
    (tmp_path / "images").mkdir()
    page, rows = tmp_path / "performance.md", str(tmp_path / "rows.json")
    page.write_text("<!-- machine cpu -->\n<!-- end -->\nkept\n<!-- qr -->\nstale\n<!-- end -->\n")
    main(["qr", "--scale", "small", "--repeat", "1", "--only", "512, R alone, th", "--json", rows])
    publish.main([rows, "--docs", str(tmp_path)])
    text = page.read_text()
    assert all(part in text for part in ("- cpu: ", "kept", "| torch |"))
    assert "stale" not in text
    assert (tmp_path / "images" / "qr-speed.png").stat().st_size > 5_000
