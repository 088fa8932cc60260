"""Reducing the rows of a regression to a triangle, and the fit from that, in double precision.

With ``a = Q r`` and ``z = Qᴴ b``, any rows of a least-squares problem shrink to n, as in TSQR.
A target that has missing rows needs an r of its own. That comes from CholeskyQR of the rows of Q
that it has, or from modified Gram-Schmidt if those are ill-conditioned.

The coefficients are ``r⁻¹ z``, and their covariance is ``σ² F Fᴴ`` with ``F = r⁻¹``. A ridge adds
the rows ``√ridge I`` (Golub and Van Loan, Matrix Computations, 4th edition, section 6.1).

The targets lie along the last axis, so that each operation runs over all of them at once. That is
why the small factorizations are written out here: LAPACK would take a call for each target.
"""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, adjoint, namespace
from daskheat.backends.heap import reusing_slabs
from daskheat.backends.reductions import reduce_along, squared_norms
from daskheat.backends.threads import one_blas_thread
from daskheat.indexing.cuts import cut_evenly, spans
from daskheat.linalg._matrix.kernels.regions import Region

#: A slab of targets with this many cells, and its few copies, stay in the cache.
SLAB_CELLS = 2**18
# On fewer targets at a time, NumPy's inner loops would be too short.
_NARROWEST_SLAB = 16
# CholeskyQR is accepted if no eigenvalue of the Gram matrix is smaller, which costs four bits.
_MIN_EIGENVALUE = 1 / 16
# The fit's rounding can move a dependent term of norm 1 this far from the others' span.
_FIT_ROUNDING = 128 * np.finfo(float).eps
# A stored entry is off by about a fifth of its dtype's epsilon, however many rows there are. This
# many epsilons also cover a term that was worked out from the others in several steps.
_DESIGN_EPSILONS = 4


class Summary(NamedTuple):
    """A reduced form of ``count`` rows, such that ``|b - a x|² = rss + |z - r x|²`` for all x.

    ``r`` has shape ``(n, n, targets)``, or ``(n, n, 1)`` while all targets have the same rows.
    """

    r: Chunk
    z: Chunk
    rss: Chunk
    count: Chunk
    #: The epsilon that each term was rounded to, or 0 if it is exact.
    rounding: Chunk = None
    #: The sums that `inference` needs for the residuals' autocorrelation, if it is wanted.
    steps: Chunk = None


def _padded(rows: Chunk, n: int) -> Chunk:
    """Add rows of zeros, up to ``n``."""
    xp = namespace(rows)
    return xp.concatenate([rows, xp.zeros((n - len(rows), *rows.shape[1:]), rows.dtype)])


def _gram_schmidt(columns: Chunk) -> Chunk:
    """Return the R of each ``columns[:, :, j]``, which it overwrites.

    Modified Gram-Schmidt gives an R as good as Householder's, whatever the rank.
    """
    xp, n = namespace(columns), columns.shape[1]
    sizes = xp.maximum(reduce_along(abs(columns), "max"), np.finfo(float).tiny)
    columns /= sizes
    r = xp.zeros((n, *columns.shape[1:]), columns.dtype)
    for i in range(n):
        r[i, i] = norms = squared_norms(columns[:, i]) ** 0.5
        q, later = columns[:, i] / xp.where(norms > 0, norms, 1), columns[:, i + 1 :]
        r[i, i + 1 :] = xp.einsum("hj,hij->ij", q.conj(), later)
        later -= q[:, None] * r[i, i + 1 :]
    return r * sizes


def _reduce_each(a: Chunk, b: Chunk) -> tuple[Chunk, Chunk, Chunk]:
    """Return r, z and rss, where each target has a design ``a[:, :, j]`` of its own."""
    r = _gram_schmidt(namespace(a).concatenate([a, b[:, None]], axis=1))
    return r[:-1, :-1], r[:-1, -1], abs(r[-1, -1]) ** 2


def _project(q: Chunk, b: Chunk) -> tuple[Chunk, Chunk]:
    """Return z and rss for targets that share ``q``."""
    z = adjoint(q) @ b
    residual = q @ z
    residual -= b
    return z, squared_norms(residual)


def _cholesky(gram: Chunk) -> Chunk:
    """Return the upper factor of each ``gram[:, :, j]``; NaN from where there is none."""
    xp = namespace(gram)
    upper = xp.zeros_like(gram)
    for i in range(len(gram)):
        row = gram[i, i:] - (upper[:i, i, None].conj() * upper[:i, i:]).sum(axis=0)
        upper[i, i:] = row / row[0].real ** 0.5
    return upper


