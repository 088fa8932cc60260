"""Kernels for stacks of matrices, made of array operations that any chunk type has."""

from collections.abc import Callable
from typing import Any

from daskheat.backends.chunks import Chunk, namespace


def substitute_rows(a: Chunk, x: Chunk, *, lower: bool, unit: bool) -> Chunk:
    """Overwrite the stack ``x`` with ``a⁻¹ x``, one row of every matrix at a time."""
    n = a.shape[-1]
    for i in range(n) if lower else reversed(range(n)):
        row, known = slice(i, i + 1), slice(0, i) if lower else slice(i + 1, n)
        x[..., row, :] -= a[..., row, known] @ x[..., known, :]
        if not unit:
            x[..., row, :] /= a[..., row, row]
    return x


def take_rows(stack: Chunk, order: Chunk) -> Chunk:
    """Return each matrix's rows in its own ``order``."""
    return stack[namespace(stack).arange(len(stack))[:, None], order]


def put_rows(stack: Chunk, order: Chunk) -> Chunk:
    """Undo `take_rows`."""
    result = namespace(stack).empty_like(stack)
    result[namespace(stack).arange(len(stack))[:, None], order] = stack
    return result


def lu_by_halves(stack: Chunk, solve: Callable[..., Chunk]) -> tuple[Chunk, Chunk]:
    """Do `Backend.lu_stack` by recursion on the columns, so that most of it is products."""
    xp, (_, height, width) = namespace(stack), stack.shape
    if width == 1:
        best, rows = xp.abs(stack[:, :, 0]).argmax(axis=1)[:, None], xp.arange(height)
        order = xp.where(rows == 0, best, xp.where(rows == best, 0, rows))
        stack[...] = take_rows(stack, order)
        stack[:, 1:] /= xp.where(stack[:, :1] == 0, 1, stack[:, :1])
        return order, (best[:, 0] != 0).astype(int)
    half = width // 2
    left, right = stack[:, :, :half], stack[:, :, half:]
    order, swaps = lu_by_halves(left, solve)
    right[...] = take_rows(right, order)
    right[:, :half] = solve(left[:, :half], right[:, :half], lower=True, unit=True)
    right[:, half:] -= left[:, half:] @ right[:, :half]
    later, more_swaps = lu_by_halves(right[:, half:], solve)
    left[:, half:] = take_rows(left[:, half:], later)
    order[:, half:] = take_rows(order[:, half:], later)
    return order, swaps + more_swaps


def order_after_swaps(swaps: Chunk, height: int) -> Chunk:
    """Return the order of rows after row i was swapped with row ``swaps[i]``, for each i in turn.

    It takes a few array operations, where the plain loop would take one for each swap.

    >>> import numpy as np
    >>> order_after_swaps(np.array([3, 3, 2]), 5).tolist()
    [3, 0, 2, 1, 4]
    """
    xp, count = namespace(swaps), len(swaps)
    rows = xp.arange(height, dtype=swaps.dtype)
    steps = rows[:count]
    # The last step that sent a row down to each place.
    sender = xp.full(height, -1, swaps.dtype)
    xp.maximum.at(sender, swaps, xp.where(swaps == steps, -1, steps).astype(swaps.dtype))
    # The row that a step sends may have been sent there, and so on. Each pass halves those chains.
    origin = xp.where(sender < 0, rows, sender)
    for _ in range(count.bit_length()):
        origin = origin[origin]
    # A step fetches what the last earlier step with the same partner sent, or the partner itself.
    same = xp.tril(swaps[:, None] == swaps, -1)[:, ::-1]
    earlier = count - 1 - same.argmax(axis=1)
    origin[:count] = xp.where(same.any(axis=1), origin[earlier], swaps)
    return origin


def leading_triplets(found: Any, count: int | None) -> Any:
    """Return views of the first ``count`` singular values, with their vectors if there are any."""
    if not isinstance(found, tuple):
        return found[..., :count]
    u, s, vh = found
    return u[..., :count], s[..., :count], vh[..., :count, :]
