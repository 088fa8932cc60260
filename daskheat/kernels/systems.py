"""From LU factors to solutions and determinants: for strips, and for stacks of small matrices."""

import math

import numpy as np

from daskheat.kernels.equilibration import (
    equilibrate,
    equilibrate_right_side,
    exponents_of,
    largest,
    shift,
)
from daskheat.kernels.lu import Summary
from daskheat.kernels.matrices import TileSpec, build_tile
from daskheat.kernels.namespace import Chunk, namespace, require_dense_chunk
from daskheat.kernels.pivoting import factor_stack, substitute, take_rows
from daskheat.kernels.threads import one_blas_thread
from daskheat.layouts.cuts import Sizes
from daskheat.layouts.lu_plan import growth_limit, is_odd, shuffled

_LOG_TWO = math.log(2)


def _grew(summary: Summary) -> Chunk:
    return ~(summary.growth <= growth_limit(summary.diagonal.shape[-1]))


def _require_solvable(summary: Summary, inverse_norm: Chunk) -> None:
    """Refuse factors that cannot be trusted, of a matrix or a stack."""
    xp, dtype = namespace(summary.diagonal), summary.diagonal.dtype
    if bool(_grew(summary).any()):
        raise np.linalg.LinAlgError(
            f"elimination made the entries of a grow by {float(summary.growth.max()):.1e}, "
            "so the result would be inaccurate; use lstsq or qr, which do not pivot"
        )
    reciprocal, eps = 1 / (summary.norm * inverse_norm), float(np.finfo(dtype).eps)
    hopeless = xp.isnan(reciprocal) | (summary.diagonal == 0).any(axis=-1)
    if (worst := float(xp.where(hopeless, 0, reciprocal).min())) < eps:
        raise np.linalg.LinAlgError(
            f"Singular matrix: the reciprocal condition of a, equilibrated, is about {worst:.1e}, "
            f"below {dtype}'s epsilon of {eps:.1e}; use lstsq for a minimum-norm solution"
        )


def _signs(x: Chunk) -> Chunk:
    xp = namespace(x)
    return xp.where(x == 0, 1, x / xp.abs(x))


def first_probes(row_maxima: Chunk, dtype: np.dtype) -> Chunk:
    """Return the starts of the condition estimate: Hager's, Higham's, and two at random."""
    size = len(row_maxima)
    alternating = np.linspace(1, 2, size) * (-1) ** np.arange(size)
    probes = [np.ones(size), alternating, *np.random.RandomState(0).standard_normal((2, size))]
    return namespace(row_maxima).asarray(np.stack(probes, axis=1).astype(dtype))


@np.errstate(all="ignore")
def sign_probes(solved: Chunk) -> Chunk:
    """Return the gradient of each column's 1-norm."""
    return _signs(solved)


@np.errstate(all="ignore")
def unit_probes(gradient: Chunk) -> Chunk:
    """Return the unit vectors that ``gradient`` favours; an overflow is handed on as NaN."""
    xp = namespace(gradient)
    units = xp.arange(len(gradient))[:, None] == xp.abs(gradient).argmax(axis=0)
    return xp.where(xp.isfinite(gradient), units.astype(gradient.dtype), math.nan)


@np.errstate(all="ignore")
def checked_exponents(summary: Summary, row_maxima: Chunk, probes: Chunk) -> Chunk | None:
    """Return the columns' exponents of a solvable matrix; ``None`` if it is not finite.

    ``probes`` are the columns of the inverse that are thought to be the largest.
    """
    xp = namespace(probes)
    if not bool(xp.isfinite(row_maxima).all()):
        return None
    _require_solvable(summary, xp.abs(probes).sum(axis=0).max())
    return summary.exponents


@np.errstate(all="ignore")
def load_right_side(row_maxima: Chunk, spec: TileSpec, *chunks: Chunk) -> Chunk:
    """Return a scaled strip of b."""
    tile = build_tile(spec, *chunks)
    equilibrate_right_side(tile, row_maxima)
    return tile


@np.errstate(all="ignore")
def right_side_exponents(row_maxima: Chunk, spec: TileSpec, *chunks: Chunk) -> Chunk:
    """Return the exponents that `load_right_side` takes off the columns."""
    return equilibrate_right_side(build_tile(spec, *chunks), row_maxima)


def load_identity(row_maxima: Chunk, columns: range, dtype: np.dtype) -> Chunk:
    """Return columns of the identity, which is its own scaled form."""
    return namespace(row_maxima).eye(len(row_maxima), len(columns), -columns.start, dtype, "F")


def identity_exponents(row_maxima: Chunk, columns: range) -> Chunk:
    """Return the exponents that undo the rows' scales on `load_identity`."""
    return -exponents_of(row_maxima[columns.start : columns.stop])


@np.errstate(all="ignore")
def unscale(solved: Chunk, order: Sizes, unknowns: Chunk | None, sides: Chunk) -> Chunk:
    """Return the solution of the original system, given both sets of column exponents."""
    xp = namespace(solved)
    if unknowns is None:
        return xp.full_like(solved, math.nan)
    back = xp.asarray(np.argsort(order))
    return shift(solved[..., back, :], sides[..., None, :] - unknowns[..., back, None])


