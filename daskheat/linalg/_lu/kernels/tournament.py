"""Tournament pivoting, for a panel that is cut into several tiles. It runs on the host only.

Each tile proposes the rows that partial pivoting would take from it alone. The proposals then meet
in a tree, where partial pivoting chooses among them again. Grigori, Demmel and Xiang, "CALU: a
communication optimal LU factorization algorithm", SIAM J. Matrix Anal. Appl. 32 (2011).
"""

from typing import NamedTuple

import numpy as np

from daskheat.backends import host
from daskheat.backends.chunks import adjoint
from daskheat.backends.threads import one_blas_thread
from daskheat.linalg._lu.kernels.panels import Lower, Pending, with_totals
from daskheat.linalg._matrix.kernels.tiles import column_major_copy


class Rows(NamedTuple):
    """Some rows of a strip, and their numbers in the matrix."""

    numbers: np.ndarray
    values: np.ndarray


class Pivoting(NamedTuple):
    """The outcome of a tournament for the panel whose diagonal block is at row ``start``."""

    start: int
    #: The swaps that bring the winners into that block, as `Lower` has them.
    pivots: np.ndarray
    #: The rows that the swaps touch, in ascending order.
    moved: np.ndarray
    #: L and U of the winners.
    factors: np.ndarray


@one_blas_thread()
def _winners(*proposals: Rows) -> tuple[Rows, np.ndarray]:
    """Return the rows that partial pivoting takes, as they were and as it factors them."""
    numbers, values = (np.concatenate(x) if x[1:] else x[0] for x in zip(*proposals, strict=True))
    factors, order = column_major_copy(values), np.arange(len(values), dtype=float)[:, None]
    host.swap_rows(order, host.lu(factors)[0])
    taken = order[: values.shape[1], 0].astype(int)
    return Rows(numbers[taken], values[taken]), factors[: len(taken)].copy(order="F")


def propose(strip: Pending, start: int) -> Rows:
    """Return a tile's best rows from row ``start`` on."""
    first = max(start, strip.first)
    values = strip.tile[first - strip.first :]
    rows = Rows(np.arange(first, first + len(values)), values)
    # The last tile may have fewer rows than the panel has columns.
    return play(rows) if len(values) > values.shape[1] else Rows(rows.numbers, values.copy())


def play(*proposals: Rows) -> Rows:
    """Return the best of the proposed rows."""
    return _winners(*proposals)[0]


def play_final(start: int, *proposals: Rows) -> Pivoting:
    """Choose the pivots among the last proposals."""
    (winners, _), factors = _winners(*proposals)
    moved = np.union1d(np.arange(start, start + len(winners)), winners)
    rows, pivots = moved.copy(), np.zeros(len(winners), host.integer_dtype())
    for i, winner in enumerate(winners):
        place = np.flatnonzero(rows == winner)[0]
        rows[[i, place]], pivots[i] = rows[[place, i]], moved[place] - start + 1
    return Pivoting(start, pivots, moved, factors)


def _own(strip: Pending, numbers: np.ndarray) -> np.ndarray:
    return (numbers >= strip.first) & (numbers < strip.first + len(strip.tile))


def pick(strip: Pending, pivoting: Pivoting) -> np.ndarray:
    """Return a tile's share of the rows that move."""
    return strip.tile[pivoting.moved[_own(strip, pivoting.moved)] - strip.first]


@one_blas_thread()
def exchange(pivoting: Pivoting, *picked: np.ndarray) -> Rows:
    """Swap the picked rows of a strip. The first of them are then its rows of U."""
    start, pivots, moved, factors = pivoting
    values, width = column_major_copy(np.concatenate(picked)), len(pivots)
    host.swap_rows(values, (np.searchsorted(moved, pivots + start - 1) + 1).astype(pivots.dtype))
    host.solve_left(factors, values[:width], lower=True, unit=True)
    return Rows(moved, values)


def _after_exchange(strip: Pending, rows: Rows) -> np.ndarray:
    tile, own = column_major_copy(strip.tile), _own(strip, rows.numbers)
    tile[rows.numbers[own] - strip.first] = rows.values[own]
    return tile


@one_blas_thread()
def update(strip: Pending, rows: Rows, panel: Lower) -> Pending:
    """Eliminate a panel from a tile, given the `exchange` of its strip."""
    tile, below = _after_exchange(strip, rows), panel.below
    if len(below):
        host.subtract_product(tile[-len(below) :], below, rows.values[: below.shape[1]])
    return strip._replace(tile=tile)


@one_blas_thread()
def factor(strip: Pending, rows: Rows, pivoting: Pivoting, *previous: Lower | None) -> Lower:
    """Return a tile's part of the panel. Only the last tile gets the ``previous`` panel's."""
    start, pivots, _, factors = pivoting
    top, width = max(start, strip.first), len(pivots)
    tile = _after_exchange(strip._replace(first=top, tile=strip.tile[top - strip.first :]), rows)
    panel = Lower(pivots if top == start else None, None, None, top, start, tile)
    if top == start:
        tile[:width] = factors
    if len(panel.below):
        # Like LAPACK, this does not divide by a pivot that is zero.
        host.solve_right(panel.below, adjoint(np.triu(factors) + np.diag(factors.diagonal() == 0)))
    swaps = (pivots != np.arange(1, width + 1)).sum()
    return with_totals(panel, strip, factors, swaps, *previous) if previous else panel
