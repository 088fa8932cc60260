"""`accelerate`, which sends calls of NumPy's and Dask's own functions to daskheat."""
