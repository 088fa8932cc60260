"""Square systems, inverses and determinants."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from daskheat.core.adapter import Array, Kind, Results
from daskheat.core.kinds import keeps_kind, kind_met, note_kind
from daskheat.core.rechunk import empty_array
from daskheat.display.cards import lu_card
from daskheat.indexing.budget import Budget
from daskheat.indexing.cuts import Chunks, Sizes
from daskheat.linalg._lu.graph import drivers
from daskheat.linalg._lu.graph.tiled import TiledLU
from daskheat.linalg._lu.kernels import determinants, stacks
from daskheat.linalg._lu.kernels.scaling import in_double
from daskheat.linalg._matrix.batches import (
    batch_chunks,
    in_chunks,
    is_small_batch,
    map_matrices,
    map_stacks,
)
from daskheat.linalg._matrix.factorizations import (
    SlogdetResult,
    as_one_square,
    as_right_side,
    empty_slogdet,
)
from daskheat.linalg._matrix.kernels.places import Place
from daskheat.linalg._matrix.operands import as_square, as_system, tile_budget, working_dtype
from daskheat.linalg._matrix.schedule import NARROWEST_PANEL

__all__ = ["LUFactorization", "det", "inv", "lu_factor", "slogdet", "solve"]

# On a GPU, so many columns of a stack's LU launch as many kernels as a graph for one matrix does.
_COLUMNS_A_GRAPH = 8


@keeps_kind
def solve(a: Any, b: Any) -> Array:
    """Solve ``a @ x = b`` by LU with partial pivoting, and check it.

    It takes 2n³/3 + 2n²k flops. An answer with a large backward error is refined. If that
    fails, as it can on a badly scaled matrix, the matrix is balanced and factored again. A task
    holds at least one whole column, whatever ``array.chunk-size`` is. Where many workers share the
    work, or a panel of columns is too tall for a task, a tournament chooses the pivots.

    Parameters
    ----------
    a : (..., n, n) array_like
        In any chunks. A matrix with a NaN or an infinity gives NaN.
    b : (n,) or (..., n, k) array_like
        A vector only if it is 1-D. Leading axes broadcast with those of ``a``.

    Returns
    -------
    dask.array.Array
        x, with ``b``'s row and column chunks.

    Raises
    ------
    numpy.linalg.LinAlgError
        When computed, if ``a`` is singular to working precision however its rows and columns are
        scaled, or if the answer is not backward stable. The message names the matrix of a batch.

    See Also
    --------
    lstsq : For singular and rectangular systems.
    lu_factor : For right-hand sides that come one after another.
    solve_triangular, inv

    Notes
    -----
    A matrix is singular if no scaling of its rows and columns brings the condition number below 1 /
    epsilon. That least condition number is the spectral radius of ``|A⁻¹||A|``, which is estimated.
    A large matrix that is nearly triangular and very badly scaled on both sides can be refused too.
    A NaN or an infinity in ``b`` spoils its own column, and a solution beyond the dtype's range is
    infinite.

    Calls of `solve`, `inv`, `det` and `slogdet` on one matrix share its first factorization if they
    are computed together. The exceptions are a ``b`` of a wider dtype, a batch of small matrices,
    and n <= 256 with more than 65,536 entries in ``b``. Only `lu_factor` shares the balanced one.

    Examples
    --------
    >>> import dask.array as da, daskheat as dh
    >>> a = da.eye(4, chunks=2)[::-1]
    >>> dh.linalg.solve(a, da.arange(1, 5, chunks=3)).compute()
    array([4., 3., 2., 1.])
    """
    a, b = as_system(a, b)
    if (a.ndim, b.ndim) == (2, 1):
        return drivers.solve_vector(partial(_solve, a), b)
    return _solve(a, b[:, None])[..., 0] if b.ndim == 1 else _solve(a, b)


@keeps_kind
def inv(a: Any) -> Array:
    """Return the inverse of a matrix, as `solve` would give it for the identity.

    It takes 8n³/3 flops. A task holds at least one whole column.

    Parameters
    ----------
    a : (..., n, n) array_like
        In any chunks. A matrix with a NaN or an infinity gives NaN.

    Returns
    -------
    dask.array.Array
        The inverse, with ``a``'s row and column chunks.

    Raises
    ------
    numpy.linalg.LinAlgError
        When computed, where `solve` would.

    See Also
    --------
    solve : Faster and more accurate than a product with the inverse.

    Examples
    --------
    >>> import dask.array as da, daskheat as dh
    >>> dh.linalg.inv(da.from_array([[2, 1], [2, 2]], chunks=1)).compute()
    array([[ 1. , -0.5],
           [-1. ,  1. ]])
    """
    return _solve(as_square(a), None)


@keeps_kind
def det(a: Any) -> Array:
    """Return the determinant, which overflows or underflows only if its true value does.

    It takes 2n³/3 flops, and as many again if a check finds those factors unstable or singular.
    A task holds at least one whole column.

    Parameters
    ----------
    a : (..., n, n) array_like
        In any chunks. A singular matrix is no error. A NaN or an infinity gives NaN.

    Returns
    -------
    dask.array.Array
        One value for each matrix, in the chunks of the batch.

    See Also
    --------
    slogdet : For determinants beyond the range of the dtype.

    Examples
    --------
    >>> import dask.array as da, daskheat as dh
    >>> float(dh.linalg.det(da.from_array([[0, 2], [4, 1]], chunks=1)))
    -8.0
    """
    return _determinant(as_square(a), logarithm=False)[0]


@keeps_kind
def slogdet(a: Any) -> SlogdetResult:
    """Return the determinant's sign, and the natural logarithm of its absolute value.

    Parameters
    ----------
    a : (..., n, n) array_like
        In any chunks. A NaN or an infinity gives NaN.

    Returns
    -------
    sign, logabsdet : dask.array.Array
        Chunked as by `det`. A complex sign has modulus 1. They are 0 and ``-inf`` where
        elimination meets an exactly zero pivot. Compute them together to factor ``a`` once.

    See Also
    --------
    det

    Examples
    --------
    >>> import dask, dask.array as da, daskheat as dh
    >>> sign, log = dask.compute(*dh.linalg.slogdet(-1e200 * da.eye(3, chunks=2)))
    >>> float(sign), round(float(log), 2)
    (-1.0, 1381.55)
    """
    return SlogdetResult(*_determinant(as_square(a), logarithm=True))


@dataclass(frozen=True, eq=False, repr=False)
class LUFactorization:
    """The LU factors of a square matrix, as `lu_factor` returns them.

    Attributes
    ----------
    shape : tuple of int
        ``(n, n)``, the shape of the matrix.
    """

    _a: Array
    shape: tuple[int, int]
    _kind: Kind | None
    #: The chunks that the user gave the matrix in.
    _chunks: Chunks
    #: An empty matrix has neither.
    _lu: TiledLU | None = None
    _determinant: Results | None = None

    @property
    def _widths(self) -> Sizes:
        return self._lu.plan.widths if self._lu else ()

    def __repr__(self) -> str:
        dtype, panels = working_dtype(self._a), len(self._widths)
        return f"LUFactorization(shape={self.shape}, dtype={dtype}, panels={panels})"

    def _repr_html_(self) -> str:
        dtype = working_dtype(self._a)
        return lu_card(self._widths, str(dtype), str(in_double(dtype)))

    @keeps_kind
    def solve(self, b: Any) -> Array:
        """Return x with ``a @ x = b``, in ``b``'s chunks. ``b`` is a vector or matrix of n rows.

        It takes 2n² flops a column, and 4n² to check it. The dtype, the accuracy and the errors
        are those of `solve`.
        """
        note_kind(self._kind)
        b = as_right_side(self._a, b)
        if b.ndim == 1:
            return drivers.solve_vector(self.solve, b)
        dtype = working_dtype(self._a, b)
        if not (self._lu and b.size):
            return empty_array(b.astype(dtype), b.chunks)
        budget = tile_budget(dtype, self._a, b)
        return in_chunks(
            drivers.solve_tiled(self._lu, b, dtype, budget, "a"), [b], b.chunks, budget
        )

    @keeps_kind
    def inv(self) -> Array:
        """Return the inverse, as `inv` does, in 2n³ flops."""
        note_kind(self._kind)
        a, dtype = self._a, working_dtype(self._a)
        if not self._lu:
            return inv(a)
        budget = tile_budget(dtype, a)
        x = drivers.solve_tiled(self._lu, None, dtype, budget, "a")
        return in_chunks(x, [a], self._chunks, budget)

    @keeps_kind
    def slogdet(self) -> SlogdetResult:
        """Return the determinant's sign and the logarithm of its size, as `slogdet` does."""
        note_kind(self._kind)
        if not (self._lu and self._determinant):
            return empty_slogdet(self._a)
        task = determinants.results, self._lu.magnitudes, self._determinant
        return SlogdetResult(*drivers.scalars(self._a, working_dtype(self._a), True, *task))

    def persist(self, **kwargs: Any) -> "LUFactorization":
        """Compute the factors, and return a factorization that keeps them and the matrix.

        Its methods never factor, nor compute the matrix again. Keywords go to `dask.persist`.
        """
        if not self._lu:
            return self
        lu, determinant = self._lu.persist([self._lu, self._determinant], **kwargs)
        return replace(self, _a=lu.a, _lu=lu, _determinant=determinant)


