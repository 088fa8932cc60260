"""QR of persisted float64 matrices. Times include building the graph and persisting the result.

With Q, ``error`` is ``|A - QR| / |A|`` and ``orthogonality`` is ``|I - Q'Q|``, in the 1-norm.
For R alone, ``error`` compares ``R'R`` with ``A'A`` on a few random vectors.
``moved MiB`` is what the worker processes fetch from each other during one factorization.

``da.linalg.qr`` refuses chunks on both axes. It runs on the tall matrices, at its best: given
whole rows beforehand, and one BLAS thread a task.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import torch
from dask.system import CPU_COUNT
from threadpoolctl import threadpool_limits

import daskheat as dh
from benchmarks.harness import Contender, Job, Options, Target
from benchmarks.workers import (
    beside_threads,
    persist_on,
    running_on,
    traffic_meter,
    worker_processes,
)

Shape = tuple[int, ...]

MODES = {"r": "R alone", "reduced": "Q and R"}
# Shape, input chunks, and for each mode the least that torch's time over ours may be.
CASES: dict[str, tuple[Shape, Shape, dict[str, float]]] = {
    "tall": ((400_000, 128), (25_000, 128), {"r": 2, "reduced": 1.6}),
    "oblong": ((16_384, 1_024), (2_048, 512), {"r": 1, "reduced": 1}),
    "square": ((4_096, 4_096), (512, 512), {"r": 0.95, "reduced": 0.95}),
    "wide": ((1_024, 8_192), (512, 512), {"r": 0.95, "reduced": 0.95}),
}
PROCESS_SLOWDOWN_LIMIT = 1.6


def jobs(options: Options) -> Iterator[Job]:
    """Yield each case on threads, then on worker processes, then the graph-only cases."""
    cases = [
        (f"{name} {_label(shape)}, {MODES[mode]}", shape, options.scaled(*chunks), mode, floor)
        for name, (full_shape, chunks, floors) in CASES.items()
        for shape in [options.scaled(*full_shape)]
        for mode, floor in floors.items()
    ]
    for name, shape, chunks, mode, floor in cases:
        yield Job(f"{name}, threads", partial(_on_threads, shape, chunks, mode, floor, options))
    for name, shape, chunks, mode, _ in cases:
        yield Job(f"{name}, processes", partial(_on_processes, shape, chunks, mode))
    for shape, chunks, target in [
        (options.scaled(1_000, 1_000), (10, 10), Target("tasks", "<", 60_000)),
        (options.scaled(65_536, 65_536), options.scaled(4_096, 4_096), Target("seconds", "<", 2)),
    ]:
        name = f"graph of {_label(shape)} in {_label(chunks)} chunks"
        yield Job(name, partial(_graph_only, shape, chunks, target))


@contextmanager
def _on_threads(
    shape: Shape, chunks: Shape, mode: Any, floor: float, options: Options
) -> Iterator[list[Contender]]:
    x = _random(shape, chunks).persist(scheduler="threads")
    a = x.compute(scheduler="threads")
    torch.set_num_threads(CPU_COUNT)
    targets = [Target("vs torch", ">=", floor)]
    peer = partial(Contender, metrics=partial(_errors, a), flops=_flops(shape, mode), peer=True)
    tensor = torch.from_numpy(a)
    contenders = [
        _ours("daskheat", x, a, mode, targets=targets),
        _ours(
            "daskheat, 16 MiB",
            x,
            a,
            mode,
            targets=targets,
            context=lambda: dask.config.set({"array.chunk-size": "16 MiB"}),
        ),
        peer("torch", lambda: _wanted(torch.linalg.qr(tensor, mode), mode)),
        peer("numpy", lambda: _wanted(np.linalg.qr(a, mode), mode), slow=True, once=True),
    ]
    hard = None
    if mode == "r" and shape[0] > shape[1]:
        # R alone has a shortcut that random matrices always pass. These two do not.
        for exponent in (4, 12):
            hard = _with_condition(a, 10.0**exponent)
            lazy = da.from_array(hard, chunks).map_blocks(np.copy).persist(scheduler="threads")
            contenders.insert(
                -2, _ours(f"daskheat, condition 1e{exponent}", lazy, hard, mode, targets=targets)
            )
    if shape[0] > shape[1] and not options.skip_slow:
        rows = x.rechunk({1: -1}).persist(scheduler="threads")
        contenders.append(
            peer(
                "dask",
                lambda: dask.persist(*_wanted(da.linalg.qr(rows), mode)),
                context=lambda: threadpool_limits(1),
                once=True,
            )
        )
    (side,) = options.scaled(3_072)
    left, right = np.random.default_rng(0).standard_normal((2, side, side))
    contenders.append(Contender("matmul", lambda: left @ right, flops=2 * side**3, yardstick=True))
    with ExitStack() as stack:
        if hard is not None and not options.small:
            factor, name = lambda y: dh.linalg.qr(y, "r").persist(), "daskheat, condition 1e12"
            contenders.append(stack.enter_context(beside_threads(factor, [lazy], name)))
        yield contenders


@contextmanager
def _on_processes(shape: Shape, chunks: Shape, mode: str) -> Iterator[list[Contender]]:
    source = _random(shape, chunks)
    x = source.persist(scheduler="threads")
    a = x.compute(scheduler="threads")
    with worker_processes(2) as client:
        (remote,) = persist_on(client, source)
        moved = traffic_meter(client)  # metrics are those of the first run
        yield [
            Contender(
                "daskheat, 2 processes",
                lambda: persist_on(client, *_lazy_factors(remote, mode)),
                lambda factors: {**moved(), **_errors(a, factors)},
                context=partial(running_on, client),
                targets=[Target("vs threads", ">=", 1 / PROCESS_SLOWDOWN_LIMIT)],
                flops=_flops(shape, mode),
            ),
            _ours("threads", x, a, mode, peer=True),
        ]


@contextmanager
def _graph_only(shape: Shape, chunks: Shape, target: Target) -> Iterator[list[Contender]]:
    x = _random(shape, chunks)

    def build(mode: str) -> int:
        return _count_tasks(_lazy_factors(x, mode))

    yield [
        Contender(
            f"daskheat, {label}",
            partial(build, mode),
            lambda count: {"tasks": count},
            targets=[target],
        )
        for mode, label in MODES.items()
    ]


def _ours(name: str, x: da.Array, a: np.ndarray, mode: str, **rest: Any) -> Contender:
    return Contender(
        name,
        lambda: dask.persist(*_lazy_factors(x, mode)),
        lambda factors: {**_errors(a, factors), "tasks": _count_tasks(_lazy_factors(x, mode))},
        flops=_flops(x.shape, mode),
        **rest,
    )


def _random(shape: Shape, chunks: Shape) -> da.Array:
    return da.random.default_rng(0).standard_normal(shape, chunks=chunks)


def _with_condition(a: np.ndarray, condition: float) -> np.ndarray:
    n = a.shape[1]
    rotation = np.linalg.qr(np.random.default_rng(2).standard_normal((n, n))).Q
    return a @ (np.geomspace(1, 1 / condition, n)[:, None] * rotation)


def _label(shape: Shape) -> str:
    return "x".join(map(str, shape))


def _wanted(result: Any, mode: str) -> tuple[Any, ...]:
    """Return any library's result as ``(R,)`` or ``(Q, R)``."""
    factors = tuple(result) if isinstance(result, tuple) else (result,)
    return factors[-1:] if mode == "r" else factors


