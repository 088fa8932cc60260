"""From the last state of the iteration to the user's values and vectors."""

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.threads import one_blas_thread
from daskheat.linalg._krylov.kernels.lanczos import Lanczos, Problem
from daskheat.linalg._krylov.kernels.passes import Block
from daskheat.linalg._matrix.kernels.signs import signed_columns, signed_pairs, tie_margins


def _margins(problem: Problem, state: Lanczos) -> Chunk:
    """Return the `tie_margins` of the answer's vectors."""
    values = state.values**0.5 if problem.is_squared else state.values * problem.end
    values = values.astype(np.finfo(problem.dtype).dtype)
    errors = namespace(values).concatenate([state.residuals, state.residuals[-1:]])
    return tie_margins(values[: problem.k + 1], None, abs(values).max(), errors)[: problem.k]


@np.errstate(over="ignore")
def eigenpairs(problem: Problem, conjugate: bool, state: Lanczos) -> tuple[Chunk, Chunk]:
    """Return the ascending values, and the signed vectors as columns."""
    vectors = state.basis.T.astype(problem.dtype)
    vectors = signed_columns(vectors.conj() if conjugate else vectors, _margins(problem, state))
    values = (state.values[: problem.k] / state.scale).astype(np.finfo(problem.dtype).dtype)
    return values[:: -problem.end].copy(), vectors[:, :: -problem.end].copy()


def right_vectors(problem: Problem, state: Lanczos) -> Block:
    """Return the block for the last pass of an SVD."""
    return Block(state.basis.astype(problem.dtype, order="C"), None)


@one_blas_thread()
@np.errstate(invalid="ignore")
def triplets(problem: Problem, state: Lanczos, r: Chunk) -> tuple[Chunk, Chunk, Chunk]:
    """Return what Q is to multiply, S and Vh, where ``Q r`` is ``A`` times the `right_vectors`."""
    u, s, wh = backend(r).svd(r, True)
    margins = tie_margins(s)
    if state.values is not None:
        margins = _margins(problem, state._replace(values=abs(state.values)))
    u, vh = signed_pairs(u, (wh @ state.basis.conj()).astype(problem.dtype), margins)
    return u, s, vh
