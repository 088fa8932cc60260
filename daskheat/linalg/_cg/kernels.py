"""One band's share of a step of conjugate gradients. Vectors are rows, in double precision."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, conjugate, namespace
from daskheat.backends.heap import reusing_slabs
from daskheat.backends.pages import new_block
from daskheat.backends.reductions import reduce_along
from daskheat.backends.sparse.csr import Csr
from daskheat.backends.sparse.products import Grid
from daskheat.backends.threads import one_blas_thread
from daskheat.indexing.cuts import Sizes, edges
from daskheat.linalg._matrix.kernels.noise import noise
from daskheat.linalg._matrix.kernels.regions import Region
from daskheat.linalg._operator.kernels import Sparse, Tile

# This many cells of each of a step's vectors stay in the cache together.
_SLAB_CELLS = 2**15
_USE_ANOTHER = "use solve, or SciPy's gmres or minres with aslinearoperator"


class SparseBand(NamedTuple):
    """Rows of a sparse matrix, split as in PETSc, so that a product fetches only what it needs."""

    #: The square on the diagonal, which multiplies the band's own part of a vector.
    inner: Csr
    #: The other entries, without the rows and the columns that have none.
    outer: Csr
    outer_rows: Chunk
    outer_columns: Chunk


class Image(NamedTuple):
    """A band of ``q = A p``, and its share of ``pᴴ q``."""

    q: Chunk
    dots: Chunk


class Iterate(NamedTuple):
    """A band of the solution and of the residual, and its shares of ``rᴴ M⁻¹ r`` and ``rᴴ r``."""

    x: Chunk
    r: Chunk
    dots: Chunk


class Progress(NamedTuple):
    """The scalars of each column. One whose residual is within its ``goal`` takes no more steps."""

    goal: Chunk
    residual: Chunk
    rho: Chunk
    beta: Chunk
    #: How many steps any column has taken.
    steps: Chunk

    @property
    def is_active(self) -> Chunk:
        """Which columns go on."""
        return self.residual > self.goal


def split_band(grid: Grid, top: int) -> SparseBand:
    """Return whole rows of the matrix, from row ``top`` on, in double precision."""
    band = Csr.joined(grid)
    xp, height = namespace(band.data), band.shape[0]
    band = band.astype(np.result_type(band.data.dtype, float))
    is_inside = (band.indices >= top) & (band.indices < top + height)
    outside = xp.flatnonzero(~is_inside)
    inner = band.where(is_inside) if len(outside) else band
    inner = inner._replace(indices=inner.indices - top, width=height)
    columns, places = xp.unique(band.indices[outside], return_inverse=True)
    rows, firsts = xp.unique(band.indptr.searchsorted(outside, "right") - 1, return_index=True)
    indptr = xp.concatenate([firsts, xp.full(1, len(outside), firsts.dtype)])
    return SparseBand(inner, Csr(band.data[outside], places, indptr, len(columns)), rows, columns)


def halo_cuts(band: SparseBand, heights: Sizes) -> list[int]:
    """Return where the ``outer_columns`` that lie in each band begin, and then their count."""
    bounds = namespace(band.outer_columns).asarray(edges(heights))
    return list(band.outer_columns.searchsorted(bounds).tolist())


def halo_indices(band: SparseBand, start: int, stop: int, top: int) -> Chunk:
    """Return a run of the ``outer_columns``, counted from the ``top`` of the band that has them."""
    return band.outer_columns[start:stop] - top


def take_columns(vectors: Chunk, indices: Chunk) -> Chunk:
    """Return the entries that another band needs."""
    return vectors[:, indices]


def side_by_side(*parts: Chunk) -> Chunk:
    """Join bands of vectors."""
    return namespace(parts[0]).concatenate(parts, axis=1) if parts[1:] else parts[0]


@np.errstate(all="ignore")
def sparse_image(band: SparseBand, p: Chunk, *halo: Chunk) -> Chunk:
    """Return the band of ``A p``, given its own band of p and what it needs of the others."""
    q = inner_tile(band).times(p)
    if halo:
        q[:, band.outer_rows] += Sparse([[band.outer]]).times(side_by_side(*halo))
    return q


def sparse_diagonal(band: SparseBand) -> Chunk:
    """Return the band's part of the diagonal."""
    return band.inner.matrix().diagonal()


