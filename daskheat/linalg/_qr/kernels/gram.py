"""R of a tall tile from its Gram matrix, where checks show that it is as good as Householder's.

One Cholesky pass gives an R whose ``A R⁻¹`` is orthonormal to ``u / λ``, with λ the least
eigenvalue of the Gram matrix scaled to a unit diagonal. It is accepted if λ ≥ 1/4. Otherwise
``A R⁻¹`` is formed, by a backward stable solve, and faces the same test (CholeskyQR2).
"""

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.host import FAST_HOUSEHOLDER_WIDTH
from daskheat.linalg._matrix.kernels.tiles import column_major_copy

_LEAST_EIGENVALUE = 0.25

# Rounding alone can make a pivot of this many epsilons, and a second pass cannot mend that.
_LEAST_PIVOT = 64

# The second pass takes rows in slabs of about this many elements, which stay in the cache.
_SLAB_ELEMENTS = 2**18


def _cholesky(gram: Chunk) -> Chunk | None:
    return backend(gram).cholesky(column_major_copy(gram))


def _shifted(gram: Chunk) -> Chunk:
    return gram - namespace(gram).diag(gram.diagonal() * _LEAST_EIGENVALUE)


def _is_well_conditioned(gram: Chunk) -> bool:
    return _cholesky(_shifted(gram)) is not None


def is_in_range(squares: Chunk) -> Chunk:
    """Tell whether these squared norms are far from underflow and overflow, and not NaN."""
    info = np.finfo(squares.dtype)
    least, most = float(info.tiny / info.eps**2), float(info.max * info.eps)
    return ((squares > least) & (squares < most)).all()


def sound_cholesky(gram: Chunk, is_sound: Chunk = True) -> Chunk | None:
    """Return the Cholesky factor if it makes the columns orthonormal to working precision.

    One call's failure tells of every check, ``is_sound`` too, so a GPU is waited for only once.
    """
    xp, is_sound = namespace(gram), is_in_range(gram.diagonal().real) & is_sound
    both = backend(gram).cholesky_stack(xp.where(is_sound, xp.stack([gram, _shifted(gram)]), 0))
    return None if both is None else both[0]


@np.errstate(all="ignore")
def gram_triangle(tile: Chunk) -> Chunk | None:
    """Return a host tile's R in mn² or 3mn² flops, or ``None`` if Householder's is needed."""
    (m, n), info = tile.shape, np.finfo(tile.dtype)
    # With Aᵀ = L Qᵀ, R is Lᵀ. A row-major tile is then column-major, and needs no copy.
    wide, ops = tile.T, backend(tile)
    one_pass_only = n > FAST_HOUSEHOLDER_WIDTH
    # If a quarter of the columns fail the test, so would all: a sixteenth of the work tells.
    if one_pass_only and not _is_well_conditioned(ops.gram(wide[: n // 4])):
        return None
    gram = ops.gram(wide)
    squares = gram.diagonal().real
    first = _cholesky(gram) if is_in_range(squares) else None
    if first is None:
        return None
    if _is_well_conditioned(gram):
        return first.T
    if one_pass_only:
        return None
    if bool((first.diagonal().real ** 2 < float(_LEAST_PIVOT * info.eps) * squares).any()):
        return None
    width = max(4 * n, _SLAB_ELEMENTS // n)
    slabs = (column_major_copy(wide[:, start : start + width]) for start in range(0, m, width))
    gram = sum(ops.gram(ops.solve_left(first, slab, lower=True)) for slab in slabs)
    second = sound_cholesky(gram)
    return None if second is None else ops.product(first, second).T
