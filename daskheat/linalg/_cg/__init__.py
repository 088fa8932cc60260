"""Conjugate gradients, with the vectors cut into the same bands as the matrix's rows."""
