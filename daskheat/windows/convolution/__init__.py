"""Weighted sums of windows: direct, axis by axis, or by FFT. `rolling` shares the kernels."""
