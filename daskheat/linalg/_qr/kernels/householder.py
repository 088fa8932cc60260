"""Householder QR of one tile or of a stack of small matrices, and products with its Q.

Q is kept in the compact WY form ``I - V T Vᴴ`` of Schreiber and Van Loan, "A storage-efficient WY
representation for products of Householder transformations", SIAM J. Sci. Stat. Comput. 10 (1989).
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from daskheat.backends import backend
from daskheat.backends.chunks import Chunk, adjoint, namespace
from daskheat.backends.cuda import column_scales
from daskheat.backends.reductions import reduce_along
from daskheat.backends.threads import one_blas_thread
from daskheat.indexing.cuts import regular, spans
from daskheat.linalg._matrix.kernels.tiles import TileSpec, build_tile, identity

# A column's norm may be finite while a reflection's terms, a few times larger, are not.
_HEADROOM = 1024.0
# From this many elements on, a loop over our kernels beats NumPy's QR, which holds the GIL.
_LOOP_ELEMENTS = 2**14


class Reflector(NamedTuple):
    """An m by n tile as ``Q @ [r; 0]``, in compact WY form.

    Q is the product of ``I - v t vᴴ`` for each block of ``len(t)`` columns, and of
    ``diag(signs, 1, …)``. With ``k = min(m, n)``, ``v`` and ``t`` have k columns and ``r`` k rows.
    """

    v: Chunk
    t: Chunk
    signs: Chunk
    r: Chunk
    #: The first of the k columns that held NaN or infinity, if any did.
    first_nan: int | None = None

    @property
    def tau(self) -> Chunk:
        """The factor of each column's reflection ``I - tau v vᴴ``."""
        columns = namespace(self.t).arange(self.t.shape[1])
        return self.t[columns % len(self.t), columns]


def diagonal_signs(r: Chunk) -> Chunk:
    """Return the ±1 for each row of ``r`` that make its real diagonal non-negative."""
    return 1 - 2 * namespace(r).signbit(r.diagonal(0, -2, -1).real).astype(r.real.dtype)


def signed_triangle(r: Chunk, signs: Chunk | None = None) -> Chunk:
    """Return the upper triangle, with each row times its sign, by default of `diagonal_signs`."""
    signs = diagonal_signs(r) if signs is None else signs
    return namespace(r).triu(backend(r).scale(r.copy(order="K"), signs[..., None]))


def _factor(tile: Chunk) -> Reflector:
    xp, k = namespace(tile), min(tile.shape)
    packed, t = backend(tile).householder(tile)
    signs = diagonal_signs(packed[:k])
    r = signed_triangle(packed[:k], signs)
    v = packed if packed.shape[1] == k else packed[:, :k].copy(order="F")
    v[:k] = xp.tril(v[:k], -1) + xp.eye(k, dtype=v.dtype)
    return Reflector(v, t, signs, r)


@one_blas_thread()
@np.errstate(invalid="ignore", over="ignore")
def factor(spec: TileSpec, is_root: bool, *chunks: Chunk) -> Reflector:
    """Factor the tile that ``spec`` builds. About 3mn² flops, T included.

    In NumPy a NaN in column j spoils that column, and R's rows from j on. Our blocked products
    would spoil the earlier columns too, as 0 · NaN is NaN. So a result that is not finite is
    redone: with zeros in the bad columns, and scaled down in case it overflowed. R then gets NaN
    in those columns, and at the root of a panel's tree, which holds the final R, in those rows.
    """
    reflector = _factor(build_tile(spec, *chunks))
    xp = namespace(reflector.r)
    if bool(xp.isfinite(reflector.r).all() & xp.isfinite(reflector.t).all()):
        return reflector
    tile = build_tile(spec, *chunks)
    bad = ~reduce_along(xp.isfinite(tile), "all")
    reflector = _factor(xp.asfortranarray(xp.where(bad, xp.zeros_like(tile), tile / _HEADROOM)))
    r = reflector.r * _HEADROOM
    if not bool(bad.any()):
        return reflector._replace(r=r)
    first = int(bad.argmax())
    r = xp.where(bad, xp.full_like(r, np.nan), r)
    if is_root:
        r[first:] = np.nan
    return reflector._replace(r=xp.triu(r), first_nan=first if first < r.shape[0] else None)


def factor_tile(tile: Chunk, is_root: bool) -> Reflector:
    """`factor` a copy of one tile."""
    return factor(TileSpec.topped_by(tile, len(tile)), is_root, tile)


def triangle_of(reflector: Reflector) -> Chunk:
    """Return R alone, so that V need not travel with it."""
    return reflector.r


def without_triangle(reflector: Reflector) -> Reflector:
    """Return Q alone, so that R need not travel with it."""
    return reflector._replace(r=None)


def _blocks(reflector: Reflector, dtype: np.dtype) -> list[tuple[Chunk, Chunk]]:
    """Return each block's v, from its diagonal down, and its t."""
    v, t = (x.astype(dtype, copy=False) for x in (reflector.v, reflector.t))
    runs = spans(regular(t.shape[1], len(t)))
    return [(v[x.start :, x.start : x.stop], t[: len(x), x.start : x.stop]) for x in runs]


def _max_abs(x: Chunk) -> float:
    # For real numbers this avoids a temporary array, whose page faults cost more than a pass.
    return float(abs(x).max() if x.dtype.kind == "c" else max(x.max(), -x.min()))


