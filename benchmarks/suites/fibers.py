"""Splits and swizzles of a persisted power-law matrix, from ``sparse.COO`` chunks to such chunks.

``M entries/s`` is in millions. ``x stored`` is the peak growth of memory, the result included,
over the input's bytes. ``fullest`` is the fullest chunk's entries over the mean.

``from_yaml`` is timed beside a loop over libyaml's events that does nothing. It includes computing
the entries, except for the file of aliases. ``bytes/entry`` is the peak of Python's and NumPy's
allocations, always with the entries computed.
"""

import math
import tracemalloc
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import dask.array as da
import numpy as np
import sparse
import yaml

from benchmarks.harness import Contender, Job, Options, Target
from benchmarks.workers import beside_threads
from daskheat.fibers import Tensor

SIDE, ENTRIES, CHUNKS = 1_000_000, 10_000_000, 16
FILE_ENTRIES, ALIASED_ENTRIES = 50_000, 4_000_000
BYTES_PER_ENTRY = 24
OPERATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "split_uniform": lambda t: t.split_uniform(1_000, rank_id="K"),
    "split_equal": lambda t: t.split_equal(4, rank_id="K"),
    "swizzle_ranks": lambda t: t.swizzle_ranks(["K", "M"]),
}


def jobs(options: Options) -> Iterator[Job]:
    """Yield the three operations, the same at ten times the entries, ``balance``, then files."""
    side, entries = (SIDE // 1_000, ENTRIES // 1_000) if options.small else (SIDE, ENTRIES)
    yield Job(f"{entries} entries", partial(_beside_sparse, side, entries))
    for name in OPERATIONS:
        yield Job(f"{name}, ten times the entries", partial(_ten_times, name, side, entries))
    yield Job("balance", partial(_balance, side, entries))
    in_file = FILE_ENTRIES // 100 if options.small else FILE_ENTRIES
    for count in in_file, 10 * in_file:
        yield Job(f"from_yaml, {count} entries", partial(_file, _write_matrix, count, True))
    aliased = ALIASED_ENTRIES // 400 if options.small else ALIASED_ENTRIES
    yield Job(
        f"from_yaml, {aliased} entries by aliases", partial(_file, _write_aliases, aliased, False)
    )


def _block(side: int, entries: int, rows: int, block_id: tuple[int, int]) -> sparse.COO:
    rng = np.random.default_rng(block_id)
    # Rows thin out as a power of their number. Distinct columns keep the count exact.
    row = np.sort((rows * rng.random(entries) ** 2).astype(np.int64))
    column = (np.arange(entries) * 7_919 + rng.integers(side)) % side
    return sparse.COO([row, column], rng.random(entries) + 1, shape=(rows, side))


def _matrix(side: int, entries: int, chunks: int) -> da.Array:
    rows = side // chunks
    make = partial(_block, side, entries // chunks, rows)
    layout = ((rows,) * chunks, (side,))
    return da.map_blocks(make, chunks=layout, meta=sparse.zeros((0, 0))).persist()


def _counts(x: da.Array) -> np.ndarray:
    return np.array([block.compute().nnz for block in x.blocks.ravel()])


def _run(operation: str, x: da.Array) -> da.Array:
    return OPERATIONS[operation](Tensor.from_array(x, ["M", "K"])).data.persist()


def _ours(name: str, operation: str, x: da.Array, **rest: object) -> Contender:
    run = partial(_run, operation, x)
    entries = int(_counts(x).sum())

    def derived(figures: dict[str, float]) -> dict[str, float]:
        return {
            "M entries/s": entries / figures["seconds"] / 1e6,
            "x stored": figures["peak MiB"] * 2**20 / (entries * BYTES_PER_ENTRY),
        }

    return Contender(
        name, run, lambda result: {"entries": int(_counts(result).sum())}, derived=derived, **rest
    )


@contextmanager
def _beside_sparse(side: int, entries: int) -> Iterator[list[Contender]]:
    x = _matrix(side, entries, CHUNKS)
    whole = x.compute()
    targets = [Target("M entries/s", ">=", 2), Target("x stored", "<=", 5)]
    with beside_threads(lambda y, name: _run(name, y), [x]) as shared:
        remote = [
            replace(shared, name=f"{name}, processes", run=partial(shared.run, name))
            for name in OPERATIONS
        ]
        yield [
            *(_ours(name, name, x, targets=targets) for name in OPERATIONS),
            Contender("COO.transpose", whole.transpose, peer=True),
            *remote,
        ]


@contextmanager
def _ten_times(operation: str, side: int, entries: int) -> Iterator[list[Contender]]:
    targets = [Target("vs first size", ">=", 1 / 13), Target("x stored", "<=", 5)]
    yield [
        _ours("daskheat", operation, _matrix(side, 10 * entries, 10 * CHUNKS), targets=targets),
        _ours("first size", operation, _matrix(side, entries, CHUNKS), peer=True),
    ]


def _fullest(x: da.Array) -> dict[str, float]:
    counts = _counts(x)
    return {"fullest": float(counts.max() / counts.mean())}


@contextmanager
def _balance(side: int, entries: int) -> Iterator[list[Contender]]:
    x = _matrix(side, entries, 1).rechunk((side // CHUNKS, -1)).persist()
    tensor = Tensor.from_array(x, ["M", "K"]).persist()
    yield [
        Contender(
            "balance",
            lambda: tensor.balance(CHUNKS).data.persist(),
            _fullest,
            targets=[Target("fullest", "<=", 1.2)],
        ),
        Contender("equal spans", lambda: tensor.data.persist(), _fullest),
    ]


def _write_matrix(path: Path, entries: int) -> None:
    Tensor.from_array(_block(entries, entries, entries // 50, (0, 0)), ["M", "K"]).to_yaml(path)


def _write_aliases(path: Path, entries: int) -> None:
    side = math.isqrt(entries)
    rows = f"&r {{fiber: {{coords: *c, payloads: {[1] * side}}}}}" + ", *r" * (side - 1)
    top = f"fiber: {{coords: &c {list(range(side))}, payloads: [{rows}]}}"
    path.write_text(f"tensor: {{rank_ids: [M, K], root: [{top}]}}")


@contextmanager
def _file(
    write: Callable[[Path, int], None], entries: int, is_computed: bool
) -> Iterator[list[Contender]]:
    def read() -> Tensor:
        return Tensor.from_yaml(path).persist() if is_computed else Tensor.from_yaml(path)

    def parse() -> None:
        with path.open("rb") as file:
            deque(yaml.parse(file, yaml.CBaseLoader), maxlen=0)

    def memory(_: Tensor) -> dict[str, float]:
        tracemalloc.start()
        try:
            Tensor.from_yaml(path).persist()
            return {"bytes/entry": tracemalloc.get_traced_memory()[1] / entries}
        finally:
            tracemalloc.stop()

    targets = [Target("vs libyaml", ">=", 1 / 5), Target("bytes/entry", "<=", 100)]
    with TemporaryDirectory() as folder:
        write(path := Path(folder, "tensor.yaml"), entries)
        yield [
            Contender("from_yaml", read, memory, targets=targets),
            Contender("libyaml", parse, peer=True),
        ]
