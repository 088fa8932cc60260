"""`matmul` and `gram`."""