def _lazy_factors(x: da.Array, mode: str) -> tuple[da.Array, ...]:
    return _wanted(dh.linalg.qr(x, mode), mode)


def _count_tasks(arrays: Sequence[da.Array]) -> int:
    """Count the graph's tasks before any optimization, the input's chunks included."""
    return len(set().union(*(x.dask for x in arrays)))


def _flops(shape: Shape, mode: str) -> float:
    """Return the leading terms of LAPACK's count for ``geqrf``, and ``orgqr`` if Q is formed."""
    k = min(shape)
    lengths = [max(shape)] if mode == "r" else [max(shape), shape[0]]
    return sum(2 * length * k**2 - 2 * k**3 / 3 for length in lengths)


def _errors(a: np.ndarray, factors: Sequence[Any]) -> dict[str, float]:
    def norm(matrix: np.ndarray) -> float:
        return float(np.linalg.norm(matrix, 1))

    r = np.asarray(factors[-1])
    if len(factors) == 1:
        probes = np.random.default_rng(1).standard_normal((a.shape[1], 8))
        expected = a.T @ (a @ probes)
        return {"error": norm(r.T @ (r @ probes) - expected) / norm(expected)}
    q = np.asarray(factors[0])
    return {"error": norm(q @ r - a) / norm(a), "orthogonality": norm(q.T @ q - np.eye(len(r)))}
