"""What one task does to its chunks, for NumPy and CuPy. Internal."""
