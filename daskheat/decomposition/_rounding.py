"""How much of a mode the rounding of the data could account for."""

import numpy as np

from daskheat.backends.chunks import Chunk, namespace


def data_scales(vectors: Chunk, shares: Chunk) -> Chunk:
    """Return the size of the data where each mode lies, relative to the largest singular value.

    That is ``Σ_j |v_j| d_j`` for a mode v, where d_j is the norm of the data's column j. The modes
    are the rows of ``vectors``, and ``shares`` are their singular values over the largest.
    """
    sizes = abs(vectors)
    return sizes @ ((shares**2) @ sizes**2) ** 0.5


def noise_floor(scales: Chunk, dtype: np.dtype) -> Chunk:
    """Return the singular value, over the largest, that rounding alone could give each mode.

    Such a mode has an amplitude of a few units in the last place of the entries where it lies.
    So a large mean, or a feature in large units, hides no mode that the data still resolves.
    """
    return namespace(scales).maximum(2 * float(np.finfo(dtype).eps) * scales, np.finfo(float).eps)