@keeps_kind
def lu_factor(a: Any) -> LUFactorization:
    """Factor a square matrix as `solve` does, for any number of later right-hand sides.

    It takes 2n³/3 flops, in double precision whatever the dtype. A badly scaled or nearly
    singular matrix is also balanced and factored again, and both sets of factors are kept.

    Parameters
    ----------
    a : (n, n) array_like
        In any chunks. A singular matrix is no error until a solution is computed.

    Returns
    -------
    LUFactorization
        With ``solve(b)``, ``inv()``, ``slogdet()`` and ``persist()``. Persist it to factor once
        for many computations.

    See Also
    --------
    cholesky_factor : Half the work, for a positive definite matrix.
    solve, slogdet

    Notes
    -----
    The right-hand sides are not known yet, so the matrix is balanced if any of them could need it:
    if the first factors fail their checks, if the rows or the columns differ in size by more than a
    factor of 256, or if the largest entry is outside 2⁻¹²⁸ to 2¹²⁸.

    Examples
    --------
    >>> import daskheat as dh
    >>> factors = dh.linalg.lu_factor([[0, 2], [4, 1]]).persist()
    >>> factors.solve([2, 9]).compute(), float(factors.slogdet().sign)
    (array([2., 1.]), -1.0)
    """
    a = as_one_square(a)
    working_dtype(a)  # An empty matrix, too, must have a dtype that is supported.
    return LUFactorization(a, a.shape, kind_met(), a.chunks, *(drivers.keep(a) if a.size else ()))


