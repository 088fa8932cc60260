import shutil
from contextlib import nullcontext
from types import SimpleNamespace

import dask.array as da
import numpy as np
import pytest

import daskheat as dh
from benchmarks import harness, publish, report, scalapack
from benchmarks.__main__ import main
from benchmarks.harness import Contender, Job, Options, Target
from benchmarks.memory import peak_growth
from benchmarks.simulation import Cost, Machine, simulate, task_costs
from benchmarks.topics import TOPICS, Line, Topic
from tests.support.benchmark_rows import assert_errors_below, judged_quantities, small_run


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
    ("comparison", "outcomes"),
    [
        ("<", [False, False, True]),
        ("<=", [False, True, True]),
        (">", [True, False, False]),
        (">=", [True, True, False]),
    ],
)
def test_a_verdict_compares_the_figure_with_its_bound(comparison, outcomes):
    targets = [Target("tasks", comparison, bound) for bound in (1, 2, 3)]
    ours = Contender("ours", lambda: 2, lambda count: {"tasks": count}, targets=targets, once=True)
    [row] = harness.measure("suite", Job("job", lambda: nullcontext([ours])), Options(repeat=1))
    assert [(verdict.value, verdict.met) for verdict in row.verdicts] == [(2, x) for x in outcomes]


@pytest.mark.parametrize(
    ("only", "implementations", "checked", "quantity"),
    [
        ("oblong 1024x64, R alone, threads", 8, 7, "vs torch"),
        ("wide 64x512, Q and R, threads", 5, 4, "vs torch"),
        ("square 256x256, Q and R, processes", 2, 2, "vs threads"),
        ("graph of 62x62", 2, 0, "tasks"),
    ],
)
@pytest.mark.slow
def test_qr_suite(tmp_path, capsys, only, implementations, checked, quantity):
    rows = small_run(tmp_path, "qr", "--only", only)
    assert len(rows) == implementations
    assert_errors_below(1e-13, rows, checked)
    assert judged_quantities(rows) == {quantity}
    assert only in capsys.readouterr().out


@pytest.mark.parametrize(
    ("suite", "only", "checked", "quantities"),
    [
        ("fibers", "10000 entries", 0, {"M entries/s", "x stored", "vs libyaml", "bytes/entry"}),
        ("windows", "mean", 5, {"vs dask", "vs first size"}),
        ("rolling", "mean", 2, {"vs bottleneck"}),
        ("lstsq_svd", "lstsq 25000x8", 3, {"vs dask"}),
        ("accelerate", "svd, threads", 1, {"vs dask"}),
        ("lstsq_svd", "values", 0, {"process MiB"}),
    ],
)
@pytest.mark.slow
def test_other_suites_check_their_targets(tmp_path, suite, only, checked, quantities):
    rows = small_run(tmp_path, suite, "--only", only)
    assert_errors_below(1e-9, rows, checked)
    assert judged_quantities(rows) == quantities


@pytest.mark.parametrize(
    "argv", [["lu"], ["qr", "--only", "nothing"], ["--repeat", "0"], ["--json", "absent/rows.json"]]
)
def test_bad_arguments_are_named(argv, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(argv)
    assert argv[-1] in capsys.readouterr().err.splitlines()[-1]


def test_publishing_shows_the_fastest_peer_and_draws(tmp_path, monkeypatch):
    def row(job, name, seconds, **ratios):
        return harness.Row("suite", job, name, seconds, [], {}, ratios)

    rows = [
        row("one", "daskheat, threads", 2, slow=9, numpy=1.5),
        row("one", "daskheat, processes", 6, slow=3, numpy=0.5),
        row("two, threads", "daskheat", 1, torch=4),
        row("two, processes", "daskheat, 2 processes", 2, threads=0.5),
    ]
    lines = [Line("first", "suite", "one"), Line("second", "suite", "two, t", "", "two, p")]
    absent = Topic([Line("third", "suite", "three")])
    monkeypatch.setattr(publish, "TOPICS", {"topic": Topic(lines), "other": absent})
    (tmp_path / "images").mkdir()
    page, path = tmp_path / "performance.md", tmp_path / "rows.json"
    page.write_text("<!-- machine -->\n<!-- end -->\nkept\n<!-- topic -->\nstale\n<!-- end -->\n")
    report.save(path, rows, Options())
    publish.main([str(path), "--docs", str(tmp_path)])
    text = page.read_text()
    assert "| first | NumPy | 3 | 1.5 | 0.50 |\n| second | torch | 4 | 4 | 2 |" in text
    assert ("kept" in text, "stale" in text, " cores." in text) == (True, False, True)
    assert (tmp_path / "images" / "speed-topic.png").stat().st_size > 5_000


def test_the_readme_gets_its_table_only_from_a_whole_set_of_rows(monkeypatch):
    rows = [
        harness.Row("suite", "one", name, 2, [], {}, {"numpy": ratio})
        for name, ratio in (("daskheat", 1.5), ("daskheat, processes", 0.5))
    ]
    assert publish.headlines(rows) is None
    monkeypatch.setattr(publish, "HEADLINES", [Line("first", "suite", "one")])
    assert publish.headlines(rows).endswith("| first | NumPy | 1.5 | 0.50 |")


@pytest.mark.slow
def test_the_pages_jobs_exist(capsys):
    main(["--list"])
    jobs = [line.split(": ", 1) for line in capsys.readouterr().out.splitlines()]
    for line in (line for topic in TOPICS.values() for line in topic.lines):
        for words in (line.job, line.processes):
            assert any(suite == line.suite and words in job for suite, job in jobs), line


@pytest.mark.slow
@pytest.mark.parametrize("installed", [True, False])
def test_scalapack_is_a_peer_where_it_is_installed(tmp_path, monkeypatch, capsys, installed):
    if not installed:
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setattr(scalapack, "_build_folder", scalapack._build_folder.__wrapped__)
    elif not shutil.which("mpicc.openmpi"):
        pytest.skip("ScaLAPACK is not installed")
    rows = small_run(tmp_path, "mpi", "--only", "solve")
    assert_errors_below(1e-14, rows, 2)
    assert len(rows) == (4 if installed else 2)
    assert ("libscalapack" in "".join(capsys.readouterr())) != installed


@pytest.mark.slow
def test_the_soak_counts_right_answers(tmp_path):
    [row] = small_run(tmp_path, "soak")
    assert row["metrics"]["right"] == 3


@pytest.mark.slow
def test_the_spill_suite_checks_its_answers(tmp_path):
    rows = small_run(tmp_path, "spill", "--only", "solve")
    assert_errors_below(1e-13, rows, 2)
    assert judged_quantities(rows) == {"restarts", "error", "written", "vs in memory"}


def test_the_model_runs_a_graph_by_hand():
    # Two inputs, a task on each, and one that joins them.
    costs = [Cost(0, 8, []), Cost(0, 8, []), Cost(4, 2, [0]), Cost(4, 6, [1]), Cost(1, 1, [2, 3])]
    machine = Machine(flops=1, copy=np.inf, network=1, scheduler_seconds=0)
    assert simulate(costs, 2, 1, machine) == (9, 0)
    assert simulate(costs, 2, 2, machine) == (4 + 2 + 1, 2)


def test_the_model_counts_the_flops_of_the_real_graph():
    a = da.ones((8_192, 8_192), chunks=1_024)
    flops = sum(cost.flops for cost in task_costs(a, dh.linalg.qr(a, "r")))
    assert 1 < flops / (4 * 8_192**3 / 3) < 1.25
