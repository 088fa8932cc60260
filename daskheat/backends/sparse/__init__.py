"""Sparse chunks: their one working format, and its products with dense vectors."""
