"""The singular values and right vectors of centred samples, by the method that suits them."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.core.adapter import Array, Results, compute_together, persist_together, reduce_axes
from daskheat.core.kinds import as_array
from daskheat.decomposition._leading import accurate_iteration, centred, leading_modes
from daskheat.decomposition._moments import join_columns, strip_moments
from daskheat.decomposition._projection import project
from daskheat.decomposition._scatter import Scatter, scatter_of
from daskheat.decomposition._sparse_moments import sparse_moments
from daskheat.decomposition._sparse_residuals import residual_squares
from daskheat.linalg._krylov.api import leading_triplets
from daskheat.linalg._krylov.plan import Iteration, block_width
from daskheat.linalg._matmul import matmul
from daskheat.linalg._matrix.operands import tile_budget, working_dtype
from daskheat.linalg._sparse.kernels import LARGE_MEAN
from daskheat.linalg._sparse.matrix import SparseMatrix, has_sparse_chunks
from daskheat.linalg._sparse.products import dense_product

# The variance left out is the total minus that found. Below this many epsilons of the total, the
# difference has too few digits, and another pass measures it.
_LEAST_REST = 2**16
# Below this norm, the squares of a column's entries underflow in double precision.
_LEAST_NORM = 1e-145
# Up to this many features, one pass over tall data costs less than iterating.
_FEW_FEATURES = 2048
# So it does if the shorter side is at most this many times the iteration's block width.
_FEW_BLOCKS = 40
# For sparse data, which that pass must make dense, it does only up to this many.
_FEW_SPARSE_BLOCKS = 8
#: A direct method takes sparse data, made dense a block at a time, with a side of up to this.
LARGEST_DENSE_SIDE = 4096


class Spectrum(NamedTuple):
    """The leading singular values and right vectors of so many centred ``samples``."""

    samples: int
    mean: Chunk
    #: What each feature was divided by, if they were standardized.
    scale: Chunk | None
    values: Chunk
    vectors: Chunk
    #: The sum of the squares of the singular values that are not among these.
    rest: float = 0


class Request(NamedTuple):
    """What to find by `leading_modes`, and the options of ``compute``."""

    k: int
    standardize: bool
    method: str
    tol: Any
    seed: int
    options: dict[str, Any]


def require_finite(is_finite: Chunk) -> None:
    """Refuse samples with NaN or infinity."""
    if not bool(is_finite):
        raise ValueError(
            "X holds NaN or infinity, which PCA cannot take; impute or drop those samples. For "
            "a field with a mask, use DataArray.heat.eof"
        )


def prefers_one_pass(x: Array, k: int | None, method: str) -> bool:
    """Tell whether the scatter fits a task, and iterating is not asked for or costs more."""
    m, n = x.shape
    side = np.fmin(m, n)
    if side * n > tile_budget(np.dtype(float), x).cells:
        return False
    if k is None or method == "direct" or math.isnan(m) or not Iteration.pays(k, side):
        return True
    few = max(_FEW_FEATURES if m >= n else 0, _FEW_BLOCKS * block_width(k))
    return method == "auto" and side <= few


def stays_sparse(x: Array, k: int | None, method: str) -> bool:
    """Tell whether to iterate on sparse samples, and not to make them dense block by block."""
    side = min(x.shape)
    if k is not None and method != "direct" and Iteration.pays(k, side):
        few = min(LARGEST_DENSE_SIDE, _FEW_SPARSE_BLOCKS * block_width(k))
        # Only tall data streams through the direct method.
        return method != "auto" or side > few or side < x.shape[1]
    if side > LARGEST_DENSE_SIDE:
        raise TypeError(
            f"X has sparse chunks and both sides above {LARGEST_DENSE_SIDE}, so only an iteration "
            f"can find its components. Give n_components as a count of at most {side // 6}, with "
            "svd_solver='auto'; or make the chunks dense"
        )
    return False


def _standard_deviations(norms: Chunk, samples: int) -> Chunk:
    """Return them from the norms of the centred columns, and 1 for a constant column."""
    return namespace(norms).where(norms > 0, norms / math.sqrt(max(1, samples - 1)), 1)


def compute_scatter(x: Array, k: int | None, options: dict[str, Any]) -> Scatter:
    """Compute `scatter_of` dense samples."""
    scatter: Scatter
    [[scatter]] = compute_together([scatter_of(x, working_dtype(x), k)], **options)
    xp = namespace(scatter.root)
    require_finite(xp.isfinite(scatter.root).all() & xp.isfinite(scatter.offset).all())
    return scatter


def whole_spectrum(scatter: Scatter, standardize: bool) -> Spectrum:
    """Return all values and vectors."""
    count, root, scale = min(scatter.samples, len(scatter.shift)), scatter.root, None
    if standardize:
        xp, peaks = namespace(root), abs(root).max(axis=0)
        norms = peaks * xp.linalg.norm(root / xp.where(peaks > 0, peaks, 1), axis=0)
        root = root / (scale := _standard_deviations(norms, scatter.samples))
    _, values, vectors = backend(root).svd(root, True)
    mean = scatter.shift + scatter.offset
    return Spectrum(scatter.samples, mean, scale, values[:count], vectors[:count])


def _row(values: Chunk) -> Array:
    return as_array(values).rechunk(-1)


def scores_of(x: Array, components: Chunk, mean: Chunk, dtype: np.dtype) -> Array:
    """Return ``(x - mean) @ components.T`` for dense or sparse samples."""
    if has_sparse_chunks(x):
        return dense_product(
            x, as_array(components.T).rechunk({1: -1}), dtype, as_array(mean[None])
        )
    return project(x, as_array(components), dtype, as_array(mean[None]))


class _Columns:
    """The means of the features, and their scales. It computes them."""

    def __init__(self, moments: Results, x: Array, request: Request) -> None:
        found = join_columns(*compute_together([moments], **request.options)[0])
        self.mean, self.squares = found.shift + found.offset, found.squares
        xp = namespace(self.mean)
        require_finite((found.present == x.size) & xp.isfinite(self.mean).all())
        norms, info = xp.maximum(self.squares, 0) ** 0.5, np.finfo(working_dtype(x))
        # A column that varies has its mean apart from its first entry, even if its squares vanish.
        is_lost = (found.offset != 0) & (norms < max(_LEAST_NORM, float(info.tiny / info.eps)))
        counts = request.standardize or bool((norms < _LEAST_NORM / float(info.eps)).all())
        if not bool(xp.isfinite(self.squares.sum())) or (counts and bool(is_lost.any())):
            raise ValueError(
                "the features of X are too large or too small for their variances to be added up; "
                "multiply X by a constant that brings them nearer to 1"
            )
        self.scale = _standard_deviations(norms, len(x)) if request.standardize else None
        self.factors = None if self.scale is None else _row(1 / self.scale)


def _completed(
    x: Array, columns: _Columns, s: Chunk, vh: Chunk, eps: float, request: Request
) -> Spectrum:
    """Add the variance that the pairs leave out, whose products were rounded by ``eps``."""
    scale = 1 if columns.scale is None else columns.scale
    total, is_part = float((columns.squares / scale**2).sum()), request.k < min(x.shape)
    rest = total - float((s.astype(float) ** 2).sum()) if is_part else 0
    if is_part and rest < _LEAST_REST * eps * total:
        mean, double = _row(columns.mean), np.dtype(float)
        scores = scores_of(x, vh / scale, columns.mean, double)
        if has_sparse_chunks(x):
            outside = residual_squares(x, scores, vh, columns.mean, columns.scale)
        else:
            outside = (centred(x, mean, columns.factors, double) - matmul(scores, vh)) ** 2
        [squares] = compute_together([reduce_axes(np.sum, outside, None)], **request.options)
        rest = float(squares.sum())
    return Spectrum(len(x), columns.mean, columns.scale, s, vh, rest)


def leading_spectrum(x: Array, request: Request) -> Spectrum:
    """Compute the moments of dense samples, and then the leading pairs."""
    k, _, method, tol, seed, options = request
    columns = _Columns(strip_moments(x, dtype := working_dtype(x)).strips, x, request)
    found = leading_modes(x, k, method, tol, None, seed, _row(columns.mean), columns.factors)
    s, vh = compute_together(found[1:], **options)
    return _completed(x, columns, s, vh, float(np.finfo(dtype).eps), request)


def sparse_spectrum(x: Array, request: Request) -> Spectrum:
    """Do `leading_spectrum` for sparse samples, which are computed once and stay sparse."""
    k, _, _, tol, seed, options = request

    def measured(lazy: SparseMatrix) -> tuple[SparseMatrix, _Columns]:
        kept = replace(lazy, tiles=persist_together([lazy.tiles], **options)[0])
        return kept, _Columns(sparse_moments(kept), x, request)

    matrix, columns = measured(SparseMatrix.of(x, working_dtype(x)))
    # A column whose mean would cancel in a product is almost full, so it can be centred as stored.
    large = columns.mean * (abs(columns.mean) > abs(LARGE_MEAN * columns.squares / len(x)) ** 0.5)
    if bool(large.any()):
        # That rounds its entries, so the variances must be those of the rounded ones.
        matrix, columns = measured(matrix.less(large))
    iteration = accurate_iteration(x, k, tol, None, seed)
    found = leading_triplets(matrix, k, iteration, True, _row(columns.mean), columns.factors)
    s, vh = compute_together(found[1:], **options)
    columns.mean = columns.mean + large
    # The last pass over a sparse matrix is in double precision.
    return _completed(x, columns, s, vh, float(np.finfo(float).eps), request)
