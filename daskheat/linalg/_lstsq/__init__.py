"""Least squares through QR, with NumPy's rank and minimum-norm answer."""
