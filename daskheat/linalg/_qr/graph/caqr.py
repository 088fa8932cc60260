"""CAQR: Householder QR on tiles, and products with its implicit Q.

Each panel of columns is factored by a tree of small QRs, as in TSQR, and their reflectors are
applied to the later columns. The order here is left-looking: a strip of columns gets the updates
of all earlier panels, and is then factored. Demmel, Grigori, Hoemmen and Langou,
"Communication-optimal parallel and sequential QR and LU factorizations", SIAM J. Sci. Comput. 34
(2012).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from math import isqrt
from typing import Any

from daskheat.backends.chunks import Chunk
from daskheat.core.adapter import (
    Array,
    List,
    Results,
    TaskRef,
    block_of,
    inline,
    meta_like,
    persist_together,
)
from daskheat.core.arguments import as_dense, require_known_chunks, require_same_device
from daskheat.core.graph import Graph, pausing_gc
from daskheat.core.kinds import in_kind, keeps_kind, note_kind
from daskheat.display.cards import qr_card
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Chunks, Sizes, cut_evenly, spans
from daskheat.linalg._matrix.kernels.tiles import (
    build_tile,
    copy_tile,
    identity,
    join_columns,
    read_tile,
)
from daskheat.linalg._matrix.operands import tile_budget, without_thin_chunks, working_dtype
from daskheat.linalg._matrix.plan import own_axis, r_chunks, within_limit
from daskheat.linalg._matrix.schedule import owned_sides, strip_widths
from daskheat.linalg._matrix.strips import Strip, add_blocks, emit_matrix
from daskheat.linalg._qr.kernels import householder
from daskheat.linalg._qr.plan import QRPanel, Update, leading_rows, panels, qr_tiles, updates

# A matrix is tall if it has more than this many rows for each column.
_TALL = 4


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


class _Updates:
    """Adds the tasks, called ``label``, that multiply strips by the Q or Qᴴ of some panels.

    ``reflector`` gives the task with the `Reflector` of a node, by its number.
    """

    def __init__(
        self,
        graph: Graph,
        label: str,
        reflector: Callable[[int], TaskRef],
        plan: list[QRPanel],
        budget: Budget,
    ) -> None:
        self._graph, self._label, self._plan, self._budget = graph, label, plan, budget
        # All strips share each list of reflectors, which takes as much memory as a task.
        self._reflectors = cache(lambda numbers: List(*map(reflector, numbers)))

    def _add(self, j: int, strip: Strip, step: Update, kernel: Any, *arguments: Any) -> None:
        task = kernel, self._reflectors(step.numbers), *arguments
        result = self._graph.add_tile(self._label, (step.numbers[0], j), (step.row, j), *task)
        strip.write(step.rows, result)

    def apply_qh(self, j: int, strip: Strip, panels: int | None = None) -> None:
        """Multiply strip ``j`` by Qᴴ: in each panel, leaves first, then up the tree.

        A strip of the matrix itself gets only the ``panels`` before it, which finish rows of R.
        """
        lookahead = panels is not None
        for step in updates(self._plan[:panels], len(strip.columns), self._budget, lookahead):
            self._add(j, strip, step, householder.apply_qh, step.is_root, *strip.read(step.rows))

    def apply_q(self, j: int, strip: Strip, panels: int | None = None) -> None:
        """Multiply by the Q of the first ``panels``, or of all. Zero tiles stay as they are."""
        for step in reversed(updates(self._plan[:panels], len(strip.columns), self._budget, False)):
            spec, *refs = strip.read(step.rows)
            if refs:
                self._add(j, strip, step, householder.apply_q, spec, *refs)

    def form_q(self, m: int, sizes: Sizes, meta: Chunk) -> list[Strip]:
        """Return Q's leading columns, in strips of ``sizes`` that begin with the panels' own."""
        strips = [Strip(self._graph, "qr", m, x, meta.dtype) for x in spans(sizes or (0,))]
        for j, strip in enumerate(strips if sizes else ()):
            unit = self._graph.add("qr-unit", (j,), identity, meta, len(strip.columns))
            strip.write([strip.columns], unit)
            # Later panels act on rows that are still zero.
            self.apply_q(j, strip, j + 1)
        return strips


def _diagonal_sizes(plan: list[QRPanel], m: int) -> Sizes:
    """Return the sides of the square tiles on the diagonal."""
    return tuple(min(panel.columns.stop, m) - panel.columns.start for panel in plan)


def _factor_panel(graph: Graph, j: int, panel: QRPanel, strip: Strip) -> None:
    """Add a panel's reflectors, and leave its part of R in ``strip``."""
    for node in panel.nodes:
        spec, *refs = strip.read(node.rows)
        place, is_root = ((node.number,), (node.row, j)), node is panel.nodes[-1]
        label = "qr-householder" if graph.is_spread else "qr-panel"
        factored = graph.add_tile(label, *place, householder.factor, spec, is_root, *refs)
        if graph.is_spread:
            graph.add_tile("qr-panel", *place, householder.without_triangle, factored)
        result = graph.add_tile("qr-triangle", *place, householder.triangle_of, factored)
        strip.write(leading_rows(node.rows, len(panel.columns)), result)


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
    m, n = a.shape
    meta = meta_like(a, working_dtype(a))
    budget = tile_budget(meta.dtype, a)
    source = without_thin_chunks(a)
    on_tiles = tiles is not None
    tiles = tiles or qr_tiles(a.chunks[0], n, budget)
    plan = panels(*tiles, budget)
    layout = a.chunks, tiles, budget, on_tiles, whole_r, explicit
    # Dask's own order goes down the rows, and so lets go of a tall matrix's chunks much sooner.
    graph = Graph([source], "qr", layout, owned=a.shape, ordered=m <= _TALL * n)
    strips = Strip.of(graph, "qr", [source], tiles[1], meta.dtype)
    reflector = partial(graph.ref, "qr-panel")
    update = _Updates(graph, "qr-update", reflector, plan, budget)
    for j, strip in enumerate(strips[: len(plan)] if explicit else strips):
        update.apply_qh(j, strip, j)
        if j < len(plan):
            _factor_panel(graph, j, plan[j], strip)
            strip.write([range(strip.columns.stop, m)], None)
    diagonal = _diagonal_sizes(plan, m)
    if explicit:
        q_strips = _Updates(graph, "qr-form-q", reflector, plan, budget).form_q(m, diagonal, meta)
        columns = [inline(read_tile, *strip.read([range(m)])) for strip in q_strips]
        q = graph.add("qr-join", (0,), join_columns, meta.dtype, *columns)
        for j, strip in enumerate(strips[len(plan) :]):
            tile = inline(read_tile, *strip.read([range(m)]))
            strip.write([range(m)], graph.add("qr-project", (j,), householder.project, q, tile))
        diagonal = (m,)
    if on_tiles:
        chunks = within_limit((diagonal or (0,), tiles[1]), budget)
    elif whole_r:
        chunks = (min(m, n),), (n,)
    else:
        chunks = r_chunks(min(m, n), a.chunks, budget, max(diagonal, default=0))
    # The explicit Q's products are row-major, and `copy_tile` does not transpose them.
    add_blocks(graph, "qr-r", strips, chunks, meta, copy_tile if explicit else build_tile)
    reflectors = graph.results("qr-panel", sum(len(panel.nodes) for panel in plan))
    r = graph.array("qr-r", chunks, meta)
    return QRFactorization(r, (m, n), reflectors, plan, tiles, budget)


