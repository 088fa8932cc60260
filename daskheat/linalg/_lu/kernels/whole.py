"""One small matrix as a stack of one, whose factors go from task to task."""

from typing import NamedTuple

import numpy as np

from daskheat.backends.chunks import Chunk
from daskheat.backends.threads import one_blas_thread
from daskheat.linalg._lu.kernels import stacks
from daskheat.linalg._matrix.kernels.places import Place


class Whole(NamedTuple):
    """The factors, in a named tuple: only that can travel from GPU to GPU."""

    stack: stacks.FactoredStack


@one_blas_thread()
@np.errstate(all="ignore")
def factor_whole(dtype: np.dtype, a: Chunk) -> Whole:
    """Factor one matrix, and judge the factors."""
    [[stack]] = stacks.slabs_of(dtype, (), a)
    return Whole(stacks.FactoredStack(stack))


@one_blas_thread()
@np.errstate(all="ignore")
def solve_whole(factors: Whole, *b: Chunk) -> Chunk:
    """Solve, or without ``b`` invert."""
    [sides] = stacks.slabs_of(factors.stack.a.dtype, (), *b) if b else [[]]
    return stacks.checked_solutions(Place((), ()), (), [stacks.solve_slab(factors.stack, *sides)])


@one_blas_thread()
@np.errstate(all="ignore")
def determinant_whole(logarithm: bool, factors: Whole) -> tuple[Chunk, ...]:
    """Return ``(sign, log)`` or ``(det,)``."""
    return tuple(stacks.joined((), [stacks.determinant_slab(logarithm, factors.stack)]))