@contextmanager
def _reflected_tile(spec: TileSpec, chunks: Sequence[Chunk]) -> Iterator[Chunk]:
    """Build a tile for `_reflect`.

    A test for overflow would make the host wait for a GPU, so there the columns are always scaled.
    """
    tile = build_tile(spec, *chunks)
    scales = column_scales(tile) if backend(tile).QUEUES_WORK and tile.size else None
    if scales is not None:
        backend(tile).scale(tile, 1 / scales)
    yield tile
    if scales is not None:
        backend(tile).scale(tile, scales)


def _reflect(tile: Chunk, v: Chunk, t: Chunk, filled: range, adjoin: bool) -> None:
    """Multiply the last rows of a tile by ``I - v t vᴴ`` or its adjoint, in place.

    The tile's rows that are not ``filled`` are zero, and are left out of ``vᴴ tile``.
    """
    ops, top = backend(tile), len(tile) - len(v)
    rows, used = tile[top:], slice(max(0, filled.start - top), max(1, filled.stop - top))

    def tvh_times_rows() -> Chunk:
        projected = ops.product(v[used], rows[used], adjoin_a=True)
        return ops.triangular_product(t, projected, adjoin=adjoin)

    w = tvh_times_rows()
    if ops.QUEUES_WORK or _max_abs(w) < float(np.finfo(rows.dtype).max) / _HEADROOM:
        ops.subtract_product(rows, v, w)
    else:
        rows /= _HEADROOM
        ops.subtract_product(rows, v, tvh_times_rows())
        rows *= _HEADROOM


@one_blas_thread()
@np.errstate(invalid="ignore", over="ignore")
def apply_qh(
    reflectors: Sequence[Reflector], is_root: bool, spec: TileSpec, *chunks: Chunk
) -> Chunk:
    """Multiply the tile that ``spec`` builds by each Qᴴ in turn. 4mkw flops each, for w columns.

    A reflector shorter than the tile acts on its last rows.
    """
    with _reflected_tile(spec, chunks) as tile:
        for reflector in reflectors:
            signs, first_nan = reflector.signs, reflector.first_nan
            rows = tile[-len(reflector.v) :]
            for v, t in _blocks(reflector, spec.dtype):
                _reflect(tile, v, t, range(len(tile)), adjoin=True)
            rows[: signs.shape[0]] *= signs[:, None]
            if is_root and first_nan is not None:
                rows[first_nan:] = np.nan
    return tile


@one_blas_thread()
@np.errstate(invalid="ignore", over="ignore")
def apply_q(reflectors: Sequence[Reflector], spec: TileSpec, *chunks: Chunk) -> Chunk:
    """Undo `apply_qh`. Rows that are still zero take half the flops."""
    filled = spec.filled_rows
    with _reflected_tile(spec, chunks) as tile:
        for reflector in reversed(reflectors):
            signs, first_nan = reflector.signs, reflector.first_nan
            rows = tile[-len(reflector.v) :]
            rows[: signs.shape[0]] *= signs[:, None]
            if first_nan is not None:
                xp = namespace(rows)
                rows[...] = xp.where(
                    reduce_along(rows[first_nan:] != 0, "any"), xp.full_like(rows, np.nan), rows
                )
                filled = range(len(tile))
            for v, t in reversed(_blocks(reflector, spec.dtype)):
                _reflect(tile, v, t, filled, adjoin=False)
                filled = range(min(filled.start, len(tile) - len(v)), len(tile))
    return tile


def explicit_qr(tile: Chunk, columns: int | None = None) -> tuple[Chunk, Chunk]:
    """Return so many ``columns`` of a small tile's Q, by default the reduced Q, and R."""
    reflector = factor_tile(tile, True)
    unit = identity(tile, columns or len(reflector.r))
    return apply_q([reflector], TileSpec.topped_by(unit, len(tile)), unit), reflector.r


@one_blas_thread()
@np.errstate(invalid="ignore")
def project(q: Chunk, tile: Chunk) -> Chunk:
    """Return ``qᴴ tile``, for an explicit Q."""
    # Chunks are mostly row-major, and a row-major result then takes half the time.
    return adjoint(q) @ tile


@one_blas_thread()
@np.errstate(invalid="ignore")
def qr_stack(mode: str, stack: Chunk) -> tuple[Chunk, ...]:
    """Return ``(Q, R)``, or ``(R,)`` in mode ``"r"``, with R's diagonal non-negative."""
    ops, (*batch, m, n) = backend(stack), stack.shape
    k = min(m, n)
    if ops.LOOPS_OVER_STACKS and m * n >= _LOOP_ELEMENTS:
        inner = m if mode == "complete" else k
        r = np.zeros((*batch, inner, n), stack.dtype)
        q = [] if mode == "r" else [np.empty((*batch, m, inner), stack.dtype)]
        for index in np.ndindex(*batch):
            if q:
                q[0][index], r[index][:k] = explicit_qr(stack[index], inner)
            else:
                r[index] = factor_tile(stack[index], True).r
        return (*q, r)
    *q, r = [ops.qr_stack(stack, mode)] if mode == "r" else ops.qr_stack(stack, mode)
    signs = diagonal_signs(r)
    ops.scale(r[..., :k, :], signs[..., None])
    if q:
        q[0][..., :k] *= signs[..., None, :]
    return (*q, namespace(r).triu(r))
