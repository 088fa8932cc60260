"""Linear algebra on any chunking, with NumPy's conventions."""

from daskheat.linalg._cg.api import cg
from daskheat.linalg._cholesky import CholeskyFactorization, cholesky, cholesky_factor
from daskheat.linalg._eigh import eigh, eigvalsh
from daskheat.linalg._lstsq import lstsq
from daskheat.linalg._lu.api import LUFactorization, det, inv, lu_factor, slogdet, solve
from daskheat.linalg._matmul import gram, matmul
from daskheat.linalg._polar.api import polar
from daskheat.linalg._qr.api import qr, qr_factor
from daskheat.linalg._qr.graph.caqr import QRFactorization
from daskheat.linalg._regress.api import regress
from daskheat.linalg._scipy import aslinearoperator
from daskheat.linalg._svd import svd
from daskheat.linalg._triangular import solve_triangular

__all__ = [
    "CholeskyFactorization",
    "LUFactorization",
    "QRFactorization",
    "aslinearoperator",
    "cg",
    "cholesky",
    "cholesky_factor",
    "det",
    "eigh",
    "eigvalsh",
    "gram",
    "inv",
    "lstsq",
    "lu_factor",
    "matmul",
    "polar",
    "qr",
    "qr_factor",
    "regress",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
]


def __dir__() -> list[str]:
    return __all__
