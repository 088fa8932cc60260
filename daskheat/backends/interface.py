"""What the modules `host` and `cuda` both offer."""

from collections.abc import Sequence
from typing import Any, Protocol

from daskheat.backends.chunks import Chunk
from daskheat.backends.sparse.products import Grid


class Backend(Protocol):
    """Dense kernels. A ``tile`` is column-major and may be overwritten; nothing else is written.

    A ``stack`` has leading batch axes. Triangular operands may hold anything in the other triangle.
    """

    #: Whether a Python loop over matrices of middling size beats one call on their stack.
    LOOPS_OVER_STACKS: bool
    #: Whether calls return before their work is done. Reading a value back, to choose a branch,
    #: then leaves the device idle, so a task does that at most once unless its input is unusual.
    QUEUES_WORK: bool
    #: Whether array operations take subnormal single-precision numbers for zero. No call here does.
    FLUSHES_SUBNORMALS: bool

    def slab(self, cached: int, whole: int) -> int:
        """Return how much to take at a time: what stays in a CPU's cache, or else ``whole``."""

    def copy_into(self, target: Chunk, source: Chunk) -> Chunk:
        """Copy a matrix into the column-major ``target`` and return that."""

    def scale(self, stack: Chunk, factors: Chunk) -> Chunk:
        """Multiply in place by ``factors``, a row or a column for each matrix; return ``stack``."""

    def protected(self, chunk: Chunk) -> Chunk:
        """Return the values in a form through which a user's function cannot change ``chunk``."""

    def row_sums(self, rows: Chunk, factors: Chunk = None) -> Chunk:
        """Return the sums along the last axis of ``rows``, or of ``rows * factors``."""

    def product(self, a: Chunk, b: Chunk, *, adjoin_a: bool = False) -> Chunk:
        """Return ``a @ b``, or ``aᴴ @ b`` (gemm)."""

    def add_product(self, tile: Chunk, a: Chunk, b: Chunk) -> None:
        """Add ``a @ b`` to ``tile``."""

    def subtract_product(self, tile: Chunk, a: Chunk, b: Chunk, *, adjoin_a: bool = False) -> None:
        """Take that `product` off ``tile``."""

    def sparse_product(self, grid: Grid, x: Chunk, transpose: bool) -> Chunk:
        """Return ``A @ x`` or ``A.T @ x`` in a new array of ``x``'s dtype, for sparse blocks."""

    def triangular_product(self, upper: Chunk, tile: Chunk, *, adjoin: bool = False) -> Chunk:
        """Return that `product` for an ``upper`` triangle with zeros below it (trmm)."""

    def gram(self, wide: Chunk) -> Chunk:
        """Return ``wide @ wideᴴ``; only the lower triangle is promised (syrk)."""

    def add_gram(self, tile: Chunk, wide: Chunk) -> None:
        """Add that `gram` to the lower triangle of ``tile``."""

    def subtract_gram(self, tile: Chunk, wide: Chunk) -> None:
        """Take that `gram` off the lower triangle of ``tile``."""

    def solve_left(
        self, a: Chunk, tile: Chunk, *, lower: bool, adjoin: bool = False, unit: bool = False
    ) -> Chunk:
        """Return ``a⁻¹ tile``, or ``a⁻ᴴ tile``, for the triangle ``a`` (trsm)."""

    def solve_right(self, tile: Chunk, lower: Chunk) -> Chunk:
        """Return ``tile lower⁻ᴴ``."""

    def solve_stack(self, a: Chunk, x: Chunk, *, lower: bool, unit: bool) -> Chunk:
        """Return ``a⁻¹ x``, perhaps in ``x``. The batch axes of the triangles ``a`` broadcast."""

    def householder(self, tile: Chunk) -> tuple[Chunk, Chunk]:
        """Return V below R, and side by side the T of each block ``I - V T Vᴴ`` of Q (geqrt)."""

    def triangle(self, rows: Chunk) -> Chunk:
        """Return a square whose upper triangle is the R of ``rows``, however many there are."""

    def merge_triangles(self, triangles: Sequence[Chunk]) -> Chunk:
        """Return that `triangle` of stacked upper triangles (tpqrt)."""

    def qr_stack(self, stack: Chunk, mode: str) -> Any:
        """Return what ``numpy.linalg.qr`` does."""

    def lu(self, tile: Chunk) -> tuple[Chunk, Chunk]:
        """Overwrite a tall tile with L and U (getrf); return its pivots, and the count of swaps."""

    def swap_rows(self, tile: Chunk, pivots: Chunk, *, undo: bool = False) -> None:
        """Move the rows of ``tile`` as `lu` did (laswp)."""

    def lu_stack(self, stack: Chunk) -> tuple[Chunk, Chunk]:
        """Overwrite a 3-D stack with L and U; return its row orders, and the counts of swaps."""

    def cholesky(self, tile: Chunk) -> Chunk | None:
        """Return L, from the lower triangle; ``None`` if there is none, perhaps for NaN too."""

    def cholesky_stack(self, stack: Chunk) -> Chunk | None:
        """Return each `cholesky`; ``None`` if any has none, and perhaps if any holds NaN."""

    def svd(self, stack: Chunk, compute_uv: bool, count: int | None = None) -> Any:
        """Return what ``numpy.linalg.svd`` does without full matrices, or the leading ``count``."""

    def eigh(self, stack: Chunk, vectors: bool, wanted: slice = slice(None)) -> Any:
        """Return the ``wanted`` part of what ``numpy.linalg.eigh`` does, or ``eigvalsh``."""

    def eig(self, matrix: Chunk) -> tuple[Chunk, Chunk]:
        """Return what ``numpy.linalg.eig`` does, perhaps as complex numbers where it is real."""
