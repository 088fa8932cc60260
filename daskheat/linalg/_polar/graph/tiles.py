"""Sums and norms of matrices, tile by tile. A number is a `Results` of one Python scalar."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from daskheat.core.adapter import Array, List, Results, block_of, meta_like
from daskheat.core.graph import Graph
from daskheat.core.rechunk import rechunk_exactly
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import edges
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._polar import kernels
from daskheat.linalg._polar.plan import square_tiles


def in_tiles(x: Array, budget: Budget) -> Array:
    """Return a matrix in `square_tiles`, which all that involves a diagonal needs."""
    return rechunk_exactly(x, tuple(square_tiles(n, budget) for n in x.shape), "tasks")


def _tiles_of(x: Array) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
    corners = product(*(edges(sizes)[:-1] for sizes in x.chunks))
    return zip(np.ndindex(x.numblocks), corners, strict=True)


def map_tiles(
    label: str,
    kernel: Callable[..., Any],
    options: Sequence[Any],
    matrices: Sequence[Array],
    *numbers: Results,
) -> Array:
    """Return the tiles ``kernel(corner, *options, *tiles, *numbers)``, in the first's chunks."""
    first = matrices[0]
    matrices = [rechunk_exactly(x, first.chunks, "tasks") for x in matrices]
    graph = Graph([*matrices, *numbers], label, options)
    for index, corner in _tiles_of(first):
        blocks = [block_of(x, *index) for x in matrices] + [block_of(x, 0) for x in numbers]
        graph.add(label, index, kernel, corner, *options, *blocks)
    return graph.array(label, first.chunks, meta_like(first))


def _measure(
    label: str, kernel: Callable[..., float], total: Callable[..., Any], x: Array, *options: Any
) -> Results:
    graph = Graph([x], label, total, options)
    parts = [
        graph.add(f"{label}-part", index, kernel, corner, *options, block_of(x, *index))
        for index, corner in _tiles_of(x)
    ]
    graph.add(label, (0,), total, List(*parts))
    return graph.results(label, 1)


def combine(*terms: tuple[float, Array], shift: float = 0) -> Array:
    """Return the sum of each factor times its matrix, plus ``shift`` times the identity."""
    factors, matrices = zip(*terms, strict=True)
    return map_tiles("polar-sum", kernels.combination, [factors, shift], matrices)


def trace_of(x: Array) -> Results:
    """Return the real part of the trace."""
    return _measure("polar-trace", kernels.trace, math.fsum, x)


def norm_of(x: Array, shift: float = 0) -> Results:
    """Return the Frobenius norm of ``x`` plus ``shift`` times the identity."""
    return _measure("polar-norm", kernels.squares, kernels.root_of_sum, x, shift)


def near_one(place: Place, x: Array) -> tuple[Array, Results]:
    """Divide by a power of two, so that no square overflows; return its exponent too.

    Computing either raises a `LinAlgError` if an entry is not finite.
    """
    total = partial(kernels.exponent_of, place)
    exponent = _measure("polar-range", kernels.largest_entry, total, x)
    return map_tiles("polar-scale", kernels.scaled_down, [], [x], exponent), exponent
