"""Computing one step before the next is planned."""

from typing import Any

import numpy as np

from daskheat.core.adapter import Array, Results, block_of, persist_together
from daskheat.core.graph import Graph, nothing


def _ends_of(x: Array) -> Results:
    graph = Graph([x], "divide-wait")
    for index in np.ndindex(x.numblocks):
        graph.add("divide-wait", index, nothing, block_of(x, *index))
    return graph.results("divide-wait", *x.numblocks)


def settle(*wanted: Array | Results | None) -> list[Any]:
    """Compute in one pass, and wait. Arrays stay on the workers, and numbers come back."""
    found: list[Any] = []
    kept = iter(persist_together(x for x in wanted if x is not None))
    for x in wanted:
        done = None if x is None else next(kept)
        if isinstance(done, Array):
            _ends_of(done).compute()
        found.append(done.compute()[0] if isinstance(done, Results) else done)
    return found
