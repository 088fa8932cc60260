"""The tiles of a pass over a sparse matrix, sized by the entries that they store."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Chunks, Sizes, ceil_div, cut_evenly, edges, subdivide

#: An entry's index takes this many bytes, beside its value.
INDEX_BYTES = 4
#: Where the entries have not been counted, a task reads up to this many chunks.
CHUNKS_A_TASK = 4
# A task with fewer entries would take less time than it takes to schedule.
_FEWEST_ENTRIES = 2**17
# The entries are counted in about this many runs of rows in all.
_RUNS = 2**14
# A chunk is cut only if it has this many times a task's share, as each task fetches all of it.
_WORTH_CUTTING = 1.5


class Census(NamedTuple):
    """How many entries each chunk has, in short runs of its rows."""

    #: For each row of chunks, the heights of its runs.
    heights: list[Sizes]
    #: For each row of chunks, a matrix with a row for each run and a column for each chunk.
    counts: list[np.ndarray]


def census_runs(chunks: Chunks) -> list[Sizes]:
    """Return the `Census.heights` for a matrix without empty chunks."""
    runs = max(1, _RUNS // len(chunks[0]) // len(chunks[1]))
    return [cut_evenly(height, ceil_div(height, runs)) for height in chunks[0]]


def few_at_a_time(sizes: Sizes, longest: float) -> Sizes:
    """Join up to `CHUNKS_A_TASK` chunks, and cut those that are above ``longest``.

    >>> few_at_a_time((1, 1, 1, 1, 1, 30), 20)
    (4, 16, 15)
    """
    pieces = subdivide(filter(None, sizes), max(1, int(min(longest, sum(sizes)))))
    runs: list[list[int]] = []
    for size in pieces:
        if not runs or len(runs[-1]) == CHUNKS_A_TASK or sum(runs[-1]) + size > longest:
            runs.append([])
        runs[-1].append(size)
    return tuple(map(sum, runs))


def _split(sizes: np.ndarray, costs: np.ndarray, parts: int) -> Sizes:
    """Join runs of these ``sizes`` into up to so many ``parts`` of about equal cost."""
    # Each run goes to the part in which its middle lies.
    middles = (costs.cumsum() - costs / 2) / max(1, costs.sum())
    firsts = np.unique((middles * parts).astype(int), return_index=True)[1]
    bounds = edges(sizes.tolist())
    return tuple(bounds[stop] - bounds[start] for start, stop in pairwise([*firsts, len(sizes)]))


def bands_by_entries(census: Census, tasks: int, tallest: int, budget: Budget) -> Sizes:
    """Return bands of rows with about equal work: so many ``tasks``, or more if they must be.

    >>> skewed = Census([(10,) * 4], [np.array([[10**6], [10**3], [10**3], [10**6]])])
    >>> bands_by_entries(skewed, 2, 100, Budget(2**27, 8))
    (20, 20)
    """
    # A row costs about as much as an entry, even if it is empty.
    costs = [x.sum(axis=1) + sizes for x, sizes in zip(census.counts, census.heights, strict=True)]
    total = int(sum(x.sum() for x in costs))
    largest = budget.of(budget.itemsize + INDEX_BYTES).cells
    parts = max(min(tasks, total // _FEWEST_ENTRIES), 1)
    parts *= ceil_div(total, parts * largest)
    units = [
        (np.array(sizes), cost)
        if cost.sum() > _WORTH_CUTTING * total / parts
        else (np.array([sum(sizes)]), cost.sum(keepdims=True))
        for sizes, cost in zip(census.heights, costs, strict=True)
    ]
    heights, work = map(np.concatenate, zip(*units, strict=True))
    return subdivide(_split(heights, work, parts), max(1, tallest))


def groups_by_entries(census: Census, widths: Sizes, budget: Budget) -> Sizes:
    """Return groups of whole column chunks, each of which a task can fetch of any row of chunks."""
    entries = np.max([x.sum(axis=0) for x in census.counts], axis=0) + max(map(sum, census.heights))
    nbytes = entries.sum() * (budget.itemsize + INDEX_BYTES)
    return _split(np.array(widths), entries, int(nbytes / (budget.room / 3)) + 1)
