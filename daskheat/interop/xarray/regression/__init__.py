"""Fits along a dimension in each cell. All of them run on `linalg._regress`."""
