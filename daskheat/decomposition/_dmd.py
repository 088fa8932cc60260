"""Dynamic mode decomposition, as a scikit-learn estimator.

With ``X = U Σ Vᴴ`` for all snapshots but the last, and Y for all but the first, the images of U
under A are ``Y V Σ⁻¹``, and ``Ã = Uᴴ Y V Σ⁻¹``. An eigenpair (λ, w) of Ã gives A's mode
``Y V Σ⁻¹ w / λ``. Tu, Rowley, Luchtenburg, Brunton and Kutz, "On dynamic mode decomposition: theory
and applications", J. Comput. Dyn. 1 (2014). With control, the regression is on the reduced states
and the inputs together.
"""

import traceback
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from daskheat.backends import backend, chunks
from daskheat.backends.chunks import Chunk, namespace
from daskheat.core.adapter import (
    Array,
    block_of,
    compute_together,
    map_blocks,
    meta_like,
    persist_together,
    reduce_axes,
)
from daskheat.core.arguments import as_choice, as_dense, as_int, require_known_chunks
from daskheat.core.graph import Graph
from daskheat.core.kinds import as_array, in_kind, is_lazy, keeps_kind, kind_met
from daskheat.core.rechunk import in_one_chunk, rechunk_exactly
from daskheat.decomposition._leading import SOLVERS, data_scales, leading_modes, noise_floor
from daskheat.linalg._matmul import matmul
from daskheat.linalg._matrix.batches import with_chunks
from daskheat.linalg._matrix.kernels.signs import phases_of
from daskheat.linalg._matrix.operands import adjoint, as_matrices, tile_budget, working_dtype
from daskheat.linalg._matrix.signs import deciding_entries

# Rows of unit norm count as dependent if their least singular value is below this.
_DEPENDENT = float(np.finfo(np.float64).eps) ** 0.5
# Above this they count as independent, even beside a mode that is mostly noise.
_INDEPENDENT = 0.01
# An SVD in double precision cannot tell a value below this share of the largest from zero.
_SVD_ROUNDING = 64 * float(np.finfo(np.float64).eps)


