"""Judging an LU factorization by a few solves: is it stable, and is the matrix regular?

No scaling of rows and columns gives a condition number below the spectral radius of |A⁻¹| |A|,
and some scaling comes as close to it as one likes (Bauer's theorem). For any positive weights v,
the largest entry of |A⁻¹| |A| v / v bounds that radius from above. A first solve finds weights
that make the bound tight, and Hager's method estimates it.

In double precision the first solve usually settles the matter. If yᴴA = 0, a solution x of
backward error e has |yᴴb| <= e |y|ᵀ |A| |x|. So where e |A| |x| is tiny beside b for every random
probe b, a singular A would need all of them to be nearly orthogonal to y.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from daskheat.backends.chunks import Chunk, namespace
from daskheat.linalg._lu.kernels.backward_error import Products, componentwise_error, tolerance
from daskheat.linalg._lu.kernels.equilibration import Magnitudes
from daskheat.linalg._lu.kernels.factored import Factored, can_skip

PROBES = 3

# For a singular matrix, the estimated condition times the factors' error is above this.
_DOUBT = 1 / 16
# About the chance that one probe makes a singular matrix look clearly regular. All must do so.
_CHANCE = 2**-16


class Verdict(NamedTuple):
    """What the probes showed, for a matrix or each of a stack."""

    #: The condition number under the best scaling; infinity after a zero pivot or an overflow.
    condition: Chunk
    #: The probes' componentwise backward error, at least epsilon.
    error: Chunk
    #: Whether that error is as small as LU gives on a well-scaled matrix.
    stable: Chunk
    #: Whether the matrix is far enough from singular for these factors to show it.
    regular: Chunk
    #: Whether elimination made the entries far larger than the matrix's own.
    grew: Chunk

    @property
    def good(self) -> Chunk:
        """Whether no other factorization would be better."""
        return self.stable & self.regular

    @property
    def failed_by_growth(self) -> Chunk:
        """Whether the factors say nothing about the matrix, not even that it is singular."""
        return self.grew & ~self.stable


class Weights(NamedTuple):
    """The weights v and |A| v, as columns, and what else the solve that gave them showed."""

    columns: Chunk
    rows: Chunk
    error: Chunk
    #: A rough and high estimate of the condition number.
    condition: Chunk
    #: Whether the factors are stable and the matrix is clearly regular, for a whole stack.
    clear: bool


def has_grown(peaks: Chunk, columns: Chunk, size: int) -> Chunk:
    """Compare the largest entries in some columns of U with those in the matrix's."""
    # Random matrices grow by about the root of their size, and Hadamard's by their size.
    return ~(peaks / max(256, 8 * size) <= columns).all(axis=-1)


def probe(matrix: Factored, dtype: np.dtype, first: np.dtype | None) -> Any:
    """Return the `Weights` for factors in ``dtype``; in a second attempt, give the ``first``'s."""
    probes = matrix.call("probe", _first_probes, matrix.magnitudes, dtype)
    solved = matrix.solve("condition", probes)
    shares = matrix.multiply("condition", solved)
    return matrix.call("probe", _weigh, solved, probes, matrix.magnitudes, first, *shares)


def judge(
    matrix: Factored, weights: Any, dtype: np.dtype, first: np.dtype | None, grew: Any
) -> Any:
    """Return the `Verdict`. It takes two more solves, unless the ``weights`` are clear."""
    solved = matrix.solve("condition", matrix.call("probe", _second_probes, weights, dtype))
    units = matrix.call("probe", _unit_probes, solved, weights)
    inverse_rows = matrix.solve("condition", units, adjoint=True)
    return matrix.call("verdict", _verdict, weights, inverse_rows, first, grew)


def in_doubt(weights: Weights) -> Weights:
    """Return the weights on which `judge` estimates the condition closely."""
    return weights._replace(clear=False)


def settled(weights: Weights, verdict: Verdict) -> Weights:
    """Return the weights of one matrix, as clear if its ``verdict`` has found it good."""
    return weights._replace(clear=bool(verdict.good))


def _random_columns(scales: Chunk, dtype: np.dtype, seed: int) -> Chunk:
    """Return columns with entries of about these sizes: one positive, the others of any sign."""
    # Unlike a Generator's, RandomState's stream never changes with NumPy's version.
    random, shape = np.random.RandomState(seed), (scales.shape[-2], PROBES)
    columns = random.uniform(0.5, 1, shape)
    columns[:, 1:] *= random.choice([-1, 1], shape)[:, 1:]
    return scales * namespace(scales).asarray(columns.astype(dtype))


def _first_probes(magnitudes: Magnitudes, dtype: np.dtype) -> Chunk:
    return _random_columns(magnitudes.rows[..., None], dtype, 0)


def _second_probes(weights: Weights, dtype: np.dtype) -> Chunk | None:
    return None if weights.clear else _random_columns(weights.rows, dtype, 1)


def _weigh(
    solved: Chunk, probes: Chunk, magnitudes: Magnitudes, first: np.dtype | None, *shares: Products
) -> Weights:
    (signed, absolute), size = Products.total(shares), solved.shape[-2]
    error = componentwise_error(probes - signed, absolute + abs(probes), magnitudes).max(axis=-1)
    error = namespace(error).maximum(error, float(np.finfo(solved.dtype).eps))
    columns, rows = (x.sum(axis=-1, keepdims=True) for x in (abs(solved), absolute))
    growth = (rows / magnitudes.rows[..., None]).max(axis=-2, keepdims=True)
    condition = growth[..., 0, 0] * math.sqrt(size)
    clear = (error <= tolerance(solved.dtype, size)) & (condition * error < _CHANCE)
    # Only the weights' ratios count. A common factor keeps the next solve from overflowing.
    scale = growth**0.5
    # A second attempt's condition is compared with the first's, so a rough one will not do.
    return Weights(
        columns / scale, rows / scale, error, condition, first is None and can_skip(solved, clear)
    )


def _unit_probes(solved: Chunk, weights: Weights) -> Chunk:
    """Return, over its weight, the unit vector of the row that grew most in each probe."""
    xp, grown = namespace(solved), abs(solved) / weights.columns
    chosen = xp.arange(solved.shape[-2])[:, None] == grown.argmax(axis=-2)[..., None, :]
    units = xp.where(chosen, 1 / weights.columns, 0)
    return xp.where(xp.isfinite(grown), units, math.nan).astype(solved.dtype)


def _verdict(
    weights: Weights, inverse_rows: Chunk | None, first: np.dtype | None, grew: Chunk
) -> Verdict:
    xp, error = namespace(weights.rows), weights.error
    if inverse_rows is None:
        return Verdict(weights.condition, error, xp.isfinite(error), xp.isfinite(error), grew)
    condition = (abs(inverse_rows) * weights.rows).sum(axis=-2).max(axis=-1)
    condition = xp.where(xp.isnan(condition), math.inf, condition)
    stable = error <= tolerance(inverse_rows.dtype, inverse_rows.shape[-2])
    # The factors are those of a nearby matrix, which may be regular where this one is not. Stable
    # factors' errors average out over the rows; a close call is left to the second attempt.
    doubt = _DOUBT * math.sqrt(inverse_rows.shape[-2]) if first is None else math.inf
    trusted = condition * error < xp.where(stable, doubt, _DOUBT)
    regular = trusted & (condition * float(np.finfo(first or inverse_rows.dtype).eps) < 1)
    return Verdict(condition, error, stable, regular, grew)
