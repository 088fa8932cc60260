"""What the drivers need of a factored matrix, so that each is written once for tiles and stacks."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace


class Factors(Protocol):
    """A square matrix A with its LU factors: a `StackLU` in one task, or a `TiledLU`.

    A stack works on arrays, at once. A tiled matrix works on lazy values, and labels name their
    tasks. To branch on a value, a driver must `compute` it.
    """

    @property
    def dtype(self) -> np.dtype:
        """That of the factors."""

    @property
    def magnitudes(self) -> Any:
        """The `Magnitudes` of A."""

    @property
    def estimate(self) -> Any:
        """The `Estimate` of A's condition and the factors' error."""

    def apply(self, label: str, kernel: Callable[..., Any], *operands: Any) -> Any:
        """Return ``kernel(*operands)``."""

    def persist(self, values: list[Any]) -> list[Any]:
        """Return the same values, which later steps will not compute again."""

    def compute(self, *values: Any) -> list[Any]:
        """Return the values themselves. They must be small."""

    def solve(self, label: str, b: Any, *, adjoint: bool = False) -> Any:
        """Return ``A⁻¹ b``, or ``A⁻ᴴ b``, by substitution alone."""

    def multiply(self, label: str, x: Any) -> list[Any]:
        """Return `Products` that add up to ``A x`` and ``|A| |x|``."""

    def column_peaks(self) -> list[Any]:
        """Return the largest size in each column of U, in parts from left to right."""

    def diagonal(self) -> Any:
        """Return U's diagonal, with the sign of the row swaps, so that its product is det A."""

    def qr_diagonal(self, chosen: Any) -> Any:
        """Return the like of `diagonal` from a Householder QR of the ``chosen`` matrices."""

    def balanced(self, chosen: Any) -> tuple[Any, Self]:
        """Return a `Scaling` for the ``chosen`` matrices, and their factors after it."""


def choose(flags: Chunk) -> Any:
    """Return an index for the flagged matrices of a stack. A single matrix is taken whole."""
    return flags if flags.ndim else ...


def replaced(old: Chunk, chosen: Any, new: Chunk) -> Chunk:
    """Return ``old`` with ``new`` for the ``chosen`` matrices."""
    if chosen is ...:
        return new
    found = namespace(old).array(old)
    found[chosen] = new
    return found


def merged(old: Sequence[Chunk], chosen: Any, taken: Chunk, new: Sequence[Chunk]) -> list[Chunk]:
    """Return the ``old`` fields, with ``new`` ones for those ``chosen`` matrices that are taken."""
    where, pairs = namespace(taken).where, zip(old, new, strict=True)
    return [replaced(x, chosen, where(taken, y, x[chosen])) for x, y in pairs]


def can_skip(is_done: Chunk) -> bool:
    """Tell whether a step is needless for every matrix, and would do no harm if it ran.

    A stack goes through all steps in one task, so on a GPU it runs them without waiting to see.
    """
    return not (is_done.ndim and backend(is_done).QUEUES_WORK) and bool(is_done.all())