def _as_inputs(control: Any, steps: int, or_more: int = 0) -> Array:
    """Return one row for each input and a column for each step, in one chunk."""
    inputs = as_dense(control, "control")
    require_known_chunks(inputs, "control")
    shape = inputs.shape
    inputs = inputs[None] if inputs.ndim == 1 else inputs
    if inputs.ndim != 2 or not len(inputs) or inputs.shape[1] not in (steps, steps + or_more):
        raise ValueError(
            f"control must have a row for each input and a column for each of the {steps} steps, "
            f"got shape {shape}"
        )
    return in_one_chunk(inputs[:, :steps])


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

        The fit is in double precision. The states are reduced first, and then regressed together
        with the inputs. Inputs that are a function of the state, as under pure feedback, cannot be
        told from it, and raise `numpy.linalg.LinAlgError`.
        """
        is_local = not is_lazy(x)
        x = as_matrices(x, "x", batch=False)
        require_known_chunks(x, "x")
        n, count = x.shape
        method = SOLVERS[as_choice(self.svd_solver, "svd_solver", SOLVERS)]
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
        dtype = working_dtype(x, *(y for y in given if y.dtype.kind == "c"))
        x = x.astype(dtype)
        # The fit is in double precision, or a large mean would drown the other modes.
        double = np.result_type(dtype, float)
        before = x[:, :-1].astype(double) if method == "direct" else x[:, :-1]
        u, s, vh = persist_together(leading_modes(before, k, method))
        s, vh, sizes, *inputs = compute_together([s, vh, _data_scales(u, s), *given])
        if not s[0]:
            raise ValueError("x is all zero before its last snapshot, so it has no modes")
        xp, sizes = namespace(s), sizes[0] * data_scales(vh, s / s[0])
        errors = xp.maximum(noise_floor(sizes, dtype), _SVD_ROUNDING) * s[0]
        rank = int((s > errors).cumprod().sum())
        weights = _regression_weights(s[:rank], vh[:rank], errors[:rank], *inputs)

        # The images of the basis under A, and beside them B.
        basis, images = persist_together([u[:, :rank], matmul(x[:, 1:], weights)])
        reduced = matmul(adjoint(basis), images), matmul(adjoint(basis), x[:, 0]), images[:, rank:]
        operator, first, control_matrix = compute_together(reduced)
        if not bool(xp.isfinite(operator).all()):
            raise np.linalg.LinAlgError("the last snapshot of x holds NaN or infinity")
        values, vectors = _eigenpairs(operator[:, :rank])
        complex_dtype = np.result_type(dtype, np.complex64)
        modes, scales = _exact_modes(basis, images[:, :rank], values, vectors, complex_dtype)
        amplitudes = xp.linalg.pinv(vectors, float(np.finfo(double).eps)) @ first * scales

        self.eigenvalues_ = values.astype(complex_dtype)
        self.amplitudes_ = amplitudes.astype(complex_dtype)
        self.control_matrix_ = control_matrix.astype(dtype) if inputs else None
        self.rank_ = rank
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
        # A pickle of what the workers hold has only its keys. That is right when Dask sends the
        # model to them, and Dask then holds locks under which computing would hang.
        callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
        is_sent = any(x.startswith(("distributed.protocol", "dask.tokenize")) for x in callers)
        if "_tall" in state and isinstance(self._tall[0], Array) and not is_sent:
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
        operands = list(map(in_one_chunk, operands))
        graph = Graph(operands, "dmd-predict", steps)
        blocks = (block_of(y, *(0,) * y.ndim) for y in operands)
        graph.add("dmd-states", (0, 0), _roll_out, steps, *blocks)
        states = graph.array("dmd-states", ((width,), (steps,)), meta_like(state, dtype))
        snapshots = matmul(images, states).astype(result)
        if is_lazy(x0):
            return snapshots
        # What is all in memory here needs no cluster.
        is_local = not is_lazy(control) and not is_lazy(self._tall[0])
        return snapshots.compute(**{"scheduler": "threads"} if is_local else {})


def _block_scales(u: Chunk, s: Chunk) -> Chunk:
    return data_scales(u.T, s / namespace(s).maximum(s[0], np.finfo(float).tiny))[None]


def _data_scales(u: Array, s: Array) -> Array:
    """Return `data_scales` of the columns of ``u``, as a row."""
    u, rows = with_chunks(u, 1, s.shape), (1,) * u.numblocks[0]
    parts = map_blocks(_block_scales, u, in_one_chunk(s), chunks=(rows, s.shape), meta=meta_like(s))
    return reduce_axes(np.sum, parts, 0)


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


def _regression_weights(s: Chunk, vh: Chunk, errors: Chunk, control: Chunk = None) -> Chunk:
    """Return the pseudo-inverse of the reduced states ``s vh``, over the ``control`` if any.

    ``errors`` are the parts of ``s`` that rounding could account for.
    """
    if control is None:
        return chunks.adjoint(vh) / s
    xp, eps = namespace(s), float(np.finfo(np.result_type(control.dtype, "f")).eps)
    control = xp.asarray(control).astype(vh.dtype)
    if not bool(xp.isfinite(control).all()):
        raise ValueError("control holds NaN or infinity")
    # With rows of unit norm, the test below does not depend on the inputs' units.
    norms = xp.maximum(xp.linalg.norm(control, axis=1), float(np.finfo(s.dtype).tiny))
    rows = xp.concatenate([vh, control / norms[:, None]])
    left, values, right = backend(rows).svd(rows, True)
    rounding = abs(left[:, -1]) @ xp.concatenate([errors / s, xp.full(len(control), 2 * eps)])
    if len(values) < len(rows) or not values[-1] > xp.clip(rounding, _DEPENDENT, _INDEPENDENT):
        raise np.linalg.LinAlgError(
            "control's rows are combinations of each other or of the states, as under feedback, "
            "so their effects cannot be told apart; use more snapshots, a smaller rank, or inputs "
            "with some noise in them"
        )
    return chunks.adjoint(right) / values @ chunks.adjoint(left) / xp.concatenate([s, norms])


def _eigenpairs(operator: Chunk) -> tuple[Chunk, Chunk]:
    """Return complex pairs by descending size; of two conjugates, the upper one first."""
    xp, dtype = namespace(operator), np.result_type(operator.dtype, np.complex64)
    values, vectors = (x.astype(dtype) for x in backend(operator).eig(operator))
    order = xp.lexsort(xp.stack([-values.imag, -abs(values)]))
    return values[order], vectors[:, order]


def _roll_out(steps: int, operator: Chunk, state: Chunk, control: Chunk = None) -> Chunk:
    """Return ``steps`` reduced states from ``state`` on, as columns, each over its input.

    ``operator`` maps such a column to the next state.
    """
    xp, rank = namespace(operator), len(operator)
    columns = xp.empty((steps, operator.shape[1]), operator.dtype)
    if control is not None:
        columns[:, rank:] = xp.asarray(control).T
    for column in columns:
        column[:rank] = state
        state = operator @ column
    return columns.T
