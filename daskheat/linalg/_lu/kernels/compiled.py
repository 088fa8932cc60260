"""Loops for numba, where NumPy would pass over the data many times. Import this only to run one."""

from functools import cache
from typing import Any

import numpy as np

from daskheat.backends.compiler import compiled, step
from daskheat.backends.pages import new_block

# So many matrices lie side by side, and one vector instruction serves several of them.
_LANES = 64
# Between this size and its inverse, no product of an entry and an unknown overflows or underflows.
_MODERATE = {"float64": 1e100, "float32": 1e15}
# Up to this condition number, the computed inverse of a tiny matrix is near the true one.
_TRUSTED_CONDITION = 2.0**32


@step
def _eliminate(work: Any, sizes: Any) -> None:
    """Turn each lane's ``[A, B]`` into ``[U, A⁻¹ B]``, by LU with partial pivoting."""
    n, width, lanes = work.shape
    for k in range(n):
        for i in range(k + 1, n):
            for lane in range(lanes):
                sizes[lane] = abs(work[i, k, lane]) - abs(work[k, k, lane])
            for j in range(k, width):
                for lane in range(lanes):
                    upper, lower, swaps = work[k, j, lane], work[i, j, lane], sizes[lane] > 0
                    work[k, j, lane] = lower if swaps else upper
                    work[i, j, lane] = upper if swaps else lower
        for i in range(k + 1, n):
            for lane in range(lanes):
                sizes[lane] = work[i, k, lane] / work[k, k, lane]
            for j in range(k + 1, width):
                for lane in range(lanes):
                    work[i, j, lane] -= sizes[lane] * work[k, j, lane]
    for k in range(n - 1, -1, -1):
        for j in range(n, width):
            for i in range(k + 1, n):
                for lane in range(lanes):
                    work[k, j, lane] -= work[k, i, lane] * work[i, j, lane]
            for lane in range(lanes):
                work[k, j, lane] /= work[k, k, lane]


@step
def _add_sizes(square: Any, first: int, sums: Any) -> None:
    """Add up the sizes of the entries of the square that starts at column ``first``."""
    sums[:] = 0
    for i in range(len(square)):
        for j in range(first, first + len(square)):
            for lane in range(len(sums)):
                sums[lane] += abs(square[i, j, lane])


@step
def _count_faults(given: Any, work: Any, first: int, sums: Any, limits: Any) -> None:
    """Count the reasons to doubt each lane's columns from the ``first`` on, in ``sums[2]``."""
    (n, width, lanes), (error, condition, moderate) = work.shape, limits
    _add_sizes(given, 0, sums[0])
    _add_sizes(work, n, sums[1])
    for lane in range(lanes):
        norm = sums[0, lane]
        is_sound = (norm * sums[1, lane] < condition) & (norm < moderate) & (norm * moderate > 1)
        sums[2, lane] = 0.0 if is_sound else 1.0
    for i in range(n):
        for j in range(first, width):
            for lane in range(lanes):
                sums[0, lane], sums[1, lane] = given[i, j, lane], abs(given[i, j, lane])
            for k in range(n):
                for lane in range(lanes):
                    term = given[i, k, lane] * work[k, j, lane]
                    sums[0, lane] -= term
                    sums[1, lane] += abs(term)
            for lane in range(lanes):
                size = abs(work[i, j, lane])
                is_moderate = (size < moderate) & ((size * moderate > 1) | (size == 0))
                is_small = abs(sums[0, lane]) <= error * sums[1, lane]
                sums[2, lane] += 0.0 if is_moderate & is_small else 1.0


@cache
def _solver(dtype: str) -> Any:
    def solve(a: Any, b: Any, x: Any, doubtful: Any, both: Any, sums: Any, limits: Any) -> None:
        given, work = both[0], both[1]
        n, width, lanes = work.shape
        first = width - x.shape[2]
        for start in range(0, len(a), lanes):
            count = min(lanes, len(a) - start)
            for i in range(n):
                for j in range(n):
                    for lane in range(count):
                        given[i, j, lane] = a[start + lane, i, j]
                for j in range(b.shape[2]):
                    for lane in range(count):
                        given[i, first + j, lane] = b[start + lane, i, j]
                for j in range(width):
                    for lane in range(lanes):
                        work[i, j, lane] = given[i, j, lane]
            _eliminate(work, sums[0])
            _count_faults(given, work, first, sums, limits)
            for lane in range(count):
                doubtful[start + lane] = sums[2, lane] > 0
                for i in range(n):
                    for j in range(first, width):
                        x[start + lane, i, j - first] = work[i, j, lane]

    return compiled(solve, dtype)


def solve_tiny(error: float, a: np.ndarray, b: np.ndarray | None = None) -> tuple[Any, Any]:
    """Solve or invert a stack of real matrices in double precision, and mark the doubtful ones.

    The others are far from singular, and have a componentwise backward error of at most ``error``.
    """
    count, n, _ = a.shape
    x, doubtful = new_block(a, (a if b is None else b).shape), np.empty(count, bool)
    b = np.empty((count, n, 0), a.dtype) if b is None else b
    # The inverse is found in any case, since it gives the condition number.
    both = np.zeros((2, n, 2 * n + b.shape[2], _LANES))
    both[0, :, n : 2 * n] = np.eye(n)[..., None]
    condition = min(_TRUSTED_CONDITION, 1 / (16 * float(np.finfo(a.dtype).eps)))
    limits = error, condition, _MODERATE[a.dtype.name]
    # Chunks may be read-only. With read-only views of all, numba compiles only once.
    a, b = (np.broadcast_to(np.require(z, requirements=["C", "A"]), z.shape) for z in (a, b))
    _solver(a.dtype.name)(a, b, x, doubtful, both, np.empty((3, _LANES)), limits)
    return x, doubtful


@cache
def _multiplier(dtype: str) -> Any:
    def multiply(a: Any, columns: Any, signed: Any, absolute: Any) -> None:
        for i in range(len(a)):
            for k in range(len(columns)):
                total = sizes = a.dtype.type(0)
                for j in range(a.shape[1]):
                    term = a[i, j] * columns[k, j]
                    total += term
                    sizes += abs(term)
                signed[i, k] += total
                absolute[i, k] += sizes

    return compiled(multiply, dtype, reorders_sums=True)


def add_both_products(a: np.ndarray, x: np.ndarray, signed: Any, absolute: Any) -> None:
    """Add ``a x`` and ``|a| |x|`` to the sums, in one pass over the real, row-major ``a``."""
    a, columns = (np.broadcast_to(z, z.shape) for z in (a, np.ascontiguousarray(x.T)))
    _multiplier(a.dtype.name)(a, columns, signed, absolute)
