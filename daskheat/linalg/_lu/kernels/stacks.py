"""Solutions and determinants of a stack of small matrices, in one task."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, adjoint, namespace, require_dense_chunk
from daskheat.backends.stacks import put_rows, take_rows
from daskheat.backends.threads import one_blas_thread
from daskheat.linalg._lu.kernels import determinants, systems
from daskheat.linalg._lu.kernels.backward_error import Products
from daskheat.linalg._lu.kernels.balancing import balance, stack_entries
from daskheat.linalg._lu.kernels.conditioning import Verdict, has_grown, judge, probe
from daskheat.linalg._lu.kernels.equilibration import Magnitudes, Scaling, entry_sizes
from daskheat.linalg._lu.kernels.factored import unless_skipped
from daskheat.linalg._lu.kernels.refinement import better, refine, solve
from daskheat.linalg._lu.plan import shuffled
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.kernels.tiles import cast

# The checks pass over a stack many times, so it is taken in slabs that stay in the cache.
_SLAB_ELEMENTS = 2**17
# NumPy is slow along short axes, so matrices of up to this size lie with the batch axis fastest.
_TINY = 6


def _laid_out(stack: Chunk) -> Chunk:
    return namespace(stack).asfortranarray(stack) if stack.shape[1] <= _TINY else stack


class FactoredStack:
    """A stack of matrices with their LU factors, as a `Factored` that computes at once.

    With the dtype of a ``first`` attempt this is the second, which shuffles the columns.
    """

    def __init__(self, a: Chunk, first: np.dtype | None = None) -> None:
        xp, size, shuffle = namespace(a), a.shape[-1], first is not None
        self.a, self._order = a, shuffled(size) if shuffle else None
        self._factors = a[:, :, xp.asarray(self._order)] if shuffle else a.copy(order="K")
        self._rows, self._swaps = backend(a).lu_stack(self._factors)
        self.magnitudes = Magnitudes.of(a)
        peaks, columns = entry_sizes(xp.triu(self._factors)).max(axis=1), self.magnitudes.columns
        grew = has_grown(peaks, columns[:, xp.asarray(self._order)] if shuffle else columns, size)
        self.verdict: Verdict = judge(self, probe(self, a.dtype, first), a.dtype, first, grew)

    def call(self, label: str, kernel: Callable[..., Any], *operands: Any) -> Any:
        """As in `Factored`."""
        return unless_skipped(kernel, *operands)

    def solve(self, label: str, b: Chunk | None, *, adjoint: bool = False) -> Chunk | None:
        """As in `Factored`."""
        return unless_skipped(self._solve_adjoint if adjoint else self._solve, b)

    def multiply(self, label: str, x: Chunk | None) -> list[Products | None]:
        """As in `Factored`."""
        return [
            None if x is None else Products(_laid_out(self.a @ x), _laid_out(abs(self.a) @ abs(x)))
        ]

    def _solve(self, b: Chunk) -> Chunk:
        x = backend(b).solve_stack(
            self._factors, _laid_out(take_rows(b, self._rows)), lower=True, unit=True
        )
        x = backend(b).solve_stack(self._factors, x, lower=False, unit=False)
        return x if self._order is None else x[:, namespace(x).asarray(np.argsort(self._order))]

    def _solve_adjoint(self, b: Chunk) -> Chunk:
        factors = adjoint(self._factors)
        x = b.copy(order="K") if self._order is None else b[:, namespace(b).asarray(self._order)]
        x = backend(b).solve_stack(factors, x, lower=True, unit=False)
        x = backend(b).solve_stack(factors, x, lower=False, unit=True)
        return _laid_out(put_rows(x, self._rows))

    def diagonal(self) -> Chunk:
        """Return `lu_diagonal`."""
        return determinants.lu_diagonal(self._factors.diagonal(0, 1, 2), self._swaps, self._order)


def slabs_of(dtype: np.dtype, batch: tuple[int, ...], *stacks: Chunk) -> Iterator[list[Chunk]]:
    """Yield runs of matrices from stacks broadcast to ``batch``, each with a single batch axis."""
    for stack in stacks:
        require_dense_chunk(stack)
    count, widest = math.prod(batch), max(math.prod(x.shape[-2:]) for x in stacks)
    spread = (namespace(x).broadcast_to(x, batch + x.shape[-2:]) for x in stacks)
    flat = [x.reshape(count, *x.shape[-2:]) for x in spread]
    length = max(1, backend(stacks[0]).slab(_SLAB_ELEMENTS // widest, count))
    for start in range(0, count, length):
        runs = (x[start : start + length] for x in flat)
        yield [_laid_out(x if x.dtype == dtype else cast(x, dtype)) for x in runs]


def _balanced(a: Chunk, plain: Chunk) -> tuple[Scaling, Chunk]:
    a = cast(a, systems.in_double(a.dtype))
    scaling = balance(stack_entries(a), a.shape[:-1], plain)
    return scaling, scaling.apply(a)


def _subset(parts: Any, chosen: Chunk) -> Any:
    return type(parts)(*(None if part is None else part[chosen] for part in parts))


def _put(parts: Any, chosen: Chunk, values: Any) -> None:
    for part, value in zip(parts, values, strict=True):
        part[chosen] = value


def solve_slab(first: FactoredStack, b: Chunk | None = None) -> tuple[bool, tuple[Chunk, ...]]:
    """Return whether any answer was in doubt; then x, its error, finiteness and the verdict."""
    xp, a = namespace(first.a), first.a
    if b is None:
        b = _laid_out(xp.broadcast_to(xp.eye(a.shape[-1], dtype=a.dtype), a.shape))
    solution, verdict = refine(first, solve(first, b), b, systems.FIRST_STEPS), first.verdict
    error, finite = systems.worst_error(solution), first.magnitudes.finite
    again = systems.needs_second_attempt(first.magnitudes, verdict, error)
    doubtful = bool((again | systems.is_unsolved(finite, verdict, error)).any())
    if doubtful and bool(again.any()):
        plain = systems.needs_no_balance(first.magnitudes, verdict)
        scaling, balanced = _balanced(a[again], plain[again])
        second, b = FactoredStack(balanced, a.dtype), b[again]
        scaled = systems.scaled_right_side(scaling, b)
        found = refine(second, solve(second, scaled), scaled, systems.SECOND_STEPS)
        old = _subset(systems.without_residual(solution), again)
        found = systems.unscaled(found, scaling, b, _subset(first.magnitudes, again))
        _put(solution[:2], again, better(old, found)[:2])
        verdict = Verdict(*(part.copy() for part in verdict))  # Other tasks may read the first.
        _put(verdict, again, systems.best_verdict(_subset(verdict, again), second.verdict))
    return doubtful, (solution.x, systems.worst_error(solution), finite, *verdict)


def joined(batch: tuple[int, ...], slabs: Sequence[tuple[Chunk, ...]]) -> list[Chunk]:
    """Put the slabs' results together, in the shape of the ``batch``."""
    whole = map(namespace(slabs[0][0]).concatenate, zip(*slabs, strict=True))
    return [x.reshape((*batch, *x.shape[1:])) for x in whole]


