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
from daskheat.decomposition._leading import leading_modes
from daskheat.decomposition._masked_svd.graph import deciding_entries
from daskheat.linalg._matmul.api import matmul
from daskheat.linalg._matrix.batches import with_chunks
from daskheat.linalg._matrix.kernels.signs import phases_of
from daskheat.linalg._matrix.operands import adjoint, as_matrices, working_dtype

# NumPy's cut grows with the side, and in single precision would drop most modes of a large grid.
_ROUNDING_EPSILONS = 64
_METHODS = {"auto": "auto", "full": "direct", "randomized": "randomized"}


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

    Parameters
    ----------
    rank : int, optional
        The most singular vectors to keep. Those whose values are rounding errors are always
        left out.
    svd_solver : {"auto", "full", "randomized"}
        ``"auto"`` iterates, to a checked tolerance, for a small ``rank`` of a matrix with both
        sides long.

    Attributes
    ----------
    eigenvalues_
        Those of ``A``: complex, by descending size, and of two conjugates the upper one first.
    modes_ : dask.array.Array
        Its eigenvectors, as persisted columns in ``x``'s row chunks. Each has unit norm, and its
        largest entry real and positive.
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
        x = as_matrices(x, "x", batch=False)
        require_known_chunks(x, "x")
        (n, count), method = x.shape, _METHODS[as_choice(self.svd_solver, "svd_solver", _METHODS)]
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
        x = x.astype(dtype)
        u, s, vh = persist_together(leading_modes(x[:, :-1], k, method))
        s, vh, *inputs = compute_together([s, vh, *given])
        xp, eps = namespace(s), float(np.finfo(dtype).eps)
        rank = int((s > _ROUNDING_EPSILONS * eps * s[0]).sum())
        if not rank:
            raise ValueError("x is all zero before its last snapshot, so it has no modes")
        weights = kernels.regression_weights(
            s[:rank], vh[:rank], xp.asarray(inputs[0]).astype(dtype) if inputs else None
        )
        # The images of the basis under A, and beside them B.
        basis, images = persist_together([u[:, :rank], matmul(x[:, 1:], weights)])
        reduced = matmul(adjoint(basis), images), matmul(adjoint(basis), x[:, 0]), images[:, rank:]
        operator, first, control_matrix = compute_together(reduced)
        if not bool(xp.isfinite(operator).all()):
            raise np.linalg.LinAlgError("the last snapshot of x holds NaN or infinity")
        values, vectors = kernels.eigenpairs(operator[:, :rank])
        modes, scales = _exact_modes(basis, images[:, :rank], values, vectors)
        self.eigenvalues_, self.amplitudes_ = values, xp.linalg.pinv(vectors, eps) @ first * scales
        self.modes_, self.rank_ = in_kind(modes, kind_met()), rank
        self.control_matrix_ = control_matrix if inputs else None
        self._basis, self._images, self._operator = basis, images, operator
        return self

    @keeps_kind
    def predict(self, x0: Any, steps: int, control: Any = None) -> Any:
        """Return the ``steps`` snapshots after ``x0``, as columns; lazily for a Dask array.

        A model that was fitted with ``control`` needs one column of it for each step.
        """
        check_is_fitted(self)
        start, steps = as_dense(x0, "x0"), as_int(steps, "steps", 1)
        if start.shape != (len(self._basis),):
            raise ValueError(f"x0 must have shape ({len(self._basis)},), got {start.shape}")
        given = [] if control is None else [_as_inputs(control, steps)]
        width = self._operator.shape[1]
        if sum(map(len, given)) != width - self.rank_:
            raise ValueError(
                f"the model was fitted with {width - self.rank_} control inputs, but control has "
                f"{sum(map(len, given))} rows"
            )
        state = matmul(adjoint(self._basis), start)
        is_complex = any(y.dtype.kind == "c" for y in given)
        dtype = working_dtype(state, *given) if is_complex else state.dtype
        operands = [as_array(self._operator.astype(dtype)), state, *given]
        operands = [rechunk_exactly(y, tuple(zip(y.shape)), "tasks") for y in operands]
        graph = Graph(operands, "dmd-predict", steps)
        blocks = (block_of(y, *(0,) * y.ndim) for y in operands)
        graph.add("dmd-states", (0, 0), kernels.roll_out, steps, *blocks)
        states = graph.array("dmd-states", ((width,), (steps,)), meta_like(state, dtype))
        snapshots = matmul(self._images, states)
        return snapshots if is_lazy(x0) else snapshots.compute()


def _exact_modes(basis: Array, images: Array, values: Chunk, vectors: Chunk) -> tuple[Array, Chunk]:
    """Return the persisted eigenvectors of A, and the factors that normalizing took off them."""
    xp, eps = namespace(values), float(np.finfo(values.dtype).eps)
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
    return persist_together([modes / scales])[0], scales
