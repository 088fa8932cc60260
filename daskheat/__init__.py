"""Tilings, windows, stencils and dense linear algebra for Dask arrays on any chunking."""

__version__ = "0.1.0"

__all__: list[str] = []
