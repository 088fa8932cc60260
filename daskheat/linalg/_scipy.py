"""A Dask array as an operator for SciPy's iterative solvers."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from daskheat.backends.chunks import namespace
from daskheat.core.adapter import Array, compute_together, meta_of
from daskheat.core.arguments import require_known_chunks
from daskheat.core.graph import borrowed
from daskheat.core.kinds import keeps_kind
from daskheat.core.workers import is_on_gpu
from daskheat.linalg._matmul import matmul
from daskheat.linalg._matrix.operands import require_matrices
from daskheat.linalg._sparse.matrix import as_dense_or_sparse, dense_like

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator


@keeps_kind
def _product(a: Array, adjoin: bool, vectors: Any) -> np.ndarray:
    x, like = np.array(vectors), dense_like(a)
    x = x.conj().T if adjoin else x
    lazy = borrowed(namespace(meta_of(like)).asarray(x))
    [found] = compute_together([matmul(lazy, a) if adjoin else matmul(a, lazy)])
    found = np.asarray(found.get() if is_on_gpu(like) else found)
    return found.conj().T if adjoin else found


def aslinearoperator(a: Any) -> "LinearOperator":
    """Return a matrix as a ``scipy.sparse.linalg.LinearOperator``, with its adjoint.

    So SciPy's ``gmres``, ``lsqr``, ``lobpcg`` and ``expm_multiply`` work on a Dask array. Each
    product is a `matmul` on the current scheduler, and comes back as a NumPy array.

    Parameters
    ----------
    a : (m, n) array_like
        Dense or sparse, in any chunks. A lazy ``a`` is computed anew for each product, and is
        never held whole. Persist it to keep it.

    See Also
    --------
    cg : Keeps its vectors on the workers too.

    Examples
    --------
    >>> import dask.array as da, daskheat as dh
    >>> from scipy.sparse.linalg import gmres
    >>> a = dh.linalg.aslinearoperator(da.from_array([[2.0, 1], [0, 4]], chunks=1))
    >>> gmres(a, [4, 8])[0].round(6)
    array([1., 2.])
    """
    from scipy.sparse.linalg import LinearOperator

    a = as_dense_or_sparse(a, "a")
    require_matrices(a, batch=False)
    require_known_chunks(a, "a")
    if a.dtype.kind not in "biufc":
        raise TypeError(f"a must hold numbers, got dtype {a.dtype}; cast it with astype")
    times, adjoint_times = (partial(_product, a, adjoin) for adjoin in (False, True))
    return LinearOperator(a.shape, times, adjoint_times, times, a.dtype, adjoint_times)
