"""Varimax rotation with Kaiser's normalization: H. F. Kaiser, Psychometrika 23 (1958).

The criterion is a quartic in the rows of the loadings. So one pass sums their fourth moments, and
the iteration then runs on those, however many features there are.
"""

from typing import Any, NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, namespace
from daskheat.backends.heap import reusing_slabs
from daskheat.backends.threads import one_blas_thread
from daskheat.core.adapter import Array, block_of, map_blocks, meta_like
from daskheat.core.graph import Graph
from daskheat.core.rechunk import in_one_chunk
from daskheat.core.workers import require_room
from daskheat.decomposition._masked_svd import zero_nans
from daskheat.indexing.cuts import cut_evenly, spans
from daskheat.linalg._matrix.batches import with_chunks
from daskheat.linalg._matrix.kernels.signs import phases_of, tie_margins
from daskheat.linalg._matrix.signs import deciding_entries
from daskheat.linalg._matrix.sums import FAN_IN, add_up

# A slab of the products of pairs has this many cells, and enough features for a fast product.
_SLAB_CELLS, _FEWEST_FEATURES = 2**17, 512
# A GPU has no cache to stay in, and takes this many.
_DEVICE_CELLS = 2**21
# The rotation has settled when a step changes none of its entries by more than this.
_TOLERANCE = 1e-10
# Modes of pure noise have nearly no best rotation, and take some thousands of steps.
_MOST_STEPS = 100_000
# A feature whose loadings are below this many epsilons of the first mode has only rounding there.
_NOISE_EPSILONS = 1


class _Moments(NamedTuple):
    """Sums over the features. The first three are of the loadings' rows u, at unit length."""

    count: Chunk
    #: The sum of ``u uᵀ``.
    second: Chunk
    #: The same for the products of each pair of u's entries.
    fourth: Chunk
    #: The Gram matrix of the loadings as they are.
    gram: Chunk


@one_blas_thread()
@np.errstate(all="ignore")
@reusing_slabs()
def _moments(components: Chunk, variance: Chunk) -> _Moments:
    xp, k = namespace(components), len(components)
    shares = variance.astype(float) / variance.max()
    loadings = xp.where(components == components, components, 0) * shares[:, None] ** 0.5
    lengths = (loadings**2).sum(axis=0) ** 0.5
    is_used = lengths > _NOISE_EPSILONS * float(np.finfo(components.dtype).eps)
    units, (i, j) = xp.where(is_used, loadings / lengths, 0), np.triu_indices(k)
    fourth = xp.zeros((len(i), len(i)))
    width = max(_FEWEST_FEATURES, backend(units).slab(_SLAB_CELLS, _DEVICE_CELLS) // len(i))
    for run in spans(cut_evenly(units.shape[1], width)):
        slab = units[:, run.start : run.stop]
        pairs = slab[i] * slab[j]
        fourth += pairs @ pairs.T
    return _Moments(is_used.sum(), units @ units.T, fourth, loadings @ loadings.T)


def _added(*parts: _Moments) -> _Moments:
    return _Moments(*map(sum, zip(*parts, strict=True)))


def _gradient(moments: _Moments, R: Chunk) -> Chunk:
    """Return ``Uᵀ (Λ³ - Λ mean(Λ²))``, where the rows of ``Λ = U R`` are the rotated ones."""
    xp, k = namespace(R), len(R)
    (i, j), place = np.triu_indices(k), np.zeros((k, k), int)
    place[i, j] = place[j, i] = np.arange(len(i))
    weighted = moments.fourth @ (R[i] * R[j] * xp.asarray(2.0 - (i == j))[:, None])
    second = moments.second @ R
    return (weighted[place] * R).sum(axis=1) - second * (R * second).sum(axis=0) / moments.count


@one_blas_thread()
@np.errstate(all="ignore")
def _rotation(moments: _Moments, variance: Chunk) -> tuple[Chunk, Chunk, Chunk]:
    """Return the matrices that give the new components and scores, and the new variances."""
    xp, ops = namespace(variance), backend(variance)
    R = xp.eye(len(variance))
    for _ in range(_MOST_STEPS if bool(moments.count > 0) else 0):
        # Without a share of R itself, two modes can swing between two rotations for ever.
        gradient = _gradient(moments, R) + R * (moments.count / len(R) ** 2)
        u, _s, vh = ops.svd(gradient, True)
        before, R = R, u @ vh
        if bool(abs(R - before).max() <= _TOLERANCE):
            break
    else:
        raise np.linalg.LinAlgError(
            "varimax found no rotation, as the modes have no variance or no simple structure; "
            "rotate fewer of them"
        )
    new = (R * (moments.gram @ R)).sum(axis=0)
    order = xp.argsort(-new)
    R, new = R[:, order], new[order]
    before, after = (variance.astype(float) / variance.max())[:, None] ** 0.5, new**0.5
    to_components, to_scores = (
        xp.where(after > 0, R * before / after, 0),
        xp.where(before > 0, R / before * after, 0),
    )
    return to_components.T, to_scores, (new * variance.max()).astype(variance.dtype)


def varimax(components: Array, variance: Array) -> list[Array]:
    """Return A and B, and the variances of ``A @ components`` with the scores ``scores @ B``.

    The components are rows of unit length, with NaN where they are masked. So are the new ones.
    """
    k = len(components)
    nbytes = (FAN_IN + 1) * 8 * (k * (k + 1) // 2) ** 2
    require_room(nbytes, f"a rotation of {k} modes", "fewer modes", components)
    components, variance = with_chunks(components, 0, (k,)), in_one_chunk(variance)
    graph, shared = Graph([components, variance], "varimax"), block_of(variance, 0)
    parts = [
        graph.add("varimax-moments", (j,), _moments, block_of(components, 0, j), shared)
        for j in range(components.numblocks[1])
    ]
    whole = add_up(graph, "varimax-sum", (), parts, add=_added)
    results: dict[str, Any] = dict.fromkeys(
        ("varimax-left", "varimax-right"), ((k, k), np.dtype(float))
    )
    results["varimax-variance"] = (k,), meta_like(variance).dtype
    return graph.parts(graph.add("varimax", (0,), _rotation, whole, shared), results, components)


def rotation_signs(components: Array, variance: Array) -> Array:
    """Return a column of the signs that make the largest entry of each masked row positive."""
    margins = map_blocks(tie_margins, variance, meta=meta_like(variance))[:, None]
    entries = deciding_entries(
        map_blocks(zero_nans, components, meta=meta_like(components)), margins
    )
    return in_one_chunk(map_blocks(phases_of, entries, meta=meta_like(entries)))