@one_blas_thread()
@np.errstate(all="ignore")
def solve_stack(place: Place, dtype: np.dtype, a: Chunk, b: Chunk | None = None) -> tuple[Chunk]:
    """Solve each system of a stack, or without ``b`` invert each matrix."""
    stacks = [a] if b is None else [a, b]
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in stacks))
    slabs = (solve_slab(FactoredStack(x), *y) for x, *y in slabs_of(dtype, batch, *stacks))
    return (checked_solutions(place, batch, slabs),)


def checked_solutions(place: Place, batch: tuple[int, ...], slabs: Iterable[Any]) -> Chunk:
    """Join the results of `solve_slab`, or raise for the first system that is not solved."""
    doubts, solved = zip(*slabs, strict=True)
    x, error, finite, *verdict = joined(batch, solved)
    if any(doubts):
        systems.require_solved(place, x.dtype, finite, Verdict(*verdict), error)
    return namespace(x).where(finite[..., None, None], x, math.nan)


def _qr_diagonals(stack: Chunk) -> Chunk:
    reflectors = (determinants.factor_strip(a, 0) for a in stack)
    return namespace(stack).stack([determinants.qr_diagonal(found) for found in reflectors])


def determinant_slab(logarithm: bool, first: FactoredStack) -> tuple[Chunk, ...]:
    """Return `determinants.results` for each matrix."""
    a, found = first.a, determinants.product_of(first.diagonal())
    if bool((again := determinants.needs_balancing(first.magnitudes, first.verdict)).any()):
        scaling, balanced = _balanced(a[again], first.verdict.grew[again])
        second = FactoredStack(balanced, a.dtype)
        diagonal, failed = second.diagonal(), second.verdict.failed_by_growth
        if bool(failed.any()):
            diagonal[failed] = _qr_diagonals(balanced[failed])
        taken = failed | determinants.prefers_second(_subset(first.verdict, again), second.verdict)
        again[again.copy()] = taken
        _put(found, again, _subset(determinants.product_of(diagonal, scaling), taken))
    return determinants.results(found, first.magnitudes, logarithm, a.dtype)


@one_blas_thread()
@np.errstate(all="ignore")
def determinant_stack(logarithm: bool, dtype: np.dtype, stack: Chunk) -> tuple[Chunk, ...]:
    """Return ``(sign, log)`` or ``(det,)`` for each matrix of a stack."""
    xp, batch = namespace(stack), stack.shape[:-2]
    if not stack.size:
        return (xp.ones(batch, dtype), xp.zeros(batch, np.finfo(dtype).dtype))[: 1 + logarithm]
    slabs = (FactoredStack(a) for (a,) in slabs_of(dtype, batch, stack))
    return tuple(joined(batch, [determinant_slab(logarithm, first) for first in slabs]))
