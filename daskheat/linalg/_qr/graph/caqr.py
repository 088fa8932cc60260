"""CAQR: Householder QR on tiles, with a tree in each panel; and products with its implicit Q.

TSQR and CAQR are from Demmel, Grigori, Hoemmen and Langou, report UCB/EECS-2008-89.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import isqrt
from typing import Any

from daskheat.core.adapter import Array, Results, block_of, meta_like, persist_together
from daskheat.core.arguments import as_dense, require_known_chunks, require_same_device
from daskheat.core.graph import Graph, pausing_gc
from daskheat.core.kinds import in_kind, keeps_kind, note_kind
from daskheat.display.cards import qr_card
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Chunks, Sizes, cut_evenly
from daskheat.linalg._matrix.budgets import tile_budget
from daskheat.linalg._matrix.operands import without_thin_chunks, working_dtype
from daskheat.linalg._matrix.plan import own_axis, r_chunks, within_limit
from daskheat.linalg._matrix.strips import Strip, add_blocks, emit_matrix
from daskheat.linalg._qr.graph.sweeps import (
    Sweeps,
    diagonal_sizes,
    factor_panel,
    project,
    q_strips,
)
from daskheat.linalg._qr.plan import QRPanel, panels, qr_tiles, strip_sizes


@dataclass(frozen=True, eq=False, repr=False)
class QRFactorization:
    """A QR factorization with Q implicit, as `qr_factor` returns it.

    Attributes
    ----------
    shape : tuple of int
        ``(m, n)``, the shape of the matrix.
    """

    _r: Array
    shape: tuple[int, int]
    #: One `Reflector` for each node of the panels' trees.
    _reflectors: Results
    _panels: list[QRPanel]
    _tiles: tuple[Sizes, Sizes]
    _budget: Budget

    @cached_property
    def R(self) -> Array:
        """The ``min(m, n)`` by ``n`` upper triangle, with a real, non-negative diagonal."""
        r: Array = in_kind(self._r, self._reflectors.kind)
        return r

    def __repr__(self) -> str:
        grid = " x ".join(str(len(sizes)) for sizes in self._tiles)
        return f"QRFactorization(shape={self.shape}, dtype={self._r.dtype}, tiles={grid})"

    def _repr_html_(self) -> str:
        reflectors = sum(len(panel.nodes) for panel in self._panels)
        return qr_card(self.shape, self._tiles, str(self._r.dtype), len(self._panels), reflectors)

    def apply_q(self, b: Any) -> Array:
        """Return ``Q @ b`` for the complete Q, in ``b``'s chunks. ``b`` has m rows."""
        return self._apply(b, adjoint=False)

    def apply_qh(self, b: Any) -> Array:
        """Return ``Qᴴ @ b`` for the complete Q, in ``b``'s chunks. ``b`` has m rows."""
        return self._apply(b, adjoint=True)

    def persist(self, **kwargs: Any) -> "QRFactorization":
        """Compute R and the reflectors, and return a factorization that keeps them.

        They take about as much memory as the matrix. Keywords go to `dask.persist`.
        """
        if not self._panels:
            return replace(self, _r=self._r.persist(**kwargs))
        r, reflectors = persist_together([self._r, self._reflectors], **kwargs)
        return replace(self, _r=r, _reflectors=reflectors)

    @keeps_kind
    def _apply(self, b: Any, adjoint: bool) -> Array:
        note_kind(self._reflectors.kind)
        b = as_dense(b, "b")
        require_known_chunks(b, "b")
        require_same_device(a=self._r, b=b)
        if b.ndim not in (1, 2) or b.shape[0] != self.shape[0]:
            raise ValueError(
                f"b must be a vector or matrix with {self.shape[0]} rows, as the complete Q "
                f"has, got shape {b.shape}"
            )
        if b.ndim == 1:
            return self._apply(b[:, None], adjoint)[:, 0]
        return multiply(self, b, b.chunks, adjoint=adjoint)


@pausing_gc()
def multiply(factors: QRFactorization, b: Array, chunks: Chunks, *, adjoint: bool = False) -> Array:
    """Return Q or Qᴴ times the matrix ``b``, with rows of zeros below it if it is short."""
    dtype, (rows, columns) = working_dtype(factors._r, b), factors._tiles
    budget = factors._budget.of(dtype.itemsize)
    sizes = strip_sizes(b.shape[1], rows, max(columns), budget) or (0,)
    label = "qr-apply-qh" if adjoint else "qr-apply-q"
    b = without_thin_chunks(b)
    graph = Graph([factors._reflectors, b], label, chunks, sizes, budget)
    strips = Strip.of(graph, "qr", [b], sizes, dtype)
    reflectors = partial(block_of, factors._reflectors)
    with Sweeps(graph, label, reflectors, factors._panels, budget) as sweeps:
        for strip in strips:
            strip.extend(factors.shape[0])
            if b.size:
                (sweeps.multiply_qh if adjoint else sweeps.multiply_q)(strip)
    return emit_matrix(
        graph, "qr-product", strips, within_limit(chunks, budget), meta_like(b, dtype)
    )


