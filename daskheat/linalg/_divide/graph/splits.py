"""Splitting a Hermitian matrix in two, at a point inside its spectrum."""

from math import sqrt
from typing import NamedTuple

import numpy as np

from daskheat.core.adapter import Array
from daskheat.indexing.budget import Budget
from daskheat.linalg._divide.graph.unitary import unitary_factor
from daskheat.linalg._divide.graph.waiting import settle
from daskheat.linalg._matmul.api import matmul
from daskheat.linalg._matrix.operands import adjoint
from daskheat.linalg._polar.graph.iteration import from_lower
from daskheat.linalg._polar.graph.tiles import combine, in_tiles, map_tiles, norm_of, trace_of
from daskheat.linalg._polar.kernels import noise
from daskheat.linalg._qr.api import qr, qr_factor
from daskheat.linalg._qr.graph.caqr import QRFactorization

# The mean is often an eigenvalue, as in a lattice, so the split is tried at these distances from
# it. Their unit, the norm over the side, is the least that a spectrum reaches on each side.
_DISTANCES = (0.4142, -0.3183, 0.1732, -0.5772)
# A guess at the distance to the nearest eigenvalue, in units of their usual spacing.
_NEAREST = 0.1


class Problem(NamedTuple):
    """The ``wanted`` eigenvalues of ``matrix``, counted from the smallest, plus ``offset``."""

    matrix: Array
    offset: float
    wanted: range

    def shifted(self, shift: float) -> "Problem":
        """Return the same problem, with ``shift`` moved from its matrix to its offset."""
        shift = float(np.finfo(self.matrix.dtype).dtype.type(shift))
        return Problem(combine((1, self.matrix), shift=-shift), self.offset + shift, self.wanted)


class Split(NamedTuple):
    """A Q that makes a matrix block diagonal, and the blocks that hold wanted values, ascending."""

    q: QRFactorization
    blocks: list[Problem]
    #: The row at which each block starts.
    starts: list[int]


def _subspace(sign: Array, side: int, rank: int, seed: int, budget: Budget) -> QRFactorization:
    """Return a Q whose first ``rank`` columns span the eigenvectors where the sign is ``side``."""
    projector = combine((side / 2, sign), shift=1 / 2)
    start = map_tiles("divide-noise", noise, [seed], [in_tiles(sign[:, :rank], budget)])
    # The random columns are ill conditioned once projected, so a second pass removes their error.
    (basis,) = settle(qr(matmul(projector, start)).Q)
    return qr_factor(matmul(projector, basis)).persist()


def _try_split(
    problem: Problem, norm: float, seed: int, tolerance: float, budget: Budget
) -> Split | None:
    """Split at zero a matrix whose norm is at most ``norm``; ``None`` if that is not accurate."""
    matrix, n = problem.matrix, len(problem.matrix)
    # The two passes of `_subspace` square the sign's error.
    error = sqrt(float(np.finfo(matrix.dtype).eps)) / 4
    sign = unitary_factor(combine((1 / norm, matrix)), _NEAREST / n**1.5, error, is_hermitian=True)
    if sign is None:
        return None
    sign, excess = settle(sign, trace_of(sign))
    below = round((n - excess) / 2)
    if not 0 < below < n:
        return None
    side, rank = (-1, below) if 2 * below <= n else (1, n - below)
    q = _subspace(sign, side, rank, seed, budget)
    del sign
    turned = q.apply_qh(adjoint(q.apply_qh(matrix)))
    blocks, starts = [], []
    for part, first in zip((slice(0, rank), slice(rank, n))[::-side], (0, below), strict=True):
        start, stop = problem.wanted.start - first, problem.wanted.stop - first
        if wanted := range(max(0, start), min(part.stop - part.start, stop)):
            block = from_lower(in_tiles(turned[part, part], budget))
            blocks.append(Problem(block, problem.offset, wanted))
            starts.append(part.start)
    coupling = norm_of(in_tiles(turned[rank:, :rank], budget))
    dropped, *matrices = settle(coupling, *(block.matrix for block in blocks))
    blocks = [block._replace(matrix=x) for block, x in zip(blocks, matrices, strict=True)]
    return Split(q, blocks, starts) if dropped <= tolerance else None


def split(centred: Problem, mean: float, norm: float, tolerance: float, budget: Budget) -> Split:
    """Split near the ``mean`` of the values, which is only what rounding left of an earlier shift.

    ``norm`` is the matrix's. What the split drops has a norm within the ``tolerance``.
    """
    n = len(centred.matrix)
    for seed, distance in enumerate(_DISTANCES):
        shift = mean + distance * norm / n
        if found := _try_split(centred.shifted(shift), norm + abs(shift), seed, tolerance, budget):
            return found
    raise np.linalg.LinAlgError(
        f"method='divide' did not converge: no split of a {n} x {n} block was accurate; use "
        "method='direct', or double precision"
    )
