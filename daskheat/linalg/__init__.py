"""Dense linear algebra on any chunking, with NumPy's conventions."""

from daskheat.linalg.factorization import QRFactorization
from daskheat.linalg.least_squares import lstsq
from daskheat.linalg.orthogonal import qr, qr_factor
from daskheat.linalg.singular import svd

__all__ = ["QRFactorization", "lstsq", "qr", "qr_factor", "svd"]