def retry_maxima(summary: Summary, row_maxima: Chunk) -> Chunk | None:
    """Return ``row_maxima`` if the matrix should be factored again in another order."""
    finite = namespace(row_maxima).isfinite(row_maxima).all()
    return row_maxima if bool(finite & _grew(summary)) else None


@np.errstate(all="ignore")
def determinant(
    logarithm: bool, row_maxima: Chunk, first: Summary, second: Summary | None = None
) -> tuple[Chunk, ...]:
    """Return ``(sign, log)`` or ``(det,)``, from the second factorization if there is one."""
    summary, xp = second or first, namespace(row_maxima)
    diagonal, finite = summary.diagonal, xp.isfinite(row_maxima).all(axis=-1)
    # Powers of two are summed apart, as integers: they neither overflow nor round.
    powers = exponents_of(xp.abs(diagonal)) - 1
    rest = shift(diagonal.astype(np.result_type(diagonal.dtype, float)), -powers)
    power = (powers + summary.exponents + exponents_of(row_maxima)).sum(axis=-1)
    log, zero = xp.log(xp.abs(rest)).sum(axis=-1), (diagonal == 0).any(axis=-1)
    sign = _signs(_signs(rest).prod(axis=-1)) * (1 - 2 * (summary.swaps % 2))

    def finish(value: Chunk, if_singular: float, dtype: np.dtype) -> Chunk:
        return xp.where(finite, xp.where(zero, if_singular, value), math.nan).astype(dtype)

    if logarithm:
        total = log + power * _LOG_TWO
        return finish(sign, 0, diagonal.dtype), finish(total, -math.inf, row_maxima.dtype)
    whole = xp.floor(xp.where(xp.isfinite(log), log, 0) / _LOG_TWO)
    value = xp.asarray(sign * xp.exp(log - whole * _LOG_TWO))
    shift(value, xp.clip(power + whole, -4096, 4096).astype(np.int32))
    return (finish(value, 0, diagonal.dtype),)


def _flat_copy(stack: Chunk, dtype: np.dtype) -> Chunk:
    require_dense_chunk(stack)
    return stack.astype(dtype, order="C").reshape(math.prod(stack.shape[:-2]), *stack.shape[-2:])


def _factor_whole(a: Chunk, order: Sizes) -> tuple[Chunk, Chunk, Summary]:
    """Return the factors, row orders and summary; the identity's where ``a`` is not finite."""
    xp = namespace(a)
    finite = xp.isfinite(a).all(axis=(1, 2))[:, None, None]
    factors = xp.where(finite, a[:, :, xp.asarray(order)], xp.eye(len(order), dtype=a.dtype))
    exponents = equilibrate(factors, largest(factors, -1))
    norm = xp.abs(factors).sum(axis=1).max(axis=1)
    rows, swaps = factor_stack(factors)
    diagonal, growth = factors.diagonal(0, 1, 2), largest(factors, (1, 2))
    return factors, rows, Summary(diagonal, exponents, swaps + int(is_odd(order)), norm, growth)


@one_blas_thread()
@np.errstate(all="ignore")
def solve_stack(dtype: np.dtype, stack: Chunk, b: Chunk | None = None) -> tuple[Chunk]:
    """Solve each system of a stack, or without ``b`` invert each matrix."""
    a = _flat_copy(stack, dtype)
    xp, order, row_maxima = namespace(a), shuffled(a.shape[-1]), largest(a, -1)
    factors, rows, summary = _factor_whole(a, order)

    def solve(sides: Chunk) -> Chunk:
        return substitute(factors, substitute(factors, sides, lower=True), lower=False)

    if not bool((summary.diagonal != 0).all()):
        _require_solvable(summary, math.inf)
    solved = solve(xp.eye(len(order), dtype=dtype)[rows])
    _require_solvable(summary, xp.abs(solved).sum(axis=1).max(axis=1))
    if b is None:
        exponents = -exponents_of(row_maxima)
    else:
        sides = _flat_copy(b, dtype)
        exponents = equilibrate_right_side(sides, row_maxima)
        solved = solve(take_rows(sides, rows))
    x = unscale(solved, order, summary.exponents, exponents)
    x = xp.where(xp.isfinite(row_maxima).all(axis=1)[:, None, None], x, math.nan)
    return (x.reshape(*stack.shape[:-1], -1),)


@one_blas_thread()
@np.errstate(all="ignore")
def determinant_stack(logarithm: bool, dtype: np.dtype, stack: Chunk) -> tuple[Chunk, ...]:
    """Return `determinant` of each matrix of a stack."""
    a, size = _flat_copy(stack, dtype), stack.shape[-1]
    xp, batch = namespace(a), stack.shape[:-2]
    if not a.size:
        return (xp.ones(batch, dtype), xp.zeros(batch, np.finfo(dtype).dtype))[: 1 + logarithm]
    summary = _factor_whole(a, tuple(range(size)))[2]
    results = determinant(logarithm, largest(a, -1), summary)
    if bool((grew := _grew(summary)).any()):
        again = determinant(
            logarithm, largest(a[grew], -1), _factor_whole(a[grew], shuffled(size))[2]
        )
        for result, better in zip(results, again, strict=True):
            result[grew] = better
    return tuple(result.reshape(batch) for result in results)
