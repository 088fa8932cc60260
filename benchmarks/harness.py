"""What a suite describes (jobs, contenders, targets), and how they are measured."""

import gc
import operator
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from benchmarks.memory import peak_growth

_COMPARISONS = {">": operator.gt, ">=": operator.ge, "<=": operator.le, "<": operator.lt}
_SMALL_DIVISOR = 16
# BLAS and OpenMP threads spin for a moment after a call, and would slow the next contender.
_SETTLE_SECONDS = 0.2


class CannotRun(Exception):
    """A job's setup raises this, with the reason, where the machine does not suit it."""


@dataclass(frozen=True)
class Options:
    """The command line's choices."""

    repeat: int = 3
    small: bool = False
    skip_slow: bool = False
    device: str = "cpu"

    def scaled(self, *extents: int) -> tuple[int, ...]:
        """Return full-size ``extents`` at the chosen scale."""
        return tuple(max(1, n // _SMALL_DIVISOR) for n in extents) if self.small else extents


@dataclass(frozen=True)
class Target:
    """A bound on ``"seconds"``, on a metric, or on a ratio, which is called ``"vs <peer>"``."""

    quantity: str
    comparison: str
    bound: float
    #: What is hoped for beyond the bound. It is shown, and not judged.
    goal: float | None = None


@dataclass(frozen=True)
class Contender:
    """One implementation of a job."""

    name: str
    #: The timed work. It returns a finished result.
    run: Callable[[], Any]
    #: Named figures of one result, such as its error. Not timed.
    metrics: Callable[[Any], Mapping[str, float]] = lambda result: {}
    #: Entered around every run, outside the timing. The result is dropped before it is left.
    context: Callable[[], AbstractContextManager[Any]] = nullcontext
    targets: Sequence[Target] = ()
    flops: float | None = None
    #: The other contenders get a ratio to a peer: its time over theirs. Of the peers that give
    #: the same name here, the fastest counts.
    peer: bool | str = False
    #: Left out under ``--skip-slow``.
    slow: bool = False
    #: So long that one run gives both its time and its metrics.
    once: bool = False
    #: The result is all that matters: one run, with no time and no memory.
    untimed: bool = False
    #: Other work at the machine's best rate; the others' Gflop/s are given as a share of it.
    yardstick: bool = False
    #: More figures, worked out from the best time and the metrics.
    derived: Callable[[dict[str, float]], Mapping[str, float]] = lambda figures: {}


@dataclass(frozen=True)
class Job:
    """One piece of work. ``setup`` makes its data and contenders, only if the job is chosen."""

    name: str
    setup: Callable[[], AbstractContextManager[Sequence[Contender]]]


@dataclass(frozen=True)
class Verdict:
    """A target and what was measured. ``met`` is ``None`` at the small scale."""

    target: Target
    value: float
    met: bool | None


@dataclass
class Row:
    """The record of one contender on one job."""

    suite: str
    job: str
    implementation: str
    seconds: float | None
    all_seconds: list[float]
    metrics: dict[str, float]
    ratios: dict[str, float] = field(default_factory=dict)
    verdicts: list[Verdict] = field(default_factory=list)

    def quantities(self) -> dict[str, float]:
        """Return every figure, by the name that a `Target` and the table use."""
        ratios = {f"vs {peer}": ratio for peer, ratio in self.ratios.items()}
        seconds = {} if self.seconds is None else {"seconds": self.seconds}
        return {**seconds, **self.metrics, **ratios}


def measure(suite: str, job: Job, options: Options) -> list[Row]:
    """Run a job and return one row for each contender."""
    with job.setup() as everyone:
        contenders = [c for c in everyone if not (c.slow and options.skip_slow)]
        rows = [_inspect(suite, job, contender) for contender in contenders]  # also the warm-up
        # Taking turns lets a drift in the machine's speed reach all contenders alike.
        # Every other round goes backwards, since a run is slowed by what the one before left.
        turns = list(zip(contenders, rows, strict=True))
        for round_number in range(options.repeat):
            for contender, row in turns[::-1] if round_number % 2 else turns:
                if not (contender.once or contender.untimed):
                    row.all_seconds.append(_time(contender, options))
                    row.seconds = min(row.all_seconds)
    _compare(turns, options)
    return rows


def _inspect(suite: str, job: Job, contender: Contender) -> Row:
    """Return a row with the metrics of a first run."""
    row = Row(suite, job.name, contender.name, 0.0, [], {})
    if contender.untimed:
        with contender.context():
            row.seconds, row.metrics = None, dict(contender.metrics(contender.run()))
    elif not contender.yardstick:
        with contender.context():
            start = time.perf_counter()
            result, growth = peak_growth(contender.run)
            row.seconds = time.perf_counter() - start
            row.metrics = {"peak MiB": round(growth / 2**20), **contender.metrics(result)}
            del result
    return row


def _time(contender: Contender, options: Options) -> float:
    with contender.context():
        if not options.small:
            gc.collect()
            time.sleep(_SETTLE_SECONDS)
        start = time.perf_counter()
        result = contender.run()
        seconds = time.perf_counter() - start
        del result
    return seconds


def _compare(entries: Sequence[tuple[Contender, Row]], options: Options) -> None:
    """Fill in each row's rates, ratios and verdicts."""
    yardsticks = {c.name: c.flops / row.seconds for c, row in entries if c.yardstick and c.flops}
    peers: dict[str, float] = {}
    for contender, row in entries:
        if contender.peer:
            name = contender.name if contender.peer is True else contender.peer
            peers[name] = min(row.seconds, peers.get(name, row.seconds))
    for contender, row in entries:
        row.metrics.update(contender.derived(row.quantities()))
        if contender.flops:
            rate = contender.flops / row.seconds
            shares = {f"% of {name}": 100 * rate / best for name, best in yardsticks.items()}
            row.metrics = {"Gflop/s": rate / 1e9, **shares, **row.metrics}
        if not (contender.peer or contender.yardstick):
            row.ratios = {name: seconds / row.seconds for name, seconds in peers.items()}
        for target in contender.targets:
            if options.skip_slow and target.quantity not in row.quantities():
                continue
            value = row.quantities()[target.quantity]
            met = bool(_COMPARISONS[target.comparison](value, target.bound))
            row.verdicts.append(Verdict(target, value, None if options.small else met))
