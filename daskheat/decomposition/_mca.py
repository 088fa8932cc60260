"""Maximum covariance analysis: the leading singular triplets of ``C = Xᵀ Y / (n - 1)``.

Bretherton, Smith and Wallace, J. Climate 5 (1992). C is not formed: the Krylov iteration multiplies
by the two fields' anomalies in turn.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from daskheat.backends.chunks import namespace
from daskheat.core.adapter import (
    Array,
    block_of,
    compute_together,
    map_blocks,
    meta_like,
    meta_of,
    reduce_axes,
)
from daskheat.core.graph import Graph, borrowed
from daskheat.core.loops import loop
from daskheat.core.rechunk import in_one_chunk, rechunk_exactly
from daskheat.decomposition._eof import Prepared, Settings, masked, prepare, scores_of
from daskheat.decomposition._leading import accurate_iteration
from daskheat.decomposition._moments import strip_moments
from daskheat.linalg._krylov.kernels.lanczos import lanczos
from daskheat.linalg._krylov.kernels.passes import Block, Share
from daskheat.linalg._krylov.plan import Iteration, Problem, block_width
from daskheat.linalg._matmul import gram, matmul
from daskheat.linalg._matrix.batches import with_chunks
from daskheat.linalg._matrix.kernels.signs import phases_of, tie_margins
from daskheat.linalg._matrix.kernels.tiles import identity
from daskheat.linalg._matrix.operands import working_dtype
from daskheat.linalg._matrix.signs import aligned_with, deciding_entries
from daskheat.linalg._svd import svd


class Coupling(NamedTuple):
    """A pair of rows over the features, a pair of columns over the samples, one number a mode."""

    components: list[Array]
    scores: list[Array]
    values: Array
    fractions: Array


def _through(rows: Array, source: Array, target: Array) -> Array:
    """Return ``rows sourceᵀ target``."""
    return matmul(matmul(source, rows.T).T, target)


def _one_pass(x: Array, y: Array, block: Block) -> list[Share]:
    [product] = compute_together([_through(_through(borrowed(block.rows), y, x), x, y)])
    if block.scale:
        return [Share(((0, product * block.scale),))]
    peak = abs(product).max() ** 0.5
    return [Share(((0, product / namespace(peak).maximum(peak, np.finfo(float).tiny)),), peak)]


def _right_vectors(problem: Problem, x: Array, y: Array) -> Array:
    return lanczos(partial(_one_pass, x, y), problem, meta_of(x)).vectors


def _search_space(x: Array, y: Array, k: int) -> Array:
    """Return orthonormal rows over y's features that span the leading ``k`` right vectors."""
    side, double = y.shape[1], np.dtype(float)
    if not Iteration.pays(k, side):
        graph = Graph([], "mca-basis", y.name)
        graph.add("mca-basis", (0, 0), identity, meta_like(y, double), side)
        return graph.array("mca-basis", ((side,), (side,)), meta_like(y, double))
    iteration = accurate_iteration(x if x.itemsize < y.itemsize else y, k, "auto", None, 0)
    problem = Problem(k, side, double, True, 1, iteration, block_width(k), False)
    found = loop("mca", _right_vectors, problem, x, y)
    graph = Graph([found], "mca-basis")
    graph.alias("mca-basis", (0, 0), block_of(found, 0))
    return graph.array("mca-basis", ((k,), (side,)), meta_like(y, double))


def _triplets(x: Array, y: Array, k: int) -> tuple[Array, Array, Array]:
    """Return the leading left vectors of ``xᵀ y`` as rows, its values, and its right vectors."""
    if x.shape[1] < y.shape[1]:
        return _triplets(y, x, k)[::-1]
    basis = _search_space(x, y, k)
    w, s, left = svd(_through(basis, y, x), k=k)
    return left, in_one_chunk(s), matmul(w.T, basis)


def _squared_norm(x: Array, y: Array) -> Array:
    """Return the sum of the squares of ``xᵀ y``, through whichever product has fewer entries."""
    (n, p), q = x.shape, y.shape[1]
    if n * (p + q) < 2 * p * q:
        left, right = gram(x.T), gram(y.T)
        terms = left.astype(float) * rechunk_exactly(right, left.chunks, "tasks")
    else:
        terms = matmul(x.T, y).astype(float) ** 2
    return reduce_axes(np.sum, terms, None)[0]


@np.errstate(all="ignore")
def _shares(values: Array, total: Array) -> Array:
    return values**2 / namespace(total).where(total > 0, total, 1)


def _signed(vectors: Array, entries: Array, field: Prepared) -> Array:
    signs = aligned_with(vectors, map_blocks(phases_of, entries, meta=meta_like(entries)))
    return rechunk_exactly(vectors * signs, ((len(vectors),), field.columns), "tasks")


def couple(fields: list[Array], weights: list[Array | None], settings: list[Settings]) -> Coupling:
    """Return the MCA of two matrices with the same rows and no empty chunks."""
    # A sample that one field lacks must be left out of the other's mean too.
    marks = [strip_moments(a, working_dtype(a)).samples for a in fields]
    both = marks[0] & with_chunks(marks[1], 0, marks[0].chunks[0])
    prepared = []
    for a, row, own in zip(fields, weights, settings, strict=True):
        a = a.astype(working_dtype(a))
        shared = map_blocks(masked, a, with_chunks(both, 0, a.chunks[0]), meta=meta_like(a))
        prepared.append(prepare(shared, row, own))

    x, y = (field.anomalies for field in prepared)
    left, s, right = _triplets(x, y, settings[0].k)
    real = np.result_type(x.dtype, y.dtype)
    margins = map_blocks(tie_margins, s.astype(real), meta=meta_like(s, real))[:, None]
    entries = deciding_entries(
        left := rechunk_exactly(left, ((len(s),), prepared[0].columns), "tasks"), margins
    )
    components, scores = [], []
    for vectors, field in zip((left, right), prepared, strict=True):
        vectors = _signed(vectors, entries, field)
        scores.append(scores_of(field.anomalies, vectors, field.moments.samples, field.rows))
        vectors, is_valid = vectors.astype(field.anomalies.dtype), field.factor == field.factor
        components.append(map_blocks(masked, vectors, is_valid, meta=meta_like(vectors)))
    fractions = map_blocks(_shares, s, _squared_norm(x, y), meta=meta_like(s))
    values = s / (prepared[0].moments.sample_count[0] - 1)
    return Coupling(components, scores, values.astype(real), fractions.astype(real))