def inverse_or_nan(a: Array) -> Array:
    """Return `inv`, with NaN for each matrix for which that would raise."""
    return _solve(a, None, raises=False)


def _is_small(a: Array, elements: int, budget: Budget) -> bool:
    """Tell whether whole matrices go to one task, as that of a single panel would anyway."""
    count, side = math.prod(a.shape[:-2]), a.shape[-1]
    if budget.on_gpu and 0 < count * _COLUMNS_A_GRAPH < side:
        return False
    return is_small_batch(a.shape, elements, budget) or elements <= min(
        budget.cells, NARROWEST_PANEL**2
    )


def _determinant(a: Array, *, logarithm: bool) -> list[Array]:
    dtype = working_dtype(a)
    budget = tile_budget(dtype, a)
    is_small = _is_small(a, a.shape[-1] ** 2, budget)

    def tiled(_: Place, matrix: Array) -> list[Array]:
        lu = drivers.first_attempt(matrix, dtype, budget)
        task = determinants.results, lu.magnitudes, drivers.determinant_tiled(lu)
        return drivers.scalars(a, dtype, logarithm, *task)

    if a.size and is_small and a.ndim == 2:
        lu = drivers.factor_whole(a, dtype)
        return drivers.scalars(a, dtype, logarithm, stacks.determinant_whole, lu)
    if not a.size or is_small:
        results = [((), dtype), ((), np.finfo(dtype).dtype)][: 1 + logarithm]
        options = logarithm, dtype
        found = map_stacks("det", stacks.determinant_stack, options, [a], results, budget)
    else:
        found = map_matrices(tiled, a)
    return [in_chunks(x, [a], (), budget) for x in found]


def _solve(a: Array, b: Array | None, raises: bool = True) -> Array:
    operands = [a] if b is None else [a, b]
    dtype, model = working_dtype(*operands), operands[-1]
    budget, shape = tile_budget(dtype, *operands), model.shape[-2:]
    elements = shape[0] * max(shape)
    batch = batch_chunks(operands)
    if 0 in (*map(sum, batch), *shape):
        return empty_array(model.astype(dtype), (*batch, *model.chunks[-2:]))
    # The factors follow a's own budget, so that calls with any b share them.
    own = tile_budget(dtype, a)

    def tiled(place: Place, matrix: Array, sides: Array | None = None) -> list[Array]:
        lu = drivers.first_attempt(matrix, dtype, own)
        return [drivers.solve_tiled(lu, sides, dtype, budget, place.name() if raises else None)]

    is_whole = batch or _is_small(a, a.size, own)
    if not (is_whole and _is_small(max(operands, key=lambda x: x.ndim), elements, budget)):
        (x,) = map_matrices(tiled, *operands)
    elif batch:
        label = "inv" if b is None else "solve"
        options, results, place = (dtype, raises), [(shape, dtype)], Place.of(a.shape)
        (x,) = map_stacks(label, stacks.solve_stack, options, operands, results, budget, place)
    else:
        x = drivers.solve_whole(dtype, raises, *operands)
    return in_chunks(x, operands, model.chunks[-2:], budget)