@pausing_gc()
def multiply(factors: QRFactorization, b: Array, chunks: Chunks, *, adjoint: bool = False) -> Array:
    """Return Q or Qᴴ times the matrix ``b``, with rows of zeros below it if it is short."""
    rows, columns = factors._tiles
    meta = meta_like(b, working_dtype(factors._r, b))
    budget = factors._budget.of(meta.dtype.itemsize)
    sizes = strip_widths(b.shape[1:], rows, max(columns), budget)
    label = "qr-apply-qh" if adjoint else "qr-apply-q"
    b = without_thin_chunks(b)
    graph = Graph(
        [factors._reflectors, b], label, chunks, sizes, budget, owned=owned_sides(b.shape)
    )
    strips = Strip.of(graph, "qr", [b], sizes, meta.dtype)
    reflector = partial(block_of, factors._reflectors)
    update = _Updates(graph, label, reflector, factors._panels, budget)
    for j, strip in enumerate(strips):
        strip.extend(factors.shape[0])
        if b.size:
            (update.apply_qh if adjoint else update.apply_q)(j, strip)
    return emit_matrix(graph, "qr-product", strips, within_limit(chunks, budget), meta)


@pausing_gc()
def form_q(factors: QRFactorization, matrix: Chunks, complete: bool, on_tiles: bool) -> Array:
    """Multiply out the reduced or the complete Q of a matrix with the chunks ``matrix``.

    Q's columns follow the panels if the user gave the tiles, which ``on_tiles`` says.
    """
    (m, n), budget = factors.shape, factors._budget
    sizes = _diagonal_sizes(factors._panels, m)
    if complete and m > n:
        widest = max(strip_widths((m - n,), factors._tiles[0], max(sizes, default=1), budget))
        sizes += cut_evenly(m - n, min(widest, isqrt(budget.cells)))
    if on_tiles:
        chunks = within_limit((matrix[0], sizes or (0,)), budget)
    else:
        chunks = matrix[0], own_axis(sum(sizes), matrix[0], matrix, budget, max(sizes, default=0))
    graph = Graph([factors._reflectors], "qr-q", chunks, sizes, budget, owned=(m, sum(sizes)))
    meta = meta_like(factors._r)
    reflector = partial(block_of, factors._reflectors)
    strips = _Updates(graph, "qr-form-q", reflector, factors._panels, budget).form_q(m, sizes, meta)
    return emit_matrix(graph, "qr-q", strips, chunks, meta)


def padded_r(factors: QRFactorization, matrix: Chunks, on_tiles: bool) -> Array:
    """Return R with zero rows below it, as the complete Q needs."""
    m, n = factors.shape
    r, budget = factors._r, factors._budget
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
