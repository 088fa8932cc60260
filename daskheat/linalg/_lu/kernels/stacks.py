"""The LU of a stack of small matrices, and the drivers on it, all in one task."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace, on_host, require_dense_chunk
from daskheat.backends.chunks import adjoint as adjoint_of
from daskheat.backends.heap import reusing_slabs
from daskheat.backends.stacks import put_rows, take_rows
from daskheat.backends.threads import one_blas_thread
from daskheat.linalg._lu.kernels import determinants, scaling, systems
from daskheat.linalg._lu.kernels.checks import close_estimate, rough_estimate, tolerance
from daskheat.linalg._lu.kernels.products import Products
from daskheat.linalg._lu.kernels.scaling import Magnitudes, Scaling, entry_sizes, in_double
from daskheat.linalg._lu.plan import shuffled
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.kernels.tiles import cast

# The checks pass over a stack many times, so it is taken in slabs that stay in the cache.
_SLAB_ELEMENTS = 2**17
# NumPy is slow along short axes, so matrices of up to this size lie with the batch axis fastest.
_TINY = 6
# A compiled loop takes matrices of up to this side, and leaves only doubtful ones to the drivers.
_LARGEST_COMPILED = 8
# For fewer matrices than this, numba would take longer to load than it saves.
_FEWEST_COMPILED = 2**15


def _laid_out(stack: Chunk) -> Chunk:
    is_tiny = stack.ndim > 1 and stack.shape[1] <= _TINY
    return namespace(stack).asfortranarray(stack) if is_tiny else stack


def _map_arrays(func: Callable[..., Chunk], first: Any, *others: Any) -> Any:
    """Apply ``func`` to the arrays in lists and named tuples that are nested alike."""
    if not isinstance(first, list | tuple):
        return func(first, *others)
    found = [_map_arrays(func, *members) for members in zip(first, *others, strict=True)]
    return found if isinstance(first, list) else type(first)(*found)


class StackLU(NamedTuple):
    """The `Factors` of a stack of matrices. That protocol describes the methods."""

    a: Chunk
    #: L below U, the rows' order, and the count of swaps.
    packed: Chunk
    rows: Chunk
    swaps: Chunk
    magnitudes: Magnitudes
    estimate: Any = None

    @classmethod
    def of(cls, a: Chunk, first_dtype: np.dtype | None = None) -> "StackLU":
        """Factor the matrices. For a second attempt, give the dtype of the first."""
        packed = a.copy(order="K")
        lu = cls(a, packed, *backend(a).lu_stack(packed), Magnitudes.of(a))
        lu = lu._replace(estimate=rough_estimate(lu))
        # A GPU would lose more by waiting to see whether the rough estimate is enough.
        if first_dtype is None and not backend(a).QUEUES_WORK and lu.estimate.reliable.all():
            return lu
        return lu._replace(estimate=close_estimate(lu, first_dtype))

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.a.dtype)

    def apply(self, label: str, kernel: Callable[..., Any], *operands: Any) -> Any:
        return kernel(*operands)

    def persist(self, values: list[Any]) -> list[Any]:
        return list(values)

    def compute(self, *values: Any) -> list[Any]:
        return list(values)

    def amend(self, flags: Chunk, driver: Callable[..., Any], old: Any, *operands: Any) -> Any:
        if not bool(flags.any()):
            return old

        def amended(whole: Chunk, part: Chunk) -> Chunk:
            whole = whole.copy(order="K")
            whole[flags] = part
            return whole

        flagged = _map_arrays(lambda x: _laid_out(x[flags]), [self, old, *operands])
        return _map_arrays(amended, old, driver(*flagged))

    def solve(self, label: str, b: Chunk, *, adjoint: bool = False) -> Chunk:
        solve = backend(b).solve_stack
        if not adjoint:
            y = solve(self.packed, _laid_out(take_rows(b, self.rows)), lower=True, unit=True)
            return solve(self.packed, y, lower=False, unit=False)
        packed = adjoint_of(self.packed)
        y = solve(packed, b.copy(order="K"), lower=True, unit=False)
        return _laid_out(put_rows(solve(packed, y, lower=False, unit=True), self.rows))

    def multiply(self, label: str, x: Chunk) -> list[Products]:
        return [Products(_laid_out(self.a @ x), _laid_out(abs(self.a) @ abs(x)))]

    def column_peaks(self) -> list[Chunk]:
        return [entry_sizes(namespace(self.a).triu(self.packed)).max(axis=1)]

    def diagonal(self) -> Chunk:
        diagonal = self.packed.diagonal(0, 1, 2).copy()
        diagonal[:, 0] *= 1 - 2 * (self.swaps % 2)
        return diagonal

    def balanced(self) -> tuple[Scaling, "StackLU"]:
        a, order = cast(self.a, in_double(self.dtype)), shuffled(self.a.shape[-1])
        plain = self.estimate.needs_no_balance(self.magnitudes)
        scales = scaling.balance(a.shape[:-1], plain, order, scaling.stack_entries(a))
        return scales, self.of(scales.apply(a)[:, :, namespace(a).asarray(order)], self.dtype)


def _flat(batch: tuple[int, ...], stacks: Sequence[Chunk]) -> list[Chunk]:
    """Return the stacks broadcast to ``batch``, each with a single batch axis."""
    for stack in stacks:
        require_dense_chunk(stack)
    spread = (namespace(x).broadcast_to(x, batch + x.shape[-2:]) for x in stacks)
    return [x.reshape(math.prod(batch), *x.shape[-2:]) for x in spread]


def _slabs(dtype: np.dtype, batch: tuple[int, ...], *stacks: Chunk) -> Iterator[list[Chunk]]:
    """Yield runs of matrices from the `_flat` stacks."""
    flat, count = _flat(batch, stacks), math.prod(batch)
    widest = max(math.prod(x.shape[-2:]) for x in stacks)
    length = max(1, backend(stacks[0]).slab(_SLAB_ELEMENTS // widest, count))
    for start in range(0, count, length):
        runs = (x[start : start + length] for x in flat)
        yield [_laid_out(x if x.dtype == dtype else cast(x, dtype)) for x in runs]


def _joined(batch: tuple[int, ...], slabs: Iterable[Chunk]) -> Chunk:
    parts = list(slabs)
    return namespace(parts[0]).concatenate(parts).reshape((*batch, *parts[0].shape[1:]))


def _solve_slab(name: Callable[[int], str] | None, lu: StackLU, b: Chunk | None = None) -> Chunk:
    """Solve each system, or invert. ``name`` is as for `systems.improve`."""
    xp, a = namespace(lu.a), lu.a
    if b is None:
        b = _laid_out(xp.broadcast_to(xp.eye(a.shape[-1], dtype=a.dtype), a.shape))
    x = lu.solve("", b)
    flags = systems.needs_improving(lu.magnitudes, lu.estimate, a.dtype, systems.check(lu, x, b))
    improve = partial(
        systems.improve, dtype=a.dtype, name=name and (lambda i: name(int(xp.nonzero(flags)[0][i])))
    )
    [x] = lu.amend(flags, improve, [x], [b])
    return systems.result(a.dtype, lu.magnitudes, x)


def _name(place: Place, batch: tuple[int, ...], numbers: Sequence[int], number: int) -> str:
    """Name a matrix of a slab, whose matrices have these ``numbers`` in the batch."""
    return place.name(np.arange(math.prod(batch)).reshape(batch) == numbers[number])


@one_blas_thread()
@np.errstate(all="ignore")
@reusing_slabs()
def solve_stack(place: Place, dtype: np.dtype, raises: bool, *operands: Chunk) -> tuple[Chunk]:
    """Solve each system of the stacks a and b, or without b invert each matrix."""
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in operands))
    flat = _flat(batch, operands)

    def by_drivers(numbers: Any, stacks: list[Chunk]) -> Iterator[Chunk]:
        for a, *b in _slabs(dtype, (len(numbers),), *stacks):
            name = partial(_name, place, batch, numbers) if raises else None
            yield _solve_slab(name, StackLU.of(a), *b)
            numbers = numbers[len(a) :]

    count, side = len(flat[0]), max(flat[-1].shape[1:])
    if (
        count < _FEWEST_COMPILED
        or side > _LARGEST_COMPILED
        or dtype.kind == "c"
        or not on_host(flat[0])
    ):
        return (_joined(batch, by_drivers(range(count), flat)),)
    from daskheat.linalg._lu.kernels.compiled import solve_tiny

    error = tolerance(in_double(dtype), side)
    x, doubtful = solve_tiny(error, *(z.astype(dtype, copy=False) for z in flat))
    if len(rest := np.flatnonzero(doubtful)):
        x[rest] = _joined(rest.shape, by_drivers(rest, [z[rest] for z in flat]))
    return (x.reshape(*batch, *x.shape[1:]),)


@one_blas_thread()
@np.errstate(all="ignore")
@reusing_slabs()
def determinant_stack(logarithm: bool, dtype: np.dtype, stack: Chunk) -> tuple[Chunk, ...]:
    """Return ``(sign, log)`` or ``(det,)`` for each matrix of a stack."""
    xp, batch = namespace(stack), stack.shape[:-2]
    if not stack.size:
        return (xp.ones(batch, dtype), xp.zeros(batch, np.finfo(dtype).dtype))[: 1 + logarithm]
    found = [
        determinants.results(logarithm, dtype, lu.magnitudes, determinants.determinant(lu))
        for lu in (StackLU.of(a) for [a] in _slabs(dtype, batch, stack))
    ]
    return tuple(_joined(batch, parts) for parts in zip(*found, strict=True))


@one_blas_thread()
def factor_whole(dtype: np.dtype, a: Chunk) -> StackLU:
    """Factor one matrix as a stack of one, for all the calls on it to share."""
    [[stack]] = _slabs(dtype, (), a)
    return StackLU.of(stack)


@one_blas_thread()
@np.errstate(all="ignore")
def solve_whole(lu: StackLU, raises: bool, *b: Chunk) -> Chunk:
    """Solve with the result of `factor_whole`, or without ``b`` invert."""
    [sides] = _slabs(lu.dtype, (), *b) if b else [[]]
    return _solve_slab((lambda _: "a") if raises else None, lu, *sides)[0]


@one_blas_thread()
def determinant_whole(logarithm: bool, dtype: np.dtype, lu: StackLU) -> tuple[Chunk, ...]:
    """Return ``(sign, log)`` or ``(det,)`` from the result of `factor_whole`."""
    found = determinants.results(logarithm, dtype, lu.magnitudes, determinants.determinant(lu))
    return tuple(x.reshape(()) for x in found)