@pausing_gc()
def factorize(
    a: Array,
    tiles: tuple[Sizes, Sizes] | None = None,
    *,
    whole_r: bool = False,
    explicit: bool = False,
) -> QRFactorization:
    """Factor a matrix, on ``tiles`` if given. 2mn² - 2n³/3 flops if it is tall.

    R's chunks follow given tiles, and else ``a``'s columns. With ``whole_r`` it is one chunk.
    With ``explicit``, the columns past the leading square are multiplied by its explicit Q.
    """
    dtype, (m, n) = working_dtype(a), a.shape
    budget = tile_budget(dtype, a)
    source = without_thin_chunks(a)
    given, tiles = tiles, tiles or qr_tiles(a.chunks[0], n, budget)
    plan = panels(*tiles, budget)
    graph = Graph([source], "qr", a.chunks, tiles, budget, given is None, whole_r, explicit)
    strips = Strip.of(graph, "qr", [source], tiles[1], dtype)
    diagonal, meta = diagonal_sizes(plan, m), meta_like(a, dtype)
    with Sweeps(graph, "qr-update", partial(graph.ref, "qr-panel"), plan, budget) as sweeps:
        for j, strip in enumerate(strips[: len(plan)] if explicit else strips):
            sweeps.multiply_qh(strip, j)
            if j < len(plan):
                factor_panel(graph, plan[j], strip)
                strip.write([range(strip.columns.stop, m)], None)
    if sweeps.enabled:
        graph.cut_at_once(strips[0].cut_label)
    if explicit:
        q = q_strips(graph, partial(graph.ref, "qr-panel"), plan, m, diagonal, meta, budget)
        project(graph, q, strips[len(plan) :], m, dtype)
        diagonal = (m,)
    if given:
        chunks = within_limit((diagonal or (0,), tiles[1]), budget)
    elif whole_r:
        chunks = (min(m, n),), (n,)
    else:
        chunks = r_chunks(min(m, n), a.chunks, budget, max(diagonal, default=0))
    add_blocks(graph, "qr-r", strips, chunks, meta)
    count = sum(len(panel.nodes) for panel in plan)
    reflectors = graph.results("qr-panel", count)
    return QRFactorization(
        graph.array("qr-r", chunks, meta), (m, n), reflectors, plan, tiles, budget
    )


@pausing_gc()
def form_q(factors: QRFactorization, matrix: Chunks, complete: bool, on_tiles: bool) -> Array:
    """Multiply out the reduced or the complete Q of a matrix with the chunks ``matrix``.

    Q's columns follow the panels if the tiles were given, which ``on_tiles`` says.
    """
    (m, n), meta, budget = factors.shape, meta_like(factors._r), factors._budget
    sizes = diagonal_sizes(factors._panels, m)
    if complete and m > n:
        widest = max(strip_sizes(m - n, factors._tiles[0], max(sizes, default=1), budget))
        sizes += cut_evenly(m - n, min(widest, isqrt(budget.cells)))
    if on_tiles:
        chunks = within_limit((matrix[0], sizes or (0,)), budget)
    else:
        chunks = matrix[0], own_axis(sum(sizes), matrix[0], matrix, budget, max(sizes, default=0))
    graph = Graph([factors._reflectors], "qr-q", chunks, sizes, budget)
    strips = q_strips(
        graph, partial(block_of, factors._reflectors), factors._panels, m, sizes, meta, budget
    )
    return emit_matrix(graph, "qr-q", strips, chunks, meta)


def padded_r(factors: QRFactorization, matrix: Chunks, on_tiles: bool) -> Array:
    """Return R with zero rows below it, as the complete Q needs."""
    r, (m, n), budget = factors._r, factors.shape, factors._budget
    if m <= n:
        return r
    if on_tiles:
        below = cut_evenly(m - n, budget.for_results.cells // max(1, *r.chunks[1]))
        chunks = (*filter(None, r.chunks[0]), *below), r.chunks[1]
    else:
        chunks = r_chunks(m, matrix, budget)
    graph = Graph([r], "qr-pad", chunks)
    strips = Strip.of(graph, "qr", [r], r.chunks[1], r.dtype)
    for strip in strips:
        strip.extend(m)
    return emit_matrix(graph, "qr-r", strips, chunks, meta_like(r))
