"""Exact scaling of rows and columns by powers of two, on a matrix or a stack of them."""

import numpy as np

from daskheat.kernels.matrices import TileSpec, build_tile
from daskheat.kernels.namespace import Chunk, namespace, require_dense_chunk

# Below the exponent of every number, whatever its row's scale.
_NO_EXPONENT = -(2**14)


def _parts(x: Chunk) -> tuple[Chunk, ...]:
    return (x.real, x.imag) if x.dtype.kind == "c" else (x,)


def largest(x: Chunk, axis: int | tuple[int, ...]) -> Chunk:
    """Return the largest real or imaginary part in size; a modulus could overflow."""
    xp = namespace(x)
    sizes = [xp.maximum(part.max(axis=axis), -part.min(axis=axis)) for part in _parts(x)]
    return xp.maximum(sizes[0], sizes[-1])


def exponents_of(sizes: Chunk) -> Chunk:
    """Return the powers of two that divide ``sizes`` into [1/2, 1); 0 where there is none."""
    xp = namespace(sizes)
    return xp.where(xp.isfinite(sizes), xp.frexp(sizes)[1], 0)


def shift(x: Chunk, exponents: Chunk) -> Chunk:
    """Multiply ``x`` in place by ``2**exponents``, which need not be representable."""
    for part in _parts(x):
        namespace(x).ldexp(part, exponents, out=part)
    return x


def equilibrate(x: Chunk, row_maxima: Chunk, leeway: int = 0) -> Chunk:
    """Scale rows, then columns, in place, and return the exponents taken off the columns.

    Both scales are applied at once, so nothing underflows in between. A column is scaled
    only as far as needed to bring its exponent within ``leeway`` of zero.
    """
    xp = namespace(x)
    rows = exponents_of(row_maxima)[..., None]
    sizes = xp.maximum(xp.abs(x.real), xp.abs(x.imag)) if x.dtype.kind == "c" else x
    columns = xp.where(sizes != 0, exponents_of(sizes) - rows, _NO_EXPONENT).max(axis=-2)
    columns = xp.where(columns == _NO_EXPONENT, 0, columns - xp.clip(columns, -leeway, leeway))
    shift(x, -rows - columns[..., None, :])
    return columns


def equilibrate_right_side(b: Chunk, row_maxima: Chunk) -> Chunk:
    """Scale ``b`` as `equilibrate` does, just enough that no substitution overflows."""
    limits = np.finfo(b.dtype)
    return equilibrate(b, row_maxima, int(limits.maxexp - 2 * limits.nmant - 16))


def equilibrated_tile(row_maxima: Chunk, spec: TileSpec, *chunks: Chunk) -> tuple[Chunk, Chunk]:
    """Build a tile and `equilibrate` it, by plain products where those are as exact."""
    xp, safe = namespace(row_maxima), int(np.finfo(spec.dtype).maxexp) // 2
    tile, rows = build_tile(spec, *chunks), exponents_of(row_maxima)
    if bool(xp.abs(rows).max() < safe):
        tile *= shift(xp.ones_like(row_maxima), -rows)[:, None]
        sizes = largest(tile, 0)
        if bool(sizes.min() > 2.0**-safe):
            columns = exponents_of(sizes)
            if bool(columns.any()):
                tile *= shift(xp.ones_like(sizes), -columns)
            return tile, columns
        tile = build_tile(spec, *chunks)
    return tile, equilibrate(tile, row_maxima)


@np.errstate(invalid="ignore")
def tile_row_maxima(spec: TileSpec, *chunks: Chunk) -> Chunk:
    """Return `largest` of each row of a tile, without building it."""
    for chunk in chunks:
        require_dense_chunk(chunk)
    xp = namespace(chunks[0])
    maxima = xp.zeros(spec.shape[0], np.finfo(spec.dtype).dtype)
    for (source, (rows, _)), chunk in zip(spec.placements, chunks, strict=True):
        piece = chunk[source].astype(spec.dtype, copy=False)
        maxima[rows] = xp.maximum(maxima[rows], largest(piece, 1))
    return maxima


@np.errstate(invalid="ignore")
def merge_maxima(*maxima: Chunk) -> Chunk:
    """Return the elementwise largest."""
    return namespace(maxima[0]).stack(maxima).max(axis=0)
