"""What the checks of an LU factorization need of it, whether it runs now or becomes a graph."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk

Result = TypeVar("Result")


class Factored(Protocol):
    """A matrix with its factors. Arguments and results are values, or references to tasks.

    A graph cannot branch, so work that turns out not to be needed is marked by ``None``: each
    method returns that, and does nothing, if its first operand is ``None``. Labels name tasks.
    """

    #: The matrix's `Magnitudes`.
    magnitudes: Any

    def call(self, label: str, kernel: Callable[..., Any], *operands: Any) -> Any:
        """Return ``kernel(*operands)``."""

    def solve(self, label: str, b: Any, *, adjoint: bool = False) -> Any:
        """Return ``A⁻¹ b``, or ``A⁻ᴴ b``."""

    def multiply(self, label: str, x: Any) -> list[Any]:
        """Return shares of the `Products` with ``x``."""


@np.errstate(all="ignore")  # The checks read an overflow or a zero pivot off the results.
def unless_skipped(kernel: Callable[..., Result], first: Any, *args: Any) -> Result | None:
    """Run ``kernel``, or hand on the ``None`` that marks work as not needed."""
    return None if first is None else kernel(first, *args)


def let_through(_: object, value: Result) -> Result:
    """Under `unless_skipped`, return ``value`` only if the gate in front of it is open."""
    return value


def can_skip(x: Chunk, done: Chunk) -> bool:
    """Tell whether all is ``done`` for the columns ``x``, where going on would do no harm.

    A stack goes through all steps in one task, so on a GPU it goes on without waiting to see.
    """
    return not (x.ndim > 2 and backend(x).QUEUES_WORK) and bool(done.all())
