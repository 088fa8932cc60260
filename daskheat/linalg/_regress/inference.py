"""Standard errors and p-values that allow for residuals with memory.

With lag-one autocorrelations ρ of a term and σ of the residuals, n samples count as
n (1 - ρσ) / (1 + ρσ): Bretherton and others, J. Climate 12 (1999). For a trend ρ is 1, which gives
the test of Santer and others, J. Geophys. Res. 105 (2000).

An autocorrelation is 1 less half the mean square of the steps from row to row, over the variance.
The residuals' steps are linear in the coefficients, so their squares add up in the same pass as the
fit. A step counts only if both its rows do, so a gap is never closed up.
"""

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace, scipy_module
from daskheat.backends.heap import reusing_slabs
from daskheat.backends.reductions import reduce_along, squared_norms
from daskheat.backends.threads import one_blas_thread
from daskheat.indexing.cuts import cut_evenly, spans
from daskheat.linalg._matrix.kernels.regions import Region
from daskheat.linalg._regress.kernels import SLAB_CELLS, Model, Summary, fit, roots_of

# A slab has up to this many rows, so that it is also wide enough for NumPy's inner loops.
_TALLEST_SLAB = 2**13
# A sum of squares below this share of the data's own is nothing but the fit's rounding.
_ROUNDING = (256 * np.finfo(float).eps) ** 2


def _step_sums(design: Chunk, slab: Chunk, roots: Chunk, links: Chunk) -> Chunk:
    """Return the rows of `step_sums` for one slab. ``roots`` are NaN for rows that are left out."""
    xp, n = namespace(slab), design.shape[1]
    y = slab if roots is None else slab * roots
    dy = xp.subtract(y[1:], y[:-1], dtype=float)
    dx = xp.diff(design[..., None] if roots is None else design[..., None] * roots[:, None], axis=0)
    is_whole = (dx == dx).all(axis=1) & links
    dx, is_used = xp.where(is_whole[:, None], dx, 0), (dy == dy) & is_whole
    xp.copyto(dy, 0, where=~is_used)
    if dx.shape[-1] == 1:
        pairs = (dx[:, :, None, 0] * dx[:, None, :, 0]).reshape(len(dx), n * n)
        # A last column of ones has the product count the steps too.
        sums = xp.concatenate([pairs, xp.ones((len(dx), 1))], axis=1).T @ is_used.astype(float)
        xx, xy, count = sums[:-1], dx[..., 0].T @ dy, sums[-1]
    else:
        xx = xp.einsum("hik,hjk->ijk", dx * is_used[:, None], dx).reshape(n * n, -1)
        xy, count = xp.einsum("hik,hk->ik", dx, dy), reduce_along(is_used, "sum") * 1.0
    return xp.concatenate([xx, xy, squared_norms(dy)[None], count[None]])


