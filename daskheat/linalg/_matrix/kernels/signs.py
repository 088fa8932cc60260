"""The sign rule for eigenvectors and singular vectors: the largest entry is real and positive.

Symmetric data gives vectors whose largest entries are equal but for rounding, and that rounding
depends on the chunks. So entries within the vector's error of the largest tie, and the
first of them counts.
"""

import numpy as np

from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.reductions import first_true, reduce_along

# A vector's error is about epsilon times the largest value, over the gap to the nearest other.
# Ties were seen to differ by up to 8 such errors in double precision, and 3 in single.
_SAFETY_FACTOR = {"d": 64, "f": 8}
# However large the gap is, rounding may part equal entries by a few epsilons.
_MIN_EPSILONS = 64
# With a wider margin, an entry that is plainly not the largest could decide the sign.
_MAX_MARGIN = 1 / 32
# From this margin on the vector itself depends on rounding, and no rule can fix its sign.
_UNDETERMINED = {"d": 1 / 8, "f": 1}


@np.errstate(all="ignore")
def tie_margins(
    values: Chunk, counted: Chunk | None = None, largest: Chunk = None, errors: Chunk = 0
) -> Chunk:
    """Return the relative difference up to which entries tie, for each descending value's vector.

    Values that are not ``counted`` must come last, and make no gaps. ``largest`` is the matrix's
    norm, by default the first value. ``errors`` are an iteration's residuals.
    """
    xp, eps = namespace(values), float(np.finfo(values.dtype).eps)
    steps = values[..., :-1] - values[..., 1:]
    if counted is not None:
        steps = xp.where(counted[..., 1:], steps, np.inf)
    end = xp.full_like(values[..., :1], np.inf)
    gaps = xp.minimum(xp.concatenate([end, steps], axis=-1), xp.concatenate([steps, end], axis=-1))
    largest = values[..., :1] if largest is None else largest
    precision = values.dtype.char
    margins = (_SAFETY_FACTOR[precision] * eps + 2 * errors) * (largest / gaps)
    margins = xp.where(margins < _UNDETERMINED[precision], margins, 0)
    return xp.clip(margins, _MIN_EPSILONS * eps, _MAX_MARGIN)


def first_at_least(vectors: Chunk, least: Chunk) -> Chunk:
    """Return, as a column, each row's first entry whose size is at least ``least``; else 0."""
    xp = namespace(vectors)
    large = abs(vectors) >= least
    if not vectors.shape[-1]:
        return vectors.sum(axis=-1, keepdims=True)
    first = xp.take_along_axis(vectors, first_true(large)[..., None], axis=-1)
    return xp.where(reduce_along(large, "any", -1, keepdims=True), first, vectors.dtype.type(0))


def deciding_entries(vectors: Chunk, margins: Chunk) -> Chunk:
    """Return, as a column, each row's first entry that ties with its largest."""
    largest = reduce_along(abs(vectors), "max", -1, keepdims=True)
    return first_at_least(vectors, largest * (1 - margins[..., None]))


def phases_of(entries: Chunk) -> Chunk:
    """Return the entries divided by their sizes, and 1 for a zero."""
    entries = namespace(entries).where(entries == 0, entries.dtype.type(1), entries)
    return entries / abs(entries)


def remove_phases(vectors: Chunk, entries: Chunk) -> Chunk:
    """Return each row times the phase that makes its entry in ``entries`` real and positive."""
    result = vectors * phases_of(entries).conj()
    if vectors.dtype.kind != "c":
        return result
    # The product would leave that entry with an imaginary part of rounding errors.
    return namespace(vectors).where(vectors == entries, abs(vectors), result)


def ascending_margins(values: Chunk, largest: Chunk = None) -> Chunk:
    """Return `tie_margins` for ascending eigenvalues of any sign."""
    own = abs(values).max(axis=-1, keepdims=True)
    largest = own if largest is None else namespace(values).maximum(own, largest)
    return tie_margins(values[..., ::-1], None, largest)[..., ::-1]


def signed_columns(vectors: Chunk, margins: Chunk) -> Chunk:
    """Return the columns with the sign rule applied."""
    rows = vectors.swapaxes(-1, -2)
    return remove_phases(rows, deciding_entries(rows, margins)).swapaxes(-1, -2)


def signed_pairs(u: Chunk, vh: Chunk, margins: Chunk) -> tuple[Chunk, Chunk]:
    """Return the rows of ``vh`` with the sign rule applied, and the columns of ``u`` to match."""
    entries = deciding_entries(vh, margins)
    return u * phases_of(entries).swapaxes(-1, -2), remove_phases(vh, entries)
