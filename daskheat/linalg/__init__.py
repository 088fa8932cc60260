"""Dense linear algebra on any chunking, with NumPy's conventions."""

from daskheat.linalg.cholesky import cholesky
from daskheat.linalg.factorization import QRFactorization
from daskheat.linalg.least_squares import lstsq
from daskheat.linalg.orthogonal import qr, qr_factor
from daskheat.linalg.singular import svd
from daskheat.linalg.systems import det, inv, slogdet, solve
from daskheat.linalg.triangular import solve_triangular

__all__ = [
    "QRFactorization",
    "cholesky",
    "det",
    "inv",
    "lstsq",
    "qr",
    "qr_factor",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
]
