"""Dense linear algebra on any chunking, with NumPy's conventions."""

from daskheat.linalg.factorization import QRFactorization
from daskheat.linalg.orthogonal import qr, qr_factor

__all__ = ["QRFactorization", "qr", "qr_factor"]