@one_blas_thread()
@np.errstate(all="ignore")
@reusing_slabs()
def step_sums(a: Region, b: Region, weights: Region | None, links: Region) -> Chunk:
    """Return for each target the sums of ``dx dxᵀ``, ``dx dy`` and ``dy²``, and their count.

    ``links`` tells which rows follow the one before them without a gap.
    """
    xp, ops, (m, n) = namespace(b.like), backend(b.like), a.shape
    total = xp.zeros((n * n + n + 2, b.shape[1]))
    for steps in spans(cut_evenly(m - 1, ops.slab(_TALLEST_SLAB, m))):
        rows = range(steps.start, steps.stop + 1)
        design, linked = xp.asarray(a.read(rows)).astype(float), xp.asarray(links.read(rows))
        width = ops.slab(max(1, SLAB_CELLS // len(rows)), b.shape[1])
        for columns in b.steps(1, width, width):
            roots = None if weights is None else roots_of(weights, rows, columns, xp)
            roots = None if roots is None else xp.where(roots > 0, roots, np.nan)
            slab = b.read(rows, columns)
            total[:, columns.start : columns.stop] += _step_sums(design, slab, roots, linked[1:])
    return total


def with_steps(summary: Summary, steps: Chunk) -> Summary:
    """Return a summary that also carries its `step_sums`."""
    return summary._replace(steps=steps)


def _memories(values: Chunk, steps: Chunk) -> Chunk:
    return 1 - squared_norms(steps) / max(1, len(steps)) / (2 * squared_norms(values) / len(values))


@one_blas_thread()
@np.errstate(all="ignore")
def term_memories(design: Chunk, links: Chunk) -> Chunk:
    """Return each term's lag-one autocorrelation, and 1 for a constant.

    A coefficient rests on the part of its term that the others do not explain. If that part has
    more memory than the whole term, it counts instead.
    """
    xp, design = namespace(design), design.astype(float)
    is_whole = xp.isfinite(design).all(axis=1)
    steps = xp.diff(design, axis=0)[is_whole[1:] & is_whole[:-1] & xp.asarray(links)[1:, 0]]
    if not len(values := design[is_whole]):
        return xp.ones(design.shape[1])
    values = values - values[:1]
    values -= values.mean(axis=0)
    sizes = abs(values).max(axis=0)
    values, steps = (x / xp.where(sizes > 0, sizes, 1) for x in (values, steps))
    _, s, vh = backend(values).svd(values, True)
    # The columns of X (XᵀX)⁻¹ are those parts, up to their lengths.
    inverse = vh.T * xp.where(s > _ROUNDING**0.5 * s[0], s**-2.0, 0) @ vh
    found = xp.fmax(_memories(values, steps), _memories(values @ inverse, steps @ inverse))
    return xp.where(sizes > 0, found, 1).clip(-1, 1)


def _two_sided(t: Chunk, dof: Chunk) -> Chunk:
    """Return the chance that Student's variable is further from 0."""
    xp, betainc = namespace(t), scipy_module(t, "special").betainc
    # Each form loses its digits where its argument is near 1.
    is_small, half = t * t < 1, xp.full_like(t, 0.5)
    first, second = xp.where(is_small, half, dof / 2), xp.where(is_small, dof / 2, half)
    area = betainc(first, second, xp.where(is_small, t * t, dof) / (dof + t * t))
    return xp.where(is_small, 1 - area, area)


@one_blas_thread()
@np.errstate(all="ignore")
def infer(
    model: Model, data: Summary, has_intercept: bool, memories: Chunk | None
) -> tuple[Chunk, ...]:
    """Return the coefficients, their errors and p-values, R², and the count of rows.

    The intercept is the first term. Without the terms' ``memories``, rows are independent.
    """
    xp, n = namespace(data.z), len(data.z)
    coef, stderr, rss, dof = fit(model, data, None)
    noise = _ROUNDING * (data.rss + squared_norms(data.z))
    spread = rss + squared_norms(data.z[int(has_intercept) :])
    if memories is not None:
        xx, xy, (yy, pairs) = data.steps[: n * n], data.steps[n * n : -2], data.steps[-2:]
        moved = (xx.reshape(n, n, -1) * coef).sum(axis=1)
        squares = yy + (coef * (moved - 2 * xy)).sum(axis=0)
        own = (1 - squares / pairs / (2 * rss / data.count)).clip(-1, 1)
        # The residuals of an exact fit are rounding, whose memory means nothing.
        both = xp.asarray(memories)[:, None] * xp.where(rss > noise, own, 0)
        left = data.count * ((1 - both) / (1 + both)).clip(None, 1) - n
        stderr, dof = stderr * (dof / (left := xp.where(left > 0, left, np.nan))) ** 0.5, left
    is_varying = spread > noise
    pvalue = xp.where(is_varying, _two_sided(coef / stderr, dof), np.nan)
    return (
        coef,
        stderr,
        pvalue,
        xp.where(is_varying, 1 - rss / spread, np.nan),
        data.count.astype(np.int64),
    )
