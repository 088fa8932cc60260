"""The ends of divide and conquer: problems that fit a task, and the list of all values."""

from collections.abc import Sequence

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.threads import one_blas_thread
from daskheat.linalg._matrix.kernels.tiles import column_major_copy
from daskheat.linalg._polar.kernels import times_power


@one_blas_thread()
def eigh_leaf(start: int, stop: int, vectors: bool, matrix: Chunk) -> tuple[Chunk, ...]:
    """Return the eigenvalues from ``start`` to ``stop``, and perhaps their vectors."""
    found = backend(matrix).eigh(matrix, vectors)
    if not vectors:
        return (found[start:stop].copy(),)
    return found[0][start:stop].copy(), column_major_copy(found[1][:, start:stop])


def all_values(parts: Sequence[Chunk], offsets: Sequence[float], exponent: int) -> Chunk:
    """Return the values of the leaves, with their shifts and the scaling undone."""
    xp = namespace(parts[0])
    values = xp.concatenate([x.astype(np.float64) + y for x, y in zip(parts, offsets, strict=True)])
    # Neighbours from two leaves may be out of order, but only by a rounding error.
    return times_power(xp.sort(values).astype(parts[0].dtype)[:, None], exponent)[:, 0]


def singular_values(negated: Chunk, exponent: int) -> Chunk:
    """Return the singular values of a matrix, given the eigenvalues of ``-H / 2**exponent``."""
    return times_power(abs(namespace(negated).minimum(negated, 0))[:, None], exponent)[:, 0]
