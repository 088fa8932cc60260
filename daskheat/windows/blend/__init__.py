"""`blend_windows`."""