def dense_diagonal(*squares: Region) -> Chunk:
    """Return the diagonals of these regions, one after another."""
    parts = [x.read(run, run).diagonal().copy() for x in squares for run in x.steps(0, 1, 256)]
    return namespace(parts[0]).concatenate(parts)


@np.errstate(all="ignore")
def preconditioner(diagonal: Chunk, top: int) -> Chunk:
    """Return the band of M⁻¹, which is one over the diagonal."""
    real = diagonal.real.astype(float)
    if not bool((is_positive := (real > 0) & namespace(real).isfinite(real)).all()):
        first = int((~is_positive).argmax())
        raise np.linalg.LinAlgError(
            f"a is not positive definite: a[{top + first}, {top + first}] is "
            f"{float(real[first]):.6g}; {_USE_ANOTHER}"
        )
    return 1 / real


def _slabs(vectors: Chunk) -> Iterator[slice]:
    count, length = vectors.shape
    step = backend(vectors).slab(max(1, _SLAB_CELLS // count), length)
    return (slice(start, start + step) for start in range(0, length, step))


def _dots(u: Chunk, v: Chunk) -> Chunk:
    return (conjugate(u)[:, None] @ v[:, :, None])[:, 0, 0].real


def probes(inverse: Chunk, dtype: np.dtype, top: int) -> Chunk:
    """Return two random vectors, scaled so that every row of the matrix counts alike."""
    return (noise(inverse, (2, len(inverse)), top) * inverse**0.5).astype(dtype)


@one_blas_thread()
@np.errstate(all="ignore")
def asymmetry(inverse: Chunk, probes: Chunk, images: Chunk) -> Chunk:
    """Return shares of ``uᴴ A v - (A u)ᴴ v`` for the two probes, and of its size's square."""
    terms = conjugate(probes[0]) * images[1] - conjugate(images[0]) * probes[1]
    return namespace(terms).stack([terms.sum(), (abs(images) ** 2 * inverse).sum()])


def require_hermitian(shares: Sequence[Chunk], tolerance: float) -> None:
    """Refuse a matrix whose `asymmetry` is too large to be rounding."""
    difference, square = map(float, abs(namespace(shares[0]).stack(shares).sum(axis=0)))
    if not np.isfinite([difference, square]).all():
        raise np.linalg.LinAlgError(
            "a holds NaN or infinity, or entries that are far too large for a positive definite "
            "matrix with its diagonal"
        )
    if difference > tolerance * square**0.5:
        raise np.linalg.LinAlgError(
            f"a is not Hermitian: it differs from its conjugate transpose by about "
            f"{difference / square**0.5:.0e} of its size. cg needs both triangles; {_USE_ANOTHER}"
        )


def column_peaks(columns: Region) -> Chunk:
    """Return the size of each column's largest entry."""
    return reduce_along(abs(columns.read()), "max")


def scaled_rows(columns: Region, scales: Chunk) -> Chunk:
    """Return columns as rows, each over its scale. A scale of 0 gives zeros."""
    xp, scales = namespace(scales), scales[:, None]
    return xp.ascontiguousarray(columns.read().T / xp.where(scales > 0, scales, np.inf))


@np.errstate(all="ignore")
def as_answer(x: Chunk, scales: Chunk, dtype: np.dtype) -> Chunk:
    """Undo `scaled_rows`, and round to the user's dtype."""
    return (x.T * scales).astype(dtype, order="C")


@np.errstate(all="ignore")
def rounded(x: Chunk, scales: Chunk, dtype: np.dtype) -> Chunk:
    """Return x as the user would get it, but still scaled."""
    return scaled_rows(Region(x.dtype, [[as_answer(x, scales, dtype)]]), scales)


@one_blas_thread()
@np.errstate(all="ignore")
def true_residual(inverse: Chunk, x: Chunk, b: Chunk, image: Chunk) -> Iterate:
    """Return the iterate with ``r = b - A x``. A third row of dots has ``bᴴ b``."""
    r = b - image
    return Iterate(x, r, namespace(r).stack([_dots(r, inverse * r), _dots(r, r), _dots(b, b)]))


@np.errstate(all="ignore")
@reusing_slabs()
def direction(progress: Progress, inverse: Chunk, at: Iterate, p: Chunk | None) -> Chunk:
    """Return ``M⁻¹ r + beta p``."""
    if p is None:
        return inverse * at.r
    xp, beta = namespace(p), progress.beta[:, None]
    found = new_block(p, p.shape)
    for cut in _slabs(p):
        part = xp.multiply(inverse[cut], at.r[:, cut], out=found[:, cut])
        part += beta * p[:, cut]
    return found


@one_blas_thread()
@np.errstate(all="ignore")
def with_curvature(p: Chunk, q: Chunk) -> Image:
    """Return ``q = A p`` with its dots."""
    return Image(q := namespace(q).ascontiguousarray(q), _dots(p, q))


@np.errstate(all="ignore")
def step_length(progress: Progress, *dots: Chunk) -> Chunk:
    """Return alpha."""
    curvature, is_active = sum(dots), progress.is_active
    if bool((is_active & ~(curvature > 0)).any()):
        raise np.linalg.LinAlgError(
            "a is not positive definite: the iteration found a vector p for which pᴴ a p is not "
            f"above 0; {_USE_ANOTHER}"
        )
    return namespace(is_active).where(is_active, progress.rho / curvature, 0)


@one_blas_thread()
@np.errstate(all="ignore")
@reusing_slabs()
def step(alpha: Chunk, inverse: Chunk, at: Iterate, p: Chunk, image: Image) -> Iterate:
    """Return ``x + alpha p`` and ``r - alpha q``."""
    xp, alpha = namespace(p), alpha[:, None]
    x, r, dots = new_block(p, p.shape), new_block(p, p.shape), xp.zeros((2, len(p)))
    for cut in _slabs(p):
        part = xp.multiply(alpha, p[:, cut], out=x[:, cut])
        part += at.x[:, cut]
        part = xp.multiply(-alpha, image.q[:, cut], out=r[:, cut])
        part += at.r[:, cut]
        dots[0] += _dots(part, inverse[cut] * part)
        dots[1] += _dots(part, part)
    return Iterate(x, r, dots)


@np.errstate(all="ignore")
def advance(progress: Progress, *dots: Chunk) -> Progress:
    """Return the scalars after a `step`."""
    rho, squares = namespace(dots[0]).stack(dots).sum(axis=0)
    beta = namespace(rho).where(squares**0.5 > progress.goal, rho / progress.rho, 0)
    return Progress(
        progress.goal, squares**0.5, rho, beta, progress.steps + progress.is_active.any()
    )


@one_blas_thread()
def steps_alone(
    a: Tile, inverse: Chunk, at: Iterate, p: Chunk | None, progress: Progress, count: int
) -> tuple[Iterate, Chunk, Progress]:
    """Take up to so many steps of a system that has one band, and so needs no other task."""
    while count and bool(progress.is_active.any()):
        p, count = direction(progress, inverse, at, p), count - 1
        image = with_curvature(p, a.times(p))
        at = step(step_length(progress, image.dots), inverse, at, p, image)
        progress = advance(progress, at.dots)
    return at, p, progress


def inner_tile(band: SparseBand) -> Tile:
    """Return the square on the diagonal."""
    return Sparse([[band.inner]])