def _project_with_gaps(q: Chunk, b: Chunk, present: Chunk) -> tuple[Chunk, ...]:
    """CholeskyQR of the rows of ``q`` that each target has.

    Return its triangle, z, rss, and which targets are too ill-conditioned for this method.
    """
    xp, (h, n) = namespace(q), q.shape
    ones = present.astype(float)
    pairs = (q.conj()[:, :, None] * q[:, None]).reshape(h, n * n)
    gram = (pairs.T @ ones).reshape(n, n, -1)
    upper = _cholesky(gram)
    is_accurate = _cholesky(gram - _MIN_EIGENVALUE * xp.eye(n)[..., None])[-1, -1].real > 0
    # Forward substitution gives z, and back substitution the x that the residuals need.
    z = adjoint(q) @ b
    for i in range(n):
        z[i] = (z[i] - (upper[:i, i].conj() * z[:i]).sum(axis=0)) / upper[i, i]
    x = z.copy()
    for i in reversed(range(n)):
        x[i] = (x[i] - (upper[i, i + 1 :] * x[i + 1 :]).sum(axis=0)) / upper[i, i]
    residual = q @ x
    residual *= ones
    residual -= b
    return upper, z, squared_norms(residual), ~is_accurate


def _with_gaps(a: Chunk, q: Chunk, r: Chunk, b: Chunk, present: Chunk) -> Summary:
    """Summarize targets that are zero where they are not ``present``, given ``a = q r``."""
    xp, n = namespace(b), len(r)
    count = reduce_along(present, "sum")
    is_empty, zero = count == 0, b.dtype.type(0)
    # Under a land mask, a target has all rows or none, so those that have any can share q.
    if not backend(b).QUEUES_WORK and (is_empty | (count == len(b))).all():
        z, rss = _project(q, b)
        own = xp.where(is_empty, zero, r[..., None])
        return Summary(_padded(own, a.shape[1]), _padded(z, a.shape[1]), rss, count)
    upper, z, rss, is_ill_conditioned = _project_with_gaps(q, b, present)
    own = xp.where(is_empty, zero, r.T @ upper)
    found = [_padded(own, a.shape[1]), _padded(xp.where(is_empty, zero, z), a.shape[1])]
    found.append(xp.where(is_empty, 0.0, rss))
    (left,) = xp.nonzero(is_ill_conditioned & ~is_empty)
    for run in spans(cut_evenly(len(left), backend(b).slab(b.shape[1] // n, len(left)))):
        some = left[run.start : run.stop]
        redone = _reduce_each(a[..., None] * present[:, None, some], b[:, some])
        for whole, part in zip(found, redone, strict=True):
            whole[..., some] = part
    return Summary(found[0], found[1], found[2], count)


def _summarize_rows(
    a: Chunk, b: Region, rows: range, roots: Chunk, used: Chunk, skipna: bool
) -> Summary:
    """Summarize some ``rows``, given the design times the ``roots`` of the weights.

    Only the rows that are ``used`` count. ``None`` stands for no weights, and for all rows.
    """
    xp, ops = namespace(a), backend(a)
    n = a.shape[1]
    q, r = ops.qr_stack(a, "reduced")
    shared = _padded(r, n)[..., None]
    parts = []
    width = ops.slab(max(_NARROWEST_SLAB, SLAB_CELLS // len(a)), b.shape[1])
    for columns in b.steps(1, width, width):
        slab = b.read(rows, columns).astype(a.dtype, order="C")
        present = slab == slab if skipna else None
        if used is not None:
            present = None if present is None else present & used[:, None]
            xp.copyto(slab, 0, where=~used[:, None])
        if roots is not None:
            slab *= roots[:, None]
        if present is not None and (ops.QUEUES_WORK or not present.all()):
            xp.copyto(slab, 0, where=~present)
            parts.append(_with_gaps(a, q, r, slab, present))
        else:
            z, rss = _project(q, slab)
            count = xp.zeros(len(columns), int) + (len(a) if used is None else used.sum())
            parts.append(Summary(shared, _padded(z, n), rss, count))
    is_shared = all(part.r is shared for part in parts)
    triangles = [shared] if is_shared else list(map(_r_per_target, parts))
    others = list(zip(*parts, strict=True))[1:4]
    return Summary(*(xp.concatenate(list(x), axis=-1) for x in (triangles, *others)))


def roots_of(weights: Region, rows: range, columns: range, xp: ModuleType) -> Chunk:
    """Return the square roots of a column of weights, or of one for each of the ``columns``."""
    return xp.asarray(weights.read(rows, columns if weights.shape[1] > 1 else None)) ** 0.5


def _summarize_cells(a: Chunk, b: Region, rows: range, weights: Region) -> Summary:
    """Summarize some ``rows`` of targets that have weights of their own, and may have gaps."""
    xp, n, parts = namespace(a), a.shape[1], []
    width = backend(a).slab(
        max(_NARROWEST_SLAB, SLAB_CELLS // len(a) // n), max(1, b.shape[1] // n)
    )
    for columns in b.steps(1, width, width):
        slab, roots = b.read(rows, columns), roots_of(weights, rows, columns, xp)
        present = (slab == slab) & (roots > 0) & (a == a).all(axis=1)[:, None]
        design = xp.where(present[:, None], a[..., None] * roots[:, None], 0)
        found = _reduce_each(design, xp.where(present, slab * roots, 0))
        parts.append((*found, reduce_along(present, "sum")))
    return Summary(*(xp.concatenate(list(x), axis=-1) for x in zip(*parts, strict=True)))


def _single_rounding(design: Chunk) -> Chunk:
    """Return single precision's epsilon for each term, or 0 for one of integers, such as years."""
    eps = float(np.finfo(np.float32).eps)
    is_rounded = (abs(design - design.round()) > 0) | (abs(design) >= 1 / eps)
    return reduce_along(is_rounded, "any") * eps


def _r_per_target(part: Summary) -> Chunk:
    return namespace(part.r).broadcast_to(part.r, (len(part.r), *part.z.shape))


@one_blas_thread()
@np.errstate(all="ignore")
@reusing_slabs()
def summarize(dtype: np.dtype, skipna: bool, a: Region, b: Region, weights: Region) -> Summary:
    """Return the summary of one tile of ``b``. ``weights`` may be ``None``."""
    xp, ops = namespace(b.like), backend(b.like)
    (m, n), k = a.shape, b.shape[1]
    if m != b.shape[0] or (weights is not None and weights.shape[0] != m):
        raise ValueError(
            "row chunks of unknown size must match; call compute_chunk_sizes() on each array first"
        )
    rounding = xp.zeros(n)
    if not m:
        r, z = xp.zeros((n, n, 1), dtype), xp.zeros((n, k), dtype)
        return Summary(r, z, xp.zeros(k), xp.zeros(k, int), rounding)
    parts: list[Summary] = []
    tallest = max(4 * n, SLAB_CELLS // max(_NARROWEST_SLAB, n * n if skipna else n))
    for rows in spans(cut_evenly(m, ops.slab(tallest, max(tallest, m // n if skipna else m)))):
        design = xp.asarray(a.read(rows)).astype(dtype)
        if a.dtype.char in "fF":
            rounding = xp.maximum(rounding, _single_rounding(design))
        if weights is not None and weights.shape[1] > 1:
            parts = [merge(*parts, _summarize_cells(design, b, rows, weights))]
            continue
        roots = used = None
        if weights is not None:
            roots = xp.asarray(weights.read(rows))[:, 0] ** 0.5
            used = roots > 0
            design = design * roots[:, None]
        if skipna:
            is_whole = (design == design).all(axis=1)
            used = is_whole if used is None else used & is_whole
        if used is not None and not ops.QUEUES_WORK and used.all():
            used = None
        if used is not None:
            design = xp.where(used[:, None], design, dtype.type(0))
        parts = [merge(*parts, _summarize_rows(design, b, rows, roots, used, skipna))]
    return parts[0]._replace(rounding=rounding)


@one_blas_thread()
@np.errstate(all="ignore")
@reusing_slabs()
def merge(*parts: Summary) -> Summary:
    """Return the summary of all these rows."""
    if len(parts) == 1:
        return parts[0]
    xp, ops = namespace(parts[0].z), backend(parts[0].z)
    b = xp.concatenate([part.z for part in parts])
    if all(part.r.shape[-1] == 1 for part in parts):
        q, r = ops.qr_stack(xp.concatenate([part.r[..., 0] for part in parts]), "reduced")
        r = r[..., None]
        z, rss = _project(q, b)
    else:
        triangles = list(map(_r_per_target, parts))
        k = b.shape[1]
        each = []
        width = ops.slab(max(_NARROWEST_SLAB, SLAB_CELLS // len(b) // len(triangles[0])), k)
        for cut in (slice(start, start + width) for start in range(0, k, width)):
            each.append(_reduce_each(xp.concatenate([x[..., cut] for x in triangles]), b[:, cut]))
        r, z, rss = (xp.concatenate(list(x), axis=-1) for x in zip(*each, strict=True))
    rounding = None if parts[0].rounding is None else xp.stack([x.rounding for x in parts]).max(0)
    steps = None if parts[0].steps is None else sum(x.steps for x in parts)
    rss, count = rss + sum(x.rss for x in parts), sum(x.count for x in parts)
    return Summary(r, z, rss, count, rounding, steps)


class Model(NamedTuple):
    """The settings of a regression."""

    dtype: np.dtype
    skipna: bool = False
    ridge: float = 0
    #: Whether `fit` also returns the coefficients' covariance for a variance of 1.
    covariance: bool = False


def _times(left: Chunk, right: Chunk) -> Chunk:
    """Multiply matrices or vectors that have the targets on their last axis."""
    xp = namespace(right)
    if left.shape[-1] == 1:
        return xp.tensordot(left[..., 0], right, 1)
    return sum(
        left[:, i].reshape(len(left), *[1] * (right.ndim - 2), -1) * right[i]
        for i in range(len(right))
    )


def _solve(r: Chunk, b: Chunk) -> Chunk:
    """Solve with each triangle, for ``b`` of shape ``(n, columns, targets or 1)``."""
    xp, ops = namespace(r), backend(r)
    if r.shape[-1] == 1:
        tile = b.reshape(len(b), -1).copy(order="F")
        return ops.solve_left(r[..., 0].copy(order="F"), tile, lower=False).reshape(b.shape)
    x = xp.broadcast_to(b, (*b.shape[:2], r.shape[-1])).copy().transpose(2, 0, 1)
    return ops.solve_stack(r.transpose(2, 0, 1), x, lower=False, unit=False).transpose(1, 2, 0)


def _row_norms(matrices: Chunk) -> Chunk:
    """Return the rows' norms, without overflow in their squares."""
    sizes = namespace(matrices).maximum(abs(matrices).max(axis=1), np.finfo(float).tiny)
    return squared_norms(matrices.swapaxes(0, 1) / sizes) ** 0.5 * sizes


@one_blas_thread()
@np.errstate(all="ignore")
def fit(model: Model, data: Summary, basis: Chunk) -> tuple[Chunk, ...]:
    """Return the coefficients, their standard errors, the rss and the degrees of freedom.

    A ``basis`` multiplies the coefficients.
    """
    xp, n = namespace(data.z), len(data.z)
    identity = xp.eye(n, dtype=data.z.dtype)[..., None]
    system, rounding = data, _DESIGN_EPSILONS * data.rounding[:, None]
    if model.ridge:
        # A ridge determines the coefficients however the terms were rounded.
        penalty = Summary(identity * model.ridge**0.5, xp.zeros_like(data.z), 0, 0)
        system, rounding = merge(data._replace(rounding=None), penalty), 0 * rounding
    coef = _solve(system.r, system.z[:, None])[:, 0]
    f = _solve(system.r, identity)
    # Each product is a term's norm over its distance from the span of the others.
    conditions = _row_norms(f) * _row_norms(system.r.swapaxes(0, 1))
    is_independent = (conditions * xp.maximum(rounding, _FIT_ROUNDING) < 1).all(axis=0)
    rss, dof = data.rss, data.count - float(n)
    if model.ridge:
        rss = rss + squared_norms(data.z - _times(data.r, coef))
        # The hat matrix has the trace of hat hatᴴ.
        hat = _times(data.r, f)
        dof = data.count - squared_norms(hat).sum(axis=0)
        f = _times(f, hat.conj().swapaxes(0, 1))
    is_fitted = is_independent & (dof >= 0) & (data.count > 0)
    is_fitted &= xp.isfinite(coef).all(axis=0)
    if basis is not None:
        basis = xp.asarray(basis)[..., None]
        coef, f = _times(basis, coef), _times(basis, f)
    stderr = _row_norms(f) * xp.where(dof > 0, rss / dof, np.nan) ** 0.5
    coef, stderr, rss, dof = (xp.where(is_fitted, x, np.nan) for x in (coef, stderr, rss, dof))
    real = np.finfo(model.dtype).dtype
    found = coef.astype(model.dtype), stderr.astype(real), rss.astype(real), dof
    if not model.covariance:
        return found
    return *found, xp.where(is_fitted, _times(f, f.conj().swapaxes(0, 1)), np.nan).astype(
        model.dtype
    )
