"""Spectral divide and conquer: ``method="divide"`` of eigh and svd."""
