"""The direct sum as a loop for numba. Import this only where it is about to run."""

from typing import Any

import numpy as np

from daskheat.backends.compiler import by_dtype

# So many sums stay in the first-level cache while the weights go by.
_RUN = 1024
# A sum is read and written once for so many weights.
_GROUP = 8


@by_dtype
def _add_weighted(cells: Any, offsets: Any, weights: Any, out: Any) -> None:
    at, grouped = np.uintp, len(weights) - len(weights) % _GROUP
    for start in range(0, len(out), _RUN):
        sums = out[start : start + _RUN]
        for k in range(0, grouped, _GROUP):
            w0, w1, w2, w3 = weights[k], weights[k + 1], weights[k + 2], weights[k + 3]
            w4, w5, w6, w7 = weights[k + 4], weights[k + 5], weights[k + 6], weights[k + 7]
            x0, x1 = cells[start + offsets[k] :], cells[start + offsets[k + 1] :]
            x2, x3 = cells[start + offsets[k + 2] :], cells[start + offsets[k + 3] :]
            x4, x5 = cells[start + offsets[k + 4] :], cells[start + offsets[k + 5] :]
            x6, x7 = cells[start + offsets[k + 6] :], cells[start + offsets[k + 7] :]
            for i in range(len(sums)):
                first = (w0 * x0[at(i)] + w1 * x1[at(i)]) + (w2 * x2[at(i)] + w3 * x3[at(i)])
                second = (w4 * x4[at(i)] + w5 * x5[at(i)]) + (w6 * x6[at(i)] + w7 * x7[at(i)])
                sums[at(i)] += first + second
        for k in range(grouped, len(weights)):
            weight, x = weights[k], cells[start + offsets[k] :]
            for i in range(len(sums)):
                sums[at(i)] += weight * x[at(i)]


def weighted_sums(cells: np.ndarray, weights: np.ndarray, places: Any) -> np.ndarray:
    """Return each window's sum over the weights at these ``places``, as from ``nonzero``."""
    out = np.zeros(cells.shape, cells.dtype)
    # In the flattened array a window's cells lie at fixed offsets from its first.
    last = np.ravel_multi_index(tuple(np.subtract(cells.shape, weights.shape)), cells.shape)
    offsets = np.ravel_multi_index(places, cells.shape)
    factors = weights[places].astype(cells.dtype)
    _add_weighted(cells.ravel(), offsets, factors, out.ravel()[: last + 1])
    return out[
        tuple(slice(n - size + 1) for n, size in zip(cells.shape, weights.shape, strict=True))
    ]
