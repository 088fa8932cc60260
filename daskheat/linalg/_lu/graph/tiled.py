"""What the drivers add to a tiled LU: products with the matrix, and its second attempt."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from daskheat.core.adapter import (
    Array,
    Results,
    TaskRef,
    block_of,
    compute_together,
    inline,
    keys_of,
    meta_like,
    persist_together,
)
from daskheat.core.graph import Graph
from daskheat.core.operands import collections_in, with_collections
from daskheat.indexing.cuts import edges, spans
from daskheat.linalg._lu.graph.factors import PanelLU, factorize, quietly
from daskheat.linalg._lu.kernels.checks import PROBES, Estimate, close_estimate, rough_estimate
from daskheat.linalg._lu.kernels.products import Tile, add_products
from daskheat.linalg._lu.kernels.scaling import Scaling, balance, in_double, tile_entries
from daskheat.linalg._lu.plan import entries_to_balance, plan_elimination, shuffled
from daskheat.linalg._matrix.kernels.tiles import build_tile
from daskheat.linalg._matrix.schedule import pass_tiles
from daskheat.linalg._matrix.strips import Strip

# Moving this many bytes to one worker costs less than the tasks that would leave them in place.
_SMALL_GROUP_BYTES = 2**24


def lazy(label: str, kernel: Callable[..., Any], *operands: Any) -> Results:
    """Return ``kernel(*operands)`` as one task. A collection stands for all its blocks."""
    arguments: list[Any] = []
    for x in operands:
        arguments += map(TaskRef, keys_of(x)) if isinstance(x, Array | Results) else [x]
    constants = [None if isinstance(x, TaskRef) else [x] for x in arguments]
    graph = Graph(collections_in(list(operands)), label, kernel, constants)
    graph.add(label, (0,), quietly, kernel, *arguments)
    return graph.results(label, 1)


@dataclass(frozen=True, eq=False)
class TiledLU(PanelLU):
    """The `Factors` of one large matrix. That protocol describes the methods.

    Those that compute or persist are for the body of a `branch`.
    """

    estimate: Any = None
    #: Whether a close estimate could still tell more.
    is_rough: bool = True
    #: For `lu_factor`, the result of `balanced`. Its blocks are ``None`` if it was not needed.
    second: list[Any] = field(default_factory=list)

    apply = staticmethod(lazy)

    @classmethod
    def of(cls, factors: PanelLU) -> "TiledLU":
        """Return the factors with a rough estimate."""
        lu = cls(**vars(replace(factors, width=PROBES)))
        return replace(lu, estimate=rough_estimate(lu))

    @cached_property
    def _tiles(self) -> list[tuple[Any, ...]]:
        """Each `Tile` of a pass over the matrix, followed by its chunks."""
        rows, columns = pass_tiles(self.a.chunks, self.budget)
        found = []
        for strip in Strip.of(Graph([self.a]), "lu", [self.a], columns, self.dtype):
            across = slice(strip.columns.start, strip.columns.stop)
            for run in spans(rows):
                spec, *chunks = strip.read([run], cut=False)
                found.append((Tile(slice(run.start, run.stop), across, spec), *chunks))
        return found

    def groups(self, *strips: list[Any]) -> list[list[Any]]:
        """Return the keys of all blocks and of some ``strips``, grouped as a solve reads them."""
        sweeps = [(x.name, run) for x in (self.lowers, self.uppers) for run in self.runs(x)]
        found = [[(name, k) for k in run] for name, run in sweeps]
        found += [[chunk.key for chunk in chunks] for _, *chunks in self._tiles]
        found += [keys_of(self.magnitudes) + keys_of(self.estimate), *strips]
        nbytes = 2 * len(self.a) * (len(self.a) + self.width * len(strips)) * self.dtype.itemsize
        step = max(1, int(len(found) * min(_SMALL_GROUP_BYTES, self.budget.room / 4) / nbytes))
        found = [list(chain(*found[i : i + step])) for i in range(0, len(found), step)]
        return found + (self.second[1].groups() if self.second else [])

    def with_close_estimate(self, first_dtype: np.dtype | None = None) -> "TiledLU":
        """Return the same factors with `close_estimate`."""
        return replace(self, estimate=close_estimate(self, first_dtype), is_rough=False)

    def persist(self, values: list[Any], **options: Any) -> list[Any]:
        return with_collections(values, persist_together(collections_in(values), **options))

    def compute(self, *values: Results) -> list[Any]:
        return [value for (value,) in compute_together(values)]

    def amend(self, flags: Any, driver: Callable[..., Any], old: Any, *operands: Any) -> Any:
        return driver(self, old, *operands) if flags else old

    def multiply(self, label: str, x: Results) -> list[Any]:
        # Each lane adds up its tiles' products in turn, and one task then holds all the sums.
        count = len(self._tiles)
        lanes = min(count, max(1, self.budget.cells // (2 * len(self.a) * self.width)))
        graph = Graph([x, self.a], label, self.dtype, self.budget, lanes)
        for i, tile in enumerate(self._tiles):
            so_far = graph.ref(label, i + lanes) if i + lanes < count else None
            graph.add(label, (i,), quietly, add_products, block_of(x, 0), so_far, *tile)
        return [graph.results(label, lanes)]

    def balanced(self) -> tuple[Results, "TiledLU"]:
        scaling, lu = self.second or self.persist(self.second_attempt())
        if self.second and self.compute(scaling)[0] is None:
            # These factors are as good as any, so only the right-hand side needs scaling.
            return lazy("lu-scaling", Scaling.identity, self.magnitudes), self
        return scaling, replace(lu, width=self.width)

    def second_attempt(self) -> list[Any]:
        """Return the `Scaling` and the factors of the balanced matrix, lazily."""
        a, size, dtype = self.a, len(self.a), in_double(self.dtype)
        budget = self.budget.of(dtype.itemsize)
        graph = Graph([a, self.magnitudes, self.estimate], "lu-balance", budget)
        entries = []
        for i, (tile, *chunks) in enumerate(self._tiles):
            most = entries_to_balance(size, tile.spec.shape[1])
            sample = tile_entries, most, dtype, tile, *chunks
            entries.append(graph.add("lu-entries", (i,), quietly, *sample))
        # P shuffles the strips, and the columns within each, so that a strip reads few chunks.
        plan = plan_elimination(a.chunks, budget)
        strips = Strip.of(graph, "lu", [a], plan.widths, dtype)
        strips = [strips[j] for j in shuffled(len(strips))]
        order = np.concatenate([np.add(x.columns.start, shuffled(len(x.columns))) for x in strips])
        facts = block_of(self.estimate, 0), block_of(self.magnitudes, 0)
        plain = inline(Estimate.needs_no_balance, *facts)
        scaling = graph.add("lu-scaling", (0,), quietly, balance, (size,), plain, order, *entries)
        widths = [len(strip.columns) for strip in strips]
        for k, (strip, start) in enumerate(zip(strips, edges(widths), strict=False)):
            tile = inline(build_tile, *strip.read([range(size)], cut=plan.cuts))
            rescale = Scaling.apply_to_strip, scaling, strip.columns, start, tile
            graph.add("lu-rescale", (0, k), quietly, *rescale)
        balanced = graph.array("lu-rescale", ((size,), widths), meta_like(a, dtype))
        lu = self.of(factorize(balanced, dtype, budget, "lu-retry"))
        return [graph.results("lu-scaling", 1), lu.with_close_estimate(self.dtype)]
