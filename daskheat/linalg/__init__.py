"""Linear algebra on any chunking, with NumPy's conventions."""

from numpy.linalg import LinAlgError

from daskheat.linalg._cg.api import cg
from daskheat.linalg._cholesky import CholeskyFactorization, cholesky, cholesky_factor
from daskheat.linalg._eigh import eigh, eigvalsh
from daskheat.linalg._lstsq.api import lstsq
from daskheat.linalg._lu.api import LUFactorization, det, inv, lu_factor, slogdet, solve
from daskheat.linalg._matmul import gram, matmul
from daskheat.linalg._norm import norm
from daskheat.linalg._polar.api import polar
from daskheat.linalg._power import matrix_power
from daskheat.linalg._qr.api import qr, qr_factor
from daskheat.linalg._qr.graph.caqr import QRFactorization
from daskheat.linalg._rank import cond, matrix_rank, pinv
from daskheat.linalg._regress.api import regress
from daskheat.linalg._scipy import aslinearoperator
from daskheat.linalg._svd import svd, svdvals
from daskheat.linalg._triangular import solve_triangular

__all__ = [
    "CholeskyFactorization",
    "LUFactorization",
    "LinAlgError",
    "QRFactorization",
    "aslinearoperator",
    "cg",
    "cholesky",
    "cholesky_factor",
    "cond",
    "det",
    "eigh",
    "eigvalsh",
    "gram",
    "inv",
    "lstsq",
    "lu_factor",
    "matmul",
    "matrix_power",
    "matrix_rank",
    "norm",
    "pinv",
    "polar",
    "qr",
    "qr_factor",
    "regress",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
]


def __dir__() -> list[str]:
    return __all__
