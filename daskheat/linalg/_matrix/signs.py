"""The sign rule for vectors that no one task holds."""

from collections.abc import Callable
from operator import getitem

from daskheat.backends.chunks import Chunk
from daskheat.core.adapter import Array, block_of, inline, meta_like
from daskheat.core.graph import Graph
from daskheat.core.rechunk import in_one_chunk
from daskheat.indexing.cuts import nearly_even, spans
from daskheat.linalg._matrix.budgets import tile_budget
from daskheat.linalg._matrix.kernels import signs
from daskheat.linalg._matrix.kernels.regions import Region
from daskheat.linalg._matrix.regions import Regions


def _signed_strip(strip: Region, margins: Chunk, columns: range) -> tuple[Chunk, Chunk]:
    rows = strip.read().T
    entries = signs.deciding_entries(rows, margins[columns.start : columns.stop])
    return signs.turned(rows, entries).T, signs.phases_of(entries).T


def signed_in_strips(
    vectors: Array, values: Array, margins: Callable[[Chunk], Chunk]
) -> tuple[Array, Array]:
    """Return the columns with the sign rule applied, and the row of phases that it took off.

    ``margins(values)`` gives the columns' `tie_margins`, so ``values`` may hold neighbours too.
    """
    (n, k), budget = vectors.shape, tile_budget(vectors.dtype, vectors).for_results
    values = in_one_chunk(values)
    widths = nearly_even(k, budget.cells // n)
    graph = Graph([vectors, values], "signs", margins, widths)
    source = Regions(graph, vectors, vectors.dtype, "signs-cut")
    shares = inline(margins, block_of(values, 0))
    for j, columns in enumerate(spans(widths)):
        strip = source.read(range(n), columns)
        both = graph.add("signs", (j,), _signed_strip, strip, shares, columns)
        graph.add("signs-vectors", (0, j), getitem, both, 0)
        graph.add("signs-phases", (0, j), getitem, both, 1)
    meta = meta_like(vectors)
    return graph.array("signs-vectors", ((n,), widths), meta), graph.array(
        "signs-phases", ((1,), widths), meta
    )
