"""The small problems of a dynamic mode decomposition."""

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, adjoint, namespace

# Rows of unit norm count as dependent if they are this near to it, whatever their precision.
_DEPENDENT = float(np.finfo(np.float64).eps) ** 0.5
# They count as independent if they are this far from it, even beside a mode that is mostly noise.
_INDEPENDENT = 0.01


def regression_weights(s: Chunk, vh: Chunk, errors: Chunk, control: Chunk = None) -> Chunk:
    """Return the pseudo-inverse of the reduced states ``s vh``, over the ``control`` if any.

    ``errors`` are the parts of ``s`` that rounding could account for.
    """
    if control is None:
        return adjoint(vh) / s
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
    return adjoint(right) / values @ adjoint(left) / xp.concatenate([s, norms])


def eigenpairs(operator: Chunk) -> tuple[Chunk, Chunk]:
    """Return complex pairs by descending size; of two conjugates, the upper one first."""
    xp, dtype = namespace(operator), np.result_type(operator.dtype, np.complex64)
    values, vectors = (x.astype(dtype) for x in backend(operator).eig(operator))
    order = xp.lexsort(xp.stack([-values.imag, -abs(values)]))
    return values[order], vectors[:, order]


def roll_out(steps: int, operator: Chunk, state: Chunk, control: Chunk = None) -> Chunk:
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
