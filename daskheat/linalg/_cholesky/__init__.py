"""`cholesky` and `cholesky_factor`."""
