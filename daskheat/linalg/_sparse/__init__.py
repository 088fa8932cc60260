"""Matrices with sparse chunks: reading them in tiles, and their products."""
