"""Principal component analysis, as a scikit-learn estimator."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, check_random_state, validate_data

from daskheat.backends.chunks import Chunk, namespace, on_device, require_dense_chunk
from daskheat.backends.sparse.csr import is_sparse, require_sparse_matrix
from daskheat.core.adapter import Array, compute_together, meta_of, reduce_axes
from daskheat.core.arguments import as_choice, as_flag, require_known_chunks
from daskheat.core.graph import borrowed
from daskheat.core.kinds import is_lazy, keeps_kind, refuse_operator
from daskheat.core.workers import require_room
from daskheat.decomposition._leading import SOLVERS, accurate_iteration, data_scales, noise_floor
from daskheat.decomposition._projection import project_rows
from daskheat.decomposition._scatter import Scatter, merged
from daskheat.decomposition._sparse_residuals import residual_squares
from daskheat.decomposition._spectrum import (
    Request,
    Spectrum,
    compute_scatter,
    leading_spectrum,
    prefers_one_pass,
    require_finite,
    scores_of,
    sparse_spectrum,
    stays_sparse,
    whole_spectrum,
)
from daskheat.linalg._matmul import matmul
from daskheat.linalg._matrix.kernels.regions import Region
from daskheat.linalg._matrix.kernels.signs import signed_columns, tie_margins
from daskheat.linalg._matrix.operands import as_matrices, require_matrices, working_dtype
from daskheat.linalg._sparse.matrix import as_dense_or_sparse, densified, has_sparse_chunks

# A merge holds this many triangles, and the SVD of the last one about as many.
_TRIANGLES = 6


def _times(x: Any, matrix: Chunk) -> Any:
    return matmul(x, matrix) if isinstance(x, Array) else x @ matrix


def _row_sums(x: Any) -> Any:
    return reduce_axes(np.sum, x, 1)[:, 0] if isinstance(x, Array) else x.sum(axis=1)


class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Principal component analysis of a dense or sparse matrix with a sample in each row.

    It takes Dask, NumPy, CuPy and sparse arrays. `fit` computes, and never makes a centred copy of
    tall or sparse data. The other methods are lazy for a Dask array, keep its row chunks, and give
    dense results. Attributes and signs are those of scikit-learn's ``PCA``.

    Parameters
    ----------
    n_components : int, float or None
        How many to keep. A fraction keeps the fewest that explain more than that share of the
        variance, and ``None`` all. Sparse data with both sides above 4,096 needs a count.
    whiten : bool
        Scale the scores to unit variance.
    standardize : bool
        Divide each feature by its standard deviation, over ``n_samples_ - 1``; a constant one by 1.
        The components, the variances and the likelihood are then those of the scaled features.
    svd_solver : {"auto", "full", "randomized"}
        ``"full"`` is as accurate as LAPACK's SVD. Up to about 4,000 features it streams in one
        pass, and the row count may be unknown. ``"randomized"`` iterates until ``tol`` is met, or
        raises `numpy.linalg.LinAlgError`. ``"auto"`` iterates only for few components of a matrix
        with both sides long, and for dense data turns to a direct method if that does not converge.
    tol : float or "auto"
        The iteration's residuals, relative to the largest singular value. ``"auto"`` is the
        dtype's epsilon to the power 2/3, and also gets each variance right to three digits.
    random_state : int, numpy.random.RandomState or None
        Of the iteration's start.

    Attributes
    ----------
    components_
        Shape ``(n_components_, n_features_in_)``. Like all attributes, it is in memory, and of the
        chunks' type.
    mean_
        Of each feature.
    scale_
        What each feature is divided by, or ``None`` without ``standardize``.
    explained_variance_
        Of each component, over ``n_samples_ - 1``.
    explained_variance_ratio_
        Each component's share of the total variance.
    singular_values_
        One for each component.
    noise_variance_ : float
        The mean variance along the directions that were left out.

    Notes
    -----
    A Dask DataFrame may have float, integer, boolean and nullable columns. Integers are worked on
    in float64. Unlike scikit-learn's, `transform` gives NaN scores for a Dask array's sample that
    holds NaN, and `get_covariance` and `score` do not depend on ``whiten``.

    The one-pass method squares the data only in a higher precision, or where a check shows that the
    wanted variances are within 1,000 times of each other.

    For sparse data, ``"auto"`` iterates if both sides exceed about ``8 * (n_components + 24)``, or
    half of that for wide data. It subtracts the mean from each product, but centres a column as it
    is stored if its mean is so large that this would lose digits. The direct method, `partial_fit`,
    `score` and `score_samples` make a few rows dense at a time, so their time grows with rows times
    columns.

    Examples
    --------
    >>> import dask.array as da
    >>> from daskheat.decomposition import PCA
    >>> x = da.from_array([[0.0, 0], [3, 4], [6, 8]], chunks=(2, 1)) + 1e8
    >>> pca = PCA(1).fit(x)
    >>> pca.components_.round(12), pca.transform(x).compute().round(12).T + 0
    (array([[0.6, 0.8]]), array([[-5.,  0.,  5.]]))
    """

    def __init__(
        self,
        n_components: float | None = None,
        *,
        whiten: bool = False,
        standardize: bool = False,
        svd_solver: str = "auto",
        tol: float | str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.n_components, self.whiten, self.svd_solver = n_components, whiten, svd_solver
        self.standardize, self.tol, self.random_state = standardize, tol, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "components_")

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _samples(self, X: Any, *, fitting: bool = False, reset: bool = False) -> Any:
        """Return a Dask array for lazy input, and a NumPy, CuPy or sparse array for any other."""
        refuse_operator(X)
        if is_lazy(X):
            require_matrices(x := as_dense_or_sparse(X, "X"), "X", batch=False)
            require_known_chunks(x, "X", [1])
        elif is_sparse(X):
            # scikit-learn's estimators take all of SciPy's formats.
            is_other = scipy.sparse.issparse(X) and X.format not in ("csc", "coo")
            require_sparse_matrix(x := (X := X.tocsr() if is_other else X), "X")
        elif on_device(X):
            x = as_matrices(borrowed(X), "X", batch=False)
        else:
            if np.ma.isMaskedArray(X):
                require_dense_chunk(X, "X")
            # A fit finds NaN by itself, without a pass for that.
            options = {"dtype": [np.float64, np.float32], "ensure_all_finite": not fitting}
            return validate_data(self, X, reset=reset, **options)
        if working_dtype(x).kind == "c" or 0 in x.shape[not fitting :]:
            raise ValueError(f"X must hold real numbers, got dtype {x.dtype} and shape {x.shape}")
        validate_data(
            self, meta_of(X) if hasattr(X, "columns") else x, reset=reset, skip_check_array=True
        )
        return x if is_lazy(X) else X

    def _count(self, most: float) -> int | None:
        """Return ``n_components`` if it is a count, after checking the settings."""
        as_flag(self.whiten, "whiten")
        as_flag(self.standardize, "standardize")
        as_choice(self.svd_solver, "svd_solver", SOLVERS)
        if not isinstance(self.n_components, Real | None) or isinstance(self.n_components, bool):
            raise TypeError(
                f"n_components must be a count, a fraction or None, got {self.n_components!r}"
            )
        wanted: Any = self.n_components
        is_count = isinstance(wanted, Integral)
        if wanted is not None and not (1 <= wanted <= most if is_count else 0 < wanted < 1):
            raise ValueError(
                f"n_components must be a count from 1 to min(n_samples, n_features) = {most}, or "
                f"a fraction between 0 and 1; got {wanted!r}"
            )
        if self.svd_solver == "randomized" and not is_count:
            raise ValueError(f"svd_solver='randomized' needs a count n_components, got {wanted!r}")
        return int(wanted) if is_count else None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the components of ``X``, of shape ``(n_samples, n_features)``. It computes."""
        x, options = _to_compute(self._samples(X, fitting=True, reset=True))
        dtype = working_dtype(x)
        k = self._count(np.fmin(*x.shape).astype(int))
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31)
        # The settings of the iteration are checked even where it is not used.
        accurate_iteration(x, k or 1, self.tol, None, seed)
        if self.svd_solver == "randomized":
            require_known_chunks(x, "X")
        method = SOLVERS[self.svd_solver]
        request = Request(k or min(x.shape), self.standardize, method, self.tol, seed, options)
        if has_sparse_chunks(x) and stays_sparse(x, k, method):
            return self._keep(sparse_spectrum(x, request), None, dtype)
        if not prefers_one_pass(x := densified(x, dtype), k, method):
            require_known_chunks(x, "X")
            return self._keep(leading_spectrum(x, request), None, dtype)
        # Scaling can bring any direction to the front, so all must then be accurate.
        scatter = compute_scatter(x, None if self.standardize else k, options)
        self._count(min(scatter.samples, x.shape[1]))
        if not scatter.samples:
            raise ValueError("X has no samples")
        return self._keep(whole_spectrum(scatter, self.standardize), scatter, dtype)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add the samples ``X`` to those seen so far. The result is that of `fit` on them all.

        A batch may have any size; there are never more components than samples. The estimator
        keeps a triangle with a side of ``n_features``.
        """
        is_first = not self.__sklearn_is_fitted__()
        x, options = _to_compute(self._samples(X, fitting=True, reset=is_first))
        n, dtype = x.shape[1], working_dtype(x)
        self._count(n)
        if not is_first and self._scatter is None:
            raise ValueError(
                "partial_fit cannot go on from a fit that iterated, or had too many features to "
                "stream; start with partial_fit on a new PCA"
            )
        nbytes = _TRIANGLES * 8 * n * np.fmin(*x.shape)
        require_room(nbytes, f"partial_fit of {n} features", "use fit", x)
        scatter = compute_scatter(densified(x, dtype), None, options)
        if not is_first and self._scatter is not None:
            scatter, dtype = merged(self._scatter, scatter), self.components_.dtype
        if not scatter.samples:
            return self
        return self._keep(whole_spectrum(scatter, self.standardize), scatter, dtype)

    def _keep(self, found: Spectrum, scatter: Scatter | None, dtype: Any) -> Self:
        """Set the fitted attributes."""
        values, n = found.values, found.vectors.shape[1]
        # In units of the largest value, so that no square overflows.
        unit = float(values[0]) or 1
        squares, rest = (values.astype(float) / unit) ** 2, found.rest / unit / unit
        ratios = squares / ((float(squares.sum()) + rest) or 1)
        wanted = self.n_components
        if wanted is not None and wanted < 1:
            wanted = int((ratios.cumsum() <= wanted).sum()) + 1
        k = min(int(wanted or n), len(values))
        margins = tie_margins(values.astype(dtype))[:k]
        to_variance = unit * unit / max(1, found.samples - 1)
        self.components_ = signed_columns(found.vectors[:k].T, margins).T.astype(dtype, order="C")
        self.mean_, self.singular_values_ = found.mean.astype(dtype), values[:k].astype(dtype)
        self.scale_ = None if found.scale is None else found.scale.astype(dtype)
        self.explained_variance_ = (squares[:k] * to_variance).astype(dtype)
        self.explained_variance_ratio_ = ratios[:k].astype(dtype)
        left_out = max(1, min(found.samples, n) - k)
        self.noise_variance_ = (float(squares[k:].sum()) + rest) * to_variance / left_out
        self.n_samples_ = self.n_samples_seen_ = found.samples
        self.n_components_ = k
        self._scatter = scatter
        return self

    def _deviations(self) -> Chunk:
        """Return the scores' standard deviations, but none so small as to be rounding."""
        vectors, values = self.components_, self.singular_values_.astype(float)
        xp, tiny = namespace(vectors), float(np.finfo(vectors.dtype).tiny)
        scales = data_scales(vectors.astype(float), values / xp.maximum(values[0], tiny))
        values = xp.maximum(values, noise_floor(scales, vectors.dtype) * values[0])
        deviations = values / max(1, self.n_samples_ - 1) ** 0.5
        return xp.maximum(deviations, tiny**0.5).astype(vectors.dtype)

    def _scaled(self, rows: Any) -> Any:
        return rows if self.scale_ is None else rows / self.scale_

    def _scores(self, x: Any, components: Chunk) -> Any:
        if is_sparse(x):
            return _at_once(lambda lazy: self._scores(lazy, components), x)
        dtype, components = (
            np.result_type(working_dtype(x), components.dtype),
            self._scaled(components),
        )
        if not isinstance(x, Array):
            return project_rows(Region(dtype, [[x]]).less(self.mean_), components)
        return scores_of(x, components, self.mean_, dtype)

    @keeps_kind
    def transform(self, X: Any) -> Any:
        """Return the scores of ``X``, of shape ``(n_samples, n_components_)``."""
        check_is_fitted(self)
        components = self.components_
        scaled = components / self._deviations()[:, None] if self.whiten else components
        return self._scores(self._samples(X), scaled)

    @keeps_kind
    def inverse_transform(self, X: Any) -> Any:
        """Return the samples that have the scores ``X`` and nothing outside the components."""
        check_is_fitted(self)
        if is_lazy(X):
            x = as_matrices(X, "X", batch=False)
        else:
            x = X if on_device(X) else check_array(X)
        if x.shape[1] != self.n_components_:
            raise ValueError(f"X must have {self.n_components_} columns, got shape {x.shape}")
        scales = self._deviations()[:, None] if self.whiten else 1
        vectors = self.components_ if self.scale_ is None else self.components_ * self.scale_
        return _times(x, vectors * scales) + self.mean_

    def _with_variances(self, along: Chunk, across: float) -> Chunk:
        """Return the matrix with eigenvalues ``along`` the components, and else ``across``."""
        vectors = self.components_
        identity = namespace(vectors).eye(vectors.shape[1], dtype=vectors.dtype)
        return vectors.T * (along - across) @ vectors + across * identity

    def _model_variances(self) -> tuple[Chunk, float]:
        """Return the variances along the components, and across them if anything is."""
        check_is_fitted(self)
        along, noise = self.explained_variance_, self.noise_variance_
        if self.n_components_ < self.n_features_in_ and not noise:
            raise np.linalg.LinAlgError(
                "the model's covariance is singular, as the components explain all the variance; "
                "use fewer n_components"
            )
        return along, noise or math.inf

    def get_covariance(self) -> Chunk:
        """Return the covariance of the probabilistic PCA model. ``whiten`` does not change it."""
        check_is_fitted(self)
        return self._with_variances(self.explained_variance_, self.noise_variance_)

    def get_precision(self) -> Chunk:
        """Return the inverse of `get_covariance`."""
        along, across = self._model_variances()
        return self._with_variances(1 / along, 1 / across)

    @keeps_kind
    def score_samples(self, X: Any) -> Any:
        """Return each sample's log-likelihood under the probabilistic PCA model."""
        check_is_fitted(self)
        x = self._samples(X)
        return _at_once(self._log_likelihoods, x) if is_sparse(x) else self._log_likelihoods(x)

    def _residual_squares(self, x: Any, scores: Any) -> Any:
        if isinstance(x, Array) and has_sparse_chunks(x) and x.size:
            return residual_squares(x, scores, self.components_, self.mean_, self.scale_)
        x = densified(x, scores.dtype) if isinstance(x, Array) else x
        return _row_sums((self._scaled(x - self.mean_) - _times(scores, self.components_)) ** 2)

    def _log_likelihoods(self, x: Any) -> Any:
        (along, across), n = self._model_variances(), self.n_features_in_
        scores = self._scores(x, self.components_)
        distances = _row_sums(scores**2 / along)
        log_det = float(namespace(along).log(along).sum())
        if self.n_components_ < n:
            distances = distances + self._residual_squares(x, scores) / across
            log_det += (n - self.n_components_) * math.log(across)
        return -(distances + log_det + n * math.log(2 * math.pi)) / 2

    def score(self, X: Any, y: Any = None) -> float:
        """Compute the mean of `score_samples`."""
        mean = self.score_samples(X).mean()
        return float(mean.compute() if is_lazy(mean) else mean)


def _to_compute(x: Any) -> tuple[Array, dict[str, Any]]:
    """Return a Dask array and the options of ``compute``: what is in memory here stays here."""
    if isinstance(x, Array):
        return x, {}
    lazy = as_dense_or_sparse(x, "X", borrow=True) if is_sparse(x) else borrowed(x)
    return lazy, {"scheduler": "threads"}


def _at_once(method: Callable[[Array], Array], x: Any) -> Chunk:
    """Compute a lazy ``method`` of a sparse matrix in memory."""
    lazy, options = _to_compute(x)
    [found] = compute_together([method(lazy)], **options)
    require_finite(~namespace(found).isnan(found).any())
    return found
