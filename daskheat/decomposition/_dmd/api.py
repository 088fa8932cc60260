"""Dynamic mode decomposition, as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from daskheat.backends.chunks import Chunk, namespace
from daskheat.core.adapter import (
    Array,
    block_of,
    compute_together,
    meta_like,
    persist_together,
    reduce_axes,
)
from daskheat.core.arguments import as_choice, as_dense, as_int, require_known_chunks
from daskheat.core.graph import Graph
from daskheat.core.kinds import as_array, in_kind, keeps_kind, kind_met
from daskheat.core.rechunk import rechunk_exactly
from daskheat.decomposition._dmd import kernels
from daskheat.decomposition._estimators import is_lazy
from daskheat.decomposition._leading import SOLVERS, leading_modes
from daskheat.decomposition._masked_svd.graph import deciding_entries
from daskheat.decomposition._rounding import rounding_shares, spread_of
from daskheat.linalg._matmul.api import matmul
from daskheat.linalg._matrix.batches import with_chunks
from daskheat.linalg._matrix.budgets import tile_budget
from daskheat.linalg._matrix.kernels.signs import phases_of
from daskheat.linalg._matrix.operands import adjoint, as_matrices, working_dtype


def _as_inputs(control: Any, steps: int, or_more: int = 0) -> Array:
    """Return one row for each input and a column for each step, in one chunk."""
    inputs = as_dense(control, "control")
    require_known_chunks(inputs, "control")
    shape, inputs = inputs.shape, inputs[None] if inputs.ndim == 1 else inputs
    if inputs.ndim != 2 or not len(inputs) or inputs.shape[1] not in (steps, steps + or_more):
        raise ValueError(
            f"control must have a row for each input and a column for each of the {steps} steps, "
            f"got shape {shape}"
        )
    return rechunk_exactly(inputs[:, :steps], ((len(inputs),), (steps,)), "tasks")


class DMD(BaseEstimator):
    """Exact dynamic mode decomposition: the best linear map from each snapshot to the next.

    It fits ``x[:, t + 1] = A x[:, t] + B control[:, t]``, where ``A`` acts on the leading left
    singular vectors of the snapshots. Nothing is centred.

    A fitted model is in memory here, and outlives the cluster. Only modes of a Dask array that are
    too large for a task stay on the workers, until the model is pickled.

    Parameters
    ----------
    rank : int, optional
        The most singular vectors to keep. Those that the rounding of ``x`` could account for are
        always left out.
    svd_solver : {"auto", "full", "randomized"}
        ``"auto"`` iterates, to a checked tolerance, for a small ``rank`` of a matrix with both
        sides long.

    Attributes
    ----------
    eigenvalues_
        Those of ``A``: complex, by descending size, and of two conjugates the upper one first.
    amplitudes_
        The modes' shares in the first snapshot. Without control, snapshot ``t`` is about
        ``modes_ @ (amplitudes_ * eigenvalues_**t)``.
    control_matrix_
        ``B``, or ``None``.
    rank_ : int
        How many modes there are.

    Examples
    --------
    >>> import numpy as np
    >>> from daskheat.decomposition import DMD
    >>> x = np.array([[1, 1], [1, -1], [0, 2]]) @ np.vander([0.9, 0.5], 6, increasing=True)
    >>> dmd = DMD().fit(x[:, :5])
    >>> dmd.eigenvalues_.real.round(12), np.allclose(dmd.predict(x[:, 4], 1), x[:, 5:])
    (array([0.9, 0.5]), True)
    """

    def __init__(self, rank: int | None = None, *, svd_solver: str = "auto") -> None:
        self.rank, self.svd_solver = rank, svd_solver

    @keeps_kind
    def fit(self, x: Any, control: Any = None) -> Self:
        """Fit snapshots, one in each column of ``x``. It computes, and reads ``x`` twice.

        ``control`` has a row for each input, and a column for each step; a column for the last
        snapshot is ignored.
        """
        is_local, x = not is_lazy(x), as_matrices(x, "x", batch=False)
        require_known_chunks(x, "x")
        (n, count), method = x.shape, SOLVERS[as_choice(self.svd_solver, "svd_solver", SOLVERS)]
        if not n or count < 2:
            raise ValueError(f"x must have two or more snapshots as columns, got shape {x.shape}")
        most = min(n, count - 1)
        k = most if self.rank is None else as_int(self.rank, "rank", 1)
        if k > most:
            raise ValueError(f"rank must be at most {most} for x of shape {x.shape}, got {k}")
        given = [] if control is None else [_as_inputs(control, count - 1, or_more=1)]
        if self.rank is None:
            # Each input takes up a step, as each mode does.
            k = max(1, min(k, count - 1 - sum(map(len, given))))
        dtype = (
            working_dtype(x, *given)
            if any(y.dtype.kind == "c" for y in given)
            else working_dtype(x)
        )
        # The fit is in double precision, or a large mean would drown the other modes.
        x, double = x.astype(dtype), np.result_type(dtype, float)
        before = x[:, :-1].astype(double) if method == "direct" else x[:, :-1]
        u, s, vh = persist_together(leading_modes(before, k, method))
        s, vh, spread, *inputs = compute_together([s, vh, _spread(u, s), *given])
        if not s[0]:
            raise ValueError("x is all zero before its last snapshot, so it has no modes")
        xp, errors = namespace(s), rounding_shares(spread[:, 0], dtype) * s[0]
        rank = int((s > errors).cumprod().sum())
        weights = kernels.regression_weights(s[:rank], vh[:rank], errors[:rank], *inputs)

        # The images of the basis under A, and beside them B.
        basis, images = persist_together([u[:, :rank], matmul(x[:, 1:], weights)])
        reduced = matmul(adjoint(basis), images), matmul(adjoint(basis), x[:, 0]), images[:, rank:]
        operator, first, control_matrix = compute_together(reduced)
        if not bool(xp.isfinite(operator).all()):
            raise np.linalg.LinAlgError("the last snapshot of x holds NaN or infinity")
        values, vectors = kernels.eigenpairs(operator[:, :rank])
        complex_dtype = np.result_type(dtype, np.complex64)
        modes, scales = _exact_modes(basis, images[:, :rank], values, vectors, complex_dtype)
        amplitudes = xp.linalg.pinv(vectors, float(np.finfo(double).eps)) @ first * scales

        self.eigenvalues_, self.amplitudes_ = (
            y.astype(complex_dtype) for y in (values, amplitudes)
        )
        self.rank_, self.control_matrix_ = rank, control_matrix.astype(dtype) if inputs else None
        self._operator, self._dtype = operator, dtype
        self._kind, self._chunks = kind_met(), modes.chunks
        is_small = is_local or images.size <= tile_budget(double, x).for_results.limit
        self._tall = (compute_together if is_small else persist_together)([basis, images, modes])
        return self

    @property
    def modes_(self) -> Any:
        """The eigenvectors of ``A``, as the columns of a Dask array in ``x``'s row chunks.

        Each has unit norm, and its largest entry real and positive.
        """
        return in_kind(rechunk_exactly(as_array(self._tall[2]), self._chunks, "tasks"), self._kind)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        # A pickle of what the workers hold would have only its keys.
        if "_tall" in state and isinstance(self._tall[0], Array):
            state["_tall"] = compute_together(self._tall)
        return state

    @keeps_kind
    def predict(self, x0: Any, steps: int, control: Any = None) -> Any:
        """Return the ``steps`` snapshots after ``x0``, as columns; lazily for a Dask array.

        A model that was fitted with ``control`` needs one column of it for each step.
        """
        check_is_fitted(self)
        start, steps = as_dense(x0, "x0"), as_int(steps, "steps", 1)
        rows = self._chunks[0]
        if start.shape != (sum(rows),):
            raise ValueError(f"x0 must have shape ({sum(rows)},), got {start.shape}")
        basis, images = (with_chunks(as_array(y), 0, rows) for y in self._tall[:2])
        given = [] if control is None else [_as_inputs(control, steps)]
        width = self._operator.shape[1]
        if sum(map(len, given)) != width - self.rank_:
            raise ValueError(
                f"the model was fitted with {width - self.rank_} control inputs, but control has "
                f"{sum(map(len, given))} rows"
            )
        state = matmul(adjoint(basis), start)
        complex_inputs = (working_dtype(y) for y in given if y.dtype.kind == "c")
        result = np.result_type(self._dtype, working_dtype(start), *complex_inputs)
        dtype = np.result_type(result, float)
        operands = [as_array(self._operator.astype(dtype)), state, *given]
        operands = [rechunk_exactly(y, tuple(zip(y.shape)), "tasks") for y in operands]
        graph = Graph(operands, "dmd-predict", steps)
        blocks = (block_of(y, *(0,) * y.ndim) for y in operands)
        graph.add("dmd-states", (0, 0), kernels.roll_out, steps, *blocks)
        states = graph.array("dmd-states", ((width,), (steps,)), meta_like(state, dtype))
        snapshots = matmul(images, states).astype(result)
        if is_lazy(x0):
            return snapshots
        # What is all in memory here needs no cluster.
        is_local = not is_lazy(control) and not is_lazy(self._tall[0])
        return snapshots.compute(**{"scheduler": "threads"} if is_local else {})


def _block_spread(u: Chunk, s: Chunk) -> Chunk:
    return spread_of(u.T, s / namespace(s).maximum(s[0], np.finfo(float).tiny))[:, None]


def _spread(u: Array, s: Array) -> Array:
    """Return `spread_of` the columns of ``u``, as a column."""
    u, s = with_chunks(u, 1, s.shape), with_chunks(s, 0, s.shape)
    graph = Graph([u, s], "dmd-spread")
    for i in range(u.numblocks[0]):
        graph.add("dmd-spread", (0, i), _block_spread, block_of(u, i, 0), block_of(s, 0))
    parts = graph.array("dmd-spread", (s.shape, (1,) * u.numblocks[0]), meta_like(s))
    return reduce_axes(np.sum, parts, 1)


def _exact_modes(
    basis: Array, images: Array, values: Chunk, vectors: Chunk, dtype: np.dtype
) -> tuple[Array, Chunk]:
    """Return the eigenvectors of A in ``dtype``, and the factors that normalizing took off them."""
    xp, eps = namespace(values), float(np.finfo(dtype).eps)
    # A maps the mode of a zero eigenvalue to rounding errors, so that one is taken from the basis.
    is_zero = abs(values) <= eps**0.5 * abs(values[0])
    modes = matmul(images, vectors * ~is_zero / xp.where(is_zero, 1, values))
    if bool(is_zero.any()):
        modes = modes + matmul(basis, vectors * is_zero)
    (modes,) = persist_together([modes])
    margins = as_array(xp.full((len(values), 1), eps**0.5))
    rows = with_chunks(modes.T, 1, tuple(filter(None, modes.chunks[0])))
    rows = with_chunks(rows, 0, (len(values),))
    sizes = reduce_axes(np.sum, abs(modes) ** 2, 0), deciding_entries(rows, margins)
    squares, entries = compute_together(sizes)
    scales = squares[0] ** 0.5 * phases_of(entries[:, 0])
    return (modes / scales).astype(dtype), scales
